//! Taking jobs up again from the store after a restart. Finished tasks are kept, and running ones start again.
//!
//! The NameNode's record says which jobs there are and how those that are decided end. The store only saves work: a job
//! that it knows nothing of runs again from its staged files, under new attempt numbers, and no file has to be deleted
//! for that.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_proto::JobId;
use sengi_proto::jobs::{AttemptState, JobStatus, StoredAttempt, StoredJob, TaskKind, Verdict};

use super::job::{Job, Phase, Record, TaskState};
use super::trackers::Presence;
use super::{Core, Submission};

impl Core {
    pub fn restore_history(&mut self, statuses: Vec<JobStatus>) {
        self.history
            .extend(statuses.into_iter().map(|status| (status.job, status)));
        self.trim_history();
    }

    /// Lists a job whose staged files have yet to be read, so that it can be seen and killed meanwhile.
    pub fn hold(&mut self, submission: Submission) {
        let mut job = self.new_job(submission);
        job.phase = Phase::Held;
        self.jobs.insert(job.id, job);
    }

    pub fn is_held(&self, id: JobId) -> bool {
        self.jobs
            .get(&id)
            .is_some_and(|job| job.phase == Phase::Held)
    }

    /// `attempts` are in the order in which they started. `recorded` is the verdict that the NameNode has.
    pub fn restore(
        &mut self,
        submission: Submission,
        stored: &StoredJob,
        attempts: Vec<StoredAttempt>,
        recorded: Option<Verdict>,
    ) {
        let id = submission.id;
        let mut job = self.new_job(submission);
        job.priority = stored.status.priority();
        job.start_ms = stored.status.start_ms;
        let mut last_failures = BTreeMap::new();
        for attempt in attempts {
            let (task, has_failed) = (
                attempt.attempt.id,
                attempt.attempt.state() == AttemptState::Failed,
            );
            if job.task(task).is_some() {
                self.restore_attempt(&mut job, attempt);
                last_failures.extend(
                    has_failed.then(|| ((task.kind(), task.index), job.attempts.len() - 1)),
                );
            }
        }
        self.jobs.insert(id, job);
        if let Some(verdict) = recorded {
            return self.carry_out(id, verdict);
        }
        if stored.verdict.is_some() {
            return self.decide(id, stored.verdict(), stored.status.failure.clone());
        }
        for ((kind, index), failure) in last_failures {
            let job = &self.jobs[&id];
            let (tasks, task) = (job.tasks(kind), &job.tasks(kind).all[index as usize]);
            if job.phase == Phase::Setup
                && task.state == TaskState::Waiting
                && task.failed_on.len() as u32 >= tasks.max_attempts
            {
                if tasks.tolerates(tasks.given_up + 1) {
                    self.jobs
                        .entry(id)
                        .and_modify(|job| job.give_up(job.attempts[failure].id));
                } else {
                    self.exhaust(id, failure);
                }
            }
        }
        if self.jobs[&id].phase == Phase::Setup
            && !self.jobs[&id].tasks(TaskKind::Setup).are_settled()
        {
            self.enqueue(id, TaskKind::Setup, 0);
        }
        self.advance(id);
        self.lose_outputs_of_restarted_trackers(id);
    }

    /// A tracker that registered while the job was held may have come back without its map outputs.
    fn lose_outputs_of_restarted_trackers(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.has_copying_left() {
            let lost = job
                .winners(TaskKind::Map)
                .filter(|map| !self.trackers.still_has(map.node, map.incarnation));
            for map in lost.map(|map| map.id).collect::<Vec<_>>() {
                self.lose_output(map, AttemptState::Killed, "its TaskTracker restarted");
            }
        }
        self.dispatch();
    }

    /// Takes up a job that the store knows nothing of, only to end it.
    pub fn conclude(&mut self, submission: Submission, verdict: Verdict) {
        let job = self.new_job(submission);
        let id = job.id;
        self.jobs.insert(id, job);
        self.carry_out(id, verdict);
    }

    fn restore_attempt(&mut self, job: &mut Job, stored: StoredAttempt) {
        let StoredAttempt {
            attempt,
            sequence,
            incarnation,
            counters,
            output_files,
        } = stored;
        let (node, state, locality) = (
            self.trackers.place(&attempt.node),
            attempt.state(),
            attempt.locality.map(|_| attempt.locality()),
        );
        // A tracker that has not registered yet is expected back as it was when it ran its latest attempt.
        self.trackers.update(node, |tracker| {
            if !tracker.has_registered && attempt.start_ms >= tracker.latest_start_ms {
                (tracker.info.node, tracker.info.address) = (attempt.node, attempt.tracker_address);
                (tracker.incarnation, tracker.latest_start_ms) = (incarnation, attempt.start_ms);
                tracker.presence = Presence::Away(self.now.uptime);
            }
        });
        let record = Record {
            id: attempt.id,
            sequence,
            node,
            incarnation,
            state,
            locality,
            speculative: attempt.speculative,
            split: attempt.split,
            start_ms: attempt.start_ms,
            finish_ms: attempt.finish_ms,
            started: Duration::ZERO,
            progress: attempt.progress,
            last_progress: Duration::ZERO,
            message: attempt.message,
            peak_memory: attempt.peak_memory,
            output_files,
        };
        job.totals.count_attempt(&record);
        job.attempts.push(record);
        job.next_sequence = sequence + 1;
        if !counters.is_empty() {
            job.replace_counters(attempt.id, counters, None);
        }
        let index = job.attempts.len() - 1;
        match state {
            AttemptState::Succeeded if job.task_mut(attempt.id).state == TaskState::Waiting => {
                let took = Duration::from_millis(
                    attempt
                        .finish_ms
                        .unwrap_or(0)
                        .saturating_sub(attempt.start_ms),
                );
                job.gain_experience(attempt.id, took);
                job.crown(index);
            }
            AttemptState::Failed => job.blame(index),
            _ => {}
        }
    }
}
