//! Getting a replica's data to the disk while more arrives, so that the sync at its end has little left to do.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use sengi_base::linux;

use super::replica::Replica;

/// How much is written before the disk is asked to start on it.
const WRITE_STEP: u64 = 4 << 20;
/// How much is written before the disk is asked to empty its own cache, which takes a thread.
const SYNC_STEP: u64 = 16 << 20;

pub struct Writeback {
    replica: Arc<Replica>,
    data: Arc<File>,
    started: u64,
    synced: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Writeback {
    pub fn new(replica: Arc<Replica>, data: Arc<File>, length: u64) -> Self {
        Self {
            replica,
            data,
            started: length,
            synced: length,
            syncing: None,
        }
    }

    pub fn extend_to(&mut self, end: u64) -> io::Result<()> {
        if end - self.started >= WRITE_STEP {
            linux::start_writeback(&self.data, self.started, end - self.started);
            self.started = end;
        }
        if end - self.synced >= SYNC_STEP
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.join()?;
            // Without a spare thread, the last sync only takes longer.
            let data = self.data.clone();
            (self.syncing, self.synced) = (
                std::thread::Builder::new()
                    .spawn(move || data.sync_data())
                    .ok(),
                end,
            );
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let last = self.data.sync_data();
        self.join()?;
        last.inspect_err(|_| self.lose_unsynced())
    }

    pub fn join(&mut self) -> io::Result<()> {
        let outcome = self.syncing.take().and_then(|thread| thread.join().ok());
        outcome
            .unwrap_or(Ok(()))
            .inspect_err(|_| self.lose_unsynced())
    }

    /// The kernel reports a failed write to one sync only, so a later one would vouch for bytes that are gone.
    /// The visible length stays, so that readers go to another replica and do not take the file for shorter.
    pub fn lose_unsynced(&self) {
        let kept = self.replica.update(|state| {
            (state.written, state.intact) = (state.header.synced, false);
            state.written.length
        });
        // A restart would find the lost bytes in the page cache.
        let _ = self.data.set_len(kept);
    }
}

impl Drop for Writeback {
    fn drop(&mut self) {
        let _ = self.join();
    }
}
