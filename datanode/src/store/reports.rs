//! The incremental block reports that are gathering, one for each NameNode.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sengi_proto::datanode::change::Change;
use tokio::sync::Notify;

/// A NameNode that lets this many changes pile up has stopped reading, and needs a full report.
const CHANGE_LIMIT: usize = 1_000_000;

/// Changes gather here for as long as somebody holds it.
pub struct IncrementalReport {
    /// Absent once there were too many.
    changes: Mutex<Option<Vec<Change>>>,
    has_changes: Notify,
}

impl IncrementalReport {
    /// Returns when there may be something for [`Self::take`].
    pub async fn wait(&self) {
        self.has_changes.notified().await;
    }

    /// Gives `None` if changes have been dropped.
    pub fn take(&self) -> Option<Vec<Change>> {
        self.changes.lock().as_mut().map(std::mem::take)
    }
}

#[derive(Default)]
pub struct Reports(Vec<Weak<IncrementalReport>>);

impl Reports {
    pub fn start(&mut self) -> Arc<IncrementalReport> {
        let report = Arc::new(IncrementalReport {
            changes: Mutex::new(Some(Vec::new())),
            has_changes: Notify::new(),
        });
        self.0.retain(|earlier| earlier.strong_count() > 0);
        self.0.push(Arc::downgrade(&report));
        report
    }

    pub fn add(&self, change: Change) {
        for report in self.0.iter().filter_map(Weak::upgrade) {
            let mut changes = report.changes.lock();
            match &mut *changes {
                Some(gathered) if gathered.len() < CHANGE_LIMIT => gathered.push(change),
                _ => *changes = None,
            }
            report.has_changes.notify_one();
        }
    }
}
