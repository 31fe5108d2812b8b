//! From a path to an inode, and to the folders that have to be made on the way.

use sengi_common::{Error, Result, error, fail, text};
use sengi_proto::InodeId;

use super::access::{EXECUTE, STICKY, WRITE};
use super::{Core, User};
use crate::namespace::{Edit, NewInode, Ownership, ROOT};

const NAME_LIMIT: usize = 1024;
const DEPTH_LIMIT: usize = 1000;
const PATH_LIMIT: usize = 32 << 10;

/// How far a path leads.
pub struct Resolved<'a> {
    pub path: &'a str,
    /// The last part that exists.
    pub deepest: InodeId,
    /// The names after it.
    pub missing: Vec<&'a str>,
}

impl Resolved<'_> {
    pub fn existing(&self) -> Option<InodeId> {
        self.missing.is_empty().then_some(self.deepest)
    }
}

/// A folder that any user gets by using it.
#[derive(Clone, Copy, PartialEq)]
enum Standard {
    Tmp,
    Users,
    Home,
}

fn not_found(path: &str) -> Error {
    error!(NotFound, "{path}: No such file or directory")
}

fn split(path: &str) -> Result<Vec<&str>> {
    let refuse = |why: &str| Err(error!(InvalidInput, "{}: {why}", text::abridge(path, 200)));
    if path.len() > PATH_LIMIT {
        return refuse(&format!("a path has at most {PATH_LIMIT} bytes"));
    }
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    if !path.starts_with('/') || path.contains('\0') || names.iter().any(|name| matches!(*name, "." | "..")) {
        refuse("a path starts with / and holds no NUL, . or ..")
    } else if names.iter().any(|name| name.len() > NAME_LIMIT) {
        refuse(&format!("a name has at most {NAME_LIMIT} bytes"))
    } else if names.len() > DEPTH_LIMIT {
        refuse(&format!("a path has at most {DEPTH_LIMIT} levels"))
    } else {
        Ok(names)
    }
}

impl Core {
    /// Follows a path as far as it exists. `/.reserved/.inodes/ID` stands for the inode with that id.
    pub(super) fn resolve<'a>(&self, user: &User, path: &'a str) -> Result<Resolved<'a>> {
        let tree = self.namespace.tree();
        let mut missing = split(path)?;
        let (mut deepest, mut followed) = match missing[..] {
            [".reserved", ".inodes", id, ..] => {
                let id = id.parse().ok().map(InodeId).filter(|&id| tree.is_attached(id));
                let id = id.ok_or_else(|| not_found(path))?;
                tree.ancestry(id).skip(1).try_for_each(|folder| self.check_access(user, folder, EXECUTE))?;
                (id, 3)
            }
            [".reserved", ..] => fail!(InvalidInput, "{path}: the name /.reserved is not for files"),
            _ => (ROOT, 0),
        };
        while followed < missing.len() && tree.get(deepest)?.file().is_none() {
            self.check_access(user, deepest, EXECUTE)?;
            let Some(child) = tree.child(deepest, missing[followed]) else { break };
            (deepest, followed) = (child, followed + 1);
        }
        missing.drain(..followed);
        Ok(Resolved { path, deepest, missing })
    }

    pub(super) fn find(&self, user: &User, path: &str) -> Result<InodeId> {
        self.resolve(user, path)?.existing().ok_or_else(|| not_found(path))
    }

    fn standard_folder(&self, user: &User, target: &Resolved, index: usize) -> Option<Standard> {
        let tree = self.namespace.tree();
        let above = if target.deepest == ROOT {
            &[][..]
        } else if tree.child(ROOT, "user") == Some(target.deepest) {
            &["user"][..]
        } else {
            return None;
        };
        match ([above, &target.missing].concat().as_slice(), above.len() + index) {
            (["tmp", ..], 0) => Some(Standard::Tmp),
            (["user", name, ..], 0) if *name == user.name => Some(Standard::Users),
            (["user", name, ..], 1) if *name == user.name => Some(Standard::Home),
            _ => None,
        }
    }

    /// Checks that the first `folders` missing names can be made as folders, and the rest added in the last one.
    /// Of those above the end of the path, only standard folders are made unless `parents` is set.
    pub(super) fn check_creatable(&self, user: &User, target: &Resolved, folders: usize, parents: bool) -> Result<()> {
        let tree = self.namespace.tree();
        if tree.get(target.deepest)?.file().is_some() {
            fail!(NotADirectory, "{}: {} is not a directory", target.path, tree.path(target.deepest));
        }
        let is_standard = |index| index < folders && self.standard_folder(user, target, index).is_some();
        if !parents && !(0..target.missing.len().saturating_sub(1)).all(is_standard) {
            return Err(not_found(target.path.trim_end_matches('/').rsplit_once('/').map_or("/", |parts| parts.0)));
        }
        if is_standard(0) { Ok(()) } else { self.check_access(user, target.deepest, WRITE) }
    }

    /// Makes the first `folders` missing names, and returns the last folder.
    pub(super) fn make_folders(
        &mut self,
        user: &User,
        target: &Resolved,
        folders: usize,
        mode: u16,
    ) -> Result<InodeId> {
        let standard: Vec<_> = (0..folders).map(|index| self.standard_folder(user, target, index)).collect();
        let mut parent = target.deepest;
        for (index, standard) in standard.into_iter().enumerate() {
            // The owner must be able to go on below a folder that is only made on the way.
            let own_mode = if index + 1 < target.missing.len() { mode | 0o300 } else { mode };
            let (owner, mode) = match standard {
                Some(Standard::Tmp) => (&self.rules.superuser, STICKY | 0o777),
                Some(Standard::Users) => (&self.rules.superuser, 0o755),
                Some(Standard::Home) | None => (&user.name, own_mode),
            };
            let inode = self.new_inode(parent, target.missing[index], owner, mode)?;
            parent = inode.id;
            self.commit(Edit::MakeDirectory(inode));
        }
        Ok(parent)
    }

    pub(super) fn new_inode(&self, parent: InodeId, name: &str, owner: &str, mode: u16) -> Result<NewInode> {
        let tree = self.namespace.tree();
        let ownership = Ownership { owner: owner.into(), group: tree.ownership(tree.get(parent)?).group.clone() };
        Ok(NewInode { id: tree.next_id(), parent, name: name.into(), ownership, mode, time_ms: self.now.wall_ms })
    }
}

pub fn check_mode(mode: u32) -> Result<u16> {
    if mode > 0o7777 {
        fail!(InvalidInput, "{mode:o} is not a mode");
    }
    // As in HDFS, there are no set-user-id and set-group-id bits.
    Ok(mode as u16 & 0o1777)
}
