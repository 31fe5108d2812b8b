//! A reduce task: copy, sort and reduce, each a third of its progress.
//!
//! The copy phase gets this task's partition of each map's output, as sorted runs. The sort phase
//! merges only as much as it takes for one merge to hold all that is left. That last merge is never
//! written: it feeds the job's `reduce`, one key at a time.

use std::path::Path;

use sengi_spec::counters;

use crate::sort::{Merge, Run, for_each_group, narrow};
use crate::{Job, Key, Output, Result, Task};

/// Gets a reducer its part of every map's output.
pub trait Shuffle {
    /// Returns the runs of each map, in the maps' order, and moves the task's position by one for
    /// each.
    fn fetch(&mut self, task: &Task, scratch: &Path) -> Result<Vec<Vec<Run>>>;

    fn maps(&self) -> u32;
}

pub fn run_reduce<J: Job>(
    mut job: J,
    task: &Task,
    shuffle: &mut dyn Shuffle,
    scratch: &Path,
) -> Result<()> {
    task.begin_step(0.0, 1.0 / 3.0, shuffle.maps().into());
    let fetched = shuffle.fetch(task, scratch)?;
    let maps = fetched.len() as u64;
    let runs = fetched.concat();
    let bytes = runs.iter().map(|run| run.length).sum();
    task.count(counters::REDUCE_SHUFFLE_BYTES, bytes);
    task.count(counters::SHUFFLED_MAPS, maps);
    task.count(counters::MERGED_MAP_OUTPUTS, maps);

    task.begin_step(1.0 / 3.0, 2.0 / 3.0, 1);
    let mut merge = Merge::of_runs(narrow(runs, scratch, task)?)?;

    task.begin_step(2.0 / 3.0, 1.0, bytes);
    job.start(task)?;
    let mut output = J::Output::open(task)?;
    let mut groups = 0;
    for_each_group(&mut merge, task, J::Key::group_length, |key, values| {
        groups += 1;
        job.reduce(&*J::Key::decode(key)?, values, &mut output)
    })?;
    if groups == 0 {
        task.count(counters::EMPTY_REDUCERS, 1);
    }
    task.count(counters::REDUCE_INPUT_GROUPS, groups);
    task.count(counters::REDUCE_INPUT_RECORDS, merge.records);
    // It may still hold a long value, and finishing may need as much memory again.
    drop(merge);
    job.finish_reduce(&mut output)?;
    output.close()?;
    task.recount_outputs()
}
