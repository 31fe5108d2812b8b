//! The TaskTrackers: who is there, which slots are free, and the orders that wait for each.
//!
//! ```text
//!  registers                 its stream closes
//! ----------> Connected  ----------------------->  Away  <---- a restored job has run on it
//!              |     ^   <-----------------------   |
//!   is silent  |     |        registers again       | stays away for RECONNECT_LIMIT
//!              v     | registers again              |
//!                Lost  <----------------------------+
//! ```
//!
//! Each start of a TaskTracker is a new incarnation, which has none of the last one's attempts or
//! map outputs. What a loss means for jobs is not decided here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_base::{Result, fail};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{self, StoredAttempt, TrackerOrder};
use sengi_proto::{AttemptId, JobId};
use sengi_spec::place::Place;

use crate::config::Config;
use crate::resources::{NodeSize, Resources};
use crate::slot::Slot;

/// How long a TaskTracker whose connection has closed may take to come back. It tries several times
/// a second.
const RECONNECT_LIMIT: Duration = Duration::from_secs(5);
/// A tracker that has missed this many heartbeats gets no work, long before it counts as lost.
const MISSED_HEARTBEATS: u32 = 4;
/// The weight of the latest attempt in a node's slowness.
const LEARNING_RATE: f32 = 0.3;

/// One stream from one TaskTracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session {
    node: Place,
    serial: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    Connected(Session),
    /// Its attempts and map outputs still count.
    Away {
        since: Duration,
    },
    #[default]
    Lost,
}

#[derive(Default)]
pub struct Tracker {
    info: jobs::Tracker,
    node: Place,
    rack: Place,
    incarnation: u64,
    /// While jobs are restored: when the attempt started that `incarnation` comes from.
    latest_start_ms: u64,
    has_registered: bool,
    presence: Presence,
    last_heard: Duration,
    attempts: BTreeSet<AttemptId>,
    used_slots: [u32; 2],
    /// What its attempts have asked for, if anything.
    claims: BTreeMap<AttemptId, Resources>,
    /// The jobs whose specs it has been sent.
    jobs: BTreeSet<JobId>,
    orders: Vec<TrackerOrder>,
    slowness: f32,
}

impl Tracker {
    pub fn info(&self) -> &jobs::Tracker {
        &self.info
    }

    /// In this run of the JobTracker.
    pub fn has_registered(&self) -> bool {
        self.has_registered
    }

    pub fn node(&self) -> Place {
        self.node
    }

    pub fn rack(&self) -> Place {
        self.rack
    }

    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Those that are running.
    pub fn attempts(&self) -> &BTreeSet<AttemptId> {
        &self.attempts
    }

    pub fn has_job(&self, job: JobId) -> bool {
        self.jobs.contains(&job)
    }

    /// A moving average of how much longer than usual its attempts take. 0 until one has ended.
    pub fn slowness(&self) -> f32 {
        self.slowness
    }

    pub fn size(&self) -> NodeSize {
        NodeSize::of(&self.info)
    }

    pub fn has_free(&self, slot: Slot) -> bool {
        self.is_connected() && self.used_slots[slot as usize] < self.size().slots(slot)
    }

    /// What some of its attempts have asked for together.
    pub fn claimed(&self, counts: impl Fn(AttemptId) -> bool) -> Resources {
        let mut sum = Resources::NOTHING;
        for (&attempt, &claim) in &self.claims {
            if counts(attempt) {
                sum = sum + claim;
            }
        }
        sum
    }

    /// Its entry among the sizes of the cluster's nodes.
    fn size_entry(&self) -> Option<NodeSize> {
        (self.has_registered && self.presence != Presence::Lost).then(|| self.size())
    }

    fn is_connected(&self) -> bool {
        matches!(self.presence, Presence::Connected(_))
    }

    /// Its entry among the trackers that have such a slot free.
    fn free_entry(&self, slot: Slot) -> Option<(u32, Place)> {
        if !self.has_free(slot) {
            return None;
        }
        Some((self.used_slots[slot as usize], self.node))
    }
}

pub struct Trackers {
    node_timeout: Duration,
    heartbeat_interval: Duration,
    all: BTreeMap<Place, Tracker>,
    /// For each kind of slot, the trackers that have one free, by how many they have in use.
    free: [BTreeSet<(u32, Place)>; 2],
    /// How many nodes there are of each size, but for those that are lost.
    sizes: BTreeMap<NodeSize, u32>,
    /// The sessions for which orders have come.
    ordered: Vec<Session>,
    last_serial: u64,
}

