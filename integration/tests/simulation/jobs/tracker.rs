//! A TaskTracker and its attempts. A crash loses them, and their map outputs.

use std::collections::{BTreeMap, BTreeSet};

use sengi_jobtracker::Core;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{
    self, AttemptReport, AttemptState, Counter, FetchFailureRequest, Launch, TaskKind,
};
use sengi_proto::live_jobs::Storage;
use sengi_proto::{AttemptId, JobId, PROTOCOL_VERSION};

use super::{Flaw, Jobs, SUPERUSER};
use crate::world::MASTER;

#[derive(Default)]
pub struct Tracker {
    pub jobs: BTreeMap<JobId, BTreeMap<AttemptId, AttemptReport>>,
    unsent: Vec<AttemptReport>,
}

impl Tracker {
    fn state(&self, attempt: AttemptId) -> Option<AttemptState> {
        Some(self.jobs.get(&attempt.job)?.get(&attempt)?.state())
    }

    /// Returns whether the attempt was still running.
    pub fn report(&mut self, report: AttemptReport) -> bool {
        let is_running = self.state(report.attempt) == Some(AttemptState::Running);
        if is_running {
            self.jobs
                .entry(report.attempt.job)
                .or_default()
                .insert(report.attempt, report.clone());
            self.unsent.push(report);
        }
        is_running
    }
}

impl Jobs {
    pub fn is_running(&self, host: usize, attempt: AttemptId) -> bool {
        self.trackers[host].borrow().state(attempt) == Some(AttemptState::Running)
    }

    pub fn boot_tracker(&self, host: usize) {
        self.trackers[host].take();
        let this = self.clone();
        let late_by_ms = if self.world.mishap(3) {
            self.world.below(10_000)
        } else {
            0
        };
        self.world.spawn(Some(host), async move {
            this.world.sleep(late_by_ms).await;
            let world = this.world.clone();
            world.keep_connecting(host, async move || this.converse(host).await);
        });
    }

    async fn converse(&self, host: usize) -> Option<()> {
        let tracker = &self.trackers[host];
        let life = self.world.life(MASTER);
        let info = jobs::Tracker {
            node: format!("node-{host}"),
            rack: "/rack".to_owned(),
            address: host.to_string(),
            map_slots: 2,
            reduce_slots: 1,
            knows_job_kinds: Some(true),
            memory_mb: Some([1000, 2000][host % 2]),
            cores: Some(3),
        };
        let known = tracker.borrow().jobs.clone();
        let incarnation = self.world.life(host) + 1;
        let jobs = known.keys().copied().collect();
        let attempts = known.values().flat_map(BTreeMap::keys).copied().collect();
        let registration = jobs::TrackerRegistration {
            tracker: info,
            protocol: PROTOCOL_VERSION,
            incarnation,
            jobs,
            attempts,
        };
        tracker.borrow_mut().unsent = known
            .into_values()
            .flat_map(BTreeMap::into_values)
            .collect();
        let session = self
            .exchange(host, life, |core| core.register(SUPERUSER, registration))
            .await?
            .unwrap();
        loop {
            let mut reports = std::mem::take(&mut tracker.borrow_mut().unsent);
            if !reports.is_empty() && self.world.mishap(10) {
                reports.push(reports[0].clone());
            }
            let answer = self.exchange(host, life, |core| {
                core.heartbeat(session, reports)
                    .and_then(|()| core.take_orders(session))
            });
            let Some(Ok(orders)) = answer.await else {
                return self
                    .exchange(host, life, |core| core.disconnect(session))
                    .await;
            };
            for order in orders.into_iter().filter_map(|order| order.order) {
                self.obey(host, order);
            }
            self.world.sleep(50).await;
        }
    }

    fn obey(&self, host: usize, order: Order) {
        let tracker = &mut *self.trackers[host].borrow_mut();
        match order {
            Order::Kill(attempt) => drop(tracker.report(AttemptReport {
                attempt,
                state: AttemptState::Killed.into(),
                ..Default::default()
            })),
            Order::Purge(job) => drop(tracker.jobs.remove(&job)),
            Order::Launch(launch) => {
                let attempt = launch.attempt;
                self.world.note(|| format!("host {host} starts {attempt}"));
                assert!(
                    self.job(attempt.job, |job| job.launched.insert(attempt)),
                    "{attempt} is launched twice"
                );
                assert!(
                    launch.spec.is_some() || tracker.jobs.contains_key(&attempt.job),
                    "{attempt} comes without its job"
                );
                tracker.jobs.entry(attempt.job).or_default().insert(
                    attempt,
                    AttemptReport {
                        attempt,
                        ..AttemptReport::default()
                    },
                );
                self.world
                    .spawn(Some(host), self.clone().run(host, *launch));
            }
        }
    }

