//! One live job, which owns its tasks, their attempts and all their transitions.
//!
//! ```text
//!  submitted --> Setup --> Running --> Deciding --> Cleanup --> Ending --> history
//!                 ^  |                  ^ ^  | ^       |          ^
//!  restart --> Held  +-- fails, or is --+ |  | +-------+          |
//!                 |      killed           |  |  its commit fails, |
//!                 +-----------------------+  |  or it is revoked  |
//!                   killed, or its staged    +--------------------+
//!                   files are unusable        it never started, or is revoked
//! ```
//!
//! A job changes nothing outside itself. Each transition is handed a [`Context`] to read, and
//! leaves [`Event`]s in it, which the core passes on to the scheduler, the trackers and the store.
//! `commit.rs` tells why the end takes three phases.
//!
//! What runs in `Running` depends on the job's kind: maps and reducers, the workers of a
//! [graph], or the one task of a detached driver.

mod attempt;
mod blacklist;
mod counters;
mod estimates;
mod event;
pub mod graph;
mod offer;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::settings::{self, Configure, Speculation};
use sengi_base::{Settings, text};
use sengi_proto::jobs::verdict::Writer;
use sengi_proto::jobs::{
    self, AttemptReport, AttemptState, Counter, GraphSummary, GraphWorker, JobKind, JobSpec,
    JobState, JobStatus, Launch, Locality, MapOutput, MapOutputList, MapOutputsRequest, Priority,
    SplitMeta, StoredAttempt, StoredJob, TaskCounts, TaskKind, Verdict, Winner,
};
use sengi_proto::{AttemptId, JobId};
use sengi_spec::place::{Place, Places, Split};
use sengi_spec::{Staging, UNFINISHED_COUNTERS};

use self::attempt::AttemptIndex;
pub use self::attempt::{Attempt, Role};
use self::blacklist::Blacklist;
use self::counters::Counters;
use self::estimates::Estimates;
pub use self::estimates::{SLOW, Straggler};
pub use self::event::{Context, Demand, Event};
use self::graph::Graph;
pub use self::offer::Offer;
use self::offer::is_acceptable;
use self::tasks::{ATTEMPTS_PER_RUN, Rules, Task, TaskState, Tasks};
use crate::resources::Resources;
use crate::scheduler::PoolId;
use crate::slot::Slot;
use crate::trackers::{Tracker, Trackers};

const SLOTLESS_RULES: Rules = Rules {
    max_attempts: 4,
    tolerated_percent: 0,
    is_speculative: false,
    resources: Resources::NOTHING,
    running_limit: None,
};
/// The first third of a reducer's progress is the copying of map outputs.
const COPY_PHASE_END: f32 = 1.0 / 3.0;
/// The most maps that a reducer is told of at once.
const OUTPUT_PAGE: usize = 10_000;
const REVOKED: &str = "its submitter's token was revoked";

pub struct Submission {
    pub id: JobId,
    pub user: String,
    pub spec: JobSpec,
    pub splits: Vec<SplitMeta>,
    /// How many runs of the JobTracker have had this job before.
    pub earlier_runs: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// After a restart, until its staged files can be read. It has no tasks yet.
    Held,
    Setup,
    Running,
    /// The verdict and the winners are on their way to the NameNode. Nothing is published before
    /// they are there.
    Deciding(JobState),
    Cleanup(JobState),
    /// The end is on its way to the store and the NameNode. Clients hear of it after that.
    Ending(JobState),
}

/// Whether a task may have another attempt, as far as the one that has just ended can tell.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Allowed,
    Pointless,
}

pub struct Job {
    id: JobId,
    user: String,
    /// As the job has named it.
    queue: String,
    pool: PoolId,
    spec: JobSpec,
    priority: Priority,
    start_ms: u64,
    phase: Phase,
    failure: Option<String>,
    /// With which a detached driver's program has failed.
    exit_code: Option<i32>,
    graph: Option<Graph>,
    /// The attempts whose files are published, once the verdict is success.
    writers: Vec<Writer>,
    /// By [`TaskKind`].
    tasks: [Tasks; 5],
    /// In the order in which they started.
    attempts: Vec<Attempt>,
    next_sequence: u32,
    first_attempt_number: u32,
    /// The maps in the order in which they finished. One that ran again is listed again.
    map_completions: Vec<u32>,
    /// Zero while some map is unfinished.
    maps_finished_at: Duration,
    counters: Counters,
    blacklist: Blacklist,
    /// The share of the maps that must have finished before a reducer starts.
    slow_start: f64,
    /// The time that it has lost for want of slots.
    waited: Duration,
}

/// Making a job, afresh or from the store.
impl Job {
    pub fn new(submission: Submission, places: &mut Places, now: Now) -> Self {
        let spec = submission.spec;
        let job_settings = Settings::from_checked(spec.settings.clone());
        let is_graph = spec.kind() == JobKind::Graph;
        let map_rules = Rules {
            max_attempts: job_settings.get(&settings::MAP_ATTEMPTS),
            tolerated_percent: job_settings.get(&settings::MAP_FAILURES),
            is_speculative: job_settings.get(&settings::MAP_SPECULATIVE) && !is_graph,
            resources: Resources::new(
                job_settings.get(&settings::MAP_MEMORY_MB),
                job_settings.get(&settings::MAP_CORES),
            ),
            running_limit: job_settings.get(&settings::RUNNING_MAP_LIMIT),
        };
        let reduce_rules = Rules {
            max_attempts: job_settings.get(&settings::REDUCE_ATTEMPTS),
            tolerated_percent: job_settings.get(&settings::REDUCE_FAILURES),
            is_speculative: job_settings.get(&settings::REDUCE_SPECULATIVE),
            resources: Resources::new(
                job_settings.get(&settings::REDUCE_MEMORY_MB),
                job_settings.get(&settings::REDUCE_CORES),
            ),
            running_limit: job_settings.get(&settings::RUNNING_REDUCE_LIMIT),
        };
        let metas = submission.splits.into_iter();
        let splits: Vec<Split> = metas.map(|meta| places.locate(meta)).collect();
        let drivers = u32::from(spec.kind() == JobKind::Driver);
        let mut tasks = [
            Tasks::new(1, Vec::new(), SLOTLESS_RULES),
            Tasks::new(splits.len() as u32, splits, map_rules),
            Tasks::new(spec.reduces, Vec::new(), reduce_rules),
            Tasks::new(1, Vec::new(), SLOTLESS_RULES),
            Tasks::new(drivers, Vec::new(), SLOTLESS_RULES),
        ];
        let mut graph = None;
        if is_graph {
            graph = Some(Graph::new(GraphSummary::default(), now.uptime));
            tasks[TaskKind::Map as usize].wait_near(Vec::new(), |_| false);
        }
        Self {
            id: submission.id,
            user: submission.user,
            queue: job_settings.get(&settings::QUEUE_NAME),
            pool: PoolId::default(),
            spec,
            priority: job_settings.get(&settings::PRIORITY),
            start_ms: now.wall_ms,
            phase: Phase::Setup,
            failure: None,
            exit_code: None,
            graph,
            writers: Vec::new(),
            tasks,
            attempts: Vec::new(),
            next_sequence: 0,
            first_attempt_number: submission.earlier_runs.saturating_mul(ATTEMPTS_PER_RUN),
            map_completions: Vec::new(),
            maps_finished_at: Duration::ZERO,
            counters: Counters::default(),
            blacklist: Blacklist::new(job_settings.get(&settings::NODE_FAILURES)),
            slow_start: job_settings.get(&settings::SLOW_START),
            waited: Duration::ZERO,
        }
    }

