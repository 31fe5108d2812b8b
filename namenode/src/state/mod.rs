//! All of the NameNode's state that outlives the process. [`State::apply`] is the only way that it
//! changes, and it depends on nothing but the state and the edit.

pub mod acl;
mod block_map;
mod children;
mod edit;
mod guard;
mod history;
mod job_records;
mod known_nodes;
mod live_jobs;
mod namespace;
mod reach;
mod records;
mod retry_cache;
mod side_tables;
mod snapshots;
mod tokens;
mod tree;
mod usage;
mod view;
mod walk;

use std::ops::Deref;

use sengi_base::{Result, error, fail};
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, Stamp};

use self::guard::Guard;
use self::retry_cache::{ANY_USER, RetryCache};
use self::tokens::IssuedTokens;

pub use block_map::{BlockMap, SHARDS};
pub use edit::{Attributes, Edit, LoadedGroups, NewInode};
pub use history::Key;
pub use job_records::{JobChange, JobRecords};
pub use known_nodes::{KnownNode, KnownNodes};
pub use live_jobs::{JobTrackerLease, LiveJob, LiveJobs};
pub use namespace::{BlockInfo, Namespace, Released};
pub use reach::Reach;
pub use records::{Header, InodeRecord, OpenFile, Record};
pub use retry_cache::{GENERATIONS, Outcome};
pub use side_tables::Quota;
pub use snapshots::{Schedule, Snapshot, SnapshotId};
pub use tokens::IssuedToken;
pub use tree::{File, Kind, Ownership, ROOT, Tree, slot_of};
pub use usage::{Retained, Usage};
pub use view::{View, id_in, is_in_snapshot};
pub use walk::Walk;

pub use foldhash::HashMap as Map;

/// The highest feature level that this release knows. A state of level 0 can still be written as sengi
/// 0.1.0 reads it. An edit whose effect an earlier release could not keep is made only at a higher level.
pub const LEVEL: u32 = 1;

/// What an edit has done to blocks, for whoever looks after their replicas.
pub enum BlockChange {
    None,
    Released(Released),
    /// It is no longer under construction.
    Completed(BlockId),
    /// They belong to another file now.
    Moved(Box<[BlockId]>),
    /// Their file's replication has been set.
    Replication(Box<[BlockId]>),
    /// A node's replicas have ceased to count, or count again.
    Decommissioning,
    /// The node of this name is gone for good.
    NodeRemoved(String),
}

/// A serial number that no counter has reached by this time, at up to a million steps a second.
pub fn serial_at(wall_ms: u64) -> u64 {
    wall_ms * 1000
}

/// It reads as its namespace does.
#[derive(Default)]
pub struct State {
    header: Header,
    namespace: Namespace,
    retry_cache: RetryCache,
    guard: Guard,
    live_jobs: LiveJobs,
    /// The latest date that a user's token has been given.
    last_token_ms: u64,
    has_private_homes: bool,
    level: u32,
    job_records: JobRecords,
    tokens: IssuedTokens,
    groups: Option<LoadedGroups>,
    known_nodes: KnownNodes,
}

