//! The core behind its lock, with its clock and with those who wait for it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::clock::{Backoff, Now};
use sengi_base::{CallId, Error, ErrorKind, Result, error, fail, is_passing};
use sengi_net::rpc::{Caller, Connection};
use sengi_net::security::Security;
use sengi_proto::live_jobs::Conditions;
use sengi_proto::{Call, JobId};
use sengi_server::master::{self, Stepper};
use sengi_server::{Authenticator, BoxFuture};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot};

use crate::config::Config;
use crate::core::Core;
use crate::effect::Effect;
use crate::inspection::TableCache;
use crate::staged::StagingArea;
use crate::store::disk::DiskStore;
use crate::store::replicated::ReplicatedStore;
use crate::trackers::Session;

/// How long one try of a call to the NameNode may take.
const DEADLINE: Duration = Duration::from_secs(30);
/// How many submitted jobs are read at once.
const PARALLEL_SUBMISSIONS: usize = 8;
const PARALLEL_INSPECTIONS: usize = 4;

struct HeldLease {
    epoch: u64,
    /// The first part of the job ids under this lease.
    start_ms: u64,
    issued_jobs: u32,
}

enum HaState {
    Standby { reason: Error },
    Active(HeldLease),
}

impl master::Core for Core {
    type Stream = Session;

    fn set_time(&mut self, now: Now) {
        Core::set_time(self, now);
    }

    fn take_ordered(&mut self) -> Vec<Session> {
        Core::take_ordered(self)
    }
}

/// All that is behind the lock.
struct Guarded {
    stepper: Stepper<Core>,
    state: HaState,
}

impl Guarded {
    fn lease(&mut self) -> Result<&mut HeldLease> {
        match &mut self.state {
            HaState::Active(lease) => Ok(lease),
            HaState::Standby { reason } => {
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
    guarded: Mutex<Guarded>,
    store_work: mpsc::Sender<StoreWork>,
    /// Wakes the callers that wait for something to happen in the core.
    progress: Notify,
    security: Security,
    namenode: Connection,
    store: DiskStore,
    tables: TableCache,
    staging: StagingArea,
    /// Bounds the memory and threads that reading submitted jobs takes.
    submissions: Arc<Semaphore>,
    /// The same for the tables of attempts that are being sorted.
    inspections: Arc<Semaphore>,
    /// Each change of the scheduler's settings builds on the one before.
    configurations: Semaphore,
    heartbeat_interval: Duration,
}

impl JobTracker {
    pub fn new(
        config: Config,
        security: Security,
        namenode: Connection,
        store: DiskStore,
        store_work: mpsc::Sender<StoreWork>,
    ) -> Self {
        let heartbeat_interval = config.heartbeat_interval;
        let reason = error!(Unavailable, "it has only just started");
        Self {
            guarded: Mutex::new(Guarded {
                stepper: Stepper::new(Core::new(config)),
                state: HaState::Standby { reason },
            }),
            store_work,
            progress: Notify::new(),
            security,
            staging: StagingArea::new(namenode.clone()),
            namenode,
            store,
            tables: TableCache::default(),
            submissions: Arc::new(Semaphore::new(PARALLEL_SUBMISSIONS)),
            inspections: Arc::new(Semaphore::new(PARALLEL_INSPECTIONS)),
            configurations: Semaphore::new(1),
            heartbeat_interval,
        }
    }

    pub fn namenode(&self) -> &Connection {
        &self.namenode
    }

    pub fn store(&self) -> &DiskStore {
        &self.store
    }

    pub fn tables(&self) -> &TableCache {
        &self.tables
    }

    /// For writing, under the lease with this epoch.
    pub fn replicated_store(&self, epoch: u64) -> ReplicatedStore<'_> {
        ReplicatedStore::new(&self.store, &self.namenode, epoch)
    }

    pub fn staging(&self) -> &StagingArea {
        &self.staging
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval
    }

    /// Looks at the core, with its time brought up to date.
    pub fn read<T>(&self, read: impl FnOnce(&Core) -> T) -> T {
        self.step(|core| read(core))
    }

    pub fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        self.step_locked(&mut self.guarded.lock(), step)
    }

    /// Runs a step unless the lease with this epoch has been lost.
    pub fn step_in<T>(&self, epoch: u64, step: impl FnOnce(&mut Core) -> T) -> Option<T> {
        let mut guarded = self.guarded.lock();
        if guarded.lease().ok()?.epoch != epoch {
            return None;
        }
        Some(self.step_locked(&mut guarded, step))
    }

    fn step_locked<T>(&self, guarded: &mut Guarded, step: impl FnOnce(&mut Core) -> T) -> T {
        let result = guarded.stepper.step(step);
        self.pass_on(guarded);
        result
    }

    /// Hands a step's effects to the store, and wakes those who wait for progress.
    fn pass_on(&self, guarded: &mut Guarded) {
        let core = guarded.stepper.core_mut();
        let effects = core.take_effects();
        if !effects.is_empty()
            && let HaState::Active(lease) = &guarded.state
        {
            let _ = self
                .store_work
                .send(StoreWork::Effects(lease.epoch, effects));
        }

        if core.take_progress() {
            self.progress.notify_waiters();
        }
    }

    /// Whether it was last told that another JobTracker holds the lease.
    pub fn stands_by_for_another(&self) -> bool {
        match &self.guarded.lock().state {
            HaState::Standby { reason } => reason.kind() == ErrorKind::Busy,
            HaState::Active(_) => false,
        }
    }

    pub fn epoch(&self) -> Result<u64> {
        Ok(self.guarded.lock().lease()?.epoch)
    }

    /// Returns the epoch that it is issued under, too.
    pub fn issue_job_id(&self) -> Result<(u64, JobId)> {
        let mut guarded = self.guarded.lock();
        let lease = guarded.lease()?;
        lease.issued_jobs += 1;
        let job = JobId {
            start_ms: lease.start_ms,
            number: lease.issued_jobs,
        };
        Ok((lease.epoch, job))
    }

    pub async fn turn_to_submit(&self) -> Result<OwnedSemaphorePermit> {
        let submissions = self.submissions.clone();
        submissions.acquire_owned().await.map_err(Error::other)
    }

    pub async fn turn_to_inspect(&self) -> Result<OwnedSemaphorePermit> {
        let inspections = self.inspections.clone();
        inspections.acquire_owned().await.map_err(Error::other)
    }

    pub async fn turn_to_configure(&self) -> Result<SemaphorePermit<'_>> {
        self.configurations.acquire().await.map_err(Error::other)
    }

