//! Choosing moves from full nodes to empty ones, towards each holding bytes in proportion to its
//! capacity.

use std::collections::BTreeSet;

use sengi_proto::fs::Block;
use sengi_proto::{BlockId, NodeId};

use super::cluster::Cluster;
use super::copies::{PendingCopies, Purpose};
use super::nodes::DataNode;

/// How many of a node's blocks the balancer considers for one move.
const MOVE_CANDIDATES: usize = 2000;

pub enum Plan {
    Move {
        block: Block,
        source: NodeId,
        target: NodeId,
    },
    Balanced,
    /// Some node is off its share, and no move that would help can start now.
    Blocked,
}

struct Load<'a> {
    node: &'a DataNode,
    /// The bytes over its share, once the moves under way are done.
    surplus: f64,
    tolerance: f64,
}

impl Load<'_> {
    fn is_off(&self) -> bool {
        self.surplus.abs() > self.tolerance
    }
}

/// `threshold` is the part of its share by which a node may be off.
pub fn plan(cluster: &Cluster, copies: &PendingCopies, threshold: f64) -> Plan {
    let mut loads = loads(cluster, copies, threshold);
    if !loads.iter().any(Load::is_off) {
        return Plan::Balanced;
    }
    loads.sort_by(|a, b| b.surplus.total_cmp(&a.surplus));
    let streams = cluster.context.config.repair_streams;
    let sources = loads
        .iter()
        .filter(|load| load.surplus > 0.0 && load.node.sending < streams);
    let targets = loads
        .iter()
        .rev()
        .filter(|load| load.surplus < 0.0 && load.node.receiving < streams);
    for source in sources {
        for target in targets.clone() {
            if !source.is_off() && !target.is_off() {
                continue;
            }
            if let Some(block) = movable_block(cluster, copies, source, target) {
                return Plan::Move {
                    block,
                    source: source.node.info.id,
                    target: target.node.info.id,
                };
            }
        }
    }
    Plan::Blocked
}

/// In the order of the nodes' ids.
fn loads<'a>(cluster: &Cluster<'a>, copies: &PendingCopies, threshold: f64) -> Vec<Load<'a>> {
    let held = |node: &DataNode| cluster.replicas.bytes_on(node.info.id) as f64;
    let total_held: f64 = cluster.nodes_in_service().map(held).sum();
    let total_capacity: f64 = cluster
        .nodes_in_service()
        .map(|node| node.space.capacity as f64)
        .sum();
    let fullness = total_held / total_capacity.max(1.0);
    let mut loads = Vec::new();
    for node in cluster.nodes_in_service() {
        let share = node.space.capacity as f64 * fullness;
        loads.push(Load {
            node,
            surplus: held(node) - share,
            tolerance: share * threshold,
        });
    }
    for (id, copy) in copies.iter() {
        if copy.purpose != Purpose::Move {
            continue;
        }
        let length = cluster
            .context
            .state
            .block(id)
            .map_or(0.0, |block| block.length as f64);
        for (node, change) in [(copy.source, -length), (copy.target, length)] {
            if let Ok(index) = loads.binary_search_by_key(&node, |load| load.node.info.id) {
                loads[index].surplus += change;
            }
        }
    }
    loads
}

/// A block whose move narrows the gap between two nodes and leaves it on two racks if it was.
fn movable_block(
    cluster: &Cluster,
    copies: &PendingCopies,
    source: &Load,
    target: &Load,
) -> Option<Block> {
    let state = cluster.context.state;
    let gap = source.surplus - target.surplus;
    let source = source.node;
    let target = target.node;
    let is_movable = |&block: &Block| {
        let before = cluster.live_holders(block);
        let mut after = before.clone();
        let Some(moved) = after.iter_mut().find(|node| node.info.id == source.info.id) else {
            return false;
        };
        *moved = target;
        (block.length as f64 + 1.0) < gap
            && block.length <= target.space.free
            && cluster.context.now >= target.rests_until
            && copies.of(block.id).is_empty()
            && before.len() == state.replication(block.id)
            && rack_count(&after) >= rack_count(&before).min(2)
    };
    cluster
        .replicas
        .held_from(source.info.id, BlockId(0))
        .filter(|&id| cluster.replicas.on(id, target.info.id).is_none())
        .take(MOVE_CANDIDATES)
        .filter_map(|id| state.complete_block(id))
        .find(is_movable)
}

fn rack_count(nodes: &[&DataNode]) -> usize {
    let racks: BTreeSet<_> = nodes.iter().map(|node| &node.info.rack).collect();
    racks.len()
}
