//! Which node holds what. This comes from reports and is never stored.

use std::collections::BTreeSet;

use sengi_proto::fs::Block;
use sengi_proto::{BlockId, NodeId, Stamp};
use smallvec::SmallVec;

use crate::state::{BlockMap, Map};

/// Where a replica is in its life, as far as the NameNode knows.
///
/// ```text
/// a new block          finalized by its writer or by recovery
///      --> BeingWritten ----------------------------------> Finalized <-- a finished copy
///               |       <----------------------------------     |
///               |          appended to, under a new stamp       |
///               +---------------> Invalidated <-----------------+  stale, corrupt or in excess
///                                      |
///                                      v  its node reports the deletion
/// ```
///
/// A full block report sets the state anew, since the order to delete may have been lost. Being
/// stale is no state: it shows when the replica's stamp is compared with its block's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplicaState {
    BeingWritten,
    Finalized,
    /// Its node has been told to delete it, and has not yet said that it did.
    Invalidated,
}

#[derive(Clone, Copy)]
pub struct Replica {
    pub node: NodeId,
    pub stamp: Stamp,
    pub length: u64,
    pub state: ReplicaState,
    /// Its own node has found it damaged, which can happen in any state.
    pub is_corrupt: bool,
    /// The registration of its node in which it was last confirmed.
    pub registration: u32,
}

impl Replica {
    pub fn new(node: NodeId, block: Block, state: ReplicaState) -> Self {
        Self {
            node,
            stamp: block.stamp,
            length: block.length,
            state,
            is_corrupt: false,
            registration: 0,
        }
    }

    pub fn is_invalidated(&self) -> bool {
        self.state == ReplicaState::Invalidated
    }

    /// Whether it is finalized at this block's generation stamp and length.
    pub fn matches(&self, block: Block) -> bool {
        self.state == ReplicaState::Finalized
            && self.stamp == block.stamp
            && self.length == block.length
    }

    pub fn is_good(&self, block: Block) -> bool {
        self.matches(block) && !self.is_corrupt
    }

    /// Rises over the life of a replica, which shows a report that was overtaken.
    pub fn age(&self) -> impl Ord + use<> {
        (self.stamp, self.length, self.state)
    }

    fn kept_bytes(&self) -> u64 {
        if self.is_invalidated() {
            0
        } else {
            self.length
        }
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

    /// The stale, unfinished and corrupt replicas of a complete block that are yet to be
    /// invalidated.
    pub fn bad(&self, block: Block) -> impl Iterator<Item = &Replica> {
        self.of(block.id)
            .iter()
            .filter(move |replica| !replica.is_invalidated() && !replica.is_good(block))
    }

    pub fn check_invariants(&self, exists: impl Fn(BlockId) -> bool) {
        let mut indexed = 0;
        for (&node, holdings) in &self.by_node {
            let mut bytes = 0u64;
            for &block in &holdings.blocks {
                assert!(
                    exists(block),
                    "{block} is deleted and has a replica on record"
                );
                let replica = self
                    .on(block, node)
                    .expect("a node's block has its replica");
                bytes = bytes.wrapping_add(replica.kept_bytes());
            }
            assert_eq!(holdings.bytes, bytes, "the bytes on {node}");
            indexed += holdings.blocks.len();
        }
        let recorded: usize = self
            .by_block
            .iter()
            .map(|(_, replicas)| replicas.len())
            .sum();
        assert_eq!(recorded, indexed, "replicas by block and by node");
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

    /// How many blocks have a replica on record.
    pub fn block_count(&self) -> usize {
        self.by_block.len()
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
