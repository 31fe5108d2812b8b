use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct WordCount;

impl Job for WordCount {
    const NAME: &'static str = "wordcount";
    type Input = TextInput;
    type Key = str;
    type Value = u64;
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<str, u64>) -> Result<()> {
        line.text()?.split_ascii_whitespace().try_for_each(|word| out.emit(word, &1))
    }

    fn reduce(&mut self, word: &str, counts: &mut Values<u64>, out: &mut TextOutput) -> Result<()> {
        out.write(word, &counts.sum::<u64>())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(WordCount)
}
