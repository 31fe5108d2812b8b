//! Merging sorted sources with a tree of losers: one comparison for each level, mostly of integers.
//!
//! The sources are the leaves of a tournament. Each inner node holds the source that lost there,
//! and the winner of it all has the lowest key. When the winner moves to its next record, it plays
//! again only on the way from its leaf to the root. Keys are compared by their
//! [prefixes](super::prefix), and in full only if those tie.

use std::cmp::{Ordering, Reverse};
use std::fs::File;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sengi_base::settings::SORT_FACTOR;
use sengi_base::{Context, Result};
use sengi_spec::counters;

use super::batch::{Batch, BatchReader};
use super::prefix::{WHOLE_LIMIT, is_whole, unpack};
use super::run::{Run, RunReader, RunWriter};
use crate::Task;

/// However high `io.sort.factor` is, the readers' buffers stay within 32 MiB.
const WIDEST_MERGE: usize = 200;
/// Higher than any key's prefix.
const EXHAUSTED: u128 = u128::MAX;
/// A buffer that has grown past this for one record is not kept for the next.
const KEPT_CAPACITY: usize = 1 << 20;

/// Which keys count as the one that is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyMatch {
    Whole,
    /// All that start with it.
    Prefix,
}

/// Room for a key that is needed after the merge has moved on.
#[derive(Default)]
pub struct KeyCopy {
    short: [u8; WHOLE_LIMIT + 1],
    long: Vec<u8>,
}

enum Source {
    Batch(BatchReader),
    Run(RunReader),
}

impl Source {
    /// Moves to the next record, and returns its key's prefix.
    #[inline(always)]
    fn advance(&mut self) -> Result<u128> {
        let prefix = match self {
            Self::Run(reader) => reader.advance()?,
            Self::Batch(reader) => reader.advance(),
        };
        Ok(prefix.unwrap_or(EXHAUSTED))
    }

    #[inline]
    fn key_head(&self) -> (&[u8], usize) {
        match self {
            Self::Run(reader) => reader.key_head(),
            Self::Batch(reader) => (reader.key(), reader.key().len()),
        }
    }

    fn read_key(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        match self {
            Self::Run(reader) => reader.read_key(offset, part),
            Self::Batch(reader) => {
                part.copy_from_slice(&reader.key()[offset..][..part.len()]);
                Ok(())
            }
        }
    }

    /// Compares its key, piece by piece and as far as both go, with one of `length` bytes that
    /// `read_other` supplies.
    #[cold]
    fn compare_from_disk(
        &self,
        length: usize,
        read_other: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Ordering> {
        let (_, own_length) = self.key_head();
        let mut own = [0; 16 << 10];
        let mut other = [0; 16 << 10];
        let common = own_length.min(length);
        for offset in (0..common).step_by(own.len()) {
            let size = own.len().min(common - offset);
            self.read_key(offset, &mut own[..size])?;
            read_other(offset, &mut other[..size])?;
            if own[..size] != other[..size] {
                return Ok(own[..size].cmp(&other[..size]));
            }
        }
        Ok(Ordering::Equal)
    }
}

/// A source in the tournament, with the prefix of its current key.
#[derive(Clone, Copy)]
struct Player {
    prefix: u128,
    source: usize,
}

const NOBODY: Player = Player {
    prefix: EXHAUSTED,
    source: 0,
};

/// Sorted records from several sources. It stands on the lowest that has not been passed.
pub struct Merge {
    sources: Vec<Source>,
    /// The source with the lowest key.
    winner: Player,
    /// Node n has the children 2n and 2n + 1. The root is 1, and the leaves follow the inner nodes.
    losers: Vec<Player>,
    large_value: Vec<u8>,
    /// How many records, and how many of their bytes, have been passed.
    pub records: u64,
    pub bytes: u64,
    /// Whether the task is told which keys have the most records.
    pub notes_heavy_keys: bool,
}

impl Merge {
    pub fn of_runs(runs: Vec<Run>) -> Result<Self> {
        Self::new(
            runs.into_iter()
                .map(|run| Source::Run(RunReader::new(run)))
                .collect(),
        )
    }

    pub fn of_batch(batch: Arc<Batch>, positions: Range<usize>) -> Result<Self> {
        Self::new(vec![Source::Batch(BatchReader::new(batch, positions))])
    }

    /// Plays the first tournament.
    fn new(mut sources: Vec<Source>) -> Result<Self> {
        let count = sources.len();
        let mut winners = vec![NOBODY; count];
        for (source, reader) in sources.iter_mut().enumerate() {
            let prefix = reader.advance()?;
            winners.push(Player { prefix, source });
        }
        let mut merge = Self {
            sources,
            winner: NOBODY,
            losers: vec![NOBODY; count],
            large_value: Vec::new(),
            records: 0,
            bytes: 0,
            notes_heavy_keys: false,
        };
        for node in (1..count).rev() {
            let left = winners[2 * node];
            let right = winners[2 * node + 1];
            (winners[node], merge.losers[node]) = if merge.precedes(left, right)? {
                (left, right)
            } else {
                (right, left)
            };
        }
        merge.winner = winners.get(1).copied().unwrap_or(NOBODY);
        Ok(merge)
    }

