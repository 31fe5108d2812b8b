//! What clients and reducers are told about jobs.

use std::collections::BTreeSet;

use sengi_base::Result;
use sengi_proto::JobId;
use sengi_proto::jobs::{
    Attempt, AttemptList, AttemptState, JobSpec, JobState, JobStatus, ListAttemptsRequest,
    MapOutput, MapOutputList, TaskKind,
};

use super::Core;
use super::job::{Job, Phase, Record, Task, TaskState};
use super::lifecycle::unknown;

pub const ATTEMPT_PAGE: usize = 2000;
const OUTPUT_PAGE: usize = 10_000;

impl Job {
    pub(super) fn progress(&self, kind: TaskKind) -> f32 {
        let tasks = self.tasks(kind);
        let share = |record: &Record| {
            record.progress / self.task(record.id).map_or(1, |task| task.running.len()) as f32
        };
        let partial: f32 = tasks
            .running
            .iter()
            .map(|&index| share(&self.attempts[index]))
            .sum();
        match self.phase {
            Phase::Deciding(JobState::Succeeded)
            | Phase::Cleanup(JobState::Succeeded)
            | Phase::Ending(JobState::Succeeded)
                if !tasks.all.is_empty() =>
            {
                1.0
            }
            _ => (tasks.settled as f32 + partial) / tasks.all.len().max(1) as f32,
        }
    }

    /// The status without its counters.
    pub(super) fn outline(&self) -> JobStatus {
        JobStatus {
            job: self.id,
            name: self.spec.name.clone(),
            user: self.user.clone(),
            state: if matches!(self.phase, Phase::Held | Phase::Setup) {
                JobState::Prep
            } else {
                JobState::Running
            }
            .into(),
            priority: self.priority.into(),
            start_ms: self.start_ms,
            finish_ms: None,
            maps: self.spec.maps,
            reduces: self.spec.reduces,
            map_progress: self.progress(TaskKind::Map),
            reduce_progress: self.progress(TaskKind::Reduce),
            counters: Vec::new(),
            failure: self.failure.clone(),
            failed_attempts: self.totals.failed_attempts,
            output: self.spec.output.clone(),
        }
    }

    pub(super) fn status(&self) -> JobStatus {
        JobStatus {
            counters: self.counters(),
            ..self.outline()
        }
    }
}

/// Takes attempts with their sequence numbers, from the first that the request asks for.
pub fn page_of(
    mut rest: impl Iterator<Item = (u32, Attempt)>,
    request: &ListAttemptsRequest,
) -> AttemptList {
    let is_wanted =
        |attempt: &Attempt| !request.only_failed || attempt.state() == AttemptState::Failed;
    let attempts = rest
        .by_ref()
        .take(ATTEMPT_PAGE)
        .map(|(_, attempt)| attempt)
        .filter(is_wanted)
        .collect();
    AttemptList {
        attempts,
        next: rest.next().map(|(sequence, _)| sequence),
    }
}

impl Core {
    pub fn has_ended(&self, id: JobId) -> bool {
        !self.jobs.contains_key(&id)
    }

    pub fn status(&self, id: JobId) -> Result<JobStatus> {
        self.jobs
            .get(&id)
            .map(Job::status)
            .or_else(|| self.history.get(&id).cloned())
            .ok_or_else(|| unknown(id))
    }

    pub fn user_and_spec(&self, id: JobId) -> Option<(String, JobSpec)> {
        self.jobs
            .get(&id)
            .map(|job| (job.user.clone(), job.spec.clone()))
    }

    pub fn list_jobs(&self) -> Vec<JobStatus> {
        let finished = self
            .history
            .values()
            .filter(|status| self.has_ended(status.job));
        let finished = finished.map(|status| JobStatus {
            counters: Vec::new(),
            ..status.clone()
        });
        let mut jobs: Vec<JobStatus> = self
            .jobs
            .values()
            .map(Job::outline)
            .chain(finished)
            .collect();
        jobs.sort_by_key(|status| status.job);
        jobs
    }

    /// A finished job's attempts are only in the store, and give `None`.
    pub fn list_attempts(&self, request: &ListAttemptsRequest) -> Result<Option<AttemptList>> {
        if !self.knows(request.job) {
            return Err(unknown(request.job));
        }
        let page = |job: &Job| {
            let rest = &job.attempts[job
                .attempts
                .partition_point(|it| it.sequence < request.first)..];
            page_of(
                rest.iter()
                    .map(|it| (it.sequence, self.describe_attempt(it))),
                request,
            )
        };
        Ok(self.jobs.get(&request.job).map(page))
    }

    pub(super) fn describe_attempt(&self, record: &Record) -> Attempt {
        let tracker = &self.trackers.all[&record.node].info;
        Attempt {
            id: record.id,
            node: tracker.node.clone(),
            tracker_address: tracker.address.clone(),
            state: record.state.into(),
            locality: record.locality.map(Into::into),
            speculative: record.speculative,
            split: record.split.clone(),
            start_ms: record.start_ms,
            finish_ms: record.finish_ms,
            progress: record.progress,
            message: record.message.clone(),
            peak_memory: record.peak_memory,
        }
    }

    pub fn has_map_news(&self, id: JobId, skip: u32) -> bool {
        self.jobs
            .get(&id)
            .is_none_or(|job| job.settled_maps.len() > skip as usize)
    }

    /// The current results of the maps that have settled since a reducer last asked.
    pub fn map_outputs(&self, user: &str, id: JobId, skip: u32) -> Result<MapOutputList> {
        self.check_owner(user, id)?;
        let job = self
            .jobs
            .get(&id)
            .ok_or_else(|| sengi_base::error!(NotFound, "{id} has ended"))?;
        let news = job.settled_maps.get(skip as usize..).unwrap_or_default();
        let news = &news[..news.len().min(OUTPUT_PAGE)];
        let outputs = news
            .iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|&index| {
                let task: &Task = &job.tasks(TaskKind::Map).all[index as usize];
                if task.state == TaskState::GivenUp {
                    return Some(MapOutput {
                        attempt: sengi_proto::AttemptId::new(id, TaskKind::Map, index, 0),
                        address: None,
                    });
                }
                let winner = job.winner(task)?;
                Some(MapOutput {
                    attempt: winner.id,
                    address: Some(self.trackers.all[&winner.node].info.address.clone()),
                })
            });
        Ok(MapOutputList {
            next: skip + news.len() as u32,
            outputs: outputs.collect(),
        })
    }
}
