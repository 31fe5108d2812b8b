//! The JobTracker's lease, and the jobs that are not over. It is a stored format.

use std::collections::BTreeMap;

use compact_str::CompactString;
use sengi_proto::JobId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobTrackerLease {
    /// The number of the edit that granted it.
    pub epoch: u64,
    pub address: String,
    /// The id of the holder's job store.
    pub store: u64,
    pub start_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveJob {
    pub user: CompactString,
    /// Only the JobTracker reads this and the verdict.
    pub outline: Vec<u8>,
    /// The id of the token that it was submitted with.
    pub token: Option<u64>,
    pub earlier_runs: u32,

    pub verdict: Option<Vec<u8>>,
    pub is_revoked: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LiveJobs {
    pub lease: Option<JobTrackerLease>,
    pub jobs: BTreeMap<JobId, LiveJob>,
}

impl LiveJobs {
    pub(super) fn grant(&mut self, lease: JobTrackerLease) {
        self.lease = Some(lease);
        for job in self.jobs.values_mut() {
            job.earlier_runs = job.earlier_runs.saturating_add(1);
        }
    }

    pub(super) fn revoke(&mut self, is_affected: impl Fn(&LiveJob) -> bool) {
        for job in self.jobs.values_mut() {
            job.is_revoked |= is_affected(job);
        }
    }
}
