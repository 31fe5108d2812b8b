//! A cluster of real processes in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal};
use sengi_client::{BlockLocation, FileSystem, JobHandle, Jobs, Settings};
use sengi_net::security::Security;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Run, http, is_alive, program, sengi, wait_until};

/// An address that no other test uses. While a daemon is down, nothing else can then be given its port.
pub fn own_loopback_address() -> String {
    format!(
        "127.{}.{}.{}",
        fastrand::u8(1..255),
        fastrand::u8(..),
        fastrand::u8(1..255)
    )
}

pub struct Cluster {
    /// Commands run here, so local files can be named by relative paths.
    pub home: TempDir,
    pub folder: PathBuf,
    /// The first NameNode's.
    pub address: String,
    /// Every NameNode's address.
    pub masters: Vec<String>,
    pub security: Security,
    pub fs: FileSystem,
}

impl Cluster {
    /// `options` are those of `cluster start`, separated by spaces.
    pub fn start(options: &str) -> Self {
        let home = TempDir::new().unwrap();
        Self::start_in(home.path().join("cluster"), home, options)
    }

    pub fn start_in(folder: PathBuf, home: TempDir, options: &str) -> Self {
        let mut start = sengi([
            "cluster",
            "start",
            "--port",
            "0",
            "--bind",
            &own_loopback_address(),
            "--dir",
        ]);
        let started = start
            .arg(&folder)
            .args(options.split_whitespace())
            .outcome();
        let mut cluster = Self {
            home,
            folder,
            address: String::new(),
            masters: Vec::new(),
            security: Security::Open,
            fs: FileSystem::local().unwrap(),
        };
        started.succeeded();
        let status = cluster.manage("status --json").outcome().json();
        cluster.masters = serde_json::from_value(status["masters"].clone()).unwrap();
        cluster.address = cluster.masters[0].clone();
        if options.contains("--secure") {
            cluster.security = Security::load(Some(&cluster.folder.join("keys"))).unwrap();
        }
        cluster.fs = cluster.connect("");
        cluster
    }

    /// A client with these settings, separated by spaces.
    pub fn connect(&self, assignments: &str) -> FileSystem {
        let mut settings = Settings::default();
        assignments
            .split_whitespace()
            .filter_map(|it| it.split_once('='))
            .for_each(|(name, value)| settings.set(name, value).unwrap());
        let user = sengi_base::linux::account_name();
        let credentials = self.security.daemon_credentials();
        sengi_dfs::Cluster::connect_as(&self.masters.join(","), &user, credentials, &settings)
            .unwrap()
            .into()
    }

    /// A `sengi` command for this cluster. Words with spaces are added with `arg`.
    pub fn sengi(&self, words: &str) -> Command {
        let mut command = sengi(words.split_whitespace());
        command
            .env("SENGI_CLUSTER", self.masters.join(","))
            .current_dir(self.home.path());
        command
    }

    /// A shell script that runs after `eval "$(sengi cluster env)"`, and stops at its first failure.
    pub fn script(&self, script: &str) -> Command {
        let _ = std::os::unix::fs::symlink(program("sengi-under-test"), self.local("sengi"));
        let prelude = r#"eval "$(./sengi cluster env --dir "$0")"; PATH=$PWD:$PATH"#;
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{prelude}\n{script}")])
            .arg(&self.folder);
        command
            .current_dir(&self.home)
            .env_remove("HADOOP_USER_NAME");
        command
    }

    pub fn wait_for_replication(&self) {
        wait_until("no block is under-replicated", || {
            self.report()["under_replicated"] == 0
        });
    }

    pub fn wait_for_missing_blocks(&self, count: u64) {
        wait_until("the blocks count as missing", || {
            self.report()["missing"] == count
        });
    }

    /// A `sengi cluster` command.
    pub fn manage(&self, words: &str) -> Command {
        let mut command = sengi(["cluster"]);
        command
            .args(words.split_whitespace())
            .arg("--dir")
            .arg(&self.folder);
        command
    }

    pub fn local(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("hdfs://{}", self.address)
    }

