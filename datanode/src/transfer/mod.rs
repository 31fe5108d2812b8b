//! The server of Hadoop's data transfer protocol. Each connection has a thread.

mod receiver;
mod responder;
mod sender;

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

use sengi_base::{ErrorKind, Result, error, fail};
use sengi_net::Stream;
use sengi_net::security::{self, Scope};
use sengi_proto::transfer::{
    BlockOpResponse, MESSAGE_LIMIT, OpBlockChecksum, OpReadBlock, OpTransferBlock, OpWriteBlock,
    Operation, Status, VERSION,
};
use sengi_proto::{read_message, write_message};
use sengi_server::{audit, monitoring};

use crate::DataNode;

pub use sender::copy;

/// Takes the rest of an operation after its code.
type Handler = fn(&DataNode, &mut Stream) -> Result<()>;

const OPERATIONS: [(u8, &str, Handler); 4] = [
    (OpReadBlock::CODE, "read-block", |node, stream| {
        sender::read(node, admit(stream)?, stream)
    }),
    (OpWriteBlock::CODE, "write-block", |node, stream| {
        receiver::write(node, admit(stream)?, stream)
    }),
    (OpBlockChecksum::CODE, "block-checksum", |node, stream| {
        sender::checksum(node, admit(stream)?, stream)
    }),
    (OpTransferBlock::CODE, "transfer-block", |node, stream| {
        sender::transfer(node, admit(stream)?, stream)
    }),
];

pub fn server(node: Arc<DataNode>) -> impl Fn(Stream, IpAddr) {
    let counters = OPERATIONS.map(|(_, name, _)| monitoring::route_counter(name));
    move |mut stream, peer| {
        let mut opening = [0; 3];
        while stream.read_exact(&mut opening).is_ok() {
            let Ok(index) = refusing(&mut stream, || find_operation(opening)) else {
                return;
            };
            let (_, name, handler) = OPERATIONS[index];
            counters[index].increment(1);
            match handler(&node, &mut stream) {
                Ok(()) => stream.end_request(),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return audit::refusal(Some(peer), name, &error);
                }
                Err(error) => return tracing::debug!("a block transfer ended: {error}"),
            }
        }
    }
}

fn find_operation([high, low, code]: [u8; 3]) -> Result<usize> {
    if u16::from_be_bytes([high, low]) != VERSION {
        fail!(
            Unsupported,
            "only version {VERSION} of the block protocol is spoken"
        );
    }
    let found = OPERATIONS.iter().position(|(known, _, _)| *known == code);
    found.ok_or_else(|| error!(Unsupported, "block operation {code} is not supported"))
}

/// Reads a request, and checks its token.
fn admit<O: Operation + Default>(stream: &mut Stream) -> Result<O> {
    let request: O = read_message(stream, MESSAGE_LIMIT)?;
    let wanted = Scope::Block {
        block: request.base().block.block().id,
        may_write: O::WRITES,
    };
    refusing(stream, || {
        security::require(request.base().token_text(), wanted)
    })
    .map(|()| request)
}

/// Runs the part of an operation that comes before its response, and makes a failure the response.
fn refusing<T>(stream: &mut Stream, prepare: impl FnOnce() -> Result<T>) -> Result<T> {
    prepare().inspect_err(|error| {
        let mut response = BlockOpResponse::failure(error.to_string());
        if error.kind() == ErrorKind::PermissionDenied {
            // Hadoop's clients then fetch a new token.
            response.set_status(Status::ErrorAccessToken);
        }
        let _ = write_message(stream, &response);
    })
}
