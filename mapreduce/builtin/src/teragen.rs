//! Writes records in the sort benchmark's layout: a key of 10 random bytes, the row's number, and
//! filler.

use std::ops::Range;

use sengi_mapreduce::{
    Driver, Emit, Input, Job, Planner, RawOutput, Request, Result, Split, Task, Values,
};
use serde::{Deserialize, Serialize};

pub const RECORD_SIZE: usize = 100;
pub const KEY_SIZE: usize = 10;
const ROWS: &str = "mapreduce.terasort.num-rows";

/// A linear congruential generator of 128 bits. Any row's number can be reached directly, so the
/// output does not depend on how many maps write it.
const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
const INCREMENT: u128 = 0x4a69_6d47_7261_7952_4950_2020_2020_2001;

/// Composes the generator with itself, so that each bit of `steps` costs one step.
fn state_after(steps: u64) -> u128 {
    let mut state = 0u128;
    let mut multiplier = MULTIPLIER;
    let mut increment = INCREMENT;
    for bit in 0..u64::BITS {
        if steps >> bit & 1 == 1 {
            state = state.wrapping_mul(multiplier).wrapping_add(increment);
        }
        increment = increment.wrapping_mul(multiplier.wrapping_add(1));
        multiplier = multiplier.wrapping_mul(multiplier);
    }
    state
}

fn record(row: u64, random: u128) -> [u8; RECORD_SIZE] {
    let digit =
        |number: u128, place: usize| b"0123456789ABCDEF"[(number >> (4 * place)) as usize & 15];
    let mut record = [0; RECORD_SIZE];
    record[..KEY_SIZE].copy_from_slice(&random.to_be_bytes()[..KEY_SIZE]);
    record[10..12].copy_from_slice(&[0x00, 0x11]);
    for (place, byte) in record[12..44].iter_mut().rev().enumerate() {
        *byte = digit(row.into(), place);
    }
    record[44..48].copy_from_slice(&[0x88, 0x99, 0xAA, 0xBB]);
    for (place, bytes) in record[48..96].rchunks_exact_mut(4).enumerate() {
        bytes.fill(digit(random, place));
    }
    record[96..].copy_from_slice(&[0xCC, 0xDD, 0xEE, 0xFF]);
    record
}

pub struct Generated;

impl Input for Generated {
    type Split = Range<u64>;
    type Record<'a> = [u8; RECORD_SIZE];

    fn splits(planner: &Planner) -> Result<Vec<Split<Range<u64>>>> {
        let number = |name, default| match planner.settings().text(name) {
            Some(text) => text.trim().parse::<u64>(),
            None => Ok(default),
        };
        let rows = number(ROWS, 0)?;
        let maps = number("mapreduce.job.maps", 2)?.max(1);
        // The longer splits come first, so that the part files are in the order of the rows.
        let start = |map: u64| map * (rows / maps) + map.min(rows % maps);
        let mut splits = Vec::new();
        for map in 0..maps {
            let range = start(map)..start(map + 1);
            let length = (range.end - range.start) * RECORD_SIZE as u64;
            splits.push(Split::new(range, length));
        }
        Ok(splits)
    }

    fn read(
        rows: Range<u64>,
        task: &Task,
        mut each: impl FnMut([u8; RECORD_SIZE]) -> Result<()>,
    ) -> Result<()> {
        task.begin_input("rows", rows.start, rows.end - rows.start);
        let mut random = state_after(rows.start);
        for row in rows {
            task.reach(row);
            random = random.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
            each(record(row, random))?;
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TeraGen;

impl Job for TeraGen {
    const NAME: &'static str = "teragen";
    type Input = Generated;
    type Key = [u8];
    type Value = [u8];
    type Output = RawOutput;

    fn map(&mut self, record: [u8; RECORD_SIZE], out: &mut impl Emit<[u8], [u8]>) -> Result<()> {
        out.emit(&record, &[])
    }

    fn reduce(&mut self, record: &[u8], _: &mut Values<[u8]>, out: &mut RawOutput) -> Result<()> {
        out.write(&[record])
    }
}

/// A count with Hadoop's decimal suffixes: `10k`, `5m`, `1b`, `1t`.
fn parse_rows(text: &str) -> Option<u64> {
    let unit: u64 = match text.chars().last()? {
        'k' => 1_000,
        'm' => 1_000_000,
        'b' => 1_000_000_000,
        't' => 1_000_000_000_000,
        _ => 1,
    };
    let digits = if unit == 1 {
        text
    } else {
        &text[..text.len() - 1]
    };
    let rows = digits.parse::<u64>().ok()?.checked_mul(unit)?;
    // Their size in bytes has to fit too.
    rows.checked_mul(RECORD_SIZE as u64)?;
    Some(rows)
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let arguments = driver.arguments();
    let rows = parse_rows(&arguments[0]).ok_or_else(|| {
        format!(
            "ROWS must be a number such as 1000 or 10m, not {}",
            arguments[0]
        )
    })?;
    let no_inputs: [&str; 0] = [];
    let output = driver.output(&arguments[1])?;
    let request = Request::new(TeraGen, no_inputs, output)
        .set(ROWS, rows)?
        .set("mapreduce.job.reduces", 0)?;
    driver.run(request)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_ahead_equals_stepping() {
        let stepped = (0..1000).fold(0u128, |state, _| {
            state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT)
        });
        assert_eq!(state_after(1000), stepped);
    }
}
