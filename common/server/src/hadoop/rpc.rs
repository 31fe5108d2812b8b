//! The server's side of one Hadoop RPC connection. Its calls run at once, and answer in any order.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use sengi_proto::hadoop_rpc::reply_header::Status;
use sengi_proto::hadoop_rpc::{CallHeader, ConnectionContext, MethodHeader, ReplyHeader, Sasl};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Exception;
use sengi_base::CallId;
use sengi_base::text::check_name;
use sengi_base::{Error, Result, error, fail};
use sengi_net::activity::Activity;
use sengi_net::rpc::Caller;

pub const OPENING: &[u8] = b"hrpc";
const VERSION: u8 = 9;
const FRAME_LIMIT: usize = 4 << 20;
/// No more is read from a connection with this many calls under way, or with this many bytes in them.
const CALL_LIMIT: usize = 128;
const HELD_LIMIT: usize = 2 * FRAME_LIMIT;
const WRITE_SIZE: usize = 256 << 10;
/// Some clients neither ping nor reconnect, so a connection may rest for much longer than it may stall. It
/// still gives up its place as soon as another needs that.
const IDLE_LIMIT: Duration = Duration::from_secs(24 * 3600);

const CONTEXT_CALL: i32 = -3;
const PING_CALL: i32 = -4;
const SASL_CALL: i32 = -33;

const APPLICATION_ERROR: i32 = 1;
const NO_SUCH_METHOD: i32 = 2;
const UNKNOWN_FATAL_ERROR: i32 = 10;

pub trait Service: Send + Sync + 'static {
    /// The name of the Java interface.
    const PROTOCOL: &str;

    /// Takes a request and gives a reply, each after its length.
    fn call(
        &self,
        caller: Caller,
        method: &str,
        request: &[u8],
    ) -> impl Future<Output = Result<Vec<u8>, Exception>> + Send;
}

pub enum Frame {
    Negotiation(CallHeader),
    User(String),
    Ping,
    Call(CallHeader, MethodHeader, Bytes),
}

impl Frame {
    /// Takes the first frame out of `received`, if all of it is there.
    pub fn take(received: &mut BytesMut) -> Result<Option<Self>> {
        let Some(length) = received
            .first_chunk()
            .map(|length| u32::from_be_bytes(*length) as usize)
        else {
            return Ok(None);
        };
        if length > FRAME_LIMIT {
            fail!(
                InvalidInput,
                "a frame of {length} bytes is over the limit of {FRAME_LIMIT}"
            );
        }
        if received.len() < 4 + length {
            return Ok(None);
        }
        received.advance(4);
        let frame = Self::decode(received.split_to(length).freeze());
        frame
            .map(Some)
            .map_err(|cause| error!(InvalidInput, "a frame cannot be decoded: {cause}"))
    }

    fn decode(mut bytes: Bytes) -> Result<Self, prost::DecodeError> {
        let header = CallHeader::decode_length_delimited(&mut bytes)?;
        Ok(match header.call_id {
            SASL_CALL => Self::Negotiation(header),
            PING_CALL => Self::Ping,
            CONTEXT_CALL => {
                let user = ConnectionContext::decode_length_delimited(bytes)?.user_info;
                Self::User(
                    user.and_then(|user| user.effective_user)
                        .unwrap_or_default(),
                )
            }
            _ => Self::Call(
                header,
                MethodHeader::decode_length_delimited(&mut bytes)?,
                bytes,
            ),
        })
    }
}

fn append_reply(bytes: &mut Vec<u8>, header: &ReplyHeader, body: &[u8]) {
    let header = header.encode_length_delimited_to_vec();
    bytes.extend(((header.len() + body.len()) as u32).to_be_bytes());
    bytes.extend(header);
    bytes.extend(body);
}

fn success(call: CallHeader) -> ReplyHeader {
    ReplyHeader {
        call_id: call.call_id as u32,
        server_ipc_version: Some(VERSION.into()),
        client_id: Some(call.client_id),
        retry_count: call.retry_count,
        ..ReplyHeader::default()
    }
}

fn failure(
    call: CallHeader,
    status: Status,
    Exception { class, message }: Exception,
) -> ReplyHeader {
    let detail = match status {
        Status::Fatal => UNKNOWN_FATAL_ERROR,
        _ if class == Exception::NO_SUCH_METHOD => NO_SUCH_METHOD,
        _ => APPLICATION_ERROR,
    };
    let (exception_class_name, error_message) = (Some(class.to_owned()), Some(message));
    ReplyHeader {
        status: status.into(),
        exception_class_name,
        error_message,
        error_detail: Some(detail),
        ..success(call)
    }
}

