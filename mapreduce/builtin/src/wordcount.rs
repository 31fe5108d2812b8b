//! Counts the words between ASCII white space.

use sengi_mapreduce::{
    Combiner, Driver, Emit, Fold, Job, Line, Request, Result, TextInput, TextOutput, Values,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct WordCount;

impl Job for WordCount {
    const NAME: &'static str = "wordcount";
    type Input = TextInput;
    type Key = [u8];
    type Value = u64;
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<[u8], u64>) -> Result<()> {
        line.words().try_for_each(|word| out.emit(word, &1))
    }

    fn combiner(&self) -> impl Combiner<[u8], u64> {
        Fold(|a, b| a + b)
    }

    fn reduce(
        &mut self,
        word: &[u8],
        counts: &mut Values<u64>,
        out: &mut TextOutput,
    ) -> Result<()> {
        out.write(word, &counts.sum::<u64>())
    }
}

pub fn drive(driver: &mut Driver) -> Result<()> {
    let (inputs, output) = driver.inputs_and_output()?;
    driver.run(Request::new(WordCount, inputs, output))?;
    Ok(())
}
