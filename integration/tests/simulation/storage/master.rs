//! A NameNode: its production core on its copy of the log, and calls to it.

use std::cell::RefMut;
use std::collections::{BTreeMap, BTreeSet};

use sengi_base::CallId;
use sengi_base::settings::Configure;
use sengi_base::{Result, Settings, error, is_passing};
use sengi_namenode::stored::{Committed, Ownership, State};
use sengi_namenode::{Applied, Config, Core, Leader, Round, User};
use sengi_net::security::Security;
use sengi_proto::log::{Entry, Member};
use sengi_proto::{BlockId, MasterId};

use super::Storage;
use super::disk::FakeDisk;
use super::log::Log;
use crate::world::MASTERS;

const TICK_MS: u64 = 150;
const RETRY_LIMIT_MS: u64 = 8000;
/// One is shorter than safe mode's wait for more block reports, and one is longer.
const NODE_TIMEOUTS_MS: [u64; 2] = [4000, 8000];

pub fn superuser(call: Option<CallId>) -> User {
    User {
        name: "operator".to_owned(),
        groups: Default::default(),
        call,
    }
}

fn first_state() -> Committed {
    let root = Ownership {
        owner: "operator".into(),
        group: "all".into(),
    };
    let state = State::new("simulated".to_owned(), &root, 0).unwrap();
    let mut first = Committed::found(state, MasterId(0), "");
    let members = MASTERS.map(|host| Member {
        id: MasterId(host as u64),
        address: host.to_string(),
    });
    first.position.membership.members = members.into();
    first
}

/// All that any master has taken for committed. Only the checkers see it.
pub struct Agreed {
    pub committed: Committed,
    /// From the one after the first checkpoint on.
    entries: Vec<Entry>,
    /// The lowest replication that each block has ever had.
    pub least_replication: BTreeMap<BlockId, usize>,
}

impl Agreed {
    pub fn new() -> Self {
        Self {
            committed: first_state(),
            entries: Vec::new(),
            least_replication: BTreeMap::new(),
        }
    }

    /// Checker: all masters apply the same entries.
    fn note(&mut self, entry: &Entry) {
        if let Some(known) = self.entries.get(entry.id.index as usize - 2) {
            assert!(known == entry, "two masters disagree on {:?}", entry.id);
            return;
        }
        self.committed.apply(entry).unwrap();
        self.entries.push(entry.clone());
        let state = &self.committed.state;
        for (&block, _) in state.blocks().iter() {
            let least = self.least_replication.entry(block).or_insert(usize::MAX);
            *least = state.replication(block).min(*least);
        }
    }
}

pub struct Master {
    pub core: Core,
    pub log: Log,
    /// When it last heard from a leader.
    pub heard_ms: u64,
    /// The last round that has finished, and in which generation of the core.
    pub finished: (u64, Round),
    /// The blocks that it started with, and that no DataNode has named to it since.
    pub unreported: BTreeSet<BlockId>,
    disk: FakeDisk,
    node_timeout_ms: u64,
    started_ms: u64,
}

impl Master {
    pub fn new(host: usize) -> Self {
        let disk = FakeDisk::default();
        Log::format(&disk, host, &first_state());
        Self::start(disk, NODE_TIMEOUTS_MS[0], 0, 0)
    }

    fn start(disk: FakeDisk, node_timeout_ms: u64, now_ms: u64, seed: u64) -> Self {
        let mut settings = Settings::default();
        let assignments = [
            &format!("sengi.node.timeout={node_timeout_ms}ms"),
            "sengi.lease.soft-limit=5s",
            "dfs.namenode.lease-hard-limit-sec=10s",
        ];
        for assignment in assignments {
            settings.assign(assignment).unwrap();
        }
        let (log, committed) = Log::open(&disk);
        let written =
            committed.state.blocks().iter().filter(|&(&id, block)| {
                block.length > 0 && committed.state.source_of(id).is_none()
            });
        let unreported = written.map(|(&id, _)| id).collect();
        let mut core = Core::new(
            Config::new(&settings, superuser(None).name, Security::Open),
            seed,
        );
        core.load(committed);
        Self {
            core,
            log,
            heard_ms: now_ms,
            finished: Default::default(),
            unreported,
            disk,
            node_timeout_ms,
            started_ms: now_ms,
        }
    }

    pub fn applied(&self) -> u64 {
        self.core.position().last_entry.index
    }

    /// Checker: safe mode waits for the blocks, or for the node timeout.
    fn check_safe_mode(&mut self, now_ms: u64) {
        let is_timed_out = now_ms >= self.started_ms + self.node_timeout_ms;
        let Ok(leader) = self.core.leader() else {
            return;
        };
        if is_timed_out || leader.safe_mode().is_on() {
            return;
        }
        for block in &self.unreported {
            let exists = leader.state().blocks().contains_key(block);
            assert!(!exists, "safe mode has not waited for {block}");
        }
    }
}

