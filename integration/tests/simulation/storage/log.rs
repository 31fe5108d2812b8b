//! The log that the three masters share: the production journal and checkpoints on each one's fake
//! disk, under a model of Raft in place of openraft, which has threads and timers of its own.
//!
//! Leaders are lost with uncommitted tails, and are replaced without knowing it. Masters fall behind
//! and are sent checkpoints. Their power fails in the middle of any write.

use std::path::Path;
use std::sync::Arc;

use sengi_base::Result;
use sengi_namenode::stored::{Committed, Folder, Journal, JournalWriter, write_checkpoint};
use sengi_proto::MasterId;
use sengi_proto::log::entry::Payload;
use sengi_proto::log::{Entry, LogId, Vote};

use super::disk::{FakeDisk, ROOT};

/// What a leader sends a follower: all that the follower is not known to have committed.
pub struct Append {
    pub term: u64,
    checkpoint: Option<Vec<u8>>,
    first: u64,
    entries: Vec<Entry>,
}

/// One master's copy, in one life of its process.
pub struct Log {
    folder: Folder<FakeDisk>,
    journal: Journal,
    writer: JournalWriter<FakeDisk>,
    /// The last entry of the newest checkpoint.
    checkpoint: LogId,
}

fn folder_on(disk: &FakeDisk) -> Folder<FakeDisk> {
    Folder::new(Arc::new(disk.clone()), Path::new(ROOT).to_owned())
}

impl Log {
    pub fn format(disk: &FakeDisk, host: usize, first: &Committed) {
        folder_on(disk)
            .format(MasterId(host as u64), Some(first))
            .unwrap();
    }

    pub fn open(disk: &FakeDisk) -> (Self, Committed) {
        let folder = folder_on(disk);
        let opened = folder.open().unwrap();
        let log = Self {
            folder,
            journal: opened.journal,
            writer: opened.writer,
            checkpoint: opened.checkpoint.unwrap().last_entry,
        };
        (log, opened.committed.unwrap())
    }

    pub fn term(&self) -> u64 {
        self.journal.vote().map_or(0, |vote| vote.term)
    }

    pub fn last(&self) -> LogId {
        self.journal.last().unwrap()
    }

    pub fn entries(&self, first: u64, end: u64) -> Vec<Entry> {
        let located = self.journal.locate(first..end, u64::MAX);
        self.folder.read_entries(located).unwrap()
    }

    fn sync(&mut self) -> Result<()> {
        let (first, record) = self.journal.take_record();
        let written = self.writer.append(first, &record)?;
        self.journal.note_written(written);
        Ok(())
    }

    /// A master votes at most once in a term, so only the term has to be kept.
    pub fn enter_term(&mut self, term: u64) -> Result<()> {
        self.journal.set_vote(Vote {
            term,
            ..Vote::default()
        });
        self.sync()
    }

    /// Returns the entry's index.
    pub fn add(&mut self, payload: Option<Payload>) -> Result<u64> {
        let id = LogId {
            term: self.term(),
            index: self.journal.end(),
        };
        self.journal.append(Entry { id, payload });
        self.sync()?;
        Ok(id.index)
    }

    pub fn note_committed(&mut self, index: u64) {
        self.journal.note_committed(index);
    }

    /// For a follower that has applied the entries up to `theirs`.
    pub fn prepare_append(&self, theirs: u64) -> Append {
        let mut checkpoint = None;
        let mut first = theirs + 1;
        if theirs < self.journal.purged().unwrap().index {
            let Committed { state, position } =
                self.folder.read_checkpoint(self.checkpoint.index).unwrap();
            write_checkpoint(checkpoint.insert(Vec::new()), &state, &position).unwrap();
            first = self.checkpoint.index + 1;
        }
        Append {
            term: self.term(),
            checkpoint,
            first,
            entries: self.entries(first, u64::MAX),
        }
    }

    fn id_at(&self, index: u64) -> Option<LogId> {
        let purged = self.journal.purged().filter(|purged| purged.index == index);
        purged.or_else(|| Some(self.entries(index, index + 1).first()?.id))
    }

    /// Returns the checkpoint's state if it takes the place of the one after entry `applied`.
    pub fn install(&mut self, append: &Append, applied: u64) -> Result<Option<Committed>> {
        let Some(bytes) = append
            .checkpoint
            .as_ref()
            .filter(|_| append.first > applied + 1)
        else {
            return Ok(None);
        };
        let mut incoming = self.folder.receive_checkpoint()?;
        incoming.write(bytes)?;
        let committed = incoming.finish()?;
        let last = committed.position.last_entry;
        if self.id_at(last.index) != Some(last) {
            self.journal.truncate_after(self.id_at(applied));
            self.sync()?;
        }
        incoming.install(&committed.position)?;
        self.checkpoint = last;
        self.journal.note_committed(last.index);
        self.journal.purge(last);
        self.folder.remove_before(last.index)?;
        Ok(Some(committed))
    }

    /// Returns up to which index the log is the leader's now.
    pub fn take(&mut self, append: Append) -> Result<u64> {
        let matched = append.first - 1 + append.entries.len() as u64;
        let start = self.journal.purged().unwrap().index + 1;
        let mut has_changed = false;
        for entry in append.entries {
            let index = entry.id.index;
            if index >= start && self.id_at(index) != Some(entry.id) {
                self.journal.truncate_after(self.id_at(index - 1));
                self.journal.append(entry);
                has_changed = true;
            }
        }
        if has_changed {
            self.sync()?;
        }
        Ok(matched)
    }

    /// The state after a committed entry.
    pub fn load(&self, index: u64) -> Committed {
        let mut committed = self.folder.read_checkpoint(self.checkpoint.index).unwrap();
        for entry in self.entries(self.checkpoint.index + 1, index + 1) {
            committed.apply(&entry).unwrap();
        }
        committed
    }

    pub fn write_checkpoint(&mut self) -> Result<()> {
        self.sync()?;
        let sealed = self.writer.segment();
        let (first, record) = self.journal.take_record();
        let written = self.writer.roll(first, &record)?;
        self.journal.note_written(written);
        self.folder.build_checkpoint(sealed)?;

        let previous = self.checkpoint;
        self.checkpoint = self.folder.newest_checkpoint()?.last_entry;
        self.journal.purge(previous);
        self.folder.remove_before(previous.index)
    }
}
