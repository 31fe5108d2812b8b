//! What a TaskTracker keeps for one job, until the JobTracker says that it is over.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_proto::AttemptId;
use sengi_proto::jobs::{AttemptReport, AttemptState, JobSpec, Launch, TaskKind};
use sengi_server::daemon;
use tokio::sync::{Notify, OnceCell};
use tokio::task::JoinSet;

use crate::config::{Config, JobLimits};
use crate::localize::localizer::{Cancellation, JobToLocalize};
use crate::localize::{self, Localized};
use crate::node::Node;
use crate::sandbox::Account;
use crate::scratch;

struct LocalAttempt {
    /// A new registration repeats it.
    latest_report: AttemptReport,
    kill: Arc<Notify>,
}

pub struct LocalJob {
    spec: JobSpec,
    limits: JobLimits,
    account: OnceCell<Account>,
    scratch: scratch::Verdict,
    localized: OnceCell<Arc<Localized>>,
    localizer: Cancellation,
    /// Those that have ended too.
    attempts: Mutex<HashMap<AttemptId, LocalAttempt>>,
    runners: Mutex<JoinSet<()>>,
}

impl LocalJob {
    pub fn new(spec: JobSpec, config: &Config) -> Self {
        Self {
            limits: JobLimits::new(&spec, config),
            spec,
            account: OnceCell::new(),
            scratch: scratch::Verdict::default(),
            localized: OnceCell::new(),
            localizer: Cancellation::default(),
            attempts: Mutex::default(),
            runners: Mutex::default(),
        }
    }

    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    pub fn limits(&self) -> &JobLimits {
        &self.limits
    }

    /// The first caller gets the account that the job's tasks run under here.
    pub async fn open_account(&self, node: Arc<Node>, user: String) -> Result<Account> {
        let open = || daemon::unblock(move || node.sandbox.account_of(&user));
        self.account.get_or_try_init(open).await.cloned()
    }

    /// Present once an attempt has started.
    pub fn account(&self) -> Option<&Account> {
        self.account.get()
    }

    pub fn scratch(&self) -> &scratch::Verdict {
        &self.scratch
    }

    pub fn runs_reducer(&self, partition: u32) -> bool {
        self.attempts.lock().iter().any(|(id, attempt)| {
            id.kind() == TaskKind::Reduce
                && id.index == partition
                && attempt.latest_report.state() == AttemptState::Running
        })
    }

    /// The first caller brings the job's files to this node, while the others wait. If it fails,
    /// the next one tries.
    pub async fn localize(
        self: &Arc<Self>,
        node: Arc<Node>,
        launch: Launch,
        account: Account,
    ) -> Result<Arc<Localized>> {
        let job = self.clone();
        let work = move || {
            let job = JobToLocalize {
                spec: &job.spec,
                limits: &job.limits,
                launch: &launch,
                account: &account,
                scratch: &job.scratch,
                cancellation: &job.localizer,
            };
            localize::localize(&node, job).map(Arc::new)
        };
        let localized = self
            .localized
            .get_or_try_init(|| daemon::unblock(work))
            .await?;
        Ok(localized.clone())
    }

    /// Records a new attempt, and returns the signal that tells it to stop.
    pub fn add_attempt(&self, attempt: AttemptId) -> Arc<Notify> {
        let kill = Arc::new(Notify::new());
        let entry = LocalAttempt {
            latest_report: AttemptReport {
                attempt,
                ..AttemptReport::default()
            },
            kill: kill.clone(),
        };
        self.attempts.lock().insert(attempt, entry);
        kill
    }

    /// Runs an attempt in the background, where [`Self::stop`] can find it.
    pub fn spawn(&self, runner: impl Future<Output = ()> + Send + 'static) {
        let mut runners = self.runners.lock();
        // Forget those that have ended.
        while runners.try_join_next().is_some() {}
        runners.spawn(runner);
    }

    pub fn record(&self, report: &AttemptReport) {
        let mut attempts = self.attempts.lock();
        let attempt = attempts
            .get_mut(&report.attempt)
            .expect("an attempt is added before it runs, and never removed");
        attempt.latest_report.clone_from(report);
    }

    /// Each attempt's latest.
    pub fn reports(&self) -> Vec<AttemptReport> {
        self.attempts
            .lock()
            .values()
            .map(|attempt| attempt.latest_report.clone())
            .collect()
    }

    pub fn kill(&self, attempt: AttemptId) {
        if let Some(attempt) = self.attempts.lock().get(&attempt) {
            attempt.kill.notify_one();
        }
    }

    /// Tells all its attempts to stop, and ends its localizer. Returns the runners to wait for.
    pub fn stop(&self) -> JoinSet<()> {
        for attempt in self.attempts.lock().values() {
            attempt.kill.notify_one();
        }
        self.localizer.cancel();
        std::mem::take(&mut *self.runners.lock())
    }
}
