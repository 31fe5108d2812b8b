//! The NameNode's health and gauges.

use sengi_base::{Result, error};
use sengi_net::rpc::Caller;
use sengi_proto::fs::NodeState::{Dead, Decommissioned, Decommissioning, Live, Unreachable};
use sengi_server::monitoring::{Monitored, gauge, gauge_by_state};

use crate::core::to_the_end;
use crate::server::NameNode;

impl Monitored for NameNode {
    fn readiness(&self) -> Result<()> {
        self.step(|core| core.safe_mode())
            .0
            .map_or(Ok(()), |reason| {
                Err(error!(SafeMode, "in safe mode: {reason}"))
            })
    }

    fn measure(&self) {
        let (report, edit) = to_the_end(|survey| {
            let (report, edit) = self.step(|core| core.survey(survey));
            Some((report?, edit))
        });
        let (capacity, used, free) = report.totals();
        gauge("sengi_capacity_bytes", capacity);
        gauge("sengi_used_bytes", used);
        gauge("sengi_free_bytes", free);
        gauge("sengi_inodes", report.inodes);
        gauge("sengi_open_files", report.open_files);
        gauge("sengi_blocks", report.blocks);
        gauge("sengi_under_replicated_blocks", report.under_replicated);
        gauge("sengi_missing_blocks", report.missing);
        gauge("sengi_replica_copies", report.copies);
        gauge("sengi_safe_mode", report.safe_mode.is_some().into());
        gauge("sengi_last_edit", edit);
        for state in [Live, Unreachable, Dead, Decommissioning, Decommissioned] {
            gauge_by_state(
                "sengi_datanodes",
                state.as_str_name(),
                report.nodes.iter().filter(|it| it.state() == state).count(),
            );
        }
    }

    async fn vet(&self, caller: &Caller) -> Result<()> {
        self.note_member(caller);
        caller.claims().map_or(Ok(()), |claims| {
            self.step(|core| core.check_token(claims)).0
        })
    }
}
