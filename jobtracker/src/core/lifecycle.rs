//! A job's way from submission to history.

use sengi_base::{Result, error, fail};
use sengi_proto::JobId;
use sengi_proto::jobs::{
    JobSpec, JobState, Priority, SplitMeta, StoredAttempt, StoredJob, TaskKind, Verdict,
};

use super::job::{ATTEMPTS_PER_RUN, AttemptIndex, Job, Phase, Slot, SplitPlaces, TaskState};
use super::{Core, Effect};

const REVOKED: &str = "its submitter's token was revoked";

pub struct Submission {
    pub id: JobId,
    pub user: String,
    pub spec: JobSpec,
    pub splits: Vec<SplitMeta>,
    /// How many runs of the JobTracker have had this job before.
    pub earlier_runs: u32,
}

pub fn unknown(job: JobId) -> sengi_base::Error {
    error!(
        NotFound,
        "there is no job {job}; `sengi job list` shows those that are remembered"
    )
}

impl Core {
    /// A job that is already known is left as it is, unless it is only held.
    pub fn submit(&mut self, submission: Submission) {
        let id = submission.id;
        if !self.knows(id) || self.is_held(id) {
            let job = self.new_job(submission);
            let (maps, reduces) = (job.splits.len(), job.spec.reduces);
            tracing::info!(job = %id, user = job.user, maps, reduces, "submitted");
            self.jobs.insert(id, job);
            self.save_job(id);
            self.enqueue(id, TaskKind::Setup, 0);
            self.dispatch();
        }
    }

    pub(super) fn new_job(
        &mut self,
        Submission {
            id,
            user,
            spec,
            splits,
            earlier_runs,
        }: Submission,
    ) -> Job {
        let splits = splits.into_iter().map(|mut meta| {
            let nodes = std::mem::take(&mut meta.hosts)
                .iter()
                .map(|name| self.trackers.place(name))
                .collect();
            let racks = std::mem::take(&mut meta.racks)
                .iter()
                .map(|name| self.trackers.place(name))
                .collect();
            SplitPlaces { meta, nodes, racks }
        });
        let (splits, share) = (splits.collect(), self.queues.share_of(&user));
        let mut job = Job::new(id, user, share, spec, splits, self.now.wall_ms);
        job.first_attempt_number = earlier_runs.saturating_mul(ATTEMPTS_PER_RUN);
        job
    }

