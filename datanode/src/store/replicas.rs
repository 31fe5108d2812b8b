//! The store: which replicas a DataNode has, and every change to that set.
//!
//! Each NameNode gets a full block report when a stream to it opens, and from then on incremental
//! ones. A change is queued under the same lock that makes it, so reports never overtake each
//! other. That lock is never held while a disk works. Instead, a block whose files are being moved
//! or deleted is marked as in flux.
//!
//! In a block recovery, the NameNode first has each holder stop its writer and describe its replica
//! ([`Store::init_recovery`]). It chooses a length, and has them cut their replicas to that and
//! finalize them under a new generation stamp ([`Store::finish_recovery`]). Unlike in HDFS, no
//! DataNode leads the others. A truncation of a block that a snapshot has is a recovery of a new
//! block, which each holder first copies from the old one.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sengi_base::{Context, Error, ErrorKind, Result, error, fail};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{InitRecovery, RecoveryInfo};
use sengi_proto::fs::Block;
use sengi_proto::packet::{Packet, PacketHeader};
use sengi_proto::transfer::Checksum;
use sengi_proto::{BlockId, CHUNK_SIZE, ChecksumKind, PacketChecksums, Stamp};

use super::files::{Files, meta_path, pieces, remove_files};
use super::replica::{Claim, Replica};
use super::reports::{IncrementalReport, Reports};
use super::state::{Integrity, Phase, State};
use super::volume::Volume;
use super::volumes::Volumes;
use super::writer::{Durability, Writer};
use sengi_server::disk::{Access, Disk, DiskFile};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flux {
    /// A copy is being moved into place.
    Installing,
    /// Whoever has the files in hand deletes them, and then tells the NameNode.
    Deleting,
}

struct Index<D> {
    replicas: HashMap<BlockId, Arc<Replica<D>>>,
    /// Blocks whose files are being removed or replaced, which nothing else may touch.
    in_flux: HashMap<BlockId, Flux>,
    reports: Reports,
}

impl<D> Index<D> {
    /// Whether this replica has been neither deleted nor replaced.
    fn holds(&self, replica: &Arc<Replica<D>>) -> bool {
        let current = self.replicas.get(&replica.id);
        current.is_some_and(|current| Arc::ptr_eq(current, replica))
    }
}

pub struct Store<D> {
    volumes: Volumes<D>,
    index: Mutex<Index<D>>,
}

impl<D: Disk> Store<D> {
    /// Finds the replicas on the volumes.
    pub fn load(volumes: Volumes<D>) -> Result<Self> {
        let mut replicas = HashMap::<BlockId, Arc<Replica<D>>>::new();
        for volume in volumes.in_service() {
            let blocks = match volume.list() {
                Ok(blocks) => blocks,
                Err(error) => {
                    volumes.retire(&volume, error.to_string());
                    continue;
                }
            };
            for id in blocks {
                let mut replica = load_replica(id, &volume)?;
                if let Some(other) = replicas.remove(&id) {
                    replica = resolve_duplicate(other, replica);
                }
                replicas.insert(id, replica);
            }
        }
        Ok(Self {
            volumes,
            index: Mutex::new(Index {
                replicas,
                in_flux: HashMap::new(),
                reports: Reports::default(),
            }),
        })
    }

    pub fn volumes(&self) -> &Volumes<D> {
        &self.volumes
    }

    pub fn get(&self, id: BlockId) -> Result<Arc<Replica<D>>> {
        let replica = self.index.lock().replicas.get(&id).cloned();
        replica.ok_or_else(|| error!(NotFound, "it has no replica of {id}"))
    }

    /// The replica and its state, unless its generation stamp is older than the block's.
    pub fn get_current(&self, block: Block) -> Result<(Arc<Replica<D>>, State)> {
        let replica = self.get(block.id)?;
        let state = replica.state();
        if state.stamp < block.stamp {
            fail!(NotFound, "its replica of {} is out of date", block.id);
        }
        Ok((replica, state))
    }

    pub fn all(&self) -> Vec<Arc<Replica<D>>> {
        self.index.lock().replicas.values().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.index.lock().replicas.is_empty()
    }

