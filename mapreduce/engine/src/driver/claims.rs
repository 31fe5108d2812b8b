//! Keeping local drivers that run at the same time out of each other's temporary folders.
//!
//! A stage's folder is named by what it is made from, so two drivers that do the same work want the
//! same folder. The first claims it, and the second gets `FOLDER-1`, and so on. A claim is the file
//! `FOLDER.claim`: a hard link to a file that its driver keeps locked. So it ends with the driver,
//! even a killed one, and any number of claims take one descriptor. A later driver looks first for
//! a folder that exists and is unclaimed, and so resumes the driver that left it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use tempfile::NamedTempFile;

/// How many of a stage's folders are searched for one that a failed driver has left.
const SEARCHED_FOLDERS: usize = 64;

/// One driver's claims.
pub struct Claims {
    root: String,
    lock: NamedTempFile,
    folders: Vec<String>,
}

fn numbered(folder: &str, number: usize) -> String {
    if number == 0 {
        folder.to_owned()
    } else {
        format!("{folder}-{number}")
    }
}

fn claim_file(folder: &str) -> String {
    format!("{folder}.claim")
}

fn is_claimed(folder: &str) -> io::Result<bool> {
    let claim = match File::open(claim_file(folder)) {
        Ok(claim) => claim,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error),
    };
    match claim.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn choose(wanted: &str) -> io::Result<String> {
    for number in 0..SEARCHED_FOLDERS {
        let folder = numbered(wanted, number);
        if Path::new(&folder).exists() && !is_claimed(&folder)? {
            return Ok(folder);
        }
    }
    let mut number = 0;
    while is_claimed(&numbered(wanted, number))? {
        number += 1;
    }
    Ok(numbered(wanted, number))
}

impl Claims {
    /// `root` is the local folder that holds all stages.
    pub fn new(root: &str) -> io::Result<Self> {
        let lock = NamedTempFile::with_prefix_in("driver-", root)?;
        lock.as_file().lock()?;
        Ok(Self {
            root: root.to_owned(),
            lock,
            folders: Vec::new(),
        })
    }

    /// Returns the folder that is this driver's from now on: the one it wants, or a numbered twin.
    pub fn claim(&mut self, wanted: &str) -> io::Result<String> {
        // Drivers choose one at a time.
        let turn = File::open(&self.root)?;
        turn.lock()?;
        let folder = choose(wanted)?;
        let _ = fs::remove_file(claim_file(&folder));
        fs::hard_link(self.lock.path(), claim_file(&folder))?;
        // Old files in the root are swept away.
        self.lock.as_file().set_modified(SystemTime::now())?;
        self.folders.push(folder.clone());
        Ok(folder)
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_file(claim_file(folder));
        }
    }
}
