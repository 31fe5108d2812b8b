//! From a path to an inode, and to the folders that have to be made on the way.

use sengi_base::{Error, Result, error, fail, text};
use sengi_proto::InodeId;

use super::access::{EXECUTE, STICKY, WRITE};
use super::{Core, SLICE, User};
use crate::namespace::{Edit, NewInode, Ownership, ROOT, Reach};

const NAME_LIMIT: usize = 1024;
/// Nothing is made or moved beyond this. What format version 1 has let past it can still be reached.
const PATH_LIMIT: Reach = Reach {
    levels: 1000,
    bytes: 32 << 10,
};
const LOOKUP_LIMIT: usize = 1 << 20;

/// How far a path leads.
pub struct Resolved<'a> {
    pub path: &'a str,
    /// The last part that exists.
    pub deepest: InodeId,
    /// The names after it.
    pub missing: Vec<&'a str>,
    /// That of the whole path from the root, even if it was given from an inode on.
    pub reach: Reach,
}

impl Resolved<'_> {
    pub fn require(&self) -> Result<InodeId> {
        self.existing().ok_or_else(|| not_found(self.path))
    }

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

fn past_limit(path: &str) -> Error {
    let Reach { levels, bytes } = PATH_LIMIT;
    error!(
        InvalidInput,
        "{}: a path has at most {levels} levels and {bytes} bytes",
        text::abridge(path, 200)
    )
}

fn split(path: &str) -> Result<Vec<&str>> {
    let refuse = |why: &str| Err(error!(InvalidInput, "{}: {why}", text::abridge(path, 200)));
    if path.len() > LOOKUP_LIMIT {
        return Err(past_limit(path));
    }
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    if !path.starts_with('/')
        || path.contains('\0')
        || names.iter().any(|name| matches!(*name, "." | ".."))
    {
        refuse("a path starts with / and holds no NUL, . or ..")
    } else if names.iter().any(|name| name.len() > NAME_LIMIT) {
        refuse(&format!("a name has at most {NAME_LIMIT} bytes"))
    } else {
        Ok(names)
    }
}

