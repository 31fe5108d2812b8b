//! The limit on an attempt's log.

use sengi_integration::{Cluster, Run};

use crate::{store_input, troubled};

/// Checks the log of a job whose one map has written the numbers from 1 to 100,000.
#[track_caller]
fn assert_head_and_tail(cluster: &Cluster, job: usize, limit: usize) {
    let id = cluster.job(job).id();
    let written: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    let head = &written[..limit / 2];
    let tail = &written[written.len() - limit / 2..];
    let printed = cluster.sengi(&format!("job logs {id}")).ok();
    assert!(printed.len() < limit + 1000, "{} bytes", printed.len());
    assert!(printed.contains(&format!(
        "{head}\n[sengi: {} bytes were dropped here",
        written.len() - limit
    )));
    assert!(printed.contains(&format!("mapreduce.task.userlog.limit.kb]\n{tail}")));

    let files = cluster.find_files(|name| name.starts_with(&id.replace("job", "attempt")));
    let logs = files
        .iter()
        .filter(|file| file.iter().any(|part| part == "logs"));
    let on_disk: u64 = logs.map(|file| file.metadata().unwrap().len()).sum();
    assert!(on_disk < limit as u64 + 1000, "{on_disk} bytes");
}

#[test]
fn a_long_log_keeps_its_head_and_tail() {
    let cluster = Cluster::start(
        "--nodes 1 -Dmapreduce.task.userlog.limit.kb=100 -Dmapreduce.job.maps=1 -Dmapreduce.map.maxattempts=1 \
         -Dmapreduce.map.speculative=false",
    );
    store_input(&cluster, 1);
    troubled(&cluster, "/in /rust -Dtest.map.*.*=print:100000").ok();
    assert_head_and_tail(&cluster, 1, 100 << 10);

    let streaming = |options: &str, script: &str| {
        let mut command = cluster.sengi(&format!("run streaming -input /in {options}"));
        command
            .args(["-mapper", &format!("sh -c '{script}'")])
            .outcome()
    };
    streaming(
        "-output /raised -Dmapreduce.task.userlog.limit.kb=0",
        "seq 100000 >&2",
    )
    .succeeded();
    assert_head_and_tail(&cluster, 2, 100 << 10);
    streaming(
        "-output /lowered -Dmapreduce.task.userlog.limit.kb=10",
        "seq 100000 >&2; exit 1",
    )
    .failed_with(&["99999"]);
    assert_head_and_tail(&cluster, 3, 10 << 10);
}
