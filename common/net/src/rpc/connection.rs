//! The client's side: calls with deadlines, which wait out a restart.
//!
//! A daemon that refuses the very first connection is taken not to exist, and the call fails at
//! once. One that is only silent, has answered before, or has been named by another daemon is
//! waited for. Each try goes round the NameNodes, if there are several ([`super::failover`]).

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::uri::PathAndQuery;
use prost::Message;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::batch::{Answer, Identity};
use super::caller::{self, Caller};
use super::codec::{self, BytesCodec};
use super::failover::{CONNECT_LIMIT, STANDBY_KEY, Target, Targets};
use super::link::{Link, STREAM_QUEUE};
use super::status::{from_status, is_from_daemon};
use super::waiting::Waiting;
use crate::security::{Credentials, Scope, Token};
use sengi_base::{CallId, Error, Result, error};
use sengi_proto::fs::CheckTokenRequest;
use sengi_proto::live_jobs::FindJobTrackerRequest;
use sengi_proto::masters::{AwaitActiveReply, AwaitActiveRequest};
use sengi_proto::{Call, Duplex};

/// How long the first try of the first call may take.
const FIRST_CONTACT: Duration = CONNECT_LIMIT;
/// How long a NameNode may be silent before the others are asked whether one has taken its place.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long they hold such a question, and the pause after one that has failed.
const PROBE_HOLD: Duration = Duration::from_secs(5);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// How long one try of a later call may take. Long polls answer well within it.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);

/// A daemon is believed further than its clients are. The longest reply is the record of every live
/// job.
const REPLY_LIMIT: usize = 1 << 30;

/// An unboxed future is compiled again in each crate that awaits it. A boxed one is compiled here.
type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Where a reply goes, whatever its type. It is decoded within the try that fetched it, so that a
/// garbled reply fails that try as a broken connection does.
trait ReplySlot: Send {
    fn fill(&mut self, encoded: Bytes) -> Result<(), Status>;
}

impl<M: Message + Default> ReplySlot for M {
    fn fill(&mut self, encoded: Bytes) -> Result<(), Status> {
        *self = codec::decode(encoded)?;
        Ok(())
    }
}

/// A call in the form that all types of request share.
struct EncodedCall<'a> {
    path: &'static str,
    is_short: bool,
    id: CallId,
    request: Bytes,
    reply: &'a mut dyn ReplySlot,
}

impl<'a> EncodedCall<'a> {
    fn new<C: Call>(request: C, id: CallId, reply: &'a mut C::Reply) -> Self {
        Self {
            path: C::PATH,
            is_short: C::IS_SHORT,
            id,
            request: codec::encode(&request),
            reply,
        }
    }
}

/// The runtime that carries the connections of blocking callers.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("sengi-rpc")
            .enable_all()
            .build()
            .expect("a thread can be started")
    });
    &RUNTIME
}

/// Waits for a future on this thread. Unlike tokio's own, it is allowed inside another runtime's
/// threads.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let _context = runtime().enter();
    futures_lite::future::block_on(tokio::task::unconstrained(future))
}

/// A connection to one daemon, or to the active NameNode, as one user. It connects on first use, and again when it must.
#[derive(Clone)]
pub struct Connection {
    role: &'static str,
    /// The first that it was given.
    address: String,
    was_given_several: bool,
    targets: Arc<Targets>,
    user: String,
    credentials: Credentials,
    /// How long a call goes on trying.
    wait_limit: Duration,
    /// Something is known to serve at the address.
    is_known: Arc<AtomicBool>,
}

impl Connection {
    /// A connection for blocking callers, as the credentials' user. `role` names the daemon in
    /// messages. `address` may be a list of NameNodes, with commas.
    pub fn new(role: &'static str, address: &str, credentials: Credentials) -> Result<Self> {
        Self::on(runtime().handle(), role, address, credentials)
    }

