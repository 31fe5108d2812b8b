//! How a local job stands, in the form in which a JobTracker would say it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sengi_base::clock;
use sengi_dfs::JobControl;
use sengi_proto::jobs::{
    Attempt, AttemptList, AttemptState, Counter, JobSpec, JobState, JobStatus, ListAttemptsRequest,
    Priority, TaskKind,
};
use sengi_proto::{AttemptId, JobId};

use crate::{Result, Task};

#[derive(Default)]
struct State {
    running: BTreeMap<AttemptId, (Task, u64)>,
    ended: Vec<Attempt>,
    counters: BTreeMap<(String, String), i64>,
    /// How the job will end, if not well.
    setback: Option<(JobState, String)>,
    finish_ms: Option<u64>,
}

impl State {
    fn stop(&mut self, verdict: JobState, cause: String) {
        self.setback.get_or_insert((verdict, cause));
        self.running.values().for_each(|(task, _)| task.stop());
    }

    fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.ended.iter().cloned().chain(
            self.running
                .values()
                .map(|(task, start_ms)| describe(task, *start_ms)),
        )
    }
}

fn describe(task: &Task, start_ms: u64) -> Attempt {
    let report = task.report();
    let (split, progress, message) = (report.split, report.progress, report.message);
    Attempt {
        id: task.attempt(),
        node: "local".to_owned(),
        split,
        start_ms,
        progress,
        message,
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
        let (state, has_ended) = Default::default();
        Arc::new(Self {
            id,
            spec: Arc::new(spec.clone()),
            start_ms: clock::wall_ms(),
            state,
            has_ended,
        })
    }

    pub fn check_not_ended(&self) -> Result<()> {
        self.state
            .lock()
            .setback
            .as_ref()
            .map_or(Ok(()), |(_, cause)| Err(cause.as_str().into()))
    }

    pub fn begin_attempt(&self, task: &Task) -> Result<()> {
        self.check_not_ended()?;
        self.state
            .lock()
            .running
            .insert(task.attempt(), (task.clone(), clock::wall_ms()));
        Ok(())
    }

    pub fn end_attempt(&self, task: &Task, outcome: Result<()>) -> Result<()> {
        let state = &mut *self.state.lock();
        let start_ms = state
            .running
            .remove(&task.attempt())
            .map_or(0, |(_, start_ms)| start_ms);
        let mut attempt = Attempt {
            finish_ms: Some(clock::wall_ms()),
            ..describe(task, start_ms)
        };
        match &outcome {
            Ok(()) => {
                (attempt.progress, attempt.state) = (1.0, AttemptState::Succeeded.into());
                for Counter { group, name, value } in task.counters() {
                    state
                        .counters
                        .entry((group, name))
                        .and_modify(|it| *it = it.wrapping_add(value))
                        .or_insert(value);
                }
            }
            Err(_) if state.setback.is_some() => attempt.set_state(AttemptState::Killed),
            Err(error) => {
                let position = task
                    .report()
                    .position
                    .map(|it| format!(" (reading {it})"))
                    .unwrap_or_default();
                (attempt.message, attempt.state) =
                    (format!("{error}{position}"), AttemptState::Failed.into());
                state.stop(
                    JobState::Failed,
                    format!("{} failed: {}", attempt.id.task_name(), attempt.message),
                );
            }
        }
        state.ended.push(attempt);
        outcome
    }

    pub fn end(&self, outcome: sengi_base::Result<()>) {
        let mut state = self.state.lock();
        match outcome {
            Ok(()) => state.setback = None,
            Err(error) => state.stop(JobState::Failed, error.to_string()),
        }
        state.finish_ms = Some(clock::wall_ms());
        self.has_ended.notify_all();
    }
}

impl JobControl for LocalJob {
    fn status(&self, job: JobId, wait: Duration) -> sengi_base::Result<JobStatus> {
        let (user, mut state) = (sengi_base::linux::account_name(), self.state.lock());
        self.has_ended
            .wait_while_for(&mut state, |state| state.finish_ms.is_none(), wait);
        let (
            JobSpec {
                name,
                maps,
                reduces,
                output,
                ..
            },
            setback,
        ) = (&*self.spec, state.setback.clone());
        let done = |kind: TaskKind| {
            state
                .attempts()
                .filter(|it| it.id.kind() == kind)
                .fold(0.0, |sum, it| sum + it.progress)
        };
        let verdict = setback
            .as_ref()
            .map_or(JobState::Succeeded, |(verdict, _)| *verdict);
        let counters = state
            .counters
            .clone()
            .into_iter()
            .map(|((group, name), value)| Counter { group, name, value });
        Ok(JobStatus {
            job,
            name: name.clone(),
            user,
            state: state
                .finish_ms
                .map_or(JobState::Running, |_| verdict)
                .into(),
            priority: Priority::Normal.into(),
            start_ms: self.start_ms,
            finish_ms: state.finish_ms,
            maps: *maps,
            reduces: *reduces,
            map_progress: done(TaskKind::Map) / (*maps).max(1) as f32,
            reduce_progress: done(TaskKind::Reduce) / (*reduces).max(1) as f32,
            counters: counters.collect(),
            failure: setback.map(|(_, cause)| cause),
            failed_attempts: state
                .ended
                .iter()
                .filter(|it| it.state() == AttemptState::Failed)
                .count() as u32,
            output: output.clone(),
        })
    }

    fn attempts(&self, request: ListAttemptsRequest) -> sengi_base::Result<AttemptList> {
        let mut attempts: Vec<Attempt> = self.state.lock().attempts().collect();
        attempts.retain(|attempt| !request.only_failed || attempt.state() == AttemptState::Failed);
        attempts.sort_by_key(|attempt| attempt.id);
        Ok(AttemptList {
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
