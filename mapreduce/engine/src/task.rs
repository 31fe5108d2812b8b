//! A running task as its code sees it: settings, counters, status and progress.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use sengi_base::settings::{Configure, NEW_API, Setting};
use sengi_base::{Settings, text};
use sengi_dfs::join;
use sengi_dfs::{CreateOptions, FileSystem, Writer};
use sengi_proto::AttemptId;
use sengi_proto::jobs::{self, AttemptReport, FileRange, JobSpec, TaskKind};

use crate::Result;

/// The most counters that one task may have. Later names count into one, which says so.
const COUNTER_LIMIT: usize = 20_000;
const NAME_LIMIT: usize = 256;
const STATUS_LIMIT: usize = 1000;

/// A number that is summed over a job's tasks. Keep it, rather than look it up for each record.
///
/// ```
/// # use sengi_mapreduce::*;
/// fn note_bad_line(task: &Task) {
///     task.counter("input", "bad lines").add(1);
/// }
/// ```
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicI64>);

impl Counter {
    /// Adds to it.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

#[derive(Default)]
struct Notes {
    status: String,
    /// The share of the whole task that comes before the current step, and the share that the step is.
    step: (f32, f32),
    /// The range of positions that the current step goes through.
    span: (u64, u64),
    first_input: Option<FileRange>,
    current_file: Option<String>,
    counters: BTreeMap<(String, String), Counter>,
}

pub(crate) struct TaskSetup {
    pub attempt: AttemptId,
    pub spec: Arc<JobSpec>,
    pub settings: Settings,
    pub fs: FileSystem,
    /// Where the attempt's output files go. Its parent exists.
    pub output_folder: String,
    /// Holds links to the side files.
    pub work_folder: PathBuf,
    /// Told when the task has begun to read, so that even a crash can be tied to its input.
    pub on_first_input: Box<dyn Fn(AttemptReport) + Send + Sync>,
}

struct Shared {
    setup: TaskSetup,
    position: AtomicU64,
    /// Measures progress in its place, when the input is not read as it is stored. 0 otherwise.
    stored_position: AtomicU64,
    is_stopped: AtomicBool,
    /// Other processes may write in the output folder.
    is_output_shared: AtomicBool,
    /// Rises with signs of life that do not move the position.
    pulse: AtomicU64,
    records_read: AtomicU64,
    output_files: AtomicU32,
    notes: Mutex<Notes>,
}

/// One attempt at a map or a reduce. Clones stand for the same attempt.
#[derive(Clone)]
pub struct Task(Arc<Shared>);

impl Task {
    pub(crate) fn new(setup: TaskSetup) -> Self {
        let (
            position,
            stored_position,
            is_stopped,
            is_output_shared,
            pulse,
            records_read,
            output_files,
            notes,
        ) = Default::default();
        Self(Arc::new(Shared {
            setup,
            position,
            stored_position,
            is_stopped,
            is_output_shared,
            pulse,
            records_read,
            output_files,
            notes,
        }))
    }

    /// The attempt's id, such as `attempt_1767225600000_0001_m_000003_0`.
    pub fn attempt_id(&self) -> String {
        self.0.setup.attempt.to_string()
    }

    /// Which map or reduce this is, from 0.
    pub fn index(&self) -> u32 {
        self.0.setup.attempt.index
    }

    /// Whether this is a map.
    pub fn is_map(&self) -> bool {
        self.0.setup.attempt.kind() == TaskKind::Map
    }

    /// The job's settings.
    pub fn settings(&self) -> &Settings {
        &self.0.setup.settings
    }

    /// The file system that the job runs on, as the job's user.
    pub fn fs(&self) -> &FileSystem {
        &self.0.setup.fs
    }

    /// Where this node has a file or an unpacked archive that was added with [`Request::file`](crate::Request::file)
    /// or [`Request::archive`](crate::Request::archive).
    pub fn side_file(&self, name: &str) -> PathBuf {
        self.0.setup.work_folder.join(name)
    }

    /// The file that a map is reading.
    pub fn input_path(&self) -> Option<String> {
        self.0.notes.lock().current_file.clone()
    }

    /// The counter of this name, which starts at 0.
    pub fn counter(&self, group: &str, name: &str) -> Counter {
        let mut key = (
            text::abridge(group, NAME_LIMIT).into_owned(),
            text::abridge(name, NAME_LIMIT).into_owned(),
        );
        let counters = &mut self.0.notes.lock().counters;
        if counters.len() >= COUNTER_LIMIT && !counters.contains_key(&key) {
            key = (
                "sengi".to_owned(),
                format!("Counters past the first {COUNTER_LIMIT}"),
            );
        }
        counters.entry(key).or_default().clone()
    }

    /// Sets the message that is shown with the attempt. Like [`Self::keep_alive`], it is a sign of life.
    pub fn set_status(&self, status: &str) {
        self.0.notes.lock().status = text::abridge(status, STATUS_LIMIT).into_owned();
        self.keep_alive();
    }

    /// Restarts the clock of `mapreduce.task.timeout`, as reading a record does.
    pub fn keep_alive(&self) {
        self.0.pulse.fetch_add(1, Relaxed);
    }

    /// For an input format: says which part of which file it reads next.
    pub fn begin_input(&self, path: &str, start: u64, length: u64) {
        let mut notes = self.0.notes.lock();
        (notes.span, notes.current_file) = ((start, length), Some(path.to_owned()));
        self.reach(start);
        self.reach_stored(0);
        if notes.first_input.is_none() {
            notes.first_input = Some(FileRange {
                path: path.to_owned(),
                start,
                length,
            });
            drop(notes);
            (self.0.setup.on_first_input)(self.report());
        }
    }