    pub fn start(&mut self, context: &mut Context) {
        let maps = self.tasks(TaskKind::Map).all().len();
        let reduces = self.spec.reduces;
        tracing::info!(job = %self.id, user = self.user, maps, reduces, "submitted");
        self.save(context);
        self.enqueue(TaskKind::Setup, 0, context);
    }

    pub fn hold(&mut self) {
        self.phase = Phase::Held;
    }

    pub fn restore_status(&mut self, status: &JobStatus, now: Now) {
        if let Some(summary) = &status.graph {
            self.graph = Some(Graph::new(summary.clone(), now.uptime));
        }
        self.exit_code = status.exit_code;
        self.priority = status.priority();
        self.start_ms = status.start_ms;
        self.waited = Duration::from_millis(status.waited_ms());
    }

    /// For an attempt at one of this job's tasks. They come in the order in which they started.
    pub fn restore_attempt(&mut self, mut stored: StoredAttempt, node: Place) {
        let counters = std::mem::take(&mut stored.counters);
        let uncounted = std::mem::take(&mut stored.attempt.counters);
        let attempt = Attempt::restore(stored, node);
        let id = attempt.id;
        let state = attempt.state();
        let took = Duration::from_millis(attempt.duration_ms());
        let index = self.attempts.len();
        self.next_sequence = attempt.sequence + 1;
        if state != AttemptState::Running {
            self.counters.count_ended(&attempt);
        }
        self.attempts.push(attempt);
        if counters.is_empty() {
            self.note_counters(index, uncounted);
        } else {
            self.replace_counters(index, counters, None);
        }
        match state {
            AttemptState::Succeeded if self.task(id).state == TaskState::Waiting => {
                self.tasks_mut(id.kind()).note_success(id.index, took);
                self.finish_task(id, TaskState::Succeeded(index));
            }
            AttemptState::Failed => self.count_failure(index),
            _ => {}
        }
    }

    /// Ends the attempts that were restored as running, but for those that `may_go_on` and are still needed.
    pub fn settle_running(&mut self, may_go_on: impl Fn(&Attempt) -> bool, context: &mut Context) {
        let is_set_up = self.phase == Phase::Setup && self.tasks(TaskKind::Setup).are_finished();
        for index in 0..self.attempts.len() {
            let attempt = &self.attempts[index];
            if attempt.state() != AttemptState::Running {
                continue;
            }
            let Attempt { id, node, role, .. } = *attempt;
            let task = self.task(id);
            if is_set_up && !task.is_finished() && task.running.len() < 2 && may_go_on(attempt) {
                self.attempts[index].adopt(context.now);
                self.tasks_mut(id.kind()).note_running(id.index, index);
                context.emit(Event::AttemptAdopted {
                    attempt: id,
                    node,
                    role,
                });
            } else {
                let attempt = &mut self.attempts[index];
                attempt.set_message("its JobTracker was replaced");
                attempt.end(AttemptState::Killed, context.now);
                self.counters.count_ended(attempt);
                self.save_attempt(index, Vec::new(), context);
            }
        }
    }

    /// Goes on from the restored attempts. Finished tasks are kept, and so are the running attempts that
    /// may still be there.
    pub fn resume(&mut self, may_be_there: impl Fn(&Attempt) -> bool, context: &mut Context) {
        let mut last_failures = BTreeMap::new();
        for (index, attempt) in self.attempts.iter().enumerate() {
            if attempt.state() == AttemptState::Failed {
                last_failures.insert((attempt.id.kind(), attempt.id.index), index);
            }
        }
        // That a task has had its last chance is not stored, so it is worked out again.
        for index in last_failures.into_values() {
            let id = self.attempts[index].id;
            let tasks = self.tasks(id.kind());
            if self.phase == Phase::Setup
                && tasks.get(id.index).state == TaskState::Waiting
                && tasks.has_failed_too_often(id.index)
            {
                if tasks.may_give_up_another() {
                    self.finish_task(id, TaskState::GivenUp);
                } else {
                    self.fail_because_of(index, context);
                }
            }
        }
        let trackers = context.trackers;
        let is_lost = |attempt: &Attempt| !trackers.still_has(attempt.node, attempt.incarnation);
        self.settle_running(
            |attempt| !is_lost(attempt) && may_be_there(attempt),
            context,
        );
        if self.phase == Phase::Setup && !self.tasks(TaskKind::Setup).are_finished() {
            self.enqueue(TaskKind::Setup, 0, context);
        }
        self.advance(context);

        // A tracker that registered while the job was held may have come back without its outputs.
        self.rerun_needed_maps(is_lost, "its TaskTracker restarted", context);
    }
}

/// What a job is, and what clients and reducers are told of it.
impl Job {
    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    pub fn set_pool(&mut self, pool: PoolId) {
        self.pool = pool;
    }

