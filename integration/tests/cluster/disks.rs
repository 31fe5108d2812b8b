//! A folder that fails or is full takes out only itself.

use std::io::Write;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use sengi_client::Writer;
use sengi_integration::data::{flip_a_bit, random_bytes};
use sengi_integration::{Cluster, Run, wait_until};

#[test]
fn a_lost_folder_costs_only_its_own_replicas() {
    let cluster = Cluster::start(
        "--nodes 2 -Ddfs.replication=2 -Ddfs.blocksize=4k -Ddfs.datanode.data.dir=a,b",
    );
    let content = random_bytes(1, 40 << 10);
    let node = cluster.folder.join("datanode-1");
    cluster.fs.write("/f", &content).unwrap();
    let held_in = |folder: &str| {
        cluster
            .find_files(|name| name.ends_with(".meta"))
            .iter()
            .filter(|it| it.starts_with(node.join(folder)))
            .count()
    };
    assert_eq!([held_in("a"), held_in("b")], [5, 5]);
    std::fs::rename(node.join("a"), cluster.local("unplugged")).unwrap();
    wait_until("the other folder has them all", || held_in("b") == 10);
    assert!(
        cluster
            .sengi("admin report")
            .ok()
            .contains("node-1 has a folder out of service")
    );
    cluster.kill("datanode-2");
    assert!(cluster.fs.read("/f").unwrap() == content);
}

#[test]
fn reserved_space_is_not_written_to() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.du.reserved=1p");
    let refusal = cluster.fs.write("/f", b"content").unwrap_err().to_string();
    assert!(refusal.contains("node-1: its disks are full"), "{refusal}");
}

/// The writer of `/f` dies while the first node runs without the folder that has its replica.
fn check_outlasts_a_missing_folder(cluster: &Cluster, writer: Writer, content: &[u8]) {
    let mut replicas = cluster.find_files(|name| name.ends_with(".meta"));
    replicas.retain(|it| it.starts_with(cluster.folder.join("datanode-1")));
    let folder = replicas[0].ancestors().nth(2).unwrap();
    unplug(cluster, folder);
    // A second start without the disk must not take the empty mount point for a new one.
    cluster.kill("datanode-1");
    cluster.restart();
    drop(writer);
    let is_closed = || !cluster.fs.status("/f").unwrap().is_open;
    wait_until("the NameNode has decided", || {
        is_closed() || cluster.log("namenode").contains("stays open")
    });
    plug_in(cluster, folder);
    wait_until("the file is closed", is_closed);
    assert!(cluster.fs.read("/f").unwrap() == content);
}

#[test]
fn closed_bytes_outlast_a_dead_appender_while_their_folder_is_away() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.data.dir=a,b");
    cluster.fs.write("/f", b"closed").unwrap();
    check_outlasts_a_missing_folder(&cluster, cluster.fs.append("/f").unwrap(), b"closed");
}

#[test]
fn synced_bytes_outlast_a_dead_writer_while_their_folder_is_away() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.data.dir=a,b");
    let mut writer = cluster.fs.create("/f").unwrap();
    writer
        .write_all(b"synced")
        .map(|()| writer.sync())
        .unwrap()
        .unwrap();
    check_outlasts_a_missing_folder(&cluster, writer, b"synced");
}

#[test]
fn a_damaged_replica_is_not_settled_for_while_a_sound_one_may_be_away() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2 -Ddfs.datanode.data.dir=a,b");
    let mut writer = cluster.fs.create("/f").unwrap();
    let content = random_bytes(1, 2048);
    writer
        .write_all(&content)
        .map(|()| writer.sync())
        .unwrap()
        .unwrap();
    cluster.kill("datanode-2");
    let mut replicas =
        cluster.find_files(|name| name.starts_with("blk_") && !name.ends_with(".meta"));
    replicas.retain(|it| it.starts_with(cluster.folder.join("datanode-2")));
    std::fs::write(&replicas[0], &content[..100]).unwrap();
    check_outlasts_a_missing_folder(&cluster, writer, &content);
}

/// Starts the first DataNode again, with an empty mount point in the folder's place.
fn unplug(cluster: &Cluster, folder: &Path) {
    cluster.kill("datanode-1");
    std::fs::rename(folder, cluster.local("unplugged")).unwrap();
    std::fs::create_dir(folder).unwrap();
    cluster.restart();
}

fn plug_in(cluster: &Cluster, folder: &Path) {
    cluster.kill("datanode-1");
    std::fs::remove_dir_all(folder).unwrap();
    std::fs::rename(cluster.local("unplugged"), folder).unwrap();
    cluster.restart();
}

