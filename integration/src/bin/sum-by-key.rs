//! Adds up lines of a key, a tab and a number, by key.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct SumByKey;

impl Job for SumByKey {
    const NAME: &'static str = "sum-by-key";
    type Input = KeyValueInput;
    type Key = u64;
    type Value = u64;
    type Output = TextOutput;

    fn map(&mut self, (key, value): (&[u8], &[u8]), out: &mut impl Emit<u64, u64>) -> Result<()> {
        out.emit(&number(key)?, &number(value)?)
    }

    fn combiner(&self) -> impl Combiner<u64, u64> {
        Fold(|a, b| a + b)
    }

    fn reduce(&mut self, key: &u64, values: &mut Values<u64>, out: &mut TextOutput) -> Result<()> {
        out.write(key, &values.sum::<u64>())
    }
}

fn number(digits: &[u8]) -> Result<u64> {
    Ok(str::from_utf8(digits)?.parse()?)
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(SumByKey)
}
