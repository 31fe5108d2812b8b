//! What the cluster's file system and the local one both provide. Paths are absolute and
//! normalised.

use sengi_base::Result;

use crate::files::{Reader, Writer};
use crate::status::{FileStatus, Summary};

/// How [`FileSystem::create_with`](crate::FileSystem::create_with) makes a file.
#[derive(Clone, Debug)]
pub struct CreateOptions {
    pub(crate) overwrite: bool,
    pub(crate) parents: bool,
    pub(crate) replication: Option<u32>,
    pub(crate) block_size: Option<u64>,
    pub(crate) mode: Option<u32>,
    pub(crate) unmasked_mode: Option<u32>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            parents: true,
            replication: None,
            block_size: None,
            mode: None,
            unmasked_mode: None,
        }
    }
}

/// For a mode that another client's umask has narrowed already.
pub fn with_unmasked_mode(options: CreateOptions, unmasked_mode: Option<u32>) -> CreateOptions {
    CreateOptions {
        unmasked_mode,
        ..options
    }
}

impl CreateOptions {
    /// The mode that counts under a default ACL, where the umask does not.
    pub(crate) fn unmasked_mode(&self) -> u32 {
        self.unmasked_mode.or(self.mode).unwrap_or(0o666)
    }

    /// Whether an existing file is replaced. By default it is an error.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether missing folders are made, as they are by default.
    pub fn parents(self, parents: bool) -> Self {
        Self { parents, ..self }
    }

    /// Overrides `dfs.replication`.
    pub fn replication(self, replication: u32) -> Self {
        Self {
            replication: Some(replication),
            ..self
        }
    }

    /// The permission bits on a cluster, in place of those that the umask leaves.
    pub fn mode(self, mode: u32) -> Self {
        Self {
            mode: Some(mode),
            ..self
        }
    }

    /// Overrides `dfs.blocksize`.
    pub fn block_size(self, bytes: u64) -> Self {
        Self {
            block_size: Some(bytes),
            ..self
        }
    }
}

/// What to change of a file or folder. The rest is left as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub modified_ms: Option<u64>,
    pub accessed_ms: Option<u64>,
    pub replication: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    Plain,
    WithBlocks,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Parents {
    MustExist,
    /// As with `mkdir -p`, the folder itself may exist too.
    Create,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Fail,
    Overwrite,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    /// A file or an empty folder.
    Single,
    Recursive,
}

pub trait Backend: Send + Sync {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>>;
    /// A folder's entries in name order, or a file itself.
    fn list(&self, path: &str, listing: Listing) -> Result<Vec<FileStatus>>;
    fn summarize(&self, path: &str) -> Result<Summary>;
    fn make_directory(&self, path: &str, parents: Parents) -> Result<FileStatus>;
    fn rename(&self, from: &str, to: &str, if_exists: IfExists) -> Result<()>;
    fn delete(&self, path: &str, deletion: Deletion) -> Result<()>;
    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()>;
    fn open(&self, path: &str) -> Result<Reader>;
    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer>;
    fn append(&self, path: &str) -> Result<Writer>;
    fn truncate(&self, path: &str, length: u64) -> Result<()>;
}
