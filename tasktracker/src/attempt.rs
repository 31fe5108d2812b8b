//! The life of one attempt on this node.
//!
//! ```text
//!            start                        watch                            finish
//! launch -> localize the job's files -> pass on the process's reports -> Succeeded, Failed
//!           make folders and a log      check its silence and memory     or Killed
//!           assign it to a process      wait for an order to kill it
//! ```
//!
//! **Start.** The job's first map or reduce on this node localizes its files. The attempt gets a
//! new folder and a log, and then a process: an idle one of the same job or loop, or else a new
//! one. A kill waits for the start to end, so that nothing makes folders for a job that has been
//! purged.
//!
//! **Watch.** The process sends reports over its socket, and each is a sign of life. The attempt
//! fails if the process says so, ends, stays silent for too long or goes over a limit.
//!
//! **Finish.** The order of the steps matters, since the JobTracker acts on the last report at
//! once. It gives the slot to another attempt, and tells reducers to fetch.
//!
//! 1. The process is killed with all that it has started, unless it succeeded and left nothing
//!    else running.
//! 2. The log is completed, so that a failure can quote its end.
//! 3. A map's output moves out of the attempt's folder, to where the shuffle serves it.
//! 4. A process that succeeded joins the idle ones, where the slot's next attempt finds it.
//! 5. The last report is queued, and then the attempt's folder is deleted.
//!
//! Retries, speculation and the choice of the attempt whose output counts are left to the
//! JobTracker. The task's own work is in `sengi-engine`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sengi_base::clock::Clock;
use sengi_base::{Context, Error, ErrorKind, Result, fail, settings};
use sengi_engine::make_work_folder;
use sengi_proto::PROTOCOL_VERSION;
use sengi_proto::jobs::{Assignment, AttemptReport, AttemptState, JobKind, Launch, TaskKind};
use sengi_server::daemon;
use sengi_server::metrics::{self, Counter};
use sengi_spec::TASK_ARGUMENT;
use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;

use crate::child::{Child, Owner, Role};
use crate::idle::HeldSplit;
use crate::job::LocalJob;
use crate::localize::Localized;
use crate::node::Node;
use crate::removal;
use crate::sandbox::{Account, Controller, Limits, ProcessTree, Start, describe_exit};
use crate::task_log::{LOG_PATH_FOR_TASKS, LogCopier, LogReader, LogWriter};

static SUCCEEDED: LazyLock<Counter> =
    LazyLock::new(|| metrics::counter("sengi_attempts_succeeded_total", "Attempts that succeeded"));
static UNSUCCESSFUL: LazyLock<Counter> = LazyLock::new(|| {
    metrics::counter(
        "sengi_attempts_unsuccessful_total",
        "Attempts that failed or were killed",
    )
});

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a process may take to read its assignment.
const ASSIGNMENT_LIMIT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_DISK_FAULT: Duration = Duration::from_secs(3);
/// How much of the end of its log goes to the submitter with a failed attempt.
const LOG_TAIL: u64 = 3000;

enum Outcome {
    Succeeded,
    Failed(Error),
    Killed,
}

impl From<Result<()>> for Outcome {
    fn from(result: Result<()>) -> Self {
        match result {
            Ok(()) => Self::Succeeded,
            Err(error) => Self::Failed(error),
        }
    }
}

pub struct Runner {
    node: Arc<Node>,
    job: Arc<LocalJob>,
    launch: Launch,
    child: Option<Child>,
    log_copier: Option<LogCopier>,
    /// The latest from the process.
    report: AttemptReport,
}

impl Runner {
    pub fn new(node: Arc<Node>, job: Arc<LocalJob>, launch: Launch) -> Self {
        let report = AttemptReport {
            attempt: launch.attempt,
            ..AttemptReport::default()
        };
        Self {
            node,
            job,
            launch,
            child: None,
            log_copier: None,
            report,
        }
    }

