//! The thread that carries the core's effects to the job store, and then has verdicts and ends recorded.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use sengi_base::{ErrorKind, Result, tolerating};
use sengi_net::rpc;

use crate::commit::{end_job, record_verdict};
use crate::effect::Effect;
use crate::server::{JobTracker, StoreWork};
use crate::store::{self, AfterSync, JobStore};

/// How many steps' effects share one sync.
const BATCH_LIMIT: usize = 1000;
/// The local copy is synced when there has been nothing to write for this long.
const LULL: Duration = Duration::from_millis(100);

/// Carries out the core's effects. All that have gathered share a sync.
pub fn write_for_ever(
    jobtracker: &Arc<JobTracker>,
    queue: &mpsc::Receiver<StoreWork>,
) -> Result<()> {
    loop {
        let first = match queue.recv_timeout(LULL) {
            Ok(work) => work,
            Err(_) => {
                jobtracker.store().sync()?;
                let Ok(work) = queue.recv() else {
                    return Ok(());
                };
                work
            }
        };
        let mut by_epoch = BTreeMap::<u64, Vec<Effect>>::new();
        let mut flushes = Vec::new();
        for work in std::iter::once(first).chain(queue.try_iter().take(BATCH_LIMIT)) {
            match work {
                StoreWork::Effects(epoch, effects) => {
                    by_epoch.entry(epoch).or_default().extend(effects)
                }
                StoreWork::Flush(answer) => flushes.push(answer),
            }
        }
        for (epoch, effects) in by_epoch {
            tolerating(ErrorKind::LeaseLost, carry_out(jobtracker, epoch, effects))?;
        }
        for answer in flushes {
            let _ = answer.send(());
        }
    }
}

fn carry_out(jobtracker: &Arc<JobTracker>, epoch: u64, effects: Vec<Effect>) -> Result<()> {
    let store = jobtracker.replicated_store(epoch);
    let mut calls = Vec::new();
    for effect in effects {
        calls.extend(store::apply(&store, effect)?);
    }
    store.sync()?;
    // A rollback has only the local copy to go by.
    if calls
        .iter()
        .any(|call| matches!(call, AfterSync::EndJob(_)))
    {
        jobtracker.store().sync()?;
    }
    for call in calls {
        let jobtracker = jobtracker.clone();
        match call {
            AfterSync::RecordVerdict(job, verdict) => {
                rpc::runtime().spawn(record_verdict(jobtracker, epoch, job, *verdict))
            }
            AfterSync::EndJob(job) => rpc::runtime().spawn(end_job(jobtracker, epoch, job)),
        };
    }
    Ok(())
}
