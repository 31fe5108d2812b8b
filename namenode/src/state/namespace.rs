//! The files and folders, present and in snapshots, with their blocks.
//!
//! Every change keeps three things in step with the tree:
//!
//! - An inode is *preserved* for the snapshots that have it, before it changes: see [`super::history`].
//! - The folders above it are *charged* with the difference in [usage](super::usage).
//! - A block that leaves its file is *released*. It is deleted unless a snapshot has it, and is then
//!   *retained* until the last of those is swept.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use sengi_base::{Result, error, fail};
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, InodeId, NodeId, Stamp};

use super::acl::Acl;
use super::block_map::BlockMap;
use super::edit::{Attributes, NewInode};
use super::history::{Entry, History, Key, SnapshotCopy};
use super::records::{FileRecord, InodeRecord, OpenFile, Record};
use super::side_tables::{Quota, SideTables};
use super::snapshots::Snapshots;
use super::tree::{File, Inode, Kind, ROOT, Tree, slot_of};
use super::usage::{Retained, Usage};
use super::view::View;

/// The file of a block that only snapshots have.
pub const NO_FILE: InodeId = InodeId(0);

#[derive(Clone, Copy)]
pub struct BlockInfo {
    pub stamp: Stamp,
    pub length: u64,
    pub file: InodeId,
}

/// The blocks that a file or a snapshot has let go of.
#[derive(Default)]
pub struct Released {
    pub deleted: Vec<BlockId>,
    /// Another still has them, and may want fewer replicas.
    pub kept: Vec<BlockId>,
}

#[derive(Default)]
pub struct Namespace {
    tree: Tree,
    blocks: BlockMap<BlockInfo>,
    open: BTreeMap<InodeId, OpenFile>,
    side_tables: SideTables,
    snapshots: Snapshots,
    history: History,
    /// By snapshottable folder.
    retained: BTreeMap<InodeId, Retained>,
}

impl Namespace {
    // Reading.

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn blocks(&self) -> &BlockMap<BlockInfo> {
        &self.blocks
    }

    pub fn open_files(&self) -> &BTreeMap<InodeId, OpenFile> {
        &self.open
    }

    pub fn side_tables(&self) -> &SideTables {
        &self.side_tables
    }

    pub fn snapshots(&self) -> &Snapshots {
        &self.snapshots
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// An inode of the present tree or of a snapshot.
    pub fn view(&self, id: InodeId) -> Result<View<'_>> {
        View::of(self, id)
    }

    pub fn block(&self, id: BlockId) -> Option<Block> {
        self.blocks.get(&id).map(|info| Block {
            id,
            stamp: info.stamp,
            length: info.length,
        })
    }

    /// The block, if it exists and is not under construction.
    pub fn complete_block(&self, id: BlockId) -> Option<Block> {
        let block = self.block(id)?;
        if self.pipeline(id).is_some() {
            return None;
        }
        Some(block)
    }

    /// The block that this one is still being copied from, by a truncation.
    pub fn source_of(&self, block: BlockId) -> Option<Block> {
        let file = self.blocks.get(&block)?.file;
        let source = self.open.get(&file)?.copy_of?;
        self.pipeline(block)?;
        self.block(source)
    }

    /// How many replicas a block should have: the most that its file or any snapshot wants.
    pub fn replication(&self, block: BlockId) -> usize {
        let Some(info) = self.blocks.get(&block) else {
            return 0;
        };
        let own = self.replication_of_file(info);
        let captured = self
            .history
            .holders(block)
            .map(|(_, replication)| replication);
        captured.fold(own, u16::max).into()
    }

    fn replication_of_file(&self, info: &BlockInfo) -> u16 {
        if info.file == NO_FILE {
            return 0;
        }
        let file = self.tree.file(info.file);
        file.map_or(0, |file| file.replication)
    }

    pub fn is_open(&self, file: InodeId) -> bool {
        self.open.contains_key(&file)
    }

    /// The holder of a file's lease, unless it is closed or being recovered.
    pub fn writer(&self, file: InodeId) -> Option<&str> {
        self.open.get(&file)?.holder.as_deref()
    }

    pub fn blocks_of(&self, file: &File) -> impl Iterator<Item = Block> {
        file.blocks.iter().filter_map(|&id| self.block(id))
    }

    pub fn length(&self, file: &File) -> u64 {
        let lengths = self.blocks_of(file).map(|block| block.length);
        lengths.fold(0, u64::saturating_add)
    }

