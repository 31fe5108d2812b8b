//! All that the replica store and the NameNode's log ask of a disk, so that a simulation can supply
//! one that loses power.
//!
//! They count on these rules and no others:
//!
//! - A file's bytes and length last through a power cut once [`DiskFile::sync_data`] has returned.
//! - A new, moved or removed name lasts once [`Disk::sync_folder`] has returned for its folder.
//! - Until then, any of those changes may last, in any order, but a sector changes all at once.

mod local;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use sengi_base::Result;

pub use self::local::LocalDisk;

pub const SECTOR_SIZE: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
    /// Makes the file, or empties it, to read and write.
    Create,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub capacity: u64,
    pub free: u64,
}

/// The file system under one data folder.
pub trait Disk: Send + Sync + 'static {
    type File: DiskFile;

    fn open(&self, path: &Path, access: Access) -> io::Result<Self::File>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Makes no missing parent.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Removes a folder with all that it holds, if it exists.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// A folder that does not exist has no names.
    fn list(&self, folder: &Path) -> Result<Vec<OsString>>;

    /// The same for data folders that share their space.
    fn device(&self) -> u64;
    fn space(&self) -> io::Result<Space>;
    /// Writes and syncs a few bytes, and leaves nothing behind.
    fn check_writable(&self) -> io::Result<()>;
    /// Fails once the data folder can no longer be read at all.
    fn check_present(&self) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync + 'static {
    fn length(&self) -> io::Result<u64>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// A hint that a range will be synced, which promises nothing.
    fn start_writeback(&self, offset: u64, length: u64);
    fn sync_data(&self) -> io::Result<()>;
}