#[test]
fn a_node_that_once_started_without_its_disk_is_taken_back() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.data.dir=a -Dsengi.node.timeout=3s");
    let folder = cluster.folder.join("datanode-1/a");
    let identity = || std::fs::read(folder.join("identity")).unwrap();
    let before = identity();
    cluster.fs.write("/f", b"kept").unwrap();
    wait_until("the node has stored a later edit's number", || {
        identity() != before
    });
    unplug(&cluster, &folder);
    plug_in(&cluster, &folder);
    assert_eq!(
        cluster.sengi("admin safemode get").ok(),
        "Safe mode is OFF\n"
    );
    assert_eq!(cluster.fs.read("/f").unwrap(), b"kept");
}

#[test]
fn a_replica_that_is_lost_before_its_block_ends_is_replaced() {
    let cluster = Cluster::start(
        "--nodes 2 -Ddfs.replication=2 -Ddfs.blocksize=1k -Ddfs.datanode.data.dir=a,b",
    );
    let mut writer = cluster.fs.create("/f").unwrap();
    let replicas = || cluster.find_files(|it| it.ends_with(".meta"));
    writer.write_all(&random_bytes(1, 1024)).unwrap();
    std::fs::rename(
        replicas()[0].ancestors().nth(2).unwrap(),
        cluster.local("unplugged"),
    )
    .unwrap();
    wait_until("the NameNode knows", || {
        cluster.report()["nodes"][0]["replicas"] == 0
    });
    writer.close().unwrap();
    wait_until("there are two again", || replicas().len() == 2);
}

#[test]
fn a_lack_of_descriptors_is_not_taken_for_damage() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.scan.period.hours=50ms");
    cluster.fs.write("/f", b"sound").unwrap();
    let pid = Pid::from_raw(cluster.pids("datanode-1")[0] as i32);
    let address = &cluster.report()["nodes"][0]["address"];
    let usual = prlimit(
        pid,
        Resource::Nofile,
        Rlimit {
            current: Some(0),
            ..getrlimit(Resource::Nofile)
        },
    )
    .unwrap();
    let _waiting = std::net::TcpStream::connect(address.as_str().unwrap()).unwrap();
    // It tries ten times a second, so the scrubber has had many turns by then.
    wait_until("the node has long been short", || {
        cluster.log("datanode-1").matches("cannot accept").count() >= 10
    });
    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert_eq!(cluster.fs.read("/f").unwrap(), b"sound");
    assert_eq!(cluster.blocks("/f")[0].damaged, []);
}

fn replicas_in(cluster: &Cluster, folder: &Path) -> usize {
    cluster
        .find_files(|name| name.ends_with(".meta"))
        .iter()
        .filter(|file| file.starts_with(folder))
        .count()
}

#[test]
fn a_missing_disk_stays_missing_until_it_is_marked_as_new() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.blocksize=1k -Ddfs.datanode.data.dir=a,b");
    let mount_point = cluster.folder.join("datanode-1/a");
    let content = random_bytes(1, 4096);
    unplug(&cluster, &mount_point);
    for start in ["first", "second"] {
        let report = cluster.sengi("admin report").ok();
        assert!(
            report.contains("counts as missing") && report.contains("a/new-disk"),
            "{start}: {report}"
        );
        cluster.fs.write(&format!("/{start}"), &content).unwrap();
        assert_eq!(std::fs::read_dir(&mount_point).unwrap().count(), 0);
        cluster.kill("datanode-1");
        cluster.restart();
    }

    std::fs::write(mount_point.join("new-disk"), "").unwrap();
    cluster.kill("datanode-1");
    cluster.restart();
    cluster.fs.write("/third", &content).unwrap();
    assert_eq!(replicas_in(&cluster, &mount_point), 2);
    assert!(
        !cluster
            .sengi("admin report")
            .ok()
            .contains("out of service")
    );
}

#[test]
fn a_folder_that_is_added_to_the_setting_is_a_new_disk() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.blocksize=1k -Ddfs.datanode.data.dir=a");
    cluster.manage("stop").ok();
    cluster.manage("start -Ddfs.datanode.data.dir=a,b").ok();
    cluster.fs.write("/f", &random_bytes(1, 4096)).unwrap();
    let added = cluster.folder.join("datanode-1/b");
    assert_eq!(replicas_in(&cluster, &added), 2);

    cluster.fs.remove("/f").unwrap();
    unplug(&cluster, &added);
    assert!(
        cluster
            .sengi("admin report")
            .ok()
            .contains("counts as missing")
    );
}