    /// A connection that the given runtime carries.
    pub fn on(
        runtime: &Handle,
        role: &'static str,
        address: &str,
        credentials: Credentials,
    ) -> Result<Self> {
        let tls = credentials.trust().map(|trust| trust.for_calls.clone());
        let targets = Targets::new(runtime, address, tls)?;
        Ok(Self {
            role,
            address: targets.current().address,
            was_given_several: address.contains(','),
            targets: Arc::new(targets),
            user: credentials.user(),
            credentials,
            wait_limit: Duration::ZERO,
            is_known: Arc::default(),
        })
    }

    /// How long calls wait for a daemon to answer, to come back or to leave safe mode.
    pub fn with_wait_limit(self, wait_limit: Duration) -> Self {
        Self { wait_limit, ..self }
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

    /// Shows this token, or none, from now on.
    pub fn with_token(self, token: Option<Token>) -> Self {
        Self {
            credentials: self.credentials.with_token(token),
            ..self
        }
    }

    /// For a server that passes on a request with no more rights than its caller has.
    pub fn as_caller(&self, caller: &Caller) -> Self {
        self.as_user(&caller.user).with_token(caller.token.clone())
    }

    /// A connection to another daemon of the cluster, as the same caller.
    pub fn beside(&self, role: &'static str, address: &str) -> Result<Self> {
        Ok(Self::new(role, address, self.credentials.clone())?.as_user(&self.user))
    }

    /// Asks a NameNode whether a caller's token still holds.
    pub async fn vet(&self, caller: &Caller) -> Result<()> {
        // A daemon's token is taken on its signature alone, and in open mode there is none.
        if let Some(claims) = caller.claims()
            && claims.scope != Scope::Daemon
        {
            self.as_caller(caller).send(CheckTokenRequest {}).await?;
        }
        Ok(())
    }

    /// Returns once the NameNode names another JobTracker than this. One that is paused or cut off
    /// would otherwise keep its callers waiting.
    pub async fn wait_for_other_jobtracker(&self, address: &str, interval: Duration) -> Error {
        loop {
            tokio::time::sleep(interval).await;
            let found = self
                .try_once(FindJobTrackerRequest {}, CallId::next(), DEADLINE)
                .await;
            if let Ok(holder) = found
                && let Some(other) = holder.address.filter(|other| other != address)
            {
                return error!(
                    Unavailable,
                    "the JobTracker at {other} has taken over from the one at {address}"
                );
            }
        }
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn token(&self) -> Option<&Token> {
        self.credentials.token()
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it was made from a list of addresses.
    pub fn was_given_several(&self) -> bool {
        self.was_given_several
    }

    /// All that it knows of, with the one that has answered last first.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses = vec![self.targets.current().address];
        let others = self.targets.all_but(&addresses);
        addresses.extend(others.into_iter().map(|target| target.address));
        addresses
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// As [`Self::send`], for a blocking caller.
    pub fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        let mut reply = C::Reply::default();
        let call = EncodedCall::new(request, CallId::next(), &mut reply);
        block_on(self.send_encoded(call))?;
        Ok(reply)
    }

    /// As [`Self::try_once`], for a blocking caller that will not try again.
    pub fn call_once<C: Call>(&self, request: C, deadline: Duration) -> Result<C::Reply> {
        block_on(self.try_once(request, CallId::next(), deadline))
    }

    /// Makes a call, and tries again while the daemon is away. Every try has the same [`CallId`],
    /// so that the NameNode's retry cache makes a change only once.
    pub async fn send<C: Call>(&self, request: C) -> Result<C::Reply> {
        let mut reply = C::Reply::default();
        let call = EncodedCall::new(request, CallId::next(), &mut reply);
        self.send_encoded(call).await?;
        Ok(reply)
    }

    /// One try, for a caller that does its own waiting.
    pub async fn try_once<C: Call>(
        &self,
        request: C,
        call: CallId,
        deadline: Duration,
    ) -> Result<C::Reply> {
        let mut reply = C::Reply::default();
        let call = EncodedCall::new(request, call, &mut reply);
        self.try_once_encoded(call, deadline).await?;
        Ok(reply)
    }

    /// Opens a stream whose first message is `opening`.
    pub async fn open<D: Duplex>(&self, opening: D) -> Result<Link<D::Reply, D>> {
        let (outgoing, messages) = mpsc::channel(STREAM_QUEUE);
        outgoing
            .try_send(codec::encode(&opening))
            .expect("a new queue has room");
        let incoming = self.open_encoded(D::PATH, messages).await?;
        Ok(Link::new(incoming, outgoing))
    }

    /// Passes on another's call, with the headers that name its caller.
    pub async fn forward(&self, request: http::Request<Body>) -> Result<http::Response<Body>> {
        let mut channel = self.targets.current().channel;
        let forwarding = async {
            std::future::poll_fn(|context| channel.poll_ready(context)).await?;
            channel.call(request).await
        };
        let outcome = forwarding.await;
        outcome.map_err(|error| self.unreachable(from_status(Status::from_error(error.into()))))
    }

    fn send_encoded<'a>(&'a self, call: EncodedCall<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.exchange_with_retries(call))
    }

