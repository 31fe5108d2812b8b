//! What a job knows of its graph of tasks.
//!
//! The tasks themselves are too many and too short for the JobTracker, so the graph's *coordinator*,
//! in its driver, keeps them. It borrows slots here: each of the job's maps is a *worker*, which runs
//! one task after another. Several times a second the coordinator says how many workers it could use
//! and where, and hears which are running. It also says how the job ends.
//!
//! None of that is stored. After a restart the workers are adopted as any maps are, and the
//! coordinator's next call brings the rest.

use std::time::Duration;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::jobs::{GraphSummary, SteerGraphRequest};
use sengi_spec::graph::{
    PLACES_PER_TASK, SILENCE_LIMIT, SUMMARY_EDGES, SUMMARY_FUNCTIONS, SUMMARY_NAME_LIMIT,
    WORKER_LIMIT,
};

pub struct Graph {
    summary: GraphSummary,
    wanted_workers: u32,
    last_heard: Duration,
    /// Of workers, since a task last finished.
    failures: u32,
    preemptions: u32,
}

impl Graph {
    pub fn new(summary: GraphSummary, now: Duration) -> Self {
        Self {
            summary,
            wanted_workers: 0,
            last_heard: now,
            failures: 0,
            preemptions: 0,
        }
    }

    pub fn summary(&self) -> &GraphSummary {
        &self.summary
    }

    pub fn hear(&mut self, summary: GraphSummary, wanted_workers: u32, now: Duration) {
        if summary.finished() != self.summary.finished() {
            self.failures = 0;
        }
        self.summary = summary;
        self.wanted_workers = wanted_workers;
        self.last_heard = now;
    }

    /// A coordinator that finds the file system out may not get as far as calling.
    pub fn is_abandoned(&self, now: Duration, outage_end: Duration) -> bool {
        now.saturating_sub(self.last_heard.max(outage_end)) > SILENCE_LIMIT
    }

    pub fn count_preemption(&mut self) {
        self.preemptions = self.preemptions.wrapping_add(1);
    }

    pub fn preemptions(&self) -> u32 {
        self.preemptions
    }

    /// Returns whether the workers have now had all their attempts.
    pub fn count_failure(&mut self, max_attempts: u32) -> bool {
        self.failures += 1;
        self.failures >= max_attempts.saturating_mul(self.wanted_workers.max(1))
    }
}

pub fn check_summary(summary: &GraphSummary) -> Result<()> {
    let functions = &summary.functions;
    let is_function = |position: u32| (position as usize) < functions.len();
    let is_sound = functions.len() <= SUMMARY_FUNCTIONS
        && summary.edges.len() <= SUMMARY_EDGES
        && functions
            .iter()
            .all(|function| function.name.len() <= SUMMARY_NAME_LIMIT)
        && summary
            .edges
            .iter()
            .all(|edge| is_function(edge.from) && is_function(edge.to));
    if !is_sound {
        fail!(
            InvalidInput,
            "the graph's summary is malformed or too large"
        );
    }
    Ok(())
}

pub fn check_steering(request: &SteerGraphRequest) -> Result<()> {
    check_summary(&request.summary)?;
    if request.workers > WORKER_LIMIT || request.places.len() > WORKER_LIMIT as usize {
        fail!(InvalidInput, "a graph has at most {WORKER_LIMIT} workers");
    }
    for place in &request.places {
        if place.hosts.len().max(place.racks.len()) > PLACES_PER_TASK {
            fail!(
                InvalidInput,
                "a task is near at most {PLACES_PER_TASK} hosts"
            );
        }
        for name in place.hosts.iter().chain(&place.racks) {
            check_name("node or rack", name)?;
        }
    }
    Ok(())
}
