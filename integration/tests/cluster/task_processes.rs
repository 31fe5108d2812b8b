//! Nothing that an attempt starts outlives it, however the attempt ends.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal};
use sengi_integration::{Cluster, Run, is_alive, program, wait_until};

/// Leaves an orphan in a session of its own, and a child in a group of its own. Then it runs its arguments.
const MAPPER: &str = r#"
    linger='echo $$ >>"$PIDS"; exec sleep 600'
    (setsid sh -c "$linger" &) >/dev/null 2>&1
    timeout 600 sh -c "$linger" >/dev/null 2>&1 &
    until [ "$(wc -l <"$PIDS")" = 2 ]; do sleep 0.01; done
    exec "$@"
"#;

/// The file in which stray processes note their ids. Those that a failing test leaves are killed.
struct Strays(PathBuf);

impl Strays {
    fn new(cluster: &Cluster) -> Self {
        let file = cluster.local("pids");
        std::fs::write(&file, "").unwrap();
        Self(file)
    }

    fn pids(&self) -> Vec<u32> {
        std::fs::read_to_string(&self.0)
            .unwrap()
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect()
    }

    fn wait_until_started(&self) {
        wait_until("the strays have started", || self.pids().len() == 2);
    }

    #[track_caller]
    fn assert_gone(&self) {
        assert_eq!(self.pids().len(), 2);
        assert!(!self.pids().into_iter().any(is_alive), "{:?}", self.pids());
    }

    fn wait_until_gone(&self) {
        wait_until("the strays are dead", || {
            !self.pids().into_iter().any(is_alive)
        });
    }

    /// A Streaming job whose mapper leaves strays and then runs `ending`.
    fn job(&self, cluster: &Cluster, options: &str, ending: &str) -> Command {
        cluster.script("rm -rf out; sengi fs -rm -r -f out").ok();
        let mut command = cluster.sengi(&format!(
            "run streaming -input in -output out -files mapper {options}"
        ));
        command.args([
            "-Dmapreduce.job.maps=1",
            "-cmdenv",
            &format!("PIDS={}", self.0.display()),
        ]);
        command.args(["-mapper", &format!("sh mapper {ending}")]);
        command
    }
}

impl Drop for Strays {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for pid in self.pids().into_iter().filter(|&pid| is_alive(pid)) {
                let _ =
                    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
            }
        }
    }
}

fn start_cluster() -> Cluster {
    let cluster =
        Cluster::start("--nodes 1 -Dmapreduce.map.maxattempts=1 -Dmapreduce.map.speculative=false");
    std::fs::write(cluster.local("mapper"), MAPPER).unwrap();
    cluster.script("echo a >in; sengi fs -put in").ok();
    cluster
}

#[test]
fn nothing_outlives_an_attempt_that_succeeds_fails_or_times_out() {
    let cluster = start_cluster();
    for mode in ["", "--local"] {
        // The reducer sees that they are gone while the job still runs.
        let strays = Strays::new(&cluster);
        let reducer = r#"sh -c 'for pid in $(cat "$PIDS"); do test ! -e /proc/$pid || exit; done'"#;
        strays
            .job(&cluster, mode, "cat")
            .args(["-reducer", reducer])
            .ok();
        strays.assert_gone();

        let strays = Strays::new(&cluster);
        strays
            .job(&cluster, mode, "false")
            .outcome()
            .failed_with(&["subprocess failed with code 1"]);
        strays.assert_gone();
    }
    let strays = Strays::new(&cluster);
    strays
        .job(&cluster, "-Dmapreduce.task.timeout=3s", "sleep 600")
        .outcome()
        .failed_with(&["timed out"]);
    strays.assert_gone();
}

#[test]
fn nothing_outlives_a_killed_job_or_a_killed_tasktracker() {
    let cluster = start_cluster();
    let strays = Strays::new(&cluster);
    let client = strays.job(&cluster, "", "sleep 600").start();
    strays.wait_until_started();
    cluster.job(1).kill().unwrap();
    client.finish().failed_with(&["killed"]);
    strays.wait_until_gone();

    let strays = Strays::new(&cluster);
    let _client = strays.job(&cluster, "", "sleep 600").start();
    strays.wait_until_started();
    cluster.kill("tasktracker-1");
    strays.wait_until_gone();
}

#[test]
fn nothing_outlives_a_local_run_that_is_stopped_or_killed() {
    let cluster = start_cluster();
    let strays = Strays::new(&cluster);
    let run = strays.job(&cluster, "--local", "sleep 600").start();
    strays.wait_until_started();
    run.signal(Signal::TERM);
    run.finish();
    strays.assert_gone();

    let strays = Strays::new(&cluster);
    let run = strays.job(&cluster, "--local", "sleep 600").start();
    strays.wait_until_started();
    run.signal(Signal::KILL);
    strays.wait_until_gone();

    let strays = Strays::new(&cluster);
    let run = crate::troubled(
        &cluster,
        &format!("--local in out -Dtest.map.*.*=hang:{}", strays.0.display()),
    )
    .start();
    strays.wait_until_started();
    run.signal(Signal::TERM);
    run.finish();
    strays.assert_gone();
}

/// As the first process of a container, it is handed every orphan. A child from before an `exec` is the same to it.
#[test]
fn a_tasktracker_reaps_a_child_that_it_did_not_start() {
    let cluster = start_cluster();
    let script = r#"sleep 600 & echo $! >child; exec "$0" tasktracker --node extra --dir extra --cluster "$1""#;
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .arg(program("sengi-under-test"))
        .arg(&cluster.address)
        .current_dir(&cluster.home);
    let tracker = command.start();
    wait_until("it has started", || {
        tracker.stderr_so_far().contains("the TaskTracker is up")
    });
    let child: i32 = std::fs::read_to_string(cluster.local("child"))
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    rustix::process::kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
    wait_until("the zombie is gone", || {
        !Path::new(&format!("/proc/{child}")).exists()
    });
}