    pub fn pool(&self) -> PoolId {
        self.pool
    }

    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    pub fn priority(&self) -> Priority {
        self.priority
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_))
    }

    pub fn is_decided(&self) -> bool {
        !matches!(self.phase, Phase::Held | Phase::Setup | Phase::Running)
    }

    fn tasks(&self, kind: TaskKind) -> &Tasks {
        &self.tasks[kind as usize]
    }

    fn tasks_mut(&mut self, kind: TaskKind) -> &mut Tasks {
        &mut self.tasks[kind as usize]
    }

    /// For an id that this job has made.
    fn task(&self, attempt: AttemptId) -> &Task {
        self.tasks(attempt.kind()).get(attempt.index)
    }

    /// For an id from a peer or the store, which may name anything.
    fn find_task(&self, attempt: AttemptId) -> Option<&Task> {
        self.tasks(attempt.kind()).all().get(attempt.index as usize)
    }

    pub fn has_task_of(&self, attempt: AttemptId) -> bool {
        self.find_task(attempt).is_some()
    }

    fn find_running(&self, attempt: AttemptId) -> Option<AttemptIndex> {
        let mut running = self.find_task(attempt)?.running.iter().copied();
        running.find(|&index| self.attempts[index].id == attempt)
    }

    pub fn running_attempts(&self) -> impl Iterator<Item = &Attempt> {
        let running = self.tasks.iter().flat_map(Tasks::running);
        running.map(|&index| &self.attempts[index])
    }

    pub fn attempts_from(&self, sequence: u32) -> &[Attempt] {
        let first = self
            .attempts
            .partition_point(|attempt| attempt.sequence < sequence);
        &self.attempts[first..]
    }

    fn winners(&self, kind: TaskKind) -> impl Iterator<Item = &Attempt> {
        self.tasks(kind)
            .all()
            .iter()
            .filter_map(|task| match task.state {
                TaskState::Succeeded(winner) => Some(&self.attempts[winner]),
                _ => None,
            })
    }

    fn progress(&self, kind: TaskKind) -> f32 {
        let tasks = self.tasks(kind);
        let has_succeeded = matches!(
            self.phase,
            Phase::Deciding(JobState::Succeeded)
                | Phase::Cleanup(JobState::Succeeded)
                | Phase::Ending(JobState::Succeeded)
        );
        if has_succeeded && !tasks.all().is_empty() {
            return 1.0;
        }
        if kind == TaskKind::Map
            && let Some(graph) = &self.graph
        {
            return graph.summary().progress();
        }
        // A task with two attempts counts with their mean.
        let share = |&index: &AttemptIndex| {
            let attempt = &self.attempts[index];
            attempt.progress() / self.task(attempt.id).running.len() as f32
        };
        let partial: f32 = tasks.running().iter().map(share).sum();
        (tasks.finished() as f32 + partial) / tasks.all().len().max(1) as f32
    }

    pub fn status_without_counters(&self) -> JobStatus {
        let state = match self.phase {
            Phase::Held | Phase::Setup => JobState::Prep,
            _ => JobState::Running,
        };
        JobStatus {
            job: self.id,
            name: self.spec.name.clone(),
            user: self.user.clone(),
            state: state.into(),
            priority: self.priority.into(),
            start_ms: self.start_ms,
            finish_ms: None,
            // A graph's maps are only the places of its workers.
            maps: if self.graph.is_some() {
                0
            } else {
                self.spec.maps
            },
            reduces: self.spec.reduces,
            map_progress: self.progress(TaskKind::Map),
            reduce_progress: self.progress(TaskKind::Reduce),
            counters: Vec::new(),
            failure: self.failure.clone(),
            failed_attempts: self.counters.failed_attempts(),
            output: self.spec.output.clone(),
            kind: self.spec.kind,
            driver: self.spec.driver,
            graph: self.graph.as_ref().map(|graph| graph.summary().clone()),
            exit_code: self.exit_code,
            queue: Some(self.queue.clone()),
            waiting: None,
            warning: None,
            map_counts: Some(self.counts(TaskKind::Map)),
            reduce_counts: Some(self.counts(TaskKind::Reduce)),
            waited_ms: Some(self.waited.as_millis() as u64),
            pipeline: self.spec.pipeline.clone(),
        }
    }

    fn counts(&self, kind: TaskKind) -> TaskCounts {
        let tasks = self.tasks(kind);
        // A task with two attempts counts once.
        let is_first =
            |&&index: &&AttemptIndex| self.task(self.attempts[index].id).running[0] == index;
        TaskCounts {
            finished: tasks.finished(),
            running: tasks.running().iter().filter(is_first).count() as u32,
        }
    }

    pub fn describe(
        &self,
        attempt: &Attempt,
        with_counters: bool,
        trackers: &Trackers,
    ) -> jobs::Attempt {
        let mut described = attempt.describe(trackers);
        if with_counters {
            described.counters = self.counters.with_names(attempt.counters());
        }
        described
    }

    pub fn status(&self) -> JobStatus {
        JobStatus {
            counters: self
                .counters
                .list(|slot| self.tasks(slot.kind()).running().len()),
            ..self.status_without_counters()
        }
    }

    fn run(&self) -> u32 {
        self.first_attempt_number / ATTEMPTS_PER_RUN
    }

    /// How many of this run's map completions a reducer has seen. Their order is not stored.
    fn seen(&self, request: &MapOutputsRequest) -> u32 {
        match request.run {
            Some(run) if run != self.run() => 0,
            _ => request.skip,
        }
    }

    pub fn has_map_completions_after(&self, request: &MapOutputsRequest) -> bool {
        self.map_completions.len() > self.seen(request) as usize
    }

    /// The current results of the maps that have finished since a reducer last asked.
    pub fn map_outputs(&self, request: &MapOutputsRequest, trackers: &Trackers) -> MapOutputList {
        let skip = self.seen(request);
        let unseen = self
            .map_completions
            .get(skip as usize..)
            .unwrap_or_default();
        let page = &unseen[..unseen.len().min(OUTPUT_PAGE)];
        let maps: BTreeSet<u32> = page.iter().copied().collect();
        let mut outputs = Vec::new();
        for index in maps {
            match self.tasks(TaskKind::Map).get(index).state {
                TaskState::Succeeded(winner) => {
                    let winner = &self.attempts[winner];
                    outputs.push(MapOutput {
                        attempt: winner.id,
                        address: Some(trackers.get(winner.node).info().address.clone()),
                    });
                }
                TaskState::GivenUp => outputs.push(MapOutput {
                    attempt: AttemptId::new(self.id, TaskKind::Map, index, 0),
                    address: None,
                }),
                // It runs again, and will be listed again.
                TaskState::Waiting | TaskState::Running | TaskState::Idle => {}
            }
        }
        MapOutputList {
            next: skip + page.len() as u32,
            outputs,
            run: Some(self.run()),
        }
    }
}

/// What it has and wants of the cluster.
impl Job {
    pub fn demand(&self) -> Demand {
        Slot::BOTH.map(|slot| self.wants(slot))
    }

    fn is_time_for(&self, slot: Slot) -> bool {
        let maps = self.tasks(TaskKind::Map);
        let may_start = match slot {
            Slot::Map => true,
            Slot::Reduce => f64::from(maps.finished()) >= self.slow_start * maps.all().len() as f64,
        };
        self.phase == Phase::Running && may_start
    }

    pub fn wants(&self, slot: Slot) -> bool {
        self.is_time_for(slot) && self.tasks(slot.kind()).want_slot()
    }

    /// Adds to the time lost in waiting. With half the slots that it could use, a job loses half of `time`.
    pub fn count_wait(&mut self, time: Duration, trackers: &Trackers) {
        let Some(slot) = Slot::BOTH
            .into_iter()
            .find(|&slot| self.startable(slot) > 0)
        else {
            return;
        };
        let running = self.running(slot);
        let usable = trackers
            .room_for(self.resources(slot), slot)
            .min(running + self.startable(slot))
            .max(1);
        self.waited += time * usable.saturating_sub(running) / usable;
    }

