//! All of a DataNode's volumes: which are in service, how much room they have, and whose they are.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sengi_common::{ErrorKind, Result, error, fail};
use sengi_proto::{NodeId, fs};

use super::volume::{Identity, Volume};

pub struct Disks {
    volumes: Mutex<Vec<Arc<Volume>>>,
    /// Why each folder that is out of service until a restart is so.
    lost: Mutex<Vec<String>>,
    /// A folder was new at the start while another was not. It may be the mount point of a disk that is away.
    has_blank: bool,
    turn: AtomicUsize,
}

impl Disks {
    /// A folder that cannot be used takes out only itself.
    pub fn open(folders: &[PathBuf], reserved: u64) -> Result<(Self, Identity)> {
        let (mut volumes, mut lost, mut identities) = (Vec::<Arc<Volume>>::new(), Vec::new(), Vec::new());
        for folder in folders {
            if volumes.iter().any(|volume| volume.root.canonicalize().ok() == folder.canonicalize().ok()) {
                fail!(InvalidInput, "dfs.datanode.data.dir names {} twice", folder.display());
            }
            match Volume::open(folder, reserved).and_then(|volume| Ok((read_identity(&volume)?, volume))) {
                Ok((identity, volume)) => {
                    identities.extend(identity);
                    volumes.push(Arc::new(volume));
                }
                Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unsupported) => return Err(error),
                Err(error) => {
                    tracing::error!("a folder is out of service: {error}");
                    lost.push(error.to_string());
                }
            }
        }
        if volumes.is_empty() {
            fail!(InvalidInput, "no folder of dfs.datanode.data.dir can be used: {}", lost.join("; "));
        }
        let mut clusters: BTreeSet<_> = identities.iter().filter_map(|identity| identity.cluster_id.clone()).collect();
        if clusters.len() > 1 {
            fail!(InvalidInput, "the folders of dfs.datanode.data.dir belong to different clusters: {clusters:?}");
        }
        let identity = Identity {
            node: identities.first().map_or(NodeId(fastrand::u64(..)), |identity| identity.node),
            cluster_id: clusters.pop_first(),
            highest_edit: identities.iter().map(|identity| identity.highest_edit).max().unwrap_or(0),
        };
        let has_blank = (1..volumes.len()).contains(&identities.len());
        Ok((
            Self { volumes: Mutex::new(volumes), lost: Mutex::new(lost), has_blank, turn: AtomicUsize::new(0) },
            identity,
        ))
    }

    pub fn volumes(&self) -> Vec<Arc<Volume>> {
        self.volumes.lock().clone()
    }

    pub fn may_lack_a_folder(&self) -> bool {
        self.has_blank || !self.lost.lock().is_empty()
    }

    pub fn retire(&self, volume: &Arc<Volume>, reason: String) {
        tracing::error!("a folder is out of service: {reason}");
        self.volumes.lock().retain(|other| !Arc::ptr_eq(other, volume));
        self.lost.lock().push(reason);
    }

    /// Succeeds if any volume takes it.
    pub fn write_identity(&self, identity: &Identity) -> Result<()> {
        let outcomes = self.volumes().into_iter().map(|volume| volume.write_identity(identity));
        outcomes.reduce(Result::or).unwrap_or_else(|| Err(self.no_volume()))
    }

    /// The volumes that take new replicas, each with its size and free bytes.
    fn writable(&self) -> Vec<(Arc<Volume>, u64, u64)> {
        let sound = self.volumes().into_iter().filter(|volume| volume.fault().is_none());
        sound.filter_map(|volume| volume.space().ok().map(|(size, free)| (volume, size, free))).collect()
    }

    /// Takes turns among the volumes with room for `size` bytes, or else picks the emptiest.
    pub fn choose(&self, size: u64) -> Result<Arc<Volume>> {
        let mut volumes = self.writable();
        let enough = volumes.iter().map(|(_, _, free)| *free).max().ok_or_else(|| self.no_volume())?.min(size.max(1));
        if enough == 0 {
            fail!(NoSpace, "its disks are full");
        }
        volumes.retain(|(_, _, free)| *free >= enough);
        Ok(volumes.swap_remove(self.turn.fetch_add(1, Ordering::Relaxed) % volumes.len()).0)
    }

    fn no_volume(&self) -> sengi_common::Error {
        error!(NoSpace, "none of its folders works: {}", self.faults().join("; "))
    }

    fn faults(&self) -> Vec<String> {
        let lost = self.lost.lock().clone();
        lost.into_iter().chain(self.volumes().iter().filter_map(|volume| volume.fault())).collect()
    }

    pub fn space(&self) -> fs::Space {
        let (mut space, mut devices) =
            (fs::Space { failed_folders: self.faults(), ..Default::default() }, BTreeSet::new());
        for (_, size, free) in self.writable().into_iter().filter(|(volume, _, _)| devices.insert(volume.device)) {
            space.capacity += size;
            space.free += free;
        }
        space
    }
}

/// The replicas matter more than a damaged identity, which is written again.
fn read_identity(volume: &Volume) -> Result<Option<Identity>> {
    match volume.read_identity() {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::warn!("{error}; replacing it");
            Ok(None)
        }
        identity => identity,
    }
}
