//! The job store: what a restart needs so as not to run finished tasks again, and the history.

pub(crate) mod disk;
pub(crate) mod replicated;

use sengi_base::Result;
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob, Verdict};

use crate::effect::Effect;

/// Reads see all earlier writes. A crash may lose the latest of those since the last sync.
pub trait JobStore {
    /// In the order of their ids. A job that has ended has no spec.
    fn jobs(&self) -> Result<Vec<StoredJob>>;

    /// In the order in which they started, from the one with the sequence number `first`.
    fn attempts(&self, job: JobId, first: u32, limit: usize) -> Result<Vec<StoredAttempt>>;

    fn save_job(&self, job: &StoredJob) -> Result<()>;

    fn save_attempt(&self, attempt: &StoredAttempt) -> Result<()>;

    /// Deletes a job with its attempts.
    fn forget(&self, job: JobId) -> Result<()>;

    fn sync(&self) -> Result<()>;
}

/// A call to the NameNode that has to wait for the store's next sync.
pub enum AfterSync {
    RecordVerdict(JobId, Box<Verdict>),
    EndJob(JobId),
}

/// Carries out an effect if it is a write. Any other is left for after the sync.
pub fn apply(store: &impl JobStore, effect: Effect) -> Result<Option<AfterSync>> {
    match effect {
        Effect::SaveJob(job) => store.save_job(&job)?,
        Effect::SaveAttempt(attempt) => store.save_attempt(&attempt)?,
        Effect::Forget(job) => store.forget(job)?,
        Effect::Decide(job, verdict) => return Ok(Some(AfterSync::RecordVerdict(job, verdict))),
        Effect::End(job) => return Ok(Some(AfterSync::EndJob(job))),
    }
    Ok(None)
}
