//! A job's own copy of a shipped file, for tasks that run under the TaskTracker's account and so
//! can write to it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sengi_base::{Context, Result, clock};

/// The mode of shipped files.
pub const READ_AND_RUN: u32 = 0o555;

pub struct JobCopy {
    original: PathBuf,
    path: PathBuf,
    /// The copy's time of modification for as long as nobody has written to it.
    modified: SystemTime,
}

impl JobCopy {
    pub fn new(original: PathBuf, path: PathBuf) -> Result<Self> {
        // Whole seconds are exact on any disk, and one in the past differs from the time of any
        // later write.
        let seconds = (clock::wall_ms() / 1000).saturating_sub(2);
        let copy = Self {
            original,
            path,
            modified: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds),
        };
        copy.write(&copy.path).context(copy.path.display())?;
        Ok(copy)
    }

    fn write(&self, target: &Path) -> io::Result<()> {
        let mut file = File::create_new(target)?;
        io::copy(&mut File::open(&self.original)?, &mut file)?;
        file.set_permissions(fs::Permissions::from_mode(READ_AND_RUN))?;
        file.set_modified(self.modified)
    }

    /// Attempts that have the changed file open keep it.
    pub fn restore_if_changed(&self, scratch: &Path) -> Result<()> {
        let modified = self
            .path
            .symlink_metadata()
            .and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time == self.modified) {
            return Ok(());
        }
        let fresh = scratch.join("restored");
        self.write(&fresh).context(fresh.display())?;
        fs::rename(&fresh, &self.path).context(self.path.display())
    }
}
