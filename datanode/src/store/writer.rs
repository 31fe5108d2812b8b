//! Changing a replica's files, in an order that leaves synced bytes readable wherever the power
//! fails.
//!
//! Packets go to the page cache, from where they may reach the disk in any order, or never. Only
//! the header says which bytes are certain, so a *commit* takes these steps:
//!
//! | Step                            | After a power cut just before its end                     |
//! |---------------------------------|-----------------------------------------------------------|
//! | 1. Sync the data                | The old header holds. More is kept if its checksums match |
//! | 2. Sync the checksums           | The same                                                  |
//! | 3. Write and sync the header    | The old header or the new, and either one is true         |
//! | 4. The first time, sync folder  | A new replica may be gone, but nothing was promised of it |
//!
//! Only then is an `hsync` or the block's last packet acknowledged. Shrinking goes the other way
//! round: first the header, and then the files.
//!
//! A failed sync of the data or the checksums is never tried again, since the kernel may have
//! dropped the pages and would report success. The replica falls back to its last commit.
//!
//! `hflush` makes no commit: it protects against the loss of a process or of some nodes, and not
//! against a power cut on all. With `dfs.datanode.synconclose=false`, the same goes for a close.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use sengi_base::{Result, fail};
use sengi_proto::packet::Packet;
use sengi_proto::{CHECKSUM_SIZE, CHUNK_SIZE, PacketChecksums, Stamp, checksums_length};

use super::files::Files;
use super::header::{Extent, HEADER_SIZE, Header, checksum_position, chunk_start};
use super::replica::{Claim, Replica};
use super::writeback::Writeback;
use sengi_server::disk::{Access, Disk, DiskFile, SECTOR_SIZE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The change outlasts a power cut.
    Synced,
    /// The change is left to the kernel, and outlasts only the process.
    Cached,
}

pub struct Writer<D: Disk> {
    /// Dropped before the claim, so that its sync is over when the next writer begins.
    writeback: Writeback<D>,
    claim: Claim<D>,
    files: Files<D>,
    /// The bytes since the last chunk boundary, whose checksum changes as more arrive.
    partial: Vec<u8>,
    /// The folder, until the files' names in it are known to be on disk.
    unsynced_folder: Option<PathBuf>,
}

impl<D: Disk> Writer<D> {
    pub(super) fn create(
        claim: Claim<D>,
        path: &Path,
        folder_to_sync: Option<PathBuf>,
    ) -> Result<Self> {
        let replica = claim.replica();
        let files = Files::open(&replica.volume.disk, path, Access::Create)?;
        let header = replica.state().header();
        files.meta.write_all_at(&header.encode(), 0)?;
        replica.update(|state| state.begin_writing(header.stamp));
        Ok(Self {
            writeback: Writeback::new(replica.clone(), files.data.clone(), 0),
            claim,
            files,
            partial: Vec::new(),
            unsynced_folder: folder_to_sync,
        })
    }

    /// Opens a replica so as to keep its first `length` bytes. Nothing is changed yet.
    pub(super) fn open(claim: Claim<D>, length: u64) -> Result<Self> {
        let replica = claim.replica();
        let state = replica.state();
        let files = replica.open_to_write()?;
        let partial = files.partial_chunk(length, state.checksum_kind, state.written)?;
        let unsynced_folder = Some(replica.volume.folder_of(replica.id));
        Ok(Self {
            writeback: Writeback::new(replica.clone(), files.data.clone(), length),
            claim,
            files,
            partial,
            unsynced_folder,
        })
    }

    pub fn claim(&self) -> &Claim<D> {
        &self.claim
    }

    pub fn replica(&self) -> &Arc<Replica<D>> {
        self.claim.replica()
    }

    /// Makes the replica one that is being written, under a new generation stamp.
    pub(super) fn reopen(&mut self, stamp: Stamp) -> Result<()> {
        let state = self.replica().state();
        self.drop_excess(state.written)?;
        let header = Header {
            stamp,
            finalized: false,
            ..state.header()
        };
        self.write_header(header, Durability::Synced)?;
        self.replica().update(|state| state.begin_writing(stamp));
        Ok(())
    }

    /// Removes what a crash or a truncation left past the end, so that it cannot be mistaken for
    /// later data.
    fn drop_excess(&self, extent: Extent) -> Result<()> {
        let Files { data, meta } = &self.files;
        data.set_length(extent.length)?;
        meta.set_length(HEADER_SIZE as u64 + checksums_length(extent.length))?;
        if extent.ends_inside_chunk() {
            meta.write_all_at(&extent.last_checksum, checksum_position(extent.length))?;
        }
        Ok(())
    }