    pub fn last_block(&self, file: InodeId) -> Option<Block> {
        self.block(*self.tree.file(file).ok()?.blocks.last()?)
    }

    /// Where in a file its last block starts.
    pub fn last_start(&self, file: InodeId) -> Result<u64> {
        let details = self.tree.file(file)?;
        if let Some(open) = self.open.get(&file)
            && let Some(start) = open.last_start
        {
            return Ok(start);
        }
        Ok(self.length(details) - self.last_block(file).map_or(0, |last| last.length))
    }

    /// The nodes that a block is being written to, unless it is complete.
    pub fn pipeline(&self, block: BlockId) -> Option<&[NodeId]> {
        let file = self.blocks.get(&block)?.file;
        let pipeline = self.open.get(&file)?.pipeline.as_deref()?;
        if self.last_block(file)?.id != block {
            return None;
        }
        Some(pipeline)
    }

    /// A file's length as quotas count it: a block that is being written may become full.
    pub fn reserved_length(&self, id: InodeId) -> Result<u64> {
        let file = self.tree.file(id)?;
        let Some(open) = self.open.get(&id) else {
            return Ok(self.length(file));
        };
        let last_length = if open.pipeline.is_some() && !open.is_truncating {
            file.block_size()
        } else {
            self.last_block(id).map_or(0, |last| last.length)
        };
        Ok(self.last_start(id)?.saturating_add(last_length))
    }

    /// Of an inode and all below it.
    pub fn usage(&self, id: InodeId) -> Result<Usage> {
        let content = match &self.tree.get(id)?.kind {
            Kind::Directory(children) => children.usage,
            Kind::File(file) => Usage::of_bytes(self.reserved_length(id)?, file.replication),
        };
        Ok(Usage::of_names(1) + content)
    }

    pub fn retained(&self, folder: InodeId) -> Retained {
        self.retained.get(&folder).copied().unwrap_or_default()
    }

    /// Whether a snapshot has the inode, as it is or as it was.
    pub fn is_captured(&self, id: InodeId) -> bool {
        let mut roots = self.history.roots_of(id);
        roots.any(|root| self.history.has_copy(id, root)) || !self.keys_for_present(id).is_empty()
    }

    /// The most bytes of a file's block that a snapshot has.
    pub fn captured_length(&self, file: InodeId, block: Block) -> u64 {
        if self.keys_for_present(file).is_empty() {
            self.history.captured_length(block.id)
        } else {
            block.length
        }
    }

    /// The snapshottable folders at or below an inode.
    pub fn snapshottable_within(&self, top: InodeId) -> Vec<InodeId> {
        if !self.tree.is_folder(top) {
            return Vec::new();
        }
        let folders = self.snapshots.folders().map(|(id, _)| id);
        folders.filter(|&id| self.tree.is_within(id, top)).collect()
    }

    /// The top of a detached subtree that can be reclaimed now.
    pub fn next_to_reclaim(&self) -> Option<InodeId> {
        let mut tops = self.tree.detached();
        tops.find(|&top| self.writer(top).is_some() || !self.needs_recovery(top))
    }

    /// Whether a snapshot has some of the file's block under construction. Without its file, nothing
    /// would ever complete that block, so a deleted file stays until it has been recovered.
    fn needs_recovery(&self, file: InodeId) -> bool {
        let is_unfinished = self
            .open
            .get(&file)
            .is_some_and(|open| open.pipeline.is_some());
        is_unfinished
            && self
                .last_block(file)
                .is_some_and(|last| self.history.holders(last.id).next().is_some())
    }

    fn keys_for_present(&self, id: InodeId) -> Vec<Key> {
        self.history
            .keys_for_present(&self.tree, &self.snapshots, id)
    }

    // Names and attributes.

    pub(super) fn add_inode(&mut self, new: &NewInode, kind: Kind) -> Result<()> {
        if new.id != self.tree.next_id() {
            fail!(Damaged, "inode {} is out of turn", new.id);
        }
        let accessed_ms = if matches!(kind, Kind::File(_)) {
            new.time_ms
        } else {
            0
        };
        let inode = Inode {
            name: new.name.clone(),
            kind,
            modified_ms: new.time_ms,
            accessed_ms,
            ownership: self.tree.intern(&new.ownership),
            mode: new.mode,
        };
        if new.id == ROOT {
            return self.tree.insert(ROOT, ROOT, inode);
        }
        self.touch(new.parent, new.time_ms)?;
        self.tree.insert(new.id, new.parent, inode)?;
        self.tree.charge(new.parent, Usage::of_names(1));
        self.mark_absent(new.id);
        Ok(())
    }

