//! Where replicas go: the writer's node, a node in another rack, then a second node in that rack.

use sengi_base::{Error, Result, error, text};
use sengi_proto::NodeId;

use super::cluster::Cluster;
use super::nodes::DataNode;

/// Most blocks are far smaller than they may become, so a node with this much room is worth a try.
const LEAST_ROOM: u64 = 1 << 20;
/// How many nodes a refusal names.
const NAMED_NODES: usize = 20;

/// Why a node cannot take a replica of up to `size` bytes.
pub fn obstacle(cluster: &Cluster, node: &DataNode, size: u64) -> Option<String> {
    if node.dead {
        Some("it is dead".to_owned())
    } else if !cluster.is_answering(node) {
        Some("it is not answering".to_owned())
    } else if cluster.is_decommissioning(node) {
        Some("it is decommissioned".to_owned())
    } else if node.space.capacity == 0 && !node.space.failed_folders.is_empty() {
        Some(node.space.failed_folders.join(", "))
    } else if node.space.free < size.min(LEAST_ROOM) {
        let free = text::binary_size(node.space.free);
        Some(format!("its disks are full ({free} free)"))
    } else {
        None
    }
}

/// Chooses up to `count` nodes for a block that `holders` already have. It fails if there is none.
pub fn choose_targets(
    cluster: &Cluster,
    count: usize,
    size: u64,
    writer: Option<&str>,
    holders: &[NodeId],
    objection: impl Fn(NodeId) -> Option<String>,
) -> Result<Vec<NodeId>> {
    let mut candidates = Vec::new();
    let mut passed_over = Vec::new();
    for node in cluster.nodes.iter() {
        if holders.contains(&node.info.id) {
            continue;
        }
        match objection(node.info.id).or_else(|| obstacle(cluster, node, size)) {
            Some(reason) => passed_over.push((&node.info.name, reason)),
            None => candidates.push(node),
        }
    }
    if candidates.is_empty() {
        for (name, reason) in cluster.nodes.refusals() {
            passed_over.push((name, reason.clone()));
        }
        return Err(no_target(passed_over));
    }

    let mut racks: Vec<&str> = holders
        .iter()
        .filter_map(|&id| Some(cluster.nodes.get(id)?.info.rack.as_str()))
        .collect();
    let mut chosen = Vec::new();
    while chosen.len() < count && !candidates.is_empty() {
        let rank = |node: &DataNode| (node.space.free >= size, is_preferred(node, &racks, writer));
        let best = candidates.iter().map(|node| rank(node)).max();
        let weight = |node: &DataNode| {
            if Some(rank(node)) == best {
                u128::from(node.space.free) + 1
            } else {
                0
            }
        };
        let drawn = draw(
            &mut cluster.context.random.borrow_mut(),
            &candidates,
            weight,
        );
        let node = candidates.swap_remove(drawn);
        racks.push(&node.info.rack);
        chosen.push(node.info.id);
    }
    Ok(chosen)
}

/// `racks` has the rack of each replica so far.
fn is_preferred(node: &DataNode, racks: &[&str], writer: Option<&str>) -> bool {
    match *racks {
        [] => Some(node.info.name.as_str()) == writer,
        [first, ..] if racks.iter().all(|rack| *rack == first) => node.info.rack != first,
        [_, second] => node.info.rack == second,
        _ => true,
    }
}

/// Picks an index, with chances in proportion to the weights.
fn draw(
    random: &mut fastrand::Rng,
    nodes: &[&DataNode],
    weight: impl Fn(&DataNode) -> u128,
) -> usize {
    let total: u128 = nodes.iter().map(|node| weight(node)).sum();
    let mut ticket = random.u128(..total);
    for (index, node) in nodes.iter().enumerate() {
        match ticket.checked_sub(weight(node)) {
            Some(rest) => ticket = rest,
            None => return index,
        }
    }
    unreachable!("the ticket is below the sum of the weights")
}

fn no_target(mut passed_over: Vec<(&String, String)>) -> Error {
    if passed_over.is_empty() {
        return error!(
            NoSpace,
            "no DataNode has registered with the NameNode; start one"
        );
    }
    passed_over.sort();
    let reasons: Vec<String> = passed_over
        .iter()
        .take(NAMED_NODES)
        .map(|(name, reason)| format!("{name}: {reason}"))
        .collect();
    error!(
        NoSpace,
        "no DataNode can take the block ({})",
        reasons.join("; ")
    )
}
