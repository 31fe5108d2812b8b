//! Backing up slow attempts.
//!
//! LATE (Zaharia and others, 2008) backs up those with the longest time left, on nodes that are not slow
//! themselves, within a cap. Hadoop 1's rule is here to compare with.

use std::time::Duration;

use sengi_base::settings::Speculation;
use sengi_proto::jobs::TaskKind;
use sengi_proto::{AttemptId, JobId};

use super::Core;
use super::job::{ATTEMPTS_PER_RUN, AttemptIndex, Job, Phase, Record, Slot};

/// Before this, starting a process and reporting make every attempt look slow.
const LEAST_AGE: Duration = Duration::from_secs(2);
/// How many times the usual time an attempt must be heading for, and a node be taking, to count as slow.
const SLOW: f32 = 1.5;
const SLOTS_PER_BACKUP: u32 = 10;
/// The weight of the latest attempt in a node's slowness.
const LEARNING_RATE: f32 = 0.3;
const GAP_AGE: Duration = Duration::from_secs(60);
const GAP: f32 = 0.2;

impl Job {
    pub(super) fn gain_experience(&mut self, attempt: AttemptId, took: Duration) {
        let input = self.split_length(attempt);
        let (count, time, bytes) = &mut self.tasks_mut(attempt.kind()).experience;
        (*count, *time, *bytes) = (*count + 1, *time + took, bytes.saturating_add(input));
    }

    /// A reducer's time runs from the end of the maps, since it may have spent what came before waiting.
    fn age(&self, record: &Record, now: Duration) -> Duration {
        let is_reduce = record.id.kind() == TaskKind::Reduce;
        now.saturating_sub(if is_reduce {
            record.started.max(self.maps_settled_at)
        } else {
            record.started
        })
    }

    /// The seconds that a fresh attempt would take, going by those that have finished.
    fn usual_time(&self, attempt: AttemptId) -> Option<f32> {
        let (count, time, bytes) = self.tasks(attempt.kind()).experience;
        let relative_size = self.split_length(attempt) as f32 * count as f32 / bytes.max(1) as f32;
        (count > 0).then(|| time.as_secs_f32() / count as f32 * relative_size.max(1.0))
    }

    /// A hung attempt may have read all its input, so the time since it last moved counts too.
    fn time_left(&self, record: &Record, now: Duration) -> f32 {
        let age = self.age(record, now);
        let stalled = now
            .saturating_sub(record.last_progress)
            .min(age)
            .as_secs_f32();
        if record.progress > 0.0 {
            stalled.max(age.as_secs_f32() * (1.0 - record.progress) / record.progress)
        } else {
            stalled
        }
    }

    /// The tasks that deserve a backup, each with the seconds that its attempt has left.
    fn stragglers(&self, slot: Slot, rule: Speculation, now: Duration) -> Vec<(f32, u32)> {
        let tasks = self.tasks(slot.kind());
        let maps_allow = slot == Slot::Map || self.tasks(TaskKind::Map).are_settled();
        if self.phase != Phase::Running
            || !tasks.is_speculative
            || tasks.waiting.count > 0
            || !maps_allow
        {
            return Vec::new();
        }
        let running = || tasks.running.iter().map(|&index| &self.attempts[index]);
        let lone = running().filter(|it| {
            self.task(it.id)
                .is_some_and(|task| task.running.len() == 1 && task.launched + 2 < ATTEMPTS_PER_RUN)
        });
        let with_time_left = |record: &Record| (self.time_left(record, now), record.id.index);
        if rule == Speculation::ProgressGap {
            let mean = self.progress(slot.kind());
            return lone
                .filter(|it| self.age(it, now) >= GAP_AGE && it.progress < mean - GAP)
                .map(with_time_left)
                .collect();
        }
        let total_time =
            |record: &Record| self.age(record, now).as_secs_f32() + self.time_left(record, now);
        let mut projections: Vec<f32> = running()
            .filter(|record| record.progress > 0.0)
            .map(total_time)
            .collect();
        projections.sort_by(f32::total_cmp);
        let median = projections
            .get(projections.len().saturating_sub(1) / 2)
            .copied();
        let is_worth_it = |record: &&Record| {
            let usual = self
                .usual_time(record.id)
                .or(median)
                .unwrap_or(f32::INFINITY);
            self.age(record, now) >= LEAST_AGE
                && self.time_left(record, now) > usual
                && total_time(record) > SLOW * usual
        };
        lone.filter(is_worth_it).map(with_time_left).collect()
    }
}

impl Core {
    /// Notes how long a task took, and how fast the nodes are that were running it.
    pub(super) fn learn_from(&mut self, id: JobId, winner: AttemptIndex) {
        let (Some(job), now) = (self.jobs.get_mut(&id), self.now.uptime) else {
            return;
        };
        let attempt = job.attempts[winner].id;
        if let Some((usual, task)) = job
            .usual_time(attempt)
            .zip(job.task(attempt))
            .filter(|_| attempt.kind() == TaskKind::Map)
        {
            for record in task.running.iter().map(|&index| &job.attempts[index]) {
                let left = if record.id == attempt {
                    0.0
                } else {
                    job.time_left(record, now)
                };
                let slowness =
                    ((job.age(record, now).as_secs_f32() + left) / usual.max(0.001)).min(10.0);
                if let Some(tracker) = self.trackers.all.get_mut(&record.node) {
                    let rate = if tracker.slowness == 0.0 {
                        1.0
                    } else {
                        LEARNING_RATE
                    };
                    tracker.slowness += rate * (slowness - tracker.slowness);
                }
            }
        }
        job.gain_experience(attempt, job.age(&job.attempts[winner], now));
    }

    /// Chooses the backups that free slots may be given until the next tick.
    pub(super) fn plan_backups(&mut self) {
        let (rule, now) = (self.rules.speculation, self.now.uptime);
        let mut stragglers = Vec::new();
        for job in self.jobs.values_mut() {
            for slot in Slot::BOTH {
                job.tasks_mut(slot.kind()).backups.clear();
                stragglers.extend(
                    job.stragglers(slot, rule, now)
                        .into_iter()
                        .map(|(left, index)| (left, job.id, slot, index)),
                );
            }
        }
        stragglers.sort_by(|a, b| b.0.total_cmp(&a.0));
        if rule == Speculation::Late && !stragglers.is_empty() {
            let live = || {
                self.trackers
                    .all
                    .values()
                    .filter(|tracker| self.liveness().holds_for(tracker))
            };
            let slots: u32 = live()
                .map(|tracker| tracker.info.map_slots + tracker.info.reduce_slots)
                .sum();
            stragglers.truncate(
                ((slots / SLOTS_PER_BACKUP).max(1) as usize).saturating_sub(self.running_backups),
            );
            let mut slownesses: Vec<f32> = live().map(|tracker| tracker.slowness).collect();
            slownesses.sort_by(f32::total_cmp);
            self.slowness_limit = SLOW
                * slownesses
                    .get(slownesses.len() / 2)
                    .map_or(1.0, |median| median.max(1.0));
        }
        for (_, id, slot, index) in stragglers.into_iter().rev() {
            if let Some(tasks) = self.jobs.get_mut(&id).map(|job| job.tasks_mut(slot.kind())) {
                tasks.all[index as usize].wanted_since.get_or_insert(now);
                tasks.backups.push(index);
            }
        }
        for job in self.jobs.values() {
            self.queues.refresh(job);
        }
    }
}
