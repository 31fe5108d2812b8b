//! Which node holds what. This comes from reports and is never stored.

use std::collections::BTreeSet;

use sengi_proto::fs::Block;
use sengi_proto::{BlockId, NodeId, Stamp};
use smallvec::SmallVec;

use crate::namespace::{BlockMap, Map};

/// A replica as its node described it. Whether it is current depends on the block it is compared with.
#[derive(Clone, Copy)]
pub struct Replica {
    pub node: NodeId,
    pub stamp: Stamp,
    pub length: u64,
    pub finalized: bool,
    pub damaged: bool,
    /// Its node has been told to delete it, and has not yet said that it did.
    pub doomed: bool,
    /// The registration of its node in which it was last confirmed.
    pub registration: u32,
}

impl Replica {
    pub fn new(node: NodeId, block: Block) -> Self {
        Self {
            node,
            stamp: block.stamp,
            length: block.length,
            finalized: true,
            damaged: false,
            doomed: false,
            registration: 0,
        }
    }

    pub fn is(&self, block: Block) -> bool {
        self.finalized && self.stamp == block.stamp && self.length == block.length
    }

    pub fn is_good(&self, block: Block) -> bool {
        self.is(block) && !self.damaged && !self.doomed
    }

    /// Rises over the life of a replica, which shows a report that was overtaken.
    pub fn age(&self) -> impl Ord {
        (self.stamp, self.length, self.finalized)
    }

    fn kept_bytes(&self) -> u64 {
        if self.doomed { 0 } else { self.length }
    }
}

#[derive(Default)]
struct Holdings {
    blocks: BTreeSet<BlockId>,
    bytes: u64,
}

#[derive(Default)]
pub struct Replicas {
    by_block: BlockMap<SmallVec<[Replica; 3]>>,
    by_node: Map<NodeId, Holdings>,
}

impl Replicas {
    pub fn of(&self, block: BlockId) -> &[Replica] {
        self.by_block.get(&block).map_or(&[], |replicas| replicas)
    }

    pub fn good(&self, block: Block) -> impl Iterator<Item = &Replica> + Clone {
        self.of(block.id)
            .iter()
            .filter(move |replica| replica.is_good(block))
    }

    pub fn on(&self, block: BlockId, node: NodeId) -> Option<Replica> {
        self.of(block)
            .iter()
            .find(|replica| replica.node == node)
            .copied()
    }

    /// A node's blocks in the order of their ids, from `first` on.
    pub fn held_from(&self, node: NodeId, first: BlockId) -> impl Iterator<Item = BlockId> {
        self.by_node
            .get(&node)
            .into_iter()
            .flat_map(move |holdings| holdings.blocks.range(first..).copied())
    }

    pub fn count_on(&self, node: NodeId) -> usize {
        self.by_node
            .get(&node)
            .map_or(0, |holdings| holdings.blocks.len())
    }

    pub fn bytes_on(&self, node: NodeId) -> u64 {
        self.by_node.get(&node).map_or(0, |holdings| holdings.bytes)
    }

    pub fn insert(&mut self, block: BlockId, replica: Replica) {
        self.remove(block, replica.node);
        match self.by_block.get_mut(&block) {
            Some(replicas) => replicas.push(replica),
            None => self
                .by_block
                .insert(block, SmallVec::from_slice(&[replica])),
        }
        let holdings = self.by_node.entry(replica.node).or_default();
        holdings.blocks.insert(block);
        holdings.bytes = holdings.bytes.wrapping_add(replica.kept_bytes());
    }

    pub fn remove(&mut self, block: BlockId, node: NodeId) {
        let (Some(replicas), Some(holdings)) =
            (self.by_block.get_mut(&block), self.by_node.get_mut(&node))
        else {
            return;
        };
        if let Some(index) = replicas.iter().position(|replica| replica.node == node) {
            holdings.bytes = holdings
                .bytes
                .wrapping_sub(replicas.remove(index).kept_bytes());
            holdings.blocks.remove(&block);
        }
        if replicas.is_empty() {
            self.by_block.remove(&block);
        }
    }
}
