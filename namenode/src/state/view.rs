//! Reading an inode, whether it is in the present tree or in a snapshot.
//!
//! What is in a snapshot has an id of its own, made of the snapshot's number and the inode's slot.
//! So whatever names a file by its id, as a reader does to find its blocks again, works there too.
//! A snapshottable folder's `.snapshot` has such an id with the number 0.

use std::ops::Bound::{Excluded, Unbounded};

use sengi_base::Result;
use sengi_proto::fs::Block;
use sengi_proto::snapshots::DOT_SNAPSHOT;
use sengi_proto::{InodeId, Stamp};

use super::acl::Acl;
use super::history::{Key, SnapshotCopy};
use super::namespace::Namespace;
use super::side_tables::Xattrs;
use super::snapshots::{Snapshot, SnapshotId};
use super::tree::{Inode, Ownership, no_inode, slot_of};

/// No slot has this bit.
const IN_SNAPSHOT: u32 = 1 << 31;

pub fn id_in(snapshot: SnapshotId, slot: u32) -> InodeId {
    InodeId(u64::from(snapshot.0) << 32 | u64::from(IN_SNAPSHOT | slot))
}

pub fn is_in_snapshot(id: InodeId) -> bool {
    slot_of(id) & IN_SNAPSHOT != 0
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Present,
    /// The folder that lists a root's snapshots. It has the root's attributes.
    DotSnapshot,
    In(SnapshotId, &'a Snapshot),
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    namespace: &'a Namespace,
    pub id: InodeId,
    /// The id that the inode has, or had, in the present tree.
    pub original: InodeId,
    pub inode: &'a Inode,
    place: Place<'a>,
    /// Without one, the inode has not changed.
    copy: Option<&'a SnapshotCopy>,
}

impl<'a> View<'a> {
    /// An id that comes from a client has to be checked with [`Self::is_attached`] too.
    pub(super) fn of(namespace: &'a Namespace, id: InodeId) -> Result<Self> {
        if is_in_snapshot(id) {
            return Self::in_snapshot(namespace, id).ok_or_else(|| no_inode(id));
        }
        Ok(Self {
            namespace,
            id,
            original: id,
            inode: namespace.tree().get(id)?,
            place: Place::Present,
            copy: None,
        })
    }

    fn in_snapshot(namespace: &'a Namespace, id: InodeId) -> Option<Self> {
        let slot = slot_of(id) & !IN_SNAPSHOT;
        let number = SnapshotId((id.0 >> 32) as u32);
        let mut place = Place::DotSnapshot;
        if number != SnapshotId::BEFORE_ALL {
            let snapshot = namespace.snapshots().get(number)?;
            place = Place::In(number, snapshot);
            let key = Key {
                slot,
                root: snapshot.folder,
                snapshot: number,
            };
            if let Some((_, entry)) = namespace.history().entry_for(key) {
                let copy = entry.copy()?;
                return Some(Self {
                    namespace,
                    id,
                    original: copy.id,
                    inode: &copy.inode,
                    place,
                    copy: Some(copy),
                });
            }
        }
        let present = Self::of(namespace, namespace.tree().in_slot(slot)?).ok()?;
        Some(Self {
            id,
            place,
            ..present
        })
    }

    /// Whether a path leads to it.
    pub fn is_attached(self) -> bool {
        let namespace = self.namespace;
        match self.place {
            Place::Present => namespace.tree().is_attached(self.id),
            Place::DotSnapshot => namespace.snapshots().folder(self.original).is_some(),
            Place::In(number, snapshot) => {
                let key = Key::new(self.original, snapshot.folder, number);
                let history = namespace.history();
                let after = number.previous();
                let found = history.latest_with(
                    namespace.tree(),
                    namespace.snapshots(),
                    self.original,
                    after,
                    key,
                );
                found.is_some()
            }
        }
    }

    /// The snapshot of which this is the top folder.
    fn top_of(self) -> Option<&'a Snapshot> {
        match self.place {
            Place::In(_, snapshot) if snapshot.folder == self.original => Some(snapshot),
            _ => None,
        }
    }

    pub fn name(self) -> &'a str {
        match (self.place, self.top_of()) {
            (Place::DotSnapshot, _) => DOT_SNAPSHOT,
            (_, Some(snapshot)) => &snapshot.name,
            (_, None) => &self.inode.name,
        }
    }

    pub fn modified_ms(self) -> u64 {
        self.top_of()
            .map_or(self.inode.modified_ms, |snapshot| snapshot.time_ms)
    }

    pub fn ownership(self) -> &'a Ownership {
        self.namespace.tree().ownership(self.inode)
    }

    pub fn acl(self) -> Option<&'a Acl> {
        match self.copy {
            Some(copy) => copy.acl.as_deref(),
            None => Some(self.namespace.side_tables().acl(self.original)?),
        }
    }

    pub fn xattrs(self) -> Option<&'a Xattrs> {
        match self.copy {
            Some(copy) => copy.xattrs.as_ref(),
            None => self.namespace.side_tables().xattrs(self.original),
        }
    }

    pub fn is_folder(self) -> bool {
        self.inode.file().is_none()
    }

    pub fn is_snapshottable(self) -> bool {
        self.namespace.snapshots().folder(self.id).is_some()
    }

    /// With the lengths that they have here. A snapshot has no empty block.
    pub fn blocks(self) -> impl Iterator<Item = Block> {
        let ids = self.inode.file().map_or(&[][..], |file| &file.blocks);
        let blocks = ids.iter().enumerate().map(move |(index, &id)| {
            let lost = Block {
                id,
                stamp: Stamp(0),
                length: 0,
            };
            let mut block = self.namespace.block(id).unwrap_or(lost);
            if let Some(copy) = self.copy {
                block.length = copy.lengths[index];
            }
            block
        });
        blocks.filter(move |block| block.length > 0 || !is_in_snapshot(self.id))
    }

    pub fn length(self) -> u64 {
        self.blocks().map(|block| block.length).sum()
    }

    pub fn parent(self) -> Option<Self> {
        let tree = self.namespace.tree();
        let id = match self.place {
            Place::Present => tree.parent(self.id)?,
            Place::DotSnapshot => self.original,
            Place::In(..) if self.top_of().is_some() => {
                id_in(SnapshotId::BEFORE_ALL, slot_of(self.original))
            }
            Place::In(number, _) => match self.copy {
                Some(copy) => id_in(number, slot_of(copy.parent)),
                None => id_in(number, slot_of(tree.parent(self.original)?)),
            },
        };
        Self::of(self.namespace, id).ok()
    }

    /// The inode itself, then each folder above it.
    pub fn ancestry(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |view| view.parent())
    }

    pub fn path(self) -> String {
        let mut names: Vec<&str> = self.ancestry().map(Self::name).collect();
        names.reverse();
        if names.len() <= 1 {
            "/".to_owned()
        } else {
            names.join("/")
        }
    }

    pub fn child_count(self) -> usize {
        match (self.place, self.copy) {
            (Place::DotSnapshot, _) => {
                let folder = self.namespace.snapshots().folder(self.original);
                folder.map_or(0, |folder| folder.ids.len())
            }
            (_, Some(copy)) => copy.child_count as usize,
            (_, None) => self.inode.child_count(),
        }
    }

    pub fn child(self, name: &str) -> Option<Self> {
        let namespace = self.namespace;
        let own_slot = slot_of(self.original);
        let id = match self.place {
            Place::Present if name == DOT_SNAPSHOT && self.is_snapshottable() => {
                id_in(SnapshotId::BEFORE_ALL, own_slot)
            }
            Place::Present => namespace.tree().child(self.id, name)?,
            Place::DotSnapshot => {
                let folder = namespace.snapshots().folder(self.original)?;
                id_in(*folder.by_name.get(name)?, own_slot)
            }
            Place::In(number, &Snapshot { folder: root, .. }) => {
                let history = namespace.history();
                let slot = match namespace.tree().child(self.original, name) {
                    Some(id) if history.entry_for(Key::new(id, root, number)).is_none() => {
                        slot_of(id)
                    }
                    _ => history.copy_named(root, number, self.original, name)?,
                };
                id_in(number, slot)
            }
        };
        Self::of(namespace, id).ok()
    }

    /// The names after this one that a folder may have, in order, each with its entry. In a snapshot,
    /// any number of them may be from other times and have none, so callers have to count those too.
    pub fn entries_after(
        self,
        after: &'a str,
    ) -> Box<dyn Iterator<Item = (&'a str, Option<Self>)> + 'a> {
        let namespace = self.namespace;
        let (present, _) = namespace.tree().entries_after(self.original, after);
        let present = present.filter_map(move |id| Self::of(namespace, id).ok());
        let with_entry = move |name| (name, self.child(name));
        match self.place {
            Place::Present => Box::new(present.map(|view| (view.name(), Some(view)))),
            Place::DotSnapshot => {
                let folder = namespace.snapshots().folder(self.original).into_iter();
                let later = folder
                    .flat_map(move |it| it.by_name.range::<str, _>((Excluded(after), Unbounded)));
                Box::new(later.map(move |(name, _)| with_entry(name.as_str())))
            }
            Place::In(_, snapshot) => {
                let mut present = present.map(Self::name).peekable();
                let mut passed = after;
                Box::new(std::iter::from_fn(move || {
                    let of_copy =
                        namespace
                            .history()
                            .next_name(snapshot.folder, self.original, passed);
                    passed = of_copy.into_iter().chain(present.peek().copied()).min()?;
                    present.next_if_eq(&passed);
                    Some(with_entry(passed))
                }))
            }
        }
    }
}
