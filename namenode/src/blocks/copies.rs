//! The copies that DataNodes have been ordered to make: HDFS's pending reconstructions.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_proto::{BlockId, NodeId};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Replicate,
    /// The source's replica is to go once the copy is made.
    Move,
}

pub struct PendingCopy {
    pub source: NodeId,
    pub target: NodeId,
    pub purpose: Purpose,
    pub deadline: Duration,
}

impl PendingCopy {
    pub fn involves(&self, node: NodeId) -> bool {
        self.source == node || self.target == node
    }
}

#[derive(Default)]
pub struct PendingCopies {
    /// No list is empty.
    by_block: BTreeMap<BlockId, Vec<PendingCopy>>,
}

impl PendingCopies {
    pub fn of(&self, block: BlockId) -> &[PendingCopy] {
        self.by_block.get(&block).map_or(&[], Vec::as_slice)
    }

    pub fn blocks(&self) -> impl ExactSizeIterator<Item = BlockId> {
        self.by_block.keys().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (BlockId, &PendingCopy)> {
        self.by_block
            .iter()
            .flat_map(|(&block, copies)| copies.iter().map(move |copy| (block, copy)))
    }

    pub fn add(&mut self, block: BlockId, copy: PendingCopy) {
        self.by_block.entry(block).or_default().push(copy);
    }

    pub fn take(
        &mut self,
        block: BlockId,
        has_ended: impl Fn(&PendingCopy) -> bool,
    ) -> Vec<PendingCopy> {
        let Some(copies) = self.by_block.remove(&block) else {
            return Vec::new();
        };
        let (ended, going): (Vec<_>, Vec<_>) = copies.into_iter().partition(has_ended);
        if !going.is_empty() {
            self.by_block.insert(block, going);
        }
        ended
    }
}
