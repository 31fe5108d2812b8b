//! The sending end of a write pipeline, as clients and DataNodes both use it.

use std::time::Duration;

use sengi_proto::read_message;
use sengi_proto::transfer::{BlockOpResponse, MESSAGE_LIMIT, OpWriteBlock, Operation, PipelineAck};

use crate::Stream;
use sengi_base::Error;

/// Each node waits this much longer than the next, so that the one nearest to a silent node names it first.
const TIMEOUT_STEP: Duration = Duration::from_secs(2);

/// Which node of a pipeline failed, counted from the one that was dialled, and why.
#[derive(Debug)]
pub struct BadLink {
    pub position: usize,
    pub cause: String,
}

impl From<std::io::Error> for BadLink {
    fn from(error: std::io::Error) -> Self {
        Self {
            position: 0,
            cause: Error::from(error).to_string(),
        }
    }
}

/// Sets up a pipeline through `address` and on to the request's targets.
pub fn connect(
    address: &str,
    request: &OpWriteBlock,
    timeout: Duration,
) -> Result<Stream, BadLink> {
    let mut stream = Stream::connect(
        address,
        timeout + TIMEOUT_STEP * request.targets.len() as u32,
    )?;
    request.send(&mut stream)?;
    let response: BlockOpResponse = read_message(&mut stream, MESSAGE_LIMIT)?;
    if response.is_success() {
        return Ok(stream);
    }
    let named = request
        .targets
        .iter()
        .position(|target| target.address() == response.first_bad_link());
    Err(BadLink {
        position: named.map_or(0, |index| index + 1),
        cause: response.message().to_owned(),
    })
}

/// Reads the acknowledgement of the packet with this sequence number.
pub fn read_ack(stream: &mut Stream, seqno: i64) -> Result<PipelineAck, BadLink> {
    let ack: PipelineAck = read_message(stream, MESSAGE_LIMIT)?;
    match ack.failed_node() {
        Some(position) => Err(BadLink {
            position,
            cause: ack.cause().to_owned(),
        }),
        None if ack.seqno == seqno => Ok(ack),
        None => Err(BadLink {
            position: 0,
            cause: format!("it acknowledged packet {}, not {seqno}", ack.seqno),
        }),
    }
}
