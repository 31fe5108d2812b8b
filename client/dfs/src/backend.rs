//! What the cluster's file system and the local one both provide. Paths are absolute and normalised.

use sengi_base::Result;

use crate::{CreateOptions, FileStatus, Reader, Summary, Writer};

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub modified_ms: Option<u64>,
    pub accessed_ms: Option<u64>,
    pub replication: Option<u32>,
}

pub trait Backend: Send + Sync {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>>;
    /// A folder's entries in name order, or a file itself.
    fn list(&self, path: &str, with_blocks: bool) -> Result<Vec<FileStatus>>;
    fn summarize(&self, path: &str) -> Result<Summary>;
    fn make_directory(&self, path: &str, parents: bool) -> Result<FileStatus>;
    fn rename(&self, from: &str, to: &str, overwrite: bool) -> Result<()>;
    fn delete(&self, path: &str, recursive: bool) -> Result<()>;
    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()>;
    fn open(&self, path: &str) -> Result<Reader>;
    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer>;
    fn append(&self, path: &str) -> Result<Writer>;
    fn truncate(&self, path: &str, length: u64) -> Result<()>;
}
