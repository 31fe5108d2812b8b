//! One file of the journal: a header, then records, then zeros.
//!
//! The zeros are written ahead, so that syncing a record rarely has to change the file's size too.

use std::ops::Range;
use std::path::PathBuf;

use sengi_base::stored::{FRAME_HEADER_SIZE, Format};
use sengi_base::{Context, Result, fail};
use sengi_server::disk::{DiskFile, SECTOR_SIZE};

const FORMAT: Format = Format {
    name: "journal",
    magic: *b"SENGIJNL",
    version: 3,
};
/// The header's frame holds a random salt for the records' checksums. Without it, a file name that
/// spells out a record could pass for one.
const SALT_SIZE: usize = 4;
pub const HEADER_SIZE: usize = Format::HEADER_SIZE + FRAME_HEADER_SIZE + SALT_SIZE;
/// A checksum of the rest of this header, the body's length, its checksum, and the record's `first`.
const RECORD_HEADER_SIZE: usize = 20;
/// How much of a segment [`first_of`] needs.
pub const START_SIZE: usize = HEADER_SIZE + RECORD_HEADER_SIZE;
const GROWTH: u64 = 1 << 20;

fn checksum(salt: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn header(salt: u32) -> Vec<u8> {
    FORMAT.wrap(&salt.to_le_bytes())
}

pub fn read_salt(mut segment: &[u8]) -> Result<u32> {
    let mut salt = Vec::new();
    FORMAT
        .read_start(&mut segment, &mut salt)
        .context("offset 0")?;
    Ok(u32::from_le_bytes(salt.try_into().unwrap_or_default()))
}

/// The `first` of a segment's first record, unless that is damaged.
pub fn first_of(segment: &[u8]) -> Option<u64> {
    let salt = read_salt(segment).ok()?;
    let header = RecordHeader::decode(salt, segment.get(HEADER_SIZE..)?)?;
    Some(header.first)
}

struct RecordHeader {
    length: usize,
    body_checksum: u32,
    first: u64,
}

impl RecordHeader {
    fn decode(salt: u32, bytes: &[u8]) -> Option<Self> {
        let (own_checksum, fields) = bytes.get(..RECORD_HEADER_SIZE)?.split_first_chunk()?;
        let (length, rest) = fields.split_first_chunk()?;
        let (body_checksum, first) = rest.split_first_chunk()?;
        let length = u32::from_le_bytes(*length) as usize;
        if length == 0 || u32::from_le_bytes(*own_checksum) != checksum(salt, fields) {
            return None;
        }
        Some(Self {
            length,
            body_checksum: u32::from_le_bytes(*body_checksum),
            first: u64::from_le_bytes(first.try_into().ok()?),
        })
    }
}

/// What one sync has written.
pub struct Record<'a> {
    /// The index of its first entry. Before format version 3, the number of its first edit.
    pub first: u64,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn encode(&self, salt: u32) -> Vec<u8> {
        let length = self.body.len() as u32;
        let body_checksum = checksum(salt, self.body);
        let fields = [
            &length.to_le_bytes()[..],
            &body_checksum.to_le_bytes(),
            &self.first.to_le_bytes(),
        ]
        .concat();
        [
            &checksum(salt, &fields).to_le_bytes()[..],
            &fields,
            self.body,
        ]
        .concat()
    }

    pub fn decode(salt: u32, bytes: &'a [u8]) -> Option<Self> {
        let header = RecordHeader::decode(salt, bytes)?;
        let body = bytes[RECORD_HEADER_SIZE..].get(..header.length)?;
        if header.body_checksum != checksum(salt, body) {
            return None;
        }
        Some(Self {
            first: header.first,
            body,
        })
    }

    pub fn size(&self) -> usize {
        RECORD_HEADER_SIZE + self.body.len()
    }
}

/// Where a segment's sound records end.
pub struct Tail {
    pub offset: u64,
    /// A record follows that is not sound.
    pub is_torn: bool,
    /// All of that record has reached the disk, so no crash explains it. It may have been acknowledged.
    pub is_damaged: bool,
    salt: u32,
}

/// Visits each record of a segment, with the bytes that it takes up.
pub fn read(
    segment: &[u8],
    mut visit: impl FnMut(Record, Range<u64>) -> Result<()>,
) -> Result<Tail> {
    let salt = read_salt(segment)?;
    let mut offset = HEADER_SIZE.min(segment.len());
    while let Some(record) = Record::decode(salt, &segment[offset..]) {
        let end = offset + record.size();
        visit(record, offset as u64..end as u64).with_context(|| format!("offset {offset}"))?;
        offset = end;
    }
    let written_end = segment
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    if (offset..written_end).any(|later| Record::decode(salt, &segment[later..]).is_some()) {
        fail!(
            Damaged,
            "offset {offset}: a record is damaged and later ones are not"
        );
    }
    Ok(Tail {
        offset: offset as u64,
        is_torn: written_end > offset,
        is_damaged: has_every_sector(segment, offset, salt),
        salt,
    })
}

/// Whether the record at the offset was written whole. A crash leaves the file short, or sectors with
/// the zeros that they had.
fn has_every_sector(segment: &[u8], offset: usize, salt: u32) -> bool {
    let header = RecordHeader::decode(salt, &segment[offset..]);
    let end = offset + RECORD_HEADER_SIZE + header.map_or(0, |header| header.length);
    if end > segment.len() {
        return false;
    }
    let mut start = offset;
    while start < end {
        let sector_end = (start + 1).next_multiple_of(SECTOR_SIZE as usize).min(end);
        if segment[start..sector_end].iter().all(|&byte| byte == 0) {
            return false;
        }
        start = sector_end;
    }
    true
}

pub struct SegmentWriter<F> {
    number: u64,
    path: PathBuf,
    file: F,
    tail: Tail,
    allocated: u64,
}

impl<F: DiskFile> SegmentWriter<F> {
    /// Drops a torn record, and syncs the rest: after a kill, what was replayed may be only in the
    /// kernel's cache.
    pub fn resume(number: u64, path: PathBuf, file: F, tail: Tail) -> Result<Self> {
        if tail.is_torn {
            file.set_length(tail.offset).context(path.display())?;
        }
        file.sync_data().context(path.display())?;
        Ok(Self {
            number,
            allocated: file.length().context(path.display())?,
            path,
            file,
            tail,
        })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// Returns the bytes that the record takes up, once it is durable.
    pub fn append(&mut self, record: &Record) -> Result<Range<u64>> {
        let mut bytes = record.encode(self.tail.salt);
        let start = self.tail.offset;
        let end = start + bytes.len() as u64;
        if end > self.allocated {
            self.allocated = end.next_multiple_of(GROWTH.min(end.next_power_of_two() * 16));
            bytes.resize((self.allocated - start) as usize, 0);
        }
        self.file
            .write_all_at(&bytes, start)
            .and_then(|()| self.file.sync_data())
            .context(self.path.display())?;
        self.tail.offset = end;
        Ok(start..end)
    }
}
