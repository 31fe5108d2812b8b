//! The log: how the replicated state outlives the process.
//!
//! Edits are numbered from 1. The journal holds them in order, in segments, and a checkpoint holds
//! the whole state after one of them. A start loads the newest checkpoint and replays the rest:
//!
//! ```text
//! checkpoint-0     journal-1     checkpoint-900     journal-901
//! (kept as a spare for the next) (loaded)           (replayed, and then appended to)
//! ```
//!
//! The leader applies an edit in memory first, and the log makes it durable afterwards. That is
//! safe because no reply or order leaves before every edit that its step made *or saw* is durable.
//! So nobody outside ever knows of an edit that a crash can lose.
//!
//! - Edits that gather during one sync go out together as the next batch ([`journal`]).
//! - A batch has checksums, and counts whole or not at all. Only the last can be torn, and it is
//!   dropped. Damage before a sound batch stops the start ([`segment`]).
//! - A failed write or sync ends the process, since nobody then knows what the disk holds.
//! - A child process builds each checkpoint from the one before and the sealed segments, so clients
//!   never wait for it ([`checkpointer`]). Two are kept, with the journal between them.
//!
//! Left out: more than one folder, and journal nodes. The log is as safe as its one disk.

pub mod checkpoint;
mod checkpointer;
mod folder;
mod journal;
pub mod segment;

use std::path::PathBuf;
use std::sync::Arc;

use sengi_base::Result;

pub use self::checkpointer::CheckpointCommand;
use self::checkpointer::Checkpointer;
pub use self::folder::{Folder, Opened};
use self::journal::Journal;
use self::segment::SegmentWriter;
use crate::state::Edit;

/// What the server needs of a log.
pub trait Log: Send + Sync + 'static {
    /// Queues the next edits, which become durable all together or not at all. It does not block.
    fn append(&self, edits: impl ExactSizeIterator<Item = Edit>);

    fn wait_until_durable(&self, edit: u64) -> impl Future<Output = Result<()>> + Send;

    /// Waits for a checkpoint that holds all edits so far, and returns its last edit.
    fn checkpoint_now(&self) -> impl Future<Output = Result<u64>> + Send;

    fn checkpoint_path(&self, edit: u64) -> PathBuf;
}

/// A log in a local folder.
pub struct DiskLog {
    folder: Folder,
    journal: Arc<Journal>,
    checkpointer: Checkpointer,
}

impl DiskLog {
    pub fn start(
        folder: Folder,
        writer: SegmentWriter,
        last_edit: u64,
        checkpointed: u64,
        segment_edits: u64,
    ) -> Self {
        Self {
            journal: Journal::start(
                folder.clone(),
                writer,
                last_edit,
                checkpointed,
                segment_edits,
            ),
            checkpointer: Checkpointer::new(checkpointed),
            folder,
        }
    }

    pub async fn checkpoint_for_ever(&self, command: CheckpointCommand) -> Result<()> {
        self.checkpointer.run(&self.journal, command).await
    }
}

impl Log for DiskLog {
    fn append(&self, edits: impl ExactSizeIterator<Item = Edit>) {
        self.journal.append(edits);
    }

    fn wait_until_durable(&self, edit: u64) -> impl Future<Output = Result<()>> + Send {
        self.journal.wait_until_durable(edit)
    }

    fn checkpoint_now(&self) -> impl Future<Output = Result<u64>> + Send {
        self.checkpointer.checkpoint_now(&self.journal)
    }

    fn checkpoint_path(&self, edit: u64) -> PathBuf {
        self.folder.checkpoint_path(edit)
    }
}
