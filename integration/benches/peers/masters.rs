//! What replicated masters cost, and how soon they fail over.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sengi_integration::peers::{Hdfs, peer};
use sengi_integration::release::RELEASE;
use sengi_integration::{Cluster, Run, data, own_loopback_address, program};

use crate::figures::{Figure, compare, seconds, settle};

const OPERATIONS: [&str; 6] = ["create", "mkdir", "stat", "list100", "rename", "delete"];
const THREADS: u64 = 16;
const FILES: u64 = 1_000_000;

/// A cluster with one master, of today's program or the release's.
struct Plain<'a> {
    sengi: &'a Path,
    folder: tempfile::TempDir,
}

impl<'a> Plain<'a> {
    fn start(sengi: &'a Path) -> Self {
        let cluster = Self {
            sengi,
            folder: tempfile::tempdir().unwrap(),
        };
        let mut start = cluster.manage("start");
        start
            .args(["--port", "0", "--bind", &own_loopback_address()])
            .ok();
        cluster
    }

    fn manage(&self, action: &str) -> Command {
        let mut command = Command::new(self.sengi);
        command
            .args(["cluster", action, "--dir"])
            .arg(self.folder.path());
        command
    }

    fn url(&self) -> String {
        let status = self.manage("status").arg("--json").outcome().json();
        format!("hdfs://{}", status["namenode"].as_str().unwrap())
    }
}

impl Drop for Plain<'_> {
    fn drop(&mut self) {
        self.manage("stop").outcome();
    }
}

fn metadata_rates(url: &str, runs: u32) -> [Figure; 6] {
    settle();
    let mut bench = peer("hdfs-bench");
    let printed = bench
        .args([url, "meta", "--threads", "16", "--runs", &runs.to_string()])
        .ok();
    OPERATIONS.map(|name| Figure::printed("/s", &printed, &format!("{name}_per_s threads=16")))
}

pub fn replication() {
    let today = program("sengi-under-test");
    let mut starts = [Vec::new(), Vec::new()];
    for _ in 0..15 {
        for (sengi, samples) in [&today, &RELEASE.sengi].into_iter().zip(&mut starts) {
            let mut cluster = None;
            settle();
            samples.push(seconds(|| cluster = Some(Plain::start(sengi))));
        }
    }
    let [ours, theirs] = starts.map(|samples| Figure::of(" s", samples));
    compare("One master: start", ours, "The release", theirs);

    // They take turns, since a machine's speed drifts by more than they differ.
    let mut ours = Vec::new();
    let mut releases = Vec::new();
    for _ in 0..5 {
        ours.push(metadata_rates(&Plain::start(&today).url(), 3));
        releases.push(metadata_rates(&Plain::start(&RELEASE.sengi).url(), 3));
    }
    for (row, name) in OPERATIONS.iter().enumerate() {
        let over =
            |turns: &[[Figure; 6]]| Figure::of("/s", turns.iter().map(|turn| turn[row].median));
        let work = format!("One master: {name}");
        compare(&work, over(&ours), "The release", over(&releases));
    }

    let cluster = Cluster::start("--masters 3");
    let active = cluster.address_of(&cluster.active("namenode"));
    let three = metadata_rates(&format!("hdfs://{active}"), 9);
    drop(cluster);
    let hdfs = metadata_rates(&Hdfs::start(3).url(), 9);
    for (row, name) in OPERATIONS.iter().enumerate() {
        compare(
            &format!("Three masters: {name}"),
            three[row],
            "HDFS",
            hdfs[row],
        );
    }
}

fn against_limit(work: &str, samples: &[f64], limit: f64) {
    let ours = Figure::of(" s", samples.iter().copied());
    compare(work, ours, "The limit", Figure::of(" s", [limit]));
}

/// Every tenth file has a block, with three replicas.
fn fill(cluster: &Cluster) {
    std::thread::scope(|scope| {
        for thread in 0..4 * THREADS {
            scope.spawn(move || {
                for number in 0..FILES / (4 * THREADS) {
                    let content: &[u8] = if number % 10 == 0 { b"x" } else { b"" };
                    cluster
                        .fs
                        .write(&format!("/{thread}/{number}"), content)
                        .unwrap();
                }
            });
        }
    });
}

pub fn failover() {
    // Syncs of replicas would only make the filling slow.
    let cluster = Cluster::start("--masters 3 -Ddfs.datanode.synconclose=false");
    fill(&cluster);
    let written = AtomicU64::new(0);
    let write = || {
        let path = format!("/written/{}", written.fetch_add(1, Ordering::Relaxed));
        cluster.fs.write(&path, b"x").unwrap();
    };
    let time_to_next_write = |signal| {
        write();
        let active = cluster.active("namenode");
        cluster.signal(&active, signal);
        let time = seconds(write);
        cluster.signal(&active, Signal::CONT);
        cluster.restart();
        time
    };

    let kills = [Signal::KILL; 50].map(time_to_next_write);
    against_limit("From a kill of the leader to the next write", &kills, 2.0);
    let worst = kills.into_iter().fold(0.0, f64::max);
    against_limit("The worst of those 50", &[worst], 4.0);
    let pauses = [Signal::STOP; 15].map(time_to_next_write);
    against_limit("From a pause of the leader to the next write", &pauses, 3.0);

    let transfers = std::thread::scope(|scope| {
        let transfer = || seconds(|| cluster.sengi("admin masters transfer").ok());
        let transferring = scope.spawn(move || [(); 15].map(|()| transfer()));
        while !transferring.is_finished() {
            write();
        }
        transferring.join().unwrap()
    });
    against_limit(
        "`admin masters transfer`, with no failed call",
        &transfers,
        0.5,
    );
}

/// Changes of names, writes and jobs keep both cores busy.
pub fn quiet_hour() {
    let cluster = Cluster::start("--masters 3");
    let term = || {
        let list = cluster.sengi("admin masters list --json").outcome().json();
        list["term"].as_u64().unwrap()
    };
    let first_term = term();
    let end = Instant::now() + Duration::from_secs(3600);
    let text = data::text(1, 16 << 20);
    std::thread::scope(|scope| {
        for thread in 0..THREADS / 4 {
            let fs = &cluster.fs;
            scope.spawn(move || {
                let path = format!("/folder-{thread}");
                while Instant::now() < end {
                    fs.create_dir(&path).unwrap();
                    fs.remove(&path).unwrap();
                }
            });
        }
        while Instant::now() < end {
            cluster.fs.write("/job/in", &text).unwrap();
            cluster.sengi("run wordcount /job/in /job/out").ok();
            cluster.fs.remove_all("/job").unwrap();
        }
    });
    println!(
        "| Elections in an hour of full load | {} | The limit | 0 | |",
        term() - first_term
    );
}