    pub async fn run(mut self, jobtracker: String, kill: Arc<Notify>) {
        let job = self.job.clone();
        let runs_user_code = self.runs_user_code();
        let outcome = match self.start(jobtracker).await {
            Ok(()) => tokio::select! {
                biased;
                () = kill.notified() => Outcome::Killed,
                excess = job.scratch().wait_for_excess(), if runs_user_code => Outcome::Failed(excess),
                result = self.watch() => Outcome::from(result),
            },
            Err(error) => Outcome::Failed(error),
        };
        self.finish(outcome).await;
    }

    async fn start(&mut self, jobtracker: String) -> Result<()> {
        let account = self
            .job
            .open_account(self.node.clone(), self.launch.user.clone())
            .await?;
        self.make_job_folders(account.clone()).await?;
        let localized = self.localize(account.clone()).await?;
        let log_writer = self
            .make_attempt_files(localized.clone(), account.clone())
            .await?;
        let assignment = self.assignment(jobtracker);
        let child = self.find_or_spawn_child(localized, account).await?;
        self.log_copier = Some(LogCopier::start(child.output().clone(), log_writer));
        let child = self.child.insert(child);
        // If the process is gone or does not read, watching it finds that out and says more.
        let _ = tokio::time::timeout(ASSIGNMENT_LIMIT, child.assign(&assignment)).await;
        Ok(())
    }

    async fn make_job_folders(&self, account: Account) -> Result<()> {
        let job = self.launch.attempt.job;
        let logs = self.node.folders.logs(job);
        let job_folder = self.node.folders.job(job);
        let shared_folder = self.shared_folder();
        prepare_disk(move || {
            fs::create_dir_all(&logs).context(logs.display())?;
            account.make_folder(&job_folder)?;
            if let Some(folder) = &shared_folder {
                fs::create_dir_all(folder).context(folder.display())?;
                account.give(folder)?;
            }
            Ok(())
        })
        .await
    }

    fn shared_folder(&self) -> Option<PathBuf> {
        let is_java = self.job.spec().kind() == JobKind::Java;
        is_java.then(|| self.node.folders.shared(self.launch.attempt.job))
    }

    async fn localize(&mut self, account: Account) -> Result<Arc<Localized>> {
        // Setup and cleanup must work even when the job's own files do not.
        if !self.runs_user_code() {
            return Ok(Arc::new(Localized::default()));
        }
        self.job.scratch().check_afresh().await?;
        let localized = self
            .job
            .localize(self.node.clone(), self.launch.clone(), account)
            .await;
        if let Err(error) = &localized {
            self.report.fatal = error.kind() == ErrorKind::Unsupported;
        }
        localized
    }

    /// Makes the attempt's own folder, the work folder in it, and its log.
    async fn make_attempt_files(
        &self,
        localized: Arc<Localized>,
        account: Account,
    ) -> Result<LogWriter> {
        let attempt = self.launch.attempt;
        let own_folder = self.node.folders.attempt(attempt);
        let work_folder = self.node.folders.work(attempt);
        let side_files = self.node.folders.side_files(attempt.job);
        let log = self.node.folders.log(attempt);
        let log_limit = self.job.limits().log_limit;
        prepare_disk(move || {
            // It must be new: a folder that a task has owned may hold links to anywhere.
            removal::remove(&own_folder);
            fs::create_dir(&own_folder).context(own_folder.display())?;
            localized.restore_changed_files(&own_folder)?;
            make_work_folder(&work_folder, &side_files)?;
            account.give(&work_folder)?;
            account.give(&own_folder)?;
            let mut log_writer = LogWriter::create(&log, log_limit)?;
            if let Some(warning) = &localized.warning {
                log_writer.append(format!("sengi: {warning}\n").as_bytes());
            }
            Ok(log_writer)
        })
        .await
    }

