//! Where a task may start, going by the memory and cores that it asks for.
//!
//! A node has *room* for a task if it has what the task asks for, beside what its running tasks have
//! asked for. A task that no node is large enough for has room only on a largest one that is idle, and
//! leaves none for others.
//!
//! Two things could keep a task from ever finding room:
//!
//! - **Smaller tasks** take each bit that comes free. So a job that lacks room when its turn comes
//!   *reserves* the node, as on YARN, and jobs behind it start nothing there.
//! - **Its own reducers** hold the room while they wait for it. So none starts where that would leave no
//!   room for a map that waits, and if a map has to run again, reducers are killed for it. So are
//!   those that keep a gang from becoming whole, while that gang holds the slots that the map needs.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_proto::jobs::TaskKind;
use sengi_proto::{AttemptId, JobId};
use sengi_spec::place::Place;

use crate::job::Job;
use crate::slot::Slot;
use crate::trackers::{Tracker, Trackers};

/// Whether one of the job's tasks could start on the node, once that has room.
pub fn may_use(
    job: &Job,
    slot: Slot,
    tracker: &Tracker,
    trackers: &Trackers,
    now: Duration,
) -> bool {
    trackers.is_live(tracker, now)
        && suits(job, slot, tracker, trackers)
        && job.accepts_node(slot, tracker.node(), trackers, now)
}

/// As [`may_use`], going by the node's version and size alone.
pub fn suits(job: &Job, slot: Slot, tracker: &Tracker, trackers: &Trackers) -> bool {
    if !job.can_run_on(tracker) || !trackers.is_large_enough(tracker, job.resources(slot)) {
        return false;
    }
    let for_map = job.resources(Slot::Map);
    if slot == Slot::Map
        || job.waiting(Slot::Map) == 0
        || !trackers.is_large_enough(tracker, for_map)
    {
        return true;
    }
    let for_reducers = tracker.claimed(is_reducer) + job.resources(Slot::Reduce);
    tracker.size().resources.covers(for_reducers + for_map)
}

fn is_reducer(attempt: AttemptId) -> bool {
    attempt.kind() == TaskKind::Reduce
}

/// The job's youngest reducer that is in the way, if its maps can expect no slot with room anywhere.
pub fn reducer_in_the_way(
    job: &Job,
    jobs: &BTreeMap<JobId, Job>,
    trackers: &Trackers,
    now: Duration,
) -> Option<AttemptId> {
    if job.running(Slot::Reduce) == 0 || job.running(Slot::Map) > 0 || job.waiting(Slot::Map) == 0 {
        return None;
    }
    let map = job.waiting_tasks(Slot::Map).next()?;
    let is_for_maps = |tracker: &Tracker| {
        may_use(job, Slot::Map, tracker, trackers, now)
            && job.task_accepts_node(Slot::Map, map, tracker.node(), trackers, now)
    };
    for tracker in trackers.live(now) {
        if is_for_maps(tracker) && will_have_room_for_map(job, jobs, tracker, trackers) {
            return None;
        }
    }
    let in_the_way = job.preemptible(Slot::Reduce).filter(|reducer| {
        let tracker = trackers.get(reducer.node);
        let takes_the_room = !trackers.has_room(tracker, job.resources(Slot::Map));
        (is_for_maps(tracker) && takes_the_room) || keeps_a_gang_out(jobs, tracker, trackers, now)
    });
    Some(in_the_way.max_by_key(|reducer| reducer.sequence)?.id)
}

/// Reducers and the workers of a gang that is not yet whole may stay for as long as a map waits.
/// All other attempts end by themselves.
fn will_have_room_for_map(
    job: &Job,
    jobs: &BTreeMap<JobId, Job>,
    tracker: &Tracker,
    trackers: &Trackers,
) -> bool {
    let stays =
        |attempt: AttemptId| is_reducer(attempt) || jobs[&attempt.job].waiting_gang().is_some();
    let mut held_slots = 0;
    for &attempt in tracker.attempts() {
        if attempt.kind() == TaskKind::Map && stays(attempt) {
            held_slots += 1;
        }
    }
    held_slots < tracker.size().slots(Slot::Map)
        && trackers.has_room_beside(tracker, job.resources(Slot::Map), stays)
}