impl Trackers {
    pub fn new(config: &Config) -> Self {
        Self {
            node_timeout: config.node_timeout,
            heartbeat_interval: config.heartbeat_interval,
            all: BTreeMap::new(),
            free: Default::default(),
            sizes: BTreeMap::new(),
            ordered: Vec::new(),
            last_serial: 0,
        }
    }

    /// None at all, but with sessions that cannot be taken for earlier ones.
    pub fn emptied(&self) -> Self {
        Self {
            all: BTreeMap::new(),
            free: Default::default(),
            sizes: BTreeMap::new(),
            ordered: Vec::new(),
            ..*self
        }
    }

    pub fn find(&self, node: Place) -> Option<&Tracker> {
        self.all.get(&node)
    }

    /// For a node that has registered or run an attempt. No tracker is ever removed.
    pub fn get(&self, node: Place) -> &Tracker {
        &self.all[&node]
    }

    fn get_mut(&mut self, node: Place) -> &mut Tracker {
        self.all.get_mut(&node).expect("no tracker is ever removed")
    }

    /// Whether it can be given work now.
    pub fn is_live(&self, tracker: &Tracker, now: Duration) -> bool {
        tracker.is_connected() && tracker.last_heard >= self.must_be_heard_since(now)
    }

    fn must_be_heard_since(&self, now: Duration) -> Duration {
        now.saturating_sub(MISSED_HEARTBEATS * self.heartbeat_interval)
    }

    pub fn live(&self, now: Duration) -> impl Iterator<Item = &Tracker> {
        let all = self.all.values();
        all.filter(move |tracker| self.is_live(tracker, now))
    }

    /// Those that have registered in this run of the JobTracker, and are gone.
    pub fn lost(&self) -> impl Iterator<Item = &Tracker> {
        let all = self.all.values();
        all.filter(|tracker| tracker.has_registered && tracker.presence == Presence::Lost)
    }

    /// A lost tracker is no longer listed. It stays for the attempts that have run on it.
    pub fn forget(&mut self, name: &str) -> Result<()> {
        let mut all = self.all.values();
        let Some(tracker) = all.find(|tracker| tracker.has_registered && tracker.info.node == name)
        else {
            fail!(NotFound, "no TaskTracker is called {name}");
        };
        if tracker.presence != Presence::Lost {
            fail!(
                InvalidInput,
                "the TaskTracker of {name} is not lost; stop it first"
            );
        }
        self.update(tracker.node, |tracker| tracker.has_registered = false);
        Ok(())
    }

    /// The least busy first.
    pub fn with_free(&self, slot: Slot) -> Vec<Place> {
        let free = &self.free[slot as usize];
        free.iter().map(|&(_, node)| node).collect()
    }

    pub fn slots(&self, slot: Slot) -> u32 {
        let mut slots: u32 = 0;
        for (size, &nodes) in &self.sizes {
            slots = slots.saturating_add(size.slots(slot).saturating_mul(nodes));
        }
        slots
    }

    /// How many tasks that each want so much could run at once.
    pub fn room_for(&self, wanted: Resources, slot: Slot) -> u32 {
        let mut tasks: u32 = 0;
        for (size, &nodes) in &self.sizes {
            let at_once = size.tasks_at_once(wanted, slot);
            tasks = tasks.saturating_add(at_once.saturating_mul(nodes));
        }
        tasks
    }

    pub fn largest(&self) -> NodeSize {
        self.sizes.keys().next_back().copied().unwrap_or_default()
    }

    /// Whether there are nodes, and none has that much.
    pub fn is_oversized(&self, wanted: Resources) -> bool {
        let mut sizes = self.sizes.keys().rev();
        !self.sizes.is_empty() && !sizes.any(|size| size.resources.covers(wanted))
    }

    /// Whether it would have room if it were idle.
    pub fn is_large_enough(&self, tracker: &Tracker, wanted: Resources) -> bool {
        self.has_room_beside(tracker, wanted, |_| false)
    }

    /// How many such workers the eligible nodes could run if nothing else did. One that is too
    /// large for every node runs alone.
    pub fn workers_at_once(
        &self,
        wanted: Resources,
        now: Duration,
        is_eligible: impl Fn(&Tracker) -> bool,
    ) -> u32 {
        let mut workers: u32 = 0;
        for tracker in self.live(now) {
            if is_eligible(tracker) && self.is_large_enough(tracker, wanted) {
                let size = tracker.size();
                let at_least = size.slots(Slot::Map).min(1);
                let on_node = size.tasks_at_once(wanted, Slot::Map).max(at_least);
                workers = workers.saturating_add(on_node);
            }
        }
        workers
    }

