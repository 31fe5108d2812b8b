//! The JobTracker's core and recovery, among simulated TaskTrackers and users.
//!
//! Users submit jobs, some of which are flawed. They kill them or single attempts, change their
//! priorities and have their tokens revoked. The file system has outages, and its DataNodes may
//! start late. In a mixed workload they run graphs and detached drivers too.

mod graphs;
mod master;
mod store;
mod tracker;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sengi_jobtracker::{Core, Submission, recovery};
use sengi_proto::jobs::{
    Attempt, AttemptState, JobKind, JobSpec, JobState, JobStatus, KillAttemptRequest, Launch,
    Priority, SplitMeta, TaskKind,
};
use sengi_proto::live_jobs::{LiveJob, Storage};
use sengi_proto::{AttemptId, JobId};

use self::master::Master;
use self::store::FakeStore;
use self::tracker::Tracker;
use crate::world::{CLIENTS, FAULTS_END_MS, MASTER, WORKERS, World};

const SUPERUSER: &str = "operator";
const USERS: [&str; 3] = ["ann", "bob", "eve"];
const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// What is wrong with a job itself, whatever the cluster does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    SetupFails,
    FirstMapFails,
    /// The job's settings allow for that, so it succeeds without this map.
    FirstMapFailsTolerably,
    CleanupFails,
    /// That only matters to a JobTracker that restarts.
    StagedFilesDeleted,
}

const FLAWS: [Flaw; 5] = [
    Flaw::SetupFails,
    Flaw::FirstMapFails,
    Flaw::FirstMapFailsTolerably,
    Flaw::CleanupFails,
    Flaw::StagedFilesDeleted,
];

/// What the file system holds of a job.
#[derive(Default)]
struct Job {
    user: &'static str,
    spec: JobSpec,
    splits: Vec<SplitMeta>,
    flaw: Option<Flaw>,
    graph: Option<graphs::Graph>,
    /// The NameNode's, while the job is live.
    record: Option<LiveJob>,
    is_revoked: bool,
    /// When the DataNodes that hold its staged files have started.
    readable_from_ms: u64,
    /// Its counters went with the store, after its verdict.
    has_lost_counters: bool,
    launched: BTreeSet<AttemptId>,
    finished: BTreeSet<AttemptId>,
    /// The attempts that have been told that they may commit their task.
    granted: BTreeSet<AttemptId>,
    /// The attempts that failed only because the file system was out.
    failed_in_outage: BTreeSet<AttemptId>,
    published: BTreeMap<(TaskKind, u32), AttemptId>,
    is_removed: bool,
    may_be_killed: bool,
    /// How a client has seen it end.
    ending: Option<JobState>,
}

impl Job {
    fn random(world: &World) -> Self {
        let split = |_| SplitMeta {
            length: 1,
            hosts: vec![format!("node-{}", world.random().usize(WORKERS))],
            ..SplitMeta::default()
        };
        let splits: Vec<SplitMeta> = (0..1 + world.below(10)).map(split).collect();
        let flaw = FLAWS
            .get(world.below(3 * FLAWS.len() as u64) as usize)
            .copied();
        // Chance failures must never be enough to fail a sound job.
        let map_attempts = if flaw == Some(Flaw::FirstMapFails) {
            "3"
        } else {
            "100"
        };
        let tolerated = if flaw == Some(Flaw::FirstMapFailsTolerably) {
            "100"
        } else {
            "0"
        };
        let priority = ["HIGH", "NORMAL", "LOW"][world.below(3) as usize];
        let limit = || ["0", "0", "0", "2"][world.below(4) as usize];
        let memory = || ["0", "0", "0", "600", "1500", "9000"][world.below(6) as usize];
        let settings = [
            ("mapreduce.map.maxattempts", map_attempts),
            ("mapreduce.reduce.maxattempts", "100"),
            ("mapreduce.map.failures.maxpercent", tolerated),
            ("mapreduce.job.priority", priority),
            (
                "mapreduce.job.queuename",
                ["etl", "adhoc"][world.below(2) as usize],
            ),
            ("mapreduce.job.running.map.limit", limit()),
            ("mapreduce.job.running.reduce.limit", limit()),
            ("mapreduce.map.memory.mb", memory()),
            ("mapreduce.reduce.memory.mb", memory()),
        ];
        let is_java = world.below(4) == 0;
        let spec = JobSpec {
            maps: splits.len() as u32,
            reduces: world.below(4) as u32,
            kind: Some(
                if is_java {
                    JobKind::Java
                } else {
                    JobKind::MapReduce
                }
                .into(),
            ),
            has_own_committer: Some(is_java),
            settings: settings
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .into(),
            ..JobSpec::default()
        };
        Self {
            user: USERS[world.below(USERS.len() as u64) as usize],
            spec,
            splits,
            flaw,
            ..Self::default()
        }
    }

