//! Who may do what, by owner, group and mode.

use std::sync::Arc;

use sengi_base::CallId;
use sengi_base::{Result, fail};
use sengi_proto::InodeId;

use super::Core;

pub const READ: u16 = 4;
pub const WRITE: u16 = 2;
pub const EXECUTE: u16 = 1;
pub const STICKY: u16 = 0o1000;

/// The caller of a request.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub groups: Arc<[String]>,
    pub call: Option<CallId>,
}

impl User {
    pub(super) fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}

impl Core {
    pub(super) fn is_superuser(&self, user: &User) -> bool {
        !self.rules.check_permissions
            || user.name == self.rules.superuser
            || user.is_in(&self.rules.supergroup)
    }

    pub fn check_superuser(&self, user: &User) -> Result<()> {
        if !self.is_superuser(user) {
            fail!(
                PermissionDenied,
                "Permission denied: only the superuser, {}, may do this",
                self.rules.superuser
            );
        }
        Ok(())
    }

    pub(super) fn check_access(&self, user: &User, id: InodeId, wanted: u16) -> Result<()> {
        if self.is_superuser(user) {
            return Ok(());
        }
        let tree = self.namespace.tree();
        let inode = tree.get(id)?;
        let ownership = tree.ownership(inode);
        let shift = if ownership.owner == user.name {
            6
        } else {
            3 * u16::from(user.is_in(&ownership.group))
        };
        if (inode.mode >> shift) & wanted == wanted {
            return Ok(());
        }
        let access = [
            "NONE",
            "EXECUTE",
            "WRITE",
            "WRITE_EXECUTE",
            "READ",
            "READ_EXECUTE",
            "READ_WRITE",
            "ALL",
        ];
        fail!(
            PermissionDenied,
            "Permission denied: user={}, access={}, inode=\"{}\":{}:{}:{}",
            user.name,
            access[usize::from(wanted)],
            tree.path(id),
            ownership.owner,
            ownership.group,
            sengi_base::text::mode_letters(inode.file().is_none(), inode.mode.into())
        )
    }

    pub(super) fn check_owner(&self, user: &User, id: InodeId) -> Result<()> {
        let tree = self.namespace.tree();
        if !self.is_superuser(user) && tree.ownership(tree.get(id)?).owner != user.name {
            fail!(
                PermissionDenied,
                "Permission denied: user={} is not the owner of {}",
                user.name,
                tree.path(id)
            );
        }
        Ok(())
    }

    /// Checks that the user may take an entry out of its folder.
    pub(super) fn check_unlink(&self, user: &User, id: InodeId) -> Result<()> {
        let Some(parent) = self.namespace.tree().parent(id) else {
            fail!(InvalidInput, "/: the root cannot be removed or renamed");
        };
        self.check_access(user, parent, WRITE)?;
        if self.namespace.tree().get(parent)?.mode & STICKY != 0
            && self.check_owner(user, parent).is_err()
        {
            self.check_owner(user, id)?;
        }
        Ok(())
    }
}
