//! A control group for each task process, which limits it and all that it starts.
//!
//! A cgroup counts as delegated if the TaskTracker is alone in it and may write there, as under
//! systemd's `Delegate=yes`. Tasks' groups are made below it. Version 1 has a tree for each controller,
//! and version 2 one for all, in which a group with children may hold no process. There the TaskTracker
//! first moves to a child of its own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use sengi_base::{Context, Result, fail};

const MOUNT: &str = "/sys/fs/cgroup";
const MEMBERS: &str = "cgroup.procs";
const TASK_PREFIX: &str = "task-";
const REMOVAL_TRIES: u32 = 100;
const REMOVAL_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpu, Self::Pids];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub memory_mb: u32,
    /// Its weight against other tasks, when the processor is short.
    pub cores: u32,
    pub processes: u32,
}

/// A group, as one controller sees it.
#[derive(Clone)]
pub struct Group {
    controller: Controller,
    version: Version,
    folder: PathBuf,
}

impl Group {
    /// This process's own, made ready for children. `membership` is what `/proc/self/cgroup` held before the
    /// first call, with a line `ID:CONTROLLERS:PATH` for each tree.
    pub fn take_over(controller: Controller, membership: &str) -> Result<Self> {
        let Some(group) = Self::find(controller, membership) else {
            fail!(Unsupported, "the host has no such cgroup");
        };
        let own_id = std::process::id().to_string();
        let members = group.read(MEMBERS)?;
        if members.lines().any(|member| member != own_id) {
            fail!(Unsupported, "the TaskTracker has no cgroup to itself");
        }
        for entry in fs::read_dir(&group.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(TASK_PREFIX) {
                let of_earlier_run = Self {
                    folder: entry.path(),
                    ..group
                };
                of_earlier_run.remove();
            }
        }
        let own = group.make_child("tasktracker")?;
        match group.version {
            Version::One => fs::remove_dir(&own.folder).context(own.folder.display())?,
            Version::Two => {
                own.write(MEMBERS, own_id)?;
                group.write("cgroup.subtree_control", format!("+{}", controller.name()))?;
            }
        }
        Ok(group)
    }

    pub fn limits_memory(&self) -> bool {
        self.controller == Controller::Memory
    }

    fn find(controller: Controller, membership: &str) -> Option<Self> {
        let mut unified = None;
        for line in membership.lines() {
            let fields: Vec<&str> = line.splitn(3, ':').collect();
            let [_, controllers, path] = fields[..] else {
                continue;
            };
            let folder = Path::new(MOUNT)
                .join(controllers)
                .join(path.trim_start_matches('/'));
            if controllers.split(',').any(|name| name == controller.name()) {
                return Some(Self {
                    controller,
                    version: Version::One,
                    folder,
                });
            }
            if controllers.is_empty() {
                unified = Some(Self {
                    controller,
                    version: Version::Two,
                    folder,
                });
            }
        }
        unified
    }

    fn make_child(&self, name: &str) -> Result<Self> {
        let folder = self.folder.join(name);
        // Several controllers may share a tree.
        if let Err(error) = fs::create_dir(&folder)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error).context(folder.display());
        }
        Ok(Self { folder, ..*self })
    }

    fn read(&self, name: &str) -> Result<String> {
        let file = self.folder.join(name);
        fs::read_to_string(&file).context(file.display())
    }

    fn write(&self, name: &str, value: impl ToString) -> Result<()> {
        let file = self.folder.join(name);
        fs::write(&file, value.to_string()).context(file.display())
    }

    fn set(&self, limits: Limits) -> Result<()> {
        let bytes = u64::from(limits.memory_mb) << 20;
        let cores = u64::from(limits.cores);
        // A kernel that does not count swap has no file for it.
        match (self.controller, self.version) {
            (Controller::Memory, Version::One) => {
                self.write("memory.limit_in_bytes", bytes)?;
                let _ = self.write("memory.memsw.limit_in_bytes", bytes);
                Ok(())
            }
            (Controller::Memory, Version::Two) => {
                let _ = self.write("memory.swap.max", 0);
                self.write("memory.max", bytes)
            }
            (Controller::Cpu, Version::One) => self.write("cpu.shares", 1024 * cores.min(256)),
            (Controller::Cpu, Version::Two) => self.write("cpu.weight", 100 * cores.min(100)),
            (Controller::Pids, _) => self.write("pids.max", limits.processes),
        }
    }

    /// Whether the kernel has killed a process, or refused to start one.
    fn has_met_limit(&self) -> bool {
        let (file, event) = match (self.controller, self.version) {
            (Controller::Memory, Version::One) => ("memory.oom_control", "oom_kill "),
            (Controller::Memory, Version::Two) => ("memory.events", "oom_kill "),
            (Controller::Pids, _) => ("pids.events", "max "),
            (Controller::Cpu, _) => return false,
        };
        let events = self.read(file).unwrap_or_default();
        let count = events.lines().find_map(|line| line.strip_prefix(event));
        count.is_some_and(|count| count != "0")
    }

    /// It has members only if their keeper was killed before them.
    fn remove(&self) {
        for _ in 0..REMOVAL_TRIES {
            if fs::remove_dir(&self.folder).is_ok() || !self.folder.exists() {
                return;
            }
            for member in self.read(MEMBERS).unwrap_or_default().lines() {
                if let Some(pid) = member.parse().ok().and_then(Pid::from_raw) {
                    let _ = rustix::process::kill_process(pid, Signal::KILL);
                }
            }
            std::thread::sleep(REMOVAL_PAUSE);
        }
        tracing::warn!("cannot remove {}", self.folder.display());
    }
}

/// One task process's groups. All of this blocks.
#[derive(Default)]
pub struct TaskCgroup(Vec<Group>);

impl TaskCgroup {
    pub fn make(&mut self, parents: &[Group], name: &str, limits: Limits) -> Result<()> {
        for parent in parents {
            let group = parent.make_child(&format!("{TASK_PREFIX}{name}"))?;
            self.0.push(group.clone());
            group.set(limits)?;
        }
        Ok(())
    }

    /// The files to which a process writes its id in order to join.
    pub fn member_files(&self) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = self
            .0
            .iter()
            .map(|group| group.folder.join(MEMBERS))
            .collect();
        files.dedup();
        files
    }

    pub fn limit_that_was_met(&self) -> Option<Controller> {
        let group = self.0.iter().find(|group| group.has_met_limit())?;
        Some(group.controller)
    }

    pub fn remove(&self) {
        for group in &self.0 {
            group.remove();
        }
    }
}
