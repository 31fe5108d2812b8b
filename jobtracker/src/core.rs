//! The core owns the jobs, the scheduler, the trackers and the history, and passes events between
//! them.
//!
//! It has no socket, disk or clock: it is handed requests and the time, and leaves orders for
//! TaskTrackers and [`Effect`]s for its caller. So a simulation can drive it as the daemon does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::settings::Configure;
use sengi_base::text::{abridge, check_name};
use sengi_base::{Error, Result, Settings, error, fail};
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{
    self, AttemptList, AttemptReport, AttemptState, EndGraphRequest, FetchFailureRequest,
    GraphWorkers, JobKind, JobSpec, JobState, JobStatus, ListAttemptsRequest, LoadedSettings,
    MapOutputList, MapOutputsRequest, Priority, SteerGraphRequest, StoredAttempt, StoredJob,
    TrackerOrder, TrackerRegistration, Verdict,
};
use sengi_proto::live_jobs::Storage;
use sengi_proto::{AttemptId, JobId, PROTOCOL_VERSION};
use sengi_spec::place::{Place, Places};

use crate::config::Config;
use crate::effect::Effect;
use crate::history::History;
use crate::inspection::Table;
use crate::job::{Attempt, Context, Event, Job, Phase, Submission, graph};
use crate::paging::page_of;
use crate::scheduler::{Cluster, Explainer, Scheduler, SchedulerConfig, reducer_in_the_way};
use crate::slot::Slot;
use crate::trackers::{Session, Trackers};

/// The most of a graph's failure that is kept.
const FAILURE_LIMIT: usize = 6000;

pub struct Core {
    config: Config,
    now: Now,
    storage: Storage,
    /// When `storage` last changed.
    storage_changed: Duration,
    /// The NameNodes, the active one first, if there are several.
    masters: Vec<String>,
    places: Places,
    trackers: Trackers,
    /// The live jobs. One that is ending is in the history too, but lookups try here first, so its
    /// end stays hidden until it is durable.
    jobs: BTreeMap<JobId, Job>,
    /// The latest reports about held jobs, with their nodes. They are heard when the job goes on.
    early_reports: BTreeMap<JobId, BTreeMap<AttemptId, (Place, AttemptReport)>>,
    scheduler: Scheduler,
    history: History,
    /// Empty between steps, and kept only for its memory.
    events: Vec<Event>,
    effects: Vec<Effect>,
    has_progressed: bool,
    last_tick: Option<Duration>,
}

/// Time, the file system, and what the caller collects after each step.
impl Core {
    pub fn new(config: Config) -> Self {
        Self {
            now: Now::default(),
            storage: Storage::Available,
            storage_changed: Duration::ZERO,
            masters: Vec::new(),
            places: Places::default(),
            trackers: Trackers::new(&config),
            jobs: BTreeMap::new(),
            early_reports: BTreeMap::new(),
            scheduler: Scheduler::new(config.scheduler.clone()),
            history: History::new(config.history_jobs),
            events: Vec::new(),
            effects: Vec::new(),
            has_progressed: false,
            last_tick: None,
            config,
        }
    }

    /// A core with no job and no tracker, in which none of this one's sessions holds.
    pub fn emptied(&self) -> Self {
        Self {
            now: self.now,
            storage: self.storage,
            masters: self.masters.clone(),
            trackers: self.trackers.emptied(),
            ..Self::new(self.config.clone())
        }
    }

