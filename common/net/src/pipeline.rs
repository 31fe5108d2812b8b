//! The sending end of a write pipeline, as clients and DataNodes both use it.
//!
//! A pipeline is a chain of DataNodes that all store one block. The writer dials the first and
//! names the others as targets. That node dials the next in the same way, and answers only when the
//! rest of the chain has. Packets then flow down the chain, and acknowledgements come back up it
//! with a status from each node, so the writer can tell which one has failed.
//!
//! What to do about a failed node is for the caller to decide.

use std::io;
use std::time::Duration;

use sengi_proto::read_message;
use sengi_proto::transfer::{BlockOpResponse, MESSAGE_LIMIT, OpWriteBlock, Operation, PipelineAck};

use crate::Stream;
use crate::security::Credentials;
use sengi_base::Error;

/// Each node waits this much longer than the next, so that the one nearest to a silent node names
/// it first.
const TIMEOUT_STEP: Duration = Duration::from_secs(2);

/// Which node of a pipeline failed, counted from the one that was dialled, and why.
#[derive(Debug)]
pub struct BadLink {
    pub position: usize,
    pub cause: String,
}

impl From<io::Error> for BadLink {
    fn from(error: io::Error) -> Self {
        Self {
            position: 0,
            cause: Error::from(error).to_string(),
        }
    }
}

/// Sets up a pipeline through `address` and on to the request's targets.
pub fn connect(
    address: &str,
    credentials: &Credentials,
    request: &OpWriteBlock,
    timeout: Duration,
) -> Result<Stream, BadLink> {
    let mut stream = Stream::connect(address, credentials, timeout_for(request, timeout))?;
    let response = ask(&mut stream, request)?;
    accept(stream, request, &response)
}

/// As [`connect`], over a connection that has been idle. Gives nothing if the node has closed that.
pub fn reconnect(
    mut stream: Stream,
    request: &OpWriteBlock,
    timeout: Duration,
) -> Option<Result<Stream, BadLink>> {
    stream.set_timeout(timeout_for(request, timeout)).ok()?;
    match ask(&mut stream, request) {
        Ok(response) => Some(accept(stream, request, &response)),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Some(Err(error.into())),
        Err(_) => None,
    }
}

fn timeout_for(request: &OpWriteBlock, last_timeout: Duration) -> Duration {
    last_timeout + TIMEOUT_STEP * request.targets.len() as u32
}

fn ask(stream: &mut Stream, request: &OpWriteBlock) -> io::Result<BlockOpResponse> {
    request.send(stream)?;
    read_message(stream, MESSAGE_LIMIT)
}

fn accept(
    stream: Stream,
    request: &OpWriteBlock,
    response: &BlockOpResponse,
) -> Result<Stream, BadLink> {
    if response.is_success() {
        return Ok(stream);
    }
    let bad_target = request
        .targets
        .iter()
        .position(|target| target.address() == response.first_bad_link());
    let position = match bad_target {
        Some(index) => index + 1,
        None => 0,
    };
    Err(BadLink {
        position,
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