    pub fn has_tasks(&self, slot: Slot) -> bool {
        !self.tasks(slot.kind()).all().is_empty()
    }

    /// How many attempts run.
    pub fn running(&self, slot: Slot) -> u32 {
        self.tasks(slot.kind()).running().len() as u32
    }

    /// How many tasks wait, of a kind whose time has come.
    pub fn waiting(&self, slot: Slot) -> u32 {
        if self.is_time_for(slot) {
            self.tasks(slot.kind()).waiting()
        } else {
            0
        }
    }

    /// How many of those its limit lets start.
    pub fn startable(&self, slot: Slot) -> u32 {
        self.waiting(slot)
            .min(self.tasks(slot.kind()).below_limit())
    }

    pub fn waiting_tasks(&self, slot: Slot) -> impl Iterator<Item = u32> {
        let tasks = (0..).zip(self.tasks(slot.kind()).all());
        tasks
            .filter(|(_, task)| task.state == TaskState::Waiting)
            .map(|(index, _)| index)
    }

    /// The waiting tasks that have their input on the node.
    pub fn waiting_on(&self, slot: Slot, node: Place) -> impl Iterator<Item = u32> {
        self.tasks(slot.kind()).waiting_on(node)
    }

    pub fn resources(&self, slot: Slot) -> Resources {
        self.tasks(slot.kind()).resources()
    }

    pub fn resources_of(&self, attempt: AttemptId) -> Resources {
        self.tasks(attempt.kind()).resources()
    }

    pub fn running_limit(&self, slot: Slot) -> u32 {
        self.tasks(slot.kind()).running_limit()
    }

    /// 0 is no limit. Attempts that are beyond the new one go on.
    pub fn set_running_limit(&mut self, slot: Slot, limit: u32, context: &mut Context) {
        let name = match slot {
            Slot::Map => settings::RUNNING_MAP_LIMIT.name,
            Slot::Reduce => settings::RUNNING_REDUCE_LIMIT.name,
        };
        self.spec
            .settings
            .insert(name.to_owned(), limit.to_string());
        self.tasks_mut(slot.kind())
            .set_running_limit((limit > 0).then_some(limit));
        self.save(context);
        context.emit(Event::Demand(self.demand()));
    }

    /// The running attempts that may be killed for another's sake.
    pub fn preemptible(&self, slot: Slot) -> impl Iterator<Item = &Attempt> {
        let running = self.tasks(slot.kind()).running().iter();
        let attempts = running.map(|&index| &self.attempts[index]);
        attempts.filter(|attempt| {
            !attempt.may_commit() && self.task(attempt.id).has_attempt_numbers_to_spare()
        })
    }
}

/// Starting attempts, as the scheduler asks.
impl Job {
    /// It avoids a blacklisted node, unless there is no other for such a task.
    pub fn accepts_node(
        &self,
        slot: Slot,
        node: Place,
        trackers: &Trackers,
        now: Duration,
    ) -> bool {
        let is_unwanted = |node| self.blacklist.avoids(node, self.resources(slot), trackers);
        is_acceptable(node, trackers, now, is_unwanted) || self.gang_needs_all_nodes(trackers, now)
    }

    /// Whether it waits for a gang that does not fit the nodes that are not blacklisted.
    fn gang_needs_all_nodes(&self, trackers: &Trackers, now: Duration) -> bool {
        let Some(gang) = self.waiting_gang() else {
            return false;
        };
        let wanted = self.resources(Slot::Map);
        let workers = trackers.workers_at_once(wanted, now, |tracker| {
            self.can_run_on(tracker) && !self.blacklist.avoids(tracker.node(), wanted, trackers)
        });
        workers < gang
    }

    /// A task also avoids the nodes on which it has failed itself.
    pub fn task_accepts_node(
        &self,
        slot: Slot,
        task: u32,
        node: Place,
        trackers: &Trackers,
        now: Duration,
    ) -> bool {
        let is_unwanted = |node| {
            self.blacklist.avoids(node, self.resources(slot), trackers)
                || self.task_has_failed_on(slot.kind(), task, node)
        };
        is_acceptable(node, trackers, now, is_unwanted) || self.gang_needs_all_nodes(trackers, now)
    }

    /// Chooses a task for a free slot on a node that it accepts. The caller must then launch it.
    pub fn pick(&mut self, slot: Slot, offer: &Offer) -> Option<(u32, Role)> {
        let wanted = self.resources(slot);
        let is_avoided = |node| self.blacklist.avoids(node, wanted, offer.trackers);
        self.tasks[slot.kind() as usize].pick(offer, &self.attempts, is_avoided)
    }

    /// A TaskTracker of an earlier release would take this job's tasks for something else.
    pub fn can_run_on(&self, tracker: &Tracker) -> bool {
        self.spec.kind() == JobKind::MapReduce || tracker.info().knows_job_kinds()
    }

    /// The setup, cleanup or driver task that waits for a tracker.
    pub fn waiting_slotless_task(&self) -> Option<TaskKind> {
        let kind = match self.phase {
            Phase::Setup => TaskKind::Setup,
            Phase::Running if self.spec.kind() == JobKind::Driver => TaskKind::Driver,
            Phase::Cleanup(_) => TaskKind::Cleanup,
            _ => return None,
        };
        self.tasks(kind).running().is_empty().then_some(kind)
    }

    /// Whether any task of this job has.
    pub fn has_failed_on(&self, node: Place) -> bool {
        self.blacklist.has_failure_on(node)
    }

    pub fn task_has_failed_on(&self, kind: TaskKind, index: u32, node: Place) -> bool {
        self.tasks(kind).get(index).failed_on.contains(&node)
    }

    /// Starts an attempt, and returns the order for it, without the job's spec.
    pub fn launch(
        &mut self,
        kind: TaskKind,
        index: u32,
        role: Role,
        tracker: &Tracker,
        now: Now,
    ) -> Launch {
        let tasks = &mut self.tasks[kind as usize];
        let earlier_attempts = tasks.start_attempt(index, self.attempts.len());
        let id = AttemptId::new(
            self.id,
            kind,
            index,
            self.first_attempt_number + earlier_attempts,
        );
        let split = tasks.split(index);
        let attempt = Attempt::launch(id, self.next_sequence, role, split, tracker, now);
        self.attempts.push(attempt);
        self.next_sequence += 1;

        let winners = self.writers.iter().map(|writer| Winner {
            attempt: AttemptId::new(self.id, writer.kind(), writer.index, writer.number),
            output_files: writer.output_files,
        });
        Launch {
            attempt: id,
            user: self.user.clone(),
            token: None,
            staging: Staging::of(self.id).path,
            split: split.map(|split| split.meta.clone()),
            commit: self.phase == Phase::Cleanup(JobState::Succeeded),
            winners: winners.collect(),
            spec: None,
            masters: Vec::new(),
            is_killed: (self.phase == Phase::Cleanup(JobState::Killed)).then_some(true),
        }
    }

