//! The client's side: calls with deadlines, which wait out a restart.
//!
//! A daemon that refuses the very first connection is taken not to exist, and the call fails at once. One that is
//! only silent, has answered before, or has been named by another daemon is waited for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use sengi_proto::{Call, Duplex};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::{Caller, Link, STREAM_QUEUE, Waiting};
use crate::security::{self, Claims, Scope, Token};
use sengi_base::CallId;
use sengi_base::{Error, Result, error, fail};

/// How long a connection, and the first try of the first call, may take.
const FIRST_CONTACT: Duration = Duration::from_millis(1500);
/// How long one try of a later call may take. Calls that wait for news answer well within it.
const DEADLINE: Duration = Duration::from_secs(30);

/// A daemon is believed further than its clients are. The longest reply is the record of every live job.
const REPLY_LIMIT: usize = 1 << 30;

/// The runtime that carries the connections of blocking callers.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .worker_threads(1)
            .thread_name("sengi-rpc")
            .enable_all()
            .build()
            .expect("a thread can be started")
    });
    &RUNTIME
}

/// Waits for a future on this thread. Unlike tokio's own, it is allowed inside another runtime's threads.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let _context = runtime().enter();
    pollster::block_on(tokio::task::unconstrained(future))
}

/// A connection to one daemon as one user. It connects on first use, and again when it must.
#[derive(Clone)]
pub struct Connection {
    role: &'static str,
    address: String,
    channel: Channel,
    user: String,
    token: Option<Token>,
    patience: Duration,
    /// Something is known to serve at the address.
    is_known: Arc<AtomicBool>,
}

impl Connection {
    /// A connection for blocking callers. `role` names the daemon in messages.
    pub fn new(role: &'static str, address: &str, user: &str) -> Result<Self> {
        Self::on(runtime().handle(), role, address, user)
    }

    /// A connection that the given runtime carries.
    pub fn on(runtime: &Handle, role: &'static str, address: &str, user: &str) -> Result<Self> {
        let own = security::own()?;
        let endpoint = Endpoint::from_shared(format!(
            "{}://{address}",
            if own.trust.is_some() { "https" } else { "http" }
        ))
        .ok();
        let Some(mut endpoint) =
            endpoint.filter(|it| it.uri().port().is_some() && it.uri().path() == "/")
        else {
            fail!(
                InvalidInput,
                "{address:?} is not an address of the form HOST:PORT"
            );
        };
        sengi_base::text::check_name("user", user)?;
        if let Some(trust) = &own.trust {
            endpoint = endpoint
                .tls_config(
                    trust
                        .for_calls
                        .clone()
                        .domain_name(sengi_base::text::host_of(address)),
                )
                .map_err(Error::other)?;
        }
        let _context = runtime.enter();
        let channel = endpoint
            .connect_timeout(FIRST_CONTACT)
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(DEADLINE)
            .connect_lazy();
        let (address, user) = (address.to_owned(), user.to_owned());
        Ok(Self {
            role,
            address,
            channel,
            user,
            token: own.token.clone(),
            patience: Duration::ZERO,
            is_known: Arc::default(),
        })
    }

    /// How long calls wait for a daemon to answer, to come back or to leave safe mode.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Treats the daemon as known to exist, so that even the first call waits for it.
    pub fn known_to_exist(self) -> Self {
        self.is_known.store(true, Ordering::Relaxed);
        self
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self {
            user: user.to_owned(),
            ..self.clone()
        }
    }

    /// Shows this token, or none, in place of the process's.
    pub fn with_token(self, token: Option<Token>) -> Self {
        Self { token, ..self }
    }

    /// For a server that passes on a request with no more rights than its caller has.
    pub fn as_caller(&self, caller: &Caller) -> Self {
        self.as_user(&caller.user).with_token(caller.token.clone())
    }

