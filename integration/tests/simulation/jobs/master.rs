//! The JobTracker: its core, and a store that a crash cuts short of what was not synced, or damages.

use std::collections::BTreeMap;

use sengi_base::Settings;
use sengi_base::settings::Configure;
use sengi_jobtracker::core::{Core, Effect, Submission};
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob};
use sengi_proto::live_jobs::Storage;

use super::{Jobs, USER};
use crate::world::{FAULTS_END_MS, MASTER};

pub struct Master {
    pub core: Core,
    started_ms: u64,
    unsynced: Vec<Effect>,
    jobs: BTreeMap<JobId, StoredJob>,
    attempts: BTreeMap<JobId, BTreeMap<u32, StoredAttempt>>,
}

fn new_core() -> Core {
    let mut settings = Settings::default();
    ["sengi.node.timeout=4s", "sengi.scheduler.delay=300ms"]
        .iter()
        .for_each(|it| settings.assign(it).unwrap());
    Core::new(&settings, USER.to_owned())
}

impl Master {
    pub fn new() -> Self {
        Self {
            core: new_core(),
            started_ms: 0,
            unsynced: Vec::new(),
            jobs: BTreeMap::new(),
            attempts: BTreeMap::new(),
        }
    }

    /// Stores the oldest effects, and returns those that wait for that.
    fn store(&mut self, count: usize) -> Vec<Effect> {
        let mut waiting = Vec::new();
        for effect in self.unsynced.drain(..count) {
            match effect {
                Effect::SaveJob(job) => drop(self.jobs.insert(job.status.job, *job)),
                Effect::SaveAttempt(it) => drop(
                    self.attempts
                        .entry(it.attempt.id.job)
                        .or_default()
                        .insert(it.sequence, *it),
                ),
                other => waiting.push(other),
            }
        }
        waiting
    }
}

impl Jobs {
    pub fn take_up(&self, id: JobId) -> Submission {
        self.job(id, |job| {
            let earlier_runs = job.runs.replace(job.runs.unwrap_or(0) + 1).unwrap_or(0);
            Submission {
                id,
                user: USER.to_owned(),
                spec: job.spec.clone(),
                splits: job.splits.clone(),
                earlier_runs,
            }
        })
    }

    pub fn boot_master(&self) {
        self.check_endings();
        let is_damaged = self.world.mishap(4);
        let (mut stored, mut attempts) = {
            let master = &mut *self.master.borrow_mut();
            master.store(self.world.below(master.unsynced.len() as u64 + 1) as usize);
            (master.core, master.started_ms, master.unsynced) =
                (new_core(), self.world.now(), Vec::new());
            (master.jobs.clone(), master.attempts.clone())
        };
        self.step(|core| core.set_storage(self.storage.get()));
        let ids: Vec<JobId> = self.jobs.borrow().keys().copied().collect();
        for id in ids {
            let verdict = self.job(id, |job| job.verdict.clone());
            let is_unfinished = stored.get(&id).is_some_and(|job| job.spec.is_some());
            if is_unfinished && is_damaged {
                stored.remove(&id);
            }
            if !stored.contains_key(&id) {
                let master = &mut *self.master.borrow_mut();
                master.jobs.remove(&id);
                master.attempts.remove(&id);
            }
            self.step(|core| match stored.get(&id) {
                Some(job) if job.spec.is_none() => core.restore_history(vec![
                    self.job(id, |it| (it.runs.take(), job.status.clone()).1),
                ]),
                Some(job) => core.restore(
                    self.take_up(id),
                    job,
                    attempts
                        .remove(&id)
                        .unwrap_or_default()
                        .into_values()
                        .collect(),
                    verdict,
                ),
                None => match verdict {
                    Some(verdict) => {
                        self.job(id, |job| job.has_lost_counters = true);
                        core.conclude(self.take_up(id), verdict);
                    }
                    None => core.submit(self.take_up(id)),
                },
            });
        }
        self.world.spawn(Some(MASTER), self.clone().keep_store());
        let this = self.clone();
        self.world.spawn(Some(MASTER), async move {
            loop {
                this.world.sleep(200).await;
                this.step(Core::tick);
            }
        });
    }

    pub async fn keep_having_outages(self) {
        while self.world.now() < FAULTS_END_MS {
            for (storage, longest_ms) in
                [(Storage::Unavailable, 3000), (Storage::Available, 15_000)]
            {
                self.storage.set(storage);
                self.step(|core| core.set_storage(storage));
                self.world.sleep(1 + self.world.below(longest_ms)).await;
            }
        }
    }

    async fn keep_store(self) {
        loop {
            let count = self.master.borrow().unsynced.len();
            self.world.delay().await;
            self.world.sleep(20).await;
            let waiting = self.master.borrow_mut().store(count);
            for effect in waiting {
                match effect {
                    Effect::Decide(id, verdict) => {
                        self.job(id, |job| job.verdict = Some(*verdict));
                        self.world.delay().await;
                        self.step(|core| core.verdict_is_durable(id));
                    }
                    Effect::End(id) => self.step(|core| {
                        core.end_is_durable(self.job(id, |job| (job.runs.take(), id).1))
                    }),
                    _ => {}
                }
            }
        }
    }

    fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        let Master {
            core,
            started_ms,
            unsynced,
            ..
        } = &mut *self.master.borrow_mut();
        core.set_time(self.world.clock_since(*started_ms));
        let result = step(core);
        unsynced.extend(core.take_effects());
        core.take_ordered();
        result
    }

    /// One message to the JobTracker in the given life, and its answer, unless either is lost.
    pub async fn exchange<T>(
        &self,
        from: usize,
        life: u64,
        step: impl FnOnce(&mut Core) -> T,
    ) -> Option<T> {
        (self.world.travel(from, MASTER).await && self.world.life(MASTER) == life).then_some(())?;
        let result = self.step(step);
        self.world.travel(MASTER, from).await.then_some(result)
    }
}
