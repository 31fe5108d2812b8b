//! One attempt at one task. Its state is an [`AttemptState`]:
//!
//! ```text
//!              +--> Succeeded --+  only for a map whose output is lost:
//!              |                |
//!  Running ----+--> Failed <----+  its node is there, and yet cannot serve it
//!              |                |
//!              +--> Killed <----+  its node is gone
//! ```
//!
//! A failure counts against the task and the node. A kill is nobody's fault: the node was lost,
//! another attempt finished first, the job ended, or the file system was out. An attempt is saved
//! when it ends. A map or a reducer that can outlive its JobTracker is saved when it starts too.

use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::text;
use sengi_proto::AttemptId;
use sengi_proto::jobs::{
    self, AttemptReport, AttemptState, FileRange, HeavyKey, Locality, StoredAttempt,
};
use sengi_spec::amounts::Amounts;
use sengi_spec::place::{Place, Split};
use sengi_spec::{HEAVY_KEY_LENGTH, HEAVY_KEYS};

use super::counters::TaskCounters;
use crate::inspection::Row;
use crate::trackers::{Tracker, Trackers};

const MESSAGE_LIMIT: usize = 6000;

/// An attempt's position in its job's list.
pub type AttemptIndex = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Regular,
    /// It runs beside a slow attempt of the same task.
    Speculative,
}

/// The public fields are fixed at its launch.
pub struct Attempt {
    pub id: AttemptId,
    /// Its key in the store.
    pub sequence: u32,
    pub node: Place,
    pub incarnation: u64,
    pub locality: Option<Locality>,
    pub role: Role,
    /// For a map: the length of its split, and whether any node holds that.
    input_length: Option<u64>,
    has_blocks: bool,
    /// By the JobTracker's uptime.
    pub started: Duration,
    start_ms: u64,
    state: AttemptState,
    finish_ms: Option<u64>,
    split: Option<FileRange>,
    progress: f32,
    last_progress: Duration,
    message: String,
    peak_memory: Option<u64>,
    output_files: u32,
    may_commit: bool,
    counters: TaskCounters,
    amounts: Amounts,
    heavy_keys: Vec<HeavyKey>,
}

impl Attempt {
    pub fn launch(
        id: AttemptId,
        sequence: u32,
        role: Role,
        split: Option<&Split>,
        tracker: &Tracker,
        now: Now,
    ) -> Self {
        let input_length = split.map(|split| split.meta.length);
        Self {
            id,
            sequence,
            node: tracker.node(),
            incarnation: tracker.incarnation(),
            locality: split.map(|split| split.locality(tracker.node(), tracker.rack())),
            role,
            input_length,
            has_blocks: split.is_none_or(|split| !split.nodes.is_empty()),
            started: now.uptime,
            start_ms: now.wall_ms,
            state: AttemptState::Running,
            finish_ms: None,
            split: None,
            progress: 0.0,
            last_progress: now.uptime,
            message: String::new(),
            peak_memory: None,
            output_files: 0,
            may_commit: false,
            counters: TaskCounters::default(),
            amounts: Amounts::of(id.kind(), input_length.unwrap_or(0), &[]),
            heavy_keys: Vec::new(),
        }
    }

    /// It has no counters yet.
    pub fn restore(stored: StoredAttempt, node: Place) -> Self {
        let attempt = stored.attempt;
        Self {
            id: attempt.id,
            sequence: stored.sequence,
            node,
            incarnation: stored.incarnation,
            locality: attempt.locality.map(|_| attempt.locality()),
            role: if attempt.speculative {
                Role::Speculative
            } else {
                Role::Regular
            },
            input_length: attempt.input_length,
            has_blocks: attempt.has_blocks(),
            started: Duration::ZERO,
            start_ms: attempt.start_ms,
            state: attempt.state(),
            finish_ms: attempt.finish_ms,
            split: attempt.split,
            progress: attempt.progress,
            last_progress: Duration::ZERO,
            message: attempt.message,
            peak_memory: attempt.peak_memory,
            output_files: stored.output_files,
            may_commit: false,
            counters: TaskCounters::default(),
            amounts: Amounts::default(),
            heavy_keys: attempt.heavy_keys,
        }
    }

