//! Several users on one cluster: queues, limits, preemption, and tasks that ask for memory.

use std::process::Command;

use sengi_client::{AttemptState, JobHandle, JobState, TaskKind};
use sengi_integration::{Cluster, Run, wait_until};

use crate::spawning::graph;
use crate::{store_input, troubled};

const FOUR_SLOTS: &str =
    "--nodes 1 -Dmapred.tasktracker.map.tasks.maximum=4 -Dmapreduce.map.speculative=false";

/// Its maps run until [`open_gate`].
fn sleeper(cluster: &Cluster, settings: &str) -> Command {
    let gate = cluster.local("gate");
    troubled(
        cluster,
        &format!(
            "/in out -Dtest.map.*.*=wait-for:{} {settings}",
            gate.display()
        ),
    )
}

fn open_gate(cluster: &Cluster) {
    std::fs::write(cluster.local("gate"), "").unwrap();
}

fn maps(job: &JobHandle, state: AttemptState) -> usize {
    let mut attempts = job.attempts().unwrap();
    attempts.retain(|attempt| attempt.kind == TaskKind::Map && attempt.state == state);
    attempts.len()
}

fn wait_until_held_at(job: &JobHandle, running: usize, reason: &str) {
    wait_until(reason, || {
        let waiting = job.status().unwrap().waiting.unwrap_or_default();
        waiting.contains(reason) && maps(job, AttemptState::Running) == running
    });
}

fn word_count(cluster: &Cluster, user: &str, queue: &str) -> Command {
    let mut command = cluster.sengi(&format!(
        "run wordcount -Dmapreduce.job.queuename={queue} /in out-{queue}"
    ));
    command.env("HADOOP_USER_NAME", user);
    command
}

#[test]
fn a_hog_is_preempted_and_loses_nothing() {
    let cluster = Cluster::start(&format!("{FOUR_SLOTS} -Dsengi.scheduler.preempt-after=1s"));
    store_input(&cluster, 6);
    let client = sleeper(&cluster, "-Dmapreduce.map.maxattempts=1").start();
    let hog = cluster.job(1);
    wait_until_held_at(&hog, 4, "every map slot is in use");

    word_count(&cluster, "late", "any").ok();
    assert_eq!(hog.status().unwrap().state, JobState::Running);
    assert!(maps(&hog, AttemptState::Killed) > 0);
    let mut gang = graph(&cluster, "gang 2");
    assert_eq!(
        gang.env("HADOOP_USER_NAME", "late")
            .start()
            .finish()
            .succeeded()
            .text(),
        "1\n"
    );
    open_gate(&cluster);
    client.finish().succeeded();
    assert_eq!(hog.status().unwrap().failed_attempts, 0);
}

#[test]
fn a_graph_outlasts_any_number_of_preemptions() {
    let cluster = Cluster::start(
        "--nodes 1 -Dmapred.tasktracker.map.tasks.maximum=2 -Dsengi.scheduler.preempt-after=1ms",
    );
    store_input(&cluster, 1);
    // With one attempt, a task may be lost four times by other causes.
    let driver = graph(
        &cluster,
        "gang 1 --first 2 --gate /gate -Dmapreduce.map.maxattempts=1",
    )
    .start();
    let graph = cluster.job(1);
    let mut round = 0;
    while maps(&graph, AttemptState::Killed) < 12 {
        wait_until("the graph has both slots", || {
            maps(&graph, AttemptState::Running) == 2
        });
        round += 1;
        word_count(&cluster, "late", &format!("any-{round}")).ok();
    }
    cluster.fs.write("/gate", b"").unwrap();
    driver.finish().succeeded();
}

#[test]
fn limits_and_caps_change_while_a_job_runs_and_outlast_a_failover() {
    let cluster = Cluster::start(&format!("{FOUR_SLOTS} --masters 3"));
    store_input(&cluster, 6);
    let client = sleeper(
        &cluster,
        "-Dmapreduce.job.running.map.limit=1 -Dmapreduce.job.queuename=etl",
    )
    .start();
    let job = cluster.job(1);
    wait_until_held_at(
        &job,
        1,
        "it runs 1 map, and mapreduce.job.running.map.limit",
    );

    cluster
        .sengi("admin scheduler sengi.scheduler.queues=etl=3 sengi.scheduler.queue-caps=etl=50")
        .ok();
    cluster
        .sengi(&format!("job limit {} --maps 3", job.id()))
        .ok();
    wait_until_held_at(&job, 2, "the queue etl is at its cap of 50%");
    let status = cluster.sengi(&format!("job status {}", job.id())).ok();
    assert!(
        status.contains("Waiting:  the queue etl is at its cap"),
        "{status}"
    );

    cluster.kill(&cluster.active("jobtracker"));
    cluster.kill(&cluster.active("namenode"));
    wait_until_held_at(&job, 2, "the queue etl is at its cap of 50%");
    cluster
        .sengi("admin scheduler sengi.scheduler.queue-caps=")
        .ok();
    wait_until_held_at(&job, 3, "it runs 3 maps");
    open_gate(&cluster);
    client.finish().succeeded();
}

