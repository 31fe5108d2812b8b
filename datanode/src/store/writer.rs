//! Changing a replica's files, in an order that leaves synced bytes readable wherever the power fails.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use sengi_base::{Result, durable, fail};
use sengi_proto::packet::Packet;
use sengi_proto::{CHECKSUM_SIZE, CHUNK_SIZE, ChecksumKind, Stamp, checksums_length};

use super::files::Files;
use super::header::{Extent, HEADER_SIZE, Header, checksum_position, chunk_start};
use super::replica::{Claim, State};
use super::writeback::Writeback;

const SECTOR_SIZE: u64 = 512;

pub struct Writer {
    /// Before the claim, so that its sync is over when the next writer begins.
    writeback: Writeback,
    pub claim: Claim,
    files: Files,
    /// The bytes since the last chunk boundary, whose checksum changes as more arrive.
    partial: Vec<u8>,
    /// The folder, until the files' names in it are known to be on disk.
    unsynced_folder: Option<PathBuf>,
}

impl Writer {
    pub fn create(claim: Claim, path: &Path, folder_to_sync: Option<PathBuf>) -> Result<Self> {
        let files = Files::open(
            path,
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true),
        )?;
        files
            .meta
            .write_all_at(&claim.0.state().header.encode(), 0)?;
        claim.0.update(|state| state.intact = true);
        let writeback = Writeback::new(claim.0.clone(), files.data.clone(), 0);
        Ok(Self {
            writeback,
            claim,
            files,
            partial: Vec::new(),
            unsynced_folder: folder_to_sync,
        })
    }

    /// Opens a replica so as to keep its first `length` bytes. Nothing is changed yet.
    pub fn open(claim: Claim, length: u64) -> Result<Self> {
        let (
            replica,
            State {
                header, written, ..
            },
        ) = (&claim.0, claim.0.state());
        let files = Files::writable(&replica.path())?;
        let partial = files.partial_chunk(length, header.kind, written)?;
        let unsynced_folder = Some(replica.volume.folder_of(replica.id));
        let writeback = Writeback::new(replica.clone(), files.data.clone(), length);
        Ok(Self {
            writeback,
            claim,
            files,
            partial,
            unsynced_folder,
        })
    }

    /// Makes the replica unfinished again, under a new stamp.
    pub fn resume(&mut self, stamp: Stamp) -> Result<()> {
        let State {
            header, written, ..
        } = self.claim.0.state();
        self.drop_excess(written)?;
        self.write_header(
            Header {
                stamp,
                finalized: false,
                ..header
            },
            true,
        )?;
        self.claim.0.update(|state| state.intact = true);
        Ok(())
    }

    /// Removes what a crash or a cut left past the end, so that it cannot be mistaken for later data.
    fn drop_excess(&self, extent: Extent) -> Result<()> {
        self.files.data.set_len(extent.length)?;
        self.files
            .meta
            .set_len(HEADER_SIZE as u64 + checksums_length(extent.length))?;
        if extent.ends_inside_chunk() {
            self.files
                .meta
                .write_all_at(&extent.last_checksum, checksum_position(extent.length))?;
        }
        Ok(())
    }

    /// Adds what is new in a packet whose checksums, of the given kind, have been verified.
    pub fn write(&mut self, packet: &Packet, packet_kind: ChecksumKind) -> Result<()> {
        let replica = &self.claim.0;
        let State {
            header: Header { kind, .. },
            written: Extent { length, .. },
            ..
        } = replica.state();
        let Some(held) = length.checked_sub(packet.header.offset()) else {
            fail!(
                InvalidInput,
                "a packet starts at byte {} and the replica has {length}",
                packet.header.offset()
            );
        };
        let Some(fresh) = packet
            .data
            .get(held as usize..)
            .filter(|fresh| !fresh.is_empty())
        else {
            return Ok(());
        };
        if replica.volume.reserved > 0 && replica.volume.space()?.1 < fresh.len() as u64 {
            fail!(
                NoSpace,
                "only the space that dfs.datanode.du.reserved keeps free is left"
            );
        }
        let mut recomputed = Vec::new();
        let checksums = if held == 0 && self.partial.is_empty() && packet_kind == kind {
            &packet.checksums
        } else {
            let (filling, rest) = fresh.split_at(fresh.len().min(CHUNK_SIZE - self.partial.len()));
            kind.extend(&mut recomputed, &[&self.partial, filling].concat());
            kind.extend(&mut recomputed, rest);
            &recomputed
        };
        self.files.data.write_all_at(fresh, length)?;
        self.files
            .meta
            .write_all_at(checksums, checksum_position(length))?;

        let end = length + fresh.len() as u64;
        if chunk_start(end) > chunk_start(length) {
            self.partial.clear();
        }
        self.partial
            .extend(&fresh[chunk_start(end).saturating_sub(length) as usize..]);
        let last_checksum = checksums
            .last_chunk::<CHECKSUM_SIZE>()
            .copied()
            .unwrap_or_default();
        replica.update(|state| {
            state.written = Extent {
                length: end,
                last_checksum,
            }
        });
        Ok(self.writeback.extend_to(end)?)
    }

    pub fn sync(&mut self) -> Result<()> {
        let State {
            header, written, ..
        } = self.claim.0.state();
        self.commit(
            Header {
                synced: written,
                ..header
            },
            true,
        )
    }

    pub fn finalize(&mut self, sync: bool) -> Result<()> {
        let State {
            header, written, ..
        } = self.claim.0.state();
        self.commit(
            Header {
                synced: written,
                finalized: true,
                ..header
            },
            sync,
        )?;
        self.claim.0.update(|state| {
            (state.visible, state.last_verified) = (written.length, Some(Instant::now()))
        });
        Ok(())
    }

    /// Finalizes the replica at the length that it was opened with. The files shrink only after the header has.
    pub fn seal(&mut self, stamp: Stamp, length: u64) -> Result<()> {
        let header = self.claim.0.state().header;
        let extent = Extent {
            length,
            last_checksum: header.kind.of(&self.partial),
        };
        self.commit(
            Header {
                stamp,
                synced: extent,
                finalized: true,
                ..header
            },
            true,
        )?;
        self.claim
            .0
            .update(|state| (state.written, state.visible) = (extent, length));
        self.drop_excess(extent)
    }

    fn commit(&mut self, header: Header, sync: bool) -> Result<()> {
        if sync {
            self.writeback.sync()?;
            // Checksums in the header's own sector reach the disk together with it.
            if checksum_position(header.synced.length) > SECTOR_SIZE {
                self.files
                    .meta
                    .sync_data()
                    .inspect_err(|_| self.writeback.lose_unsynced())?;
            }
        }
        self.writeback.join()?;
        self.write_header(header, sync)?;
        if let Some(folder) = self.unsynced_folder.take_if(|_| sync) {
            durable::sync_folder(&folder)?;
        }
        Ok(())
    }

    fn write_header(&self, header: Header, sync: bool) -> Result<()> {
        self.files.meta.write_all_at(&header.encode(), 0)?;
        if sync {
            self.files.meta.sync_data()?;
        }
        self.claim.0.update(|state| {
            state.header = Header {
                damaged: state.header.damaged,
                ..header
            }
        });
        Ok(())
    }
}
