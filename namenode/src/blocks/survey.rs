//! The report on the cluster's nodes and blocks. Its counts are made in slices, so they are not all
//! of one instant.

use std::collections::{BTreeMap, BTreeSet};

use sengi_proto::fs::{self, NodeState};
use sengi_proto::{BlockId, NodeId};

use super::cluster::Cluster;
use super::nodes::{BlockReport, DataNode, Nodes};
use super::queue::ReplicationQueue;
use crate::slices::SLICE;
use crate::state::SHARDS;

/// Which blocks are still to be looked at for a lack of replicas.
#[derive(Default)]
enum Lacking {
    #[default]
    NotBegun,
    /// Every block, from this shard on.
    All(usize),
    /// Those that the last review found short, from this one on.
    Short(BlockId),
    Counted,
}

/// How far a report has come.
#[derive(Default)]
pub struct Survey {
    lacking: Lacking,
    missing: u64,
    under_replicated: u64,
    corrupt: u64,
    missing_with_replication_one: u64,
    /// For each node that is being decommissioned, once it is known: whether it can go.
    is_drained: BTreeMap<NodeId, bool>,
    next_held: BTreeMap<NodeId, BlockId>,
    orphans: BTreeSet<BlockId>,
    next_orphan: BTreeMap<NodeId, BlockId>,
}

impl Survey {
    pub(super) fn advance(
        &mut self,
        cluster: &Cluster,
        queue: &ReplicationQueue,
        is_queue_complete: bool,
    ) -> Option<fs::ClusterReport> {
        if let Lacking::NotBegun = self.lacking {
            self.lacking = if is_queue_complete {
                Lacking::Short(BlockId(0))
            } else {
                Lacking::All(0)
            };
        }
        if !self.count_lacking(cluster, queue) || !self.check_decommissioning(cluster) {
            return None;
        }
        let orphans = self.count_orphans(cluster.nodes)?;
        let mut nodes: Vec<_> = cluster
            .nodes
            .iter()
            .map(|node| self.describe(cluster, node))
            .collect();
        add_absent_nodes(cluster, &mut nodes);
        // Shorter names first, so that `node-10` follows `node-9`.
        nodes.sort_by(|a, b| {
            (a.node.name.len(), &a.node.name).cmp(&(b.node.name.len(), &b.node.name))
        });
        let state = cluster.context.state;
        Some(fs::ClusterReport {
            nodes,
            inodes: state.tree().len() as u64,
            blocks: state.blocks().len() as u64,
            under_replicated: self.under_replicated,
            missing: self.missing,
            corrupt: Some(self.corrupt),
            missing_with_replication_one: Some(self.missing_with_replication_one),
            orphans,
            copies: cluster
                .nodes
                .iter()
                .map(|node| u64::from(node.receiving))
                .sum(),
            open_files: state.open_files().len() as u64,
            safe_mode: cluster.context.safe_mode.reason(),
            refusals: cluster
                .nodes
                .refusals()
                .map(|(name, reason)| format!("{name}: {reason}"))
                .collect(),
        })
    }

    /// Returns whether the counts are complete.
    fn count_lacking(&mut self, cluster: &Cluster, queue: &ReplicationQueue) -> bool {
        let state = cluster.context.state;
        let mut blocks = Vec::new();
        match self.lacking {
            Lacking::All(mut next_shard) => {
                blocks = state.blocks().next_ids(&mut next_shard, SLICE);
                self.lacking = if next_shard < SHARDS {
                    Lacking::All(next_shard)
                } else {
                    Lacking::Counted
                };
            }
            Lacking::Short(next) => {
                let mut short = queue.low_redundancy_from(next);
                blocks.extend(short.by_ref().take(SLICE));
                self.lacking = short.next().map_or(Lacking::Counted, Lacking::Short);
            }
            Lacking::NotBegun | Lacking::Counted => {}
        }
        for block in blocks.into_iter().filter_map(|id| state.complete_block(id)) {
            let replication = state.replication(block.id);
            if cluster.is_missing(block) {
                self.missing += 1;
                self.missing_with_replication_one += u64::from(replication == 1);
            } else if cluster.live_holders(block).len() < replication {
                self.under_replicated += 1;
            } else {
                continue;
            }
            let has_corrupt_replica = cluster
                .replicas
                .of(block.id)
                .iter()
                .any(|replica| replica.is_corrupt);
            self.corrupt += u64::from(has_corrupt_replica);
        }
        matches!(self.lacking, Lacking::Counted)
    }

