//! The report on the cluster's nodes and blocks. Its counts are made in slices, so they are not all of one instant.

use std::collections::{BTreeMap, BTreeSet};

use sengi_base::Result;
use sengi_proto::fs::{self, NodeState};
use sengi_proto::{BlockId, NodeId};

use super::nodes::{BlockReport, DataNode};
use super::{Core, SLICE, User};
use crate::namespace::SHARDS;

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
    /// For each node that is being decommissioned, once it is known: whether it can go.
    is_drained: BTreeMap<NodeId, bool>,
    next_held: BTreeMap<NodeId, BlockId>,
    orphans: BTreeSet<BlockId>,
    next_orphan: BTreeMap<NodeId, BlockId>,
}

impl Core {
    pub fn report(
        &mut self,
        _: &User,
        _: &fs::ReportRequest,
        survey: &mut Survey,
    ) -> Result<Option<fs::ClusterReport>> {
        Ok(self.survey(survey))
    }

    pub fn survey(&self, survey: &mut Survey) -> Option<fs::ClusterReport> {
        if !self.count_lacking(survey) || !self.check_draining(survey) {
            return None;
        }
        let orphans = self.count_orphans(survey)?;
        let nodes = self.nodes.iter().map(|node| fs::NodeReport {
            node: node.info.clone(),
            state: self.state_of(node, survey).into(),
            space: node.space.clone(),
            used: self.replicas.bytes_on(node.info.id),
            replicas: self.replicas.count_on(node.info.id) as u64,
            sending: node.sending,
            receiving: node.receiving,
            silent_ms: self.now.uptime.saturating_sub(node.last_heard).as_millis() as u64,
        });
        let mut nodes: Vec<fs::NodeReport> = nodes.collect();
        nodes.sort_by(|a, b| {
            (a.node.name.len(), &a.node.name).cmp(&(b.node.name.len(), &b.node.name))
        });
        Some(fs::ClusterReport {
            nodes,
            inodes: self.namespace.tree().len() as u64,
            blocks: self.namespace.blocks().len() as u64,
            under_replicated: survey.under_replicated,
            missing: survey.missing,
            orphans,
            copies: self
                .nodes
                .iter()
                .map(|node| u64::from(node.receiving))
                .sum(),
            open_files: self.namespace.open_files().len() as u64,
            safe_mode: self.safe_mode(),
            refusals: self
                .nodes
                .refused
                .iter()
                .map(|(name, reason)| format!("{name}: {reason}"))
                .collect(),
        })
    }

    /// Returns whether the counts are complete.
    fn count_lacking(&self, survey: &mut Survey) -> bool {
        if let Lacking::NotBegun = survey.lacking {
            // No block is reviewed while DataNodes report in.
            let is_reviewed = self.startup.is_none() && self.backlog.next_shard.is_none();
            survey.lacking = if is_reviewed {
                Lacking::Short(BlockId(0))
            } else {
                Lacking::All(0)
            };
        }
        let mut blocks = Vec::new();
        match survey.lacking {
            Lacking::All(mut next_shard) => {
                blocks = self.namespace.blocks().next_ids(&mut next_shard, SLICE);
                survey.lacking = if next_shard < SHARDS {
                    Lacking::All(next_shard)
                } else {
                    Lacking::Counted
                };
            }
            Lacking::Short(next) => {
                let mut short = self.repair.short.range(next..).copied();
                blocks.extend(short.by_ref().take(SLICE));
                survey.lacking = short.next().map_or(Lacking::Counted, Lacking::Short);
            }
            Lacking::NotBegun | Lacking::Counted => {}
        }
        for block in blocks.into_iter().filter_map(|id| self.settled(id)) {
            if self.replicas.good(block).next().is_none() {
                survey.missing += 1;
            } else if self.keepers(block).len() < self.wanted_replicas(block.id) {
                survey.under_replicated += 1;
            }
        }
        matches!(survey.lacking, Lacking::Counted)
    }

    /// A node is drained once the others hold each of its blocks as many times as they can. Returns whether that is
    /// known for every node that is being decommissioned.
    fn check_draining(&self, survey: &mut Survey) -> bool {
        let others = self.staying_nodes().count().max(1);
        let is_elsewhere = |id: BlockId| {
            let Some(block) = self.settled(id) else {
                return false;
            };
            let safe = self
                .keepers(block)
                .into_iter()
                .filter(|keeper| self.is_responsive(keeper))
                .count();
            safe >= self.wanted_replicas(id).min(others)
                || self.replicas.good(block).next().is_none()
        };
        for node in self.nodes.iter().filter(|node| self.is_draining(node)) {
            let id = node.info.id;
            if survey.is_drained.contains_key(&id) {
                continue;
            }
            let next = survey.next_held.entry(id).or_default();
            let mut held = self.replicas.held_from(id, *next);
            let is_drained =
                node.report == BlockReport::Complete && held.by_ref().take(SLICE).all(is_elsewhere);
            if is_drained && let Some(unchecked) = held.next() {
                *next = unchecked;
                return false;
            }
            survey.is_drained.insert(id, is_drained);
        }
        true
    }

    /// How many blocks no file owns, once that is known.
    pub(super) fn count_orphans(&self, survey: &mut Survey) -> Option<u64> {
        let mut budget = SLICE;
        for node in self.nodes.iter().filter(|node| !node.orphans.is_empty()) {
            let next = survey.next_orphan.entry(node.info.id).or_default();
            for &block in node.orphans.range(*next..) {
                *next = block;
                if budget == 0 {
                    return None;
                }
                budget -= 1;
                survey.orphans.insert(block);
            }
            *next = BlockId(u64::MAX);
        }
        Some(survey.orphans.len() as u64)
    }

    fn state_of(&self, node: &DataNode, survey: &Survey) -> NodeState {
        // Until its replicas are forgotten, the counts of blocks do not show its death.
        if node.dead && node.report == BlockReport::Complete {
            return NodeState::Dead;
        }
        match survey.is_drained.get(&node.info.id) {
            Some(true) => NodeState::Decommissioned,
            Some(false) => NodeState::Decommissioning,
            None if self.is_responsive(node) => NodeState::Live,
            None => NodeState::Unreachable,
        }
    }
}
