//! Task processes between attempts. They hold no slot, and in a loop they may hold a parsed split.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::child::{Child, Owner, Role};

/// Nobody says when a loop is over. Its processes go once it has had no job here for this long.
const LOOP_PATIENCE: Duration = Duration::from_secs(30);
const KEEPER_LIMIT: usize = 256;

struct Idle {
    child: Child,
    /// The identity of the split that it holds, and the memory that it takes.
    keeps: Option<(u64, u64)>,
    last_needed: Instant,
}

pub struct IdleChildren {
    /// The oldest first.
    all: Mutex<VecDeque<Idle>>,
    /// For those that hold no split.
    spare_limit: usize,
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
    pub fn take(&self, role: &Role, split: Option<u64>) -> Option<Child> {
        let mut all = self.all.lock();
        all.retain(|idle| idle.child.is_waiting());
        let holding = |split| {
            all.iter()
                .rposition(|it| it.child.role == *role && it.keeps.map(|it| it.0) == split)
        };
        let position = holding(split).or_else(|| holding(None))?;
        all.remove(position).map(|idle| idle.child)
    }

    /// When memory runs out, other loops' splits go first, and then the newest: a loop that dropped its oldest
    /// split each time would never find one again.
    pub fn keep(&self, child: Child, keeps: Option<(u64, u64)>) {
        let (mut all, owner) = (self.all.lock(), child.role.owner.clone());
        all.push_back(Idle {
            child,
            keeps,
            last_needed: Instant::now(),
        });
        loop {
            let (keepers, memory) = all
                .iter()
                .filter_map(|it| it.keeps)
                .fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.1));
            let surplus = if keepers > KEEPER_LIMIT || memory > self.memory_limit {
                all.iter()
                    .position(|it| it.keeps.is_some() && it.child.role.owner != owner)
                    .or(Some(all.len() - 1))
            } else {
                all.iter()
                    .position(|it| it.keeps.is_none())
                    .filter(|_| all.len() - keepers > self.spare_limit)
            };
            let Some(surplus) = surplus else { return };
            all.remove(surplus);
        }
    }

    pub fn dismiss(&self, owner: &Owner) {
        self.all
            .lock()
            .retain(|idle| idle.child.role.owner != *owner);
    }

    pub fn expire(&self, running_loops: &[u64]) {
        self.all.lock().retain_mut(|idle| {
            let Owner::Loop(_, id) = &idle.child.role.owner else {
                return true;
            };
            if running_loops.contains(id) {
                idle.last_needed = Instant::now();
            }
            idle.last_needed.elapsed() < LOOP_PATIENCE
        });
    }
}
