//! What snapshots hold that the present tree no longer has.
//!
//! Making a snapshot copies nothing. Instead, an inode is copied just before its first change after
//! a snapshot that has it. Each snapshottable folder, or *root*, has a history of such entries for
//! each inode slot. An entry is filed under the *latest* snapshot that it is good for, and serves the
//! earlier ones too, back to the entry before it:
//!
//! ```text
//! the file is:       made       appended to             deleted
//! snapshots:     1          2               3       4              5
//! entries:     absent     copy                    copy
//! ```
//!
//! So to see a slot as a snapshot has it, take the first entry from that snapshot on, or else the
//! present inode. *Absent* marks an inode that came into a folder later. It is needed only at the top
//! of a new or moved subtree: an inode is in a snapshot only if its parents there lead to the root.
//!
//! A copy names its parent, and a folder's copy has no list of entries. Its entries in a snapshot are
//! the present ones that have not changed since, and the copies that name it. A rename is therefore one
//! copy whatever is moved, and a subtree that is moved out of the root stays in its snapshots.
//!
//! Deleting a snapshot only drops its name. Its entries are then *swept* a slice at a time: each is
//! filed under the latest snapshot that still needs it, or dropped.
//!
//! HDFS keeps lists of diffs in the inodes, and reference inodes for renames. This does the same work
//! from outside the tree, which costs plain files no memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use compact_str::CompactString;
use sengi_proto::{BlockId, InodeId};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::acl::Acl;
use super::side_tables::Xattrs;
use super::snapshots::{SnapshotId, Snapshots};
use super::tree::{Inode, Kind, Tree, slot_of};

/// In a copy, stands for bytes that block recovery could not save. No DataNode has it.
const LOST_BLOCK: BlockId = BlockId(0);

/// Where an entry is filed. It is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub slot: u32,
    pub root: InodeId,
    pub snapshot: SnapshotId,
}

impl Key {
    pub fn new(inode: InodeId, root: InodeId, snapshot: SnapshotId) -> Self {
        Self {
            slot: slot_of(inode),
            root,
            snapshot,
        }
    }

    pub fn at(self, snapshot: SnapshotId) -> Self {
        Self { snapshot, ..self }
    }
}

/// An inode as it was.
pub struct SnapshotCopy {
    pub id: InodeId,
    pub parent: InodeId,
    pub inode: Inode,
    /// Of its blocks. An append lengthens a block in place, and leaves these bytes as they are.
    pub lengths: Box<[u64]>,
    pub child_count: u32,
    pub acl: Option<Arc<Acl>>,
    pub xattrs: Option<Xattrs>,
}

impl SnapshotCopy {
    pub fn blocks(&self) -> &[BlockId] {
        self.inode.file().map_or(&[], |file| &file.blocks)
    }

    fn name_key(&self, key: Key) -> NameKey {
        NameKey {
            root: key.root,
            parent: self.parent,
            name: self.inode.name.clone(),
            snapshot: key.snapshot,
            slot: key.slot,
        }
    }
}

pub enum Entry {
    Absent,
    Copy(Box<SnapshotCopy>),
}

