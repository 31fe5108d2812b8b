//! Whether the JobTracker that holds the lease is still there.
//!
//! Who holds it belongs to the replicated state. This is what one run of the NameNode has seen of
//! the holder. [`crate::live_jobs`] says what the lease is for.

use std::time::Duration;

use sengi_base::{Result, fail};
use sengi_proto::live_jobs::AcquireLeaseRequest;

use crate::config::Config;
use crate::state::JobTrackerLease;

#[derive(Default)]
pub struct JobTrackerPresence {
    last_heard: Duration,
    /// It has called, and its latest call has not been cut.
    is_connected: bool,
}

impl JobTrackerPresence {
    pub fn note_call(&mut self, now: Duration) {
        self.last_heard = now;
        self.is_connected = true;
    }

    pub fn note_cut(&mut self) {
        self.is_connected = false;
    }

    pub fn is_answering(&self, config: &Config, now: Duration) -> bool {
        self.is_connected && now < self.last_heard + config.stale_interval
    }

    /// The holder's own successor need not wait. Any other JobTracker gives the holder a few
    /// heartbeats, in which it may only be finding a new leader.
    pub fn check_holder_is_gone(
        &self,
        lease: &JobTrackerLease,
        claim: &AcquireLeaseRequest,
        config: &Config,
        now: Duration,
    ) -> Result<()> {
        let has_its_port = claim.address == lease.address;
        let has_its_store = claim.store == lease.store && !self.is_answering(config, now);
        let has_expired = now >= self.last_heard + config.stale_interval;
        if !(has_its_port || has_its_store || has_expired) {
            fail!(Busy, "the JobTracker at {} holds the lease", lease.address);
        }
        Ok(())
    }

    pub fn check_invariants(&self, lease: Option<&JobTrackerLease>) {
        assert!(
            lease.is_some() || !self.is_connected,
            "a JobTracker is connected without a lease"
        );
    }
}
