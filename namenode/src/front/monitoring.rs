//! The NameNode's health and gauges.

use sengi_base::{Result, fail};
use sengi_net::rpc::Caller;
use sengi_proto::fs::NodeState::{Dead, Decommissioned, Decommissioning, Live, Unreachable};
use sengi_server::monitoring::{Monitored, gauge, gauge_by_state};

use crate::server::NameNode;
use crate::slices::to_the_end;
use crate::tokens::check_token;

impl Monitored for NameNode {
    fn readiness(&self) -> Result<()> {
        let (reason, _) = self.step(|leader| leader.safe_mode().reason());
        match reason {
            Some(reason) => fail!(SafeMode, "in safe mode: {reason}"),
            None => Ok(()),
        }
    }

    fn measure(&self) {
        let (report, edit) = to_the_end(|survey| {
            let (report, edit) = self.step(|leader| leader.survey(survey));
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
                report
                    .nodes
                    .iter()
                    .filter(|node| node.state() == state)
                    .count(),
            );
        }
    }

    async fn vet(&self, caller: &Caller) -> Result<()> {
        self.note_member(caller);
        let Some(claims) = caller.claims() else {
            return Ok(());
        };
        let (outcome, _) = self.step(|leader| check_token(leader.state(), claims));
        outcome
    }
}
