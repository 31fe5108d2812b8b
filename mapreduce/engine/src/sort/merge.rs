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

use super::batch::{Batch, WARM_AHEAD};
use super::prefix::{is_whole, prefix};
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

enum Source {
    /// Its current record is the one before `positions`.
    Batch {
        batch: Arc<Batch>,
        positions: Range<usize>,
    },
    Run(RunReader),
}

impl Source {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        match self {
            Self::Run(reader) => reader.advance(),
            Self::Batch { batch, positions } => {
                if positions.start.is_multiple_of(WARM_AHEAD) {
                    batch.warm(positions.start..positions.start + WARM_AHEAD);
                }
                Ok(positions.next().is_some())
            }
        }
    }

    #[inline]
    fn key_head(&self) -> (&[u8], usize) {
        match self {
            Self::Run(reader) => reader.key_head(),
            Self::Batch { batch, positions } => {
                let (key, _) = batch.get(positions.start - 1);
                (key, key.len())
            }
        }
    }

    fn read_key(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        match self {
            Self::Run(reader) => reader.read_key(offset, part),
            Self::Batch { .. } => {
                let (key, _) = self.key_head();
                part.copy_from_slice(&key[offset..][..part.len()]);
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

/// Sorted records from several sources. It stands on the lowest that has not been passed.
pub struct Merge {
    sources: Vec<Source>,
    /// The prefix of each source's current key.
    prefixes: Vec<u128>,
    /// The source with the lowest key, then the loser at each inner node.
    tree: Vec<usize>,
    large_value: Vec<u8>,
    /// How many records, and how many of their bytes, have been passed.
    pub records: u64,
    pub bytes: u64,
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
        Self::new(vec![Source::Batch { batch, positions }])
    }

    fn new(sources: Vec<Source>) -> Result<Self> {
        let count = sources.len();
        let mut merge = Self {
            sources,
            prefixes: vec![EXHAUSTED; count.max(1)],
            tree: vec![0; count.max(1)],
            large_value: Vec::new(),
            records: 0,
            bytes: 0,
        };
        for source in 0..count {
            merge.step(source)?;
        }
        // The first tournament. Node n has the children 2n and 2n + 1, and the leaves start at
        // `count`.
        let mut winners: Vec<usize> = std::iter::repeat_n(0, count).chain(0..count).collect();
        for node in (1..count).rev() {
            let left = winners[2 * node];
            let right = winners[2 * node + 1];
            let is_left_first =
                merge.precedes((left, merge.prefixes[left]), (right, merge.prefixes[right]))?;
            let (winner, loser) = if is_left_first {
                (left, right)
            } else {
                (right, left)
            };
            winners[node] = winner;
            merge.tree[node] = loser;
        }
        merge.tree[0] = winners.get(1).copied().unwrap_or(0);
        Ok(merge)
    }

    #[inline]
    fn step(&mut self, index: usize) -> Result<()> {
        let source = &mut self.sources[index];
        self.prefixes[index] = if source.advance()? {
            let (head, _) = source.key_head();
            prefix(head)
        } else {
            EXHAUSTED
        };
        Ok(())
    }

    /// Compares two sources, each with its key's prefix. Of equal keys, the earlier source's comes
    /// first.
    #[inline]
    fn precedes(&self, (a, own): (usize, u128), (b, other): (usize, u128)) -> Result<bool> {
        // The outcome is as good as random, so `&` and `|` keep branches out of it.
        if (own == other) & !is_whole(own) & (own != EXHAUSTED) {
            return self.precedes_by_rest(a, b);
        }
        Ok((own < other) | ((own == other) & (a < b)))
    }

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
        self.prefixes[self.tree[0]] == EXHAUSTED
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        let mut winner = self.tree[0];
        self.records += 1;
        self.step(winner)?;
        let mut node = (winner + self.sources.len()) / 2;
        let mut lowest = self.prefixes[winner];
        while node > 0 {
            let rival = self.tree[node];
            let rival_prefix = self.prefixes[rival];
            let has_lost = self.precedes((rival, rival_prefix), (winner, lowest))?;
            (winner, self.tree[node]) =
                select_unpredictable(has_lost, (rival, winner), (winner, rival));
            lowest = select_unpredictable(has_lost, rival_prefix, lowest);
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }

    #[inline]
    pub fn copy_key(&mut self, key: &mut Vec<u8>) -> Result<()> {
        for buffer in [&mut *key, &mut self.large_value] {
            if buffer.capacity() > KEPT_CAPACITY {
                *buffer = Vec::new();
            }
        }
        let source = &self.sources[self.tree[0]];
        let (head, length) = source.key_head();
        key.clear();
        key.extend_from_slice(head);
        if head.len() < length {
            key.resize(length, 0);
            source.read_key(0, key)?;
        }
        Ok(())
    }

    /// Stands for the current key, if that is short.
    #[inline]
    pub fn short_key(&self) -> Option<u128> {
        let prefix = self.prefixes[self.tree[0]];
        if is_whole(prefix) { Some(prefix) } else { None }
    }

    #[inline]
    pub fn has_key(&self, key: &[u8], matching: KeyMatch) -> Result<bool> {
        let source = &self.sources[self.tree[0]];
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

    #[inline]
    pub fn value(&mut self) -> Result<&[u8]> {
        let source = &self.sources[self.tree[0]];
        let value = match source {
            Source::Run(reader) => reader.value(&mut self.large_value)?,
            Source::Batch { batch, positions } => {
                let (_, value) = batch.get(positions.start - 1);
                value
            }
        };
        let (_, key_length) = source.key_head();
        // The two lengths mostly take a byte each.
        self.bytes += (key_length + value.len() + 2) as u64;
        Ok(value)
    }

    /// Writes all that is left.
    pub fn drain_into(&mut self, writer: &mut RunWriter, task: &Task) -> Result<()> {
        let mut key = Vec::new();
        while !self.is_done() {
            self.copy_key(&mut key)?;
            writer.write(&key, self.value()?)?;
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
