//! Task processes between attempts. They hold no slot, and in a loop they may hold a parsed split.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::child::{Child, Owner, Role};

/// Nobody says when a loop is over. Its processes go once it has had no job here for this long.
const LOOP_EXPIRY: Duration = Duration::from_secs(30);
/// The most idle processes that hold a split.
const HOLDER_LIMIT: usize = 256;

/// A parsed split that a process holds for its loop's next round.
#[derive(Clone, Copy)]
pub struct HeldSplit {
    pub identity: u64,
    /// Of the whole process, in bytes.
    pub memory: u64,
}

struct Idle {
    child: Child,
    split: Option<HeldSplit>,
    last_needed: Instant,
}

impl Idle {
    fn owner(&self) -> &Owner {
        &self.child.role().owner
    }
}

pub struct IdleChildren {
    /// The oldest first.
    all: Mutex<VecDeque<Idle>>,
    /// The most processes that hold no split.
    spare_limit: usize,
    /// For all those that hold one, in bytes.
    memory_limit: u64,
}

impl IdleChildren {
    pub fn new(spare_limit: usize, memory_limit: u64) -> Self {
        Self {
            all: Mutex::default(),
            spare_limit,
            memory_limit,
        }
    }

    /// The process that holds the split, or else one that holds none.
    pub fn take(&self, role: &Role, split_identity: Option<u64>) -> Option<Child> {
        let mut all = self.all.lock();
        all.retain(|idle| idle.child.is_waiting());
        let newest_holding = |identity: Option<u64>| {
            all.iter().rposition(|idle| {
                idle.child.role() == role && idle.split.map(|split| split.identity) == identity
            })
        };
        let position = newest_holding(split_identity).or_else(|| newest_holding(None))?;
        all.remove(position).map(|idle| idle.child)
    }

    /// Adds a process, and ends as many as are then over the limits.
    pub fn keep(&self, child: Child, split: Option<HeldSplit>) {
        let mut all = self.all.lock();
        let owner = child.role().owner.clone();
        all.push_back(Idle {
            child,
            split,
            last_needed: Instant::now(),
        });
        while let Some(position) = self.next_to_evict(&all, &owner) {
            all.remove(position);
        }
    }

    /// When memory runs out, other loops' splits go first, and then the newest: a loop that dropped
    /// its oldest split each time would never find one again.
    fn next_to_evict(&self, all: &VecDeque<Idle>, newest_owner: &Owner) -> Option<usize> {
        let mut holders = 0;
        let mut memory = 0;
        for split in all.iter().filter_map(|idle| idle.split) {
            holders += 1;
            memory += split.memory;
        }
        if holders > HOLDER_LIMIT || memory > self.memory_limit {
            let of_another_loop = all
                .iter()
                .position(|idle| idle.split.is_some() && idle.owner() != newest_owner);
            return Some(of_another_loop.unwrap_or(all.len() - 1));
        }
        if all.len() - holders > self.spare_limit {
            return all.iter().position(|idle| idle.split.is_none());
        }
        None
    }

    pub fn dismiss(&self, owner: &Owner) {
        self.all.lock().retain(|idle| idle.owner() != owner);
    }

    pub fn expire(&self, running_loops: &[u64]) {
        self.all.lock().retain_mut(|idle| {
            let Owner::Loop { id, .. } = idle.owner() else {
                return true;
            };
            if running_loops.contains(id) {
                idle.last_needed = Instant::now();
            }
            idle.last_needed.elapsed() < LOOP_EXPIRY
        });
    }
}
