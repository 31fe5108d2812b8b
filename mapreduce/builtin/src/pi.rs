//! Estimates π by the share of points in a square that lie within its circle.
//!
//! The points are those of the Halton sequence, as in Hadoop's example, so the estimate is the same.

use std::io::{Write, stdout};
use std::ops::Range;
use std::time::Instant;

use sengi_mapreduce::{
    Counter, Driver, Emit, Input, Job, Planner, RawOutput, Request, Result, Split, Task, Values,
};
use serde::{Deserialize, Serialize};

const MAPS: &str = "mapreduce.job.maps";
const SAMPLES: &str = "pi.samples";
const GROUP: &str = "pi";
const INSIDE: &str = "Points inside";
const DECIMALS: u32 = 20;
/// With more, the estimate's digits could not be worked out in 128 bits.
const POINT_LIMIT: u64 = 1 << 58;

/// The digits of `index` in this base, mirrored about the point.
fn radical_inverse(mut index: u64, base: u64) -> f64 {
    let mut inverse = 0.0;
    let mut weight = 1.0;
    while index > 0 {
        weight /= base as f64;
        inverse += (index % base) as f64 * weight;
        index /= base;
    }
    inverse
}

fn is_inside(index: u64) -> bool {
    let x = radical_inverse(index, 2) - 0.5;
    let y = radical_inverse(index, 3) - 0.5;
    x * x + y * y <= 0.25
}

/// The points' places in the sequence, from 1.
pub struct Indices;

impl Input for Indices {
    type Split = Range<u64>;
    type Record<'a> = u64;

    fn splits(planner: &Planner) -> Result<Vec<Split<Range<u64>>>> {
        let number = |name| {
            planner
                .settings()
                .text(name)
                .unwrap_or_default()
                .parse::<u64>()
        };
        let samples = number(SAMPLES)?;
        let split = |map: u64| Split::new(map * samples + 1..(map + 1) * samples + 1, samples);
        Ok((0..number(MAPS)?).map(split).collect())
    }

    fn read(
        indices: Range<u64>,
        task: &Task,
        mut each: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        task.begin_input("points", indices.start, indices.end - indices.start);
        for index in indices {
            task.reach(index);
            each(index)?;
        }
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pi {
    #[serde(skip)]
    inside: Counter,
}

impl Job for Pi {
    const NAME: &'static str = "pi";
    type Input = Indices;
    type Key = [u8];
    type Value = [u8];
    type Output = RawOutput;

    fn start(&mut self, task: &Task) -> Result<()> {
        self.inside = task.counter(GROUP, INSIDE);
        Ok(())
    }

    fn map(&mut self, index: u64, _: &mut impl Emit<[u8], [u8]>) -> Result<()> {
        self.inside.add(is_inside(index).into());
        Ok(())
    }

    fn reduce(&mut self, _: &[u8], _: &mut Values<[u8]>, _: &mut RawOutput) -> Result<()> {
        Ok(())
    }
}

/// Rounded to as many decimals as Hadoop prints.
fn estimate(inside: u64, points: u64) -> String {
    let unit = 10u128.pow(DECIMALS);
    let points = u128::from(points);
    let scaled = (4 * u128::from(inside) * unit + points / 2) / points;
    format!(
        "{}.{:0width$}",
        scaled / unit,
        scaled % unit,
        width = DECIMALS as usize
    )
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let arguments = driver.arguments();
    let (Ok(maps @ 1..), Ok(samples @ 1..)) =
        (arguments[0].parse::<u64>(), arguments[1].parse::<u64>())
    else {
        return Err("MAPS and SAMPLES must be numbers above 0".into());
    };
    let points = maps.saturating_mul(samples);
    if points > POINT_LIMIT {
        return Err(format!("there can be at most {POINT_LIMIT} points").into());
    }
    let no_inputs: [&str; 0] = [];
    let request = Request::new(Pi::default(), no_inputs, driver.temporary("pi"))
        .set(MAPS, maps)?
        .set(SAMPLES, samples)?
        .set("mapreduce.job.reduces", 0)?
        .set("sengi.output.lazy", true)?;
    let started = Instant::now();
    let inside = driver.run(request)?.counter(GROUP, INSIDE);
    let mut out = stdout();
    writeln!(out, "Number of Maps  = {maps}\nSamples per Map = {samples}")?;
    writeln!(
        out,
        "Job Finished in {:.3} seconds",
        started.elapsed().as_secs_f64()
    )?;
    writeln!(
        out,
        "Estimated value of Pi is {}",
        estimate(inside as u64, points)
    )?;
    Ok(())
}
