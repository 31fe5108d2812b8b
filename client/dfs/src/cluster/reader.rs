//! Reading a file from the nearest replicas, verifying every byte and going round what fails.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use sengi_base::clock::Backoff;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Error, ErrorKind, Result, fail};
use sengi_net::Stream;
use sengi_net::security::Token;
use sengi_proto::datanode::VisibleLengthRequest;
use sengi_proto::fs::{self, LocatedBlock};
use sengi_proto::packet::{Packet, PacketHeader};
use sengi_proto::transfer::{
    BlockOpResponse, ClientOperationHeader, ClientReadStatus, MESSAGE_LIMIT, OpReadBlock,
    Operation, Status,
};
use sengi_proto::{
    CHUNK_SIZE, ChecksumKind, NodeId, UNKNOWN_FLUSH_LENGTH, read_message, write_message,
};

use super::Cluster;
use crate::path::by_inode;

/// How long a read waits for any replica of a block to become reachable, as when a DataNode restarts.
const REPLICA_WAIT: Duration = Duration::from_secs(3);
/// The first request past the expected end. Each further one is as long as all before it.
const OVERRUN: u64 = 16 << 10;

/// One request to one DataNode.
struct Transfer {
    stream: Stream,
    node: fs::Node,
    kind: ChecksumKind,
    block: fs::Block,
    block_offset: u64,
    /// The part of the file that is still to come.
    remaining: Range<u64>,
    /// It has delivered something, so if it breaks it may only have been idle for too long.
    is_proven: bool,
}

pub struct ClusterReader {
    cluster: Cluster,
    path: String,
    inode_path: String,
    length: u64,
    /// A run of the file's blocks.
    blocks: Vec<LocatedBlock>,
    pub position: u64,
    pub expected_end: u64,
    transfer: Option<Transfer>,
    packet: Packet,
    /// The part of the file that the packet holds, verified.
    buffered: Range<u64>,
    /// How often each node has failed this reader.
    failures: HashMap<NodeId, u32>,
}

