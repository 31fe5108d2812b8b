//! Records in memory, sorted through an index that holds the start of each key.

use std::ops::Range;

use sengi_base::{Result, linux};

use super::prefix::prefix;
use super::run::{RunWriter, parse_record, push_record};

/// An index entry is, from the top: 16 bits of partition, 80 of key, and 32 of the record's offset.
const PREFIX_SIZE: usize = 10;
const PARTITION_SHIFT: u32 = 112;
const KEY_SHIFT: u32 = 32;
const ENTRY_SIZE: usize = size_of::<u128>();
/// Two varints of 32 bits.
const LENGTHS_SIZE: usize = 10;
/// Up to here a batch takes ordinary pages, so that a small map stays small.
const SMALL_SIZE: usize = 1 << 20;
/// How many records are loaded into the cache together.
pub const WARM_AHEAD: usize = 32;
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub struct Batch {
    data: Vec<u8>,
    index: Vec<u128>,
}

impl Batch {
    /// Reserves address space, so that nothing is ever moved. Only what is used takes memory.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut data = Vec::with_capacity(bytes);
        let mut index = Vec::with_capacity(bytes / ENTRY_SIZE);
        let later_data = data.spare_capacity_mut().get_mut(SMALL_SIZE..);
        linux::prefer_huge_pages(later_data.unwrap_or_default());
        let later_index = index
            .spare_capacity_mut()
            .get_mut(SMALL_SIZE / ENTRY_SIZE..);
        linux::prefer_huge_pages(later_index.unwrap_or_default());
        Self { data, index }
    }

    /// The most that a record adds to [`Self::size`].
    #[inline]
    pub fn cost(key: &[u8], value: &[u8]) -> usize {
        key.len() + value.len() + ENTRY_SIZE + LENGTHS_SIZE
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.data.len() + self.index.len() * ENTRY_SIZE
    }

    #[inline]
    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) {
        let key_start = prefix(key) >> (128 - 8 * PREFIX_SIZE);
        let offset = self.data.len() as u128;
        self.index
            .push(u128::from(partition) << PARTITION_SHIFT | key_start << KEY_SHIFT | offset);
        push_record(&mut self.data, key, value);
    }

    /// Sorts by partition and key. Records with equal keys stay in the order in which they came.
    pub fn sort(&mut self) {
        self.index.sort_unstable();
        // Only entries that agree in the start of the key need a look at the records.
        let key = |entry: &u128| {
            let (key, _) = record(&self.data, *entry);
            key
        };
        for tied in self
            .index
            .chunk_by_mut(|a, b| a >> KEY_SHIFT == b >> KEY_SHIFT)
        {
            if tied.len() > 1 {
                tied.sort_unstable_by(|a, b| key(a).cmp(key(b)).then(a.cmp(b)));
            }
        }
    }

    /// After sorting: each partition that has records, and their positions.
    pub fn partitions(&self) -> impl Iterator<Item = (u32, Range<usize>)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let partition = self.index.get(start)? >> PARTITION_SHIFT;
            let end = self
                .index
                .partition_point(|entry| entry >> PARTITION_SHIFT <= partition);
            let positions = start..end;
            start = end;
            Some((partition as u32, positions))
        })
    }

    #[inline]
    pub fn get(&self, position: usize) -> (&[u8], &[u8]) {
        record(&self.data, self.index[position])
    }

    /// Writes these records as they are.
    pub fn write(&self, positions: Range<usize>, writer: &mut RunWriter) -> Result<()> {
        for first in positions.clone().step_by(WARM_AHEAD) {
            let group = first..positions.end.min(first + WARM_AHEAD);
            self.warm(group.clone());
            for &entry in &self.index[group] {
                let start = offset_of(entry);
                let (_, value) =
                    parse_record(&self.data, start).expect("the index points at records");
                writer.write_encoded(&self.data[start..value.end])?;
            }
        }
        Ok(())
    }

    /// Reads a byte of each of these records. The cache misses then overlap, instead of coming one
    /// by one.
    #[inline]
    pub fn warm(&self, positions: Range<usize>) {
        let entries = &self.index[positions.start..positions.end.min(self.index.len())];
        let byte = |offset: usize| self.data.get(offset).copied().unwrap_or(0);
        let mut all = 0;
        for &entry in entries {
            all ^= byte(offset_of(entry)) ^ byte(offset_of(entry) + CACHE_LINE);
        }
        std::hint::black_box(all);
    }
}

#[inline]
fn record(data: &[u8], entry: u128) -> (&[u8], &[u8]) {
    let (key, value) = parse_record(data, offset_of(entry)).expect("the index points at records");
    (&data[key], &data[value])
}

#[inline]
fn offset_of(entry: u128) -> usize {
    entry as u32 as usize
}
