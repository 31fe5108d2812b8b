//! The replicas of one DataNode. Every change to them is queued as news for the NameNode.

mod disks;
mod files;
mod header;
mod health;
mod location;
mod replica;
mod roster;
mod volume;
mod writeback;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use disks::Disks;
use files::meta_path;
pub use files::{Files, pieces};
pub use header::chunk_start;
use header::{Extent, Header};
use parking_lot::Mutex;
use replica::Claim;
pub use replica::{Replica, State};
use sengi_base::{Context, ErrorKind, Result, durable, error, fail};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{self, Freeze, Frozen};
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, ChecksumKind, Stamp};
use tokio::sync::Notify;
pub use volume::Identity;
use volume::Volume;
pub use writer::Writer;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flux {
    /// A copy is being moved into place.
    Installing,
    /// Whoever has the files in hand deletes them, and then tells the NameNode.
    Deleting,
}

#[derive(Default)]
struct Index {
    replicas: HashMap<BlockId, Arc<Replica>>,
    /// Blocks whose files are being removed or replaced, which nothing else may touch.
    in_flux: HashMap<BlockId, Flux>,
    /// Absent while there is no NameNode to tell. The next one gets a full report.
    news: Option<Vec<Change>>,
}

impl Index {
    fn tell(&mut self, change: Change) {
        self.news.iter_mut().for_each(|news| news.push(change));
    }
}

pub struct Store {
    pub disks: Disks,
    index: Mutex<Index>,
    pub has_news: Notify,
}

fn remove_files(data: &Path) {
    for path in [data, &meta_path(data)] {
        match fs::remove_file(path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::warn!("cannot delete {}: {error}", path.display());
            }
            _ => {}
        }
    }
}

/// Files that make no sense are kept and reported as damaged: only the NameNode knows whether they are the last.
fn load_replica(id: BlockId, volume: &Arc<Volume>) -> Result<Arc<Replica>> {
    let path = volume.path_of(id);
    let state = match Files::read_only(&path).and_then(|files| files.recover()) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::Unsupported | ErrorKind::Unavailable
            ) =>
        {
            return Err(error).context(path.display());
        }
        Err(error) => {
            tracing::warn!("{} is damaged: {error}", path.display());
            let header = Header {
                damaged: true,
                ..Header::new(ChecksumKind::Crc32c, Stamp(0))
            };
            let unread = !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged);
            State {
                unread,
                ..State::new(header, Extent::default())
            }
        }
        Ok((header, written)) => State::new(header, written),
    };
    Ok(Replica::new(id, volume.clone(), state))
}

impl Store {
    pub fn load(disks: Disks) -> Result<Self> {
        let mut replicas = HashMap::<BlockId, Arc<Replica>>::new();
        for volume in disks.volumes() {
            let blocks = volume
                .list()
                .inspect_err(|error| disks.retire(&volume, error.to_string()));
            for id in blocks.unwrap_or_default() {
                let mut versions = vec![load_replica(id, &volume)?];
                // A crash can leave a copy beside the version on another volume that it was to replace.
                versions.extend(replicas.remove(&id));
                versions.sort_by_key(|replica| {
                    let datanode::Replica { block, damaged, .. } = replica.describe();
                    (block.stamp, !damaged, block.length)
                });
                replicas.extend(versions.pop().map(|best| (id, best)));
                versions
                    .iter()
                    .for_each(|worse| remove_files(&worse.path()));
            }
        }
        Ok(Self {
            disks,
            index: Mutex::new(Index {
                replicas,
                ..Index::default()
            }),
            has_news: Notify::new(),
        })
    }

    pub fn get(&self, id: BlockId) -> Result<Arc<Replica>> {
        self.index
            .lock()
            .replicas
            .get(&id)
            .cloned()
            .ok_or_else(|| error!(NotFound, "it has no replica of {id}"))
    }

    /// The replica and its state, unless that is older than the block.
    pub fn get_current(&self, block: Block) -> Result<(Arc<Replica>, State)> {
        let replica = self.get(block.id)?;
        let state = replica.state();
        if state.header.stamp < block.stamp {
            fail!(NotFound, "its replica of {} is out of date", block.id);
        }
        Ok((replica, state))
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.index.lock().replicas.values().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.index.lock().replicas.is_empty()
    }

