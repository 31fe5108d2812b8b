//! The JobTracker's side of the staging folders: making them, taking jobs from them, and clearing them out.
//!
//! A folder stands for a job that is not over. Each run of the JobTracker that takes the job up leaves a mark in
//! it. So even without the store it is known which jobs to start again, and attempt numbers never repeat.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_client::FileSystem;
use sengi_client::internal::{Internals, by_inode, join, parent};
use sengi_common::settings::{MAX_REDUCES, UMASK};
use sengi_common::{ErrorKind, Result, Settings, clock, fail, tolerating};
use sengi_mapreduce::internal::{SUCCESS, Staging, TEMPORARY};
use sengi_proto::jobs::{JobSpec, StoredJob};
use sengi_proto::{JobId, STAGING_ROOT};

use crate::core::{Core, Submission};
use crate::store::Store;

const RUN_MARK: &str = "accepted-";
/// How long a client may take between asking for a job id and submitting the job.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

pub struct StagingArea {
    /// As the superuser. It waits out the NameNode for ever, so an error is never just an outage.
    pub fs: FileSystem,
}

impl StagingArea {
    fn as_user(&self, user: &str, umask: &str) -> Result<FileSystem> {
        let mut settings = Settings::default();
        settings.set(UMASK.name, umask)?;
        Ok(self.fs.cluster()?.as_caller(|it| it.as_user(user)).with_settings(&settings).into())
    }

    /// Makes a folder that only the job's user can enter.
    pub fn create(&self, job: JobId, user: &str) -> Result<String> {
        let (path, as_user) = (Staging::of(job).path, self.as_user(user, "077")?);
        if as_user.create_dir(&path).is_err() {
            self.fs.create_dir_all(STAGING_ROOT)?;
            self.fs.set_mode(STAGING_ROOT, 0o1777)?;
            as_user.create_dir(&path)?;
        }
        Ok(path)
    }

    /// Reads a job that its user has staged, and marks it as taken.
    pub fn accept(&self, id: JobId, user: &str) -> Result<Submission> {
        let staging = Staging::of(id);
        if self.fs.status(&staging.path)?.owner != user {
            fail!(PermissionDenied, "Permission denied: {id} was not staged by {user}");
        }
        let (spec, splits) = (staging.read_spec(&self.fs)?, staging.read_meta(&self.fs)?);
        if spec.reduces > MAX_REDUCES || spec.maps as usize != splits.len() {
            fail!(InvalidInput, "{id} has too many reducers, or not one split for each map");
        }
        self.give_output_its_group(&staging, &spec)?;
        self.fs.create_dir_all(&join(&staging.path, &format!("{RUN_MARK}0")))?;
        Ok(Submission { id, user: user.to_owned(), spec, splits, earlier_runs: 0 })
    }

    /// The output folder is made in the staging folder, but belongs to the group of the folder that it moves to.
    fn give_output_its_group(&self, staging: &Staging, spec: &JobSpec) -> Result<()> {
        let above =
            std::iter::successors(Some(parent(&spec.output)), |path| Some(parent(path)).filter(|_| *path != "/"));
        let home = above.filter_map(|path| self.fs.find(path).transpose()).next().transpose()?;
        let staged = self.fs.find(&staging.output())?;
        if let Some((home, staged)) = home.zip(staged).filter(|(home, staged)| home.group != staged.group) {
            self.fs.set_owner(&staged.path, None, Some(&home.group))?;
            self.fs.set_owner(&join(&staged.path, TEMPORARY), None, Some(&home.group))?;
        }
        Ok(())
    }

    pub fn remove(&self, job: JobId) -> Result<()> {
        tolerating(ErrorKind::NotFound, self.fs.remove_all(&Staging::of(job).path))
    }

    /// Each staged job with its user and the number of runs that have taken it up. Abandoned folders are deleted.
    pub fn survey(&self) -> Result<BTreeMap<JobId, (String, u32)>> {
        let list = |path: &str| tolerating(ErrorKind::NotFound, self.fs.list(path));
        let mut jobs = BTreeMap::new();
        for folder in list(STAGING_ROOT)? {
            let Ok(id) = folder.name().parse() else { continue };
            let runs = list(&folder.path)?.iter().filter(|entry| entry.name().starts_with(RUN_MARK)).count() as u32;
            if runs > 0 {
                jobs.insert(id, (folder.owner, runs));
            } else if Duration::from_millis(clock::wall_ms().saturating_sub(folder.modified_ms)) > ABANDONED_AFTER {
                self.remove(id)?;
            }
        }
        Ok(jobs)
    }

    /// Gives the core every job that the store or the staging folders know of.
    pub fn recover(&self, core: &mut Core, store: &Store, stored: Vec<StoredJob>) -> Result<()> {
        let mut staged = self.survey()?;
        let (unfinished, finished): (Vec<StoredJob>, Vec<StoredJob>) =
            stored.into_iter().partition(|job| job.spec.is_some());
        for job in finished.iter().map(|job| job.status.job).filter(|job| staged.remove(job).is_some()) {
            self.remove(job)?;
        }
        core.restore_history(finished.into_iter().map(|job| job.status).collect());
        for job in unfinished {
            let (id, user, spec) = (job.status.job, job.status.user.clone(), job.spec.clone().unwrap_or_default());
            let earlier_runs = staged.remove(&id).map_or(1, |(_, runs)| runs);
            let submission = Submission { id, user, spec, splits: Vec::new(), earlier_runs };
            match self.take_up(id, earlier_runs) {
                Ok(splits) => {
                    core.restore(Submission { splits, ..submission }, &job, store.attempts(id, 0, usize::MAX)?)
                }
                Err(error) => core.conclude(submission, Some(format!("it cannot go on after a restart: {error}"))),
            }
        }
        for (id, (user, earlier_runs)) in staged {
            store.forget(id)?;
            if let Err(error) = self.start_again(core, id, user, earlier_runs) {
                tracing::error!(job = %id, "cannot be started again: {error}");
                self.remove(id)?;
            }
        }
        Ok(())
    }

    fn take_up(&self, id: JobId, earlier_runs: u32) -> Result<Vec<sengi_proto::jobs::SplitMeta>> {
        let staging = Staging::of(id);
        self.fs.create_dir(&join(&staging.path, &format!("{RUN_MARK}{earlier_runs}")))?;
        staging.read_meta(&self.fs)
    }

    /// Without the store nobody knows which attempts won, so all that they left is deleted.
    fn start_again(&self, core: &mut Core, id: JobId, user: String, earlier_runs: u32) -> Result<()> {
        let (splits, spec) = (self.take_up(id, earlier_runs)?, Staging::of(id).read_spec(&self.fs)?);
        let (as_user, output) = (self.as_user(&user, "022")?, by_inode(spec.output_inode.0));
        let submission = Submission { id, user, spec, splits, earlier_runs };
        match as_user.list(&output) {
            Err(error) => core.conclude(submission, Some(format!("its output folder is gone: {error}"))),
            Ok(entries) if entries.iter().any(|entry| entry.name() == SUCCESS) => core.conclude(submission, None),
            Ok(entries) => {
                entries.iter().try_for_each(|entry| as_user.remove_all(&entry.path))?;
                as_user.create_dir(&join(&output, TEMPORARY))?;
                core.submit(submission);
            }
        }
        Ok(())
    }
}
