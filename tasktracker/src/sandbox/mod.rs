//! Starting processes under the tasks' account, each below a keeper that ends it and all that it
//! starts.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::WaitOptions;
use sengi_base::{Result, linux};
use sengi_engine::{Keeper, KeeperOptions};
use sengi_net::security::{AUTHORITY_VARIABLE, TOKEN_VARIABLE};
use tokio::signal::unix::{SignalKind, signal};

use crate::account::Account;

/// A program and its descendants. They are killed when the last clone is dropped, or when the
/// TaskTracker dies.
#[derive(Clone)]
pub struct ProcessTree {
    keeper: Arc<Keeper>,
    keeper_pid: u32,
}

/// All of these block.
impl ProcessTree {
    /// Kills them all, waits until they are gone, and returns how the program ended.
    pub fn finish(&self) -> Option<ExitStatus> {
        self.keeper.finish()
    }

    /// With the program itself.
    pub fn process_count(&self) -> usize {
        linux::descendants(self.keeper_pid).len()
    }

    pub fn resident_memory(&self) -> u64 {
        linux::descendants(self.keeper_pid)
            .into_iter()
            .map(linux::resident_memory)
            .sum()
    }
}

pub fn describe_exit(status: Option<ExitStatus>) -> String {
    match status {
        Some(status) => status.to_string(),
        None => "no result".to_owned(),
    }
}

pub struct Sandbox {
    account: Account,
    namenode_address: String,
    /// In secure mode, a copy of the cluster's certificate that the account can read.
    authority: Option<PathBuf>,
    keepers: Mutex<Vec<Weak<Keeper>>>,
}

impl Sandbox {
    pub fn new(account: Account, namenode_address: &str, authority: Option<PathBuf>) -> Self {
        Self {
            account,
            namenode_address: namenode_address.to_owned(),
            authority,
            keepers: Mutex::default(),
        }
    }

    pub fn account(&self) -> Account {
        self.account
    }

    /// Starts a program with one argument, and returns the socket that is its stdin. `output`
    /// becomes its stdout and stderr. It gets no token and no key. This blocks.
    pub fn start(
        &self,
        program: &Path,
        argument: &str,
        output: OwnedFd,
    ) -> Result<(ProcessTree, UnixStream)> {
        let account = self.account.ids();
        let options = KeeperOptions {
            name: Some("sengi-task".to_owned()),
            leads_group: true,
            account,
        };
        let mut command = Keeper::command(program.as_os_str(), &options)?;
        command
            .arg(argument)
            .stdout(output.try_clone()?)
            .stderr(output);
        // A signal to the TaskTracker's group must leave the keeper to do its work.
        command.process_group(0);
        command
            .env("SENGI_CLUSTER", &self.namenode_address)
            .env_remove(TOKEN_VARIABLE)
            .env_remove(AUTHORITY_VARIABLE);
        if let Some(authority) = &self.authority {
            command.env(AUTHORITY_VARIABLE, authority);
        }
        if account.is_some() {
            command.env_remove("HOME").current_dir("/");
        }
        let (ours, theirs) = UnixStream::pair()?;
        // The keeper's process is left to `reap_for_ever`.
        let (keeper, process) = Keeper::start(command, theirs.into())?;
        let tree = ProcessTree {
            keeper: Arc::new(keeper),
            keeper_pid: process.id(),
        };
        self.remember(&tree.keeper);
        Ok((tree, ours))
    }

    fn remember(&self, keeper: &Arc<Keeper>) {
        let mut keepers = self.keepers.lock();
        keepers.retain(|known| known.strong_count() > 0);
        keepers.push(Arc::downgrade(keeper));
    }

    /// For a clean stop. After a crash, each keeper sees its socket close and does the same.
    pub fn finish_all(&self) {
        let keepers = std::mem::take(&mut *self.keepers.lock());
        for keeper in keepers.iter().filter_map(Weak::upgrade) {
            keeper.finish();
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
