//! The journal as Raft's log. A thread writes it, so that no sync delays a heartbeat.

use std::convert::Infallible;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::{Condvar, Mutex};
use sengi_base::{Error, Result, durable, fail};
use sengi_proto::log::{self, JournalRecord, Position};
use sengi_server::daemon;
use sengi_server::disk::LocalDisk;
use tokio::sync::oneshot;

use super::types::{Convert, Entry, LogId, Types, Vote, entries_from, entry_into_ours};
use crate::log::entry::Committed;
use crate::log::folder::{Folder, JournalWriter};
use crate::log::journal::{Extent, Journal};

const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(100);
/// About how many bytes of entries are read, or sent to another master, at once.
const READ_SIZE: u64 = 1 << 20;

/// Somebody who waits for the next record to be durable.
enum Waiter {
    Raft(IOFlushed<Types>),
    Sync(oneshot::Sender<()>),
    /// Also wants the segment sealed after it, and is told its number.
    Seal(oneshot::Sender<u64>),
}

struct Guarded {
    journal: Journal,
    waiters: Vec<Waiter>,
    /// That of the newest checkpoint that is known to be sound.
    checkpoint: Option<Position>,
}

struct Shared {
    folder: Folder<LocalDisk>,
    guarded: Mutex<Guarded>,
    has_waiters: Condvar,
}

#[derive(Clone)]
pub struct Storage(Arc<Shared>);

impl Storage {
    pub fn start(
        folder: Folder<LocalDisk>,
        journal: Journal,
        writer: JournalWriter<LocalDisk>,
        checkpoint: Option<Position>,
    ) -> Self {
        let storage = Self(Arc::new(Shared {
            folder,
            guarded: Mutex::new(Guarded {
                journal,
                waiters: Vec::new(),
                checkpoint,
            }),
            has_waiters: Condvar::new(),
        }));
        let writing = storage.clone();
        std::thread::spawn(move || {
            // After a failed write or sync nobody knows what the disk holds. A restart finds out.
            let Err(error) = writing.write_for_ever(writer);
            daemon::abort(&error)
        });
        storage
    }

    pub fn folder(&self) -> &Folder<LocalDisk> {
        &self.0.folder
    }

    pub fn checkpoint(&self) -> Option<Position> {
        self.0.guarded.lock().checkpoint.clone()
    }

    /// Takes in a durable checkpoint, unless a later one is known.
    pub fn note_checkpoint(&self, position: Position) {
        let known = &mut self.0.guarded.lock().checkpoint;
        if known
            .as_ref()
            .is_none_or(|known| known.last_entry.index < position.last_entry.index)
        {
            *known = Some(position);
        }
    }

    pub fn note_committed(&self, index: u64) {
        self.0.guarded.lock().journal.note_committed(index);
    }

    fn change(&self, change: impl FnOnce(&mut Journal), waiter: Waiter) {
        let mut guarded = self.0.guarded.lock();
        change(&mut guarded.journal);
        guarded.waiters.push(waiter);
        drop(guarded);
        self.0.has_waiters.notify_one();
    }

