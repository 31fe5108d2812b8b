//! Gives each sale its product's name: two inputs with a format each, and a secondary sort that puts the product
//! before its sales, so that the reducer holds only one name.
//!
//! Usage: `join PRODUCTS SALES OUT`, with lines of `id<TAB>name` and of `id,amount`.

use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Join;

const PRODUCT: u8 = 0;
const SALE: u8 = 1;

impl Job for Join {
    const NAME: &'static str = "join";
    type Input = Both<KeyValueInput, TextInput>;
    type Key = Grouped<u64, u8>;
    type Value = str;
    type Output = TextOutput;

    fn map(&mut self, record: Either<(&[u8], &[u8]), Line>, out: &mut impl Emit<Self::Key, str>) -> Result<()> {
        let (order, (id, value)) = match record {
            Either::First((id, name)) => (PRODUCT, (str::from_utf8(id)?, str::from_utf8(name)?)),
            Either::Second(sale) => (SALE, sale.text()?.split_once(',').ok_or("expected id,amount")?),
        };
        out.emit(&Grouped { group: id.parse()?, order }, value)
    }

    fn reduce(&mut self, first: &Self::Key, values: &mut Values<str>, out: &mut TextOutput) -> Result<()> {
        let name = match first.order {
            PRODUCT => values.next_ref().unwrap_or_default().to_owned(),
            _ => format!("unknown product {}", first.group),
        };
        while let Some(amount) = values.next_ref() {
            out.write(&name, amount)?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    sengi_mapreduce::main(Registry::new().with::<Join>(), |driver| {
        let [products, sales, output] = &driver.arguments()[..] else {
            return Err("usage: join PRODUCTS SALES OUT".into());
        };
        let request =
            Request::new(Join, [driver.input(products)?], driver.output(output)?).and_inputs([driver.input(sales)?]);
        driver.run(request).map(drop)
    })
}
