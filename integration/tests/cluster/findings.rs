//! What `job status` says of a job's attempts, and of what has held it up.

use sengi_client::AttemptState;
use sengi_integration::{Cluster, Run, data, wait_until};
use serde_json::Value;

use crate::{store_input, troubled};

fn status(cluster: &Cluster, job: usize) -> Value {
    let words = format!("job status --json {}", cluster.job(job).id());
    cluster.sengi(&words).outcome().succeeded().json()
}

/// On a busy machine any job may also have waited, or met a slow node.
#[track_caller]
fn finding(cluster: &Cluster, job: usize, words: &str) -> Option<String> {
    let mut findings = cluster.job(job).findings().unwrap();
    findings.retain(|finding| finding.contains(words));
    findings.pop()
}

#[test]
fn a_skewed_reducer_is_named_with_its_keys_and_attempts_keep_their_counters() {
    let cluster =
        Cluster::start("--nodes 1 --masters 3 -Dmapreduce.job.reduces=3 -Dmapreduce.job.maps=1");
    let mut lines = "hot\tsome value\n".repeat(200_000);
    for number in 0..3000 {
        lines += &format!("key-{number}\tsome value\n");
    }
    cluster.fs.write("/in", lines.as_bytes()).unwrap();
    let job = "run streaming -input /in -output /out -reducer cat -mapper";
    let fails_once = r#"sh -c 'echo reporter:counter:own,tries,1 >&2; case $mapreduce_task_attempt_id in *_0) exit 1;; esac; cat'"#;
    cluster.sengi(job).arg(fails_once).ok();

    let before = status(&cluster, 1);
    let skew = finding(&cluster, 1, "is skewed").unwrap();
    assert!(
        skew.contains(r#"Its heaviest keys: "hot" (200000 records)."#),
        "{skew}"
    );
    assert!(
        before["findings"]
            .as_array()
            .unwrap()
            .contains(&skew.clone().into())
    );
    let printed = cluster
        .sengi(&format!("job status {}", cluster.job(1).id()))
        .ok();
    assert!(
        printed.contains(&format!("Finding:  {skew}\n")),
        "{printed}"
    );
    for absent in ["spill", "small files"] {
        assert_eq!(finding(&cluster, 1, absent), None);
    }

    let [failed, succeeded] = [1, 2].map(|position| &before["attempts"][position]);
    assert_eq!(failed["state"], "FAILED");
    assert_eq!(failed["counters"]["own"]["tries"], 1);
    assert_eq!(
        succeeded["counters"]["Map-Reduce Framework"]["Map input records"],
        203_000
    );
    assert_eq!(
        before["counters"]["own"]["tries"], 1,
        "a failed attempt has counted in the totals"
    );
    let message = failed["message"].as_str().unwrap();
    assert!(
        message.contains("the record that it was on lies between offset 0 and offset "),
        "{message}"
    );

    cluster.kill(&cluster.active("jobtracker"));
    assert_eq!(status(&cluster, 1), before);
}

#[test]
fn spills_and_small_files_are_found_and_an_even_job_has_neither() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.reduces=2 -Dmapreduce.job.maps=1");
    cluster.fs.write("/large", &data::text(1, 8 << 20)).unwrap();
    let sort = "run streaming -input /large -mapper cat -reducer cat -output";
    cluster.sengi(&format!("{sort} /even")).ok();
    for absent in ["skewed", "spill", "small files"] {
        assert_eq!(finding(&cluster, 1, absent), None);
    }
    cluster
        .sengi(&format!("{sort} /spilled -Dmapreduce.task.io.sort.mb=1"))
        .ok();
    assert!(
        finding(&cluster, 2, "Its maps spill")
            .unwrap()
            .contains("mapreduce.task.io.sort.mb")
    );

    store_input(&cluster, 60);
    cluster.sengi("run wordcount /in /counts").ok();
    assert!(
        finding(&cluster, 3, "small files")
            .unwrap()
            .contains("60 maps read about 4 KiB")
    );
    cluster
        .sengi("run teragen -Dmapreduce.job.maps=60 60 /generated")
        .ok();
    assert_eq!(finding(&cluster, 4, "small files"), None);
    assert_eq!(status(&cluster, 4)["attempts"][1]["locality"], "off");
}

#[test]
fn large_tasks_that_fill_the_cluster_do_not_wait_for_slots() {
    let cluster = Cluster::start("--nodes 1 -Dmapred.tasktracker.map.tasks.maximum=4");
    store_input(&cluster, 3);
    let job = "run streaming -input /in -output /out -reducer NONE -Dmapreduce.map.memory.mb=100000000 -mapper";
    cluster
        .sengi(job)
        .arg("sh -c 'cat; sleep 1'")
        .outcome()
        .succeeded();
    assert_eq!(finding(&cluster, 1, "waiting for slots"), None);
}

#[test]
fn tasks_are_counted_by_state_and_a_wait_for_slots_is_found() {
    let cluster = Cluster::start(
        "--nodes 1 -Dmapred.tasktracker.map.tasks.maximum=2 -Dmapreduce.map.speculative=false",
    );
    store_input(&cluster, 6);
    let gate = cluster.local("gate");
    let held = format!(
        "-Dtest.map.*.*=wait-for:{} -Dtest.map.0.0=behave",
        gate.display()
    );
    let hog = troubled(&cluster, &format!("/in /hog {held}")).start();
    let words = format!("job status {}", cluster.job(1).id());
    wait_until("two maps are held", || {
        cluster
            .sengi(&words)
            .ok()
            .contains("of 6: 1 finished, 2 running, 3 waiting")
    });
    wait_until("a running attempt has reported its counters", || {
        let attempts = cluster.job(1).attempts().unwrap();
        attempts.iter().any(|attempt| {
            attempt.state == AttemptState::Running && attempt.counters.contains_key("test")
        })
    });

    let late = cluster.sengi("run wordcount /in /late").start();
    wait_until("the wait is found", || {
        finding(&cluster, 2, "waiting for slots").is_some()
    });
    std::fs::write(gate, "").unwrap();
    hog.finish().succeeded();
    late.finish().succeeded();
}
