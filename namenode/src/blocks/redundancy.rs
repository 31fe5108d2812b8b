//! What a complete block needs to reach its replication, over two racks. These functions only
//! decide: the block manager gives the orders.

use std::collections::BTreeSet;

use sengi_proto::fs::Block;
use sengi_proto::{BlockId, InodeId, NodeId, Stamp};

use super::cluster::Cluster;
use super::copies::PendingCopy;
use super::nodes::DataNode;
use super::placement::{choose_targets, obstacle};
use super::queue::Need;
use super::replicas::ReplicaState;

fn on_one_rack(nodes: &[&DataNode]) -> bool {
    nodes
        .iter()
        .all(|node| node.info.rack == nodes[0].info.rack)
}

/// How many more replicas the block needs. One, if it has enough and they share a rack.
pub fn shortfall(cluster: &Cluster, block: Block) -> usize {
    let live = cluster.live_holders(block);
    let wanted = cluster.context.state.replication(block.id);
    let needs_a_rack = wanted > 1 && on_one_rack(&live) && cluster.nodes.spans_racks();
    wanted.saturating_sub(live.len()).max(needs_a_rack.into())
}

pub fn assess(cluster: &Cluster, id: BlockId) -> Option<Need> {
    let state = cluster.context.state;
    let block = state.complete_block(id)?;
    if cluster.context.safe_mode.is_starting() {
        return None;
    }
    if shortfall(cluster, block) > 0 {
        let good = cluster.replicas.good(block).count() as u16;
        return Some(Need::MoreReplicas { good });
    }
    let has_bad = cluster.replicas.bad(block).next().is_some();
    if has_bad || cluster.live_holders(block).len() > state.replication(id) {
        return Some(Need::Trimming);
    }
    None
}

pub enum Trim {
    Nothing,
    /// Something is to go, but too few good replicas are on nodes that answer.
    Unsafe,
    Invalidate(Vec<NodeId>),
}

/// Chooses the stale, corrupt and excess replicas to delete.
pub fn plan_trim(cluster: &Cluster, block: Block) -> Trim {
    let wanted = cluster.context.state.replication(block.id);
    let mut kept = cluster.live_holders(block);
    let has_excess = kept.len() > wanted;
    kept.retain(|node| cluster.is_responsive(node));
    let mut unwanted: Vec<NodeId> = cluster
        .replicas
        .bad(block)
        .map(|replica| replica.node)
        .collect();
    if kept.len() < wanted {
        return if has_excess || !unwanted.is_empty() {
            Trim::Unsafe
        } else {
            Trim::Nothing
        };
    }
    while kept.len() > wanted {
        let index = least_needed(cluster, &kept, wanted);
        unwanted.push(kept.swap_remove(index).info.id);
    }
    Trim::Invalidate(unwanted)
}

/// The fullest holder, of those without which the block is still on two racks.
fn least_needed(cluster: &Cluster, holders: &[&DataNode], wanted: usize) -> usize {
    let rank = |&index: &usize| {
        let node = holders[index];
        let others = [&holders[..index], &holders[index + 1..]].concat();
        let keeps_racks = wanted == 1 || !on_one_rack(&others);
        let fullness = cluster.replicas.bytes_on(node.info.id) as f64 / node.space.capacity as f64;
        // Floats that are not negative sort as their bits do.
        (keeps_racks, fullness.to_bits())
    };
    (0..holders.len())
        .max_by_key(rank)
        .expect("a block with an excess replica has a holder")
}

pub enum CopyPlan {
    Start {
        source: NodeId,
        target: NodeId,
    },
    /// There are nodes that could do it, but they have no stream free.
    Busy,
    Impossible,
}

/// Chooses the nodes for one more copy. A node with a stale or corrupt replica is a fine target:
/// the copy replaces it only when complete.
pub fn plan_copy(cluster: &Cluster, block: Block, pending: &[PendingCopy]) -> CopyPlan {
    let context = cluster.context;
    let streams = context.config.repair_streams;
    let mut holders: Vec<NodeId> = cluster
        .live_holders(block)
        .iter()
        .map(|node| node.info.id)
        .collect();
    holders.extend(pending.iter().map(|copy| copy.target));

    // With enough replicas, it is another rack that the block lacks.
    let mut banned_rack = None;
    if holders.len() >= context.state.replication(block.id) {
        let first = holders.first().and_then(|&id| cluster.nodes.get(id));
        banned_rack = first.map(|node| &node.info.rack);
    }
    let suitable = cluster.nodes.iter().filter(|node| {
        !holders.contains(&node.info.id)
            && Some(&node.info.rack) != banned_rack
            && node.space.free >= block.length
            && cluster.is_responsive(node)
            && obstacle(cluster, node, block.length).is_none()
            && cluster
                .replicas
                .on(block.id, node.info.id)
                .is_none_or(|replica| !replica.is_invalidated())
    });
    let mut sources: Vec<&DataNode> = cluster.responsive_holders(block).collect();
    if sources.is_empty() || suitable.clone().next().is_none() {
        return CopyPlan::Impossible;
    }

    let ready: BTreeSet<NodeId> = suitable
        .filter(|node| node.receiving < streams && context.now >= node.rests_until)
        .map(|node| node.info.id)
        .collect();
    context.random.borrow_mut().shuffle(&mut sources);
    let least_busy = sources
        .iter()
        .filter(|node| node.sending < streams)
        .min_by_key(|node| node.sending);
    let Some(source) = least_busy else {
        return CopyPlan::Busy;
    };
    if ready.is_empty() {
        return CopyPlan::Busy;
    }
    let objection = |node| {
        if ready.contains(&node) {
            None
        } else {
            Some(String::new())
        }
    };
    let targets = choose_targets(cluster, 1, block.length, None, &holders, objection)
        .expect("a node that is ready can take the block");
    CopyPlan::Start {
        source: source.info.id,
        target: targets[0],
    }
}

/// A version of a file's last block that is newer than the recorded one.
pub struct LaterVersion {
    pub file: InodeId,
    pub stamp: Stamp,
    pub length: u64,
}

/// After a restore, a file's last block may exist only as it was changed later. That is better than
/// nothing.
pub fn later_version(cluster: &Cluster, block: Block) -> Option<LaterVersion> {
    let state = cluster.context.state;
    let newest = cluster
        .replicas
        .of(block.id)
        .iter()
        .filter(|replica| replica.state == ReplicaState::Finalized && !replica.is_corrupt)
        .filter(|replica| replica.stamp > block.stamp)
        .max_by_key(|replica| replica.stamp)?;
    let file = state.blocks().get(&block.id)?.file;
    if state.last_block(file) != Some(block) || state.is_open(file) {
        return None;
    }
    Some(LaterVersion {
        file,
        stamp: newest.stamp,
        length: newest.length,
    })
}
