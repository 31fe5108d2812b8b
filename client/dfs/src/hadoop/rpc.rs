//! The client's side of Hadoop RPC. `sengi_server::hadoop` describes the protocol.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use sengi_base::{Error, ErrorKind, Result, error};
use sengi_net::Stream;
use sengi_net::security::Credentials;
use sengi_proto::hadoop_rpc::reply_header::Status;
use sengi_proto::hadoop_rpc::{
    CallHeader, ConnectionContext, MethodHeader, ReplyHeader, UserInformation,
};

/// Version 9, the default service class, and no SASL.
const OPENING: &[u8] = b"hrpc\x09\x00\x00";
const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const PROTOBUF_CALL: i32 = 2;
const CONTEXT_CALL: i32 = -3;
/// As Hadoop's own client.
const REPLY_LIMIT: u64 = 128 << 20;

/// A connection carries one call at a time, so each thread that calls takes its own.
pub struct NameNode {
    pub address: String,
    pub timeout: Duration,
    user: String,
    client_id: [u8; 16],
    calls: AtomicU32,
    idle: Mutex<Vec<Stream>>,
}

impl NameNode {
    pub fn new(address: &str, user: &str, timeout: Duration) -> Self {
        Self {
            address: address.to_owned(),
            timeout,
            user: user.to_owned(),
            client_id: fastrand::u128(..).to_be_bytes(),
            calls: AtomicU32::new(0),
            idle: Mutex::default(),
        }
    }

    pub fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<Reply> {
        let reply = self.call_encoded(method, &request.encode_length_delimited_to_vec())?;
        Reply::decode_length_delimited(&reply[..]).map_err(|cause| self.unreachable(cause.into()))
    }

    fn call_encoded(&self, method: &str, request: &[u8]) -> Result<Vec<u8>> {
        let method = MethodHeader {
            method_name: method.to_owned(),
            protocol_name: PROTOCOL.to_owned(),
            protocol_version: Some(1),
        };
        let call_id = self.calls.fetch_add(1, Ordering::Relaxed) as i32 & i32::MAX;
        let frame = self.frame(
            call_id,
            &[&method.encode_length_delimited_to_vec(), request],
        );

        // The server hangs up on a connection that has been idle. If the call did get through, the
        // retry cache knows it by its id.
        let idle = self.idle.lock().pop();
        let answer = match idle.map(|stream| self.exchange(stream, &frame)) {
            Some(Ok(answer)) => Ok(answer),
            None | Some(Err(_)) => self.dial().and_then(|stream| self.exchange(stream, &frame)),
        };
        let (header, reply) = answer.map_err(|cause| self.unreachable(cause))?;
        if header.status != i32::from(Status::Success) {
            return Err(from_exception(
                header.exception_class_name(),
                header.error_message(),
            ));
        }
        Ok(reply)
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        error!(
            Unavailable,
            "cannot reach the NameNode at {}: {}",
            self.address,
            Error::from(cause)
        )
    }

    fn frame(&self, call_id: i32, parts: &[&[u8]]) -> Vec<u8> {
        let header = CallHeader {
            kind: Some(PROTOBUF_CALL),
            operation: Some(0),
            call_id,
            client_id: self.client_id.into(),
            retry_count: None,
        };
        let body = [header.encode_length_delimited_to_vec(), parts.concat()].concat();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    fn dial(&self) -> io::Result<Stream> {
        let context = ConnectionContext {
            user_info: Some(UserInformation {
                effective_user: Some(self.user.clone()),
            }),
            protocol: Some(PROTOCOL.to_owned()),
        };
        let frame = self.frame(CONTEXT_CALL, &[&context.encode_length_delimited_to_vec()]);
        let mut stream = Stream::connect(&self.address, &Credentials::default(), self.timeout)?;
        stream.write_all(&[OPENING, &frame].concat())?;
        Ok(stream)
    }

    fn exchange(&self, mut stream: Stream, frame: &[u8]) -> io::Result<(ReplyHeader, Vec<u8>)> {
        stream.write_all(frame)?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let length = u64::from(u32::from_be_bytes(length));
        if length > REPLY_LIMIT {
            return Err(io::Error::other("its answer is not Hadoop RPC"));
        }
        let mut received = Vec::new();
        Read::by_ref(&mut stream)
            .take(length)
            .read_to_end(&mut received)?;
        let mut rest = &received[..];
        let header = ReplyHeader::decode_length_delimited(&mut rest)?;
        if header.status() != Status::Fatal {
            self.idle.lock().push(stream);
        }
        Ok((header, rest.to_vec()))
    }
}

fn from_exception(class: &str, message: &str) -> Error {
    // A stack trace follows the first line.
    let message = message.lines().next().unwrap_or(class);
    let kind = match class.rsplit('.').next().unwrap_or_default() {
        "FileNotFoundException" => ErrorKind::NotFound,
        "FileAlreadyExistsException" => ErrorKind::AlreadyExists,
        "ParentNotDirectoryException" => ErrorKind::NotADirectory,
        "PathIsNotEmptyDirectoryException" => ErrorKind::DirectoryNotEmpty,
        "AccessControlException" => ErrorKind::PermissionDenied,
        "AlreadyBeingCreatedException" => ErrorKind::Busy,
        "SafeModeException" => ErrorKind::SafeMode,
        "NotReplicatedYetException" => ErrorKind::Recovering,
        "DSQuotaExceededException" | "NSQuotaExceededException" => ErrorKind::QuotaExceeded,
        "SnapshotException" => ErrorKind::Snapshot,
        "SnapshotAccessControlException" => ErrorKind::ReadOnly,
        "AclException" => ErrorKind::InvalidAcl,
        "XAttrNotFoundException" => ErrorKind::NoSuchAttribute,
        "RpcNoSuchMethodException" => ErrorKind::Unsupported,
        "StandbyException" => return error!(Other, "{message}; name the active NameNode"),
        _ => ErrorKind::Other,
    };
    Error::new(kind, message)
}
