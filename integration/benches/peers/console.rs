//! How long the console's pages take with 1,000 jobs, a job of 100,000 tasks, and a folder of a million files.
//! The masters are real processes. Their workers only report, so that the setting up takes a minute.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sengi_integration::{Cluster, Run, http, own_loopback_address, sengi, wait_until};
use sengi_net::rpc::{self, Connection};
use sengi_net::security::Credentials;
use sengi_proto::PROTOCOL_VERSION;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{self, AttemptReport, AttemptState, Counter, TaskKind, TrackerHeartbeat};

use crate::figures::{Figure, compare, seconds};
use crate::synthetic::{make_namespace, start_datanode, write_file};

const JOBS: usize = 1000;
const TASKS: u32 = 100_000;
const FILES: u32 = 1_000_000;
const TRACKERS: usize = 20;
const LIMIT_MS: f64 = 300.0;

fn measure(what: &str, address: &str, target: &str) {
    let times = Figure::repeat(" ms", 5, |_| {
        let fetch = || {
            assert_eq!(
                http::request(address, &format!("GET {target}"), &[], b"").status,
                200
            )
        };
        1e3 * seconds(fetch)
    });
    compare(what, times, "The limit", Figure::of(" ms", [LIMIT_MS]));
}

/// Plays a TaskTracker whose attempts succeed at once, with counters like these. A large job's last map
/// waits for `may_finish`.
fn start_tracker(
    address: &str,
    number: usize,
    counters: Vec<Counter>,
    may_finish: Arc<AtomicBool>,
) {
    let name = format!("tracker-{number}");
    let tracker = jobs::Tracker {
        node: name.clone(),
        rack: "/rack".to_owned(),
        address: name,
        map_slots: 8,
        reduce_slots: 2,
        ..Default::default()
    };
    let registration = jobs::TrackerRegistration {
        tracker,
        protocol: PROTOCOL_VERSION,
        ..Default::default()
    };
    let jobtracker = Connection::new("JobTracker", address, Credentials::default()).unwrap();
    let opening = TrackerHeartbeat {
        registration: Some(registration),
        reports: Vec::new(),
    };
    let mut link = rpc::block_on(jobtracker.open(opening)).unwrap();
    let sender = link.sender();
    std::thread::spawn(move || {
        while rpc::block_on(sender.send(TrackerHeartbeat::default())).is_ok() {
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    std::thread::spawn(move || {
        while let Ok(orders) = rpc::block_on(link.receive()) {
            let mut heartbeat = TrackerHeartbeat::default();
            for order in orders.orders {
                let Some(Order::Launch(launch)) = order.order else {
                    continue;
                };
                if launch.attempt.kind() == TaskKind::Map && launch.attempt.index == TASKS - 1 {
                    wait_until("the pages are measured", || {
                        may_finish.load(Ordering::Relaxed)
                    });
                }
                let vary = |counter: &Counter| Counter {
                    value: fastrand::i64(0..1000),
                    ..counter.clone()
                };
                heartbeat.reports.push(AttemptReport {
                    attempt: launch.attempt,
                    state: AttemptState::Succeeded.into(),
                    counters: counters.iter().map(vary).collect(),
                    ..Default::default()
                });
            }
            let _ = rpc::block_on(link.send(heartbeat));
        }
    });
}

/// Those of a real job, which has more than any one of its tasks.
fn real_counters(cluster: &Cluster) -> Vec<Counter> {
    cluster.fs.write("/in", b"some words\n").unwrap();
    cluster.sengi("run wordcount /in /out").ok();
    let mut counters = Vec::new();
    for (group, values) in cluster.job(1).status().unwrap().counters {
        for (name, value) in values {
            counters.push(Counter {
                group: group.clone(),
                name,
                value,
            });
        }
    }
    counters
}

fn job_pages(cluster: &Cluster, id: &str, when: &str) {
    let attempt = id.replace("job", "attempt") + "_m_050000_0";
    for (what, target) in [
        ("Its page", format!("/job?id={id}")),
        ("Its attempts by time", format!("/attempts?id={id}")),
        (
            "Its last attempts by records",
            format!("/attempts?id={id}&sort=records_in&skip=99900"),
        ),
        ("One attempt", format!("/log?id={id}&attempt={attempt}")),
    ] {
        measure(
            &format!("100,000 tasks, {when}: {}", what.to_lowercase()),
            &cluster.address,
            &target,
        );
    }
}

fn jobs() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.map.speculative=false");
    let counters = real_counters(&cluster);
    cluster.kill("tasktracker-1");
    let may_finish = Arc::new(AtomicBool::new(false));
    for number in 0..TRACKERS {
        start_tracker(
            &cluster.address_of("jobtracker"),
            number,
            counters.clone(),
            may_finish.clone(),
        );
    }
    for number in 2..JOBS {
        cluster
            .sengi(&format!("run teragen 1 /small-{number}"))
            .ok();
    }
    let client = cluster
        .sengi(&format!(
            "run teragen -Dmapreduce.job.maps={TASKS} {TASKS} /large"
        ))
        .start();
    let job = cluster.job(JOBS);
    wait_until("only the last maps run", || {
        job.status()
            .unwrap()
            .map_counts
            .is_some_and(|counts| counts.waiting == 0)
    });
    job_pages(&cluster, &job.id(), "running");
    may_finish.store(true, Ordering::Relaxed);
    client.finish().succeeded();
    let first = seconds(|| {
        http::request(
            &cluster.address,
            &format!("GET /job?id={}", job.id()),
            &[],
            b"",
        )
    });
    let limit = Figure::of(" ms", [LIMIT_MS]);
    compare(
        "100,000 tasks, at the moment of its end: its page",
        Figure::of(" ms", [1e3 * first]),
        "The limit",
        limit,
    );
    job_pages(&cluster, &job.id(), "ended");
    for (what, target) in [
        ("the first page", "/"),
        ("the list", "/jobs"),
        ("a search", "/jobs?find=small-99"),
    ] {
        measure(&format!("1,000 jobs: {what}"), &cluster.address, target);
    }
}

fn files() {
    let folder = tempfile::tempdir().unwrap();
    let blocks = make_namespace(folder.path(), |leader, blocks| {
        for number in 0..FILES {
            let name = number.wrapping_mul(0x9e37_79b9);
            write_file(leader, format!("/tmp/many/file-{name:010}"), 1, blocks);
        }
    });
    let host = own_loopback_address();
    let address = format!("{host}:8020");
    let _namenode = sengi(["namenode", "--bind", &host, "--dir"])
        .arg(folder.path())
        .start();
    wait_until("the NameNode answers", || {
        sengi(["--cluster", &address, "fs", "-ls", "/"])
            .outcome()
            .code
            == Some(0)
    });
    let must_stop = start_datanode(&address, 1, blocks.into());
    sengi(["--cluster", &address, "admin", "safemode", "wait"]).ok();
    for (what, query) in [
        ("the first by name", ""),
        ("the last by name", "&last=true"),
        ("a search", "&find=12345"),
        ("the largest", "&sort=size&descending=true"),
        ("the newest", "&sort=time&descending=true"),
    ] {
        measure(
            &format!("A million files: {what}"),
            &address,
            &format!("/files?path=/tmp/many{query}"),
        );
    }
    must_stop.store(true, Ordering::Relaxed);
}

pub fn pages() {
    jobs();
    files();
}
