//! Acknowledgements on their way back up a pipeline.

use sengi_base::Error;
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::packet::PacketHeader;
use sengi_proto::transfer::{PipelineAck, Status};
use sengi_proto::write_message;

use crate::store::{LocalDisk, Replica};

/// What Hadoop puts in an acknowledgement that reports a failure and belongs to no packet.
const UNKNOWN_SEQNO: i64 = -2;

/// What became of a packet on this node.
pub enum Outcome {
    Stored(PacketHeader),
    FailedHere(Error),
    NotForwarded(BadLink),
}

pub struct Responder<'a> {
    pub replica: &'a Replica<LocalDisk>,
    pub upstream: Stream,
    pub downstream: Option<Stream>,
}

impl Responder<'_> {
    /// Sends one acknowledgement, and returns whether the pipeline is still sound.
    pub fn respond(&mut self, outcome: Outcome) -> bool {
        let acknowledged = match outcome {
            Outcome::Stored(packet) => self.wait_for_downstream(packet).map_err(seen_from_here),
            Outcome::FailedHere(error) => Err(BadLink {
                position: 0,
                cause: error.to_string(),
            }),
            Outcome::NotForwarded(link) => Err(seen_from_here(link)),
        };
        match acknowledged {
            Ok(ack) => write_message(&mut self.upstream, &ack).is_ok(),
            Err(link) => {
                if let Some(downstream) = &self.downstream {
                    downstream.close();
                }
                let _ = write_message(&mut self.upstream, &failure_ack(link));
                false
            }
        }
    }

    fn wait_for_downstream(&mut self, packet: PacketHeader) -> Result<PipelineAck, BadLink> {
        let mut ack = match &mut self.downstream {
            Some(downstream) => pipeline::read_ack(downstream, packet.seqno)?,
            None => PipelineAck {
                seqno: packet.seqno,
                ..PipelineAck::default()
            },
        };
        ack.reply.insert(0, Status::Success.into());
        self.replica.acknowledge(packet.end());
        Ok(ack)
    }
}

/// Counts a position from this node, where it was counted from the next.
fn seen_from_here(link: BadLink) -> BadLink {
    BadLink {
        position: link.position + 1,
        cause: link.cause,
    }
}

/// A success for each node before the bad one, and then an error.
fn failure_ack(link: BadLink) -> PipelineAck {
    let mut reply = vec![i32::from(Status::Success); link.position];
    reply.push(Status::Error.into());
    PipelineAck {
        seqno: UNKNOWN_SEQNO,
        reply,
        cause: Some(link.cause),
    }
}
