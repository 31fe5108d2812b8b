//! Snapshots on real DataNodes. The NameNode's own model test covers the many shapes of trees.

use std::io::Write;

use sengi_client::{Difference, ErrorKind};
use sengi_integration::workload::{Writer, check_all, while_writing};
use sengi_integration::{Cluster, Run, data, manual, wait_until};

fn with_snapshottable_folder(options: &str) -> Cluster {
    let cluster = Cluster::start(options);
    cluster.fs.create_dir("/d").unwrap();
    cluster.sengi("admin snapshot allow /d").ok();
    cluster
}

fn names(cluster: &Cluster, folder: &str) -> Vec<String> {
    let entries = cluster.fs.list(folder).unwrap();
    entries
        .iter()
        .map(|entry| entry.name().to_owned())
        .collect()
}

#[test]
fn its_bytes_stay_whatever_becomes_of_the_files() {
    let cluster = with_snapshottable_folder("-Ddfs.blocksize=128k");
    let fs = &cluster.fs;
    let content = data::random_bytes(1, 300_001);
    let files = ["appended", "cut", "joined", "moved", "replaced", "deleted"];
    for name in files {
        fs.write(&format!("/d/{name}"), &content).unwrap();
    }
    assert_eq!(
        fs.create_snapshot("/d", Some("s")).unwrap(),
        "/d/.snapshot/s"
    );

    fs.truncate("/d/cut", 200_001).unwrap();
    fs.rename("/d/moved", "/moved").unwrap();
    fs.truncate("/moved", 7).unwrap();
    for path in ["/d/appended", "/d/cut", "/moved"] {
        let mut writer = fs.append(path).unwrap();
        writer.write_all(b"more").unwrap();
        writer.close().unwrap();
    }
    fs.write("/d/new", b"new").unwrap();
    cluster.sengi("fs -concat /d/joined /d/new").ok();
    fs.write("/d/new", b"new").unwrap();
    fs.rename_over("/d/new", "/d/replaced").unwrap();
    fs.remove("/d/deleted").unwrap();
    cluster.kill("*");
    cluster.restart();

    for name in files {
        assert!(
            fs.read(&format!("/d/.snapshot/s/{name}")).unwrap() == content,
            "{name}"
        );
    }
    assert!(fs.read("/d/cut").unwrap() == [&content[..200_001], b"more"].concat());
    assert!(fs.read("/moved").unwrap() == [&content[..7], b"more"].concat());
    let checksum = |name| {
        cluster
            .sengi(&format!("fs -checksum /d/.snapshot/s/{name}"))
            .ok()
            .replace(name, "")
    };
    assert_eq!(checksum("appended"), checksum("deleted"));
    let differences = fs.snapshot_diff("/d", "s", "").unwrap();
    assert!(
        differences.contains(&Difference::Deleted("moved".to_owned())),
        "{differences:?}"
    );
    assert_eq!(
        fs.remove("/d/.snapshot/s/cut").unwrap_err().kind(),
        ErrorKind::ReadOnly
    );
    cluster
        .sengi("fs -mv /d /elsewhere")
        .refused(&["already has snapshots"]);
}

#[test]
fn its_blocks_are_repaired_checked_and_freed_with_the_last_one() {
    let cluster =
        with_snapshottable_folder("--nodes 3 -Ddfs.replication=2 -Dsengi.node.timeout=2s");
    let fs = &cluster.fs;
    fs.write("/d/f", b"only in snapshots").unwrap();
    for name in ["one", "two"] {
        fs.create_snapshot("/d", Some(name)).unwrap();
    }
    cluster.sengi("fs -setrep -w 1 /d/f").ok();
    fs.remove("/d/f").unwrap();
    fs.delete_snapshot("/d", "two").unwrap();

    let path = "/d/.snapshot/one/f";
    let block = &cluster.blocks(path)[0];
    assert_eq!(block.replicas.len(), 2);
    let first = &block.replicas[0].node;
    cluster.kill(first);
    wait_until("it is on the third node", || {
        let replicas = &cluster.blocks(path)[0].replicas;
        replicas.len() == 2 && replicas.iter().all(|replica| replica.node != *first)
    });
    for replica in &cluster.blocks(path)[0].replicas {
        cluster.kill(&replica.node);
    }
    cluster.wait_for_missing_blocks(1);
    cluster.sengi("fsck /").ok();
    for command in ["sengi fsck --snapshots", "hdfs fsck / -includeSnapshots"] {
        let outcome = cluster.script(command).outcome();
        assert!(
            outcome.code == Some(1) && outcome.text().contains(path),
            "{}",
            outcome.text()
        );
    }

    cluster.restart();
    assert_eq!(fs.read(path).unwrap(), b"only in snapshots");
    fs.delete_snapshot("/d", "one").unwrap();
    wait_until("its replicas are deleted", || {
        cluster.replica_files(block).is_empty()
    });
}

