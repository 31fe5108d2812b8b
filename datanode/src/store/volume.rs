//! One of a DataNode's data folders, usually a disk of its own, and where replicas lie in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sengi_base::{Context, ErrorKind, Result};
use sengi_proto::BlockId;

use sengi_server::disk::{Disk, Space};

pub const SUBFOLDER_PREFIX: &str = "blocks-";
const SUBFOLDERS: usize = 256;
/// How many consecutive block ids share a subfolder.
const IDS_PER_SUBFOLDER: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Full,
    /// Its replicas are served, and new ones go elsewhere.
    NoNewReplicas,
}

pub struct Volume<D> {
    pub disk: D,
    pub root: PathBuf,
    /// How many bytes of the disk are to stay free.
    pub reserved: u64,
    service: Service,
    /// Why the latest probe failed.
    fault: Mutex<Option<String>>,
    /// Which subfolders are known to be on disk.
    synced_subfolders: [AtomicBool; SUBFOLDERS],
}

impl<D: Disk> Volume<D> {
    /// Deletes the temporary replicas that the last process left.
    pub fn open(disk: D, root: &Path, reserved: u64, service: Service) -> Result<Self> {
        let volume = Self {
            disk,
            root: root.to_owned(),
            reserved,
            service,
            fault: Mutex::default(),
            synced_subfolders: std::array::from_fn(|_| AtomicBool::new(false)),
        };
        let incoming = volume.incoming();
        let removed = volume.disk.remove_folder(&incoming);
        removed.context(incoming.display())?;
        Ok(volume)
    }

    /// Holds copies from other DataNodes until they are complete.
    pub fn incoming(&self) -> PathBuf {
        self.root.join("incoming")
    }

    fn subfolder(&self, index: usize) -> PathBuf {
        self.root.join(format!("{SUBFOLDER_PREFIX}{index:02x}"))
    }

    pub fn folder_of(&self, block: BlockId) -> PathBuf {
        self.subfolder(subfolder_index(block))
    }

    pub fn path_of(&self, block: BlockId) -> PathBuf {
        self.folder_of(block).join(block.to_string())
    }

    pub fn prepare_folder_of(&self, block: BlockId) -> Result<()> {
        let is_synced = &self.synced_subfolders[subfolder_index(block)];
        if !is_synced.load(Ordering::Acquire) {
            self.make_subfolder(&self.folder_of(block))?;
            self.disk.sync_folder(&self.root)?;
            is_synced.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Never makes the volume itself: if that is gone, so is the disk.
    pub fn make_subfolder(&self, folder: &Path) -> Result<()> {
        match self.disk.create_folder(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(error).context(folder.display())
            }
            _ => Ok(()),
        }
    }

    /// The blocks of which a data file, a checksum file or both are here.
    pub fn list(&self) -> Result<BTreeSet<BlockId>> {
        let mut blocks = BTreeSet::new();
        for index in 0..SUBFOLDERS {
            for name in self.disk.list(&self.subfolder(index))? {
                if let Some(block) = name.to_str().and_then(block_of_file) {
                    blocks.insert(block);
                }
            }
        }
        Ok(blocks)
    }

    /// The disk's space, less what is reserved.
    pub fn space(&self) -> Result<Space> {
        let space = self.disk.space()?;
        Ok(Space {
            capacity: space.capacity.saturating_sub(self.reserved),
            free: space.free.saturating_sub(self.reserved),
        })
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    pub fn takes_replicas(&self) -> bool {
        self.service == Service::Full && self.fault().is_none()
    }

    /// Tries a write, and keeps new replicas away while that fails. A full disk is no fault.
    pub fn probe(&self) {
        for is_synced in &self.synced_subfolders {
            is_synced.store(false, Ordering::Release);
        }
        let fault = match self.disk.check_writable().context(self.root.display()) {
            Err(error) if error.kind() != ErrorKind::NoSpace => Some(error.to_string()),
            _ => None,
        };
        *self.fault.lock() = fault;
    }

    /// Fails once the folder can no longer be read at all.
    pub fn check_present(&self) -> Result<()> {
        self.disk.check_present().context(self.root.display())
    }
}

fn subfolder_index(block: BlockId) -> usize {
    (block.0 / IDS_PER_SUBFOLDER) as usize % SUBFOLDERS
}

fn block_of_file(name: &str) -> Option<BlockId> {
    let number = name.strip_prefix("blk_")?.trim_end_matches(".meta");
    number.parse().ok().map(BlockId)
}
