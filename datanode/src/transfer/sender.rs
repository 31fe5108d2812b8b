//! Operations that read a replica: for a client, for a checksum, or to copy it to another node.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use md5::{Digest, Md5};
use sengi_base::{Result, error, fail};
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::fs::Block;
use sengi_proto::packet::PacketHeader;
use sengi_proto::transfer::{
    BlockOpResponse, Checksum, ChecksumType, ClientOperationHeader, ClientReadStatus, DatanodeInfo,
    ExtendedBlock, MESSAGE_LIMIT, OpBlockChecksum, OpBlockChecksumResponse, OpReadBlock,
    OpTransferBlock, OpWriteBlock, ReadOpChecksumInfo, Stage,
};
use sengi_proto::{CHUNK_SIZE, read_message, write_message};
use sengi_server::metrics::{self, Counter};

use super::admission::refusing;
use crate::node::DataNode;
use crate::store::{DiskFile, Files, LocalDisk, Replica, State, chunk_start, pieces};

pub static SENT_BYTES: LazyLock<Counter> =
    LazyLock::new(|| metrics::counter("sengi_datanode_sent_bytes_total", "Bytes of blocks sent"));

static SHORT_CIRCUIT_READS: LazyLock<Counter> = LazyLock::new(|| {
    metrics::counter(
        "sengi_datanode_short_circuit_reads_total",
        "Reads that were offered the replica's file",
    )
});

/// The first of Hadoop's kinds of block checksum.
const MD5_OF_CRCS: i32 = 1;

/// Up to here, copying data beside the headers costs less than a call of its own.
const SHORT_DATA: usize = 32 << 10;

/// What packets have after their headers.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Everything,
    OnlyData,
    /// The reader takes the data from the replica's file.
    OnlyChecksums,
}

/// A replica as it was at one moment, so that its length and last checksum go together.
struct Snapshot {
    replica: Arc<Replica<LocalDisk>>,
    state: State,
    files: Files<LocalDisk>,
}

impl Snapshot {
    fn take(node: &DataNode, named: &ExtendedBlock) -> Result<Self> {
        let (replica, state) = node.store.get_current(node.own_block(named)?)?;
        let files = replica
            .open_to_read()
            .inspect_err(|_| node.store.verify(&replica, drop))?;
        Ok(Self {
            replica,
            state,
            files,
        })
    }

    /// Sends `opening`, then packets and the empty one that ends them, whose sequence number it returns.
    fn send(
        &self,
        node: &DataNode,
        stream: &mut Stream,
        opening: Vec<u8>,
        range: Range<u64>,
        content: Content,
    ) -> Result<i64> {
        let mut unsent = opening;
        let mut seqno = 0;
        for piece in pieces(range.clone()) {
            let suspect = || node.queues.verify(&node.store, self.replica.id);
            let checksums = self.files.checksums(&piece, self.state.written);
            let checksums = checksums.inspect_err(|_| suspect())?;
            let length = (piece.end - piece.start) as usize;
            let header = PacketHeader::data(piece.start, seqno, length);
            unsent.extend(match content {
                Content::Everything | Content::OnlyChecksums => header.preamble(&checksums),
                Content::OnlyData => header.preamble(&[]),
            });
            if content == Content::OnlyChecksums {
                if unsent.len() >= SHORT_DATA {
                    stream.write_all(&std::mem::take(&mut unsent))?;
                }
            } else if length <= SHORT_DATA {
                let start = unsent.len();
                unsent.resize(start + length, 0);
                let outcome = self
                    .files
                    .data
                    .read_exact_at(&mut unsent[start..], piece.start);
                outcome.inspect_err(|_| suspect())?;
            } else {
                stream.write_all(&std::mem::take(&mut unsent))?;
                self.send_data(node, stream, piece)?;
            }
            seqno += 1;
        }
        if content != Content::OnlyChecksums {
            SENT_BYTES.inc_by(range.end - range.start);
        }
        unsent.extend(PacketHeader::last(range.end, seqno).preamble(&[]));
        stream.write_all(&unsent)?;
        Ok(seqno)
    }

    fn send_data(&self, node: &DataNode, stream: &mut Stream, piece: Range<u64>) -> Result<()> {
        let length = piece.end - piece.start;
        let Err(error) = stream.send_file(&self.files.data, piece.start, length) else {
            return Ok(());
        };
        // The fault is the disk's, and not the reader's, if it cannot be read here either.
        let kind = self.state.checksum_kind;
        let reread = self.files.read_verified(piece, kind, self.state.written);
        if reread.is_err() {
            node.queues.verify(&node.store, self.replica.id);
        }
        Err(error.into())
    }

    /// For a reader on this host. In secure mode, no reader may open a DataNode's files.
    fn path_to_offer(&self, node: &DataNode, stream: &Stream) -> Option<String> {
        if node.security.is_secure() || !stream.is_within_host() {
            return None;
        }
        let path = std::path::absolute(self.replica.path()).ok()?;
        path.into_os_string().into_string().ok()
    }
}