    fn driver() -> Self {
        Self {
            user: USERS[0],
            spec: JobSpec {
                kind: Some(JobKind::Driver.into()),
                ..JobSpec::default()
            },
            ..Self::default()
        }
    }

    fn always_fails(&self, attempt: AttemptId) -> bool {
        let is_flawed = match self.flaw {
            Some(Flaw::SetupFails) => attempt.kind() == TaskKind::Setup,
            Some(Flaw::FirstMapFails | Flaw::FirstMapFailsTolerably) => {
                attempt.kind() == TaskKind::Map && attempt.index == 0
            }
            Some(Flaw::CleanupFails) => attempt.kind() == TaskKind::Cleanup,
            Some(Flaw::StagedFilesDeleted) | None => false,
        };
        is_flawed || self.is_revoked
    }

    fn succeeding_maps(&self) -> u32 {
        self.spec.maps - u32::from(self.flaw == Some(Flaw::FirstMapFailsTolerably))
    }

    /// Checker: an outage never counts against a task's attempts.
    fn check_blame(&self, attempt: &Attempt) {
        let is_blamed = attempt.state() == AttemptState::Failed;
        assert!(
            !is_blamed || !self.failed_in_outage.contains(&attempt.id),
            "{} is blamed for an outage",
            attempt.id
        );
    }

    /// Checker: a job ends as it deserves, and what a client is told is what the file system holds.
    /// In particular no outage fails a job, however long its staged files cannot be read.
    fn check_ending(&self, status: &JobStatus) {
        let id = status.job;
        assert_eq!(status.user, self.user);
        let is_deserved = match status.state() {
            JobState::Succeeded => matches!(
                self.flaw,
                None | Some(Flaw::FirstMapFailsTolerably | Flaw::StagedFilesDeleted)
            ),
            JobState::Failed => !matches!(self.flaw, None | Some(Flaw::FirstMapFailsTolerably)),
            JobState::Killed => {
                let is_abandoned =
                    |graph: &graphs::Graph| graph.was_silent_until(status.finish_ms());
                self.may_be_killed
                    || self.is_revoked
                    || self.graph.as_ref().is_some_and(is_abandoned)
            }
            JobState::Prep | JobState::Running => false,
        };
        assert!(
            is_deserved,
            "a job with the flaw {:?} has ended as {status:?}",
            self.flaw
        );
        if status.state() != JobState::Succeeded {
            assert!(self.published.is_empty(), "{status:?}");
            return;
        }
        assert_eq!(self.published.len() as u32, self.writers(), "{id}");
        if !self.has_lost_counters && matches!(self.spec.kind(), JobKind::MapReduce | JobKind::Java)
        {
            let counter = status
                .counters
                .iter()
                .find(|counter| counter.name == "tasks");
            let tasks = self.succeeding_maps() + self.spec.reduces;
            assert_eq!(
                counter.map_or(0, |counter| counter.value),
                i64::from(tasks),
                "{id}"
            );
        }
    }

    /// Maps that have reducers may still write files of their own.
    fn maps_write(&self) -> bool {
        self.spec.reduces == 0 || self.spec.maps.is_multiple_of(2)
    }

