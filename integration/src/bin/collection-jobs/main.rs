//! Programs of collections, for the tests and the benchmarks.

mod tpch;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;

use sengi_mapreduce::*;

#[derive(clap::Parser)]
enum Program {
    Wordcount {
        input: String,
        output: String,
    },

    Sort {
        input: String,
        output: String,
    },
    /// Prints the lengths of the JSON strings in a folder, in order.
    Lengths {
        input: String,
    },
    /// Fills a local folder twice, and prints its lines each time.
    Reread {
        folder: String,
    },
    Query1 {
        tables: String,
    },
    Query3 {
        tables: String,
    },
    /// Joins rows of 100 bytes, of which half have one key, with two rows for each key.
    SkewedJoin {
        rows: u64,
        #[arg(long)]
        heavy_side_is_right: bool,
    },
    /// Folds each of many keys into a total of 32 KiB.
    WideFold {
        keys: u64,
    },
    /// A loop whose rounds each deal with a failed job, and join with a broadcast side.
    Rounds {
        /// A file in the tasks' working folder, whose length is added to each number.
        #[arg(long)]
        side: Option<String>,
    },
    /// Counts the words, and then the words of each count, in `output/count=N`. The last of its three
    /// jobs waits for a file. Each run adds a line to the local file `runs`.
    Histogram {
        input: String,
        output: String,
        #[arg(long)]
        gate: Option<String>,
    },
}

/// The built-in jobs take any bytes too.
fn byte_lines(input: &str) -> Collection<Vec<u8>> {
    Collection::read::<TextInput>(input, |line| Ok(line.bytes.to_vec()))
}

fn word_counts(input: &str) -> Collection<(Vec<u8>, u64)> {
    byte_lines(input).map_reduce(
        |line, emit| Line::from(&*line).words().for_each(|word| emit(word, 1)),
        |a, b| a + b,
    )
}

fn skewed_join(driver: &mut Driver, rows: u64, heavy_side_is_right: bool) -> Result<()> {
    const KEYS: u64 = 1000;
    let starts = Collection::of((0..rows).step_by(1000)).parts(4);
    let numbers = starts.cache().flat_map(|start| start..start + 1000);
    let heavy = numbers.map(|row| {
        (
            if row % 2 == 0 { 0 } else { row % KEYS },
            format!("{row:0100}"),
        )
    });
    let light = Collection::of((0..KEYS).flat_map(|key| [(key, 1u64), (key, 2)]));
    let pairs = if heavy_side_is_right {
        light.join(&heavy).map(|(_, (factor, row))| (row, factor))
    } else {
        heavy.join(&light).map(|(_, pair)| pair)
    };
    let products = pairs.try_map(|(row, factor)| Ok(((), (1u64, row.parse::<u64>()? * factor))));
    let totals = products.reduce_by_key(|a, b| (a.0 + b.0, a.1 + b.1));
    for ((), (count, sum)) in totals.collect(driver)? {
        println!("{count} {sum}");
    }
    Ok(())
}

fn rounds(driver: &mut Driver, side: Option<String>) -> Result<()> {
    let numbers = Collection::of(0..10u64).cache();
    driver.repeat(1, |driver, round| {
        let lengths = numbers.map_with(side.clone(), |number, side| {
            let length = side.as_ref().map(|path| std::fs::read(path).unwrap().len());
            (number, length.unwrap_or(0) as u64)
        });
        let pairs = numbers.map(|number| (number, number));
        let joined = pairs.broadcast_join(&lengths).collect(driver)?;
        let sum: u64 = joined
            .iter()
            .map(|(_, (number, length))| number + length)
            .sum();
        let failing = numbers.try_map(|_| "no number".parse::<u64>().map_err(Into::into));
        assert!(failing.count(driver).is_err());
        eprintln!("round {round}: {sum} {}", pairs.count(driver)?);
        Ok(if round == 3 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(round + 1)
        })
    })
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Bar {
    count: u64,
    words: u64,
}

fn histogram(driver: &mut Driver, input: &str, output: &str, gate: Option<String>) -> Result<()> {
    writeln!(
        std::fs::File::options()
            .append(true)
            .create(true)
            .open("runs")?
    )?;
    let bars = word_counts(input)
        .map(|(_, count)| (count, 1))
        .reduce_by_key(|a, b| a + b);
    let bars = bars.group_by_key().map(|count, words| Bar {
        count,
        words: words.sum(),
    });
    let bars = bars.map_with(gate, |bar, gate| {
        while gate.as_ref().is_some_and(|gate| !Path::new(gate).exists()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        bar
    });
    driver.write(bars.to_json(output).partition_by("count"))
}

fn main() -> std::process::ExitCode {
    pipeline(|driver, program: Program| match program {
        Program::Wordcount { input, output } => driver.write(word_counts(&input).to_pairs(output)),
        Program::Sort { input, output } => driver.write(byte_lines(&input).sort().to_lines(output)),
        Program::WideFold { keys } => {
            let pairs = Collection::of(0..keys).map(|key| (key, 1));
            let totals = pairs.fold_by_key(
                vec![0u64; 4096],
                |all, one| all[0] += one,
                |all, more| all[0] += more[0],
            );
            println!("{}", totals.count(driver)?);
            Ok(())
        }
        Program::Lengths { input } => {
            let lengths = Collection::<String>::json(&input).map(|text| text.len() as u64);
            println!("{:?}", lengths.sort().collect(driver)?);
            Ok(())
        }
        Program::Reread { folder } => {
            for name in ["first", "the second"] {
                std::fs::create_dir(&folder)?;
                std::fs::write(Path::new(&folder).join(name), name)?;
                println!("{:?}", Collection::lines(&folder).collect(driver)?);
                std::fs::remove_dir_all(&folder)?;
            }
            Ok(())
        }
        Program::Rounds { side } => rounds(driver, side),
        Program::Query1 { tables } => tpch::query_1(driver, &tables),
        Program::Query3 { tables } => tpch::query_3(driver, &tables),
        Program::SkewedJoin {
            rows,
            heavy_side_is_right,
        } => skewed_join(driver, rows, heavy_side_is_right),
        Program::Histogram {
            input,
            output,
            gate,
        } => histogram(driver, &input, &output, gate),
    })
}
