//! Several hosts on one machine: network namespaces in two racks, with one link between those. This needs root.

use std::os::fd::AsFd;
use std::process::Command;

use crate::{Run, program};

pub struct Hosts {
    /// The switches are in the namespace of this name, and each host's name adds its number.
    name: String,
    count: usize,
}

fn shell(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).ok()
}

impl Hosts {
    pub fn new(count: usize) -> Self {
        let hosts = Self {
            name: format!("sengi-{:08x}", fastrand::u32(..)),
            count,
        };
        let name = &hosts.name;
        let ip = format!("ip -n {}", hosts.name);
        shell(&format!(
            "ip netns add {name}; {ip} link add uplink0 type veth peer name uplink1"
        ));
        for rack in 0..2 {
            shell(&format!(
                "{ip} link add rack{rack} up type bridge; {ip} link set uplink{rack} master rack{rack} up"
            ));
        }
        for host in 0..count {
            let own = format!("{name}-{host}");
            let rack = Self::rack(host);
            let address = Self::ip(host);
            shell(&format!(
                "ip netns add {own}
                {ip} link add port{host} type veth peer name eth0 netns {own}
                {ip} link set port{host} master rack{rack} up
                ip -n {own} address add {address}/24 dev eth0
                ip -n {own} link set eth0 up
                ip -n {own} link set lo up"
            ));
        }
        hosts
    }

    pub fn ip(host: usize) -> String {
        format!("10.88.0.{}", host + 1)
    }

    pub fn rack(host: usize) -> usize {
        host % 2
    }

    /// The path of a host's network namespace.
    pub fn namespace(&self, host: usize) -> String {
        format!("/run/netns/{}-{host}", self.name)
    }

    /// The process is the program's own, so that signals reach it.
    pub fn command(&self, host: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        // Unlike `ip netns exec`, it makes no mount namespace, which would hold on to the disks of the moment.
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={}", self.namespace(host)))
            .arg(program);
        command
    }

    /// A `sengi` command for the cluster that has a NameNode on the first host.
    pub fn sengi(&self, host: usize, words: &str) -> Command {
        let mut command = self.command(host, program("sengi-under-test"));
        command
            .args(words.split_whitespace())
            .env("SENGI_CLUSTER", Self::ip(0))
            .env_remove("HADOOP_USER_NAME");
        command
    }

    /// Moves this thread, and those that it starts later, to a host.
    pub fn enter(&self, host: usize) {
        let namespace = std::fs::File::open(self.namespace(host)).unwrap();
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
    }

    /// Rates are as `tc` writes them, such as `1gbit`.
    pub fn limit(&self, each_host: &str, between_racks: &str) {
        let links = (0..self.count).map(|host| (format!("port{host}"), each_host));
        for (link, rate) in
            links.chain(["uplink0", "uplink1"].map(|link| (link.to_owned(), between_racks)))
        {
            shell(&format!(
                "tc -n {} qdisc add dev {link} root tbf rate {rate} burst 1mb latency 50ms",
                self.name
            ));
        }
    }

    pub fn bytes_between_racks(&self) -> u64 {
        let counts = shell(&format!(
            "ip netns exec {} sh -c 'cat /sys/class/net/uplink?/statistics/tx_bytes'",
            self.name
        ));
        counts
            .lines()
            .map(|count| count.parse::<u64>().unwrap())
            .sum()
    }

    /// Has a host drop whatever comes from these others, and nothing else.
    pub fn drop_from(&self, host: usize, others: &[usize]) {
        let rules: String = others
            .iter()
            .map(|&other| format!("ip saddr {} drop; ", Self::ip(other)))
            .collect();
        let table = format!(
            "flush ruleset; table ip cut {{ chain in {{ type filter hook input priority 0; {rules}}}; }}"
        );
        self.command(host, "nft").arg(table).ok();
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in (0..self.count)
            .map(|host| format!("{}-{host}", self.name))
            .chain([self.name.clone()])
        {
            Command::new("ip")
                .args(["netns", "delete", &name])
                .outcome();
        }
    }
}
