//! Sending short calls together, while a caller has several under way.
//!
//! gRPC spends about ten times as long on a call as a NameNode does. So when a daemon has said that it
//! takes batches, a call that finds another under way joins a queue. One task sends what has gathered
//! there, waits until the daemon has taken it, and sends the next. Replies come back one by one, so a
//! slow call holds up no other. A lone call goes by itself, and never waits.
//!
//! Each call keeps its own id. Whatever fails a batch fails one try of each of its calls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use sengi_base::CallId;
use sengi_proto::Call;
use sengi_proto::batch::{BatchRequest, BatchedCall, BatchedReply, MOST_CALLS};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::codec::{self, BytesCodec};
use super::connection::{DEADLINE, ready};
use super::status::from_failure;
use super::{caller, to_status};
use crate::security::Token;

/// On an answer: the daemon takes batches.
pub const BATCHES_KEY: &str = "sengi-batches";

/// So that a full batch is within the limit of a request, with room for the paths and ids.
const LONGEST_REQUEST: usize = BatchRequest::SIZE_LIMIT / MOST_CALLS / 2;

/// A daemon's reply to one call.
pub struct Answer {
    pub headers: Arc<MetadataMap>,
    pub reply: Bytes,
}

type Outcome = Result<Answer, Status>;

/// The calls of a batch all have the same.
#[derive(Clone)]
pub struct Identity {
    pub user: String,
    pub token: Option<Token>,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user
            && self.token.as_ref().map(Token::reveal) == other.token.as_ref().map(Token::reveal)
    }
}

struct Queued {
    identity: Identity,
    call: BatchedCall,
    outcome: oneshot::Sender<Outcome>,
}

#[derive(Default)]
struct Queue {
    /// At most one of each caller that still waits.
    calls: VecDeque<Queued>,
    has_sender: bool,
}

/// The short calls to one daemon.
pub struct Batcher {
    runtime: Handle,
    channel: Channel,
    is_offered: AtomicBool,
    under_way: AtomicUsize,
    queue: Mutex<Queue>,
}

/// Counts a call as under way until it is dropped.
pub struct UnderWay<'a> {
    count: &'a AtomicUsize,
    pub joins_batch: bool,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

impl Batcher {
    pub fn new(runtime: Handle, channel: Channel) -> Self {
        Self {
            runtime,
            channel,
            is_offered: AtomicBool::new(false),
            under_way: AtomicUsize::new(0),
            queue: Mutex::default(),
        }
    }

    pub fn note_headers(&self, headers: &MetadataMap) {
        self.is_offered
            .store(headers.contains_key(BATCHES_KEY), Relaxed);
    }

    pub fn begin(&self, request: &Bytes) -> UnderWay<'_> {
        let others = self.under_way.fetch_add(1, Relaxed);
        UnderWay {
            count: &self.under_way,
            joins_batch: others > 0
                && request.len() <= LONGEST_REQUEST
                && self.is_offered.load(Relaxed),
        }
    }

    pub async fn call(
        self: &Arc<Self>,
        identity: Identity,
        path: &str,
        id: CallId,
        request: Bytes,
    ) -> Outcome {
        let (outcome, answered) = oneshot::channel();
        let call = BatchedCall {
            path: path.to_owned(),
            id: id.0.to_vec(),
            request,
        };
        let had_sender = {
            let mut queue = self.queue.lock();
            queue.calls.push_back(Queued {
                identity,
                call,
                outcome,
            });
            std::mem::replace(&mut queue.has_sender, true)
        };
        if !had_sender {
            self.runtime.spawn(self.clone().send_all());
        }
        let unanswered = |_| Err(Status::unavailable("the call was left unanswered"));
        answered.await.unwrap_or_else(unanswered)
    }

    /// The oldest call, and those of the same caller. With none left, the sender's turn ends.
    fn next_batch(&self) -> Option<Vec<Queued>> {
        let mut queue = self.queue.lock();
        queue.calls.retain(|queued| !queued.outcome.is_closed());
        let Some(first) = queue.calls.pop_front() else {
            queue.has_sender = false;
            return None;
        };
        let mut batch = vec![first];
        for queued in std::mem::take(&mut queue.calls) {
            if batch.len() < MOST_CALLS && queued.identity == batch[0].identity {
                batch.push(queued);
            } else {
                queue.calls.push_back(queued);
            }
        }
        Some(batch)
    }

    async fn send_all(self: Arc<Self>) {
        while let Some(batch) = self.next_batch() {
            let identity = batch[0].identity.clone();
            let mut calls = Vec::new();
            let mut callers = Vec::new();
            for queued in batch {
                calls.push(queued.call);
                callers.push(Some(queued.outcome));
            }
            let sending = self.send(&identity, BatchRequest { calls });
            match tokio::time::timeout(DEADLINE, sending).await {
                Ok(Ok(response)) => {
                    let delivery = deliver(response, callers);
                    self.runtime.spawn(tokio::time::timeout(DEADLINE, delivery));
                }
                Ok(Err(status)) => {
                    // The daemon may have been replaced by one that takes no batches.
                    self.is_offered.store(false, Relaxed);
                    if status.code() != Code::Unimplemented {
                        fail_all(callers, &status);
                    }
                }
                Err(_) => {}
            }
        }
    }

    async fn send(
        &self,
        Identity { user, token }: &Identity,
        batch: BatchRequest,
    ) -> Result<tonic::Response<Streaming<Bytes>>, Status> {
        let mut request = tonic::Request::new(codec::encode(&batch));
        caller::identify(request.metadata_mut(), user, token.as_ref(), None);
        let path = PathAndQuery::from_static(BatchRequest::PATH);
        let mut grpc = ready(&self.channel).await?;
        grpc.server_streaming(request, path, BytesCodec).await
    }
}

/// By their calls' places in the batch. Those that have their answers are absent.
type Callers = Vec<Option<oneshot::Sender<Outcome>>>;

fn fail_all(callers: Callers, status: &Status) {
    for caller in callers.into_iter().flatten() {
        let _ = caller.send(Err(status.clone()));
    }
}

async fn deliver(response: tonic::Response<Streaming<Bytes>>, mut callers: Callers) {
    let (headers, mut replies, _) = response.into_parts();
    let headers = Arc::new(headers);
    loop {
        let next = match replies.message().await {
            Ok(Some(encoded)) => codec::decode::<BatchedReply>(encoded),
            Ok(None) => return,
            Err(status) => Err(status),
        };
        let batched = match next {
            Ok(batched) => batched,
            Err(status) => return fail_all(callers, &status),
        };
        let outcome = match batched.failure {
            Some(failure) => Err(to_status(from_failure(failure))),
            None => Ok(Answer {
                headers: headers.clone(),
                reply: batched.reply.unwrap_or_default(),
            }),
        };
        if let Some(caller) = callers
            .get_mut(batched.index as usize)
            .and_then(Option::take)
        {
            let _ = caller.send(outcome);
        }
    }
}
