//! Acknowledgements on their way back up a pipeline.

use sengi_base::Error;
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::packet::PacketHeader;
use sengi_proto::transfer::{PipelineAck, Status};
use sengi_proto::write_message;

use crate::store::Replica;

/// What became of a packet on this node.
pub enum Outcome {
    Stored(PacketHeader),
    FailedHere(Error),
    NotForwarded(BadLink),
}

pub struct Responder<'a> {
    pub replica: &'a Replica,
    pub upstream: Stream,
    pub downstream: Option<Stream>,
}

impl Responder<'_> {
    /// Sends one acknowledgement, and returns whether the pipeline is still sound.
    pub fn respond(&mut self, outcome: Outcome) -> bool {
        let further = |BadLink { position, cause }| BadLink {
            position: position + 1,
            cause,
        };
        let acknowledged = match outcome {
            Outcome::Stored(packet) => self.wait_for_downstream(packet).map_err(further),
            Outcome::FailedHere(error) => Err(BadLink {
                position: 0,
                cause: error.to_string(),
            }),
            Outcome::NotForwarded(link) => Err(further(link)),
        };
        let is_sound = acknowledged.is_ok();
        let ack = acknowledged.unwrap_or_else(|BadLink { position, cause }| {
            self.downstream.iter().for_each(Stream::close);
            let reply = std::iter::repeat_n(Status::Success, position)
                .chain([Status::Error])
                .map(i32::from)
                .collect();
            PipelineAck {
                seqno: UNKNOWN_SEQNO,
                reply,
                cause: Some(cause),
            }
        });
        write_message(&mut self.upstream, &ack).is_ok() && is_sound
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
        self.replica.update(|state| {
            state.visible = state.visible.max(packet.end().min(state.written.length))
        });
        Ok(ack)
    }
}

/// What Hadoop puts in an acknowledgement that reports a failure and belongs to no packet.
const UNKNOWN_SEQNO: i64 = -2;
