//! What operators ask for: reports, safe mode, decommissioning and the removal of orphans.

use std::collections::BTreeSet;

use sengi_common::settings::Configure;
use sengi_common::{Result, fail};
use sengi_proto::datanode::order::Order;
use sengi_proto::fs::{self, Done, NodeState};
use sengi_proto::{BlockId, NodeId};

use super::nodes::DataNode;
use super::{Core, User};
use crate::namespace::Edit;

impl Core {
    pub fn describe(&mut self, _: &User, _: fs::DescribeRequest) -> Result<fs::Cluster> {
        let connected = self.nodes.iter().filter(|node| self.is_responsive(node));
        Ok(fs::Cluster {
            id: self.cluster_id().to_owned(),
            settings: self.settings.values().clone(),
            jobtracker: self.jobtracker.clone(),
            safe_mode: self.safe_mode(),
            safe_mode_is_passing: self.safe_mode_is_passing(),
            connected_nodes: connected.map(|node| node.info.name.clone()).collect(),
        })
    }

    /// Returns whether the address is news.
    pub fn announce_jobtracker(&mut self, user: &User, address: String) -> Result<bool> {
        self.check_superuser(user)?;
        Ok(self.jobtracker.replace(address.clone()) != Some(address))
    }

    pub fn report(&mut self, _: &User, _: fs::ReportRequest) -> Result<fs::ClusterReport> {
        Ok(self.survey())
    }

    pub fn survey(&self) -> fs::ClusterReport {
        let nodes = self.nodes.iter().map(|node| fs::NodeReport {
            node: node.info.clone(),
            state: self.state_of(node).into(),
            space: node.space.clone(),
            used: self.replicas.bytes_on(node.info.id),
            replicas: self.replicas.count_on(node.info.id) as u64,
            sending: node.sending,
            receiving: node.receiving,
            silent_ms: self.now.uptime.saturating_sub(node.last_heard).as_millis() as u64,
        });
        let mut report = fs::ClusterReport {
            nodes: nodes.collect(),
            inodes: self.namespace.tree().len() as u64,
            blocks: self.namespace.blocks().len() as u64,
            orphans: self.orphans().len() as u64,
            copies: self.nodes.iter().map(|node| u64::from(node.receiving)).sum(),
            open_files: self.namespace.open_files().len() as u64,
            safe_mode: self.safe_mode(),
            refusals: self.nodes.refused.iter().map(|(name, reason)| format!("{name}: {reason}")).collect(),
            ..fs::ClusterReport::default()
        };
        report.nodes.sort_by(|a, b| (a.node.name.len(), &a.node.name).cmp(&(b.node.name.len(), &b.node.name)));
        // No block is reviewed while DataNodes report in.
        let unreviewed = self.startup.iter().flat_map(|_| self.namespace.blocks().keys());
        for block in unreviewed.chain(&self.repair.short).filter_map(|&id| self.settled(id)) {
            if self.replicas.good(block).next().is_none() {
                report.missing += 1;
            } else if self.keepers(block).len() < self.wanted_replicas(block.id) {
                report.under_replicated += 1;
            }
        }
        report
    }

    fn state_of(&self, node: &DataNode) -> NodeState {
        match (node.dead, self.is_draining(node)) {
            (true, _) => NodeState::Dead,
            (false, true) if self.is_drained(node) => NodeState::Decommissioned,
            (false, true) => NodeState::Decommissioning,
            (false, false) if self.is_responsive(node) => NodeState::Live,
            (false, false) => NodeState::Unreachable,
        }
    }

    pub(super) fn staying_nodes(&self) -> impl Iterator<Item = &DataNode> + Clone {
        self.nodes.iter().filter(|node| self.is_responsive(node) && !self.is_draining(node))
    }

    /// Whether the other nodes hold each of this node's blocks as many times as they can.
    fn is_drained(&self, node: &DataNode) -> bool {
        let others = self.staying_nodes().count().max(1);
        node.unconfirmed.is_none()
            && self.replicas.held_by(node.info.id).all(|id| {
                self.settled(id).is_some_and(|block| {
                    let safe = self.keepers(block).into_iter().filter(|keeper| self.is_responsive(keeper)).count();
                    safe >= self.wanted_replicas(id).min(others) || self.replicas.good(block).next().is_none()
                })
            })
    }

    pub fn set_safe_mode(&mut self, user: &User, request: fs::SetSafeModeRequest) -> Result<Done> {
        self.check_superuser(user)?;
        if !request.on
            && let Some(reason) = &self.behind
        {
            fail!(InvalidInput, "the NameNode must stay read-only: {reason}");
        }
        self.manual_safe_mode = request.on;
        if let Some(startup) = self.startup.as_mut().filter(|_| !request.on) {
            startup.uncovered.clear();
        }
        Ok(Done {})
    }

    pub fn decommission(&mut self, user: &User, request: fs::DecommissionRequest) -> Result<Done> {
        self.check_superuser(user)?;
        self.at_most_once(user, |core| core.set_draining(&request))
    }

    fn set_draining(&mut self, request: &fs::DecommissionRequest) -> Result<()> {
        let name = request.node.as_str();
        let named: Vec<NodeId> = self.nodes.iter().filter(|it| it.info.name == name).map(|it| it.info.id).collect();
        if named.is_empty() && !self.namespace.header().draining.contains(name) {
            fail!(NotFound, "no DataNode is called {name}; `sengi admin report` lists them");
        }
        if !request.cancel && self.staying_nodes().all(|node| node.info.name == name) {
            fail!(InvalidInput, "{name} cannot be decommissioned: no other DataNode could take its blocks");
        }
        self.commit(Edit::SetDraining { node: name.into(), draining: !request.cancel });
        let blocks: Vec<BlockId> = named.into_iter().flat_map(|node| self.replicas.held_by(node)).collect();
        blocks.into_iter().for_each(|block| self.review(block));
        self.repair();
        Ok(())
    }

    fn orphans(&self) -> BTreeSet<BlockId> {
        self.nodes.iter().flat_map(|node| node.orphans.iter().copied()).collect()
    }

    pub fn delete_orphans(&mut self, user: &User, _: fs::DeleteOrphansRequest) -> Result<fs::Count> {
        self.check_superuser(user)?;
        let orphans = self.orphans();
        self.at_most_once(user, |core| {
            let below = BlockId(core.next_serial());
            core.commit(Edit::DisownOrphans { below });
            Ok(())
        })?;
        let held = self.nodes.iter().flat_map(|node| node.orphans.iter().map(|&block| (node.info.id, block)));
        for (node, block) in held.collect::<Vec<_>>() {
            self.nodes.order(node, Order::Delete(block));
        }
        Ok(fs::Count { value: orphans.len() as u64 })
    }
}
