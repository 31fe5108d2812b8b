//! The write operation: a DataNode's part in a pipeline.
//!
//! ```text
//!            request, then packets
//!   client -----------> node 1 -----------> node 2 -----------> node 3
//!          <-----------        <-----------        <-----------
//!            response, then acknowledgements
//! ```
//!
//! The request names the nodes that follow. Each node opens its replica, dials the next, and
//! answers once that one has. It then verifies each packet, passes it on and stores it, in that
//! order, so that all the disks work at once. A second thread, the responder, acknowledges a packet
//! when it is stored here and acknowledged by the next node. Only then may readers see it.
//!
//! After any failure, the node that notices names the position of the bad one, and the pipeline
//! ends. Replicas stay as they are. DataNodes repair nothing among themselves: the client sets up
//! a new pipeline, or the NameNode recovers the block.

use std::sync::LazyLock;
use std::sync::mpsc;
use std::{io, thread};

use sengi_base::{Result, fail};
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::packet::{HEARTBEAT_SEQNO, Packet};
use sengi_proto::transfer::{BlockOpResponse, OpWriteBlock, Stage};
use sengi_proto::write_message;
use sengi_server::metrics::{self, Counter};

use super::admission::refusing;
use super::responder::{Outcome, Responder};
use crate::node::DataNode;
use crate::store::{BlockReceiver, LocalDisk};

pub static RECEIVED_BYTES: LazyLock<Counter> = LazyLock::new(|| {
    metrics::counter(
        "sengi_datanode_received_bytes_total",
        "Bytes of blocks received",
    )
});

/// How many packets may wait for the next node's acknowledgement.
const UNACKNOWLEDGED_LIMIT: usize = 1024;

struct WriteOperation<'a> {
    node: &'a DataNode,
    receiver: BlockReceiver<LocalDisk>,
}

pub fn write(node: &DataNode, request: OpWriteBlock, upstream: &mut Stream) -> Result<()> {
    let receiver = refusing(upstream, || {
        let block = node.own_block(&request.header.base_header.block)?;
        BlockReceiver::open(&node.store, block, &request, node.config.on_close)
    })?;
    receiver.claim().interrupt_through(upstream);
    let mut operation = WriteOperation { node, receiver };
    let outcome = operation.run(request, upstream);
    operation.receiver.close(&node.store);
    if outcome.is_err() {
        // Closing with packets unread would reset the connection, and lose the acknowledgement
        // that names the cause.
        let _ = io::copy(upstream, &mut io::sink());
    }
    outcome
}

impl WriteOperation<'_> {
    fn run(&mut self, request: OpWriteBlock, upstream: &mut Stream) -> Result<()> {
        let stage = request.stage();
        let downstream = self.connect_downstream(request, upstream)?;
        if stage == Stage::CloseRecovery {
            refusing(upstream, || self.receiver.finish(&self.node.store))?;
            return Ok(write_message(upstream, &BlockOpResponse::success())?);
        }
        write_message(upstream, &BlockOpResponse::success())?;

        let replica = self.receiver.replica().clone();
        let mut responder = Responder {
            replica: &replica,
            upstream: upstream.clone(),
            downstream: downstream.clone(),
        };
        // The last node has nobody to wait for, and so needs no second thread.
        if downstream.is_none() {
            return self.receive_packets(upstream, None, |outcome| responder.respond(outcome));
        }
        thread::scope(|scope| {
            let (outcomes, queue) = mpsc::sync_channel(UNACKNOWLEDGED_LIMIT);
            let respond = move || queue.into_iter().all(|outcome| responder.respond(outcome));
            let responding = thread::Builder::new().spawn_scoped(scope, respond)?;
            let acknowledge = move |outcome| outcomes.send(outcome).is_ok();
            self.receive_packets(upstream, downstream, acknowledge)?;
            match responding.join() {
                Ok(true) => Ok(()),
                _ => fail!(Unavailable, "the pipeline broke"),
            }
        })
    }

    /// Sets up the rest of the pipeline, if there is any, or tells upstream which node failed.
    fn connect_downstream(
        &self,
        mut request: OpWriteBlock,
        upstream: &mut Stream,
    ) -> Result<Option<Stream>> {
        if request.targets.is_empty() {
            return Ok(None);
        }
        let targets = request.targets.iter();
        let addresses: Vec<String> = targets.map(|target| target.address()).collect();
        request.targets.remove(0);
        let credentials = self.node.security.anonymous_credentials();
        match pipeline::connect(
            &addresses[0],
            &credentials,
            &request,
            self.node.config.socket_timeout,
        ) {
            Ok(downstream) => {
                self.receiver.claim().interrupt_through(&downstream);
                Ok(Some(downstream))
            }
            Err(BadLink { position, cause }) => {
                let response = BlockOpResponse {
                    first_bad_link: addresses.get(position).cloned(),
                    ..BlockOpResponse::failure(cause)
                };
                write_message(upstream, &response)?;
                fail!(Unavailable, "the pipeline cannot be set up");
            }
        }
    }

    /// `acknowledge` returns whether the pipeline is still sound.
    fn receive_packets(
        &mut self,
        upstream: &mut Stream,
        mut downstream: Option<Stream>,
        mut acknowledge: impl FnMut(Outcome) -> bool,
    ) -> Result<()> {
        let mut packet = Packet::default();
        loop {
            packet.read(upstream, self.receiver.checksums())?;
            let is_last = packet.header.last_packet_in_block;
            let outcome = self.forward_and_store(&packet, downstream.as_mut());
            let mut is_sound = matches!(outcome, Outcome::Stored(_));
            // The sender of a copy listens only at the end.
            if !self.receiver.is_copy() || is_last || !is_sound {
                is_sound &= acknowledge(outcome);
            }
            if !is_sound {
                fail!(Unavailable, "the pipeline broke");
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn forward_and_store(&mut self, packet: &Packet, downstream: Option<&mut Stream>) -> Outcome {
        if let Err(error) = self.receiver.verify(packet) {
            return Outcome::FailedHere(error);
        }
        if let Some(downstream) = downstream
            && let Err(error) = packet.write(downstream)
        {
            return Outcome::NotForwarded(error.into());
        }
        if packet.header.seqno != HEARTBEAT_SEQNO {
            RECEIVED_BYTES.inc_by(packet.data.len() as u64);
            if let Err(error) = self.receiver.receive(&self.node.store, packet) {
                return Outcome::FailedHere(error);
            }
        }
        Outcome::Stored(packet.header)
    }
}
