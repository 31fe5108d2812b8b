//! A job store in memory. A crash cuts off its latest writes since the last sync, and damage loses
//! all unfinished jobs, as the real store's check at its opening does.

use std::cell::RefCell;
use std::collections::BTreeMap;

use sengi_base::Result;
use sengi_jobtracker::store::JobStore;
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob};

#[derive(Clone)]
enum Write {
    Job(Box<StoredJob>),
    Attempt(Box<StoredAttempt>),
    Forget(JobId),
}

#[derive(Clone, Default)]
struct Tables {
    jobs: BTreeMap<JobId, StoredJob>,
    attempts: BTreeMap<(JobId, u32), StoredAttempt>,
}

impl Tables {
    fn apply(&mut self, write: Write) {
        match write {
            Write::Job(job) => {
                self.jobs.insert(job.status.job, *job);
            }
            Write::Attempt(stored) => {
                self.attempts
                    .insert((stored.attempt.id.job, stored.sequence), *stored);
            }
            Write::Forget(id) => {
                self.jobs.remove(&id);
                self.attempts.retain(|&(job, _), _| job != id);
            }
        }
    }
}

#[derive(Default)]
pub struct FakeStore {
    /// What reads see.
    current: RefCell<Tables>,
    durable: RefCell<Tables>,
    unsynced: RefCell<Vec<Write>>,
}

impl FakeStore {
    fn write(&self, write: Write) -> Result<()> {
        self.current.borrow_mut().apply(write.clone());
        self.unsynced.borrow_mut().push(write);
        Ok(())
    }

    pub fn crash(&self, random: &mut fastrand::Rng) {
        let surviving = random.usize(..=self.unsynced.borrow().len());
        self.unsynced.borrow_mut().truncate(surviving);
        self.sync().unwrap();
        self.current.replace(self.durable.borrow().clone());
    }

    pub fn lose_unfinished_jobs(&self) {
        for job in self.jobs().unwrap() {
            if job.spec.is_some() {
                self.forget(job.status.job).unwrap();
            }
        }
        self.sync().unwrap();
    }
}

impl JobStore for FakeStore {
    fn jobs(&self) -> Result<Vec<StoredJob>> {
        Ok(self.current.borrow().jobs.values().cloned().collect())
    }

    fn attempts(&self, job: JobId, first: u32, limit: usize) -> Result<Vec<StoredAttempt>> {
        let tables = self.current.borrow();
        let attempts = tables.attempts.range((job, first)..(job, u32::MAX));
        Ok(attempts
            .take(limit)
            .map(|(_, stored)| stored.clone())
            .collect())
    }

    fn save_job(&self, job: &StoredJob) -> Result<()> {
        self.write(Write::Job(Box::new(job.clone())))
    }

    fn save_attempt(&self, attempt: &StoredAttempt) -> Result<()> {
        self.write(Write::Attempt(Box::new(attempt.clone())))
    }

    fn forget(&self, job: JobId) -> Result<()> {
        self.write(Write::Forget(job))
    }

    fn sync(&self) -> Result<()> {
        for write in self.unsynced.take() {
            self.durable.borrow_mut().apply(write);
        }
        Ok(())
    }
}
