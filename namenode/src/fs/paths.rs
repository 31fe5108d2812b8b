//! From a path to an inode, and the limits on paths.

use sengi_base::{Error, Result, error, fail, text};
use sengi_proto::InodeId;

use crate::permissions::{Access, EXECUTE};
use crate::slices::SLICE;
use crate::state::{ROOT, Reach, Tree, View, is_in_snapshot};

pub const NAME_LIMIT: usize = 1024;
/// Nothing is made or moved beyond this. What format version 1 let past it can still be reached.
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

pub fn not_found(path: &str) -> Error {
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

/// Follows a path for a change, so it must not lead into a snapshot.
pub fn resolve<'a>(access: Access, path: &'a str) -> Result<Resolved<'a>> {
    let resolved = resolve_to_read(access, path)?;
    if is_in_snapshot(resolved.deepest) {
        fail!(
            ReadOnly,
            "Modification on a read-only snapshot is disallowed: {path}"
        );
    }
    Ok(resolved)
}

/// Follows a path as far as it exists. `/.reserved/.inodes/ID` stands for the inode with that id.
pub fn resolve_to_read<'a>(access: Access, path: &'a str) -> Result<Resolved<'a>> {
    let namespace = access.namespace();
    let mut names = split(path)?;
    let mut reach = Reach::default();
    let mut deepest = namespace.view(ROOT)?;
    let mut followed = 0;
    match names[..] {
        [".reserved", ".inodes", id, ..] => {
            deepest = match id.parse().map(|id| namespace.view(InodeId(id))) {
                Ok(Ok(view)) if view.is_attached() => view,
                _ => return Err(not_found(path)),
            };
            followed = 3;
            // From the root down, since a refusal names its folder.
            let ancestry: Vec<View> = deepest.ancestry().collect();
            for pair in ancestry.windows(2).rev() {
                access.check(pair[1].id, EXECUTE)?;
                reach = reach.with(pair[0].name());
            }
        }
        [".reserved", ..] => fail!(InvalidInput, "{path}: the name /.reserved is not for files"),
        _ => {}
    }
    for name in &names[followed..] {
        reach = reach.with(name);
    }
    while followed < names.len() && deepest.is_folder() {
        access.check(deepest.id, EXECUTE)?;
        let Some(child) = deepest.child(names[followed]) else {
            break;
        };
        deepest = child;
        followed += 1;
    }
    names.drain(..followed);
    if !names.is_empty() && !reach.is_within(PATH_LIMIT) {
        return Err(past_limit(path));
    }
    Ok(Resolved {
        path,
        deepest: deepest.id,
        missing: names,
        reach,
    })
}

pub fn find(access: Access, path: &str) -> Result<InodeId> {
    resolve(access, path)?.require()
}

pub fn find_to_read<'a>(access: Access<'a>, path: &str) -> Result<View<'a>> {
    access
        .namespace()
        .view(resolve_to_read(access, path)?.require()?)
}

/// Finds what has to be a folder, and refuses anything else in HDFS's words.
pub fn find_folder(access: Access, path: &str) -> Result<InodeId> {
    let Some(found) = resolve(access, path)?.existing() else {
        fail!(NotFound, "Directory does not exist: {path}");
    };
    if !access.tree().is_folder(found) {
        fail!(NotADirectory, "`{path}': Is not a directory");
    }
    Ok(found)
}

/// Checks that a move takes no path below an inode past the limits, or further past them.
pub fn check_move_fits(tree: &Tree, inode: InodeId, from: &Resolved, to: &Resolved) -> Result<()> {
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
    if !tree.stays_within(inode, room, 100 * SLICE) {
        return Err(past_limit(&format!("{}/...", to.path)));
    }
    Ok(())
}
