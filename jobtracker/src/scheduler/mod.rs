//! Scheduling: matching free slots with waiting tasks.
//!
//! Each TaskTracker has slots for maps and for reducers. Hadoop fills them when a heartbeat comes.
//! Here it happens as soon as a slot or a task appears, and always by an *offer* of one slot:
//!
//! 1. **Which job?** `queues.rs` keeps the jobs that want such a slot in order, by fair share,
//!    priority and age. The offer goes down that list until a job takes it. A job that asks for memory
//!    or cores needs room on the node too (`placement.rs`).
//! 2. **Which task?** The job takes a task that has failed elsewhere, or else the one whose input
//!    is nearest: on the node, in the rack, anywhere (`sengi_spec::waiting`).
//! 3. **Or none?** A job with nothing near passes, since a better slot is likely to come free soon.
//!    It goes one step further from its input for each delay that it has waited. This is delay
//!    scheduling (Zaharia and others, 2010). A job also passes up nodes on which it has failed too
//!    often, unless that goes for all, or its gang does not fit the others.
//! 4. **Speculation.** With no task waiting, a job takes the slot for a second attempt of a
//!    straggler, and the first to succeed wins. Each tick chooses the stragglers anew, by LATE
//!    (Zaharia and others, 2008): those with the longest time left, within a cap, and never for a
//!    node that is slow itself.
//!
//! Setup and cleanup tasks take no slot, so a full cluster cannot keep a job from ending. Nor do
//! detached drivers, which would otherwise hold the slots that their own jobs wait for. No step
//! walks the waiting tasks, so a heartbeat costs the same however many there are.
//!
//! **Gangs.** A graph gathers the workers for a gang one slot at a time, so two graphs could each hold
//! a part of what the other needs. Of the graphs that wait for a gang, only the first may therefore
//! hold slots ([`Scheduler::first_gang`]). This is wound-wait (Rosenkrantz and others, 1978).
//!
//! Offers share out only the slots that come free. `preemption.rs` takes back those that do not.

mod changes;
mod config;
mod explanation;
mod placement;
mod preemption;
mod queues;
mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::settings::Speculation;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{QueueStatus, SchedulerStatus, TaskKind};
use sengi_proto::live_jobs::Storage;
use sengi_proto::{AttemptId, JobId};
use sengi_spec::place::Place;

use self::changes::Changes;
pub use self::config::SchedulerConfig;
pub use self::explanation::Explainer;
pub use self::placement::reducer_in_the_way;
use self::placement::{Reservations, Reserved};
pub use self::preemption::Preemption;
use self::preemption::Starvation;
pub use self::queues::PoolId;
use self::queues::Queues;
use crate::effect::Effect;
use crate::job::{Demand, Job, Offer, Role, SLOW, Straggler};
use crate::resources::NodeSize;
use crate::slot::Slot;
use crate::trackers::{Tracker, Trackers};

/// The cluster runs at most one speculative attempt for this many slots.
const SLOTS_PER_SPECULATION: u32 = 10;

/// What the scheduler works on.
pub struct Cluster<'a> {
    pub jobs: &'a mut BTreeMap<JobId, Job>,
    pub trackers: &'a mut Trackers,
    pub storage: Storage,
    pub masters: &'a [String],
    pub effects: &'a mut Vec<Effect>,
    pub now: Now,
}

/// An attempt to start.
struct Assignment {
    job: JobId,
    kind: TaskKind,
    index: u32,
    role: Role,
    node: Place,
}

impl Assignment {
    fn pick(job: &mut Job, slot: Slot, offer: &Offer) -> Option<Self> {
        let (index, role) = job.pick(slot, offer)?;
        Some(Self {
            job: job.id(),
            kind: slot.kind(),
            index,
            role,
            node: offer.node,
        })
    }
}

/// A straggler among those of all jobs.
struct Candidate {
    job: JobId,
    slot: Slot,
    straggler: Straggler,
}

