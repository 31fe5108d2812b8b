//! The difference between two snapshots of a folder, or between one and the present.
//!
//! Whatever differs has an entry in the history between the two, so the work grows with the changes
//! and not with the tree. The report is HDFS's:
//!
//! | Label | Stands for                                                               |
//! |-------|--------------------------------------------------------------------------|
//! | `M`   | A file or folder that has changed. For a folder, its entries count       |
//! | `+`   | The top of what is new, or has been moved in from outside                |
//! | `-`   | The top of what is gone, or has been moved out                           |
//! | `R`   | What has been moved within the folder, and where to                      |
//!
//! Paths are those of the earlier of the two, except where an `R` leads. Shallower folders come first,
//! each as its own `M`, then its `+`, and then its `-` and `R`.

use std::collections::BTreeMap;

use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::snapshots::{self as wire, CREATED, DELETED, MODIFIED, RENAMED};

use super::snapshots::{find_snapshottable, named};
use crate::leader::Leader;
use crate::permissions::{Access, EXECUTE, READ, User};
use crate::slices::SLICE;
use crate::state::{Key, Map, SnapshotId, State, View, id_in, slot_of};

const ENTRY_LIMIT: usize = 500_000;
const BYTE_LIMIT: usize = 128 << 20;

/// An entry's place in the report.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    depth: usize,
    /// Of the inode that is modified, or of the folder whose entry this is. It has NULs for slashes,
    /// so that it sorts name by name.
    path: String,
    part: Part,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Itself,
    Gained(String),
    Lost(String),
}

/// How far a diff has come.
#[derive(Default)]
pub struct Diffing {
    span: Option<Span>,
    /// The key that was looked at last. They are gone through backwards, since a sweep moves keys that way.
    passed: Option<Key>,
    /// With where the entry has been moved to, if it has.
    entries: BTreeMap<Place, Option<String>>,
    bytes: usize,
    reported: Vec<wire::DiffEntry>,
    is_followed: Map<InodeId, bool>,
}

#[derive(Clone, Copy)]
struct Span {
    root: InodeId,
    earlier: SnapshotId,
    later: SnapshotId,
    is_backwards: bool,
}

impl Span {
    fn of(access: Access, state: &State, request: &wire::DiffRequest) -> Result<Self> {
        let root = find_snapshottable(access, &request.folder)?;
        access.check(root, READ | EXECUTE)?;
        let find = |name: &str| match named(state, root, name) {
            Some(id) => Ok(id),
            None if name.is_empty() => Ok(SnapshotId::AFTER_ALL),
            None => fail!(
                Snapshot,
                "Cannot find the snapshot of directory {} with name {name}",
                request.folder
            ),
        };
        let from = find(&request.from)?;
        let to = find(&request.to)?;
        Ok(Self {
            root,
            earlier: from.min(to),
            later: from.max(to),
            is_backwards: from > to,
        })
    }

    /// What the root has in a slot at one of the two times.
    fn view(self, state: &State, when: SnapshotId, slot: u32) -> Option<View<'_>> {
        if when != SnapshotId::AFTER_ALL {
            return state
                .view(id_in(when, slot))
                .ok()
                .filter(|view| view.is_attached());
        }
        let id = state.tree().in_slot(slot)?;
        state
            .view(id)
            .ok()
            .filter(|_| state.tree().is_within(id, self.root))
    }

    /// The same inode at one of the two times.
    fn twin<'a>(self, state: &'a State, view: View, when: SnapshotId) -> Option<View<'a>> {
        let twin = self.view(state, when, slot_of(view.original))?;
        (twin.original == view.original).then_some(twin)
    }

    /// The names from the root down. The user learns them, and so must be able to list each folder.
    fn names<'a>(self, access: Access, view: View<'a>) -> Result<Vec<&'a str>> {
        let mut names = Vec::new();
        for above in view.ancestry() {
            if above.id != view.id {
                access.check(above.id, READ | EXECUTE)?;
            }
            if above.original == self.root {
                break;
            }
            names.push(above.name());
        }
        names.reverse();
        Ok(names)
    }
}

pub fn diff(
    leader: &Leader,
    user: &User,
    request: &wire::DiffRequest,
    progress: &mut Diffing,
) -> Result<Option<wire::DiffReply>> {
    let state = leader.state();
    let access = leader.access(user);
    let span = match progress.span {
        Some(span) => span,
        None => *progress.span.insert(Span::of(access, state, request)?),
    };
    for id in [span.earlier, span.later] {
        if id != SnapshotId::AFTER_ALL && state.snapshots().get(id).is_none() {
            fail!(
                Snapshot,
                "a snapshot of {} has been deleted during the diff",
                request.folder
            );
        }
    }
    let end = progress.passed.unwrap_or(Key {
        slot: 0,
        root: span.root,
        snapshot: span.later,
    });
    let mut spent = 0;
    for key in state.history().keys_before(span.earlier, end) {
        if spent >= SLICE {
            return Ok(None);
        }
        progress.passed = Some(key);
        let before = span.view(state, span.earlier, key.slot);
        let after = span.view(state, span.later, key.slot);
        progress.compare(access, state, span, before, after)?;
        spent += 1 + before.or(after).map_or(0, |view| {
            view.ancestry().count() + view.inode.block_count() / 100
        });
        if progress.entries.len() > ENTRY_LIMIT || progress.bytes > BYTE_LIMIT {
            fail!(
                InvalidInput,
                "a diff has at most {ENTRY_LIMIT} entries, and {BYTE_LIMIT} bytes of paths"
            );
        }
    }
    while let Some((place, moved_to)) = progress.entries.pop_first() {
        progress.reported.push(report(span, place, moved_to));
        if progress.reported.len().is_multiple_of(SLICE) {
            // Changes that come in now are too late for this report.
            progress.passed = Some(Key {
                snapshot: SnapshotId::BEFORE_ALL,
                ..end
            });
            return Ok(None);
        }
    }
    let report = wire::DiffReport {
        folder: request.folder.clone(),
        from: request.from.clone(),
        to: request.to.clone(),
        entries: std::mem::take(&mut progress.reported),
    };
    Ok(Some(wire::DiffReply { report }))
}

