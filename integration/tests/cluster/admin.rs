//! What operators do.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;
use sengi_base::lock::FolderLock;
use sengi_integration::data::random_bytes;
use sengi_integration::{Cluster, PATIENCE, Run, is_alive, wait_until};
use sengi_proto::Call;
use sengi_proto::fs::DescribeRequest;

#[test]
fn a_decommissioned_node_can_go_without_loss() {
    let cluster = Cluster::start("-Ddfs.replication=1 -Ddfs.blocksize=4k");
    let content = random_bytes(1, 120 << 10);
    cluster.fs.write("/f", &content).unwrap();
    assert!(
        cluster
            .sengi("admin decommission node-2")
            .ok()
            .contains("can be stopped")
    );
    cluster.kill("node-2");
    assert!(cluster.fs.read("/f").unwrap() == content);
    cluster
        .sengi("admin decommission node-9")
        .refused(&["node-9"]);
}

#[test]
fn a_cancelled_decommissioning_puts_the_node_back_in_service() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2");
    // A block that is being written keeps the decommissioning from finishing.
    let mut file = cluster.fs.create("/open").unwrap();
    file.write_all(b"unfinished").unwrap();
    file.flush().unwrap();
    let are_all_live = || {
        let report = cluster.report();
        let nodes = report["nodes"].as_array().unwrap();
        nodes.iter().all(|node| node["state"] == "live")
    };
    let decommission = cluster.sengi("admin decommission node-1").start();
    wait_until("the node is leaving", || !are_all_live());

    cluster.sengi("admin decommission node-1 --cancel").ok();
    decommission.finish().failed_with(&["was cancelled"]);
    assert!(are_all_live());
    cluster.fs.write("/later", b"on both nodes").unwrap();
    cluster.wait_for_replicas("/later", 2);
}

#[test]
fn waiting_for_safe_mode_ends_when_it_is_off() {
    let cluster = Cluster::start("--nodes 1");
    cluster.sengi("admin safemode enter").ok();
    assert!(cluster.sengi("admin safemode get").ok().contains("is ON"));
    let questions = || cluster.requests("namenode", DescribeRequest::PATH);
    let earlier = questions();
    let mut wait = cluster.sengi("admin safemode wait").start();
    wait_until("it has asked several times", || {
        wait.assert_running();
        questions() >= earlier + 3
    });

    cluster.sengi("admin safemode leave").ok();
    assert_eq!(wait.finish().succeeded().text(), "Safe mode is OFF\n");
}

#[test]
fn the_status_is_a_table_of_the_daemons() {
    let cluster = Cluster::start("--nodes 1");
    let table = cluster.manage("status").ok();
    let row = table.lines().find(|row| row.starts_with("datanode-1 "));
    let cells = Vec::from_iter(row.unwrap().split_whitespace());
    let address = cluster.address_of("datanode-1");
    let pid = cluster.pids("datanode-1")[0];
    assert_eq!(
        cells.join(" "),
        format!("datanode-1 node-1 /rack-1 {address} up, pid {pid}")
    );
}

#[test]
fn the_log_says_more_at_the_level_debug() {
    let cluster = Cluster::start("--nodes 1");
    let log_of = |command: &mut Command| command.outcome().succeeded().stderr;
    assert_eq!(log_of(&mut cluster.sengi("fs -ls /")), "");
    let log = log_of(cluster.sengi("fs -ls /").env("SENGI_LOG", "debug"));
    assert_ne!(log, "");
}

#[test]
fn balancing_gives_new_nodes_their_share() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=1 -Ddfs.blocksize=4k");
    let content = random_bytes(2, 240 << 10);
    cluster.fs.write("/f", &content).unwrap();
    cluster.manage("start --nodes 3").ok();
    let held_by = |node: &str| {
        cluster
            .blocks("/f")
            .iter()
            .filter(|block| block.replicas.iter().any(|it| it.node == node))
            .count()
    };
    for (options, fair) in [("", 18..=22), ("--threshold 0", 20..=20)] {
        let printed = cluster.sengi(&format!("admin balance {options}")).ok();
        assert!(printed.contains("is balanced"), "{printed}");
        for node in ["node-1", "node-2", "node-3"] {
            let held = held_by(node);
            assert!(fair.contains(&held), "{node} has {held} of 60");
        }
    }
    assert!(cluster.fs.read("/f").unwrap() == content);
}

