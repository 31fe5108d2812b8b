//! Whole jobs. sengi's time is that of its command, and a peer's is what it reports for the job alone.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use sengi_integration::peers::peer;
use sengi_integration::{Cluster, Run, data, program, repository, wait_until};

use crate::figures::{Figure, compare, corpus, seconds, settle};
use crate::limits;

const TWO_REDUCERS: &str = "-Dmapreduce.job.reduces=2";

pub fn cluster_with(input: &Path) -> Cluster {
    let cluster = Cluster::start("");
    cluster.sengi("fs -put").arg(input).arg("/in").ok();
    cluster
}

/// Times a command that writes `/out`, which is left from the last run.
pub fn time_job(cluster: &Cluster, runs: usize, mut command: Command) -> Figure {
    let replica_files = || cluster.find_files(|name| name.starts_with("blk_")).len();
    let before = replica_files();
    Figure::repeat(" s", runs, |_| {
        cluster.sengi("fs -rm -r -f /out").ok();
        wait_until("the last output is freed, as a peer's is", || {
            replica_files() <= before
        });
        settle();
        seconds(|| command.ok())
    })
}

/// A file, or the part files of a folder in order. It is deleted.
fn take_output(path: &Path) -> Vec<u8> {
    let local = sengi_client::FileSystem::local().unwrap();
    let files = local
        .list(path.to_str().unwrap())
        .unwrap()
        .into_iter()
        .filter(|file| !file.name().starts_with(['_', '.']));
    let content = files
        .map(|file| local.read(&file.path).unwrap())
        .collect::<Vec<_>>()
        .concat();
    local.remove_all(path.to_str().unwrap()).unwrap();
    content
}

/// Runs a peer on the local file, checks its output, and returns the time that it prints under `name`.
/// `words` are a script and its first arguments, of which the last is the job.
fn time_peer(words: &str, input: &Path, name: &str, runs: usize, expected: &[u8]) -> Figure {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let (script, arguments) = words.split_once(' ').unwrap();
    Figure::repeat(" s", runs, |_| {
        settle();
        let printed = peer(script)
            .args(arguments.split(' '))
            .args([input, &out])
            .ok();
        let output = take_output(&out);
        let agrees = if words.ends_with("sort") {
            output == expected
        } else {
            data::sorted_lines(&output) == data::sorted_lines(expected)
        };
        assert!(agrees, "{words} disagrees");
        Figure::printed(" s", &printed, name).median
    })
}

fn time_engine(engine_and_job: &str, input: &Path, runs: usize, expected: &[u8]) -> Figure {
    let words = format!("engine-job {engine_and_job}");
    time_peer(&words, input, "job_s", runs, expected)
}

/// `sengi run`, from `/in` to `/out` with two reducers.
fn run(cluster: &Cluster, job: impl AsRef<OsStr>) -> Command {
    let mut command = cluster.sengi("run");
    command.arg(job).args(["/in", "/out", TWO_REDUCERS]);
    command
}

pub fn wordcount() {
    let input = corpus("1024");
    let work = "Word count, 1 GiB";
    let cluster = cluster_with(&input);
    let ours = time_job(&cluster, 5, run(&cluster, "wordcount"));
    let parts = cluster.parts("/out");
    let counts = parts.concat();
    let clickhouse = time_engine("clickhouse wordcount", &input, 3, &counts);
    compare(work, ours, "ClickHouse", clickhouse);
    let plain = time_job(&cluster, 5, run(&cluster, program("plain-wordcount")));
    assert!(cluster.parts("/out") == parts);
    compare(
        "Word count, 1 GiB, with a plain combiner",
        plain,
        "ClickHouse",
        clickhouse,
    );
    let duckdb = time_engine("duckdb wordcount", &input, 3, &counts);
    compare(work, ours, "DuckDB", duckdb);
    let polars = time_engine("polars wordcount", &input, 1, &counts);
    compare(work, ours, "Polars", polars);
    let local = Figure::repeat(" s", 5, |_| {
        let time = seconds(|| {
            cluster
                .sengi("run --local wordcount")
                .arg(&input)
                .arg("out")
                .ok()
        });
        let output = take_output(&cluster.local("out"));
        assert!(data::sorted_lines(&output) == data::sorted_lines(&counts));
        time
    });
    compare(
        "Word count, 1 GiB, `--local`",
        local,
        "ClickHouse",
        clickhouse,
    );
    compare(
        work,
        ours,
        "Limit: hashing the words",
        limits::hash_words(&input),
    );
    compare(
        work,
        ours,
        "Spark, warm",
        time_peer("spark-job wordcount", &input, "warm_job_s", 1, &counts),
    );
    compare(
        work,
        ours,
        "Hadoop",
        time_peer("hadoop-job wordcount", &input, "job_s", 1, &counts),
    );
}

