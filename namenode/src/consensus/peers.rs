//! Sending Raft's messages to the other masters. Each of Raft's senders has a stream of its own, so a
//! heartbeat never waits behind a checkpoint.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use sengi_base::{Error, ErrorKind, Result, error};
use sengi_net::rpc::{Connection, Link};
use sengi_net::security::Security;
use sengi_proto::log::reply::Reply;
use sengi_proto::log::request::Request;
use sengi_proto::log::{Append, Candidacy, Greeting, Handover};
use sengi_proto::{MasterId, log};
use sengi_server::daemon;
use tokio::runtime::Handle;

use super::types::{Checkpoint, Convert, Snapshot, Types, Vote, entry_into_ours};
use crate::config::Config;

/// Raft sends no heartbeat until the last one has ended. So one is given up in time for the next to come
/// before an election.
const HEARTBEAT_LIMIT: Duration = Duration::from_millis(500);
const VOTE_LIMIT: Duration = Duration::from_secs(1);
/// For entries, and for each part of a checkpoint.
const TRANSFER_LIMIT: Duration = Duration::from_secs(10);
/// Long enough to load tens of millions of files.
const INSTALL_LIMIT: Duration = Duration::from_secs(600);
const PART_SIZE: u64 = 1 << 20;

pub struct Peers {
    security: Security,
    superuser: String,
    /// The masters whose last message has failed.
    unreachable: Mutex<HashSet<MasterId>>,
    /// For calls, by address.
    connections: Mutex<HashMap<String, Connection>>,
    /// One of this master's checkpoints that another has found damaged.
    damaged_checkpoint: Mutex<Option<PathBuf>>,
}

impl Peers {
    pub fn new(config: &Config) -> Self {
        Self {
            security: config.security.clone(),
            superuser: config.superuser.clone(),
            unreachable: Mutex::default(),
            connections: Mutex::default(),
            damaged_checkpoint: Mutex::default(),
        }
    }

    pub fn network(self: &Arc<Self>) -> Network {
        Network(self.clone())
    }

    pub fn is_unreachable(&self, master: MasterId) -> bool {
        self.unreachable.lock().contains(&master)
    }

    pub fn damaged_checkpoint(&self) -> Option<PathBuf> {
        self.damaged_checkpoint.lock().clone()
    }

    pub fn connect(&self, addresses: &str) -> Result<Connection> {
        Connection::on(
            &Handle::current(),
            "NameNode",
            addresses,
            self.security.daemon_credentials(),
        )
    }

    pub fn connection_to(&self, address: &str) -> Result<Connection> {
        let mut connections = self.connections.lock();
        if !connections.contains_key(address) {
            connections.insert(address.to_owned(), self.connect(address)?);
        }
        Ok(connections[address].clone())
    }
}

pub struct Network(Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: MasterId, member: &BasicNode) -> Peer {
        Peer {
            peers: self.0.clone(),
            id,
            address: member.addr.clone(),
            link: None,
        }
    }
}

type Stream = Link<log::Reply, log::Request>;

pub struct Peer {
    peers: Arc<Peers>,
    id: MasterId,
    address: String,
    /// It is taken out for each exchange, so one that is given up leaves no reply for the next.
    link: Option<Stream>,
}

impl Peer {
    async fn ask(&mut self, request: Request, limit: Duration) -> Result<Option<Reply>> {
        let outcome = match tokio::time::timeout(limit, self.exchange(request)).await {
            Ok(outcome) => outcome,
            Err(_) => Err(error!(Unavailable, "no answer in {limit:?}")),
        };
        let mut unreachable = self.peers.unreachable.lock();
        match &outcome {
            Ok(_) if unreachable.remove(&self.id) => {
                tracing::info!("the master at {} answers again", self.address)
            }
            Err(error) if unreachable.insert(self.id) => {
                tracing::warn!("lost the master at {}: {error}", self.address)
            }
            _ => {}
        }
        outcome
    }

