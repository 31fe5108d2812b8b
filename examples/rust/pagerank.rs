//! PageRank as a loop over two inputs: the links, which stay in memory, and the ranks, which reach each map as a
//! side file. The driver adds rounds until no rank moves.
//!
//! Usage: `pagerank LINKS`, with a line for each page: its number, then those that it links to. It prints the ranks.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sengi_mapreduce::*;

const DAMPING: f64 = 0.85;
const TOLERANCE: f64 = 1e-4;

struct Links;

impl Parse for Links {
    type Input = TextInput;
    type Item = Vec<u64>;

    fn parse(line: Line) -> Result<Vec<u64>> {
        line.text()?.split_whitespace().map(|page| Ok(page.parse()?)).collect()
    }

    fn heap_size(pages: &Vec<u64>) -> usize {
        pages.capacity() * size_of::<u64>()
    }
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Round {
    ranks: HashMap<u64, f64>,
}

impl Round {
    fn rank(&self, page: u64) -> f64 {
        self.ranks.get(&page).copied().unwrap_or(1.0)
    }
}

impl Job for Round {
    const NAME: &'static str = "pagerank";
    type Input = Cached<Links>;
    type Key = u64;
    type Value = f64;
    type Output = TextOutput;

    fn start(&mut self, task: &Task) -> Result<()> {
        // The first round has no ranks yet.
        for part in task.side_file("ranks").read_dir().into_iter().flatten() {
            for (page, rank) in std::fs::read_to_string(part?.path())?.lines().filter_map(|line| line.split_once('\t'))
            {
                self.ranks.insert(page.parse()?, rank.parse()?);
            }
        }
        Ok(())
    }

    fn map(&mut self, line: &Vec<u64>, out: &mut impl Emit<u64, f64>) -> Result<()> {
        let Some((page, targets)) = line.split_first() else { return Ok(()) };
        out.emit(page, &0.0)?;
        let share = self.rank(*page) / targets.len() as f64;
        targets.iter().try_for_each(|target| out.emit(target, &share))
    }

    fn combiner(&self) -> impl Combiner<u64, f64> {
        Fold(|a, b| a + b)
    }

    fn reduce(&mut self, page: &u64, shares: &mut Values<f64>, out: &mut TextOutput) -> Result<()> {
        let rank = 1.0 - DAMPING + DAMPING * shares.sum::<f64>();
        if (rank - self.rank(*page)).abs() > TOLERANCE {
            shares.task().counter("pagerank", "moved").add(1);
        }
        out.write(page, &rank)
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::main(Registry::new().with::<Round>(), |driver| {
        let [links] = &driver.arguments()[..] else { return Err("usage: pagerank LINKS".into()) };
        let links = driver.input(links)?;
        let ranks = driver.repeat(None, |driver, before: Option<String>| {
            let after = driver.temporary("ranks");
            let request = Request::new(Round::default(), [&links], &after);
            let request = before.iter().fold(request, |request, ranks| request.file(&format!("{ranks}#ranks")));
            let has_moved = driver.run(request)?.counter("pagerank", "moved") > 0;
            Ok(if has_moved { ControlFlow::Continue(Some(after)) } else { ControlFlow::Break(after) })
        })?;
        print!("{}", String::from_utf8(driver.read(&ranks)?)?);
        Ok(())
    })
}
