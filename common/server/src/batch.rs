//! Serving many calls of one caller that have come as one. [`sengi_net::rpc`] has the client's side.
//!
//! The caller is admitted once, as for any call. Each call then has its own audit entry, counter and
//! place in the retry cache, and all run at once.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use sengi_base::{CallId, Result, error, fail};
use sengi_net::rpc::codec::{self, BytesCodec};
use sengi_net::rpc::{Caller, to_failure, to_status};
use sengi_proto::Call;
use sengi_proto::batch::{BatchRequest, BatchedCall, BatchedReply, MOST_CALLS};
use tonic::Status;
use tonic::server::Grpc;

use crate::authentication::Authenticator;
use crate::grpc::{CallRoute, admit, refusal};
use crate::metrics::Counter;

/// A route whose calls may come in a batch.
#[derive(Clone)]
pub struct ShortRoute {
    pub route: Arc<CallRoute>,
    pub counter: Counter,
}

pub struct BatchRoute {
    pub daemon: Arc<dyn Authenticator>,
    pub routes: HashMap<&'static str, ShortRoute>,
}

impl BatchRoute {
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
        let service = tower::service_fn(|request: tonic::Request<Bytes>| {
            let replies = self.start(&caller, request.into_inner());
            std::future::ready(replies.map(tonic::Response::new))
        });
        let mut grpc = Grpc::new(BytesCodec).max_decoding_message_size(BatchRequest::SIZE_LIMIT);
        let request = Request::from_parts(head, body);
        let response = grpc.server_streaming(service, request).await;
        response.into_response()
    }

    /// The calls run inside the stream, so they are dropped when the client goes away.
    fn start(
        self: &Arc<Self>,
        caller: &Caller,
        encoded: Bytes,
    ) -> Result<impl Stream<Item = Result<Bytes, Status>> + use<>, Status> {
        let BatchRequest { calls } = codec::decode(encoded)?;
        if calls.len() > MOST_CALLS {
            let error = error!(InvalidInput, "a batch has at most {MOST_CALLS} calls");
            return Err(to_status(error));
        }
        let running = FuturesUnordered::new();
        for (index, call) in (0..).zip(calls) {
            let answering = self.clone().answer(caller.clone(), call);
            running.push(async move { (index, answering.await) });
        }
        Ok(running.map(|(index, outcome)| {
            Ok(codec::encode(&BatchedReply {
                index,
                failure: outcome.as_ref().err().map(to_failure),
                reply: outcome.ok(),
            }))
        }))
    }

    async fn answer(self: Arc<Self>, mut caller: Caller, call: BatchedCall) -> Result<Bytes> {
        let Some(ShortRoute { route, counter }) = self.routes.get(call.path.as_str()) else {
            fail!(Unsupported, "that call cannot be part of a batch");
        };
        counter.inc();
        caller.call = call.id[..].try_into().ok().map(CallId);
        match (route.start)(caller, call.request) {
            Ok(started) => started.finish().await,
            Err(status) => fail!(InvalidInput, "{}", status.message()),
        }
    }
}
