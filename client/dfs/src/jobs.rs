//! Watching and steering jobs.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sengi_base::{ErrorKind, Result, error, fail, tolerating};
use sengi_net::rpc::Connection;
use sengi_net::security::Token;
use sengi_proto::{JobId, jobs as wire};

use crate::filesystem::FileSystem;
use crate::job_status::{Attempt, JobStatus, Priority};
use crate::jobtracker::JobTracker;

/// The longest that one call waits for a job's end.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Whoever runs a job: a JobTracker, or threads of this process.
pub trait JobControl: Send + Sync {
    /// Answers when the job ends, or else after `wait` at the latest.
    fn status(&self, job: JobId, wait: Duration) -> Result<wire::JobStatus>;
    fn attempts(&self, request: wire::ListAttemptsRequest) -> Result<wire::AttemptList>;
    fn kill(&self, job: JobId) -> Result<()>;

    fn jobtracker(&self) -> Result<&JobTracker> {
        fail!(
            Unsupported,
            "a local job has no priority, and its tasks write to this program's own stderr"
        )
    }
}

impl JobControl for JobTracker {
    fn status(&self, job: JobId, wait: Duration) -> Result<wire::JobStatus> {
        self.call(wire::GetJobRequest {
            job,
            wait_ms: wait.as_millis() as u64,
        })
    }

    fn attempts(&self, request: wire::ListAttemptsRequest) -> Result<wire::AttemptList> {
        self.call(request)
    }

    fn kill(&self, job: JobId) -> Result<()> {
        self.call(wire::KillJobRequest { job })?;
        Ok(())
    }

    fn jobtracker(&self) -> Result<&JobTracker> {
        Ok(self)
    }
}

pub fn job_handle(control: Arc<dyn JobControl>, job: JobId) -> JobHandle {
    JobHandle {
        control,
        job,
        has_shown_end: Arc::default(),
    }
}

/// Whether this handle or a clone has told its owner how the job ended.
pub fn has_shown_end(job: &JobHandle) -> bool {
    job.has_shown_end.load(Ordering::Relaxed)
}

/// As [`JobHandle::attempts`], without counters, which are most of the bytes.
pub fn attempts_in_outline(job: &JobHandle) -> Result<Vec<Attempt>> {
    job.list_attempts(Selection::AllWithoutCounters)
}

/// A connection to the TaskTracker at this address, over which the job's logs can be read. It shows a token
/// for those alone, since a worker that saw the caller's own could use it.
pub fn tracker_for_logs(jobtracker: &JobTracker, job: JobId, address: &str) -> Result<Connection> {
    let tracker = jobtracker.connection().beside("TaskTracker", address)?;
    if tracker.token().is_none() {
        return Ok(tracker);
    }
    let empty_page = jobtracker.call(wire::ListAttemptsRequest {
        job,
        first: u32::MAX,
        ..Default::default()
    })?;
    match empty_page.log_token {
        Some(text) => Ok(tracker.with_token(Some(Token::parse(&text)?))),
        None => Ok(tracker),
    }
}

/// A cluster's jobs, running and finished.
pub struct Jobs {
    jobtracker: Arc<JobTracker>,
}

impl Jobs {
    /// The jobs of the cluster that `fs` belongs to.
    pub fn of(fs: &FileSystem) -> Result<Self> {
        Ok(Self {
            jobtracker: Arc::new(JobTracker::of(fs)?),
        })
    }

    /// Oldest first, without counters.
    pub fn list(&self) -> Result<Vec<JobStatus>> {
        let list = self.jobtracker.call(wire::ListJobsRequest {})?;
        if let Some(damage) = list.damage {
            tracing::warn!("{damage}");
        }
        Ok(list.jobs.into_iter().map(JobStatus::from_wire).collect())
    }

