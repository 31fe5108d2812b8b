//! One job of a plan: its splits, and what its tasks run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use sengi_base::settings::{BLOCK_SIZE, COMBINE_INPUT, Configure, REDUCES, SPLIT_MAX};
use sengi_base::text;
use sengi_dfs::base_name;
use serde::{Deserialize, Serialize};

use super::call::{Call, Context, Label, Splits, run_chain};
use super::node::{Cuts, Source};
use super::stored::{decode, encode};
use crate::driver::TEMPORARY_PREFIX;
use crate::formats::{self, Pack};
use crate::reduce_task::{Shuffle, copy_and_sort};
use crate::sort::MapStore;
use crate::stage::{Loader, RawSplit, Stage, Tasks};
use crate::{Planner, Result, Settings, Split, Task};

pub const STAGE_NAME: &str = "sengi.collections";

/// Small files are packed into one map up to an eighth of their source, or this much if that is more.
const SMALL_PACK: u64 = 4 << 20;
/// Unless the settings say otherwise, a shuffle has a reducer for each so many bytes that its maps read.
/// It has at least two, unless they are few.
const BYTES_PER_REDUCER: u64 = 512 << 20;
const FEW_BYTES: u64 = 16 << 20;
const MOST_REDUCERS: u64 = 256;
/// A sample has about this many records, from this many places of its source.
const SAMPLE_SIZE: u64 = 10_000;
const SAMPLE_PLACES: u64 = 100;

/// What some of a job's maps run.
pub struct Chain {
    pub source: Source,
    /// The first reads the source.
    pub calls: Vec<Call>,
}

impl Chain {
    pub fn new(source: Source) -> Self {
        Self {
            calls: vec![source.read.clone()],
            source,
        }
    }
}

/// The job as its driver has it.
#[derive(Default)]
pub struct CollectionStage {
    pub maps: Vec<Chain>,
    /// Empty if the job has no shuffle.
    pub reduce: Vec<Call>,
    pub parts: Option<u32>,
    pub is_sample: bool,
}

/// The job as its tasks have it. Each chain has the settings of its source.
#[derive(Serialize, Deserialize)]
struct Parameters {
    maps: Vec<(BTreeMap<String, String>, Vec<Call>)>,
    reduce: Vec<Call>,
    /// They need not know it, but the job's output depends on it.
    parts: Option<u32>,
}

impl CollectionStage {
    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let in_maps = self.maps.iter_mut().flat_map(|chain| &mut chain.calls);
        in_maps.chain(&mut self.reduce)
    }

    /// Those of the first chain, and of the reducers. The two ends of a shuffle count once.
    pub fn labels(&self) -> Vec<Label> {
        let calls = self.maps[0].calls.iter().chain(&self.reduce);
        let mut labels: Vec<Label> = calls.filter_map(|call| call.label).collect();
        labels.dedup_by_key(|label| (label.name, label.place));
        labels
    }

    /// The names of its steps, and the place in the source of its shuffle or else of its last step.
    pub fn name_of_steps(&self) -> String {
        let Some(main) = self.maps[0].calls.iter().rev().find_map(|call| call.label) else {
            return "stored records".to_owned();
        };
        if self.is_sample {
            return format!("a sample for {main}");
        }
        let names: Vec<&str> = self.labels().iter().map(|label| label.name).collect();
        format!(
            "{} ({})",
            text::abridge(&names.join(" > "), 200),
            main.file_and_line()
        )
    }

    pub fn explain(&self, side_inputs: &[String], output: &str) -> String {
        let steps = |calls: &[Call]| {
            let labels = calls.iter().filter_map(|call| call.label);
            labels
                .map(|label| label.to_string())
                .collect::<Vec<_>>()
                .join(" > ")
        };
        let shown = |path: &str| match base_name(path) {
            name if name.starts_with(TEMPORARY_PREFIX) => name.to_owned(),
            _ => text::one_line(path).into_owned(),
        };
        let mut lines = vec![self.name_of_steps()];
        for Chain { source, calls } in &self.maps {
            let input = source
                .path
                .as_deref()
                .map_or("the driver".to_owned(), shown);
            lines.push(format!("  map     {input}: {}", steps(calls)));
        }
        if !self.reduce.is_empty() {
            lines.push(format!("  reduce  {}", steps(&self.reduce)));
        }
        for folder in side_inputs {
            lines.push(format!("  with    {}, in every task", shown(folder)));
        }
        lines.push(format!("  output  {}", shown(output)));
        lines.join("\n")
    }

    fn split_chain(&self, index: usize, planner: &Planner) -> Result<Vec<Split<RawSplit>>> {
        let source = &self.maps[index].source;
        let mut settings = source.settings.over(planner.settings);
        let split = |settings: &Settings| {
            (source.splitter)(&Planner {
                fs: planner.fs,
                settings,
                paths: &planner.paths[index..=index],
            })
        };
        let mut splits = split(&settings)?;
        let total: u64 = splits.iter().map(|split| split.length).sum();
        let largest = settings
            .get(&SPLIT_MAX)
            .unwrap_or(settings.get(&BLOCK_SIZE));
        let mut pack_size = (total / 8).max(SMALL_PACK).min(largest);
        if self.is_sample && source.cuts == Cuts::Anywhere {
            settings.set(SPLIT_MAX.name, (total / SAMPLE_PLACES).max(64 << 10))?;
            splits = split(&settings)?;
            pack_size = total;
        }
        let packs = if self.reduce.is_empty() && !self.is_sample {
            pack_in_order(splits, pack_size)
        } else if settings.text(COMBINE_INPUT.name).is_some() && !settings.get(&COMBINE_INPUT) {
            splits.into_iter().map(formats::alone).collect()
        } else {
            let (small, large): (Vec<_>, Vec<_>) = splits
                .into_iter()
                .partition(|split| split.length <= pack_size / 2);
            let mut packs = formats::pack(small, pack_size);
            packs.extend(large.into_iter().map(formats::alone));
            packs
        };
        let sample_spacing = self.is_sample.then_some((total / SAMPLE_SIZE).max(1));
        packs
            .into_iter()
            .map(|pack| erase(index, pack, sample_spacing))
            .collect()
    }
}

