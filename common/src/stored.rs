//! What stored formats have in common: a magic number, a version, and checksummed frames.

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

    /// Checks the header and returns what follows it.
    pub fn check<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let Some((version, rest)) = bytes.strip_prefix(&self.magic).and_then(|rest| rest.split_first_chunk()) else {
            fail!(Damaged, "not a sengi {}, or its first bytes are damaged", self.name);
        };
        match u32::from_le_bytes(*version) {
            version if version == self.version => Ok(rest),
            version => fail!(
                Unsupported,
                "this {} has format version {version} and this sengi reads version {}; use a newer sengi",
                self.name,
                self.version
            ),
        }
    }

    /// A whole small file: the header and one frame.
    pub fn wrap(&self, body: &[u8]) -> Vec<u8> {
        [&self.header()[..], &frame_header(body), body].concat()
    }

    pub fn unwrap(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        read_frame(&mut self.check(bytes)?, &mut body)?;
        Ok(body)
    }
}

pub const FRAME_HEADER_SIZE: usize = 12;

/// The body's length, then a checksum of the length and the body.
fn frame_header(body: &[u8]) -> [u8; FRAME_HEADER_SIZE] {
    let mut header = [0; FRAME_HEADER_SIZE];
    header[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header[..8]);
    checksum.update(body);
    header[8..].copy_from_slice(&checksum.finalize().to_le_bytes());
    header
}

pub fn write_frame(writer: &mut impl Write, body: &[u8]) -> Result<()> {
    writer.write_all(&frame_header(body))?;
    Ok(writer.write_all(body)?)
}

/// Replaces `body` with the next frame's.
pub fn read_frame(reader: &mut impl Read, body: &mut Vec<u8>) -> Result<()> {
    let (mut length, mut checksum) = ([0; 8], [0; 4]);
    match reader.read_exact(&mut length).and_then(|()| reader.read_exact(&mut checksum)) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => fail!(Damaged, "it ends too early"),
        read => read?,
    }
    body.clear();
    reader.take(u64::from_le_bytes(length)).read_to_end(body)?;
    if frame_header(body)[..] != [&length[..], &checksum].concat() {
        fail!(Damaged, "its checksum does not match");
    }
    Ok(())
}

pub fn encode_into(bytes: &mut Vec<u8>, value: &impl Serialize) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("sengi's own types always serialise");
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

    const SAMPLE: Format = Format { name: "sample", magic: *b"SENGISAM", version: 1 };

    #[test]
    fn any_changed_byte_or_cut_is_noticed() {
        let bytes = SAMPLE.wrap(b"content");
        assert_eq!(SAMPLE.unwrap(&bytes).unwrap(), b"content");
        for position in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[position] ^= 0x10;
            assert!(SAMPLE.unwrap(&changed).is_err(), "byte {position}");
            assert!(SAMPLE.unwrap(&bytes[..position]).is_err(), "cut at {position}");
        }
    }

    #[test]
    fn a_later_version_is_not_called_damage() {
        let later = Format { version: 2, ..SAMPLE }.wrap(b"content");
        assert_eq!(SAMPLE.unwrap(&later).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
