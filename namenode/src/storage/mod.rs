//! The NameNode's folder: `checkpoint-N` holds the namespace after edit N, and `journal-N` the edits from N on.

pub mod checkpoint;
mod journal;
pub mod segment;

use std::fs;
use std::path::{Path, PathBuf};

pub use journal::Journal;
use segment::{SegmentWriter, Tail};
use sengi_base::{Context, ErrorKind, Result, clock, durable, fail};

use crate::namespace::{Namespace, Ownership};

const CHECKPOINT: &str = "checkpoint";
const JOURNAL: &str = "journal";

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
            numbers.extend(name.to_str().and_then(|name| {
                name.strip_prefix(kind)?
                    .strip_prefix('-')?
                    .parse::<u64>()
                    .ok()
            }));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Loads the namespace, or starts one in an empty folder. Also returns the edit of the checkpoint used.
    pub fn open(&self, root: &Ownership) -> Result<(Namespace, SegmentWriter, u64)> {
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
                &Namespace::new(cluster_id, root, clock::wall_ms())?,
            )?;
        }
        let (namespace, tail, checkpointed) = self.load(u64::MAX)?;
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
                    self.start_segment(namespace.header().edit + 1)?
                } else {
                    resumed
                }
            }
            None => self.start_segment(namespace.header().edit + 1)?,
        };
        // A kill may have left the newest file's name only in the kernel's cache.
        durable::sync_folder(&self.0)?;
        Ok((namespace, writer, checkpointed))
    }

    fn start_segment(&self, first_edit: u64) -> Result<SegmentWriter> {
        SegmentWriter::create(self.path(JOURNAL, first_edit))
    }

    fn load(&self, up_to: u64) -> Result<(Namespace, Option<Tail>, u64)> {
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
            Ok(namespace) => return self.replay(namespace, up_to),
            Err(error) => error,
        };
        // The checkpoint before it and the journal since then hold the same.
        let older = checkpoints
            .pop()
            .filter(|_| error.kind() == ErrorKind::Damaged);
        let rebuilt =
            older.map(|edit| self.replay(checkpoint::read(&self.checkpoint_path(edit))?, up_to));
        match rebuilt {
            Some(Ok(loaded)) if loaded.0.header().edit >= newest => {
                tracing::warn!("{error}; using the checkpoint before it");
                Ok(loaded)
            }
            _ => Err(error),
        }
    }

    fn replay(
        &self,
        mut namespace: Namespace,
        up_to: u64,
    ) -> Result<(Namespace, Option<Tail>, u64)> {
        let (checkpointed, mut tail) = (namespace.header().edit, None::<Tail>);
        for first in self
            .list(JOURNAL)?
            .into_iter()
            .filter(|&first| first > checkpointed && first <= up_to)
        {
            let expected = namespace.header().edit + 1;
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
            tail = Some(segment::replay(&self.path(JOURNAL, first), &mut namespace)?);
        }
        Ok((namespace, tail, checkpointed))
    }

    /// Writes the checkpoint for an edit at which a segment ends, and deletes what two checkpoints make needless.
    pub fn build_checkpoint(&self, edit: u64) -> Result<()> {
        let (namespace, _, base) = self.load(edit)?;
        if namespace.header().edit != edit {
            fail!(
                Damaged,
                "the journal in {} ends at edit {}, not {edit}",
                self.0.display(),
                namespace.header().edit
            );
        }
        if base == edit {
            return Ok(());
        }
        checkpoint::write(&self.checkpoint_path(edit), &namespace)?;
        let old_checkpoints = self
            .list(CHECKPOINT)?
            .into_iter()
            .filter(|&it| it != base && it < edit);
        let old_segments = self
            .list(JOURNAL)?
            .into_iter()
            .filter(|&first| first <= base);
        let mut needless = old_checkpoints
            .map(|it| self.checkpoint_path(it))
            .chain(old_segments.map(|it| self.path(JOURNAL, it)));
        needless.try_for_each(|path| fs::remove_file(&path).context(path.display()))
    }

    /// Makes a backup the current namespace. What was there moves to a subfolder, which is returned.
    pub fn restore(&self, backup: &Path) -> Result<Option<PathBuf>> {
        let mut namespace = checkpoint::read(backup)?;
        let (checkpoints, segments) = (self.list(CHECKPOINT)?, self.list(JOURNAL)?);
        // DataNodes have seen later edits than the backup's, and must not take this NameNode to be behind.
        let highest = checkpoints
            .iter()
            .chain(&segments)
            .max()
            .map_or(0, |edit| edit + 1);
        namespace.resume_at(crate::core::serial_at(clock::wall_ms()).max(highest));
        checkpoint::write(&self.checkpoint_path(namespace.header().edit), &namespace)?;
        if highest == 0 {
            return Ok(None);
        }
        let aside = Folder(self.0.join(format!("replaced-{}", clock::wall_ms())));
        durable::create_folder(&aside.0)?;
        for (kind, numbers) in [(CHECKPOINT, checkpoints), (JOURNAL, segments)] {
            numbers
                .into_iter()
                .try_for_each(|edit| fs::rename(self.path(kind, edit), aside.path(kind, edit)))?;
        }
        durable::sync_folder(&aside.0)?;
        durable::sync_folder(&self.0)?;
        Ok(Some(aside.0))
    }
}
