//! Copying trees with a job.

use sengi_integration::{Cluster, Run, data, wait_until};

/// Returns how many files were copied, and how many skipped.
#[track_caller]
fn distcp(cluster: &Cluster, words: &str) -> [i64; 2] {
    cluster.sengi(&format!("distcp {words}")).ok();
    let jobs = sengi_client::Jobs::of(&cluster.fs).unwrap();
    let job = jobs
        .get(&jobs.list().unwrap().last().unwrap().id)
        .unwrap()
        .status()
        .unwrap();
    ["Files Copied", "Files Skipped"].map(|name| job.counter("DistCp Counters", name))
}

fn names(cluster: &Cluster, folder: &str) -> Vec<String> {
    let entries = cluster.fs.list(folder).unwrap();
    entries
        .iter()
        .map(|entry| entry.name().to_owned())
        .collect()
}

#[test]
fn a_backup_on_another_cluster_follows_its_source() {
    let cluster = Cluster::start("--nodes 2");
    let other = Cluster::start("--nodes 1");
    let backup = format!("{}/backup", other.url());
    let big = data::random_bytes(1, 2_500_123);
    cluster
        .connect("dfs.blocksize=1m")
        .write("/data/sub/big", &big)
        .unwrap();
    cluster.fs.write("/data/a é", b"one").unwrap();
    cluster.fs.write("/data/gone", b"").unwrap();
    cluster.fs.create_dir("/data/empty").unwrap();
    cluster.sengi("fs -chown -R owner:team /data").ok();
    cluster.sengi("fs -chmod -R 750 /data").ok();

    assert_eq!(distcp(&cluster, &format!("-p /data {backup}")), [3, 0]);
    assert!(other.fs.read("/backup/sub/big").unwrap() == big);
    let attributes = |cluster: &Cluster, top: &str| {
        cluster
            .sengi(&format!(
                "fs -stat %n,%a,%u,%g,%o,%r,%Y {top}/* {top}/sub/*"
            ))
            .ok()
    };
    assert_eq!(attributes(&other, "/backup"), attributes(&cluster, "/data"));

    // Only a checksum can tell this change.
    cluster.fs.remove("/data/a é").unwrap();
    cluster.fs.write("/data/a é", b"two").unwrap();
    cluster.fs.remove("/data/gone").unwrap();
    assert_eq!(
        distcp(&cluster, &format!("-update -skipcrccheck /data {backup}")),
        [0, 2]
    );
    assert_eq!(
        distcp(&cluster, &format!("-update -delete /data {backup}")),
        [1, 1]
    );
    assert_eq!(other.fs.read("/backup/a é").unwrap(), b"two");
    assert_eq!(names(&other, "/backup"), ["a é", "empty", "sub"]);
    assert_eq!(
        distcp(&cluster, &format!("-overwrite /data {backup}")),
        [2, 0]
    );

    // Files whose blocks differ in size are still known to be the same.
    assert_eq!(
        distcp(&cluster, &format!("-Ddfs.blocksize=2m {backup} /restored")),
        [2, 0]
    );
    assert_eq!(distcp(&cluster, "-update /data /restored"), [0, 2]);
}

#[test]
fn a_killed_copy_leaves_whole_files_and_is_resumed() {
    let cluster = Cluster::start("--nodes 1");
    let big = data::random_bytes(1, 8 << 20);
    cluster.fs.write("/data/big", &big).unwrap();
    cluster.fs.write("/data/small", b"small").unwrap();
    // At this rate the big file would take hours.
    let copying = cluster.sengi("distcp -bandwidth 0.001 /data /copy").start();
    wait_until("the small file is copied", || {
        cluster.fs.find("/copy/small").unwrap().is_some()
    });
    cluster.job(1).kill().unwrap();
    copying.finish().failed_with(&["killed"]);
    assert_eq!(names(&cluster, "/copy"), ["small"]);

    assert_eq!(distcp(&cluster, "-update /data /copy"), [1, 1]);
    assert!(cluster.fs.read("/copy/big").unwrap() == big);
}

#[test]
fn a_damaged_source_fails_the_copy_and_deletes_nothing() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/data/damaged", b"new bytes").unwrap();
    cluster.fs.write("/copy/damaged", b"old").unwrap();
    cluster.fs.write("/copy/extra", b"").unwrap();
    data::flip_a_bit(
        &cluster.replica_files(&cluster.blocks("/data/damaged")[0])[0],
        1,
    );
    cluster
        .sengi("distcp -Dmapreduce.map.maxattempts=1 -update -delete /data /copy")
        .outcome()
        .failed_with(&["cannot copy /data/damaged"]);
    assert_eq!(names(&cluster, "/copy"), ["damaged", "extra"]);
    assert_eq!(cluster.fs.read("/copy/damaged").unwrap(), b"old");
}

