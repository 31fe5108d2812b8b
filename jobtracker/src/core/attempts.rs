//! How attempts end, and what that means for their tasks.

use sengi_base::{Result, text};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptReport, AttemptState, FetchFailureRequest, JobState, TaskKind};
use sengi_proto::{AttemptId, JobId};

use super::Core;
use super::job::{ATTEMPTS_PER_RUN, AttemptIndex, Job, Phase, Slot, TaskState};
use super::trackers::{Place, Presence, RECONNECT_LIMIT};

const MESSAGE_LIMIT: usize = 6000;

impl Job {
    /// Makes an attempt that has succeeded its task's result.
    pub(super) fn crown(&mut self, index: AttemptIndex) {
        let attempt = self.attempts[index].id;
        self.task_mut(attempt).state = TaskState::Done(index);
        self.settle(attempt);
    }

    pub(super) fn give_up(&mut self, attempt: AttemptId) {
        self.task_mut(attempt).state = TaskState::GivenUp;
        self.tasks_mut(attempt.kind()).given_up += 1;
        self.settle(attempt);
    }

    fn settle(&mut self, attempt: AttemptId) {
        self.tasks_mut(attempt.kind()).settled += 1;
        self.settled_maps
            .extend((attempt.kind() == TaskKind::Map).then_some(attempt.index));
    }

    pub(super) fn blame(&mut self, index: AttemptIndex) {
        let (attempt, node) = (self.attempts[index].id, self.attempts[index].node);
        self.task_mut(attempt).failed_on.push(node);
        *self.failures_by_node.entry(node).or_default() += 1;
    }
}

impl Core {
    pub(super) fn note_report(&mut self, node: Place, report: AttemptReport) {
        let (id, state) = (report.attempt.job, report.state());
        let running = self
            .jobs
            .get_mut(&id)
            .and_then(|job| Some((job.running_attempt(report.attempt)?, job)));
        let Some((index, job)) = running.filter(|(index, job)| job.attempts[*index].node == node)
        else {
            // It was given up while its tracker was out of reach, or an earlier JobTracker started it.
            if state == AttemptState::Running {
                self.trackers.order(node, Order::Kill(report.attempt));
            }
            return;
        };
        let record = &mut job.attempts[index];
        if report.progress > record.progress {
            (record.progress, record.last_progress) = (report.progress.min(1.0), self.now.uptime);
        }
        record.split = report.split.or(record.split.take());
        record.message = text::abridge(&report.message, MESSAGE_LIMIT).into_owned();
        (record.peak_memory, record.output_files) = (report.peak_memory, report.output_files);
        match state {
            AttemptState::Running => {}
            AttemptState::Succeeded => {
                let locality = record.locality;
                job.replace_counters(report.attempt, report.counters, locality);
                self.succeed(id, index);
            }
            AttemptState::Failed | AttemptState::Killed => {
                let started = record.started;
                let is_excused = !report.fatal && self.has_had_outage_since(started);
                let state = if is_excused {
                    AttemptState::Killed
                } else {
                    state
                };
                self.end_attempt(id, index, state);
                self.retry(id, index, report.fatal);
            }
        }
    }