    async fn change_durably(&self, change: impl FnOnce(&mut Journal)) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        self.change(change, Waiter::Sync(waiter));
        synced.await.map_err(io::Error::other)
    }

    /// Ends the segment after all that the journal has been told so far, and returns its number.
    pub async fn seal(&self) -> Result<u64> {
        let (waiter, sealed) = oneshot::channel();
        self.change(|_| (), Waiter::Seal(waiter));
        sealed.await.map_err(Error::other)
    }

    fn write_for_ever(&self, mut writer: JournalWriter<LocalDisk>) -> Result<Infallible> {
        loop {
            let mut guarded = self.0.guarded.lock();
            self.0
                .has_waiters
                .wait_while(&mut guarded, |guarded| guarded.waiters.is_empty());
            let waiters = std::mem::take(&mut guarded.waiters);
            let (first, record) = guarded.journal.take_record();
            // The next record gathers while this one is written.
            drop(guarded);

            let written = writer.append(first, &record)?;
            let end = written.indexes.end;
            self.0.guarded.lock().journal.note_written(written);
            let mut sealers = Vec::new();
            for waiter in waiters {
                match waiter {
                    Waiter::Raft(flushed) => flushed.io_completed(Ok(())),
                    Waiter::Sync(synced) => drop(synced.send(())),
                    Waiter::Seal(sealed) => sealers.push(sealed),
                }
            }

            if !sealers.is_empty() {
                let sealed = writer.segment();
                let opening = JournalRecord {
                    entries: Vec::new(),
                    ..record
                };
                let written = roll(&mut writer, end, &opening)?;
                self.0.guarded.lock().journal.note_written(written);
                for sealer in sealers {
                    let _ = sealer.send(sealed);
                }
            }
        }
    }

    /// Those of the entries that the log has, up to about `size_limit` bytes.
    async fn read(&self, wanted: Range<u64>, size_limit: u64) -> Result<Vec<log::Entry>> {
        loop {
            let located = self
                .0
                .guarded
                .lock()
                .journal
                .locate(wanted.clone(), size_limit);
            if located.extents.is_empty() {
                return Ok(located.cached);
            }
            let start = located.indexes.start;
            let folder = self.folder().clone();
            match daemon::unblock(move || folder.read_entries(located)).await {
                Err(error) if durable::is_lack_of_descriptors(&error) => {
                    tokio::time::sleep(DESCRIPTOR_PAUSE).await
                }
                // Their segment has been deleted meanwhile.
                Err(_) if self.purged_index().is_some_and(|purged| purged >= start) => {}
                outcome => return outcome,
            }
        }
    }

    fn purged_index(&self) -> Option<u64> {
        Some(self.0.guarded.lock().journal.purged()?.index)
    }

    async fn read_checkpoint(&self, index: u64) -> Result<Committed> {
        loop {
            let folder = self.folder().clone();
            match daemon::unblock(move || folder.read_checkpoint(index)).await {
                Err(error) if durable::is_lack_of_descriptors(&error) => {
                    tokio::time::sleep(DESCRIPTOR_PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Builds the state after a committed entry from the disk.
    pub async fn load_state(&self, index: u64) -> Result<Committed> {
        let Some(checkpoint) = self.checkpoint() else {
            fail!(
                Damaged,
                "entry {} has come before any checkpoint",
                index + 1
            );
        };
        let mut committed = self.read_checkpoint(checkpoint.last_entry.index).await?;
        while committed.position.last_entry.index < index {
            let next = committed.position.last_entry.index + 1;
            let entries = self.read(next..index + 1, READ_SIZE).await?;
            if entries.is_empty() {
                fail!(Damaged, "entry {next} of the journal is missing");
            }
            committed = daemon::unblock(move || {
                for entry in &entries {
                    committed.apply(entry)?;
                }
                Ok(committed)
            })
            .await?;
        }
        Ok(committed)
    }

    /// A failure costs only space, until the next checkpoint.
    pub fn remove_purged_files(&self) {
        let Some(index) = self.purged_index() else {
            return;
        };
        let folder = self.folder().clone();
        tokio::task::spawn_blocking(move || {
            // Two passes at once would each find the other's files gone.
            static REMOVING: Mutex<()> = Mutex::new(());
            let _turn = REMOVING.lock();
            if let Err(error) = folder.remove_before(index) {
                tracing::warn!("cannot delete an old part of the log: {error}");
            }
        });
    }
}

/// Starts the next segment. A lack of descriptors says nothing against the disk, so it is waited out.
fn roll(
    writer: &mut JournalWriter<LocalDisk>,
    first: u64,
    record: &JournalRecord,
) -> Result<Extent> {
    let mut has_warned = false;
    loop {
        match writer.roll(first, record) {
            Err(error) if durable::is_lack_of_descriptors(&error) => {
                if !has_warned {
                    tracing::warn!("the journal is waiting for a descriptor: {error}");
                    has_warned = true;
                }
                std::thread::sleep(DESCRIPTOR_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        Ok(entries_from(self.read(start..end, u64::MAX).await?)?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(entries_from(self.read(start..end, READ_SIZE).await?)?)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        let journal = &self.0.guarded.lock().journal;
        Ok(Convert::from_ours(journal.vote()))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let journal = &self.0.guarded.lock().journal;
        Ok(LogState {
            last_purged_log_id: Convert::from_ours(journal.purged()),
            last_log_id: Convert::from_ours(journal.last()),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change_durably(|journal| journal.set_vote(vote.into_ours()))
            .await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let append = |journal: &mut Journal| {
            for entry in entries {
                journal.append(entry_into_ours(entry));
            }
        };
        self.change(append, Waiter::Raft(flushed));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change_durably(|journal| journal.truncate_after(last.into_ours()))
            .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.guarded.lock().journal.purge(last.into_ours());
        self.remove_purged_files();
        Ok(())
    }
}
