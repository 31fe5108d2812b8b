//! Daemons that start late or twice must not cost a job its output.

use prost::Message;
use rustix::process::Signal;
use sengi_client::{AttemptState, ErrorKind, JobHandle, JobState, TaskKind};
use sengi_dfs::Internals;
use sengi_integration::{Cluster, Run, Running, wait_until};
use sengi_proto::jobs;
use sengi_proto::jobs::verdict::Writer;
use sengi_proto::live_jobs::{AcquireLeaseRequest, RecordVerdictRequest};

use crate::{store_input, troubled};

/// Starts a job of three maps whose reducer waits for the file `gate`, and waits until the maps have finished.
pub fn start_gated_job(cluster: &Cluster, options: &str) -> (Running, JobHandle) {
    let gate = cluster.local("gate");
    let client = troubled(
        cluster,
        &format!(
            "/in /out {options} -Dtest.reduce.*.*=wait-for:{}",
            gate.display()
        ),
    )
    .start();
    let job = cluster.job(1);
    wait_until("the reducer has its input", || {
        let is_reducing = |attempt: &sengi_client::Attempt| {
            attempt.kind == TaskKind::Reduce && attempt.progress > 0.6
        };
        job.attempts().unwrap().iter().any(is_reducing)
    });
    (client, job)
}

pub fn open_gate(cluster: &Cluster) {
    std::fs::write(cluster.local("gate"), "").unwrap();
}

/// Starts one of the cluster's daemons by hand, on its own port and folder.
fn start_alone(cluster: &Cluster, name: &str, options: &str) -> Running {
    let daemon = cluster
        .daemons()
        .into_iter()
        .find(|daemon| daemon["name"] == name)
        .unwrap();
    let (host, port) = daemon["address"].as_str().unwrap().split_once(':').unwrap();
    let role = name.split('-').next().unwrap();
    let mut command = cluster.sengi(&format!(
        "{role} --bind {host} --port {port} {options} --dir"
    ));
    command.arg(cluster.folder.join(name)).start()
}

#[test]
fn a_job_waits_for_datanodes_that_start_long_after_safe_mode_has_ended() {
    const TIMEOUT: &str = "-Dsengi.node.timeout=1s";
    let cluster = Cluster::start(&format!("--nodes 1 {TIMEOUT}"));
    let expected = store_input(&cluster, 3);
    let (client, job) = start_gated_job(&cluster, "-Dmapreduce.map.maxattempts=1");
    cluster.manage("stop").ok();
    let _namenode = start_alone(&cluster, "namenode", TIMEOUT);
    let _jobtracker = start_alone(&cluster, "jobtracker", TIMEOUT);
    let _tasktracker = start_alone(&cluster, "tasktracker-1", "--node node-1");
    wait_until("safe mode has ended", || {
        cluster
            .sengi("admin safemode get")
            .outcome()
            .text()
            .contains("OFF")
    });
    assert_eq!(job.status().unwrap().state, JobState::Prep);
    open_gate(&cluster);
    let _datanode = start_alone(&cluster, "datanode-1", "--node node-1");
    client.finish().succeeded();
    assert!(cluster.parts("/out") == [expected]);
}

#[test]
fn an_attempt_that_fails_in_an_outage_does_not_count() {
    let cluster = Cluster::start("--nodes 1");
    let expected = store_input(&cluster, 3);
    let (_client, job) = start_gated_job(
        &cluster,
        "-Dmapreduce.reduce.maxattempts=1 -Dsengi.client.wait=2s",
    );
    cluster.kill("namenode");
    open_gate(&cluster);
    wait_until("the reducer has given up", || {
        job.attempts()
            .unwrap()
            .iter()
            .all(|it| it.state != AttemptState::Running)
    });
    cluster.restart();
    assert_eq!(job.wait().unwrap().state, JobState::Succeeded);
    assert!(cluster.parts("/out") == [expected]);
}

