//! A map's sorted output on disk: spills, and their merge into the one file that reducers fetch from.
//!
//! That file starts with an index, which gives the start, length and checksum of each partition's runs. There is one
//! run, unless two spills were left for the reducer, whose merge takes them at no further cost.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use sengi_base::{Context, Result, error};

use super::batch::Batch;
use super::merge::{Merge, merge_width, narrow, scratch_file};
use super::run::{Run, RunWriter};
use crate::Task;
use sengi_spec::counters;

const INDEX_ENTRY_SIZE: usize = 20;
const RUNS_PER_PARTITION: usize = 2;
const PARTITION_SIZE: usize = RUNS_PER_PARTITION * INDEX_ENTRY_SIZE;
/// Spills are merged early when their runs, which are listed in memory, are this many.
const LISTED_RUNS_LIMIT: usize = 100_000;

type Combining = dyn FnMut(&mut Merge, &mut RunWriter) -> crate::Result<()> + Send;

/// Combines one partition's sorted records.
pub struct RunCombiner {
    combine: Box<Combining>,
    /// Whether it runs again when spills are merged.
    pub merges: bool,
}

impl RunCombiner {
    pub fn new(
        combine: impl FnMut(&mut Merge, &mut RunWriter) -> crate::Result<()> + Send + 'static,
    ) -> Self {
        Self {
            combine: Box::new(combine),
            merges: true,
        }
    }
}

/// Where a map's sorted output is kept: in a TaskTracker's folder, or by a local run.
pub trait MapStore: Send + Sync {
    fn scratch(&self) -> &Path;

    /// A file that may become the map's output, in the place of any before it. Its rough size is given if it will.
    fn create(&self, size: Option<u64>) -> Result<File>;

    /// Whether reducers expect the output to be compressed.
    fn compresses(&self) -> bool;
}

/// Finds the runs that are not empty in one reducer's part of the map's output that starts at `base`.
pub fn locate_partition(file: Arc<File>, base: u64, partition: u32) -> Result<Vec<Run>> {
    let mut entries = [0; PARTITION_SIZE];
    file.read_exact_at(
        &mut entries,
        base + u64::from(partition) * PARTITION_SIZE as u64,
    )?;
    let file_length = file.metadata()?.len();
    let parse = |entry: &[u8]| {
        let (start, rest) = entry.split_first_chunk()?;
        let (length, checksum) = rest.split_first_chunk()?;
        let (start, length) = (
            u64::from_le_bytes(*start).checked_add(base)?,
            u64::from_le_bytes(*length),
        );
        let checksum = u32::from_le_bytes(*checksum.first_chunk()?);
        // Even an empty run starts after the index, so an entry of zeros is not taken for one.
        let is_sound = start > base
            && start.checked_add(length)? <= file_length
            && (length > 0 || checksum == 0);
        is_sound.then(|| Run {
            file: file.clone(),
            start,
            length,
            checksum,
        })
    };
    let runs: Option<Vec<Run>> = entries.chunks(INDEX_ENTRY_SIZE).map(parse).collect();
    let runs = runs.ok_or_else(|| error!(Damaged, "the index of the map's output is damaged"))?;
    Ok(runs.into_iter().filter(|run| run.length > 0).collect())
}

/// Spills of about one size, in one file. When there are enough, they merge into one spill of the next level.
struct Level {
    writer: RunWriter,
    spills: usize,
    runs: Vec<(u32, Run)>,
}

impl Level {
    fn new(writer: RunWriter) -> Self {
        Self {
            writer,
            spills: 0,
            runs: Vec::new(),
        }
    }
}

pub struct Spills {
    task: Task,
    combiner: Option<RunCombiner>,
    store: Arc<dyn MapStore>,
    /// The first level is written where the output belongs, so that a lone spill is never copied.
    levels: Vec<Level>,
}

impl Spills {
    pub fn new(task: Task, combiner: Option<RunCombiner>, store: Arc<dyn MapStore>) -> Self {
        Self {
            task,
            combiner,
            store,
            levels: Vec::new(),
        }
    }

    fn index_size(&self) -> usize {
        self.task.reduces() as usize * PARTITION_SIZE
    }

    fn new_output(&self, size: Option<u64>) -> Result<Level> {
        Ok(Level::new(RunWriter::new(
            self.store.create(size)?,
            self.index_size() as u64,
        )))
    }

    fn take_first_level(&mut self, size: Option<u64>) -> Result<Level> {
        if self.levels.is_empty() {
            self.new_output(size)
        } else {
            Ok(self.levels.remove(0))
        }
    }

    pub fn spill(&mut self, mut batch: Batch, is_last: bool) -> Result<()> {
        self.task.check_not_stopped()?;
        batch.sort();
        let mut level = self.take_first_level(is_last.then_some(batch.size() as u64))?;
        let batch = Arc::new(batch);
        for (partition, positions) in batch.partitions() {
            if self.combiner.is_some() {
                self.write_run(
                    partition,
                    Merge::of_batch(batch.clone(), positions)?,
                    &mut level,
                    false,
                )?;
            } else {
                self.task
                    .count(counters::SPILLED_RECORDS, positions.len() as u64);
                batch.write(positions, &mut level.writer)?;
                level.runs.push((partition, level.writer.end_run()));
                self.task.keep_alive();
            }
        }
        drop(batch);
        self.levels.insert(0, level);
        self.end_spill(0)
    }

