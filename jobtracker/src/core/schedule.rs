//! Matching free slots with waiting tasks. It happens when either appears, not on a timer.

use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptState, JobState, Launch, SplitMeta, TaskKind, Winner};
use sengi_proto::live_jobs::Storage;
use sengi_proto::{AttemptId, JobId};
use sengi_spec::Staging;

use super::Core;
use super::job::{Job, Phase, Record, Slot, SplitPlaces, Task, TaskState};
use super::trackers::{Liveness, Place, Tracker, Trackers};
use super::waiting::Offer;

/// One tracker among the others, as a job judges it.
struct Candidate<'a> {
    tracker: &'a Tracker,
    trackers: &'a Trackers,
    liveness: Liveness,
}

impl Candidate<'_> {
    /// Whether a further attempt of a task should start here. Like a first one, it holds out a while for a node that
    /// has its input.
    fn suits(
        &self,
        task: &Task,
        split: Option<&SplitPlaces>,
        offer: &Offer,
        is_unwanted: impl Fn(Place) -> bool,
    ) -> bool {
        let is_usable = |node: &Place| {
            !is_unwanted(*node)
                && self
                    .trackers
                    .all
                    .get(node)
                    .is_some_and(|it| self.liveness.holds_for(it))
        };
        let has_better = split
            .is_some_and(|it| !it.nodes.contains(&offer.node) && it.nodes.iter().any(is_usable));
        let holds_out = has_better
            && task
                .wanted_since
                .is_some_and(|since| offer.now < since + offer.delay);
        !holds_out && self.is_acceptable(is_unwanted)
    }

    /// Whether this tracker is acceptable, or no live one is.
    fn is_acceptable(&self, is_unwanted: impl Fn(Place) -> bool) -> bool {
        !is_unwanted(self.tracker.node)
            || self
                .trackers
                .all
                .values()
                .all(|it| !self.liveness.holds_for(it) || is_unwanted(it.node))
    }
}

/// A task to start, and whether as a backup.
fn pick(
    job: &mut Job,
    slot: Slot,
    candidate: &Candidate,
    offer: &Offer,
    is_healthy: bool,
) -> Option<(u32, bool)> {
    let (failures, limit) = (
        std::mem::take(&mut job.failures_by_node),
        job.node_failure_limit,
    );
    let is_avoided = |node: Place| failures.get(&node).is_some_and(|&count| count >= limit);
    let picked = candidate.is_acceptable(is_avoided).then(|| {
        let (tasks, splits) = job.tasks_and_splits(slot.kind());
        let may_retry_here = |index: u32| {
            let task = &tasks.all[index as usize];
            candidate.suits(task, splits.get(index as usize), offer, |node| {
                is_avoided(node) || task.failed_on.contains(&node)
            })
        };
        if let Some(index) = tasks.waiting.take(offer, &tasks.all, may_retry_here) {
            return Some((index, false));
        }
        tasks
            .backups
            .retain(|&index| tasks.all[index as usize].running.len() == 1);
        let tasks = job.tasks(slot.kind());
        let position = tasks.backups.iter().rposition(|&index| {
            let task = &tasks.all[index as usize];
            let original = job.attempts[task.running[0]].node;
            let split = job.splits.get(index as usize).filter(|_| slot == Slot::Map);
            let is_unwanted =
                |node| node == original || is_avoided(node) || task.failed_on.contains(&node);
            is_healthy && candidate.suits(task, split, offer, is_unwanted)
        })?;
        Some((job.tasks_mut(slot.kind()).backups.remove(position), true))
    });
    job.failures_by_node = failures;
    picked.flatten()
}

impl Core {
    /// Offers new work to all free slots, one task to a tracker in each round, so that it spreads.
    pub(super) fn dispatch(&mut self) {
        if !self.unserved.is_empty() && self.storage != Storage::Unavailable {
            self.unserved
                .clone()
                .into_iter()
                .for_each(|job| self.launch_service(job));
        }
        if !std::mem::take(&mut self.has_new_work) {
            return;
        }
        for slot in Slot::BOTH {
            let mut round = if self.queues.in_order(slot).next().is_some() {
                self.trackers.with_free(slot)
            } else {
                Vec::new()
            };
            while !round.is_empty() {
                round.retain(|&node| self.offer(node, slot));
            }
        }
    }