#[test]
fn changed_settings_last_until_the_masters_are_started_with_others() {
    let cluster = Cluster::start("--nodes 1");
    cluster
        .sengi("admin scheduler sengi.scheduler.queues=etl=3")
        .ok();
    cluster.script("hdfs dfsadmin -saveNamespace").ok();
    for (options, has_queue) in [("", true), ("-Dsengi.scheduler.delay=1s", false)] {
        cluster.manage("stop").ok();
        cluster.manage(&format!("start {options}")).ok();
        let queues = cluster.script("mapred queue -list").ok();
        assert_eq!(queues.contains("Queue Name : etl"), has_queue, "{queues}");
    }
}

#[test]
fn a_queue_takes_jobs_only_from_its_submitters() {
    let cluster = Cluster::start(
        "--nodes 1 -Dsengi.scheduler.queues=etl=3,adhoc=1 -Dsengi.scheduler.queue-submitters=etl=ann,@ops \
         -Dhadoop.user.group.static.mapping.overrides=bob=ops",
    );
    store_input(&cluster, 1);
    word_count(&cluster, "ann", "etl").ok();
    word_count(&cluster, "bob", "root.etl").ok();
    word_count(&cluster, "cat", "adhoc").ok();
    word_count(&cluster, "cat", "default").ok();
    for (queue, cause) in [
        ("etl", "cat may not submit to the queue etl"),
        ("elt", "one of adhoc, default, etl"),
    ] {
        word_count(&cluster, "cat", queue).refused(&[cause]);
    }
    assert_eq!(cluster.fs.list(sengi_proto::STAGING_ROOT).unwrap().len(), 0);
    let info = cluster.script("mapred queue -info etl").ok();
    assert!(
        info.contains("Capacity: 60.0, MaximumCapacity: 100.0"),
        "{info}"
    );
    assert!(
        cluster
            .script("mapred job -list all")
            .ok()
            .contains("\tcat\tadhoc\t")
    );
}

#[test]
fn bad_changes_are_refused_whole() {
    let cluster = Cluster::start("--nodes 1");
    let before = cluster.sengi("admin scheduler").ok();
    for (changes, cause) in [
        (
            "sengi.scheduler.policy=fair sengi.scheduler.queues=etl",
            "QUEUE=NUMBER",
        ),
        (
            "sengi.scheduler.queue-caps=etl=5",
            "etl has a cap or submitters",
        ),
        (
            "sengi.scheduler.policy=fifo sengi.scheduler.preempt-after=1s",
            "needs shares",
        ),
        (
            "sengi.scheduler.queus=",
            "did you mean sengi.scheduler.queues?",
        ),
        ("dfs.replication=1", "not one of the scheduler's settings"),
    ] {
        cluster
            .sengi(&format!("admin scheduler {changes}"))
            .refused(&[cause]);
    }
    let mut by_user = cluster.sengi("admin scheduler sengi.scheduler.policy=fair");
    by_user
        .env("HADOOP_USER_NAME", "ann")
        .refused(&["Permission denied"]);
    assert_eq!(cluster.sengi("admin scheduler").ok(), before);

    cluster
        .script("yarn rmadmin -Dsengi.scheduler.queues=etl=2 -refreshQueues")
        .ok();
    assert!(
        cluster
            .sengi("admin scheduler")
            .ok()
            .contains("sengi.scheduler.policy=fair")
    );
}

#[test]
fn tasks_are_placed_by_the_memory_that_they_ask_for() {
    let cluster = Cluster::start(&format!(
        "{FOUR_SLOTS} -Dyarn.nodemanager.resource.memory-mb=1000"
    ));
    store_input(&cluster, 3);
    let client = sleeper(
        &cluster,
        "-Dmapreduce.map.memory.mb=400 -Dmapreduce.reduce.memory.mb=700",
    )
    .start();
    wait_until_held_at(&cluster.job(1), 2, "has 400 MiB to spare");
    open_gate(&cluster);
    client.finish().succeeded();

    let output = cluster
        .script("sengi run wordcount -Dmapreduce.map.memory.mb=5000 /in /large 2>&1")
        .ok();
    assert!(output.contains("runs alone on the largest"), "{output}");
    let attempts = cluster.job(2).attempts().unwrap();
    for pair in attempts.windows(2) {
        assert!(pair[0].finish_ms.unwrap() <= pair[1].start_ms, "{pair:?}");
    }
}