pub fn read(node: &DataNode, request: OpReadBlock, stream: &mut Stream) -> Result<()> {
    let (snapshot, range) = refusing(stream, || {
        let snapshot = Snapshot::take(node, &request.header.base_header.block)?;
        let length = snapshot.state.written.length;
        // Java asks for the rest of a block with a length of -1.
        let end = if request.len == u64::MAX {
            length
        } else {
            request.offset.saturating_add(request.len)
        };
        if request.offset > end || end > length {
            fail!(
                InvalidInput,
                "its replica of {} has only {length} bytes",
                snapshot.replica.id
            );
        }
        // Only whole chunks can be verified.
        let rounded_end = end.next_multiple_of(CHUNK_SIZE as u64).min(length);
        Ok((snapshot, chunk_start(request.offset)..rounded_end))
    })?;
    let mut checksum = Checksum::from(snapshot.state.checksum_kind);
    let mut content = Content::Everything;
    let mut replica_path = None;
    if !request.send_checksums() {
        checksum.set_type(ChecksumType::Null);
        content = Content::OnlyData;
    } else if request.takes_path()
        && let Some(path) = snapshot.path_to_offer(node, stream)
    {
        SHORT_CIRCUIT_READS.inc();
        replica_path = Some(path);
        content = Content::OnlyChecksums;
    }
    let response = BlockOpResponse {
        read_op_checksum_info: Some(ReadOpChecksumInfo {
            checksum,
            chunk_offset: range.start,
        }),
        replica_path,
        ..BlockOpResponse::success()
    };
    let mut opening = Vec::new();
    write_message(&mut opening, &response)?;
    snapshot.send(node, stream, opening, range, content)?;
    // A client that wants to use the connection again says how the read went.
    read_message::<ClientReadStatus>(stream, MESSAGE_LIMIT)?;
    Ok(())
}

pub fn checksum(node: &DataNode, request: OpBlockChecksum, stream: &mut Stream) -> Result<()> {
    let checksum = refusing(stream, || block_checksum(node, &request))?;
    let response = BlockOpResponse {
        checksum_response: Some(checksum),
        ..BlockOpResponse::success()
    };
    Ok(write_message(stream, &response)?)
}

/// The MD5 of the chunks' checksums, up to the length that the request gives.
fn block_checksum(node: &DataNode, request: &OpBlockChecksum) -> Result<OpBlockChecksumResponse> {
    if let Some(options) = request.options
        && options.r#type() != MD5_OF_CRCS
    {
        fail!(
            Unsupported,
            "dfs.checksum.combine.mode=COMPOSITE_CRC is not supported"
        );
    }
    let Snapshot {
        replica,
        state,
        files,
    } = Snapshot::take(node, &request.header.block)?;
    let kind = state.checksum_kind;
    let length = request.header.block.num_bytes();
    if length > state.written.length || state.is_corrupt() {
        fail!(Damaged, "its replica of {} is short or damaged", replica.id);
    }
    let mut digest = Md5::new();
    for piece in pieces(0..chunk_start(length)) {
        digest.update(files.checksums(&piece, state.written)?);
    }
    if length > chunk_start(length) {
        let last_chunk = files.partial_chunk(length, kind, state.written)?;
        digest.update(kind.of(&last_chunk));
    }
    Ok(OpBlockChecksumResponse {
        bytes_per_crc: CHUNK_SIZE as u32,
        crc_per_block: length.div_ceil(CHUNK_SIZE as u64),
        md5: digest.finalize().to_vec(),
        crc_type: Some(kind.wire_type().into()),
    })
}

/// A writer wants this replica on further nodes, to add those to its pipeline.
pub fn transfer(node: &DataNode, request: OpTransferBlock, stream: &mut Stream) -> Result<()> {
    refusing(stream, || {
        let snapshot = Snapshot::take(node, &request.header.base_header.block)?;
        let stage = if snapshot.state.is_finalized() {
            Stage::TransferFinalized
        } else {
            Stage::TransferWriting
        };
        // The writer's token is for this block on any node.
        let token = request
            .header
            .base_header
            .token_text()
            .and_then(|text| str::from_utf8(text).ok());
        for target in &request.targets {
            push(node, &snapshot, target, stage, token)?;
        }
        Ok(())
    })?;
    Ok(write_message(stream, &BlockOpResponse::success())?)
}

/// Copies a complete block to another node, which verifies it.
pub fn copy(
    node: &DataNode,
    block: Block,
    target: &DatanodeInfo,
    token: Option<&str>,
) -> Result<()> {
    let snapshot = Snapshot::take(node, &ExtendedBlock::new(&node.cluster_id(), block))?;
    let found = snapshot.replica.describe();
    if found.block != block || !found.finalized || found.damaged {
        fail!(Damaged, "the replica has changed since the order");
    }
    push(node, &snapshot, target, Stage::TransferFinalized, token)
}

fn push(
    node: &DataNode,
    snapshot: &Snapshot,
    target: &DatanodeInfo,
    stage: Stage,
    token: Option<&str>,
) -> Result<()> {
    let state = &snapshot.state;
    let block = Block {
        id: snapshot.replica.id,
        stamp: state.stamp,
        length: state.written.length,
    };
    let request = OpWriteBlock {
        header: ClientOperationHeader::new(&node.cluster_id(), block, token, ""),
        stage: stage.into(),
        requested_checksum: state.checksum_kind.into(),
        ..OpWriteBlock::default()
    };
    let blame = |link: BadLink| error!(Other, "{}: {}", target.address(), link.cause);
    let credentials = node.security.anonymous_credentials();
    let mut stream = pipeline::connect(
        &target.address(),
        &credentials,
        &request,
        node.config.socket_timeout,
    )
    .map_err(blame)?;
    let last_seqno = snapshot.send(
        node,
        &mut stream,
        Vec::new(),
        0..block.length,
        Content::Everything,
    )?;
    if let Err(link) = pipeline::read_ack(&mut stream, last_seqno) {
        // The target may have refused the bytes because they are corrupt here.
        node.store.verify(&snapshot.replica, drop);
        return Err(blame(link));
    }
    Ok(())
}
