//! Promoting the core when this master is elected, running its rounds, and deposing it again.
//!
//! 1. An empty batch is committed. It follows all earlier entries, so the core then has them all.
//! 2. The core is promoted, and each of its rounds is taken to a majority.
//! 3. That ends when another leader is heard of, when no majority has answered for a while, or when an
//!    operator asks for a handover. The core is deposed, and calls that were waiting fail. Their edits
//!    may still be committed, and the retry cache then knows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::WriteOption;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{Instant, RaftMetrics, ReadPolicy, ServerState};
use sengi_base::{Error, Result, fail};
use sengi_proto::MasterId;
use sengi_proto::log::Batch;

use super::types::{Edits, Types};
use super::{Active, Consensus, POLL};
use crate::core::{Core, not_active};

/// Well over an election's time, so that a slow disk alone does not depose a leader.
const MAJORITY_LIMIT: Duration = Duration::from_secs(3);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// How long to wait for the next term after a handover. If the successor does not stand, Raft has this
/// master stand again.
const HANDOVER_LIMIT: Duration = Duration::from_secs(2);

impl Consensus {
    /// Returns only if Raft has stopped.
    pub async fn lead_when_elected(self: Arc<Self>) -> Result<()> {
        if self.inspect(|metrics| self.is_only_voter(metrics)) {
            self.raft
                .trigger()
                .elect(false)
                .await
                .map_err(Error::other)?;
        }
        loop {
            let is_leader = |metrics: &RaftMetrics<Types>| metrics.state == ServerState::Leader;
            let term = self
                .watch(|metrics| is_leader(metrics).then_some(metrics.current_term))
                .await?;
            let reason = tokio::select! {
                reason = self.lead(term) => reason?,
                reason = self.wait_for_loss(term) => reason?,
            };
            let was_active = self.core.step(|core| {
                let was_active = core.is_active();
                core.depose();
                was_active
            });
            if was_active {
                tracing::warn!(term, "standing by: {reason}");
            }
            if let Some(successor) = self.successor.send_replace(None) {
                self.hand_over(term, successor).await?;
            }
        }
    }

    fn is_only_voter(&self, metrics: &RaftMetrics<Types>) -> bool {
        metrics.membership_config.voter_ids().eq([self.id])
    }

    /// Waits until Raft's state gives a value.
    pub(super) async fn watch<T>(
        &self,
        value_of: impl Fn(&RaftMetrics<Types>) -> Option<T>,
    ) -> Result<T> {
        let mut role = self.raft.server_metrics();
        loop {
            if let Err(fatal) = self.inspect(|metrics| metrics.running_state.clone()) {
                fail!(Other, "the replicated log has stopped: {fatal}");
            }
            if let Some(value) = self.inspect(&value_of) {
                return Ok(value);
            }
            if let Ok(Err(_)) = tokio::time::timeout(WATCH_INTERVAL, role.changed()).await {
                let cause = self.inspect(|metrics| metrics.running_state.clone().err());
                fail!(Other, "the replicated log has stopped: {cause:?}");
            }
        }
    }

    /// Returns why this master no longer leads.
    async fn wait_for_loss(&self, term: u64) -> Result<&'static str> {
        let started = std::time::Instant::now();
        self.watch(|metrics| {
            if metrics.state != ServerState::Leader || metrics.current_term != term {
                return Some("another master has been elected, or is standing");
            }
            let silence = metrics
                .last_quorum_acked
                .map_or(Duration::MAX, |time| time.elapsed());
            if silence.min(started.elapsed()) > MAJORITY_LIMIT && !self.is_only_voter(metrics) {
                return Some("no majority of the masters answers");
            }
            None
        })
        .await
    }

    /// Returns why it has ended.
    async fn lead(&self, term: u64) -> Result<&'static str> {
        self.commit(term, Batch::default()).await?;
        let promote = |core: &mut Core| core.promote(term).then(|| core.generation());
        let Some(generation) = self.core.step(promote) else {
            return Ok("a later term has begun");
        };
        tracing::info!(term, "this NameNode is active");
        tokio::select! {
            outcome = self.run_rounds(term, generation) => outcome?,
            Err(error) = self.attend_to_others() => return Err(error),
        }
        Ok("a later term has begun")
    }

    async fn run_rounds(&self, term: u64, generation: u64) -> Result<()> {
        while let Some((round, batch)) = self.core.next_round().await {
            if batch.count > 0 {
                self.commit(term, batch).await?;
            } else {
                self.confirm(term).await;
            }
            self.core.finish_round(round, generation);
        }
        Ok(())
    }

    /// Returns once the batch is committed, even by a later leader, and never if it is dropped. Raft
    /// turns a batch away, without appending it, while no majority has answered lately. One that it has
    /// appended fails only when the term is over.
    async fn commit(&self, term: u64, batch: Batch) -> Result<()> {
        loop {
            // Without this, a master that was deposed and elected again would add edits of a lost state.
            let condition = WriteOption::expect_leader(CommittedLeaderIdOf::<Types>::new(term));
            let writing = self
                .raft
                .client_write_many([Edits(batch.clone())], condition)
                .await;
            if let Some(outcome) = writing.map_err(Error::other)?.next().await
                && outcome.map_err(Error::other)?.is_ok()
            {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Returns once a majority has said that this term is still the latest, and never if it is not.
    async fn confirm(&self, term: u64) {
        loop {
            let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
            if confirmed.is_ok_and(|it| it.read_log_id().committed_leader_id().term == term) {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// What a leader does beside its rounds.
    async fn attend_to_others(&self) -> Result<Infallible> {
        self.tidy_membership().await;
        let mut successor = self.successor.subscribe();
        successor
            .wait_for(Option::is_some)
            .await
            .map_err(Error::other)?;
        self.core.begin_handover();
        std::future::pending().await
    }

    async fn hand_over(&self, term: u64, successor: MasterId) -> Result<()> {
        if self.term() != term {
            return Ok(());
        }
        tracing::info!(term, "standing by: handing over to another master");
        self.raft
            .trigger()
            .transfer_leader(successor)
            .await
            .map_err(Error::other)?;
        let succession = self.watch(|metrics| (metrics.current_term != term).then_some(()));
        tokio::time::timeout(HANDOVER_LIMIT, succession)
            .await
            .unwrap_or(Ok(()))
    }

    /// Has another voter take over, and returns the address of whichever is active afterwards.
    pub(super) async fn transfer_to(&self, successor: MasterId) -> Result<String> {
        if !self.core.standing().is_active {
            return Err(not_active());
        }
        self.successor.send_replace(Some(successor));
        self.core.wait_until(|standing| !standing.is_active).await;
        match self.find_active(2 * HANDOVER_LIMIT).await? {
            Active::At(address) => Ok(address),
            Active::Here => fail!(Unavailable, "no other master has taken over"),
        }
    }
}