    /// Becomes a core that was filled elsewhere, and keeps what has been heard of the file system
    /// meanwhile.
    pub fn replace_with(&mut self, filled: Self) {
        *self = Self {
            now: self.now,
            storage: self.storage,
            masters: std::mem::take(&mut self.masters),
            ..filled
        };
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn storage(&self) -> Storage {
        self.storage
    }

    /// An outage is no verdict on a job. Attempts that need what is out are held back, and one that
    /// fails while anything is out is not blamed for it.
    pub fn set_storage(&mut self, storage: Storage) {
        if storage != self.storage {
            self.storage_changed = self.now.uptime;
            self.storage = storage;
            self.has_progressed = true;
            self.scheduler.offer_all_anew();
            self.dispatch();
        }
    }

    /// A program that cannot fail over knows only the NameNode that was active at its start.
    pub fn set_masters(&mut self, masters: &[String]) {
        let earlier = std::mem::replace(&mut self.masters, masters.to_vec());
        if earlier.is_empty() || earlier.first() == masters.first() {
            return;
        }
        let stranded = self.jobs.values().filter(|job| !job.spec().can_fail_over());
        let attempts = stranded
            .flat_map(Job::running_attempts)
            .map(|attempt| attempt.id);
        self.abandon_attempts(attempts.collect(), "its NameNode was replaced");
        self.dispatch();
    }

    /// Does what is due by now. Call it a few times a second.
    pub fn tick(&mut self) {
        for node in self.trackers.expired(self.now.uptime) {
            self.lose_tracker(node, "its TaskTracker was lost");
        }
        self.kill_orphans();
        self.make_way_for_first_gang();
        self.make_way_for_maps();
        self.schedule(Scheduler::review_reservations);
        self.schedule(Scheduler::plan_speculation);
        // A job that has passed up slots may have waited long enough by now.
        self.scheduler.offer_all_anew();
        self.dispatch();
        self.preempt();
        self.count_waits();
    }

    fn count_waits(&mut self) {
        let now = self.now.uptime;
        let Some(last_tick) = self.last_tick.replace(now) else {
            return;
        };
        if self.storage == Storage::Available {
            for job in self.jobs.values_mut() {
                job.count_wait(now.saturating_sub(last_tick), &self.trackers);
            }
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// The sessions that have been given orders since the last call.
    pub fn take_ordered(&mut self) -> Vec<Session> {
        self.trackers.take_ordered()
    }

    pub fn take_orders(&mut self, session: Session) -> Result<Vec<TrackerOrder>> {
        self.trackers.take_orders(session)
    }

    /// Whether something that callers wait for, such as the end of a map or a job, may have
    /// happened since the last call.
    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progressed)
    }

    /// Panics if the parts disagree. It walks every attempt, so it is for tests.
    pub fn check_invariants(&self) {
        let mut running = BTreeSet::new();
        for (&id, job) in &self.jobs {
            job.check_invariants();
            assert_eq!(job.is_ending(), self.history.get(id).is_some(), "{id}");
            running.extend(
                job.running_attempts()
                    .map(|attempt| (attempt.node, attempt.id)),
            );
        }
        self.trackers.check_invariants(&running);
        self.scheduler.check_invariants(&self.jobs);
        self.history.check_invariants();
    }
}

/// Passing events between the parts.
impl Core {
    /// Has a job make a transition, and tells the other parts what has come of it. Gives `None` if
    /// the job is not live.
    fn change_job<T>(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Job, &mut Context) -> T,
    ) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        let outage_end = match self.storage {
            Storage::Available => self.storage_changed,
            Storage::NoDataNodes | Storage::Unavailable => Duration::MAX,
        };
        let mut context = Context {
            now: self.now,
            outage_end,
            trackers: &self.trackers,
            events: &mut self.events,
        };
        let result = change(job, &mut context);
        for event in self.events.drain(..) {
            match event {
                Event::TasksEnqueued => self.scheduler.note_new_tasks(id),
                Event::SlotlessTaskWaits => self.scheduler.add_slotless(id),
                Event::Demand(demand) => self.scheduler.set_demand(job, demand),
                Event::AttemptKilled { attempt, node } => {
                    self.trackers.order(node, Order::Kill(attempt));
                }
                Event::AttemptAdopted {
                    attempt,
                    node,
                    role,
                } => {
                    self.scheduler.attempt_started(job, attempt, role);
                    self.trackers
                        .occupy(node, attempt, job.resources_of(attempt));
                }
                Event::AttemptEnded {
                    attempt,
                    node,
                    role,
                } => {
                    self.scheduler
                        .attempt_ended(job, attempt, role, &self.trackers);
                    self.trackers.release(node, attempt);
                    self.scheduler.note_free_slot(node);
                }
                Event::NodeTimed { node, slowness } => self.trackers.note_slowness(node, slowness),
                Event::Progressed => self.has_progressed = true,
                Event::SaveJob(stored) => self.effects.push(Effect::SaveJob(stored)),
                Event::SaveAttempt(stored) => self.effects.push(Effect::SaveAttempt(stored)),
                Event::Decided(verdict) => {
                    self.scheduler.withdraw(job);
                    self.effects.push(Effect::Decide(id, verdict));
                }
                Event::Ended(status) => {
                    self.effects.push(save_ended(&status));
                    self.effects.push(Effect::End(id));
                    self.history.insert(*status);
                    self.trackers.purge(id);
                }
            }
        }
        Some(result)
    }

    fn schedule<T>(&mut self, step: impl FnOnce(&mut Scheduler, &mut Cluster) -> T) -> T {
        let mut cluster = Cluster {
            jobs: &mut self.jobs,
            trackers: &mut self.trackers,
            storage: self.storage,
            masters: &self.masters,
            effects: &mut self.effects,
            now: self.now,
        };
        step(&mut self.scheduler, &mut cluster)
    }

    fn dispatch(&mut self) {
        self.schedule(Scheduler::dispatch);
    }
}

