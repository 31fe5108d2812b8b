//! Sorts records of 100 bytes by their first 10. Keys sampled from the input give each reducer a
//! range.

use std::io::{Read, Seek, SeekFrom};

use sengi_mapreduce::{Driver, Emit, FixedLengthInput, Job, RawOutput, Request, Result, Values};
use serde::{Deserialize, Serialize};

use super::reducers;
use super::teragen::{KEY_SIZE, RECORD_SIZE};

/// The sample is read at this many evenly spaced places, so that input in any order is cut evenly.
const PLACES_PER_REDUCE: u64 = 16;
const MOST_PLACES: u64 = 2000;
const SAMPLE_SIZE: u64 = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct TeraSort {
    /// The first key of each reducer but the first.
    cuts: Vec<[u8; KEY_SIZE]>,
}

impl Job for TeraSort {
    const NAME: &'static str = "terasort";
    type Input = FixedLengthInput<RECORD_SIZE>;
    type Key = [u8];
    type Value = [u8];
    type Output = RawOutput;

    fn map(&mut self, record: &[u8; RECORD_SIZE], out: &mut impl Emit<[u8], [u8]>) -> Result<()> {
        out.emit(&record[..KEY_SIZE], &record[KEY_SIZE..])
    }

    fn partition(&self, key: &[u8], _: u32) -> u32 {
        self.cuts.partition_point(|cut| cut[..] <= *key) as u32
    }

    fn reduce(&mut self, key: &[u8], values: &mut Values<[u8]>, out: &mut RawOutput) -> Result<()> {
        while let Some(value) = values.next_ref() {
            out.write(&[key, value])?;
        }
        Ok(())
    }
}

fn sample_cuts(driver: &Driver, inputs: &[String], reduces: usize) -> Result<Vec<[u8; KEY_SIZE]>> {
    let files = driver.input_files(inputs)?;
    let total: u64 = files
        .iter()
        .map(|file| file.length / RECORD_SIZE as u64)
        .sum();
    let places = (PLACES_PER_REDUCE * reduces as u64).min(MOST_PLACES);
    let stride = total.div_ceil(places).max(1);
    let mut keys = Vec::new();
    let mut bytes = Vec::new();
    // The places are spaced over all files as if they were one.
    let mut records_before = 0u64;
    for file in files {
        let records = file.length / RECORD_SIZE as u64;
        let first_place = records_before.next_multiple_of(stride) - records_before;
        records_before += records;
        if first_place >= records {
            continue;
        }
        let mut reader = driver.fs().open(&file.path)?;
        for place in (first_place..records).step_by(stride as usize) {
            let start = place * RECORD_SIZE as u64;
            let length = stride.min(SAMPLE_SIZE / places) * RECORD_SIZE as u64;
            reader.seek(SeekFrom::Start(start))?;
            reader.expect_end(start + length);
            bytes.clear();
            reader.by_ref().take(length).read_to_end(&mut bytes)?;
            keys.extend(
                bytes
                    .chunks_exact(RECORD_SIZE)
                    .filter_map(|record| record.first_chunk::<KEY_SIZE>()),
            );
        }
    }
    keys.sort_unstable();
    Ok((1..reduces)
        .filter_map(|reduce| keys.get(keys.len() * reduce / reduces).copied())
        .collect())
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let (inputs, output) = driver.inputs_and_output()?;
    let reduces = reducers::requested(driver)?;
    if reduces == 0 {
        return Err("terasort needs at least one reducer".into());
    }
    let cuts = if reduces > 1 {
        sample_cuts(driver, &inputs, reduces as usize)?
    } else {
        Vec::new()
    };
    driver.run(Request::new(TeraSort { cuts }, inputs, output))?;
    Ok(())
}
