//! Reading a file of a real HDFS, a packet at a time.

use std::ops::Range;

use sengi_base::{Context, Result, fail};
use sengi_net::Stream;
use sengi_proto::hadoop::LocatedBlock;
use sengi_proto::packet::Packet;
use sengi_proto::transfer::{
    BlockOpResponse, ClientOperationHeader, MESSAGE_LIMIT, OpReadBlock, Operation,
};
use sengi_proto::{PacketChecksums, read_message};

use super::{Hdfs, base_header};

/// The rest of one block, from one DataNode.
struct Transfer {
    stream: Stream,
    checksums: PacketChecksums,
    block: Range<u64>,
    /// Where in the file its next packet starts.
    next: u64,
}

pub struct HdfsReader {
    hdfs: Hdfs,
    path: String,
    /// All of them, without a gap.
    blocks: Vec<LocatedBlock>,
    pub position: u64,
    transfer: Option<Transfer>,
    packet: Packet,
    /// The part of the file that the packet holds, verified.
    buffered: Range<u64>,
}

fn range_of(located: &LocatedBlock) -> Range<u64> {
    located.offset..located.offset.saturating_add(located.block.num_bytes())
}

impl HdfsReader {
    pub fn new(hdfs: Hdfs, path: &str, blocks: Vec<LocatedBlock>) -> Self {
        Self {
            hdfs,
            path: path.to_owned(),
            blocks,
            position: 0,
            transfer: None,
            packet: Packet::default(),
            buffered: 0..0,
        }
    }

    pub fn length(&self) -> u64 {
        self.blocks.last().map_or(0, |last| range_of(last).end)
    }

    pub fn fill(&mut self) -> Result<&[u8]> {
        if self.position >= self.length() {
            return Ok(&[]);
        }
        if !self.buffered.contains(&self.position) {
            self.fetch().context(&self.path)?;
        }
        let start = self.position - self.buffered.start;
        let end = self.buffered.end - self.buffered.start;
        Ok(&self.packet.data[start as usize..end as usize])
    }

    /// Buffers the packet that holds the position. If the transfer under way cannot give it, each
    /// replica is tried in turn.
    fn fetch(&mut self) -> Result<()> {
        if let Some(transfer) = self.transfer.take()
            && transfer.next == self.position
            && transfer.block.contains(&self.position)
            && self.receive(transfer).is_ok()
        {
            return Ok(());
        }
        let index = self
            .blocks
            .partition_point(|located| range_of(located).end <= self.position);
        let located = self.blocks[index].clone();
        let mut causes = Vec::new();
        for node in &located.locations {
            let address = node.address();
            match self
                .request(&located, &address)
                .and_then(|transfer| self.receive(transfer))
            {
                Ok(()) => return Ok(()),
                Err(error) => causes.push(format!("{address}: {error}")),
            }
        }
        if causes.is_empty() {
            causes.push("no live DataNode has it".to_owned());
        }
        fail!(
            Other,
            "no replica of {} can be read ({})",
            located.block.block().id,
            causes.join("; ")
        )
    }

    fn request(&self, located: &LocatedBlock, address: &str) -> Result<Transfer> {
        let block = range_of(located);
        let request = OpReadBlock {
            header: ClientOperationHeader {
                base_header: base_header(located),
                client_name: self.hdfs.client.to_string(),
            },
            offset: self.position - block.start,
            len: block.end - self.position,
            send_checksums: None,
            takes_path: None,
        };
        let mut stream = self.hdfs.dial(address)?;
        request.send(&mut stream)?;
        let response: BlockOpResponse = read_message(&mut stream, MESSAGE_LIMIT)?;
        match response.read_op_checksum_info {
            Some(info) if response.is_success() && info.chunk_offset <= request.offset => {
                Ok(Transfer {
                    stream,
                    checksums: info.checksum.try_into()?,
                    next: block.start + info.chunk_offset,
                    block,
                })
            }
            _ => fail!(Other, "it refuses the read: {}", response.message()),
        }
    }

    /// Takes packets up to the one that holds the position, and keeps the transfer.
    fn receive(&mut self, mut transfer: Transfer) -> Result<()> {
        self.buffered = 0..0;
        let mut start = transfer.next;
        while transfer.next <= self.position {
            start = transfer.next;
            self.packet.read(&mut transfer.stream, transfer.checksums)?;
            let Packet {
                header,
                checksums,
                data,
            } = &self.packet;
            if header.offset() != start - transfer.block.start || data.is_empty() {
                fail!(
                    Other,
                    "it sent another part of the block than was asked for"
                );
            }
            if transfer.checksums.verified_length(data, checksums) < data.len() {
                fail!(
                    Damaged,
                    "a checksum fails after byte {} of the block",
                    header.offset()
                );
            }
            transfer.next = start
                .saturating_add(data.len() as u64)
                .min(transfer.block.end);
        }
        self.buffered = start..transfer.next;
        self.transfer = Some(transfer);
        Ok(())
    }
}
