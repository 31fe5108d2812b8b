//! Compares every line of one set with every line of another. This is another model on the same runtime: a split is
//! a tile of the matrix, and nothing is shuffled.
//!
//! Usage: `all_pairs LEFT RIGHT OUT`. It writes each pair that shares words, with how many.

use sengi_mapreduce::*;

struct Tiles;

impl Input for Tiles {
    type Split = (FileSplit, FileSplit);
    type Record<'a> = (&'a str, &'a str);

    fn splits(planner: &Planner) -> Result<Vec<Split<Self::Split>>> {
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for split in Both::<TextInput, TextInput>::splits(planner)? {
            split.map(|side| match side {
                Either::First(split) => left.push(split),
                Either::Second(split) => right.push(split),
            });
        }
        let tile = |a: &FileSplit, b: &FileSplit| Split::new((a.clone(), b.clone()), a.length + b.length);
        Ok(left.iter().flat_map(|a| right.iter().map(move |b| tile(a, b))).collect())
    }

    fn read(
        (left, right): Self::Split,
        task: &Task,
        mut each: impl FnMut(Self::Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut held = Vec::new();
        TextInput::read(left, task, |line| line.text().map(|text| held.push(text.to_owned())))?;
        TextInput::read(right, task, |line| held.iter().try_for_each(|left| each((left, line.text()?))))
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct SharedWords;

impl Job for SharedWords {
    const NAME: &'static str = "all-pairs";
    type Input = Tiles;
    type Key = str;
    type Value = usize;
    type Output = TextOutput;

    fn map(&mut self, (left, right): (&str, &str), out: &mut impl Emit<str, usize>) -> Result<()> {
        match left.split_whitespace().filter(|word| right.split_whitespace().any(|other| other == *word)).count() {
            0 => Ok(()),
            shared => out.emit(&format!("{left}\t{right}"), &shared),
        }
    }

    fn reduce(&mut self, pair: &str, shared: &mut Values<usize>, out: &mut TextOutput) -> Result<()> {
        out.write(pair, &shared.sum::<usize>())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::main(Registry::new().with::<SharedWords>(), |driver| {
        let [left, right, output] = &driver.arguments()[..] else {
            return Err("usage: all_pairs LEFT RIGHT OUT".into());
        };
        let request =
            Request::new(SharedWords, [driver.input(left)?], driver.output(output)?).and_inputs([driver.input(right)?]);
        driver.run(request.set("mapreduce.job.reduces", 0)?).map(drop)
    })
}
