//! What an operator sets up before any daemon starts: keys, Java, and each server's clock.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use sengi_integration::hosts::Hosts;
use sengi_integration::java::Hadoop;
use sengi_integration::peers::installed;
use sengi_integration::{Run, program, repository, sengi};
use tempfile::TempDir;

use crate::rack::{MASTERS, SERVERS, node_name};

/// Tasks can read it, but for the secret keys.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o755))
            .tempdir();
        let site = Self(folder.unwrap());
        site.make_keys();
        for (source, name) in [(Hadoop::Two.jars(), "jars"), (installed("jdk8"), "jdk")] {
            Command::new("cp")
                .arg("-rL")
                .arg(source)
                .arg(site.path(name))
                .ok();
        }
        std::os::unix::fs::symlink(program("sengi-under-test"), site.hadoop()).unwrap();
        Command::new("cc")
            .args(["-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-o"])
            .arg(site.path("clock.so"))
            .arg(repository().join("integration/tests/campaign/clock.c"))
            .ok();
        for host in 0..SERVERS {
            site.set_clock(host, 0);
        }
        site
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn make_keys(&self) {
        let admin_keys = || {
            let mut command = sengi(["admin", "keys", "keys"]);
            command.current_dir(&self.0);
            command
        };
        admin_keys()
            .arg("--host")
            .args((0..MASTERS).map(Hosts::ip))
            .ok();
        for host in MASTERS..SERVERS {
            admin_keys()
                .args(["--worker", &node_name(host), "--host", &Hosts::ip(host)])
                .ok();
        }
    }

    /// Each worker has its own.
    pub fn keys_of(&self, host: usize) -> PathBuf {
        if host < MASTERS {
            return self.path("keys");
        }
        self.path("keys/workers").join(node_name(host))
    }

    pub fn hadoop(&self) -> PathBuf {
        self.path("hadoop")
    }

    fn clock_file(&self, host: usize) -> PathBuf {
        self.path(format!("clock-{host}"))
    }

    /// It holds for the host's daemons, and not for their tasks, which get a clean environment.
    pub fn set_clock(&self, host: usize, seconds_ahead: i64) {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.clock_file(host));
        file.unwrap()
            .write_all_at(&seconds_ahead.to_ne_bytes(), 0)
            .unwrap();
    }

    pub fn set_daemons_environment(&self, host: usize, command: &mut Command) {
        command
            .env("LD_PRELOAD", self.path("clock.so"))
            .env("CLOCK_OFFSET_FILE", self.clock_file(host))
            .env("JAVA_HOME", self.path("jdk"))
            .env("SENGI_HADOOP_CLASSPATH", self.path("jars/*"));
    }
}
