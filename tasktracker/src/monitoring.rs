//! The TaskTracker's health and gauges.

use sengi_base::{Result, error};
use sengi_net::rpc::{Caller, Connection};
use sengi_proto::jobs::AttemptState;
use sengi_server::monitoring::{Monitored, gauge};

use crate::TaskTracker;

impl TaskTracker {
    pub(crate) fn registered_with(&self) -> Result<Connection> {
        self.jobtracker.lock().clone().ok_or_else(|| {
            error!(
                Unavailable,
                "{} is not registered with the JobTracker", self.info.node
            )
        })
    }
}

impl Monitored for TaskTracker {
    fn readiness(&self) -> Result<()> {
        self.registered_with().map(drop)
    }

    fn measure(&self) {
        let reports = self
            .jobs
            .lock()
            .clone()
            .into_values()
            .flat_map(|job| job.reports());
        gauge(
            "sengi_running_attempts",
            reports
                .filter(|report| report.state() == AttemptState::Running)
                .count() as u64,
        );
    }

    async fn vet(&self, caller: &Caller) -> Result<()> {
        self.namenode.vet(caller).await
    }
}
