//! Running one attempt in a child process, and watching over it.

use std::fs;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use sengi_base::clock::Clock;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, ErrorKind, Result, error, fail};
use sengi_engine::make_work_folder;
use sengi_net::security;
use sengi_proto::PROTOCOL_VERSION;
use sengi_proto::jobs::{Assignment, AttemptReport, AttemptState, Launch, TaskKind};
use sengi_server::{daemon, monitoring};
use tokio::sync::Notify;

use crate::child::{Child, Owner, Role};
use crate::job::LocalJob;
use crate::localize::{self, Localized};
use crate::task_log::{self, LOG_PATH_FOR_TASKS, LogCopier, LogReader, LogWriter};
use crate::{TaskTracker, removal};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a process may take to read its assignment.
const ASSIGNMENT_LIMIT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_DISK_FAULT: Duration = Duration::from_secs(3);
/// How much of the end of its log goes to the submitter with a failed attempt.
const LOG_TAIL: u64 = 3000;

struct Runner {
    tracker: Arc<TaskTracker>,
    job: Arc<LocalJob>,
    launch: Launch,
    child: Option<Child>,
    log_copier: Option<LogCopier>,
    report: AttemptReport,
}

pub async fn run(
    tracker: Arc<TaskTracker>,
    job: Arc<LocalJob>,
    launch: Launch,
    jobtracker: String,
    kill: Arc<Notify>,
) {
    let attempt = launch.attempt;
    let mut runner = Runner {
        tracker,
        job,
        launch,
        child: None,
        log_copier: None,
        report: AttemptReport {
            attempt,
            ..Default::default()
        },
    };
    // The start is not cut short, so that nothing makes folders for the job after it has been purged.
    let outcome = match runner.start(jobtracker).await {
        Ok(()) => tokio::select! {
            biased;
            () = kill.notified() => None,
            outcome = runner.watch() => Some(outcome),
        },
        Err(error) => Some(Err(error)),
    };
    if !matches!(outcome, Some(Ok(()))) || runner.has_left_strays().await {
        runner.end_child().await;
    }
    if let Some(log_copier) = runner.log_copier.take() {
        log_copier.finish().await;
    }
    let outcome = match outcome {
        Some(Ok(())) => Some(runner.keep_map_output().await),
        other => other,
    };
    let kept_split = runner
        .split_identity()
        .filter(|_| runner.report.keeps_input());
    let Runner {
        tracker,
        job,
        child,
        mut report,
        ..
    } = runner;
    let has_succeeded = matches!(outcome, Some(Ok(())));
    if let Some(child) = child
        && has_succeeded
    {
        tracker.idle.keep(child, kept_split.zip(report.peak_memory));
    }
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            let log = tracker.folders.log(attempt);
            let tail = daemon::unblock(move || tail_of(&log))
                .await
                .unwrap_or_default();
            let position = report
                .position
                .as_ref()
                .map(|position| format!(" (reading {position})"))
                .unwrap_or_default();
            let cause = error.to_string();
            let (first, rest) = cause.split_once('\n').unwrap_or((&cause, ""));
            let lines: [&str; 4] = [
                &format!("{first}{position}"),
                rest,
                if tail.is_empty() {
                    ""
                } else {
                    "the end of its log:"
                },
                &tail,
            ];
            report.message = lines
                .into_iter()
                .filter(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n");
            report.set_state(AttemptState::Failed);
            tracing::warn!(%attempt, "failed: {first:?}");
        }
        None => report.set_state(AttemptState::Killed),
    }
    monitoring::count(
        if has_succeeded {
            "sengi_attempts_succeeded_total"
        } else {
            "sengi_attempts_unsuccessful_total"
        },
        1,
    );
    tracker.report(&job, report);
    let _ = tokio::task::spawn_blocking(move || removal::remove(&tracker.folders.attempt(attempt)))
        .await;
}

/// A failure is reported only after a pause. A node with a bad disk would otherwise use up all of a task's attempts
/// in a moment, and those of one task after another.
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

impl Runner {
    fn split_identity(&self) -> Option<u64> {
        self.launch.split.as_ref().and_then(|split| split.identity)
    }

