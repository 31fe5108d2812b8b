//! All of a DataNode's volumes: which are in service, and which takes the next replica.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sengi_base::{Result, fail};
use sengi_proto::fs;

use super::volume::Volume;
use sengi_server::disk::{Disk, Space};

pub struct Volumes<D> {
    in_service: Mutex<Vec<Arc<Volume<D>>>>,
    /// For each volume that is out of service until a restart, the reason.
    failed: Mutex<Vec<String>>,
    turn: AtomicUsize,
}

impl<D: Disk> Volumes<D> {
    pub fn new(in_service: Vec<Arc<Volume<D>>>, failed: Vec<String>) -> Self {
        Self {
            in_service: Mutex::new(in_service),
            failed: Mutex::new(failed),
            turn: AtomicUsize::new(0),
        }
    }

    pub fn in_service(&self) -> Vec<Arc<Volume<D>>> {
        self.in_service.lock().clone()
    }

    /// If so, the node may have replicas that it cannot see.
    pub fn any_has_failed(&self) -> bool {
        !self.failed.lock().is_empty()
    }

    pub fn retire(&self, volume: &Arc<Volume<D>>, reason: String) {
        tracing::error!("a folder is out of service: {reason}");
        self.in_service
            .lock()
            .retain(|other| !Arc::ptr_eq(other, volume));
        self.failed.lock().push(reason);
    }

    /// The volumes that take new replicas.
    fn writable(&self) -> Vec<(Arc<Volume<D>>, Space)> {
        let mut writable = Vec::new();
        for volume in self.in_service() {
            if volume.takes_replicas()
                && let Ok(space) = volume.space()
            {
                writable.push((volume, space));
            }
        }
        writable
    }

    /// Takes turns among the volumes with room for `size` bytes, or else picks the emptiest.
    pub fn choose(&self, size: u64) -> Result<Arc<Volume<D>>> {
        let mut candidates = self.writable();
        let Some(most_free) = candidates.iter().map(|(_, space)| space.free).max() else {
            let faults = self.faults().join("; ");
            fail!(NoSpace, "none of its folders works: {faults}");
        };
        if most_free == 0 {
            fail!(NoSpace, "its disks are full");
        }
        let enough = most_free.min(size.max(1));
        candidates.retain(|(_, space)| space.free >= enough);
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let (volume, _) = candidates.swap_remove(turn % candidates.len());
        Ok(volume)
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = self.failed.lock().clone();
        faults.extend(self.in_service().iter().filter_map(|volume| volume.fault()));
        faults
    }

    /// Volumes that share a device count once.
    pub fn space(&self) -> fs::Space {
        let mut total = fs::Space {
            failed_folders: self.faults(),
            ..Default::default()
        };
        let mut devices = BTreeSet::new();
        for (volume, space) in self.writable() {
            if devices.insert(volume.disk.device()) {
                total.capacity += space.capacity;
                total.free += space.free;
            }
        }
        total
    }
}
