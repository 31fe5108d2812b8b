//! Work that an event leaves behind, and that may be far too much for one step.
//!
//! The event does one slice of it at once, which is all of it on a small cluster. The rest is done between other
//! callers' requests. None of it is stored but the detached subtrees: after a restart, DataNodes report anew.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sengi_proto::datanode::order::Order;
use sengi_proto::{BlockId, NodeId};

use super::nodes::BlockReport;
use super::{Core, SLICE};
use crate::namespace::{Edit, SHARDS};

/// No more deletions are ordered while a DataNode has this many orders waiting.
const ORDER_LIMIT: usize = 50_000;

#[derive(Default)]
pub struct Backlog {
    /// Nodes with replicas on record that they may no longer have, and the next of those to look at.
    pub unconfirmed: BTreeMap<NodeId, BlockId>,
    /// While all blocks are being reviewed: the next shard of them.
    pub next_shard: Option<usize>,
    pub unreviewed: VecDeque<BlockId>,
    /// How many stuck blocks are to be given another try.
    pub stuck: usize,
    /// Orphans that their nodes are to delete.
    pub disowned: Vec<(NodeId, BTreeSet<BlockId>)>,
}

impl Core {
    pub fn has_backlog(&self) -> bool {
        let Backlog {
            unconfirmed,
            next_shard,
            unreviewed,
            stuck,
            ..
        } = &self.backlog;
        !unconfirmed.is_empty()
            || next_shard.is_some()
            || !unreviewed.is_empty()
            || *stuck > 0
            || self.can_delete_more()
    }

    fn can_delete_more(&self) -> bool {
        let has_more =
            self.namespace.tree().detached().next().is_some() || !self.backlog.disowned.is_empty();
        has_more
            && self.safe_mode().is_none()
            && self
                .nodes
                .iter()
                .all(|node| node.orders.len() < ORDER_LIMIT)
    }

    /// Does a slice of each kind of work.
    pub fn work_off_backlog(&mut self) {
        self.forget_unconfirmed_replicas();
        self.review_some();
        let stuck = self.backlog.stuck.min(SLICE);
        self.backlog.stuck -= stuck;
        self.requeue_stuck(stuck);
        if self.can_delete_more() {
            self.delete_some();
        }
        self.repair();
    }

    pub(super) fn review_all(&mut self) {
        if self.startup.is_none() {
            self.backlog.next_shard = Some(0);
            self.review_some();
        }
    }

    pub(super) fn review_many(&mut self, blocks: Vec<BlockId>) {
        self.backlog.unreviewed.extend(blocks);
        self.review_some();
    }

    fn review_some(&mut self) {
        let count = self.backlog.unreviewed.len().min(SLICE);
        let mut blocks: Vec<BlockId> = self.backlog.unreviewed.drain(..count).collect();
        if let Some(mut next_shard) = self.backlog.next_shard.take() {
            blocks.extend(self.namespace.blocks().next_ids(&mut next_shard, SLICE));
            if next_shard < SHARDS {
                self.backlog.next_shard = Some(next_shard);
            }
        }
        for block in blocks {
            self.review(block);
        }
    }

    /// Forgets the replicas of a dead node, and those that a live one has left out of its full report.
    fn forget_unconfirmed_replicas(&mut self) {
        let mut budget = SLICE;
        while let Some((id, next)) = self.backlog.unconfirmed.pop_first() {
            let registration = self
                .nodes
                .get(id)
                .filter(|node| !node.dead)
                .map(|node| node.registration);
            let blocks: Vec<BlockId> = self.replicas.held_from(id, next).take(budget + 1).collect();
            for &block in blocks.iter().take(budget) {
                if self
                    .replicas
                    .on(block, id)
                    .map(|replica| replica.registration)
                    != registration
                {
                    self.forget_replica(block, id);
                }
            }
            if let Some(&next) = blocks.get(budget) {
                self.backlog.unconfirmed.insert(id, next);
                return;
            }
            budget -= blocks.len();
            if let Some(node) = self.nodes.get_mut(id) {
                node.report = BlockReport::Complete;
            }
            if registration.is_some() {
                self.resume_recoveries();
                self.backlog.stuck = self.repair.stuck_count();
            }
        }
    }

    fn delete_some(&mut self) {
        if self.namespace.tree().detached().next().is_some() {
            self.commit(Edit::Reclaim {
                budget: SLICE as u32,
            });
        }
        let mut budget = SLICE;
        while budget > 0
            && let Some((node, blocks)) = self.backlog.disowned.last_mut()
        {
            budget -= 1;
            match blocks.pop_first() {
                Some(block) => self.nodes.order(*node, Order::Delete(block)),
                None => drop(self.backlog.disowned.pop()),
            }
        }
    }
}