/// Without a shuffle, maps write the part files. Those keep the order of the input, since all packs
/// claim the same length, and longer ones would get the lower numbers.
fn pack_in_order(splits: Vec<Split<RawSplit>>, limit: u64) -> Vec<Split<Pack<RawSplit>>> {
    let mut packs: Vec<Split<Pack<RawSplit>>> = Vec::new();
    for split in splits {
        match packs.last_mut() {
            Some(last) if last.length + split.length <= limit => {
                last.length += split.length;
                last.raw.push((split.length, split.raw));
            }
            _ => packs.push(formats::alone(split)),
        }
    }
    let longest = packs.iter().map(|pack| pack.length).max().unwrap_or(0);
    for pack in &mut packs {
        pack.length = longest;
    }
    packs
}

fn erase(
    chain: usize,
    mut pack: Split<Pack<RawSplit>>,
    sample_spacing: Option<u64>,
) -> Result<Split<RawSplit>> {
    let description = pack.raw[0].1.description.clone();
    let splits = pack.raw.drain(..).map(|(length, raw)| (length, raw.bytes));
    let splits = Splits {
        splits: splits.collect(),
        sample_spacing,
    };
    let mut bytes = Vec::new();
    encode(&(chain, splits), &mut bytes)?;
    Ok(pack.map(|_| RawSplit { bytes, description }))
}

impl Stage for CollectionStage {
    fn name(&self) -> &'static str {
        STAGE_NAME
    }

    fn parameters(&self) -> Result<Vec<u8>> {
        let of_chain =
            |chain: &Chain| (chain.source.settings.values().clone(), chain.calls.clone());
        let parameters = Parameters {
            maps: self.maps.iter().map(of_chain).collect(),
            reduce: self.reduce.clone(),
            parts: self.parts,
        };
        let mut bytes = Vec::new();
        encode(&parameters, &mut bytes)?;
        Ok(bytes)
    }

    fn loader(&self) -> Loader {
        load_stage
    }

    fn splits(&self, planner: &Planner) -> Result<Vec<Split<RawSplit>>> {
        let mut splits = Vec::new();
        for index in 0..self.maps.len() {
            splits.extend(self.split_chain(index, planner)?);
        }
        Ok(splits)
    }

    fn reducers(&self, settings: &Settings, input_bytes: u64) -> u32 {
        match self.parts {
            _ if self.reduce.is_empty() => 0,
            Some(parts) => parts,
            None if settings.text(REDUCES.name).is_some() => settings.get(&REDUCES).max(1),
            None if input_bytes < FEW_BYTES => 1,
            None => (input_bytes / BYTES_PER_REDUCER).clamp(2, MOST_REDUCERS) as u32,
        }
    }
}

pub fn load_stage(parameters: &[u8]) -> Result<Box<dyn Tasks>> {
    Ok(Box::new(decode::<Parameters>(parameters)?))
}

fn context(task: &Task, store: Option<Arc<dyn MapStore>>) -> Rc<Context> {
    Rc::new(Context {
        task: task.clone(),
        splits: Cell::default(),
        merge: Cell::default(),
        store,
        map_output: Cell::default(),
    })
}

impl Tasks for Parameters {
    fn run_map(
        self: Box<Self>,
        split: &[u8],
        task: &Task,
        store: Arc<dyn MapStore>,
    ) -> Result<Option<Arc<File>>> {
        let (chain, splits): (usize, Splits) = decode(split)?;
        let (settings, calls) = &self.maps[chain];
        let source_task = task.with_settings(&Settings::from_checked(settings.clone()));
        let context = context(task, Some(store));
        context.splits.set(Some((splits, source_task)));
        run_chain(calls, context.clone())?;
        task.finish()?;
        Ok(context.map_output.take())
    }

    fn run_reduce(
        self: Box<Self>,
        task: &Task,
        shuffle: &mut dyn Shuffle,
        scratch: &Path,
    ) -> Result<()> {
        let context = context(task, None);
        context
            .merge
            .set(Some(copy_and_sort(task, shuffle, scratch)?));
        run_chain(&self.reduce, context)?;
        task.finish()
    }
}
