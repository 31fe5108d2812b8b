//! The NameNode's health and gauges.

use sengi_base::{Result, fail};
use sengi_proto::fs::NodeState::{Dead, Decommissioned, Decommissioning, Live, Unreachable};
use sengi_proto::masters::MasterState;
use sengi_server::metrics::Gauges;
use sengi_server::monitoring::Monitored;

use crate::server::NameNode;
use crate::slices::to_the_end;

impl Monitored for NameNode {
    fn readiness(&self) -> Result<()> {
        // Whoever restarts masters one by one must wait until this one counts again.
        if !self.consensus().is_voter() {
            fail!(
                Unavailable,
                "this master has no vote: it is joining, or has been removed"
            );
        }
        match self.step(|leader| leader.safe_mode().reason()) {
            Ok(Some(reason)) => fail!(SafeMode, "in safe mode: {reason}"),
            Ok(None) => Ok(()),
            // A standby can pass requests on.
            Err(_) if self.consensus().active().is_some() => Ok(()),
            Err(_) => Err(self.consensus().why_none_is_active()),
        }
    }

    fn role(&self) -> Option<String> {
        if self.masters().is_empty() {
            return None;
        }
        if self.core().standing().is_active {
            return Some("active".to_owned());
        }
        Some(format!(
            "standby, lag {}",
            self.consensus().unapplied_entries()
        ))
    }

    fn measure(&self, gauges: &mut Gauges) {
        self.measure_role(gauges);
        let surveyed = to_the_end(|survey| self.step(|leader| leader.survey(survey)).transpose());
        // Only the active NameNode knows the rest.
        let Ok(report) = surveyed else {
            return;
        };
        let (capacity, used, free) = report.totals();
        let values = [
            (
                "sengi_capacity_bytes",
                "The size of the DataNodes' disks",
                capacity,
            ),
            ("sengi_used_bytes", "Bytes in replicas", used),
            ("sengi_free_bytes", "Room for more replicas", free),
            ("sengi_inodes", "Files and folders", report.inodes),
            ("sengi_open_files", "Files being written", report.open_files),
            ("sengi_blocks", "Blocks in all files", report.blocks),
            (
                "sengi_under_replicated_blocks",
                "Blocks with too few replicas",
                report.under_replicated,
            ),
            (
                "sengi_missing_blocks",
                "Blocks with no sound replica",
                report.missing,
            ),
            (
                "sengi_orphan_blocks",
                "Blocks that no file has owned since a restore",
                report.orphans,
            ),
            (
                "sengi_refused_datanodes",
                "DataNodes that were last turned away",
                report.refusals.len() as u64,
            ),
            ("sengi_replica_copies", "Copies under way", report.copies),
            (
                "sengi_safe_mode",
                "1 in safe mode",
                report.safe_mode.is_some().into(),
            ),
        ];
        for (name, help, value) in values {
            gauges.set(name, help, value);
        }
        let mut counts = Vec::new();
        for state in [Live, Unreachable, Dead, Decommissioning, Decommissioned] {
            let nodes = report.nodes.iter().filter(|node| node.state() == state);
            counts.push((state.as_str_name().to_owned(), nodes.count()));
        }
        gauges.set_by_state("sengi_datanodes", "DataNodes, by state", &counts);
    }
}

impl NameNode {
    fn measure_role(&self, gauges: &mut Gauges) {
        let consensus = self.consensus();
        let (is_active, edit) = self
            .core()
            .step(|core| (core.is_active(), core.position().last_edit));
        gauges.set("sengi_active", "1 on the active NameNode", is_active.into());
        gauges.set(
            "sengi_term",
            "It rises with each election",
            consensus.term(),
        );
        gauges.set("sengi_last_edit", "The number of the latest edit", edit);
        if !is_active {
            let lag = consensus.unapplied_entries();
            gauges.set(
                "sengi_master_lag",
                "Committed entries that this standby has not applied",
                lag,
            );
            return;
        }

        let masters = consensus.list_masters();
        let lag = masters.iter().map(|master| master.lag).max().unwrap_or(0);
        gauges.set(
            "sengi_master_lag",
            "Entries that the slowest standby lacks",
            lag,
        );
        let mut counts = Vec::new();
        for state in [
            MasterState::Active,
            MasterState::Standby,
            MasterState::Joining,
            MasterState::Unreachable,
        ] {
            let count = masters
                .iter()
                .filter(|master| master.state() == state)
                .count();
            counts.push((state.as_str_name().to_owned(), count));
        }
        gauges.set_by_state("sengi_masters", "NameNodes, by state", &counts);
    }
}