    /// The job with this id. Whether there is one shows on first use.
    pub fn get(&self, id: &str) -> Result<JobHandle> {
        let job = id.parse().map_err(|why| error!(InvalidInput, "{why}"))?;
        Ok(job_handle(self.jobtracker.clone(), job))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Selection {
    All,
    AllWithoutCounters,
    Failed,
}

/// One job. Its calls wait through a restart of the JobTracker.
#[derive(Clone)]
pub struct JobHandle {
    control: Arc<dyn JobControl>,
    job: JobId,
    has_shown_end: Arc<AtomicBool>,
}

impl JobHandle {
    /// The job's id.
    pub fn id(&self) -> String {
        self.job.to_string()
    }

    /// How it stands now.
    pub fn status(&self) -> Result<JobStatus> {
        self.wait_at_most(Duration::ZERO)
    }

    /// Waits for the job's end, in whatever way it ends.
    pub fn wait(&self) -> Result<JobStatus> {
        self.wait_at_most(Duration::MAX)
    }

    /// Returns as soon as the job ends, or else after the given time.
    pub fn wait_at_most(&self, limit: Duration) -> Result<JobStatus> {
        let started = Instant::now();
        loop {
            let wait = limit.saturating_sub(started.elapsed()).min(LONGEST_WAIT);
            let status = JobStatus::from_wire(self.control.status(self.job, wait)?);
            if status.is_finished() {
                self.has_shown_end.store(true, Ordering::Relaxed);
                return Ok(status);
            }
            if started.elapsed() >= limit || wait.as_millis() == 0 {
                return Ok(status);
            }
        }
    }

    /// Every attempt so far, in the order in which they started.
    pub fn attempts(&self) -> Result<Vec<Attempt>> {
        self.list_attempts(Selection::All)
    }

    /// The attempts that have failed.
    pub fn failed_attempts(&self) -> Result<Vec<Attempt>> {
        self.list_attempts(Selection::Failed)
    }

    fn list_attempts(&self, selection: Selection) -> Result<Vec<Attempt>> {
        let mut attempts = Vec::new();
        let mut next = Some(0);
        while let Some(first) = next {
            let page = self.control.attempts(wire::ListAttemptsRequest {
                job: self.job,
                first,
                only_failed: selection == Selection::Failed,
                with_counters: Some(selection != Selection::AllWithoutCounters),
            })?;
            attempts.extend(page.attempts.into_iter().map(Attempt::from_wire));
            next = page.next;
        }
        Ok(attempts)
    }

    /// What has held the job up so far, each in a few sentences. A local job has none.
    pub fn findings(&self) -> Result<Vec<String>> {
        let Ok(jobtracker) = self.control.jobtracker() else {
            return Ok(Vec::new());
        };
        let request = wire::InspectJobRequest {
            job: self.job,
            bars: 0,
        };
        // A JobTracker of sengi 0.1.0 has no such call.
        Ok(tolerating(ErrorKind::Unsupported, jobtracker.call(request))?.findings)
    }

    /// Copies what an attempt wrote to stdout and stderr from the node that ran it.
    pub fn copy_log(&self, attempt: &Attempt, destination: &mut dyn Write) -> Result<()> {
        let tracker = tracker_for_logs(
            self.control.jobtracker()?,
            self.job,
            &attempt.tracker_address,
        )?;
        let attempt = attempt
            .id
            .parse()
            .map_err(|why| error!(InvalidInput, "{why}"))?;
        let mut offset = 0;
        loop {
            let chunk = tracker.call(wire::ReadLogRequest { attempt, offset })?.data;
            if chunk.is_empty() {
                return Ok(());
            }
            destination.write_all(&chunk)?;
            offset += chunk.len() as u64;
        }
    }

    /// Asks for the job to stop and its output to be removed. A job that is publishing its output
    /// goes on.
    pub fn kill(&self) -> Result<()> {
        self.control.kill(self.job)
    }

    /// Changes the job's place in the queue.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        let request = wire::SetPriorityRequest {
            job: self.job,
            priority: priority.to_wire().into(),
        };
        self.control.jobtracker()?.call(request)?;
        Ok(())
    }
}
