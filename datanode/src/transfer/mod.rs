//! The server of Hadoop's data transfer protocol. Each connection has a thread.

mod admission;
mod receiver;
mod responder;
mod sender;

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

use sengi_base::{ErrorKind, Result, error, fail};
use sengi_net::Stream;
use sengi_proto::transfer::{
    OpBlockChecksum, OpReadBlock, OpTransferBlock, OpWriteBlock, Operation, VERSION,
};
use sengi_server::{audit, metrics};

use self::admission::{admit, refusing};
use crate::node::DataNode;

pub use receiver::RECEIVED_BYTES;
pub use sender::{SENT_BYTES, copy};

/// Takes the rest of an operation after its code.
type Handler = fn(&DataNode, &mut Stream) -> Result<()>;

const OPERATIONS: [(u8, &str, Handler); 4] = [
    (OpReadBlock::CODE, "read-block", |node, stream| {
        sender::read(node, admit(&node.security, stream)?, stream)
    }),
    (OpWriteBlock::CODE, "write-block", |node, stream| {
        receiver::write(node, admit(&node.security, stream)?, stream)
    }),
    (OpBlockChecksum::CODE, "block-checksum", |node, stream| {
        sender::checksum(node, admit(&node.security, stream)?, stream)
    }),
    (OpTransferBlock::CODE, "transfer-block", |node, stream| {
        sender::transfer(node, admit(&node.security, stream)?, stream)
    }),
];

pub fn server(node: Arc<DataNode>) -> impl Fn(Stream, IpAddr) {
    let counters = OPERATIONS.map(|(_, name, _)| metrics::route_counter(name));
    move |mut stream, peer| {
        let mut opening = [0; 3];
        while stream.read_exact(&mut opening).is_ok() {
            let Ok(index) = refusing(&mut stream, || find_operation(opening)) else {
                return;
            };
            let (_, name, handler) = OPERATIONS[index];
            counters[index].inc();
            match handler(&node, &mut stream) {
                Ok(()) => stream.end_request(),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    audit::refusal(Some(peer), name, &error);
                    return;
                }
                Err(error) => {
                    tracing::debug!("a block transfer ended: {error}");
                    return;
                }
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
