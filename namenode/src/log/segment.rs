//! One file of the journal: a header, then batches of edits, then zeros.
//!
//! The zeros are written ahead, so that syncing a batch rarely has to change the file's size too.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sengi_base::stored::{self, FRAME_HEADER_SIZE, Format};
use sengi_base::{Context, Result, durable, fail};

use crate::state::State;

const FORMAT: Format = Format {
    name: "journal",
    magic: *b"SENGIJNL",
    version: 2,
};
/// The header's frame holds a random salt for the batches' checksums. Without it, a file name that
/// spells out a batch could pass for one.
const SALT_SIZE: usize = 4;
const HEADER_SIZE: usize = Format::HEADER_SIZE + FRAME_HEADER_SIZE + SALT_SIZE;
/// A checksum of the rest of this header, the body's length, its checksum, and the number of its
/// first edit.
const BATCH_HEADER_SIZE: usize = 20;
const GROWTH: u64 = 1 << 20;

fn checksum(salt: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn header(salt: u32) -> Vec<u8> {
    FORMAT.wrap(&salt.to_le_bytes())
}

pub struct Batch<'a> {
    pub first_edit: u64,
    pub body: &'a [u8],
}

impl<'a> Batch<'a> {
    pub fn encode(&self, salt: u32) -> Vec<u8> {
        let length = self.body.len() as u32;
        let body_checksum = checksum(salt, self.body);
        let fields = [
            &length.to_le_bytes()[..],
            &body_checksum.to_le_bytes(),
            &self.first_edit.to_le_bytes(),
        ]
        .concat();
        [
            &checksum(salt, &fields).to_le_bytes()[..],
            &fields,
            self.body,
        ]
        .concat()
    }

    fn decode(salt: u32, bytes: &'a [u8]) -> Option<Self> {
        let (header_checksum, rest) = bytes.split_first_chunk()?;
        let (length, fields) = rest.split_first_chunk()?;
        let (body_checksum, fields) = fields.split_first_chunk()?;
        let (first_edit, after) = fields.split_first_chunk()?;
        let length = u32::from_le_bytes(*length) as usize;
        if length == 0
            || u32::from_le_bytes(*header_checksum) != checksum(salt, &bytes[4..BATCH_HEADER_SIZE])
        {
            return None;
        }
        let body = after.get(..length)?;
        if u32::from_le_bytes(*body_checksum) != checksum(salt, body) {
            return None;
        }
        Some(Self {
            first_edit: u64::from_le_bytes(*first_edit),
            body,
        })
    }
}

/// Where a segment's valid batches end.
pub struct Tail {
    pub path: PathBuf,
    pub offset: u64,
    /// A torn batch follows.
    pub is_torn: bool,
    /// The segment is of an earlier version, and so must not be given today's edits.
    pub is_outdated: bool,
    salt: u32,
}

/// Applies a segment's edits.
pub fn replay(path: &Path, state: &mut State) -> Result<Tail> {
    let bytes = std::fs::read(path).context(path.display())?;
    Ok(Tail {
        path: path.to_owned(),
        ..replay_bytes(&bytes, state).context(path.display())?
    })
}

pub fn replay_bytes(bytes: &[u8], state: &mut State) -> Result<Tail> {
    let mut salt = Vec::new();
    let version = FORMAT
        .read_start(&mut &bytes[..], &mut salt)
        .context("offset 0")?;
    let salt = u32::from_le_bytes(salt.try_into().unwrap_or_default());
    let mut offset = HEADER_SIZE.min(bytes.len());
    while let Some(batch) = Batch::decode(salt, &bytes[offset..]) {
        apply(&batch, state).with_context(|| format!("offset {offset}"))?;
        offset += BATCH_HEADER_SIZE + batch.body.len();
    }
    let written_end = bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    if (offset..written_end).any(|later| Batch::decode(salt, &bytes[later..]).is_some()) {
        fail!(
            Damaged,
            "offset {offset}: a batch of edits is damaged and later ones are not"
        );
    }
    Ok(Tail {
        path: PathBuf::new(),
        offset: offset as u64,
        is_torn: written_end > offset,
        is_outdated: version < FORMAT.version,
        salt,
    })
}

fn apply(batch: &Batch, state: &mut State) -> Result<()> {
    let expected = state.header().edit + 1;
    if batch.first_edit != expected {
        fail!(
            Damaged,
            "edit {} stands where edit {expected} should",
            batch.first_edit
        );
    }
    let mut body = batch.body;
    while !body.is_empty() {
        state.apply(&stored::decode_next(&mut body)?)?;
    }
    Ok(())
}

pub struct SegmentWriter {
    file: File,
    tail: Tail,
    allocated: u64,
}

impl SegmentWriter {
    pub fn create(path: PathBuf) -> Result<Self> {
        let salt = fastrand::u32(..);
        durable::replace(&path, &header(salt))?;
        Self::resume(Tail {
            path,
            offset: HEADER_SIZE as u64,
            is_torn: false,
            is_outdated: false,
            salt,
        })
    }

    /// Drops a torn batch, and syncs the rest: after a kill, what was replayed may be only in the
    /// kernel's cache.
    pub fn resume(tail: Tail) -> Result<Self> {
        let open = || -> std::io::Result<(File, u64)> {
            let file = File::options().write(true).open(&tail.path)?;
            if tail.is_torn {
                file.set_len(tail.offset)?;
            }
            file.sync_all()?;
            let allocated = file.metadata()?.len();
            Ok((file, allocated))
        };
        let (file, allocated) = open().context(tail.path.display())?;
        Ok(Self {
            file,
            tail,
            allocated,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.tail.offset == HEADER_SIZE as u64
    }

    pub fn append(&mut self, first_edit: u64, body: &[u8]) -> Result<()> {
        let mut bytes = Batch { first_edit, body }.encode(self.tail.salt);
        let end = self.tail.offset + bytes.len() as u64;
        if end > self.allocated {
            self.allocated = end.next_multiple_of(GROWTH.min(end.next_power_of_two() * 16));
            bytes.resize((self.allocated - self.tail.offset) as usize, 0);
        }
        let written = self
            .file
            .write_all_at(&bytes, self.tail.offset)
            .and_then(|()| self.file.sync_data());
        self.tail.offset = end;
        written.context(self.tail.path.display())
    }
}
