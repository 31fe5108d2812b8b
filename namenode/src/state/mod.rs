//! All of the NameNode's state that outlives the process. [`State::apply`] is the only way that it
//! changes, and it depends on nothing but the state and the edit.

mod block_map;
mod children;
mod edit;
mod guard;
mod job_records;
mod live_jobs;
mod reach;
mod records;
mod retry_cache;
mod tree;
mod walk;

use std::collections::BTreeMap;

use sengi_base::{Result, error};
use sengi_proto::{BlockId, InodeId, NodeId, Stamp, fs};

use self::guard::Guard;
use self::records::FileRecord;
use self::retry_cache::{ANY_USER, RetryCache};

pub use block_map::{BlockMap, SHARDS};
pub use edit::{Attributes, Edit, NewInode};
pub use job_records::{JobChange, JobRecords};
pub use live_jobs::{JobTrackerLease, LiveJob, LiveJobs};
pub use reach::Reach;
pub use records::{Header, OpenFile, Record};
pub use retry_cache::GENERATIONS;
pub use tree::{File, Inode, Kind, Ownership, ROOT, Tree};
pub use walk::Walk;

pub use foldhash::HashMap as Map;

/// The highest feature level that this release knows. A state of level 0 can still be written as sengi
/// 0.1.0 reads it. A new kind of edit needs a new level, and is made only once the state has that.
pub const LEVEL: u32 = 1;

#[derive(Clone, Copy)]
pub struct BlockInfo {
    pub stamp: Stamp,
    pub length: u64,
    pub file: InodeId,
}

/// What an edit has done to blocks, for whoever looks after their replicas.
pub enum BlockChange {
    None,
    Deleted(Vec<BlockId>),
    /// It is no longer under construction.
    Completed(BlockId),
    /// They belong to another file now.
    Moved(Box<[BlockId]>),
    /// Their file's replication has been set.
    Replication(Box<[BlockId]>),
    /// A node's replicas have ceased to count, or count again.
    Decommissioning,
}

/// A serial number that no counter has reached by this time, at up to a million steps a second.
pub fn serial_at(wall_ms: u64) -> u64 {
    wall_ms * 1000
}

#[derive(Default)]
pub struct State {
    header: Header,
    tree: Tree,
    blocks: BlockMap<BlockInfo>,
    open: BTreeMap<InodeId, OpenFile>,
    retry_cache: RetryCache,
    guard: Guard,
    live_jobs: LiveJobs,
    /// The latest date that a user's token has been given.
    last_token_ms: u64,
    has_private_homes: bool,
    level: u32,
    job_records: JobRecords,
}

