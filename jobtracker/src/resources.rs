//! The memory and cores that tasks ask for and nodes have. A task that asks for none takes only a slot.

use std::fmt;
use std::ops::Add;

use sengi_base::text::count;
use sengi_proto::jobs;

use crate::slot::Slot;

/// The order goes by memory first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    memory_mb: u64,
    cores: u64,
}

impl Resources {
    pub const NOTHING: Self = Self {
        memory_mb: 0,
        cores: 0,
    };

    pub fn new(memory_mb: Option<u32>, cores: Option<u32>) -> Self {
        Self {
            memory_mb: memory_mb.unwrap_or(0).into(),
            cores: cores.unwrap_or(0).into(),
        }
    }

    pub fn is_nothing(self) -> bool {
        self == Self::NOTHING
    }

    pub fn covers(self, wanted: Self) -> bool {
        self.memory_mb >= wanted.memory_mb && self.cores >= wanted.cores
    }

    /// Like machines differ by a few MiB.
    pub fn nearly_covers(self, other: Self) -> bool {
        self.memory_mb >= other.memory_mb - other.memory_mb / 20 && self.cores >= other.cores
    }

    /// How many tasks that each want so much fit in at once.
    fn times_covered(self, wanted: Self) -> u64 {
        let by_memory = self.memory_mb.checked_div(wanted.memory_mb);
        let by_cores = self.cores.checked_div(wanted.cores);
        by_memory
            .unwrap_or(u64::MAX)
            .min(by_cores.unwrap_or(u64::MAX))
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            memory_mb: self.memory_mb + other.memory_mb,
            cores: self.cores + other.cores,
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.memory_mb, self.cores) {
            (memory_mb, 0) => write!(f, "{memory_mb} MiB"),
            (0, cores) => write!(f, "{}", count(cores, "core")),
            (memory_mb, cores) => write!(f, "{memory_mb} MiB and {}", count(cores, "core")),
        }
    }
}

/// All that a node has for tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSize {
    pub resources: Resources,
    slots: [u32; 2],
}

impl NodeSize {
    pub fn of(info: &jobs::Tracker) -> Self {
        let unlimited = Some(u32::MAX);
        Self {
            resources: Resources::new(info.memory_mb.or(unlimited), info.cores.or(unlimited)),
            slots: [info.map_slots, info.reduce_slots],
        }
    }

    pub fn slots(self, slot: Slot) -> u32 {
        self.slots[slot as usize]
    }

    /// How many tasks that each want so much have both a slot and room.
    pub fn tasks_at_once(self, wanted: Resources, slot: Slot) -> u32 {
        let slots = u64::from(self.slots(slot));
        self.resources.times_covered(wanted).min(slots) as u32
    }

    /// How many slots a task counts for in shares and caps. One that wants half of this node's memory
    /// or cores counts for half of its slots, as in dominant resource fairness (Ghodsi and others, 2011).
    pub fn cost_of(self, wanted: Resources, slot: Slot) -> u32 {
        let at_once = self.tasks_at_once(wanted, slot).max(1);
        (self.slots(slot) / at_once).max(1)
    }
}
