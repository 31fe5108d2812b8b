//! Requests that change names and attributes. Each makes all its checks before its first edit.

use std::collections::HashSet;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::fs::{self, Done};
use sengi_proto::{FILE_BLOCK_LIMIT, InodeId};

use super::creation::{
    FolderMode, Mode, Parents, check_creatable, check_mode, check_replication, make_folders,
};
use super::opening::find_closed_file;
use super::paths::{check_move_fits, find, resolve};
use super::quotas::{check_room, check_room_for_move, freed_by_deleting};
use super::reads::describe;
use super::removal::{SubtreeCheck, check_unlink_all, remove};
use super::snapshots::check_movable;
use crate::leader::Leader;
use crate::permissions::{Access, READ, User, WRITE};
use crate::state::{Attributes, Edit, Ownership, State, Usage};

pub fn make_directory(
    leader: &mut Leader,
    user: &User,
    request: fs::MakeDirectoryRequest,
) -> Result<fs::Entry> {
    let folder = leader.once(user, |tx| {
        let mode = Mode::asked(request.mode, request.unmasked_mode)?;
        let access = tx.access(user);
        let target = resolve(access, &request.path)?;
        match target.existing() {
            Some(id) if request.parents && access.tree().is_folder(id) => Ok(id),
            Some(_) => fail!(AlreadyExists, "{}: File exists", request.path),
            None => {
                let folders = target.missing.len();
                check_creatable(access, &target, folders, Parents::asked(request.parents))?;
                check_room(tx.state(), target.deepest, Usage::of_names(folders))?;
                make_folders(tx, user, &target, folders, FolderMode::Asked(mode))
            }
        }
    })?;
    // The folder was made, even if it has been deleted before a repeated call asks for it.
    let gone = fs::Entry {
        id: folder,
        is_directory: true,
        ..fs::Entry::default()
    };
    Ok(describe(leader.state(), folder).unwrap_or(gone))
}

pub fn rename(leader: &mut Leader, user: &User, request: fs::RenameRequest) -> Result<Done> {
    leader.once(user, |tx| {
        let access = tx.access(user);
        let tree = access.tree();
        let from = &request.from;
        let source = resolve(access, from)?;
        let inode = source.require()?;
        access.check_unlink(inode)?;

        let to = destination(access, inode, &request)?;
        let target = resolve(access, &to)?;
        if target.existing() == Some(inode) {
            if request.into_folder {
                return Ok(inode);
            }
            fail!(AlreadyExists, "{from} and {to} are the same file");
        }
        if tree.is_folder(inode) && tree.is_within(target.deepest, inode) {
            fail!(InvalidInput, "{from} cannot be moved into itself, to {to}");
        }
        check_move_fits(tree, inode, &source, &target)?;
        check_movable(tx.state(), inode, target.deepest)?;

        let parent;
        let name;
        if let Some((&last, above)) = target.missing.split_last() {
            check_creatable(access, &target, above.len(), Parents::StandardOnly)?;
            check_room_for_move(
                tx.state(),
                inode,
                target.deepest,
                Usage::of_names(above.len()),
            )?;
            parent = make_folders(tx, user, &target, above.len(), FolderMode::Inherited)?;
            name = last.into();
        } else if request.overwrite {
            let old = target.deepest;
            check_replaceable(access, inode, old, &to)?;
            parent = tree.parent(old).expect("the root cannot be replaced");
            name = tree.get(old)?.name.clone();
            check_room_for_move(
                tx.state(),
                inode,
                parent,
                -freed_by_deleting(tx.state(), old)?,
            )?;
            remove(tx, old)?;
        } else {
            fail!(AlreadyExists, "{to}: File exists");
        }
        let time_ms = tx.now().wall_ms;
        tx.commit(Edit::Rename {
            inode,
            parent,
            name,
            time_ms,
        });
        Ok(inode)
    })?;
    Ok(Done {})
}

