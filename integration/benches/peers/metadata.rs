//! Names, beside HDFS.

use sengi_client::FileSystem;
use sengi_integration::peers::{Hdfs, peer};
use sengi_integration::{Cluster, Run};

use crate::figures::{Figure, compare, rate};
use crate::limits;

const OPERATIONS: [&str; 6] = ["create", "mkdir", "stat", "list100", "rename", "delete"];
const RUNS: usize = 9;
const RENAME: usize = 4;

type Rates = [Figure; OPERATIONS.len()];

fn rates_through_java(url: &str, threads: usize) -> Rates {
    let printed = peer("hdfs-bench")
        .args([url, "meta", "--threads", &threads.to_string()])
        .args(["--runs", &RUNS.to_string()])
        .ok();
    OPERATIONS
        .map(|name| Figure::printed("/s", &printed, &format!("{name}_per_s threads={threads}")))
}

/// The same calls on the same paths as in `HdfsBench.java`.
fn one_run(fs: &FileSystem, threads: usize) -> [f64; OPERATIONS.len()] {
    const CALLS: usize = 5000;
    let top = format!("/hdfs-bench-{:036x}", fastrand::u128(..));
    let folder = |number: usize| format!("{top}/files/{}", number / 100);
    let file = |number: usize| format!("{}/f{number}", folder(number));
    let renamed = |number: usize| format!("{}/g{number}", folder(number));
    let directory = |number: usize| format!("{top}/dirs/{}/d{number}", number / 100);
    let rates = [
        rate(CALLS, threads, |it| fs.write(&file(it), b"").unwrap()),
        rate(CALLS, threads, |it| {
            fs.create_dir_all(&directory(it)).unwrap();
        }),
        rate(4 * CALLS, threads, |it| {
            drop(fs.status(&file(it % CALLS)).unwrap())
        }),
        rate(CALLS, threads, |it| {
            assert_eq!(fs.list(&folder(it)).unwrap().len(), 100)
        }),
        rate(CALLS, threads, |it| {
            fs.rename(&file(it), &renamed(it)).unwrap()
        }),
        rate(CALLS, threads, |it| fs.remove(&renamed(it)).unwrap()),
    ];
    fs.remove_all(&top).unwrap();
    rates
}

fn compare_rates(work: &str, ours: Rates, theirs: Rates) {
    for (index, name) in OPERATIONS.iter().enumerate() {
        compare(
            &format!("{work}: {name}"),
            ours[index],
            "HDFS",
            theirs[index],
        );
    }
    let mean = |rates: Rates| {
        let product: f64 = rates.iter().map(|rate| rate.median).product();
        Figure::of("/s", [product.powf(1.0 / OPERATIONS.len() as f64)])
    };
    compare(
        &format!("{work}: geometric mean"),
        mean(ours),
        "HDFS",
        mean(theirs),
    );
}

pub fn through_java() {
    let ours = rates_through_java(&Cluster::start("").url(), 16);
    let theirs = rates_through_java(&Hdfs::start(3).url(), 16);
    compare_rates("Metadata", ours, theirs);
    let syncs = limits::synced_changes();
    compare(
        "Metadata: rename",
        ours[RENAME],
        "Limit: the disk's syncs",
        syncs,
    );
}

pub fn through_own_clients() {
    const THREADS: usize = 64;
    let cluster = Cluster::start("");
    let runs: Vec<_> = (0..RUNS).map(|_| one_run(&cluster.fs, THREADS)).collect();
    drop(cluster);
    let ours = std::array::from_fn(|index| Figure::of("/s", runs.iter().map(|run| run[index])));
    let theirs = rates_through_java(&Hdfs::start(3).url(), THREADS);
    compare_rates("Own clients", ours, theirs);
}
