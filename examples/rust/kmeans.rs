//! k-means as a loop. The points are parsed once and stay in memory, and each round is sent the centres.
//!
//! Usage: `kmeans POINTS MOST_ROUNDS CENTRE...`, where each line and each centre is `x,y,z`. It prints the centres.
//! With `-D kmeans.separately=true`, the rounds are jobs that share nothing.

use std::ops::ControlFlow;

use sengi_mapreduce::*;

type Point = [f64; 3];
type Sum = (Point, u64);

fn parse_point(text: &str) -> Result<Point> {
    let mut numbers = text.split(',');
    let mut next = || Ok::<f64, Error>(numbers.next().ok_or("expected x,y,z")?.parse()?);
    Ok([next()?, next()?, next()?])
}

fn add((a, in_a): Sum, (b, in_b): Sum) -> Sum {
    (std::array::from_fn(|axis| a[axis] + b[axis]), in_a + in_b)
}

struct Points;

impl Parse for Points {
    type Input = TextInput;
    type Item = Point;

    fn parse(line: Line) -> Result<Point> {
        parse_point(line.text()?)
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Round {
    centres: Vec<Point>,
    /// Each map adds its points up here, and emits only the sums.
    sums: Vec<Sum>,
}

impl Job for Round {
    const NAME: &'static str = "kmeans";
    type Input = Cached<Points>;
    type Key = usize;
    type Value = Sum;
    type Output = TextOutput;

    fn map(&mut self, point: &Point, _: &mut impl Emit<usize, Sum>) -> Result<()> {
        let distances =
            self.centres.iter().map(|centre| (0..3).map(|axis| (centre[axis] - point[axis]).powi(2)).sum::<f64>());
        let (nearest, _) = distances.enumerate().min_by_key(|it| it.1.to_bits()).ok_or("there is no centre")?;
        self.sums[nearest] = add(self.sums[nearest], (*point, 1));
        Ok(())
    }

    fn finish_map(&mut self, out: &mut impl Emit<usize, Sum>) -> Result<()> {
        self.sums.iter().enumerate().try_for_each(|(centre, sum)| out.emit(&centre, sum))
    }

    fn reduce(&mut self, &centre: &usize, sums: &mut Values<Sum>, out: &mut TextOutput) -> Result<()> {
        let (old, (sum, count)) = (self.centres[centre], sums.fold(Sum::default(), add));
        let new @ [x, y, z] = if count == 0 { old } else { sum.map(|total| total / count as f64) };
        sums.task().counter("kmeans", "moved").add((0..3).any(|axis| (new[axis] - old[axis]).abs() > 1e-9).into());
        out.write_line(&format!("{x},{y},{z}"))
    }
}

fn drive(driver: &mut Driver) -> Result<()> {
    let [points, most_rounds, centres @ ..] = &driver.arguments()[..] else {
        return Err("usage: kmeans POINTS MOST_ROUNDS CENTRE...".into());
    };
    let (points, most_rounds) = (driver.input(points)?, most_rounds.parse::<u32>()?);
    let round = |driver: &mut Driver, (number, centres): (u32, String)| {
        let centres: Vec<Point> = centres.lines().map(parse_point).collect::<Result<_>>()?;
        let (job, output) = (Round { sums: vec![Sum::default(); centres.len()], centres }, driver.temporary("centres"));
        let status = driver.run(Request::new(job, [&points], &output).set("mapreduce.job.reduces", 1)?)?;
        let centres = String::from_utf8(driver.read(&output)?)?;
        let is_last = status.counter("kmeans", "moved") == 0 || number >= most_rounds;
        Ok(if is_last { ControlFlow::Break(centres) } else { ControlFlow::Continue((number + 1, centres)) })
    };
    let mut state = (1, centres.join("\n"));
    let centres = match driver.settings().text("kmeans.separately") {
        Some("true") => loop {
            match round(driver, state)? {
                ControlFlow::Continue(next) => state = next,
                ControlFlow::Break(centres) => break centres,
            }
        },
        _ => driver.repeat(state, round)?,
    };
    print!("{centres}");
    Ok(())
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::main(Registry::new().with::<Round>(), drive)
}