    pub fn daemons(&self) -> Vec<Value> {
        self.manage("status --json").outcome().json()["daemons"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// The running daemons of a node, the one of a name, or with `*` all.
    pub fn pids(&self, name: &str) -> Vec<u32> {
        let named = self
            .daemons()
            .into_iter()
            .filter(|it| name == "*" || it["name"] == name || it["node"] == name);
        named
            .filter_map(|daemon| Some(daemon["pid"].as_u64()? as u32))
            .collect()
    }

    pub fn signal(&self, name: &str, signal: Signal) -> Vec<u32> {
        let pids = self.pids(name);
        for &pid in &pids {
            let _ = rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
        }
        pids
    }

    pub fn kill(&self, name: &str) {
        let pids = self.signal(name, Signal::KILL);
        wait_until("the daemons are dead", || {
            !pids.iter().copied().any(is_alive) && self.pids(name).is_empty()
        });
    }

    /// Starts whichever daemons are down.
    #[track_caller]
    pub fn restart(&self) {
        self.manage("start").ok();
    }

    /// The name of the `namenode` or the `jobtracker` that is active, among several.
    pub fn active(&self, kind: &str) -> String {
        let mut active = None;
        wait_until(&format!("a {kind} is active"), || {
            let mut daemons = self.daemons();
            daemons.retain(|daemon| daemon["role"] == "active");
            let mut names = daemons.iter().filter_map(|daemon| daemon["name"].as_str());
            active = names.find(|name| name.starts_with(kind)).map(str::to_owned);
            active.is_some()
        });
        active.unwrap()
    }

    pub fn address_of(&self, name: &str) -> String {
        let daemons = self.daemons();
        let daemon = daemons.iter().find(|it| it["name"] == name).unwrap();
        daemon["address"].as_str().unwrap().to_owned()
    }

    /// A counter that a daemon has not raised yet is 0.
    pub fn metric(&self, daemon: &str, name: &str) -> u64 {
        let page = http::request(&self.address_of(daemon), "GET /metrics", &[], &[]).text();
        let value = page.lines().find_map(|line| line.strip_prefix(name));
        value.map_or(0, |value| value.trim().parse().unwrap())
    }

    /// How many requests a daemon has had at one route.
    pub fn requests(&self, daemon: &str, route: &str) -> u64 {
        let name = format!("sengi_requests_total{{route=\"{route}\"}}");
        self.metric(daemon, &name)
    }

    /// Kills the daemons of a node or a master, and deletes their folders.
    pub fn lose(&self, node: &str) {
        self.kill(node);
        for daemon in self.daemons() {
            if daemon["node"] == node {
                std::fs::remove_dir_all(daemon["dir"].as_str().unwrap()).unwrap();
            }
        }
    }

    pub fn log(&self, daemon: &str) -> String {
        std::fs::read_to_string(self.folder.join(format!("logs/{daemon}.log"))).unwrap_or_default()
    }

    pub fn audit_log(&self, daemon: &str) -> String {
        let files = self
            .find_files(|name| name.starts_with("audit."))
            .into_iter()
            .filter(|it| it.starts_with(self.folder.join(daemon)));
        files
            .map(|file| std::fs::read_to_string(file).unwrap())
            .collect()
    }

    pub fn report(&self) -> Value {
        self.sengi("admin report --json")
            .outcome()
            .succeeded()
            .json()
    }

    pub fn blocks(&self, path: &str) -> Vec<BlockLocation> {
        self.fs
            .list_with_blocks(path)
            .unwrap()
            .into_iter()
            .flat_map(|file| file.blocks)
            .collect()
    }

    #[track_caller]
    pub fn wait_for_replicas(&self, path: &str, count: usize) {
        let is_whole =
            |block: &BlockLocation| block.replicas.len() == count && block.damaged.is_empty();
        wait_until(
            &format!("each block of {path} has {count} sound replicas"),
            || self.blocks(path).iter().all(is_whole),
        );
    }

    /// The files below the cluster's folder whose names fit.
    pub fn find_files(&self, fits: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let mut pending = vec![self.folder.clone()];
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            for path in std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
            {
                found.extend(
                    path.file_name()
                        .and_then(|name| name.to_str())
                        .is_some_and(&fits)
                        .then(|| path.clone()),
                );
                pending.extend(path.is_dir().then_some(path));
            }
        }
        found.sort();
        found
    }

    pub fn replica_files(&self, block: &BlockLocation) -> Vec<PathBuf> {
        self.find_files(|name| name == format!("blk_{}", block.id))
    }

    /// The content of each part file of a job's output.
    pub fn parts(&self, output: &str) -> Vec<Vec<u8>> {
        self.fs
            .glob(&format!("{output}/part-*"))
            .unwrap()
            .iter()
            .map(|part| self.fs.read(&part.path).unwrap())
            .collect()
    }

    /// Waits until this many jobs have been submitted, and returns the last.
    pub fn job(&self, count: usize) -> JobHandle {
        let jobs = Jobs::of(&self.fs).unwrap();
        wait_until("the job is submitted", || {
            jobs.list().unwrap().len() >= count
        });
        jobs.get(&jobs.list().unwrap()[count - 1].id).unwrap()
    }
}

fn print_logs(folder: &Path) {
    for log in std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let text = std::fs::read_to_string(&log).unwrap_or_default();
        let notable: Vec<&str> = text
            .lines()
            .filter(|line| !line.contains(" INFO "))
            .collect();
        notable[notable.len().saturating_sub(8)..]
            .iter()
            .for_each(|line| eprintln!("{:?}: {line}", log.file_stem().unwrap()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_logs(&self.folder.join("logs"));
        }
        self.manage("stop").outcome();
    }
}