    pub(super) fn rename(
        &mut self,
        id: InodeId,
        parent: InodeId,
        name: CompactString,
        time_ms: u64,
    ) -> Result<()> {
        let usage = self.leave_parent(id, time_ms)?;
        self.touch(parent, time_ms)?;
        self.tree.rename(id, parent, name)?;
        self.tree.charge(parent, usage);
        self.mark_absent(id);
        Ok(())
    }

    pub(super) fn detach(&mut self, id: InodeId, time_ms: u64) -> Result<()> {
        for folder in self.snapshottable_within(id) {
            self.snapshots.disallow(folder);
        }
        self.leave_parent(id, time_ms)?;
        self.tree.detach(id)
    }

    /// All that an inode's leaving does to its folder, short of the tree's own change.
    fn leave_parent(&mut self, id: InodeId, time_ms: u64) -> Result<Usage> {
        let parent = self.tree.parent(id).unwrap_or(ROOT);
        let usage = self.usage(id)?;
        self.preserve(id)?;
        self.touch(parent, time_ms)?;
        self.tree.charge(parent, -usage);
        Ok(usage)
    }

    pub(super) fn touch(&mut self, id: InodeId, time_ms: u64) -> Result<()> {
        self.preserve(id)?;
        self.tree.get_mut(id)?.modified_ms = time_ms;
        Ok(())
    }

    pub(super) fn set_attributes(&mut self, id: InodeId, attributes: &Attributes) -> Result<()> {
        self.preserve(id)?;
        let ownership = attributes.ownership.as_ref();
        let ownership = ownership.map(|ownership| self.tree.intern(ownership));
        let inode = self.tree.get_mut(id)?;
        inode.ownership = ownership.unwrap_or(inode.ownership);
        inode.mode = attributes.mode.unwrap_or(inode.mode);
        inode.modified_ms = attributes.modified_ms.unwrap_or(inode.modified_ms);
        inode.accessed_ms = attributes.accessed_ms.unwrap_or(inode.accessed_ms);
        if let Some(replication) = attributes.replication {
            let mut blocks = self.tree.file(id)?.blocks.to_vec();
            blocks.extend(self.open.get(&id).and_then(|open| open.copy_of));
            self.change_file(id, |this| {
                this.change_blocks(&blocks, |this| {
                    this.tree.file_mut(id)?.replication = replication;
                    Ok(())
                })
            })?;
        }
        Ok(())
    }

    pub(super) fn set_acl(&mut self, id: InodeId, mode: u16, acl: Option<&Acl>) -> Result<()> {
        self.preserve(id)?;
        self.tree.get_mut(id)?.mode = mode;
        self.side_tables.set_acl(id, acl);
        Ok(())
    }

    pub(super) fn set_xattr(
        &mut self,
        id: InodeId,
        name: &str,
        value: Option<&Arc<[u8]>>,
    ) -> Result<()> {
        self.tree.get(id)?;
        self.preserve(id)?;
        self.side_tables.set_xattr(id, name, value);
        Ok(())
    }

    pub(super) fn set_quota(&mut self, folder: InodeId, quota: Quota) -> Result<()> {
        self.tree.get(folder)?;
        self.side_tables.set_quota(folder, quota);
        Ok(())
    }

    pub(super) fn snapshots_mut(&mut self) -> &mut Snapshots {
        &mut self.snapshots
    }

    // Files and their blocks.

    /// Preserves the file, and charges its folders with what the change comes to.
    fn change_file<T>(
        &mut self,
        file: InodeId,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.preserve(file)?;
        let before = self.usage(file)?;
        let outcome = change(self)?;
        let difference = self.usage(file)? - before;
        if difference != Usage::default()
            && let Some(parent) = self.tree.parent(file)
        {
            self.tree.charge(parent, difference);
        }
        Ok(outcome)
    }

    fn open_mut(&mut self, file: InodeId) -> Result<&mut OpenFile> {
        self.open
            .get_mut(&file)
            .ok_or_else(|| error!(Damaged, "inode {file} is not open"))
    }

    fn last_of_open(&self, file: InodeId) -> Result<Block> {
        self.last_block(file)
            .ok_or_else(|| error!(Damaged, "inode {file} has no block"))
    }

    fn put_block(&mut self, file: InodeId, Block { id, stamp, length }: Block) {
        self.blocks.insert(
            id,
            BlockInfo {
                stamp,
                length,
                file,
            },
        );
    }

