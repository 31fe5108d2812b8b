//! Word count as one would port it from Hadoop: the standard library's split, and a plain combiner.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct WordCount;

impl Job for WordCount {
    const NAME: &'static str = "plain-wordcount";
    type Input = TextInput;
    type Key = str;
    type Value = u64;
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<str, u64>) -> Result<()> {
        for word in line.text()?.split_ascii_whitespace() {
            out.emit(word, &1)?;
        }
        Ok(())
    }

    fn combiner(&self) -> impl Combiner<str, u64> {
        Combine(
            |word: &str, counts: &mut Values<u64>, out: &mut dyn Emit<str, u64>| {
                out.emit(word, &counts.sum())
            },
        )
    }

    fn reduce(&mut self, word: &str, counts: &mut Values<u64>, out: &mut TextOutput) -> Result<()> {
        out.write(word, &counts.sum::<u64>())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(WordCount)
}