    pub(super) fn fill(&mut self, node: Place) {
        for slot in Slot::BOTH {
            while self.offer(node, slot) {}
        }
    }

    /// Returns whether a task was started.
    fn offer(&mut self, node: Place, slot: Slot) -> bool {
        let (tracker, liveness) = (&self.trackers.all[&node], self.liveness());
        if self.storage != Storage::Available
            || !tracker.has_free(slot)
            || !liveness.holds_for(tracker)
        {
            return false;
        }
        let candidate = Candidate {
            tracker,
            trackers: &self.trackers,
            liveness,
        };
        let offer = Offer {
            node,
            rack: tracker.rack,
            now: self.now.uptime,
            delay: self.rules.locality_delay,
        };
        let is_healthy = tracker.slowness <= self.slowness_limit;
        let taker = self.queues.in_order(slot).find_map(|id| {
            Some((
                id,
                pick(
                    self.jobs.get_mut(&id)?,
                    slot,
                    &candidate,
                    &offer,
                    is_healthy,
                )?,
            ))
        });
        taker
            .inspect(|&(job, (index, is_backup))| {
                self.launch(job, slot.kind(), index, node, is_backup)
            })
            .is_some()
    }

    fn launch_service(&mut self, id: JobId) {
        let (job, liveness) = (&self.jobs[&id], self.liveness());
        let kind = if job.phase == Phase::Setup {
            TaskKind::Setup
        } else {
            TaskKind::Cleanup
        };
        let failed_on = &job.tasks(kind).all[0].failed_on;
        // A node that has run the job may have a process of it ready.
        let rank = |it: &&Tracker| {
            (
                failed_on.contains(&it.node),
                job.failures_by_node.contains_key(&it.node),
                !it.jobs.contains(&id),
                it.attempts.len(),
            )
        };
        if let Some(tracker) = self
            .trackers
            .all
            .values()
            .filter(|it| liveness.holds_for(it))
            .min_by_key(rank)
        {
            self.unserved.remove(&id);
            self.launch(id, kind, 0, tracker.node, false);
        }
    }

    fn launch(&mut self, id: JobId, kind: TaskKind, index: u32, node: Place, speculative: bool) {
        let (Some(job), Some(tracker)) = (self.jobs.get_mut(&id), self.trackers.all.get_mut(&node))
        else {
            return;
        };
        let (position, first_number) = (job.attempts.len(), job.first_attempt_number);
        let tasks = job.tasks_mut(kind);
        let task = &mut tasks.all[index as usize];
        let attempt = AttemptId::new(id, kind, index, first_number + task.launched);
        (task.state, task.launched, task.wanted_since) =
            (TaskState::Running, task.launched + 1, None);
        task.running.push(position);
        tasks.running.insert(position);

        let split = job
            .splits
            .get(index as usize)
            .filter(|_| kind == TaskKind::Map);
        let commit = job.phase == Phase::Cleanup(JobState::Succeeded);
        let winners = job.writers.iter().map(|writer| Winner {
            attempt: AttemptId::new(id, writer.kind(), writer.index, writer.number),
            output_files: writer.output_files,
        });
        let launch = Launch {
            attempt,
            user: job.user.clone(),
            staging: Staging::of(id).path,
            split: split.map(|split| SplitMeta {
                hosts: Vec::new(),
                racks: Vec::new(),
                ..split.meta
            }),
            commit,
            winners: winners.collect(),
            spec: tracker.jobs.insert(id).then(|| job.spec.clone()),
        };
        let record = Record {
            id: attempt,
            sequence: job.next_sequence,
            node,
            incarnation: tracker.incarnation,
            state: AttemptState::Running,
            locality: split.map(|split| split.locality(node, tracker.rack)),
            speculative,
            split: None,
            start_ms: self.now.wall_ms,
            finish_ms: None,
            started: self.now.uptime,
            progress: 0.0,
            last_progress: self.now.uptime,
            message: String::new(),
            peak_memory: None,
            output_files: 0,
        };
        job.attempts.push(record);
        job.next_sequence += 1;
        self.running_backups += usize::from(speculative);
        Slot::of(kind)
            .into_iter()
            .for_each(|slot| self.queues.count_running(job.share, slot, 1));
        self.queues.refresh(job);
        self.trackers.occupy(node, attempt);
        self.trackers.order(node, Order::Launch(Box::new(launch)));
    }
}
