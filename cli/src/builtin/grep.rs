//! Counts the matches of a regular expression, and then sorts them by count, as Hadoop's example does.

use std::cmp::Reverse;

use regex::bytes::Regex;
use sengi_mapreduce::{
    Combiner, Driver, Emit, Fold, Job, Line, Request, Result, Task, TextInput, TextOutput, Values,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    pattern: String,
    group: usize,
    #[serde(skip)]
    compiled: Option<Regex>,
}

impl Search {
    fn compile(&self) -> Result<Regex> {
        let regex = Regex::new(&self.pattern).map_err(|error| {
            let cause = error.to_string();
            format!(
                "bad regular expression {}: {}",
                self.pattern,
                cause
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
            )
        })?;
        if self.group >= regex.captures_len() {
            return Err(format!(
                "the regular expression {} has no group {}",
                self.pattern, self.group
            )
            .into());
        }
        Ok(regex)
    }
}

impl Job for Search {
    const NAME: &'static str = "grep-search";
    type Input = TextInput;
    type Key = [u8];
    type Value = u64;
    type Output = TextOutput;

    fn start(&mut self, _: &Task) -> Result<()> {
        self.compiled = Some(self.compile()?);
        Ok(())
    }

    fn map(&mut self, line: Line, out: &mut impl Emit<[u8], u64>) -> Result<()> {
        let regex = self.compiled.as_ref().ok_or("the task has not started")?;
        if self.group == 0 {
            return regex
                .find_iter(line.bytes)
                .try_for_each(|found| out.emit(found.as_bytes(), &1));
        }
        let mut groups = regex
            .captures_iter(line.bytes)
            .filter_map(|captures| captures.get(self.group));
        groups.try_for_each(|found| out.emit(found.as_bytes(), &1))
    }

    fn combiner(&self) -> impl Combiner<[u8], u64> {
        Fold(|a, b| a + b)
    }

    /// The count goes first, since a match may hold tabs, or begin as a byte order mark does.
    fn reduce(
        &mut self,
        found: &[u8],
        counts: &mut Values<u64>,
        out: &mut TextOutput,
    ) -> Result<()> {
        out.write(&counts.sum::<u64>(), found)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rank;

impl Job for Rank {
    const NAME: &'static str = "grep-sort";
    type Input = TextInput;
    type Key = (Reverse<u64>, Vec<u8>);
    type Value = ();
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<Self::Key, ()>) -> Result<()> {
        let tab = line
            .bytes
            .iter()
            .position(|&byte| byte == b'\t')
            .ok_or("the line has no count")?;
        out.emit(
            &(
                Reverse(str::from_utf8(&line.bytes[..tab])?.parse()?),
                line.bytes[tab + 1..].to_vec(),
            ),
            &(),
        )
    }

    fn reduce(
        &mut self,
        (Reverse(count), found): &Self::Key,
        _: &mut Values<()>,
        out: &mut TextOutput,
    ) -> Result<()> {
        out.write(count, found)
    }
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let arguments = driver.arguments();
    let group = arguments.get(3).map_or(Ok(0), |text| {
        text.parse()
            .map_err(|_| format!("GROUP must be a number, not {text}"))
    })?;
    let search = Search {
        pattern: arguments[2].clone(),
        group,
        compiled: None,
    };
    search.compile()?;
    let (output, input) = (driver.output(&arguments[1])?, driver.input(&arguments[0])?);
    let counts = driver.temporary("counts");
    let search = Request::new(search, [input], &counts)
        .set("mapreduce.output.textoutputformat.separator", "\t")?;
    let rank = Request::new(Rank, [&counts], output).set("textinputformat.record.delimiter", "")?;
    driver.run(search.set("mapreduce.job.reduces", reduces(driver)?.max(1))?)?;
    driver.run(rank.set("mapreduce.job.reduces", 1)?).map(drop)
}

/// How many reducers the command line asks for.
pub fn reduces(driver: &Driver) -> Result<u32> {
    Ok(driver
        .settings()
        .text("mapreduce.job.reduces")
        .map_or(Ok(1), |text| text.trim().parse())?)
}
