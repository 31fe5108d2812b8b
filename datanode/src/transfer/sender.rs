//! Operations that read a replica: for a client, for a checksum, or to copy it to another node.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use md5::{Digest, Md5};
use sengi_base::{Result, error, fail};
use sengi_net::{Stream, pipeline, security};
use sengi_proto::fs::Block;
use sengi_proto::packet::PacketHeader;
use sengi_proto::transfer::{
    BlockOpResponse, Checksum, ChecksumType, ClientOperationHeader, ClientReadStatus, DatanodeInfo,
    ExtendedBlock, MESSAGE_LIMIT, OpBlockChecksum, OpBlockChecksumResponse, OpReadBlock,
    OpTransferBlock, OpWriteBlock, ReadOpChecksumInfo, Stage,
};
use sengi_proto::{CHUNK_SIZE, read_message, write_message};
use sengi_server::monitoring;

use super::refusing;
use crate::DataNode;
use crate::store::{Files, Replica, State, chunk_start, pieces};

/// The first of Hadoop's kinds of block checksum.
const MD5_OF_CRCS: i32 = 1;

/// A replica as it was at one moment, so that its length and last checksum go together.
struct Snapshot {
    replica: Arc<Replica>,
    state: State,
    files: Files,
}

impl Snapshot {
    fn take(node: &DataNode, named: &ExtendedBlock) -> Result<Self> {
        let (replica, state) = node.store.get_current(node.own_block(named)?)?;
        let files =
            Files::read_only(&replica.path()).inspect_err(|_| node.store.verify(&replica, drop))?;
        Ok(Self {
            replica,
            state,
            files,
        })
    }

    /// Sends packets and the empty one that ends them, whose sequence number it returns.
    fn send(
        &self,
        node: &DataNode,
        stream: &mut Stream,
        range: Range<u64>,
        with_checksums: bool,
    ) -> Result<i64> {
        let mut seqno = 0;
        for piece in pieces(range.clone()) {
            let checksums = self.files.checksums(&piece, self.state.written);
            let checksums =
                checksums.inspect_err(|_| node.queues.verify(&node.store, self.replica.id))?;
            let header = PacketHeader::data(piece.start, seqno, (piece.end - piece.start) as usize);
            stream.write_all(&header.preamble(if with_checksums { &checksums } else { &[] }))?;
            stream
                .send_file(&self.files.data, piece.start, piece.end - piece.start)
                .inspect_err(|_| {
                    // The fault is the disk's, rather than the reader's, if the piece cannot be read here either.
                    if self
                        .files
                        .read_verified(piece.clone(), self.state.header.kind, self.state.written)
                        .is_err()
                    {
                        node.queues.verify(&node.store, self.replica.id);
                    }
                })?;
            seqno += 1;
        }
        monitoring::count("sengi_datanode_sent_bytes_total", range.end - range.start);
        stream.write_all(&PacketHeader::last(range.end, seqno).preamble(&[]))?;
        Ok(seqno)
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
        Ok((
            snapshot,
            chunk_start(request.offset)..end.next_multiple_of(CHUNK_SIZE as u64).min(length),
        ))
    })?;
    let mut checksum = Checksum::from(snapshot.state.header.kind);
    if !request.send_checksums() {
        checksum.set_type(ChecksumType::Null);
    }
    let read_op_checksum_info = Some(ReadOpChecksumInfo {
        checksum,
        chunk_offset: range.start,
    });
    write_message(
        stream,
        &BlockOpResponse {
            read_op_checksum_info,
            ..BlockOpResponse::success()
        },
    )?;
    snapshot.send(node, stream, range, request.send_checksums())?;
    // A client that wants to use the connection again says how the read went.
    read_message::<ClientReadStatus>(stream, MESSAGE_LIMIT)?;
    Ok(())
}

pub fn checksum(node: &DataNode, request: OpBlockChecksum, stream: &mut Stream) -> Result<()> {
    let checksum_response = refusing(stream, || {
        if request
            .options
            .is_some_and(|options| options.r#type() != MD5_OF_CRCS)
        {
            fail!(
                Unsupported,
                "dfs.checksum.combine.mode=COMPOSITE_CRC is not supported"
            );
        }
        let Snapshot {
            replica,
            state: State {
                header, written, ..
            },
            files,
        } = Snapshot::take(node, &request.header.block)?;
        let length = request.header.block.num_bytes();
        if length > written.length || header.damaged {
            fail!(Damaged, "its replica of {} is short or damaged", replica.id);
        }
        let mut digest = Md5::new();
        for piece in pieces(0..chunk_start(length)) {
            digest.update(files.checksums(&piece, written)?);
        }
        if length > chunk_start(length) {
            digest.update(
                header
                    .kind
                    .of(&files.partial_chunk(length, header.kind, written)?),
            );
        }
        Ok(Some(OpBlockChecksumResponse {
            bytes_per_crc: CHUNK_SIZE as u32,
            crc_per_block: length.div_ceil(CHUNK_SIZE as u64),
            md5: digest.finalize().to_vec(),
            crc_type: Some(header.kind.wire_type().into()),
        }))
    })?;
    Ok(write_message(
        stream,
        &BlockOpResponse {
            checksum_response,
            ..BlockOpResponse::success()
        },
    )?)
}

/// A writer wants this replica on further nodes, to add those to its pipeline.
pub fn transfer(node: &DataNode, request: OpTransferBlock, stream: &mut Stream) -> Result<()> {
    refusing(stream, || {
        let snapshot = Snapshot::take(node, &request.header.base_header.block)?;
        let stage = if snapshot.state.header.finalized {
            Stage::TransferFinalized
        } else {
            Stage::TransferWriting
        };
        request
            .targets
            .iter()
            .try_for_each(|target| push(node, &snapshot, target, stage))
    })?;
    Ok(write_message(stream, &BlockOpResponse::success())?)
}

/// Copies a complete block to another node, which verifies it.
pub fn copy(node: &DataNode, block: Block, target: &DatanodeInfo) -> Result<()> {
    let snapshot = Snapshot::take(node, &ExtendedBlock::new(&node.cluster_id(), block))?;
    let found = snapshot.replica.describe();
    if found.block != block || !found.finalized || found.damaged {
        fail!(Damaged, "the replica has changed since the order");
    }
    push(node, &snapshot, target, Stage::TransferFinalized)
}

fn push(node: &DataNode, snapshot: &Snapshot, target: &DatanodeInfo, stage: Stage) -> Result<()> {
    let State {
        header, written, ..
    } = snapshot.state;
    let block = Block {
        id: snapshot.replica.id,
        stamp: header.stamp,
        length: written.length,
    };
    let request = OpWriteBlock {
        header: ClientOperationHeader::new(
            &node.cluster_id(),
            block,
            security::block_token(block.id, true).as_deref(),
            "",
        ),
        stage: stage.into(),
        requested_checksum: header.kind.into(),
        ..OpWriteBlock::default()
    };
    let blame = |link: pipeline::BadLink| error!(Other, "{}: {}", target.address(), link.cause);
    let mut stream =
        pipeline::connect(&target.address(), &request, node.socket_timeout).map_err(blame)?;
    let last = snapshot.send(node, &mut stream, 0..written.length, true)?;
    pipeline::read_ack(&mut stream, last)
        .map(drop)
        .map_err(blame)
        .inspect_err(|_| node.store.verify(&snapshot.replica, drop))
}
