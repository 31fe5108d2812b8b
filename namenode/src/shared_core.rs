//! The core behind its lock, with its clock and with all who wait for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_base::clock::Now;
use sengi_proto::NodeId;
use sengi_proto::live_jobs::Storage;
use sengi_proto::log::{Batch, LogId};
use sengi_server::Trusted;
use sengi_server::master::{self, Stepper};
use tokio::sync::{Notify, watch};

use crate::core::{Core, not_active};
use crate::live_jobs;
use crate::rounds::{Round, Rounds};

const GATHERING_LIMIT: Duration = Duration::from_millis(1);

impl master::Core for Core {
    type Stream = NodeId;

    fn set_time(&mut self, now: Now) {
        Core::set_time(self, now);
    }

    fn take_ordered(&mut self) -> Vec<NodeId> {
        self.take_ordered_nodes()
    }
}

/// What every call needs to know, without the lock.
#[derive(Default)]
pub struct Standing {
    pub is_active: bool,
    /// Their addresses.
    pub masters: Vec<String>,
}

/// The rounds of one generation of the core. It ends when the core's role changes.
pub struct Tenure(watch::Receiver<Round>);

impl Tenure {
    pub async fn wait_for(mut self, round: Option<Round>) -> Result<()> {
        let round = round.ok_or_else(not_active)?;
        match self.0.wait_for(|&finished| finished >= round).await {
            Ok(_) => Ok(()),
            Err(_) => Err(not_active()),
        }
    }
}

/// All that is behind the lock.
struct Guarded {
    stepper: Stepper<Core>,
    finished: watch::Sender<Round>,
    /// What the core had after the last step.
    generation: u64,
    is_active: bool,
    membership_entry: LogId,
}

pub struct SharedCore {
    guarded: Mutex<Guarded>,
    trusted: Arc<Trusted>,
    has_backlog: Notify,
    has_round: Notify,
    standing: watch::Sender<Standing>,
    /// What the JobTracker is to hear of at once.
    storage: watch::Sender<Storage>,
}

impl SharedCore {
    pub fn new(core: Core, trusted: Arc<Trusted>) -> Self {
        let guarded = Guarded {
            generation: core.generation(),
            stepper: Stepper::new(core),
            finished: watch::Sender::default(),
            is_active: false,
            membership_entry: LogId::default(),
        };
        Self {
            guarded: Mutex::new(guarded),
            trusted,
            has_backlog: Notify::new(),
            has_round: Notify::new(),
            standing: watch::Sender::default(),
            storage: watch::Sender::default(),
        }
    }

    pub fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        let mut guarded = self.guarded.lock();
        let result = guarded.stepper.step(step);
        self.pass_on(&mut guarded);
        result
    }

    /// For a step whose outcome has to wait for a round.
    pub fn step_in_tenure<T>(&self, step: impl FnOnce(&mut Core) -> T) -> (T, Tenure) {
        let mut guarded = self.guarded.lock();
        let result = guarded.stepper.step(step);
        self.pass_on(&mut guarded);
        (result, Tenure(guarded.finished.subscribe()))
    }

    /// Wakes whoever waits for something that a step has done.
    fn pass_on(&self, guarded: &mut Guarded) {
        let core = guarded.stepper.core_mut();
        if core.is_round_waiting() {
            self.has_round.notify_one();
        }
        if core.has_backlog() {
            self.has_backlog.notify_one();
        }
        let storage = match core.leader() {
            Ok(leader) => live_jobs::storage(leader),
            Err(_) => Storage::Unavailable,
        };
        if *self.storage.borrow() != storage {
            self.storage.send_replace(storage);
        }
        if let Some(garbage) = core.take_garbage() {
            tokio::task::spawn_blocking(move || drop(garbage));
        }

        let has_new_role = core.generation() != guarded.generation;
        if has_new_role {
            guarded.generation = core.generation();
            guarded.finished = watch::Sender::default();
            if let Ok(state) = core.state() {
                self.trusted.exclude(state.guard().members.iter().copied());
            }
        }
        let membership_entry = core.position().membership_entry;
        if has_new_role
            || core.is_active() != guarded.is_active
            || membership_entry != guarded.membership_entry
        {
            guarded.is_active = core.is_active();
            guarded.membership_entry = membership_entry;
            self.standing.send_replace(Standing {
                is_active: core.is_active(),
                masters: core.masters(),
            });
            guarded.stepper.wake_all();
        }
    }

    /// Gives `None` when a leader that is handing over has no round left, or when it no longer leads.
    pub async fn next_round(&self) -> Option<(Round, Batch)> {
        self.let_callers_gather().await;
        loop {
            let (round, is_active) = self.step(|core| (core.begin_round(), core.is_active()));
            if round.is_some() || !is_active {
                return round;
            }
            self.has_round.notified().await;
        }
    }

    /// An exchange between masters costs as much for one caller as for many. Without a wait, busy
    /// callers fall into small groups that take turns.
    async fn let_callers_gather(&self) {
        let count = |of: fn(&Rounds) -> usize| {
            let mut guarded = self.guarded.lock();
            guarded
                .stepper
                .core_mut()
                .rounds()
                .map_or(0, |rounds| of(rounds))
        };
        let expected = count(Rounds::expected_callers);
        let gathering = async {
            while count(Rounds::callers) < expected {
                self.has_round.notified().await;
            }
        };
        let _ = tokio::time::timeout(GATHERING_LIMIT, gathering).await;
    }

    pub fn finish_round(&self, round: Round, generation: u64) {
        let guarded = self.guarded.lock();
        if guarded.generation == generation {
            guarded.finished.send_replace(round);
        }
    }

    pub fn begin_handover(&self) {
        self.step(Core::begin_handover);
        self.has_round.notify_one();
    }

    pub fn standing(&self) -> watch::Ref<'_, Standing> {
        self.standing.borrow()
    }

    pub async fn wait_until(&self, holds: impl Fn(&Standing) -> bool) {
        let mut standing = self.standing.subscribe();
        standing
            .wait_for(holds)
            .await
            .expect("the sender is part of this");
    }

    /// It is also notified when the role or the masters change.
    pub fn watch_orders(&self, node: NodeId) -> Arc<Notify> {
        self.guarded.lock().stepper.watch_orders(node)
    }

    pub fn watch_storage(&self) -> watch::Receiver<Storage> {
        self.storage.subscribe()
    }

    pub async fn work_off_backlog_for_ever(self: Arc<Self>) {
        loop {
            self.has_backlog.notified().await;
            self.step(Core::work_off_backlog);
            tokio::task::yield_now().await;
        }
    }

    pub async fn tick_for_ever(&self) -> Result<()> {
        master::tick_for_ever(|| self.step(Core::tick)).await
    }
}