    /// Panics if the index or a replica contradicts itself. It visits every replica, so it is for
    /// tests and simulations.
    pub fn check_invariants(&self) {
        let index = self.index.lock();
        for (id, replica) in &index.replicas {
            assert_eq!(*id, replica.id, "a replica is listed under another's id");
            assert!(
                index.in_flux.get(id) != Some(&Flux::Deleting),
                "{id} is listed while it is being deleted"
            );
            replica.state().check_invariants();
        }
    }

    // Block reports.

    /// Returns a full block report, and gathers changes from this moment on.
    pub fn start_reporting(&self) -> (Vec<Change>, Arc<IncrementalReport>) {
        let mut index = self.index.lock();
        let replicas = index.replicas.values();
        let full = replicas
            .map(|replica| Change::Stored(replica.describe()))
            .collect();
        (full, index.reports.start())
    }

    pub fn queue_change(&self, change: Change) {
        self.index.lock().reports.add(change);
    }

    /// Tells the NameNode a replica's state, unless it has been deleted or replaced.
    pub(super) fn report(&self, replica: &Arc<Replica<D>>) {
        let index = self.index.lock();
        if index.holds(replica) {
            index.reports.add(Change::Stored(replica.describe()));
        }
    }

    // Writing.

    fn new_replica(&self, block: Block, kind: ChecksumKind) -> Result<Arc<Replica<D>>> {
        let volume = self.volumes.choose(block.length)?;
        volume
            .prepare_folder_of(block.id)
            .inspect_err(|_| volume.probe())?;
        let state = State::empty(kind, block.stamp);
        Ok(Replica::new(block.id, volume, state))
    }

    /// Starts a new replica. The block's length is how large it may become.
    pub(super) fn create(&self, block: Block, kind: ChecksumKind) -> Result<Writer<D>> {
        let replica = self.new_replica(block, kind)?;
        let claim = replica.claim()?;
        {
            let mut index = self.index.lock();
            if index.in_flux.contains_key(&block.id) || index.replicas.contains_key(&block.id) {
                fail!(AlreadyExists, "it already has a replica of {}", block.id);
            }
            index.replicas.insert(block.id, replica.clone());
        }
        let folder = replica.volume.folder_of(block.id);
        let created = Writer::create(claim, &replica.path(), Some(folder));
        if created.is_err() {
            replica.volume.probe();
            if let Some(invalidated) = self.invalidate(block.id) {
                self.delete(&invalidated);
            }
        }
        created
    }

    /// Java's client may try a failed creation again on the nodes that are left, under a later stamp.
    pub(super) fn create_or_take_over(
        &self,
        block: Block,
        kind: ChecksumKind,
    ) -> Result<Writer<D>> {
        match self.get(block.id).map(|replica| replica.state()) {
            Ok(State { stamp, written, .. }) if stamp < block.stamp && written.length == 0 => {
                self.reopen(Block { stamp, ..block }, block.stamp, 0..=0)
            }
            _ => self.create(block, kind),
        }
    }

    /// Takes over a replica for an append or a pipeline recovery, to write under `new_stamp`.
    pub(super) fn reopen(
        &self,
        block: Block,
        new_stamp: Stamp,
        lengths: RangeInclusive<u64>,
    ) -> Result<Writer<D>> {
        let replica = self.get(block.id)?;
        // Checked before the claim too, so that a stale writer cannot evict the rightful one.
        if replica.state().stamp > new_stamp {
            check_may_reopen(&replica.state(), block, new_stamp, &lengths)?;
        }
        let claim = replica.claim()?;
        let state = replica.state();
        check_may_reopen(&state, block, new_stamp, &lengths)?;
        let mut writer = Writer::open(claim, state.written.length)
            .inspect_err(|error| self.mark_corrupt(&replica, error))?;
        writer.reopen(new_stamp)?;
        Ok(writer)
    }

    // Copies from other DataNodes.

