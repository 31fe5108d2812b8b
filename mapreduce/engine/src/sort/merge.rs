//! Merging sorted sources with a tree of losers: one comparison for each level, mostly of integers.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sengi_base::{Context, Result};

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
                let key = batch.get(positions.start - 1).0;
                (key, key.len())
            }
        }
    }

    fn read_key(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        match self {
            Self::Run(reader) => reader.read_key(offset, part),
            Self::Batch { .. } => {
                part.copy_from_slice(&self.key_head().0[offset..][..part.len()]);
                Ok(())
            }
        }
    }

    /// Compares its key, piece by piece and as far as both go, with one of `length` bytes that `read_other` supplies.
    #[cold]
    fn compare_from_disk(
        &self,
        length: usize,
        read_other: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Ordering> {
        let (own_length, mut own, mut other) = (self.key_head().1, [0; 16 << 10], [0; 16 << 10]);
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

pub struct Merge {
    sources: Vec<Source>,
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
        let (prefixes, tree) = (vec![EXHAUSTED; count.max(1)], vec![0; count.max(1)]);
        let mut merge = Self {
            sources,
            prefixes,
            tree,
            large_value: Vec::new(),
            records: 0,
            bytes: 0,
        };
        (0..count).try_for_each(|source| merge.step(source))?;
        let mut winners: Vec<usize> = std::iter::repeat_n(0, count).chain(0..count).collect();
        for node in (1..count).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            let is_left_first =
                merge.precedes((left, merge.prefixes[left]), (right, merge.prefixes[right]))?;
            (winners[node], merge.tree[node]) = if is_left_first {
                (left, right)
            } else {
                (right, left)
            };
        }
        merge.tree[0] = winners.get(1).copied().unwrap_or(0);
        Ok(merge)
    }

    #[inline]
    fn step(&mut self, index: usize) -> Result<()> {
        let source = &mut self.sources[index];
        self.prefixes[index] = if source.advance()? {
            prefix(source.key_head().0)
        } else {
            EXHAUSTED
        };
        Ok(())
    }

    /// Compares two sources, each with its key's prefix. Of equal keys, the earlier source's comes first.
    #[inline]
    fn precedes(&self, (a, own): (usize, u128), (b, other): (usize, u128)) -> Result<bool> {
        if (own == other) & !is_whole(own) & (own != EXHAUSTED) {
            return self.precedes_by_rest(a, b);
        }
        Ok((own < other) | ((own == other) & (a < b)))
    }

    fn precedes_by_rest(&self, a: usize, b: usize) -> Result<bool> {
        let ((head, length), (other_head, other_length)) =
            (self.sources[a].key_head(), self.sources[b].key_head());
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
        let (mut node, mut lowest) = ((winner + self.sources.len()) / 2, self.prefixes[winner]);
        while node > 0 {
            let rival = self.tree[node];
            let rivals = self.prefixes[rival];
            let has_lost = self.precedes((rival, rivals), (winner, lowest))?;
            (winner, self.tree[node]) =
                select_unpredictable(has_lost, (rival, winner), (winner, rival));
            (node, lowest) = (node / 2, select_unpredictable(has_lost, rivals, lowest));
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
        Some(self.prefixes[self.tree[0]]).filter(|&prefix| is_whole(prefix))
    }

    #[inline]
    pub fn has_key(&self, key: &[u8], is_prefix: bool) -> Result<bool> {
        let source = &self.sources[self.tree[0]];
        let (head, length) = source.key_head();
        let is_long_enough = length == key.len() || (is_prefix && length > key.len());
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
            Source::Batch { batch, positions } => batch.get(positions.start - 1).1,
        };
        self.bytes += (source.key_head().1 + value.len() + 2) as u64;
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
    (task.setting(&sengi_base::settings::SORT_FACTOR) as usize).min(WIDEST_MERGE)
}

pub fn scratch_file(folder: &Path) -> Result<std::fs::File> {
    tempfile::tempfile_in(folder).context(folder.display())
}

/// Merges the smallest runs until one merge can take all that are left.
pub fn narrow(mut runs: Vec<Run>, scratch: &Path, task: &Task) -> Result<Vec<Run>> {
    let width = merge_width(task);
    while runs.len() > width {
        // One file for each pass, so that the space of the pass before is freed.
        let (mut writer, mut merged) = (RunWriter::new(scratch_file(scratch)?, 0), Vec::new());
        runs.sort_by_key(|run| std::cmp::Reverse(run.length));
        while runs.len() > 1 && runs.len() + merged.len() > width {
            let count = (runs.len() + merged.len() - width + 1)
                .min(width)
                .min(runs.len());
            Merge::of_runs(runs.split_off(runs.len() - count))?.drain_into(&mut writer, task)?;
            merged.push(writer.end_run());
        }
        writer.flush()?;
        task.count(sengi_spec::counters::SPILLED_RECORDS, writer.records);
        runs.append(&mut merged);
    }
    Ok(runs)
}
