//! The core as Raft's state machine, and checkpoints as its snapshots.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use sengi_base::{Result, fail};
use sengi_proto::log;
use sengi_server::daemon;

use super::storage::Storage;
use super::types::{Checkpoint, LogId, Snapshot, Types, entry_into_ours, meta_from};
use crate::core::Applied;
use crate::shared_core::SharedCore;

#[derive(Clone)]
pub struct Machine {
    core: Arc<SharedCore>,
    storage: Storage,
}

impl Machine {
    pub fn new(core: Arc<SharedCore>, storage: Storage) -> Self {
        Self { core, storage }
    }

    async fn apply_entry(&self, entry: &log::Entry) -> Result<()> {
        while self.core.step(|core| core.apply(entry))? == Applied::NeedsState {
            tracing::info!(
                "loading the namespace again, without the edits that were not committed"
            );
            let index = self.core.step(|core| core.position().last_entry.index);
            let committed = self.storage.load_state(index).await?;
            self.core.step(|core| core.load(committed));
        }
        self.storage.note_committed(entry.id.index);
        Ok(())
    }

    fn newest_checkpoint(&self) -> Result<Option<Snapshot>> {
        let Some(position) = self.storage.checkpoint() else {
            return Ok(None);
        };
        let path = self
            .storage
            .folder()
            .checkpoint_path(position.last_entry.index);
        Ok(Some(Snapshot {
            meta: meta_from(&position)?,
            snapshot: Checkpoint::Stored(path),
        }))
    }

    async fn install(&self, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint::Received(incoming, committed) = checkpoint else {
            fail!(
                Other,
                "a checkpoint of this master is loaded before Raft starts"
            );
        };
        let position = committed.position.clone();
        let position =
            daemon::unblock(move || incoming.install(&position).map(|()| position)).await?;
        tracing::info!(
            edit = position.last_edit,
            "took the active NameNode's checkpoint"
        );
        self.storage.note_checkpoint(position);
        self.core.step(|core| core.load(*committed));
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        if self.storage.checkpoint().is_none() {
            return Ok(Default::default());
        }
        let meta = meta_from(&self.core.step(|core| core.position().clone()))?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.apply_entry(&entry_into_ours(entry)).await?;
            if let Some(responder) = responder {
                responder.send(());
            }
            // A master that is catching up has a great many.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        checkpoint: Checkpoint,
    ) -> io::Result<()> {
        Ok(self.install(checkpoint).await?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.newest_checkpoint()?)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Checkpoint;

    /// The checkpointer has built it already, since a failure here would stop Raft.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.newest_checkpoint()?
            .ok_or_else(|| io::Error::other("there is no checkpoint"))
    }
}
