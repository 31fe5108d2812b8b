//! Totals for each city, in one file for each province: a custom partitioner, a counter and a named output.
//!
//! Usage: `provinces SALES OUT PROVINCE...`, with lines of `province,city,amount`.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Totals {
    provinces: Vec<String>,
}

impl Job for Totals {
    const NAME: &'static str = "provinces";
    type Input = TextInput;
    type Key = (String, String);
    type Value = i64;
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<Self::Key, i64>) -> Result<()> {
        let [province, city, amount] = line.text()?.split(',').collect::<Vec<_>>()[..] else {
            return Err("expected province,city,amount".into());
        };
        out.emit(&(province.to_owned(), city.to_owned()), &amount.parse()?)
    }

    fn combiner(&self) -> impl Combiner<Self::Key, i64> {
        Fold(|a, b| a + b)
    }

    fn partition(&self, (province, _): &Self::Key, _: u32) -> u32 {
        self.provinces.iter().position(|known| known == province).unwrap_or(0) as u32
    }

    fn reduce(&mut self, (province, city): &Self::Key, amounts: &mut Values<i64>, out: &mut TextOutput) -> Result<()> {
        if self.provinces.contains(province) {
            return out.write(city, &amounts.sum::<i64>());
        }
        amounts.task().counter("provinces", "cities elsewhere").add(1);
        out.named("elsewhere").write(&format!("{province},{city}"), &amounts.sum::<i64>())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::main(Registry::new().with::<Totals>(), |driver| {
        let [sales, output, provinces @ ..] = &driver.arguments()[..] else {
            return Err("usage: provinces SALES OUT PROVINCE...".into());
        };
        let request =
            Request::new(Totals { provinces: provinces.to_vec() }, [driver.input(sales)?], driver.output(output)?);
        driver.run(request.set("mapreduce.job.reduces", provinces.len().max(1))?).map(drop)
    })
}
