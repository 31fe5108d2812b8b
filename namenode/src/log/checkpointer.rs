//! Has a child process build a checkpoint from each sealed segment, so that clients never wait for
//! one.

use std::process::{Command, Stdio};

use sengi_base::{Error, Result, error};
use tokio::sync::watch;

use super::journal::Journal;

/// Makes the command for a process that calls [`crate::build_checkpoint`] with the given edit.
pub type CheckpointCommand = Box<dyn Fn(u64) -> Command>;

pub struct Checkpointer {
    /// The edit of the latest try, and how it went.
    latest: watch::Sender<(u64, Result<()>)>,
}

impl Checkpointer {
    pub fn new(checkpointed: u64) -> Self {
        Self {
            latest: watch::Sender::new((checkpointed, Ok(()))),
        }
    }

    /// A failure, such as a full disk, costs only a longer replay: the journal is kept until a
    /// later try works.
    pub async fn run(&self, journal: &Journal, command: CheckpointCommand) -> Result<()> {
        let mut sealed = journal.watch_sealed();
        loop {
            sealed.changed().await.map_err(Error::other)?;
            let edit = *sealed.borrow_and_update();
            let mut child = tokio::process::Command::from(command(edit));
            let outcome = match child.stdin(Stdio::null()).output().await {
                Ok(output) if output.status.success() => Ok(()),
                Ok(output) => Err(error!(
                    Other,
                    "{} ({})",
                    String::from_utf8_lossy(&output.stderr).trim(),
                    output.status
                )),
                Err(error) => Err(error.into()),
            };
            match &outcome {
                Ok(()) => tracing::info!(edit, "wrote a checkpoint"),
                Err(error) => tracing::error!(edit, "cannot write a checkpoint: {error}"),
            }
            self.latest.send_modify(|latest| *latest = (edit, outcome));
        }
    }

    /// Waits for a checkpoint that holds all edits so far, and returns its last edit.
    pub async fn checkpoint_now(&self, journal: &Journal) -> Result<u64> {
        let mut latest = self.latest.subscribe();
        let wanted = journal.seal();
        loop {
            latest.changed().await.map_err(Error::other)?;
            let (edit, outcome) = latest.borrow_and_update().clone();
            if edit >= wanted {
                return outcome.map(|()| edit);
            }
        }
    }
}
