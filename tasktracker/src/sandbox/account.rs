//! The accounts that tasks run under.

use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::OFlags;
use sengi_base::settings::TASK_USER;
use sengi_base::{Context, Result, fail, linux};

use super::ids::{IdPool, Lease};

/// How a user's tasks get their account.
pub enum Accounts {
    ForAll(Account),
    ForEach(IdPool),
}

impl Accounts {
    /// This blocks.
    pub fn of(&self, user: &str) -> Result<Account> {
        match self {
            Self::ForAll(account) => Ok(account.clone()),
            Self::ForEach(pool) => Ok(Account::Leased(pool.lease(user)?)),
        }
    }
}

#[derive(Clone)]
pub enum Account {
    /// The TaskTracker's own.
    Same,
    /// The one that the operator has named.
    Named { uid: u32, gid: u32 },
    /// One user's alone, for as long as a clone of this lives.
    Leased(Lease),
}

impl Account {
    pub fn named(name: &str) -> Result<Self> {
        match uzers::get_user_by_name(name) {
            Some(user) if user.uid() != 0 => Ok(Self::Named {
                uid: user.uid(),
                gid: user.primary_group_id(),
            }),
            _ => fail!(
                InvalidInput,
                "{} names {name}, which is no account or is root",
                TASK_USER.name
            ),
        }
    }

    /// The user and group to switch to, if any.
    pub fn ids(&self) -> Option<(u32, u32)> {
        match self {
            Self::Same => None,
            Self::Named { uid, gid } => Some((*uid, *gid)),
            Self::Leased(lease) => Some((lease.id(), lease.id())),
        }
    }

    /// Hands over one file or folder, whose parent must still be the TaskTracker's alone.
    pub fn give(&self, path: &Path) -> Result<()> {
        let Some((uid, gid)) = self.ids() else {
            return Ok(());
        };
        lchown(path, Some(uid), Some(gid)).context(path.display())
    }

    /// Makes a folder that the account can read and not change, and that no other can enter.
    pub fn make_folder(&self, path: &Path) -> Result<()> {
        let Some((_, gid)) = self.ids() else {
            return fs::create_dir_all(path).context(path.display());
        };
        let mut builder = fs::DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(path)
            .context(path.display())?;
        lchown(path, None, Some(gid)).context(path.display())?;
        fs::set_permissions(path, Permissions::from_mode(0o750)).context(path.display())
    }

    /// Undoes that, since the id may pass to another user before all that is in the folder has gone.
    pub fn close_folder(&self, path: &Path) {
        if self.ids().is_some() {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    }

    /// Opens what a task has left, which may be a link to a file that only the TaskTracker can
    /// read.
    pub fn open_its_file(&self, path: &Path) -> Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::options()
            .read(true)
            .custom_flags(flags.bits() as i32)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || !self.owns(&metadata) {
            fail!(Damaged, "it is not a file of the task's");
        }
        Ok(file)
    }

    /// Connects to a task's socket, which may likewise be a link to one of the host's.
    pub fn connect_to_its_socket(&self, path: &Path) -> Result<UnixStream> {
        let socket = linux::pin_path(path)?;
        if !self.owns(&socket.metadata()?) {
            fail!(Damaged, "it is not a socket of the task's");
        }
        Ok(UnixStream::connect(linux::path_through(&socket))?)
    }

    fn owns(&self, metadata: &Metadata) -> bool {
        let is_owner = self.ids().is_none_or(|(uid, _)| uid == metadata.uid());
        is_owner && !metadata.is_symlink()
    }
}

/// Whether any account may enter a folder and all those above it.
pub fn is_open_to_all(folder: &Path) -> bool {
    let is_open = |above: &Path| {
        above
            .metadata()
            .is_ok_and(|metadata| metadata.mode() & 0o001 != 0)
    };
    folder.ancestors().all(is_open)
}
