//! The namespace as a sequence of records, for checkpoints. They are a stored format: only add, at
//! the end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use compact_str::CompactString;
use sengi_base::CallId;
use sengi_proto::{BlockId, InodeId, NodeId, Stamp};
use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::edit::LoadedGroups;
use super::guard::Guard;
use super::history::Key;
use super::job_records::JobChange;
use super::known_nodes::KnownNode;
use super::live_jobs::LiveJobs;
use super::retry_cache::CallsRecord;
use super::side_tables::{Quota, Xattrs};
use super::snapshots::{Schedule, Snapshot, SnapshotId};
use super::tokens::IssuedToken;
use super::tree::Ownership;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenFile {
    /// The writer's name. Without one, the NameNode is recovering the file.
    pub holder: Option<CompactString>,
    /// The nodes that the last block is being written to, unless it is complete.
    pub pipeline: Option<Vec<NodeId>>,
    /// The recovery is a truncation, to the recorded length.
    pub is_truncating: bool,
    /// The last block was complete before it was opened again, so its recorded length is known to
    /// be on disk. A checkpoint has a record of its own for this.
    #[serde(skip)]
    pub was_complete: bool,
    /// The block that the last one is being copied from, by a truncation. The file owns both until it
    /// is closed. A checkpoint has a record of its own for this.
    #[serde(skip)]
    pub copy_of: Option<BlockId>,
    /// Where the last block starts, if known, so that each new block does not cost a pass over the
    /// others.
    #[serde(skip)]
    pub(super) last_start: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub cluster_id: String,
    /// The number of the last edit applied.
    pub edit: u64,
    /// The serial numbers, for block ids and stamps, that this namespace has issued. Each run of
    /// the NameNode starts a range from the clock. So an older copy of the namespace never takes
    /// later blocks for its own.
    pub issued: Vec<Range<u64>>,
    pub decommissioning: BTreeSet<CompactString>,
}

#[derive(Serialize, Deserialize)]
pub struct FileRecord {
    pub replication: u16,
    pub block_chunks: u32,
    pub blocks: Vec<(BlockId, Stamp, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct InodeRecord {
    pub id: InodeId,
    pub parent: InodeId,
    pub name: CompactString,
    pub ownership: Ownership,
    pub mode: u16,
    pub modified_ms: u64,
    pub accessed_ms: u64,
    pub file: Option<FileRecord>,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    End,
    Header(Header),
    Inode(InodeRecord),
    Retired(InodeId),
    Open(InodeId, OpenFile),
    /// What format version 1 has in place of [`Self::Calls`].
    Call(CallId, InodeId, u64),
    Guard(Guard),
    WasComplete(InodeId),
    Calls(CallsRecord),
    LiveJobs(LiveJobs),
    LastToken(u64),
    PrivateHomes(bool),
    Level(u32),
    JobChange(JobChange),
    LastJobRequest(u64, u64),
    Acl(InodeId, Acl),
    Xattrs(InodeId, Xattrs),
    Quota(InodeId, Quota),
    Snapshottable(InodeId, Option<Schedule>),
    Snapshot(SnapshotId, Snapshot),
    DeletedSnapshots {
        last_id: SnapshotId,
        unswept: BTreeMap<SnapshotId, InodeId>,
    },
    Absent(Key),
    SnapshotCopy {
        key: Key,
        /// Its blocks have no stamps.
        inode: InodeRecord,
        child_count: u32,
        acl: Option<Acl>,
        xattrs: Option<Xattrs>,
    },
    /// A block that only snapshots have.
    RetainedBlock(BlockId, Stamp, u64),
    /// The block that an open file's last one is being copied from.
    CopyOf(InodeId, BlockId, Stamp, u64),
    Token(IssuedToken),
    Groups(LoadedGroups),
    KnownNode(KnownNode),
}
