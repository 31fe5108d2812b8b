//! TaskTrackers: registration, slots, orders, and what happens when one is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_base::text::check_name;
use sengi_base::{Result, error, fail};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{
    self, AttemptReport, AttemptState, TaskKind, TrackerOrder, TrackerRegistration,
};
use sengi_proto::{AttemptId, JobId, PROTOCOL_VERSION};

use super::job::Slot;
use super::{Core, Map};

/// How long a TaskTracker whose connection has closed may take to come back. It tries several times a second.
pub const RECONNECT_LIMIT: Duration = Duration::from_secs(5);

/// Stands for the name of a node or a rack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u32);

/// One stream from one TaskTracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session {
    pub(super) node: Place,
    serial: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    Connected(Session),
    /// Since then. Its attempts and map outputs still count.
    Away(Duration),
    #[default]
    Lost,
}

#[derive(Default)]
pub struct Tracker {
    pub info: jobs::Tracker,
    pub node: Place,
    pub rack: Place,
    pub incarnation: u64,
    /// While jobs are restored: when the attempt started that `incarnation` comes from.
    pub latest_start_ms: u64,
    pub has_registered: bool,
    pub presence: Presence,
    last_heard: Duration,
    pub attempts: BTreeSet<AttemptId>,
    used_slots: [u32; 2],
    /// The jobs that it has been told of.
    pub jobs: BTreeSet<JobId>,
    orders: Vec<TrackerOrder>,
    /// A moving average of how much longer than usual its attempts take. 0 until one has ended.
    pub slowness: f32,
}

impl Tracker {
    pub fn has_free(&self, slot: Slot) -> bool {
        let slots = [self.info.map_slots, self.info.reduce_slots];
        matches!(self.presence, Presence::Connected(_))
            && self.used_slots[slot as usize] < slots[slot as usize]
    }
}

#[derive(Default)]
pub struct Trackers {
    places: Map<String, Place>,
    pub all: BTreeMap<Place, Tracker>,
    /// For each kind of slot, the trackers that have one free, the least busy first.
    free: [BTreeSet<(u32, Place)>; 2],
    ordered: Vec<Session>,
    sessions: u64,
}

impl Trackers {
    /// None at all, but with sessions that cannot be taken for earlier ones.
    pub fn emptied(&self) -> Self {
        Self {
            sessions: self.sessions,
            ..Self::default()
        }
    }

    pub fn place(&mut self, name: &str) -> Place {
        let next = Place(self.places.len() as u32);
        self.places
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.places.entry(name.to_owned()).or_insert(next))
    }

    pub fn with_free(&self, slot: Slot) -> Vec<Place> {
        self.free[slot as usize]
            .iter()
            .map(|(_, node)| *node)
            .collect()
    }

    /// Changes a tracker, and keeps the lists of free slots true.
    pub fn update<T>(&mut self, node: Place, change: impl FnOnce(&mut Tracker) -> T) -> T {
        let tracker = self.all.entry(node).or_insert_with(|| Tracker {
            node,
            ..Tracker::default()
        });
        let listing = |tracker: &Tracker| {
            Slot::BOTH.map(|slot| {
                tracker
                    .has_free(slot)
                    .then_some(tracker.used_slots[slot as usize])
            })
        };
        let before = listing(tracker);
        let result = change(tracker);
        for ((free, before), after) in self
            .free
            .iter_mut()
            .zip(before)
            .zip(listing(tracker))
            .filter(|it| it.0.1 != it.1)
        {
            before.map(|used| free.remove(&(used, node)));
            free.extend(after.map(|used| (used, node)));
        }
        result
    }

    pub fn occupy(&mut self, node: Place, attempt: AttemptId) {
        self.update(node, |tracker| {
            tracker.attempts.insert(attempt);
            Slot::of(attempt.kind())
                .into_iter()
                .for_each(|slot| tracker.used_slots[slot as usize] += 1);
        });
    }

    pub fn release(&mut self, node: Place, attempt: AttemptId) {
        self.update(node, |tracker| {
            tracker.attempts.remove(&attempt);
            Slot::of(attempt.kind())
                .into_iter()
                .for_each(|slot| tracker.used_slots[slot as usize] -= 1);
        });
    }

    /// An order for a tracker that is not connected is dropped. Its registration brings the matter up again.
    pub fn order(&mut self, node: Place, order: Order) {
        if let Some(Tracker {
            presence: Presence::Connected(session),
            orders,
            ..
        }) = self.all.get_mut(&node)
        {
            if orders.is_empty() {
                self.ordered.push(*session);
            }
            orders.push(TrackerOrder { order: Some(order) });
        }
    }

    pub fn purge(&mut self, job: JobId) {
        let holders: Vec<Place> = self
            .all
            .values_mut()
            .filter_map(|it| it.jobs.remove(&job).then_some(it.node))
            .collect();
        holders
            .into_iter()
            .for_each(|node| self.order(node, Order::Purge(job)));
    }

    /// Whether what an attempt left on this node may still be there.
    pub fn still_has(&self, node: Place, incarnation: u64) -> bool {
        self.all
            .get(&node)
            .is_some_and(|it| it.presence != Presence::Lost && it.incarnation == incarnation)
    }

    fn in_session(&mut self, session: Session) -> Result<&mut Tracker> {
        let tracker = self
            .all
            .get_mut(&session.node)
            .filter(|it| it.presence == Presence::Connected(session));
        tracker.ok_or_else(|| error!(Unavailable, "the JobTracker has ended this registration"))
    }
}

/// Tells which trackers can be given work now.
#[derive(Clone, Copy)]
pub struct Liveness {
    heard_since: Duration,
}

