//! Group commit: edits gather while one batch is being synced, and go out together as the next.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sengi_base::{Error, Result, durable, stored};
use sengi_server::daemon;
use tokio::sync::watch;

use super::folder::Folder;
use super::segment::SegmentWriter;
use crate::state::Edit;

const ROLL_RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    last_edit: u64,
    wants_seal: bool,
}

pub struct Journal {
    pending: Mutex<Pending>,
    has_work: Condvar,
    durable: watch::Sender<u64>,
    /// The last edit of the newest segment that is finished, and so ready for a checkpoint.
    sealed: watch::Sender<u64>,
}

impl Journal {
    /// Starts the thread that writes. It begins a new segment after `segment_edits` edits since
    /// `checkpointed`.
    pub fn start(
        folder: Folder,
        writer: SegmentWriter,
        last_edit: u64,
        checkpointed: u64,
        segment_edits: u64,
    ) -> Arc<Self> {
        let journal = Arc::new(Self {
            pending: Mutex::new(Pending {
                last_edit,
                ..Pending::default()
            }),
            has_work: Condvar::new(),
            durable: watch::Sender::new(last_edit),
            sealed: watch::Sender::new(checkpointed),
        });
        let shared = journal.clone();
        std::thread::spawn(move || {
            // After a failed write or sync nobody knows what the disk holds. A restart finds out.
            let Err(error) = shared.write_for_ever(&folder, writer, segment_edits);
            daemon::abort(&error)
        });
        journal
    }

    /// Queues edits, which reach the disk all together or not at all.
    pub fn append(&self, edits: impl ExactSizeIterator<Item = Edit>) {
        if edits.len() > 0 {
            let mut pending = self.pending.lock();
            pending.last_edit += edits.len() as u64;
            for edit in edits {
                stored::encode_into(&mut pending.bytes, &edit);
            }
            self.has_work.notify_one();
        }
    }

    /// Ends the current segment after the edits queued so far, and returns the last of those.
    pub fn seal(&self) -> u64 {
        let mut pending = self.pending.lock();
        pending.wants_seal = true;
        self.has_work.notify_one();
        pending.last_edit
    }

    pub fn watch_sealed(&self) -> watch::Receiver<u64> {
        self.sealed.subscribe()
    }

    pub async fn wait_until_durable(&self, edit: u64) -> Result<()> {
        if *self.durable.borrow() < edit {
            self.durable
                .subscribe()
                .wait_for(|&durable| durable >= edit)
                .await
                .map_err(Error::other)?;
        }
        Ok(())
    }

    fn write_for_ever(
        &self,
        folder: &Folder,
        mut writer: SegmentWriter,
        segment_edits: u64,
    ) -> Result<Infallible> {
        let mut batch = Vec::new();
        let mut written = *self.durable.borrow();
        loop {
            let mut pending = self.pending.lock();
            self.has_work.wait_while(&mut pending, |pending| {
                pending.bytes.is_empty() && !pending.wants_seal
            });
            batch.clear();
            std::mem::swap(&mut batch, &mut pending.bytes);
            let last_edit = pending.last_edit;
            let wants_seal = std::mem::take(&mut pending.wants_seal);
            // The next batch gathers while this one is written.
            drop(pending);

            if !batch.is_empty() {
                writer.append(written + 1, &batch)?;
                written = last_edit;
                self.durable.send_replace(written);
            }
            if wants_seal || written - *self.sealed.borrow() >= segment_edits {
                if !writer.is_empty() {
                    writer = roll(folder, written + 1)?;
                }
                self.sealed.send_replace(written);
            }
        }
    }
}

/// Starts the next segment. A lack of descriptors says nothing against the disk, so it is waited
/// out. Edits wait too, since the new segment's file may be there already, and then no more may go
/// to the old one.
fn roll(folder: &Folder, first_edit: u64) -> Result<SegmentWriter> {
    let mut has_warned = false;
    loop {
        match folder.start_segment(first_edit) {
            Err(error) if durable::is_lack_of_descriptors(&error) => {
                if !has_warned {
                    tracing::warn!("the journal is waiting for a descriptor: {error}");
                    has_warned = true;
                }
                std::thread::sleep(ROLL_RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
