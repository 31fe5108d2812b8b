//! New inodes: who may make them, what they start with, and the folders made on the way to them.

use sengi_base::settings::MAX_REPLICATION;
use sengi_base::{Result, fail};
use sengi_proto::InodeId;

use super::paths::{Resolved, not_found};
use crate::leader::{Leader, Transaction};
use crate::permissions::{Access, STICKY, User, WRITE};
use crate::state::acl::{Acl, Entries, WholeAcl};
use crate::state::{Edit, NewInode, Ownership, ROOT, State};

/// A folder that any user gets by using it.
#[derive(Clone, Copy, PartialEq)]
enum Standard {
    Tmp,
    Users,
    Home,
}

/// Which standard folder the missing name with this index is, if any.
fn standard_folder(access: Access, target: &Resolved, index: usize) -> Option<Standard> {
    let above: &[&str] = if target.deepest == ROOT {
        &[]
    } else if access.tree().child(ROOT, "user") == Some(target.deepest) {
        &["user"]
    } else {
        return None;
    };
    let names = [above, &target.missing].concat();
    let depth = above.len() + index;
    let own_name = &access.user().name;
    match (names.as_slice(), depth) {
        (["tmp", ..], 0) => Some(Standard::Tmp),
        (["user", name, ..], 0) if name == own_name => Some(Standard::Users),
        (["user", name, ..], 1) if name == own_name => Some(Standard::Home),
        _ => None,
    }
}

/// Which of the folders above the end of a path may be made.
#[derive(Clone, Copy, PartialEq)]
pub enum Parents {
    Any,
    StandardOnly,
}

impl Parents {
    /// From a request's flag, which is that of `mkdir -p`.
    pub fn asked(parents: bool) -> Self {
        if parents {
            Self::Any
        } else {
            Self::StandardOnly
        }
    }
}

/// Checks that the first `folders` missing names can be made as folders, and the rest added in the
/// last one.
pub fn check_creatable(
    access: Access,
    target: &Resolved,
    folders: usize,
    parents: Parents,
) -> Result<()> {
    let tree = access.tree();
    if tree.get(target.deepest)?.file().is_some() {
        fail!(
            NotADirectory,
            "{}: {} is not a directory",
            target.path,
            tree.path(target.deepest)
        );
    }
    let is_standard = |index| index < folders && standard_folder(access, target, index).is_some();
    let missing_parents = target.missing.len().saturating_sub(1);
    if parents == Parents::StandardOnly && !(0..missing_parents).all(is_standard) {
        let path = target.path.trim_end_matches('/');
        let parent = path.rsplit_once('/').map_or("/", |(parent, _)| parent);
        return Err(not_found(parent));
    }
    if is_standard(0) {
        Ok(())
    } else {
        access.check(target.deepest, WRITE)
    }
}

/// The mode that a request asks for.
#[derive(Clone, Copy)]
pub struct Mode {
    pub masked: u16,
    /// Before the client's umask, which has no say under a default ACL.
    pub unmasked: u16,
}

impl Mode {
    pub fn asked(masked: u32, unmasked: Option<u32>) -> Result<Self> {
        Ok(Self {
            masked: check_mode(masked)?,
            unmasked: check_mode(unmasked.unwrap_or(masked))?,
        })
    }

    pub fn exactly(mode: u16) -> Self {
        Self {
            masked: mode,
            unmasked: mode,
        }
    }

    /// The mode and the ACL of a new entry in a folder.
    pub fn below(self, state: &State, parent: InodeId, is_folder: bool) -> (u16, Option<Acl>) {
        let default = match state.side_tables().acl(parent) {
            Some(acl) if !acl.default.is_empty() => &acl.default,
            _ => return (self.masked, None),
        };
        let inherited = WholeAcl {
            access: default.clone(),
            default: if is_folder {
                default.clone()
            } else {
                Entries::new()
            },
        };
        // The mode narrows the three entries that it holds.
        let (widest, acl) = inherited.split();
        (self.unmasked & (widest | STICKY), acl)
    }
}

/// Where the mode of a new folder comes from.
#[derive(Clone, Copy)]
pub enum FolderMode {
    Asked(Mode),
    /// The folder is only made on the way to a file, and is as open as the one above it. Unlike
    /// in HDFS it keeps the sticky bit, or anyone could delete what is written below `/tmp`.
    Inherited,
}

/// Makes the first `folders` missing names, and returns the last folder.
pub fn make_folders(
    tx: &mut Transaction,
    user: &User,
    target: &Resolved,
    folders: usize,
    mode: FolderMode,
) -> Result<InodeId> {
    let standard: Vec<_> = (0..folders)
        .map(|index| standard_folder(tx.access(user), target, index))
        .collect();
    let mut parent = target.deepest;
    for (index, standard) in standard.into_iter().enumerate() {
        let is_on_the_way = index + 1 < target.missing.len();
        let asked = match mode {
            FolderMode::Asked(asked) => asked,
            FolderMode::Inherited => {
                let above = tx.state().tree().get(parent)?.mode;
                Mode {
                    masked: above,
                    unmasked: above | 0o777,
                }
            }
        };
        let (mut own_mode, mut acl) = asked.below(tx.state(), parent, true);
        if is_on_the_way && matches!(mode, FolderMode::Asked(_)) {
            own_mode &= !STICKY;
        }
        // The owner must be able to go on below a folder that is only made on the way.
        if is_on_the_way {
            own_mode |= 0o300;
        }
        if matches!(standard, Some(Standard::Tmp | Standard::Users)) {
            acl = None;
        }
        let is_home = tx.state().tree().child(ROOT, "user") == Some(parent);
        let (owner, mode) = match standard {
            Some(Standard::Tmp) => (&tx.config().superuser, STICKY | 0o777),
            Some(Standard::Users) => (&tx.config().superuser, 0o755),
            _ if is_home => (&user.name, own_mode & widest_home_mode(tx)),
            Some(Standard::Home) | None => (&user.name, own_mode),
        };
        let inode = new_inode(tx, parent, target.missing[index], owner, mode)?;
        parent = inode.id;
        tx.commit(Edit::MakeDirectory(inode));
        give_acl(tx, parent, mode, acl);
    }
    Ok(parent)
}

/// For an inode that has just been made.
pub fn give_acl(tx: &mut Transaction, inode: InodeId, mode: u16, acl: Option<Acl>) {
    if acl.is_some() {
        tx.commit(Edit::SetAcl { inode, mode, acl });
    }
}

fn widest_home_mode(leader: &Leader) -> u16 {
    let usual = if leader.state().has_private_homes() {
        0o700
    } else {
        0o777
    };
    STICKY | leader.config().home_mode.unwrap_or(usual)
}

pub fn new_inode(
    leader: &Leader,
    parent: InodeId,
    name: &str,
    owner: &str,
    mode: u16,
) -> Result<NewInode> {
    let tree = leader.state().tree();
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
        time_ms: leader.now().wall_ms,
    })
}

pub fn check_mode(mode: u32) -> Result<u16> {
    if mode > 0o7777 {
        fail!(InvalidInput, "{mode:o} is not a mode");
    }
    // As in HDFS, there are no set-user-id and set-group-id bits.
    Ok(mode as u16 & 0o1777)
}

pub fn check_replication(replication: u32) -> Result<u16> {
    if !(1..=MAX_REPLICATION).contains(&replication) {
        fail!(
            InvalidInput,
            "replication must be from 1 to {MAX_REPLICATION}, not {replication}"
        );
    }
    Ok(replication as u16)
}