    /// Starts a temporary replica, which nobody sees until [`Self::install`].
    pub(super) fn create_temporary(
        &self,
        block: Block,
        kind: ChecksumKind,
    ) -> Result<(Writer<D>, TemporaryFiles<D>)> {
        let replica = self.new_replica(block, kind)?;
        let volume = &replica.volume;
        let folder = volume.incoming();
        let temporary = TemporaryFiles {
            volume: volume.clone(),
            data: folder.join(format!("{}-{}", block.id, fastrand::u32(..))),
        };
        let writer = volume
            .make_subfolder(&folder)
            .and_then(|()| Writer::create(replica.claim()?, &temporary.data, None))
            .inspect_err(|_| volume.probe())?;
        Ok((writer, temporary))
    }

    /// Puts a synced copy in the place of whatever stale or corrupt replica is there.
    pub(super) fn install(
        &self,
        new: &Arc<Replica<D>>,
        temporary: &TemporaryFiles<D>,
    ) -> Result<()> {
        let old = self.begin_install(new)?;
        self.finish_install(new, old, temporary)
    }

    /// Returns the replica that is to be replaced.
    pub(super) fn begin_install(&self, new: &Replica<D>) -> Result<Option<Claim<D>>> {
        let id = new.id;
        let old = self.get(id).ok();
        let is_later = |old: &Arc<Replica<D>>| old.state().stamp > new.state().stamp;
        let old_claim = match &old {
            Some(old) if !is_later(old) => Some(old.claim()?),
            _ => None,
        };
        let mut index = self.index.lock();
        let is_replaceable = match &old {
            Some(old) => index.holds(old) && !is_later(old),
            None => !index.replicas.contains_key(&id),
        };
        if !is_replaceable || index.in_flux.contains_key(&id) {
            fail!(AlreadyExists, "its replica of {id} changed during the copy");
        }
        index.in_flux.insert(id, Flux::Installing);
        Ok(old_claim)
    }

    pub(super) fn finish_install(
        &self,
        new: &Arc<Replica<D>>,
        old_claim: Option<Claim<D>>,
        temporary: &TemporaryFiles<D>,
    ) -> Result<()> {
        let id = new.id;
        let old = old_claim.as_ref().map(Claim::replica);
        let moved = temporary.move_into_place(id);
        if let Some(old) = old
            && moved.is_ok()
            && old.path() != new.path()
        {
            remove_files_of(old);
        }

        let mut index = self.index.lock();
        if index.in_flux.get(&id) == Some(&Flux::Installing) {
            index.in_flux.remove(&id);
            moved?;
            index.replicas.insert(id, new.clone());
            return Ok(());
        }
        drop(index);
        // The block was invalidated meanwhile, and its deletion was left to this thread.
        remove_files_of(new);
        if let Some(old) = old {
            remove_files_of(old);
        }
        self.note_deleted(id);
        fail!(NotFound, "{id} was deleted during the copy")
    }

    // Deletion.

    /// Takes a replica out of the index at once, so that no later report names it. If it is
    /// returned, [`Self::delete`] must follow.
    pub fn invalidate(&self, id: BlockId) -> Option<Arc<Replica<D>>> {
        let mut index = self.index.lock();
        let replica = index.replicas.remove(&id);
        if let Some(flux) = index.in_flux.get_mut(&id) {
            *flux = Flux::Deleting;
            return None;
        }
        if replica.is_some() {
            index.in_flux.insert(id, Flux::Deleting);
        } else {
            index.reports.add(Change::Removed(id));
        }
        replica
    }

    /// Removes an invalidated replica's files, even if its writer does not stop.
    pub fn delete(&self, replica: &Arc<Replica<D>>) {
        let _claim = replica.claim();
        remove_files_of(replica);
        self.note_deleted(replica.id);
    }

    /// In one step, so that the report cannot come after that of the block's next replica.
    fn note_deleted(&self, id: BlockId) {
        let mut index = self.index.lock();
        index.in_flux.remove(&id);
        index.reports.add(Change::Removed(id));
    }

    // Block recovery.

