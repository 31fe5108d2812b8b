//! A NameNode's own folder, in which the log is `current`.
//!
//! A new log is built as `next`, with its identity last, and then takes the place of `current`. A
//! start that finds a whole `next` finishes that, so a kill at any point leaves one log or the other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sengi_base::{Context, Result, clock, fail};
use sengi_proto::MasterId;
use sengi_proto::log::Position;
use sengi_server::disk::Disk;

use super::entry::Committed;
use super::folder::Folder;
use super::version_1::OldFolder;
use super::{checkpoint, files};
use crate::state::{State, serial_at};

const CURRENT: &str = "current";
const NEXT: &str = "next";

pub struct Home<D> {
    disk: Arc<D>,
    path: PathBuf,
}

impl<D: Disk> Home<D> {
    pub fn new(disk: D, path: &Path) -> Self {
        Self {
            disk: Arc::new(disk),
            path: path.to_owned(),
        }
    }

    pub fn current(&self) -> Folder<D> {
        Folder::new(self.disk.clone(), self.path.join(CURRENT))
    }

    fn next(&self) -> Folder<D> {
        Folder::new(self.disk.clone(), self.path.join(NEXT))
    }

    fn old(&self) -> OldFolder<'_, D> {
        OldFolder::new(&self.disk, &self.path)
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self
            .disk
            .list(&self.path)?
            .iter()
            .any(|found| found == name))
    }

    /// Whether it holds a namespace of any format version.
    pub fn has_namespace(&self) -> Result<bool> {
        Ok(self.current().has_checkpoint()?
            || self.next().is_formatted()?
            || self.old().exists()?)
    }

    /// Finishes what a kill has interrupted, and migrates a folder of an earlier format. Returns
    /// whether there is a log afterwards.
    pub fn prepare(&self, address: &str) -> Result<bool> {
        files::remove_unfinished(&*self.disk, &self.path)?;
        if self.next().is_formatted()? {
            self.switch_to_next()?;
        }
        if !self.has(CURRENT)? && self.old().exists()? {
            let state = self.old().load()?;
            tracing::info!("migrating {} to the replicated log", self.path.display());
            self.found(state, address)?;
        }
        let has_log = self.has(CURRENT)?;
        if has_log {
            self.old().remove()?;
        }
        Ok(has_log)
    }

    /// Starts a log of which this is the only master. Returns where an earlier log went.
    pub fn found(&self, state: State, address: &str) -> Result<Option<PathBuf>> {
        let id = MasterId(fastrand::u64(..));
        self.replace_log(id, Some(&Committed::found(state, id, address)))
    }

    /// Starts an empty log, for a master that is to join others. Returns where an earlier log went.
    pub fn start_empty(&self) -> Result<Option<PathBuf>> {
        self.replace_log(MasterId(fastrand::u64(..)), None)
    }

    fn replace_log(&self, id: MasterId, first: Option<&Committed>) -> Result<Option<PathBuf>> {
        self.old().shut_out_old_releases()?;
        let next = self.path.join(NEXT);
        self.disk.remove_folder(&next).context(next.display())?;
        self.disk.create_folder(&next).context(next.display())?;
        self.disk.sync_folder(&self.path)?;
        self.next().format(id, first)?;
        self.switch_to_next()
    }

    fn switch_to_next(&self) -> Result<Option<PathBuf>> {
        let aside = self.set_log_aside()?;
        files::publish(&*self.disk, &self.path.join(NEXT), &self.path.join(CURRENT))?;
        Ok(aside)
    }

    fn set_log_aside(&self) -> Result<Option<PathBuf>> {
        if !self.has(CURRENT)? {
            return Ok(None);
        }
        let aside = self.new_aside();
        files::publish(&*self.disk, &self.path.join(CURRENT), &aside)?;
        Ok(Some(aside))
    }

    fn new_aside(&self) -> PathBuf {
        self.path.join(format!("replaced-{}", clock::wall_ms()))
    }

    /// Makes a backup the namespace. Returns where the files that were there went.
    pub fn restore(&self, backup: &Path) -> Result<Option<PathBuf>> {
        let state = files::read_with(&*self.disk, backup, checkpoint::read_from)?.state;
        // The folder may well be damaged.
        let known_edit = self
            .current()
            .newest_checkpoint()
            .map_or(0, |it| it.last_edit);
        let old_edit = self.old().highest_number()?;
        let mut old_files = None;
        if !self.has(CURRENT)? && self.old().exists()? {
            let aside = self.new_aside();
            self.old().copy_to(&aside)?;
            old_files = Some(aside);
        }
        let replaced = self.go_on_from(state, known_edit.max(old_edit))?;
        Ok(replaced.or(old_files))
    }

    /// How far the log goes, with the entries that may not be committed.
    pub fn end_of_log(&self) -> Result<Option<Position>> {
        let everything = self.current().read_everything()?;
        Ok(everything.map(|committed| committed.position))
    }

    /// Makes this master the only one, with all that its log holds. Returns where the old log went.
    pub fn recover(&self) -> Result<Option<PathBuf>> {
        self.prepare("")?;
        let Some(everything) = self.current().read_everything()? else {
            fail!(NotFound, "{} holds no namespace", self.path.display());
        };
        self.go_on_from(everything.state, 0)
    }

    /// DataNodes may have seen later edits than the state's, and must not take this NameNode to be
    /// behind. The address is put right at its start.
    fn go_on_from(&self, mut state: State, known_edit: u64) -> Result<Option<PathBuf>> {
        state.resume_at(serial_at(clock::wall_ms()).max(known_edit + 1));
        self.found(state, "")
    }

    /// Writes the namespace in format version 1. Returns how many unfinished jobs it had.
    pub fn roll_back(&self) -> Result<usize> {
        if !self.has(CURRENT)? && !self.next().is_formatted()? {
            // The folder was never migrated, or a kill has interrupted that or a rollback.
            return self.old().admit_old_releases().map(|()| 0);
        }
        self.prepare("")?;
        let Some(Committed { state, .. }) = self.current().read_everything()? else {
            fail!(NotFound, "{} holds no namespace", self.path.display());
        };
        if state.level() > 0 {
            fail!(
                InvalidInput,
                "the upgrade of {} has been finalized, and cannot be rolled back",
                self.path.display()
            );
        }
        let jobs = state.live_jobs().jobs.len();
        self.old().write(state)?;
        self.set_log_aside()?;
        self.old().admit_old_releases()?;
        Ok(jobs)
    }
}
