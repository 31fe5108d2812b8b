//! One port for all of a daemon's protocols. The first byte of a connection picks one.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, Version};
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::Trusted;
use crate::connections::http::{self, Ending};
use crate::connections::{Cost, Place, Table};
use crate::{audit, exporter, hadoop};
use sengi_base::settings::TRUSTED_NETWORKS;
use sengi_base::{Result, error};
use sengi_net::Stream;
use sengi_net::activity::Activity;
use sengi_net::security;

pub use crate::hosts::Hosts;

const TLS: u8 = 0x16;

type BlockingHandler = Arc<dyn Fn(Stream, IpAddr) + Send + Sync>;
type HadoopHandler =
    Box<dyn Fn(TcpStream, Arc<Activity>, Duration) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A daemon's port, and whom it lets in.
pub struct Listener {
    pub socket: std::net::TcpListener,
    pub hosts: Hosts,
    pub trusted: Arc<Trusted>,
    /// How long a client may keep the daemon waiting, before a request or within one.
    pub silence_limit: Duration,
}

/// The other end of a connection.
struct Client {
    peer: IpAddr,
    /// It may do without TLS.
    is_trusted: bool,
    activity: Arc<Activity>,
    silence_limit: Duration,
}

pub struct Server {
    http: axum::Router,
    hadoop: Option<(HadoopHandler, metrics::Counter)>,
    blocking: Option<(u8, BlockingHandler)>,
}

impl Server {
    /// A server for gRPC and other HTTP.
    pub fn new(http: impl Into<axum::Router>) -> Self {
        Self {
            http: http.into(),
            hadoop: None,
            blocking: None,
        }
    }

    /// Serves each connection that starts with `first_byte` on a thread of its own. The byte is left unread.
    pub fn blocking(
        self,
        first_byte: u8,
        handler: impl Fn(Stream, IpAddr) + Send + Sync + 'static,
    ) -> Self {
        Self {
            blocking: Some((first_byte, Arc::new(handler))),
            ..self
        }
    }

    pub fn hadoop(self, service: Arc<impl hadoop::Service>) -> Self {
        let handler = move |socket, activity, silence_limit| -> BoxFuture<_> {
            let service = service.clone();
            Box::pin(
                async move { hadoop::serve(&*service, socket, &activity, silence_limit).await },
            )
        };
        Self {
            hadoop: Some((Box::new(handler), exporter::route_counter("hadoop-rpc"))),
            ..self
        }
    }

    pub async fn serve(
        mut self,
        Listener {
            socket,
            hosts,
            trusted,
            silence_limit,
        }: Listener,
    ) -> Result<()> {
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from_std(socket)?;
        self.http = self.http.layer(axum::middleware::from_fn_with_state(
            hosts,
            crate::hosts::guard,
        ));
        let cost = if self.blocking.is_some() {
            Cost::WORKER
        } else {
            Cost::MASTER
        };
        let server = Arc::new(self);
        let connections = Arc::new(Table::default());
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    connections.make_room();
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let activity = Activity::new();
            let place = connections.enter(activity.clone(), cost.capacity()).await;
            let peer = peer.ip().to_canonical();
            let is_trusted = security::keys().is_none() || trusted.holds(peer);
            let client = Client {
                peer,
                is_trusted,
                activity,
                silence_limit,
            };
            tokio::spawn(server.clone().serve_until_dismissed(socket, client, place));
        }
    }

    async fn serve_until_dismissed(
        self: Arc<Self>,
        socket: TcpStream,
        client: Client,
        _place: Place,
    ) {
        let ending = tokio::select! {
            biased;
            ending = self.serve_connection(socket, &client) => ending,
            () = client.activity.dismissed() => Err("its place was needed for another".into()),
        };
        if let Err(error) = ending {
            tracing::debug!(peer = %client.peer, %error, "a connection ended badly");
        }
    }

    async fn serve_connection(&self, socket: TcpStream, client: &Client) -> Ending {
        let Client {
            peer,
            is_trusted,
            ref activity,
            silence_limit,
        } = *client;
        let mut first = [0];
        if timeout(silence_limit, socket.peek(&mut first)).await?? == 0 {
            return Ok(());
        }
        socket.set_nodelay(true)?;
        match (first[0], security::keys(), &self.blocking, &self.hadoop) {
            (TLS, Some(keys), _, _) => {
                let stream = timeout(
                    silence_limit,
                    TlsAcceptor::from(keys.server.clone()).accept(socket),
                )
                .await??;
                if stream.get_ref().1.alpn_protocol() != Some(security::STREAM_PROTOCOL) {
                    return http::serve(stream, self.http.clone(), peer, activity, silence_limit)
                        .await;
                }
                let (socket, session) = stream.into_inner();
                self.serve_on_a_thread(
                    Stream::new(socket.into_std()?, silence_limit)?.secured(session),
                    client,
                )
                .await
            }
            (byte, _, Some((own, _)), _) if byte == *own && is_trusted => {
                self.serve_on_a_thread(Stream::new(socket.into_std()?, silence_limit)?, client)
                    .await
            }
            (byte, _, _, Some((handler, counter))) if byte == hadoop::OPENING[0] && is_trusted => {
                counter.increment(1);
                Ok(handler(socket, activity.clone(), silence_limit).await?)
            }
            (_, None, _, _) => {
                http::serve(socket, self.http.clone(), peer, activity, silence_limit).await
            }
            (byte, Some(_), _, _) => refuse_plain(socket, byte, client).await,
        }
    }

    /// If this is cancelled, the thread finds its connection closed.
    async fn serve_on_a_thread(&self, stream: Stream, client: &Client) -> Ending {
        let (_, handler) = self
            .blocking
            .clone()
            .ok_or("this daemon serves no streams")?;
        let stream = stream.watched(client.activity.clone());
        let mut hang_up = HangUp(Some(stream.clone()));
        let peer = client.peer;
        let _turn = client.activity.work();
        let (finish, finished) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            handler(stream, peer);
            let _ = finish.send(());
        })?;
        finished.await?;
        hang_up.0 = None;
        Ok(())
    }
}

/// Closes a stream when it is dropped, which wakes the thread that waits on it.
struct HangUp(Option<Stream>);

impl Drop for HangUp {
    fn drop(&mut self) {
        if let Some(stream) = &self.0 {
            stream.close();
        }
    }
}

/// Says why, in the client's own protocol.
async fn refuse_plain(socket: TcpStream, first_byte: u8, client: &Client) -> Ending {
    let Client {
        peer,
        ref activity,
        silence_limit,
        ..
    } = *client;
    let is_hadoop = first_byte == hadoop::OPENING[0];
    let error = match is_hadoop {
        true => {
            error!(
                PermissionDenied,
                "the cluster is secure, and {peer} is its own or not in {}", TRUSTED_NETWORKS.name
            )
        }
        false => error!(
            PermissionDenied,
            "the cluster is secure; use https, or set SENGI_CA and SENGI_TOKEN"
        ),
    };
    audit::refusal(Some(peer), "a connection without TLS", &error);
    if is_hadoop {
        return Ok(timeout(silence_limit, hadoop::refuse(socket, error)).await??);
    }
    let refusal = async move |version: Version| match version {
        Version::HTTP_2 => sengi_net::rpc::to_status(error).into_http(),
        _ => (StatusCode::FORBIDDEN, format!("{error}\n")).into_response(),
    };
    let routes = axum::Router::new().fallback(refusal);
    timeout(
        silence_limit,
        http::serve(socket, routes, peer, activity, silence_limit),
    )
    .await?
}
