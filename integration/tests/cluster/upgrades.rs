//! A folder of format version 1 can go back to that format until its upgrade is finalized.

use sengi_integration::{Cluster, Run};

use crate::formats::start_fixture;

fn roll_back(cluster: &Cluster) -> std::process::Command {
    let mut command = cluster.sengi("admin upgrade rollback --dir");
    command.arg(&cluster.folder);
    command
}

#[test]
fn a_rollback_keeps_the_names_of_today() {
    let cluster = start_fixture("version-1.tar.gz");
    let status = cluster.sengi("admin upgrade status").ok();
    assert!(status.contains("not finalized"), "{status}");
    let mut grow = cluster.manage("start --masters 3");
    grow.refused(&["upgrade finalize"]);
    for words in [
        "admin snapshot allow /",
        "admin snapshot schedule / --every 1h --keep 1",
        "admin quota / --names 100",
        "admin refresh-groups ann=staff",
        "fs -setfacl -m user:ann:r-- /text",
        "fs -setfattr -n user.a /text",
    ] {
        cluster.sengi(words).refused(&["upgrade finalize"]);
    }
    cluster.job(2).wait().unwrap();
    cluster.fs.write("/new", b"since").unwrap();
    cluster.fs.remove("/blocks").unwrap();
    roll_back(&cluster).refused(&["running"]);

    cluster.manage("stop").ok();
    roll_back(&cluster).ok();
    assert!(!cluster.folder.join("namenode/current").exists());
    cluster.restart();
    assert_eq!(cluster.fs.read("/new").unwrap(), b"since");
    assert_eq!(cluster.fs.find("/blocks").unwrap(), None);
}

#[test]
fn a_finalized_upgrade_allows_more_masters_and_no_rollback() {
    let cluster = start_fixture("version-1.tar.gz");
    cluster.job(2).wait().unwrap();
    cluster.sengi("admin upgrade finalize").ok();
    cluster.manage("stop").ok();
    roll_back(&cluster).refused(&["finalized"]);

    cluster.manage("start --masters 3").ok();
    cluster.fs.list("/").unwrap();
    cluster.lose("master-1");
    assert_eq!(cluster.fs.read("/text").unwrap(), b"to be or not to be\n");
    for number in [1, 2] {
        assert_eq!(cluster.job(number).attempts().unwrap().len(), 4);
    }
}

#[test]
fn a_new_cluster_starts_finalized() {
    let cluster = Cluster::start("--nodes 1");
    let status = cluster.sengi("admin upgrade status").ok();
    assert_eq!(status, "The upgrade is finalized\n");
}

#[test]
fn a_backup_from_before_the_cluster_grew_is_restored() {
    let cluster = start_fixture("version-1.tar.gz");
    cluster.job(2).wait().unwrap();
    cluster.sengi("admin backup backup").ok();
    cluster.sengi("admin upgrade finalize").ok();
    cluster.manage("start --masters 3").ok();
    cluster.manage("stop").ok();
    let mut restore = cluster.sengi("admin restore backup --dir");
    restore.arg(&cluster.folder).ok();
    cluster.restart();
    assert_eq!(cluster.fs.read("/text").unwrap(), b"to be or not to be\n");
}