/// As with `mv`, a request may name the folder that the inode is to go into.
fn destination(access: Access, inode: InodeId, request: &fs::RenameRequest) -> Result<String> {
    let tree = access.tree();
    if request.into_folder
        && let Some(existing) = resolve(access, &request.to)?.existing()
        && tree.is_folder(existing)
    {
        return Ok(format!("{}/{}", request.to, tree.get(inode)?.name));
    }
    Ok(request.to.clone())
}

fn check_replaceable(access: Access, new: InodeId, old: InodeId, path: &str) -> Result<()> {
    let tree = access.tree();
    match (tree.get(new)?.children(), tree.get(old)?.children()) {
        (None, Some(_)) => fail!(IsADirectory, "{path}: Is a directory"),
        (Some(_), None) => fail!(NotADirectory, "{path}: Is not a directory"),
        (_, Some(children)) if children.len() > 0 => {
            fail!(DirectoryNotEmpty, "{path}: Directory is not empty")
        }
        _ => access.check_unlink(old),
    }
}

/// Swaps two names in one step, so that readers find either the old output of a job or the new.
pub fn exchange(leader: &mut Leader, user: &User, request: fs::ExchangeRequest) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        let access = tx.access(user);
        let tree = access.tree();
        let fs::ExchangeRequest { path, other, .. } = &request;
        let first_place = resolve(access, path)?;
        let second_place = resolve(access, other)?;
        let first = first_place.require()?;
        let second = second_place.require()?;
        if first != request.inode {
            fail!(NotFound, "{path} has been replaced");
        }
        // Within one folder, no quota can be passed.
        let parent = match tree.parent(first) {
            Some(parent) if tree.parent(second) == Some(parent) && first != second => parent,
            _ => fail!(
                InvalidInput,
                "{path} and {other} are not two entries of one folder"
            ),
        };
        for (inode, from, to) in [
            (first, &first_place, &second_place),
            (second, &second_place, &first_place),
        ] {
            access.check_unlink(inode)?;
            check_move_fits(tree, inode, from, to)?;
            check_movable(tx.state(), inode, parent)?;
        }

        // No path can name this, so it is free.
        let between = "/".into();
        let first_name = tree.get(first)?.name.clone();
        let second_name = tree.get(second)?.name.clone();
        let time_ms = tx.now().wall_ms;
        for (inode, name) in [(first, between), (second, first_name), (first, second_name)] {
            tx.commit(Edit::Rename {
                inode,
                parent,
                name,
                time_ms,
            });
        }
        Ok(())
    })
}