    /// The record of the attempt that has just been launched, if the next JobTracker could go on with it.
    pub fn record_of_launch(&self, trackers: &Trackers) -> Option<StoredAttempt> {
        let attempt = self.attempts.last()?;
        let is_long = !matches!(attempt.id.kind(), TaskKind::Setup | TaskKind::Cleanup);
        let can_go_on = is_long && self.spec.can_fail_over();
        can_go_on.then(|| attempt.to_stored(Vec::new(), trackers))
    }

    fn enqueue(&mut self, kind: TaskKind, index: u32, context: &mut Context) {
        let tasks = self.tasks_mut(kind);
        if Slot::of(kind).is_some() {
            tasks.enqueue(index, |node| {
                context.trackers.is_expected(node, context.now.uptime)
            });
            context.emit(Event::TasksEnqueued);
        } else {
            tasks.await_tracker();
            context.emit(Event::SlotlessTaskWaits);
        }
    }

    /// A restored job has tasks that are finished from the start.
    fn enqueue_unfinished(&mut self, slot: Slot, context: &mut Context) {
        let tasks = self.tasks_mut(slot.kind());
        for index in 0..tasks.all().len() as u32 {
            if tasks.get(index).state == TaskState::Waiting {
                tasks.enqueue(index, |node| {
                    context.trackers.is_expected(node, context.now.uptime)
                });
            }
        }
        if tasks.has_waiting() {
            context.emit(Event::TasksEnqueued);
        }
    }

    fn estimates(&self, kind: TaskKind, now: Duration) -> Estimates<'_> {
        // A reducer may have spent the time before the maps finished waiting for them.
        let earliest_start = match kind {
            TaskKind::Reduce => self.maps_finished_at,
            _ => Duration::ZERO,
        };
        Estimates {
            tasks: self.tasks(kind),
            attempts: &self.attempts,
            earliest_start,
            now,
        }
    }

    /// The tasks that deserve a speculative attempt.
    pub fn find_stragglers(&self, slot: Slot, rule: Speculation, now: Duration) -> Vec<Straggler> {
        let kind = slot.kind();
        let waits_for_maps = slot == Slot::Reduce && !self.tasks(TaskKind::Map).are_finished();
        if self.phase != Phase::Running || !self.tasks(kind).may_speculate() || waits_for_maps {
            return Vec::new();
        }
        let estimates = self.estimates(kind, now);
        match rule {
            Speculation::Late => estimates.stragglers_by_time_left(),
            Speculation::ProgressGap => estimates.stragglers_by_progress_gap(self.progress(kind)),
        }
    }

    pub fn clear_stragglers(&mut self, slot: Slot) {
        self.tasks_mut(slot.kind()).clear_stragglers();
    }

    /// The last one to be added is served first.
    pub fn add_straggler(&mut self, slot: Slot, task: u32, now: Duration) {
        self.tasks_mut(slot.kind()).add_straggler(task, now);
    }
}

/// How attempts end, and what that means for their tasks.
impl Job {
    /// Returns whether the report is about an attempt that runs on this node.
    pub fn report(
        &mut self,
        node: Place,
        mut report: AttemptReport,
        context: &mut Context,
    ) -> bool {
        let Some(index) = self.find_running(report.attempt) else {
            return false;
        };
        let attempt = &mut self.attempts[index];
        if attempt.node != node {
            return false;
        }
        attempt.update(&mut report, context.now.uptime);
        if report.state() != AttemptState::Succeeded && !report.counters.is_empty() {
            self.note_counters(index, std::mem::take(&mut report.counters));
        }
        let attempt = &self.attempts[index];
        match report.state() {
            AttemptState::Running => {}
            AttemptState::Succeeded => {
                let locality = attempt.locality;
                self.replace_counters(index, report.counters, locality);
                self.succeed(index, context);
            }
            reported @ (AttemptState::Failed | AttemptState::Killed) => {
                // Nobody knows what an attempt has met while there was no JobTracker.
                let is_adopted = attempt.id.number < self.first_attempt_number;
                let has_met_outage = is_adopted || context.outage_end > attempt.started;
                let is_excused = has_met_outage && !report.fatal;
                let state = if is_excused {
                    AttemptState::Killed
                } else {
                    reported
                };
                // A driver that has given up by itself would do so again.
                let has_given_up = attempt.id.kind() == TaskKind::Driver
                    && report.exit_code.is_some()
                    && !is_excused;
                if has_given_up {
                    self.exit_code = report.exit_code;
                }
                let retry = if report.fatal || has_given_up {
                    Retry::Pointless
                } else {
                    Retry::Allowed
                };
                self.end_attempt(index, state, context);
                self.retry(index, retry, context);
            }
        }
        true
    }

    /// Gives up an attempt through no fault of its own, if it still runs, and retries its task.
    pub fn abandon_attempt(&mut self, attempt: AttemptId, reason: &str, context: &mut Context) {
        if let Some(index) = self.find_running(attempt) {
            self.kill_attempt(index, reason, context);
            self.retry(index, Retry::Allowed, context);
        }
    }

    /// Whether an attempt may call its committer's `commitTask`. One running attempt of a task has
    /// that grant at a time, and it ends with the attempt.
    ///
    /// The grant is not stored. The attempt's twin is killed, so the next JobTracker finds no rival.
    pub fn grant_commit(&mut self, attempt: AttemptId, context: &mut Context) -> bool {
        let Some(asker) = self.find_running(attempt) else {
            return false;
        };
        let mut twins = self.task(attempt).running.clone();
        twins.retain(|index| *index != asker);
        if twins.iter().any(|&twin| self.attempts[twin].may_commit()) {
            return false;
        }
        self.attempts[asker].grant_commit();
        for twin in twins {
            self.kill_attempt(twin, &format!("{attempt} finished first"), context);
        }
        true
    }

    /// Ends a running attempt at a user's request. Returns whether it was running.
    pub fn stop_attempt(
        &mut self,
        attempt: AttemptId,
        state: AttemptState,
        user: &str,
        context: &mut Context,
    ) -> bool {
        let Some(index) = self.find_running(attempt) else {
            return false;
        };
        self.interrupt_attempt(index, state, &format!("stopped by {user}"), context);
        self.retry(index, Retry::Allowed, context);
        true
    }

    fn kill_attempt(&mut self, index: AttemptIndex, reason: &str, context: &mut Context) {
        self.interrupt_attempt(index, AttemptState::Killed, reason, context);
    }

    fn interrupt_attempt(
        &mut self,
        index: AttemptIndex,
        state: AttemptState,
        reason: &str,
        context: &mut Context,
    ) {
        let attempt = &mut self.attempts[index];
        attempt.set_message(reason);
        context.emit(Event::AttemptKilled {
            attempt: attempt.id,
            node: attempt.node,
        });
        self.end_attempt(index, state, context);
    }