pub struct Scheduler {
    queues: Queues,
    reservations: Reservations,
    /// By kind of slot.
    starvation: [Starvation; 2],
    /// Jobs whose setup, cleanup or driver task waits for a tracker.
    slotless: BTreeSet<JobId>,
    changes: Changes,
    speculative_attempts: usize,
    /// A node that is slower than this gets no speculative attempts.
    slowness_limit: f32,
}

impl Scheduler {
    pub fn new(config: SchedulerConfig) -> Self {
        Self {
            queues: Queues::new(config, NodeSize::default()),
            reservations: Reservations::default(),
            starvation: Default::default(),
            slotless: BTreeSet::new(),
            changes: Changes::default(),
            speculative_attempts: 0,
            slowness_limit: f32::INFINITY,
        }
    }

    pub fn config(&self) -> &SchedulerConfig {
        self.queues.config()
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// Gives a job its pool.
    pub fn admit(&mut self, job: &mut Job) {
        job.set_pool(self.queues.pool_for(job));
    }

    /// Sorts all jobs into new queues, and counts their attempts again.
    pub fn configure(&mut self, config: SchedulerConfig, cluster: &mut Cluster) {
        self.queues = Queues::new(config, cluster.trackers.largest());
        self.starvation = Default::default();
        for job in cluster.jobs.values_mut() {
            self.admit(job);
            for slot in Slot::BOTH {
                for _ in 0..job.running(slot) {
                    self.queues.count_started(job, slot);
                }
            }
            self.requeue(job);
        }
        self.offer_all_anew();
    }

    /// Has the next dispatch offer all free slots to all jobs.
    pub fn offer_all_anew(&mut self) {
        self.changes.is_general = true;
    }

    pub fn note_new_tasks(&mut self, job: JobId) {
        self.changes.jobs.insert(job);
    }

    pub fn note_free_slot(&mut self, node: Place) {
        self.changes.nodes.insert(node);
    }

    pub fn add_slotless(&mut self, job: JobId) {
        self.slotless.insert(job);
    }

    pub fn set_demand(&mut self, job: &Job, demand: Demand) {
        if self.queues.set_demand(job, demand) {
            self.note_new_tasks(job.id());
        }
    }

    /// Takes a job out of the queues for slots.
    pub fn dequeue(&mut self, job: &Job) {
        self.queues.set_demand(job, Demand::default());
    }

    /// Puts a job back, with nothing new to offer.
    pub fn requeue(&mut self, job: &Job) {
        self.queues.set_demand(job, job.demand());
    }

    /// Forgets all that a job was waiting for.
    pub fn withdraw(&mut self, job: &Job) {
        self.dequeue(job);
        self.slotless.remove(&job.id());
        for slot in Slot::BOTH {
            self.changes.is_general |= self.reservations.release(job.id(), slot);
        }
    }

    pub fn attempt_started(&mut self, job: &Job, attempt: AttemptId, role: Role) {
        if role == Role::Speculative {
            self.speculative_attempts += 1;
        }
        if let Some(slot) = Slot::of(attempt.kind()) {
            self.queues.count_started(job, slot);
        }
    }

    pub fn attempt_ended(
        &mut self,
        job: &Job,
        attempt: AttemptId,
        role: Role,
        trackers: &Trackers,
    ) {
        if role == Role::Speculative {
            self.speculative_attempts -= 1;
        }
        if let Some(slot) = Slot::of(attempt.kind()) {
            // A cap or a limit may have kept tasks from slots on other nodes.
            let queue = job.pool().queue;
            let is_capped = self.config().queues[queue].cap_percent < 100;
            self.changes.is_general |=
                is_capped && self.queues.is_at_cap(queue, slot, trackers.slots(slot));
            self.queues.count_ended(job, slot);
            self.set_demand(job, job.demand());
        }
    }

    /// Makes the offers that the changes call for, one to a tracker in each round, so that the work
    /// spreads.
    pub fn dispatch(&mut self, cluster: &mut Cluster) {
        if cluster.trackers.largest() != self.queues.largest_node() {
            self.configure(self.config().clone(), cluster);
        }
        if !self.slotless.is_empty() && cluster.storage != Storage::Unavailable {
            for job in self.slotless.clone() {
                self.launch_slotless(job, cluster);
            }
        }
        let changes = std::mem::take(&mut self.changes);
        for slot in Slot::BOTH {
            let slots = cluster.trackers.slots(slot);
            if self.queues.in_order(slot, slots).next().is_none() {
                continue;
            }
            let mut round = if changes.is_general || !changes.jobs.is_empty() {
                cluster.trackers.with_free(slot)
            } else {
                Vec::from_iter(changes.nodes.iter().copied())
            };
            while !round.is_empty() {
                round.retain(|&node| self.offer(node, slot, changes.takers_on(node), cluster));
            }
        }
    }

    /// Returns whether a task was started.
    fn offer(
        &mut self,
        node: Place,
        slot: Slot,
        takers: Option<&BTreeSet<JobId>>,
        cluster: &mut Cluster,
    ) -> bool {
        let Some(assignment) = self.assign(node, slot, takers, cluster) else {
            return false;
        };
        self.launch(assignment, cluster);
        true
    }

    fn assign(
        &mut self,
        node: Place,
        slot: Slot,
        takers: Option<&BTreeSet<JobId>>,
        cluster: &mut Cluster,
    ) -> Option<Assignment> {
        let trackers = &*cluster.trackers;
        let tracker = trackers.get(node);
        if cluster.storage != Storage::Available
            || !tracker.has_free(slot)
            || !trackers.is_live(tracker, cluster.now.uptime)
        {
            return None;
        }
        let offer = self.offer_on(node, trackers, cluster.now);
        let holder = self.reservations.holder(node);
        let mut reserved = Reserved::on_offer(slot, holder, cluster.jobs, trackers);
        for id in self.queues.in_order(slot, trackers.slots(slot)) {
            let is_holder = holder == Some((id, slot));
            if takers.is_some_and(|takers| !takers.contains(&id)) && !is_holder {
                continue;
            }
            let job = cluster.jobs.get_mut(&id).expect("a queued job is live");
            if reserved.keeps_out(job, slot, tracker)
                || !placement::may_use(job, slot, tracker, trackers, offer.now)
            {
                continue;
            }
            if !trackers.has_room(tracker, job.resources(slot)) {
                if reserved == Reserved::Nothing && job.startable(slot) > 0 {
                    self.reservations.reserve(node, id, slot);
                }
                if self.reservations.holder(node) == Some((id, slot)) {
                    reserved = Reserved::All;
                }
                continue;
            }
            if is_holder {
                self.reservations.release(id, slot);
            }
            if let Some(assignment) = Assignment::pick(job, slot, &offer) {
                return Some(assignment);
            }
        }
        None
    }

    fn offer_on<'a>(&self, node: Place, trackers: &'a Trackers, now: Now) -> Offer<'a> {
        let tracker = trackers.get(node);
        Offer {
            node,
            rack: tracker.rack(),
            is_fast_enough: tracker.slowness() <= self.slowness_limit,
            now: now.uptime,
            delay: self.config().locality_delay,
            trackers,
        }
    }

    /// Ends the reservations that their jobs have no use for any more.
    pub fn review_reservations(&mut self, cluster: &mut Cluster) {
        let trackers = &*cluster.trackers;
        for (id, slot, node) in self.reservations.all() {
            let job = &cluster.jobs[&id];
            let tracker = trackers.get(node);
            let is_of_use = job.startable(slot) > 0
                && !self
                    .queues
                    .is_at_cap(job.pool().queue, slot, trackers.slots(slot))
                && placement::may_use(job, slot, tracker, trackers, cluster.now.uptime);
            if !is_of_use {
                self.reservations.release(id, slot);
            }
        }
    }

    /// The caller kills each one's victims, and then calls [`Self::hand_over`].
    pub fn plan_preemption(&mut self, slot: Slot, cluster: &Cluster) -> Vec<Preemption> {
        if cluster.storage != Storage::Available {
            return Vec::new();
        }
        self.starvation[slot as usize].plan(slot, &self.queues, cluster)
    }

    pub fn hand_over(&mut self, preemption: &Preemption, cluster: &mut Cluster) {
        let Preemption {
            job: id,
            slot,
            node,
            ..
        } = *preemption;
        let offer = Offer {
            delay: Duration::ZERO,
            ..self.offer_on(node, cluster.trackers, cluster.now)
        };
        let job = cluster.jobs.get_mut(&id).expect("a starved job is live");
        if cluster.trackers.get(node).has_free(slot)
            && let Some(assignment) = Assignment::pick(job, slot, &offer)
        {
            self.launch(assignment, cluster);
        }
    }

    fn launch_slotless(&mut self, id: JobId, cluster: &mut Cluster) {
        let job = &cluster.jobs[&id];
        let kind = job.waiting_slotless_task().expect("it was listed for one");
        // Setup and cleanup only change names, so they need no DataNode.
        if kind == TaskKind::Driver && cluster.storage != Storage::Available {
            return;
        }
        let can_take = |tracker: &&Tracker| {
            kind != TaskKind::Driver || (job.can_run_on(tracker) && has_room_for_driver(tracker))
        };
        // The lowest wins. A node that has run the job may have a process of it ready.
        let rank = |tracker: &&Tracker| {
            (
                job.task_has_failed_on(kind, 0, tracker.node()),
                job.has_failed_on(tracker.node()),
                !tracker.has_job(id),
                tracker.attempts().len(),
            )
        };
        let Some(tracker) = cluster
            .trackers
            .live(cluster.now.uptime)
            .filter(can_take)
            .min_by_key(rank)
        else {
            return;
        };
        let assignment = Assignment {
            job: id,
            kind,
            index: 0,
            role: Role::Regular,
            node: tracker.node(),
        };
        self.slotless.remove(&id);
        self.launch(assignment, cluster);
    }

    fn launch(&mut self, assignment: Assignment, cluster: &mut Cluster) {
        let Assignment {
            job: id,
            kind,
            index,
            role,
            node,
        } = assignment;
        let job = cluster.jobs.get_mut(&id).expect("an assigned job is live");
        let mut launch = job.launch(kind, index, role, cluster.trackers.get(node), cluster.now);
        if cluster.trackers.add_job(node, id) {
            launch.spec = Some(job.spec().clone());
        }
        launch.masters = cluster.masters.to_vec();
        if let Some(stored) = job.record_of_launch(cluster.trackers) {
            cluster.effects.push(Effect::SaveAttempt(Box::new(stored)));
        }
        self.attempt_started(job, launch.attempt, role);
        self.requeue(job);
        if let Some(slot) = Slot::of(kind) {
            self.changes.is_general |= self.reservations.release(id, slot);
        }
        cluster
            .trackers
            .occupy(node, launch.attempt, job.resources_of(launch.attempt));
        cluster
            .trackers
            .order(node, Order::Launch(Box::new(launch)));
    }

    /// Chooses the stragglers that free slots may be given until the next tick.
    pub fn plan_speculation(&mut self, cluster: &mut Cluster) {
        let now = cluster.now.uptime;
        let rule = self.config().speculation;
        let mut candidates = Vec::new();
        for (&id, job) in cluster.jobs.iter_mut() {
            for slot in Slot::BOTH {
                job.clear_stragglers(slot);
                for straggler in job.find_stragglers(slot, rule, now) {
                    candidates.push(Candidate {
                        job: id,
                        slot,
                        straggler,
                    });
                }
            }
        }
        candidates.sort_by(|a, b| {
            b.straggler
                .seconds_left
                .total_cmp(&a.straggler.seconds_left)
        });
        if rule == Speculation::Late && !candidates.is_empty() {
            let cap = speculation_cap(cluster.trackers, now);
            candidates.truncate(cap.saturating_sub(self.speculative_attempts));
            self.slowness_limit = slowness_limit(cluster.trackers, now);
        }
        for candidate in candidates.into_iter().rev() {
            let job = cluster
                .jobs
                .get_mut(&candidate.job)
                .expect("a straggler's job is live");
            job.add_straggler(candidate.slot, candidate.straggler.task, now);
        }
        for job in cluster.jobs.values() {
            self.requeue(job);
        }
    }

    /// How many workers a graph could have now, if nothing else ran.
    pub fn worker_slots(&self, graph: &Job, trackers: &Trackers, now: Duration) -> u32 {
        let wanted = graph.resources(Slot::Map);
        let workers = trackers.workers_at_once(wanted, now, |tracker| graph.can_run_on(tracker));
        let cap = self.config().queues[graph.pool().queue].cap(trackers.slots(Slot::Map));
        let within_cap = cap.div_ceil(self.queues.cost(graph, Slot::Map));
        workers.min(within_cap).min(graph.running_limit(Slot::Map))
    }

    /// The graph that may gather slots for its gang, by priority and age. One that does not fit the
    /// cluster as it is now keeps nobody waiting.
    pub fn first_gang(
        &self,
        jobs: &BTreeMap<JobId, Job>,
        trackers: &Trackers,
        now: Duration,
    ) -> Option<JobId> {
        let fits = |job: &&Job| {
            let gang = job.waiting_gang();
            gang.is_some_and(|gang| gang <= self.worker_slots(job, trackers, now))
        };
        let waiting = jobs.values().filter(fits);
        Some(waiting.min_by_key(|job| (job.priority(), job.id()))?.id())
    }

    pub fn status(&self, jobs: &BTreeMap<JobId, Job>, trackers: &Trackers) -> SchedulerStatus {
        let mut queues = Vec::new();
        for (position, config) in self.config().queues.iter().enumerate() {
            let members = jobs.values().filter(|job| job.pool().queue == position);
            queues.push(QueueStatus {
                name: config.name.clone(),
                weight: config.weight,
                cap_percent: config.cap_percent,
                submitters: config.submitters.as_ref().map(|names| names.join(",")),
                jobs: members.map(Job::id).collect(),
                used_map_slots: self.queues.used(position, Slot::Map),
                used_reduce_slots: self.queues.used(position, Slot::Reduce),
            });
        }
        SchedulerStatus {
            settings: self.config().in_force(),
            queues,
            map_slots: trackers.slots(Slot::Map),
            reduce_slots: trackers.slots(Slot::Reduce),
        }
    }

    pub fn check_invariants(&self, jobs: &BTreeMap<JobId, Job>) {
        self.queues.check_invariants(jobs);
        let running = jobs.values().flat_map(Job::running_attempts);
        let speculative = running.filter(|attempt| attempt.role == Role::Speculative);
        assert_eq!(self.speculative_attempts, speculative.count());

        let mut waiting = BTreeSet::new();
        for job in jobs.values() {
            if job.waiting_slotless_task().is_some() {
                waiting.insert(job.id());
            }
        }
        assert_eq!(self.slotless, waiting);
    }
}

/// Drivers mostly wait, so a node takes as many as it has slots, beside those.
fn has_room_for_driver(tracker: &Tracker) -> bool {
    let attempts = tracker.attempts().iter();
    let drivers = attempts.filter(|attempt| attempt.kind() == TaskKind::Driver);
    drivers.count() < tracker.info().map_slots as usize + tracker.info().reduce_slots as usize
}

fn speculation_cap(trackers: &Trackers, now: Duration) -> usize {
    let live = trackers.live(now).map(Tracker::info);
    let slots: u32 = live.map(|info| info.map_slots + info.reduce_slots).sum();
    (slots / SLOTS_PER_SPECULATION).max(1) as usize
}

/// A node is slow compared with the median one, or with the usual time if that one is faster.
fn slowness_limit(trackers: &Trackers, now: Duration) -> f32 {
    let mut slownesses: Vec<f32> = trackers.live(now).map(Tracker::slowness).collect();
    slownesses.sort_by(f32::total_cmp);
    let median = slownesses.get(slownesses.len() / 2);
    SLOW * median.map_or(1.0, |median| median.max(1.0))
}
