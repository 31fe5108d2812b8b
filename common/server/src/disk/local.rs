//! The real [`Disk`]: a folder of this machine.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use sengi_base::lock::{FolderLock, LOCK_FILE};
use sengi_base::{Context, Result, durable, linux};

use super::{Access, Disk, DiskFile, Space};

pub struct LocalDisk {
    root: PathBuf,
    device: u64,
    _lock: Option<FolderLock>,
}

impl LocalDisk {
    /// Makes the folder if it is missing, and keeps other processes out of it.
    pub fn acquire(root: &Path) -> Result<Self> {
        let lock = FolderLock::acquire(root)?;
        Ok(Self {
            root: root.to_owned(),
            device: fs::metadata(root)?.dev(),
            _lock: Some(lock),
        })
    }

    /// For a folder that another process may have acquired.
    pub fn without_lock(root: &Path) -> Result<Self> {
        Ok(Self {
            root: root.to_owned(),
            device: fs::metadata(root)?.dev(),
            _lock: None,
        })
    }
}

impl Disk for LocalDisk {
    type File = File;

    fn open(&self, path: &Path, access: Access) -> io::Result<File> {
        File::options()
            .read(true)
            .write(access != Access::Read)
            .create(access == Access::Create)
            .truncate(access == Access::Create)
            .open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        durable::sync_folder(folder)
    }

    fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        if folder.try_exists().context(folder.display())? {
            for entry in fs::read_dir(folder).context(folder.display())? {
                names.push(entry?.file_name());
            }
        }
        Ok(names)
    }

    fn device(&self) -> u64 {
        self.device
    }

    fn space(&self) -> io::Result<Space> {
        let disk = rustix::fs::statvfs(&self.root)?;
        Ok(Space {
            capacity: disk.f_blocks.saturating_mul(disk.f_frsize),
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
        })
    }

    fn check_writable(&self) -> io::Result<()> {
        // A file without a name, since several checks may run at once.
        let mut file = tempfile::tempfile_in(&self.root)?;
        file.write_all(b"probe")?;
        file.sync_all()
    }

    fn check_present(&self) -> io::Result<()> {
        fs::metadata(self.root.join(LOCK_FILE))?;
        Ok(())
    }
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, bytes, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn start_writeback(&self, offset: u64, length: u64) {
        linux::start_writeback(self, offset, length);
    }

    fn sync_data(&self) -> io::Result<()> {
        File::sync_data(self)
    }
}
