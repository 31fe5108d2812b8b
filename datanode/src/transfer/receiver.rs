//! The write operation: store each packet, pass it down the pipeline, and acknowledge it.

use std::sync::mpsc;

use sengi_base::settings::MAX_REPLICATION;
use sengi_base::{ErrorKind, Result, fail};
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::packet::{HEARTBEAT_SEQNO, Packet};
use sengi_proto::transfer::{BlockOpResponse, OpWriteBlock, Stage};
use sengi_proto::{ChecksumKind, Stamp, write_message};

use super::refusing;
use super::responder::{Outcome, Responder};
use crate::DataNode;
use crate::store::{Incoming, Writer};

/// How many packets may wait for the next node's acknowledgement.
const UNACKNOWLEDGED_LIMIT: usize = 1024;

struct Receiver<'a> {
    node: &'a DataNode,
    writer: Writer,
    /// Present when another DataNode sends a copy.
    incoming: Option<Incoming>,
    stage: Stage,
    kind: ChecksumKind,
}

pub fn write(node: &DataNode, request: OpWriteBlock, upstream: &mut Stream) -> Result<()> {
    let mut receiver = refusing(upstream, || Receiver::open(node, &request))?;
    receiver.writer.claim.interrupt_through(upstream);
    let outcome = receiver.run(request, upstream);
    node.store.report(&receiver.writer.claim.0);
    drop(receiver);
    if outcome.is_err() {
        // Closing with packets unread would reset the connection, and lose the acknowledgement that names the cause.
        let _ = std::io::copy(upstream, &mut std::io::sink());
    }
    outcome
}

impl<'a> Receiver<'a> {
    fn open(node: &'a DataNode, request: &OpWriteBlock) -> Result<Self> {
        let block = node.own_block(&request.header.base_header.block)?;
        let (stage, kind) = (
            request.stage(),
            ChecksumKind::try_from(request.requested_checksum)?,
        );
        if request.targets.len() >= MAX_REPLICATION as usize {
            fail!(
                InvalidInput,
                "a pipeline has at most {MAX_REPLICATION} nodes"
            );
        }
        let stamp = Stamp(request.latest_generation_stamp).max(block.stamp);
        let (least, most) = (request.min_bytes_rcvd, request.max_bytes_rcvd);
        let (writer, incoming) = match stage {
            Stage::Create => (node.store.create(block, kind)?, None),
            Stage::Append | Stage::AppendRecovery | Stage::CloseRecovery => {
                (node.store.resume(block, stamp, least..=least)?, None)
            }
            Stage::StreamingRecovery => (node.store.resume(block, stamp, least..=most)?, None),
            Stage::TransferWriting | Stage::TransferFinalized => node
                .store
                .create_copy(block, kind)
                .map(|(writer, incoming)| (writer, Some(incoming)))?,
            Stage::DataStreaming | Stage::Close => {
                fail!(InvalidInput, "a write cannot begin in stage {stage:?}")
            }
        };
        Ok(Self {
            node,
            writer,
            incoming,
            stage,
            kind,
        })
    }

    fn run(&mut self, mut request: OpWriteBlock, upstream: &mut Stream) -> Result<()> {
        let mut downstream = None;
        if !request.targets.is_empty() {
            let addresses: Vec<String> = request
                .targets
                .iter()
                .map(|target| target.address())
                .collect();
            request.targets.remove(0);
            match pipeline::connect(&addresses[0], &request, self.node.socket_timeout) {
                Ok(stream) => self
                    .writer
                    .claim
                    .interrupt_through(downstream.insert(stream)),
                Err(BadLink { position, cause }) => {
                    let first_bad_link = addresses.get(position).cloned();
                    write_message(
                        upstream,
                        &BlockOpResponse {
                            first_bad_link,
                            ..BlockOpResponse::failure(cause)
                        },
                    )?;
                    fail!(Unavailable, "the pipeline cannot be set up");
                }
            }
        }
        if self.stage == Stage::CloseRecovery {
            refusing(upstream, || self.finish())?;
            return Ok(write_message(upstream, &BlockOpResponse::success())?);
        }
        write_message(upstream, &BlockOpResponse::success())?;

        let replica = self.writer.claim.0.clone();
        let mut responder = Responder {
            replica: &replica,
            upstream: upstream.clone(),
            downstream: downstream.clone(),
        };
        if downstream.is_none() {
            return self.receive(upstream, None, |outcome| responder.respond(outcome));
        }
        std::thread::scope(|scope| {
            let (outcomes, queue) = mpsc::sync_channel(UNACKNOWLEDGED_LIMIT);
            let respond = move || queue.into_iter().all(|outcome| responder.respond(outcome));
            let responding = std::thread::Builder::new().spawn_scoped(scope, respond)?;
            self.receive(upstream, downstream, move |outcome| {
                outcomes.send(outcome).is_ok()
            })?;
            match responding.join() {
                Ok(true) => Ok(()),
                _ => fail!(Unavailable, "the pipeline broke"),
            }
        })
    }

    fn receive(
        &mut self,
        upstream: &mut Stream,
        mut downstream: Option<Stream>,
        mut acknowledge: impl FnMut(Outcome) -> bool,
    ) -> Result<()> {
        let mut packet = Packet::default();
        loop {
            packet.read(upstream)?;
            let is_last = packet.header.last_packet_in_block;
            let outcome =
                if self.kind.verified_length(&packet.data, &packet.checksums) < packet.data.len() {
                    Outcome::FailedHere(sengi_base::error!(
                        Damaged,
                        "a packet arrived with a wrong checksum"
                    ))
                } else if let Some(Err(error)) = downstream
                    .as_mut()
                    .map(|downstream| packet.write(downstream))
                {
                    Outcome::NotForwarded(error.into())
                } else {
                    self.store(&packet)
                        .map_or_else(Outcome::FailedHere, |()| Outcome::Stored(packet.header))
                };
            let is_stored = matches!(outcome, Outcome::Stored(_));
            // The sender of a copy listens only at the end.
            let is_wanted = self.incoming.is_none() || is_last || !is_stored;
            if (is_wanted && !acknowledge(outcome)) || !is_stored {
                fail!(Unavailable, "the pipeline broke");
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn store(&mut self, packet: &Packet) -> Result<()> {
        if packet.header.seqno == HEARTBEAT_SEQNO {
            return Ok(());
        }
        sengi_server::monitoring::count(
            "sengi_datanode_received_bytes_total",
            packet.data.len() as u64,
        );
        let stored = self
            .writer
            .write(packet, self.kind)
            .and_then(|()| match packet.header {
                header if header.last_packet_in_block => self.finish().and_then(|()| {
                    if header.sync_block() && !self.node.sync_on_close {
                        self.writer.sync()
                    } else {
                        Ok(())
                    }
                }),
                header if header.sync_block() => self.writer.sync(),
                _ => Ok(()),
            });
        stored.inspect_err(|error| {
            let replica = &self.writer.claim.0;
            tracing::warn!("cannot write {}: {error}", replica.path().display());
            if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NoSpace) {
                replica.volume.probe();
            }
        })
    }

    fn finish(&mut self) -> Result<()> {
        let Some(incoming) = &self.incoming else {
            return self.writer.finalize(self.node.sync_on_close);
        };
        if self.stage == Stage::TransferWriting {
            self.writer.sync()?
        } else {
            self.writer.finalize(true)?
        }
        self.node.store.install(&self.writer, incoming)
    }
}