    fn try_once_encoded<'a>(
        &'a self,
        mut call: EncodedCall<'a>,
        deadline: Duration,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.within(deadline, self.exchange(&mut call)).await })
    }

    fn open_encoded(
        &self,
        path: &'static str,
        messages: mpsc::Receiver<Bytes>,
    ) -> BoxFuture<'_, Result<Streaming<Bytes>>> {
        let opening = async move {
            let request = self.request(ReceiverStream::new(messages), None);
            let path = PathAndQuery::from_static(path);
            let mut grpc = ready(&self.targets.current().channel).await?;
            let response = grpc.streaming(request, path, BytesCodec).await?;
            Ok(response.into_inner())
        };
        Box::pin(self.within(DEADLINE, opening))
    }

    async fn exchange_with_retries(&self, mut call: EncodedCall<'_>) -> Result<()> {
        let started = Instant::now();
        let mut waiting = Waiting::for_at_most(self.wait_limit);
        loop {
            let is_first_contact = !self.is_known.load(Ordering::Relaxed);
            let deadline = if is_first_contact {
                FIRST_CONTACT
            } else {
                DEADLINE
            };
            let Err(error) = self.within(deadline, self.exchange(&mut call)).await else {
                return Ok(());
            };
            if is_first_contact {
                let was_silent = started.elapsed() >= FIRST_CONTACT;
                if was_silent && !self.wait_limit.is_zero() {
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

    /// One try, in which each NameNode is called at most once.
    async fn exchange(&self, call: &mut EncodedCall<'_>) -> Result<(), Status> {
        let mut target = self.targets.current();
        let mut tried = Vec::new();
        let mut refusal = None;
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = self.ask_once(&target, call) => outcome,
                successor = self.find_successor(&target) => {
                    target = successor;
                    continue;
                }
            };
            let failure = match outcome {
                Ok(Answer { headers, reply }) => {
                    self.targets.note_answer(&target, &headers);
                    return call.reply.fill(reply);
                }
                Err(status) if status.metadata().contains_key(STANDBY_KEY) => {
                    self.note_refusal(&status);
                    if refusal.is_none() || !super::failover::is_redirect(status.metadata()) {
                        refusal = Some(status.clone());
                    }
                    status
                }
                Err(status) if is_from_daemon(&status) => {
                    self.targets.note_answer(&target, status.metadata());
                    return Err(status);
                }
                Err(status) => status,
            };
            tried.push(target.address);
            match self.targets.all_but(&tried).into_iter().next() {
                Some(next) => target = next,
                // A standby knows more of what is wrong than a broken connection does.
                None => return Err(refusal.unwrap_or(failure)),
            }
        }
    }

    /// Makes a call by itself, or in a batch if there are others like it.
    async fn ask_once(
        &self,
        target: &Target,
        call: &mut EncodedCall<'_>,
    ) -> Result<Answer, Status> {
        let request = call.request.clone();
        let batcher = &target.batcher;
        let under_way = call.is_short.then(|| batcher.begin(&request));
        if under_way.as_ref().is_some_and(|call| call.joins_batch) {
            let identity = Identity {
                user: self.user.clone(),
                token: self.token().cloned(),
            };
            return batcher.call(identity, call.path, call.id, request).await;
        }
        let response = self.ask(target, call.path, request, Some(call.id)).await?;
        let (headers, reply, _) = response.into_parts();
        if call.is_short {
            batcher.note_headers(&headers);
        }
        let headers = Arc::new(headers);
        Ok(Answer { headers, reply })
    }

    async fn ask(
        &self,
        target: &Target,
        path: &'static str,
        request: Bytes,
        call: Option<CallId>,
    ) -> Result<tonic::Response<Bytes>, Status> {
        let request = self.request(request, call);
        let path = PathAndQuery::from_static(path);
        let mut grpc = ready(&target.channel).await?;
        grpc.unary(request, path, BytesCodec).await
    }

    fn note_refusal(&self, status: &Status) {
        let error = from_status(status.clone());
        self.targets.note_refusal(error, status.metadata());
    }

    /// Returns only if another NameNode says that it is active.
    async fn find_successor(&self, silent: &Target) -> Target {
        let others = self.targets.all_but(std::slice::from_ref(&silent.address));
        if !others.is_empty() {
            tokio::time::sleep(PATIENCE).await;
        }
        let mut probes = FuturesUnordered::new();
        for other in others {
            probes.push(self.wait_until_active(other));
        }
        match probes.next().await {
            Some(successor) => successor,
            None => std::future::pending().await,
        }
    }

    async fn wait_until_active(&self, target: Target) -> Target {
        let wait_ms = PROBE_HOLD.as_millis() as u64;
        let request = codec::encode(&AwaitActiveRequest { wait_ms });
        loop {
            let path = AwaitActiveRequest::PATH;
            match self.ask(&target, path, request.clone(), None).await {
                Ok(response) => {
                    let reply = codec::decode::<AwaitActiveReply>(response.into_inner());
                    if reply.is_ok_and(|reply| reply.is_active) {
                        return target;
                    }
                }
                Err(status) => {
                    if is_from_daemon(&status) {
                        self.note_refusal(&status);
                    }
                    tokio::time::sleep(PROBE_PAUSE).await;
                }
            }
        }
    }

    fn request<T>(&self, message: T, call: Option<CallId>) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        caller::identify(request.metadata_mut(), &self.user, self.token(), call);
        request
    }

    /// Runs one exchange under a deadline. An error that the daemon raised is passed on as it is,
    /// and shows as well as a reply does that the daemon exists.
    async fn within<T>(
        &self,
        deadline: Duration,
        exchange: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        let cause = match tokio::time::timeout(deadline, exchange).await {
            Ok(Err(status)) if !is_from_daemon(&status) => from_status(status),
            Ok(answer) => {
                self.is_known.store(true, Ordering::Relaxed);
                self.targets.take_trouble();
                return answer.map_err(from_status);
            }
            Err(_) => {
                let deadline = humantime::format_duration(deadline);
                error!(Unavailable, "no answer in {deadline}")
            }
        };
        match self.targets.take_trouble() {
            Some(trouble) => Err(trouble),
            None => Err(self.unreachable(cause)),
        }
    }

    fn unreachable(&self, cause: Error) -> Error {
        let addresses = self.addresses().join(" or ");
        cause.reworded(|cause| format!("cannot reach the {} at {addresses}: {cause}", self.role))
    }
}

pub(super) async fn ready(channel: &Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(REPLY_LIMIT);
    grpc.ready()
        .await
        .map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}