impl Deref for State {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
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
        state
            .namespace
            .add_inode(&root, Kind::Directory(Box::default()))?;
        Ok(state)
    }

    pub fn header(&self) -> &Header {
        &self.header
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

    pub fn tokens(&self) -> &IssuedTokens {
        &self.tokens
    }

    pub fn loaded_groups(&self) -> Option<&LoadedGroups> {
        self.groups.as_ref()
    }

    pub fn known_nodes(&self) -> &KnownNodes {
        &self.known_nodes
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

    /// Makes a backup fit to go on from. Edit numbers continue from a higher one, and the
    /// JobTracker, which knows of later jobs, has to take a new lease.
    pub fn resume_at(&mut self, edit: u64) {
        self.header.edit = self.header.edit.max(edit);
        self.live_jobs.lease = None;
    }

    /// An error means that the edit does not belong to this state.
    pub fn apply(&mut self, edit: &Edit) -> Result<BlockChange> {
        let mut change = BlockChange::None;
        let namespace = &mut self.namespace;
        match edit {
            Edit::MakeDirectory(inode) => {
                namespace.add_inode(inode, Kind::Directory(Box::default()))?
            }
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
                namespace.add_inode(inode, Kind::File(file))?;
                namespace.open(inode.id, Some(holder.clone()))?;
            }
            Edit::Rename {
                inode,
                parent,
                name,
                time_ms,
            } => namespace.rename(*inode, *parent, name.clone(), *time_ms)?,
            Edit::Delete { inode, time_ms } => {
                let mut released = Released::default();
                namespace.detach(*inode, *time_ms)?;
                namespace.reclaim_subtree(*inode, usize::MAX, &mut released)?;
                change = BlockChange::Released(released);
            }
            Edit::Detach { inode, time_ms } => namespace.detach(*inode, *time_ms)?,
            Edit::Reclaim { budget } => {
                change = BlockChange::Released(namespace.reclaim(*budget as usize)?)
            }
            Edit::SetAttributes { inode, attributes } => {
                namespace.set_attributes(*inode, attributes)?;
                if attributes.replication.is_some() {
                    change =
                        BlockChange::Replication(namespace.tree().file(*inode)?.blocks.clone());
                }
            }
            Edit::SetAcl { inode, mode, acl } => namespace.set_acl(*inode, *mode, acl.as_ref())?,
            Edit::SetXattr { inode, name, value } => {
                namespace.set_xattr(*inode, name, value.as_ref())?
            }
            Edit::SetQuota { folder, quota } => namespace.set_quota(*folder, *quota)?,
            Edit::SetSnapshottable { folder, schedule } => {
                namespace.snapshots_mut().set_schedule(*folder, *schedule)
            }
            Edit::DisallowSnapshots { folder } => namespace.snapshots_mut().disallow(*folder),
            Edit::CreateSnapshot(snapshot) => {
                let id = namespace.snapshots().next_id();
                namespace.snapshots_mut().add(id, snapshot.clone());
            }
            Edit::RenameSnapshot { snapshot, name } => {
                namespace.snapshots_mut().rename(*snapshot, name.clone())?
            }
            Edit::DeleteSnapshot { snapshot } => namespace.snapshots_mut().delete(*snapshot)?,
            Edit::Sweep { budget } => {
                change = BlockChange::Released(namespace.sweep(*budget as usize))
            }
            Edit::Reopen { file, holder } => namespace.open(*file, holder.clone())?,
            Edit::AddBlock { file, pipeline } => {
                let serial = self.take_serial();
                let block = Block {
                    id: BlockId(serial),
                    stamp: Stamp(serial),
                    length: 0,
                };
                self.namespace.add_block(*file, block, pipeline.clone())?;
            }
            Edit::AdoptBlock {
                file,
                block,
                stamp,
                length,
                pipeline,
            } => {
                self.count_as_issued(*block)?;
                let block = Block {
                    id: *block,
                    stamp: *stamp,
                    length: *length,
                };
                self.namespace.add_block(*file, block, pipeline.clone())?;
            }
            Edit::CopyLastBlock {
                file,
                length,
                pipeline,
            } => {
                let id = BlockId(self.take_serial());
                self.namespace
                    .copy_last_block(*file, id, *length, pipeline.clone())?;
            }
            Edit::SetLastBlock {
                file,
                stamp,
                length,
                pipeline,
            } => {
                let last = namespace.set_last_block(*file, *stamp, *length, pipeline.clone())?;
                if pipeline.is_none() {
                    change = BlockChange::Completed(last);
                }
            }
            Edit::KeepBlocks { file, count } => {
                change = BlockChange::Released(namespace.keep_blocks(*file, *count as usize)?);
            }
            Edit::RevokeLease {
                file,
                is_truncating,
            } => namespace.revoke_lease(*file, *is_truncating)?,
            Edit::Close { file, time_ms } => {
                change = BlockChange::Released(namespace.close(*file, *time_ms)?)
            }
            Edit::MoveBlocks { from, to, time_ms } => {
                change = BlockChange::Moved(namespace.move_blocks(*from, *to, *time_ms)?);
            }
            Edit::RecordToken(token) => {
                self.tokens.forget_expired(token.issued_ms);
                self.tokens.add(token.clone());
            }
            Edit::LoadGroups(groups) => self.groups = groups.clone(),
            Edit::RememberNode(node) => {
                self.known_nodes.insert(node.name.clone(), node.clone());
            }
            Edit::RemoveNode { name } => {
                self.known_nodes.remove(name);
                change = BlockChange::NodeRemoved(name.to_string());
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
                self.retry_cache
                    .remember(ANY_USER, *call, Outcome::done(*inode))
            }
            Edit::RememberCall {
                user,
                call,
                outcome,
            } => self.retry_cache.remember(user, *call, *outcome),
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
        self.header.edit += 1;
        Ok(change)
    }

    pub fn check_invariants(&self) {
        self.namespace.check_invariants();
        for (&block, _) in self.blocks().iter() {
            assert!(self.has_issued(block), "{block} was never issued");
        }
    }

    /// The state as a checkpoint holds it.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (epoch, serial) = self.job_records.last_request;
        // The level comes first, so that an earlier release meets it before any record that it cannot read.
        [
            Record::Level(self.level),
            Record::Header(self.header.clone()),
        ]
        .into_iter()
        .chain(self.namespace.records())
        .chain(self.tokens.iter().cloned().map(Record::Token))
        .chain(self.groups.clone().map(Record::Groups))
        .chain(self.known_nodes.values().cloned().map(Record::KnownNode))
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
                let calls = calls.done_calls().into_iter();
                calls
                    .map(|(call, inode)| Record::Call(call, inode, time_ms))
                    .collect()
            }
            Record::LiveJobs(_)
            | Record::LastToken(_)
            | Record::PrivateHomes(_)
            | Record::Level(_)
            | Record::Token(_)
            | Record::KnownNode(_)
            | Record::DeletedSnapshots { .. }
            | Record::JobChange(_)
            | Record::LastJobRequest(..) => Vec::new(),
            record => vec![record],
        })
    }

    /// Takes in the next record, starting from an empty value.
    pub fn load(&mut self, record: Record) -> Result<()> {
        match record {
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
            Record::Token(token) => self.tokens.add(token),
            Record::Groups(groups) => self.groups = Some(groups),
            Record::KnownNode(node) => {
                self.known_nodes.insert(node.name.clone(), node);
            }
            Record::Call(call, inode, _) => {
                self.retry_cache
                    .remember(ANY_USER, call, Outcome::done(inode))
            }
            Record::Calls(calls) => self.retry_cache.load(calls),
            of_namespace => self.namespace.load(of_namespace)?,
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

    /// For an id that lies between the ranges of those that have been.
    fn count_as_issued(&mut self, block: BlockId) -> Result<()> {
        if self.has_issued(block) || block.0 >= self.next_serial() {
            fail!(Damaged, "{block} is not an orphan");
        }
        let issued = &mut self.header.issued;
        let index = issued.partition_point(|range| range.end <= block.0);
        match issued[..index].last_mut() {
            Some(previous) if previous.end == block.0 => previous.end += 1,
            _ => issued.insert(index, block.0..block.0 + 1),
        }
        Ok(())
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
        let file = state.tree().next_id();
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
            let count = state.tree().file(file).unwrap().blocks.len() as u64;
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
            let blocks: Vec<_> = state.blocks_of(state.tree().file(file).unwrap()).collect();
            let others: u64 = blocks.iter().rev().skip(1).map(|block| block.length).sum();
            assert_eq!(state.last_start(file).unwrap(), others, "after {edit:?}");
        }
    }
}
