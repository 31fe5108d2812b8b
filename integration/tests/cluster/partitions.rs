//! Keys that Hadoop's hash puts on few reducers.

use sengi_integration::{Cluster, Run};
use sengi_mapreduce::{Emit, Job, Key, Line, Result, Settings, TextInput, TextOutput, Values};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Days;

impl Job for Days {
    const NAME: &'static str = "days";
    type Input = TextInput;
    type Key = u64;
    type Value = ();
    type Output = TextOutput;

    fn map(&mut self, _: Line, out: &mut impl Emit<u64, ()>) -> Result<()> {
        (0..1500).try_for_each(|day| out.emit(&(day * 86_400), &()))
    }

    fn reduce(&mut self, second: &u64, _: &mut Values<()>, out: &mut TextOutput) -> Result<()> {
        out.write_line(second)
    }
}

#[test]
fn the_even_hash_spreads_whole_days_and_the_default_does_not_change() {
    let keys_per_reducer = |settings: &Settings| -> Vec<usize> {
        let tested = sengi_mapreduce::test(Days, [""], settings).unwrap();
        tested
            .files
            .values()
            .map(|part| String::from_utf8_lossy(part).lines().count())
            .collect()
    };
    let mut settings = Settings::default();
    settings.set("mapreduce.job.reduces", 15).unwrap();
    let mut by_hash_code = vec![0; 15];
    for day in 0..1500u64 {
        by_hash_code[(day * 86_400).hash_code() as usize % 15] += 1;
    }
    assert!(by_hash_code.contains(&0));
    assert_eq!(keys_per_reducer(&settings), by_hash_code);

    settings.set("sengi.partition.hash", "even").unwrap();
    let spread = keys_per_reducer(&settings);
    assert!(
        spread.iter().all(|keys| (50..150).contains(keys)),
        "{spread:?}"
    );
}

#[test]
fn a_job_with_most_reducers_empty_points_to_the_even_hash() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.reduces=5");
    // Hadoop's hash modulo 5 follows from the sum of the bytes, which is the same for all of these.
    let words: String = (0..100)
        .map(|number| format!("{number:02}{:02}\n", 99 - number))
        .collect();
    cluster.fs.write("/in", words.as_bytes()).unwrap();
    let empty_parts = |output: &str| {
        cluster
            .parts(output)
            .iter()
            .filter(|part| part.is_empty())
            .count()
    };
    for job in [
        "wordcount /in /out",
        "streaming -mapper cat -input /in -output /out",
    ] {
        let uneven = cluster.sengi(&format!("run {job}")).outcome().succeeded();
        assert_eq!(empty_parts("/out"), 4);
        assert!(
            uneven.stderr.contains("4 of 5 reducers"),
            "{}",
            uneven.stderr
        );
        assert!(
            uneven.stderr.contains("sengi.partition.hash=even"),
            "{}",
            uneven.stderr
        );
        cluster.fs.remove_all("/out").unwrap();

        let even = cluster
            .sengi(&format!("run {job} -Dsengi.partition.hash=even"))
            .outcome()
            .succeeded();
        assert_eq!(empty_parts("/out"), 0);
        assert!(
            !even.stderr.contains("sengi.partition.hash"),
            "{}",
            even.stderr
        );
        cluster.fs.remove_all("/out").unwrap();
    }

    cluster.fs.write("/one-key", b"a a a\n").unwrap();
    let hopeless = cluster
        .sengi("run wordcount /one-key /out")
        .outcome()
        .succeeded();
    assert!(
        !hopeless.stderr.contains("sengi.partition.hash"),
        "{}",
        hopeless.stderr
    );
}
