//! One script, through Hadoop's shell on HDFS and through sengi, must print the same.

use std::process::Command;
use std::sync::LazyLock;

use sengi_integration::peers::{Hdfs, peer};
use sengi_integration::{Cluster, Run, data, repository};
use tempfile::TempDir;

const FILES: &str = "shell-commands.txt";
const PROTECTION: &str = "protection-commands.txt";
const GROUPS: &str = "hadoop.user.group.static.mapping.overrides=ann=staff;bob=";

/// The script's local files, and the script itself.
fn prepare(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let script =
        std::fs::read_to_string(repository().join("integration/compat").join(name)).unwrap();
    let lines: String = script
        .lines()
        .filter(|line| !line.starts_with('#') && !line.is_empty())
        .map(|line| format!("{line}\n"))
        .collect();
    let script = lines
        .replace("PWD", folder.path().to_str().unwrap())
        .replace("USER", &sengi_base::linux::account_name());
    std::fs::create_dir_all(folder.path().join("tree/sub")).unwrap();
    let big = String::from_utf8(data::text(1, 3_000_000))
        .unwrap()
        .replace(|c: char| !c.is_ascii(), "_");
    for (name, content) in [
        ("script", &*script),
        ("small", "some text\n"),
        ("big", &big),
        ("empty", ""),
        ("tree/one", "1"),
        ("tree/sub/two", "22\n"),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    Command::new("gzip")
        .args(["-kn", "small"])
        .current_dir(&folder)
        .ok();
    folder
}

/// Each command with its output. Today's times and the folder's name differ from run to run.
fn comparable(transcript: &str, folder: &TempDir) -> Vec<String> {
    let today = regex::Regex::new(r"20(2[5-9]|[3-9]\d)-\d\d-\d\d \d\d:\d\d(:\d\d)?").unwrap();
    let text = today
        .replace_all(transcript, "TODAY")
        .replace(folder.path().to_str().unwrap(), "PWD");
    let text = regex::Regex::new(r" \.\.\.+ done")
        .unwrap()
        .replace_all(&text, " ... done");
    let text = regex::Regex::new(r"(web)?hdfs://[\d.:]+")
        .unwrap()
        .replace_all(&text, "CLUSTER");
    // Hadoop 3 has corrected this word.
    let text = text.replace("snaphot", "snapshot");
    text.split("$ ").map(str::to_owned).collect()
}

fn through_hadoops_shell(url: &str, script: &str) -> Vec<String> {
    let folder = prepare(script);
    comparable(
        &peer("hadoop-class")
            .args(["ShellScript", url, "script"])
            .current_dir(&folder)
            .ok(),
        &folder,
    )
}

static ON_HDFS: LazyLock<Vec<String>> =
    LazyLock::new(|| through_hadoops_shell(&Hdfs::start(3).url(), FILES));
static PROTECTION_ON_HDFS: LazyLock<Vec<String>> =
    LazyLock::new(|| through_hadoops_shell(&Hdfs::start_with(3, &[GROUPS]).url(), PROTECTION));

#[track_caller]
fn assert_same(ours: &[String], hadoops: &[String]) {
    let differing = ours
        .iter()
        .zip(hadoops)
        .filter(|(ours, hadoops)| ours != hadoops);
    let differences: String = differing
        .map(|(ours, hadoops)| format!("--- sengi: {ours}--- HDFS: {hadoops}"))
        .collect();
    assert!(
        differences.is_empty() && ours.len() == hadoops.len() && ours.len() > 100,
        "{differences}"
    );
}

fn through_our_commands(cluster: &Cluster, script: &str) -> Vec<String> {
    let folder = prepare(script);
    let hdfs = cluster.script("command -v hdfs").ok();
    let mut transcript = String::new();
    for line in std::fs::read_to_string(folder.path().join("script"))
        .unwrap()
        .lines()
    {
        let mut command;
        if let Some((user, words)) = line.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
            command = cluster.sengi(&format!("fs {words}"));
            command.env("HADOOP_USER_NAME", user);
        } else if line.starts_with('-') {
            command = cluster.sengi(&format!("fs {line}"));
        } else {
            command = Command::new(hdfs.trim());
            command.args(line.split(' ')).args(["-fs", &cluster.url()]);
        }
        let outcome = command.current_dir(&folder).outcome();
        transcript += &format!(
            "$ {line}\n{}[exit {}]\n",
            outcome.text(),
            outcome.code.unwrap()
        );
    }
    comparable(&transcript, &folder)
}

#[test]
fn our_shell_prints_what_hadoops_does() {
    assert_same(&through_our_commands(&Cluster::start(""), FILES), &ON_HDFS);
}

#[test]
fn hadoops_shell_prints_the_same_on_sengi_as_on_hdfs() {
    assert_same(
        &through_hadoops_shell(&Cluster::start("").url(), FILES),
        &ON_HDFS,
    );
}

#[test]
fn our_commands_on_snapshots_quotas_and_acls_print_what_hadoops_do() {
    let cluster = Cluster::start(&format!("-D{GROUPS}"));
    assert_same(
        &through_our_commands(&cluster, PROTECTION),
        &PROTECTION_ON_HDFS,
    );
}