    /// Stops the replica's writer, shuts out older generation stamps, and reports what is here.
    pub fn init_recovery(&self, order: InitRecovery) -> Result<()> {
        let InitRecovery {
            block,
            recovery,
            copy_of,
        } = order;
        let has_sound_replica = self
            .get(block)
            .is_ok_and(|replica| !replica.state().is_corrupt());
        if !has_sound_replica
            && let Some(source) = copy_of
            && let Err(error) = self.copy_start(source, block)
        {
            tracing::warn!("cannot copy {} to {block}: {error}", source.id);
        }
        let mut answer = RecoveryInfo {
            block,
            recovery,
            replica: None,
            intact: false,
            unsure: self.volumes.any_has_failed(),
        };
        if let Ok(replica) = self.get(block) {
            let _claim = replica.claim()?;
            replica.update(|state| state.begin_recovery(recovery));
            let state = replica.state();
            answer.replica = Some(replica.describe());
            answer.intact = state.phase == Phase::BeingWritten;
            answer.unsure = state.integrity == Integrity::Unreadable;
        }
        self.queue_change(Change::RecoveryInfo(answer));
        Ok(())
    }

    /// Makes a replica of a new block from as many bytes of another as `source` has for its length.
    fn copy_start(&self, source: Block, id: BlockId) -> Result<()> {
        let (original, state) = self.get_current(source)?;
        if state.written.length < source.length {
            fail!(Damaged, "its replica of {} is short", source.id);
        }
        let kind = state.checksum_kind;
        let files = original.open_to_read()?;
        let (mut writer, temporary) = self.create_temporary(Block { id, ..source }, kind)?;
        let checksums = PacketChecksums::try_from(Checksum::from(kind))?;
        // Only whole chunks can be verified.
        let end = source
            .length
            .next_multiple_of(CHUNK_SIZE as u64)
            .min(state.written.length);
        for piece in pieces(0..end) {
            let start = piece.start;
            let mut data = files
                .read_verified(piece, kind, state.written)
                .inspect_err(|error| self.mark_corrupt(&original, error))?;
            data.truncate((source.length - start) as usize);
            let mut packet = Packet {
                header: PacketHeader::data(start, 0, data.len()),
                checksums: Vec::new(),
                data,
            };
            kind.extend(&mut packet.checksums, &packet.data);
            writer.write(&packet, checksums)?;
        }
        writer.finalize(Durability::Synced)?;
        self.install(writer.replica(), &temporary)?;
        self.report(writer.replica());
        Ok(())
    }

    /// Cuts a replica under recovery to the block's length, and finalizes it under its stamp.
    pub fn finish_recovery(&self, block: Block) -> Result<()> {
        let replica = self.get(block.id)?;
        let claim = replica.claim()?;
        let state = replica.state();
        if state.recovery_stamp != block.stamp || state.written.length < block.length {
            fail!(LeaseLost, "another recovery of {} has begun", block.id);
        }
        let mut writer = Writer::open(claim, block.length)
            .inspect_err(|error| self.mark_corrupt(&replica, error))?;
        writer.truncate_and_finalize(block.stamp, block.length)?;
        self.report(&replica);
        Ok(())
    }

    // Corrupt replicas and failed volumes.

    /// Reads a replica through, and reports it if it is corrupt. `pace` gets each piece's size.
    pub fn verify(&self, replica: &Arc<Replica<D>>, pace: impl FnMut(u64)) {
        let before = replica.state();
        let outcome = read_through(replica, &before, pace);
        replica.update(|state| state.last_verified = Some(Instant::now()));
        // A truncation that ran meanwhile explains a failure.
        if let Err(error) = outcome
            && replica.state().stamp == before.stamp
        {
            self.mark_corrupt(replica, &error);
        }
    }

    fn mark_corrupt(&self, replica: &Arc<Replica<D>>, cause: &Error) {
        let is_current = self.index.lock().holds(replica);
        let is_transient = cause.kind() == ErrorKind::Unavailable;
        if !is_current || is_transient {
            return;
        }
        let was_sound = replica.update(State::mark_corrupt);
        if !was_sound {
            return;
        }
        tracing::warn!("{} is damaged: {cause}", replica.path().display());
        self.report(replica);
        // If the mark is not stored, the corruption is found again after a restart.
        if let Some(_claim) = replica.try_claim()
            && let Ok(files) = replica.open_to_write()
        {
            let header = replica.state().header();
            let _ = files.meta.write_all_at(&header.encode(), 0);
        }
    }