/// What TaskTrackers and reducers report.
impl Core {
    pub fn register(&mut self, user: &str, registration: TrackerRegistration) -> Result<Session> {
        let TrackerRegistration {
            tracker: info,
            protocol,
            incarnation,
            jobs,
            attempts,
        } = registration;
        check_name("node", &info.node)?;
        if user != self.config.superuser {
            fail!(
                PermissionDenied,
                "a TaskTracker must run as {}, like the JobTracker",
                self.config.superuser
            );
        }
        if protocol != PROTOCOL_VERSION {
            fail!(
                Unsupported,
                "{} speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi",
                info.node
            );
        }
        let now = self.now.uptime;
        let node = self.places.intern(&info.node);
        let rack = self.places.intern(&info.rack);
        if let Some(known) = self.trackers.find(node) {
            if self.trackers.is_live(known, now) && known.info().address != info.address {
                fail!(
                    AlreadyExists,
                    "the TaskTracker at {} is already called {}",
                    known.info().address,
                    info.node
                );
            }
            if known.incarnation() != incarnation {
                self.lose_tracker(node, "its TaskTracker restarted");
            }
        }
        tracing::info!(
            node = info.node,
            address = info.address,
            "a TaskTracker registered"
        );

        let is_current = |id: &JobId| self.jobs.get(id).is_some_and(|job| !job.is_ending());
        let (current, ended): (BTreeSet<_>, BTreeSet<_>) = jobs.into_iter().partition(is_current);
        let session = self
            .trackers
            .connect(node, rack, info, incarnation, current, now);
        self.scheduler.note_free_slot(node);
        for job in ended {
            self.trackers.order(node, Order::Purge(job));
        }
        let mut unreported = self.trackers.get(node).attempts().clone();
        for attempt in attempts {
            unreported.remove(&attempt);
            if self.is_held(attempt.job) {
                // Its real report follows.
                let running = AttemptReport {
                    attempt,
                    ..AttemptReport::default()
                };
                let reports = self.early_reports.entry(attempt.job).or_default();
                reports.entry(attempt).or_insert((node, running));
            }
        }
        self.abandon_attempts(unreported, "its launch never reached the node");
        self.heartbeat(session, Vec::new())?;
        Ok(session)
    }

    pub fn heartbeat(&mut self, session: Session, reports: Vec<AttemptReport>) -> Result<()> {
        let (node, was_silent) = self.trackers.heartbeat(session, self.now.uptime)?;
        for report in reports {
            self.take_report(node, report);
        }
        if was_silent || self.trackers.get(node).attempts().is_empty() {
            self.scheduler.note_free_slot(node);
        }
        self.dispatch();
        Ok(())
    }

    fn take_report(&mut self, node: Place, report: AttemptReport) {
        let attempt = report.attempt;
        if self.is_held(attempt.job) {
            self.early_reports
                .entry(attempt.job)
                .or_default()
                .insert(attempt, (node, report));
            return;
        }
        let is_running = report.state() == AttemptState::Running;
        let is_expected = self
            .change_job(attempt.job, |job, context| {
                job.report(node, report, context)
            })
            .unwrap_or(false);
        // It was given up while its tracker was out of reach, or an earlier JobTracker started it and
        // left no record.
        if is_running && !is_expected {
            self.trackers.order(node, Order::Kill(attempt));
        }
    }

    /// For a job that is no longer held.
    fn take_early_reports(&mut self, id: JobId) {
        for (node, report) in self
            .early_reports
            .remove(&id)
            .unwrap_or_default()
            .into_values()
        {
            self.take_report(node, report);
        }
    }

    pub fn disconnect(&mut self, session: Session) {
        self.trackers.disconnect(session, self.now.uptime);
    }

    pub fn report_fetch_failure(&mut self, user: &str, request: FetchFailureRequest) -> Result<()> {
        let FetchFailureRequest {
            reduce,
            maps,
            cause,
        } = request;
        self.check_owner(user, reduce.job)?;
        for map in maps.into_iter().filter(|map| map.job == reduce.job) {
            self.change_job(reduce.job, |job, context| {
                job.fetch_failed(reduce, map, &cause, context)
            });
        }
        self.dispatch();
        Ok(())
    }