    /// A node is drained once the others hold each of its blocks as many times as they can. Returns
    /// whether that is known for every node that is being decommissioned.
    fn check_decommissioning(&mut self, cluster: &Cluster) -> bool {
        let state = cluster.context.state;
        let others = cluster.nodes_in_service().count().max(1);
        let is_elsewhere = |id: BlockId| {
            let Some(block) = state.complete_block(id) else {
                return false;
            };
            let mut safe = cluster.live_holders(block);
            safe.retain(|node| cluster.is_responsive(node));
            safe.len() >= state.replication(id).min(others) || cluster.is_missing(block)
        };
        for node in cluster.nodes.iter() {
            let id = node.info.id;
            if !cluster.is_decommissioning(node) || self.is_drained.contains_key(&id) {
                continue;
            }
            let next = self.next_held.entry(id).or_default();
            let mut held = cluster.replicas.held_from(id, *next);
            let is_drained =
                node.report == BlockReport::Complete && held.by_ref().take(SLICE).all(is_elsewhere);
            if is_drained && let Some(unchecked) = held.next() {
                *next = unchecked;
                return false;
            }
            self.is_drained.insert(id, is_drained);
        }
        true
    }

    /// How many blocks no file owns, once that is known.
    pub(crate) fn count_orphans(&mut self, nodes: &Nodes) -> Option<u64> {
        let mut budget = SLICE;
        for node in nodes.iter().filter(|node| !node.orphans.is_empty()) {
            let next = self.next_orphan.entry(node.info.id).or_default();
            for (&block, _) in node.orphans.range(*next..) {
                *next = block;
                if budget == 0 {
                    return None;
                }
                budget -= 1;
                self.orphans.insert(block);
            }
            *next = BlockId(u64::MAX);
        }
        Some(self.orphans.len() as u64)
    }

    fn describe(&self, cluster: &Cluster, node: &DataNode) -> fs::NodeReport {
        fs::NodeReport {
            node: node.info.clone(),
            state: self.state_of(cluster, node).into(),
            space: node.space.clone(),
            used: cluster.replicas.bytes_on(node.info.id),
            replicas: cluster.replicas.count_on(node.info.id) as u64,
            sending: node.sending,
            receiving: node.receiving,
            silent_ms: cluster
                .context
                .now
                .saturating_sub(node.last_heard)
                .as_millis() as u64,
        }
    }

    fn state_of(&self, cluster: &Cluster, node: &DataNode) -> NodeState {
        // Until its replicas are forgotten, the counts of blocks do not show its death.
        if node.dead && node.report == BlockReport::Complete {
            return NodeState::Dead;
        }
        match self.is_drained.get(&node.info.id) {
            Some(true) => NodeState::Decommissioned,
            Some(false) => NodeState::Decommissioning,
            None if cluster.is_responsive(node) => NodeState::Live,
            None => NodeState::Unreachable,
        }
    }
}

/// Those that have served the cluster, and have not registered since this NameNode started.
fn add_absent_nodes(cluster: &Cluster, reports: &mut Vec<fs::NodeReport>) {
    let context = cluster.context;
    let state = if context.now < context.config.node_timeout {
        NodeState::Unreachable
    } else {
        NodeState::Dead
    };
    let present: BTreeSet<&str> = cluster
        .nodes
        .iter()
        .map(|node| node.info.name.as_str())
        .collect();
    for (name, known) in context.state.known_nodes() {
        if !present.contains(name.as_str()) {
            reports.push(fs::NodeReport {
                node: known.info(),
                state: state.into(),
                silent_ms: context.now.as_millis() as u64,
                ..fs::NodeReport::default()
            });
        }
    }
}
