//! One of a DataNode's folders, usually a disk of its own.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sengi_base::lock::{FolderLock, LOCK_FILE};
use sengi_base::stored::{self, Format};
use sengi_base::{Context, ErrorKind, Result, durable};
use sengi_proto::{BlockId, NodeId};
use serde::{Deserialize, Serialize};

const IDENTITY: Format = Format {
    name: "node identity",
    magic: *b"SENGINOD",
    version: 1,
};
const IDENTITY_FILE: &str = "identity";
/// The file by which the operator says that an empty folder is a new disk.
pub const NEW_DISK_MARK: &str = "new-disk";
const SHELF_PREFIX: &str = "blocks-";
const SHELVES: usize = 256;
/// How many consecutive ids share a shelf.
const SHELF_RUN: u64 = 1024;

/// Each volume has a copy, so that any one of them says whose blocks it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster_id: Option<String>,
    /// The highest edit number heard from the NameNode.
    pub highest_edit: u64,
}

/// What a folder looks like before it is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// It has an identity or replicas.
    Used,
    Unreadable,
    /// It holds nothing of a DataNode's, or does not exist.
    Blank,
    MarkedAsNew,
}

impl Content {
    pub fn of(root: &Path) -> Self {
        let entries = match fs::read_dir(root) {
            Ok(entries) => entries,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Self::Blank,
            Err(_) => return Self::Unreadable,
        };
        let mut content = Self::Blank;
        for entry in entries {
            let Ok(entry) = entry else {
                return Self::Unreadable;
            };
            let name = entry.file_name();
            if name == IDENTITY_FILE || name.to_string_lossy().starts_with(SHELF_PREFIX) {
                return Self::Used;
            }
            if name == NEW_DISK_MARK {
                content = Self::MarkedAsNew;
            }
        }
        content
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Full,
    /// Its replicas are served, and new ones go elsewhere.
    NoNewReplicas,
}

pub struct Volume {
    pub root: PathBuf,
    pub device: u64,
    pub reserved: u64,
    pub service: Service,
    /// Why it takes no new replicas.
    fault: Mutex<Option<String>>,
    /// Which subfolders are known to be on disk.
    shelves: [AtomicBool; SHELVES],
    _lock: FolderLock,
}

impl Volume {
    pub fn open(root: &Path, reserved: u64, service: Service) -> Result<Self> {
        let _lock = FolderLock::acquire(root)?;
        let device = fs::metadata(root)?.dev();
        let shelves = std::array::from_fn(|_| AtomicBool::new(false));
        let volume = Self {
            root: root.to_owned(),
            device,
            reserved,
            service,
            fault: Mutex::default(),
            shelves,
            _lock,
        };
        if volume.incoming().exists() {
            fs::remove_dir_all(volume.incoming()).context(volume.incoming().display())?;
        }
        Ok(volume)
    }

    fn identity_path(&self) -> PathBuf {
        self.root.join(IDENTITY_FILE)
    }

    pub fn read_identity(&self) -> Result<Option<Identity>> {
        let path = self.identity_path();
        match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            bytes => stored::decode_next(&mut &IDENTITY.unwrap(&bytes?)?[..]).map(Some),
        }
        .context(path.display())
    }

    pub fn write_identity(&self, identity: &Identity) -> Result<()> {
        durable::replace(
            &self.identity_path(),
            &IDENTITY.wrap(&stored::encode(identity)),
        )?;
        // The mark has done its work, if there is one.
        let _ = fs::remove_file(self.root.join(NEW_DISK_MARK));
        Ok(())
    }

    /// Holds copies until they are complete.
    pub fn incoming(&self) -> PathBuf {
        self.root.join("incoming")
    }

    fn shelf_of(block: BlockId) -> usize {
        (block.0 / SHELF_RUN) as usize % SHELVES
    }

    fn shelf(&self, index: usize) -> PathBuf {
        self.root.join(format!("{SHELF_PREFIX}{index:02x}"))
    }

    pub fn folder_of(&self, block: BlockId) -> PathBuf {
        self.shelf(Self::shelf_of(block))
    }

    pub fn path_of(&self, block: BlockId) -> PathBuf {
        self.folder_of(block).join(block.to_string())
    }

    pub fn prepare_folder_of(&self, block: BlockId) -> Result<()> {
        let is_ready = &self.shelves[Self::shelf_of(block)];
        if !is_ready.load(Ordering::Acquire) {
            self.make_subfolder(&self.folder_of(block))?;
            durable::sync_folder(&self.root)?;
            is_ready.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Never makes the volume itself: if that is gone, so is the disk.
    pub fn make_subfolder(&self, folder: &Path) -> Result<()> {
        match fs::create_dir(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(error).context(folder.display())
            }
            _ => Ok(()),
        }
    }

    /// The blocks of which a data file, a checksum file or both are here.
    pub fn list(&self) -> Result<BTreeSet<BlockId>> {
        let mut blocks = BTreeSet::new();
        for shelf in (0..SHELVES).map(|index| self.shelf(index)) {
            if !shelf.try_exists().context(shelf.display())? {
                continue;
            }
            for entry in fs::read_dir(&shelf).context(shelf.display())? {
                let name = entry?.file_name();
                let id = name.to_str().and_then(|name| {
                    name.strip_prefix("blk_")?
                        .trim_end_matches(".meta")
                        .parse()
                        .ok()
                });
                blocks.extend(id.map(BlockId));
            }
        }
        Ok(blocks)
    }

    /// The disk's size and its free bytes, both less what is reserved.
    pub fn space(&self) -> Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.root).map_err(std::io::Error::from)?;
        let usable = |blocks: u64| {
            blocks
                .saturating_mul(disk.f_frsize)
                .saturating_sub(self.reserved)
        };
        Ok((usable(disk.f_blocks), usable(disk.f_bavail)))
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    /// Tries a write, and keeps new replicas away while that fails. A full disk is no fault.
    pub fn probe(&self) {
        self.shelves
            .iter()
            .for_each(|is_ready| is_ready.store(false, Ordering::Release));
        // A file without a name, since several probes may run at once.
        let write = |mut file: fs::File| file.write_all(b"probe").and_then(|()| file.sync_all());
        let outcome = tempfile::tempfile_in(&self.root)
            .and_then(write)
            .context(self.root.display());
        let fault = outcome
            .err()
            .filter(|error| error.kind() != ErrorKind::NoSpace);
        *self.fault.lock() = fault.map(|error| error.to_string());
    }

    /// Fails once the folder can no longer be read at all.
    pub fn check_present(&self) -> Result<()> {
        fs::metadata(self.root.join(LOCK_FILE))
            .map(drop)
            .context(self.root.display())
    }
}
