//! Moving replicas from full nodes to empty ones.

use std::collections::BTreeSet;

use sengi_base::Result;
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, NodeId};

use super::nodes::DataNode;
use super::{Core, User};
use crate::namespace::Map;

/// How many of a node's blocks the balancer considers for one move.
const MOVE_CANDIDATES: usize = 2000;

impl Core {
    /// Starts a round of moves towards each node holding bytes in proportion to its capacity.
    pub fn balance(
        &mut self,
        user: &User,
        request: fs::BalanceRequest,
    ) -> Result<fs::BalanceReply> {
        self.check_superuser(user)?;
        self.check_writable()?;
        let mut reply = fs::BalanceReply::default();
        loop {
            let (surplus, tolerance) = self.surpluses(request.threshold_percent / 100.0);
            let is_off = |node: NodeId| surplus[&node].abs() > tolerance[&node];
            reply.balanced = !surplus.keys().any(|&node| is_off(node));
            let mut nodes: Vec<&DataNode> = self.staying_nodes().collect();
            nodes.sort_by(|a, b| surplus[&b.info.id].total_cmp(&surplus[&a.info.id]));
            let streams = self.rules.repair_streams;
            let sources = nodes
                .iter()
                .filter(|node| surplus[&node.info.id] > 0.0 && node.sending < streams);
            let targets = nodes
                .iter()
                .rev()
                .filter(|node| surplus[&node.info.id] < 0.0 && node.receiving < streams);
            let mut pairs =
                sources.flat_map(|source| targets.clone().map(move |target| (*source, *target)));
            let next_move = pairs.find_map(|(source, target)| {
                let (from, to) = (source.info.id, target.info.id);
                let gap =
                    Some(surplus[&from] - surplus[&to]).filter(|_| is_off(from) || is_off(to))?;
                Some((self.movable_block(source, target, gap)?, from, to))
            });
            let Some((block, from, to)) = next_move else {
                break;
            };
            self.start_copy(block, from, to, true);
            reply.started += 1;
            reply.started_bytes += block.length;
        }
        reply.under_way = self.repair.copies.len() as u64;
        Ok(reply)
    }

    /// For each node, the bytes over its share once the moves under way are done, and how many it may be off.
    fn surpluses(&self, threshold: f64) -> (Map<NodeId, f64>, Map<NodeId, f64>) {
        let held = |node: &DataNode| self.replicas.bytes_on(node.info.id) as f64;
        let total_capacity: f64 = self
            .staying_nodes()
            .map(|node| node.space.capacity as f64)
            .sum();
        let fullness = self.staying_nodes().map(held).sum::<f64>() / total_capacity.max(1.0);
        let share = |node: &DataNode| node.space.capacity as f64 * fullness;
        let mut surplus: Map<NodeId, f64> = self
            .staying_nodes()
            .map(|it| (it.info.id, held(it) - share(it)))
            .collect();
        for (&id, copies) in &self.repair.copies {
            let length = self
                .namespace
                .block(id)
                .map_or(0.0, |block| block.length as f64);
            for copy in copies.iter().filter(|copy| copy.is_move) {
                surplus
                    .entry(copy.source)
                    .and_modify(|bytes| *bytes -= length);
                surplus
                    .entry(copy.target)
                    .and_modify(|bytes| *bytes += length);
            }
        }
        (
            surplus,
            self.staying_nodes()
                .map(|node| (node.info.id, share(node) * threshold))
                .collect(),
        )
    }

    /// A block whose move narrows the gap between two nodes and leaves it on two racks if it was.
    fn movable_block(&self, source: &DataNode, target: &DataNode, gap: f64) -> Option<Block> {
        let blocks = self
            .replicas
            .held_from(source.info.id, BlockId(0))
            .filter(|&id| self.replicas.on(id, target.info.id).is_none());
        blocks
            .take(MOVE_CANDIDATES)
            .filter_map(|id| self.settled(id))
            .find(|&block| {
                let keepers = self.keepers(block);
                let racks = |nodes: &[&DataNode]| {
                    nodes
                        .iter()
                        .map(|it| &it.info.rack)
                        .collect::<BTreeSet<_>>()
                        .len()
                        .min(2)
                };
                let after: Vec<_> = keepers
                    .iter()
                    .map(|&it| {
                        if it.info.id == source.info.id {
                            target
                        } else {
                            it
                        }
                    })
                    .collect();
                (block.length as f64 + 1.0) < gap
                    && block.length <= target.space.free
                    && self.now.uptime >= target.rests_until
                    && !self.repair.copies.contains_key(&block.id)
                    && keepers.len() == self.wanted_replicas(block.id)
                    && keepers
                        .iter()
                        .any(|keeper| keeper.info.id == source.info.id)
                    && racks(&after) >= racks(&keepers)
            })
    }
}
