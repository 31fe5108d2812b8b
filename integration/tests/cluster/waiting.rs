//! What clients wait for, and what they do not.

use std::io::Write;

use rustix::process::Signal;
use sengi_client::JobState;
use sengi_integration::{Cluster, Run, wait_until};

use crate::{store_input, troubled};

#[test]
fn a_new_client_waits_for_a_paused_master() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    cluster.signal("namenode", Signal::STOP);
    let client = cluster.sengi("run wordcount /in /out").start();
    wait_until("it says why it waits", || {
        client.stderr_so_far().contains("cannot reach the NameNode")
    });
    cluster.signal("namenode", Signal::CONT);
    client.finish().succeeded();
}

#[test]
fn a_new_client_waits_for_a_jobtracker_that_the_namenode_has_named() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    cluster.kill("jobtracker");
    cluster
        .sengi("job list -Dsengi.client.wait=200ms")
        .refused(&["JobTracker", "sengi.client.wait"]);
    let client = cluster.sengi("run wordcount /in /out").start();
    wait_until("it says why it waits", || {
        client
            .stderr_so_far()
            .contains("cannot reach the JobTracker")
    });
    cluster.restart();
    client.finish().succeeded();
}

#[test]
fn a_job_handle_follows_the_jobtracker_to_another_address() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    let gate = cluster.local("gate");
    let client = troubled(
        &cluster,
        &format!("/in /out -Dtest.map.*.*=wait-for:{}", gate.display()),
    )
    .start();
    let job = cluster.job(1);
    cluster.kill("jobtracker");
    let _moved = cluster
        .sengi("jobtracker --dir")
        .arg(cluster.folder.join("jobtracker"))
        .start();
    std::fs::write(gate, "").unwrap();
    assert_eq!(job.wait().unwrap().state, JobState::Succeeded);
    client.finish().succeeded();
}

#[test]
fn an_open_file_whose_datanodes_are_away_is_not_read_short() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.node.timeout=1s");
    let mut writer = cluster.fs.create("/open").unwrap();
    for part in ["first ", "second"] {
        writer.write_all(part.as_bytes()).unwrap();
        writer.sync().unwrap();
    }
    cluster.kill("datanode-1");
    wait_until("the node is dead", || {
        cluster.report()["nodes"][0]["state"] == "dead"
    });
    let error = cluster
        .fs
        .open("/open")
        .err()
        .expect("its length cannot be known");
    assert!(
        error
            .to_string()
            .contains("/open: it is still open, and no live DataNode"),
        "{error}"
    );
    cluster.restart();
    assert_eq!(cluster.fs.read("/open").unwrap(), b"first second");
}

#[test]
fn a_file_that_was_dropped_in_a_long_outage_is_closed_though_its_client_writes_on() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.lease.soft-limit=1s");
    let fs = cluster.connect("sengi.client.wait=0");
    let dropped = fs.create("/dropped").unwrap();
    cluster.sengi("admin safemode enter").ok();
    drop(dropped);

    cluster.sengi("admin safemode leave").ok();
    let _still_writing = fs.create("/other").unwrap();
    wait_until("it is closed", || !fs.status("/dropped").unwrap().is_open);
}
