//! A replica's two files, and reading checked bytes from them.
//!
//! `blk_ID` holds the block's plain bytes. `blk_ID.meta` holds a header, and then one checksum for
//! each chunk of 512 bytes.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;
use sengi_base::{Result, error, fail};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::{CHECKSUM_SIZE, CHUNK_SIZE, ChecksumKind, checksums_length};

use super::header::{Extent, HEADER_SIZE, Header, checksum_position, chunk_start};
use sengi_server::disk::{Access, Disk, DiskFile};

pub fn meta_path(data: &Path) -> PathBuf {
    data.with_added_extension("meta")
}

/// Deletes a data file and its checksum file, as far as they exist.
pub fn remove_files(disk: &impl Disk, data: &Path) {
    for path in [data, &meta_path(data)] {
        if let Err(error) = disk.remove_file(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot delete {}: {error}", path.display());
        }
    }
}

/// Splits a range that starts on a chunk boundary into packets.
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range
        .step_by(PACKET_SIZE)
        .map(move |start| start..end.min(start + PACKET_SIZE as u64))
}

pub struct Files<D: Disk> {
    pub data: Arc<D::File>,
    pub(super) meta: D::File,
}

impl<D: Disk> Files<D> {
    /// The error is `Unavailable` if it says nothing about the replica.
    pub(super) fn open(disk: &D, data: &Path, access: Access) -> Result<Self> {
        Ok(Self {
            data: Arc::new(open_file(disk, data, access)?),
            meta: open_file(disk, &meta_path(data), access)?,
        })
    }

    /// The checksums for a range that starts on a chunk boundary, and ends on one or at the
    /// extent's end.
    pub fn checksums(&self, range: &Range<u64>, extent: Extent) -> io::Result<Vec<u8>> {
        let mut checksums = vec![0; checksums_length(range.end - range.start) as usize];
        // A writer may have overwritten the checksum of a partial chunk, so the extent supplies it.
        let is_partial =
            range.end == extent.length && extent.ends_inside_chunk() && !range.is_empty();
        let from_extent = if is_partial { CHECKSUM_SIZE } else { 0 };
        let from_file = checksums.len() - from_extent;
        let (stored, last) = checksums.split_at_mut(from_file);
        self.meta
            .read_exact_at(stored, checksum_position(range.start))?;
        last.copy_from_slice(&extent.last_checksum[..from_extent]);
        Ok(checksums)
    }

    /// Reads a range as [`Self::checksums`] takes it, and fails unless it matches them.
    pub fn read_verified(
        &self,
        range: Range<u64>,
        kind: ChecksumKind,
        extent: Extent,
    ) -> Result<Vec<u8>> {
        let mut data = vec![0; (range.end - range.start) as usize];
        self.data.read_exact_at(&mut data, range.start)?;
        let verified = kind.verified_length(&data, &self.checksums(&range, extent)?);
        if verified < data.len() {
            let position = range.start + verified as u64;
            fail!(Damaged, "the checksum fails at byte {position}");
        }
        Ok(data)
    }

    /// The verified bytes from the last chunk boundary up to `length`.
    pub fn partial_chunk(
        &self,
        length: u64,
        kind: ChecksumKind,
        extent: Extent,
    ) -> Result<Vec<u8>> {
        let start = chunk_start(length);
        let end = if start == length {
            start
        } else {
            extent.length.min(start + CHUNK_SIZE as u64)
        };
        let mut chunk = self.read_verified(start..end, kind, extent)?;
        chunk.truncate((length - start) as usize);
        Ok(chunk)
    }

    /// What the files hold after a restart: the synced part, and for an unfinished replica as much
    /// more as matches its checksums.
    pub(super) fn recover(&self) -> Result<(Header, Extent)> {
        let data_length = self.data.length()?;
        let meta_length = self.meta.length()?;
        if meta_length < HEADER_SIZE as u64 {
            fail!(Damaged, "the header is cut short");
        }
        let mut bytes = [0; HEADER_SIZE];
        self.meta.read_exact_at(&mut bytes, 0)?;
        let mut header = Header::decode(&bytes)?;
        let synced = header.synced;
        if data_length < synced.length || meta_length < checksum_position(synced.length) {
            header.corrupt = true;
        }
        if header.finalized || header.corrupt {
            return Ok((header, synced));
        }
        let checksum_count = (meta_length - HEADER_SIZE as u64) / CHECKSUM_SIZE as u64;
        let end = data_length.min(checksum_count * CHUNK_SIZE as u64);
        Ok((header, self.extend_while_valid(synced, end, header.kind)?))
    }

    /// Lengthens an extent towards `end`, up to the first byte that no checksum vouches for.
    fn extend_while_valid(
        &self,
        mut extent: Extent,
        end: u64,
        kind: ChecksumKind,
    ) -> Result<Extent> {
        for piece in pieces(chunk_start(extent.length)..end) {
            let mut data = vec![0; (piece.end - piece.start) as usize];
            self.data.read_exact_at(&mut data, piece.start)?;
            let checksums = self.checksums(&piece, Extent::default())?;
            let mut matching = kind.verified_length(&data, &checksums);
            let is_whole = matching == data.len();
            if !is_whole {
                let stored = &checksums[matching / CHUNK_SIZE * CHECKSUM_SIZE..];
                matching += matching_prefix(&data[matching..], stored, kind);
            }
            let length = piece.start + matching as u64;
            if length > extent.length {
                let last_chunk = &data[chunk_start(matching as u64) as usize..matching];
                extent = Extent {
                    length,
                    last_checksum: kind.of(last_chunk),
                };
            }
            if !is_whole {
                break;
            }
        }
        Ok(extent)
    }
}

fn open_file<D: Disk>(disk: &D, path: &Path, access: Access) -> Result<D::File> {
    disk.open(path, access)
        .map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::ROFS) => {
                error!(Unavailable, "{error}")
            }
            _ => error.into(),
        })
}

/// How many bytes of the first chunk its checksum covers. Data is written before its checksum,
/// which may therefore be that of a shorter chunk.
fn matching_prefix(data: &[u8], checksums: &[u8], kind: ChecksumKind) -> usize {
    (1..data.len().min(CHUNK_SIZE))
        .rev()
        .find(|&length| checksums.starts_with(&kind.of(&data[..length])))
        .unwrap_or(0)
}