    pub fn can_commit(&mut self, user: &str, attempt: AttemptId) -> Result<bool> {
        self.check_owner(user, attempt.job)?;
        let granted = self.change_job(attempt.job, |job, context| {
            job.grant_commit(attempt, context)
        });
        self.dispatch();
        Ok(granted == Some(true))
    }

    fn lose_tracker(&mut self, node: Place, reason: &str) {
        let tracker = self.trackers.get(node);
        tracing::warn!(node = tracker.info().node, "{reason}");
        let attempts = tracker.attempts().clone();
        self.trackers.mark_lost(node);
        self.abandon_attempts(attempts, reason);
        let ids: Vec<JobId> = self.jobs.keys().copied().collect();
        for id in ids {
            self.change_job(id, |job, context| {
                job.rerun_needed_maps(|map| map.node == node, reason, context);
            });
        }
    }

    fn abandon_attempts(&mut self, attempts: BTreeSet<AttemptId>, reason: &str) {
        for attempt in attempts {
            self.change_job(attempt.job, |job, context| {
                job.abandon_attempt(attempt, reason, context)
            });
        }
    }
}

/// What clients ask for, and what the NameNode answers.
impl Core {
    /// A job that is already known is left as it is, unless it is only held.
    pub fn submit(&mut self, submission: Submission) {
        let id = submission.id;
        if self.knows(id) && !self.is_held(id) {
            return;
        }
        let job = self.new_job(submission);
        self.jobs.insert(id, job);
        self.change_job(id, Job::start);
        self.take_early_reports(id);
        self.dispatch();
    }

    fn new_job(&mut self, submission: Submission) -> Job {
        let mut job = Job::new(submission, &mut self.places, self.now);
        self.scheduler.admit(&mut job);
        job
    }

    /// The caller answers only once [`Self::has_durable_verdict`] holds.
    pub fn kill(&mut self, user: &str, id: JobId) -> Result<()> {
        self.check_owner(user, id)?;
        let reason = format!("stopped by {user}");
        if self.change_job(id, |job, context| job.kill(&reason, context)) == Some(true) {
            self.dispatch();
        }
        Ok(())
    }

    pub fn kill_attempt(&mut self, user: &str, request: jobs::KillAttemptRequest) -> Result<()> {
        let attempt = request.attempt;
        self.check_owner(user, attempt.job)?;
        if matches!(
            attempt.kind(),
            jobs::TaskKind::Setup | jobs::TaskKind::Cleanup
        ) {
            fail!(InvalidInput, "{attempt} is neither a map nor a reduce");
        }
        let state = if request.counts_as_failure {
            jobs::AttemptState::Failed
        } else {
            jobs::AttemptState::Killed
        };
        if self.change_job(attempt.job, |job, context| {
            job.stop_attempt(attempt, state, user, context)
        }) != Some(true)
        {
            fail!(NotFound, "{attempt} is not running");
        }
        self.dispatch();
        Ok(())
    }

    pub fn set_priority(&mut self, user: &str, id: JobId, priority: Priority) -> Result<()> {
        self.check_owner(user, id)?;
        self.check_not_held(id)?;
        if let Some(job) = self.jobs.get(&id)
            && !job.is_ending()
        {
            self.scheduler.dequeue(job);
            self.change_job(id, |job, context| job.set_priority(priority, context));
            self.scheduler.requeue(&self.jobs[&id]);
        } else if let Some(status) = self.history.set_priority(id, priority) {
            self.effects.push(save_ended(status));
        }
        Ok(())
    }

    /// Stops a job whose submitter's token has been revoked.
    pub fn revoke(&mut self, id: JobId) {
        if self.change_job(id, Job::revoke) == Some(true) {
            self.dispatch();
        }
    }

    pub fn verdict_is_durable(&mut self, id: JobId) {
        self.take_early_reports(id);
        if self.change_job(id, Job::verdict_is_durable) == Some(true) {
            self.dispatch();
        }
    }

    /// In place of [`Self::verdict_is_durable`], for a revoked job. The caller has removed its
    /// output.
    pub fn end_revoked(&mut self, id: JobId) {
        self.change_job(id, Job::end_revoked);
    }

    pub fn end_is_durable(&mut self, id: JobId) {
        self.jobs.remove(&id);
        self.early_reports.remove(&id);
        self.has_progressed = true;
        self.trim_history();
    }

    fn trim_history(&mut self) {
        while let Some(oldest) = self.history.evict(|id| self.jobs.contains_key(&id)) {
            self.effects.push(Effect::Forget(oldest));
        }
    }
}