    async fn exchange(&mut self, request: Request) -> Result<Option<Reply>> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.open().await?,
        };
        let request = Some(request);
        link.send(log::Request { request }).await?;
        let reply = link.receive().await?.reply;
        self.link = Some(link);
        Ok(reply)
    }

    /// On a new connection, since one that has met a partition is slow to notice its end.
    async fn open(&mut self) -> Result<Stream> {
        let greeting = Request::Greeting(Greeting {
            receiver: self.id,
            superuser: self.peers.superuser.clone(),
        });
        let connection = self.peers.connect(&self.address)?;
        let request = Some(greeting);
        let mut link = connection.open(log::Request { request }).await?;
        link.receive().await?;
        Ok(link)
    }

    async fn ask_for_vote(
        &mut self,
        request: VoteRequest<Types>,
        kind: fn(Candidacy) -> Request,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let candidacy = Candidacy {
            vote: request.vote.into_ours(),
            last_entry: request.last_log_id.into_ours(),
            predecessor: request.leadership_transfer_from.into_ours(),
        };
        match self
            .ask(kind(candidacy), VOTE_LIMIT)
            .await
            .map_err(unreachable)?
        {
            Some(Reply::Ballot(ballot)) => Ok(VoteResponse::new(
                Vote::from_ours(ballot.vote),
                Convert::from_ours(ballot.last_entry),
                ballot.is_granted,
            )),
            _ => Err(unreachable(unfitting_reply()).into()),
        }
    }

    async fn send_checkpoint(&mut self, vote: Vote, path: &Path) -> Result<Vote> {
        // The receiver may have parts from an earlier try on the old stream.
        self.link = None;
        let path = path.to_owned();
        let file = Arc::new(daemon::unblock(move || Ok(File::open(path)?)).await?);
        loop {
            let file = file.clone();
            let part = daemon::unblock(move || {
                let mut part = Vec::new();
                file.take(PART_SIZE).read_to_end(&mut part)?;
                Ok(part)
            })
            .await?;
            if part.is_empty() {
                break;
            }
            self.ask(Request::CheckpointPart(part), TRANSFER_LIMIT)
                .await?;
        }
        match self
            .ask(Request::Install(vote.into_ours()), INSTALL_LIMIT)
            .await?
        {
            Some(Reply::Vote(vote)) => Ok(Vote::from_ours(vote)),
            _ => Err(unfitting_reply()),
        }
    }
}

fn unfitting_reply() -> Error {
    error!(Other, "a master's reply does not fit the request")
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Checkpoint;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let limit = if request.entries.is_empty() {
            HEARTBEAT_LIMIT
        } else {
            TRANSFER_LIMIT
        };
        let append = Append {
            vote: request.vote.into_ours(),
            previous: request.prev_log_id.into_ours(),
            entries: request.entries.into_iter().map(entry_into_ours).collect(),
            committed: request.leader_commit.into_ours(),
        };
        match self
            .ask(Request::Append(append), limit)
            .await
            .map_err(unreachable)?
        {
            Some(Reply::Appended(appended)) => Ok(Ok(Convert::from_ours(appended.last_entry))),
            Some(Reply::Conflict(id)) => Ok(Err(AppendError::Conflict {
                log_id: Convert::from_ours(id),
                hint: None,
            })),
            Some(Reply::Vote(vote)) => Ok(Err(AppendError::HigherVote(Vote::from_ours(vote)))),
            Some(Reply::Ballot(_)) | None => Err(unreachable(unfitting_reply()).into()),
        }
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, Request::PreVote).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, Request::Vote).await
    }

    /// Raft only logs a refusal, so none is passed back.
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let handover = Handover {
            vote: request.from_leader().into_ours(),
            successor: *request.to_node_id(),
            last_entry: request.last_log_id().copied().into_ours(),
        };
        self.ask(Request::Handover(handover), VOTE_LIMIT)
            .await
            .map_err(unreachable)?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Checkpoint::Stored(path) = snapshot.snapshot else {
            unreachable!("a checkpoint is installed before it is sent on");
        };
        let outcome = tokio::select! {
            closed = cancel => return Err(closed.into()),
            outcome = self.send_checkpoint(vote, &path) => outcome,
        };
        if let Err(error) = &outcome
            && error.kind() == ErrorKind::Damaged
        {
            *self.peers.damaged_checkpoint.lock() = Some(path);
        }
        Ok(SnapshotResponse::new(outcome.map_err(unreachable)?))
    }
}
