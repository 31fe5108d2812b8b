//! Mistakes get one clear line, and change nothing.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use sengi_client::{CreateOptions, ErrorKind};
use sengi_integration::{Cluster, Run, http, own_loopback_address, sengi, under_env, wait_until};

#[test]
fn a_job_that_cannot_start_changes_nothing() {
    let cluster = Cluster::start("");
    cluster.fs.write("/in/nested/file", b"a").unwrap();
    let before = cluster.sengi("fs -ls -R /").ok();
    for (words, expected) in [
        (
            "wordcount /missing /out",
            "Input path does not exist: /missing",
        ),
        ("wordcount /none* /out", "matches 0 files"),
        ("wordcount /in/nested /in", "/in already exists"),
        ("wordcount /in /out", "input.dir.recursive=true"),
        (
            "wordcount /in/nested /out -Dio.sort.mb=lots",
            "io.sort.mb=lots",
        ),
        (
            "wordcount /in/nested /out -Dsengi.client.wiat=1",
            "did you mean sengi.client.wait",
        ),
        ("wordcount /in", "usage: sengi run wordcount IN... OUT"),
        ("wordcont /in /out", "unknown job wordcont"),
        ("grep /in/nested /out (", "bad regular expression"),
    ] {
        cluster.sengi(&format!("run {words}")).refused(&[expected]);
    }
    assert_eq!(cluster.sengi("fs -ls -R /").ok(), before);
}

