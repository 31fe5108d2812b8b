//! The last status of each job that has ended, up to a limit. Their attempts are only in the store.

use std::collections::BTreeMap;

use sengi_proto::JobId;
use sengi_proto::jobs::{JobState, JobStatus, Priority};

pub struct History {
    limit: usize,
    statuses: BTreeMap<JobId, JobStatus>,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            statuses: BTreeMap::new(),
        }
    }

    pub fn get(&self, job: JobId) -> Option<&JobStatus> {
        self.statuses.get(&job)
    }

    pub fn iter(&self) -> impl Iterator<Item = &JobStatus> {
        self.statuses.values()
    }

    pub fn insert(&mut self, status: JobStatus) {
        self.statuses.insert(status.job, status);
    }

    /// Returns the new status, if the job is here.
    pub fn set_priority(&mut self, job: JobId, priority: Priority) -> Option<&JobStatus> {
        let status = self.statuses.get_mut(&job)?;
        status.set_priority(priority);
        Some(status)
    }

    /// If there are too many jobs, drops the one that ended first. One whose end is still on its
    /// way to the disk stays.
    pub fn evict(&mut self, is_ending: impl Fn(JobId) -> bool) -> Option<JobId> {
        if self.statuses.len() <= self.limit {
            return None;
        }
        let ended = self.iter().filter(|status| !is_ending(status.job));
        let oldest = ended.min_by_key(|status| status.finish_ms)?.job;
        self.statuses.remove(&oldest);
        Some(oldest)
    }

    pub fn check_invariants(&self) {
        for (&job, status) in &self.statuses {
            assert_eq!(job, status.job);
            let is_live = matches!(status.state(), JobState::Prep | JobState::Running);
            assert!(
                !is_live && status.finish_ms.is_some(),
                "{job} has not ended"
            );
        }
    }
}