    pub(super) fn open(&mut self, file: InodeId, holder: Option<CompactString>) -> Result<()> {
        self.change_file(file, |this| {
            let open = OpenFile {
                holder,
                ..OpenFile::default()
            };
            this.open.insert(file, open);
            Ok(())
        })
    }

    pub(super) fn add_block(
        &mut self,
        file: InodeId,
        block: Block,
        pipeline: Vec<NodeId>,
    ) -> Result<()> {
        self.change_file(file, |this| {
            let last_length = this.last_block(file).map_or(0, |last| last.length);
            let start = this.last_start(file)?.saturating_add(last_length);
            let blocks = &mut this.tree.file_mut(file)?.blocks;
            let mut grown = std::mem::take(blocks).into_vec();
            grown.reserve_exact(1);
            grown.push(block.id);
            *blocks = grown.into();
            this.put_block(file, block);
            let open = this.open_mut(file)?;
            open.pipeline = Some(pipeline);
            open.was_complete = false;
            open.last_start = Some(start);
            Ok(())
        })
    }

    /// Returns the block's id.
    pub(super) fn set_last_block(
        &mut self,
        file: InodeId,
        stamp: Stamp,
        length: u64,
        pipeline: Option<Vec<NodeId>>,
    ) -> Result<BlockId> {
        self.change_file(file, |this| {
            let last = this.last_of_open(file)?;
            let start = this.last_start(file)?;
            this.change_blocks(&[last.id], |this| {
                if length < last.length {
                    this.history.shorten(last.id, length);
                }
                this.put_block(
                    file,
                    Block {
                        id: last.id,
                        stamp,
                        length,
                    },
                );
            });
            let open = this.open_mut(file)?;
            open.was_complete |= open.pipeline.is_none();
            open.pipeline = pipeline;
            open.last_start = Some(start);
            Ok(last.id)
        })
    }

    pub(super) fn copy_last_block(
        &mut self,
        file: InodeId,
        id: BlockId,
        length: u64,
        pipeline: Vec<NodeId>,
    ) -> Result<()> {
        self.change_file(file, |this| {
            let source = this.last_of_open(file)?;
            let blocks = &mut this.tree.file_mut(file)?.blocks;
            blocks[blocks.len() - 1] = id;
            this.put_block(
                file,
                Block {
                    id,
                    length,
                    ..source
                },
            );
            let open = this.open_mut(file)?;
            open.pipeline = Some(pipeline);
            open.was_complete = true;
            open.copy_of = Some(source.id);
            Ok(())
        })
    }

    pub(super) fn keep_blocks(&mut self, file: InodeId, count: usize) -> Result<Released> {
        self.change_file(file, |this| {
            let open = this.open_mut(file)?;
            open.last_start = None;
            if open.pipeline.take().is_some() {
                // A block under construction is dropped only when no DataNode has any of it.
                let last = this.last_of_open(file)?;
                this.change_blocks(&[last.id], |this| this.history.shorten(last.id, 0));
            }
            let mut released = Released::default();
            this.drop_blocks_from(file, count, &mut released)?;
            Ok(released)
        })
    }

    fn drop_blocks_from(
        &mut self,
        file: InodeId,
        first: usize,
        released: &mut Released,
    ) -> Result<()> {
        let blocks = &mut self.tree.file_mut(file)?.blocks;
        let all = std::mem::take(blocks);
        let (kept, dropped) = all.split_at(first.min(all.len()));
        *blocks = kept.into();
        for &block in dropped {
            self.release(block, released);
        }
        Ok(())
    }

    pub(super) fn revoke_lease(&mut self, file: InodeId, is_truncating: bool) -> Result<()> {
        self.change_file(file, |this| {
            let open = this.open_mut(file)?;
            open.holder = None;
            open.is_truncating = is_truncating;
            Ok(())
        })
    }

    pub(super) fn close(&mut self, file: InodeId, time_ms: u64) -> Result<Released> {
        self.change_file(file, |this| {
            let mut released = Released::default();
            this.forget_open(file, &mut released);
            this.tree.get_mut(file)?.modified_ms = time_ms;
            Ok(released)
        })
    }

    fn forget_open(&mut self, file: InodeId, released: &mut Released) {
        if let Some(source) = self.open.remove(&file).and_then(|open| open.copy_of) {
            self.release(source, released);
        }
    }

