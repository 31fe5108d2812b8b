//! One port for all of a daemon's protocols. The first byte of a connection picks one.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, Version};
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::rpc::Peer;
use crate::security::{self, Trusted};
use crate::settings::TRUSTED_NETWORKS;
use crate::{Result, Stream, audit, error, hadoop, monitoring};

pub use crate::hosts::Hosts;

/// The high byte of the block protocol's version.
pub const BLOCK_TRANSFER: u8 = 0;
pub const SHUFFLE: u8 = 0xF5;

/// How long a connection may stay silent, before its first byte or within a request.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// How many connections may have a thread at once. Others wait for a turn.
const THREAD_LIMIT: usize = 4096;

const TLS: u8 = 0x16;

type BlockingHandler = Arc<dyn Fn(Stream, IpAddr) + Send + Sync>;
type HadoopHandler = Box<dyn Fn(TcpStream) -> BoxFuture<'static, Result<()>> + Send + Sync>;
type Ending = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A daemon's port, and whom it lets in.
pub struct Listener {
    pub socket: std::net::TcpListener,
    pub hosts: Hosts,
    pub trusted: Arc<Trusted>,
}

pub struct Server {
    http: axum::Router,
    hadoop: Option<(HadoopHandler, metrics::Counter)>,
    blocking: Option<(u8, BlockingHandler)>,
    threads: Arc<Semaphore>,
}

impl Server {
    /// A server for gRPC and other HTTP.
    pub fn new(http: impl Into<axum::Router>) -> Self {
        Self { http: http.into(), hadoop: None, blocking: None, threads: Arc::new(Semaphore::new(THREAD_LIMIT)) }
    }

    /// Serves each connection that starts with `first_byte` on a thread of its own. The byte is left unread.
    pub fn blocking(self, first_byte: u8, handler: impl Fn(Stream, IpAddr) + Send + Sync + 'static) -> Self {
        Self { blocking: Some((first_byte, Arc::new(handler))), ..self }
    }

    pub fn hadoop(self, service: Arc<impl hadoop::Service>) -> Self {
        let handler = move |socket| -> BoxFuture<_> {
            let service = service.clone();
            Box::pin(async move { hadoop::serve(&*service, socket).await })
        };
        Self { hadoop: Some((Box::new(handler), monitoring::route_counter("hadoop-rpc"))), ..self }
    }

    pub async fn serve(mut self, Listener { socket, hosts, trusted }: Listener) -> Result<()> {
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from_std(socket)?;
        self.http = self.http.layer(axum::middleware::from_fn_with_state(hosts, crate::hosts::guard));
        let server = Arc::new(self);
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let (server, peer) = (server.clone(), peer.ip().to_canonical());
                    let is_trusted = security::keys().is_none() || trusted.holds(peer);
                    tokio::spawn(async move {
                        if let Err(error) = server.serve_connection(socket, peer, is_trusted).await {
                            tracing::debug!(%peer, %error, "a connection ended badly");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve_connection(&self, socket: TcpStream, peer: IpAddr, is_trusted: bool) -> Ending {
        let mut first = [0];
        if timeout(SILENCE_LIMIT, socket.peek(&mut first)).await?? == 0 {
            return Ok(());
        }
        socket.set_nodelay(true)?;
        match (first[0], security::keys(), &self.blocking, &self.hadoop) {
            (TLS, Some(keys), _, _) => {
                let stream = timeout(SILENCE_LIMIT, TlsAcceptor::from(keys.server.clone()).accept(socket)).await??;
                if stream.get_ref().1.alpn_protocol() != Some(security::STREAM_PROTOCOL) {
                    return serve_http(stream, self.http.clone(), peer).await;
                }
                let (socket, session) = stream.into_inner();
                self.give_a_thread(Stream::new(socket.into_std()?, SILENCE_LIMIT)?.secured(session), peer).await
            }
            (byte, _, Some((own, _)), _) if byte == *own && is_trusted => {
                self.give_a_thread(Stream::new(socket.into_std()?, SILENCE_LIMIT)?, peer).await
            }
            (byte, _, _, Some((handler, counter))) if byte == hadoop::OPENING[0] && is_trusted => {
                counter.increment(1);
                Ok(handler(socket).await?)
            }
            (_, None, _, _) => serve_http(socket, self.http.clone(), peer).await,
            (byte, Some(_), _, _) => refuse_plain(socket, byte, peer).await,
        }
    }

    async fn give_a_thread(&self, stream: Stream, peer: IpAddr) -> Ending {
        let (_, handler) = self.blocking.clone().ok_or("this daemon serves no streams")?;
        let turn = self.threads.clone().acquire_owned().await?;
        std::thread::Builder::new().spawn(move || {
            handler(stream, peer);
            drop(turn);
        })?;
        Ok(())
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: axum::Router,
    peer: IpAddr,
) -> Ending {
    let service = tower::util::MapRequest::new(routes, move |mut request: axum::http::Request<_>| {
        request.extensions_mut().insert(Peer(peer));
        request
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(SILENCE_LIMIT);
    builder.http2().max_concurrent_streams(4096);
    builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await
}

/// Says why, in the client's own protocol.
async fn refuse_plain(socket: TcpStream, first_byte: u8, peer: IpAddr) -> Ending {
    let is_hadoop = first_byte == hadoop::OPENING[0];
    let error = match is_hadoop {
        true => {
            error!(PermissionDenied, "the cluster is secure, and {peer} is its own or not in {}", TRUSTED_NETWORKS.name)
        }
        false => error!(PermissionDenied, "the cluster is secure; use https, or set SENGI_CA and SENGI_TOKEN"),
    };
    audit::refusal(Some(peer), "a connection without TLS", &error);
    if is_hadoop {
        return Ok(timeout(SILENCE_LIMIT, hadoop::refuse(socket, error)).await??);
    }
    let refusal = async move |version: Version| match version {
        Version::HTTP_2 => crate::rpc::to_status(error).into_http(),
        _ => (StatusCode::FORBIDDEN, format!("{error}\n")).into_response(),
    };
    timeout(SILENCE_LIMIT, serve_http(socket, axum::Router::new().fallback(refusal), peer)).await?
}
