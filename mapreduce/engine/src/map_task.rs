//! Running a map task.

use std::fs::File;
use std::sync::Arc;

use sengi_base::settings::{PARTITION_HASH, SORT_MB, SPILL_PERCENT};
use sengi_dfs::Internals;

use crate::emit::Sealed;
use crate::formats::Pack;
use crate::partition::HashChoice;
use crate::sort::{Front, Group, MapStore, Sorter, Spills};
use crate::value::Encode;
use crate::{Combiner, Emit, Input, Job, Key, Output, Result, Task, Values};
use sengi_spec::counters;

const LOOKUP_BATCH: usize = 256;

/// What a map reads.
pub trait Records<I: Input> {
    fn read(self, task: &Task, each: impl FnMut(I::Record<'_>) -> Result<()>) -> Result<()>;
}

impl<I: Input> Records<I> for Pack<I::Split> {
    fn read(self, task: &Task, mut each: impl FnMut(I::Record<'_>) -> Result<()>) -> Result<()> {
        let (total, mut done) = (
            self.iter().map(|(length, _)| length + 1).sum::<u64>() as f32,
            0,
        );
        let mut splits = self.into_iter();
        loop {
            let next: Vec<_> = splits.by_ref().take(LOOKUP_BATCH).collect();
            let files: Vec<String> = next
                .iter()
                .filter_map(|(_, split)| I::file_of(split).map(str::to_owned))
                .collect();
            match task.fs().cluster() {
                _ if next.is_empty() => return Ok(()),
                Ok(cluster) if files.len() > 1 => cluster.locate_ahead(files)?,
                _ => {}
            }
            for (length, split) in next {
                let before = done;
                done += length + 1;
                task.begin_step(before as f32 / total, done as f32 / total, 1);
                I::read(split, task, &mut each)?;
            }
        }
    }
}

/// Returns the sorted output, if the job has reducers.
pub fn run_map<J: Job>(
    mut job: J,
    split: impl Records<J::Input>,
    task: &Task,
    store: Arc<dyn MapStore>,
) -> Result<Option<Arc<File>>> {
    let _hash_choice = HashChoice::enter(task.setting(&PARTITION_HASH));
    task.begin_step(0.0, 1.0, 1);
    job.start(task)?;
    if task.reduces() == 0 {
        let output = J::Output::open(task)?;
        let mut direct = Direct {
            job: job.clone(),
            output,
            task,
            scratch: Vec::new(),
            records: 0,
        };
        feed(&mut job, split, task, &mut direct)?;
        task.count(counters::MAP_OUTPUT_RECORDS, direct.records);
        direct.job.finish_reduce(&mut direct.output)?;
        direct.output.close()?;
        return task.recount_outputs().map(|()| None);
    }
    let (budget, helper) = ((task.setting(&SORT_MB) as usize) << 20, job.clone());
    let combiner = helper.combiner();
    let spills = Spills::new(task.clone(), combiner.for_runs(task), store);
    let sorter = Sorter::new(spills, task.setting(&SPILL_PERCENT));
    let buffer = Buffer {
        job: &helper,
        sorter,
        reduces: task.reduces(),
        scratch: Vec::new(),
    };
    let mut collector = Collector {
        front: combiner.front(budget),
        buffer,
        task,
        budget,
        scratch: Vec::new(),
        records: 0,
        bytes: 0,
    };
    collector
        .buffer
        .sorter
        .set_budget(budget - collector.front.budget());
    feed(&mut job, split, task, &mut collector)?;
    // The front grows no more.
    collector
        .buffer
        .sorter
        .set_budget(budget.saturating_sub(collector.front.size()));
    collector.drain_front()?;
    task.count(counters::MAP_OUTPUT_RECORDS, collector.records);
    task.count(counters::MAP_OUTPUT_BYTES, collector.bytes);
    task.begin_step(1.0, 1.0, 1);
    let Collector {
        buffer: Buffer { sorter, .. },
        ..
    } = { collector };
    let output = sorter.finish()?;
    task.recount_outputs().map(|()| Some(output))
}

fn feed<J: Job>(
    job: &mut J,
    split: impl Records<J::Input>,
    task: &Task,
    out: &mut impl Emit<J::Key, J::Value>,
) -> Result<()> {
    let mut records = 0;
    split.read(task, |record| {
        records += 1;
        task.note_records_read(records);
        job.map(record, out)
    })?;
    task.count(counters::MAP_INPUT_RECORDS, records);
    job.finish_map(out)
}

/// The sort buffer, with the job's partitioner before it.
struct Buffer<'a, J> {
    job: &'a J,
    sorter: Sorter,
    reduces: u32,
    scratch: Vec<u8>,
}

impl<J: Job> Buffer<'_, J> {
    /// Returns the value's encoded size.
    #[inline]
    fn push(&mut self, key: &J::Key, encoded_key: &[u8], value: &J::Value) -> Result<usize> {
        let partition = self.job.partition(key, self.reduces);
        if partition >= self.reduces {
            return Err(format!(
                "the partitioner chose {partition}, and the reducers are 0 to {}",
                self.reduces - 1
            )
            .into());
        }
        let value = value.encode(&mut self.scratch)?;
        self.sorter.push(partition, encoded_key, value)?;
        Ok(value.len())
    }
}

struct Collector<'a, J, F> {
    front: F,
    buffer: Buffer<'a, J>,
    task: &'a Task,
    /// For the front and the buffer together.
    budget: usize,
    scratch: Vec<u8>,
    records: u64,
    bytes: u64,
}

