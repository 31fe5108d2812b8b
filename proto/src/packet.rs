//! Packets of block data: two lengths, a header, all checksums, then all data.

use std::io::{self, IoSlice, Read, Write};

use prost::Message;

use crate::checksums_length;
pub use crate::transfer::PacketHeader;

/// How much data sengi puts in a packet.
pub const PACKET_SIZE: usize = 512 << 10;
/// The most that a peer may put in one, as in Hadoop.
const PAYLOAD_LIMIT: usize = 16 << 20;
/// The sequence number of a packet that only keeps an idle pipeline open.
pub const HEARTBEAT_SEQNO: i64 = -1;

impl PacketHeader {
    pub fn data(offset: u64, seqno: i64, length: usize) -> Self {
        let (offset_in_block, data_len) = (offset as i64, length as i32);
        Self {
            offset_in_block,
            seqno,
            last_packet_in_block: false,
            data_len,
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
        let payload = (4 + checksums.len() + self.data_len as usize) as u32;
        [
            &payload.to_be_bytes()[..],
            &(header.len() as u16).to_be_bytes(),
            &header,
            checksums,
        ]
        .concat()
    }

    /// Reads up to the checksums. The header's numbers are then known to be in range.
    pub fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut lengths = [0; 6];
        stream.read_exact(&mut lengths)?;
        let [a, b, c, d, e, f] = lengths;
        let payload = u32::from_be_bytes([a, b, c, d]) as usize;
        let mut encoded = vec![0; u16::from_be_bytes([e, f]).into()];
        stream.read_exact(&mut encoded)?;
        let header = Self::decode(&encoded[..])?;
        let consistent = header.offset_in_block >= 0
            && header.data_len >= 0
            && payload <= PAYLOAD_LIMIT
            && payload == 4 + header.checksums_length() + header.data_len as usize;
        if !consistent {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a packet's lengths are too large or disagree",
            ));
        }
        Ok(header)
    }

    pub fn checksums_length(&self) -> usize {
        checksums_length(self.data_len as u64) as usize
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
    pub fn read(&mut self, stream: &mut impl Read) -> io::Result<()> {
        self.header = PacketHeader::read(stream)?;
        self.checksums.resize(self.header.checksums_length(), 0);
        self.data.resize(self.header.data_len as usize, 0);
        stream.read_exact(&mut self.checksums)?;
        stream.read_exact(&mut self.data)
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
        let mut wire = Vec::new();
        sent.write(&mut wire).unwrap();
        let mut received = Packet::default();
        received.read(&mut &wire[..]).unwrap();
        assert_eq!(
            (received.header, &received.checksums, &received.data),
            (sent.header, &sent.checksums, &sent.data)
        );

        wire[0] = 0x7f;
        assert_eq!(
            received.read(&mut &wire[..]).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
