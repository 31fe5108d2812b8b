//! Stored data of every format version still opens. A fixture is the folder of a whole stopped cluster.

use std::io::Write;
use std::process::Command;

use sengi_client::{FileSystem, JobState, Settings};
use sengi_integration::{Cluster, Run, data, repository};

const TEXT: &[u8] = b"to be or not to be\n";

/// Holds a checkpoint, a journal after it, a node identity, replicas with both kinds of checksum and an unfinished
/// one, a job store with a finished job, a staged job that has not started, and a folder with snapshots, a quota,
/// an ACL and an attribute. It also has a schedule of snapshots, and groups and queues that were loaded.
#[test]
#[ignore = "writes the fixture of the current formats"]
fn write_fixture() {
    let cluster = Cluster::start(
        "--nodes 1 -Ddfs.replication=1 -Ddfs.blocksize=1k -Ddfs.permissions.enabled=false",
    );
    let fs = FileSystem::connect_as(&cluster.address, "fixture", &Settings::default()).unwrap();
    fs.write("/blocks", &data::text(1, 2500))
        .and_then(|()| fs.set_mode("/blocks", 0o640))
        .unwrap();
    // Too large to be freed in one step, so that the journal holds several.
    (0..1100).for_each(|number| drop(fs.create_dir_all(&format!("/deleted/{number}")).unwrap()));
    protect(&fs, "/in-checkpoint");
    cluster.sengi("admin backup unused").ok();
    protect(&fs, "/in-journal");
    fs.create_dir("/scheduled").unwrap();
    for words in [
        "admin snapshot schedule /scheduled --every 1000d --keep 3",
        "admin refresh-groups ann=loaded",
        "admin scheduler sengi.scheduler.queues=default=1,loaded=2",
    ] {
        cluster.sengi(words).ok();
    }
    fs.remove_all("/deleted").unwrap();
    cluster
        .connect("dfs.checksum.type=CRC32")
        .write("/moved", TEXT)
        .and_then(|()| fs.rename("/moved", "/text"))
        .unwrap();
    cluster
        .sengi("run wordcount /text /finished")
        .env("HADOOP_USER_NAME", "fixture")
        .ok();
    cluster.manage("stop tasktracker-1").ok();
    let _client = cluster
        .sengi("run wordcount /text /staged")
        .env("HADOOP_USER_NAME", "fixture")
        .start();
    cluster.job(2);
    let mut open = fs.create("/open").unwrap();
    open.write_all(TEXT).map(|()| open.sync()).unwrap().unwrap();
    cluster.manage("stop").ok();
    let mut tar = Command::new("tar");
    tar.arg("czf")
        .arg(repository().join("integration/fixtures/version-3.tar.gz"))
        .current_dir(&cluster.folder);
    tar.args(["cluster.json", "namenode", "datanode-1", "jobtracker"])
        .ok();
}

fn protect(fs: &FileSystem, folder: &str) {
    let file = &format!("{folder}/file");
    fs.write(file, TEXT).unwrap();
    fs.modify_acl(file, "user:ann:r--").unwrap();
    fs.set_xattr(file, "user.origin", b"fixture").unwrap();
    fs.set_name_quota(folder, Some(10)).unwrap();
    fs.allow_snapshots(folder).unwrap();
    for name in ["deleted", "made"] {
        fs.create_snapshot(folder, Some(name)).unwrap();
    }
    fs.truncate(file, 5).unwrap();
    fs.create_dir(&format!("{folder}/new")).unwrap();
    fs.rename_snapshot(folder, "made", "kept").unwrap();
    fs.delete_snapshot(folder, "deleted").unwrap();
}

fn check_protected(fs: &FileSystem, folder: &str) {
    for (path, content) in [("file", &TEXT[..5]), (".snapshot/kept/file", TEXT)] {
        let path = &format!("{folder}/{path}");
        assert_eq!(fs.read(path).unwrap(), content);
        assert!(fs.acl(path).unwrap().contains("user:ann:r--"));
        assert_eq!(fs.xattr(path, "user.origin").unwrap(), b"fixture");
    }
    assert_eq!(
        fs.glob(&format!("{folder}/.snapshot/*/*")).unwrap().len(),
        1
    );
    let usage = fs.quota_usage(folder).unwrap();
    assert_eq!(
        (usage.name_quota, usage.space),
        (Some(10), 5 + TEXT.len() as u64)
    );
}

#[test]
fn version_1_opens_whole() {
    check_fixture("version-1.tar.gz");
}

#[test]
fn version_2_opens_whole() {
    check_fixture("version-2.tar.gz");
}

#[test]
fn version_3_opens_whole() {
    let cluster = check_fixture("version-3.tar.gz");
    check_protected(&cluster.fs, "/in-checkpoint");
    check_protected(&cluster.fs, "/in-journal");
    for (script, expected) in [
        ("sengi admin snapshot list", "/scheduled"),
        ("hdfs groups ann", "loaded"),
        ("sengi admin scheduler", "loaded=2"),
    ] {
        let printed = cluster.script(script).ok();
        assert!(printed.contains(expected), "{printed}");
    }
}

pub fn start_fixture(name: &str) -> Cluster {
    let home = tempfile::tempdir().unwrap();
    Command::new("tar")
        .arg("xzf")
        .arg(repository().join("integration/fixtures").join(name))
        .current_dir(&home)
        .ok();
    Cluster::start_in(home.path().to_owned(), home, "")
}

fn check_fixture(name: &str) -> Cluster {
    let cluster = start_fixture(name);
    cluster.job(2).wait().unwrap();
    // What today's daemons have added to the old files must open too.
    cluster.kill("*");
    cluster.restart();
    assert_eq!(
        cluster.sengi("fs -stat %u:%a:%b:%o /blocks").ok(),
        format!("fixture:640:{}:1024\n", data::text(1, 2500).len())
    );
    assert_eq!(cluster.fs.read("/blocks").unwrap(), data::text(1, 2500));
    assert_eq!(
        ["/text", "/open"].map(|path| cluster.fs.read(path).unwrap()),
        [TEXT; 2]
    );
    for (number, output) in [(1, "/finished"), (2, "/staged")] {
        let status = cluster.job(number).wait().unwrap();
        assert_eq!(
            (
                status.state,
                status.counter("Map-Reduce Framework", "Map output records")
            ),
            (JobState::Succeeded, 6)
        );
        assert_eq!(cluster.job(number).attempts().unwrap().len(), 4);
        assert_eq!(cluster.parts(output), [data::word_counts(TEXT)]);
    }
    cluster
}

#[test]
fn a_cluster_description_without_its_jobtracker_is_refused() {
    let cluster = Cluster::start("--nodes 1");
    cluster.manage("stop").ok();
    let path = cluster.folder.join("cluster.json");
    let whole = std::fs::read(&path).unwrap();
    let mut description: serde_json::Value = serde_json::from_slice(&whole).unwrap();
    description["members"].as_array_mut().unwrap().truncate(1);
    std::fs::write(&path, description.to_string()).unwrap();

    let outcome = cluster.manage("start").outcome();
    std::fs::write(&path, whole).unwrap();
    outcome.failed_with(&["cluster.json", "a NameNode and a JobTracker"]);
}
