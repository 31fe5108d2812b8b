//! What keeps tasks from each other and from the host, in secure mode.
//!
//! | Fence                         | Takes                       | In               |
//! |-------------------------------|-----------------------------|------------------|
//! | An id for each user           | Root                        | `ids.rs`         |
//! | A clean environment           |                             | `environment.rs` |
//! | `no_new_privs`, and a session |                             | `launcher.rs`    |
//! | A private `/tmp` and `/proc`  | Root, with `CAP_SYS_ADMIN`  | `launcher.rs`    |
//! | Memory, processor, processes  | A delegated cgroup          | `cgroups.rs`     |
//! | Scratch space                 |                             | `scratch.rs`     |
//!
//! The TaskTracker tries each at its start, and warns of those that the host does not allow.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sengi_base::settings::{TASK_IDS, TASK_USER};
use sengi_base::{Context, Result};

use super::account::{Account, Accounts};
use super::cgroups::{Controller, Group, Limits, TaskCgroup};
use super::environment::{self, Variables};
use super::ids::{CLAIMS, IdPool};
use super::launcher::{ACCOUNTS_FILE, Mounts, Plan, TASK_NAME};
use crate::config::Config;
use crate::folders::Folders;
use crate::removal;

/// How much of the host's file system a task has to itself.
#[derive(Clone, Copy, PartialEq)]
enum Privacy {
    None,
    Temporary,
    TemporaryAndProcesses,
}

pub struct Isolation {
    pub accounts: Accounts,
    variables: Variables,
    kept_paths: Vec<PathBuf>,
    privacy: Privacy,
    /// One for each controller that is delegated.
    cgroups: Vec<Group>,
    /// Holds a folder for each process.
    processes: PathBuf,
}

fn warn_not_enforced(what: &str, why: impl std::fmt::Display) {
    tracing::warn!("not enforced for tasks: {what}, since {why}");
}

impl Isolation {
    /// It must run before the TaskTracker has any child, which would share its cgroup.
    pub fn set_up(config: &Config, folders: &Folders) -> Result<Self> {
        let variables = environment::for_tasks(&config.task_variables);
        let mut isolation = Self {
            cgroups: take_over_cgroups(),
            accounts: choose_accounts(config, folders)?,
            kept_paths: environment::paths_to_keep(folders.root(), &variables),
            variables,
            privacy: Privacy::TemporaryAndProcesses,
            processes: folders.processes(),
        };
        if let Err(error) = isolation.rehearse() {
            isolation.privacy = Privacy::Temporary;
            warn_not_enforced(
                "hiding others' processes",
                format!("the TaskTracker {error}"),
            );
            if let Err(error) = isolation.rehearse() {
                isolation.privacy = Privacy::None;
                warn_not_enforced("a private /tmp", format!("the TaskTracker {error}"));
            }
        }
        Ok(isolation)
    }

    fn rehearse(&self) -> Result<()> {
        let enclosure = self.enclose(&Account::Same, None)?;
        let outcome = self.plan(&enclosure).rehearse();
        enclosure.clear();
        outcome
    }

    pub fn has_cgroups(&self) -> bool {
        !self.cgroups.is_empty()
    }

    /// Makes what one process needs. This blocks.
    pub fn enclose(&self, account: &Account, limits: Option<Limits>) -> Result<Enclosure> {
        let name = format!("{:016x}", fastrand::u64(..));
        let mut enclosure = Enclosure {
            account: account.clone(),
            folder: self.processes.join(&name),
            cgroup: TaskCgroup::default(),
        };
        let mut outcome = self.make_files(&enclosure);
        if outcome.is_ok()
            && let Some(limits) = limits
        {
            outcome = enclosure.cgroup.make(&self.cgroups, &name, limits);
        }
        if let Err(error) = outcome {
            enclosure.clear();
            return Err(error);
        }
        Ok(enclosure)
    }

