//! The blocks whose replicas are not as they should be, the most endangered first.

use std::collections::{BTreeMap, BTreeSet};

use sengi_proto::BlockId;

/// The priority of a block that has enough replicas. Any other's is its number of good ones.
const TRIMMING: u16 = u16::MAX;

pub enum Need {
    MoreReplicas {
        good: u16,
    },
    /// It has excess, stale or corrupt replicas.
    Trimming,
}

#[derive(Default)]
pub struct ReplicationQueue {
    by_priority: BTreeSet<(u16, BlockId)>,
    priorities: BTreeMap<BlockId, u16>,
    /// Blocks for which nothing could be done. They are reviewed again in turns.
    postponed: BTreeSet<BlockId>,
    next_postponed: BlockId,
    /// Blocks that lacked a replica at their last review, so that a report need not look at others.
    low_redundancy: BTreeSet<BlockId>,
}

impl ReplicationQueue {
    /// Replaces all that is known of a block with the outcome of a new review.
    pub fn update(&mut self, block: BlockId, need: Option<Need>) {
        self.dequeue(block);
        self.postponed.remove(&block);
        self.low_redundancy.remove(&block);
        let priority = match need {
            Some(Need::MoreReplicas { good }) => {
                self.low_redundancy.insert(block);
                good
            }
            Some(Need::Trimming) => TRIMMING,
            None => return,
        };
        self.by_priority.insert((priority, block));
        self.priorities.insert(block, priority);
    }

    pub fn is_empty(&self) -> bool {
        self.by_priority.is_empty()
    }

    pub fn most_urgent(&self, limit: usize) -> Vec<BlockId> {
        self.by_priority
            .iter()
            .take(limit)
            .map(|&(_, block)| block)
            .collect()
    }

    pub fn dequeue(&mut self, block: BlockId) {
        if let Some(priority) = self.priorities.remove(&block) {
            self.by_priority.remove(&(priority, block));
        }
    }

    pub fn postpone(&mut self, block: BlockId) {
        self.dequeue(block);
        self.postponed.insert(block);
    }

    pub fn postponed_count(&self) -> usize {
        self.postponed.len()
    }

    /// The postponed blocks whose turn it is. The next call goes on after them.
    pub fn next_postponed(&mut self, limit: usize) -> Vec<BlockId> {
        let later = self.postponed.range(self.next_postponed..);
        let earlier = self.postponed.range(..self.next_postponed);
        let turn: Vec<BlockId> = later.chain(earlier).take(limit).copied().collect();
        if let Some(last) = turn.last() {
            self.next_postponed = BlockId(last.0 + 1);
        }
        turn
    }

    pub fn low_redundancy_from(&self, first: BlockId) -> impl Iterator<Item = BlockId> {
        self.low_redundancy.range(first..).copied()
    }

    pub fn check_invariants(&self, exists: impl Fn(BlockId) -> bool) {
        assert_eq!(self.by_priority.len(), self.priorities.len());
        for (&block, &priority) in &self.priorities {
            assert!(
                self.by_priority.contains(&(priority, block)),
                "{block} is out of its place"
            );
            assert!(
                !self.postponed.contains(&block),
                "{block} is both queued and postponed"
            );
        }
        for &block in self
            .priorities
            .keys()
            .chain(&self.postponed)
            .chain(&self.low_redundancy)
        {
            assert!(exists(block), "{block} is deleted and still queued");
        }
    }
}