/// A rename that takes the rights that a deletion would take.
pub fn move_to_trash(
    leader: &mut Leader,
    user: &User,
    request: &fs::MoveToTrashRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Done>> {
    let is_checked = leader.check_once(user, |leader| {
        let inode = find(leader.access(user), &request.rename.from)?;
        check_unlink_all(leader, user, inode, check)
    })?;
    if !is_checked {
        return Ok(None);
    }
    rename(leader, user, request.rename.clone()).map(Some)
}

pub fn concat(leader: &mut Leader, user: &User, request: fs::ConcatRequest) -> Result<Done> {
    leader.once(user, |tx| {
        let target = &request.target;
        if request.sources.is_empty() {
            fail!(InvalidInput, "No sources given");
        }
        let to = find_closed_file(tx, user, target)?;
        let mut blocks = tx.state().tree().get(to)?.block_count();
        let mut sources = Vec::new();
        let mut seen = HashSet::new();
        let replication = tx.state().tree().file(to)?.replication;
        let mut growth = Usage::default();
        for path in &request.sources {
            let source = find_closed_file(tx, user, path)?;
            let access = tx.access(user);
            access.check(source, READ)?;
            access.check_unlink(source)?;
            check_joinable(tx.state(), source, to)?;
            if !seen.insert(source) {
                fail!(
                    InvalidInput,
                    "concat: at least two of the source files are the same"
                );
            }
            blocks += access.tree().get(source)?.block_count();
            growth = growth + growth_at(tx.state(), source, replication)?;
            sources.push(source);
        }
        if blocks > FILE_BLOCK_LIMIT {
            fail!(
                InvalidInput,
                "{target}: a file has at most {FILE_BLOCK_LIMIT} blocks"
            );
        }
        check_room(tx.state(), to, growth)?;
        let time_ms = tx.now().wall_ms;
        for from in sources {
            tx.commit(Edit::MoveBlocks { from, to, time_ms });
            tx.commit(Edit::Delete {
                inode: from,
                time_ms,
            });
        }
        Ok(to)
    })?;
    Ok(Done {})
}

/// What it would add to a file's usage if its blocks had this replication.
fn growth_at(state: &State, file: InodeId, replication: u16) -> Result<Usage> {
    let length = state.reserved_length(file)?;
    let old = state.tree().file(file)?.replication;
    Ok(Usage::of_bytes(length, replication) - Usage::of_bytes(length, old))
}

/// HDFS's rules, in its words.
fn check_joinable(state: &State, source: InodeId, target: InodeId) -> Result<()> {
    let tree = state.tree();
    let file = tree.file(source)?;
    let paths = || (tree.path(source), tree.path(target));
    if source == target {
        let (source, target) = paths();
        fail!(
            InvalidInput,
            "concat: the src file {source} is the same with the target file {target}"
        );
    }
    if tree.parent(source) != tree.parent(target) {
        let (source, target) = paths();
        fail!(
            InvalidInput,
            "Source file {source} is not in the same directory with the target {target}"
        );
    }
    if state.is_captured(source) {
        fail!(
            Snapshot,
            "Concat: the source file {} is in snapshot",
            tree.path(source)
        );
    }
    if file.blocks.is_empty() {
        fail!(
            InvalidInput,
            "concat: source file {} is empty",
            tree.path(source)
        );
    }
    if file.block_size() > tree.file(target)?.block_size() {
        let (source, target) = paths();
        fail!(
            InvalidInput,
            "concat: source file {source} has a larger block size than {target}"
        );
    }
    Ok(())
}

pub fn set_attributes(
    leader: &mut Leader,
    user: &User,
    request: fs::SetAttributesRequest,
) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        let access = tx.access(user);
        let inode = find(access, &request.path)?;
        let attributes = Attributes {
            mode: request.mode.map(check_mode).transpose()?,
            ownership: new_ownership(access, inode, &request)?,
            modified_ms: request.modified_ms,
            accessed_ms: request.accessed_ms,
            replication: request.replication.map(check_replication).transpose()?,
        };
        if attributes.mode.is_some() || attributes.ownership.is_some() {
            access.check_owner(inode)?;
        } else {
            access.check(inode, WRITE)?;
        }
        if let Some(replication) = attributes.replication {
            check_room(
                tx.state(),
                inode,
                growth_at(tx.state(), inode, replication)?,
            )?;
        }
        tx.commit(Edit::SetAttributes { inode, attributes });
        Ok(())
    })
}

fn new_ownership(
    access: Access,
    inode: InodeId,
    request: &fs::SetAttributesRequest,
) -> Result<Option<Ownership>> {
    if request.owner.is_none() && request.group.is_none() {
        return Ok(None);
    }
    let tree = access.tree();
    let old = tree.ownership(tree.get(inode)?);
    let owner = request.owner.as_deref().unwrap_or(&old.owner);
    let group = request.group.as_deref().unwrap_or(&old.group);
    check_name("user", owner)?;
    check_name("group", group)?;
    if owner != old.owner {
        access.check_superuser()?;
    }
    let user = access.user();
    if group != old.group && !user.is_in(group) && !access.is_exempt() {
        fail!(
            PermissionDenied,
            "Permission denied: user={} does not belong to {group}",
            user.name
        );
    }
    Ok(Some(Ownership {
        owner: owner.into(),
        group: group.into(),
    }))
}
