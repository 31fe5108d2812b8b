//! The changes that the namespace knows. Their order and fields are a stored format: only add, at
//! the end.

use std::sync::Arc;

use compact_str::CompactString;
use sengi_base::CallId;
use sengi_proto::{BlockId, InodeId, JobId, NodeId, Stamp};
use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::job_records::JobChange;
use super::known_nodes::KnownNode;
use super::live_jobs::{JobTrackerLease, LiveJob};
use super::retry_cache::Outcome;
use super::side_tables::Quota;
use super::snapshots::{Schedule, Snapshot, SnapshotId};
use super::tokens::IssuedToken;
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

/// A static mapping of users to groups that an operator has loaded, in the words of the setting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedGroups {
    pub mapping: String,
    /// The NameNode's own setting at the time. Once that changes, it counts again.
    pub replaces: String,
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
    /// Records how a call ended. This edit and those after it are of format version 2.
    RememberCall {
        user: CompactString,
        call: CallId,
        outcome: Outcome,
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
    SetAcl {
        inode: InodeId,
        mode: u16,
        acl: Option<Acl>,
    },
    /// Without a value, it removes the attribute.
    SetXattr {
        inode: InodeId,
        name: CompactString,
        value: Option<Arc<[u8]>>,
    },
    SetQuota {
        folder: InodeId,
        quota: Quota,
    },
    /// Makes a folder snapshottable if it is not, and gives it this schedule.
    SetSnapshottable {
        folder: InodeId,
        schedule: Option<Schedule>,
    },
    DisallowSnapshots {
        folder: InodeId,
    },
    /// It takes the next number.
    CreateSnapshot(Snapshot),
    RenameSnapshot {
        snapshot: SnapshotId,
        name: CompactString,
    },
    /// Deletes a snapshot as far as any caller can tell. What it holds stays until it is swept.
    DeleteSnapshot {
        snapshot: SnapshotId,
    },
    /// Sweeps about this many entries and blocks of deleted snapshots.
    Sweep {
        budget: u32,
    },
    /// Replaces the last block with a new one, into which recovery is to copy this many of its bytes.
    /// That takes the next serial number as its id, and keeps the stamp.
    CopyLastBlock {
        file: InodeId,
        length: u64,
        pipeline: Vec<NodeId>,
    },
    /// Gives an empty, open file a block that this namespace never issued, as under construction.
    AdoptBlock {
        file: InodeId,
        block: BlockId,
        stamp: Stamp,
        length: u64,
        pipeline: Vec<NodeId>,
    },
    RecordToken(IssuedToken),
    LoadGroups(Option<LoadedGroups>),
    RememberNode(KnownNode),
    RemoveNode {
        name: CompactString,
    },
}