    /// Drops the replicas of volumes that have vanished, and tries faulty ones again.
    pub fn check_volumes(&self) {
        for volume in self.volumes.in_service() {
            if let Err(error) = volume.check_present() {
                self.volumes.retire(&volume, error.to_string());
                self.forget_replicas_on(&volume);
            } else if volume.fault().is_some() {
                volume.probe();
            }
        }
    }

    fn forget_replicas_on(&self, volume: &Arc<Volume<D>>) {
        let mut index = self.index.lock();
        let lost: Vec<_> = index
            .replicas
            .extract_if(|_, replica| Arc::ptr_eq(&replica.volume, volume))
            .collect();
        for (id, _) in lost {
            index.reports.add(Change::Removed(id));
        }
    }
}

/// The files of a temporary replica. Whatever is still there when this is dropped is deleted.
pub(super) struct TemporaryFiles<D: Disk> {
    volume: Arc<Volume<D>>,
    data: PathBuf,
}

impl<D: Disk> TemporaryFiles<D> {
    fn move_into_place(&self, id: BlockId) -> io::Result<()> {
        let disk = &self.volume.disk;
        let target = self.volume.path_of(id);
        disk.rename(&self.data, &target)?;
        disk.rename(&meta_path(&self.data), &meta_path(&target))?;
        disk.sync_folder(&self.volume.folder_of(id))
    }
}

impl<D: Disk> Drop for TemporaryFiles<D> {
    fn drop(&mut self) {
        remove_files(&self.volume.disk, &self.data);
    }
}

fn remove_files_of<D: Disk>(replica: &Replica<D>) {
    remove_files(&replica.volume.disk, &replica.path());
}

/// Files that make no sense are kept and reported as corrupt: only the NameNode knows whether they
/// are the last.
fn load_replica<D: Disk>(id: BlockId, volume: &Arc<Volume<D>>) -> Result<Arc<Replica<D>>> {
    let path = volume.path_of(id);
    let recovered =
        Files::open(&volume.disk, &path, Access::Read).and_then(|files| files.recover());
    let state = match recovered {
        Ok((header, written)) => State::loaded(header, written),
        Err(error) => {
            let integrity = match error.kind() {
                ErrorKind::Unsupported | ErrorKind::Unavailable => {
                    return Err(error).context(path.display());
                }
                ErrorKind::NotFound | ErrorKind::Damaged => Integrity::Corrupt,
                _ => Integrity::Unreadable,
            };
            tracing::warn!("{} is damaged: {error}", path.display());
            State::without_header(integrity)
        }
    };
    Ok(Replica::new(id, volume.clone(), state))
}

/// A crash can leave a copy beside the replica on another volume that it was to replace. This
/// returns the better of the two, or the first of equals, and deletes the other.
fn resolve_duplicate<D: Disk>(first: Arc<Replica<D>>, second: Arc<Replica<D>>) -> Arc<Replica<D>> {
    let rank = |state: State| (state.stamp, !state.is_corrupt(), state.written.length);
    if rank(second.state()) > rank(first.state()) {
        remove_files_of(&first);
        second
    } else {
        remove_files_of(&second);
        first
    }
}

/// A writer may go on with a sound replica that has missed no generation stamp up to the block's,
/// that no later writer or recovery has taken, and whose length it expects.
fn check_may_reopen(
    state: &State,
    block: Block,
    new_stamp: Stamp,
    lengths: &RangeInclusive<u64>,
) -> Result<()> {
    if state.is_corrupt() {
        fail!(Damaged, "its replica of {} is damaged", block.id);
    }
    let latest_stamp = state.stamp.max(state.recovery_stamp);
    let length = state.written.length;
    let is_stale = state.stamp < block.stamp;
    let is_taken = latest_stamp > new_stamp;
    if is_stale || is_taken || !lengths.contains(&length) {
        fail!(
            LeaseLost,
            "its replica of {} has moved to stamp {latest_stamp} and {length} bytes",
            block.id
        );
    }
    Ok(())
}

fn read_through<D: Disk>(
    replica: &Replica<D>,
    state: &State,
    mut pace: impl FnMut(u64),
) -> Result<()> {
    let files = replica.open_to_read()?;
    for piece in pieces(0..state.written.length) {
        let data = files.read_verified(piece, state.checksum_kind, state.written)?;
        pace(data.len() as u64);
    }
    Ok(())
}