    /// Writes a record that is too large for the buffer as a spill of its own.
    pub fn spill_one(&mut self, partition: u32, key: &[u8], value: &[u8]) -> Result<()> {
        let level = self.take_first_level(None)?;
        self.levels.insert(0, level);
        let level = &mut self.levels[0];
        level.writer.write(key, value)?;
        level.runs.push((partition, level.writer.end_run()));
        level.spills += 1;
        self.task.count(counters::SPILLED_RECORDS, 1);
        // No merge starts here, since the record is still in memory and a merge might load another like it.
        level.writer.flush()
    }

    fn write_run(
        &mut self,
        partition: u32,
        mut merge: Merge,
        level: &mut Level,
        is_merging: bool,
    ) -> Result<()> {
        let written_before = level.writer.records;
        let mut combiner = self
            .combiner
            .as_mut()
            .filter(|combiner| combiner.merges || !is_merging);
        match &mut combiner {
            Some(combiner) => (combiner.combine)(&mut merge, &mut level.writer)?,
            None => merge.drain_into(&mut level.writer, &self.task)?,
        }
        let written = level.writer.records - written_before;
        if combiner.is_some() {
            self.task
                .count(counters::COMBINE_INPUT_RECORDS, merge.records);
            self.task.count(counters::COMBINE_OUTPUT_RECORDS, written);
        }
        self.task.count(counters::SPILLED_RECORDS, written);
        level.runs.push((partition, level.writer.end_run()));
        Ok(())
    }

    fn end_spill(&mut self, depth: usize) -> Result<()> {
        let level = &mut self.levels[depth];
        level.writer.flush()?;
        level.spills += 1;
        if level.spills < merge_width(&self.task)
            && (level.runs.len() < LISTED_RUNS_LIMIT || level.spills < 2)
        {
            return Ok(());
        }
        let empty = || {
            Ok::<_, sengi_base::Error>(Level::new(RunWriter::new(
                scratch_file(self.store.scratch())?,
                0,
            )))
        };
        let replacement = if depth == 0 {
            self.new_output(None)?
        } else {
            empty()?
        };
        let mut next = if depth + 1 < self.levels.len() {
            self.levels.remove(depth + 1)
        } else {
            empty()?
        };
        let full = std::mem::replace(&mut self.levels[depth], replacement);
        self.merge_into(full.runs, &mut next)?;
        self.levels.insert(depth + 1, next);
        self.end_spill(depth + 1)
    }

    fn merge_into(&mut self, mut runs: Vec<(u32, Run)>, level: &mut Level) -> Result<()> {
        runs.sort_by_key(|(partition, _)| *partition);
        for same in runs.chunk_by(|a, b| a.0 == b.0) {
            let narrowed = narrow(
                same.iter().map(|(_, run)| run.clone()).collect(),
                self.store.scratch(),
                &self.task,
            )?;
            self.write_run(same[0].0, Merge::of_runs(narrowed)?, level, true)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Arc<File>> {
        let combines = self
            .combiner
            .as_ref()
            .is_some_and(|combiner| combiner.merges);
        let unmerged_limit = if combines { 1 } else { RUNS_PER_PARTITION };
        let mut output = if self.levels.len() <= 1
            && self
                .levels
                .iter()
                .all(|level| level.spills <= unmerged_limit)
        {
            self.take_first_level(Some(0))?
        } else {
            let runs: Vec<_> = std::mem::take(&mut self.levels)
                .into_iter()
                .rev()
                .flat_map(|level| level.runs)
                .collect();
            let mut output = self.new_output(Some(runs.iter().map(|(_, run)| run.length).sum()))?;
            self.merge_into(runs, &mut output)?;
            output
        };
        output.writer.flush()?;
        let mut file = output.writer.file().clone();
        if self.store.compresses() {
            file = Arc::new(self.store.create(None)?);
            (&*file).seek(SeekFrom::Start(self.index_size() as u64))?;
            output
                .runs
                .iter_mut()
                .try_for_each(|(_, run)| run.compress_into(&file, &self.task))?;
        }
        let entry = |start: u64, length: u64, checksum: u32| {
            [
                &start.to_le_bytes()[..],
                &length.to_le_bytes(),
                &checksum.to_le_bytes(),
            ]
            .concat()
        };
        let mut index =
            entry(self.index_size() as u64, 0, 0).repeat(self.index_size() / INDEX_ENTRY_SIZE);
        output.runs.sort_by_key(|(partition, _)| *partition);
        for (place, (partition, run)) in output
            .runs
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|same| same.iter().enumerate())
        {
            index[*partition as usize * PARTITION_SIZE + place * INDEX_ENTRY_SIZE..]
                [..INDEX_ENTRY_SIZE]
                .copy_from_slice(&entry(run.start, run.length, run.checksum));
        }
        self.task.count(
            counters::MAP_OUTPUT_MATERIALIZED_BYTES,
            output.runs.iter().map(|(_, run)| run.length).sum(),
        );
        file.write_all_at(&index, 0)
            .context("the task's local disk")?;
        Ok(file)
    }
}
