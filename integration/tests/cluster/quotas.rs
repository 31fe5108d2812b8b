//! Quotas, where they meet writers and jobs. The real-client suite compares the commands with HDFS.

use sengi_client::ErrorKind;
use sengi_integration::{Cluster, Run, data};

use crate::store_input;

#[test]
fn a_refused_change_leaves_nothing_half_done() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=2 -Ddfs.blocksize=4k");
    let fs = &cluster.fs;
    fs.write("/q/f", &[1; 1000]).unwrap();
    fs.write("/outside/large", &[2; 20_000]).unwrap();
    let printed = cluster.sengi("admin quota /q --names 4 --space 20k").ok();
    assert_eq!(printed, "names: 2 of 4\nspace: 2.0 K of 20 K\n");
    cluster.kill("namenode");
    cluster.restart();

    let before = cluster.sengi("fs -ls -R -C /").ok();
    for outcome in [
        fs.create_dir_all("/q/a/b/c").map(drop),
        fs.write("/q/a/b/c", b""),
        fs.rename("/outside", "/q/inside"),
        fs.rename_over("/outside/large", "/q/f"),
        fs.set_replication("/q/f", 30),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::QuotaExceeded);
    }
    cluster
        .sengi("fs -cp /outside/large /q")
        .outcome()
        .failed_with(&["DiskSpace quota of /q"]);
    assert_eq!(cluster.sengi("fs -ls -R -C /").ok(), before);
    assert_eq!(fs.quota_usage("/q").unwrap().space, 2000);

    let printed = cluster.sengi("admin quota /q --clear --names 9").ok();
    assert_eq!(printed, "names: 2 of 9\nspace: 2.0 K, with no quota\n");
    fs.rename("/outside", "/q/inside").unwrap();
}

#[test]
fn only_a_direct_copy_replaces_a_file_without_room_for_both() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/q/f", b"old").unwrap();
    cluster.fs.write("/new", b"new").unwrap();
    cluster.sengi("admin quota /q --names 2").ok();
    cluster.sengi("fs -cp -f /new /q/f").refused(&["quota"]);
    assert_eq!(cluster.fs.read("/q/f").unwrap(), b"old");
    cluster.sengi("fs -cp -f -d /new /q/f").ok();
    assert_eq!(cluster.fs.read("/q/f").unwrap(), b"new");
}

#[test]
fn what_a_snapshot_holds_goes_on_counting() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.replication=1 -Ddfs.blocksize=4k");
    let fs = &cluster.fs;
    fs.write("/q/f", &[1; 8192]).unwrap();
    fs.set_space_quota("/q", Some(10_000)).unwrap();
    fs.allow_snapshots("/q").unwrap();
    fs.create_snapshot("/q", Some("s")).unwrap();
    assert_eq!(
        fs.truncate("/q/f", 8000).unwrap_err().kind(),
        ErrorKind::QuotaExceeded
    );
    fs.remove("/q/f").unwrap();
    assert_eq!(cluster.sengi("fs -du -s /q").ok(), "8192  8192  /q\n");
    assert_eq!(cluster.sengi("fs -du -s -x /q").ok(), "0  0  /q\n");
    for (options, folders_files_bytes) in [("", "1 1 8192"), ("-x", "1 0 0")] {
        let printed = cluster.sengi(&format!("fs -count {options} /q")).ok();
        let counts = Vec::from_iter(printed.split_whitespace().take(3));
        assert_eq!(counts.join(" "), folders_files_bytes);
    }
    assert_eq!(
        fs.write("/q/g", b"1").unwrap_err().kind(),
        ErrorKind::QuotaExceeded
    );
    fs.delete_snapshot("/q", "s").unwrap();
    fs.write("/q/h", b"1").unwrap();
}

#[test]
fn replicas_that_only_a_snapshot_wants_go_on_counting() {
    let cluster = Cluster::start("--nodes 1");
    let fs = &cluster.fs;
    fs.write("/q/f", &[1; 100]).unwrap();
    fs.allow_snapshots("/q").unwrap();
    fs.create_snapshot("/q", Some("s")).unwrap();
    fs.set_replication("/q/f", 1).unwrap();
    assert_eq!(fs.quota_usage("/q").unwrap().space, 300);
    fs.delete_snapshot("/q", "s").unwrap();
    assert_eq!(fs.quota_usage("/q").unwrap().space, 100);
}

#[test]
fn a_job_that_hits_one_fails_at_once_and_names_the_folder() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 2);
    cluster.fs.create_dir("/team").unwrap();
    cluster.fs.set_space_quota("/team", Some(1000)).unwrap();
    let streaming = "streaming -input /in -output /team/out -mapper cat -reducer cat";
    for (number, job) in [(1, "wordcount /in /team/out"), (2, streaming)] {
        cluster
            .sengi(&format!("run {job}"))
            .outcome()
            .failed_with(&["/team/out/_temporary/", "DiskSpace quota of /team"]);
        let attempts = cluster.job(number).attempts().unwrap();
        let failed = attempts
            .iter()
            .filter(|it| it.state == sengi_client::AttemptState::Failed);
        assert_eq!(failed.count(), 1, "{attempts:?}");
        assert_eq!(cluster.fs.list("/team").unwrap(), []);
    }
    cluster.sengi("admin quota /team --clear --names 2").ok();
    cluster
        .sengi("run wordcount /in /team/out")
        .outcome()
        .failed_with(&["NameSpace quota", "/team"]);
    cluster.sengi("admin quota /team --clear").ok();
    cluster.sengi("run wordcount /in /team/out").ok();
    assert_eq!(
        cluster.parts("/team/out"),
        [data::word_counts(&cluster.fs.read("/in").unwrap())]
    );
}
