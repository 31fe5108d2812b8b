//! Holding the lease at the NameNode, without which a JobTracker does nothing.
//!
//! A JobTracker asks for the lease until it gets it, takes up the live jobs, and then serves. The
//! call that renews the lease also tells it whether the file system is out, and which jobs have
//! been revoked. If the lease is lost, as it is after a long pause beside a second JobTracker, it
//! forgets all jobs and asks again. `commit.rs` tells what the lease protects.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::CallId;
use sengi_base::clock::Backoff;
use sengi_base::{Error, ErrorKind, Result};
use sengi_proto::live_jobs::{
    AcquireLeaseRequest, EndJobRequest, FindJobTrackerRequest, Lease, RenewLeaseRequest, Storage,
};
use sengi_server::daemon;

use crate::recovery::{self, Recovered, RecoveredJob};
use crate::server::JobTracker;
use crate::store::JobStore;
use crate::{commit, inspection, loaded_settings};

/// How long a renewal may take. The NameNode holds one back for a second at most.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Between tries to read the files of held jobs.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub async fn hold_for_ever(jobtracker: Arc<JobTracker>, address: String) -> Result<()> {
    loop {
        let lease = acquire(&jobtracker, &address).await?;
        let epoch = lease.epoch;
        jobtracker.apply_conditions(&lease.conditions);
        let loss = tokio::select! {
            loss = keep_renewing(&jobtracker, epoch) => loss,
            Err(error) = serve(&jobtracker, lease) => match error.kind() {
                ErrorKind::LeaseLost => error,
                _ => return Err(error),
            },
        };
        tracing::warn!("{loss}; giving up all jobs");
        jobtracker.stand_by(loss);
        jobtracker.flush().await?;
    }
}

async fn acquire(jobtracker: &Arc<JobTracker>, address: &str) -> Result<Lease> {
    // Job ids go on rising even if the NameNode has been restored from a backup and the clock has
    // been set back.
    let reader = jobtracker.clone();
    let stored = daemon::unblock(move || reader.store().jobs());
    let least_start_ms = match stored.await?.last() {
        Some(latest) => latest.status.job.start_ms + 1,
        None => 0,
    };
    let request = AcquireLeaseRequest {
        address: address.to_owned(),
        store: jobtracker.store().id(),
        least_start_ms,
    };
    let mut backoff = Backoff::default();
    loop {
        match jobtracker.namenode().send(request.clone()).await {
            Ok(lease) => return Ok(lease),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::Unsupported
                ) =>
            {
                return Err(error);
            }
            Err(error) => {
                if jobtracker.stand_by(error.clone()) {
                    tracing::info!("waiting: {error}");
                }
                if error.kind() == ErrorKind::Busy {
                    wait_for_silence(jobtracker).await;
                } else {
                    tokio::time::sleep(backoff.next_pause().min(RETRY_PAUSE)).await;
                }
            }
        }
    }
}

/// Returns once the holder of the lease may be gone. Asking for the lease meanwhile would fill the
/// audit log.
async fn wait_for_silence(jobtracker: &JobTracker) {
    loop {
        tokio::time::sleep(jobtracker.heartbeat_interval() / 4).await;
        let holder = jobtracker.namenode().send(FindJobTrackerRequest {}).await;
        if !holder.is_ok_and(|holder| holder.is_answering) {
            return;
        }
    }
}

/// Returns why the lease has been lost.
async fn keep_renewing(jobtracker: &JobTracker, epoch: u64) -> Error {
    let mut known = None;
    let mut backoff = Backoff::default();
    loop {
        let request = RenewLeaseRequest {
            epoch,
            known: known.take(),
        };
        match jobtracker
            .namenode()
            .try_once(request, CallId::next(), ANSWER_LIMIT)
            .await
        {
            Ok(conditions) => {
                jobtracker.apply_conditions(&conditions);
                known = Some(conditions);
                backoff = Backoff::default();
            }
            Err(error) if error.kind() == ErrorKind::LeaseLost => return error,
            Err(_) => {
                jobtracker.step(|core| core.set_storage(Storage::Unavailable));
                tokio::time::sleep(backoff.next_pause().min(RETRY_PAUSE)).await;
            }
        }
    }
}

/// Recovers, becomes active, resumes the held jobs, and then sweeps the staging area for ever.
async fn serve(jobtracker: &Arc<JobTracker>, lease: Lease) -> Result<Infallible> {
    let Lease {
        epoch,
        start_ms,
        jobs,
        scheduler_settings,
        ..
    } = lease;
    let mut core = jobtracker.read(|core| core.emptied());
    let record = scheduler_settings.unwrap_or_default();
    loaded_settings::restore(jobtracker, epoch, &mut core, &record).await?;
    let reader = jobtracker.clone();
    let (core, Recovered { mut held, ended }) = daemon::unblock(move || {
        // This thread of an earlier lease may still be writing.
        static RECOVERING: Mutex<()> = Mutex::new(());
        let _turn = RECOVERING.lock();
        let store = reader.replicated_store(epoch);
        store.catch_up()?;
        let recovered = recovery::recover(&mut core, &store, jobs)?;
        store.sync()?;
        Ok((core, recovered))
    })
    .await?;
    jobtracker.become_active(core, epoch, start_ms);
    tracing::info!(epoch, "the JobTracker is up");
    let inspector = jobtracker.clone();
    std::thread::spawn(move || inspection::read_large_jobs(&inspector));
    for job in ended {
        tokio::spawn(commit::end_job(jobtracker.clone(), epoch, job));
    }
    let mut pause = RETRY_PAUSE;
    while !held.is_empty() {
        jobtracker
            .wait_for(Duration::MAX, |core| core.storage() == Storage::Available)
            .await;
        held = resume_held_jobs(jobtracker, epoch, held).await?;
        if !held.is_empty() {
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY_PAUSE.min(pause * 2);
        }
    }
    loop {
        if let Err(error) = sweep(jobtracker, epoch).await {
            tracing::debug!("cannot look for abandoned staging folders: {error}");
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

/// Returns the jobs that are still held.
async fn resume_held_jobs(
    jobtracker: &Arc<JobTracker>,
    epoch: u64,
    held: Vec<RecoveredJob>,
) -> Result<Vec<RecoveredJob>> {
    let jobtracker = jobtracker.clone();
    daemon::unblock(move || {
        let mut waiting = Vec::new();
        for job in held {
            if let Some(loaded) = job.load(jobtracker.staging(), jobtracker.store())? {
                jobtracker.step_in(epoch, |core| job.resume(core, loaded));
            }
            if jobtracker.read(|core| core.is_held(job.id())) {
                waiting.push(job);
            }
        }
        Ok(waiting)
    })
    .await
}

/// Deletes the staging folders of jobs that were never submitted.
async fn sweep(jobtracker: &Arc<JobTracker>, epoch: u64) -> Result<()> {
    let lister = jobtracker.clone();
    for job in daemon::unblock(move || lister.staging().stale_folders()).await? {
        if !jobtracker.read(|core| core.knows(job)) {
            let request = EndJobRequest {
                epoch,
                job,
                was_accepted: false,
            };
            jobtracker.namenode().send(request).await?;
        }
    }
    Ok(())
}