    /// How many tasks write the output.
    fn writers(&self) -> u32 {
        if let Some(graph) = &self.graph {
            return graph
                .writers
                .expect("a graph succeeds only when its coordinator says so");
        }
        self.spec.reduces
            + if self.maps_write() {
                self.succeeding_maps()
            } else {
                0
            }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    MapReduce,
    Mixed,
}

struct State {
    world: World,
    master: RefCell<Master>,
    store: FakeStore,
    trackers: [RefCell<Tracker>; WORKERS.end],
    jobs: RefCell<BTreeMap<JobId, Job>>,
    /// While it is out, the attempts that need it fail.
    storage: Cell<Storage>,
    workload: Workload,
}

#[derive(Clone)]
struct Jobs(Rc<State>);

impl std::ops::Deref for Jobs {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Jobs {
    fn job<T>(&self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> T {
        change(self.jobs.borrow_mut().get_mut(&id).unwrap())
    }

    /// Checker: one attempt is committed for each task, whichever cleanups run, and however late.
    fn clean_up(&self, launch: &Launch) {
        self.job(launch.attempt.job, |job| {
            job.is_removed |= !launch.commit;
            for attempt in launch.winners.iter().map(|winner| winner.attempt) {
                assert!(
                    job.finished.contains(&attempt),
                    "{attempt} is committed and never finished"
                );
                assert_eq!(
                    *job.published
                        .entry((attempt.kind(), attempt.index))
                        .or_insert(attempt),
                    attempt,
                    "two attempts are committed"
                );
            }
            assert!(
                !job.is_removed || job.published.is_empty(),
                "{} is both committed and removed",
                launch.attempt.job
            );
        });
    }

    /// Checker: a job ends once.
    fn check_endings(&self) {
        for (&id, job) in self.jobs.borrow_mut().iter_mut() {
            let status = self
                .master
                .borrow()
                .core
                .status(id)
                .ok()
                .filter(|status| status.finish_ms.is_some());
            assert!(
                job.ending.is_none() || job.ending == status.as_ref().map(|status| status.state()),
                "{id} has ended twice"
            );
            let Some(status) = status else { continue };
            job.ending = Some(status.state());
            job.check_ending(&status);
        }
    }

    fn accept(&self, core: &mut Core, id: JobId, mut job: Job) {
        job.record = Some(LiveJob {
            job: id,
            user: job.user.to_owned(),
            outline: recovery::outline(&job.spec),
            earlier_runs: 0,
            verdict: None,
        });
        core.submit(Submission {
            id,
            user: job.user.to_owned(),
            spec: job.spec.clone(),
            splits: job.splits.clone(),
            earlier_runs: 0,
        });
        self.jobs.borrow_mut().insert(id, job);
    }

    async fn keep_submitting(self, host: usize) {
        let world = &self.world;
        while world.now() < FAULTS_END_MS {
            let id = JobId {
                start_ms: world.now(),
                number: host as u32,
            };
            let job = match (self.workload, world.below(4)) {
                (Workload::Mixed, 0 | 1) => self.new_graph(host),
                (Workload::Mixed, 2) => Job::driver(),
                _ => Job::random(world),
            };
            let is_graph = job.graph.is_some();
            let accept = |core: &mut Core| self.accept(core, id, job);
            let answer = self.exchange(host, world.life(MASTER), accept).await;
            if is_graph && answer.is_some() {
                world.spawn(Some(host), self.clone().coordinate(host, id));
            }
            let longest_pause = match self.workload {
                Workload::MapReduce => 6000,
                Workload::Mixed => 20_000,
            };
            world.sleep(1 + world.below(longest_pause)).await;
            if answer.is_some() {
                self.maybe_interfere(host, id).await;
            }
        }
    }

    /// Each attempt of a detached driver submits a job that never ends by itself.
    /// Checker: the run converges only if those end with their driver.
    async fn submit_as_driver(&self, host: usize, attempt: AttemptId) {
        let id = JobId {
            start_ms: self.world.now(),
            number: 1000 * (attempt.job.number + 1) + host as u32,
        };
        let mut job = Job::driver();
        job.spec.driver = Some(attempt.job);
        job.may_be_killed = true;
        let accept = |core: &mut Core| {
            if core
                .check_driver(job.user, attempt.job, Some(attempt))
                .is_ok()
                && !core.knows(id)
            {
                self.accept(core, id, job);
            }
        };
        self.exchange(host, self.world.life(MASTER), accept).await;
    }

    async fn maybe_interfere(&self, host: usize, id: JobId) {
        let life = self.world.life(MASTER);
        let owner = self.job(id, |job| job.user);
        match self.world.below(8) {
            0 => {
                self.job(id, |job| job.may_be_killed = true);
                self.exchange(host, life, |core| core.kill(owner, id)).await;
            }
            1 => {
                let answer = self
                    .exchange(host, life, |core| core.kill("stranger", id))
                    .await;
                assert!(
                    !matches!(answer, Some(Ok(()))),
                    "a stranger has killed {id}"
                );
            }
            2 | 3 => {
                let priority = PRIORITIES[self.world.below(PRIORITIES.len() as u64) as usize];
                self.exchange(host, life, |core| core.set_priority(owner, id, priority))
                    .await;
            }
            4 => self.job(id, |job| job.is_revoked = job.record.is_some()),
            5 => {
                let Some(attempt) = self.job(id, |job| job.launched.last().copied()) else {
                    return;
                };
                let request = KillAttemptRequest {
                    attempt,
                    counts_as_failure: false,
                };
                self.exchange(host, life, |core| core.kill_attempt(owner, request))
                    .await;
            }
            _ => {}
        }
    }

    /// What a job asks for, what it holds, and why it waits.
    fn describe(&self, id: JobId) -> String {
        let core = &self.master.borrow().core;
        let (Ok(status), Some((user, spec))) = (core.status(id), core.user_and_spec(id)) else {
            return format!("\n{id} is not live at the JobTracker");
        };
        let mut running = Vec::new();
        for attempt in (0..).map_while(|sequence| core.attempt(id, sequence)) {
            if attempt.finish_ms.is_none() {
                running.push(format!("{} on {}", attempt.id, attempt.node));
            }
        }
        let kind = spec.kind();
        let state = status.state();
        let settings = &spec.settings;
        let waiting = status.waiting();
        format!(
            "\n{id}, a {kind:?} of {user}, is {state:?}: {waiting}\n  {settings:?}\n  {running:?}"
        )
    }

    fn unsettled(&self) -> Option<String> {
        self.check_endings();
        let mut unfinished = String::new();
        for (&id, job) in self.jobs.borrow().iter() {
            if job.ending.is_none() || job.record.is_some() {
                unfinished += &self.describe(id);
            }
        }
        if !unfinished.is_empty() {
            return Some(unfinished);
        }
        let kept = |tracker: &RefCell<Tracker>| tracker.borrow().jobs.keys().next().copied();
        let id = self.trackers.iter().find_map(kept)?;
        Some(format!("a node keeps {id}"))
    }
}

pub fn simulate(world: &World, workload: Workload) {
    let jobs = Jobs(Rc::new(State {
        world: world.clone(),
        master: RefCell::new(Master::new(world)),
        store: FakeStore::default(),
        trackers: Default::default(),
        jobs: RefCell::default(),
        storage: Cell::default(),
        workload,
    }));
    world.spawn(None, jobs.clone().keep_having_outages());
    let booted = jobs.clone();
    world.disturb(&[MASTER], move |host| match host {
        MASTER => booted.boot_master(),
        _ if CLIENTS.contains(&host) => booted
            .world
            .spawn(Some(host), booted.clone().keep_submitting(host)),
        _ => booted.boot_tracker(host),
    });
    world.run(|| jobs.unsettled());
}