impl Liveness {
    pub fn holds_for(self, tracker: &Tracker) -> bool {
        matches!(tracker.presence, Presence::Connected(_)) && tracker.last_heard >= self.heard_since
    }
}

impl Core {
    pub(super) fn liveness(&self) -> Liveness {
        Liveness {
            heard_since: self
                .now
                .uptime
                .saturating_sub(4 * sengi_base::clock::heartbeat_interval(self.rules.node_timeout)),
        }
    }

    pub fn register(&mut self, user: &str, registration: TrackerRegistration) -> Result<Session> {
        let TrackerRegistration {
            tracker: info,
            protocol,
            incarnation,
            jobs,
            attempts,
        } = registration;
        check_name("node", &info.node)?;
        if user != self.rules.superuser {
            fail!(
                PermissionDenied,
                "a TaskTracker must run as {}, like the JobTracker",
                self.rules.superuser
            );
        }
        if protocol != PROTOCOL_VERSION {
            fail!(
                Unsupported,
                "{} speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi",
                info.node
            );
        }
        let (node, rack) = (
            self.trackers.place(&info.node),
            self.trackers.place(&info.rack),
        );
        match self.trackers.all.get(&node) {
            Some(twin) if self.liveness().holds_for(twin) && twin.info.address != info.address => {
                fail!(
                    AlreadyExists,
                    "the TaskTracker at {} is already called {}",
                    twin.info.address,
                    info.node
                );
            }
            Some(old) if old.incarnation != incarnation => {
                self.lose_tracker(node, "its TaskTracker restarted")
            }
            _ => {}
        }
        tracing::info!(
            node = info.node,
            address = info.address,
            "a TaskTracker registered"
        );
        self.trackers.sessions += 1;
        let (session, last_heard) = (
            Session {
                node,
                serial: self.trackers.sessions,
            },
            self.now.uptime,
        );
        let (current, over): (BTreeSet<JobId>, BTreeSet<JobId>) =
            jobs.into_iter().partition(|job| self.is_running(*job));
        let mut unreported = self.trackers.update(node, |tracker| {
            (
                tracker.info,
                tracker.rack,
                tracker.incarnation,
                tracker.jobs,
            ) = (info, rack, incarnation, current);
            (tracker.presence, tracker.last_heard, tracker.orders) =
                (Presence::Connected(session), last_heard, Vec::new());
            tracker.has_registered = true;
            tracker.attempts.clone()
        });
        over.into_iter()
            .for_each(|job| self.trackers.order(node, Order::Purge(job)));
        for attempt in &attempts {
            unreported.remove(attempt);
        }
        unreported
            .into_iter()
            .for_each(|attempt| self.abandon_attempt(attempt, "its launch never reached the node"));
        self.heartbeat(session, Vec::new())?;
        Ok(session)
    }

    pub fn heartbeat(&mut self, session: Session, reports: Vec<AttemptReport>) -> Result<()> {
        self.trackers.in_session(session)?.last_heard = self.now.uptime;
        let has_ended = reports
            .iter()
            .any(|report| report.state() != AttemptState::Running);
        reports
            .into_iter()
            .for_each(|report| self.note_report(session.node, report));
        self.dispatch();
        if has_ended || self.trackers.all[&session.node].attempts.is_empty() {
            self.fill(session.node);
        }
        Ok(())
    }

    pub fn disconnect(&mut self, session: Session) {
        if self.trackers.in_session(session).is_ok() {
            let since = self.now.uptime;
            self.trackers.update(session.node, |tracker| {
                tracker.presence = Presence::Away(since)
            });
        }
    }

    /// The sessions that have been given orders since the last call.
    pub fn take_ordered(&mut self) -> Vec<Session> {
        std::mem::take(&mut self.trackers.ordered)
    }

    pub fn take_orders(&mut self, session: Session) -> Result<Vec<TrackerOrder>> {
        Ok(std::mem::take(
            &mut self.trackers.in_session(session)?.orders,
        ))
    }

    pub fn list_trackers(&self) -> Vec<jobs::Tracker> {
        self.trackers
            .all
            .values()
            .filter(|it| self.liveness().holds_for(it))
            .map(|it| it.info.clone())
            .collect()
    }

    pub(super) fn expire_trackers(&mut self) {
        let (now, timeout) = (self.now.uptime, self.rules.node_timeout);
        let expired = self
            .trackers
            .all
            .values()
            .filter(|tracker| match tracker.presence {
                Presence::Connected(_) => now >= tracker.last_heard + timeout,
                Presence::Away(since) => now >= since + RECONNECT_LIMIT.min(timeout),
                Presence::Lost => false,
            });
        for node in expired.map(|tracker| tracker.node).collect::<Vec<_>>() {
            self.lose_tracker(node, "its TaskTracker was lost");
        }
    }

    fn lose_tracker(&mut self, node: Place, reason: &str) {
        let attempts = self.trackers.update(node, |tracker| {
            tracing::warn!(node = tracker.info.node, "{reason}");
            tracker.presence = Presence::Lost;
            tracker.attempts.clone()
        });
        attempts
            .into_iter()
            .for_each(|attempt| self.abandon_attempt(attempt, reason));
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            // If no reducer has copying left to do, a map is run again only when a later attempt asks for it.
            let job = &self.jobs[&id];
            let is_needed = job.has_copying_left();
            let needed: Vec<AttemptId> = job
                .winners(TaskKind::Map)
                .filter(|it| is_needed && it.node == node)
                .map(|it| it.id)
                .collect();
            for map in needed {
                self.lose_output(map, AttemptState::Killed, reason);
            }
        }
    }
}