    /// A connection to another daemon of the cluster, as the same caller.
    pub fn beside(&self, role: &'static str, address: &str) -> Result<Self> {
        Ok(Self::new(role, address, &self.user)?.with_token(self.token.clone()))
    }

    /// Asks a NameNode whether a caller's token still holds.
    pub async fn vet(&self, caller: &Caller) -> Result<()> {
        match caller.claims() {
            None
            | Some(Claims {
                scope: Scope::Daemon,
                ..
            }) => Ok(()),
            Some(_) => self
                .as_caller(caller)
                .send(sengi_proto::fs::CheckTokenRequest {})
                .await
                .map(drop),
        }
    }

    pub fn token(&self) -> Option<&Token> {
        self.token.as_ref()
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        block_on(self.send(request))
    }

    pub async fn send<C: Call>(&self, request: C) -> Result<C::Reply> {
        let call = CallId::next();
        let started = Instant::now();
        let mut waiting = Waiting::for_at_most(self.patience);
        loop {
            let is_first_contact = !self.is_known.load(Ordering::Relaxed);
            let deadline = if is_first_contact {
                FIRST_CONTACT
            } else {
                DEADLINE
            };
            let error = match self.try_once(request.clone(), call, deadline).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if is_first_contact {
                let was_silent = started.elapsed() >= FIRST_CONTACT;
                if was_silent && !self.patience.is_zero() {
                    self.is_known.store(true, Ordering::Relaxed);
                    waiting.start_at(started);
                }
                if !self.is_known.load(Ordering::Relaxed) {
                    return Err(error);
                }
            }
            waiting.after(error).await?;
        }
    }

    /// One try, for a caller that does its own waiting.
    pub async fn try_once<C: Call>(
        &self,
        request: C,
        call: CallId,
        deadline: Duration,
    ) -> Result<C::Reply> {
        let exchange = async {
            let request = self.request(request, Some(call));
            self.ready()
                .await?
                .unary(
                    request,
                    PathAndQuery::from_static(C::PATH),
                    ProstCodec::default(),
                )
                .await
        };
        self.within(deadline, exchange).await
    }

    /// Opens a stream whose first message is `opening`.
    pub async fn open<D: Duplex>(&self, opening: D) -> Result<Link<D::Reply, D>> {
        let (outgoing, messages) = mpsc::channel(STREAM_QUEUE);
        let _ = outgoing.try_send(opening);
        let exchange = async {
            let request = self.request(ReceiverStream::new(messages), None);
            self.ready()
                .await?
                .streaming(
                    request,
                    PathAndQuery::from_static(D::PATH),
                    ProstCodec::default(),
                )
                .await
        };
        Ok(Link {
            incoming: self.within(DEADLINE, exchange).await?,
            outgoing,
        })
    }

    fn request<T>(&self, message: T, call: Option<CallId>) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        super::caller::identify(
            request.metadata_mut(),
            &self.user,
            self.token.as_ref(),
            call,
        );
        request
    }

    async fn ready(&self) -> Result<Grpc<Channel>, tonic::Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(REPLY_LIMIT);
        grpc.ready()
            .await
            .map_err(|error| tonic::Status::from_error(error.into()))?;
        Ok(grpc)
    }

    async fn within<T>(
        &self,
        deadline: Duration,
        exchange: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> Result<T> {
        let cause = match tokio::time::timeout(deadline, exchange).await {
            Ok(Err(status)) if !status.metadata().contains_key(super::KIND_KEY) => {
                super::from_status(status)
            }
            Ok(answer) => {
                self.is_known.store(true, Ordering::Relaxed);
                return Ok(answer.map_err(super::from_status)?.into_inner());
            }
            Err(_) => error!(
                Unavailable,
                "no answer in {}",
                humantime::format_duration(deadline)
            ),
        };
        Err(Error::new(
            cause.kind(),
            format!(
                "cannot reach the {} at {}: {cause}",
                self.role, self.address
            ),
        ))
    }
}
