//! A Debian system that runs under its own systemd, on one of the test's hosts.
//!
//! `runc` gives it namespaces and cgroups, and its files are a folder of its own. It reaches only the
//! other hosts, and the kernel's settings are read-only in it, except for those of its network.
//! A test that is killed leaves its machines on. `runc --root FOLDER/state list` names the one in a
//! temporary folder, and `delete --force` ends it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

use sengi_integration::hosts::Hosts;
use sengi_integration::peers::{installed, peer};
use sengi_integration::{Run, Running, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// What systemd and a container engine need. Those for the clock, modules and raw devices are left out.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL MKNOD \
    NET_ADMIN NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT SYS_NICE SYS_PTRACE";

/// A path below what `integration/peers/setup-machines` makes. The first use runs it.
pub fn prepared(path: &str) -> PathBuf {
    static SETUP: Once = Once::new();
    SETUP.call_once(|| drop(peer("setup-machines").ok()));
    installed("machines").join(path)
}

/// Fills a new folder with one of the prepared systems.
pub fn unpack(system: &str, folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    Command::new("tar")
        .args(["--numeric-owner", "-xf"])
        .arg(prepared(system).join("root.tar"))
        .current_dir(folder)
        .ok();
}

/// The `config.json` of the OCI runtime specification.
fn configuration(hosts: &Hosts, host: usize) -> Value {
    let capabilities: Vec<String> = CAPABILITIES
        .split_whitespace()
        .map(|name| format!("CAP_{name}"))
        .collect();
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": {
            "args": ["/sbin/init"],
            "cwd": "/root",
            "env": [
                "container=runc",
                "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
                format!("HOST={}", Hosts::ip(host)),
            ],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "none"},
            {"destination": "/dev", "type": "tmpfs", "source": "none", "options": ["mode=755"]},
            {"destination": "/dev/pts", "type": "devpts", "source": "none", "options": ["ptmxmode=0666"]},
            {"destination": "/run", "type": "tmpfs", "source": "none", "options": ["mode=755"]},
            {"destination": "/sys", "type": "sysfs", "source": "none", "options": ["ro"]},
            {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "none"},
        ],
        "linux": {
            "namespaces": [
                {"type": "cgroup"},
                {"type": "ipc"},
                {"type": "mount"},
                {"type": "network", "path": hosts.namespace(host)},
                {"type": "pid"},
                {"type": "uts"},
            ],
            "readonlyPaths": [
                "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sysrq-trigger",
                "/proc/sys/abi", "/proc/sys/debug", "/proc/sys/dev", "/proc/sys/fs",
                "/proc/sys/kernel", "/proc/sys/user", "/proc/sys/vm",
            ],
            // Docker allows each container `/dev/console`, which it can only if it has that right itself.
            "resources": {"devices": [{"allow": true, "type": "c", "major": 5, "minor": 1, "access": "rwm"}]},
        },
    })
}

pub struct Machine {
    /// What `runc` calls it, and its cgroups.
    id: String,
    folder: TempDir,
    /// The `runc` that waits for its systemd, while it is on.
    running: Option<Running>,
}

impl Machine {
    /// It is off until `boot`.
    pub fn make(hosts: &Hosts, host: usize, hostname: &str, system: &str) -> Self {
        let machine = Self {
            id: format!("sengi-{:08x}", fastrand::u32(..)),
            folder: TempDir::new().unwrap(),
            running: None,
        };
        let configuration = configuration(hosts, host).to_string();
        std::fs::write(machine.folder.path().join("config.json"), configuration).unwrap();
        unpack(system, &machine.path("/"));
        machine.write("/etc/hostname", hostname);
        machine.write("/etc/hosts", format!("127.0.0.1 localhost {hostname}\n"));
        // Through this unit, it could change how the real machine runs programs.
        let unit = machine.path("/etc/systemd/system/proc-sys-fs-binfmt_misc.automount");
        std::os::unix::fs::symlink("/dev/null", unit).unwrap();
        machine
    }

    /// Where the test finds one of the machine's files. An absolute link on the way would lead out of it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(format!("root{path}"))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// The copy keeps its mode, and is root's.
    pub fn copy_in(&self, source: &Path, path: &str) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::copy(source, path).unwrap();
    }

    fn runc(&self, action: &[&str]) -> Command {
        let mut command = Command::new("runc");
        command
            .args(["--root", "state"])
            .args(action)
            .arg(&self.id)
            .stdin(Stdio::null())
            .current_dir(&self.folder);
        command
    }

    pub fn boot(&mut self) {
        let mut running = self.runc(&["run"]).start();
        wait_until("the machine has booted", || {
            running.assert_running();
            let state = self.shell("systemctl is-system-running").outcome().text();
            matches!(state.trim(), "running" | "degraded")
        });
        self.running = Some(running);
    }

    /// Kills all that runs on it.
    pub fn switch_off(&mut self) {
        self.runc(&["delete", "--force"]).outcome();
        self.running.take().unwrap().finish();
    }

    /// Runs as root in `/root`, with the machine's address in `HOST`.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.runc(&["exec"]);
        command.args(["sh", "-ec", script]);
        command
    }
}

impl Drop for Machine {
    /// Nothing here may panic, since a second panic would end all tests with their machines on.
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(journal) = self.shell("journalctl --lines 100").output()
        {
            eprintln!("{}", String::from_utf8_lossy(&journal.stdout));
        }
        let _ = self.runc(&["delete", "--force"]).output();
    }
}