#[test]
fn hadoops_commands_on_snapshots_quotas_and_acls_print_the_same_on_sengi() {
    let cluster = Cluster::start(&format!("-D{GROUPS}"));
    assert_same(
        &through_hadoops_shell(&cluster.url(), PROTECTION),
        &PROTECTION_ON_HDFS,
    );
}

#[test]
fn hadoops_shell_has_snapshots_acls_and_attributes_over_webhdfs() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.create_dir("/d").unwrap();
    cluster.fs.allow_snapshots("/d").unwrap();
    let script = "-setfacl -m default:user:ann:rwx,user:bob:r-x /d\n-setfacl -x user:bob /d\n-touchz /d/f\n\
        -setfattr -n user.a -v text /d/f\n-createSnapshot /d one\n-renameSnapshot /d one two\n\
        -setfattr -x user.a /d/f\n-setfacl -b /d/f\n-setfacl -k /d\n\
        -getfacl /d/.snapshot/two/f\n-getfattr -d /d/.snapshot/two/f\n-deleteSnapshot /d two\n";
    std::fs::write(cluster.local("script"), script).unwrap();
    let url = format!("webhdfs://{}", cluster.address);
    let transcript = peer("hadoop-class")
        .args(["ShellScript", &url, "script"])
        .current_dir(&cluster.home)
        .ok();
    assert_eq!(transcript.matches("[exit 0]").count(), 12, "{transcript}");
    for expected in ["user:ann:rwx\t#effective:rw-", "user.a=\"text\""] {
        assert!(transcript.contains(expected), "{transcript}");
    }
    assert!(!cluster.fs.status("/d/f").unwrap().has_acl);
}

/// What Hadoop's shell prints over WebHDFS differs in small ways that are the client's, so only the exit status of
/// each command and the content of files are compared.
#[test]
fn hadoops_shell_works_over_webhdfs() {
    let essence = |transcript: &[String]| -> Vec<String> {
        let is_exact = |entry: &str| {
            ["-cat", "-text", "-head", "-tail", "-du", "-stat", "-find"]
                .iter()
                .any(|it| entry.starts_with(it))
        };
        let ends = |entry: &str| format!("{:?} {:?}\n", entry.lines().next(), entry.lines().last());
        // The client's own code fails on the path `.`, on HDFS too.
        transcript
            .iter()
            .filter(|entry| !entry.starts_with("-put small\n"))
            .map(|entry| {
                if is_exact(entry) {
                    entry.clone()
                } else {
                    ends(entry)
                }
            })
            .collect()
    };
    let cluster = Cluster::start("");
    assert_same(
        &essence(&through_hadoops_shell(
            &format!("webhdfs://{}", cluster.address),
            FILES,
        )),
        &essence(&ON_HDFS),
    );
}

#[test]
fn hadoops_shell_learns_of_the_trash_from_the_server_and_shares_it() {
    let cluster = Cluster::start("--nodes 1 -Dfs.trash.interval=1440");
    let hadoop = |words: &str| {
        peer("hadoop-fs")
            .args(["-fs", &cluster.url()])
            .args(words.split(' '))
            .ok()
    };
    cluster.fs.write("/data/first", b"1").unwrap();
    assert_eq!(hadoop("-rm -r /data"), "");
    assert_eq!(cluster.fs.read(".Trash/Current/data/first").unwrap(), b"1");

    // Each takes the other's checkpoint for a fresh one. Hadoop's `-expunge`, unlike its `-rm`,
    // does not ask the server for the interval.
    hadoop("-D fs.trash.interval=1440 -expunge");
    cluster.fs.write("/data/second", b"2").unwrap();
    cluster.sengi("fs -rm -r /data").ok();
    cluster.sengi("fs -expunge").ok();
    hadoop("-D fs.trash.interval=1440 -expunge");
    assert_eq!(cluster.fs.glob(".Trash/[0-9]*/data/*").unwrap().len(), 2);
    hadoop("-expunge -immediate");
    assert_eq!(cluster.fs.list(".Trash").unwrap(), []);
}

#[test]
fn a_new_user_puts_files_with_any_checksums_into_their_home() {
    let cluster = Cluster::start("-Ddfs.blocksize=1m");
    let content = data::random_bytes(1, 2_500_123);
    std::fs::write(cluster.local("file"), &content).unwrap();
    let script = "-Ddfs.checksum.type=NULL -put file none\n-Ddfs.bytes-per-checksum=4096 -put file wide\n\
        -Ddfs.bytes-per-checksum=100 -Ddfs.blocksize=1280000 -put file odd\n-expunge\n";
    std::fs::write(cluster.local("script"), script).unwrap();
    let transcript = peer("hadoop-class")
        .args(["ShellScript", &cluster.url(), "script"])
        .env("HADOOP_USER_NAME", "newcomer")
        .current_dir(&cluster.home)
        .outcome();
    assert_eq!(
        transcript.text().matches("[exit 0]").count(),
        4,
        "{}",
        transcript.stderr
    );
    for name in ["none", "wide", "odd"] {
        let path = format!("/user/newcomer/{name}");
        assert!(cluster.fs.read(&path).unwrap() == content, "{name}");
        // What is stored has checksums all the same.
        for replica in cluster.replica_files(&cluster.blocks(&path)[0]) {
            data::flip_a_bit(&replica, 1);
        }
        assert!(cluster.fs.read(&path).is_err(), "{name}");
    }
}