    fn end_attempt(&mut self, index: AttemptIndex, state: AttemptState, context: &mut Context) {
        let attempt = &mut self.attempts[index];
        attempt.end(state, context.now);
        let id = attempt.id;
        self.tasks[id.kind() as usize].end_attempt(id.index, index);
        self.counters.count_ended(attempt);
        context.emit(Event::AttemptEnded {
            attempt: id,
            node: attempt.node,
            role: attempt.role,
        });
        let counters = match state {
            AttemptState::Succeeded => self.counters.with_names(&self.task(id).counters),
            _ => Vec::new(),
        };
        self.save_attempt(index, counters, context);
    }

    /// The first attempt to succeed wins its task.
    fn succeed(&mut self, winner: AttemptIndex, context: &mut Context) {
        let id = self.attempts[winner].id;
        if self.is_worker(id) {
            self.end_attempt(winner, AttemptState::Succeeded, context);
            self.tasks_mut(TaskKind::Map).make_idle(id.index);
            return;
        }
        if id.kind() == TaskKind::Map {
            self.time_nodes(id, context);
        }
        let took = self
            .estimates(id.kind(), context.now.uptime)
            .age(&self.attempts[winner]);
        self.tasks_mut(id.kind()).note_success(id.index, took);
        self.end_attempt(winner, AttemptState::Succeeded, context);
        self.finish_task(id, TaskState::Succeeded(winner));
        for loser in self.task(id).running.clone() {
            self.kill_attempt(loser, &format!("{id} finished first"), context);
        }
        self.advance(context);
    }

    /// Tells how fast the nodes are that were running a map.
    fn time_nodes(&self, winner: AttemptId, context: &mut Context) {
        let estimates = self.estimates(TaskKind::Map, context.now.uptime);
        let Some(usual_time) = estimates.usual_time(winner.index) else {
            return;
        };
        for &index in &self.task(winner).running {
            let attempt = &self.attempts[index];
            let time_left = if attempt.id == winner {
                0.0
            } else {
                estimates.time_left(attempt)
            };
            context.emit(Event::NodeTimed {
                node: attempt.node,
                slowness: estimates.slowness(attempt, time_left, usual_time),
            });
        }
    }

    fn finish_task(&mut self, attempt: AttemptId, state: TaskState) {
        self.tasks_mut(attempt.kind()).finish(attempt.index, state);
        if attempt.kind() == TaskKind::Map {
            self.map_completions.push(attempt.index);
        }
    }

    /// For an attempt that has not succeeded, and so does not count in the job's totals.
    fn note_counters(&mut self, index: AttemptIndex, mut counters: Vec<Counter>) {
        counters.truncate(UNFINISHED_COUNTERS);
        self.attempts[index].set_counters(counters, |named| self.counters.without_names(named));
    }

    fn replace_counters(
        &mut self,
        index: AttemptIndex,
        counters: Vec<Counter>,
        locality: Option<Locality>,
    ) {
        let attempt = &mut self.attempts[index];
        attempt.set_counters(counters, |named| self.counters.add(named, locality));
        let id = attempt.id;
        let new = attempt.counters().clone();
        let old = self.tasks_mut(id.kind()).replace_counters(id.index, new);
        self.counters.subtract(&old);
    }

    fn count_failure(&mut self, index: AttemptIndex) {
        let Attempt { id, node, .. } = self.attempts[index];
        self.tasks_mut(id.kind()).note_failure(id.index, node);
        self.blacklist.count_failure(node);
    }

    /// Follows up an attempt that has failed or been killed.
    fn retry(&mut self, index: AttemptIndex, retry: Retry, context: &mut Context) {
        let id = self.attempts[index].id;
        if self.is_worker(id) {
            self.lose_worker(index, retry, context);
            return;
        }
        if self.attempts[index].state() == AttemptState::Failed {
            self.count_failure(index);
            self.tasks_mut(id.kind())
                .want_retry(id.index, context.now.uptime);
        }
        let tasks = self.tasks(id.kind());
        let task = tasks.get(id.index);
        if !task.running.is_empty() {
            return;
        }
        let gets_another_attempt = retry == Retry::Allowed
            && !tasks.has_failed_too_often(id.index)
            && task.has_attempt_numbers_left();
        if gets_another_attempt {
            self.enqueue(id.kind(), id.index, context);
            self.advance(context);
        } else if tasks.may_give_up_another() {
            self.finish_task(id, TaskState::GivenUp);
            self.advance(context);
        } else {
            self.fail_because_of(index, context);
        }
    }

    fn fail_because_of(&mut self, index: AttemptIndex, context: &mut Context) {
        let attempt = &self.attempts[index];
        let message = attempt.message();
        let cause = match attempt.id.kind() {
            TaskKind::Setup => message.to_owned(),
            TaskKind::Cleanup => format!("the cleanup failed: {message}"),
            TaskKind::Driver => format!("the driver failed: {message}"),
            TaskKind::Map if self.graph.is_some() => {
                format!("its workers keep failing, last {}: {message}", attempt.id)
            }
            TaskKind::Map | TaskKind::Reduce => {
                let task = attempt.id.task_name();
                let times = text::count(self.task(attempt.id).failed_on.len(), "time");
                let node = &context.trackers.get(attempt.node).info().node;
                format!("{task} failed {times}, last on {node}: {message}")
            }
        };
        self.decide(JobState::Failed, Some(cause), context);
    }

    fn has_copying_left(&self) -> bool {
        let reduces = self.tasks(TaskKind::Reduce);
        let is_copying = |&index: &AttemptIndex| self.attempts[index].progress() <= COPY_PHASE_END;
        self.phase == Phase::Running
            && (reduces.has_waiting() || reduces.running().iter().any(is_copying))
    }

    /// Has the maps run again whose outputs are lost. If no reducer has copying left to do, that
    /// waits until a later attempt asks for one.
    pub fn rerun_needed_maps(
        &mut self,
        is_lost: impl Fn(&Attempt) -> bool,
        reason: &str,
        context: &mut Context,
    ) {
        if !self.has_copying_left() {
            return;
        }
        let lost = self.winners(TaskKind::Map).filter(|map| is_lost(map));
        let lost: Vec<AttemptId> = lost.map(|map| map.id).collect();
        for map in lost {
            if let Some(index) = self.find_map_output(map) {
                self.lose_output(index, AttemptState::Killed, reason, context);
            }
        }
    }

