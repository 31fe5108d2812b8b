//! Memory, processor, processes and scratch space.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal};
use sengi_base::linux;
use sengi_integration::{Run, is_alive, wait_until};

use crate::node::{Node, PLAINLY};

const MOUNT: &str = "/sys/fs/cgroup";
const PROCESS_LIMIT: &str = "-Dsengi.task.process-limit=100";
const SMALL: &str = "-Dmapreduce.map.memory.mb=200";
/// No process holds this memory, so only a cgroup sees it.
const HOARD: &str = "head -c 400m /dev/zero >/dev/shm/hoard; true";
const CROWD: &str = "(for i in $(seq 150); do sleep 5 & done; wait); true";

/// New cgroups, as a service manager would give them to a TaskTracker.
struct Delegated(Vec<PathBuf>);

impl Delegated {
    fn make() -> Self {
        let name = format!("sengi-test-{:x}", fastrand::u32(..));
        let mut folders = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let fields: Vec<&str> = line.splitn(3, ':').collect();
            if fields[1]
                .split(',')
                .any(|name| ["memory", "cpu", "pids"].contains(&name))
            {
                folders.push(PathBuf::from(format!(
                    "{MOUNT}/{}/{}/{name}",
                    fields[1], fields[2]
                )));
            }
        }
        if folders.is_empty() {
            fs::write(
                Path::new(MOUNT).join("cgroup.subtree_control"),
                "+memory +cpu +pids",
            )
            .unwrap();
            folders.push(Path::new(MOUNT).join(name));
        }
        for folder in &folders {
            fs::create_dir(folder).unwrap();
        }
        Self(folders)
    }

    fn prefix(&self) -> String {
        let joins = self
            .0
            .iter()
            .map(|folder| format!("echo $$ >{}/cgroup.procs; ", folder.display()));
        joins.collect::<String>() + PLAINLY
    }

    fn children(&self) -> Vec<PathBuf> {
        let entries = self
            .0
            .iter()
            .flat_map(|folder| fs::read_dir(folder).unwrap());
        entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .collect()
    }

    fn of_tasks(&self) -> Vec<PathBuf> {
        let mut groups = self.children();
        groups.retain(|group| !group.ends_with("tasktracker"));
        groups
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        for folder in self.children().iter().chain(&self.0) {
            let _ = fs::remove_dir(folder);
        }
    }
}

#[test]
fn a_delegated_cgroup_limits_each_attempt_and_goes_with_it() {
    let delegated = Delegated::make();
    let node = Node::start("--secure", &delegated.prefix(), PROCESS_LIMIT);
    assert_eq!(node.unenforced(), [""; 0]);
    node.map("ann", SMALL, HOARD)
        .outcome()
        .failed_with(&["mapreduce.map.memory.mb allows 200 MiB"]);
    node.map("ann", "", HOARD).ok();
    node.map("ann", "", CROWD)
        .outcome()
        .failed_with(&["100 processes", "sengi.task.process-limit"]);

    let client = node
        .map("ann", "-Dmapreduce.map.cpu.vcores=2", "exec sleep 600")
        .start();
    let sleeper = node.sleeper();
    let mut weights = Vec::new();
    for group in delegated.of_tasks() {
        let members = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        if members.lines().any(|member| member == sleeper.to_string()) {
            weights.extend(fs::read_to_string(group.join("cpu.shares")));
            weights.extend(fs::read_to_string(group.join("cpu.weight")));
        }
    }
    assert!(weights == ["2048\n"] || weights == ["200\n"], "{weights:?}");

    // Without its keeper, only the cgroup knows what the attempt has started.
    for keeper in linux::children(node.tracker.child.id()) {
        let _ = rustix::process::kill_process(Pid::from_raw(keeper as i32).unwrap(), Signal::KILL);
    }
    node.cluster.job(4).kill().unwrap();
    client.finish();
    wait_until("the cgroups are gone", || delegated.of_tasks().is_empty());
    assert!(!is_alive(sleeper));
}

#[test]
fn without_one_the_tasktracker_says_so() {
    let node = Node::start("--secure", PLAINLY, PROCESS_LIMIT);
    assert_eq!(
        node.unenforced(),
        ["a memory cgroup", "a cpu cgroup", "a pids cgroup"]
    );
    node.map("ann", SMALL, HOARD).ok();
    node.map("ann", "", CROWD).ok();
}

#[test]
fn scratch_space_has_a_limit_wherever_it_is_taken() {
    let node = Node::start("--secure", PLAINLY, "-Dsengi.task.scratch-limit=20m");
    for script in [
        "head -c 30m /dev/zero >big",
        "head -c 30m /dev/zero >/tmp/big",
        "head -c 30m /dev/zero >/dev/shm/big",
        "exec 3>big; rm big; head -c 30m /dev/zero >&3",
    ] {
        node.map("ann", "", &format!("{script}; sleep 20"))
            .outcome()
            .failed_with(&["over the 20 MiB that sengi.task.scratch-limit allows"]);
    }
    node.map(
        "ann",
        "",
        "head -c 10m /dev/zero >small; ln small a; ln small b; sleep 3",
    )
    .ok();

    // Each of these maps is too quick to be seen, and their outputs stay.
    node.cluster
        .fs
        .write("/lines", "x\n".repeat(300).as_bytes())
        .unwrap();
    let job = "sengi run streaming -inputformat NLineInputFormat -input /lines -output kept -mapper 'seq 100000'";
    node.as_user("ann", job)
        .outcome()
        .failed_with(&["sengi.task.scratch-limit"]);
}
