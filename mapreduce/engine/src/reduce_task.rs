//! A reduce task: copy, sort and reduce, each a third of its progress.
//!
//! The copy phase gets this task's partition of each map's output, as sorted runs. The sort phase
//! merges only as much as it takes for one merge to hold all that is left. That last merge is never
//! written: it feeds the job's `reduce`, one key at a time.

use std::path::Path;

use sengi_spec::counters;

use crate::sort::{Merge, Run, for_each_group, narrow};
use crate::{Job, Key, Output, Result, Task, Values};

/// Gets a reducer its part of every map's output.
pub trait Shuffle {
    /// Returns the runs of each map, in the maps' order, and moves the task's position by one for
    /// each.
    fn fetch(&mut self, task: &Task, scratch: &Path) -> Result<Vec<Vec<Run>>>;

    fn maps(&self) -> u32;
}

/// The first two phases.
pub fn copy_and_sort(task: &Task, shuffle: &mut dyn Shuffle, scratch: &Path) -> Result<Merge> {
    task.begin_step(0.0, 1.0 / 3.0, shuffle.maps().into());
    let fetched = shuffle.fetch(task, scratch)?;
    let maps = fetched.len() as u64;
    let runs = fetched.concat();
    let bytes = runs.iter().map(|run| run.length).sum();
    task.count(counters::REDUCE_SHUFFLE_BYTES, bytes);
    task.count(counters::SHUFFLED_MAPS, maps);
    task.count(counters::MERGED_MAP_OUTPUTS, maps);

    task.begin_step(1.0 / 3.0, 2.0 / 3.0, 1);
    let merge = Merge::of_runs(narrow(runs, scratch, task)?)?;
    task.begin_step(2.0 / 3.0, 1.0, bytes);
    Ok(merge)
}

/// The third. It ends the merge, which may still hold a long value, since finishing the output may
/// need as much memory again.
#[inline]
pub fn reduce_groups<V: ?Sized>(
    mut merge: Merge,
    task: &Task,
    group_length: impl Fn(&[u8]) -> Option<usize>,
    mut reduce: impl FnMut(&[u8], &mut Values<V>) -> Result<()>,
) -> Result<()> {
    merge.notes_heavy_keys = true;
    let mut groups = 0;
    for_each_group(&mut merge, task, group_length, |key, values| {
        groups += 1;
        reduce(key, values)
    })?;
    if groups == 0 {
        task.count(counters::EMPTY_REDUCERS, 1);
    }
    task.count(counters::REDUCE_INPUT_GROUPS, groups);
    task.count(counters::REDUCE_INPUT_RECORDS, merge.records);
    Ok(())
}

pub fn run_reduce<J: Job>(
    mut job: J,
    task: &Task,
    shuffle: &mut dyn Shuffle,
    scratch: &Path,
) -> Result<()> {
    let merge = copy_and_sort(task, shuffle, scratch)?;
    task.describe_keys_with(J::Key::describe_encoded);
    job.start(task)?;
    let mut output = J::Output::open(task)?;
    reduce_groups(merge, task, J::Key::group_length, |key, values| {
        job.reduce(&*J::Key::decode(key)?, values, &mut output)
    })?;
    job.finish_reduce(&mut output)?;
    output.close()?;
    task.finish()
}
