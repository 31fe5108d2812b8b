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

    /// The holder's own successor need not wait. Any other JobTracker lacks the job store, so it
    /// gives the holder as long to come back as a worker would get.
    pub fn check_holder_is_gone(
        &self,
        lease: &JobTrackerLease,
        claim: &AcquireLeaseRequest,
        config: &Config,
        now: Duration,
    ) -> Result<()> {
        let has_its_port = claim.address == lease.address;
        let silence = now.saturating_sub(self.last_heard);
        let is_answering = self.is_connected && silence < config.stale_interval;
        let has_its_store = claim.store == lease.store && !is_answering;
        let has_expired = silence >= config.node_timeout;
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