    async fn start(&mut self, jobtracker: String) -> Result<()> {
        let (attempt, folders) = (self.launch.attempt, &self.tracker.folders);
        let (work, scratch, log) = (
            folders.attempt(attempt).join("work"),
            folders.attempt(attempt),
            folders.log(attempt),
        );
        let (logs, attempts) = (folders.logs(attempt.job), folders.job(attempt.job));
        prepare_disk(move || {
            [logs, attempts]
                .iter()
                .try_for_each(|it| fs::create_dir_all(it).context(it.display()))
        })
        .await?;
        // Setup and cleanup must work even when the job's own files do not.
        let mut localized = Arc::new(Localized::default());
        if matches!(attempt.kind(), TaskKind::Map | TaskKind::Reduce) {
            let (tracker, job, launch) =
                (self.tracker.clone(), self.job.clone(), self.launch.clone());
            let localize = || {
                daemon::unblock(move || localize::localize(&tracker, &job, &launch).map(Arc::new))
            };
            let outcome = self.job.localized.get_or_try_init(localize).await;
            localized = outcome
                .inspect_err(|error| self.report.fatal = error.kind() == ErrorKind::Unsupported)?
                .clone();
        }
        let (work_folder, side_files) = (work.clone(), folders.side_files(attempt.job));
        let own_folder = scratch.clone();
        let log_limit = task_log::size_limit(&self.tracker.settings, &self.job.settings);
        let account = self.tracker.account;
        let files = localized.clone();
        let log_writer = prepare_disk(move || {
            // It must be new: a folder that a task has owned may hold links to anywhere.
            removal::remove(&own_folder);
            fs::create_dir(&own_folder).context(own_folder.display())?;
            files.restore_changed_files(&own_folder)?;
            make_work_folder(&work_folder, &side_files)?;
            account.give(&work_folder)?;
            account.give(&own_folder)?;
            let mut log_writer = LogWriter::create(&log, log_limit)?;
            if let Some(warning) = &files.warning {
                log_writer.append(format!("sengi: {warning}\n").as_bytes());
            }
            Ok(log_writer)
        })
        .await?;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let assignment = Assignment {
            protocol: PROTOCOL_VERSION,
            launch: Launch {
                spec: Some(self.job.spec.clone()),
                ..self.launch.clone()
            },
            namenode: self.tracker.namenode.address().to_owned(),
            jobtracker,
            node: self.tracker.info.node.clone(),
            work_folder: text(&work),
            scratch_folder: text(&scratch),
            map_output: text(&folders.unfinished_map_output(attempt)),
            log: LOG_PATH_FOR_TASKS.to_owned(),
            token: security::job_token(&self.launch.user, attempt.job)
                .map(|token| token.reveal().to_owned()),
        };
        let tracker = self.tracker.clone();
        let owner = self.job.spec.loop_id.map_or(Owner::Job(attempt.job), |id| {
            Owner::Loop(self.launch.user.clone(), id)
        });
        let role = Role {
            owner,
            fingerprint: localized.fingerprint.clone(),
        };
        let child = match tracker.idle.take(&role, self.split_identity()) {
            Some(idle) => idle,
            None => daemon::unblock(move || tracker.spawn(role, &localized.program)).await?,
        };
        self.log_copier = Some(LogCopier::start(child.output.clone(), log_writer));
        // If the process is gone or does not read, watching it finds that out and says more.
        let _ = tokio::time::timeout(
            ASSIGNMENT_LIMIT,
            self.child.insert(child).assign(&assignment),
        )
        .await;
        Ok(())
    }

    async fn watch(&mut self) -> Result<()> {
        let (mut clock, mut last_sign_of_life) = (Clock::default(), Duration::ZERO);
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while let Some(child) = &mut self.child {
            tokio::select! {
                biased;
                report = child.next_report() => {
                    let Some(report) = report else { break };
                    last_sign_of_life = clock.now().uptime;
                    self.report = AttemptReport { attempt: self.launch.attempt, ..report };
                    match self.report.state() {
                        AttemptState::Running => self.tracker.report(&self.job, self.report.clone()),
                        AttemptState::Succeeded => return self.check_memory(self.report.peak_memory).await,
                        _ => fail!(Other, "{}", self.report.message),
                    }
                }
                _ = checks.tick() => {
                    self.check_time(clock.now().uptime - last_sign_of_life)?;
                    self.check_memory(None).await?;
                }
            }
        }
        let ending = self
            .end_child()
            .await
            .map_or("no result".to_owned(), |status| status.to_string());
        Err(error!(Other, "the task's process ended with {ending}"))
    }

    /// Nothing may outlive its attempt, so a process that has left others running does not serve another.
    async fn has_left_strays(&self) -> bool {
        let Some(child) = &self.child else {
            return false;
        };
        let tree = child.tree.clone();
        daemon::unblock(move || Ok(tree.has_strays()))
            .await
            .unwrap_or(true)
    }

    async fn end_child(&mut self) -> Option<ExitStatus> {
        self.child.take()?.finish().await
    }

    async fn keep_map_output(&self) -> Result<()> {
        let (attempt, folders) = (self.launch.attempt, &self.tracker.folders);
        if attempt.kind() != TaskKind::Map || self.job.spec.reduces == 0 {
            return Ok(());
        }
        let (written, kept) = (
            folders.unfinished_map_output(attempt),
            folders.map_output(attempt),
        );
        daemon::unblock(move || fs::rename(written, kept).context("the map's output")).await
    }

    fn check_time(&self, silence: Duration) -> Result<()> {
        let limit = self.job.settings.get(&settings::TASK_TIMEOUT);
        let is_user_code = matches!(self.launch.attempt.kind(), TaskKind::Map | TaskKind::Reduce);
        let limit = if is_user_code {
            limit
        } else {
            sengi_base::Settings::default().get(&settings::TASK_TIMEOUT)
        };
        if !limit.is_zero() && silence > limit {
            let (name, limit) = (settings::TASK_TIMEOUT.name, limit.as_millis());
            fail!(
                Other,
                "timed out: it showed no progress for {limit} ms, the limit that {name} sets"
            );
        }
        Ok(())
    }

    /// Checks a known peak, or else what the processes hold now.
    async fn check_memory(&self, peak: Option<u64>) -> Result<()> {
        let setting = match self.launch.attempt.kind() {
            TaskKind::Map => settings::MAP_MEMORY_MB,
            TaskKind::Reduce => settings::REDUCE_MEMORY_MB,
            TaskKind::Setup | TaskKind::Cleanup => return Ok(()),
        };
        let (Some(limit), Some(child)) = (self.job.settings.get(&setting), &self.child) else {
            return Ok(());
        };
        let tree = child.tree.clone();
        let used = daemon::unblock(move || Ok(peak.unwrap_or_else(|| tree.resident_memory())))
            .await?
            >> 20;
        if used > limit.into() {
            fail!(
                Other,
                "it used {used} MiB of memory, over the {limit} MiB that {} allows",
                setting.name
            );
        }
        Ok(())
    }
}
