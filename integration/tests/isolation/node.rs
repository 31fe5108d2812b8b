//! A cluster whose one TaskTracker is started by the test, on a host that allows more or less.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use sengi_base::text::host_of;
use sengi_integration::{Cluster, Run, Running, program, wait_until};

/// As in a container.
pub const WITHOUT_MOUNTS: &str = "exec setpriv --bounding-set -sys_admin";
pub const PLAINLY: &str = "exec";

pub struct Node {
    pub tracker: Running,
    pub cluster: Cluster,
}

impl Node {
    /// `prefix` is shell text that ends in what runs the TaskTracker, and `options` are that one's own.
    pub fn start(cluster_options: &str, prefix: &str, options: &str) -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "this suite needs root"
        );
        let home = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&home, PermissionsExt::from_mode(0o755)).unwrap();
        let all_options = format!(
            "--nodes 1 -Dmapreduce.job.maps=1 -Dmapreduce.map.maxattempts=1 -Dmapreduce.map.speculative=false {cluster_options}"
        );
        let cluster = Cluster::start_in(home.path().join("cluster"), home, &all_options);
        cluster.manage("stop tasktracker-1").ok();
        cluster.fs.write("/in", b"x\n").unwrap();

        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!(r#"{prefix} "$@""#), "sh"])
            .arg(program("sengi-under-test"))
            .args([
                "tasktracker",
                "--node",
                "node-1",
                "--cluster",
                &cluster.address,
            ])
            .args(["--bind", host_of(&cluster.address), "--dir", "tracker"])
            .args(options.split_whitespace())
            .current_dir(&cluster.home)
            .env("DAEMONS_SECRET", "secret");
        if cluster.security.is_secure() {
            command.arg("-Dsengi.security.keys=cluster/keys");
        }
        let tracker = command.start();
        wait_until("the TaskTracker has registered", || {
            tracker.stderr_so_far().contains("registered with")
        });
        Self { tracker, cluster }
    }

    pub fn folder(&self) -> PathBuf {
        self.cluster.local("tracker")
    }

    /// The start of each warning of what is not enforced.
    pub fn unenforced(&self) -> Vec<String> {
        let log = self.tracker.stderr_so_far();
        let warnings = log.split("not enforced for tasks: ").skip(1);
        warnings
            .map(|rest| rest.split(',').next().unwrap().to_owned())
            .collect()
    }

    pub fn as_user(&self, user: &str, script: &str) -> Command {
        let sign_in = if self.cluster.security.is_secure() {
            format!("SENGI_TOKEN=$(sengi admin token issue {user} 2>/dev/null)")
        } else {
            format!("export HADOOP_USER_NAME={user}")
        };
        self.cluster.script(&format!("{sign_in}\n{script}"))
    }

    /// Runs a script as the one mapper of a job, and prints what that has printed.
    pub fn map(&self, user: &str, options: &str, script: &str) -> Command {
        let name = format!("map-{:x}", fastrand::u32(..));
        std::fs::write(self.cluster.local(&name), script).unwrap();
        self.as_user(
            user,
            &format!(
                "sengi run streaming {options} -input /in -output {name} -reducer NONE -io keyonlytext -file {name} \
                 -mapper 'sh {name}' >&2; sengi fs -cat '{name}/part-*'"
            ),
        )
    }

    /// Waits until a task runs `sleep`, and gives that process.
    pub fn sleeper(&self) -> u32 {
        let is_sleep = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
        };
        let mut found = None;
        wait_until("a task sleeps", || {
            found = sengi_base::linux::descendants(self.tracker.child.id())
                .into_iter()
                .find(is_sleep);
            found.is_some()
        });
        found.unwrap()
    }
}