#[test]
fn a_restore_brings_back_the_namespace_and_keeps_later_blocks_until_told() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/kept", b"kept").unwrap();
    cluster.sengi("admin backup saved").ok();
    cluster.fs.write("/later", b"later").unwrap();
    let later = &cluster.blocks("/later")[0];
    cluster
        .sengi("admin restore saved --dir cluster")
        .refused(&["in use"]);
    cluster.kill("namenode");
    std::fs::remove_dir_all(cluster.folder.join("namenode")).unwrap();
    cluster.sengi("admin restore saved --dir cluster").ok();
    cluster.restart();

    cluster.fs.write("/new", b"new").unwrap();
    assert_eq!(cluster.sengi("fs -cat /*").ok(), "keptnew");
    assert_eq!(
        (
            cluster.report()["orphans"].as_u64(),
            cluster.replica_files(later).len()
        ),
        (Some(1), 1)
    );
    cluster.sengi("admin delete-orphans").ok();
    wait_until("the orphan is deleted", || {
        cluster.replica_files(later).is_empty()
    });
}

#[test]
fn the_blocks_that_a_restore_leaves_become_files() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2 -Ddfs.blocksize=4k");
    cluster.fs.write("/kept", b"kept").unwrap();
    cluster.sengi("admin backup saved").ok();
    let content = random_bytes(1, 10_000);
    cluster.fs.write("/later", &content).unwrap();
    // Dropping a writer waits for its NameNode.
    let impatient = cluster.connect("sengi.client.wait=1s");
    let mut open = impatient.create("/open").unwrap();
    open.write_all(b"synced").unwrap();
    open.sync().unwrap();
    cluster.manage("stop").ok();
    drop(open);
    cluster.sengi("admin restore saved --dir cluster").ok();
    cluster.restart();

    let printed = cluster.sengi("admin recover-orphans").ok();
    assert_eq!(printed, "recovered 4 orphaned blocks into /lost+found\n");
    wait_until("all are closed", || cluster.report()["open_files"] == 0);
    cluster.kill("*");
    cluster.restart();
    let found = cluster.sengi("fs -cat /lost+found/blk_*").outcome().stdout;
    assert!(found == [&content[..], b"synced"].concat());
    assert_eq!(cluster.fs.status("/lost+found").unwrap().mode, 0o700);
    assert_eq!(cluster.report()["orphans"], 0);

    let first = cluster
        .blocks(&cluster.fs.list("/lost+found").unwrap()[0].path)
        .remove(0);
    cluster.fs.remove_all("/lost+found").unwrap();
    wait_until("they go as any file's do", || {
        cluster.replica_files(&first).is_empty()
    });
}

#[test]
fn status_and_start_follow_daemons_that_are_down() {
    let cluster = Cluster::start("--nodes 2");
    let before = cluster.daemons();
    cluster.manage("stop node-2").ok();
    cluster.kill("jobtracker");
    let down: Vec<_> = cluster
        .daemons()
        .into_iter()
        .filter(|it| it["alive"] == false)
        .map(|it| it["name"].clone())
        .collect();
    assert_eq!(down, ["jobtracker", "datanode-2", "tasktracker-2"]);
    assert!(
        cluster
            .manage("start")
            .ok()
            .starts_with("started 3 daemons")
    );
    assert!(
        cluster
            .daemons()
            .iter()
            .zip(&before)
            .all(|(now, then)| now["alive"] == true && now["address"] == then["address"])
    );
    assert!(
        cluster
            .manage("env")
            .ok()
            .contains(&format!("export SENGI_CLUSTER='{}'", cluster.address))
    );
}

