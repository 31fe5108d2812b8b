//! `sengi admin decommission`. The NameNode drains the node, and this command only watches.

use std::time::{Duration, Instant};

use sengi_base::text::count;
use sengi_base::{Result, fail};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{ClusterReport, DecommissionRequest, NodeState, ReportRequest};

use crate::terminal::{note, say};

const POLL: Duration = Duration::from_millis(100);
/// How long a drain may make no progress before the user is told why that can be.
const STALL: Duration = Duration::from_secs(10);

pub fn run(namenode: &Connection, name: &str, cancel: bool) -> Result<()> {
    let name = node_name(&namenode.call(ReportRequest {})?, name);
    namenode.call(DecommissionRequest {
        node: name.to_owned(),
        cancel,
    })?;
    if cancel {
        return say!("{name} is back in service");
    }
    wait_until_drained(namenode, name)?;
    say!("{name} is decommissioned: its blocks are on other nodes, and it can be stopped")
}

/// A local cluster's daemon `datanode-1` stands for its node `node-1`.
fn node_name<'a>(report: &ClusterReport, name: &'a str) -> &'a str {
    let is_a_node = report.nodes.iter().any(|known| known.node.name == name);
    match name.strip_prefix("data") {
        Some(rest) if rest.starts_with("node-") && !is_a_node => rest,
        _ => name,
    }
}

enum Drain {
    UnderWay,
    Finished,
    Cancelled,
    /// The node may hold the only replicas of the blocks that are missing.
    DeadWithBlocksMissing,
}

/// Several DataNodes may have one name. Then all of them have to be drained or dead.
fn assess(report: &ClusterReport, name: &str) -> Drain {
    let states: Vec<NodeState> = report
        .nodes
        .iter()
        .filter(|known| known.node.name == name)
        .map(|known| known.state())
        .collect();
    let is_out = |state: &NodeState| matches!(state, NodeState::Decommissioned | NodeState::Dead);
    match states[..] {
        [NodeState::Dead] if report.missing > 0 => Drain::DeadWithBlocksMissing,
        [NodeState::Live] => Drain::Cancelled,
        [_, ..] if states.iter().all(is_out) => Drain::Finished,
        _ => Drain::UnderWay,
    }
}

fn wait_until_drained(namenode: &Connection, name: &str) -> Result<()> {
    let mut fewest_under_replicated = u64::MAX;
    let mut last_progress = Instant::now();
    let mut has_explained = false;
    loop {
        let asked = Instant::now();
        let report = namenode.call(ReportRequest {})?;
        match assess(&report, name) {
            Drain::UnderWay => {}
            Drain::Finished => return Ok(()),
            Drain::Cancelled => fail!(Other, "the decommissioning of {name} was cancelled"),
            Drain::DeadWithBlocksMissing => fail!(
                Unavailable,
                "{name} is dead, and {} have no replica; start it, so that it can be drained",
                count(report.missing, "block")
            ),
        }
        if report.under_replicated < fewest_under_replicated {
            fewest_under_replicated = report.under_replicated;
            last_progress = Instant::now();
        } else if last_progress.elapsed() > STALL && !has_explained {
            note(
                "waiting: the node has a block that is being written, or one that no other node has room for",
            );
            has_explained = true;
        }
        // A report costs the NameNode a pass over all blocks.
        std::thread::sleep(POLL.max(asked.elapsed() * 10));
    }
}
