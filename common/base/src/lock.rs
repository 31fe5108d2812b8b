//! Keeping a folder to one process.

use std::fs::File;
use std::path::Path;

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::process::{Flock, FlockType};

use crate::{Context, Result, durable, fail};

pub const LOCK_FILE: &str = "lock";

/// Keeps other processes out of a folder. The kernel lets go when the process dies, even before it
/// is reaped.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Makes the folder if it is missing.
    pub fn acquire(folder: &Path) -> Result<Self> {
        durable::create_folder(folder).context(folder.display())?;
        let path = folder.join(LOCK_FILE);
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .context(path.display())?;
        let locked = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
        if let Err(Errno::AGAIN | Errno::ACCESS) = locked {
            let holder = match Self::holder(folder) {
                Some(pid) => format!("process {pid}"),
                None => "another process".to_owned(),
            };
            fail!(
                Busy,
                "{} is in use by {holder}; stop it or choose another folder",
                folder.display()
            );
        }
        locked
            .map_err(std::io::Error::from)
            .context(path.display())?;
        Ok(Self { _file: file })
    }

    /// For a daemon, whose other threads go on working in the folder after its `run` has returned.
    pub fn keep_until_exit(self) {
        std::mem::forget(self);
    }

    /// The other process that holds the folder. A holder must not ask: closing the file would drop
    /// its lock.
    pub fn holder(folder: &Path) -> Option<u32> {
        let file = File::open(folder.join(LOCK_FILE)).ok()?;
        let lock =
            rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
        Some(lock.pid?.as_raw_pid() as u32)
    }
}