#[test]
fn an_unreachable_cluster_and_a_port_in_use_are_named() {
    let host = own_loopback_address();
    let home = tempfile::tempdir().unwrap();
    let listener = std::net::TcpListener::bind((host.as_str(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let folder = home.path().join("cluster");
    sengi([
        "cluster",
        "start",
        "--bind",
        &host,
        "--port",
        &address.port().to_string(),
        "--dir",
    ])
    .arg(&folder)
    .refused(&["is in use", "--port"]);
    assert!(!folder.exists());
    drop(listener);
    for words in ["fs -ls /a /b", "run wordcount a b", "fsck /", "job list"] {
        sengi(words.split(' '))
            .env("SENGI_CLUSTER", address.to_string())
            .refused(&[&address.to_string(), "sengi cluster start"]);
    }
}

#[test]
fn a_failed_or_interrupted_put_leaves_no_file() {
    let cluster = Cluster::start("");
    cluster.fs.create_dir("/d").unwrap();
    let mut put = under_env("--default-signal=INT", &cluster.sengi("fs -put - /d/file"))
        .stdin(Stdio::piped())
        .start();
    put.child
        .stdin
        .as_ref()
        .unwrap()
        .write_all(&[7; 1 << 20])
        .unwrap();
    wait_until("the put has begun", || {
        !cluster.fs.list("/d").unwrap().is_empty()
    });
    assert!(cluster.fs.find("/d/file").unwrap().is_none());
    put.signal(Signal::INT);
    wait_until("the put has ended", || put.has_ended());
    assert_eq!(cluster.fs.list("/d").unwrap(), []);

    cluster.manage("stop datanode-1 datanode-2 datanode-3").ok();
    std::fs::write(cluster.local("file"), "content").unwrap();
    cluster
        .sengi("fs -put file /d")
        .refused(&["/d/file", "node-1: ", "node-2: ", "node-3: "]);
    assert_eq!(cluster.fs.list("/d").unwrap(), []);
}

#[test]
fn what_is_past_a_limit_is_refused_and_what_is_at_it_works() {
    let Cluster { fs, .. } = &Cluster::start("--nodes 1");
    for (fits, too_much) in [
        ("n".repeat(1024), "n".repeat(1025)),
        ("d/".repeat(1000), "d/".repeat(1001)),
    ] {
        fs.create_dir_all(&format!("/{fits}")).unwrap();
        assert_eq!(
            fs.create_dir_all(&format!("/{too_much}"))
                .unwrap_err()
                .kind(),
            ErrorKind::InvalidInput
        );
    }
    let default = CreateOptions::default;
    for options in [
        default().replication(513),
        default().replication(0),
        default().block_size(1000),
        default().block_size(128 << 30),
    ] {
        assert_eq!(
            fs.create_with("/f", &options).err().unwrap().kind(),
            ErrorKind::InvalidInput
        );
    }
    fs.create_with("/f", &default().replication(512).block_size(64 << 30))
        .unwrap()
        .close()
        .unwrap();
}

#[test]
fn two_daemons_cannot_share_a_folder() {
    let cluster = Cluster::start("--nodes 1");
    for (role, name) in [
        ("namenode", "namenode"),
        ("datanode", "datanode-1"),
        ("jobtracker", "jobtracker"),
        ("tasktracker", "tasktracker-1"),
    ] {
        let holder = format!("in use by process {}", cluster.pids(name)[0]);
        cluster
            .sengi(&format!("{role} --port 0 --dir"))
            .arg(cluster.folder.join(name))
            .refused(&[&holder]);
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"a b a\n").unwrap();
    cluster
        .script("SENGI_LOG=trace sengi run wordcount /in /out 2>/dev/full")
        .ok();
    assert_eq!(cluster.parts("/out"), [b"a\t2\nb\t1\n"]);
}

#[test]
fn a_write_names_the_published_port_that_it_could_not_reach() {
    let cluster = Cluster::start("--nodes 1");
    cluster.manage("stop datanode-1").ok();
    // Nothing listens there, as when a container's port has not been published.
    let published = format!("{}:18022", sengi_base::text::host_of(&cluster.address));
    let _datanode = cluster
        .sengi(&format!(
            "datanode --port 0 --node node-1 --advertise {published} --dir"
        ))
        .arg(cluster.folder.join("datanode-1"))
        .start();
    wait_until("it is known by that address", || {
        cluster.report()["nodes"][0]["address"] == published
    });
    std::fs::write(cluster.local("file"), "x").unwrap();
    cluster
        .sengi("fs -Dsengi.client.wait=1s -put file /f")
        .outcome()
        .failed_with(&[&published]);
}

#[test]
fn a_datanode_of_another_cluster_is_told_both_ids_and_folders() {
    let [cluster, other] = [(); 2].map(|()| Cluster::start("--nodes 1"));
    other.fs.write("/f", b"x").unwrap();
    let ids = [&cluster, &other].map(|cluster| {
        let line = "GET /jmx?qry=Hadoop:name=NameNodeInfo";
        let reply = http::request(&cluster.address, line, &[], b"").json();
        reply["beans"][0]["ClusterId"].as_str().unwrap().to_owned()
    });
    other.manage("stop").ok();
    let folders = [
        cluster.folder.join("namenode"),
        other.folder.join("datanode-1"),
    ];
    let datanode = cluster
        .sengi("datanode --port 0 --node stranger --dir")
        .arg(&folders[1])
        .start();
    wait_until("it is refused", || {
        datanode.stderr_so_far().contains("another cluster")
    });
    let refusal = datanode.stderr_so_far();
    for part in [
        &ids[0],
        &ids[1],
        folders[0].to_str().unwrap(),
        folders[1].to_str().unwrap(),
    ] {
        assert!(refusal.contains(part), "{part} is not in {refusal}");
    }
}

#[test]
fn a_colon_in_a_name_and_an_unshipped_script_are_pointed_out() {
    let cluster = Cluster::start("--nodes 1");
    let made = cluster.sengi("fs -mkdir /at-10:30").outcome().succeeded();
    assert!(made.stderr.contains("colon"), "{}", made.stderr);
    std::fs::write(cluster.local("m.sh"), "#!/bin/sh\ncat\n").unwrap();
    cluster
        .sengi("run --local streaming -input m.sh -output out -mapper ./m.sh")
        .outcome()
        .failed_with(&["./m.sh", "ship it with -files"]);
}

#[test]
fn a_put_under_nohup_outlives_a_hang_up() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.create_dir("/d").unwrap();
    let mut put = under_env("--ignore-signal=HUP", &cluster.sengi("fs -put - /d/file"))
        .stdin(Stdio::piped())
        .start();
    let mut input = put.child.stdin.take().unwrap();
    input.write_all(&[7; 1 << 20]).unwrap();
    wait_until("the put has begun", || {
        !cluster.fs.list("/d").unwrap().is_empty()
    });
    put.signal(Signal::HUP);
    input.write_all(&[7; 1 << 20]).unwrap();
    drop(input);
    put.finish().succeeded();
    assert_eq!(cluster.fs.status("/d/file").unwrap().length, 2 << 20);
}
