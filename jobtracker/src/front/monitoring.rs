//! The JobTracker's health and gauges.

use sengi_base::{Result, fail};
use sengi_proto::jobs::JobState::{Failed, Killed, Prep, Running, Succeeded};
use sengi_server::metrics::Gauges;
use sengi_server::monitoring::Monitored;

use crate::core::Core;
use crate::server::JobTracker;

impl Monitored for JobTracker {
    fn readiness(&self) -> Result<()> {
        if self.stands_by_for_another() {
            return Ok(());
        }
        self.epoch()?;
        if self.read(Core::list_trackers).is_empty() {
            fail!(Unavailable, "no TaskTracker has registered");
        }
        Ok(())
    }

    fn role(&self) -> Option<String> {
        if self.stands_by_for_another() {
            return Some("standby".to_owned());
        }
        let is_one_of_several = self.namenode().addresses().len() > 1;
        is_one_of_several.then(|| "active".to_owned())
    }

    fn measure(&self, gauges: &mut Gauges) {
        gauges.set(
            "sengi_active",
            "1 on the active JobTracker",
            self.epoch().is_ok().into(),
        );
        let trackers = self.read(Core::list_trackers);
        let mut map_slots = 0;
        let mut reduce_slots = 0;
        for tracker in &trackers {
            map_slots += u64::from(tracker.map_slots);
            reduce_slots += u64::from(tracker.reduce_slots);
        }
        gauges.set(
            "sengi_tasktrackers",
            "Registered TaskTrackers",
            trackers.len() as u64,
        );
        let lost = self.read(Core::lost_trackers).len() as u64;
        gauges.set(
            "sengi_lost_tasktrackers",
            "TaskTrackers that have registered, and are gone",
            lost,
        );
        gauges.set("sengi_map_slots", "Their slots for maps", map_slots);
        gauges.set(
            "sengi_reduce_slots",
            "Their slots for reducers",
            reduce_slots,
        );

        let jobs = self.read(Core::list_jobs);
        let mut counts = Vec::new();
        for state in [Prep, Running, Succeeded, Failed, Killed] {
            let count = jobs.iter().filter(|job| job.state() == state).count();
            counts.push((format!("{state:?}"), count));
        }
        gauges.set_by_state("sengi_jobs", "Live and remembered jobs, by state", &counts);
    }
}
