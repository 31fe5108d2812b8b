//! Packets, in which a block's bytes travel for reads and writes alike. The layout is HDFS's:
//!
//! ```text
//! payload length   4 bytes, big-endian: counts itself, the checksums and the data, not the header
//! header length    2 bytes, big-endian
//! header           protobuf: offset in the block, sequence number, data length, last, sync
//! checksums        4 bytes for each chunk, usually of 512 bytes. The last chunk may be shorter
//! data
//! ```
//!
//! The writer computes the checksums, DataNodes store them beside the data, and the reader verifies
//! them. So they guard the bytes from end to end, on the wire and on every disk. They all come
//! before the data, as they lie in a file of their own, so that a DataNode can send the data
//! straight from the replica's file.
//!
//! In a write, each packet is acknowledged under its sequence number. An empty packet that is
//! marked as the last ends the block. A heartbeat packet has no data and only keeps an idle
//! pipeline open.
//!
//! This module checks only that a packet's lengths agree. Its offset, its place in the sequence and
//! its checksums are for the receiver to check.

use std::io::{self, IoSlice, Read, Write};

use prost::Message;

use crate::PacketChecksums;
pub use crate::transfer::PacketHeader;

/// How much data sengi puts in a packet.
pub const PACKET_SIZE: usize = 512 << 10;
/// The most that a peer may put in one, as in Hadoop.
const PAYLOAD_LIMIT: usize = 16 << 20;
/// The payload length counts its own bytes.
const PAYLOAD_LENGTH_SIZE: usize = 4;
/// The sequence number of a packet that only keeps an idle pipeline open.
pub const HEARTBEAT_SEQNO: i64 = -1;

impl PacketHeader {
    pub fn data(offset: u64, seqno: i64, length: usize) -> Self {
        Self {
            offset_in_block: offset as i64,
            seqno,
            last_packet_in_block: false,
            data_len: length as i32,
            sync_block: None,
        }
    }

    /// The empty packet that ends a transfer.
    pub fn last(offset: u64, seqno: i64) -> Self {
        Self {
            last_packet_in_block: true,
            ..Self::data(offset, seqno, 0)
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset_in_block as u64
    }

    pub fn end(&self) -> u64 {
        self.offset() + self.data_len as u64
    }

    /// All of a packet that comes before its data.
    pub fn preamble(&self, checksums: &[u8]) -> Vec<u8> {
        let header = self.encode_to_vec();
        let payload_length = PAYLOAD_LENGTH_SIZE + checksums.len() + self.data_len as usize;
        [
            &(payload_length as u32).to_be_bytes()[..],
            &(header.len() as u16).to_be_bytes(),
            &header,
            checksums,
        ]
        .concat()
    }

    /// Reads up to the checksums. The header's numbers are then known to be in range.
    pub fn read(stream: &mut impl Read, format: PacketChecksums) -> io::Result<Self> {
        let mut lengths = [0; 6];
        stream.read_exact(&mut lengths)?;
        let [payload_length @ .., _, _] = lengths;
        let [_, _, _, _, header_length @ ..] = lengths;
        let payload_length = u32::from_be_bytes(payload_length) as usize;
        let header_length = usize::from(u16::from_be_bytes(header_length));

        let mut encoded = vec![0; header_length];
        stream.read_exact(&mut encoded)?;
        let header = Self::decode(&encoded[..])?;
        let is_consistent = header.offset_in_block >= 0
            && header.data_len >= 0
            && payload_length <= PAYLOAD_LIMIT
            && payload_length
                == PAYLOAD_LENGTH_SIZE
                    + format.length(header.data_len as usize)
                    + header.data_len as usize;
        if !is_consistent {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a packet's lengths are too large or disagree",
            ));
        }
        Ok(header)
    }
}

/// A packet whose buffers can be used again for the next.
#[derive(Default)]
pub struct Packet {
    pub header: PacketHeader,
    pub checksums: Vec<u8>,
    pub data: Vec<u8>,
}

impl Packet {
    pub fn read(&mut self, stream: &mut impl Read, format: PacketChecksums) -> io::Result<()> {
        self.read_preamble(stream, format)?;
        stream.read_exact(&mut self.data)
    }

    /// Reads all but the data, and makes room for that.
    pub fn read_preamble(
        &mut self,
        stream: &mut impl Read,
        format: PacketChecksums,
    ) -> io::Result<()> {
        self.header = PacketHeader::read(stream, format)?;
        let length = self.header.data_len as usize;
        self.checksums.resize(format.length(length), 0);
        self.data.resize(length, 0);
        stream.read_exact(&mut self.checksums)
    }

    pub fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        let preamble = self.header.preamble(&self.checksums);
        let mut parts = &mut [IoSlice::new(&preamble), IoSlice::new(&self.data)][..];
        while !parts.is_empty() {
            match stream.write_vectored(parts) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut parts, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_reads_back_and_one_with_a_false_length_is_refused() {
        let sent = Packet {
            header: PacketHeader::data(512, 3, 600),
            checksums: vec![1; 8],
            data: vec![2; 600],
        };
        let format = crate::ChecksumKind::Crc32c.into();
        let mut wire = Vec::new();
        sent.write(&mut wire).unwrap();
        let mut received = Packet::default();
        received.read(&mut &wire[..], format).unwrap();
        assert_eq!(
            (received.header, &received.checksums, &received.data),
            (sent.header, &sent.checksums, &sent.data)
        );

        wire[0] = 0x7f;
        assert_eq!(
            received.read(&mut &wire[..], format).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
