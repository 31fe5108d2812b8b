//! The core with its clock and its journal: what every front calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_base::clock::Clock;
use sengi_net::rpc::Caller;
use sengi_net::security::{self, Scope};
use sengi_proto::NodeId;
use sengi_proto::live_jobs::Storage;
use sengi_server::Trusted;
use tokio::sync::{Notify, watch};

use crate::checkpointer::Checkpointer;
use crate::core::{Core, User};
use crate::groups::Groups;
use crate::storage::{Folder, Journal};

const TICK: Duration = Duration::from_millis(200);

pub struct Guarded {
    pub core: Core,
    pub clock: Clock,
    /// Wakes the stream of a DataNode that has orders waiting.
    pub bells: HashMap<NodeId, Arc<Notify>>,
}

pub struct NameNode {
    pub guarded: Mutex<Guarded>,
    pub journal: Arc<Journal>,
    pub checkpointer: Checkpointer,
    pub folder: Folder,
    pub groups: Groups,
    pub heartbeat_interval: Duration,
    pub trusted: Arc<Trusted>,
    /// Rings when the core has work left over.
    pub backlog: Notify,
    /// What the JobTracker is to hear of at once.
    pub storage: watch::Sender<Storage>,
}

impl NameNode {
    /// Runs a step of the core. Returns its result, and the edit that must be durable before that is shown.
    pub fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> (T, u64) {
        let Guarded { core, clock, bells } = &mut *self.guarded.lock();
        core.set_time(clock.now());
        // A step that stopped halfway has left memory and journal apart, and only a restart mends that.
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| step(core)));
        let result = result
            .unwrap_or_else(|_| sengi_server::daemon::abort(&sengi_base::Error::other("a bug")));
        self.journal.append(core.drain_edits());
        core.take_ordered_nodes()
            .iter()
            .filter_map(|node| bells.get(node))
            .for_each(|bell| bell.notify_one());
        if *self.storage.borrow() != core.storage() {
            self.storage.send_replace(core.storage());
        }
        if core.has_backlog() {
            self.backlog.notify_one();
        }
        (result, core.last_edit())
    }

    /// Runs a step and waits until all that it made or saw is durable.
    pub async fn durably<T>(&self, step: impl FnOnce(&mut Core) -> Result<T>) -> Result<T> {
        let (result, edit) = self.step(step);
        self.journal.wait_until_durable(edit).await?;
        result
    }

    pub async fn serve<T>(
        &self,
        caller: Caller,
        request: impl FnOnce(&mut Core, &User) -> Result<T>,
    ) -> Result<T> {
        let user = self.identify(caller).await?;
        self.durably(|core| request(core, &user)).await
    }

    /// Serves a request that takes many steps, and lets other callers in between them.
    pub async fn serve_in_slices<Progress: Default, T>(
        &self,
        caller: Caller,
        mut slice: impl FnMut(&mut Core, &User, &mut Progress) -> Result<Option<T>>,
    ) -> Result<T> {
        let user = self.identify(caller).await?;
        let mut progress = Progress::default();
        loop {
            let (outcome, edit) = self.step(|core| slice(core, &user, &mut progress));
            if let Some(answer) = outcome.transpose() {
                self.journal.wait_until_durable(edit).await?;
                return answer;
            }
            tokio::task::yield_now().await;
        }
    }

    async fn identify(&self, caller: Caller) -> Result<User> {
        let is_unproven = security::keys().is_some() && caller.token.is_none();
        let user = self.groups.identify(caller).await?;
        if is_unproven {
            self.step(|core| core.check_unproven(&user)).0?;
        }
        Ok(user)
    }

    /// Notes where a caller with the cluster key is.
    pub fn note_member(&self, caller: &Caller) {
        if let Some(peer) = caller.peer.filter(|_| {
            caller
                .claims()
                .is_some_and(|claims| claims.scope == Scope::Daemon)
        }) {
            self.trusted.exclude([peer]);
            self.step(|core| core.add_member(peer));
        }
    }

    pub async fn work_off_backlog_for_ever(self: Arc<Self>) {
        loop {
            self.backlog.notified().await;
            self.step(Core::work_off_backlog);
            tokio::task::yield_now().await;
        }
    }

    pub async fn tick_for_ever(&self) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.step(Core::tick);
        }
    }
}
