//! Tasks under accounts of their own, and a TaskTracker as the first process of a container. This suite needs
//! root, cgroups, `unshare`, `nsenter`, `setpriv` and the peers.

mod kinds;
mod limits;
mod node;
mod users;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sengi_base::linux;
use sengi_integration::{Cluster, Run, is_alive, program, wait_until};

/// Runs a script as the mapper of a job with these options, and returns its stdout and stderr.
fn probe(cluster: &Cluster, options: &str, script: &str) -> String {
    std::fs::write(cluster.local("probe"), format!("exec 2>&1\n{script}\ntrue")).unwrap();
    let job = "sengi run streaming -input /in -output /out -reducer NONE -io keyonlytext -file probe -mapper probe";
    cluster
        .script(&format!("sengi fs -rm -r -f /out; {job} {options}"))
        .ok();
    String::from_utf8(cluster.parts("/out").concat()).unwrap()
}

#[test]
fn a_root_tasktracker_keeps_its_rights_from_tasks() {
    assert!(
        rustix::process::geteuid().is_root(),
        "this suite needs root"
    );
    let home = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o755)).unwrap();
    let options = "--secure --nodes 1 -Dsengi.log.rotation=daily -Dmapreduce.job.maps=1 -Dmapreduce.map.maxattempts=1";
    let cluster = Cluster::start_in(home.path().join("cluster"), home, options);
    cluster.fs.write("/in", b"x\n").unwrap();
    the_tasks_account_makes_folders_and_cannot_change_files(&cluster);
    logs_are_closed_to_tasks(&cluster);
    a_task_cannot_kill_its_keeper(&cluster);
}

fn the_tasks_account_makes_folders_and_cannot_change_files(cluster: &Cluster) {
    cluster
        .script("mkdir folder; echo a >folder/f; echo b >file; tar cf a.tar file")
        .ok();
    let script = "stat -L -c %U folder/f a.tar/file file; chmod u+w file; rm $(readlink file)";
    let seen = probe(cluster, "-files folder,file -archives a.tar", script);
    let owners: Vec<&str> = seen.lines().take(3).collect();
    assert!(
        owners[0].starts_with("sengi-task-") && owners[1] == owners[0] && owners[2] == "root",
        "{seen}"
    );
    assert!(
        seen.contains("Operation not permitted") && seen.contains("Permission denied"),
        "{seen}"
    );
}

fn logs_are_closed_to_tasks(cluster: &Cluster) {
    let mut job = cluster.script(
        r#"sengi run streaming -input /in -output /logged -mapper 'sh -c "echo words >&2"'"#,
    );
    job.ok();
    assert!(
        cluster
            .script(&format!("sengi job logs {}", cluster.job(2).id()))
            .ok()
            .contains("words")
    );

    let folder = cluster.folder.join("tasktracker-1");
    let mut logs = cluster.find_files(|name| name.ends_with(".log"));
    logs.retain(|log| log.starts_with(&folder));
    for kind in ["daemon.", "audit.", "attempt_"] {
        assert!(
            logs.iter()
                .any(|log| log.file_name().unwrap().to_str().unwrap().starts_with(kind)),
            "{logs:?}"
        );
    }
    let reads: String = logs
        .iter()
        .map(|log| format!("head -c0 {}\n", log.display()))
        .collect();
    let seen = probe(
        cluster,
        "",
        &format!(
            "test -r {}/ca.pem && echo reached\n{reads}",
            folder.display()
        ),
    );
    assert!(seen.starts_with("reached"), "{seen}");
    assert_eq!(
        seen.matches("Permission denied").count(),
        logs.len(),
        "{seen}"
    );
}

fn a_task_cannot_kill_its_keeper(cluster: &Cluster) {
    let seen = probe(
        cluster,
        "",
        "keeper=$(cut -d' ' -f4 /proc/$PPID/stat); echo $keeper; kill -0 $keeper",
    );
    assert!(
        seen.starts_with(|first: char| first.is_ascii_digit())
            && seen.contains("Operation not permitted"),
        "{seen}"
    );
}

#[test]
fn a_tasktracker_that_is_pid_1_leaves_no_zombie() {
    let folder = tempfile::tempdir().unwrap();
    // It needs no masters for this, and waits for a NameNode at a port that never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--pid", "--mount-proc", "--kill-child"])
        .arg(program("sengi-under-test"));
    unshare
        .args([
            "tasktracker",
            "--cluster",
            &silent.local_addr().unwrap().to_string(),
            "--dir",
        ])
        .arg(folder.path());
    let container = unshare.start();
    wait_until("it has started", || {
        container.stderr_so_far().contains("the TaskTracker is up")
    });
    let tracker = linux::children(container.child.id())[0];

    Command::new("nsenter")
        .args([
            "--pid",
            "--target",
            &tracker.to_string(),
            "sh",
            "-c",
            "sleep 600 &",
        ])
        .ok();
    let orphan = linux::children(tracker)[0];
    Command::new("sh")
        .args(["-c", &format!("kill {orphan}")])
        .ok();
    wait_until("the orphan is reaped", || {
        linux::children(tracker).is_empty()
    });
    assert!(is_alive(tracker));
}