    /// It counts against the map only if its node is there and yet cannot serve it.
    pub fn fetch_failed(
        &mut self,
        reduce: AttemptId,
        map: AttemptId,
        cause: &str,
        context: &mut Context,
    ) {
        if self.find_running(reduce).is_none() {
            return;
        }
        let Some(index) = self.find_map_output(map) else {
            return;
        };
        let Attempt {
            node, incarnation, ..
        } = self.attempts[index];
        let trackers = context.trackers;
        let is_there = trackers.still_has(node, incarnation)
            && trackers.is_live(trackers.get(node), context.now.uptime);
        let state = if is_there {
            AttemptState::Failed
        } else {
            AttemptState::Killed
        };
        let reason = format!(
            "{reduce} could not fetch it: {}",
            text::abridge(cause, 1000)
        );
        self.lose_output(index, state, &reason, context);
    }

    /// Finds an attempt only if it is a map whose output reducers are sent to.
    fn find_map_output(&self, map: AttemptId) -> Option<AttemptIndex> {
        if self.phase != Phase::Running || self.spec.reduces == 0 || map.kind() != TaskKind::Map {
            return None;
        }
        match self.find_task(map)?.state {
            TaskState::Succeeded(winner) if self.attempts[winner].id == map => Some(winner),
            _ => None,
        }
    }

    fn lose_output(
        &mut self,
        index: AttemptIndex,
        state: AttemptState,
        reason: &str,
        context: &mut Context,
    ) {
        let attempt = &mut self.attempts[index];
        attempt.lose_output(state, reason);
        self.counters.count_failed_or_killed(attempt);
        let id = attempt.id;
        self.tasks_mut(TaskKind::Map).unfinish_one();
        let counters = self.counters.with_names(&self.task(id).counters);
        self.save_attempt(index, counters, context);
        self.retry(index, Retry::Allowed, context);
    }

    /// `counted` are its counters, if they are part of the job's totals.
    fn save_attempt(&self, index: AttemptIndex, counted: Vec<Counter>, context: &mut Context) {
        let attempt = &self.attempts[index];
        let mut stored = attempt.to_stored(counted, context.trackers);
        if stored.counters.is_empty() {
            stored.attempt.counters = self.counters.with_names(attempt.counters());
        }
        context.emit(Event::SaveAttempt(Box::new(stored)));
    }
}

/// A graph's workers.
impl Job {
    fn is_worker(&self, attempt: AttemptId) -> bool {
        self.graph.is_some() && attempt.kind() == TaskKind::Map
    }

    pub fn workers(&self, trackers: &Trackers) -> Vec<GraphWorker> {
        let mut workers = Vec::new();
        for &index in self.tasks(TaskKind::Map).running() {
            let attempt = &self.attempts[index];
            workers.push(GraphWorker {
                attempt: attempt.id,
                tracker: trackers.get(attempt.node).info().clone(),
            });
        }
        workers
    }

    /// Why it has been stopped, if it has.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// The size of the gang that it can do nothing without, and has too few workers for.
    pub fn waiting_gang(&self) -> Option<u32> {
        let gang = self.graph.as_ref()?.summary().waiting_gang;
        (self.phase == Phase::Running && gang > self.running(Slot::Map)).then_some(gang)
    }

    pub fn hear_coordinator(&mut self, summary: GraphSummary, wanted_workers: u32, now: Now) {
        if let Some(graph) = &mut self.graph {
            graph.hear(summary, wanted_workers, now.uptime);
        }
    }

    pub fn count_preempted_worker(&mut self) {
        if let Some(graph) = &mut self.graph {
            graph.count_preemption();
        }
    }

    pub fn preempted_workers(&self) -> Option<u32> {
        self.graph.as_ref().map(Graph::preemptions)
    }

    /// Has as many more workers wait as it takes to have `count`, the first ones near `places`.
    pub fn want_workers(&mut self, count: u32, mut places: Vec<Split>, context: &mut Context) {
        if self.phase != Phase::Running {
            return;
        }
        let missing = count.saturating_sub(self.running(Slot::Map));
        places.resize(missing as usize, Split::default());
        self.tasks_mut(TaskKind::Map).wait_near(places, |node| {
            context.trackers.is_expected(node, context.now.uptime)
        });
        if missing > 0 {
            context.emit(Event::TasksEnqueued);
        }
        context.emit(Event::Demand(self.demand()));
    }

    /// Gives all its slots back. Its workers are idle, since it waits for a gang.
    pub fn make_way_for(&mut self, other: JobId, context: &mut Context) {
        self.want_workers(0, Vec::new(), context);
        let reason = format!("its slot was needed for a gang of {other}");
        for worker in self.workers(context.trackers) {
            self.abandon_attempt(worker.attempt, &reason, context);
        }
    }

    /// The coordinator asks for another if it still needs one.
    fn lose_worker(&mut self, index: AttemptIndex, retry: Retry, context: &mut Context) {
        let attempt = &self.attempts[index];
        let has_failed = attempt.state() == AttemptState::Failed;
        let task = attempt.id.index;
        self.tasks_mut(TaskKind::Map).make_idle(task);
        if !has_failed {
            return;
        }
        self.count_failure(index);
        let max_attempts = self.tasks(TaskKind::Map).max_attempts();
        let graph = self.graph.as_mut().expect("only a graph has workers");
        if graph.count_failure(max_attempts) || retry == Retry::Pointless {
            self.fail_because_of(index, context);
        }
    }

    pub fn is_abandoned(&self, context: &Context) -> bool {
        let is_silent = |graph: &Graph| graph.is_abandoned(context.now.uptime, context.outage_end);
        self.phase != Phase::Held && self.graph.as_ref().is_some_and(is_silent)
    }
}

/// The job's own way through its phases.
impl Job {
    /// Takes the step that the tasks now allow.
    fn advance(&mut self, context: &mut Context) {
        context.emit(Event::Progressed);
        if !self.tasks(TaskKind::Map).are_finished() {
            self.maps_finished_at = Duration::ZERO;
        } else if self.maps_finished_at.is_zero() {
            self.maps_finished_at = context.now.uptime;
        }
        match self.phase {
            Phase::Setup if self.tasks(TaskKind::Setup).are_finished() => {
                self.phase = Phase::Running;
                for slot in Slot::BOTH {
                    self.enqueue_unfinished(slot, context);
                }
                if self.waiting_slotless_task().is_some() && !self.is_complete() {
                    self.enqueue(TaskKind::Driver, 0, context);
                }
                self.advance(context);
            }
            Phase::Running if self.is_complete() => self.decide(JobState::Succeeded, None, context),
            Phase::Cleanup(verdict) if self.tasks(TaskKind::Cleanup).are_finished() => {
                self.end(verdict, context);
            }
            _ => context.emit(Event::Demand(self.demand())),
        }
    }