impl Storage {
    pub fn master(&self, host: usize) -> RefMut<'_, Master> {
        self.masters[&host].borrow_mut()
    }

    /// A look behind the scenes: the leader of the latest term, if it is up.
    pub fn with_leader<T>(&self, look: impl FnOnce(&Leader) -> T) -> Option<T> {
        let term = self.agreed.borrow().committed.position.last_entry.term;
        for host in MASTERS {
            let core = &mut self.master(host).core;
            if core.position().last_entry.term == term
                && self.world.is_up(host)
                && let Ok(leader) = core.leader()
            {
                return Some(look(leader));
            }
        }
        None
    }

    pub fn boot_master(&self, host: usize) {
        let world = &self.world;
        // The log draws its salts from this thread's generator.
        fastrand::seed(world.below(u64::MAX));
        let master = &mut *self.master(host);
        let disk = master.disk.clone();
        if disk.is_off() || world.below(4) > 0 {
            disk.lose_unsynced(&mut world.random());
        }
        disk.power_on();
        let node_timeout_ms = NODE_TIMEOUTS_MS[world.below(2) as usize];
        *master = Master::start(disk, node_timeout_ms, world.now(), world.below(u64::MAX));
        world.spawn(Some(host), self.clone().keep_ticking(host));
        world.spawn(Some(host), self.clone().follow_or_lead(host));
    }

    async fn keep_ticking(self, host: usize) {
        for turn in 0u64.. {
            self.world.sleep(TICK_MS).await;
            self.step(host, |core| {
                core.tick();
                core.work_off_backlog();
                if core.is_active() || turn.is_multiple_of(8) {
                    core.check_invariants();
                }
            });
            self.master(host).check_safe_mode(self.world.now());
            if self.world.mishap(40) {
                self.on_disk(host, |master| master.log.write_checkpoint());
            }
        }
    }

    /// Lets a master work on its disk, during which its power may fail.
    pub fn on_disk<T>(
        &self,
        host: usize,
        work: impl FnOnce(&mut Master) -> Result<T>,
    ) -> Option<T> {
        self.step(host, |_| ());
        let master = &mut *self.master(host);
        if master.disk.is_off() {
            return None;
        }
        if self.world.mishap(300) {
            master.disk.cut_power_after(self.world.below(8));
        }
        let outcome = work(master);
        if master.disk.is_off() {
            let this = self.clone();
            self.world.crash(host, 1 + self.world.below(3000), move || {
                this.boot_master(host)
            });
            return None;
        }
        master.disk.power_on();
        Some(outcome.unwrap())
    }

    pub fn apply_up_to(&self, host: usize, index: u64) {
        self.step(host, |_| ());
        let master = &mut *self.master(host);
        for entry in master.log.entries(master.applied() + 1, index + 1) {
            self.agreed.borrow_mut().note(&entry);
            while master.core.apply(&entry).unwrap() == Applied::NeedsState {
                self.world
                    .note(|| format!("host {host} loads its state again"));
                master.core.load(master.log.load(master.applied()));
            }
            master.log.note_committed(entry.id.index);
        }
    }

    pub fn step<T>(&self, host: usize, step: impl FnOnce(&mut Core) -> T) -> T {
        let master = &mut *self.master(host);
        master
            .core
            .set_time(self.world.clock_since(master.started_ms));
        let result = step(&mut master.core);
        master.core.take_ordered_nodes();
        master.core.is_round_waiting();
        result
    }

    /// One message to a NameNode in the given life, and its answer, unless either is lost.
    pub async fn exchange<T>(
        &self,
        from: usize,
        host: usize,
        life: u64,
        step: impl FnOnce(&mut Core) -> T,
    ) -> Option<T> {
        if !self.world.travel(from, host).await || self.world.life(host) != life {
            return None;
        }
        let agreed_edit = self.agreed.borrow().committed.position.last_edit;
        let (result, round) = self.step(host, |core| (step(core), core.round_to_await()));
        if let Some(round) = round {
            let generation = self.master(host).core.generation();
            let seen_edit = self.master(host).core.state().unwrap().header().edit;
            while self.master(host).finished < (generation, round) {
                self.world.sleep(5).await;
                if self.world.life(host) != life
                    || self.master(host).core.generation() != generation
                {
                    return None;
                }
            }
            // Checker: an answer is neither stale nor ahead of the log.
            assert!(
                seen_edit >= agreed_edit,
                "host {host} answers from the past"
            );
            assert!(seen_edit <= self.agreed.borrow().committed.position.last_edit);
        }
        self.world.travel(host, from).await.then_some(result)
    }

    /// One that takes itself for active, rightly or not.
    fn some_leader(&self) -> Option<usize> {
        let mut leaders = MASTERS.to_vec();
        leaders.retain(|&host| self.world.is_up(host) && self.master(host).core.is_active());
        self.world.random().choice(leaders)
    }

    /// A client's call, with its retries. A try may also arrive again, late.
    pub async fn call<R: Clone + 'static, T: 'static>(
        &self,
        from: usize,
        handler: fn(&mut Leader, &User, R) -> Result<T>,
        request: R,
    ) -> Result<T> {
        let call = CallId(self.world.random().u128(..).to_le_bytes());
        let step = move |core: &mut Core| handler(core.leader()?, &superuser(Some(call)), request);
        let started = self.world.now();
        while self.world.now() < started + RETRY_LIMIT_MS {
            if let Some(host) = self.some_leader() {
                let life = self.world.life(host);
                if self.world.mishap(25) {
                    let this = self.clone();
                    let step = step.clone();
                    self.world.spawn(None, async move {
                        this.world.delay().await;
                        this.exchange(from, host, life, step).await;
                    });
                }
                match self.exchange(from, host, life, step.clone()).await {
                    Some(Err(error)) if is_passing(&error) => {}
                    Some(answer) => return answer,
                    None => {}
                }
            }
            self.world.sleep(100).await;
        }
        Err(error!(Unavailable, "no NameNode answers"))
    }
}
