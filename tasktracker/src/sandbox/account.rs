//! The account that tasks run under.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use sengi_base::settings::TASK_USER;
use sengi_base::{Context, Result, fail, linux};
use sengi_net::security::Security;

#[derive(Clone, Copy)]
pub enum Account {
    /// The TaskTracker's own.
    Same,
    Other {
        uid: u32,
        gid: u32,
    },
}

impl Account {
    /// Tasks run under the account `name` only if the cluster is secure and the TaskTracker is
    /// root.
    pub fn choose(name: &str, security: &Security) -> Result<Self> {
        if !security.is_secure() {
            return Ok(Self::Same);
        }
        if !rustix::process::geteuid().is_root() {
            tracing::warn!(
                "tasks run under this account, and can read the cluster key; start the TaskTracker as root to prevent \
                 that"
            );
            return Ok(Self::Same);
        }
        let user = match uzers::get_user_by_name(name) {
            Some(user) if user.uid() != 0 => user,
            _ => fail!(
                InvalidInput,
                "{} names {name}, which is no account or is root",
                TASK_USER.name
            ),
        };
        // Tasks must be able to enter the TaskTracker's folders, and must not be able to put links
        // into them.
        rustix::process::umask(Mode::from_raw_mode(0o022));
        Ok(Self::Other {
            uid: user.uid(),
            gid: user.primary_group_id(),
        })
    }

    /// The user and group to switch to, if any.
    pub fn ids(self) -> Option<(u32, u32)> {
        match self {
            Self::Same => None,
            Self::Other { uid, gid } => Some((uid, gid)),
        }
    }

    /// Whether the account may enter a folder and all those above it.
    pub fn can_reach(self, folder: &Path) -> bool {
        let is_open = |above: &Path| {
            above
                .metadata()
                .is_ok_and(|metadata| metadata.mode() & 0o001 != 0)
        };
        matches!(self, Self::Same) || folder.ancestors().all(is_open)
    }

    /// Hands over one file or folder, whose parent must still be the TaskTracker's alone.
    pub fn give(self, path: &Path) -> Result<()> {
        let Self::Other { uid, gid } = self else {
            return Ok(());
        };
        lchown(path, Some(uid), Some(gid)).context(path.display())
    }

    /// Opens what a task has left, which may be a link to a file that only the TaskTracker can
    /// read.
    pub fn open_its_file(self, path: &Path) -> Result<File> {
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
    pub fn connect_to_its_socket(self, path: &Path) -> Result<UnixStream> {
        let socket = linux::pin_path(path)?;
        if !self.owns(&socket.metadata()?) {
            fail!(Damaged, "it is not a socket of the task's");
        }
        Ok(UnixStream::connect(linux::path_through(&socket))?)
    }

    fn owns(self, metadata: &Metadata) -> bool {
        let is_owner = match self {
            Self::Same => true,
            Self::Other { uid, .. } => uid == metadata.uid(),
        };
        is_owner && !metadata.is_symlink()
    }
}