    /// Frees a running attempt's slot, and saves it.
    fn end_attempt(&mut self, id: JobId, index: AttemptIndex, state: AttemptState) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let record = &mut job.attempts[index];
        (record.state, record.finish_ms) = (state, Some(self.now.wall_ms));
        let (attempt, node) = (record.id, record.node);
        self.running_backups -= usize::from(record.speculative);
        job.task_mut(attempt)
            .running
            .retain(|running| *running != index);
        job.tasks_mut(attempt.kind()).running.remove(&index);
        job.totals.count_attempt(&job.attempts[index]);
        Slot::of(attempt.kind())
            .into_iter()
            .for_each(|slot| self.queues.count_running(job.share, slot, -1));
        self.trackers.release(node, attempt);
        self.save_attempt(id, index, state == AttemptState::Succeeded);
    }

    pub(super) fn kill_attempt(&mut self, id: JobId, index: AttemptIndex, reason: &str) {
        let Some(record) = self.jobs.get_mut(&id).map(|job| &mut job.attempts[index]) else {
            return;
        };
        reason.clone_into(&mut record.message);
        self.trackers.order(record.node, Order::Kill(record.id));
        self.end_attempt(id, index, AttemptState::Killed);
        self.has_new_work = true;
    }

    /// Gives up a running attempt through no fault of its own, and has its task run again.
    pub(super) fn abandon_attempt(&mut self, attempt: AttemptId, reason: &str) {
        if let Some(index) = self
            .jobs
            .get(&attempt.job)
            .and_then(|job| job.running_attempt(attempt))
        {
            self.kill_attempt(attempt.job, index, reason);
            self.retry(attempt.job, index, false);
        }
    }

    fn succeed(&mut self, id: JobId, index: AttemptIndex) {
        self.learn_from(id, index);
        self.end_attempt(id, index, AttemptState::Succeeded);
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let attempt = job.attempts[index].id;
        job.crown(index);
        for loser in job.task_mut(attempt).running.clone() {
            self.kill_attempt(id, loser, &format!("{attempt} finished first"));
        }
        self.advance(id);
    }

    /// Follows up an attempt that has failed or been killed.
    fn retry(&mut self, id: JobId, index: AttemptIndex, is_fatal: bool) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let attempt = job.attempts[index].id;
        if job.attempts[index].state == AttemptState::Failed {
            job.blame(index);
            job.task_mut(attempt).wanted_since = Some(self.now.uptime);
        }
        let (tasks, task) = (
            job.tasks(attempt.kind()),
            &job.tasks(attempt.kind()).all[attempt.index as usize],
        );
        if !task.running.is_empty() {
            return;
        }
        let is_exhausted = task.failed_on.len() as u32 >= tasks.max_attempts
            || task.launched + 2 >= ATTEMPTS_PER_RUN;
        if is_fatal || is_exhausted {
            return self.exhaust(id, index);
        }
        self.enqueue(id, attempt.kind(), attempt.index);
        self.advance(id);
    }

    /// The task of this attempt gets no more.
    pub(super) fn exhaust(&mut self, id: JobId, index: AttemptIndex) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let record = &job.attempts[index];
        let (attempt, tasks) = (record.id, job.tasks(record.id.kind()));
        if tasks.tolerates(tasks.given_up + 1) {
            job.give_up(attempt);
            return self.advance(id);
        }
        let cause = match attempt.kind() {
            TaskKind::Setup => record.message.clone(),
            TaskKind::Cleanup => format!("the cleanup failed: {}", record.message),
            TaskKind::Map | TaskKind::Reduce => {
                let times = text::count(tasks.all[attempt.index as usize].failed_on.len(), "time");
                let node = &self.trackers.all[&record.node].info.node;
                format!(
                    "{} failed {times}, last on {node}: {}",
                    attempt.task_name(),
                    record.message
                )
            }
        };
        self.decide(id, JobState::Failed, Some(cause));
    }

    pub(super) fn enqueue(&mut self, id: JobId, kind: TaskKind, index: u32) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        if Slot::of(kind).is_none() {
            job.tasks_mut(kind).all[0].state = TaskState::Waiting;
            self.unserved.insert(id);
            return;
        }
        let is_starting = self.now.uptime < RECONNECT_LIMIT;
        let has_tracker = |node: &Place| {
            self.trackers
                .all
                .get(node)
                .map_or(is_starting, |it| it.presence != Presence::Lost)
        };
        job.enqueue(kind, index, |split| split.nodes.iter().any(has_tracker));
        self.has_new_work = true;
    }

    /// Has a finished map run again, unless it already has.
    pub(super) fn lose_output(&mut self, map: AttemptId, state: AttemptState, reason: &str) {
        let Some(job) = self
            .jobs
            .get_mut(&map.job)
            .filter(|job| job.phase == Phase::Running && job.spec.reduces > 0)
        else {
            return;
        };
        let Some(TaskState::Done(index)) = job.task(map).map(|task| task.state) else {
            return;
        };
        let record = &mut job.attempts[index];
        if record.id == map && map.kind() == TaskKind::Map {
            (record.state, record.message) = (state, format!("its output was lost: {reason}"));
            job.totals.count_setback(record);
            job.tasks_mut(TaskKind::Map).settled -= 1;
            self.save_attempt(map.job, index, true);
            self.retry(map.job, index, false);
        }
    }

    /// It counts against the map only if its node is there and yet cannot serve it.
    pub fn report_fetch_failure(&mut self, user: &str, request: FetchFailureRequest) -> Result<()> {
        let FetchFailureRequest {
            reduce,
            maps,
            cause,
        } = request;
        self.check_owner(user, reduce.job)?;
        for map in maps.into_iter().filter(|map| map.job == reduce.job) {
            let job = self
                .jobs
                .get(&reduce.job)
                .filter(|job| job.running_attempt(reduce).is_some());
            let Some(winner) = job.and_then(|job| job.winner(job.task(map)?)) else {
                continue;
            };
            let is_there = self.trackers.still_has(winner.node, winner.incarnation)
                && self.liveness().holds_for(&self.trackers.all[&winner.node]);
            let state = if is_there {
                AttemptState::Failed
            } else {
                AttemptState::Killed
            };
            self.lose_output(
                map,
                state,
                &format!(
                    "{reduce} could not fetch it: {}",
                    text::abridge(&cause, 1000)
                ),
            );
        }
        self.dispatch();
        Ok(())
    }
}
