//! What the users do while things break. A client may fail under faults, but what succeeds must be right.

use std::io::Read;
use std::ops::RangeInclusive;
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sengi_base::clock::wall_ms;
use sengi_integration::java::{self, Hadoop};
use sengi_integration::workload::Progress;
use sengi_integration::{Run, program};

use crate::site::Site;
use crate::user::User;

/// It is in a home folder, which only its owner may enter.
pub const SECRET: &str = "/user/ann/secret";
pub const CAPPED: &str = "/user/bob/capped";
pub const NAME_QUOTA: u64 = 5;
pub const SPACE_QUOTA: u64 = 1 << 20;

/// Returns what the steps have given, once the round is over.
fn repeat<T>(progress: &Progress, pause_ms: u64, mut step: impl FnMut() -> Option<T>) -> Vec<T> {
    let mut results = Vec::new();
    while !progress.must_stop.load(Ordering::Relaxed) {
        results.extend(step());
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
    results
}

fn new_path_in(folder: &str) -> String {
    format!("{folder}/{:x}", fastrand::u64(..))
}

pub fn streaming_job(user: &User, output: &str) -> Command {
    let mut command = user.sengi("run --json streaming -input /in -reducer uniq -numReduceTasks 2");
    command
        .args([
            "-Dmapreduce.job.queuename=etl",
            "-Dmapred.min.split.size=256k",
        ])
        .args(["-mapper", "sh -c 'sleep 0.2; cat'", "-output", output]);
    command
}

/// A pipeline of two jobs, which replaces its output. Its driver may fail, and its next run then resumes.
pub fn sorting(user: &User) -> Command {
    let mut command =
        user.sengi("run --overwrite -Dmapreduce.job.reduces=2 -Dmapreduce.job.queuename=adhoc");
    command
        .arg(program("collection-jobs"))
        .args(["sort", "/in", "/user/bob/sorted"]);
    command
}

pub fn keep_sorting(user: &User, progress: &Progress) {
    repeat(progress, 1000, || sorting(user).outcome().code);
}

pub fn keep_reading(user: &User, input: &[u8], progress: &Progress) {
    let fs = user.connect("1s");
    repeat(progress, 100, || {
        let mut read = Vec::new();
        let is_whole = fs
            .open("/in")
            .is_ok_and(|mut file| file.read_to_end(&mut read).is_ok());
        assert!(input.starts_with(&read), "a read has given wrong bytes");
        assert!(
            !is_whole || read.len() == input.len(),
            "a read has ended early"
        );
        Some(())
    });
}

/// Returns how often the cluster has refused for this reason. It may also be away.
pub fn keep_prying(user: &User, path: &str, reason: &str, progress: &Progress) -> usize {
    let refusals = repeat(progress, 400, || {
        match user.try_to_connect("1s").and_then(|fs| fs.read(path)) {
            Ok(_) => panic!("{path} has been read without the right to"),
            Err(error) => error.to_string().contains(reason).then_some(()),
        }
    });
    refusals.len()
}

/// Fills a folder until a quota refuses, empties it, and starts again. Returns how often that was.
pub fn keep_filling_quotas(user: &User, progress: &Progress) -> usize {
    let fs = user.connect("3s");
    let refusals = repeat(progress, 300, || {
        let length = [0, 100_000][fastrand::usize(..2)];
        let outcome = fs.write(&new_path_in(CAPPED), &vec![0; length]);
        let usage = fs.quota_usage(CAPPED).ok()?;
        assert!(
            usage.names <= NAME_QUOTA && usage.space <= SPACE_QUOTA,
            "{usage:?}"
        );
        if !outcome.err()?.to_string().contains("quota") {
            return None;
        }
        for file in fs.list(CAPPED).ok()? {
            fs.remove(&file.path).ok()?;
        }
        Some(())
    });
    refusals.len()
}

#[derive(Clone)]
pub struct StreamedJob {
    pub output: String,
    /// By the client's clock, since those of the servers are wrong.
    pub span: RangeInclusive<u64>,
}

/// Returns the jobs that it has seen succeed. A submission that a fault refuses makes no job, and a client may lose
/// sight of its job.
pub fn keep_submitting(user: &User, progress: &Progress) -> Vec<StreamedJob> {
    repeat(progress, 100, || {
        let output = new_path_in("/out");
        let started = wall_ms();
        let outcome = streaming_job(user, &output).outcome();
        if outcome.stdout.is_empty() {
            return None;
        }
        assert_eq!(outcome.json()["state"], "SUCCEEDED", "{}", outcome.stderr);
        let span = started..=wall_ms();
        Some(StreamedJob { output, span })
    })
}

/// Returns the copies that have succeeded.
pub fn keep_copying(user: &User, progress: &Progress) -> Vec<String> {
    repeat(progress, 1000, || {
        let target = new_path_in("/user/ann/copies");
        let outcome = user.sengi(&format!("distcp /in {target}")).outcome();
        (outcome.code == Some(0)).then_some(target)
    })
}

/// Returns how many graphs have succeeded. One fails when a fault outlasts its client's patience.
pub fn keep_spawning(user: &User, progress: &Progress) -> usize {
    let graphs = [
        ("lineage 8 /", "560000\n"),
        ("gang 3", "3\n"),
        ("--detach gang 2 --first 2", "1\n"),
    ];
    let mut graphs = graphs.into_iter().cycle();
    let successes = repeat(progress, 500, || {
        let (words, expected) = graphs.next()?;
        let mut outcome = user
            .sengi("run")
            .arg(program("graph-jobs"))
            .args(words.split(' '))
            .outcome();
        if words.starts_with("--detach") && outcome.code == Some(0) {
            outcome = user
                .sengi(&format!("job wait {}", outcome.text().trim()))
                .outcome();
        }
        if outcome.code != Some(0) {
            println!("the graph `{words}` has failed: {}", outcome.stderr);
            return None;
        }
        assert_eq!(outcome.text(), expected, "{words}");
        Some(())
    });
    successes.len()
}

/// Returns the outputs of the jobs that have succeeded. Hadoop's own client gives up sooner than sengi's.
pub fn keep_counting_in_java(user: &User, site: &Site, progress: &Progress) -> Vec<String> {
    repeat(progress, 0, || {
        let output = new_path_in("/user/ann/java");
        let mut command = user.command(site.hadoop());
        Hadoop::Two.set_environment(&mut command);
        command.arg("jar").arg(java::own_jobs());
        command.args([
            "WordCount",
            "-Dmapred.min.split.size=524288",
            "/in",
            &output,
        ]);
        let outcome = command.outcome();
        if outcome.code != Some(0) {
            let cause = outcome
                .stderr
                .lines()
                .find(|line| line.contains("Exception"));
            println!(
                "a Java job has failed: {}",
                cause.unwrap_or(&outcome.stderr)
            );
            return None;
        }
        Some(output)
    })
}
