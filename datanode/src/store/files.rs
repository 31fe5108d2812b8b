//! A replica's two files, and reading checked bytes from them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;
use sengi_base::{Result, error, fail};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::{CHECKSUM_SIZE, CHUNK_SIZE, ChecksumKind, checksums_length};

use super::header::{Extent, HEADER_SIZE, Header, checksum_position, chunk_start};

pub fn meta_path(data: &Path) -> PathBuf {
    data.with_added_extension("meta")
}

/// Splits a range that starts on a chunk boundary into packets.
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range
        .clone()
        .step_by(PACKET_SIZE)
        .map(move |start| start..range.end.min(start + PACKET_SIZE as u64))
}

pub struct Files {
    pub data: Arc<File>,
    pub meta: File,
}

impl Files {
    /// The error is `Unavailable` if it says nothing about the replica.
    pub fn open(data: &Path, options: &std::fs::OpenOptions) -> Result<Self> {
        let open = |path: &Path| {
            options
                .open(path)
                .map_err(|error| match Errno::from_io_error(&error) {
                    Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::ROFS) => {
                        error!(Unavailable, "{error}")
                    }
                    _ => error.into(),
                })
        };
        Ok(Self {
            data: open(data)?.into(),
            meta: open(&meta_path(data))?,
        })
    }

    pub fn read_only(data: &Path) -> Result<Self> {
        Self::open(data, File::options().read(true))
    }

    pub fn writable(data: &Path) -> Result<Self> {
        Self::open(data, File::options().read(true).write(true))
    }

    /// The checksums for a range that starts on a chunk boundary, and ends on one or at the extent's end.
    pub fn checksums(&self, range: &Range<u64>, extent: Extent) -> io::Result<Vec<u8>> {
        let mut checksums = vec![0; checksums_length(range.end - range.start) as usize];
        let is_partial =
            range.end == extent.length && extent.ends_inside_chunk() && !range.is_empty();
        let whole = checksums.len() - if is_partial { CHECKSUM_SIZE } else { 0 };
        let (stored, last) = checksums.split_at_mut(whole);
        self.meta
            .read_exact_at(stored, checksum_position(range.start))?;
        last.copy_from_slice(&extent.last_checksum[..last.len()]);
        Ok(checksums)
    }

    /// Reads such a range, and fails unless it matches its checksums.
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
            fail!(
                Damaged,
                "the checksum fails at byte {}",
                range.start + verified as u64
            );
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

    /// What the files hold after a restart: the synced part, and for an unfinished replica as much more as
    /// matches its checksums.
    pub fn recover(&self) -> Result<(Header, Extent)> {
        let (data_length, meta_length) = (self.data.metadata()?.len(), self.meta.metadata()?.len());
        if meta_length < HEADER_SIZE as u64 {
            fail!(Damaged, "the header is cut short");
        }
        let mut bytes = [0; HEADER_SIZE];
        self.meta.read_exact_at(&mut bytes, 0)?;
        let mut header = Header::decode(&bytes)?;
        header.damaged |= data_length < header.synced.length
            || meta_length < checksum_position(header.synced.length);
        let mut extent = header.synced;
        if header.finalized || header.damaged {
            return Ok((header, extent));
        }
        let covered = meta_length.saturating_sub(HEADER_SIZE as u64) / CHECKSUM_SIZE as u64
            * CHUNK_SIZE as u64;
        for piece in pieces(chunk_start(extent.length)..data_length.min(covered)) {
            let mut data = vec![0; (piece.end - piece.start) as usize];
            self.data.read_exact_at(&mut data, piece.start)?;
            let checksums = self.checksums(&piece, Extent::default())?;
            let mut matching = header.kind.verified_length(&data, &checksums);
            let is_whole = matching == data.len();
            if !is_whole {
                // Data is written before its checksum, which may therefore cover only the start of the chunk.
                let (chunk, stored) = (
                    &data[matching..],
                    &checksums[matching / CHUNK_SIZE * CHECKSUM_SIZE..],
                );
                let mut lengths = (1..chunk.len().min(CHUNK_SIZE)).rev();
                matching += lengths
                    .find(|&length| stored.starts_with(&header.kind.of(&chunk[..length])))
                    .unwrap_or(0);
            }
            if piece.start + matching as u64 > extent.length {
                let last_checksum = header
                    .kind
                    .of(&data[chunk_start(matching as u64) as usize..matching]);
                extent = Extent {
                    length: piece.start + matching as u64,
                    last_checksum,
                };
            }
            if !is_whole {
                break;
            }
        }
        Ok((header, extent))
    }
}