/// Sharing the cluster.
impl Core {
    /// Whether [`Self::check_queue`] needs the user's groups.
    pub fn restricts(&self, queue: &str) -> bool {
        let queue = self.scheduler.config().queue_for(queue);
        queue.is_ok_and(|queue| queue.submitters.is_some())
    }

    /// For a job that is about to be submitted.
    pub fn check_queue(&self, user: &str, groups: &[String], queue: &str) -> Result<()> {
        let queue = self.scheduler.config().queue_for(queue)?;
        if user != self.config.superuser && !queue.admits(user, groups) {
            fail!(
                PermissionDenied,
                "Permission denied: {user} may not submit to the queue {}; see `mapred queue -list`",
                queue.name
            );
        }
        Ok(())
    }

    pub fn set_limits(&mut self, user: &str, request: jobs::SetLimitsRequest) -> Result<()> {
        let id = request.job;
        self.check_owner(user, id)?;
        self.check_not_held(id)?;
        if self.jobs.get(&id).is_none_or(Job::is_decided) {
            fail!(InvalidInput, "{id} runs no more tasks");
        }
        for (slot, limit) in [(Slot::Map, request.maps), (Slot::Reduce, request.reduces)] {
            if let Some(limit) = limit {
                self.change_job(id, |job, context| {
                    job.set_running_limit(slot, limit, context)
                });
            }
        }
        self.dispatch();
        Ok(())
    }

    pub fn scheduler_status(&self) -> jobs::SchedulerStatus {
        self.scheduler.status(&self.jobs, &self.trackers)
    }

    pub fn forget_tracker(&mut self, user: &str, name: &str) -> Result<()> {
        self.check_superuser(user, "remove a node")?;
        self.trackers.forget(name)
    }

    fn check_superuser(&self, user: &str, action: &str) -> Result<()> {
        let superuser = &self.config.superuser;
        if user != superuser {
            fail!(
                PermissionDenied,
                "Permission denied: only {superuser} may {action}"
            );
        }
        Ok(())
    }

    /// Checks an operator's changes, and gives what to save and then to pass to [`Self::load_settings`].
    pub fn prepare_settings(
        &self,
        user: &str,
        changes: &BTreeMap<String, String>,
    ) -> Result<LoadedSettings> {
        self.check_superuser(user, "change the scheduler's settings")?;
        Ok(LoadedSettings {
            settings: self.scheduler.config().changed(changes)?.values().clone(),
            replaces: self.config.scheduler.values().clone(),
        })
    }

    /// Refuses them if the JobTracker has been started with other settings since they were prepared.
    pub fn load_settings(&mut self, loaded: LoadedSettings) -> Result<()> {
        if loaded.replaces != *self.config.scheduler.values() {
            fail!(InvalidInput, "the JobTracker's own settings have changed");
        }
        let config = SchedulerConfig::new(&Settings::from_checked(loaded.settings))?;
        self.schedule(|scheduler, cluster| scheduler.configure(config, cluster));
        self.dispatch();
        Ok(())
    }

    fn preempt(&mut self) {
        for slot in Slot::BOTH {
            for preemption in
                self.schedule(|scheduler, cluster| scheduler.plan_preemption(slot, cluster))
            {
                for victim in &preemption.victims {
                    self.change_job(victim.job, |job, _| job.count_preempted_worker());
                }
                let reason = format!("it was preempted for {}", preemption.job);
                self.abandon_attempts(preemption.victims.iter().copied().collect(), &reason);
                self.schedule(|scheduler, cluster| scheduler.hand_over(&preemption, cluster));
            }
        }
    }

    fn make_way_for_maps(&mut self) {
        let jobs = self.jobs.values();
        let reducers = jobs
            .filter_map(|job| reducer_in_the_way(job, &self.jobs, &self.trackers, self.now.uptime));
        self.abandon_attempts(
            reducers.collect(),
            "it was preempted for a map of its own job",
        );
    }

    fn explained_status(&self, job: &Job) -> JobStatus {
        let explainer = Explainer {
            queues: self.scheduler.queues(),
            trackers: &self.trackers,
            storage: self.storage,
            now: self.now.uptime,
        };
        JobStatus {
            waiting: explainer.why_waiting(job),
            warning: explainer.warning(job),
            ..job.status()
        }
    }
}

