//! A map's output: the one file that reducers fetch from.
//!
//! It starts with an index, in which each partition has two entries. An entry is a run's start and
//! length in eight bytes each, and its checksum in four, all little-endian. One run is used, unless
//! two spills were left for the reducer, whose merge takes them at no further cost.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use sengi_base::{Result, error};

use super::run::Run;

pub const RUNS_PER_PARTITION: usize = 2;
const ENTRY_SIZE: usize = 20;
const PARTITION_SIZE: usize = RUNS_PER_PARTITION * ENTRY_SIZE;

/// Where a map's sorted output is kept: in a TaskTracker's folder, or by a local run.
pub trait MapStore: Send + Sync {
    fn scratch(&self) -> &Path;

    /// A file that may become the map's output, in the place of any before it. Its rough size is
    /// given if it will.
    fn create(&self, size: Option<u64>) -> Result<File>;

    /// Whether reducers expect the output to be compressed.
    fn compresses(&self) -> bool;
}

pub fn index_size(reduces: u32) -> usize {
    reduces as usize * PARTITION_SIZE
}

pub struct PartitionRun {
    pub partition: u32,
    pub run: Run,
}

/// Sorts the runs by partition, and returns those of each together, in the order that they had.
pub fn by_partition(runs: &mut [PartitionRun]) -> impl Iterator<Item = &[PartitionRun]> {
    runs.sort_by_key(|listed| listed.partition);
    runs.chunk_by(|a, b| a.partition == b.partition)
}

pub fn encode_index(reduces: u32, runs: &mut [PartitionRun]) -> Vec<u8> {
    let size = index_size(reduces);
    let mut index = encode_entry(size as u64, 0, 0).repeat(size / ENTRY_SIZE);
    for same in by_partition(runs) {
        for (place, PartitionRun { partition, run }) in same.iter().enumerate() {
            let offset = *partition as usize * PARTITION_SIZE + place * ENTRY_SIZE;
            let entry = encode_entry(run.start, run.length, run.checksum);
            index[offset..][..ENTRY_SIZE].copy_from_slice(&entry);
        }
    }
    index
}

fn encode_entry(start: u64, length: u64, checksum: u32) -> Vec<u8> {
    [
        &start.to_le_bytes()[..],
        &length.to_le_bytes(),
        &checksum.to_le_bytes(),
    ]
    .concat()
}

/// Finds the runs that are not empty in one reducer's part of the map's output that starts at
/// `base`.
pub fn locate_partition(file: Arc<File>, base: u64, partition: u32) -> Result<Vec<Run>> {
    let mut entries = [0; PARTITION_SIZE];
    let offset = base + u64::from(partition) * PARTITION_SIZE as u64;
    file.read_exact_at(&mut entries, offset)?;
    let file_length = file.metadata()?.len();
    let mut runs = Vec::new();
    for entry in entries.chunks(ENTRY_SIZE) {
        let run = decode_entry(entry, &file, base, file_length)
            .ok_or_else(|| error!(Damaged, "the index of the map's output is damaged"))?;
        if run.length > 0 {
            runs.push(run);
        }
    }
    Ok(runs)
}

fn decode_entry(entry: &[u8], file: &Arc<File>, base: u64, file_length: u64) -> Option<Run> {
    let (start, rest) = entry.split_first_chunk()?;
    let (length, checksum) = rest.split_first_chunk()?;
    let start = u64::from_le_bytes(*start).checked_add(base)?;
    let length = u64::from_le_bytes(*length);
    let checksum = u32::from_le_bytes(*checksum.first_chunk()?);
    // Even an empty run starts after the index, so an entry of zeros is not taken for one.
    let is_sound =
        start > base && start.checked_add(length)? <= file_length && (length > 0 || checksum == 0);
    if !is_sound {
        return None;
    }
    Some(Run {
        file: file.clone(),
        start,
        length,
        checksum,
    })
}
