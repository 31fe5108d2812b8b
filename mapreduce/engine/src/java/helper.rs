//! The helper: a process that calls the cluster for a Java client, and ends with it.
//!
//! The JVM starts it, and sends `connect`. From then on each request on stdin has one reply on
//! stdout, which is `error` if it has failed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use sengi_base::settings::{self, Configure, Reader};
use sengi_base::{ErrorKind, Result, Settings, fail, logging, process};
use sengi_dfs::{
    Attempt, Cluster, FileSystem, Internals, JobHandle, JobState, JobStatus, JobTracker, TaskKind,
    attempts_in_outline, choose_cluster, job_handle,
};
use sengi_net::security::delegation;
use sengi_proto::JobId;
use sengi_proto::jobs::{
    GetSchedulerRequest, KillAttemptRequest, KillJobRequest, ListTrackersRequest, NewJobReply,
    NewJobRequest, QueueStatus,
};
use sengi_spec::Staging;

use super::{Message, submission};

/// The one argument with which the `sengi` program becomes a helper.
pub const HELPER_ARGUMENT: &str = "--sengi-java-helper";

/// The whole `main` of a helper.
pub fn run_helper() -> ExitCode {
    logging::for_command();
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => process::fail("sengi", &error),
    }
}

fn serve() -> Result<()> {
    let mut requests = io::stdin().lock();
    let mut replies = io::stdout();
    let refusal = |error| Message::new("error").with("message", error);
    let Some(greeting) = Message::receive(&mut requests)? else {
        return Ok(());
    };
    let mut helper = match Helper::connect(&greeting) {
        Ok(helper) => helper,
        Err(error) => return refusal(error).send(&mut replies),
    };
    helper.welcome()?.send(&mut replies)?;
    while let Some(request) = Message::receive(&mut requests)? {
        let reply = helper.answer(&request).unwrap_or_else(refusal);
        reply.send(&mut replies)?;
    }
    // This deletes the staging folders of the jobs that were never submitted.
    for job in helper.new_jobs.into_keys() {
        let _ = helper.jobtracker.connection().call(KillJobRequest { job });
    }
    Ok(())
}

struct Helper {
    fs: FileSystem,
    jobtracker: Arc<JobTracker>,
    /// The jobs that have an id and are yet to be submitted.
    new_jobs: HashMap<JobId, NewJobReply>,
    /// The jobs that it has submitted, until it has seen them end.
    running_jobs: HashSet<String>,
}

impl Helper {
    fn connect(greeting: &Message) -> Result<Self> {
        let mut settings = Settings::default();
        for (name, value) in greeting.pairs("setting")? {
            settings.set(&name, value)?;
        }
        let named = greeting.find("cluster").map(str::to_owned);
        let address = choose_cluster(named, &settings);
        let credentials = delegation::credentials_from_environment()?;
        let user = match credentials.token() {
            Some(token) => token.claims().user.clone(),
            None => greeting.get("user")?,
        };
        let fs = Cluster::connect_as(&address, &user, credentials, &settings)?.into();
        Ok(Self {
            jobtracker: Arc::new(JobTracker::of(&fs)?),
            fs,
            new_jobs: HashMap::new(),
            running_jobs: HashSet::new(),
        })
    }

    /// The cluster's settings are defaults for Java's clients and jobs too.
    fn welcome(&self) -> Result<Message> {
        let given = self.fs.cluster()?.settings();
        let mut defaults = BTreeMap::new();
        for known in settings::ALL {
            if known.reader != Reader::Daemon
                && !known.name.starts_with("sengi.")
                && let Some(value) = given.values().get(known.name)
            {
                defaults.insert(known.name, value.clone());
            }
        }
        // sengi takes a time with a unit, and Hadoop reads these as an int of milliseconds.
        for time in [&settings::SOCKET_TIMEOUT, &settings::TASK_TIMEOUT] {
            if let Some(value) = defaults.get_mut(time.name) {
                let millis = given.get(time).as_millis().min(i32::MAX as u128);
                *value = millis.to_string();
            }
        }
        Ok(Message::new("welcome").with_pairs("setting", defaults))
    }

    fn job(&self, request: &Message) -> Result<JobHandle> {
        Ok(job_handle(self.jobtracker.clone(), request.get("job")?))
    }