/// Graphs and detached drivers.
impl Core {
    /// Takes what a graph's coordinator wants, and says what it has. The reply has no token yet.
    pub fn steer_graph(&mut self, user: &str, request: SteerGraphRequest) -> Result<GraphWorkers> {
        let id = request.job;
        self.check_owner(user, id)?;
        graph::check_steering(&request)?;
        if self.has_ended(id) {
            let failure = self.status(id)?.failure;
            return Ok(GraphWorkers {
                failure: Some(failure.unwrap_or_else(|| "it has ended".to_owned())),
                ..GraphWorkers::default()
            });
        }
        self.check_is_graph(id)?;
        // It would list no workers, and the coordinator would give up those that it has.
        self.check_not_held(id)?;
        let now = self.now;
        self.change_job(id, |job, _| {
            job.hear_coordinator(request.summary, request.workers, now)
        });
        if self.jobs[&id].waiting_gang().is_none() || !self.must_make_way(id) {
            let places = request
                .places
                .iter()
                .map(|meta| self.places.locate_known(meta))
                .collect();
            self.change_job(id, |job, context| {
                job.want_workers(request.workers, places, context)
            });
            self.dispatch();
        }
        let job = &self.jobs[&id];
        Ok(GraphWorkers {
            workers: job.workers(&self.trackers),
            slots: self
                .scheduler
                .worker_slots(job, &self.trackers, self.now.uptime),
            token: None,
            failure: job.failure().map(str::to_owned),
            preemptions: job.preempted_workers(),
        })
    }

    /// A graph that is decided already stays as it is.
    pub fn end_graph(&mut self, user: &str, request: EndGraphRequest) -> Result<()> {
        let EndGraphRequest {
            job: id,
            mut verdict,
            summary,
        } = request;
        self.check_owner(user, id)?;
        if self.jobs.get(&id).is_none_or(Job::is_decided) {
            return Ok(());
        }
        self.check_is_graph(id)?;
        graph::check_summary(&summary)?;
        match verdict.state() {
            JobState::Succeeded if self.jobs[&id].phase() != Phase::Running => {
                fail!(Unavailable, "{id} is not set up yet")
            }
            JobState::Succeeded => verdict.failure = None,
            JobState::Failed => {
                verdict.writers.clear();
                verdict.failure = Some(abridge(verdict.failure(), FAILURE_LIMIT).into_owned());
            }
            _ => fail!(InvalidInput, "a graph either succeeds or fails"),
        }
        self.change_job(id, |job, context| {
            job.hear_coordinator(summary, 0, context.now);
            job.adopt_verdict(verdict, context);
        });
        self.dispatch();
        Ok(())
    }

    fn check_is_graph(&self, id: JobId) -> Result<()> {
        if self.jobs[&id].spec().kind() != JobKind::Graph {
            fail!(InvalidInput, "{id} is not a graph of tasks");
        }
        Ok(())
    }

    fn first_gang(&self) -> Option<JobId> {
        self.scheduler
            .first_gang(&self.jobs, &self.trackers, self.now.uptime)
    }

    fn must_make_way(&self, id: JobId) -> bool {
        self.first_gang().is_some_and(|first| first != id)
    }

    fn make_way_for_first_gang(&mut self) {
        let Some(first) = self.first_gang() else {
            return;
        };
        let waiting = self
            .jobs
            .values()
            .filter(|job| job.waiting_gang().is_some());
        let others: Vec<JobId> = waiting.map(Job::id).filter(|&id| id != first).collect();
        for id in others {
            self.change_job(id, |job, context| job.make_way_for(first, context));
        }
    }

    /// Stops the jobs whose detached driver has ended, and the graphs whose coordinator has gone.
    fn kill_orphans(&mut self) {
        let ids: Vec<JobId> = self.jobs.keys().copied().collect();
        for id in ids {
            let driver = self.jobs[&id].spec().driver;
            let ended_driver =
                driver.filter(|driver| self.jobs.get(driver).is_none_or(Job::is_decided));
            self.change_job(id, |job, context| {
                if let Some(driver) = ended_driver {
                    job.kill(&format!("its driver, {driver}, has ended"), context);
                } else if job.is_abandoned(context) {
                    job.kill("its driver has gone", context);
                }
            });
        }
    }

