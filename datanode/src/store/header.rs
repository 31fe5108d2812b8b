//! The start of a replica's `.meta` file, which the checksums follow.
//!
//! It lies within one disk sector, so it changes all at once, and it is written only after the
//! bytes that it describes are on disk. It has its own copy of the last checksum, because an append
//! overwrites the other one.

use sengi_base::stored::Format;
use sengi_base::{Result, error, fail};
use sengi_proto::transfer::ChecksumType;
use sengi_proto::{CHECKSUM_SIZE, CHUNK_SIZE, ChecksumKind, Stamp};

const FORMAT: Format = Format {
    name: "replica checksum file",
    magic: *b"SENGIBLK",
    version: 1,
};
pub const HEADER_SIZE: usize = 40;

/// Where the checksum of the chunk that holds this byte lies in the file.
pub fn checksum_position(data_offset: u64) -> u64 {
    HEADER_SIZE as u64 + data_offset / CHUNK_SIZE as u64 * CHECKSUM_SIZE as u64
}

pub fn chunk_start(data_offset: u64) -> u64 {
    data_offset - data_offset % CHUNK_SIZE as u64
}

/// A length, with the checksum that goes with it when it ends inside a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub length: u64,
    pub last_checksum: [u8; CHECKSUM_SIZE],
}

impl Extent {
    pub fn ends_inside_chunk(&self) -> bool {
        chunk_start(self.length) != self.length
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: ChecksumKind,
    pub finalized: bool,
    pub corrupt: bool,
    pub stamp: Stamp,
    pub synced: Extent,
}

impl Header {
    pub fn new(kind: ChecksumKind, stamp: Stamp) -> Self {
        Self {
            kind,
            finalized: false,
            corrupt: false,
            stamp,
            synced: Extent::default(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = [
            self.kind.wire_type() as u8,
            self.finalized.into(),
            self.corrupt.into(),
            0,
        ];
        let mut bytes = [
            &FORMAT.header()[..],
            &flags,
            &self.stamp.0.to_le_bytes(),
            &self.synced.length.to_le_bytes(),
            &self.synced.last_checksum,
        ]
        .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; HEADER_SIZE]) -> Result<Self> {
        // Checked first, so that a flipped bit in the version is not taken for a later format.
        let (covered, checksum) = bytes.split_at(HEADER_SIZE - 4);
        if crc32fast::hash(covered).to_le_bytes() != checksum {
            fail!(Damaged, "the header fails its checksum");
        }
        let fields = FORMAT.check(covered)?;
        Self::decode_fields(fields)
            .ok_or_else(|| error!(Damaged, "the header names an unknown kind of checksum"))
    }

    fn decode_fields(fields: &[u8]) -> Option<Self> {
        let (&[kind, finalized, corrupt, _], fields) = fields.split_first_chunk()?;
        let (stamp, fields) = fields.split_first_chunk()?;
        let (length, fields) = fields.split_first_chunk()?;
        let wire_type = ChecksumType::try_from(i32::from(kind)).ok()?;
        Some(Self {
            kind: ChecksumKind::from_wire_type(wire_type)?,
            finalized: finalized != 0,
            corrupt: corrupt != 0,
            stamp: Stamp(u64::from_le_bytes(*stamp)),
            synced: Extent {
                length: u64::from_le_bytes(*length),
                last_checksum: *fields.first_chunk()?,
            },
        })
    }
}
