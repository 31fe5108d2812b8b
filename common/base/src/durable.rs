//! Steps on files that have to survive a power cut.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rustix::io::Errno;

use crate::{Context, Error, Result};

/// Whether a step failed only because this process, or the machine, had no descriptor to spare.
pub fn is_lack_of_descriptors(error: &Error) -> bool {
    // An error keeps the system's words, and not its number.
    let words_of = |number: Errno| Error::from(io::Error::from(number)).to_string();
    let message = error.to_string();
    message.ends_with(&words_of(Errno::MFILE)) || message.ends_with(&words_of(Errno::NFILE))
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => sync_folder(parent),
        _ => sync_folder(Path::new(".")),
    }
}

/// Makes a folder and any missing parents, and syncs each new name.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|path| !path.as_os_str().is_empty() && !path.exists())
        .collect();
    fs::create_dir_all(folder)?;
    for created in missing {
        sync_parent(created)?;
    }
    Ok(())
}

/// The suffix of a file that [`replace_with`] has not finished.
pub const UNFINISHED_SUFFIX: &str = "unfinished";

/// A journal on the same disk waits behind each sync, so a large file is synced in steps of this
/// size.
pub const SYNC_STEP: usize = 8 << 20;

/// The new content of a file, as it is being written. A flush syncs it.
pub struct Replacement {
    file: BufWriter<File>,
    unsynced: usize,
}

impl Replacement {
    pub fn file(&self) -> &File {
        self.file.get_ref()
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_STEP {
            self.flush()?;
        }
        let count = self.file.write(bytes)?;
        self.unsynced += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.flush()?;
        self.file().sync_all()
    }
}

/// Gives `path` new content, all of it or none.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut Replacement) -> Result<()>) -> Result<()> {
    let unfinished = path.with_added_extension(UNFINISHED_SUFFIX);
    let outcome = write_and_rename(&unfinished, path, fill);
    if outcome.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    outcome.context(path.display())
}

/// The content is synced before it takes the name, and the name before this returns.
fn write_and_rename(
    unfinished: &Path,
    path: &Path,
    fill: impl FnOnce(&mut Replacement) -> Result<()>,
) -> Result<()> {
    let mut writer = Replacement {
        file: BufWriter::with_capacity(1 << 16, File::create(unfinished)?),
        unsynced: 0,
    };
    fill(&mut writer)?;
    writer.flush()?;
    fs::rename(unfinished, path)?;
    sync_parent(path)?;
    Ok(())
}

pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    replace_with(path, |writer| Ok(writer.write_all(content)?))
}
