//! Reading the journal at a start: which entries the log holds, and which of them are committed.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;
use sengi_base::{Result, fail, stored};
use sengi_proto::log::{Entry, JournalRecord};

use super::entry::Committed;
use super::journal::{Extent, Journal};
use super::segment::{self, Record, Tail};

/// A log as far as it has been read.
pub struct Replay {
    /// Absent on a master that has not joined a cluster.
    pub committed: Option<Committed>,
    pub journal: Journal,
    /// The entries after the committed state. A later record may still replace them.
    undecided: VecDeque<Entry>,
    /// A record has begun past the log's end. That is no damage if a later one replaces it, since the
    /// segment before may then have been deleted.
    has_gap: bool,
}

impl Replay {
    pub fn from(checkpoint: Option<Committed>) -> Self {
        let mut journal = Journal::default();
        if let Some(checkpoint) = &checkpoint {
            journal.purge(checkpoint.position.last_entry);
            journal.note_committed(checkpoint.position.last_entry.index);
        }
        Self {
            committed: checkpoint,
            journal,
            undecided: VecDeque::new(),
            has_gap: false,
        }
    }

    pub fn read_segment(&mut self, number: u64, segment: &[u8]) -> Result<Tail> {
        segment::read(segment, |record, bytes| self.take(&record, number, bytes))
    }

    fn take(&mut self, record: &Record, segment: u64, bytes: Range<u64>) -> Result<()> {
        let body = decode(record)?;
        if let Some(vote) = body.vote {
            self.journal.set_vote(vote);
        }
        self.has_gap = record.first > self.journal.end();
        let Some(committed) = &mut self.committed else {
            self.has_gap |= !body.entries.is_empty();
            return Ok(());
        };
        if self.has_gap {
            return Ok(());
        }

        let first = record
            .first
            .max(committed.position.last_entry.index.saturating_add(1));
        while self
            .undecided
            .pop_back_if(|entry| entry.id.index >= first)
            .is_some()
        {}
        let kept = self
            .undecided
            .back()
            .map_or(committed.position.last_entry, |entry| entry.id);
        self.journal.truncate_after(Some(kept));
        for entry in body.entries {
            if entry.id.index >= first {
                self.journal.append(entry.clone());
                self.undecided.push_back(entry);
            }
        }
        self.journal.note_replayed(Extent {
            indexes: first..self.journal.end(),
            segment,
            bytes,
        });

        while let Some(entry) = self
            .undecided
            .pop_front_if(|entry| entry.id.index < body.committed_end)
        {
            committed.apply(&entry)?;
            self.journal.note_committed(entry.id.index);
        }
        Ok(())
    }

    /// After the last segment.
    pub fn check_complete(&self) -> Result<()> {
        if self.has_gap && self.committed.is_none() {
            fail!(
                Damaged,
                "it has a journal and no checkpoint; use `sengi admin restore`"
            );
        }
        if self.has_gap {
            fail!(
                Damaged,
                "entry {} of the journal is missing",
                self.journal.end()
            );
        }
        Ok(())
    }

    /// The state with every entry applied, for a master that has no other left to agree with.
    pub fn take_all_as_committed(self) -> Result<Option<Committed>> {
        let Some(mut committed) = self.committed else {
            return Ok(None);
        };
        for entry in &self.undecided {
            committed.apply(entry)?;
        }
        Ok(Some(committed))
    }
}

pub fn decode(record: &Record) -> Result<JournalRecord> {
    let body = JournalRecord::decode(record.body).map_err(stored::undecodable)?;
    for (offset, entry) in (0..).zip(&body.entries) {
        let is_in_place = record.first.checked_add(offset) == Some(entry.id.index);
        if !is_in_place || entry.id.index == u64::MAX {
            fail!(Damaged, "entry {} is out of place", entry.id.index);
        }
    }
    Ok(body)
}