    /// Of equal keys, the earlier source's comes first.
    #[inline(always)]
    fn precedes(&self, a: Player, b: Player) -> Result<bool> {
        if !is_whole(a.prefix) && a.prefix == b.prefix && a.prefix != EXHAUSTED {
            return self.precedes_by_rest(a.source, b.source);
        }
        // The outcome is as good as random, so it is worked out without a branch.
        let (_, is_first) = a.prefix.borrowing_sub(b.prefix, a.source < b.source);
        Ok(is_first)
    }

    #[inline(never)]
    fn precedes_by_rest(&self, a: usize, b: usize) -> Result<bool> {
        let (head, length) = self.sources[a].key_head();
        let (other_head, other_length) = self.sources[b].key_head();
        let order = if head.len() == length && other_head.len() == other_length {
            head.cmp(other_head)
        } else {
            let read_other = |offset, part: &mut [u8]| self.sources[b].read_key(offset, part);
            self.sources[a]
                .compare_from_disk(other_length, read_other)?
                .then(length.cmp(&other_length))
        };
        Ok(order.then(a.cmp(&b)).is_lt())
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.winner.prefix == EXHAUSTED
    }

    pub fn advance(&mut self) -> Result<()> {
        let source = self.winner.source;
        let prefix = self.sources[source].advance()?;
        let mut winner = Player { prefix, source };
        let mut node = (source + self.sources.len()) / 2;
        while node > 0 {
            let rival = self.losers[node];
            let has_lost = self.precedes(rival, winner)?;
            // Field by field, since a whole player would be chosen by way of memory.
            let choose = |a: Player, b: Player| Player {
                prefix: select_unpredictable(has_lost, a.prefix, b.prefix),
                source: select_unpredictable(has_lost, a.source, b.source),
            };
            self.losers[node] = choose(winner, rival);
            winner = choose(rival, winner);
            node /= 2;
        }
        self.winner = winner;
        self.records += 1;
        Ok(())
    }

    /// Returns a copy of the current key, which is made in `copy`.
    #[inline]
    pub fn key<'a>(&mut self, copy: &'a mut KeyCopy) -> Result<&'a [u8]> {
        if self.large_value.capacity() > KEPT_CAPACITY {
            self.large_value = Vec::new();
        }
        if copy.long.capacity() > KEPT_CAPACITY {
            copy.long = Vec::new();
        }
        if let Some(prefix) = self.short_key() {
            copy.short = prefix.to_be_bytes();
            return Ok(unpack(&copy.short));
        }
        let source = &self.sources[self.winner.source];
        let (_, length) = source.key_head();
        copy.long.resize(length, 0);
        source.read_key(0, &mut copy.long)?;
        Ok(&copy.long)
    }

    /// Stands for the current key, if that is short.
    #[inline]
    pub fn short_key(&self) -> Option<u128> {
        let prefix = self.winner.prefix;
        if is_whole(prefix) { Some(prefix) } else { None }
    }

    #[inline]
    pub fn has_key(&self, key: &[u8], matching: KeyMatch) -> Result<bool> {
        let source = &self.sources[self.winner.source];
        let (head, length) = source.key_head();
        let is_long_enough =
            length == key.len() || (matching == KeyMatch::Prefix && length > key.len());
        if head.len() >= key.len() || !is_long_enough {
            return Ok(is_long_enough && head[..key.len()] == *key);
        }
        let read_key = |offset: usize, part: &mut [u8]| {
            part.copy_from_slice(&key[offset..][..part.len()]);
            Ok(())
        };
        Ok(source.compare_from_disk(key.len(), read_key)?.is_eq())
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<&[u8]> {
        let source = &self.sources[self.winner.source];
        let value = match source {
            Source::Run(reader) => reader.value(&mut self.large_value)?,
            Source::Batch(reader) => reader.value(),
        };
        let (_, key_length) = source.key_head();
        // The two lengths mostly take a byte each.
        self.bytes += (key_length + value.len() + 2) as u64;
        Ok(value)
    }

    /// Writes all that is left.
    pub fn drain_into(&mut self, writer: &mut RunWriter, task: &Task) -> Result<()> {
        let mut copy = KeyCopy::default();
        while !self.is_done() {
            let key = self.key(&mut copy)?;
            writer.write(key, self.value()?)?;
            self.advance()?;
            if self.records.is_multiple_of(4096) {
                task.keep_alive();
            }
        }
        Ok(())
    }
}

pub fn merge_width(task: &Task) -> usize {
    (task.setting(&SORT_FACTOR) as usize).min(WIDEST_MERGE)
}

pub fn scratch_file(folder: &Path) -> Result<File> {
    tempfile::tempfile_in(folder).context(folder.display())
}

/// Merges the smallest runs until one merge can take all that are left.
pub fn narrow(mut runs: Vec<Run>, scratch: &Path, task: &Task) -> Result<Vec<Run>> {
    let width = merge_width(task);
    while runs.len() > width {
        // One file for each pass, so that the space of the pass before is freed.
        let mut writer = RunWriter::new(scratch_file(scratch)?, 0);
        let mut merged = Vec::new();
        runs.sort_by_key(|run| Reverse(run.length));
        while runs.len() > 1 && runs.len() + merged.len() > width {
            let excess = runs.len() + merged.len() - width;
            let count = (excess + 1).min(width).min(runs.len());
            let smallest = runs.split_off(runs.len() - count);
            Merge::of_runs(smallest)?.drain_into(&mut writer, task)?;
            merged.push(writer.end_run());
        }
        writer.flush()?;
        task.count(counters::SPILLED_RECORDS, writer.records);
        runs.append(&mut merged);
    }
    Ok(runs)
}