impl Core {
    /// Follows a path as far as it exists. `/.reserved/.inodes/ID` stands for the inode with that id.
    pub(super) fn resolve<'a>(&self, user: &User, path: &'a str) -> Result<Resolved<'a>> {
        let tree = self.namespace.tree();
        let mut missing = split(path)?;
        let mut reach = Reach::default();
        let (mut deepest, mut followed) = match missing[..] {
            [".reserved", ".inodes", id, ..] => {
                let id = id
                    .parse()
                    .ok()
                    .map(InodeId)
                    .filter(|&id| tree.is_attached(id));
                let id = id.ok_or_else(|| not_found(path))?;
                for (inode, folder) in tree.ancestry(id).zip(tree.ancestry(id).skip(1)) {
                    self.check_access(user, folder, EXECUTE)?;
                    reach = reach.with(&tree.get(inode)?.name);
                }
                (id, 3)
            }
            [".reserved", ..] => {
                fail!(InvalidInput, "{path}: the name /.reserved is not for files")
            }
            _ => (ROOT, 0),
        };
        for name in &missing[followed..] {
            reach = reach.with(name);
        }
        while followed < missing.len() && tree.get(deepest)?.file().is_none() {
            self.check_access(user, deepest, EXECUTE)?;
            let Some(child) = tree.child(deepest, missing[followed]) else {
                break;
            };
            (deepest, followed) = (child, followed + 1);
        }
        missing.drain(..followed);
        if !missing.is_empty() && !reach.is_within(PATH_LIMIT) {
            return Err(past_limit(path));
        }
        Ok(Resolved {
            path,
            deepest,
            missing,
            reach,
        })
    }

    /// Checks that a move takes no path below an inode past the limits, or further past them.
    pub(super) fn check_move_fits(
        &self,
        inode: InodeId,
        from: &Resolved,
        to: &Resolved,
    ) -> Result<()> {
        let room = |limit: u32, old: u32, new: u32| {
            if new <= old {
                u32::MAX
            } else {
                limit.saturating_sub(new)
            }
        };
        let room = Reach {
            levels: room(PATH_LIMIT.levels, from.reach.levels, to.reach.levels),
            bytes: room(PATH_LIMIT.bytes, from.reach.bytes, to.reach.bytes),
        };
        if !self.namespace.tree().stays_within(inode, room, 100 * SLICE) {
            return Err(past_limit(&format!("{}/...", to.path)));
        }
        Ok(())
    }

    pub(super) fn find(&self, user: &User, path: &str) -> Result<InodeId> {
        self.resolve(user, path)?.require()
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
        match (
            [above, &target.missing].concat().as_slice(),
            above.len() + index,
        ) {
            (["tmp", ..], 0) => Some(Standard::Tmp),
            (["user", name, ..], 0) if *name == user.name => Some(Standard::Users),
            (["user", name, ..], 1) if *name == user.name => Some(Standard::Home),
            _ => None,
        }
    }

    /// Checks that the first `folders` missing names can be made as folders, and the rest added in the last one.
    /// Of those above the end of the path, only standard folders are made unless `parents` is set.
    pub(super) fn check_creatable(
        &self,
        user: &User,
        target: &Resolved,
        folders: usize,
        parents: bool,
    ) -> Result<()> {
        let tree = self.namespace.tree();
        if tree.get(target.deepest)?.file().is_some() {
            fail!(
                NotADirectory,
                "{}: {} is not a directory",
                target.path,
                tree.path(target.deepest)
            );
        }
        let is_standard =
            |index| index < folders && self.standard_folder(user, target, index).is_some();
        if !parents && !(0..target.missing.len().saturating_sub(1)).all(is_standard) {
            return Err(not_found(
                target
                    .path
                    .trim_end_matches('/')
                    .rsplit_once('/')
                    .map_or("/", |parts| parts.0),
            ));
        }
        if is_standard(0) {
            Ok(())
        } else {
            self.check_access(user, target.deepest, WRITE)
        }
    }

    /// Makes the first `folders` missing names, and returns the last folder.
    pub(super) fn make_folders(
        &mut self,
        user: &User,
        target: &Resolved,
        folders: usize,
        mode: u16,
    ) -> Result<InodeId> {
        let standard: Vec<_> = (0..folders)
            .map(|index| self.standard_folder(user, target, index))
            .collect();
        let mut parent = target.deepest;
        for (index, standard) in standard.into_iter().enumerate() {
            // The owner must be able to go on below a folder that is only made on the way.
            let own_mode = if index + 1 < target.missing.len() {
                mode | 0o300
            } else {
                mode
            };
            let (owner, mode) = match standard {
                Some(Standard::Tmp) => (&self.rules.superuser, STICKY | 0o777),
                Some(Standard::Users) => (&self.rules.superuser, 0o755),
                _ if self.namespace.tree().child(ROOT, "user") == Some(parent) => {
                    (&user.name, own_mode & self.widest_home_mode())
                }
                Some(Standard::Home) | None => (&user.name, own_mode),
            };
            let inode = self.new_inode(parent, target.missing[index], owner, mode)?;
            parent = inode.id;
            self.commit(Edit::MakeDirectory(inode));
        }
        Ok(parent)
    }

    fn widest_home_mode(&self) -> u16 {
        let usual = if self.namespace.has_private_homes() {
            0o700
        } else {
            0o777
        };
        STICKY | self.rules.home_mode.unwrap_or(usual)
    }

    pub(super) fn new_inode(
        &self,
        parent: InodeId,
        name: &str,
        owner: &str,
        mode: u16,
    ) -> Result<NewInode> {
        let tree = self.namespace.tree();
        let ownership = Ownership {
            owner: owner.into(),
            group: tree.ownership(tree.get(parent)?).group.clone(),
        };
        Ok(NewInode {
            id: tree.next_id(),
            parent,
            name: name.into(),
            ownership,
            mode,
            time_ms: self.now.wall_ms,
        })
    }
}

pub fn check_mode(mode: u32) -> Result<u16> {
    if mode > 0o7777 {
        fail!(InvalidInput, "{mode:o} is not a mode");
    }
    // As in HDFS, there are no set-user-id and set-group-id bits.
    Ok(mode as u16 & 0o1777)
}
