//! Three NameNodes, each with a network namespace and a disk of its own, and their faults.

use std::path::PathBuf;

use fastrand::Rng;
use rustix::process::Signal;
use sengi_integration::disk::Disk;
use sengi_integration::hosts::Hosts;
use sengi_integration::{Run, Running, wait_until};

pub const MASTERS: usize = 3;
/// The clients' host.
pub const CLIENT: usize = MASTERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Pause,
    /// A master hears nothing from some hosts, which still hear it.
    Deaf,
    /// Some masters hear nothing from one, which still hears them.
    Unheard,
    PowerCut,
    PowerCutOfAll,
    WipedDisk,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::Kill,
        Self::Pause,
        Self::Deaf,
        Self::Unheard,
        Self::PowerCut,
        Self::PowerCutOfAll,
        Self::WipedDisk,
    ];
}

pub fn addresses() -> Vec<String> {
    let address = |host| format!("{}:8020", Hosts::ip(host));
    (0..MASTERS).map(address).collect()
}

/// The fields are dropped in this order.
pub struct Masters {
    running: [Option<Running>; MASTERS],
    disks: [Disk; MASTERS],
    without_power: Vec<usize>,
    pub hosts: Hosts,
}

impl Masters {
    pub fn new() -> Self {
        Self {
            running: Default::default(),
            disks: std::array::from_fn(|_| Disk::make("512M")),
            without_power: Vec::new(),
            hosts: Hosts::new(MASTERS + 1),
        }
    }

    fn folder(&self, host: usize) -> PathBuf {
        self.disks[host].mount.join("namenode")
    }

    fn start(&self, host: usize) -> Running {
        let mut command = self.hosts.sengi(host, "namenode --insecure --bind");
        command
            .arg(Hosts::ip(host))
            .arg(format!("-Dsengi.masters={}", addresses().join(",")))
            .arg("-Ddfs.namenode.checkpoint.txns=500")
            .arg("--dir")
            .arg(self.folder(host));
        command.start()
    }

    fn kill(&mut self, host: usize) {
        let log = self.running[host].take().unwrap().stderr_so_far();
        assert!(!log.contains("panicked"), "{log}");
    }

    /// Waits until all three vote and answer, and returns the active one's host.
    pub fn wait_until_whole(&mut self) -> usize {
        let mut active = None;
        wait_until("all masters are in step", || {
            for running in self.running.iter_mut().flatten() {
                running.assert_running();
            }
            let mut list = self.hosts.sengi(CLIENT, "admin masters list --json");
            let list: serde_json::Value =
                serde_json::from_slice(&list.outcome().stdout).unwrap_or_default();
            let masters = list["masters"].as_array().cloned().unwrap_or_default();
            let with_role = |role| masters.iter().filter(move |master| master["role"] == role);
            active = with_role("active")
                .next()
                .and_then(|master| addresses().iter().position(|it| master["address"] == **it));
            active.is_some() && with_role("standby").count() == 2 && masters.len() == MASTERS
        });
        active.unwrap()
    }

    pub fn inject(&mut self, fault: Fault, victim: usize, random: &mut Rng) {
        let mut others: Vec<usize> = (0..MASTERS).filter(|&host| host != victim).collect();
        random.shuffle(&mut others);
        // Mostly both.
        others.truncate(random.usize(1..=4));
        match fault {
            Fault::Kill => self.kill(victim),
            Fault::Pause => self.running[victim].as_ref().unwrap().signal(Signal::STOP),
            Fault::Deaf => {
                if random.u8(..4) == 0 {
                    others.push(CLIENT);
                }
                self.hosts.drop_from(victim, &others);
            }
            Fault::Unheard => {
                for other in others {
                    self.hosts.drop_from(other, &[victim]);
                }
            }
            Fault::PowerCut => self.cut_power(vec![victim]),
            Fault::PowerCutOfAll => self.cut_power((0..MASTERS).collect()),
            Fault::WipedDisk => {
                self.kill(victim);
                std::fs::remove_dir_all(self.folder(victim)).unwrap();
            }
        }
    }

    fn cut_power(&mut self, victims: Vec<usize>) {
        let disks = victims.iter().map(|&host| &self.disks[host]).collect();
        sengi_base::parallel::map(disks, MASTERS, |disk| disk.cut());
        for &host in &victims {
            self.kill(host);
        }
        self.without_power = victims;
    }

    /// Ends every fault, and starts the masters that are down.
    pub fn mend(&mut self) {
        for host in std::mem::take(&mut self.without_power) {
            self.disks[host].restore();
        }
        for host in 0..MASTERS {
            self.hosts.drop_from(host, &[]);
            match &self.running[host] {
                Some(running) => running.signal(Signal::CONT),
                None => self.running[host] = Some(self.start(host)),
            }
        }
    }
}

impl Drop for Masters {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (host, running) in self.running.iter().enumerate() {
            let log = running
                .as_ref()
                .map(Running::stderr_so_far)
                .unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            for line in &lines[lines.len().saturating_sub(20)..] {
                eprintln!("master {host}: {line}");
            }
        }
    }
}
