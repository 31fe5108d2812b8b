//! Serving one gRPC call or stream, with its messages as bytes.
//!
//! A call passes these steps in order, and the first that fails is the answer:
//!
//! 1. The headers name the caller, and the token is checked. No byte of the body has been read, so
//!    a stranger cannot make the daemon buffer or parse anything.
//! 2. The daemon is asked whether the token has been revoked.
//! 3. The request is read, up to the size limit of its call.
//! 4. It is decoded, and its audit entry is begun.
//! 5. The handler runs, and the audit entry gets its outcome.
//!
//! Nothing here is generic, so tonic and axum are compiled once for all routes.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::server::Grpc;
use tonic::{Status, Streaming};

use crate::audit;
use crate::authentication::{self, Authenticator};
use sengi_base::{Error, ErrorKind, Result};
use sengi_net::rpc::codec::BytesCodec;
use sengi_net::rpc::{Caller, MESSAGE_LIMIT, STREAM_QUEUE, to_status};
use sengi_net::security::Scope;

/// Decodes a request and hands it to its handler.
type StartCall = dyn Fn(Caller, Bytes) -> Result<StartedCall, Status> + Send + Sync;

pub struct StartedCall {
    /// Gives the encoded reply.
    pub handling: BoxFuture<'static, Result<Bytes>>,
    pub audit_entry: audit::Entry,
}

impl StartedCall {
    pub async fn finish(mut self) -> Result<Bytes> {
        let reply = self.handling.await;
        self.audit_entry.finish(reply.as_ref().err());
        reply
    }
}

/// A route for one request and one reply.
pub struct CallRoute {
    pub daemon: Arc<dyn Authenticator>,
    pub size_limit: usize,
    pub start: Box<StartCall>,
}

impl CallRoute {
    pub fn into_handler(self: Arc<Self>) -> MethodRouter {
        post(move |request: Request| self.serve(request)).with_state(())
    }

    /// The handler runs inside this future, so it is dropped when the client goes away.
    async fn serve(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let caller = match admit(&*self.daemon, &head).await {
            Ok(caller) => caller,
            Err(error) => return refusal(error),
        };
        let service = tower::service_fn(|request: tonic::Request<Bytes>| {
            self.answer(&caller, request.into_inner())
        });
        let mut grpc = Grpc::new(BytesCodec).max_decoding_message_size(self.size_limit);
        let response = grpc.unary(service, Request::from_parts(head, body)).await;
        response.into_response()
    }

    async fn answer(
        &self,
        caller: &Caller,
        request: Bytes,
    ) -> Result<tonic::Response<Bytes>, Status> {
        let reply = (self.start)(caller.clone(), request)?.finish().await;
        reply.map(tonic::Response::new).map_err(to_status)
    }
}

/// Finds out from a request's headers who makes it, and whether that caller's token still
/// holds.
pub async fn admit(daemon: &dyn Authenticator, head: &Parts) -> Result<Caller> {
    let caller = authentication::caller_of_call(daemon.security(), head)?;
    if let Err(error) = daemon.vet(&caller).await {
        if error.kind() == ErrorKind::PermissionDenied && daemon.security().is_worker() {
            // The caller's name may be forged.
            audit::refusal(caller.peer, head.uri.path(), &error);
        } else if error.kind() == ErrorKind::PermissionDenied {
            // The request is still unread, so its route stands for it.
            let reads_only = true;
            audit::Entry::new(&caller, &head.uri.path(), reads_only).finish(Some(&error));
        }
        return Err(error);
    }
    Ok(caller)
}

/// Hands both directions of a stream to its handler.
type StartDuplex = dyn Fn(Caller, Streaming<Bytes>, mpsc::Sender<Bytes>) -> BoxFuture<'static, Result<()>>
    + Send
    + Sync;

/// A route for a stream in both directions, which only daemons may open.
pub struct DuplexRoute {
    pub daemon: Arc<dyn Authenticator>,
    pub path: &'static str,
    pub start: Box<StartDuplex>,
}

impl DuplexRoute {
    pub fn into_handler(self) -> MethodRouter {
        let route = Arc::new(self);
        post(move |request: Request| route.serve(request)).with_state(())
    }

    async fn serve(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let caller = match admit(&*self.daemon, &head).await {
            Ok(caller) => caller,
            Err(error) => return refusal(error),
        };
        // The cluster key covers this too.
        if let Err(error) = caller.require(Scope::Worker) {
            audit::refusal(caller.peer, self.path, &error);
            return refusal(error);
        }
        let service = tower::service_fn(|request: tonic::Request<Streaming<Bytes>>| {
            let replies = self.spawn_handler(caller.clone(), request.into_inner());
            std::future::ready(Ok(tonic::Response::new(replies)))
        });
        let mut grpc = Grpc::new(BytesCodec).max_decoding_message_size(MESSAGE_LIMIT);
        let response = grpc
            .streaming(service, Request::from_parts(head, body))
            .await;
        response.into_response()
    }

    /// Returns what the client gets: all that the handler sends, and then its error if it fails.
    fn spawn_handler(
        &self,
        caller: Caller,
        incoming: Streaming<Bytes>,
    ) -> impl Stream<Item = Result<Bytes, Status>> + use<> {
        let (outgoing, replies) = mpsc::channel(STREAM_QUEUE);
        let (finish, finished) = oneshot::channel();
        let handling = (self.start)(caller, incoming, outgoing);
        tokio::spawn(async move { finish.send(handling.await) });

        let ending = futures_util::stream::once(finished);
        let failure = ending.filter_map(|outcome| match outcome {
            Ok(Err(error)) => Some(Err(to_status(error))),
            // The handler has succeeded, or its task is gone.
            Ok(Ok(())) | Err(_) => None,
        });
        ReceiverStream::new(replies).map(Ok).chain(failure)
    }
}

pub fn refusal(error: Error) -> Response {
    to_status(error).into_http()
}