    /// Adds what is new in a packet whose checksums have been verified.
    pub fn write(&mut self, packet: &Packet, format: PacketChecksums) -> Result<()> {
        let replica = self.claim.replica();
        let state = replica.state();
        let kind = state.checksum_kind;
        let length = state.written.length;
        let offset = packet.header.offset();
        if offset > length {
            fail!(
                InvalidInput,
                "a packet starts at byte {offset} and the replica has {length}"
            );
        }
        // After a pipeline recovery, packets come again of which this node has some or all.
        let already_held = (length - offset) as usize;
        if already_held >= packet.data.len() {
            return Ok(());
        }
        let fresh = &packet.data[already_held..];
        if replica.volume.reserved > 0 && replica.volume.space()?.free < fresh.len() as u64 {
            fail!(
                NoSpace,
                "only the space that dfs.datanode.du.reserved keeps free is left"
            );
        }

        let mut recomputed = Vec::new();
        let checksums =
            if already_held == 0 && self.partial.is_empty() && format.storable() == Some(kind) {
                &packet.checksums
            } else {
                let room_in_chunk = CHUNK_SIZE - self.partial.len();
                let (filling, rest) = fresh.split_at(fresh.len().min(room_in_chunk));
                kind.extend(&mut recomputed, &[&self.partial, filling].concat());
                kind.extend(&mut recomputed, rest);
                &recomputed
            };
        let Files { data, meta } = &self.files;
        data.write_all_at(fresh, length)?;
        meta.write_all_at(checksums, checksum_position(length))?;

        let end = length + fresh.len() as u64;
        if chunk_start(end) > chunk_start(length) {
            self.partial.clear();
        }
        let before_last_chunk = chunk_start(end).saturating_sub(length) as usize;
        self.partial.extend(&fresh[before_last_chunk..]);
        let last_checksum = checksums.last_chunk::<CHECKSUM_SIZE>();
        let written = Extent {
            length: end,
            last_checksum: *last_checksum.expect("verified bytes have a checksum"),
        };
        replica.update(|state| state.written = written);
        Ok(self.writeback.extend_to(end)?)
    }

    /// Commits all that has been written.
    pub fn sync(&mut self) -> Result<()> {
        let state = self.replica().state();
        let header = Header {
            synced: state.written,
            ..state.header()
        };
        self.commit(header, Durability::Synced)
    }

    pub fn finalize(&mut self, durability: Durability) -> Result<()> {
        let state = self.replica().state();
        let header = Header {
            synced: state.written,
            finalized: true,
            ..state.header()
        };
        self.commit(header, durability)?;
        self.replica()
            .update(|state| state.last_verified = Some(Instant::now()));
        Ok(())
    }

    /// Finalizes the replica at the length that it was opened with. The files shrink only after
    /// the header has.
    pub(super) fn truncate_and_finalize(&mut self, stamp: Stamp, length: u64) -> Result<()> {
        let state = self.replica().state();
        let extent = Extent {
            length,
            last_checksum: state.checksum_kind.of(&self.partial),
        };
        let header = Header {
            stamp,
            synced: extent,
            finalized: true,
            ..state.header()
        };
        self.commit(header, Durability::Synced)?;
        self.drop_excess(extent)
    }

    /// Takes the steps in the table at the top of this file.
    fn commit(&mut self, header: Header, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            self.writeback.sync()?;
            // Checksums in the header's own sector reach the disk together with it, but the file's
            // new length may not.
            let needed_length = checksum_position(header.synced.length);
            let synced_length = checksum_position(self.replica().state().synced.length);
            if needed_length > SECTOR_SIZE || needed_length > synced_length {
                let outcome = self.files.meta.sync_data();
                outcome.inspect_err(|_| self.writeback.lose_unsynced())?;
            }
        }
        self.writeback.join()?;
        self.write_header(header, durability)?;
        self.replica().update(|state| state.commit(header));
        if durability == Durability::Synced
            && let Some(folder) = self.unsynced_folder.take()
        {
            self.replica().volume.disk.sync_folder(&folder)?;
        }
        Ok(())
    }

    fn write_header(&self, header: Header, durability: Durability) -> Result<()> {
        self.files.meta.write_all_at(&header.encode(), 0)?;
        if durability == Durability::Synced {
            self.files.meta.sync_data()?;
        }
        Ok(())
    }
}
