//! Has a child process build checkpoints, so that clients never wait for one, and cuts the log behind
//! them. Each master does this for itself.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use sengi_base::{Error, Result, fail};
use sengi_proto::log::Position;
use sengi_server::daemon;
use tokio::sync::Mutex;

use super::Consensus;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(10);
const LEAST_INTERVAL: u64 = 1_000_000;

/// Makes the command for a process that calls [`crate::build_checkpoint`] with the given segment.
pub type CheckpointCommand = Box<dyn Fn(u64) -> Command + Send + Sync>;

pub struct Checkpointer {
    command: CheckpointCommand,
    /// How many edits lie between checkpoints, if the operator has said.
    interval: Option<u64>,
    /// Held while a child runs.
    turn: Mutex<()>,
}

impl Checkpointer {
    pub fn new(command: CheckpointCommand, interval: Option<u64>) -> Self {
        Self {
            command,
            interval,
            turn: Mutex::default(),
        }
    }

    /// A checkpoint's work grows with the namespace. At a fixed interval, so would each edit's share.
    fn interval_for(&self, inodes: usize) -> u64 {
        self.interval.unwrap_or(LEAST_INTERVAL.max(inodes as u64))
    }
}

impl Consensus {
    /// A failure, such as a full disk, costs only a longer replay: the journal is kept until a later
    /// try works.
    pub async fn checkpoint_for_ever(self: &Arc<Self>) -> Result<()> {
        let mut last_try = 0;
        let mut last_replaced = None;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Some(checkpoint) = self.storage.checkpoint() else {
                continue;
            };
            // Until there is another, no master can join. It is built from the spare.
            if let Some(path) = self.peers.damaged_checkpoint()
                && last_replaced.as_ref() != Some(&path)
            {
                tracing::error!("{} is damaged; writing another", path.display());
                match self.checkpoint_now().await {
                    Ok(_) => last_replaced = Some(path),
                    Err(_) => tokio::time::sleep(REPLACEMENT_PAUSE).await,
                }
                continue;
            }
            let (edit, inodes) = self.core.step(|core| {
                let inodes = core.state().map_or(0, |state| state.tree().len());
                (core.position().last_edit, inodes)
            });
            let interval = self.checkpointer.interval_for(inodes);
            if edit.saturating_sub(checkpoint.last_edit.max(last_try)) >= interval {
                last_try = edit;
                let _ = self.checkpoint_now().await;
            }
        }
    }

    /// Returns the last entry of a checkpoint that holds all that has been applied so far.
    pub async fn checkpoint_now(self: &Arc<Self>) -> Result<u64> {
        let this = self.clone();
        // It goes on if its caller hangs up, or the next child would meet this one.
        let building = tokio::spawn(async move {
            let _turn = this.checkpointer.turn.lock().await;
            let outcome = this.build_checkpoint().await;
            match &outcome {
                Ok(position) => tracing::info!(edit = position.last_edit, "wrote a checkpoint"),
                Err(error) => tracing::error!("cannot write a checkpoint: {error}"),
            }
            outcome
        });
        let position = building.await.map_err(Error::other)??;
        Ok(position.last_entry.index)
    }

    async fn build_checkpoint(&self) -> Result<Position> {
        let previous = self.storage.checkpoint();
        let segment = self.storage.seal().await?;
        let mut child = tokio::process::Command::from((self.checkpointer.command)(segment));
        let output = child.stdin(Stdio::null()).output().await?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            fail!(Other, "{} ({})", complaint.trim(), output.status);
        }
        let folder = self.storage.folder().clone();
        let position = daemon::unblock(move || folder.newest_checkpoint()).await?;
        self.storage.note_checkpoint(position.clone());
        self.raft.trigger().snapshot().await.map_err(Error::other)?;

        // The one before stays as a spare, and the entries since then for masters that are behind.
        // If that one is damaged, the spare that it had stays.
        if let Some(previous) = previous
            && previous != position
            && self.peers.damaged_checkpoint()
                != Some(self.checkpoint_path(previous.last_entry.index))
        {
            let purging = self
                .raft
                .trigger()
                .purge_log(previous.last_entry.index)
                .await;
            purging.map_err(Error::other)?;
            self.storage.remove_purged_files();
        }
        Ok(position)
    }

    pub fn checkpoint_path(&self, index: u64) -> PathBuf {
        self.storage.folder().checkpoint_path(index)
    }
}