    pub fn has_room(&self, tracker: &Tracker, wanted: Resources) -> bool {
        self.has_room_beside(tracker, wanted, |_| true)
    }

    /// Whether it would have room if only some of its attempts stayed.
    pub fn has_room_beside(
        &self,
        tracker: &Tracker,
        wanted: Resources,
        stays: impl Fn(AttemptId) -> bool,
    ) -> bool {
        let own = tracker.size().resources;
        if own.covers(wanted) {
            return own.covers(tracker.claimed(stays) + wanted);
        }
        let mut in_slots = tracker
            .attempts
            .iter()
            .filter(|attempt| Slot::of(attempt.kind()).is_some());
        self.is_oversized(wanted)
            && own.nearly_covers(self.largest().resources)
            && !in_slots.any(|&attempt| stays(attempt))
    }

    /// Whether a node has a tracker, or may soon. Just after a start, none has registered yet.
    pub fn is_expected(&self, node: Place, now: Duration) -> bool {
        match self.find(node) {
            Some(tracker) => tracker.presence != Presence::Lost,
            None => now < RECONNECT_LIMIT,
        }
    }

    /// Whether what an attempt left on this node may still be there.
    pub fn still_has(&self, node: Place, incarnation: u64) -> bool {
        let tracker = self.get(node);
        tracker.presence != Presence::Lost && tracker.incarnation == incarnation
    }

    /// Those that should count as lost by now.
    pub fn expired(&self, now: Duration) -> Vec<Place> {
        let has_expired = |tracker: &&Tracker| match tracker.presence {
            Presence::Connected(_) => now >= tracker.last_heard + self.node_timeout,
            Presence::Away { since } => now >= since + RECONNECT_LIMIT.min(self.node_timeout),
            Presence::Lost => false,
        };
        let expired = self.all.values().filter(has_expired);
        expired.map(Tracker::node).collect()
    }

    /// Changes a tracker, which is added if it is new, and keeps the sizes and the lists of free slots true.
    fn update(&mut self, node: Place, change: impl FnOnce(&mut Tracker)) {
        let tracker = self.all.entry(node).or_insert_with(|| Tracker {
            node,
            ..Tracker::default()
        });
        let entries_before = Slot::BOTH.map(|slot| tracker.free_entry(slot));
        let size_before = tracker.size_entry();
        change(tracker);
        if size_before != tracker.size_entry() {
            if let Some(size) = tracker.size_entry() {
                *self.sizes.entry(size).or_default() += 1;
            }
            if let Some(size) = size_before {
                self.sizes.entry(size).and_modify(|nodes| *nodes -= 1);
                self.sizes.retain(|_, nodes| *nodes > 0);
            }
        }
        for slot in Slot::BOTH {
            let before = entries_before[slot as usize];
            let after = tracker.free_entry(slot);
            if before == after {
                continue;
            }
            let free = &mut self.free[slot as usize];
            if let Some(entry) = before {
                free.remove(&entry);
            }
            if let Some(entry) = after {
                free.insert(entry);
            }
        }
    }

    /// Starts a session, which ends any earlier one of this node.
    pub fn connect(
        &mut self,
        node: Place,
        rack: Place,
        info: jobs::Tracker,
        incarnation: u64,
        jobs: BTreeSet<JobId>,
        now: Duration,
    ) -> Session {
        self.last_serial += 1;
        let session = Session {
            node,
            serial: self.last_serial,
        };
        self.update(node, |tracker| {
            tracker.info = info;
            tracker.rack = rack;
            tracker.incarnation = incarnation;
            tracker.jobs = jobs;
            tracker.presence = Presence::Connected(session);
            tracker.last_heard = now;
            tracker.orders = Vec::new();
            tracker.has_registered = true;
        });
        session
    }

    /// After a restart, a tracker that has not registered yet is expected back as it was when it
    /// ran its latest attempt.
    pub fn expect_back(&mut self, node: Place, stored: &StoredAttempt, now: Duration) {
        let attempt = &stored.attempt;
        self.update(node, |tracker| {
            if !tracker.has_registered && attempt.start_ms >= tracker.latest_start_ms {
                tracker.info.node = attempt.node.clone();
                tracker.info.address = attempt.tracker_address.clone();
                tracker.incarnation = stored.incarnation;
                tracker.latest_start_ms = attempt.start_ms;
                tracker.presence = Presence::Away { since: now };
            }
        });
    }

    fn in_session(&mut self, session: Session) -> Result<&mut Tracker> {
        match self.all.get_mut(&session.node) {
            Some(tracker) if tracker.presence == Presence::Connected(session) => Ok(tracker),
            _ => fail!(Unavailable, "the JobTracker has ended this registration"),
        }
    }

