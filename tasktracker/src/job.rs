//! What a TaskTracker keeps for one job, until the JobTracker says that it is over.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sengi_base::Settings;
use sengi_base::settings::Configure;
use sengi_proto::jobs::{AttemptReport, AttemptState, JobSpec, Launch};
use sengi_proto::{AttemptId, JobId};
use tokio::sync::{Notify, OnceCell};
use tokio::task::JoinSet;

use crate::child::Owner;
use crate::localize::Localized;
use crate::processes::ProcessTree;
use crate::{TaskTracker, attempt, removal};

pub struct LocalJob {
    pub spec: JobSpec,
    pub settings: Settings,
    pub localized: OnceCell<Arc<Localized>>,
    /// The process that is localising it, which a purge must be able to end.
    pub localizer: Mutex<Option<ProcessTree>>,
    pub is_purged: AtomicBool,
    /// Each attempt's latest report, which a new registration repeats, and the signal that kills it.
    attempts: Mutex<HashMap<AttemptId, (AttemptReport, Arc<Notify>)>>,
    runners: Mutex<JoinSet<()>>,
}

impl LocalJob {
    fn new(spec: JobSpec) -> Arc<Self> {
        let settings = Settings::from_checked(spec.settings.clone());
        Arc::new(Self {
            spec,
            settings,
            localized: OnceCell::new(),
            localizer: Mutex::default(),
            is_purged: AtomicBool::new(false),
            attempts: Mutex::default(),
            runners: Mutex::default(),
        })
    }

    pub fn reports(&self) -> Vec<AttemptReport> {
        self.attempts
            .lock()
            .values()
            .map(|(report, _)| report.clone())
            .collect()
    }
}

impl TaskTracker {
    pub(crate) fn launch(self: &Arc<Self>, mut launch: Launch, jobtracker: &str) {
        let attempt = launch.attempt;
        let mut jobs = self.jobs.lock();
        if let Some(spec) = launch.spec.take() {
            jobs.entry(attempt.job)
                .or_insert_with(|| LocalJob::new(spec));
        }
        let Some(job) = jobs.get(&attempt.job).cloned() else {
            let message = "the TaskTracker was never sent the job".to_owned();
            return self.queue(AttemptReport {
                attempt,
                state: AttemptState::Failed.into(),
                message,
                ..Default::default()
            });
        };
        let kill = Arc::new(Notify::new());
        job.attempts.lock().insert(
            attempt,
            (
                AttemptReport {
                    attempt,
                    ..AttemptReport::default()
                },
                kill.clone(),
            ),
        );
        let mut runners = job.runners.lock();
        while runners.try_join_next().is_some() {}
        runners.spawn(attempt::run(
            self.clone(),
            job.clone(),
            launch,
            jobtracker.to_owned(),
            kill,
        ));
    }

    pub(crate) fn kill(&self, attempt: AttemptId) {
        let job = self.jobs.lock().get(&attempt.job).cloned();
        job.and_then(|job| {
            job.attempts
                .lock()
                .get(&attempt)
                .map(|(_, kill)| kill.notify_one())
        });
    }

    pub(crate) fn purge(self: &Arc<Self>, id: JobId) {
        let Some(job) = self.jobs.lock().remove(&id) else {
            return;
        };
        job.attempts
            .lock()
            .values()
            .for_each(|(_, kill)| kill.notify_one());
        job.is_purged.store(true, Ordering::SeqCst);
        if let Some(localizer) = job.localizer.lock().take() {
            tokio::task::spawn_blocking(move || localizer.finish());
        }
        let (tracker, runners) = (self.clone(), std::mem::take(&mut *job.runners.lock()));
        tokio::spawn(async move {
            runners.join_all().await;
            tracker.idle.dismiss(&Owner::Job(id));
            tokio::task::spawn_blocking(move || removal::remove(&tracker.folders.job(id)));
        });
    }

    pub(crate) fn report(&self, job: &LocalJob, report: AttemptReport) {
        job.attempts
            .lock()
            .entry(report.attempt)
            .and_modify(|(latest, _)| latest.clone_from(&report));
        self.queue(report);
    }

    fn queue(&self, report: AttemptReport) {
        self.unsent.lock().insert(report.attempt, report);
        self.has_unsent.notify_one();
    }
}