    /// Returns the blocks.
    pub(super) fn move_blocks(
        &mut self,
        from: InodeId,
        to: InodeId,
        time_ms: u64,
    ) -> Result<Box<[BlockId]>> {
        let moved = self.change_file(from, |this| {
            Ok(std::mem::take(&mut this.tree.file_mut(from)?.blocks))
        })?;
        self.change_file(to, |this| {
            for block in &moved {
                if let Some(info) = this.blocks.get_mut(block) {
                    info.file = to;
                }
            }
            let blocks = &mut this.tree.file_mut(to)?.blocks;
            *blocks = [&blocks[..], &moved].concat().into();
            this.touch(to, time_ms)
        })?;
        Ok(moved)
    }

    // Deletion.

    /// Frees about `budget` detached inodes and blocks. The order follows from the state alone, so a
    /// replay frees the same ones.
    pub(super) fn reclaim(&mut self, mut budget: usize) -> Result<Released> {
        let mut released = Released::default();
        while budget > 0
            && let Some(top) = self.next_to_reclaim()
        {
            budget = self.reclaim_subtree(top, budget, &mut released)?;
        }
        Ok(released)
    }

    /// Returns what is left of the budget.
    pub(super) fn reclaim_subtree(
        &mut self,
        top: InodeId,
        mut budget: usize,
        released: &mut Released,
    ) -> Result<usize> {
        let mut descent = vec![top];
        while budget > 0
            && let Some(&id) = descent.last()
        {
            if let Some(last) = self.tree.last_entry(id) {
                self.preserve(last)?;
                descent.push(last);
                continue;
            }
            descent.pop();
            if self.needs_recovery(id) {
                self.open_mut(id)?.holder = None;
                budget -= 1;
                if id != top {
                    self.tree.detach(id)?;
                }
                continue;
            }
            if !self.tree.is_folder(id) {
                let count = self.tree.get(id)?.block_count();
                let kept = count.saturating_sub(budget);
                self.forget_open(id, released);
                self.drop_blocks_from(id, kept, released)?;
                budget -= count - kept;
                if kept > 0 {
                    break;
                }
            }
            budget = budget.saturating_sub(1);
            self.free(id);
        }
        Ok(budget)
    }

    fn free(&mut self, id: InodeId) {
        let roots: Vec<InodeId> = self.history.roots_of(id).collect();
        for root in roots {
            if self.history.has_copy(id, root) {
                self.charge_snapshots(root, retained_name(self.tree.is_folder(id)));
            }
            self.history.drop_last_absences(slot_of(id), root);
        }
        self.side_tables.forget(id);
        self.tree.free(id);
    }

    /// For a block that has no file any more.
    fn release(&mut self, block: BlockId, released: &mut Released) {
        if self.history.holders(block).next().is_none() {
            self.blocks.remove(&block);
            released.deleted.push(block);
            return;
        }
        self.change_blocks(&[block], |this| {
            if let Some(info) = this.blocks.get_mut(&block) {
                info.file = NO_FILE;
            }
        });
        released.kept.push(block);
    }

    /// Charges snapshots with what a change makes of their shares in these blocks.
    fn change_blocks<T>(&mut self, blocks: &[BlockId], change: impl FnOnce(&mut Self) -> T) -> T {
        if self.history.is_empty() {
            return change(self);
        }
        for &block in blocks {
            for (root, share) in self.shares_of(block) {
                self.charge_snapshots(root, -share);
            }
        }
        let outcome = change(self);
        for &block in blocks {
            for (root, share) in self.shares_of(block) {
                self.charge_snapshots(root, share);
            }
        }
        outcome
    }

    /// For each folder whose snapshots have a block: the replicas that they want beyond its file's.
    fn shares_of(&self, block: BlockId) -> BTreeMap<InodeId, Retained> {
        let mut shares = BTreeMap::<InodeId, Retained>::new();
        let Some(info) = self.blocks.get(&block) else {
            return shares;
        };
        let own = self.replication_of_file(info);
        for (key, replication) in self.history.holders(block) {
            if replication > own {
                let share = shares.entry(key.root).or_default();
                let surplus = Usage::of_bytes(info.length, replication - own);
                share.usage.space = share.usage.space.max(surplus.space);
                if info.file == NO_FILE {
                    share.length = info.length as i64;
                }
            }
        }
        shares
    }