    /// Whether a detached driver may submit jobs. An attempt that has been given up may not, though its
    /// process may go on for a while.
    pub fn check_driver(&self, user: &str, id: JobId, attempt: Option<AttemptId>) -> Result<()> {
        self.check_owner(user, id)?;
        let is_driver = |job: &&Job| job.spec().kind() == JobKind::Driver && !job.is_decided();
        let Some(job) = self.jobs.get(&id).filter(is_driver) else {
            fail!(
                PermissionDenied,
                "Permission denied: {id} is not a running driver, so it submits no jobs"
            );
        };
        self.check_not_held(id)?;
        if let Some(attempt) = attempt
            && !job.running_attempts().any(|running| running.id == attempt)
        {
            fail!(
                PermissionDenied,
                "Permission denied: {attempt} has been given up"
            );
        }
        Ok(())
    }
}

/// Taking jobs up again after a restart. `recovery.rs` chooses among these.
impl Core {
    pub(crate) fn restore_history(&mut self, statuses: Vec<JobStatus>) {
        for status in statuses {
            self.history.insert(status);
        }
        self.trim_history();
    }

    /// Lists a job whose staged files have yet to be read, so that it can be seen and killed.
    pub(crate) fn hold(&mut self, submission: Submission) {
        let mut job = self.new_job(submission);
        job.hold();
        self.jobs.insert(job.id(), job);
    }

    /// `attempts` are in the order in which they started. `recorded` is the NameNode's verdict.
    pub(crate) fn restore(
        &mut self,
        submission: Submission,
        stored: &StoredJob,
        attempts: Vec<StoredAttempt>,
        recorded: Option<Verdict>,
    ) {
        let id = submission.id;
        let mut job = self.new_job(submission);
        job.restore_status(&stored.status, self.now);
        for attempt in attempts {
            if job.has_task_of(attempt.attempt.id) {
                let node = self.places.intern(&attempt.attempt.node);
                self.trackers.expect_back(node, &attempt, self.now.uptime);
                job.restore_attempt(attempt, node);
            }
        }
        self.jobs.insert(id, job);
        if recorded.is_some() || stored.verdict.is_some() {
            self.change_job(id, |job, context| job.settle_running(|_| false, context));
        }
        if let Some(verdict) = recorded {
            self.change_job(id, |job, context| job.adopt_verdict(verdict, context));
        } else if stored.verdict.is_some() {
            let failure = stored.status.failure.clone();
            self.change_job(id, |job, context| {
                job.decide(stored.verdict(), failure, context)
            });
        } else {
            let reported: BTreeSet<AttemptId> = self
                .early_reports
                .get(&id)
                .into_iter()
                .flat_map(BTreeMap::keys)
                .copied()
                .collect();
            self.change_job(id, |job, context| {
                // A tracker that has registered has named all its attempts.
                let trackers = context.trackers;
                let may_be_there = |attempt: &Attempt| {
                    reported.contains(&attempt.id) || !trackers.get(attempt.node).has_registered()
                };
                job.resume(may_be_there, context);
            });
            self.take_early_reports(id);
            self.dispatch();
        }
    }

    /// Takes up a job without any of its attempts, only to end it.
    pub(crate) fn conclude(&mut self, submission: Submission, verdict: Verdict) {
        let id = submission.id;
        let job = self.new_job(submission);
        self.jobs.insert(id, job);
        self.change_job(id, |job, context| job.adopt_verdict(verdict, context));
    }
}

