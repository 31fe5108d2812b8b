//! Workers with keys of their own, and none of the cluster's.

use std::process::Command;

use sengi_integration::{Cluster, Run, Running, data, wait_until};
use sengi_net::rpc::{Connection, block_on};
use sengi_net::security::{Claims, Scope, Security};
use sengi_proto::{datanode, jobs};

use crate::{as_holder, issue, routes};

fn host(cluster: &Cluster) -> &str {
    sengi_base::text::host_of(&cluster.address)
}

fn make_key(cluster: &Cluster, node: &str) {
    let words = format!(
        "admin keys cluster/keys --worker {node} --host {}",
        host(cluster)
    );
    cluster.sengi(&words).ok();
}

fn daemon(cluster: &Cluster, role: &str, keys_of: &str) -> Command {
    let keys = format!("-Dsengi.security.keys=cluster/keys/workers/{keys_of}");
    cluster.sengi(&format!(
        "{role} {keys} --dir {keys_of}-{role} --bind {} --port 0",
        host(cluster)
    ))
}

fn start_worker(cluster: &Cluster, node: &str) -> [Running; 2] {
    let daemons = ["datanode", "tasktracker"]
        .map(|role| daemon(cluster, role, node).args(["--node", node]).start());
    wait_for_word(&daemons, "registered with the");
    daemons
}

fn wait_for_word(daemons: &[Running], word: &str) {
    wait_until(word, || {
        daemons
            .iter()
            .all(|daemon| daemon.stderr_so_far().contains(word))
    });
}

fn trackers(cluster: &Cluster) -> Vec<jobs::Tracker> {
    let jobtracker = sengi_dfs::JobTracker::of(&cluster.fs).unwrap();
    jobtracker
        .call(jobs::ListTrackersRequest {})
        .unwrap()
        .trackers
}

fn datanode_address(cluster: &Cluster, node: &str) -> String {
    let report = cluster.script("sengi admin report --json").outcome().json();
    let mut nodes = report["nodes"].as_array().unwrap().iter();
    let found = nodes.find(|found| found["node"] == node).unwrap();
    found["address"].as_str().unwrap().to_owned()
}

#[test]
fn workers_with_their_own_keys() {
    let cluster = Cluster::start("--secure --nodes 1 -Ddfs.blocksize=1m -Dsengi.node.timeout=3s");
    cluster.manage("stop node-1").ok();
    wait_until("the first node has left", || trackers(&cluster).is_empty());
    let [owner, other] = ["owner", "other"].map(|user| issue(&cluster, user));
    for node in ["first", "second"] {
        make_key(&cluster, node);
    }
    let _first = start_worker(&cluster, "first");
    let text = data::text(1, 3 << 20);
    std::fs::write(cluster.local("private"), &text).unwrap();
    as_holder(&cluster, &owner, "fs -put private").ok();

    // The first node has to copy its blocks to the second.
    let second = start_worker(&cluster, "second");
    cluster.wait_for_replicas("/user/owner/private", 2);
    as_holder(&cluster, &owner, "run wordcount private counts").ok();
    assert!(cluster.parts("/user/owner/counts") == [data::word_counts(&text)]);
    logs_are_read_without_showing_a_users_token(&cluster, &owner);

    let addresses = [
        cluster.address.clone(),
        cluster.address_of("jobtracker"),
        datanode_address(&cluster, "first"),
        trackers(&cluster)[0].address.clone(),
    ];
    routes::every_route_refuses_bad_tokens(&cluster, &addresses, &owner, &other);
    a_key_is_for_its_own_node_alone(&cluster);

    cluster
        .script("sengi admin safemode enter; sengi admin token revoke --worker second")
        .ok();
    wait_for_word(&second, "the token has been revoked");
    cluster.kill("namenode");
    cluster.restart();
    cluster.manage("stop node-1").ok();
    cluster.wait_for_replicas("/user/owner/counts", 1);
    wait_until("only the first node runs tasks", || {
        trackers(&cluster).len() == 1
    });
    drop(second);
    make_key(&cluster, "second");
    let _second = start_worker(&cluster, "second");
    cluster.wait_for_replicas("/user/owner/counts", 2);
}

fn logs_are_read_without_showing_a_users_token(cluster: &Cluster, owner: &str) {
    as_holder(
        cluster,
        owner,
        "run streaming -input counts -output logged -mapper",
    )
    .arg("sh -c 'cat >/dev/null; echo words >&2'")
    .ok();
    let words = format!("job logs {}", cluster.job(2).id());
    assert!(as_holder(cluster, owner, &words).ok().contains("words"));
    // These workers refuse the cluster key, so it cannot have been shown.
    let job = cluster.job(2);
    let mut logs = Vec::new();
    for attempt in job.attempts().unwrap() {
        job.copy_log(&attempt, &mut logs).unwrap();
    }
    assert!(String::from_utf8_lossy(&logs).contains("words"));
}

fn a_key_is_for_its_own_node_alone(cluster: &Cluster) {
    for (role, cause) in [
        ("namenode", "are a worker's"),
        ("jobtracker", "are a worker's"),
        ("datanode", "see --node"),
    ] {
        daemon(cluster, role, "first")
            .outcome()
            .failed_with(&[cause]);
    }
    cluster
        .sengi("admin report --keys cluster/keys/workers/first")
        .refused(&["a worker's key is not for this"]);

    let security = Security::load(Some(&cluster.local("cluster/keys/workers/first"))).unwrap();
    let Security::Secure(keys) = &security else {
        panic!("it has loaded keys");
    };
    assert!(
        keys.sign(&Claims::new("owner", Scope::User, 0, u64::MAX))
            .is_err()
    );
    let connect =
        |address: &str| Connection::new("master", address, security.daemon_credentials()).unwrap();
    let mut as_datanode = datanode::Heartbeat::default();
    as_datanode.registration.get_or_insert_default().node.name = "second".to_owned();
    let mut as_tasktracker = jobs::TrackerHeartbeat::default();
    as_tasktracker
        .registration
        .get_or_insert_default()
        .tracker
        .node = "second".to_owned();
    let namenode = connect(&cluster.address);
    let jobtracker = connect(&cluster.address_of("jobtracker"));
    let refusals = block_on(async {
        let mut to_namenode = namenode.open(as_datanode).await.unwrap();
        let mut to_jobtracker = jobtracker.open(as_tasktracker).await.unwrap();
        [
            to_namenode.receive().await.unwrap_err(),
            to_jobtracker.receive().await.unwrap_err(),
        ]
    });
    for refusal in refusals {
        assert!(
            refusal.to_string().contains("the key is that of"),
            "{refusal}"
        );
    }
}