    /// Returns whose session it is.
    /// Returns its node, and whether it had been silent for too long to be given work.
    pub fn heartbeat(&mut self, session: Session, now: Duration) -> Result<(Place, bool)> {
        let last_heard = std::mem::replace(&mut self.in_session(session)?.last_heard, now);
        Ok((session.node, last_heard < self.must_be_heard_since(now)))
    }

    pub fn disconnect(&mut self, session: Session, now: Duration) {
        if self.in_session(session).is_ok() {
            self.update(session.node, |tracker| {
                tracker.presence = Presence::Away { since: now };
            });
        }
    }

    pub fn mark_lost(&mut self, node: Place) {
        self.update(node, |tracker| tracker.presence = Presence::Lost);
    }

    pub fn occupy(&mut self, node: Place, attempt: AttemptId, claim: Resources) {
        self.update(node, |tracker| {
            tracker.attempts.insert(attempt);
            if !claim.is_nothing() {
                tracker.claims.insert(attempt, claim);
            }
            if let Some(slot) = Slot::of(attempt.kind()) {
                tracker.used_slots[slot as usize] += 1;
            }
        });
    }

    pub fn release(&mut self, node: Place, attempt: AttemptId) {
        self.update(node, |tracker| {
            tracker.attempts.remove(&attempt);
            tracker.claims.remove(&attempt);
            if let Some(slot) = Slot::of(attempt.kind()) {
                tracker.used_slots[slot as usize] -= 1;
            }
        });
    }

    /// Takes in how many times the usual time one attempt needed on this node.
    pub fn note_slowness(&mut self, node: Place, slowness: f32) {
        let tracker = self.get_mut(node);
        let is_first = tracker.slowness == 0.0;
        let weight = if is_first { 1.0 } else { LEARNING_RATE };
        tracker.slowness += weight * (slowness - tracker.slowness);
    }

    /// Returns whether the job is new to this tracker, which then needs its spec.
    pub fn add_job(&mut self, node: Place, job: JobId) -> bool {
        self.get_mut(node).jobs.insert(job)
    }

    /// An order for a tracker that is not connected is dropped. Its next registration brings the
    /// matter up again.
    pub fn order(&mut self, node: Place, order: Order) {
        let tracker = self.all.get_mut(&node).expect("no tracker is ever removed");
        if let Presence::Connected(session) = tracker.presence {
            if tracker.orders.is_empty() {
                self.ordered.push(session);
            }
            tracker.orders.push(TrackerOrder { order: Some(order) });
        }
    }

    /// Has every tracker delete what it keeps of a job.
    pub fn purge(&mut self, job: JobId) {
        let mut holders = Vec::new();
        for tracker in self.all.values_mut() {
            if tracker.jobs.remove(&job) {
                holders.push(tracker.node);
            }
        }
        for node in holders {
            self.order(node, Order::Purge(job));
        }
    }

    pub fn take_ordered(&mut self) -> Vec<Session> {
        std::mem::take(&mut self.ordered)
    }

    pub fn take_orders(&mut self, session: Session) -> Result<Vec<TrackerOrder>> {
        Ok(std::mem::take(&mut self.in_session(session)?.orders))
    }

    /// `running` has the attempts that the jobs take to be running, with their nodes.
    pub fn check_invariants(&self, running: &BTreeSet<(Place, AttemptId)>) {
        let mut occupied = BTreeSet::new();
        for tracker in self.all.values() {
            let name = &tracker.info.node;
            if tracker.presence == Presence::Lost {
                assert!(
                    tracker.attempts.is_empty(),
                    "{name} is lost, and has attempts"
                );
            }
            for slot in Slot::BOTH {
                let attempts = tracker.attempts.iter();
                let used = attempts.filter(|id| id.kind() == slot.kind()).count();
                assert_eq!(tracker.used_slots[slot as usize] as usize, used, "{name}");
            }
            assert!(
                tracker
                    .claims
                    .keys()
                    .all(|id| tracker.attempts.contains(id)),
                "{name}"
            );
            occupied.extend(tracker.attempts.iter().map(|&id| (tracker.node, id)));
        }
        assert_eq!(
            &occupied, running,
            "trackers and jobs disagree on what runs"
        );
        for slot in Slot::BOTH {
            let all = self.all.values();
            let free: BTreeSet<_> = all.filter_map(|tracker| tracker.free_entry(slot)).collect();
            assert_eq!(self.free[slot as usize], free, "free {slot:?} slots");
        }
    }
}