    fn make_files(&self, enclosure: &Enclosure) -> Result<()> {
        let Enclosure {
            account, folder, ..
        } = enclosure;
        let temporary = enclosure.temporary();
        if self.privacy == Privacy::None {
            account.make_folder(folder)?;
            fs::create_dir(&temporary).context(temporary.display())?;
            return account.give(&temporary);
        }
        // The launcher works in there as root, so the only way in is the mount that it makes.
        make_with_mode(folder, 0o700)?;
        make_with_mode(&temporary, 0o1777)?;
        if let Account::Leased(lease) = account {
            // Many programs fail under an id that has no name.
            let id = lease.id();
            let others = fs::read_to_string(ACCOUNTS_FILE).context(ACCOUNTS_FILE)?;
            let accounts = format!("{TASK_NAME}-{id}:x:{id}:{id}::/tmp:/bin/sh\n{others}");
            fs::write(enclosure.accounts_file(), accounts).context(folder.display())?;
        }
        Ok(())
    }

    pub fn plan(&self, enclosure: &Enclosure) -> Plan {
        let is_leased = matches!(enclosure.account, Account::Leased(_));
        let mounts = Mounts {
            temporary: enclosure.temporary(),
            has_shared_memory: self.cgroups.iter().any(Group::limits_memory),
            kept: self.kept_paths.clone(),
            accounts: is_leased.then(|| enclosure.accounts_file()),
            hides_processes: self.privacy == Privacy::TemporaryAndProcesses,
        };
        Plan {
            cgroups: enclosure.cgroup.member_files(),
            mounts: (self.privacy != Privacy::None).then_some(mounts),
            account: enclosure.account.ids(),
        }
    }

    pub fn set_environment(&self, command: &mut Command, enclosure: &Enclosure, user: &str) {
        let temporary = match self.privacy {
            Privacy::None => enclosure.temporary(),
            Privacy::Temporary | Privacy::TemporaryAndProcesses => PathBuf::from("/tmp"),
        };
        command
            .env_clear()
            .envs(self.variables.iter().cloned())
            .envs([("HOME", &temporary), ("TMPDIR", &temporary)])
            .envs([("USER", user), ("LOGNAME", user)])
            .current_dir("/");
    }
}

fn make_with_mode(folder: &Path, mode: u32) -> Result<()> {
    fs::create_dir(folder).context(folder.display())?;
    fs::set_permissions(folder, Permissions::from_mode(mode)).context(folder.display())
}

fn choose_accounts(config: &Config, folders: &Folders) -> Result<Accounts> {
    const WHAT: &str = "an account for each user";
    if !rustix::process::geteuid().is_root() {
        let why = "the TaskTracker is not root; tasks run under this account, and can read its keys and each other";
        warn_not_enforced(WHAT, why);
        return Ok(Accounts::ForAll(Account::Same));
    }
    if let Some(name) = &config.task_user {
        let account = Account::named(name)?;
        let why = format!(
            "{} is set; all run as {name}, and can read each other",
            TASK_USER.name
        );
        warn_not_enforced(WHAT, why);
        return Ok(Accounts::ForAll(account));
    }
    // A container may have only some ids.
    for id in [*config.task_ids.start(), *config.task_ids.end()] {
        let plan = Plan {
            account: Some((id, id)),
            ..Plan::default()
        };
        plan.rehearse().context(TASK_IDS.name)?;
    }
    let pool = IdPool::new(config.task_ids.clone(), CLAIMS.as_ref(), folders.root())?;
    Ok(Accounts::ForEach(pool))
}

fn take_over_cgroups() -> Vec<Group> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut groups = Vec::new();
    for controller in Controller::ALL {
        match Group::take_over(controller, &membership) {
            Ok(group) => groups.push(group),
            Err(error) => warn_not_enforced(&format!("a {} cgroup", controller.name()), error),
        }
    }
    groups
}

/// What one process has to itself. It holds the lease on the process's id.
pub struct Enclosure {
    account: Account,
    folder: PathBuf,
    pub cgroup: TaskCgroup,
}

impl Enclosure {
    pub fn temporary(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    fn accounts_file(&self) -> PathBuf {
        self.folder.join("passwd")
    }

    /// For when its processes have ended. This blocks.
    pub fn clear(&self) {
        self.cgroup.remove();
        self.account.close_folder(&self.folder);
        removal::remove(&self.folder);
    }
}
