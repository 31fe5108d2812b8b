//! The NameNode's folder: `checkpoint-N` holds the namespace after edit N, and `journal-N` the
//! edits from N on.

use std::fs;
use std::path::{Path, PathBuf};

use sengi_base::{Context, ErrorKind, Result, clock, durable, fail};

use super::checkpoint;
use super::segment::{self, SegmentWriter, Tail};
use crate::state::{Ownership, State, serial_at};

const CHECKPOINT: &str = "checkpoint";
const JOURNAL: &str = "journal";

/// A folder that is ready for more edits.
pub struct Opened {
    pub state: State,
    pub writer: SegmentWriter,
    /// The edit of the checkpoint that was used.
    pub checkpointed: u64,
}

struct Loaded {
    state: State,
    /// That of the last segment, if any follows the checkpoint.
    tail: Option<Tail>,
    checkpointed: u64,
}

#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    fn path(&self, kind: &str, edit: u64) -> PathBuf {
        self.0.join(format!("{kind}-{edit:020}"))
    }

    pub fn checkpoint_path(&self, edit: u64) -> PathBuf {
        self.path(CHECKPOINT, edit)
    }

    /// The numbers of the files of one kind, rising.
    fn list(&self, kind: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.0).context(self.0.display())? {
            let name = entry?.file_name();
            if let Some(name) = name.to_str()
                && let Some((prefix, number)) = name.split_once('-')
                && prefix == kind
                && let Ok(number) = number.parse::<u64>()
            {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Loads the namespace, or starts one in an empty folder.
    pub fn open(&self, root: &Ownership) -> Result<Opened> {
        for entry in fs::read_dir(&self.0)?.flatten() {
            if entry
                .path()
                .extension()
                .is_some_and(|suffix| suffix == durable::UNFINISHED_SUFFIX)
            {
                fs::remove_file(entry.path())?;
            }
        }
        if self.list(CHECKPOINT)?.is_empty() && self.list(JOURNAL)?.is_empty() {
            let cluster_id = format!("sengi-{:016x}", fastrand::u64(..));
            checkpoint::write(
                &self.checkpoint_path(0),
                &State::new(cluster_id, root, clock::wall_ms())?,
            )?;
        }
        let Loaded {
            state,
            tail,
            checkpointed,
        } = self.load(u64::MAX)?;
        let writer = match tail {
            Some(tail) => {
                if tail.is_torn {
                    tracing::warn!(
                        "{}, offset {}: dropping an unfinished batch",
                        tail.path.display(),
                        tail.offset
                    );
                }
                let is_outdated = tail.is_outdated;
                let resumed = SegmentWriter::resume(tail)?;
                if is_outdated {
                    self.start_segment(state.header().edit + 1)?
                } else {
                    resumed
                }
            }
            None => self.start_segment(state.header().edit + 1)?,
        };
        // A kill may have left the newest file's name only in the kernel's cache.
        durable::sync_folder(&self.0)?;
        Ok(Opened {
            state,
            writer,
            checkpointed,
        })
    }

    pub(super) fn start_segment(&self, first_edit: u64) -> Result<SegmentWriter> {
        SegmentWriter::create(self.path(JOURNAL, first_edit))
    }

    fn load(&self, up_to: u64) -> Result<Loaded> {
        let mut checkpoints = self.list(CHECKPOINT)?;
        checkpoints.retain(|&edit| edit <= up_to);
        let Some(newest) = checkpoints.pop() else {
            fail!(
                Damaged,
                "{} has a journal and no checkpoint; use `sengi admin restore`",
                self.0.display()
            );
        };
        let error = match checkpoint::read(&self.checkpoint_path(newest)) {
            Ok(state) => return self.replay(state, up_to),
            Err(error) => error,
        };
        // The checkpoint before it and the journal since then hold the same.
        if error.kind() == ErrorKind::Damaged
            && let Some(older) = checkpoints.pop()
            && let Ok(state) = checkpoint::read(&self.checkpoint_path(older))
            && let Ok(loaded) = self.replay(state, up_to)
            && loaded.state.header().edit >= newest
        {
            tracing::warn!("{error}; using the checkpoint before it");
            return Ok(loaded);
        }
        Err(error)
    }

    fn replay(&self, mut state: State, up_to: u64) -> Result<Loaded> {
        let checkpointed = state.header().edit;
        let mut tail: Option<Tail> = None;
        let mut segments = self.list(JOURNAL)?;
        segments.retain(|&first| first > checkpointed && first <= up_to);
        for first in segments {
            let expected = state.header().edit + 1;
            match &tail {
                _ if first == expected => {}
                Some(tail) => fail!(
                    Damaged,
                    "{}, offset {}: edit {expected} is damaged or missing",
                    tail.path.display(),
                    tail.offset
                ),
                None => fail!(
                    Damaged,
                    "{} is missing",
                    self.path(JOURNAL, expected).display()
                ),
            }
            tail = Some(segment::replay(&self.path(JOURNAL, first), &mut state)?);
        }
        Ok(Loaded {
            state,
            tail,
            checkpointed,
        })
    }

    /// Writes the checkpoint for an edit at which a segment ends, and deletes what two checkpoints
    /// make needless.
    pub fn build_checkpoint(&self, edit: u64) -> Result<()> {
        let Loaded {
            state,
            checkpointed: base,
            ..
        } = self.load(edit)?;
        if state.header().edit != edit {
            fail!(
                Damaged,
                "the journal in {} ends at edit {}, not {edit}",
                self.0.display(),
                state.header().edit
            );
        }
        if base == edit {
            return Ok(());
        }
        checkpoint::write(&self.checkpoint_path(edit), &state)?;
        let mut needless = Vec::new();
        for older in self.list(CHECKPOINT)? {
            if older != base && older < edit {
                needless.push(self.checkpoint_path(older));
            }
        }
        for first in self.list(JOURNAL)? {
            if first <= base {
                needless.push(self.path(JOURNAL, first));
            }
        }
        for path in needless {
            fs::remove_file(&path).context(path.display())?;
        }
        Ok(())
    }

    /// Makes a backup the current namespace. What was there moves to a subfolder, which is
    /// returned.
    pub fn restore(&self, backup: &Path) -> Result<Option<PathBuf>> {
        let mut state = checkpoint::read(backup)?;
        let checkpoints = self.list(CHECKPOINT)?;
        let segments = self.list(JOURNAL)?;
        // DataNodes have seen later edits than the backup's, and must not take this NameNode to be
        // behind.
        let highest = checkpoints
            .iter()
            .chain(&segments)
            .max()
            .map_or(0, |edit| edit + 1);
        state.resume_at(serial_at(clock::wall_ms()).max(highest));
        checkpoint::write(&self.checkpoint_path(state.header().edit), &state)?;
        if highest == 0 {
            return Ok(None);
        }
        let aside = Folder(self.0.join(format!("replaced-{}", clock::wall_ms())));
        durable::create_folder(&aside.0)?;
        for (kind, numbers) in [(CHECKPOINT, checkpoints), (JOURNAL, segments)] {
            for edit in numbers {
                fs::rename(self.path(kind, edit), aside.path(kind, edit))?;
            }
        }
        durable::sync_folder(&aside.0)?;
        durable::sync_folder(&self.0)?;
        Ok(Some(aside.0))
    }
}
