//! All of the NameNode's state that outlives the process. [`Namespace::apply`] is the only way that it changes,
//! and it depends on nothing but the state and the edit.

mod block_map;
mod children;
mod edit;
mod guard;
mod live_jobs;
mod reach;
mod records;
mod retry_cache;
mod tree;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use compact_str::CompactString;
use sengi_base::{Result, error};
use sengi_proto::{BlockId, InodeId, NodeId, Stamp, fs};
use serde::{Deserialize, Serialize};

use self::guard::Guard;
use self::retry_cache::{ANY_USER, RetryCache};

pub use block_map::{BlockMap, SHARDS};
pub use edit::{Attributes, Edit, NewInode};
pub use live_jobs::{JobTrackerLease, LiveJob, LiveJobs};
pub use reach::Reach;
pub use records::Record;
pub use retry_cache::GENERATIONS;
pub use tree::{File, Inode, Kind, Ownership, ROOT, Tree};
pub use walk::Walk;

pub type Map<K, V> = foldhash::HashMap<K, V>;

#[derive(Clone, Copy)]
pub struct BlockInfo {
    pub stamp: Stamp,
    pub length: u64,
    pub file: InodeId,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenFile {
    /// The writer's name. Without one, the NameNode is recovering the file.
    pub holder: Option<CompactString>,
    /// The nodes that the last block is being written to, unless it is complete.
    pub pipeline: Option<Vec<NodeId>>,
    /// The recovery is a truncation, to the recorded length.
    pub exact: bool,
    /// The last block was complete before it was opened again, so its recorded length is known to be on disk.
    /// A checkpoint has a record of its own for this.
    #[serde(skip)]
    pub was_complete: bool,
    /// Where the last block starts, if known, so that each new block does not cost a pass over the others.
    #[serde(skip)]
    last_start: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub cluster_id: String,
    /// The number of the last edit applied.
    pub edit: u64,
    /// The serial numbers, for block ids and stamps, that this namespace has issued. Each run of the NameNode
    /// starts a range from the clock. So an older copy of the namespace never takes later blocks for its own.
    pub issued: Vec<Range<u64>>,
    pub draining: BTreeSet<CompactString>,
}

#[derive(Default)]
pub struct Namespace {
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
}

impl Namespace {
    pub fn new(cluster_id: String, ownership: &Ownership, time_ms: u64) -> Result<Self> {
        let mut namespace = Self {
            header: Header {
                cluster_id,
                ..Header::default()
            },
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
        namespace.add_inode(&root, Kind::Directory(Box::default()))?;
        Ok(namespace)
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
        let add_up = || self.length(details) - self.last_block(file).map_or(0, |last| last.length);
        Ok(self
            .open
            .get(&file)
            .and_then(|open| open.last_start)
            .unwrap_or_else(add_up))
    }

    /// The nodes that a block is being written to, unless it is complete.
    pub fn pipeline(&self, block: BlockId) -> Option<&[NodeId]> {
        let file = self.blocks.get(&block)?.file;
        self.open
            .get(&file)?
            .pipeline
            .as_deref()
            .filter(|_| self.last_block(file).is_some_and(|last| last.id == block))
    }

    /// Makes a backup fit to go on from. Edit numbers continue from a higher one, and the JobTracker, which knows of
    /// later jobs, has to take a new lease.
    pub fn resume_at(&mut self, edit: u64) {
        self.header.edit = self.header.edit.max(edit);
        self.live_jobs.lease = None;
    }

    /// Returns the blocks that the edit deletes. An error means that the edit does not belong to this state.
    pub fn apply(&mut self, edit: &Edit) -> Result<Vec<BlockId>> {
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
            Edit::SetAttributes { inode, attributes } => self.set_attributes(*inode, attributes)?,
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
                (open.pipeline, open.was_complete, open.last_start) =
                    (Some(pipeline.clone()), false, Some(start));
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
            }
            Edit::KeepBlocks { file, count } => {
                let blocks = &mut self.tree.file_mut(*file)?.blocks;
                let (kept, dropped) = blocks.split_at(blocks.len().min(*count as usize));
                freed.extend(dropped);
                *blocks = kept.into();
                let open = self.open_mut(*file)?;
                (open.pipeline, open.last_start) = (None, None);
            }
            Edit::RevokeLease { file, exact } => {
                let open = self.open_mut(*file)?;
                (open.holder, open.exact) = (None, *exact);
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
                drop(self.live_jobs.jobs.insert(*job, record.clone()))
            }
            Edit::RecordVerdict { job, verdict } => {
                let record = self
                    .live_jobs
                    .jobs
                    .get_mut(job)
                    .ok_or_else(|| error!(Damaged, "{job} is not live"))?;
                record.verdict = Some(verdict.clone());
            }
            Edit::EndJob { job } => drop(self.live_jobs.jobs.remove(job)),
            Edit::AddMember { address } => drop(self.guard.members.insert(*address)),
            Edit::MakeHomesPrivate => self.has_private_homes = true,
            Edit::IssueStamp => drop(self.take_serial()),
            Edit::FreshSerials { first } => self.header.issued.push(*first..*first),
            Edit::Remember { call, inode, .. } => {
                self.retry_cache.remember(ANY_USER, *call, *inode)
            }
            Edit::RememberCall { user, call, inode } => {
                self.retry_cache.remember(user, *call, *inode)
            }
            Edit::AgeRetryCache => self.retry_cache.start_generation(),
            Edit::SetDraining {
                node,
                draining: true,
            } => drop(self.header.draining.insert(node.clone())),
            Edit::SetDraining {
                node,
                draining: false,
            } => drop(self.header.draining.remove(node)),
            Edit::DisownOrphans { below } => {
                self.header.issued = std::iter::once(0..below.0.max(self.next_serial())).collect();
            }
        }
        for block in &freed {
            self.blocks.remove(block);
        }
        self.header.edit += 1;
        Ok(freed)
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
        self.tree
            .get_mut(self.tree.parent(inode).unwrap_or(ROOT))?
            .modified_ms = time_ms;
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
        let mut namespace = Namespace::new("cluster".into(), &ownership, 0).unwrap();
        let (file, mut random) = (namespace.tree.next_id(), fastrand::Rng::with_seed(1));
        let inode = NewInode {
            id: file,
            parent: ROOT,
            name: "f".into(),
            ownership,
            mode: 0o644,
            time_ms: 0,
        };
        namespace
            .apply(&Edit::CreateFile {
                inode,
                replication: 1,
                block_chunks: 1,
                holder: "writer".into(),
            })
            .unwrap();
        for _ in 0..500 {
            let count = namespace.tree.file(file).unwrap().blocks.len() as u64;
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
            namespace.apply(&edit).unwrap();
            let blocks: Vec<_> = namespace
                .blocks_of(namespace.tree.file(file).unwrap())
                .collect();
            let others: u64 = blocks.iter().rev().skip(1).map(|block| block.length).sum();
            assert_eq!(
                namespace.last_start(file).unwrap(),
                others,
                "after {edit:?}"
            );
        }
    }
}