/// Whether a gang that is partly placed lacks only room to use a slot of this node. It holds the
/// slots that it has, which maps wait for, until it is whole.
fn keeps_a_gang_out(
    jobs: &BTreeMap<JobId, Job>,
    tracker: &Tracker,
    trackers: &Trackers,
    now: Duration,
) -> bool {
    jobs.values().any(|graph| {
        graph.waiting_gang().is_some()
            && graph.running(Slot::Map) > 0
            && tracker.has_free(Slot::Map)
            && may_use(graph, Slot::Map, tracker, trackers, now)
            && !trackers.has_room(tracker, graph.resources(Slot::Map))
    })
}

/// Whether tasks on this node may be waiting for another of the job's. To keep that one out of a
/// reserved node could be a deadlock.
fn is_awaited_on(job: &Job, slot: Slot, tracker: &Tracker) -> bool {
    let mut own = tracker
        .attempts()
        .iter()
        .filter(|attempt| attempt.job == job.id());
    slot == Slot::Map && (job.waiting_gang().is_some() || own.any(|&attempt| is_reducer(attempt)))
}

/// What a reservation keeps from the jobs that are offered a slot on its node.
#[derive(Clone, Copy, PartialEq)]
pub enum Reserved {
    Nothing,
    /// The memory and cores. A task that asks for none takes nothing that the holder needs.
    Room,
    All,
}

impl Reserved {
    /// For the first job in line. A reservation yields to the jobs that come before its holder for
    /// the same kind of slot, so it then counts only from the holder's turn on.
    pub fn on_offer(
        slot: Slot,
        holder: Option<(JobId, Slot)>,
        jobs: &BTreeMap<JobId, Job>,
        trackers: &Trackers,
    ) -> Self {
        let Some((job, reserved_slot)) = holder else {
            return Self::Nothing;
        };
        if reserved_slot == slot {
            Self::Nothing
        } else if trackers.is_oversized(jobs[&job].resources(reserved_slot)) {
            Self::All
        } else {
            Self::Room
        }
    }

    pub fn keeps_out(self, job: &Job, slot: Slot, tracker: &Tracker) -> bool {
        let is_in_the_way = match self {
            Self::Nothing => false,
            Self::Room => !job.resources(slot).is_nothing(),
            Self::All => true,
        };
        is_in_the_way && !is_awaited_on(job, slot, tracker)
    }
}

/// A node has at most one, and so has a job for each kind of slot.
#[derive(Default)]
pub struct Reservations {
    by_node: BTreeMap<Place, (JobId, Slot)>,
    by_job: BTreeMap<(JobId, Slot), Place>,
}

impl Reservations {
    pub fn holder(&self, node: Place) -> Option<(JobId, Slot)> {
        self.by_node.get(&node).copied()
    }

    pub fn all(&self) -> Vec<(JobId, Slot, Place)> {
        let entries = self.by_job.iter();
        entries
            .map(|(&(job, slot), &node)| (job, slot, node))
            .collect()
    }

    /// Takes the node from its holder, if it has one. A job that has a reservation gets no second.
    pub fn reserve(&mut self, node: Place, job: JobId, slot: Slot) {
        if self.by_job.contains_key(&(job, slot)) {
            return;
        }
        self.by_job.insert((job, slot), node);
        if let Some(earlier) = self.by_node.insert(node, (job, slot)) {
            self.by_job.remove(&earlier);
        }
    }

    /// Returns whether the job had one.
    pub fn release(&mut self, job: JobId, slot: Slot) -> bool {
        let Some(node) = self.by_job.remove(&(job, slot)) else {
            return false;
        };
        self.by_node.remove(&node);
        true
    }
}