#[test]
fn an_open_file_is_captured_as_last_synced_even_if_it_is_then_deleted() {
    let cluster = with_snapshottable_folder("");
    let fs = &cluster.fs;
    let mut writer = fs.create("/d/log").unwrap();
    for line in ["one\n", "two\n"] {
        writer.write_all(line.as_bytes()).unwrap();
        writer.sync().unwrap();
    }
    fs.create_snapshot("/d", Some("s")).unwrap();
    writer.write_all(b"three\n").unwrap();
    writer.sync().unwrap();
    assert_eq!(fs.read("/d/.snapshot/s/log").unwrap(), b"one\ntwo\n");

    fs.remove("/d/log").unwrap();
    wait_until("the block is complete", || {
        cluster.report()["open_files"] == 0
    });
    assert_eq!(writer.close().map_err(drop), Err(()));
    cluster.kill("*");
    cluster.restart();
    assert_eq!(fs.read("/d/.snapshot/s/log").unwrap(), b"one\ntwo\n");
}

#[test]
fn a_job_reads_one() {
    let cluster = with_snapshottable_folder("--nodes 2 -Ddfs.blocksize=4k");
    let text = data::text(1, 20_000);
    cluster.fs.write("/d/in/text", &text).unwrap();
    cluster.sengi("fs -createSnapshot /d s").ok();
    cluster.fs.remove_all("/d/in").unwrap();
    cluster.sengi("run wordcount /d/.snapshot/s/in /out").ok();
    assert_eq!(cluster.parts("/out"), [data::word_counts(&text)]);
    cluster
        .sengi("run wordcount /out /d/.snapshot/s/out")
        .outcome()
        .failed_with(&["read-only snapshot"]);
}

#[test]
fn the_name_is_reserved_only_in_a_snapshottable_folder() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/d/.snapshot/f", b"plain").unwrap();
    cluster
        .sengi("admin snapshot allow /d")
        .refused(&["/d holds", "rename"]);
    cluster.fs.create_dir("/d/inner").unwrap();
    cluster
        .fs
        .rename("/d/.snapshot", "/d/inner/.snapshot")
        .unwrap();
    cluster.sengi("admin snapshot allow /d").ok();
    cluster.sengi("fs -createSnapshot /d s").ok();
    assert_eq!(
        cluster.fs.read("/d/.snapshot/s/inner/.snapshot/f").unwrap(),
        b"plain"
    );
    cluster
        .sengi("fs -mv /d/inner/.snapshot /d")
        .refused(&["read-only"]);
}

#[test]
fn a_schedule_goes_on_under_another_master_and_spares_what_is_renamed() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.write("/d/f", b"first").unwrap();
    cluster
        .sengi("admin snapshot schedule /d --every 1h --keep 2")
        .ok();
    let first = names(&cluster, "/d/.snapshot").remove(0);
    cluster.fs.rename_snapshot("/d", &first, "kept").unwrap();
    cluster.fs.remove("/d/f").unwrap();
    cluster
        .sengi("admin snapshot schedule /d --every 1s --keep 2")
        .ok();

    cluster.kill(&cluster.active("namenode"));
    let before = names(&cluster, "/d/.snapshot");
    wait_until("two more have replaced the others", || {
        let now = names(&cluster, "/d/.snapshot");
        assert!(now.len() <= 3, "{now:?}");
        now.iter().filter(|name| !before.contains(name)).count() == 2
    });
    assert_eq!(cluster.fs.read("/d/.snapshot/kept/f").unwrap(), b"first");
    assert!(
        cluster
            .sengi("admin snapshot list")
            .ok()
            .contains("every 1s, keeping 2")
    );
    cluster.sengi("admin snapshot schedule /d --off").ok();
    assert!(
        cluster
            .sengi("admin snapshot list")
            .ok()
            .ends_with("3          off\n")
    );
    cluster
        .sengi("admin snapshot schedule /d --every 1ms --keep 2")
        .refused(&["once a second"]);
}

#[test]
fn snapshots_of_busy_files_outlast_kills() {
    let cluster = Cluster::start("-Ddfs.blocksize=64k");
    let mut writers = [Writer::new(1).with_snapshots(&cluster.fs)];
    let connect = || cluster.connect("sengi.client.wait=3s");
    while_writing(&mut writers, connect, |progress| {
        for victim in ["datanode-1", "namenode", "*"] {
            progress.wait_for_more(25);
            cluster.kill(victim);
            cluster.restart();
        }
    });
    check_all(&mut writers, &cluster.fs);
}

#[test]
fn the_page_on_getting_data_back_works() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/data/2026/sales", b"figures").unwrap();
    let script = manual::blocks("docs/snapshots.md", "sh").concat();
    let printed = cluster.script(&script).ok();
    assert!(printed.contains("-\t./2026"), "{printed}");
    for path in [
        "/data/2026/sales",
        "/backup/2026/sales",
        "/backup/archive/sales",
    ] {
        assert!(
            cluster.fs.find(path).unwrap().is_some() == path.contains("archive"),
            "{path}"
        );
    }
    assert_eq!(names(&cluster, "/data/archive"), ["sales"]);
    assert_eq!(cluster.fs.read("/data/archive/sales").unwrap(), b"figures");
}
