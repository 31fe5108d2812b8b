//! The JobTracker's health and gauges.

use sengi_base::{Result, fail};
use sengi_net::rpc::Caller;
use sengi_proto::jobs::JobState::{Failed, Killed, Prep, Running, Succeeded};
use sengi_server::monitoring::{Monitored, gauge, gauge_by_state};

use crate::server::JobTracker;

impl Monitored for JobTracker {
    fn readiness(&self) -> Result<()> {
        self.epoch()?;
        if self.read(|core| core.list_trackers()).is_empty() {
            fail!(Unavailable, "no TaskTracker has registered");
        }
        Ok(())
    }

    fn measure(&self) {
        let (trackers, jobs) = self.read(|core| (core.list_trackers(), core.list_jobs()));
        gauge("sengi_tasktrackers", trackers.len() as u64);
        let map_slots = trackers.iter().map(|tracker| u64::from(tracker.map_slots));
        gauge("sengi_map_slots", map_slots.sum());
        let reduce_slots = trackers
            .iter()
            .map(|tracker| u64::from(tracker.reduce_slots));
        gauge("sengi_reduce_slots", reduce_slots.sum());
        for state in [Prep, Running, Succeeded, Failed, Killed] {
            let count = jobs.iter().filter(|job| job.state() == state).count();
            gauge_by_state("sengi_jobs", &format!("{state:?}"), count);
        }
    }

    async fn vet(&self, caller: &Caller) -> Result<()> {
        self.namenode().vet(caller).await
    }
}
