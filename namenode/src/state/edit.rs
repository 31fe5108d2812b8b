//! The changes that the namespace knows. Their order and fields are a stored format: only add, at
//! the end.

use compact_str::CompactString;
use sengi_base::CallId;
use sengi_proto::{BlockId, InodeId, JobId, NodeId, Stamp};
use serde::{Deserialize, Serialize};

use super::job_records::JobChange;
use super::live_jobs::{JobTrackerLease, LiveJob};
use super::tree::Ownership;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewInode {
    pub id: InodeId,
    pub parent: InodeId,
    pub name: CompactString,
    pub ownership: Ownership,
    pub mode: u16,
    pub time_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u16>,
    pub ownership: Option<Ownership>,
    pub modified_ms: Option<u64>,
    pub accessed_ms: Option<u64>,
    pub replication: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    MakeDirectory(NewInode),
    CreateFile {
        inode: NewInode,
        replication: u16,
        block_chunks: u32,
        holder: CompactString,
    },
    Rename {
        inode: InodeId,
        parent: InodeId,
        name: CompactString,
        time_ms: u64,
    },
    Delete {
        inode: InodeId,
        time_ms: u64,
    },
    SetAttributes {
        inode: InodeId,
        attributes: Attributes,
    },
    /// Opens a closed file: for a writer, or without one for recovery.
    Reopen {
        file: InodeId,
        holder: Option<CompactString>,
    },
    /// Adds a block, which takes the next serial number as its id and its stamp.
    AddBlock {
        file: InodeId,
        pipeline: Vec<NodeId>,
    },
    /// Changes the last block. With a pipeline it is being written, and without one it is complete.
    SetLastBlock {
        file: InodeId,
        stamp: Stamp,
        length: u64,
        pipeline: Option<Vec<NodeId>>,
    },
    KeepBlocks {
        file: InodeId,
        count: u64,
    },
    /// Takes the file from its writer. With `is_truncating`, the last block is to be cut to its
    /// recorded length.
    RevokeLease {
        file: InodeId,
        is_truncating: bool,
    },
    Close {
        file: InodeId,
        time_ms: u64,
    },
    /// Uses up the next serial number, as a stamp.
    IssueStamp,
    /// Makes serial numbers go on from `first`.
    FreshSerials {
        first: u64,
    },
    /// What format version 1 has in place of [`Self::RememberCall`].
    Remember {
        call: CallId,
        inode: InodeId,
        time_ms: u64,
    },
    SetDecommissioning {
        node: CompactString,
        decommissioning: bool,
    },
    /// Treats blocks that this namespace never issued as its own, and so as deleted.
    DisownOrphans {
        below: BlockId,
    },
    /// Moves all of a closed file's blocks to the end of another.
    MoveBlocks {
        from: InodeId,
        to: InodeId,
        time_ms: u64,
    },
    RevokeToken {
        id: u64,
    },
    RevokeUser {
        user: CompactString,
        time_ms: u64,
    },
    AddMember {
        address: std::net::IpAddr,
    },
    /// Records that a call took effect, and on which inode. This edit and those after it are of
    /// format version 2.
    RememberCall {
        user: CompactString,
        call: CallId,
        inode: InodeId,
    },
    /// Starts a new generation in the retry cache, which drops the oldest.
    AgeRetryCache,
    /// Deletes a subtree as far as any caller can tell. Its inodes and blocks stay until they are
    /// reclaimed.
    Detach {
        inode: InodeId,
        time_ms: u64,
    },
    /// Frees about this many detached inodes and blocks.
    Reclaim {
        budget: u32,
    },
    GrantJobTrackerLease(JobTrackerLease),
    AcceptJob {
        job: JobId,
        record: LiveJob,
    },
    RecordVerdict {
        job: JobId,
        verdict: Vec<u8>,
    },
    EndJob {
        job: JobId,
    },
    /// Notes the date of a token, so that a revocation covers it whatever the clock says then.
    IssueToken {
        time_ms: u64,
    },
    /// The first edit of a cluster that is secure from its start.
    MakeHomesPrivate,
    /// Allows what releases below this feature level cannot read. This edit and those after it are
    /// of format version 3.
    RaiseLevel {
        level: u32,
    },
    ChangeJobRecords(JobChange),
    /// Records the last request that has changed them.
    NoteJobRequest {
        epoch: u64,
        serial: u64,
    },
}