    async fn run(self, host: usize, launch: Launch) {
        let attempt = launch.attempt;
        if attempt.kind() == TaskKind::Map && self.job(attempt.job, |job| job.graph.is_some()) {
            return self.work(host, attempt).await;
        }
        if attempt.kind() == TaskKind::Driver {
            if self.job(attempt.job, |job| job.spec.driver.is_some()) {
                // It runs until it is killed.
                return;
            }
            self.submit_as_driver(host, attempt).await;
            self.world.sleep(self.world.below(10_000)).await;
        }
        let world = &self.world;
        let is_task = matches!(attempt.kind(), TaskKind::Map | TaskKind::Reduce);
        if attempt.kind() == TaskKind::Reduce {
            self.fetch(host, attempt).await;
        }
        world.delay().await;
        let longest = if world.mishap(15) { 15_000 } else { 600 };
        world
            .sleep(if is_task { world.below(longest) } else { 0 })
            .await;
        if is_task && self.job(attempt.job, |job| job.spec.has_own_committer()) {
            self.commit_task(host, attempt).await;
        }
        let is_out = match self.storage.get() {
            Storage::Available => false,
            Storage::NoDataNodes => is_task,
            Storage::Unavailable => true,
        };
        let always_fails = self.job(attempt.job, |job| job.always_fails(attempt));
        // Tolerated failures are fatal, or the map would take a hundred attempts to be given up.
        let is_tolerated = self.job(attempt.job, |job| {
            job.flaw == Some(Flaw::FirstMapFailsTolerably)
        });
        let fatal = always_fails && is_tolerated;
        let fails = is_out || always_fails || (is_task && world.mishap(12));
        if is_out && !always_fails {
            self.job(attempt.job, |job| job.failed_in_outage.insert(attempt));
        }
        // Even a cleanup that has been given up goes on to its end.
        if attempt.kind() == TaskKind::Cleanup && !fails {
            self.clean_up(&launch);
        }
        let state = if fails {
            AttemptState::Failed
        } else {
            AttemptState::Succeeded
        };
        let counters = Vec::from_iter(is_task.then(|| Counter {
            group: "test".to_owned(),
            name: "tasks".to_owned(),
            value: 1,
        }));
        let output_files = self
            .job(attempt.job, |job| {
                is_task && (attempt.kind() == TaskKind::Reduce || job.maps_write())
            })
            .into();
        let report = AttemptReport {
            attempt,
            state: state.into(),
            progress: 1.0,
            counters,
            output_files,
            fatal,
            ..Default::default()
        };
        if self.trackers[host].borrow_mut().report(report) && state == AttemptState::Succeeded {
            world.note(|| format!("{attempt} succeeds"));
            self.job(attempt.job, |job| job.finished.insert(attempt));
        }
    }

    /// Asks until it may commit or has been killed, and then takes its time.
    async fn commit_task(&self, host: usize, attempt: AttemptId) {
        let user = self.job(attempt.job, |job| job.user);
        while self.is_running(host, attempt) {
            let ask = |core: &mut Core| {
                let is_granted = core.can_commit(user, attempt).unwrap_or(false);
                if is_granted {
                    self.check_grant(core, attempt);
                }
                is_granted
            };
            if self.exchange(host, self.world.life(MASTER), ask).await == Some(true) {
                let longest = if self.world.mishap(10) { 15_000 } else { 100 };
                return self.world.sleep(self.world.below(longest)).await;
            }
            self.world.sleep(200).await;
        }
    }

    /// Checker: no two attempts of a task are running with leave to commit it.
    fn check_grant(&self, core: &Core, attempt: AttemptId) {
        let request = jobs::ListAttemptsRequest {
            with_counters: None,
            job: attempt.job,
            ..Default::default()
        };
        let listed = core.list_attempts(&request).unwrap().unwrap();
        self.job(attempt.job, |job| {
            for other in listed.attempts {
                let is_twin = other.id != attempt && other.id.task_name() == attempt.task_name();
                let is_committing =
                    other.state() == AttemptState::Running && job.granted.contains(&other.id);
                assert!(
                    !(is_twin && is_committing),
                    "{attempt} commits beside {}",
                    other.id
                );
            }
            job.granted.insert(attempt);
        });
    }

    async fn fetch(&self, host: usize, reduce: AttemptId) {
        let user = self.job(reduce.job, |job| job.user);
        let mut missing: BTreeSet<u32> = self.job(reduce.job, |job| 0..job.spec.maps).collect();
        let mut request = jobs::MapOutputsRequest {
            job: reduce.job,
            skip: 0,
            run: None,
        };
        while !missing.is_empty() && self.is_running(host, reduce) {
            self.world.sleep(100).await;
            let completions = self
                .exchange(host, self.world.life(MASTER), |core| {
                    core.map_outputs(user, &request)
                })
                .await;
            let Some(Ok(completions)) = completions else {
                continue;
            };
            request.skip = completions.next;
            request.run = completions.run;
            for map in completions
                .outputs
                .into_iter()
                .filter(|map| missing.contains(&map.attempt.index))
                .collect::<Vec<_>>()
            {
                // A map that has been given up has no output.
                let Some(address) = &map.address else {
                    missing.remove(&map.attempt.index);
                    continue;
                };
                let holder: usize = address.parse().unwrap();
                if self.world.travel(holder, host).await
                    && self.trackers[holder].borrow().state(map.attempt)
                        == Some(AttemptState::Succeeded)
                {
                    missing.remove(&map.attempt.index);
                    continue;
                }
                let failure = FetchFailureRequest {
                    reduce,
                    maps: vec![map.attempt],
                    cause: String::new(),
                };
                while self
                    .exchange(host, self.world.life(MASTER), |core| {
                        core.report_fetch_failure(user, failure.clone())
                    })
                    .await
                    .is_none()
                {
                    self.world.sleep(100).await;
                }
            }
        }
        self.trackers[host].borrow_mut().report(AttemptReport {
            attempt: reduce,
            progress: 0.7,
            ..AttemptReport::default()
        });
    }
}