impl State {
    pub fn new(cluster_id: String, ownership: &Ownership, time_ms: u64) -> Result<Self> {
        let mut state = Self {
            header: Header {
                cluster_id,
                ..Header::default()
            },
            level: LEVEL,
            ..Self::default()
        };
        let root = NewInode {
            id: ROOT,
            parent: ROOT,
            name: "".into(),
            ownership: ownership.clone(),
            mode: 0o755,
            time_ms,
        };
        state.add_inode(&root, Kind::Directory(Box::default()))?;
        Ok(state)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn blocks(&self) -> &BlockMap<BlockInfo> {
        &self.blocks
    }

    pub fn open_files(&self) -> &BTreeMap<InodeId, OpenFile> {
        &self.open
    }

    pub fn retry_cache(&self) -> &RetryCache {
        &self.retry_cache
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub fn live_jobs(&self) -> &LiveJobs {
        &self.live_jobs
    }

    pub fn job_records(&self) -> &JobRecords {
        &self.job_records
    }

    pub fn level(&self) -> u32 {
        self.level
    }

    pub fn has_private_homes(&self) -> bool {
        self.has_private_homes
    }

    pub fn last_token_ms(&self) -> u64 {
        self.last_token_ms
    }

    pub fn next_serial(&self) -> u64 {
        self.header.issued.last().map_or(1, |range| range.end)
    }

    pub fn has_issued(&self, block: BlockId) -> bool {
        let issued = &self.header.issued;
        issued
            .get(issued.partition_point(|range| range.end <= block.0))
            .is_some_and(|range| range.contains(&block.0))
    }

    pub fn block(&self, id: BlockId) -> Option<fs::Block> {
        self.blocks.get(&id).map(|info| fs::Block {
            id,
            stamp: info.stamp,
            length: info.length,
        })
    }

    /// The block, if it exists and is not under construction.
    pub fn complete_block(&self, id: BlockId) -> Option<fs::Block> {
        let block = self.block(id)?;
        if self.pipeline(id).is_some() {
            return None;
        }
        Some(block)
    }

    /// How many replicas a block should have. A deleted block should have none.
    pub fn replication(&self, block: BlockId) -> usize {
        let Some(info) = self.blocks.get(&block) else {
            return 0;
        };
        let file = self
            .tree
            .file(info.file)
            .expect("a block belongs to a file");
        file.replication.into()
    }

    pub fn is_open(&self, file: InodeId) -> bool {
        self.open.contains_key(&file)
    }

    /// The holder of a file's lease, unless it is closed or being recovered.
    pub fn writer(&self, file: InodeId) -> Option<&str> {
        self.open.get(&file)?.holder.as_deref()
    }

    pub fn blocks_of(&self, file: &File) -> impl Iterator<Item = fs::Block> {
        file.blocks.iter().filter_map(|&id| self.block(id))
    }

    pub fn length(&self, file: &File) -> u64 {
        self.blocks_of(file).map(|block| block.length).sum()
    }

    pub fn last_block(&self, file: InodeId) -> Option<fs::Block> {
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

    /// Makes a backup fit to go on from. Edit numbers continue from a higher one, and the
    /// JobTracker, which knows of later jobs, has to take a new lease.
    pub fn resume_at(&mut self, edit: u64) {
        self.header.edit = self.header.edit.max(edit);
        self.live_jobs.lease = None;
    }

    /// An error means that the edit does not belong to this state.
    pub fn apply(&mut self, edit: &Edit) -> Result<BlockChange> {
        let mut change = BlockChange::None;
        let mut freed = Vec::new();
        match edit {
            Edit::MakeDirectory(inode) => self.add_inode(inode, Kind::Directory(Box::default()))?,
            Edit::CreateFile {
                inode,
                replication,
                block_chunks,
                holder,
            } => {
                let file = File {
                    blocks: Box::default(),
                    block_chunks: *block_chunks,
                    replication: *replication,
                };
                self.add_inode(inode, Kind::File(file))?;
                self.open.insert(
                    inode.id,
                    OpenFile {
                        holder: Some(holder.clone()),
                        ..OpenFile::default()
                    },
                );
            }
            Edit::Rename {
                inode,
                parent,
                name,
                time_ms,
            } => {
                self.touch_parent(*inode, *time_ms)?;
                self.tree.rename(*inode, *parent, name.clone())?;
                self.touch_parent(*inode, *time_ms)?;
            }
            Edit::Delete { inode, time_ms } => {
                self.touch_parent(*inode, *time_ms)?;
                self.tree.remove(*inode, |id, file| {
                    self.open.remove(&id);
                    freed.extend(file.blocks);
                })?;
            }
            Edit::Detach { inode, time_ms } => {
                self.touch_parent(*inode, *time_ms)?;
                self.tree.detach(*inode)?;
            }
            Edit::Reclaim { budget } => self.tree.reclaim(*budget as usize, |file, blocks| {
                self.open.remove(&file);
                freed.extend_from_slice(blocks);
            }),
            Edit::SetAttributes { inode, attributes } => {
                self.set_attributes(*inode, attributes)?;
                if attributes.replication.is_some() {
                    change = BlockChange::Replication(self.tree.file(*inode)?.blocks.clone());
                }
            }
            Edit::Reopen { file, holder } => {
                self.open.insert(
                    *file,
                    OpenFile {
                        holder: holder.clone(),
                        ..OpenFile::default()
                    },
                );
            }
            Edit::AddBlock { file, pipeline } => {
                let start =
                    self.last_start(*file)? + self.last_block(*file).map_or(0, |last| last.length);
                let serial = self.take_serial();
                let blocks = &mut self.tree.file_mut(*file)?.blocks;
                let mut grown = std::mem::take(blocks).into_vec();
                grown.reserve_exact(1);
                grown.push(BlockId(serial));
                *blocks = grown.into();
                self.blocks.insert(
                    BlockId(serial),
                    BlockInfo {
                        stamp: Stamp(serial),
                        length: 0,
                        file: *file,
                    },
                );
                let open = self.open_mut(*file)?;
                open.pipeline = Some(pipeline.clone());
                open.was_complete = false;
                open.last_start = Some(start);
            }
            Edit::SetLastBlock {
                file,
                stamp,
                length,
                pipeline,
            } => {
                let last = self
                    .last_block(*file)
                    .ok_or_else(|| error!(Damaged, "inode {file} has no block"))?;
                self.blocks.insert(
                    last.id,
                    BlockInfo {
                        stamp: *stamp,
                        length: *length,
                        file: *file,
                    },
                );
                let open = self.open_mut(*file)?;
                open.was_complete |= open.pipeline.is_none();
                open.pipeline = pipeline.clone();
                if pipeline.is_none() {
                    change = BlockChange::Completed(last.id);
                }
            }
            Edit::KeepBlocks { file, count } => {
                let blocks = &mut self.tree.file_mut(*file)?.blocks;
                let (kept, dropped) = blocks.split_at(blocks.len().min(*count as usize));
                freed.extend(dropped);
                *blocks = kept.into();
                let open = self.open_mut(*file)?;
                open.pipeline = None;
                open.last_start = None;
            }
            Edit::RevokeLease {
                file,
                is_truncating,
            } => {
                let open = self.open_mut(*file)?;
                open.holder = None;
                open.is_truncating = *is_truncating;
            }
            Edit::Close { file, time_ms } => {
                self.open.remove(file);
                self.tree.get_mut(*file)?.modified_ms = *time_ms;
            }
            Edit::MoveBlocks { from, to, time_ms } => {
                let moved = std::mem::take(&mut self.tree.file_mut(*from)?.blocks);
                for block in &moved {
                    if let Some(info) = self.blocks.get_mut(block) {
                        info.file = *to;
                    }
                }
                let blocks = &mut self.tree.file_mut(*to)?.blocks;
                *blocks = [&blocks[..], &moved].concat().into();
                self.tree.get_mut(*to)?.modified_ms = *time_ms;
                change = BlockChange::Moved(moved);
            }
            Edit::RevokeToken { id } => {
                self.guard.revoked_tokens.insert(*id);
                self.live_jobs.revoke(|job| job.token == Some(*id));
            }
            Edit::RevokeUser { user, time_ms } => {
                let revoked_until = self.guard.revoked_users.entry(user.clone()).or_default();
                *revoked_until = (*time_ms).max(*revoked_until);
                self.live_jobs.revoke(|job| job.user == user);
            }
            Edit::IssueToken { time_ms } => self.last_token_ms = self.last_token_ms.max(*time_ms),
            Edit::GrantJobTrackerLease(lease) => self.live_jobs.grant(lease.clone()),
            Edit::AcceptJob { job, record } => {
                self.live_jobs.jobs.insert(*job, record.clone());
            }
            Edit::RecordVerdict { job, verdict } => {
                let record = self
                    .live_jobs
                    .jobs
                    .get_mut(job)
                    .ok_or_else(|| error!(Damaged, "{job} is not live"))?;
                record.verdict = Some(verdict.clone());
            }
            Edit::EndJob { job } => {
                self.live_jobs.jobs.remove(job);
            }
            Edit::AddMember { address } => {
                self.guard.members.insert(*address);
            }
            Edit::MakeHomesPrivate => self.has_private_homes = true,
            Edit::RaiseLevel { level } => self.set_level(*level)?,
            Edit::ChangeJobRecords(change) => self.job_records.apply(change),
            Edit::NoteJobRequest { epoch, serial } => {
                self.job_records.last_request = (*epoch, *serial)
            }
            Edit::IssueStamp => {
                self.take_serial();
            }
            Edit::FreshSerials { first } => self.header.issued.push(*first..*first),
            Edit::Remember { call, inode, .. } => {
                self.retry_cache.remember(ANY_USER, *call, *inode)
            }
            Edit::RememberCall { user, call, inode } => {
                self.retry_cache.remember(user, *call, *inode)
            }
            Edit::AgeRetryCache => self.retry_cache.start_generation(),
            Edit::SetDecommissioning {
                node,
                decommissioning,
            } => {
                if *decommissioning {
                    self.header.decommissioning.insert(node.clone());
                } else {
                    self.header.decommissioning.remove(node);
                }
                change = BlockChange::Decommissioning;
            }
            Edit::DisownOrphans { below } => {
                self.header.issued = std::iter::once(0..below.0.max(self.next_serial())).collect();
            }
        }
        for block in &freed {
            self.blocks.remove(block);
        }
        if !freed.is_empty() {
            change = BlockChange::Deleted(freed);
        }
        self.header.edit += 1;
        Ok(change)
    }

    pub fn check_invariants(&self) {
        self.tree.check_invariants();
        let mut block_count = 0;
        for (id, inode) in self.tree.inodes() {
            let Some(file) = inode.file() else { continue };
            for block in &file.blocks {
                let info = self
                    .blocks
                    .get(block)
                    .expect("a file's block is in the map");
                assert_eq!(info.file, id, "the file of {block}");
                assert!(self.has_issued(*block), "{block} was never issued");
            }
            block_count += file.blocks.len();
        }
        assert_eq!(
            self.blocks.len(),
            block_count,
            "blocks in the map and in files"
        );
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

    /// The state as a checkpoint holds it.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let inodes = self.tree.inodes().map(|(id, inode)| Record::Inode {
            id,
            parent: self.tree.parent(id).unwrap_or(id),
            name: inode.name.clone(),
            ownership: self.tree.ownership(inode).clone(),
            mode: inode.mode,
            modified_ms: inode.modified_ms,
            accessed_ms: inode.accessed_ms,
            file: inode.file().map(|file| FileRecord {
                replication: file.replication,
                block_chunks: file.block_chunks,
                blocks: self
                    .blocks_of(file)
                    .map(|block| (block.id, block.stamp, block.length))
                    .collect(),
            }),
        });
        let (epoch, serial) = self.job_records.last_request;
        // The level comes first, so that an earlier release meets it before any record that it cannot read.
        [
            Record::Level(self.level),
            Record::Header(self.header.clone()),
        ]
        .into_iter()
        .chain(inodes)
        .chain(self.tree.retired_ids().map(Record::Retired))
        .chain(
            self.open
                .iter()
                .map(|(&id, open)| Record::Open(id, open.clone())),
        )
        .chain(
            self.open
                .iter()
                .filter(|(_, open)| open.was_complete)
                .map(|(&id, _)| Record::WasComplete(id)),
        )
        .chain(self.retry_cache.records().map(Record::Calls))
        .chain([
            Record::LiveJobs(self.live_jobs.clone()),
            Record::LastToken(self.last_token_ms),
        ])
        .chain([Record::PrivateHomes(self.has_private_homes)])
        .chain(self.job_records.as_changes().map(Record::JobChange))
        .chain([Record::LastJobRequest(epoch, serial)])
        .chain([Record::Guard(self.guard.clone()), Record::End])
    }

    /// As a checkpoint of format version 1 holds it, which has no place for detached subtrees.
    pub fn version_1_records(&self, time_ms: u64) -> impl Iterator<Item = Record> {
        self.records().flat_map(move |record| match record {
            Record::Calls(calls) => {
                let calls = calls.calls();
                calls
                    .map(|(call, inode)| Record::Call(call, inode, time_ms))
                    .collect()
            }
            Record::LiveJobs(_)
            | Record::LastToken(_)
            | Record::PrivateHomes(_)
            | Record::Level(_)
            | Record::JobChange(_)
            | Record::LastJobRequest(..) => Vec::new(),
            record => vec![record],
        })
    }

    /// Takes in the next record, starting from an empty value.
    pub fn load(&mut self, record: Record) -> Result<()> {
        match record {
            Record::End => {}
            Record::Guard(guard) => self.guard = guard,
            Record::LiveJobs(live_jobs) => self.live_jobs = live_jobs,
            Record::LastToken(time_ms) => self.last_token_ms = time_ms,
            Record::PrivateHomes(are_private) => self.has_private_homes = are_private,
            Record::Level(level) => self.set_level(level)?,
            Record::JobChange(change) => self.job_records.apply(&change),
            Record::LastJobRequest(epoch, serial) => {
                self.job_records.last_request = (epoch, serial)
            }
            Record::Header(header) => self.header = header,
            Record::Inode {
                id,
                parent,
                name,
                ownership,
                mode,
                modified_ms,
                accessed_ms,
                file,
            } => {
                let kind = match file {
                    Some(file) => self.load_file(id, file),
                    None => Kind::Directory(Box::default()),
                };
                let ownership = self.tree.intern(&ownership);
                self.tree.insert(
                    id,
                    parent,
                    Inode {
                        name,
                        kind,
                        modified_ms,
                        accessed_ms,
                        ownership,
                        mode,
                    },
                )?;
            }
            Record::Retired(id) => self.tree.retire(id)?,
            Record::Open(id, open) => {
                self.open.insert(id, open);
            }
            Record::WasComplete(id) => self.open_mut(id)?.was_complete = true,
            Record::Call(call, inode, _) => self.retry_cache.remember(ANY_USER, call, inode),
            Record::Calls(calls) => self.retry_cache.load(calls),
        }
        Ok(())
    }

    fn set_level(&mut self, level: u32) -> Result<()> {
        if level > LEVEL {
            return Err(error!(
                Unsupported,
                "the cluster has been finalized at feature level {level}; use a newer sengi"
            ));
        }
        self.level = level;
        Ok(())
    }

    fn load_file(
        &mut self,
        file: InodeId,
        FileRecord {
            replication,
            block_chunks,
            blocks,
        }: FileRecord,
    ) -> Kind {
        for &(id, stamp, length) in &blocks {
            self.blocks.insert(
                id,
                BlockInfo {
                    stamp,
                    length,
                    file,
                },
            );
        }
        Kind::File(File {
            blocks: blocks.iter().map(|&(id, _, _)| id).collect(),
            block_chunks,
            replication,
        })
    }

    fn add_inode(&mut self, new: &NewInode, kind: Kind) -> Result<()> {
        if new.id != self.tree.next_id() {
            return Err(error!(Damaged, "inode {} is out of turn", new.id));
        }
        let accessed_ms = if matches!(kind, Kind::File(_)) {
            new.time_ms
        } else {
            0
        };
        let ownership = self.tree.intern(&new.ownership);
        let inode = Inode {
            name: new.name.clone(),
            kind,
            modified_ms: new.time_ms,
            accessed_ms,
            ownership,
            mode: new.mode,
        };
        self.tree.insert(new.id, new.parent, inode)?;
        self.touch_parent(new.id, new.time_ms)
    }

    fn touch_parent(&mut self, inode: InodeId, time_ms: u64) -> Result<()> {
        let parent = self.tree.parent(inode).unwrap_or(ROOT);
        self.tree.get_mut(parent)?.modified_ms = time_ms;
        Ok(())
    }

    fn set_attributes(&mut self, id: InodeId, attributes: &Attributes) -> Result<()> {
        let ownership = attributes
            .ownership
            .as_ref()
            .map(|ownership| self.tree.intern(ownership));
        let inode = self.tree.get_mut(id)?;
        inode.ownership = ownership.unwrap_or(inode.ownership);
        inode.mode = attributes.mode.unwrap_or(inode.mode);
        inode.modified_ms = attributes.modified_ms.unwrap_or(inode.modified_ms);
        inode.accessed_ms = attributes.accessed_ms.unwrap_or(inode.accessed_ms);
        if let Some(replication) = attributes.replication {
            self.tree.file_mut(id)?.replication = replication;
        }
        Ok(())
    }

    fn open_mut(&mut self, file: InodeId) -> Result<&mut OpenFile> {
        self.open
            .get_mut(&file)
            .ok_or_else(|| error!(Damaged, "inode {file} is not open"))
    }

    fn take_serial(&mut self) -> u64 {
        let serial = self.next_serial();
        match self.header.issued.last_mut() {
            Some(range) => range.end += 1,
            None => self.header.issued.push(serial..serial + 1),
        }
        serial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_block_starts_where_the_others_end() {
        let ownership = Ownership {
            owner: "owner".into(),
            group: "group".into(),
        };
        let mut state = State::new("cluster".into(), &ownership, 0).unwrap();
        let file = state.tree.next_id();
        let mut random = fastrand::Rng::with_seed(1);
        let inode = NewInode {
            id: file,
            parent: ROOT,
            name: "f".into(),
            ownership,
            mode: 0o644,
            time_ms: 0,
        };
        state
            .apply(&Edit::CreateFile {
                inode,
                replication: 1,
                block_chunks: 1,
                holder: "writer".into(),
            })
            .unwrap();
        for _ in 0..500 {
            let count = state.tree.file(file).unwrap().blocks.len() as u64;
            let edit = match random.u8(..8) {
                0 => Edit::Reopen { file, holder: None },
                1 => Edit::KeepBlocks {
                    file,
                    count: count.saturating_sub(2),
                },
                2..5 if count > 0 => Edit::SetLastBlock {
                    file,
                    stamp: Stamp(1),
                    length: random.u64(..512),
                    pipeline: None,
                },
                _ => Edit::AddBlock {
                    file,
                    pipeline: Vec::new(),
                },
            };
            state.apply(&edit).unwrap();
            let blocks: Vec<_> = state.blocks_of(state.tree.file(file).unwrap()).collect();
            let others: u64 = blocks.iter().rev().skip(1).map(|block| block.length).sum();
            assert_eq!(state.last_start(file).unwrap(), others, "after {edit:?}");
        }
    }
}
