//! Finding replicas that are damaged, and volumes that have gone.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use sengi_base::ErrorKind;
use sengi_proto::datanode::change::Change;

use super::{Files, Replica, State, Store, pieces};

impl Store {
    /// Reads a replica through, calling `pace` with the size of each piece, and reports it if it is damaged.
    pub fn verify(&self, replica: &Arc<Replica>, mut pace: impl FnMut(u64)) {
        let State {
            header, written, ..
        } = replica.state();
        let outcome = Files::read_only(&replica.path()).and_then(|files| {
            pieces(0..written.length).try_for_each(|piece| {
                files
                    .read_verified(piece, header.kind, written)
                    .map(|data| pace(data.len() as u64))
            })
        });
        replica.update(|state| state.last_verified = Some(Instant::now()));
        // A truncation that ran meanwhile explains a failure.
        if let Err(error) = outcome
            && replica.state().header.stamp == header.stamp
        {
            self.mark_damaged(replica, &error);
        }
    }

    pub(super) fn mark_damaged(&self, replica: &Arc<Replica>, cause: &sengi_base::Error) {
        let is_current = self
            .get(replica.id)
            .is_ok_and(|current| Arc::ptr_eq(&current, replica));
        let is_transient = cause.kind() == ErrorKind::Unavailable;
        if !is_current
            || is_transient
            || replica.update(|state| std::mem::replace(&mut state.header.damaged, true))
        {
            return;
        }
        tracing::warn!("{} is damaged: {cause}", replica.path().display());
        self.report(replica);
        // If the mark is not stored, the damage is found again after a restart.
        if let (Some(_claim), Ok(files)) = (replica.try_claim(), Files::writable(&replica.path())) {
            let _ = files.meta.write_all_at(&replica.state().header.encode(), 0);
        }
    }

    /// Drops the replicas of volumes that have vanished, and tries faulty ones again.
    pub fn check_volumes(&self) {
        for volume in self.disks.volumes() {
            if let Err(error) = volume.check_present() {
                self.disks.retire(&volume, error.to_string());
                let mut index = self.index.lock();
                let lost: Vec<_> = index
                    .replicas
                    .extract_if(|_, it| Arc::ptr_eq(&it.volume, &volume))
                    .collect();
                lost.into_iter()
                    .for_each(|(id, _)| index.tell(Change::Removed(id)));
                self.has_news.notify_one();
            } else if volume.fault().is_some() {
                volume.probe();
            }
        }
    }
}