impl<J: Job, F: Front<J::Value>> Collector<'_, J, F> {
    #[cold]
    fn drain_front(&mut self) -> Result<()> {
        let mut drained = 0;
        let taken = self.front.drain(|key, value| {
            drained += 1;
            self.buffer
                .push(&*J::Key::decode(key)?, key, value)
                .map(drop)
        })?;
        self.task.count(counters::COMBINE_INPUT_RECORDS, taken);
        self.task.count(counters::COMBINE_OUTPUT_RECORDS, drained);
        self.buffer
            .sorter
            .set_budget(self.budget - self.front.budget());
        Ok(())
    }
}

impl<J: Job, F: Front<J::Value>> Sealed for Collector<'_, J, F> {}

impl<J: Job, F: Front<J::Value>> Emit<J::Key, J::Value> for Collector<'_, J, F> {
    #[inline]
    fn emit(&mut self, key: &J::Key, value: &J::Value) -> Result<()> {
        let encoded = key.encode(&mut self.scratch);
        self.records += 1;
        if self.front.take(encoded, value) {
            self.bytes += (encoded.len() + size_of_val(value)) as u64;
            return if self.front.is_full() {
                self.drain_front()
            } else {
                Ok(())
            };
        }
        self.bytes += (encoded.len() + self.buffer.push(key, encoded, value)?) as u64;
        Ok(())
    }

    fn task(&self) -> &Task {
        self.task
    }
}

/// In a job without reducers, hands each pair to the reduce function as it comes.
struct Direct<'a, J: Job> {
    job: J,
    output: J::Output,
    task: &'a Task,
    scratch: Vec<u8>,
    records: u64,
}

impl<J: Job> Sealed for Direct<'_, J> {}

impl<J: Job> Emit<J::Key, J::Value> for Direct<'_, J> {
    #[inline]
    fn emit(&mut self, key: &J::Key, value: &J::Value) -> Result<()> {
        self.records += 1;
        let mut values = Values::new(
            Group::lone(value.encode(&mut self.scratch)?, self.task),
            self.task,
        );
        self.job.reduce(key, &mut values, &mut self.output)?;
        values.group.finish()
    }

    fn task(&self) -> &Task {
        self.task
    }
}
