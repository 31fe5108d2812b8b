//! The jobs that have had an attempt on this node, and the JobTracker's three orders about them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sengi_base::{Result, error};
use sengi_proto::jobs::{AttemptReport, AttemptState, Launch};
use sengi_proto::{AttemptId, JobId};

use crate::attempt::Runner;
use crate::child::Owner;
use crate::job::LocalJob;
use crate::node::Node;
use crate::removal;
use crate::sandbox::Account;

pub struct Jobs {
    node: Arc<Node>,
    by_id: Mutex<HashMap<JobId, Arc<LocalJob>>>,
}

/// All the jobs on a node, and the latest report of each of their attempts.
pub struct Inventory {
    pub jobs: Vec<JobId>,
    pub reports: Vec<AttemptReport>,
}

impl Jobs {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            by_id: Mutex::default(),
        }
    }

    /// Starts an attempt. A launch leaves out the job's spec if this node has been sent it before.
    pub fn launch(&self, mut launch: Launch, jobtracker: &str) {
        let attempt = launch.attempt;
        let mut by_id = self.by_id.lock();
        if let Some(spec) = launch.spec.take() {
            by_id
                .entry(attempt.job)
                .or_insert_with(|| Arc::new(LocalJob::new(spec, &self.node.config)));
        }
        let Some(job) = by_id.get(&attempt.job) else {
            self.node.outbox.push(AttemptReport {
                attempt,
                state: AttemptState::Failed.into(),
                message: "the TaskTracker was never sent the job".to_owned(),
                ..AttemptReport::default()
            });
            return;
        };
        let kill = job.add_attempt(attempt);
        let runner = Runner::new(self.node.clone(), job.clone(), launch);
        job.spawn(runner.run(jobtracker.to_owned(), kill));
    }

    pub fn kill(&self, attempt: AttemptId) {
        if let Ok(job) = self.get(attempt.job) {
            job.kill(attempt);
        }
    }

    /// Forgets a job. Its idle processes and its files go once all its attempts have ended.
    pub fn purge(&self, id: JobId) {
        let Some(job) = self.by_id.lock().remove(&id) else {
            return;
        };
        let runners = job.stop();
        let node = self.node.clone();
        tokio::spawn(async move {
            runners.join_all().await;
            node.idle.dismiss(&Owner::Job(id));
            tokio::task::spawn_blocking(move || {
                let folder = node.folders.job(id);
                if let Some(account) = job.account() {
                    account.close_folder(&folder);
                }
                removal::remove(&folder);
            });
        });
    }

    pub fn get(&self, id: JobId) -> Result<Arc<LocalJob>> {
        let job = self.by_id.lock().get(&id).cloned();
        job.ok_or_else(|| error!(NotFound, "{} has nothing of {id}", self.node.info.node))
    }

    /// Fails unless an attempt of the job has started here.
    pub fn account_of(&self, id: JobId) -> Result<Account> {
        let account = self.get(id)?.account().cloned();
        account.ok_or_else(|| error!(NotFound, "{id} has not started on {}", self.node.info.node))
    }

    pub fn all(&self) -> HashMap<JobId, Arc<LocalJob>> {
        self.by_id.lock().clone()
    }

    pub fn contains(&self, job: JobId) -> bool {
        self.by_id.lock().contains_key(&job)
    }

    /// The loops that have a job here.
    pub fn running_loops(&self) -> Vec<u64> {
        self.by_id
            .lock()
            .values()
            .filter_map(|job| job.spec().loop_id)
            .collect()
    }

    pub fn inventory(&self) -> Inventory {
        let by_id = self.all();
        let reports = by_id.values().flat_map(|job| job.reports()).collect();
        Inventory {
            jobs: by_id.into_keys().collect(),
            reports,
        }
    }
}
