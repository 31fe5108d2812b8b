//! Getting a replica's data to the disk while more arrives, so that the sync at its end has little left to do.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use sengi_common::linux;

use super::replica::Replica;

/// How much is written before the disk is asked to start on it.
const WRITE_STEP: u64 = 4 << 20;
/// How much is written before the disk is asked to empty its own cache, which takes a thread.
const SYNC_STEP: u64 = 16 << 20;

pub struct Writeback {
    replica: Arc<Replica>,
    started: u64,
    synced: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Writeback {
    pub fn new(replica: Arc<Replica>, length: u64) -> Self {
        Self { replica, started: length, synced: length, syncing: None }
    }

    pub fn extend_to(&mut self, data: &File, end: u64) -> io::Result<()> {
        if end - self.started >= WRITE_STEP {
            linux::start_writeback(data, self.started, end - self.started);
            self.started = end;
        }
        if end - self.synced >= SYNC_STEP && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.join()?;
            // Without a spare descriptor or thread, the last sync only takes longer.
            let spawn = |data: File| std::thread::Builder::new().spawn(move || data.sync_data());
            (self.syncing, self.synced) = (data.try_clone().and_then(spawn).ok(), end);
        }
        Ok(())
    }

    pub fn sync(&mut self, data: &File) -> io::Result<()> {
        let last = data.sync_data();
        self.join()?;
        last.inspect_err(|_| self.replica.lose_unsynced())
    }

    pub fn join(&mut self) -> io::Result<()> {
        let outcome = self.syncing.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or(Ok(())).inspect_err(|_| self.replica.lose_unsynced())
    }
}

impl Drop for Writeback {
    fn drop(&mut self) {
        let _ = self.join();
    }
}