/// Hadoop tells a retry by the client's id, which is random, and the call's number.
fn call_id(call: &CallHeader) -> Option<CallId> {
    let client = u128::from_le_bytes(call.client_id[..].try_into().ok()?);
    Some(CallId::new(client, call.call_id as u32))
}

pub async fn serve(
    service: &impl Service,
    mut socket: TcpStream,
    activity: &Arc<Activity>,
    silence_limit: Duration,
) -> Result<()> {
    let outcome = converse(service, &mut socket, activity, silence_limit).await;
    outcome.inspect_err(|error| drop(socket.try_write(&farewell(error.clone()))))
}

fn farewell(error: Error) -> Vec<u8> {
    let (call, mut bytes) = (
        CallHeader {
            call_id: -1,
            ..CallHeader::default()
        },
        Vec::new(),
    );
    append_reply(&mut bytes, &failure(call, Status::Fatal, error.into()), &[]);
    bytes
}

/// What the client sends is read and dropped, since closing over it would lose the answer.
pub async fn refuse(mut socket: TcpStream, error: Error) -> std::io::Result<()> {
    socket.write_all(&farewell(error)).await?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink())
        .await
        .map(drop)
}

async fn within<T>(limit: Duration, step: impl Future<Output = std::io::Result<T>>) -> Result<T> {
    Ok(timeout(limit, step)
        .await
        .map_err(|_| Error::other("the client has stalled"))??)
}

async fn converse<S: Service>(
    service: &S,
    socket: &mut TcpStream,
    activity: &Arc<Activity>,
    silence_limit: Duration,
) -> Result<()> {
    let (mut opening, peer) = ([0; 7], Some(socket.peer_addr()?.ip()));
    within(silence_limit, socket.read_exact(&mut opening)).await?;
    if !opening.starts_with(OPENING) || opening[4] != VERSION {
        fail!(
            Unsupported,
            "only version {VERSION} of Hadoop RPC is spoken"
        );
    }
    let (mut received, mut replies, mut calls) =
        (BytesMut::new(), Vec::new(), FuturesUnordered::new());
    let (mut user, mut held, mut finished) = (None, 0, None);
    loop {
        while calls.len() < CALL_LIMIT
            && held < HELD_LIMIT
            && let Some(frame) = Frame::take(&mut received)?
        {
            match frame {
                Frame::Ping => {}
                // Success at once tells the client to go on with simple authentication.
                Frame::Negotiation(call) => append_reply(
                    &mut replies,
                    &success(call),
                    &Sasl::default().encode_length_delimited_to_vec(),
                ),
                Frame::User(name) => user = Some(check_name("user", &name).map(|()| name)?),
                Frame::Call(call, method, request) => {
                    let user = user.clone().ok_or_else(|| {
                        error!(InvalidInput, "a call came before the user's name")
                    })?;
                    let caller = Caller {
                        user,
                        call: call_id(&call),
                        program: "hadoop".to_owned(),
                        peer,
                        token: None,
                    };
                    let size = request.len() + call.client_id.len() + method.encoded_len();
                    held += size;
                    let turn = activity.work();
                    calls.push(async move {
                        let _turn = turn;
                        let outcome = match method.protocol_name == S::PROTOCOL {
                            true => service.call(caller, &method.method_name, &request).await,
                            false => Err(Exception::no_such_method(&format!(
                                "{}.{}",
                                method.protocol_name, method.method_name
                            ))),
                        };
                        (call, size, outcome)
                    });
                }
            }
        }
        let was_full = calls.len() == CALL_LIMIT || held >= HELD_LIMIT;
        while replies.len() < WRITE_SIZE
            && let Some((call, size, outcome)) = finished
                .take()
                .or_else(|| calls.next().now_or_never().flatten())
        {
            held -= size;
            match outcome {
                Ok(body) => append_reply(&mut replies, &success(call), &body),
                Err(exception) => {
                    append_reply(&mut replies, &failure(call, Status::Error, exception), &[])
                }
            }
        }
        if !replies.is_empty() {
            let _request = activity.begin_request();
            within(silence_limit, socket.write_all(&replies)).await?;
            replies.clear();
            continue;
        }
        let patience = if received.is_empty() && user.is_some() {
            IDLE_LIMIT
        } else {
            silence_limit
        };
        received.reserve(4096);
        tokio::select! {
            biased;
            next = calls.next(), if !calls.is_empty() => finished = next,
            count = within(patience, socket.read_buf(&mut received)), if !was_full => {
                if count? == 0 {
                    return Ok(());
                }
                activity.note_progress();
            }
        }
    }
}
