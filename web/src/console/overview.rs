//! What the masters say of the cluster as a whole.

use std::time::Duration;

use sengi_base::{Result, fail};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{ClusterReport, DescribeRequest, NodeReport, NodeState, ReportRequest};
use sengi_proto::jobs::{GetSchedulerRequest, ListTrackersRequest, SchedulerStatus, TrackerList};
use sengi_proto::masters::{ListMastersRequest, Master};

/// The rest is still shown if the JobTracker is away, so that is not waited for.
const JOBTRACKER_LIMIT: Duration = Duration::from_secs(1);

pub struct Overview {
    pub report: ClusterReport,
    pub safe_mode_is_passing: bool,
    pub masters: Vec<Master>,
    pub compute: Result<Compute>,
}

/// From the active JobTracker.
pub struct Compute {
    pub address: String,
    pub trackers: TrackerList,
    scheduler: SchedulerStatus,
}

impl Overview {
    /// This blocks.
    pub fn ask(namenode: &Connection) -> Result<Self> {
        let description = namenode.call(DescribeRequest {})?;
        Ok(Self {
            report: namenode.call(ReportRequest {})?,
            safe_mode_is_passing: description.safe_mode_is_passing,
            masters: namenode.call(ListMastersRequest {})?.masters,
            compute: Compute::ask(namenode, description.jobtracker),
        })
    }

    pub fn nodes_in(&self, states: &[NodeState]) -> Vec<&NodeReport> {
        let nodes = self.report.nodes.iter();
        nodes
            .filter(|node| states.contains(&node.state()))
            .collect()
    }

    pub fn live_nodes(&self) -> Vec<&NodeReport> {
        self.nodes_in(&[
            NodeState::Live,
            NodeState::Decommissioning,
            NodeState::Decommissioned,
        ])
    }
}

impl Compute {
    fn ask(namenode: &Connection, address: Option<String>) -> Result<Self> {
        let Some(address) = address else {
            fail!(Unavailable, "none has announced itself to the NameNode");
        };
        let jobtracker = namenode.beside("JobTracker", &address)?;
        Ok(Self {
            trackers: jobtracker.call_once(ListTrackersRequest {}, JOBTRACKER_LIMIT)?,
            scheduler: jobtracker.call_once(GetSchedulerRequest {}, JOBTRACKER_LIMIT)?,
            address,
        })
    }

    /// Of both kinds.
    pub fn slots(&self) -> u64 {
        u64::from(self.scheduler.map_slots) + u64::from(self.scheduler.reduce_slots)
    }

    pub fn used_slots(&self) -> u64 {
        let queues = self.scheduler.queues.iter();
        let used: u64 = queues
            .map(|queue| u64::from(queue.used_map_slots) + u64::from(queue.used_reduce_slots))
            .sum();
        // A large task counts for several.
        used.min(self.slots())
    }
}
