//! What stored formats have in common: a magic number, a version, and checksummed frames.
//!
//! ```text
//! file:   magic (8 bytes) | version (4) | frame | frame | ...
//! frame:  length (8) | CRC32 of length and body (4) | body
//! ```
//!
//! Numbers are little-endian.
//!
//! The checksum of a file's first frame starts from the version. So a version that has been damaged
//! can be told from one that a later sengi has written: only in the first case does the frame fit a
//! version that is known.

use std::io::{Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, error, fail};

pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 8],
    pub version: u32,
}

impl Format {
    pub const HEADER_SIZE: usize = 12;

    pub fn header(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    /// Checks the header and returns what follows it. Every version up to this one is read.
    pub fn check<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let (version, rest) = self.split_header(bytes)?;
        if !(1..=self.version).contains(&version) {
            return Err(self.too_new(version));
        }
        Ok(rest)
    }

    fn split_header<'a>(&self, bytes: &'a [u8]) -> Result<(u32, &'a [u8])> {
        if let Some(after_magic) = bytes.strip_prefix(&self.magic)
            && let Some((version, rest)) = after_magic.split_first_chunk()
        {
            return Ok((u32::from_le_bytes(*version), rest));
        }
        fail!(
            Damaged,
            "not a sengi {}, or its first bytes are damaged",
            self.name
        )
    }

    fn too_new(&self, version: u32) -> Error {
        error!(
            Unsupported,
            "this {} has format version {version} and this sengi reads up to version {}; use a newer sengi",
            self.name,
            self.version
        )
    }

    /// The header and the first frame, which is all of a small file.
    pub fn wrap(&self, body: &[u8]) -> Vec<u8> {
        [&self.header()[..], &frame_header(self.version, body), body].concat()
    }

    pub fn unwrap(&self, mut bytes: &[u8]) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        self.read_start(&mut bytes, &mut body)?;
        Ok(body)
    }

    /// Reads what [`Self::wrap`] has made into `body`, and returns the version that the file has.
    pub fn read_start(&self, reader: &mut impl Read, body: &mut Vec<u8>) -> Result<u32> {
        let mut header = Vec::new();
        reader
            .take(Self::HEADER_SIZE as u64)
            .read_to_end(&mut header)?;
        let (stated, _) = self.split_header(&header)?;
        let frame = read_unchecked_frame(reader, body);
        let fitting_version = match &frame {
            Ok(found) => (1..=self.version).find(|&version| *found == frame_header(version, body)),
            Err(_) => None,
        };
        match fitting_version {
            Some(version) if version == stated => Ok(version),
            Some(version) => fail!(
                Damaged,
                "its format version is damaged: it reads {stated} and was {version}"
            ),
            None if stated > self.version => Err(self.too_new(stated)),
            None => match frame {
                Ok(_) => Err(wrong_checksum()),
                Err(unreadable) => Err(unreadable),
            },
        }
    }
}

pub const FRAME_HEADER_SIZE: usize = 12;

/// The frames after a file's first are the same in all versions.
const LATER_FRAMES: u32 = 1;

/// The body's length, then a checksum of the length and the body.
fn frame_header(version: u32, body: &[u8]) -> [u8; FRAME_HEADER_SIZE] {
    let mut header = [0; FRAME_HEADER_SIZE];
    header[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
    let mut checksum = crc32fast::Hasher::new_with_initial(version - 1);
    checksum.update(&header[..8]);
    checksum.update(body);
    header[8..].copy_from_slice(&checksum.finalize().to_le_bytes());
    header
}

pub fn write_frame(writer: &mut impl Write, body: &[u8]) -> Result<()> {
    writer.write_all(&frame_header(LATER_FRAMES, body))?;
    Ok(writer.write_all(body)?)
}

/// Replaces `body` with the next frame's.
pub fn read_frame(reader: &mut impl Read, body: &mut Vec<u8>) -> Result<()> {
    if read_unchecked_frame(reader, body)? != frame_header(LATER_FRAMES, body) {
        return Err(wrong_checksum());
    }
    Ok(())
}

/// Returns the frame's header.
fn read_unchecked_frame(
    reader: &mut impl Read,
    body: &mut Vec<u8>,
) -> Result<[u8; FRAME_HEADER_SIZE]> {
    let mut header = [0; FRAME_HEADER_SIZE];
    match reader.read_exact(&mut header) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            fail!(Damaged, "it ends too early")
        }
        read => read?,
    }
    let [length @ .., _, _, _, _] = header;
    body.clear();
    reader.take(u64::from_le_bytes(length)).read_to_end(body)?;
    Ok(header)
}

fn wrong_checksum() -> Error {
    error!(Damaged, "its checksum does not match")
}

pub fn encode_into(bytes: &mut Vec<u8>, value: &impl Serialize) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes))
        .expect("sengi's own types always serialise");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value);
    bytes
}

/// Decodes one value from the front of `bytes`, and moves past it.
pub fn decode_next<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(undecodable)?;
    *bytes = rest;
    Ok(value)
}

pub fn undecodable(cause: impl std::fmt::Display) -> Error {
    error!(Damaged, "a record cannot be decoded: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const SAMPLE: Format = Format {
        name: "sample",
        magic: *b"SENGISAM",
        version: 1,
    };

    #[test]
    fn any_flipped_bit_or_cut_is_called_damage() {
        let reader = Format {
            version: 2,
            ..SAMPLE
        };
        for bytes in [SAMPLE.wrap(b"content"), reader.wrap(b"content")] {
            assert_eq!(reader.unwrap(&bytes).unwrap(), b"content");
            for bit in 0..bytes.len() * 8 {
                let mut changed = bytes.clone();
                changed[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(
                    reader.unwrap(&changed).unwrap_err().kind(),
                    ErrorKind::Damaged,
                    "bit {bit}"
                );
                assert_eq!(
                    reader.unwrap(&bytes[..bit / 8]).unwrap_err().kind(),
                    ErrorKind::Damaged,
                    "cut at {bit}"
                );
            }
        }
    }

    #[test]
    fn a_later_version_is_not_called_damage() {
        let later = Format {
            version: 2,
            ..SAMPLE
        }
        .wrap(b"content");
        assert_eq!(
            SAMPLE.unwrap(&later).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
}
