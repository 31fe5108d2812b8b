//! The directory tree: inodes in a slab, linked by slot.
//!
//! A large subtree is deleted in two steps. It is detached, which takes it out of every caller's
//! sight at once, and is then reclaimed a slice at a time. Like the root, the top of a detached
//! subtree is its own parent.

use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::HashMap;
use sengi_base::{Error, Result, error, fail};
use sengi_proto::{BlockId, InodeId};
use serde::{Deserialize, Serialize};

use super::children::Children;
use super::reach::Reach;
use super::usage::Usage;

/// An inode's id is its slot, under a count of that slot's uses.
pub const ROOT: InodeId = InodeId(1 << 32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ownership {
    pub owner: CompactString,
    pub group: CompactString,
}

/// Stands for an [`Ownership`], of which there are few.
#[derive(Clone, Copy, PartialEq)]
pub struct OwnershipId(u32);

pub struct File {
    pub blocks: Box<[BlockId]>,
    /// In chunks of 512 bytes.
    pub block_chunks: u32,
    pub replication: u16,
}

impl File {
    pub fn block_size(&self) -> u64 {
        u64::from(self.block_chunks) * sengi_proto::CHUNK_SIZE as u64
    }
}

pub enum Kind {
    File(File),
    Directory(Box<Children>),
}

pub struct Inode {
    pub name: CompactString,
    pub kind: Kind,
    pub modified_ms: u64,
    pub accessed_ms: u64,
    pub ownership: OwnershipId,
    pub mode: u16,
}

impl Inode {
    pub fn file(&self) -> Option<&File> {
        match &self.kind {
            Kind::File(file) => Some(file),
            Kind::Directory(_) => None,
        }
    }

    pub fn children(&self) -> Option<&Children> {
        match &self.kind {
            Kind::File(_) => None,
            Kind::Directory(children) => Some(children),
        }
    }

    fn reach(&self) -> Reach {
        self.children()
            .map_or(Reach::default(), |children| children.reach)
    }

    pub fn block_count(&self) -> usize {
        self.file().map_or(0, |file| file.blocks.len())
    }

    pub fn child_count(&self) -> usize {
        self.children().map_or(0, Children::len)
    }
}

#[derive(Default)]
struct Slot {
    generation: u32,
    parent: u32,
    inode: Option<Inode>,
}

#[derive(Default)]
pub struct Tree {
    slots: Vec<Slot>,
    /// Ordered, so that the next id depends on the tree alone and a replay gives the same ids.
    vacant: BTreeSet<u32>,
    /// The tops of the subtrees that wait to be reclaimed.
    detached: BTreeSet<u32>,
    ownerships: Vec<Ownership>,
    ownership_ids: HashMap<Ownership, OwnershipId>,
}

pub fn slot_of(id: InodeId) -> u32 {
    id.0 as u32
}

impl Tree {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn get(&self, id: InodeId) -> Result<&Inode> {
        let slot = self
            .slots
            .get(slot_of(id) as usize)
            .filter(|slot| u64::from(slot.generation) == id.0 >> 32);
        slot.and_then(|slot| slot.inode.as_ref())
            .ok_or_else(|| no_inode(id))
    }

    pub fn get_mut(&mut self, id: InodeId) -> Result<&mut Inode> {
        let slot = self
            .slots
            .get_mut(slot_of(id) as usize)
            .filter(|slot| u64::from(slot.generation) == id.0 >> 32);
        slot.and_then(|slot| slot.inode.as_mut())
            .ok_or_else(|| no_inode(id))
    }

    pub fn file(&self, id: InodeId) -> Result<&File> {
        self.get(id)?
            .file()
            .ok_or_else(|| error!(IsADirectory, "{}: Is a directory", self.path(id)))
    }

    pub fn is_folder(&self, id: InodeId) -> bool {
        self.get(id).is_ok_and(|inode| inode.children().is_some())
    }

    pub fn file_mut(&mut self, id: InodeId) -> Result<&mut File> {
        match &mut self.get_mut(id)?.kind {
            Kind::File(file) => Ok(file),
            Kind::Directory(_) => fail!(IsADirectory, "inode {id} is a directory"),
        }
    }

    fn id_at(&self, slot: u32) -> InodeId {
        InodeId(u64::from(self.slots[slot as usize].generation) << 32 | u64::from(slot))
    }

    pub fn in_slot(&self, slot: u32) -> Option<InodeId> {
        self.slots.get(slot as usize)?.inode.as_ref()?;
        Some(self.id_at(slot))
    }

    fn name_at(&self, slot: u32) -> &str {
        self.slots[slot as usize]
            .inode
            .as_ref()
            .map_or("", |inode| &inode.name)
    }

    pub fn parent(&self, id: InodeId) -> Option<InodeId> {
        self.get(id).ok()?;
        let parent = self.slots[slot_of(id) as usize].parent;
        if parent == slot_of(id) {
            None
        } else {
            Some(self.id_at(parent))
        }
    }

    /// Whether the inode exists, and not merely waits to be reclaimed.
    pub fn is_attached(&self, id: InodeId) -> bool {
        self.get(id).is_ok() && (self.detached.is_empty() || self.ancestry(id).last() == Some(ROOT))
    }

    pub fn detached(&self) -> impl Iterator<Item = InodeId> {
        self.detached.iter().map(|&slot| self.id_at(slot))
    }

    /// The inode itself, then each folder above it.
    pub fn ancestry(&self, id: InodeId) -> impl Iterator<Item = InodeId> {
        std::iter::successors(Some(id), |&id| self.parent(id))
    }

    /// Whether the inode is `top`, or lies below it.
    pub fn is_within(&self, id: InodeId, top: InodeId) -> bool {
        self.ancestry(id).any(|above| above == top)
    }

    /// Adds to the usage of a folder, and of each above it.
    pub fn charge(&mut self, folder: InodeId, usage: Usage) {
        if self.get(folder).is_err() {
            return;
        }
        let mut index = slot_of(folder);
        loop {
            if let Kind::Directory(children) = self.kind_at(index) {
                children.usage = children.usage + usage;
            }
            let parent = self.slots[index as usize].parent;
            if parent == index {
                return;
            }
            index = parent;
        }
    }

    pub fn path(&self, id: InodeId) -> String {
        let mut names: Vec<&str> = self
            .ancestry(id)
            .filter_map(|id| Some(self.get(id).ok()?.name.as_str()))
            .collect();
        names.reverse();
        if names.len() <= 1 {
            "/".to_owned()
        } else {
            names.join("/")
        }
    }

    pub fn child(&self, folder: InodeId, name: &str) -> Option<InodeId> {
        let children = self.get(folder).ok()?.children()?;
        let position = children.search(name, |slot| self.name_at(slot)).ok()?;
        Some(self.id_at(children.at(position)))
    }

    /// A folder's entries in name order. A file has none.
    pub fn entries(&self, folder: InodeId) -> impl Iterator<Item = (InodeId, &Inode)> {
        let slots = self
            .get(folder)
            .ok()
            .and_then(Inode::children)
            .into_iter()
            .flat_map(Children::iter);
        slots.filter_map(|slot| Some((self.id_at(slot), self.slots[slot as usize].inode.as_ref()?)))
    }

    /// A folder's entries whose names sort after `name`, and how many they are.
    pub fn entries_after<'a>(
        &'a self,
        folder: InodeId,
        name: &'a str,
    ) -> (impl Iterator<Item = InodeId>, usize) {
        let children = self.get(folder).ok().and_then(Inode::children);
        let found = children.map(|children| children.after(name, |slot| self.name_at(slot)));
        let (slots, count) = found.unzip();
        let ids = slots.into_iter().flatten().map(|slot| self.id_at(slot));
        (ids, count.unwrap_or(0))
    }

    pub fn last_entry(&self, folder: InodeId) -> Option<InodeId> {
        Some(self.id_at(self.get(folder).ok()?.children()?.last()?))
    }

    /// A subtree, each folder before its entries and those in name order.
    pub fn walk(&self, top: InodeId) -> impl Iterator<Item = (InodeId, &Inode)> {
        let mut pending = Vec::new();
        if self.get(top).is_ok() {
            pending.push(slot_of(top));
        }
        std::iter::from_fn(move || {
            let slot = pending.pop()?;
            let inode = self.slots[slot as usize].inode.as_ref()?;
            if let Some(children) = inode.children() {
                pending.extend(children.iter().rev());
            }
            Some((self.id_at(slot), inode))
        })
    }

    /// Every inode, detached ones too, each folder before its entries.
    pub fn inodes(&self) -> impl Iterator<Item = (InodeId, &Inode)> {
        let tops = std::iter::once(ROOT).chain(self.detached());
        tops.flat_map(|top| self.walk(top))
    }

    pub fn check_invariants(&self) {
        assert_eq!(
            self.inodes().count(),
            self.len(),
            "inodes in reach and in slots"
        );
        for (id, inode) in self.inodes() {
            let mut previous = "";
            for (entry_id, entry) in self.entries(id) {
                assert_eq!(
                    self.parent(entry_id),
                    Some(id),
                    "the parent of inode {entry_id}"
                );
                assert!(
                    previous < entry.name.as_str(),
                    "inode {entry_id} is out of order"
                );
                let reach = entry.reach().with(&entry.name);
                assert!(
                    reach.is_within(inode.reach()),
                    "inode {id} understates its reach"
                );
                previous = &entry.name;
            }
        }
    }

    pub fn ownership(&self, inode: &Inode) -> &Ownership {
        &self.ownerships[inode.ownership.0 as usize]
    }

    pub fn intern(&mut self, ownership: &Ownership) -> OwnershipId {
        if let Some(&id) = self.ownership_ids.get(ownership) {
            return id;
        }
        let id = OwnershipId(self.ownerships.len() as u32);
        self.ownerships.push(ownership.clone());
        self.ownership_ids.insert(ownership.clone(), id);
        id
    }

    /// The id that the next inode gets.
    pub fn next_id(&self) -> InodeId {
        match self.vacant.first() {
            Some(&slot) => InodeId(self.id_at(slot).0.wrapping_add(1 << 32)),
            None => InodeId(1 << 32 | self.slots.len() as u64),
        }
    }

    /// The last ids of the slots that are now empty.
    pub fn retired_ids(&self) -> impl Iterator<Item = InodeId> {
        self.vacant.iter().map(|&slot| self.id_at(slot))
    }

    fn claim(&mut self, id: InodeId) -> Result<&mut Slot> {
        let index = slot_of(id) as usize;
        self.slots
            .resize_with(self.slots.len().max(index + 1), Slot::default);
        if self.slots[index].inode.is_some() {
            fail!(Damaged, "inode {id} is given twice");
        }
        self.slots[index].generation = (id.0 >> 32) as u32;
        Ok(&mut self.slots[index])
    }

    /// Records that an id has been used.
    pub fn retire(&mut self, id: InodeId) -> Result<()> {
        self.claim(id)?;
        self.vacant.insert(slot_of(id));
        Ok(())
    }

    /// Adds an inode. One that is its own parent is the root, or detached.
    pub fn insert(&mut self, id: InodeId, parent: InodeId, inode: Inode) -> Result<()> {
        let slot = self.claim(id)?;
        slot.inode = Some(inode);
        slot.parent = slot_of(id);
        self.vacant.remove(&slot_of(id));
        if id == ROOT {
            return Ok(());
        }
        if id == parent {
            self.detached.insert(slot_of(id));
            return Ok(());
        }
        self.link(id, parent)
    }

    fn link(&mut self, id: InodeId, parent: InodeId) -> Result<()> {
        let name = &self.get(id)?.name;
        let search = self
            .get(parent)?
            .children()
            .map(|children| children.search(name, |slot| self.name_at(slot)));
        let (Some(Err(position)), Kind::Directory(children)) =
            (search, &mut self.get_mut(parent)?.kind)
        else {
            fail!(Damaged, "inode {parent} cannot take inode {id}");
        };
        children.insert(position, slot_of(id));
        self.slots[slot_of(id) as usize].parent = slot_of(parent);
        self.extend_reach_above(id)
    }

    fn extend_reach_above(&mut self, mut id: InodeId) -> Result<()> {
        while let Some(parent) = self.parent(id) {
            let inode = self.get(id)?;
            let reach = inode.reach().with(&inode.name);
            match self.kind_at(slot_of(parent)) {
                Kind::Directory(children) if !reach.is_within(children.reach) => {
                    children.reach = children.reach.max(reach)
                }
                _ => break,
            }
            id = parent;
        }
        Ok(())
    }

    /// Whether every path below an inode stays within a limit. It looks only into folders that have
    /// at some time gone further, and takes their word for it once it has looked at `budget`
    /// entries.
    pub fn stays_within(&self, top: InodeId, limit: Reach, mut budget: usize) -> bool {
        let mut pending = vec![(top, Reach::default())];
        while let Some((id, above)) = pending.pop() {
            let below = self.get(id).map_or(Reach::default(), Inode::reach);
            let furthest = Reach {
                levels: above.levels.saturating_add(below.levels),
                bytes: above.bytes.saturating_add(below.bytes),
            };
            if furthest.is_within(limit) {
                continue;
            }
            if !above.is_within(limit) {
                return false;
            }
            for (entry_id, entry) in self.entries(id) {
                if budget == 0 {
                    return false;
                }
                budget -= 1;
                pending.push((entry_id, above.with(&entry.name)));
            }
        }
        true
    }

    fn unlink(&mut self, id: InodeId) -> Result<()> {
        let name = &self.get(id)?.name;
        let parent = self.parent(id).unwrap_or(ROOT);
        let search = self
            .get(parent)?
            .children()
            .map(|children| children.search(name, |slot| self.name_at(slot)));
        let (Some(Ok(position)), Kind::Directory(children)) =
            (search, &mut self.get_mut(parent)?.kind)
        else {
            fail!(Damaged, "inode {parent} does not hold inode {id}");
        };
        children.remove(position);
        Ok(())
    }

    pub fn rename(&mut self, id: InodeId, parent: InodeId, name: CompactString) -> Result<()> {
        if self.is_folder(id) && self.is_within(parent, id) {
            fail!(Damaged, "inode {id} cannot move into itself");
        }
        self.unlink(id)?;
        self.get_mut(id)?.name = name;
        self.link(id, parent)
    }

    pub fn detach(&mut self, top: InodeId) -> Result<()> {
        self.unlink(top)?;
        self.slots[slot_of(top) as usize].parent = slot_of(top);
        self.detached.insert(slot_of(top));
        Ok(())
    }

    /// Frees an inode without entries that is detached, or is the last entry of a folder that is.
    pub fn free(&mut self, id: InodeId) {
        let slot = slot_of(id);
        match self.parent(id) {
            Some(parent) => {
                if let Kind::Directory(children) = self.kind_at(slot_of(parent)) {
                    debug_assert_eq!(children.last(), Some(slot));
                    children.remove_last();
                }
            }
            None => drop(self.detached.remove(&slot)),
        }
        self.slots[slot as usize].inode = None;
        self.vacant.insert(slot);
    }

    fn kind_at(&mut self, slot: u32) -> &mut Kind {
        &mut self.slots[slot as usize]
            .inode
            .as_mut()
            .expect("a slot that is linked to holds an inode")
            .kind
    }
}

pub fn no_inode(id: InodeId) -> Error {
    error!(NotFound, "inode {id}: No such file or directory")
}
