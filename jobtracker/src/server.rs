//! The core with its clock, its store and its records at the NameNode.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use sengi_base::CallId;
use sengi_base::clock::{Backoff, Clock};
use sengi_base::{Error, ErrorKind, Result, fail};
use sengi_net::rpc::{self, Connection};
use sengi_proto::jobs::Verdict;
use sengi_proto::live_jobs::{EndJobRequest, News, RecordVerdictRequest};
use sengi_proto::{Call, JobId};
use sengi_server::daemon;
use sengi_spec::remove_output;
use tokio::sync::{Notify, Semaphore, oneshot};

use crate::core::{Core, Effect, Session};
use crate::staged::StagingArea;
use crate::store::Store;

const TICK: Duration = Duration::from_millis(200);
/// How long one try of a call to the NameNode may take.
const DEADLINE: Duration = Duration::from_secs(30);
/// How many steps' effects share one sync.
const BATCH_LIMIT: usize = 1000;

pub struct Tenure {
    pub epoch: u64,
    pub start_ms: u64,
    pub issued_jobs: u32,
}

pub enum Standing {
    /// Why it does not hold the lease.
    Standby(String),
    Active(Tenure),
}

pub struct Guarded {
    pub core: Core,
    pub standing: Standing,
    pub clock: Clock,
    /// Wakes the stream of a TaskTracker that has orders waiting.
    pub bells: HashMap<Session, Arc<Notify>>,
}

impl Guarded {
    pub fn tenure(&mut self) -> Result<&mut Tenure> {
        match &mut self.standing {
            Standing::Active(tenure) => Ok(tenure),
            Standing::Standby(reason) => {
                fail!(Unavailable, "this JobTracker is standing by: {reason}")
            }
        }
    }
}

pub enum StoreWork {
    /// Those of one step, under the lease with this epoch.
    Effects(u64, Vec<Effect>),
    /// Is answered once all earlier effects are stored.
    Flush(oneshot::Sender<()>),
}

pub struct JobTracker {
    pub guarded: Mutex<Guarded>,
    pub store_work: mpsc::Sender<StoreWork>,
    /// Rings when something has happened that callers wait for.
    pub news: Notify,
    pub namenode: Connection,
    pub store: Arc<Store>,
    pub staging: StagingArea,
    /// Bounds the memory and threads that reading submitted jobs takes.
    pub submissions: Arc<Semaphore>,
    pub heartbeat_interval: Duration,
}