#[test]
fn a_second_jobtracker_waits_and_then_takes_over() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.node.timeout=4s");
    let expected = store_input(&cluster, 3);
    let (client, job) = start_gated_job(&cluster, "");
    let written = cluster.fs.summarize("/out").unwrap();
    let second = cluster.sengi("jobtracker --dir other").start();
    wait_until("it waits", || {
        second.stderr_so_far().contains("holds the lease")
    });
    assert_eq!(cluster.fs.summarize("/out").unwrap(), written);
    assert_eq!(job.status().unwrap().state, JobState::Running);

    cluster.signal("jobtracker", Signal::STOP);
    wait_until("it takes over", || {
        second.stderr_so_far().contains("the JobTracker is up")
    });
    cluster.signal("jobtracker", Signal::CONT);
    wait_until("the first stands by", || {
        cluster.log("jobtracker").contains("giving up all jobs")
    });
    open_gate(&cluster);
    client.finish().succeeded();
    assert!(cluster.parts("/out") == [expected]);
}

#[test]
fn a_kill_is_answered_only_when_it_outlives_the_jobtracker_and_its_store() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 3);
    let (_client, job) = start_gated_job(&cluster, "");
    cluster.sengi("admin safemode enter").ok();
    let mut kill = cluster.sengi("job kill").arg(job.id()).start();
    wait_until("the reducer is killed", || {
        job.attempts()
            .unwrap()
            .iter()
            .any(|it| it.state == AttemptState::Killed)
    });
    kill.assert_running();
    drop(kill);
    cluster.manage("stop tasktracker-1").ok();
    cluster.sengi("admin safemode leave").ok();
    job.kill().unwrap();

    cluster.kill("jobtracker");
    std::fs::remove_dir_all(cluster.folder.join("jobtracker")).unwrap();
    open_gate(&cluster);
    cluster.restart();
    assert_eq!(job.wait().unwrap().state, JobState::Killed);
    assert_eq!(cluster.fs.find("/out").unwrap(), None);
}

#[test]
fn a_success_is_published_without_the_store_or_the_staged_files() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"word\n").unwrap();
    let gate = cluster.local("gate");
    let client = troubled(
        &cluster,
        &format!(
            "/in /out -Dmapreduce.job.reduces=0 -Dtest.map.*.*=wait-for:{}",
            gate.display()
        ),
    )
    .start();
    let job = cluster.job(1);
    wait_until("the map runs", || {
        job.attempts()
            .unwrap()
            .iter()
            .any(|it| it.kind == TaskKind::Map)
    });
    let map = job.attempts().unwrap().pop().unwrap().id;
    cluster.kill("jobtracker");
    std::fs::remove_dir_all(cluster.folder.join("jobtracker")).unwrap();
    open_gate(&cluster);
    let written = format!("/out/_temporary/{map}/part-m-00000");
    wait_until("the map has written", || {
        cluster
            .fs
            .find(&written)
            .unwrap()
            .is_some_and(|file| !file.is_open)
    });

    // What a JobTracker would have done before it died with its store.
    let namenode = cluster.fs.cluster().unwrap().namenode();
    let address = cluster.daemons()[1]["address"].as_str().unwrap().to_owned();
    let epoch = namenode
        .call(AcquireLeaseRequest {
            address,
            ..Default::default()
        })
        .unwrap()
        .epoch;
    let writer = Writer {
        kind: jobs::TaskKind::Map.into(),
        index: 0,
        number: 0,
        output_files: 1,
    };
    let verdict = jobs::Verdict {
        state: jobs::JobState::Succeeded.into(),
        writers: vec![writer],
        ..Default::default()
    };
    let record = |epoch| RecordVerdictRequest {
        epoch,
        job: job.id().parse().unwrap(),
        verdict: verdict.encode_to_vec(),
    };
    assert_eq!(
        namenode.call(record(epoch - 1)).unwrap_err().kind(),
        ErrorKind::LeaseLost
    );
    namenode.call(record(epoch)).unwrap();

    cluster
        .fs
        .remove(&format!(
            "/tmp/sengi-staging/{}/job.splitmetainfo",
            job.id()
        ))
        .unwrap();
    cluster.restart();
    client.finish().succeeded();
    assert_eq!(cluster.parts("/out"), [b"word\t1\n"]);
}