#[test]
fn a_disk_is_missed_on_a_node_that_has_no_list_of_its_disks_yet() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.datanode.data.dir=a,b");
    std::fs::remove_file(cluster.folder.join("datanode-1/disks")).unwrap();
    unplug(&cluster, &cluster.folder.join("datanode-1/a"));
    cluster.kill("datanode-1");
    cluster.restart();
    assert!(
        cluster
            .sengi("admin report")
            .ok()
            .contains("counts as missing")
    );
}

#[test]
fn a_data_folder_in_hadoops_syntax_is_used_and_replicas_under_its_literal_name_are_found() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.blocksize=1k");
    let content = random_bytes(1, 4096);
    cluster.fs.write("/old", &content).unwrap();
    cluster.manage("stop").ok();

    // This leaves the node as sengi 0.1.0 would have, given the same setting.
    let disk = cluster.folder.join("disk1");
    let entry = format!("[DISK]file://{}", disk.display());
    let node = cluster.folder.join("datanode-1");
    let literal = node.join(&entry);
    std::fs::create_dir_all(literal.parent().unwrap()).unwrap();
    std::fs::rename(node.join("data"), &literal).unwrap();
    std::fs::remove_file(node.join("disks")).unwrap();

    cluster
        .manage(&format!("start -Ddfs.datanode.data.dir={entry}"))
        .ok();
    cluster.fs.write("/new", &content).unwrap();
    assert!(cluster.fs.read("/old").unwrap() == content);
    assert_eq!(
        [
            replicas_in(&cluster, &disk),
            replicas_in(&cluster, &literal)
        ],
        [4, 4]
    );

    // The manual's steps for moving the old replicas.
    cluster.kill("datanode-1");
    cluster
        .script(r#"cp -a "$OLD"/blocks-* "$DISK"; sync -f "$DISK"; rm -r "$OLD""#)
        .env("OLD", &literal)
        .env("DISK", &disk)
        .ok();
    cluster.restart();
    assert!(cluster.fs.read("/old").unwrap() == content);
    assert!(cluster.fs.read("/new").unwrap() == content);
    assert_eq!(replicas_in(&cluster, &disk), 8);

    cluster
        .sengi("datanode --dir other -Ddfs.datanode.data.dir=hdfs://host/d")
        .refused(&["not a local folder"]);
}

#[test]
fn a_flipped_version_in_a_replicas_header_is_called_damage() {
    const VERSION_OFFSET: u64 = 8;
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2");
    cluster.fs.write("/f", b"content").unwrap();
    cluster.kill("datanode-1");
    let meta = &cluster.find_files(|name| name.ends_with(".meta"))[0];
    let sound = std::fs::read(meta).unwrap();
    flip_a_bit(meta, VERSION_OFFSET);
    cluster.restart();
    assert!(
        cluster
            .log("datanode-1")
            .contains("is damaged: the header fails its checksum")
    );
    wait_until("a sound copy has replaced it", || {
        std::fs::read(meta).is_ok_and(|now| now == sound)
    });
}

#[test]
fn a_node_that_was_refused_starts_once_its_folder_is_right() {
    let cluster = Cluster::start("--nodes 2");
    let foreign = Cluster::start("--nodes 1");
    foreign.fs.write("/f", b"foreign").unwrap();
    foreign.manage("stop").ok();
    cluster.manage("stop node-2").ok();
    let folder = cluster.folder.join("datanode-2");
    std::fs::rename(&folder, cluster.local("right")).unwrap();
    std::fs::rename(foreign.folder.join("datanode-1"), &folder).unwrap();
    let start = || cluster.manage("start").outcome();
    start().failed_with(&["the NameNode refuses node-2"]);

    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(cluster.local("right"), &folder).unwrap();
    start().succeeded();
}

#[test]
fn a_disk_from_another_node_takes_this_ones_id() {
    let cluster = Cluster::start("--nodes 2 -Ddfs.replication=2 -Ddfs.datanode.data.dir=own");
    cluster.fs.write("/f", b"kept").unwrap();
    cluster.manage("stop").ok();
    let mut copy = std::process::Command::new("cp");
    copy.args(["-a", "datanode-1/own", "datanode-2/moved"]);
    copy.current_dir(&cluster.folder).ok();
    cluster
        .manage("start -Ddfs.datanode.data.dir=moved,own")
        .ok();
    cluster.wait_for_replicas("/f", 2);
}
