//! Writers, a reader, copies and jobs on real processes, under random faults. It needs root, loop devices, `ip`,
//! `nft` and the peers.
//!
//! `ROUNDS` sets its length, and `SEED` the order of the faults.

mod faults;
mod rack;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use faults::{Injector, Kind};
use rack::{CLIENT, MASTERS, Rack, SERVERS};
use sengi_base::clock::wall_ms;
use sengi_client::{FileSystem, JobKind, JobState, Jobs, Settings};
use sengi_integration::hosts::Hosts;
use sengi_integration::java::{self, Hadoop};
use sengi_integration::workload::{Progress, Writer, while_writing};
use sengi_integration::{Run, data, program, wait_until};

/// A round's faults. Those of one step overlap, on different hosts.
const HARSH_ROUND: [&[Kind]; 10] = {
    use Kind::*;
    [
        &[PowerCut],
        &[Kill, Partition],
        &[FlippedBit, Pause],
        &[PowerCut],
        &[FullDisk, Kill],
        &[Kill, FlippedBit],
        &[Partition, Pause],
        &[LateStart],
        &[WipedMaster],
        &[Crowd, Crowd],
    ]
};
/// The last rounds leave the daemons alive, so that growth would show.
const GENTLE_ROUND: [&[Kind]; 3] = [
    &[Kind::Pause, Kind::Partition],
    &[Kind::FlippedBit, Kind::Pause],
    &[Kind::Partition],
];
const GENTLE_ROUNDS: u64 = 4;
/// For memory in MiB, descriptors, threads and disk in MiB.
const USAGE_LIMITS: [u64; 4] = [150, 150, 100, 150];

fn connect(wait: &str) -> FileSystem {
    let mut settings = Settings::default();
    let mut fs = None;
    settings.set("sengi.client.wait", wait).unwrap();
    wait_until("the NameNode answers", || {
        FileSystem::connect(&rack::namenodes(), &settings)
            .map(|it| fs = Some(it))
            .is_ok()
    });
    fs.unwrap()
}

fn job(hosts: &Hosts, output: &str) -> std::process::Command {
    let mut command = hosts
        .sengi(CLIENT, "run --json streaming -Dmapreduce.job.queuename=etl -input /in -reducer uniq -numReduceTasks 2 -Dmapred.min.split.size=256k");
    command.args(["-mapper", "sh -c 'sleep 0.2; cat'", "-output", output]);
    command
}

fn output_of(fs: &FileSystem, folder: &str) -> Vec<(String, Vec<u8>)> {
    fs.list(folder)
        .unwrap()
        .iter()
        .map(|file| (file.name().to_owned(), fs.read(&file.path).unwrap()))
        .collect()
}