    /// Returns what is notified when the session has orders, or has been ended.
    pub fn add_stream(&self, session: Session) -> Arc<Notify> {
        let stream = self.guarded.lock().stepper.watch_orders(session);
        // The registration may have left orders already.
        stream.notify_one();
        stream
    }

    pub fn remove_stream(&self, session: Session) {
        self.guarded.lock().stepper.stop_watching(&session);
    }

    /// Starts to serve, with a core that knows every live job.
    pub fn become_active(&self, core: Core, epoch: u64, start_ms: u64) {
        let mut guarded = self.guarded.lock();
        guarded.state = HaState::Active(HeldLease {
            epoch,
            start_ms,
            issued_jobs: 0,
        });
        self.step_locked(&mut guarded, |standby| standby.replace_with(core));
    }

    /// Forgets all jobs and ends the TaskTrackers' streams. Returns whether the reason is new.
    pub fn stand_by(&self, reason: Error) -> bool {
        let mut guarded = self.guarded.lock();
        let is_new = match &guarded.state {
            HaState::Standby { reason: earlier } => earlier.to_string() != reason.to_string(),
            HaState::Active(_) => true,
        };
        guarded.state = HaState::Standby { reason };
        self.step_locked(&mut guarded, |core| *core = core.emptied());
        guarded.stepper.wake_all();
        self.progress.notify_waiters();
        is_new
    }

    /// Takes in what the NameNode says when it grants or renews the lease.
    pub fn apply_conditions(&self, conditions: &Conditions) {
        self.step(|core| {
            core.set_masters(&conditions.masters);
            core.set_storage(conditions.storage());
            for &job in &conditions.revoked {
                core.revoke(job);
            }
        });
    }

    /// Waits until `is_ready` holds, or for `limit`. Returns whether it holds.
    pub async fn wait_for(&self, limit: Duration, is_ready: impl Fn(&Core) -> bool) -> bool {
        let wait = async {
            loop {
                let progress = self.progress.notified();
                if is_ready(self.guarded.lock().stepper.core()) {
                    return;
                }
                progress.await;
            }
        };
        tokio::time::timeout(limit, wait).await.is_ok()
    }

    pub async fn tick_for_ever(&self) -> Result<()> {
        master::tick_for_ever(|| self.step(Core::tick)).await
    }

    /// Waits until all that the core has done so far is in the store.
    pub async fn flush(&self) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        self.store_work
            .send(StoreWork::Flush(answer))
            .map_err(Error::other)?;
        answered.await.map_err(Error::other)
    }

    /// Calls the NameNode until it answers, since a call without an answer may have taken effect.
    /// It gives up only when the lease with this epoch is lost.
    pub async fn call_until_answered<C: Call>(&self, epoch: u64, request: C) -> Result<C::Reply> {
        let call = CallId::next();
        let mut backoff = Backoff::default();
        while self.epoch().is_ok_and(|current| current == epoch) {
            match self
                .namenode
                .try_once(request.clone(), call, DEADLINE)
                .await
            {
                Err(error) if is_passing(&error) => {}
                answer => return answer,
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
        fail!(LeaseLost, "this JobTracker has lost its lease")
    }
}

impl Authenticator for JobTracker {
    fn security(&self) -> &Security {
        &self.security
    }

    fn vet<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            caller.check_may_touch_jobs()?;
            self.namenode.vet(caller).await
        })
    }
}