#[test]
fn what_could_harm_the_source_is_refused() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/data/sub/file", b"x").unwrap();
    let own = cluster.url();
    for (words, cause) in [
        (format!("/data {own}/data/sub"), "lies within"),
        ("-update -delete /data/sub /data".to_owned(), "lies within"),
        ("-delete /data /copy".to_owned(), "-update"),
        ("-update -delete /missing /data".to_owned(), "No such file"),
        ("-atomic /data /copy".to_owned(), "fs -mv"),
    ] {
        cluster.sengi(&format!("distcp {words}")).refused(&[cause]);
    }
    assert_eq!(names(&cluster, "/data"), ["sub"]);
}

#[test]
fn the_options_that_it_lacks_name_another_way() {
    let cluster = Cluster::start("--nodes 1");
    let help = cluster.sengi("distcp -help").ok();
    assert!(help.contains("  -update "), "{help}");
    for (option, other_way) in [
        ("-append", "-update"),
        ("-rdiff old new", ".snapshot"),
        ("-filters file", "patterns"),
        ("-log folder", "sengi job logs"),
        ("-async", "background"),
    ] {
        let words = format!("distcp {option} /data /copy");
        cluster.sengi(&words).refused(&["not supported", other_way]);
    }
}

#[test]
fn deleting_follows_no_local_link_and_spares_a_source_behind_one() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/data/logs/new", b"x").unwrap();
    let script = r#"
        mkdir -p outside backup/inner; touch outside/kept backup/inner/kept
        ln -s ../outside backup/logs; ln -s backup/inner link
        sengi distcp -update -delete "file://$PWD/link" "file://$PWD/backup" || ls backup/inner
        sengi distcp -update -delete /data "file://$PWD/backup"
        ls outside"#;
    assert_eq!(
        cluster.script(script).ok(),
        "kept\ncopied 1 file and skipped 0\nkept\nnew\n"
    );
}

#[test]
fn a_copy_outlives_the_death_of_every_daemon() {
    let cluster = Cluster::start("--nodes 2");
    let content = data::random_bytes(1, 4 << 20);
    cluster.fs.write("/data/file", &content).unwrap();
    let copying = cluster.sengi("distcp -bandwidth 2 /data /copy").start();
    wait_until("the file is begun", || {
        !cluster
            .fs
            .glob("/copy/{.distcp*/*,file}")
            .unwrap()
            .is_empty()
    });
    cluster.kill("*");
    cluster.restart();
    copying.finish().succeeded();
    assert_eq!(names(&cluster, "/copy"), ["file"]);
    assert!(cluster.fs.read("/copy/file").unwrap() == content);
}

#[test]
fn a_diff_copies_only_what_has_changed() {
    let cluster = Cluster::start("--nodes 1");
    let other = Cluster::start("--nodes 1");
    let fs = &cluster.fs;
    for path in [
        "a",
        "b",
        "same",
        "gone/f",
        "gone/saved",
        "old/inner/f",
        "old/inner/g",
        "wrapped",
    ] {
        fs.write(&format!("/data/{path}"), path.as_bytes()).unwrap();
    }
    fs.write("/data/.distcp.tmp.other/half", b"").unwrap();
    fs.allow_snapshots("/data").unwrap();
    fs.create_snapshot("/data", Some("one")).unwrap();
    let backup = format!("{}/backup", other.url());
    assert_eq!(
        distcp(&cluster, &format!("-update /data/.snapshot/one {backup}")),
        [8, 0]
    );

    let changes = "hadoop fs -mv /data/a /data/c; hadoop fs -mv /data/b /data/a; hadoop fs -mv /data/c /data/b
        hadoop fs -mv /data/gone/saved /data/saved; hadoop fs -rm -r /data/gone /data/.distcp.tmp.other
        hadoop fs -mv /data/old /data/new; hadoop fs -truncate 3 /data/new/inner/f
        hadoop fs -mkdir /data/old; hadoop fs -mv /data/wrapped /data/old
        hadoop fs -touchz /data/new/inner/h; hadoop fs -createSnapshot /data two; hadoop fs -rm /data/same";
    cluster.script(changes).ok();
    let diff = format!("distcp -update -diff one two /data {backup}");
    other.fs.allow_snapshots("/backup").unwrap();
    cluster.sengi(&diff).refused(&["on the target too"]);
    other.fs.create_snapshot("/backup", Some("one")).unwrap();
    cluster
        .sengi(&format!("distcp -update -diff two one /data {backup}"))
        .refused(&["older"]);

    // The changed, the new and the saved file are copied. The wrapped one is found in its new folder.
    assert_eq!(distcp(&cluster, diff.trim_start_matches("distcp ")), [3, 1]);
    let contents = |cluster: &Cluster, top: &str| {
        let mut found = Vec::new();
        for path in cluster.sengi(&format!("fs -ls -R -C {top}")).ok().lines() {
            found.push((path[top.len()..].to_owned(), cluster.fs.read(path).ok()));
        }
        found
    };
    assert_eq!(
        contents(&other, "/backup"),
        contents(&cluster, "/data/.snapshot/two")
    );
    cluster
        .sengi(&diff)
        .refused(&["has changed since its snapshot one"]);
}
