//! The mean of each key's numbers. The reducer cannot be the combiner here: a mean of means is not the mean.
//! So the value is a sum and a count, which can be merged in any order, and only the reducer divides.
//!
//! Usage: `average IN... OUT`, with lines of `key<TAB>number`.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Average;

type Partial = (f64, u64);

fn merge(a: Partial, b: Partial) -> Partial {
    (a.0 + b.0, a.1 + b.1)
}

impl Job for Average {
    const NAME: &'static str = "average";
    type Input = KeyValueInput;
    type Key = [u8];
    type Value = Partial;
    type Output = TextOutput;

    fn map(&mut self, (key, number): (&[u8], &[u8]), out: &mut impl Emit<[u8], Partial>) -> Result<()> {
        out.emit(key, &(str::from_utf8(number)?.parse()?, 1))
    }

    fn combiner(&self) -> impl Combiner<[u8], Partial> {
        Fold(merge)
    }

    fn reduce(&mut self, key: &[u8], partials: &mut Values<Partial>, out: &mut TextOutput) -> Result<()> {
        let (sum, count) = partials.fold((0.0, 0), merge);
        out.write(key, &(sum / count as f64))
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(Average)
}
