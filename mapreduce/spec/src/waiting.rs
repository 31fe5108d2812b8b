//! Delay scheduling: waiting tasks, indexed by node and rack. The JobTracker keeps a job's maps in
//! this way, and a graph's coordinator its tasks.
//!
//! A task is in several lists at once. When it starts, the other entries stay and are dropped as
//! they reach the front. So finding a task costs the same however many are waiting.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use sengi_proto::jobs::Locality;

use crate::place::{Place, Split};

/// How many failed tasks one offer considers.
const RETRY_CANDIDATES: usize = 16;

/// A place at which a task could start now.
pub struct FreeSlot {
    pub node: Place,
    pub rack: Place,
    pub now: Duration,
    /// How long a job holds out for each step nearer to its input.
    pub delay: Duration,
}

#[derive(Default)]
pub struct Waiting {
    count: u32,
    /// Tasks that have failed. They go first, so that a job that is bound to fail ends soon.
    retries: VecDeque<u32>,
    by_node: HashMap<Place, VecDeque<u32>>,
    by_rack: HashMap<Place, VecDeque<u32>>,
    /// Tasks for which no node is better than another.
    unplaced: VecDeque<u32>,
    /// Tasks that hold out for a node with their input.
    placed: VecDeque<u32>,
    /// How far from its input the last task started.
    level: Locality,
    /// Since when the job has been passing up slots.
    passing_since: Option<Duration>,
}

impl Waiting {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Forgets the tasks, and not how long slots have been passed up for them.
    pub fn clear(&mut self) {
        let has_been_passing = self.count > 0;
        *self = Self {
            level: self.level,
            passing_since: if has_been_passing {
                self.passing_since
            } else {
                None
            },
            ..Self::default()
        };
    }

    pub fn add_retry(&mut self, index: u32) {
        self.count += 1;
        self.retries.push_back(index);
    }

    /// The task holds out for a node with its input only if one of those has a tracker.
    pub fn add(&mut self, index: u32, split: Option<&Split>, has_tracker: impl Fn(Place) -> bool) {
        self.count += 1;
        let Some(split) = split else {
            self.unplaced.push_back(index);
            return;
        };
        for &node in &split.nodes {
            self.by_node.entry(node).or_default().push_back(index);
        }
        for &rack in &split.racks {
            self.by_rack.entry(rack).or_default().push_back(index);
        }
        if split.nodes.iter().any(|&node| has_tracker(node)) {
            self.placed.push_back(index);
        } else {
            self.unplaced.push_back(index);
        }
    }

    /// The tasks with input on a node, in the order in which they would start there. Some may have
    /// started elsewhere.
    pub fn listed_on(&self, node: Place) -> impl Iterator<Item = u32> {
        self.by_node.get(&node).into_iter().flatten().copied()
    }

    /// Takes the best task for a free slot, unless the job would rather wait for a nearer one.
    /// `is_current` tells the entries of tasks that still wait, and have never failed.
    pub fn take(
        &mut self,
        offer: &FreeSlot,
        is_current: impl Fn(u32) -> bool,
        may_retry_here: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        if self.count == 0 {
            return None;
        }
        let mut candidates = self.retries.iter().take(RETRY_CANDIDATES);
        let index = match candidates.position(|&index| may_retry_here(index)) {
            Some(position) => self.retries.remove(position)?,
            None => self.take_nearest(offer, is_current)?,
        };
        self.count -= 1;
        Some(index)
    }

    fn take_nearest(&mut self, offer: &FreeSlot, is_current: impl Fn(u32) -> bool) -> Option<u32> {
        let waited = offer.now - *self.passing_since.get_or_insert(offer.now);
        let last_level = self.level;
        let allows = |level: Locality| {
            let steps = (level as u32).saturating_sub(last_level as u32);
            waited >= offer.delay * steps
        };
        let pop = |list: &mut VecDeque<u32>| {
            std::iter::from_fn(|| list.pop_front()).find(|&index| is_current(index))
        };
        let index = if let Some(index) = self.by_node.get_mut(&offer.node).and_then(pop) {
            self.level = Locality::Node;
            index
        } else if allows(Locality::Rack)
            && let Some(index) = self.by_rack.get_mut(&offer.rack).and_then(pop)
        {
            self.level = Locality::Rack;
            index
        } else if let Some(index) = pop(&mut self.unplaced) {
            index
        } else if allows(Locality::Off)
            && let Some(index) = pop(&mut self.placed)
        {
            self.level = Locality::Off;
            index
        } else {
            return None;
        };
        self.passing_since = None;
        Some(index)
    }

    /// `waiting` has the tasks whose state says so. Each must be in a list that any node can reach.
    pub fn check_invariants(&self, waiting: &[u32]) {
        assert_eq!(self.count as usize, waiting.len());
        for index in waiting {
            let lists = [&self.retries, &self.unplaced, &self.placed];
            let is_listed = lists.iter().any(|list| list.contains(index));
            assert!(is_listed, "task {index} waits in no list");
        }
        for index in &self.retries {
            assert!(waiting.contains(index), "task {index} needs no retry");
        }
    }
}
