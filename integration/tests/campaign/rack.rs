//! A secure cluster whose hosts each have their own network namespace and disk.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustix::process::Signal;
use sengi_base::linux;
use sengi_integration::disk::Disk;
use sengi_integration::hosts::Hosts;
use sengi_integration::{Run, Running, program};

use crate::growth::Usage;
use crate::site::Site;

/// The first hosts are the masters, and the other servers are workers.
pub const MASTERS: usize = 3;
pub const SERVERS: usize = 7;
pub const CLIENT: usize = SERVERS;
const SETTINGS: &str = "-Ddfs.blocksize=64k -Dsengi.node.timeout=1500ms -Ddfs.client.socket-timeout=1s \
    -Dsengi.scheduler.delay=200ms -Dsengi.scheduler.queues=etl=3,adhoc=1 -Dsengi.scheduler.preempt-after=200ms \
    -Ddfs.namenode.checkpoint.txns=3000 -Ddfs.datanode.scan.period.hours=5s -Dmapreduce.job.userlog.retain.hours=5s \
    -Dmapreduce.map.maxattempts=100 -Dmapreduce.reduce.maxattempts=100 -Dsengi.security.hadoop-tokens=true \
    -Dmapreduce.jobtracker.retiredjobs.cache.size=200";

/// A host, and a command that runs a daemon.
pub type Daemon = (usize, &'static str);

pub fn daemons_of(host: usize) -> [Daemon; 2] {
    if host < MASTERS {
        ["namenode", "jobtracker"]
    } else {
        ["datanode", "tasktracker"]
    }
    .map(|role| (host, role))
}

/// Every daemon's hard limit, which a crowd of connections can reach.
pub const DESCRIPTORS: usize = 256;

pub fn port_of((host, role): Daemon) -> usize {
    8020 + daemons_of(host)
        .iter()
        .position(|daemon| daemon.1 == role)
        .unwrap()
}

/// The NameNodes' addresses, with commas between them.
pub fn namenodes() -> String {
    let addresses = (0..MASTERS).map(|host| format!("{}:8020", Hosts::ip(host)));
    Vec::from_iter(addresses).join(",")
}

pub fn node_name(host: usize) -> String {
    format!("node-{host}")
}

pub struct Rack<'a> {
    pub site: &'a Site,
    running: BTreeMap<Daemon, Running>,
    pub disks: Vec<Disk>,
}

impl<'a> Rack<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self {
            site,
            running: BTreeMap::new(),
            disks: (0..SERVERS).map(|_| Disk::make("1G")).collect(),
        }
    }

    /// Starts whichever daemons are down.
    pub fn start(&mut self, hosts: &Hosts) {
        for daemon in (0..SERVERS).flat_map(daemons_of) {
            self.start_one(hosts, daemon);
        }
    }

    /// One that has ended by itself must have had a full disk.
    pub fn start_one(&mut self, hosts: &Hosts, daemon: Daemon) {
        if let Some(running) = self.running.get_mut(&daemon) {
            if !running.has_ended() {
                return;
            }
            let log = running.stderr_so_far();
            assert!(
                log.contains("No space left"),
                "{daemon:?} has ended: {}",
                log.lines().last().unwrap_or_default()
            );
            self.kill(daemon);
        }
        let (host, role) = daemon;
        let mut command = hosts.command(host, "prlimit");
        command
            .arg(format!("--nofile={DESCRIPTORS}"))
            .arg(program("sengi-under-test"))
            .arg(role);
        command.args([
            &format!("-Dsengi.masters={}", namenodes()),
            &format!(
                "-Dsengi.security.keys={}",
                self.site.keys_of(host).display()
            ),
            "--bind",
            &Hosts::ip(host),
        ]);
        command
            .arg(format!("--port={}", port_of(daemon)))
            .args(SETTINGS.split_whitespace());
        self.site.set_daemons_environment(host, &mut command);
        if matches!(role, "datanode" | "tasktracker") {
            command.args([
                format!("--node={}", node_name(host)),
                format!("--rack=/rack-{}", Hosts::rack(host)),
            ]);
        }
        self.running.insert(
            daemon,
            command
                .arg("--dir")
                .arg(self.disks[host].mount.join(role))
                .start(),
        );
    }

    /// Kills a master, and deletes its folders.
    pub fn wipe(&mut self, host: usize) {
        for daemon in daemons_of(host) {
            self.kill(daemon);
            std::fs::remove_dir_all(self.disks[host].mount.join(daemon.1)).unwrap();
        }
        sengi_base::durable::sync_folder(&self.disks[host].mount).unwrap();
    }

    pub fn kill(&mut self, daemon: Daemon) {
        let log = self
            .running
            .remove(&daemon)
            .map(|running| running.stderr_so_far())
            .unwrap_or_default();
        let mut lines = log.trim_start().lines().peekable();
        // sled may panic over what a crash has left. A JobTracker opens its store before it logs
        // anything, catches that, reports it, and fills a new store from the NameNode's records.
        let is_sleds_panic = |line: &&str| line.contains("panicked at") && line.contains("/sled-");
        let has_lost_store = daemon.1 == "jobtracker" && lines.next_if(is_sleds_panic).is_some();
        if has_lost_store {
            println!("{daemon:?} could not open its store");
        }
        for line in lines {
            let is_its_report =
                has_lost_store && line.contains("the job store was damaged (sled panicked");
            assert!(
                is_its_report || !line.contains("panicked"),
                "{daemon:?}: {log}"
            );
        }
    }

    pub fn signal(&mut self, daemon: Daemon, signal: Signal) {
        if let Some(running) = self.running.get_mut(&daemon)
            && !running.has_ended()
        {
            running.signal(signal);
        }
    }

    pub fn replica_file(&self, host: usize, block: u64) -> Option<PathBuf> {
        let shelves = std::fs::read_dir(self.disks[host].mount.join("datanode/data"))
            .ok()?
            .flatten();
        shelves
            .map(|shelf| shelf.path().join(format!("blk_{block}")))
            .find(|file| file.exists())
    }

    pub fn usage(&self) -> Usage {
        let most = |of: fn(u32) -> u64| {
            self.running
                .values()
                .map(|it| of(it.child.id()))
                .max()
                .unwrap()
        };
        let threads = |pid| {
            std::fs::read_dir(format!("/proc/{pid}/task"))
                .unwrap()
                .count() as u64
        };
        Usage {
            memory_mib: most(linux::resident_memory) >> 20,
            descriptors: most(linux::open_descriptors),
            threads: most(threads),
            disk_mib: self.disks.iter().map(Disk::used).max().unwrap() >> 20,
        }
    }
}

impl Drop for Rack<'_> {
    fn drop(&mut self) {
        for (daemon, running) in self.running.iter().filter(|_| std::thread::panicking()) {
            running
                .stderr_so_far()
                .lines()
                .rev()
                .take(4)
                .for_each(|line| eprintln!("{daemon:?}: {line}"));
        }
    }
}