#[test]
fn a_daemon_keeps_its_folder_for_as_long_as_it_runs() {
    let cluster = Cluster::start("--nodes 3");
    let mut names = vec!["jobtracker".to_owned()];
    for node in 1..=3 {
        names.extend([format!("datanode-{node}"), format!("tasktracker-{node}")]);
    }
    for name in names {
        let pid = cluster.signal(&name, Signal::TERM)[0];
        // With no pause, since the process ends within a millisecond.
        let started = Instant::now();
        while FolderLock::holder(&cluster.folder.join(&name)).is_some() {
            assert!(started.elapsed() < PATIENCE, "{name} does not stop");
        }
        // The kernel unmaps a program before it closes its files.
        let program = std::fs::read_link(format!("/proc/{pid}/exe"));
        assert!(program.is_err(), "{name} runs without its folder");
    }
}

#[test]
fn stop_returns_when_the_daemons_have_ended() {
    let cluster = Cluster::start("--nodes 1");
    for name in ["tasktracker-1", "datanode-1", "jobtracker", "namenode"] {
        let pid = cluster.pids(name)[0];
        cluster.manage(&format!("stop {name}")).ok();
        assert!(!is_alive(pid), "{name} still runs");
    }
}

#[test]
fn the_bind_address_may_be_a_setting() {
    let home = tempfile::tempdir().unwrap();
    let address = sengi_integration::own_loopback_address();
    let manage = |words: &str| {
        let mut command = sengi_integration::sengi(words.split(' '));
        command.arg("--dir").arg(home.path()).outcome()
    };
    let started = manage(&format!(
        "cluster start --nodes 1 --port 0 -Dsengi.bind={address}"
    ));
    manage("cluster stop");
    assert!(
        started
            .succeeded()
            .text()
            .contains(&format!("hdfs://{address}:"))
    );
}

#[test]
fn a_node_that_is_named_like_another_nodes_daemon_is_the_one_decommissioned() {
    let cluster = Cluster::start("--nodes 1");
    let _extra = cluster
        .sengi("datanode --dir extra --node datanode-1")
        .start();
    let nodes = || cluster.report()["nodes"].as_array().unwrap().clone();
    wait_until("it has joined", || nodes().len() == 2);
    cluster.sengi("admin decommission datanode-1").ok();
    let leaving: Vec<_> = nodes()
        .into_iter()
        .filter(|it| it["state"] != "live")
        .map(|it| it["node"].clone())
        .collect();
    assert_eq!(leaving, ["datanode-1"]);
}

#[test]
fn a_start_in_the_foreground_stays_while_the_namenode_is_read_only() {
    let cluster = Cluster::start("--nodes 1");
    cluster.sengi("admin safemode enter").ok();
    cluster.kill("datanode-1");
    let mut start = cluster.manage("start --foreground").start();
    wait_until("it warns", || start.stderr_so_far().contains("read-only"));
    cluster.sengi("admin safemode leave").ok();
    cluster.fs.write("/f", b"stored").unwrap();
    start.assert_running();
}

#[test]
fn start_replaces_a_daemon_that_ends_while_it_waits() {
    let cluster = Cluster::start("--nodes 1");
    // Like one that is dying, a paused NameNode holds its folder and answers nothing.
    cluster.signal("namenode", Signal::STOP);
    cluster.kill("tasktracker-1");
    let start = cluster.manage("start").start();
    wait_until("it has started what it found to be down", || {
        !cluster.pids("tasktracker-1").is_empty()
    });
    cluster.signal("namenode", Signal::KILL);
    assert!(
        start
            .finish()
            .succeeded()
            .text()
            .starts_with("started 2 daemons")
    );
    cluster.fs.write("/f", b"served").unwrap();
}

#[test]
fn a_restore_or_a_hadoop_home_in_the_wrong_place_is_refused() {
    let cluster = Cluster::start("--nodes 1");
    cluster.sengi("admin backup saved").ok();
    let mut restore = cluster.sengi("admin restore saved");
    restore
        .env("HOME", cluster.home.path())
        .refused(&["holds no cluster"]);

    cluster
        .script("mkdir -p apache/bin; echo own >apache/bin/hdfs")
        .ok();
    cluster
        .sengi("admin hadoop-home apache")
        .refused(&["Hadoop's own"]);
    assert!(!cluster.local("apache/etc").exists());
}
