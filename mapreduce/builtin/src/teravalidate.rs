//! Checks that records are in order within and across files, and sums their CRC-32s.
//!
//! The report has a `checksum` line, and an `error` line for each place where the order breaks.

use sengi_mapreduce::{
    Driver, Emit, FileSplit, FixedLengthInput, Input, Job, Planner, Request, Result, Split, Task,
    TextOutput, Values,
};
use serde::{Deserialize, Serialize};

use super::teragen::{KEY_SIZE, RECORD_SIZE};

type SortKey = [u8; KEY_SIZE];
type Records = FixedLengthInput<RECORD_SIZE>;

/// What one split holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Digest {
    first_and_last: Option<(SortKey, SortKey)>,
    /// The first two neighbours that are out of order.
    misorder: Option<(SortKey, SortKey)>,
    checksum: u128,
}

/// Reads a split as one record, its digest.
pub struct Digests;

impl Input for Digests {
    type Split = FileSplit;
    type Record<'a> = (FileSplit, Digest);

    fn splits(planner: &Planner) -> Result<Vec<Split<FileSplit>>> {
        Records::splits(planner)
    }

    fn read(
        split: FileSplit,
        task: &Task,
        mut each: impl FnMut((FileSplit, Digest)) -> Result<()>,
    ) -> Result<()> {
        let mut digest = Digest::default();
        Records::read(split.clone(), task, |record| {
            let key: SortKey = record[..KEY_SIZE].try_into()?;
            let (_, last) = digest.first_and_last.get_or_insert((key, key));
            let previous = std::mem::replace(last, key);
            if previous > key && digest.misorder.is_none() {
                digest.misorder = Some((previous, key));
            }
            digest.checksum += u128::from(crc32fast::hash(record));
            Ok(())
        })?;
        each((split, digest))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TeraValidate {
    last_key: Option<SortKey>,
    checksum: u128,
}

impl Job for TeraValidate {
    const NAME: &'static str = "teravalidate";
    type Input = Digests;
    type Key = (String, u64);
    type Value = Digest;
    type Output = TextOutput;

    fn map(
        &mut self,
        (split, digest): (FileSplit, Digest),
        out: &mut impl Emit<Self::Key, Digest>,
    ) -> Result<()> {
        out.emit(&(split.path, split.start), &digest)
    }

    fn reduce(
        &mut self,
        (path, start): &Self::Key,
        digests: &mut Values<Digest>,
        out: &mut TextOutput,
    ) -> Result<()> {
        // Splits arrive in order of path and offset, so each follows on from the one before.
        for digest in digests {
            self.checksum += digest.checksum;
            let Some((first, last)) = digest.first_and_last else {
                continue;
            };
            if let Some(previous) = self.last_key.replace(last)
                && previous > first
            {
                out.write("error", &describe_misorder(path, *start, previous, first))?;
            }
            if let Some((before, after)) = digest.misorder {
                out.write("error", &describe_misorder(path, *start, before, after))?;
            }
        }
        Ok(())
    }

    fn finish_reduce(&mut self, out: &mut TextOutput) -> Result<()> {
        out.write("checksum", &format!("{:x}", self.checksum))
    }
}

fn describe_misorder(path: &str, start: u64, before: SortKey, after: SortKey) -> String {
    let before = hex::encode(before);
    let after = hex::encode(after);
    format!("misorder in {path:?} at or after offset {start}: {before} comes before {after}")
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let (inputs, output) = driver.inputs_and_output()?;
    let request = Request::new(TeraValidate::default(), inputs, &output);
    driver.run(request.set("mapreduce.job.reduces", 1)?)?;
    let report = driver.read(&output)?;
    let report = String::from_utf8_lossy(&report);
    // Errors come before the checksum.
    let first_line = report.lines().next().unwrap_or_default();
    match first_line.strip_prefix("error") {
        Some(problem) => Err(format!("the records are not sorted: {}", problem.trim()).into()),
        None => Ok(()),
    }
}