    /// All that only snapshots hold, counted afresh.
    fn count_retained(&self) -> BTreeMap<InodeId, Retained> {
        let mut retained = BTreeMap::<InodeId, Retained>::new();
        let mut add = |root, more| {
            let sum = retained.entry(root).or_default();
            *sum = *sum + more;
        };
        let mut counted = foldhash::HashSet::default();
        for (key, entry) in self.history.iter() {
            if let Some(copy) = entry.copy()
                && self.is_gone(copy.id)
                && counted.insert((key.root, copy.id))
            {
                add(key.root, retained_name(copy.inode.file().is_none()));
            }
        }
        for block in self.history.blocks() {
            for (root, share) in self.shares_of(block) {
                add(root, share);
            }
        }
        retained
    }

    fn charge_snapshots(&mut self, root: InodeId, more: Retained) {
        self.tree.charge(root, more.usage);
        let sum = self.retained(root) + more;
        if sum == Retained::default() {
            self.retained.remove(&root);
        } else {
            self.retained.insert(root, sum);
        }
    }

    // Snapshots.

    /// Comes before every change that a snapshot would show.
    fn preserve(&mut self, id: InodeId) -> Result<()> {
        for key in self.keys_for_present(id) {
            let copy = self.copy_of(id)?;
            self.history.insert(key, Entry::Copy(Box::new(copy)));
        }
        Ok(())
    }

    /// Comes after an inode has been put into a folder.
    fn mark_absent(&mut self, id: InodeId) {
        for key in self.keys_for_present(id) {
            self.history.insert(key, Entry::Absent);
        }
    }

    fn copy_of(&self, id: InodeId) -> Result<SnapshotCopy> {
        let inode = self.tree.get(id)?;
        let mut blocks: Vec<Block> = self.view(id)?.blocks().collect();
        blocks.retain(|block| block.length > 0);
        let kind = match inode.file() {
            Some(file) => Kind::File(File {
                blocks: blocks.iter().map(|block| block.id).collect(),
                ..*file
            }),
            None => Kind::Directory(Box::default()),
        };
        Ok(SnapshotCopy {
            id,
            parent: self.tree.parent(id).unwrap_or(id),
            inode: Inode {
                name: inode.name.clone(),
                kind,
                ..*inode
            },
            lengths: blocks.iter().map(|block| block.length).collect(),
            child_count: inode.child_count() as u32,
            acl: self.side_tables.acl(id).cloned(),
            xattrs: self.side_tables.xattrs(id).cloned(),
        })
    }

    /// Deals with about `budget` entries and blocks of deleted snapshots.
    pub(super) fn sweep(&mut self, mut budget: usize) -> Released {
        let mut released = Released::default();
        while budget > 0
            && let Some((snapshot, root)) = self.snapshots.next_to_sweep()
        {
            let end = Key {
                slot: u32::MAX,
                root,
                snapshot,
            };
            let next = self.history.keys_before(snapshot, end).next();
            let mut blocks = 0;
            match next {
                Some(key) => blocks = self.sweep_entry(key, &mut released),
                None => self.snapshots.note_swept(snapshot),
            }
            budget = budget.saturating_sub(1 + blocks);
        }
        released
    }

    /// Returns how many blocks the entry had.
    fn sweep_entry(&mut self, key: Key, released: &mut Released) -> usize {
        let earlier_entry = self.history.entry_before(key);
        let mut blocks = Vec::new();
        // The latest snapshot that still needs the copy.
        let mut heir = None;
        if let Some((_, Entry::Copy(copy))) = self.history.entry_for(key) {
            blocks = copy.blocks().to_vec();
            heir =
                self.history
                    .latest_with(&self.tree, &self.snapshots, copy.id, earlier_entry, key);
        }
        if let Some(heir) = heir {
            let entry = self.history.remove(key).expect("the key has an entry");
            self.history.insert(key.at(heir), entry);
        } else {
            self.drop_entry(key, &blocks, released);
        }
        // Any snapshots after those did not have the inode, and must not come to see a later state.
        let last_served = heir.unwrap_or(earlier_entry);
        if let Some(previous) = self.snapshots.latest(key.root, last_served, key.snapshot) {
            self.history.insert(key.at(previous), Entry::Absent);
        }
        if self.tree.in_slot(key.slot).is_none() {
            self.history.drop_last_absences(key.slot, key.root);
        }
        blocks.len()
    }

    fn drop_entry(&mut self, key: Key, blocks: &[BlockId], released: &mut Released) {
        let entry = self.change_blocks(blocks, |this| this.history.remove(key));
        if let Some(Entry::Copy(copy)) = entry
            && self.is_gone(copy.id)
            && !self.history.has_copy(copy.id, key.root)
        {
            self.charge_snapshots(key.root, -retained_name(copy.inode.file().is_none()));
        }
        for &block in blocks {
            match self.blocks.get(&block) {
                Some(info) if info.file == NO_FILE => self.release(block, released),
                Some(_) => released.kept.push(block),
                None => {}
            }
        }
    }