    fn assignment(&self, jobtracker: String) -> Assignment {
        let attempt = self.launch.attempt;
        let folders = &self.node.folders;
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let masters = self.node.masters(&self.launch);
        Assignment {
            protocol: PROTOCOL_VERSION,
            launch: Launch {
                spec: Some(self.job.spec().clone()),
                masters: masters.clone(),
                token: None,
                ..self.launch.clone()
            },
            namenode: masters[0].clone(),
            jobtracker,
            node: self.node.info.node.clone(),
            work_folder: text(folders.work(attempt)),
            scratch_folder: text(folders.attempt(attempt)),
            map_output: text(folders.unfinished_map_output(attempt)),
            log: LOG_PATH_FOR_TASKS.to_owned(),
            token: self.launch.token.clone(),
            job_folder: self.shared_folder().map(text),
        }
    }

    async fn find_or_spawn_child(
        &self,
        localized: Arc<Localized>,
        account: Account,
    ) -> Result<Child> {
        let owner = match self.job.spec().loop_id {
            Some(id) => Owner::Loop {
                user: self.launch.user.clone(),
                id,
            },
            None => Owner::Job(self.launch.attempt.job),
        };
        let namenode = if self.job.spec().can_fail_over() {
            None
        } else {
            self.launch.masters.first().cloned()
        };
        let role = Role {
            owner,
            fingerprint: localized.fingerprint.clone(),
            namenode,
            limits: self
                .node
                .sandbox
                .has_cgroups()
                .then(|| self.cgroup_limits()),
        };
        if let Some(child) = self.node.idle.take(&role, self.split_identity()) {
            return Ok(child);
        }
        let node = self.node.clone();
        let job = self.launch.attempt.job;
        let user = self.launch.user.clone();
        let masters = node.masters(&self.launch);
        daemon::unblock(move || {
            let start = Start {
                program: &localized.program,
                argument: TASK_ARGUMENT,
                job,
                user: &user,
                masters: &masters,
                account: &account,
                limits: role.limits,
            };
            Child::spawn(&node.sandbox, role, &start)
        })
        .await
    }

    /// The memory that the job allows this attempt, with the name of the setting.
    fn own_memory_limit(&self) -> Option<(&'static str, u32)> {
        let limits = self.job.limits();
        match self.launch.attempt.kind() {
            TaskKind::Map => Some((settings::MAP_MEMORY_MB.name, limits.map_memory_mb?)),
            TaskKind::Reduce => Some((settings::REDUCE_MEMORY_MB.name, limits.reduce_memory_mb?)),
            TaskKind::Setup | TaskKind::Cleanup | TaskKind::Driver => None,
        }
    }

    /// An attempt that asks for nothing may have all that the node has for tasks.
    fn cgroup_memory_limit(&self) -> (&'static str, u32) {
        let of_node = (settings::NODE_MEMORY_MB.name, self.node.config.memory_mb);
        self.own_memory_limit().unwrap_or(of_node)
    }

    fn cgroup_limits(&self) -> Limits {
        let cores = match self.launch.attempt.kind() {
            TaskKind::Map => self.job.limits().map_cores,
            TaskKind::Reduce => self.job.limits().reduce_cores,
            TaskKind::Setup | TaskKind::Cleanup | TaskKind::Driver => None,
        };
        let (_, memory_mb) = self.cgroup_memory_limit();
        Limits {
            memory_mb,
            cores: cores.unwrap_or(1).min(self.node.config.cores),
            processes: self.node.config.process_limit,
        }
    }