    fn answer(&mut self, request: &Message) -> Result<Message> {
        let reply = Message::new("reply");
        match request.verb() {
            "new-job" => {
                let new = self.jobtracker.call(NewJobRequest {})?;
                let job = new.job;
                self.new_jobs.insert(job, new);
                Ok(reply.with("job", job))
            }
            "submit" => self.submit(request).map(|()| reply),
            "status" => self.status(request),
            "jobs" => {
                let mut statuses = Vec::new();
                for status in sengi_dfs::Jobs::of(&self.fs)?.list()? {
                    statuses.push(self.describe_job(&status)?);
                }
                Ok(reply.with_all("status", statuses))
            }
            "counters" => Ok(reply.with_all("counter", counters_of(self.job(request)?.status()?))),
            "attempts" => {
                let job = self.job(request)?;
                let attempts = if request.get("only-failed")? {
                    job.failed_attempts()?
                } else {
                    attempts_in_outline(&job)?
                };
                Ok(reply.with_all("attempt", attempts.iter().filter_map(describe_attempt)))
            }
            "kill" => self.job(request)?.kill().map(|()| reply),
            "set-priority" => {
                let priority = request.get::<String>("priority")?.parse()?;
                self.job(request)?.set_priority(priority).map(|()| reply)
            }
            "kill-attempt" => {
                self.jobtracker.call(KillAttemptRequest {
                    attempt: request.get("attempt")?,
                    counts_as_failure: request.get("fails")?,
                })?;
                Ok(reply)
            }
            "queues" => {
                let queues = self.jobtracker.call(GetSchedulerRequest {})?.queues;
                Ok(reply.with_all("queue", queues.iter().map(describe_queue)))
            }
            "trackers" => Ok(reply.with_all("tracker", self.describe_trackers()?)),
            other => fail!(InvalidInput, "the request {other} is unknown"),
        }
    }

    fn submit(&mut self, request: &Message) -> Result<()> {
        let job: JobId = request.get("job")?;
        let Some(new) = self.new_jobs.remove(&job) else {
            fail!(NotFound, "{job} was not begun by this process");
        };
        submission::submit(&self.fs, &self.jobtracker, new, request)?;
        self.running_jobs.insert(job.to_string());
        Ok(())
    }

    fn status(&mut self, request: &Message) -> Result<Message> {
        let status = match self.job(request)?.status() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Message::new("unknown"));
            }
            status => status?,
        };
        // Hadoop says nothing of the cause unless the driver has asked it to follow the job.
        if status.state == JobState::Failed && self.running_jobs.remove(&status.id) {
            let cause = status.failure.as_deref().unwrap_or_default();
            let headline = cause.lines().next().unwrap_or_default();
            process::note(&format!("sengi: {} failed: {headline}", status.id));
        }
        self.describe_job(&status)
    }

    fn describe_job(&self, status: &JobStatus) -> Result<Message> {
        let namenode = self.fs.cluster()?.namenode();
        let is_secure = namenode.credentials().trust().is_some();
        let scheme = if is_secure { "https" } else { "http" };
        let page = format!("{scheme}://{}/job?id={}", namenode.address(), status.id);
        let staging = Staging::of(status.id.parse().unwrap_or_default());
        Ok(Message::new("status")
            .with("job", &status.id)
            .with("name", &status.name)
            .with("user", &status.user)
            .with("state", status.state)
            .with("priority", status.priority)
            .with("map-progress", status.map_progress)
            .with("reduce-progress", status.reduce_progress)
            .with("start-ms", status.start_ms)
            .with_all("finish-ms", status.finish_ms)
            .with("failures", status.failed_attempts)
            .with_all("failure", &status.failure)
            .with("job-file", format!("{}/job.xml", staging.path))
            .with("page", page))
    }

    fn describe_trackers(&self) -> Result<Vec<Message>> {
        let mut described = Vec::new();
        for tracker in self.jobtracker.call(ListTrackersRequest {})?.trackers {
            let name = format!("tracker_{}:{}", tracker.node, tracker.address);
            let message = Message::new("tracker")
                .with("name", name)
                .with("map-slots", tracker.map_slots)
                .with("reduce-slots", tracker.reduce_slots);
            described.push(message);
        }
        Ok(described)
    }
}

fn describe_queue(queue: &QueueStatus) -> Message {
    Message::new("queue")
        .with("name", &queue.name)
        .with_all("job", &queue.jobs)
}

fn counters_of(status: JobStatus) -> Vec<Message> {
    let mut counters = Vec::new();
    for (group, values) in status.counters {
        for (name, value) in values {
            let counter = Message::new("counter").with("group", &group);
            counters.push(counter.with("name", name).with("value", value));
        }
    }
    counters
}

/// Hadoop's clients know only of maps and reducers.
fn describe_attempt(attempt: &Attempt) -> Option<Message> {
    if !matches!(attempt.kind, TaskKind::Map | TaskKind::Reduce) {
        return None;
    }
    let message = Message::new("attempt")
        .with("id", &attempt.id)
        .with("state", attempt.state)
        .with("tracker", &attempt.node)
        .with("progress", attempt.progress)
        .with("start-ms", attempt.start_ms)
        .with("finish-ms", attempt.finish_ms.unwrap_or(0))
        .with("message", &attempt.message);
    Some(message)
}
