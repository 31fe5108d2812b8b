//! Receiving Raft's messages from another master.

use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use sengi_base::{Error, Result, error, fail};
use sengi_net::rpc::Link;
use sengi_proto::log;
use sengi_proto::log::reply::Reply;
use sengi_proto::log::request::Request;
use sengi_proto::log::{Append, Appended, Ballot, Candidacy, Greeting, Handover};
use sengi_server::daemon;
use sengi_server::disk::LocalDisk;

use super::Consensus;
use super::types::{Checkpoint, Convert, Snapshot, Types, Vote, entries_from, meta_from};
use crate::log::folder::Incoming;

impl Consensus {
    pub async fn answer_peer(&self, mut link: Link<log::Request, log::Reply>) -> Result<()> {
        let Some(Request::Greeting(greeting)) = link.receive().await?.request else {
            fail!(InvalidInput, "a master must greet first");
        };
        self.check_greeting(&greeting)?;
        link.send(log::Reply::default()).await?;

        let mut incoming = None;
        loop {
            let reply = match link.receive().await?.request {
                Some(Request::Append(append)) => Some(self.append(append).await?),
                Some(Request::PreVote(candidacy)) => {
                    let response = self.raft.pre_vote(vote_request(candidacy)).await;
                    Some(ballot(response.map_err(Error::other)?))
                }
                Some(Request::Vote(candidacy)) => {
                    let response = self.raft.vote(vote_request(candidacy)).await;
                    Some(ballot(response.map_err(Error::other)?))
                }
                Some(Request::Handover(handover)) => {
                    self.note_handover(handover).await?;
                    None
                }
                Some(Request::CheckpointPart(part)) => {
                    incoming = Some(self.receive_part(incoming.take(), part).await?);
                    None
                }
                Some(Request::Install(vote)) => {
                    let whole = incoming
                        .take()
                        .ok_or_else(|| error!(InvalidInput, "no checkpoint has been sent"))?;
                    Some(self.install(vote, whole).await?)
                }
                Some(Request::Greeting(_)) | None => {
                    fail!(Unsupported, "a master has sent an unknown request")
                }
            };
            link.send(log::Reply { reply }).await?;
        }
    }

    /// A master that has lost its folder has forgotten its votes, and must not be taken for the old one.
    fn check_greeting(&self, greeting: &Greeting) -> Result<()> {
        if greeting.receiver != self.id {
            self.call_for_another.notify_one();
            fail!(NotFound, "its folder has been replaced");
        }
        self.check_superuser(&greeting.superuser)
    }

    /// A failover must not change who the superuser is.
    pub(super) fn check_superuser(&self, theirs: &str) -> Result<()> {
        let ours = self.core.step(|core| core.config().superuser.clone());
        if theirs != ours {
            fail!(
                InvalidInput,
                "all masters must run as one account, and these run as {theirs:?} and {ours:?}"
            );
        }
        Ok(())
    }

    async fn append(&self, append: Append) -> Result<Reply> {
        let mut expected = append
            .previous
            .map_or(Some(0), |previous| previous.index.checked_add(1));
        for entry in &append.entries {
            if Some(entry.id.index) != expected || entry.id.term > append.vote.term {
                fail!(InvalidInput, "entry {} is out of place", entry.id.index);
            }
            expected = entry.id.index.checked_add(1);
        }
        if !append.vote.has_won {
            fail!(InvalidInput, "only a leader sends entries");
        }
        let request = AppendEntriesRequest {
            vote: Vote::from_ours(append.vote),
            prev_log_id: Convert::from_ours(append.previous),
            entries: entries_from(append.entries)?,
            leader_commit: Convert::from_ours(append.committed),
        };
        Ok(
            match self
                .raft
                .append_entries(request)
                .await
                .map_err(Error::other)?
            {
                Ok(last) => Reply::Appended(Appended {
                    last_entry: last.into_ours(),
                }),
                Err(AppendError::Conflict { log_id, .. }) => Reply::Conflict(log_id.into_ours()),
                Err(AppendError::HigherVote(vote)) => Reply::Vote(vote.into_ours()),
            },
        )
    }

    async fn note_handover(&self, handover: Handover) -> Result<()> {
        let vote = Vote::from_ours(handover.vote);
        let request = TransferLeaderRequest::new(
            vote,
            handover.successor,
            Convert::from_ours(handover.last_entry),
        );
        if let Err(refusal) = self
            .raft
            .handle_transfer_leader(request)
            .await
            .map_err(Error::other)?
        {
            tracing::info!("{refusal}");
        }
        Ok(())
    }

    async fn receive_part(
        &self,
        earlier: Option<Incoming<LocalDisk>>,
        part: Vec<u8>,
    ) -> Result<Incoming<LocalDisk>> {
        let folder = self.storage.folder().clone();
        daemon::unblock(move || {
            let mut incoming = match earlier {
                Some(incoming) => incoming,
                None => folder.receive_checkpoint()?,
            };
            incoming.write(&part)?;
            Ok(incoming)
        })
        .await
    }

    /// It is read through first, since Raft stops at a checkpoint that cannot be installed.
    async fn install(&self, vote: log::Vote, mut incoming: Incoming<LocalDisk>) -> Result<Reply> {
        let (committed, incoming) =
            daemon::unblock(move || Ok((incoming.finish()?, incoming))).await?;
        if !vote.has_won || committed.position.last_entry.term > vote.term {
            fail!(InvalidInput, "the checkpoint is not of this leader's log");
        }
        let snapshot = Snapshot {
            meta: meta_from(&committed.position)?,
            snapshot: Checkpoint::Received(incoming, Box::new(committed)),
        };
        let response = self
            .raft
            .install_full_snapshot(Vote::from_ours(vote), snapshot)
            .await;
        Ok(Reply::Vote(
            response.map_err(Error::other)?.vote.into_ours(),
        ))
    }
}

fn vote_request(candidacy: Candidacy) -> VoteRequest<Types> {
    VoteRequest {
        vote: Vote::from_ours(candidacy.vote),
        last_log_id: Convert::from_ours(candidacy.last_entry),
        leadership_transfer_from: Convert::from_ours(candidacy.predecessor),
    }
}

fn ballot(response: VoteResponse<Types>) -> Reply {
    Reply::Ballot(Ballot {
        vote: response.vote.into_ours(),
        is_granted: response.vote_granted,
        last_entry: response.last_log_id.into_ours(),
    })
}
