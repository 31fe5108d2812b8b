//! Lists where each word occurs: a custom input format, whose records are lines with their file and number.
//!
//! Usage: `inverted_index IN... OUT`

use std::collections::BTreeSet;
use std::io::BufRead;

use sengi_mapreduce::*;

/// A line's number is known only to a reader that starts at the top, so each file is one split.
struct NumberedLines;

type Place = (String, u64);

impl Input for NumberedLines {
    type Split = FileSplit;
    type Record<'a> = (&'a Place, &'a str);

    fn splits(planner: &Planner) -> Result<Vec<Split<FileSplit>>> {
        let split = |file: &FileStatus| {
            let replicas = file.blocks.first().map_or(&[][..], |block| &block.replicas);
            Split::new(FileSplit::whole(file), file.length).near(replicas)
        };
        Ok(planner.files()?.iter().map(split).collect())
    }

    fn read(split: FileSplit, task: &Task, mut each: impl FnMut(Self::Record<'_>) -> Result<()>) -> Result<()> {
        let mut place = (split.path.rsplit('/').next().unwrap_or_default().to_owned(), 0);
        split.open_unpacked(task)?.lines().try_for_each(|line| {
            place.1 += 1;
            each((&place, &line?))
        })
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Index;

impl Job for Index {
    const NAME: &'static str = "inverted-index";
    type Input = NumberedLines;
    type Key = str;
    type Value = Place;
    type Output = TextOutput;

    fn map(&mut self, (place, line): (&Place, &str), out: &mut impl Emit<str, Place>) -> Result<()> {
        line.split_whitespace().try_for_each(|word| out.emit(word, place))
    }

    fn reduce(&mut self, word: &str, places: &mut Values<Place>, out: &mut TextOutput) -> Result<()> {
        let places = places.collect::<BTreeSet<_>>().into_iter().map(|(file, line)| format!("{file}:{line}"));
        out.write(word, &places.collect::<Vec<_>>().join(" "))
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(Index)
}
