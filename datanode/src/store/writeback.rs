//! Getting a replica's data to the disk while more arrives, so that the sync at its end has little
//! left to do.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::replica::Replica;
use sengi_server::disk::{Disk, DiskFile};

/// How much is written before the disk is asked to start on it.
const WRITE_STEP: u64 = 4 << 20;
/// How much is written before the disk is asked to empty its own cache, which takes a thread.
const SYNC_STEP: u64 = 16 << 20;

pub struct Writeback<D: Disk> {
    replica: Arc<Replica<D>>,
    data: Arc<D::File>,
    /// The data's length when the disk was last asked to start writing.
    started: u64,
    /// The data's length when the last background sync began.
    synced: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl<D: Disk> Writeback<D> {
    pub fn new(replica: Arc<Replica<D>>, data: Arc<D::File>, length: u64) -> Self {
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
            self.data.start_writeback(self.started, end - self.started);
            self.started = end;
        }
        if end - self.synced >= SYNC_STEP
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.join()?;
            let data = self.data.clone();
            // Without a spare thread, the last sync only takes longer.
            self.syncing = thread::Builder::new().spawn(move || data.sync_data()).ok();
            self.synced = end;
        }
        Ok(())
    }

    /// Succeeds only if the background sync does too, as that may have been told of a failure.
    pub fn sync(&mut self) -> io::Result<()> {
        let outcome = self.data.sync_data();
        self.join()?;
        outcome.inspect_err(|_| self.lose_unsynced())
    }

    /// Waits for the background sync, if there is one.
    pub fn join(&mut self) -> io::Result<()> {
        if let Some(thread) = self.syncing.take()
            && let Ok(Err(error)) = thread.join()
        {
            self.lose_unsynced();
            return Err(error);
        }
        Ok(())
    }

    /// The kernel reports a failed write to one sync only, so a later one would vouch for bytes
    /// that are gone.
    pub fn lose_unsynced(&self) {
        let kept = self.replica.update(|state| {
            state.lose_unsynced();
            state.written.length
        });
        // A restart would find the lost bytes in the page cache.
        let _ = self.data.set_length(kept);
    }
}

impl<D: Disk> Drop for Writeback<D> {
    fn drop(&mut self) {
        let _ = self.join();
    }
}
