//! Repeated measurements, and the rows that compare them.

use std::path::PathBuf;
use std::time::Instant;

use sengi_integration::peers::peer;
use sengi_integration::{Run, program};

#[derive(Clone, Copy)]
pub struct Figure {
    pub median: f64,
    low: f64,
    high: f64,
    /// With `/s`, more is better.
    unit: &'static str,
}

impl Figure {
    pub fn of(unit: &'static str, samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        Self {
            median: samples[samples.len() / 2],
            low: samples[0],
            high: samples[samples.len() - 1],
            unit,
        }
    }

    pub fn repeat(unit: &'static str, runs: usize, measure: impl FnMut(usize) -> f64) -> Self {
        Self::of(unit, (0..runs).map(measure))
    }

    /// From a peer's line `NAME VALUE` or `NAME MEDIAN (LOW..HIGH)`.
    pub fn printed(unit: &'static str, output: &str, name: &str) -> Self {
        let line = output
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_else(|| panic!("no {name} in {output}"));
        Self::of(
            unit,
            line.replace("..", " ")
                .split([' ', '(', ')'])
                .filter_map(|number| number.parse().ok()),
        )
    }

    fn spread(&self) -> String {
        let short = |value: f64| {
            format!(
                "{value:.*}",
                (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize
            )
        };
        let range = if self.low < self.high {
            format!(" ({} to {})", short(self.low), short(self.high))
        } else {
            String::new()
        };
        format!("{}{}{range}", short(self.median), self.unit)
    }
}

/// Prints how many times better `ours` is, with the range that the extremes of both allow.
pub fn compare(work: &str, ours: Figure, other: &str, theirs: Figure) {
    let (above, below) = if ours.unit.ends_with("/s") {
        (ours, theirs)
    } else {
        (theirs, ours)
    };
    let ratio = Figure {
        median: above.median / below.median,
        low: above.low / below.high,
        high: above.high / below.low,
        unit: "",
    };
    println!(
        "| {work} | {} | {other} | {} | {} |",
        ours.spread(),
        theirs.spread(),
        ratio.spread()
    );
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// How many calls are made in a second, by this many threads together.
pub fn rate(calls: usize, threads: usize, call: impl Fn(usize) + Sync) -> f64 {
    let share = |first: usize| (first..calls).step_by(threads).for_each(&call);
    calls as f64 / seconds(|| sengi_base::parallel::map((0..threads).collect(), threads, share))
}

/// A file from the `corpus` script, which is kept for later runs.
pub fn corpus(arguments: &str) -> PathBuf {
    let path = program(&format!("corpus-{}", arguments.replace([' ', '-'], "")));
    if !path.exists() {
        let unfinished = path.with_extension("unfinished");
        peer("corpus")
            .args(arguments.split(' '))
            .arg(&unfinished)
            .ok();
        std::fs::rename(unfinished, &path).unwrap();
        settle();
    }
    path
}

/// Waits for earlier writes, so that they do not slow the next measurement.
pub fn settle() {
    rustix::fs::sync();
}
