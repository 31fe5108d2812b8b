//! Where replicas go: the writer's node, a node in another rack, then a second node in that rack.

use sengi_base::{Result, fail, text};
use sengi_proto::NodeId;

use super::Core;
use super::nodes::DataNode;

/// Most blocks are far smaller than they may become, so a node with this much room is still worth a try.
const LEAST_ROOM: u64 = 1 << 20;
/// How many nodes a refusal names.
const NAMED_NODES: usize = 20;

impl Core {
    /// Why a node cannot take a replica of up to `size` bytes.
    pub(super) fn obstacle(&self, node: &DataNode, size: u64) -> Option<String> {
        if node.dead {
            Some("it is dead".to_owned())
        } else if !self.is_responsive(node) {
            Some("it is not answering".to_owned())
        } else if self.is_draining(node) {
            Some("it is decommissioned".to_owned())
        } else if node.space.capacity == 0 && !node.space.failed_folders.is_empty() {
            Some(node.space.failed_folders.join(", "))
        } else {
            let free = node.space.free;
            (free < size.min(LEAST_ROOM))
                .then(|| format!("its disks are full ({} free)", text::binary_size(free)))
        }
    }

    /// Chooses up to `count` nodes, and at least one, for a block that `holders` already have.
    pub(super) fn place(
        &mut self,
        count: usize,
        size: u64,
        writer: Option<&str>,
        holders: &[NodeId],
        objection: impl Fn(NodeId) -> Option<String>,
    ) -> Result<Vec<NodeId>> {
        let (mut candidates, mut passed_over) = (Vec::new(), Vec::new());
        for node in self
            .nodes
            .iter()
            .filter(|node| !holders.contains(&node.info.id))
        {
            match objection(node.info.id).or_else(|| self.obstacle(node, size)) {
                Some(reason) => passed_over.push((&node.info.name, reason)),
                None => candidates.push(node),
            }
        }
        if candidates.is_empty() {
            passed_over.extend(
                self.nodes
                    .refused
                    .iter()
                    .map(|(name, reason)| (name, reason.clone())),
            );
            if passed_over.is_empty() {
                fail!(
                    NoSpace,
                    "no DataNode has registered with the NameNode; start one"
                );
            }
            passed_over.sort();
            let reasons = passed_over
                .iter()
                .take(NAMED_NODES)
                .map(|(name, reason)| format!("{name}: {reason}"));
            fail!(
                NoSpace,
                "no DataNode can take the block ({})",
                reasons.collect::<Vec<_>>().join("; ")
            );
        }
        let mut racks: Vec<&str> = holders
            .iter()
            .filter_map(|&id| Some(self.nodes.get(id)?.info.rack.as_str()))
            .collect();
        let mut chosen = Vec::new();
        while chosen.len() < count && !candidates.is_empty() {
            let is_preferred = |node: &DataNode| match racks[..] {
                [] => Some(node.info.name.as_str()) == writer,
                [first, ..] if racks.iter().all(|rack| *rack == first) => node.info.rack != first,
                [_, second] => node.info.rack == second,
                _ => true,
            };
            let rank = |node: &DataNode| (node.space.free >= size, is_preferred(node));
            let best = candidates.iter().map(|node| rank(node)).max();
            let weight = |node: &DataNode| {
                if Some(rank(node)) == best {
                    u128::from(node.space.free) + 1
                } else {
                    0
                }
            };
            let mut ticket = self
                .random
                .u128(..candidates.iter().map(|node| weight(node)).sum::<u128>());
            let drawn = candidates.iter().position(|node| {
                let is_hit = ticket < weight(node);
                ticket = ticket.saturating_sub(weight(node));
                is_hit
            });
            let node = candidates.swap_remove(drawn.unwrap_or(0));
            racks.push(&node.info.rack);
            chosen.push(node.info.id);
        }
        Ok(chosen)
    }
}