impl JobTracker {
    pub fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        self.step_locked(&mut self.guarded.lock(), step)
    }

    /// Runs a step unless the lease with this epoch has been lost.
    pub fn step_in<T>(&self, epoch: u64, step: impl FnOnce(&mut Core) -> T) -> Option<T> {
        let mut guarded = self.guarded.lock();
        if guarded.tenure().ok()?.epoch != epoch {
            return None;
        }
        Some(self.step_locked(&mut guarded, step))
    }

    fn step_locked<T>(&self, guarded: &mut Guarded, step: impl FnOnce(&mut Core) -> T) -> T {
        let Guarded {
            core,
            standing,
            clock,
            bells,
        } = guarded;
        core.set_time(clock.now());
        // A step that stopped halfway has left the core in no known state, and only a restart mends that.
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| step(core)));
        let result = result.unwrap_or_else(|_| daemon::abort(&Error::other("a bug")));
        let effects = core.take_effects();
        if !effects.is_empty()
            && let Standing::Active(tenure) = standing
        {
            let _ = self
                .store_work
                .send(StoreWork::Effects(tenure.epoch, effects));
        }
        core.take_ordered()
            .iter()
            .filter_map(|session| bells.get(session))
            .for_each(|bell| bell.notify_one());
        if core.take_news() {
            self.news.notify_waiters();
        }
        result
    }

    pub fn epoch(&self) -> Result<u64> {
        Ok(self.guarded.lock().tenure()?.epoch)
    }

    /// Starts to serve, with a core that knows every live job.
    pub fn take_office(&self, core: Core, tenure: Tenure) {
        let mut guarded = self.guarded.lock();
        guarded.standing = Standing::Active(tenure);
        self.step_locked(&mut guarded, |standby| standby.give_way_to(core));
    }

    /// Forgets all jobs and ends the TaskTrackers' streams. Returns whether the reason is new.
    pub fn stand_by(&self, reason: String) -> bool {
        let mut guarded = self.guarded.lock();
        let is_new = !matches!(&guarded.standing, Standing::Standby(earlier) if *earlier == reason);
        guarded.standing = Standing::Standby(reason);
        self.step_locked(&mut guarded, |core| *core = core.emptied());
        guarded.bells.values().for_each(|bell| bell.notify_one());
        self.news.notify_waiters();
        is_new
    }

    pub fn hear(&self, news: &News) {
        self.step(|core| {
            core.set_storage(news.storage());
            for &job in &news.revoked {
                core.revoke(job);
            }
        });
    }

    /// Waits until `is_ready` holds, or for `limit`. Returns whether it holds.
    pub async fn wait_for(&self, limit: Duration, is_ready: impl Fn(&Core) -> bool) -> bool {
        let wait = async {
            loop {
                let news = self.news.notified();
                if is_ready(&self.guarded.lock().core) {
                    return;
                }
                news.await;
            }
        };
        tokio::time::timeout(limit, wait).await.is_ok()
    }

    pub async fn tick_for_ever(&self) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.step(Core::tick);
        }
    }

    /// Waits until all that the core has done so far is in the store.
    pub async fn flush(&self) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        self.store_work
            .send(StoreWork::Flush(answer))
            .map_err(Error::other)?;
        answered.await.map_err(Error::other)
    }

    /// The store's one writer. All that has gathered shares a sync.
    pub fn write_store_for_ever(self: &Arc<Self>, queue: &mpsc::Receiver<StoreWork>) -> Result<()> {
        while let Ok(first) = queue.recv() {
            let mut decided = Vec::new();
            let mut ended = Vec::new();
            let mut flushes = Vec::new();
            for work in std::iter::once(first).chain(queue.try_iter().take(BATCH_LIMIT)) {
                let (epoch, effects) = match work {
                    StoreWork::Effects(epoch, effects) => (epoch, effects),
                    StoreWork::Flush(answer) => {
                        flushes.push(answer);
                        continue;
                    }
                };
                for effect in effects {
                    match effect {
                        Effect::SaveJob(job) => self.store.save_job(&job)?,
                        Effect::SaveAttempt(attempt) => self.store.save_attempt(&attempt)?,
                        Effect::Forget(job) => self.store.forget(job)?,
                        Effect::Decide(job, verdict) => {
                            decided.push(self.clone().record_verdict(epoch, job, *verdict))
                        }
                        Effect::End(job) => ended.push(self.clone().end(epoch, job)),
                    }
                }
            }
            self.store.sync()?;
            for recording in decided {
                rpc::runtime().spawn(recording);
            }
            for ending in ended {
                rpc::runtime().spawn(ending);
            }
            for answer in flushes {
                let _ = answer.send(());
            }
        }
        Ok(())
    }

    /// Calls the NameNode until it answers, since a call without an answer may have taken effect. It gives up only
    /// when the lease with this epoch is lost.
    pub async fn insist<C: Call>(&self, epoch: u64, request: C) -> Result<C::Reply> {
        let call = CallId::next();
        let mut backoff = Backoff::default();
        while self.epoch().is_ok_and(|current| current == epoch) {
            match self
                .namenode
                .try_once(request.clone(), call, DEADLINE)
                .await
            {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::SafeMode) => {}
                answer => return answer,
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
        fail!(LeaseLost, "this JobTracker has lost its lease")
    }

    async fn record_verdict(self: Arc<Self>, epoch: u64, job: JobId, verdict: Verdict) {
        let request = RecordVerdictRequest {
            epoch,
            job,
            verdict: verdict.encode_to_vec(),
        };
        match self.insist(epoch, request).await {
            Ok(recorded) if recorded.is_revoked => self.clean_up_revoked(epoch, job).await,
            Ok(_) => drop(self.step_in(epoch, |core| core.verdict_is_durable(job))),
            Err(error) => stop_unless_deposed(&error),
        }
    }

    /// No task can do it, since the job's tokens no longer hold.
    async fn clean_up_revoked(self: Arc<Self>, epoch: u64, job: JobId) {
        let mut backoff = Backoff::default();
        while let Some((user, spec)) = self
            .step_in(epoch, |core| core.user_and_spec(job))
            .flatten()
        {
            let jobtracker = self.clone();
            match daemon::unblock(move || remove_output(&jobtracker.staging.as_user(&user)?, &spec))
                .await
            {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::SafeMode) =>
                {
                    tokio::time::sleep(backoff.next_pause()).await;
                    continue;
                }
                Err(error) => tracing::warn!(%job, "its output is left: {error}"),
                Ok(()) => {}
            }
            self.step_in(epoch, |core| core.end_revoked(job));
            return;
        }
    }

    pub async fn end(self: Arc<Self>, epoch: u64, job: JobId) {
        match self
            .insist(
                epoch,
                EndJobRequest {
                    epoch,
                    job,
                    was_accepted: true,
                },
            )
            .await
        {
            Ok(_) => drop(self.step_in(epoch, |core| core.end_is_durable(job))),
            Err(error) => stop_unless_deposed(&error),
        }
    }
}

/// Any other refusal means that the core and the NameNode disagree on a job, and a restart takes the NameNode's word.
fn stop_unless_deposed(error: &Error) {
    if error.kind() != ErrorKind::LeaseLost {
        daemon::abort(error);
    }
}
