//! What a Streaming job does with `cat` as its mapper and reducer, in Rust.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct SortLines;

impl Job for SortLines {
    const NAME: &'static str = "sort-lines";
    type Input = KeyValueInput;
    type Key = [u8];
    type Value = [u8];
    type Output = TextOutput;

    fn map(&mut self, (key, value): (&[u8], &[u8]), out: &mut impl Emit<[u8], [u8]>) -> Result<()> {
        out.emit(key, value)
    }

    fn reduce(
        &mut self,
        key: &[u8],
        values: &mut Values<[u8]>,
        out: &mut TextOutput,
    ) -> Result<()> {
        while let Some(value) = values.next_ref() {
            out.write(key, value)?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::run(SortLines)
}