fn keep_reading(input: &[u8], progress: &Progress) {
    let fs = connect("1s");
    while !progress.must_stop.load(Ordering::Relaxed) {
        let mut read = Vec::new();
        let is_whole = fs
            .open("/in")
            .is_ok_and(|mut file| file.read_to_end(&mut read).is_ok());
        assert!(
            if is_whole {
                read == input
            } else {
                input.starts_with(&read)
            },
            "a read has given wrong bytes"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A submission that a fault refuses makes no job, and a client may lose sight of its job. Whichever JobTracker has
/// had it, every output is checked afterwards.
fn keep_submitting(hosts: &Hosts, progress: &Progress, succeeded: &Mutex<Vec<String>>) {
    while !progress.must_stop.load(Ordering::Relaxed) {
        let output = format!("/out/{:x}", fastrand::u64(..));
        let outcome = job(hosts, &output).outcome();
        if !outcome.stdout.is_empty() {
            assert_eq!(outcome.json()["state"], "SUCCEEDED", "{}", outcome.stderr);
            succeeded.lock().unwrap().push(output);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A copy may fail under faults. Each that succeeds must be there afterwards.
fn keep_copying(hosts: &Hosts, progress: &Progress, copied: &Mutex<Vec<String>>) {
    while !progress.must_stop.load(Ordering::Relaxed) {
        let target = format!("/copies/{:x}", fastrand::u64(..));
        let outcome = hosts
            .sengi(CLIENT, &format!("distcp /in {target}"))
            .outcome();
        if outcome.code == Some(0) {
            copied.lock().unwrap().push(target);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// A pipeline of two jobs, which replaces its output. Its driver may fail, and its next run then resumes.
fn sorting(hosts: &Hosts) -> std::process::Command {
    let mut command = hosts.sengi(
        CLIENT,
        "run --overwrite -Dmapreduce.job.reduces=2 -Dmapreduce.job.queuename=adhoc",
    );
    command
        .arg(program("collection-jobs"))
        .args(["sort", "/in", "/sorted"]);
    command
}

fn keep_sorting(hosts: &Hosts, progress: &Progress) {
    while !progress.must_stop.load(Ordering::Relaxed) {
        sorting(hosts).outcome();
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Graphs may fail when a fault outlasts their client's patience. One that succeeds must be right.
fn keep_spawning(hosts: &Hosts, progress: &Progress, succeeded: &AtomicU32) {
    let graphs = [
        ("lineage 8 /", "560000\n"),
        ("gang 3", "3\n"),
        ("--detach gang 2 --first 2", "1\n"),
    ];
    for (words, expected) in graphs.iter().cycle() {
        if progress.must_stop.load(Ordering::Relaxed) {
            return;
        }
        let mut outcome = hosts
            .sengi(CLIENT, "run")
            .arg(program("graph-jobs"))
            .args(words.split(' '))
            .outcome();
        if words.starts_with("--detach") && outcome.code == Some(0) {
            outcome = hosts
                .sengi(CLIENT, &format!("job wait {}", outcome.text().trim()))
                .outcome();
        }
        if outcome.code == Some(0) {
            assert_eq!(outcome.text(), *expected, "{words}");
            succeeded.fetch_add(1, Ordering::Relaxed);
        } else {
            println!("the graph `{words}` has failed: {}", outcome.stderr);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Hadoop's own client gives up sooner than sengi's, so a Java job may fail. One that succeeds must be right.
fn keep_counting_in_java(hosts: &Hosts, progress: &Progress, counted: &Mutex<Vec<String>>) {
    let home = tempfile::tempdir().unwrap();
    let hadoop = home.path().join("hadoop");
    std::os::unix::fs::symlink(program("sengi-under-test"), &hadoop).unwrap();
    while !progress.must_stop.load(Ordering::Relaxed) {
        let output = format!("/java/{:x}", fastrand::u64(..));
        let mut command = hosts.command(CLIENT, &hadoop);
        Hadoop::Two.set_environment(&mut command);
        command
            .env("SENGI_CLUSTER", rack::namenodes())
            .env_remove("HADOOP_USER_NAME")
            .arg("jar")
            .arg(java::own_jobs())
            .args([
                "WordCount",
                "-Dmapred.min.split.size=524288",
                "/in",
                &output,
            ]);
        let outcome = command.outcome();
        if outcome.code == Some(0) {
            counted.lock().unwrap().push(output);
        } else {
            let cause = outcome
                .stderr
                .lines()
                .find(|line| line.contains("Exception"));
            println!("a Java job has failed: {}", cause.unwrap_or_default());
        }
    }
}

fn check_sorted(fs: &FileSystem, input: &[u8]) {
    let parts = output_of(fs, "/sorted");
    let lines: Vec<u8> = parts.into_iter().flat_map(|(_, content)| content).collect();
    let input = [input.strip_suffix(b"\n").unwrap_or(input), b"\n"].concat();
    assert!(data::sorted_lines(&lines) == data::sorted_lines(&input));
}

/// Whatever became of its job, a copy that has its name is whole.
fn check_copies(fs: &FileSystem, input: &[u8], copied: Vec<String>) {
    let found = fs.glob("/copies/[0-9a-f]*").unwrap();
    for path in copied.iter().chain(found.iter().map(|file| &file.path)) {
        assert!(fs.read(path).unwrap() == input, "{path}");
    }
    for file in found {
        fs.remove(&file.path).unwrap();
    }
}

#[test]
fn nothing_is_lost_and_every_job_is_exact() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    // The peers are installed while this thread still has the machine's network.
    java::own_jobs();
    let hosts = Hosts::new(CLIENT + 1);
    let mut rack = Rack::new();
    let input = &data::text(1, 1 << 20)[..1 << 20];
    hosts.enter(CLIENT);
    rack.start(&hosts);
    let fs = connect("60s");
    let report = || {
        serde_json::from_slice::<serde_json::Value>(
            &hosts.sengi(CLIENT, "admin report --json").outcome().stdout,
        )
        .unwrap_or_default()
    };
    let is_whole = |report: serde_json::Value| {
        (0..SERVERS - MASTERS).all(|node| report["nodes"][node]["state"] == "live")
            && report["under_replicated"] == 0
            && report["missing"] == 0
    };
    wait_until("the cluster is up", || {
        is_whole(report()) && Jobs::of(&fs).is_ok()
    });
    fs.write("/in", input).unwrap();
    job(&hosts, "/quiet").ok();
    let quiet = output_of(&fs, "/quiet");
    sorting(&hosts).ok();
    let blocks = fs.list_with_blocks("/in").unwrap()[0]
        .blocks
        .iter()
        .map(|it| it.id)
        .collect();
    let mut injector = Injector {
        hosts: &hosts,
        random: fastrand::Rng::with_seed(number("SEED", 1)),
        blocks,
        flips: 0,
    };
    let mut writers = [Writer::new(1), Writer::new(2).with_snapshots(&fs)];
    // These snapshots catch tasks in mid-write, and the files of those that are then killed.
    fs.create_dir("/out").unwrap();
    hosts
        .sengi(CLIENT, "admin snapshot schedule /out --every 3s --keep 2")
        .ok();
    let mut faults = BTreeMap::<Kind, u32>::new();
    let mut checked_jobs = BTreeSet::new();
    let mut disturbed_jobs = 0;
    let mut java_jobs = 0;
    let mut preemptions = 0;
    let graphs = AtomicU32::new(0);

    let rounds = number("ROUNDS", 25);
    let mut acknowledged = 0;
    for round in 0..rounds + GENTLE_ROUNDS {
        let mut steps = if round < rounds {
            HARSH_ROUND.to_vec()
        } else {
            GENTLE_ROUND.to_vec()
        };
        let mut spans = Vec::new();
        let succeeded = Mutex::default();
        let copied = Mutex::default();
        let counted = Mutex::default();
        injector.random.shuffle(&mut steps);
        while_writing(
            &mut writers,
            || connect("3s"),
            |progress| {
                std::thread::scope(|scope| {
                    let _stop = progress.stop_on_drop();
                    scope.spawn(|| keep_reading(input, progress));
                    scope.spawn(|| keep_sorting(&hosts, progress));
                    scope.spawn(|| keep_spawning(&hosts, progress, &graphs));
                    scope.spawn(|| keep_counting_in_java(&hosts, progress, &counted));
                    scope.spawn(|| keep_copying(&hosts, progress, &copied));
                    (0..2).for_each(|_| {
                        drop(scope.spawn(|| keep_submitting(&hosts, progress, &succeeded)))
                    });
                    for kinds in steps {
                        progress.wait_for_more(injector.random.u64(1..12));
                        let first = injector.random.usize(..SERVERS);
                        let started = wall_ms();
                        let victims =
                            [first, (first + injector.random.usize(1..SERVERS)) % SERVERS];
                        let undos: Vec<_> = kinds
                            .iter()
                            .zip(victims)
                            .map(|(&kind, host)| injector.inject(&mut rack, kind, host))
                            .collect();
                        kinds
                            .iter()
                            .for_each(|&kind| *faults.entry(kind).or_default() += 1);
                        // A quarter of them last longer than a node's timeout.
                        std::thread::sleep(Duration::from_millis(
                            [0, 100, 400, 1900][injector.random.usize(..4)],
                        ));
                        undos
                            .into_iter()
                            .for_each(|undo| injector.undo(&mut rack, undo));
                        rack.start(&hosts);
                        spans.push(started..=wall_ms());
                    }
                });
                acknowledged += progress.acknowledged.load(Ordering::Relaxed);
            },
        );
        wait_until("the cluster is whole again", || {
            (
                rack.start(&hosts),
                is_whole(report()) && Jobs::of(&fs).is_ok_and(|it| it.list().is_ok()),
            )
                .1
        });
        let bytes: usize = writers.iter_mut().map(|writer| writer.check(&fs)).sum();
        let jobs = Jobs::of(&fs).unwrap();
        for listed in jobs
            .list()
            .unwrap()
            .into_iter()
            .filter(|listed| checked_jobs.insert(listed.id.clone()))
        {
            let status = jobs
                .get(&listed.id)
                .unwrap()
                .wait_at_most(Duration::from_secs(120))
                .unwrap();
            let attempts = jobs.get(&listed.id).unwrap().attempts().unwrap();
            let preempted = attempts
                .iter()
                .filter(|attempt| attempt.message.contains("preempted"));
            preemptions += preempted.count();
            if status.name == "distcp"
                || status.name.contains("sort")
                || status.kind != JobKind::MapReduce
            {
                continue;
            }
            assert!(
                status.state == JobState::Succeeded && output_of(&fs, &status.output) == quiet,
                "{status:?}"
            );

            disturbed_jobs += u32::from(spans.iter().any(|span| {
                *span.start() <= status.finish_ms.unwrap() && status.start_ms <= *span.end()
            }));
        }
        for output in counted.into_inner().unwrap() {
            assert!(
                output_of(&fs, &output)[1].1 == data::word_counts(input),
                "{output}"
            );
            fs.remove_all(&output).unwrap();
            java_jobs += 1;
        }
        check_sorted(&fs, input);
        check_copies(&fs, input, copied.into_inner().unwrap());
        let outputs = fs
            .glob("/out/*")
            .unwrap()
            .into_iter()
            .map(|folder| folder.path);
        for output in outputs
            .chain(succeeded.into_inner().unwrap())
            .collect::<BTreeSet<_>>()
        {
            assert!(output_of(&fs, &output) == quiet, "{output}");
            fs.remove_all(&output).unwrap();
        }
        for file in fs.glob("/out/.snapshot/*/*/part-*").unwrap() {
            // The schedule may delete it at any moment.
            if let Ok(content) = fs.read(&file.path) {
                assert!(
                    quiet.contains(&(file.name().to_owned(), content)),
                    "{}",
                    file.path
                );
            }
        }
        let usage = rack.usage();
        println!(
            "round {round}: {bytes} bytes checked, {disturbed_jobs} jobs so far; memory, descriptors, threads, disk: \
             {usage:?}"
        );
        assert!(
            usage
                .iter()
                .zip(USAGE_LIMITS)
                .all(|(used, limit)| *used <= limit),
            "something grows"
        );
    }
    let graphs = graphs.into_inner();
    assert!(graphs > 0, "no graph has succeeded");
    assert!(java_jobs > 0, "no Java job has succeeded");
    assert!(preemptions > 0, "no attempt has been preempted");
    println!(
        "{graphs} graphs and {java_jobs} Java jobs with the right answer; {preemptions} preemptions"
    );
    println!("{} faults: {faults:?}", faults.values().sum::<u32>());
    println!(
        "{acknowledged} acknowledged changes with no byte lost; {disturbed_jobs} jobs under faults with the quiet \
         run's output"
    );
}
