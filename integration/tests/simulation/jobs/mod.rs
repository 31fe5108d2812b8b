//! The JobTracker's core, with its store, TaskTrackers and submitters.

mod master;
mod tracker;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sengi_proto::jobs::{JobSpec, JobState, Launch, SplitMeta, TaskKind, Verdict};
use sengi_proto::live_jobs::Storage;
use sengi_proto::{AttemptId, JobId};

use self::master::Master;
use self::tracker::Tracker;
use crate::world::{CLIENTS, FAULTS_END_MS, MASTER, WORKERS, World};

const USER: &str = "operator";

/// What the file system holds of a job.
#[derive(Default)]
struct Job {
    spec: JobSpec,
    splits: Vec<SplitMeta>,
    /// How many runs of the JobTracker have taken it up, while it is staged.
    runs: Option<u32>,
    /// What the NameNode has recorded.
    verdict: Option<Verdict>,
    /// Its counters went with the store, after its verdict.
    has_lost_counters: bool,
    launched: BTreeSet<AttemptId>,
    finished: BTreeSet<AttemptId>,
    published: BTreeMap<(TaskKind, u32), AttemptId>,
    is_removed: bool,
    may_be_killed: bool,
    /// How a client has seen it end.
    ending: Option<JobState>,
}

impl Job {
    /// Maps that have reducers may still write files of their own.
    fn maps_write(&self) -> bool {
        self.spec.reduces == 0 || self.spec.maps.is_multiple_of(2)
    }

    /// How many tasks write the output.
    fn writers(&self) -> u32 {
        self.spec.reduces + if self.maps_write() { self.spec.maps } else { 0 }
    }
}

struct State {
    world: World,
    master: RefCell<Master>,
    trackers: [RefCell<Tracker>; WORKERS.end],
    jobs: RefCell<BTreeMap<JobId, Job>>,
    /// While it is unavailable, every attempt fails.
    storage: Cell<Storage>,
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
        change(self.jobs.borrow_mut().entry(id).or_default())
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

    /// Checker: a job ends once, and what a client is told is what the file system holds.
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
                job.ending.is_none() || job.ending == status.as_ref().map(|it| it.state()),
                "{id} has ended twice"
            );
            let Some(status) = status else { continue };
            job.ending = Some(status.state());
            if status.state() == JobState::Succeeded {
                let counted = status
                    .counters
                    .iter()
                    .find(|counter| counter.name == "tasks")
                    .map(|counter| counter.value);
                assert_eq!(job.published.len() as u32, job.writers(), "{id}");
                assert!(
                    job.has_lost_counters
                        || counted == Some((job.spec.maps + job.spec.reduces).into()),
                    "{id}"
                );
            } else {
                assert!(
                    status.state() == JobState::Killed
                        && job.may_be_killed
                        && job.published.is_empty(),
                    "{status:?}"
                );
            }
        }
    }

    async fn keep_submitting(self, host: usize) {
        while self.world.now() < FAULTS_END_MS {
            let (world, id) = (
                &self.world,
                JobId {
                    start_ms: self.world.now(),
                    number: host as u32,
                },
            );
            let split = |_| SplitMeta {
                length: 1,
                hosts: vec![format!("node-{}", world.random().usize(WORKERS))],
                ..SplitMeta::default()
            };
            let splits: Vec<SplitMeta> = (0..1 + world.below(10)).map(split).collect();
            let settings = ["mapreduce.map.maxattempts", "mapreduce.reduce.maxattempts"]
                .map(|name| (name.to_owned(), "100".to_owned()));
            let spec = JobSpec {
                maps: splits.len() as u32,
                reduces: world.below(4) as u32,
                settings: settings.into(),
                ..JobSpec::default()
            };
            let submit = |core: &mut sengi_jobtracker::core::Core| {
                self.job(id, |job| (job.spec, job.splits) = (spec, splits));
                core.submit(self.take_up(id));
            };
            let is_submitted = self
                .exchange(host, world.life(MASTER), submit)
                .await
                .is_some();
            world.sleep(1 + world.below(6000)).await;
            if is_submitted && world.below(8) == 0 {
                self.job(id, |job| job.may_be_killed = true);
                self.exchange(host, world.life(MASTER), |core| core.kill(USER, id))
                    .await;
            }
        }
    }

    fn unsettled(&self) -> Option<String> {
        self.check_endings();
        let unfinished = self
            .jobs
            .borrow()
            .iter()
            .find(|(_, job)| job.ending.is_none() || job.runs.is_some())
            .map(|it| *it.0);
        let left = self
            .trackers
            .iter()
            .find_map(|tracker| tracker.borrow().jobs.keys().next().copied());
        unfinished
            .map(|id| format!("{:?}", self.master.borrow().core.status(id)))
            .or(left.map(|id| format!("a node keeps {id}")))
    }
}

pub fn simulate(world: &World) {
    let (master, (trackers, jobs)) = (Master::new().into(), Default::default());
    let jobs = Jobs(Rc::new(State {
        world: world.clone(),
        master,
        trackers,
        jobs,
        storage: Cell::default(),
    }));
    world.spawn(None, jobs.clone().keep_having_outages());
    let booted = jobs.clone();
    world.disturb(move |host| match host {
        MASTER => booted.boot_master(),
        _ if CLIENTS.contains(&host) => booted
            .world
            .spawn(Some(host), booted.clone().keep_submitting(host)),
        _ => booted.boot_tracker(host),
    });
    world.run(|| jobs.unsettled());
}