    fn is_gone(&self, id: InodeId) -> bool {
        self.tree.in_slot(slot_of(id)) != Some(id)
    }

    // Checkpoints.

    fn record_of(
        &self,
        id: InodeId,
        parent: InodeId,
        inode: &Inode,
        lengths: Option<&[u64]>,
    ) -> InodeRecord {
        let file = inode.file().map(|file| {
            let mut blocks = Vec::with_capacity(file.blocks.len());
            match lengths {
                Some(lengths) => {
                    let pairs = file.blocks.iter().zip(lengths);
                    blocks.extend(pairs.map(|(&id, &length)| (id, Stamp(0), length)));
                }
                None => blocks.extend(self.blocks_of(file).map(|it| (it.id, it.stamp, it.length))),
            }
            FileRecord {
                replication: file.replication,
                block_chunks: file.block_chunks,
                blocks,
            }
        });
        InodeRecord {
            id,
            parent,
            name: inode.name.clone(),
            ownership: self.tree.ownership(inode).clone(),
            mode: inode.mode,
            modified_ms: inode.modified_ms,
            accessed_ms: inode.accessed_ms,
            file,
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let inodes = self.tree.inodes().map(|(id, inode)| {
            let parent = self.tree.parent(id).unwrap_or(id);
            Record::Inode(self.record_of(id, parent, inode, None))
        });
        let open_files = self.open.iter().flat_map(|(&id, open)| {
            let mut records = vec![Record::Open(id, open.clone())];
            if open.was_complete {
                records.push(Record::WasComplete(id));
            }
            if let Some(source) = open.copy_of.and_then(|source| self.block(source)) {
                records.push(Record::CopyOf(id, source.id, source.stamp, source.length));
            }
            records
        });
        let history = self.history.iter().map(|(key, entry)| match entry {
            Entry::Absent => Record::Absent(key),
            Entry::Copy(copy) => Record::SnapshotCopy {
                key,
                inode: self.record_of(copy.id, copy.parent, &copy.inode, Some(&copy.lengths)),
                child_count: copy.child_count,
                acl: copy.acl.as_deref().cloned(),
                xattrs: copy.xattrs.clone(),
            },
        });
        let retained = self.blocks.iter().filter(|(_, info)| info.file == NO_FILE);
        inodes
            .chain(self.tree.retired_ids().map(Record::Retired))
            .chain(open_files)
            .chain(self.side_tables.records())
            .chain(self.snapshots.records())
            .chain(history)
            .chain(retained.map(|(&id, info)| Record::RetainedBlock(id, info.stamp, info.length)))
    }

    fn inode_from(&mut self, record: InodeRecord) -> Inode {
        let kind = match record.file {
            Some(file) => Kind::File(File {
                blocks: file.blocks.iter().map(|&(id, _, _)| id).collect(),
                block_chunks: file.block_chunks,
                replication: file.replication,
            }),
            None => Kind::Directory(Box::default()),
        };
        Inode {
            name: record.name,
            kind,
            modified_ms: record.modified_ms,
            accessed_ms: record.accessed_ms,
            ownership: self.tree.intern(&record.ownership),
            mode: record.mode,
        }
    }

    fn load_inode(&mut self, record: InodeRecord) -> Result<()> {
        let InodeRecord { id, parent, .. } = record;
        let mut usage = Usage::of_names(1);
        if let Some(file) = &record.file {
            for &(block, stamp, length) in &file.blocks {
                self.put_block(
                    id,
                    Block {
                        id: block,
                        stamp,
                        length,
                    },
                );
                usage = usage + Usage::of_bytes(length, file.replication);
            }
        }
        let inode = self.inode_from(record);
        self.tree.insert(id, parent, inode)?;
        if parent != id {
            self.tree.charge(parent, usage);
        }
        Ok(())
    }

    /// Takes in the next of [`Self::records`], or the one that ends a checkpoint.
    pub(super) fn load(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Inode(inode) => self.load_inode(inode)?,
            Record::Retired(id) => self.tree.retire(id)?,
            Record::Open(id, open) => self.change_file(id, |this| {
                this.open.insert(id, open);
                Ok(())
            })?,
            Record::WasComplete(id) => self.open_mut(id)?.was_complete = true,
            Record::CopyOf(file, id, stamp, length) => {
                self.open_mut(file)?.copy_of = Some(id);
                self.put_block(file, Block { id, stamp, length });
            }
            Record::Acl(id, acl) => self.side_tables.set_acl(id, Some(&acl)),
            Record::Xattrs(id, xattrs) => {
                for (name, value) in &xattrs {
                    self.side_tables.set_xattr(id, name, Some(value));
                }
            }
            Record::Quota(id, quota) => self.set_quota(id, quota)?,
            Record::Snapshottable(id, schedule) => self.snapshots.set_schedule(id, schedule),
            Record::Snapshot(id, snapshot) => self.snapshots.add(id, snapshot),
            Record::DeletedSnapshots { last_id, unswept } => {
                self.snapshots.load_deleted(last_id, unswept)
            }
            Record::Absent(key) => self.history.insert(key, Entry::Absent),
            Record::SnapshotCopy {
                key,
                inode,
                child_count,
                acl,
                xattrs,
            } => {
                let blocks = inode.file.iter().flat_map(|file| &file.blocks);
                let copy = SnapshotCopy {
                    id: inode.id,
                    parent: inode.parent,
                    lengths: blocks.map(|&(_, _, length)| length).collect(),
                    inode: self.inode_from(inode),
                    child_count,
                    acl: acl.map(|acl| self.side_tables.intern(&acl)),
                    xattrs,
                };
                self.history.insert(key, Entry::Copy(Box::new(copy)));
            }
            Record::RetainedBlock(id, stamp, length) => {
                self.put_block(NO_FILE, Block { id, stamp, length })
            }
            Record::End => {
                for (root, retained) in self.count_retained() {
                    self.charge_snapshots(root, retained);
                }
            }
            _ => unreachable!("the state loads the records that are not the namespace's"),
        }
        Ok(())
    }