    pub fn knows(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job) || self.history.contains_key(&job)
    }

    pub(super) fn is_running(&self, job: JobId) -> bool {
        self.jobs
            .get(&job)
            .is_some_and(|job| !matches!(job.phase, Phase::Ending(_)))
    }

    /// Takes the step that the job's tasks now allow.
    pub(super) fn advance(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        self.has_news = true;
        if !job.tasks(TaskKind::Map).are_settled() || job.maps_settled_at.is_zero() {
            job.maps_settled_at = if job.tasks(TaskKind::Map).are_settled() {
                self.now.uptime
            } else {
                Default::default()
            };
        }
        match job.phase {
            Phase::Setup if job.tasks(TaskKind::Setup).are_settled() => {
                job.phase = Phase::Running;
                for kind in Slot::BOTH.map(Slot::kind) {
                    let tasks = self.jobs[&id].tasks(kind).all.iter().zip(0..);
                    let waiting: Vec<u32> = tasks
                        .filter(|(task, _)| task.state == TaskState::Waiting)
                        .map(|it| it.1)
                        .collect();
                    waiting
                        .into_iter()
                        .for_each(|index| self.enqueue(id, kind, index));
                }
                self.advance(id);
            }
            Phase::Running if job.is_complete() => self.decide(id, JobState::Succeeded, None),
            Phase::Cleanup(verdict) if job.tasks(TaskKind::Cleanup).are_settled() => {
                self.end(id, verdict)
            }
            _ => self.has_new_work |= self.queues.refresh(job),
        }
    }

    /// Settles how the job ends, and stops its attempts.
    pub(super) fn decide(&mut self, id: JobId, verdict: JobState, cause: Option<String>) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        if let Phase::Cleanup(earlier @ (JobState::Failed | JobState::Killed)) = job.phase {
            let left = format!(
                "{} was left: {}",
                job.spec.output,
                cause.unwrap_or_default()
            );
            job.failure = Some(format!(
                "{}\n{left}",
                job.failure.take().unwrap_or_default()
            ));
            return self.end(id, earlier);
        }
        let writers = if verdict == JobState::Succeeded {
            job.winning_writers()
        } else {
            Vec::new()
        };
        self.carry_out(
            id,
            Verdict {
                state: verdict.into(),
                failure: cause,
                writers,
            },
        );
    }

    pub(super) fn carry_out(&mut self, id: JobId, verdict: Verdict) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        job.phase = Phase::Deciding(verdict.state());
        job.failure = verdict.failure.clone();
        job.writers = verdict.writers.clone();
        // A cleanup is run again even if an earlier one has finished, since that is always safe.
        let cleanup = job.tasks_mut(TaskKind::Cleanup);
        cleanup.settled = 0;
        cleanup.all[0].failed_on.clear();
        self.queues.withdraw(job);
        self.unserved.remove(&id);
        let kinds = [
            TaskKind::Setup,
            TaskKind::Map,
            TaskKind::Reduce,
            TaskKind::Cleanup,
        ];
        let running: Vec<AttemptIndex> = kinds
            .iter()
            .flat_map(|&kind| &job.tasks(kind).running)
            .copied()
            .collect();
        for index in running {
            self.kill_attempt(id, index, "its job had ended");
        }
        self.save_job(id);
        self.effects.push(Effect::Decide(id, Box::new(verdict)));
    }

    pub fn verdict_is_durable(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let Phase::Deciding(verdict) = job.phase else {
            return;
        };
        let was_never_started = job.attempts.is_empty() && job.first_attempt_number == 0;
        if was_never_started {
            return self.end(id, verdict);
        }
        job.phase = Phase::Cleanup(verdict);
        self.has_news = true;
        self.enqueue(id, TaskKind::Cleanup, 0);
        self.dispatch();
    }

    /// Whether it is certain by now, whatever crashes, how the job ends.
    pub fn has_durable_verdict(&self, id: JobId) -> bool {
        self.jobs
            .get(&id)
            .is_none_or(|job| matches!(job.phase, Phase::Cleanup(_) | Phase::Ending(_)))
    }

    /// Stops a job whose submitter's token has been revoked. Not even a cleanup can go on without the job's tokens.
    pub fn revoke(&mut self, id: JobId) {
        if self
            .jobs
            .get(&id)
            .is_some_and(|job| !matches!(job.phase, Phase::Deciding(_) | Phase::Ending(_)))
        {
            let failure = Some(REVOKED.to_owned());
            self.carry_out(
                id,
                Verdict {
                    state: JobState::Killed.into(),
                    failure,
                    writers: Vec::new(),
                },
            );
            self.dispatch();
        }
    }

    /// In place of [`Self::verdict_is_durable`], for a revoked job. The caller has removed its output.
    pub fn end_revoked(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.failure = Some(REVOKED.to_owned());
            self.end(id, JobState::Killed);
        }
    }

    pub(super) fn end(&mut self, id: JobId, verdict: JobState) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        tracing::info!(job = %id, failure = job.failure, "{verdict:?}");
        job.phase = Phase::Ending(verdict);
        let mut status = job.status();
        status.set_state(verdict);
        status.finish_ms = Some(self.now.wall_ms);
        self.effects.push(Effect::SaveJob(Box::new(StoredJob {
            status: status.clone(),
            spec: None,
            verdict: None,
        })));
        self.effects.push(Effect::End(id));
        // Lookups try the unfinished jobs first, so this stays hidden until the end is durable.
        self.history.insert(id, status);
        self.trackers.purge(id);
    }

    pub fn end_is_durable(&mut self, id: JobId) {
        self.jobs.remove(&id);
        self.has_news = true;
        self.trim_history();
    }

    pub(super) fn trim_history(&mut self) {
        while self.history.len() > self.rules.history_jobs {
            let finished = self
                .history
                .values()
                .filter(|status| !self.jobs.contains_key(&status.job));
            let Some(oldest) = finished
                .min_by_key(|status| status.finish_ms)
                .map(|status| status.job)
            else {
                return;
            };
            self.history.remove(&oldest);
            self.effects.push(Effect::Forget(oldest));
        }
    }

    pub fn check_owner(&self, user: &str, id: JobId) -> Result<()> {
        let owner = self
            .jobs
            .get(&id)
            .map(|job| &job.user)
            .or(self.history.get(&id).map(|status| &status.user));
        let owner = owner.ok_or_else(|| unknown(id))?;
        if user != owner && user != self.rules.superuser {
            fail!(
                PermissionDenied,
                "Permission denied: {id} belongs to {owner}, not to {user}"
            );
        }
        Ok(())
    }

    /// A job whose end is already decided goes on to that end. The caller answers only once
    /// [`Self::has_durable_verdict`] holds.
    pub fn kill(&mut self, user: &str, id: JobId) -> Result<()> {
        self.check_owner(user, id)?;
        if self
            .jobs
            .get(&id)
            .is_some_and(|job| matches!(job.phase, Phase::Held | Phase::Setup | Phase::Running))
        {
            self.decide(id, JobState::Killed, Some(format!("stopped by {user}")));
            self.dispatch();
        }
        Ok(())
    }

    pub fn set_priority(&mut self, user: &str, id: JobId, priority: Priority) -> Result<()> {
        self.check_owner(user, id)?;
        if self.is_held(id) {
            fail!(
                Unavailable,
                "{id} is waiting for its staged files after a restart"
            );
        }
        if let Some(job) = self
            .jobs
            .get_mut(&id)
            .filter(|job| !matches!(job.phase, Phase::Ending(_)))
        {
            self.queues.withdraw(job);
            job.priority = priority;
            self.queues.refresh(job);
            self.save_job(id);
        } else if let Some(status) = self.history.get_mut(&id) {
            status.set_priority(priority);
            self.effects.push(Effect::SaveJob(Box::new(StoredJob {
                status: status.clone(),
                spec: None,
                verdict: None,
            })));
        }
        Ok(())
    }

    fn save_job(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let verdict = if let Phase::Deciding(verdict) | Phase::Cleanup(verdict) = job.phase {
            Some(verdict.into())
        } else {
            None
        };
        self.effects.push(Effect::SaveJob(Box::new(StoredJob {
            status: job.outline(),
            spec: Some(job.spec.clone()),
            verdict,
        })));
    }

    pub(super) fn save_attempt(&mut self, id: JobId, index: AttemptIndex, with_counters: bool) {
        let job = &self.jobs[&id];
        let record = &job.attempts[index];
        let counters = job
            .task(record.id)
            .filter(|_| with_counters)
            .map(|task| job.totals.spell_out(&task.counters));
        self.effects
            .push(Effect::SaveAttempt(Box::new(StoredAttempt {
                attempt: self.describe_attempt(record),
                sequence: record.sequence,
                incarnation: record.incarnation,
                counters: counters.unwrap_or_default(),
                output_files: record.output_files,
            })));
    }
}
