//! What a file system says about its files.

use serde::Serialize;

use crate::path::base_name;

/// A file or folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileStatus {
    /// The absolute path, without a scheme.
    pub path: String,
    /// Stays the same when the file is moved.
    pub id: u64,
    /// Whether it is a folder.
    pub is_directory: bool,
    /// In bytes. For a file that is being written, more may be readable.
    pub length: u64,
    /// How many replicas each block should have.
    pub replication: u32,
    /// In bytes.
    pub block_size: u64,
    /// The owner's name.
    pub owner: String,
    /// The group's name.
    pub group: String,
    /// The permission bits and the sticky bit.
    pub mode: u32,
    /// Milliseconds since 1970.
    pub modified_ms: u64,
    /// Milliseconds since 1970.
    pub accessed_ms: u64,
    /// Whether it is being written.
    pub is_open: bool,
    /// Whether it has an ACL beyond its mode.
    pub has_acl: bool,
    /// Whether it is a folder that allows snapshots.
    pub is_snapshottable: bool,
    /// Filled in by [`FileSystem::list_with_blocks`](crate::FileSystem::list_with_blocks) only.
    pub blocks: Vec<BlockLocation>,
}

impl FileStatus {
    /// The last part of the path.
    pub fn name(&self) -> &str {
        base_name(&self.path)
    }
}

/// One block of a file, and where it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BlockLocation {
    /// The number in the names of the replicas' files.
    pub id: u64,
    /// Where in the file the block starts.
    pub offset: u64,
    /// In bytes.
    pub length: u64,
    /// The live replicas that are not known to be damaged.
    pub replicas: Vec<Replica>,
    /// The replicas that are known to be damaged.
    pub damaged: Vec<Replica>,
}

/// Where a replica is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replica {
    /// The node's name.
    pub node: String,
    /// Its rack.
    pub rack: String,
}

/// Totals over a folder and all below it. They include what only its snapshots still hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The folder itself is counted.
    pub directories: u64,
    /// How many files.
    pub files: u64,
    /// Their bytes.
    pub length: u64,
    /// Their bytes times their replication.
    pub replicated_length: u64,
    /// How many of the folders only snapshots hold.
    pub snapshot_directories: u64,
    /// How many of the files only snapshots hold.
    pub snapshot_files: u64,
    /// How many of the bytes only snapshots hold.
    pub snapshot_length: u64,
    /// Those bytes times their replication.
    pub snapshot_replicated_length: u64,
}
