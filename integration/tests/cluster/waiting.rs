//! What clients wait for, and what they do not.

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
    wait_until("it says why it waits", || client.stderr_so_far().contains("cannot reach the NameNode"));
    cluster.signal("namenode", Signal::CONT);
    client.finish().succeeded();
}

#[test]
fn a_new_client_waits_for_a_jobtracker_that_the_namenode_has_named() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    cluster.kill("jobtracker");
    cluster.sengi("job list -Dsengi.client.wait=200ms").refused(&["JobTracker", "sengi.client.wait"]);
    let client = cluster.sengi("run wordcount /in /out").start();
    wait_until("it says why it waits", || client.stderr_so_far().contains("cannot reach the JobTracker"));
    cluster.restart();
    client.finish().succeeded();
}

#[test]
fn a_job_handle_follows_the_jobtracker_to_another_address() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 1);
    let gate = cluster.local("gate");
    let client = troubled(&cluster, &format!("/in /out -Dtest.map.*.*=wait-for:{}", gate.display())).start();
    let job = cluster.job(1);
    cluster.kill("jobtracker");
    let _moved = cluster.sengi("jobtracker --dir").arg(cluster.folder.join("jobtracker")).start();
    std::fs::write(gate, "").unwrap();
    assert_eq!(job.wait().unwrap().state, JobState::Succeeded);
    client.finish().succeeded();
}
