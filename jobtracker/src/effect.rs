//! What the core leaves for its caller to do.

use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob, Verdict};

/// Effects are carried out in the order in which they were made.
#[derive(Debug)]
pub enum Effect {
    SaveJob(Box<StoredJob>),
    SaveAttempt(Box<StoredAttempt>),
    /// Make all saves durable, record the verdict at the NameNode, then call
    /// `Core::verdict_is_durable`.
    Decide(JobId, Box<Verdict>),
    /// Make all saves durable, end the job at the NameNode, then call `Core::end_is_durable`.
    End(JobId),
    /// Delete the job's records.
    Forget(JobId),
}