    /// For one that was restored as running.
    pub fn adopt(&mut self, now: Now) {
        let age = Duration::from_millis(now.wall_ms.saturating_sub(self.start_ms));
        self.started = now.uptime.saturating_sub(age);
        self.last_progress = now.uptime;
    }

    pub fn state(&self) -> AttemptState {
        self.state
    }

    pub fn progress(&self) -> f32 {
        self.progress
    }

    /// When its progress last rose.
    pub fn last_progress(&self) -> Duration {
        self.last_progress
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn output_files(&self) -> u32 {
        self.output_files
    }

    pub fn may_commit(&self) -> bool {
        self.may_commit
    }

    pub fn grant_commit(&mut self) {
        self.may_commit = true;
    }

    /// 0 while it runs.
    pub fn duration_ms(&self) -> u64 {
        self.finish_ms.unwrap_or(0).saturating_sub(self.start_ms)
    }

    /// Takes from a report all but its state and its counters.
    pub fn update(&mut self, report: &mut AttemptReport, now: Duration) {
        if report.progress > self.progress {
            self.progress = report.progress.min(1.0);
            self.last_progress = now;
        }
        if let Some(split) = report.split.take() {
            self.split = Some(split);
        }
        self.message = text::abridge(&report.message, MESSAGE_LIMIT).into_owned();
        self.peak_memory = report.peak_memory;
        self.output_files = report.output_files;
        self.heavy_keys = std::mem::take(&mut report.heavy_keys);
        self.heavy_keys.truncate(HEAVY_KEYS);
        for heavy in &mut self.heavy_keys {
            heavy.key = text::abridge(&heavy.key, HEAVY_KEY_LENGTH).into_owned();
        }
    }

    pub fn counters(&self) -> &TaskCounters {
        &self.counters
    }

    /// `keep` gives the form in which the job keeps them.
    pub fn set_counters(
        &mut self,
        named: Vec<jobs::Counter>,
        keep: impl FnOnce(Vec<jobs::Counter>) -> TaskCounters,
    ) {
        self.amounts = Amounts::of(self.id.kind(), self.input_length.unwrap_or(0), &named);
        self.counters = keep(named);
    }

    pub fn set_message(&mut self, message: &str) {
        message.clone_into(&mut self.message);
    }

    pub fn end(&mut self, state: AttemptState, now: Now) {
        assert_eq!(self.state, AttemptState::Running, "{} ends twice", self.id);
        self.state = state;
        self.finish_ms = Some(now.wall_ms);
    }

    pub fn lose_output(&mut self, state: AttemptState, reason: &str) {
        assert_eq!(
            self.state,
            AttemptState::Succeeded,
            "{} has no output",
            self.id
        );
        self.state = state;
        self.message = format!("its output was lost: {reason}");
    }

    pub fn to_stored(&self, counters: Vec<jobs::Counter>, trackers: &Trackers) -> StoredAttempt {
        StoredAttempt {
            attempt: self.describe(trackers),
            sequence: self.sequence,
            incarnation: self.incarnation,
            counters,
            output_files: self.output_files,
        }
    }

    /// `node` is the position of its node's name in the table.
    pub fn row(&self, node: u32) -> Row {
        Row {
            id: self.id,
            sequence: self.sequence,
            node,
            state: self.state,
            locality: self.locality,
            has_blocks: self.has_blocks,
            is_speculative: self.role == Role::Speculative,
            start_ms: self.start_ms,
            finish_ms: self.finish_ms,
            amounts: self.amounts,
        }
    }

    /// As clients and the store have it, but for its counters.
    pub fn describe(&self, trackers: &Trackers) -> jobs::Attempt {
        let tracker = trackers.get(self.node).info();
        jobs::Attempt {
            id: self.id,
            node: tracker.node.clone(),
            tracker_address: tracker.address.clone(),
            state: self.state.into(),
            locality: self.locality.map(Into::into),
            speculative: self.role == Role::Speculative,
            split: self.split.clone(),
            start_ms: self.start_ms,
            finish_ms: self.finish_ms,
            progress: self.progress,
            message: self.message.clone(),
            peak_memory: self.peak_memory,
            counters: Vec::new(),
            input_length: self.input_length,
            has_blocks: (!self.has_blocks).then_some(false),
            heavy_keys: self.heavy_keys.clone(),
        }
    }
}
