//! Starting processes for a job, each below a keeper that ends it and all that it starts.
//!
//! ```text
//! TaskTracker -> keeper -> the job's program                 in open mode
//! TaskTracker -> keeper -> launcher, and then that program   in secure mode, see `isolation.rs`
//! ```

mod account;
mod cgroups;
mod environment;
mod ids;
mod isolation;
mod launcher;
mod tree;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::WaitOptions;
use sengi_base::{Result, linux};
use sengi_engine::{Keeper, KeeperOptions};
use sengi_net::security::{AUTHORITY_VARIABLE, Security, TOKEN_VARIABLE};
use sengi_proto::JobId;
use tokio::signal::unix::{SignalKind, signal};

pub use self::account::{Account, is_open_to_all};
pub use self::cgroups::{Controller, Limits};
use self::isolation::{Enclosure, Isolation};
use self::launcher::TASK_NAME;
pub use self::launcher::{CANNOT_START, LAUNCHER_ARGUMENT, run_launcher};
pub use self::tree::{ProcessTree, describe_exit};
use crate::config::Config;
use crate::folders::Folders;

/// A program to start, with one argument.
pub struct Start<'a> {
    pub program: &'a Path,
    pub argument: &'a str,
    pub job: JobId,
    pub user: &'a str,
    /// The NameNodes, for the commands that it runs. There is at least one.
    pub masters: &'a [String],
    pub account: &'a Account,
    /// For its cgroup, if it is to have one.
    pub limits: Option<Limits>,
}

pub struct Sandbox {
    /// Present in secure mode.
    isolation: Option<Isolation>,
    /// In secure mode, a copy of the cluster's certificate that tasks can read.
    authority: PathBuf,
    trees: Mutex<Vec<Weak<ProcessTree>>>,
}

impl Sandbox {
    pub fn new(config: &Config, folders: &Folders, security: &Security) -> Result<Self> {
        if !Path::new("/proc/thread-self/children").exists() {
            tracing::warn!(
                "this kernel lacks CONFIG_PROC_CHILDREN, so tasks' memory goes unmeasured, and processes that leave their task's group outlive it"
            );
        }
        let mut isolation = None;
        if security.is_secure() {
            isolation = Some(Isolation::set_up(config, folders)?);
        }
        Ok(Self {
            isolation,
            authority: folders.authority(),
            trees: Mutex::default(),
        })
    }

    /// This blocks.
    pub fn account_of(&self, user: &str) -> Result<Account> {
        match &self.isolation {
            Some(isolation) => isolation.accounts.of(user),
            None => Ok(Account::Same),
        }
    }

    pub fn has_cgroups(&self) -> bool {
        self.isolation.as_ref().is_some_and(Isolation::has_cgroups)
    }

    /// Returns the socket that is the program's stdin. `output` becomes its stdout and stderr. It gets no
    /// token and no key. This blocks.
    pub fn start(&self, start: &Start, output: OwnedFd) -> Result<(Arc<ProcessTree>, UnixStream)> {
        let mut enclosure = None;
        if let Some(isolation) = &self.isolation {
            enclosure = Some(isolation.enclose(start.account, start.limits)?);
        }
        let (keeper, pid, socket) = match self.start_keeper(start, enclosure.as_ref(), output) {
            Ok(started) => started,
            Err(error) => {
                enclosure.inspect(Enclosure::clear);
                return Err(error);
            }
        };
        let tree = Arc::new(ProcessTree::new(keeper, pid, enclosure, start.job));
        let mut trees = self.trees.lock();
        trees.retain(|known| known.strong_count() > 0);
        trees.push(Arc::downgrade(&tree));
        Ok((tree, socket))
    }

    /// Also returns its process's id, which is left to `reap_for_ever`, and the program's stdin.
    fn start_keeper(
        &self,
        start: &Start,
        enclosure: Option<&Enclosure>,
        output: OwnedFd,
    ) -> Result<(Keeper, u32, UnixStream)> {
        let mut command = self.command(start, enclosure)?;
        command
            .arg(start.argument)
            .env("SENGI_CLUSTER", &start.masters[0])
            .env(sengi_dfs::MASTERS_VARIABLE, start.masters.join(","))
            .env_remove(TOKEN_VARIABLE)
            .stdout(output.try_clone()?)
            .stderr(output);
        // A signal to the TaskTracker's group must leave the keeper to do its work.
        command.process_group(0);
        let (ours, theirs) = UnixStream::pair()?;
        let (keeper, process) = Keeper::start(command, theirs.into())?;
        Ok((keeper, process.id(), ours))
    }

    fn command(&self, start: &Start, enclosure: Option<&Enclosure>) -> Result<Command> {
        let options = KeeperOptions {
            name: Some(TASK_NAME.to_owned()),
            // A launcher starts a session, which the leader of a group cannot.
            leads_group: enclosure.is_none(),
        };
        let (Some(isolation), Some(enclosure)) = (&self.isolation, enclosure) else {
            let mut command = Keeper::command(start.program.as_os_str(), &options)?;
            command.env_remove(AUTHORITY_VARIABLE);
            return Ok(command);
        };
        let mut command = Keeper::command(linux::own_executable().as_os_str(), &options)?;
        isolation.set_environment(&mut command, enclosure, start.user);
        command
            .args(isolation.plan(enclosure).arguments()?)
            .arg(start.program)
            .env(AUTHORITY_VARIABLE, &self.authority);
        Ok(command)
    }

    fn trees(&self) -> Vec<Arc<ProcessTree>> {
        self.trees.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn trees_of(&self, job: JobId) -> Vec<Arc<ProcessTree>> {
        let mut trees = self.trees();
        trees.retain(|tree| tree.job() == job);
        trees
    }

    /// For a clean stop. After a crash, each keeper sees its socket close and ends its processes.
    pub fn finish_all(&self) {
        for tree in self.trees() {
            tree.finish();
        }
        reap_ended_children();
    }
}

fn reap_ended_children() {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}

/// Reaps every child that ends: keepers, and as the first process of a container also any orphan in
/// it.
pub async fn reap_for_ever() -> Result<()> {
    let mut endings = signal(SignalKind::child())?;
    loop {
        reap_ended_children();
        endings.recv().await;
    }
}
