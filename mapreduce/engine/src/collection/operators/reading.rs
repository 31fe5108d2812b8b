//! The operators that start a map's chain.

use std::fmt;
use std::marker::PhantomData;

use sengi_base::settings::BAD_RECORDS;
use sengi_spec::counters;
use serde::{Deserialize, Serialize};

use super::reservoir::Reservoir;
use crate::collection::Record;
use crate::collection::call::{Input, Operator, Sink, Splits};
use crate::collection::node::Convert;
use crate::collection::stored::decode_block;
use crate::{Result, Settings, Task};

/// A split that is to give no more records than this to a sample is read only at its start, where it
/// gives one in `READ_FOR_EACH`. Larger ones could not be cut, and their start says too little.
const FEW_SAMPLES: usize = 250;
const READ_FOR_EACH: usize = 10;

/// Ends the reading of a split that has given its part of a sample.
#[derive(Debug)]
struct Enough;

impl fmt::Display for Enough {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sample is complete")
    }
}

impl std::error::Error for Enough {}

/// Chooses `count` records with equal chances, and the same ones in every attempt.
fn sample<T>(count: usize, read: impl FnOnce(Sink<T>) -> Result<()>) -> Result<Vec<T>> {
    let mut reservoir = Reservoir::new(count);
    let outcome = read(&mut |record| {
        reservoir.offer(record);
        if count <= FEW_SAMPLES && reservoir.seen() >= count * READ_FOR_EACH {
            return Err(Enough.into());
        }
        Ok(())
    });
    match outcome {
        Err(error) if !error.is::<Enough>() => Err(error),
        _ => Ok(reservoir.into_sample()),
    }
}

fn read_splits<T>(
    input: Input<()>,
    out: Sink<T>,
    read: impl Fn(&[u8], &Task, Sink<T>, &mut u64) -> Result<()>,
) -> Result<()> {
    let (splits, mut task) = input
        .context
        .splits
        .take()
        .expect("a source is first in a map");
    let Splits {
        splits,
        sample_spacing,
    } = splits;
    // One map samples what many will read, and each of those may set its own bad records aside.
    if sample_spacing.is_some() {
        let limit = task
            .setting(&BAD_RECORDS)
            .saturating_mul(splits.len() as u64);
        let mut raised = Settings::default();
        raised.set(BAD_RECORDS.name, limit)?;
        task = task.with_settings(&raised);
    }
    // One is added to each length, so that empty splits count too.
    let total = splits.iter().map(|(length, _)| length + 1).sum::<u64>() as f32;
    let mut done = 0;
    let mut records = 0;
    for (length, split) in splits {
        task.begin_step(done as f32 / total, (done + length + 1) as f32 / total, 1);
        done += length + 1;
        let Some(spacing) = sample_spacing else {
            read(&split, &task, out, &mut records)?;
            continue;
        };
        let count = (length / spacing + 1) as usize;
        for record in sample(count, |keep| read(&split, &task, keep, &mut records))? {
            out(record)?;
        }
    }
    task.count(counters::MAP_INPUT_RECORDS, records);
    Ok(())
}

/// Reads the splits of the input format `I`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "C: Record")]
pub struct Read<I, T, C>(C, PhantomData<(I, T)>);

impl<I, T, C> Read<I, T, C> {
    pub fn new(convert: C) -> Self {
        Self(convert, PhantomData)
    }
}

impl<I: crate::Input, T: Record, C: Convert<I, T>> Operator for Read<I, T, C> {
    type In = ();
    type Out = T;

    fn run(self, input: Input<()>, out: Sink<T>) -> Result<()> {
        read_splits(input, out, |split, task, out, records| {
            I::read(rmp_serde::from_slice(split)?, task, |record| {
                self.0.convert(record, task, |record| {
                    *records += 1;
                    task.note_records_read(*records);
                    out(record)
                })
            })
        })
    }
}

/// Reads splits that hold the records themselves. It has their hash, since a job is known by its
/// parameters and not by its splits.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct ReadValues<T>([u8; 32], PhantomData<T>);

impl<T> ReadValues<T> {
    pub fn new(hash: [u8; 32]) -> Self {
        Self(hash, PhantomData)
    }
}

impl<T: Record> Operator for ReadValues<T> {
    type In = ();
    type Out = T;

    fn run(self, input: Input<()>, out: Sink<T>) -> Result<()> {
        read_splits(input, out, |block, task, out, records| {
            decode_block(block, |record| {
                *records += 1;
                task.note_records_read(*records);
                out(record)
            })
        })
    }
}