    /// For an input format: says where the next record starts. Progress and error messages come from this.
    #[inline]
    pub fn reach(&self, offset: u64) {
        self.0.position.store(offset, Relaxed);
    }

    /// For an output format: the name that Hadoop gives this task's file, such as `part-r-00003`.
    pub fn part_name(&self) -> String {
        let kind = if self.is_map() { "m-" } else { "r-" };
        format!(
            "part-{}{:05}",
            if self.setting(&NEW_API) { kind } else { "" },
            self.index()
        )
    }

    /// For an output format: makes a file that appears in the job's output if this attempt is the one that counts.
    pub fn create_output(&self, name: &str) -> Result<Writer> {
        let TaskSetup {
            fs, output_folder, ..
        } = &self.0.setup;
        if name.contains('/') || matches!(name, "" | "." | "..") {
            return Err(format!("{name:?} is not a name for an output file").into());
        }
        if self.0.output_files.fetch_add(1, Relaxed) == 0 && !self.0.is_output_shared.load(Relaxed)
        {
            fs.create_dir(output_folder)?;
        }
        Ok(fs.create_with(
            &join(output_folder, name),
            &CreateOptions::default().parents(false),
        )?)
    }

    /// Makes the attempt's output folder, and returns a URI under which other programs can write there.
    pub(crate) fn share_output_folder(&self) -> Result<String> {
        let TaskSetup {
            fs, output_folder, ..
        } = &self.0.setup;
        if !self.0.is_output_shared.swap(true, Relaxed) && self.0.output_files.load(Relaxed) == 0 {
            fs.create_dir(output_folder)?;
        }
        Ok(fs.uri(output_folder)?)
    }

    pub(crate) fn recount_outputs(&self) -> Result<()> {
        if self.0.is_output_shared.load(Relaxed) {
            self.0.output_files.store(
                self.fs().list(&self.0.setup.output_folder)?.len() as u32,
                Relaxed,
            );
        }
        Ok(())
    }

    /// A sign of life that is cheap enough for every record.
    #[inline]
    pub(crate) fn note_records_read(&self, total: u64) {
        self.0.records_read.store(total, Relaxed);
    }

    pub(crate) fn reach_stored(&self, bytes: u64) {
        self.0.stored_position.store(bytes, Relaxed);
    }

    /// Asks a task that is a thread, and so cannot be killed, to fail at its next chance.
    pub(crate) fn stop(&self) {
        self.0.is_stopped.store(true, Relaxed);
    }

    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        if self.0.is_stopped.load(Relaxed) {
            Err("its job had ended".into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn attempt(&self) -> AttemptId {
        self.0.setup.attempt
    }

    pub(crate) fn spec(&self) -> &JobSpec {
        &self.0.setup.spec
    }

    pub(crate) fn work_folder(&self) -> &Path {
        &self.0.setup.work_folder
    }

    pub(crate) fn setting<T>(&self, setting: &Setting<T>) -> T {
        self.settings().get(setting)
    }

    pub(crate) fn reduces(&self) -> u32 {
        self.spec().reduces
    }

    pub(crate) fn count(&self, (group, name): (&str, &str), amount: u64) {
        self.counter(group, name).add(amount as i64);
    }

    /// Starts a step that takes the task from one share done to another, as its position goes from 0 to `length`.
    pub(crate) fn begin_step(&self, from: f32, to: f32, length: u64) {
        let mut notes = self.0.notes.lock();
        (notes.step, notes.span, notes.current_file) = ((from, to - from), (0, length), None);
        self.reach(0);
        self.reach_stored(0);
        self.keep_alive();
    }

    /// Changes whenever the task does anything.
    pub(crate) fn activity(&self) -> impl PartialEq + use<> {
        let counted = self
            .0
            .notes
            .lock()
            .counters
            .values()
            .fold(0i64, |sum, it| sum.wrapping_add(it.0.load(Relaxed)));
        let Shared {
            position,
            stored_position,
            pulse,
            records_read,
            ..
        } = &*self.0;
        (
            [position, stored_position, pulse, records_read].map(|it| it.load(Relaxed)),
            counted,
        )
    }

    pub(crate) fn report(&self) -> AttemptReport {
        let (notes, position) = (self.0.notes.lock(), self.0.position.load(Relaxed));
        let stored = Some(self.0.stored_position.load(Relaxed)).filter(|&bytes| bytes > 0);
        let within_step = stored.unwrap_or(position.saturating_sub(notes.span.0)) as f32
            / notes.span.1.max(1) as f32;
        AttemptReport {
            attempt: self.0.setup.attempt,
            progress: notes.step.0 + notes.step.1 * within_step.min(1.0),
            message: notes.status.clone(),
            split: notes.first_input.clone(),
            position: notes
                .current_file
                .as_ref()
                .map(|file| format!("{file} at offset {position}")),
            output_files: self.0.output_files.load(Relaxed),
            ..AttemptReport::default()
        }
    }

    pub(crate) fn counters(&self) -> Vec<jobs::Counter> {
        let notes = self.0.notes.lock();
        let counters = notes
            .counters
            .iter()
            .map(|((group, name), it)| (group.clone(), name.clone(), it.0.load(Relaxed)));
        counters
            .map(|(group, name, value)| jobs::Counter { group, name, value })
            .collect()
    }
}
