//! What the journal holds, and what is yet to be written to it. There is no I/O here.
//!
//! Changes gather while one record is being synced, and go out together as the next. A record has the
//! vote and all entries from some index on, and replaces whatever stood there before:
//!
//! ```text
//! from 7: [7, 8, 9]     the log ends at 9
//! from 10: []           only the vote has changed
//! from 8: [8']          a new leader did not have 8 and 9
//! ```
//!
//! The latest entries stay in memory. For older ones it knows where they lie, since a master that has
//! fallen behind needs them.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;
use sengi_proto::log::{Entry, JournalRecord, LogId, Vote};

/// How many bytes of entries stay in memory after they are written.
const CACHE_SIZE: usize = 1 << 20;
/// Records that follow each other are read together, up to about this many bytes.
const EXTENT_SIZE: u64 = 64 << 10;

/// A stretch of a segment that holds these entries, and maybe later ones that were dropped.
#[derive(Clone)]
pub struct Extent {
    pub indexes: Range<u64>,
    pub segment: u64,
    pub bytes: Range<u64>,
}

/// Some entries: first those on disk, and then those in memory.
pub struct Located {
    pub indexes: Range<u64>,
    pub extents: Vec<Extent>,
    pub cached: Vec<Entry>,
}

#[derive(Default)]
pub struct Journal {
    vote: Option<Vote>,
    committed_end: u64,
    /// The last entry that is no longer kept, since a checkpoint covers it.
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The last entries, with all that are not durable yet.
    cache: VecDeque<Entry>,
    cached_bytes: usize,
    extents: VecDeque<Extent>,
    /// Where the next record begins.
    unwritten: u64,
}

impl Journal {
    pub fn vote(&self) -> Option<Vote> {
        self.vote
    }

    pub fn purged(&self) -> Option<LogId> {
        self.purged
    }

    pub fn last(&self) -> Option<LogId> {
        self.last
    }

    fn start(&self) -> u64 {
        self.purged
            .map_or(0, |purged| purged.index.saturating_add(1))
    }

    /// The index of the next entry.
    pub fn end(&self) -> u64 {
        self.last.map_or(0, |last| last.index.saturating_add(1))
    }

    fn cache_start(&self) -> u64 {
        self.end() - self.cache.len() as u64
    }

    pub fn set_vote(&mut self, vote: Vote) {
        self.vote = Some(vote);
    }

    /// It goes out with the next record, and spares the next start a wait for the other masters.
    pub fn note_committed(&mut self, index: u64) {
        self.committed_end = self.committed_end.max(index.saturating_add(1));
    }

    pub fn append(&mut self, entry: Entry) {
        assert_eq!(entry.id.index, self.end(), "the log has no holes");
        self.last = Some(entry.id);
        self.cached_bytes += weight(&entry);
        self.cache.push_back(entry);
    }

    /// Drops the entries after this one.
    pub fn truncate_after(&mut self, last: Option<LogId>) {
        let last = [last, self.purged]
            .into_iter()
            .flatten()
            .max_by_key(|id| id.index);
        let end = last.map_or(0, |last| last.index.saturating_add(1));
        if end >= self.end() {
            return;
        }
        while let Some(entry) = self.cache.pop_back_if(|entry| entry.id.index >= end) {
            self.cached_bytes -= weight(&entry);
        }
        self.last = last;
        self.unwritten = self.unwritten.min(end);
    }

    /// Drops the entries up to this one, which may lie past the end. A durable checkpoint covers it.
    pub fn purge(&mut self, last: LogId) {
        if last.index < self.start() {
            return;
        }
        self.purged = Some(last);
        if self.end() <= last.index {
            self.last = Some(last);
        }
        let start = self.start();
        while let Some(entry) = self.cache.pop_front_if(|entry| entry.id.index < start) {
            self.cached_bytes -= weight(&entry);
        }
        self.extents.retain(|extent| extent.indexes.end > start);
        self.unwritten = self.unwritten.max(start);
    }

    /// The next record, with the index at which it begins. [`Self::note_written`] must follow.
    pub fn take_record(&mut self) -> (u64, JournalRecord) {
        let first = self.unwritten;
        let skipped = (first - self.cache_start()) as usize;
        let record = JournalRecord {
            vote: self.vote,
            committed_end: self.committed_end,
            entries: self.cache.range(skipped..).cloned().collect(),
        };
        self.unwritten = self.end();
        (first, record)
    }

    /// Takes in where a record lies, once it is durable.
    pub fn note_written(&mut self, written: Extent) {
        let Range { start, end } = written.indexes;
        while self
            .extents
            .pop_back_if(|last| last.indexes.start >= start)
            .is_some()
        {}
        match self.extents.back_mut() {
            Some(last) if last.can_grow_by(&written) => {
                last.indexes.end = end;
                last.bytes.end = written.bytes.end;
            }
            Some(last) => {
                last.indexes.end = last.indexes.end.min(start);
                self.extents.push_back(written);
            }
            None => self.extents.push_back(written),
        }

        let durable_end = end.min(self.unwritten);
        while self.cached_bytes > CACHE_SIZE
            && let Some(entry) = self
                .cache
                .pop_front_if(|entry| entry.id.index < durable_end)
        {
            self.cached_bytes -= weight(&entry);
        }
    }

    /// Takes in a record that is being replayed, after its entries have been appended.
    pub fn note_replayed(&mut self, written: Extent) {
        self.unwritten = self.end();
        self.note_written(written);
    }

    /// Finds those of the entries that the log has. It stops after about `size_limit` bytes, but not
    /// before the first.
    pub fn locate(&self, wanted: Range<u64>, size_limit: u64) -> Located {
        let start = wanted.start.max(self.start());
        let end = wanted.end.min(self.end());
        let mut located = Located {
            indexes: start..start,
            extents: Vec::new(),
            cached: Vec::new(),
        };
        let mut size = 0;
        let disk_end = end.min(self.cache_start());
        let first = self
            .extents
            .partition_point(|extent| extent.indexes.end <= start);
        for extent in self.extents.range(first..) {
            if located.indexes.end >= disk_end || size >= size_limit {
                break;
            }
            let mut extent = extent.clone();
            extent.indexes = located.indexes.end..extent.indexes.end.min(disk_end);
            size += extent.bytes.end - extent.bytes.start;
            located.indexes.end = extent.indexes.end;
            located.extents.push(extent);
        }
        while (self.cache_start()..end).contains(&located.indexes.end) && size < size_limit {
            let entry = &self.cache[(located.indexes.end - self.cache_start()) as usize];
            size += weight(entry) as u64;
            located.indexes.end += 1;
            located.cached.push(entry.clone());
        }
        located
    }
}

impl Extent {
    fn can_grow_by(&self, next: &Self) -> bool {
        self.segment == next.segment
            && self.bytes.end == next.bytes.start
            && self.indexes.end == next.indexes.start
            && self.bytes.end - self.bytes.start < EXTENT_SIZE
    }
}

fn weight(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.encoded_len()
}
