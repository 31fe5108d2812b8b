//! How a local job stands, in the form in which a JobTracker would say it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sengi_base::{clock, linux};
use sengi_dfs::JobControl;
use sengi_proto::jobs::{
    Attempt, AttemptList, AttemptState, Counter, JobSpec, JobState, JobStatus, ListAttemptsRequest,
    Priority, TaskKind,
};
use sengi_proto::{AttemptId, JobId};

use crate::task::Activity;
use crate::{Result, Task};

struct Running {
    task: Task,
    start_ms: u64,
}

/// How a job will end, if not well.
struct Failure {
    state: JobState,
    cause: String,
}

#[derive(Default)]
struct State {
    running: BTreeMap<AttemptId, Running>,
    ended: Vec<Attempt>,
    counters: BTreeMap<(String, String), i64>,
    failure: Option<Failure>,
    finish_ms: Option<u64>,
}

impl State {
    /// The first cause is the one that counts.
    fn stop(&mut self, state: JobState, cause: String) {
        self.failure.get_or_insert(Failure { state, cause });
        for running in self.running.values() {
            running.task.stop();
        }
    }

    fn add_counters(&mut self, counters: Vec<Counter>) {
        for Counter { group, name, value } in counters {
            let total = self.counters.entry((group, name)).or_default();
            *total = total.wrapping_add(value);
        }
    }

    fn attempts(&self) -> impl Iterator<Item = Attempt> {
        let running = self
            .running
            .values()
            .map(|running| describe(&running.task, running.start_ms));
        self.ended.iter().cloned().chain(running)
    }

    fn job_state(&self) -> JobState {
        if self.finish_ms.is_none() {
            return JobState::Running;
        }
        match &self.failure {
            Some(failure) => failure.state,
            None => JobState::Succeeded,
        }
    }

    fn progress(&self, kind: TaskKind, tasks: u32) -> f32 {
        let mut done = 0.0;
        for attempt in self.attempts() {
            if attempt.id.kind() == kind {
                done += attempt.progress;
            }
        }
        done / tasks.max(1) as f32
    }
}

fn describe(task: &Task, start_ms: u64) -> Attempt {
    let report = task.report();
    Attempt {
        id: task.attempt(),
        node: "local".to_owned(),
        split: report.split,
        start_ms,
        progress: report.progress,
        message: report.message,
        counters: report.counters,
        ..Attempt::default()
    }
}

pub struct LocalJob {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    start_ms: u64,
    state: Mutex<State>,
    has_ended: Condvar,
}

impl LocalJob {
    pub fn new(spec: &JobSpec) -> Arc<Self> {
        static FIRST_START_MS: LazyLock<u64> = LazyLock::new(clock::wall_ms);
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let id = JobId {
            start_ms: *FIRST_START_MS,
            number: STARTED.fetch_add(1, Ordering::Relaxed) + 1,
        };
        Arc::new(Self {
            id,
            spec: Arc::new(spec.clone()),
            start_ms: clock::wall_ms(),
            state: Mutex::default(),
            has_ended: Condvar::new(),
        })
    }

    pub fn check_not_ended(&self) -> Result<()> {
        match &self.state.lock().failure {
            Some(failure) => Err(failure.cause.as_str().into()),
            None => Ok(()),
        }
    }

    pub fn begin_attempt(&self, task: &Task) -> Result<()> {
        self.check_not_ended()?;
        let running = Running {
            task: task.clone(),
            start_ms: clock::wall_ms(),
        };
        self.state.lock().running.insert(task.attempt(), running);
        Ok(())
    }

    pub fn end_attempt(&self, task: &Task, outcome: Result<()>) -> Result<()> {
        let state = &mut *self.state.lock();
        let Running { start_ms, .. } = state
            .running
            .remove(&task.attempt())
            .expect("an attempt begins before it ends");
        let mut attempt = Attempt {
            finish_ms: Some(clock::wall_ms()),
            ..describe(task, start_ms)
        };
        match &outcome {
            Ok(()) => {
                attempt.progress = 1.0;
                attempt.set_state(AttemptState::Succeeded);
                attempt.counters = task.counters();
                state.add_counters(task.counters());
            }
            Err(_) if state.failure.is_some() => attempt.set_state(AttemptState::Killed),
            Err(error) => {
                attempt.message = match task.report().position {
                    Some(position) => format!("{error} (reading {position})"),
                    None => error.to_string(),
                };
                attempt.set_state(AttemptState::Failed);
                state.stop(
                    JobState::Failed,
                    format!("{} failed: {}", attempt.id.task_name(), attempt.message),
                );
            }
        }
        state.ended.push(attempt);
        outcome
    }

    /// For a job that has run in another process.
    pub fn add_counters(&self, counters: Vec<Counter>) {
        self.state.lock().add_counters(counters);
    }

    /// Differs from an earlier one if any task has done anything since.
    pub(crate) fn activity(&self) -> Vec<(AttemptId, Activity)> {
        let state = self.state.lock();
        state
            .running
            .iter()
            .map(|(&id, running)| (id, running.task.activity()))
            .collect()
    }

    pub fn end(&self, outcome: sengi_base::Result<()>) {
        let mut state = self.state.lock();
        match outcome {
            Ok(()) => state.failure = None,
            Err(error) => state.stop(JobState::Failed, error.to_string()),
        }
        state.finish_ms = Some(clock::wall_ms());
        self.has_ended.notify_all();
    }
}

impl JobControl for LocalJob {
    fn status(&self, job: JobId, wait: Duration) -> sengi_base::Result<JobStatus> {
        let user = linux::account_name();
        let mut state = self.state.lock();
        self.has_ended
            .wait_while_for(&mut state, |state| state.finish_ms.is_none(), wait);
        let spec = &self.spec;
        let counters = state
            .counters
            .clone()
            .into_iter()
            .map(|((group, name), value)| Counter { group, name, value });
        let failed = state
            .ended
            .iter()
            .filter(|attempt| attempt.state() == AttemptState::Failed);
        Ok(JobStatus {
            job,
            name: spec.name.clone(),
            user,
            state: state.job_state().into(),
            priority: Priority::Normal.into(),
            start_ms: self.start_ms,
            finish_ms: state.finish_ms,
            maps: spec.maps,
            reduces: spec.reduces,
            map_progress: state.progress(TaskKind::Map, spec.maps),
            reduce_progress: state.progress(TaskKind::Reduce, spec.reduces),
            counters: counters.collect(),
            failure: state.failure.as_ref().map(|failure| failure.cause.clone()),
            failed_attempts: failed.count() as u32,
            output: spec.output.clone(),
            ..JobStatus::default()
        })
    }

    fn attempts(&self, request: ListAttemptsRequest) -> sengi_base::Result<AttemptList> {
        let mut attempts: Vec<Attempt> = self.state.lock().attempts().collect();
        attempts.retain(|attempt| !request.only_failed || attempt.state() == AttemptState::Failed);
        attempts.sort_by_key(|attempt| attempt.id);
        Ok(AttemptList {
            log_token: None,
            attempts,
            next: None,
        })
    }

    fn kill(&self, _: JobId) -> sengi_base::Result<()> {
        let mut state = self.state.lock();
        if state.finish_ms.is_none() {
            state.stop(JobState::Killed, "stopped by its program".to_owned());
        }
        Ok(())
    }
}
