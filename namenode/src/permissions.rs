//! Who may do what, by owner, group, mode and ACL.

use std::sync::Arc;

use sengi_base::text::mode_letters;
use sengi_base::{CallId, Result, fail};
use sengi_proto::InodeId;

use crate::config::Config;
use crate::state::acl::{Entries, Subject};
use crate::state::{Namespace, Tree, View};

pub const READ: u16 = 4;
pub const WRITE: u16 = 2;
pub const EXECUTE: u16 = 1;
pub const STICKY: u16 = 0o1000;

/// Hadoop's name for each combination of the three bits.
const ACCESS_NAMES: [&str; 8] = [
    "NONE",
    "EXECUTE",
    "WRITE",
    "WRITE_EXECUTE",
    "READ",
    "READ_EXECUTE",
    "READ_WRITE",
    "ALL",
];

/// The caller of a request.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub groups: Arc<[String]>,
    pub call: Option<CallId>,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}

/// The namespace as one user may use it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    namespace: &'a Namespace,
    config: &'a Config,
    user: &'a User,
}

impl<'a> Access<'a> {
    pub fn new(namespace: &'a Namespace, config: &'a Config, user: &'a User) -> Self {
        Self {
            namespace,
            config,
            user,
        }
    }

    pub fn namespace(self) -> &'a Namespace {
        self.namespace
    }

    pub fn tree(self) -> &'a Tree {
        self.namespace.tree()
    }

    pub fn user(self) -> &'a User {
        self.user
    }

    fn is_superuser(self) -> bool {
        self.user.name == self.config.superuser || self.user.is_in(&self.config.supergroup)
    }

    /// Whether owners, modes and ACLs are no obstacle.
    pub fn is_exempt(self) -> bool {
        !self.config.check_permissions || self.is_superuser()
    }

    /// In secure mode it holds with permissions off too, or any user could issue tokens.
    pub fn check_superuser(self) -> Result<()> {
        let is_open_to_all = !self.config.check_permissions && !self.config.security.is_secure();
        if !is_open_to_all && !self.is_superuser() {
            fail!(
                PermissionDenied,
                "Permission denied: only the superuser, {}, may do this",
                self.config.superuser
            );
        }
        Ok(())
    }

    pub fn check(self, id: InodeId, wanted: u16) -> Result<()> {
        if self.is_exempt() {
            return Ok(());
        }
        let view = self.namespace.view(id)?;
        if self.is_granted(view, wanted) {
            return Ok(());
        }
        fail!(
            PermissionDenied,
            "Permission denied: user={}, access={}, inode={}",
            self.user.name,
            ACCESS_NAMES[usize::from(wanted)],
            describe(view)
        )
    }

    fn is_granted(self, view: View, wanted: u16) -> bool {
        let mode = view.inode.mode;
        let ownership = view.ownership();
        let allows = |bits: u16| bits & wanted == wanted;
        if ownership.owner == self.user.name {
            return allows(mode >> 6);
        }
        let is_in_group = self.user.is_in(&ownership.group);
        let entries = match view.acl() {
            Some(acl) if !acl.access.is_empty() => self.own_entries(&acl.access, is_in_group),
            _ if is_in_group => return allows(mode >> 3),
            _ => Vec::new(),
        };
        if entries.is_empty() {
            return allows(mode);
        }
        // One entry has to allow all that is wanted. The mode's middle digit is the mask.
        entries.into_iter().any(|bits| allows(bits & mode >> 3))
    }

    /// The bits of the entry that names the user, or else of those for the user's groups.
    fn own_entries(self, entries: &Entries, is_in_owning_group: bool) -> Vec<u16> {
        let mut own = Vec::new();
        // Users come before groups.
        for (subject, &bits) in entries {
            match subject {
                Subject::User(name) if *name == self.user.name => return vec![bits],
                Subject::OwningGroup if is_in_owning_group => own.push(bits),
                Subject::Group(name) if self.user.is_in(name) => own.push(bits),
                _ => {}
            }
        }
        own
    }

    pub fn check_owner(self, id: InodeId) -> Result<()> {
        let view = self.namespace.view(id)?;
        if !self.is_exempt() && view.ownership().owner != self.user.name {
            fail!(
                PermissionDenied,
                "Permission denied: user={} is not the owner of {}",
                self.user.name,
                view.path()
            );
        }
        Ok(())
    }

    /// Checks that the user may take an entry out of its folder.
    pub fn check_unlink(self, id: InodeId) -> Result<()> {
        let Some(parent) = self.tree().parent(id) else {
            fail!(InvalidInput, "/: the root cannot be removed or renamed");
        };
        self.check(parent, WRITE)?;
        let is_sticky = self.tree().get(parent)?.mode & STICKY != 0;
        if is_sticky && self.check_owner(parent).is_err() && self.check_owner(id).is_err() {
            fail!(
                PermissionDenied,
                "Permission denied by sticky bit: user={}, path={}, parent={}",
                self.user.name,
                describe(self.namespace.view(id)?),
                describe(self.namespace.view(parent)?)
            );
        }
        Ok(())
    }
}

/// An inode as HDFS shows it in a refusal.
fn describe(view: View) -> String {
    let ownership = view.ownership();
    let mode = mode_letters(view.is_folder(), view.inode.mode.into());
    format!(
        "\"{}\":{}:{}:{mode}",
        view.path(),
        ownership.owner,
        ownership.group
    )
}
