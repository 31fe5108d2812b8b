//! Serving HTTP and gRPC on one connection, while keeping its [`Activity`] up to date.
//!
//! It is the daemon's turn while a handler runs, and while a response's body has nothing to give.
//! It is the client's turn while a request's body has nothing to give, and at all other times. A
//! stream of heartbeats has both bodies waiting, and counts as the client's turn: the next move is
//! the worker's.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower::ServiceExt;

use crate::authentication::Peer;
use sengi_net::activity::{Activity, Request, State, Turn};

pub type Ending = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// How long an idle client has to take note that its connection is closing.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Handlers find the connection's [`Peer`] and [`Activity`] among a request's extensions.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: axum::Router,
    peer: IpAddr,
    activity: &Arc<Activity>,
    silence_limit: Duration,
) -> Ending {
    let shared = activity.clone();
    let service =
        tower::service_fn(move |request| answer(routes.clone(), request, peer, shared.clone()));
    let stream = TokioIo::new(WatchedStream {
        stream,
        activity: activity.clone(),
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(silence_limit);
    builder.http2().max_concurrent_streams(4096);
    let mut connection = pin!(builder.serve_connection(stream, TowerToHyperService::new(service)));
    let closing_limit = tokio::select! {
        biased;
        ending = connection.as_mut() => return ending,
        () = activity.retired() => silence_limit,
        () = activity.silent_for(silence_limit) => {
            if matches!(activity.state(), State::Stalled(_)) {
                return Err("the client has stalled".into());
            }
            SHUTDOWN_GRACE
        }
    };
    // A call may be on its way. This lets it be answered, and has the client make the next on a new
    // connection.
    connection.as_mut().graceful_shutdown();
    activity.note_progress();
    tokio::select! {
        biased;
        ending = connection => ending,
        () = activity.silent_for(closing_limit) => Ok(()),
    }
}

async fn answer<B>(
    routes: axum::Router,
    mut request: axum::http::Request<B>,
    peer: IpAddr,
    activity: Arc<Activity>,
) -> Result<axum::http::Response<WatchedBody<axum::body::Body>>, Infallible>
where
    B: Body<Data = bytes::Bytes, Error: Into<axum::BoxError>> + Unpin + Send + 'static,
{
    let under_way = activity.begin_request();
    let _turn = activity.work();
    request.extensions_mut().insert(Peer(peer));
    request.extensions_mut().insert(activity.clone());
    let request = request.map(|body| WatchedBody {
        body,
        activity: activity.clone(),
        when_pending: Activity::wait_for_client,
        turn: None,
        _request: None,
    });
    let response = routes.oneshot(request).await?;
    Ok(response.map(|body| WatchedBody {
        body,
        activity,
        when_pending: Activity::work,
        turn: None,
        _request: Some(under_way),
    }))
}

struct WatchedBody<B> {
    body: B,
    activity: Arc<Activity>,
    /// Begins the turn of whichever side makes this body.
    when_pending: fn(&Arc<Activity>) -> Turn,
    turn: Option<Turn>,
    /// A request ends with its response's body.
    _request: Option<Request>,
}

impl<B: Body + Unpin> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if frame.is_ready() {
            self.turn = None;
        } else if self.turn.is_none() {
            self.turn = Some((self.when_pending)(&self.activity));
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Counts bytes that move as progress, so that a slow client is not taken for a silent one.
struct WatchedStream<S> {
    stream: S,
    activity: Arc<Activity>,
}

impl<S> WatchedStream<S> {
    fn note<T>(&self, step: Poll<T>) -> Poll<T> {
        if step.is_ready() {
            self.activity.note_progress();
        }
        step
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, into);
        self.note(read)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