    /// Whether the tasks that write the output have all finished. A map that runs again after the
    /// reducers have fetched from it is one of those if it makes files of its own.
    fn is_complete(&self) -> bool {
        match self.spec.kind() {
            JobKind::MapReduce | JobKind::Java => {}
            JobKind::Graph => return false,
            JobKind::Driver => return self.tasks(TaskKind::Driver).are_finished(),
        }
        if !self.tasks(TaskKind::Reduce).are_finished() {
            return false;
        }
        if self.tasks(TaskKind::Map).are_finished() {
            return true;
        }
        if self.spec.reduces == 0 {
            return false;
        }
        // A reducer of an earlier run may have read a map whose success was never stored.
        let maps = self.tasks(TaskKind::Map).all();
        if !maps.iter().all(|map| map.has_finished_once) {
            return false;
        }
        let owes_files =
            |attempt: &Attempt| attempt.output_files() > 0 && !self.task(attempt.id).is_finished();
        !self.attempts.iter().any(owes_files)
    }

    fn winning_writers(&self) -> Vec<Writer> {
        let winners = self
            .winners(TaskKind::Map)
            .chain(self.winners(TaskKind::Reduce));
        winners
            .filter(|winner| winner.output_files() > 0)
            .map(|winner| Writer {
                kind: winner.id.kind,
                index: winner.id.index,
                number: winner.id.number,
                output_files: winner.output_files(),
            })
            .collect()
    }

    /// Settles how the job ends.
    pub fn decide(&mut self, state: JobState, failure: Option<String>, context: &mut Context) {
        // A cleanup that was to remove the output has failed, and there is nothing more to try.
        if let Phase::Cleanup(earlier @ (JobState::Failed | JobState::Killed)) = self.phase {
            let first_failure = self.failure.take().unwrap_or_default();
            let output = &self.spec.output;
            let cause = failure.unwrap_or_default();
            self.failure = Some(format!("{first_failure}\n{output} was left: {cause}"));
            self.end(earlier, context);
            return;
        }
        let writers = match state {
            JobState::Succeeded => self.winning_writers(),
            _ => Vec::new(),
        };
        let verdict = Verdict {
            state: state.into(),
            failure,
            writers,
            exit_code: self.exit_code,
        };
        self.adopt_verdict(verdict, context);
    }

    /// Stops the job's attempts, and has the verdict recorded.
    pub fn adopt_verdict(&mut self, verdict: Verdict, context: &mut Context) {
        self.phase = Phase::Deciding(verdict.state());
        self.failure = verdict.failure.clone();
        self.exit_code = verdict.exit_code;
        self.writers = verdict.writers.clone();
        // A cleanup is run again even if an earlier one has finished, since that is always safe.
        self.tasks_mut(TaskKind::Cleanup).reset();
        let running: Vec<AttemptIndex> = self
            .tasks
            .iter()
            .flat_map(Tasks::running)
            .copied()
            .collect();
        for index in running {
            self.kill_attempt(index, "its job had ended", context);
        }
        self.save(context);
        context.emit(Event::Decided(Box::new(verdict)));
    }

    /// Returns whether a cleanup task now waits.
    pub fn verdict_is_durable(&mut self, context: &mut Context) -> bool {
        let Phase::Deciding(verdict) = self.phase else {
            return false;
        };
        let was_never_started = self.attempts.is_empty() && self.first_attempt_number == 0;
        if was_never_started {
            self.end(verdict, context);
            return false;
        }
        self.phase = Phase::Cleanup(verdict);
        context.emit(Event::Progressed);
        self.enqueue(TaskKind::Cleanup, 0, context);
        true
    }

    /// Returns whether that has stopped it. A job whose end is decided goes on to that end.
    pub fn kill(&mut self, reason: &str, context: &mut Context) -> bool {
        if self.is_decided() {
            return false;
        }
        self.decide(JobState::Killed, Some(reason.to_owned()), context);
        true
    }

    /// Returns whether that has stopped it. Not even a cleanup can go on without the job's tokens.
    pub fn revoke(&mut self, context: &mut Context) -> bool {
        if matches!(self.phase, Phase::Deciding(_) | Phase::Ending(_)) {
            return false;
        }
        let verdict = Verdict {
            state: JobState::Killed.into(),
            failure: Some(REVOKED.to_owned()),
            ..Verdict::default()
        };
        self.adopt_verdict(verdict, context);
        true
    }

    pub fn end_revoked(&mut self, context: &mut Context) {
        self.failure = Some(REVOKED.to_owned());
        self.end(JobState::Killed, context);
    }

    fn end(&mut self, verdict: JobState, context: &mut Context) {
        tracing::info!(job = %self.id, failure = self.failure, "{verdict:?}");
        self.phase = Phase::Ending(verdict);
        let mut status = self.status();
        status.set_state(verdict);
        status.finish_ms = Some(context.now.wall_ms);
        context.emit(Event::Ended(Box::new(status)));
    }

    /// The scheduler must not have the job in its queues meanwhile.
    pub fn set_priority(&mut self, priority: Priority, context: &mut Context) {
        self.priority = priority;
        self.save(context);
    }

    fn save(&self, context: &mut Context) {
        let verdict = match self.phase {
            // A graph's winners cannot be worked out from its attempts. If they do not reach the
            // NameNode, its coordinator names them again.
            Phase::Deciding(JobState::Succeeded) | Phase::Cleanup(JobState::Succeeded)
                if self.graph.is_some() =>
            {
                None
            }
            Phase::Deciding(verdict) | Phase::Cleanup(verdict) => Some(verdict.into()),
            _ => None,
        };
        context.emit(Event::SaveJob(Box::new(StoredJob {
            status: self.status_without_counters(),
            spec: Some(self.spec.clone()),
            verdict,
        })));
    }

    pub fn check_invariants(&self) {
        let may_run: &[TaskKind] = match self.phase {
            Phase::Held | Phase::Deciding(_) | Phase::Ending(_) => &[],
            Phase::Setup => &[TaskKind::Setup],
            Phase::Running => &[TaskKind::Map, TaskKind::Reduce, TaskKind::Driver],
            Phase::Cleanup(_) => &[TaskKind::Cleanup],
        };
        for (index, attempt) in self.attempts.iter().enumerate() {
            let id = attempt.id;
            let is_running = attempt.state() == AttemptState::Running;
            assert_eq!(self.task(id).running.contains(&index), is_running, "{id}");
            assert_eq!(
                self.tasks(id.kind()).running().contains(&index),
                is_running,
                "{id}"
            );
            assert!(
                !is_running || may_run.contains(&id.kind()),
                "{id} runs in {:?}",
                self.phase
            );
        }
        assert!(self.attempts.is_sorted_by(|a, b| a.sequence < b.sequence));
        if self.phase == Phase::Running {
            assert!(
                !self.is_complete(),
                "{} is complete, and has no verdict",
                self.id
            );
            for slot in Slot::BOTH {
                self.tasks(slot.kind()).check_invariants(&self.attempts);
            }
        }
        let tasks = self.tasks.iter().flat_map(Tasks::all);
        self.counters
            .check_invariants(tasks.map(|task| &task.counters));
    }
}
