//! Apache's Hadoop, Spark and the other real programs that sengi is compared with.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use crate::{Run, repository};

/// Where the peers are installed.
fn home() -> PathBuf {
    std::env::var_os("PEERS_HOME").map_or_else(
        || std::env::home_dir().unwrap().join(".cache/sengi-peers"),
        Into::into,
    )
}

/// A path below the peers' folder. The first use installs them.
pub fn installed(path: &str) -> PathBuf {
    static SETUP: Once = Once::new();
    SETUP.call_once(|| drop(Command::new(repository().join("integration/peers/setup")).ok()));
    home().join(path)
}

/// One of the scripts in `integration/peers`.
pub fn peer(script: &str) -> Command {
    installed("");
    let mut command = Command::new(repository().join("integration/peers").join(script));
    command.env_remove("HADOOP_USER_NAME");
    command
}

/// A real HDFS, which is stopped and deleted when this is dropped.
pub struct Hdfs {
    ports: [u16; 2],
}

impl Hdfs {
    pub fn start(datanodes: u32) -> Self {
        Self::start_with(datanodes, &[])
    }

    /// Each setting is `NAME=VALUE`.
    pub fn start_with(datanodes: u32, settings: &[&str]) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let hdfs = Self {
            ports: listeners.map(|listener| listener.local_addr().unwrap().port()),
        };
        hdfs.manage()
            .args(["start", &datanodes.to_string()])
            .args(settings)
            .ok();
        hdfs
    }

    fn manage(&self) -> Command {
        let mut command = peer("hdfs-cluster");
        command
            .env("HDFS_RPC_PORT", self.ports[0].to_string())
            .env("HDFS_HTTP_PORT", self.ports[1].to_string());
        command
    }

    pub fn pid(&self, daemon: &str) -> u32 {
        std::fs::read_to_string(home().join(format!("cluster-{}/{daemon}.pid", self.ports[0])))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    /// In bytes, after a full collection.
    pub fn live_heap(&self, daemon: &str) -> f64 {
        let histogram = Command::new(home().join("jdk8/bin/jmap"))
            .args(["-histo:live", &self.pid(daemon).to_string()])
            .ok();
        histogram
            .split_whitespace()
            .last()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn url(&self) -> String {
        format!("hdfs://127.0.0.1:{}", self.ports[0])
    }
}

impl Drop for Hdfs {
    fn drop(&mut self) {
        self.manage().arg("stop").outcome();
    }
}