impl Entry {
    pub fn copy(&self) -> Option<&SnapshotCopy> {
        match self {
            Self::Absent => None,
            Self::Copy(copy) => Some(copy),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NameKey {
    root: InodeId,
    parent: InodeId,
    name: CompactString,
    snapshot: SnapshotId,
    slot: u32,
}

#[derive(Default)]
pub struct History {
    entries: BTreeMap<Key, Entry>,
    by_snapshot: BTreeSet<(InodeId, SnapshotId, u32)>,
    by_name: BTreeSet<NameKey>,
    /// The copies that have each block, with their replication.
    by_block: BTreeMap<(BlockId, Key), u16>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Entry)> {
        self.entries.iter().map(|(&key, entry)| (key, entry))
    }

    /// What the key's snapshot has in the slot, unless that is the present inode.
    pub fn entry_for(&self, key: Key) -> Option<(SnapshotId, &Entry)> {
        let mut later = self.entries.range(key..=key.at(SnapshotId::AFTER_ALL));
        later.next().map(|(found, entry)| (found.snapshot, entry))
    }

    /// The snapshot of the slot's last entry before the key's.
    pub fn entry_before(&self, key: Key) -> SnapshotId {
        let mut earlier = self.entries.range(key.at(SnapshotId::BEFORE_ALL)..key);
        earlier
            .next_back()
            .map_or(SnapshotId::BEFORE_ALL, |(found, _)| found.snapshot)
    }

    /// The roots in whose history an inode's slot has entries.
    pub fn roots_of(&self, inode: InodeId) -> impl Iterator<Item = InodeId> {
        let mut passed = Key::new(inode, InodeId(0), SnapshotId::AFTER_ALL);
        std::iter::from_fn(move || {
            let (next, _) = self.entries.range((Excluded(passed), Unbounded)).next()?;
            passed.root = next.root;
            (next.slot == passed.slot).then_some(next.root)
        })
    }

    pub fn has_copy(&self, inode: InodeId, root: InodeId) -> bool {
        let first = Key::new(inode, root, SnapshotId::BEFORE_ALL);
        let entries = self.entries.range(first..=first.at(SnapshotId::AFTER_ALL));
        let mut copies = entries.rev().filter_map(|(_, entry)| entry.copy());
        copies.any(|copy| copy.id == inode)
    }

    /// The keys that are filed under a root's snapshots from `first` on and before `end`, the last first.
    pub fn keys_before(&self, first: SnapshotId, end: Key) -> impl Iterator<Item = Key> {
        let root = end.root;
        let range = (root, first.min(end.snapshot), 0)..(root, end.snapshot, end.slot);
        let found = self.by_snapshot.range(range).rev();
        found.map(move |&(_, snapshot, slot)| Key {
            slot,
            root,
            snapshot,
        })
    }

    /// The next name after this one that any copy has in a folder, in whichever snapshot.
    pub fn next_name(&self, root: InodeId, parent: InodeId, after: &str) -> Option<&str> {
        let passed = NameKey {
            root,
            parent,
            name: after.into(),
            snapshot: SnapshotId::AFTER_ALL,
            slot: 0,
        };
        let next = self.by_name.range(passed..).next()?;
        (next.root == root && next.parent == parent).then_some(&next.name)
    }

    /// The slot of the copy that has this name in a snapshot.
    pub fn copy_named(
        &self,
        root: InodeId,
        snapshot: SnapshotId,
        parent: InodeId,
        name: &str,
    ) -> Option<u32> {
        let bound = |snapshot| NameKey {
            root,
            parent,
            name: name.into(),
            snapshot,
            slot: 0,
        };
        for found in self
            .by_name
            .range(bound(snapshot)..bound(SnapshotId::AFTER_ALL))
        {
            let slot = found.slot;
            let filed = self.entry_for(Key {
                slot,
                root,
                snapshot,
            });
            if filed.is_some_and(|(filed, _)| filed == found.snapshot) {
                return Some(slot);
            }
        }
        None
    }

    /// The copies that have a block, with their replication.
    pub fn holders(&self, block: BlockId) -> impl Iterator<Item = (Key, u16)> {
        self.by_block
            .range((block, Key::default())..)
            .take_while(move |((found, _), _)| *found == block)
            .map(|(&(_, key), &replication)| (key, replication))
    }

    /// The most bytes of a block that any copy has.
    pub fn captured_length(&self, block: BlockId) -> u64 {
        let lengths = self
            .holders(block)
            .map(|(key, _)| self.length_in(key, block));
        lengths.max().unwrap_or(0)
    }

    fn length_in(&self, key: Key, block: BlockId) -> u64 {
        let Some(copy) = self.entries[&key].copy() else {
            return 0;
        };
        let index = copy.blocks().iter().rposition(|&id| id == block);
        index.map_or(0, |index| copy.lengths[index])
    }

    /// Each block that any copy has.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        let mut previous = None;
        let blocks = self.by_block.keys().map(|&(block, _)| block);
        blocks.filter(move |&block| previous.replace(block) != Some(block))
    }

    /// The root's latest snapshot that has the inode, of those later than `after` and up to the key's.
    ///
    /// An inode had one parent in each span of snapshots between two of its entries, and is in those
    /// of the span that have that parent. Say a file moved from `a` to `b` after snapshot 2. The
    /// search asks whether any snapshot after 2 has `b`, and only if none does, whether 1 or 2 has `a`.
    pub fn latest_with(
        &self,
        tree: &Tree,
        snapshots: &Snapshots,
        inode: InodeId,
        after: SnapshotId,
        up_to: Key,
    ) -> Option<SnapshotId> {
        let root = up_to.root;
        // Each is an inode that would have to be there, and a span of snapshots. The latest is on top.
        let mut pending: SmallVec<[_; 4]> = smallvec![(inode, after, up_to.snapshot)];
        while let Some((inode, after, up_to)) = pending.pop() {
            let Some(latest) = snapshots.latest(root, after, up_to) else {
                continue;
            };
            if inode == root {
                return Some(latest);
            }
            let key = Key::new(inode, root, latest);
            let unchanged_after = self.entry_before(key).max(after);
            pending.push((inode, after, unchanged_after));
            let parent = match self.entry_for(key) {
                None => tree.parent(inode),
                Some((_, Entry::Copy(copy))) if copy.id == inode => Some(copy.parent),
                Some(_) => None,
            };
            pending.extend(parent.map(|parent| (parent, unchanged_after, latest)));
        }
        None
    }

    /// Where entries for an inode would go: for each root whose snapshots see it as it is now, the
    /// latest of those.
    pub fn keys_for_present(&self, tree: &Tree, snapshots: &Snapshots, inode: InodeId) -> Vec<Key> {
        if snapshots.is_empty() {
            return Vec::new();
        }
        // A subtree that has left a root did so by a change of its top, which has an entry for that.
        let mut roots = SmallVec::<[InodeId; 4]>::new();
        for above in tree.ancestry(inode) {
            roots.extend(self.roots_of(above));
            if snapshots.folder(above).is_some() {
                roots.push(above);
            }
        }
        roots.sort_unstable();
        roots.dedup();

        let mut keys = Vec::new();
        for root in roots {
            let now = Key::new(inode, root, SnapshotId::AFTER_ALL);
            let latest = self.latest_with(tree, snapshots, inode, self.entry_before(now), now);
            keys.extend(latest.map(|snapshot| now.at(snapshot)));
        }
        keys
    }

    pub(super) fn insert(&mut self, key: Key, entry: Entry) {
        self.by_snapshot.insert((key.root, key.snapshot, key.slot));
        if let Some(copy) = entry.copy() {
            self.by_name.insert(copy.name_key(key));
            if let Some(file) = copy.inode.file() {
                for &block in &file.blocks {
                    self.by_block.insert((block, key), file.replication);
                }
            }
        }
        self.entries.insert(key, entry);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        self.by_snapshot.remove(&(key.root, key.snapshot, key.slot));
        if let Some(copy) = entry.copy() {
            self.by_name.remove(&copy.name_key(key));
            for &block in copy.blocks() {
                self.by_block.remove(&(block, key));
            }
        }
        Some(entry)
    }

    /// For a slot that holds no inode now. Its last entries need not say that it held none then.
    pub(super) fn drop_last_absences(&mut self, slot: u32, root: InodeId) {
        let now = Key {
            slot,
            root,
            snapshot: SnapshotId::AFTER_ALL,
        };
        loop {
            let last = now.at(self.entry_before(now));
            if !matches!(self.entries.get(&last), Some(Entry::Absent)) {
                return;
            }
            self.remove(last);
        }
    }

    /// Block recovery has found fewer bytes than were on record. Others may be appended in their
    /// place, so the copies have to let go of them.
    pub(super) fn shorten(&mut self, block: BlockId, length: u64) {
        let mut keys: Vec<Key> = self.holders(block).map(|(key, _)| key).collect();
        keys.retain(|&key| self.length_in(key, block) > length);
        for key in keys {
            let Some(Entry::Copy(mut copy)) = self.remove(key) else {
                continue;
            };
            if let Kind::File(file) = &mut copy.inode.kind {
                let mut parts = Vec::new();
                for (&id, &captured) in file.blocks.iter().zip(&copy.lengths) {
                    let kept = if id == block {
                        captured.min(length)
                    } else {
                        captured
                    };
                    parts.push((id, kept));
                    // Later bytes stay at their offsets, and a read of the gap fails.
                    if Some(&id) != file.blocks.last() {
                        parts.push((LOST_BLOCK, captured - kept));
                    }
                }
                parts.retain(|&(_, length)| length > 0);
                file.blocks = parts.iter().map(|&(id, _)| id).collect();
                copy.lengths = parts.iter().map(|&(_, length)| length).collect();
            }
            self.insert(key, Entry::Copy(copy));
        }
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(
            self.by_snapshot.len(),
            self.entries.len(),
            "entries by snapshot"
        );
        let mut copies = 0;
        for (key, entry) in self.iter() {
            let Some(copy) = entry.copy() else { continue };
            assert_eq!(slot_of(copy.id), key.slot, "the slot of a copy");
            assert_eq!(
                copy.blocks().len(),
                copy.lengths.len(),
                "the lengths of {key:?}"
            );
            assert!(
                self.by_name.contains(&copy.name_key(key)),
                "{key:?} by its name"
            );
            for &block in copy.blocks() {
                assert!(
                    self.by_block.contains_key(&(block, key)),
                    "{key:?} by {block}"
                );
            }
            copies += 1;
        }
        assert_eq!(self.by_name.len(), copies, "copies by name");
        for (block, key) in self.by_block.keys() {
            assert!(self.entries.contains_key(key), "{block} is held by no copy");
        }
    }
}