impl Diffing {
    /// Takes what a slot holds at the two times, which need not be the same inode.
    fn compare(
        &mut self,
        access: Access,
        state: &State,
        span: Span,
        before: Option<View>,
        after: Option<View>,
    ) -> Result<()> {
        if let (Some(before), Some(after)) = (before, after)
            && before.original == after.original
            && self.is_followed(state, span, before)
        {
            if !is_alike(before, after) {
                self.add(&span.names(access, before)?, Part::Itself, None);
            }
            let parent = |view: View| view.parent().map(|parent| parent.original);
            if before.original != span.root
                && (parent(before), before.name()) != (parent(after), after.name())
            {
                let new_path = span.names(access, after)?.join("/");
                self.add_entry(access, state, span, before, Part::Lost, Some(new_path))?;
            }
            return Ok(());
        }
        if let Some(before) = before {
            self.add_entry(access, state, span, before, Part::Lost, None)?;
        }
        if let Some(after) = after {
            self.add_entry(access, state, span, after, Part::Gained, None)?;
        }
        Ok(())
    }

    /// Whether an inode of the earlier time is still there at the later, as are all the folders that it
    /// was in. As in HDFS, what has been moved out of a folder that is gone counts as new.
    fn is_followed(&mut self, state: &State, span: Span, before: View) -> bool {
        let mut unknown = Vec::new();
        let mut is_followed = true;
        for view in before
            .ancestry()
            .take_while(|view| view.original != span.root)
        {
            if let Some(&known) = self.is_followed.get(&view.id) {
                is_followed = known;
                break;
            }
            unknown.push(view);
        }
        for view in unknown.into_iter().rev() {
            is_followed = is_followed && span.twin(state, view, span.later).is_some();
            if view.is_folder() {
                self.is_followed.insert(view.id, is_followed);
            }
        }
        is_followed
    }

    /// Reports an entry that its folder has gained or lost, unless that folder is itself new or gone.
    fn add_entry(
        &mut self,
        access: Access,
        state: &State,
        span: Span,
        entry: View,
        part: fn(String) -> Part,
        moved_to: Option<String>,
    ) -> Result<()> {
        if let Some(parent) = entry.parent()
            && let Some(folder) = span.twin(state, parent, span.earlier)
            && self.is_followed(state, span, folder)
        {
            access.check(parent.id, READ | EXECUTE)?;
            let names = span.names(access, folder)?;
            self.add(&names, Part::Itself, None);
            self.add(&names, part(entry.name().to_owned()), moved_to);
        }
        Ok(())
    }

    fn add(&mut self, names: &[&str], part: Part, moved_to: Option<String>) {
        let path = names.join("\0");
        let mut bytes = path.len() + moved_to.as_ref().map_or(0, String::len);
        if let Part::Gained(name) | Part::Lost(name) = &part {
            bytes += name.len();
        }
        let depth = names.len();
        let place = Place { depth, path, part };
        if self.entries.insert(place, moved_to).is_none() {
            self.bytes += bytes;
        }
    }
}

fn is_alike(a: View, b: View) -> bool {
    let attributes = |view: View| {
        let inode = view.inode;
        let replication = inode.file().map(|file| file.replication);
        (
            inode.ownership,
            inode.mode,
            inode.modified_ms,
            inode.accessed_ms,
            replication,
            view.child_count(),
        )
    };
    let content = |view: View| -> Vec<_> {
        let blocks = view.blocks().filter(|block| block.length > 0);
        blocks.map(|block| (block.id, block.length)).collect()
    };
    attributes(a) == attributes(b)
        && a.acl() == b.acl()
        && a.xattrs() == b.xattrs()
        && content(a) == content(b)
}

fn report(
    span: Span,
    Place { path, part, .. }: Place,
    moved_to: Option<String>,
) -> wire::DiffEntry {
    let label = match (&part, span.is_backwards) {
        (Part::Itself, _) => MODIFIED,
        _ if moved_to.is_some() => RENAMED,
        (Part::Gained(_), false) | (Part::Lost(_), true) => CREATED,
        (Part::Gained(_), true) | (Part::Lost(_), false) => DELETED,
    };
    let mut path = path.replace('\0', "/");
    if let Part::Gained(name) | Part::Lost(name) = part {
        path = if path.is_empty() {
            name
        } else {
            format!("{path}/{name}")
        };
    }
    let mut entry = wire::DiffEntry {
        path,
        label: label.to_owned(),
        new_path: moved_to,
    };
    if span.is_backwards
        && let Some(new_path) = &mut entry.new_path
    {
        std::mem::swap(&mut entry.path, new_path);
    }
    entry
}
