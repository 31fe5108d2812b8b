//! The DataNodes and their replicas beside the namespace, for reading.

use std::cell::RefCell;
use std::time::Duration;

use sengi_proto::fs::{Block, LocatedBlock, Node};
use sengi_proto::{BlockId, NodeId};

use super::nodes::{BlockReport, DataNode, Nodes};
use super::replicas::{Replica, Replicas};
use crate::config::Config;
use crate::safe_mode::SafeMode;
use crate::state::State;

/// What the block manager reads and does not own.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub state: &'a State,
    pub config: &'a Config,
    pub safe_mode: &'a SafeMode,
    pub random: &'a RefCell<fastrand::Rng>,
    pub now: Duration,
}

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub context: Context<'a>,
    pub nodes: &'a Nodes,
    pub replicas: &'a Replicas,
}

impl<'a> Cluster<'a> {
    /// Whether the node is connected, and has missed few heartbeats.
    pub fn is_answering(&self, node: &DataNode) -> bool {
        node.session.is_some()
            && self.context.now < node.last_heard + self.context.config.stale_interval
    }

    /// Whether it answers, and has reported its replicas.
    pub fn is_responsive(&self, node: &DataNode) -> bool {
        self.is_answering(node) && node.report == BlockReport::Complete
    }

    /// Whether it answers, and is still reporting them.
    pub fn is_reporting(&self, node: &DataNode) -> bool {
        self.is_answering(node) && node.report != BlockReport::Complete
    }

    /// A node that has not registered since the start gets the same time as one that falls silent.
    pub fn is_dead(&self, id: NodeId) -> bool {
        match self.nodes.get(id) {
            Some(node) => node.dead,
            None => self.context.now >= self.context.config.node_timeout,
        }
    }

    pub fn is_decommissioning(&self, node: &DataNode) -> bool {
        let names = &self.context.state.header().decommissioning;
        names.contains(node.info.name.as_str())
    }

    pub fn responsive_nodes(&self) -> impl Iterator<Item = &'a DataNode> {
        self.nodes.iter().filter(|node| self.is_responsive(node))
    }

    /// The nodes that answer and are not being decommissioned.
    pub fn nodes_in_service(&self) -> impl Iterator<Item = &'a DataNode> {
        self.responsive_nodes()
            .filter(|node| !self.is_decommissioning(node))
    }

    /// Leaves out the nodes that have not registered.
    pub fn describe_nodes(&self, ids: &[NodeId]) -> Vec<Node> {
        let nodes = ids.iter().filter_map(|&id| self.nodes.get(id));
        nodes.map(|node| node.info.clone()).collect()
    }

    /// The nodes with a good replica.
    pub fn holders(&self, block: Block) -> impl Iterator<Item = &'a DataNode> {
        self.replicas
            .good(block)
            .filter_map(|replica| self.nodes.get(replica.node))
    }

    pub fn responsive_holders(&self, block: Block) -> impl Iterator<Item = &'a DataNode> {
        self.holders(block).filter(|node| self.is_responsive(node))
    }

    /// The nodes whose replicas count towards the block's replication: HDFS's live replicas.
    pub fn live_holders(&self, block: Block) -> Vec<&'a DataNode> {
        self.holders(block)
            .filter(|node| !self.is_decommissioning(node))
            .collect()
    }

    pub fn is_missing(&self, block: Block) -> bool {
        self.replicas.good(block).next().is_none()
    }

    /// The responsive nodes that may have some of a block under construction.
    pub fn possible_holders(&self, block: BlockId, pipeline: &[NodeId]) -> Vec<NodeId> {
        let mut ids = pipeline.to_vec();
        for replica in self.replicas.of(block) {
            if !replica.is_invalidated() {
                ids.push(replica.node);
            }
        }
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|&id| {
            self.nodes
                .get(id)
                .is_some_and(|node| self.is_responsive(node))
        });
        ids
    }

    /// Fills in where a block can be read: responsive nodes first, and of those the nearest. Equals
    /// come in a new random order each time, which spreads the readers.
    pub fn add_locations(&self, located: &mut LocatedBlock, reader: Option<&str>) {
        let block = located.block;
        let is_complete = self.context.state.pipeline(block.id).is_none();
        let is_current = |replica: &Replica| {
            if is_complete {
                replica.matches(block)
            } else {
                !replica.is_invalidated() && replica.stamp >= block.stamp
            }
        };
        let mut replicas = self.replicas.of(block.id).to_vec();
        replicas.retain(is_current);
        self.context.random.borrow_mut().shuffle(&mut replicas);

        let reader_node =
            reader.and_then(|name| self.nodes.iter().find(|node| node.info.name == name));
        let reader_rack = reader_node.map(|node| &node.info.rack);
        let mut holders: Vec<_> = replicas
            .iter()
            .filter_map(|replica| Some((self.nodes.get(replica.node)?, replica)))
            .collect();
        holders.sort_by_key(|(node, _)| {
            let is_remote = Some(node.info.name.as_str()) != reader;
            let is_off_rack = Some(&node.info.rack) != reader_rack;
            (!self.is_answering(node), is_remote, is_off_rack)
        });
        for (node, replica) in holders {
            if replica.is_corrupt {
                located.damaged.push(node.info.clone());
            } else {
                located.nodes.push(node.info.clone());
            }
        }
    }
}
