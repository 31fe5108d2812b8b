//! Taking up the jobs that were live when the lease was granted.
//!
//! A job that has a verdict needs no file to end. Any other needs its staged files, whose DataNodes may start long after
//! the masters. It is held until they can be read, for however long that takes: an outage is never a verdict.

use std::collections::BTreeMap;

use prost::Message;
use sengi_base::settings::MARK_SUCCESS;
use sengi_base::{ErrorKind, Result, stored};
use sengi_proto::JobId;
use sengi_proto::jobs::{JobSpec, JobState, SplitMeta, StoredJob, Verdict};
use sengi_proto::live_jobs::LiveJob;

use crate::core::{Core, Submission};
use crate::server::JobTracker;
use crate::store::Store;

/// What the NameNode keeps of a spec: enough to list the job and to clean up after it.
pub fn outline(spec: &JobSpec) -> Vec<u8> {
    let marks_success = spec.settings.get_key_value(MARK_SUCCESS.name);
    let outline = JobSpec {
        name: spec.name.clone(),
        settings: marks_success
            .into_iter()
            .map(|(name, value)| (name.clone(), value.trim().to_owned()))
            .collect(),
        maps: spec.maps,
        reduces: spec.reduces,
        output: spec.output.clone(),
        output_inode: spec.output_inode,
        ..JobSpec::default()
    };
    outline.encode_to_vec()
}

/// A live job, and what the store has of it.
pub struct Held {
    record: LiveJob,
    stored: Option<StoredJob>,
    /// The store's, or else the record's outline.
    spec: JobSpec,
}

impl Held {
    pub fn id(&self) -> JobId {
        self.record.job
    }
    fn submission(&self, spec: JobSpec, splits: Vec<SplitMeta>) -> Submission {
        let LiveJob {
            job,
            user,
            earlier_runs,
            ..
        } = &self.record;
        Submission {
            id: *job,
            user: user.clone(),
            spec,
            splits,
            earlier_runs: *earlier_runs,
        }
    }

    /// For a job that runs no more maps, and so does not care where they lie.
    fn submission_without_files(&self) -> Submission {
        self.submission(
            self.spec.clone(),
            vec![SplitMeta::default(); self.spec.maps as usize],
        )
    }
}

/// What is left to do once the core has been told of every job.
#[derive(Default)]
pub struct Recovered {
    pub held: Vec<Held>,
    /// Jobs that have ended in the store and not yet at the NameNode.
    pub ended: Vec<JobId>,
}

/// Fills an empty core from the store and from the NameNode's records.
pub fn recover(core: &mut Core, store: &Store, live: Vec<LiveJob>) -> Result<Recovered> {
    let mut unfinished = BTreeMap::new();
    let mut history = Vec::new();
    for job in store.jobs()? {
        match job.spec {
            Some(_) => drop(unfinished.insert(job.status.job, job)),
            None => history.push(job.status),
        }
    }
    core.restore_history(history);
    let mut recovered = Recovered::default();
    for record in live {
        let id = record.job;
        if core.knows(id) {
            recovered.ended.push(id);
            continue;
        }
        let verdict = record
            .verdict
            .as_deref()
            .map(Verdict::decode)
            .transpose()
            .map_err(stored::undecodable)?;
        let stored = unfinished.remove(&id);
        let spec = match stored.as_ref().and_then(|stored| stored.spec.clone()) {
            Some(spec) => spec,
            None => JobSpec::decode(&record.outline[..]).map_err(stored::undecodable)?,
        };
        let job = Held {
            record,
            stored,
            spec,
        };
        if job.stored.is_none() {
            store.forget(id)?;
        }
        match (&job.stored, verdict) {
            (Some(stored), verdict) if verdict.is_some() || stored.verdict.is_some() => {
                core.restore(
                    job.submission_without_files(),
                    stored,
                    store.attempts(id, 0, usize::MAX)?,
                    verdict,
                );
            }
            (None, Some(verdict)) => core.conclude(job.submission_without_files(), verdict),
            _ => {
                core.hold(job.submission(job.spec.clone(), Vec::new()));
                recovered.held.push(job);
            }
        }
    }
    for id in unfinished.into_keys() {
        tracing::warn!(job = %id, "the NameNode has no record of it: another JobTracker has ended it, or a backup was restored");
        store.forget(id)?;
    }
    Ok(recovered)
}

/// Reads a held job's files and lets it go on. It stays held if they cannot be read for now.
pub fn take_up(jobtracker: &JobTracker, epoch: u64, job: &Held) -> Result<()> {
    let LiveJob { job: id, user, .. } = &job.record;
    let read = || -> Result<Submission> {
        let spec = match job.stored {
            Some(_) => job.spec.clone(),
            None => jobtracker.staging.read_spec(*id, user)?,
        };
        let splits = jobtracker.staging.read_splits(*id, user, &spec)?;
        Ok(job.submission(spec, splits))
    };
    let submission = match read() {
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::SafeMode) => {
            tracing::warn!(job = %id, "waiting for its staged files: {error}");
            return Ok(());
        }
        outcome => outcome,
    };
    let attempts = jobtracker.store.attempts(*id, 0, usize::MAX)?;
    jobtracker.step_in(epoch, |core| match (submission, &job.stored) {
        // It has been killed meanwhile.
        _ if !core.is_held(*id) => {}
        (Ok(submission), Some(stored)) => core.restore(submission, stored, attempts, None),
        (Ok(submission), None) => core.submit(submission),
        (Err(error), _) => {
            let failure = Some(format!("it cannot go on after a restart: {error}"));
            let verdict = Verdict {
                state: JobState::Failed.into(),
                failure,
                writers: Vec::new(),
            };
            core.conclude(job.submission_without_files(), verdict);
        }
    });
    Ok(())
}
