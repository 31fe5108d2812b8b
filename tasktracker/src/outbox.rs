//! The reports that the JobTracker has not been sent. Only each attempt's latest is kept.

use std::collections::HashMap;

use parking_lot::Mutex;
use sengi_proto::AttemptId;
use sengi_proto::jobs::AttemptReport;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Outbox {
    unsent: Mutex<HashMap<AttemptId, AttemptReport>>,
    has_unsent: Notify,
}

impl Outbox {
    pub fn push(&self, report: AttemptReport) {
        self.unsent.lock().insert(report.attempt, report);
        self.has_unsent.notify_one();
    }

    /// Adds a report that may have been sent before, for the next heartbeat to take.
    pub fn repeat(&self, report: AttemptReport) {
        // One that is already waiting is no older, or is about to be replaced.
        self.unsent.lock().entry(report.attempt).or_insert(report);
    }

    /// Returns once a report has been pushed since the last return.
    pub async fn wait(&self) {
        self.has_unsent.notified().await;
    }

    pub fn take_all(&self) -> impl Iterator<Item = AttemptReport> + use<> {
        let unsent = std::mem::take(&mut *self.unsent.lock());
        unsent.into_values()
    }
}
