//! Clusters over several hosts, which are network namespaces. This suite needs root, `ip` and `nsenter`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};
use sengi_integration::hadoop_rpc::Client;
use sengi_integration::hosts::Hosts;
use sengi_integration::peers::peer;
use sengi_integration::{Run, Running, data, manual, program, wait_until};

/// The three masters' hosts come first, and then the three workers'.
const CLIENT: usize = 6;

/// A shell and the daemons that it has started.
struct Group(Running);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.0.child), Signal::KILL);
    }
}

#[test]
fn the_manuals_secure_cluster_runs_a_job_and_keeps_its_secrets() {
    let hosts = Hosts::new(CLIENT + 1);
    let folder = tempfile::tempdir().unwrap();
    let text = data::text(1, 3 << 20);
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink(program("sengi-under-test"), folder.path().join("sengi")).unwrap();
    std::fs::write(folder.path().join("book.txt"), &text).unwrap();
    let on = |host: usize, script: &str| -> Command {
        let mut command = hosts.command(host, "sh");
        command
            .args(["-ec", &format!("PATH=$PWD:$PATH\n{script}")])
            .current_dir(&folder);
        command.env("HOST", Hosts::ip(host)).env(
            "NODE",
            match host {
                0..3 => format!("master{}", host + 1),
                _ => format!("worker{}", host - 2),
            },
        );
        command
    };
    let [keys, masters, workers, token, client, _kubernetes] =
        manual::blocks("docs/hosts.md", "sh").try_into().unwrap();
    on(
        0,
        &format!("{keys}echo 'security.trusted-networks = [\"10.88.0.0/24\"]' >>sengi.toml"),
    )
    .ok();
    let start =
        |host, script: &str| Group(on(host, &format!("{script}wait")).process_group(0).start());
    let is_up = |group: &Group| {
        wait_until("the node has joined", || {
            group
                .0
                .stderr_so_far()
                .matches("registered with the")
                .count()
                >= 2
        })
    };
    let early = [start(3, &workers), start(4, &workers)];
    let [first_master, _second, _third] = [0, 1, 2].map(|host| start(host, &masters));
    early.iter().for_each(is_up);
    let late = start(5, &workers);
    is_up(&late);
    on(0, &token).ok();
    wait_until("the other masters vote", || {
        let mut list = on(
            0,
            "sengi admin masters list --keys keys --config sengi.toml",
        );
        list.outcome().text().matches("standby").count() == 2
    });
    drop(first_master);
    on(CLIENT, &client).ok();
    assert!(
        std::fs::read(folder.path().join("counts/part-r-00000")).unwrap()
            == data::word_counts(&text)
    );

    let as_user = |script: &str| {
        on(
            CLIENT,
            &format!("{}\n{script}", client.lines().next().unwrap()),
        )
        .ok()
    };
    assert!(as_user("sengi fsck book.txt --blocks").contains("/rack-2/worker2"));
    let probe = format!(
        "id -un; cd {}; cat keys/cluster.key keys/workers/worker1/worker.key 2>&1; ls worker1/data/data 2>&1; true",
        folder.path().display()
    );
    std::fs::write(folder.path().join("probe"), probe).unwrap();
    as_user(
        "sengi run streaming -input book.txt -output seen -file probe -mapper probe -reducer NONE -Dmapred.map.tasks=1",
    );
    let seen = as_user("sengi fs -cat seen/part-00000");
    assert!(
        seen.starts_with("sengi-task-") && seen.matches("Permission denied").count() == 3,
        "{seen}"
    );

    on(
        1,
        "sengi admin masters transfer 10.88.0.2 --keys keys --config sengi.toml",
    )
    .ok();
    let hadoop = |host: usize, user: &str, words: &str| {
        let mut command = hosts.command(host, peer("hadoop-fs").get_program());
        command
            .args(["-fs", "hdfs://10.88.0.2:8020"])
            .args(words.split(' '))
            .env("HADOOP_USER_NAME", user)
            .current_dir(&folder)
            .outcome()
    };
    hadoop(CLIENT, "analyst", "-cp book.txt copy").succeeded();
    assert!(as_user("sengi fs -cat copy").as_bytes() == text);
    hadoop(CLIENT, "root", "-ls /").failed_with(&["superuser"]);
    hadoop(4, "analyst", "-ls /").failed_with(&["trusted-networks"]);

    // A connection loses its trust once a daemon's key has been shown from its host.
    hosts.enter(CLIENT);
    let mut clients =
        ["10.88.0.2:8020", "10.88.0.3:8020"].map(|it| Client::connect(it, "analyst", 1));
    let mut is_served = |call_id| {
        let mut answers = clients
            .iter_mut()
            .map(|it| it.call::<()>(call_id, "msync", &()));
        answers.any(|answer| answer.is_ok())
    };
    assert!(is_served(1));
    on(CLIENT, "sengi admin report --keys keys --config sengi.toml").ok();
    assert!(!is_served(2));
}

#[test]
fn a_fixture_serves_clients_outside_its_namespace() {
    let hosts = Hosts::new(2);
    let folder = tempfile::tempdir().unwrap();
    let command = manual::blocks("docs/clients.md", "sh").pop().unwrap();
    let words = command
        .strip_prefix("sengi")
        .unwrap()
        .replace("HOST", &Hosts::ip(0));
    let cluster = hosts.sengi(0, &words).env("HOME", folder.path()).start();
    wait_until("it takes writes", || {
        hosts.sengi(1, "fs -put Cargo.toml /f").outcome().code == Some(0)
    });
    let read = hosts
        .command(1, peer("hadoop-fs").get_program())
        .args([
            "-cat",
            "hdfs://10.88.0.1:8020/f",
            "webhdfs://10.88.0.1:8020/f",
        ])
        .ok();
    assert_eq!(
        read,
        std::fs::read_to_string("Cargo.toml").unwrap().repeat(2)
    );
    cluster.signal(Signal::TERM);
    cluster.finish().succeeded();
}
