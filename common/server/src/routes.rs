//! The server's side: a handler for each request type.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::routing::{MethodRouter, post};

use sengi_proto::{Call, Duplex};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Response;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::audit;
use crate::monitoring::{self, Monitored};
use sengi_base::{ErrorKind, Result};
use sengi_net::rpc::{Caller, Link, MESSAGE_LIMIT, STREAM_QUEUE, to_status};
use sengi_net::security::Scope;

/// Routes whose handlers share a state.
pub struct Routes<S> {
    state: Arc<S>,
    router: axum::Router,
}

impl<S: Send + Sync + 'static> Routes<S> {
    pub fn new(state: Arc<S>) -> Self {
        Self {
            state,
            router: axum::Router::new(),
        }
    }

    /// Every route is added here, so that `/metrics` lists them all.
    pub fn page(mut self, path: &str, handler: MethodRouter<Arc<S>>) -> Self {
        let counter = monitoring::route_counter(path);
        let count = tower::util::MapRequestLayer::new(move |request: Request| {
            counter.increment(1);
            request
        });
        self.router = self
            .router
            .route(path, handler.with_state(self.state.clone()).layer(count));
        self
    }
}

/// Finds out from a request's headers who makes it, and whether that caller's token still holds.
async fn admit(state: &impl Monitored, head: &Parts) -> Result<Caller> {
    let caller = crate::authentication::caller_of_call(head)?;
    if let Err(error) = state.vet(&caller).await {
        if error.kind() == ErrorKind::PermissionDenied {
            audit::Entry::new(&caller, &head.uri.path(), true).finish(Some(&error));
        }
        return Err(error);
    }
    Ok(caller)
}

impl<S: Monitored> Routes<S> {
    /// The handler's future is dropped if the client goes away.
    pub fn call<C: Call, F>(
        self,
        handler: impl Fn(Arc<S>, Caller, C) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let route = post(
            move |State(state): State<Arc<S>>, request: Request| async move {
                let (head, body) = request.into_parts();
                let caller = match admit(&*state, &head).await {
                    Ok(caller) => caller,
                    Err(error) => return to_status(error).into_http(),
                };
                let service = tower::service_fn(|request: tonic::Request<C>| {
                    let mut entry = audit::Entry::new(&caller, request.get_ref(), C::READS_ONLY);
                    let handling = handler(state.clone(), caller.clone(), request.into_inner());
                    async move {
                        let reply = handling.await;
                        entry.finish(reply.as_ref().err());
                        reply.map(Response::new).map_err(to_status)
                    }
                });
                let mut grpc =
                    Grpc::new(ProstCodec::default()).max_decoding_message_size(C::SIZE_LIMIT);
                grpc.unary(service, Request::from_parts(head, body)).await
            },
        );
        self.page(C::PATH, route)
    }

    /// Streams are for daemons. The handler runs to its end, and an error from it reaches the client after the
    /// messages it has sent.
    pub fn duplex<D: Duplex, F>(
        self,
        handler: impl Fn(Arc<S>, Caller, Link<D, D::Reply>) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let route = post(
            move |State(state): State<Arc<S>>, request: Request| async move {
                let (head, body) = request.into_parts();
                let caller = match crate::authentication::caller_of_call(&head) {
                    Ok(caller) => caller,
                    Err(error) => return to_status(error).into_http(),
                };
                if let Err(error) = caller.require(Scope::Daemon) {
                    audit::refusal(caller.peer, D::PATH, &error);
                    return to_status(error).into_http();
                }
                let service = tower::service_fn(|request: tonic::Request<tonic::Streaming<D>>| {
                    let (outgoing, replies) = mpsc::channel(STREAM_QUEUE);
                    let (finish, finished) = oneshot::channel();
                    let link = Link::new(request.into_inner(), outgoing);
                    let conversation = handler(state.clone(), caller.clone(), link);
                    tokio::spawn(async move { finish.send(conversation.await) });
                    let ending = tokio_stream::once(finished).then(|finished| finished);
                    let failure =
                        ending.filter_map(|outcome| Some(Err(to_status(outcome.ok()?.err()?))));
                    std::future::ready(Ok(Response::new(
                        ReceiverStream::new(replies).map(Ok).chain(failure),
                    )))
                });
                let mut grpc =
                    Grpc::new(ProstCodec::default()).max_decoding_message_size(MESSAGE_LIMIT);
                grpc.streaming(service, Request::from_parts(head, body))
                    .await
            },
        );
        self.page(D::PATH, route)
    }
}

impl<S> From<Routes<S>> for axum::Router {
    fn from(routes: Routes<S>) -> Self {
        routes.router
    }
}