    /// Passes on the process's reports, until the attempt has succeeded or failed.
    async fn watch(&mut self) -> Result<()> {
        let mut clock = Clock::default();
        let mut last_sign_of_life = Duration::ZERO;
        let mut was_over_limit = false;
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let child = self
                .child
                .as_mut()
                .expect("a started attempt has a process");
            tokio::select! {
                biased;
                report = child.next_report() => {
                    let Some(report) = report else { break };
                    last_sign_of_life = clock.now().uptime;
                    // The process runs a user's code, and may speak only for its own attempt.
                    self.report = AttemptReport { attempt: self.launch.attempt, ..report };
                    match self.report.state() {
                        AttemptState::Running => self.send_report(),
                        AttemptState::Succeeded => {
                            self.check_cgroup().await?;
                            return self.check_memory(self.report.peak_memory.unwrap_or(0));
                        }
                        AttemptState::Failed | AttemptState::Killed => {
                            self.check_cgroup().await?;
                            fail!(Other, "{}", self.report.message)
                        }
                    }
                }
                _ = checks.tick() => {
                    self.check_silence(clock.now().uptime - last_sign_of_life)?;
                    self.check_cgroup().await?;
                    // Between a `vfork` and its `exec`, one memory is counted for both processes.
                    let excess = self.excess_memory().await?;
                    if was_over_limit && let Some(used) = excess {
                        self.check_memory(used)?;
                    }
                    was_over_limit = excess.is_some();
                }
            }
        }
        self.check_cgroup().await?;
        let ending = describe_exit(self.end_child().await);
        fail!(Other, "the task's process ended with {ending}")
    }

    fn check_silence(&self, silence: Duration) -> Result<()> {
        let timeout = self.job.limits().timeout;
        // A job's own committer shows no progress, so the job may give it more time, and never less.
        let is_raised = timeout.is_zero() || timeout > self.job.limits().default_timeout;
        let limit = if self.runs_user_code() || (self.job.spec().has_own_committer() && is_raised) {
            timeout
        } else {
            self.job.limits().default_timeout
        };
        if !limit.is_zero() && silence > limit {
            fail!(
                Other,
                "timed out: it showed no progress for {} ms, the limit that {} sets",
                limit.as_millis(),
                settings::TASK_TIMEOUT.name
            );
        }
        Ok(())
    }

    fn tree(&self) -> Arc<ProcessTree> {
        let child = self
            .child
            .as_ref()
            .expect("a started attempt has a process");
        child.tree().clone()
    }

    /// A script may not notice that the kernel has killed a part of it, and would succeed with too little
    /// output.
    async fn check_cgroup(&self) -> Result<()> {
        if !self.node.sandbox.has_cgroups() {
            return Ok(());
        }
        let tree = self.tree();
        match daemon::unblock(move || Ok(tree.limit_that_was_met())).await? {
            Some(Controller::Memory) => {
                let (setting, limit_mb) = self.cgroup_memory_limit();
                fail!(
                    Other,
                    "the kernel killed it for want of memory, of which {setting} allows {limit_mb} MiB"
                )
            }
            Some(Controller::Pids) => fail!(
                Other,
                "it wanted more than the {} processes and threads that {} allows",
                self.node.config.process_limit,
                settings::TASK_PROCESS_LIMIT.name
            ),
            Some(Controller::Cpu) | None => Ok(()),
        }
    }

    /// What the processes hold now, if that is more than the job allows.
    async fn excess_memory(&self) -> Result<Option<u64>> {
        let Some((_, limit_mb)) = self.own_memory_limit() else {
            return Ok(None);
        };
        let tree = self.tree();
        daemon::unblock(move || Ok(tree.memory_over(u64::from(limit_mb) << 20))).await
    }

    fn check_memory(&self, used: u64) -> Result<()> {
        let Some((setting, limit_mb)) = self.own_memory_limit() else {
            return Ok(());
        };
        let used_mb = used >> 20;
        if used_mb > u64::from(limit_mb) {
            fail!(
                Other,
                "it used {used_mb} MiB of memory, over the {limit_mb} MiB that {setting} allows"
            );
        }
        Ok(())
    }

    async fn finish(mut self, mut outcome: Outcome) {
        if !matches!(outcome, Outcome::Succeeded) || self.has_left_strays().await {
            self.end_child().await;
        }
        if let Some(log_copier) = self.log_copier.take() {
            log_copier.finish().await;
        }
        if let Outcome::Succeeded = outcome {
            outcome = Outcome::from(self.keep_map_output().await);
        }
        let counter = match outcome {
            Outcome::Succeeded => {
                if let Some(child) = self.child.take() {
                    self.node.idle.keep(child, self.held_split());
                }
                &SUCCEEDED
            }
            Outcome::Failed(error) => {
                // There still is a process if it succeeded, and its output could not be kept.
                drop(self.child.take());
                self.record_failure(&error).await;
                &UNSUCCESSFUL
            }
            Outcome::Killed => {
                self.report.set_state(AttemptState::Killed);
                &UNSUCCESSFUL
            }
        };
        counter.inc();
        self.send_report();
        let folder = self.node.folders.attempt(self.launch.attempt);
        let _ = tokio::task::spawn_blocking(move || removal::remove(&folder)).await;
    }

    /// Nothing but a Java job's JVM may outlive its attempt, so a process that has left others
    /// running does not serve another.
    async fn has_left_strays(&self) -> bool {
        let tree = self.tree();
        let keeps_jvm = self.job.spec().kind() == JobKind::Java && self.report.keeps_jvm();
        let expected = 1 + usize::from(keeps_jvm);
        daemon::unblock(move || Ok(tree.processes().len() > expected))
            .await
            .unwrap_or(true)
    }

    async fn end_child(&mut self) -> Option<ExitStatus> {
        self.child.take()?.finish().await
    }

    async fn keep_map_output(&self) -> Result<()> {
        let attempt = self.launch.attempt;
        if attempt.kind() != TaskKind::Map || self.job.spec().reduces == 0 {
            return Ok(());
        }
        let written = self.node.folders.unfinished_map_output(attempt);
        let kept = self.node.folders.map_output(attempt);
        daemon::unblock(move || fs::rename(written, kept).context("the map's output")).await
    }

    /// The parsed split that the process holds for its loop's next round, if any.
    fn held_split(&self) -> Option<HeldSplit> {
        if !self.report.keeps_input() {
            return None;
        }
        Some(HeldSplit {
            identity: self.split_identity()?,
            memory: self.report.peak_memory?,
        })
    }

    async fn record_failure(&mut self, error: &Error) {
        let attempt = self.launch.attempt;
        let log = self.node.folders.log(attempt);
        let log_tail = daemon::unblock(move || tail_of(&log))
            .await
            .unwrap_or_default();
        let cause = error.to_string();
        let (headline, details) = cause.split_once('\n').unwrap_or((&cause, ""));
        let first_line = match &self.report.position {
            Some(position) => format!("{headline} (reading {position})"),
            None => headline.to_owned(),
        };
        let mut lines = vec![first_line.as_str(), details];
        if !log_tail.is_empty() {
            lines.extend(["the end of its log:", &log_tail]);
        }
        lines.retain(|line| !line.is_empty());
        self.report.message = lines.join("\n");
        self.report.set_state(AttemptState::Failed);
        tracing::warn!(%attempt, "failed: {headline:?}");
    }

    fn send_report(&self) {
        self.job.record(&self.report);
        self.node.outbox.push(self.report.clone());
    }

    fn runs_user_code(&self) -> bool {
        !matches!(
            self.launch.attempt.kind(),
            TaskKind::Setup | TaskKind::Cleanup
        )
    }

    fn split_identity(&self) -> Option<u64> {
        self.launch.split.as_ref()?.identity
    }
}

/// A failure is reported only after a pause. A node with a bad disk would otherwise use up all of a
/// task's attempts in a moment, and those of one task after another.
async fn prepare_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = daemon::unblock(work).await;
    if let Err(error) = &outcome {
        tracing::warn!("cannot make an attempt's files: {error}");
        tokio::time::sleep(PAUSE_AFTER_DISK_FAULT).await;
    }
    outcome
}

fn tail_of(log: &Path) -> Result<String> {
    let bytes = LogReader::open(log)?.read_end(LOG_TAIL)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
