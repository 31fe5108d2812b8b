//! The folder of sengi 0.1.0: reading it for a migration, and writing it for a rollback.
//!
//! There, `checkpoint-N` holds the state after edit N and `journal-N` the edits from N on, and both lie
//! in the NameNode's folder itself. That release would take a folder without them for a new one. So
//! a checkpoint that it cannot read is left there, under the highest number, and it refuses to start.

use std::io::Write;
use std::path::{Path, PathBuf};

use sengi_base::stored::Format;
use sengi_base::{Context, ErrorKind, Result, clock, fail};
use sengi_proto::STAGING_ROOT;
use sengi_server::disk::Disk;

use super::entry::for_each_edit;
use super::folder::{CHECKPOINT, JOURNAL};
use super::{checkpoint, files, segment};
use crate::state::{Edit, ROOT, State};

const GUARD: u64 = u64::MAX;

pub struct OldFolder<'a, D> {
    disk: &'a D,
    path: &'a Path,
}

impl<'a, D: Disk> OldFolder<'a, D> {
    pub fn new(disk: &'a D, path: &'a Path) -> Self {
        Self { disk, path }
    }

    fn file(&self, kind: &str, edit: u64) -> PathBuf {
        self.path.join(files::numbered(kind, edit))
    }

    fn list(&self, kind: &str) -> Result<Vec<u64>> {
        let mut numbers = files::list_numbered(self.disk, self.path, kind)?;
        numbers.retain(|&number| number != GUARD);
        Ok(numbers)
    }

    fn files(&self) -> Result<Vec<(&'static str, u64)>> {
        let mut found = Vec::new();
        for kind in [JOURNAL, CHECKPOINT] {
            found.extend(self.list(kind)?.into_iter().map(|edit| (kind, edit)));
        }
        Ok(found)
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(!self.files()?.is_empty())
    }

    pub fn highest_number(&self) -> Result<u64> {
        Ok(self
            .files()?
            .into_iter()
            .map(|(_, edit)| edit)
            .max()
            .unwrap_or(0))
    }

    pub fn shut_out_old_releases(&self) -> Result<()> {
        let guard = checkpoint::FORMAT.wrap(&[]);
        files::replace(self.disk, &self.file(CHECKPOINT, GUARD), |file| {
            Ok(file.write_all(&guard)?)
        })
    }

    pub fn admit_old_releases(&self) -> Result<()> {
        if !self.exists()? {
            fail!(NotFound, "{} holds no namespace", self.path.display());
        }
        if files::list_numbered(self.disk, self.path, CHECKPOINT)?.contains(&GUARD) {
            self.disk.remove_file(&self.file(CHECKPOINT, GUARD))?;
        }
        Ok(self.disk.sync_folder(self.path)?)
    }

    /// A name that came back after a power cut could be taken for part of a rollback, so this syncs.
    pub fn remove(&self) -> Result<()> {
        let found = self.files()?;
        for &(kind, edit) in &found {
            let path = self.file(kind, edit);
            self.disk.remove_file(&path).context(path.display())?;
        }
        if !found.is_empty() {
            self.disk.sync_folder(self.path)?;
        }
        Ok(())
    }

    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        self.disk.create_folder(folder).context(folder.display())?;
        for (kind, edit) in self.files()? {
            files::replace(
                self.disk,
                &folder.join(files::numbered(kind, edit)),
                |copy| {
                    files::read_with(self.disk, &self.file(kind, edit), |mut original, _| {
                        std::io::copy(&mut original, copy)?;
                        Ok(())
                    })
                },
            )?;
        }
        Ok(self.disk.sync_folder(self.path)?)
    }

    pub fn load(&self) -> Result<State> {
        let mut checkpoints = self.list(CHECKPOINT)?;
        let Some(newest) = checkpoints.pop() else {
            fail!(
                Damaged,
                "{} has a journal and no checkpoint; use `sengi admin restore`",
                self.path.display()
            );
        };
        let error = match self.read_checkpoint(newest) {
            Ok(state) => return self.replay(state),
            Err(error) => error,
        };
        // The checkpoint before it and the journal since then hold the same.
        if error.kind() == ErrorKind::Damaged
            && let Some(older) = checkpoints.pop()
            && let Ok(state) = self
                .read_checkpoint(older)
                .and_then(|state| self.replay(state))
            && state.header().edit >= newest
        {
            tracing::warn!("{error}; using the checkpoint before it");
            return Ok(state);
        }
        Err(error)
    }

    fn read_checkpoint(&self, edit: u64) -> Result<State> {
        Ok(files::read_with(
            self.disk,
            &self.file(CHECKPOINT, edit),
            checkpoint::read_from,
        )?
        .state)
    }

    fn replay(&self, mut state: State) -> Result<State> {
        let mut segments = self.list(JOURNAL)?;
        segments.retain(|&first| first > state.header().edit);
        let mut place = self
            .file(JOURNAL, state.header().edit + 1)
            .display()
            .to_string();
        for first in segments {
            let expected = state.header().edit + 1;
            if first != expected {
                fail!(Damaged, "{place}: edit {expected} is damaged or missing");
            }
            let path = self.file(JOURNAL, first);
            let bytes = files::read_start(self.disk, &path, u64::MAX)?;
            let tail = segment::read(&bytes, |record, _| apply(&record, &mut state))
                .context(path.display())?;
            place = format!("{}, offset {}", path.display(), tail.offset);
            if tail.is_torn {
                tracing::warn!("{place}: dropping an unfinished record");
            }
        }
        Ok(state)
    }

    pub fn write(&self, mut state: State) -> Result<()> {
        // Version 1 deletes a subtree in one edit.
        while state.tree().detached().next().is_some() {
            state.apply(&Edit::Reclaim { budget: u32::MAX })?;
        }
        set_revoked_jobs_aside(&mut state)?;
        let format = Format {
            version: 1,
            ..checkpoint::FORMAT
        };
        files::replace(
            self.disk,
            &self.file(CHECKPOINT, state.header().edit),
            |file| {
                file.write_all(&format.header())?;
                checkpoint::write_records(file, state.version_1_records(clock::wall_ms()))
            },
        )
    }
}

fn apply(record: &segment::Record, state: &mut State) -> Result<()> {
    let expected = state.header().edit + 1;
    if record.first != expected {
        fail!(
            Damaged,
            "edit {} stands where edit {expected} should",
            record.first
        );
    }
    for_each_edit(record.body, |edit| state.apply(edit).map(drop))
}

/// In version 1, a job's tokens hold for as long as its staging folder is there.
fn set_revoked_jobs_aside(state: &mut State) -> Result<()> {
    let tree = state.tree();
    let mut names = STAGING_ROOT.split('/').skip(1);
    let Some(parent) = names.try_fold(ROOT, |above, name| tree.child(above, name)) else {
        return Ok(());
    };
    let mut edits = Vec::new();
    for (job, record) in &state.live_jobs().jobs {
        if record.is_revoked
            && let Some(inode) = tree.child(parent, &job.to_string())
        {
            edits.push(Edit::Rename {
                inode,
                parent,
                name: format!("{job}.revoked-{:x}", fastrand::u64(..)).into(),
                time_ms: clock::wall_ms(),
            });
        }
    }
    for edit in &edits {
        state.apply(edit)?;
    }
    Ok(())
}