    // Invariants.

    pub(super) fn check_invariants(&self) {
        self.tree.check_invariants();
        self.history.check_invariants();
        self.check_blocks();
        self.check_open_files();
        self.check_usage();
        for id in self.side_tables.inodes() {
            assert!(
                self.tree.get(id).is_ok(),
                "inode {id} is gone, and still in a side table"
            );
        }
        if self.snapshots.is_empty() && self.snapshots.next_to_sweep().is_none() {
            assert!(
                self.history.is_empty(),
                "history has outlived every snapshot"
            );
        }
    }

    fn check_blocks(&self) {
        let mut owned = 0;
        for (id, inode) in self.tree.inodes() {
            let Some(file) = inode.file() else { continue };
            let source = self.open.get(&id).and_then(|open| open.copy_of);
            for block in file.blocks.iter().chain(&source) {
                let info = self
                    .blocks
                    .get(block)
                    .expect("a file's block is in the map");
                assert_eq!(info.file, id, "the file of {block}");
                owned += 1;
            }
        }
        for (&block, info) in self.blocks.iter() {
            let captured = self.history.captured_length(block);
            assert!(
                captured <= info.length,
                "a snapshot has more of {block} than there is"
            );
            if info.file == NO_FILE {
                assert!(captured > 0, "{block} is retained for no snapshot");
                owned += 1;
            }
        }
        assert_eq!(self.blocks.len(), owned, "blocks in the map and in files");
    }

    fn check_open_files(&self) {
        for (&id, open) in &self.open {
            let file = self.tree.file(id).expect("an open inode is a file");
            let last = self.last_block(id);
            assert!(
                open.pipeline.is_none() || last.is_some(),
                "inode {id} has a pipeline and no block"
            );
            if let Some(start) = open.last_start {
                let end = start + last.map_or(0, |last| last.length);
                assert_eq!(end, self.length(file), "the length of inode {id}");
            }
        }
    }

    fn check_usage(&self) {
        assert_eq!(
            self.retained,
            self.count_retained(),
            "what only snapshots hold"
        );
        for (id, inode) in self.tree.walk(ROOT) {
            let Some(children) = inode.children() else {
                continue;
            };
            let mut sum = self.retained(id).usage;
            for (entry, _) in self.tree.entries(id) {
                sum = sum + self.usage(entry).expect("an entry exists");
            }
            assert_eq!(children.usage, sum, "the usage below inode {id}");
        }
    }
}

fn retained_name(is_folder: bool) -> Retained {
    Retained {
        usage: Usage::of_names(1),
        directories: is_folder.into(),
        length: 0,
    }
}