/// Reads.
impl Core {
    pub fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id) || self.history.get(id).is_some()
    }

    pub fn check_known(&self, id: JobId) -> Result<()> {
        if !self.knows(id) {
            return Err(unknown(id));
        }
        Ok(())
    }

    pub fn is_held(&self, id: JobId) -> bool {
        self.jobs
            .get(&id)
            .is_some_and(|job| job.phase() == Phase::Held)
    }

    fn check_not_held(&self, id: JobId) -> Result<()> {
        if self.is_held(id) {
            fail!(
                Unavailable,
                "{id} is waiting for its staged files after a restart"
            );
        }
        Ok(())
    }

    pub fn is_being_set_up(&self, id: JobId) -> bool {
        self.jobs
            .get(&id)
            .is_some_and(|job| job.phase() == Phase::Setup)
    }

    /// Whether it is certain by now, whatever crashes, how the job ends.
    pub fn has_durable_verdict(&self, id: JobId) -> bool {
        let job = self.jobs.get(&id);
        job.is_none_or(|job| matches!(job.phase(), Phase::Cleanup(_) | Phase::Ending(_)))
    }

    pub fn has_ended(&self, id: JobId) -> bool {
        !self.jobs.contains_key(&id)
    }

    pub fn check_owner(&self, user: &str, id: JobId) -> Result<()> {
        let owner = match self.jobs.get(&id) {
            Some(job) => job.user(),
            None => &self.history.get(id).ok_or_else(|| unknown(id))?.user,
        };
        if user != owner && user != self.config.superuser {
            fail!(
                PermissionDenied,
                "Permission denied: {id} belongs to {owner}, not to {user}"
            );
        }
        Ok(())
    }

    pub fn status(&self, id: JobId) -> Result<JobStatus> {
        match self.jobs.get(&id) {
            Some(job) => Ok(self.explained_status(job)),
            None => self.history.get(id).cloned().ok_or_else(|| unknown(id)),
        }
    }

    pub fn user_and_spec(&self, id: JobId) -> Option<(String, JobSpec)> {
        let job = self.jobs.get(&id)?;
        Some((job.user().to_owned(), job.spec().clone()))
    }

    pub fn list_jobs(&self) -> Vec<JobStatus> {
        let mut jobs: Vec<JobStatus> = self
            .jobs
            .values()
            .map(Job::status_without_counters)
            .collect();
        for status in self.history.iter() {
            if self.has_ended(status.job) {
                jobs.push(JobStatus {
                    counters: Vec::new(),
                    ..status.clone()
                });
            }
        }
        jobs.sort_by_key(|status| status.job);
        jobs
    }

    pub fn list_trackers(&self) -> Vec<jobs::Tracker> {
        let live = self.trackers.live(self.now.uptime);
        live.map(|tracker| tracker.info().clone()).collect()
    }

    pub fn lost_trackers(&self) -> Vec<String> {
        self.trackers
            .lost()
            .map(|tracker| tracker.info().node.clone())
            .collect()
    }

    /// The attempts of a job that has ended are only in the store, and give `None`.
    pub fn list_attempts(&self, request: &ListAttemptsRequest) -> Result<Option<AttemptList>> {
        self.check_known(request.job)?;
        let Some(job) = self.jobs.get(&request.job) else {
            return Ok(None);
        };
        let rest = job.attempts_from(request.first).iter();
        let describe = |attempt| job.describe(attempt, request.with_counters(), &self.trackers);
        let described = rest.map(|attempt| (attempt.sequence, describe(attempt)));
        Ok(Some(page_of(described, request)))
    }

    /// The attempt with this sequence number, while its job is live.
    pub fn attempt(&self, job: JobId, sequence: u32) -> Option<jobs::Attempt> {
        let job = self.jobs.get(&job)?;
        let attempt = job.attempts_from(sequence).first()?;
        Some(job.describe(attempt, true, &self.trackers))
    }

    /// How many attempts a live job has had.
    pub fn attempt_count(&self, job: JobId) -> usize {
        let job = self.jobs.get(&job);
        job.map_or(0, |job| job.attempts_from(0).len())
    }

    /// All attempts of a job, while it is live.
    pub fn attempt_table(&self, job: JobId) -> Option<Table> {
        let attempts = self.jobs.get(&job)?.attempts_from(0);
        let mut table = Table::default();
        table.rows.reserve_exact(attempts.len());
        for attempt in attempts {
            let node = table.number_node(&self.trackers.get(attempt.node).info().node);
            table.rows.push(attempt.row(node));
        }
        Some(table)
    }

    /// The jobs that have ended with at least this many tasks, the latest last.
    pub fn large_ended_jobs(&self, tasks: u32) -> Vec<JobId> {
        let large = self
            .history
            .iter()
            .filter(|status| status.maps + status.reduces >= tasks);
        large
            .map(|status| status.job)
            .filter(|&job| self.has_ended(job))
            .collect()
    }

    /// Whether [`Self::map_outputs`] has anything to say, if only that the job has ended.
    pub fn has_map_outputs(&self, request: &MapOutputsRequest) -> bool {
        self.jobs
            .get(&request.job)
            .is_none_or(|job| job.has_map_completions_after(request))
    }

    pub fn map_outputs(&self, user: &str, request: &MapOutputsRequest) -> Result<MapOutputList> {
        let id = request.job;
        self.check_owner(user, id)?;
        let Some(job) = self.jobs.get(&id) else {
            fail!(NotFound, "{id} has ended");
        };
        Ok(job.map_outputs(request, &self.trackers))
    }
}

pub fn unknown(job: JobId) -> Error {
    error!(
        NotFound,
        "there is no job {job}; `sengi job list` shows those that are remembered"
    )
}

/// The store tells a job that has ended by its having no spec.
fn save_ended(status: &JobStatus) -> Effect {
    Effect::SaveJob(Box::new(StoredJob {
        status: status.clone(),
        spec: None,
        verdict: None,
    }))
}