impl ClusterReader {
    pub fn open(cluster: Cluster, path: &str) -> Result<Self> {
        let known = cluster.located.lock().remove(path);
        let entry = known.map_or_else(|| cluster.locate(path, 0), Ok)?;
        let mut reader = Self {
            cluster,
            path: path.to_owned(),
            inode_path: by_inode(entry.id.0),
            length: entry.length,
            blocks: entry.blocks,
            position: 0,
            expected_end: u64::MAX,
            transfer: None,
            packet: Packet::default(),
            buffered: 0..0,
            failures: HashMap::new(),
        };
        if entry.is_open {
            let far_end = (!entry.has_all_blocks)
                .then(|| reader.cluster.locate(&reader.inode_path, entry.length));
            let far_end = far_end.transpose()?;
            let last = far_end
                .as_ref()
                .map_or(&reader.blocks, |entry| &entry.blocks)
                .last();
            if let Some(last) = last.filter(|last| last.being_written) {
                reader.length = last.offset + reader.visible_length(last).context(path)?;
            }
        }
        Ok(reader)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// A writer's first flush of a block records a length. Before that, nothing in it has been promised to readers.
    /// A damaged replica is not asked, since it may have been cut short.
    fn visible_length(&self, located: &LocatedBlock) -> Result<u64> {
        let mut failed = Vec::new();
        for node in &located.nodes {
            let token = located.token.as_deref().map(Token::parse).transpose()?;
            let datanode = self
                .cluster
                .namenode
                .beside("DataNode", &node.address)?
                .with_token(token);
            match datanode.call(VisibleLengthRequest {
                block: located.block,
            }) {
                Ok(visible)
                    if visible.value >= located.block.length
                        || located.block.length == UNKNOWN_FLUSH_LENGTH =>
                {
                    return Ok(visible.value);
                }
                Ok(_) => failed.push((node.clone(), Error::other("it has less than was flushed"))),
                Err(error) => failed.push((node.clone(), error)),
            }
        }
        let is_untouched = failed
            .iter()
            .all(|(_, error)| error.kind() == ErrorKind::NotFound);
        if located.block.length == 0 && is_untouched {
            Ok(0)
        } else {
            Err(unreadable(located, &failed))
        }
    }

    pub fn fill(&mut self) -> Result<&[u8]> {
        if self.position >= self.length {
            return Ok(&[]);
        }
        if !self.buffered.contains(&self.position) {
            self.fetch().context(&self.path)?;
        }
        let within = |offset: u64| (offset - self.buffered.start) as usize;
        Ok(&self.packet.data[within(self.position)..within(self.buffered.end.min(self.length))])
    }

    /// Buffers the packet that holds the current position.
    fn fetch(&mut self) -> Result<()> {
        let (mut give_up_at, mut backoff, mut is_refreshed) = (None, Backoff::default(), false);
        let mut failed = Vec::<(fs::Node, Error)>::new();
        let position = self.position;
        let is_on_course = |it: &Transfer| {
            it.remaining.contains(&position) && position - it.remaining.start < 1 << 20
        };
        self.transfer = self.transfer.take().filter(is_on_course);
        while !self.buffered.contains(&position) {
            if let Some(mut transfer) = self.transfer.take() {
                match self.receive(&mut transfer) {
                    Ok(()) if transfer.remaining.is_empty() => self.release(transfer),
                    Ok(()) => self.transfer = Some(transfer),
                    Err(error) if error.kind() == ErrorKind::Damaged => {
                        let report = fs::ReportDamageRequest {
                            block: transfer.block.id,
                            node: transfer.node.id,
                        };
                        let _ = self
                            .cluster
                            .namenode
                            .clone()
                            .with_patience(Duration::ZERO)
                            .call(report);
                        failed.push((transfer.node, error));
                    }
                    Err(_) if transfer.is_proven => {}
                    Err(error) => failed.push((transfer.node, error)),
                }
                continue;
            }
            let located = self.current_block()?;
            let untried = located
                .nodes
                .iter()
                .chain(&located.damaged)
                .filter(|it| failed.iter().all(|f| f.0.id != it.id));
            if let Some(node) = untried.min_by_key(|node| self.failures.get(&node.id)) {
                match self.request(&located, node) {
                    Ok(transfer) => self.transfer = Some(transfer),
                    Err(error) => failed.push((node.clone(), error)),
                }
                continue;
            }
            let is_all_damage =
                !failed.is_empty() && failed.iter().all(|it| it.1.kind() == ErrorKind::Damaged);
            if is_refreshed
                && (is_all_damage
                    || Instant::now() >= *give_up_at.get_or_insert(Instant::now() + REPLICA_WAIT))
            {
                return Err(unreadable(&located, &failed));
            }
            if std::mem::replace(&mut is_refreshed, true) {
                backoff.sleep();
            }
            failed.retain(|(_, error)| error.kind() == ErrorKind::Damaged);
            self.blocks.clear();
        }
        failed
            .iter()
            .for_each(|(node, _)| *self.failures.entry(node.id).or_default() += 1);
        Ok(())
    }

    fn current_block(&mut self) -> Result<LocatedBlock> {
        let position = self.position;
        let find = |blocks: &[LocatedBlock]| {
            let last_started = blocks
                .partition_point(|located| located.offset <= position)
                .checked_sub(1)?;
            Some(&blocks[last_started])
                .filter(|it| it.being_written || position < it.offset + it.block.length)
                .cloned()
        };
        if find(&self.blocks).is_none() {
            self.blocks = match self.cluster.locate(&self.inode_path, position) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    fail!(NotFound, "it was deleted while being read")
                }
                entry => entry?.blocks,
            };
        }
        find(&self.blocks)
            .ok_or_else(|| sengi_base::error!(Other, "it was truncated while being read"))
    }

    fn request(&self, located: &LocatedBlock, node: &fs::Node) -> Result<Transfer> {
        let block_end = if located.being_written {
            self.length
        } else {
            located.offset + located.block.length
        };
        let overrun = self
            .position
            .checked_sub(self.expected_end)
            .map(|so_far| self.position + so_far.max(OVERRUN));
        let end = overrun
            .unwrap_or(self.expected_end)
            .min(block_end)
            .min(self.length);
        let header = ClientOperationHeader::new(
            &self.cluster.id,
            located.block,
            located.token.as_deref(),
            "sengi",
        );
        let (offset, len) = (self.position - located.offset, end - self.position);
        let request = OpReadBlock {
            header,
            offset,
            len,
            send_checksums: None,
        };
        let ask = |mut stream: Stream| {
            request.send(&mut stream)?;
            read_message::<BlockOpResponse>(&mut stream, MESSAGE_LIMIT)
                .map(|response| (stream, response))
        };
        let (stream, response) = match self.cluster.sockets.take(&node.address).map(ask) {
            Some(Ok(answered)) => answered,
            _ => ask(Stream::connect(
                &node.address,
                self.cluster.settings.get(&settings::SOCKET_TIMEOUT),
            )?)?,
        };
        let Some(info) = response
            .read_op_checksum_info
            .filter(|_| response.is_success())
        else {
            fail!(Other, "{}", response.message());
        };
        Ok(Transfer {
            stream,
            node: node.clone(),
            kind: info.checksum.try_into()?,
            block: located.block,
            block_offset: located.offset,
            remaining: self.position - offset % CHUNK_SIZE as u64..end,
            is_proven: false,
        })
    }

    /// Keeps the connection if the next packet is the empty one that ends the transfer.
    fn release(
        &self,
        Transfer {
            mut stream, node, ..
        }: Transfer,
    ) {
        let has_ended = PacketHeader::read(&mut stream)
            .is_ok_and(|it| it.last_packet_in_block && it.data_len == 0);
        if has_ended
            && write_message(
                &mut stream,
                &ClientReadStatus {
                    status: Status::ChecksumOk.into(),
                },
            )
            .is_ok()
        {
            self.cluster.sockets.keep(node.address, stream);
        }
    }

    /// Buffers the next packet, or as much of it as comes before a damaged chunk.
    fn receive(&mut self, transfer: &mut Transfer) -> Result<()> {
        self.buffered = 0..0;
        self.packet.read(&mut transfer.stream)?;
        let (
            Packet {
                header,
                checksums,
                data,
            },
            start,
        ) = (&self.packet, transfer.remaining.start);
        if header.offset() != start - transfer.block_offset || data.is_empty() {
            fail!(
                Other,
                "it sent another part of the block than was asked for"
            );
        }
        let verified = transfer.kind.verified_length(data, checksums);
        self.buffered = start..transfer.remaining.end.min(start + verified as u64);
        if verified < data.len() && self.buffered.end < transfer.remaining.end {
            if self.buffered.end <= self.position
                && self.position - self.buffered.end >= CHUNK_SIZE as u64
            {
                // The damage lies before the position that was sought, so this node may still serve that.
                transfer.remaining.end = start;
                return Ok(());
            }
            fail!(
                Damaged,
                "the checksum fails at byte {} of the block",
                header.offset() + verified as u64
            );
        }
        transfer.remaining.start = self.buffered.end;
        transfer.is_proven |= self.buffered.contains(&self.position);
        Ok(())
    }
}

fn unreadable(located: &LocatedBlock, failed: &[(fs::Node, Error)]) -> Error {
    let causes: Vec<String> = failed
        .iter()
        .map(|(node, error)| format!("{}: {error}", node.name))
        .collect();
    let causes = if causes.is_empty() {
        "no live DataNode has it".to_owned()
    } else {
        causes.join("; ")
    };
    let is_damage = failed
        .iter()
        .any(|(_, error)| error.kind() == ErrorKind::Damaged);
    let kind = if is_damage {
        ErrorKind::Damaged
    } else {
        ErrorKind::Unavailable
    };
    Error::new(
        kind,
        format!(
            "no replica of {} can be read ({causes}); see `sengi fsck`",
            located.block.id
        ),
    )
}
