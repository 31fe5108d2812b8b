//! Commit: ending a job once, and in one way, whatever crashes.
//!
//! Attempts write under `_temporary`, and a task may have several that succeed. Publishing means
//! moving the files of one for each task into place, which takes many calls and can stop anywhere.
//! So the choice is made durable first, and the rest is safe to repeat:
//!
//! ```text
//! JobTracker                       job store      NameNode                 TaskTracker
//!   | 1. decide, kill what runs ---> sync
//!   | 2. record the verdict --------------------> journal
//!   | 3. launch the cleanup ---------------------------------------------> publishes or removes
//!   | 4. save the last status -----> sync
//!   | 5. end the job ---------------------------> deletes record and staging folder
//!   | 6. tell clients
//! ```
//!
//! The **verdict** says whether the job succeeded, failed or was killed, and which attempts won.
//! Step 2 is the point of no return. Before it nothing has been published or removed, so a
//! restarted JobTracker is free to decide otherwise. After it any JobTracker, with or without this
//! store, finds the verdict and goes on from step 3. Two cleanups may then run, and do the same.
//! Only a cleanup that cannot publish leads to a second verdict, that the job has failed.
//!
//! The **lease** (`lease.rs`) keeps two JobTrackers from deciding differently. Steps 2 and 5 name
//! its epoch, and the NameNode refuses any but the latest. So a JobTracker that has been replaced,
//! and does not know it yet, never gets as far as a cleanup of its own.
//!
//! A job whose submitter's token has been revoked gets no verdict at step 2. Its tasks can do
//! nothing any more, so the JobTracker removes the output itself, and the job ends as killed.
//!
//! The list of winners replaces Hadoop's commit of each task, but for Java jobs with a committer of
//! their own (`Job::grant_commit`). Left out: atomic publication. Readers that need all files wait for `_SUCCESS`.

use std::sync::Arc;

use prost::Message;
use sengi_base::clock::Backoff;
use sengi_base::{Error, ErrorKind, is_passing};
use sengi_proto::JobId;
use sengi_proto::jobs::Verdict;
use sengi_proto::live_jobs::{EndJobRequest, RecordVerdictRequest};
use sengi_server::daemon;
use sengi_spec::remove_output;

use crate::inspection;
use crate::server::JobTracker;

/// Step 2. The core goes on to step 3 when it hears that the verdict is durable.
pub async fn record_verdict(jobtracker: Arc<JobTracker>, epoch: u64, job: JobId, verdict: Verdict) {
    let request = RecordVerdictRequest {
        epoch,
        job,
        verdict: verdict.encode_to_vec(),
    };
    match jobtracker.call_until_answered(epoch, request).await {
        Ok(recorded) if recorded.is_revoked => clean_up_revoked(jobtracker, epoch, job).await,
        Ok(_) => {
            jobtracker.step_in(epoch, |core| core.verdict_is_durable(job));
        }
        Err(error) => abort_unless_lease_lost(&error),
    }
}

/// No task can do it, since the job's tokens no longer hold.
async fn clean_up_revoked(jobtracker: Arc<JobTracker>, epoch: u64, job: JobId) {
    let mut backoff = Backoff::default();
    while let Some((user, spec)) = jobtracker
        .step_in(epoch, |core| core.user_and_spec(job))
        .flatten()
    {
        let remover = jobtracker.clone();
        let remove = move || remove_output(&remover.staging().as_user(&user)?, &spec);
        match daemon::unblock(remove).await {
            Err(error) if is_passing(&error) => {
                tokio::time::sleep(backoff.next_pause()).await;
                continue;
            }
            Err(error) => tracing::warn!(%job, "its output is left: {error}"),
            Ok(()) => {}
        }
        jobtracker.step_in(epoch, |core| core.end_revoked(job));
        return;
    }
}

/// Step 5. The core goes on to step 6 when it hears that the end is durable.
pub async fn end_job(jobtracker: Arc<JobTracker>, epoch: u64, job: JobId) {
    let request = EndJobRequest {
        epoch,
        job,
        was_accepted: true,
    };
    match jobtracker.call_until_answered(epoch, request).await {
        Ok(_) => {
            inspection::keep_if_large(&jobtracker, job);
            jobtracker.step_in(epoch, |core| core.end_is_durable(job));
        }
        Err(error) => abort_unless_lease_lost(&error),
    }
}

/// Any other refusal means that the core and the NameNode disagree on a job, and a restart takes
/// the NameNode's word.
fn abort_unless_lease_lost(error: &Error) {
    if error.kind() != ErrorKind::LeaseLost {
        daemon::abort(error);
    }
}
