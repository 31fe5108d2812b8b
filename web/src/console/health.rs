//! What is wrong with a cluster, and what to do about it. `deploy/alerts.yml` has the same for Prometheus.

use sengi_base::text::count;
use sengi_proto::fs::{NodeReport, NodeState};
use sengi_proto::masters::MasterState;

use super::overview::Overview;

/// A node is nearly full with less than this part of its capacity free.
const LOW_SPACE_PERCENT: u64 = 5;
/// How many nodes a problem names.
const NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Files or jobs are out of reach now.
    Critical,
    Warning,
}

pub struct Problem {
    /// The name of its rule for Prometheus.
    pub alert: &'static str,
    pub severity: Severity,
    pub what: String,
    pub advice: &'static str,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

/// The worst first.
pub fn problems(overview: &Overview) -> Vec<Problem> {
    let mut problems = Problems::default();
    problems.of_blocks(overview);
    problems.of_datanodes(overview);
    problems.of_masters(overview);
    problems.of_compute(overview);
    problems.0.sort_by_key(|problem| problem.severity);
    problems.0
}

fn list<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(NAMED);
    let named: Vec<&str> = names.take(NAMED).map(String::as_str).collect();
    if more > 0 {
        return format!("{} and {more} more", named.join(", "));
    }
    named.join(", ")
}

fn list_nodes(nodes: &[&NodeReport]) -> String {
    list(nodes.iter().map(|node| &node.node.name))
}

impl Problems {
    fn add(&mut self, severity: Severity, alert: &'static str, what: String, advice: &'static str) {
        self.0.push(Problem {
            alert,
            severity,
            what,
            advice,
        });
    }

    fn of_blocks(&mut self, overview: &Overview) {
        let report = &overview.report;
        if let Some(reason) = &report.safe_mode {
            let advice = if overview.safe_mode_is_passing {
                "It ends by itself once the DataNodes have reported. Start any that are down."
            } else {
                "Nothing can be written until an operator ends it."
            };
            self.add(
                Severity::Critical,
                "SengiSafeMode",
                format!("Safe mode: {reason}."),
                advice,
            );
        }
        if report.missing > 0 {
            self.add(
                Severity::Critical,
                "SengiMissingBlocks",
                format!(
                    "No sound replica is left of {}.",
                    count(report.missing, "block")
                ),
                "Bring back the nodes and disks that are gone. `sengi fsck /` names the files.",
            );
        }
        if report.under_replicated > 0 {
            self.add(
                Severity::Warning,
                "SengiUnderReplicatedBlocks",
                format!("Too few replicas of {}.", count(report.under_replicated, "block")),
                "They are copied where there is room. If the number does not fall, add nodes, or lower the files' \
                 replication with `sengi fs -setrep`.",
            );
        }
        if report.orphans > 0 {
            self.add(
                Severity::Warning,
                "SengiOrphanBlocks",
                format!("No file owns {}.", count(report.orphans, "block")),
                "`sengi admin recover-orphans` makes files of them, and `sengi admin delete-orphans` frees them.",
            );
        }
    }

    fn of_datanodes(&mut self, overview: &Overview) {
        let live = overview.live_nodes();
        if live.is_empty() {
            self.add(
                Severity::Critical,
                "SengiNoDataNode",
                "No DataNode is live.".to_owned(),
                "Start them. If they run, their logs say why they cannot register.",
            );
        }
        let dead = overview.nodes_in(&[NodeState::Dead]);
        if !dead.is_empty() {
            self.add(
                Severity::Warning,
                "SengiDeadDataNodes",
                format!("Dead: {}.", list_nodes(&dead)),
                "Start the DataNode again. If it is gone for good, `sengi admin remove-node NODE` forgets it.",
            );
        }
        let silent = overview.nodes_in(&[NodeState::Unreachable]);
        if !silent.is_empty() {
            self.add(
                Severity::Warning,
                "SengiUnreachableDataNodes",
                format!("Not heard from: {}.", list_nodes(&silent)),
                "Check the DataNode and its network. After `sengi.node.timeout` it counts as dead, and its blocks are copied.",
            );
        }
        let mut faulty = live.clone();
        faulty.retain(|node| !node.space.failed_folders.is_empty());
        if !faulty.is_empty() {
            self.add(
                Severity::Warning,
                "SengiFailedFolders",
                format!("A data folder is out of service on {}.", list_nodes(&faulty)),
                "Mend or replace the disk, and restart the DataNode. Its card below says which it is.",
            );
        }
        let mut full = live;
        full.retain(|node| node.space.free < node.space.capacity / 100 * LOW_SPACE_PERCENT);
        if !full.is_empty() {
            self.add(
                Severity::Warning,
                "SengiLowSpace",
                format!("Less than {LOW_SPACE_PERCENT}% is free on {}.", list_nodes(&full)),
                "Delete files, snapshots or trash, or add disks. `sengi admin balance` evens the nodes out.",
            );
        }
        if !overview.report.refusals.is_empty() {
            self.add(
                Severity::Warning,
                "SengiRefusedDataNodes",
                format!("Refused {}.", list(overview.report.refusals.iter())),
                "Such a node serves nothing until that is put right.",
            );
        }
    }

    fn of_masters(&mut self, overview: &Overview) {
        let masters = overview.masters.iter();
        let absent: Vec<_> = masters
            .filter(|master| master.state() == MasterState::Unreachable)
            .collect();
        if !absent.is_empty() {
            self.add(
                Severity::Warning,
                "SengiUnreachableMasters",
                format!("No answer from the master at {}.", list(absent.iter().map(|master| &master.address))),
                "Start it again, since the cluster stops without a majority. `sengi admin masters remove ADDRESS` drops \
                 one that is gone for good.",
            );
        }
    }

    fn of_compute(&mut self, overview: &Overview) {
        let trackers = match &overview.compute {
            Ok(compute) => &compute.trackers,
            Err(error) => {
                let what = format!("No JobTracker answers: {error}.");
                let advice = "Start one. Jobs wait until then, and lose nothing.";
                return self.add(Severity::Critical, "SengiNoJobTracker", what, advice);
            }
        };
        if trackers.trackers.is_empty() {
            self.add(
                Severity::Critical,
                "SengiNoTaskTracker",
                "No TaskTracker is live.".to_owned(),
                "Start them. Jobs wait until then.",
            );
        }
        // A node that is gone altogether is named above.
        let gone = overview.nodes_in(&[NodeState::Dead, NodeState::Unreachable]);
        let mut lost = trackers.lost.clone();
        lost.retain(|name| gone.iter().all(|node| node.node.name != *name));
        if !lost.is_empty() {
            self.add(
                Severity::Warning,
                "SengiLostTaskTrackers",
                format!("The TaskTracker is gone from {}.", list(lost.iter())),
                "Start it again. If the node is gone for good, `sengi admin remove-node NODE` forgets it.",
            );
        }
    }
}
