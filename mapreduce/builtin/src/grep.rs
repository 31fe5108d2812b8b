//! Counts the matches of a regular expression, and then sorts them by count, as Hadoop's example
//! does.

use std::cmp::Reverse;

use regex::bytes::Regex;
use sengi_mapreduce::{
    Combiner, Driver, Emit, Fold, Job, Line, Request, Result, Task, TextInput, TextOutput, Values,
};
use serde::{Deserialize, Serialize};

use super::reducers;

#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    pattern: String,
    group: usize,
    #[serde(skip)]
    compiled: Option<Regex>,
}

impl Search {
    fn compile(&self) -> Result<Regex> {
        let Self { pattern, group, .. } = self;
        let regex = Regex::new(pattern).map_err(|error| {
            // The lines before the last draw the pattern, with a mark under the fault.
            let message = error.to_string();
            let last_line = message.lines().last().unwrap_or_default();
            let cause = last_line.trim_start_matches("error: ");
            format!("bad regular expression {pattern}: {cause}")
        })?;
        if *group >= regex.captures_len() {
            return Err(format!("the regular expression {pattern} has no group {group}").into());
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
            // Finding matches is faster than capturing their groups.
            for found in regex.find_iter(line.bytes) {
                out.emit(found.as_bytes(), &1)?;
            }
            return Ok(());
        }
        for captures in regex.captures_iter(line.bytes) {
            if let Some(found) = captures.get(self.group) {
                out.emit(found.as_bytes(), &1)?;
            }
        }
        Ok(())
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
        let count = str::from_utf8(&line.bytes[..tab])?.parse()?;
        let found = line.bytes[tab + 1..].to_vec();
        out.emit(&(Reverse(count), found), &())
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
    let group = match arguments.get(3) {
        Some(text) => text
            .parse()
            .map_err(|_| format!("GROUP must be a number, not {text}"))?,
        None => 0,
    };
    let search = Search {
        pattern: arguments[2].clone(),
        group,
        compiled: None,
    };
    search.compile()?;
    let output = driver.output(&arguments[1])?;
    let input = driver.input(&arguments[0])?;
    let counts = driver.temporary("counts");
    let search = Request::new(search, [input], &counts)
        .set("mapreduce.output.textoutputformat.separator", "\t")?;
    let rank = Request::new(Rank, [&counts], output).set("textinputformat.record.delimiter", "")?;
    let reduces = reducers::requested(driver)?.max(1);
    driver.run(search.set("mapreduce.job.reduces", reduces)?)?;
    driver.run(rank.set("mapreduce.job.reduces", 1)?)?;
    Ok(())
}