pub fn sort() {
    let input = corpus("--records 10000000");
    let work = "Sort, 1 GB";
    let cluster = cluster_with(&input);
    let ours = time_job(
        &cluster,
        5,
        cluster.sengi("run terasort /in /out -Dmapreduce.job.reduces=2 -Ddfs.replication=1"),
    );
    let sorted = cluster.parts("/out").concat();
    for (name, job) in [("ClickHouse", "clickhouse sort"), ("Polars", "polars sort")] {
        compare(work, ours, name, time_engine(job, &input, 3, &sorted));
    }
    compare(
        work,
        ours,
        "Spark, warm",
        time_peer("spark-job sort", &input, "warm_job_s", 3, &sorted),
    );
    compare(
        work,
        ours,
        "Hadoop",
        time_peer("hadoop-job sort", &input, "job_s", 1, &sorted),
    );
    let gnu = Figure::repeat(" s", 3, |_| {
        let mut sort = Command::new("sort");
        let time = seconds(|| {
            sort.args(["--parallel=2", "-S4G", "-o"])
                .args([&cluster.local("out"), &input])
                .env("LC_ALL", "C")
                .ok()
        });
        assert!(take_output(&cluster.local("out")) == sorted);
        time
    });
    compare(work, ours, "GNU sort", gnu);
    compare(
        work,
        ours,
        "Limit: sorting in memory",
        limits::sort_records(&input),
    );
}

/// 50 million lines of a key and a number, in no order. The file is kept for later runs.
fn keyed_numbers() -> PathBuf {
    let path = program("corpus-keyed-numbers");
    if !path.exists() {
        let unfinished = path.with_extension("unfinished");
        let mut file = std::io::BufWriter::new(std::fs::File::create(&unfinished).unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000_000 {
            writeln!(file, "{}\t{}", random.u32(..10_000_000), random.u32(..1000)).unwrap();
        }
        file.flush().unwrap();
        std::fs::rename(unfinished, &path).unwrap();
    }
    path
}

pub fn group() {
    let input = keyed_numbers();
    let cluster = cluster_with(&input);
    let ours = time_job(&cluster, 5, run(&cluster, program("sum-by-key")));
    let sums = cluster.parts("/out").concat();
    for (name, job) in [("ClickHouse", "clickhouse sum"), ("DuckDB", "duckdb sum")] {
        let theirs = time_engine(job, &input, 3, &sums);
        compare("Sum 50 million rows by 10 million keys", ours, name, theirs);
    }
}

pub fn python() {
    let input = corpus("128");
    let cluster = cluster_with(&input);
    let mut command = cluster.sengi("run streaming -input /in -output /out");
    command
        .args([TWO_REDUCERS, "-files"])
        .arg(repository().join("examples/streaming/wordcount.py"))
        .args(["-cmdenv", "PYTHONUNBUFFERED="])
        .args(["-mapper", "wordcount.py map"])
        .args(["-reducer", "wordcount.py reduce"]);
    let ours = time_job(&cluster, 3, command);
    let counts = cluster.parts("/out").concat();
    compare(
        "Python Streaming word count, 128 MiB",
        ours,
        "PySpark, warm",
        time_engine("pyspark wordcount", &input, 1, &counts),
    );
}

pub fn tiny() {
    let input = corpus("1");
    let work = "Word count, 1 MiB";
    let cluster = cluster_with(&input);
    let ours = time_job(&cluster, 21, cluster.sengi("run wordcount /in /out"));
    let counts = cluster.parts("/out").concat();
    compare(
        work,
        ours,
        "Spark, warm",
        time_peer("spark-job wordcount", &input, "warm_job_s", 3, &counts),
    );
    compare(
        work,
        ours,
        "Hadoop",
        time_peer("hadoop-job wordcount", &input, "job_s", 3, &counts),
    );
    compare(
        work,
        ours,
        "Limit: hashing the words",
        limits::hash_words(&input),
    );
}