    /// Lists every replica, and gathers news from this moment on.
    pub fn start_reporting(&self) -> Vec<Change> {
        let mut index = self.index.lock();
        index.news = Some(Vec::new());
        index
            .replicas
            .values()
            .map(|replica| Change::Stored(replica.describe()))
            .collect()
    }

    pub fn stop_reporting(&self) {
        self.index.lock().news = None;
    }

    pub fn take_news(&self) -> Vec<Change> {
        self.index
            .lock()
            .news
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    pub fn tell(&self, change: Change) {
        self.index.lock().tell(change);
        self.has_news.notify_one();
    }

    /// Tells the NameNode a replica's state, unless it has been deleted or replaced.
    pub fn report(&self, replica: &Arc<Replica>) {
        let mut index = self.index.lock();
        if index
            .replicas
            .get(&replica.id)
            .is_some_and(|current| Arc::ptr_eq(current, replica))
        {
            index.tell(Change::Stored(replica.describe()));
            self.has_news.notify_one();
        }
    }

    fn new_replica(&self, block: Block, kind: ChecksumKind) -> Result<Arc<Replica>> {
        let volume = self.disks.choose(block.length)?;
        volume
            .prepare_folder_of(block.id)
            .inspect_err(|_| volume.probe())?;
        Ok(Replica::new(
            block.id,
            volume,
            State::new(Header::new(kind, block.stamp), Extent::default()),
        ))
    }

    /// Starts a new replica. The block's length is how large it may become.
    pub fn create(&self, block: Block, kind: ChecksumKind) -> Result<Writer> {
        let replica = self.new_replica(block, kind)?;
        let claim = replica.claim()?;
        {
            let mut index = self.index.lock();
            if index.in_flux.contains_key(&block.id) || index.replicas.contains_key(&block.id) {
                fail!(AlreadyExists, "it already has a replica of {}", block.id);
            }
            index.replicas.insert(block.id, replica.clone());
        }
        Writer::create(
            claim,
            &replica.path(),
            Some(replica.volume.folder_of(block.id)),
        )
        .inspect_err(|_| {
            replica.volume.probe();
            self.withdraw(block.id)
                .into_iter()
                .for_each(|replica| self.destroy(&replica));
        })
    }

    /// Takes over a replica that has at least the block's stamp and a length in range, to write under `stamp`.
    pub fn resume(
        &self,
        block: Block,
        stamp: Stamp,
        lengths: std::ops::RangeInclusive<u64>,
    ) -> Result<Writer> {
        let replica = self.get(block.id)?;
        let check = |State {
                         header,
                         written,
                         fence,
                         ..
                     }: State| {
            if header.damaged {
                fail!(Damaged, "its replica of {} is damaged", block.id);
            }
            if !(block.stamp..=stamp).contains(&header.stamp)
                || stamp < fence
                || !lengths.contains(&written.length)
            {
                let (found, length) = (header.stamp.max(fence), written.length);
                fail!(
                    LeaseLost,
                    "its replica of {} has moved to stamp {found} and {length} bytes",
                    block.id
                );
            }
            Ok(written.length)
        };
        // Checked before the claim too, so that a stale writer cannot evict the rightful one.
        if replica.state().header.stamp > stamp {
            check(replica.state())?;
        }
        let claim = replica.claim()?;
        let opened = Writer::open(claim, check(replica.state())?);
        let mut writer = opened.inspect_err(|error| self.mark_damaged(&replica, error))?;
        writer.resume(stamp)?;
        Ok(writer)
    }

    /// Starts a copy, which nobody sees until [`Self::install`].
    pub fn create_copy(&self, block: Block, kind: ChecksumKind) -> Result<(Writer, Incoming)> {
        let replica = self.new_replica(block, kind)?;
        let (volume, folder) = (&replica.volume, replica.volume.incoming());
        let incoming = Incoming(folder.join(format!("{}-{}", block.id, fastrand::u32(..))));
        let writer = volume
            .make_subfolder(&folder)
            .and_then(|()| Writer::create(replica.claim()?, &incoming.0, None));
        Ok((writer.inspect_err(|_| volume.probe())?, incoming))
    }

    /// Puts a synced copy in the place of whatever older or damaged replica is there.
    pub fn install(&self, writer: &Writer, incoming: &Incoming) -> Result<()> {
        let new = &writer.claim.0;
        let old = self.begin_install(new)?;
        self.finish_install(new, old, incoming)
    }

    /// Returns the replica that is to be replaced.
    fn begin_install(&self, new: &Replica) -> Result<Option<Claim>> {
        let id = new.id;
        let old = self.get(id).ok();
        let is_later = |old: &Arc<Replica>| old.state().header.stamp > new.state().header.stamp;
        let old_claim = match &old {
            Some(old) if !is_later(old) => Some(old.claim()?),
            _ => None,
        };
        let mut index = self.index.lock();
        let is_unchanged =
            index.replicas.get(&id).map(Arc::as_ptr) == old.as_ref().map(Arc::as_ptr);
        if !is_unchanged || old.as_ref().is_some_and(is_later) || index.in_flux.contains_key(&id) {
            fail!(AlreadyExists, "its replica of {id} changed during the copy");
        }
        index.in_flux.insert(id, Flux::Installing);
        Ok(old_claim)
    }

    fn finish_install(
        &self,
        new: &Arc<Replica>,
        old: Option<Claim>,
        incoming: &Incoming,
    ) -> Result<()> {
        let id = new.id;
        let old_path = old.as_ref().map(|claim| claim.0.path());
        let moved = fs::rename(&incoming.0, new.path())
            .and_then(|()| fs::rename(meta_path(&incoming.0), meta_path(&new.path())))
            .and_then(|()| durable::sync_folder(&new.volume.folder_of(id)));
        if let Some(old_path) = &old_path
            && moved.is_ok()
            && *old_path != new.path()
        {
            remove_files(old_path);
        }

        let mut index = self.index.lock();
        if index.in_flux.get(&id) == Some(&Flux::Installing) {
            index.in_flux.remove(&id);
            moved?;
            index.replicas.insert(id, new.clone());
            return Ok(());
        }
        drop(index);
        remove_files(&new.path());
        if let Some(old_path) = &old_path {
            remove_files(old_path);
        }
        self.note_deleted(id);
        fail!(NotFound, "{id} was deleted during the copy")
    }

    /// Takes a replica out of the index at once, so that no later report names it. If it is returned,
    /// [`Self::destroy`] must follow.
    pub fn withdraw(&self, id: BlockId) -> Option<Arc<Replica>> {
        let mut index = self.index.lock();
        let replica = index.replicas.remove(&id);
        if let Some(flux) = index.in_flux.get_mut(&id) {
            *flux = Flux::Deleting;
            return None;
        }
        if replica.is_some() {
            index.in_flux.insert(id, Flux::Deleting);
        } else {
            index.tell(Change::Removed(id));
            self.has_news.notify_one();
        }
        replica
    }

    pub fn destroy(&self, replica: &Arc<Replica>) {
        let _claim = replica.claim();
        remove_files(&replica.path());
        self.note_deleted(replica.id);
    }

    /// In one step, so that the news cannot come after that of the block's next replica.
    fn note_deleted(&self, id: BlockId) {
        let mut index = self.index.lock();
        index.in_flux.remove(&id);
        index.tell(Change::Removed(id));
        self.has_news.notify_one();
    }

    pub fn freeze(&self, Freeze { block, recovery }: Freeze) -> Result<()> {
        let mut frozen = Frozen {
            block,
            recovery,
            replica: None,
            intact: false,
            unsure: self.disks.may_lack_a_folder(),
        };
        if let Ok(replica) = self.get(block) {
            let _claim = replica.claim()?;
            frozen.intact = replica.update(|state| {
                state.fence = state.fence.max(recovery);
                state.intact && !state.header.finalized
            });
            (frozen.replica, frozen.unsure) = (Some(replica.describe()), replica.state().unread);
        }
        self.tell(Change::Frozen(frozen));
        Ok(())
    }

    pub fn seal(&self, block: Block) -> Result<()> {
        let replica = self.get(block.id)?;
        let claim = replica.claim()?;
        let State { fence, written, .. } = replica.state();
        if fence != block.stamp || written.length < block.length {
            fail!(LeaseLost, "another recovery of {} has begun", block.id);
        }
        let mut writer = Writer::open(claim, block.length)
            .inspect_err(|error| self.mark_damaged(&replica, error))?;
        writer.seal(block.stamp, block.length)?;
        self.report(&replica);
        Ok(())
    }
}

/// The data file of an unfinished copy. Whatever is still there when this is dropped is deleted.
pub struct Incoming(PathBuf);

impl Drop for Incoming {
    fn drop(&mut self) {
        remove_files(&self.0);
    }
}
