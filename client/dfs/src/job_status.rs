//! What the JobTracker says about jobs. Serialised, these are the JSON of the command line.
//!
//! Statuses are stored and read back, so a new field needs `#[serde(default)]`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use sengi_base::{Error, Result, error, settings};
use sengi_proto::jobs as wire;
use serde::{Deserialize, Serialize};

use crate::graph_status::GraphStatus;

/// Values by group and name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

pub fn gather_counters(counters: Vec<wire::Counter>) -> Counters {
    let mut groups = Counters::new();
    for wire::Counter { group, name, value } in counters {
        let total = groups.entry(group).or_default().entry(name).or_default();
        *total = total.saturating_add(value);
    }
    groups
}

/// Declares a public enum with the variants of the wire's enum of the same name, and their text.
macro_rules! mirrored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            fn from_wire(value: wire::$name) -> Self {
                match value {
                    $(wire::$name::$variant => Self::$variant,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

mirrored_enum! {
    /// Where a job stands.
    JobState {
        /// Its output folder is being set up.
        Prep = "PREP",
        /// Its tasks are running or waiting for slots.
        Running = "RUNNING",
        /// Its output is complete.
        Succeeded = "SUCCEEDED",
        /// A task failed too often.
        Failed = "FAILED",
        /// A user stopped it.
        Killed = "KILLED",
    }
}

mirrored_enum! {
    /// A job's place in the queue. It is parsed as `mapreduce.job.priority` is.
    Priority {
        /// Before all others.
        VeryHigh = "VERY_HIGH",
        /// Before normal jobs.
        High = "HIGH",
        /// The default.
        Normal = "NORMAL",
        /// After normal jobs.
        Low = "LOW",
        /// After all others.
        VeryLow = "VERY_LOW",
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        settings::priority(text)
            .map(Self::from_wire)
            .map_err(|why| error!(InvalidInput, "bad priority {text}: {why}"))
    }
}

impl Priority {
    pub(crate) fn to_wire(self) -> wire::Priority {
        match self {
            Self::VeryHigh => wire::Priority::VeryHigh,
            Self::High => wire::Priority::High,
            Self::Normal => wire::Priority::Normal,
            Self::Low => wire::Priority::Low,
            Self::VeryLow => wire::Priority::VeryLow,
        }
    }
}

mirrored_enum! {
    /// Where one try of a task stands.
    AttemptState {
        /// It holds a slot.
        Running = "RUNNING",
        /// Its result counts.
        Succeeded = "SUCCEEDED",
        /// It ended with an error.
        Failed = "FAILED",
        /// It was stopped or its result was lost, through no fault of its own.
        Killed = "KILLED",
    }
}

mirrored_enum! {
    /// What a task does.
    TaskKind {
        /// Makes the output folder.
        Setup = "setup",
        /// Reads a split.
        Map = "map",
        /// Merges one partition.
        Reduce = "reduce",
        /// Publishes or removes the output.
        Cleanup = "cleanup",
        /// Runs a detached program, which submits other jobs.
        Driver = "driver",
    }
}

mirrored_enum! {
    /// What a job runs.
    JobKind {
        /// Maps and reducers.
        MapReduce = "mapreduce",
        /// A graph of tasks. Its workers are listed as maps.
        Graph = "graph",
        /// A detached driver.
        Driver = "driver",
        /// Maps and reducers in Java.
        Java = "java",
    }
}

/// For statuses that were stored before there were other kinds.
fn map_reduce() -> JobKind {
    JobKind::MapReduce
}

mirrored_enum! {
    /// How near a map ran to its input.
    Locality {
        /// On a node that holds it.
        Node = "node",
        /// In a rack that holds it.
        Rack = "rack",
        /// Elsewhere.
        Off = "off",
    }
}

/// A job at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Such as `job_1767225600000_0001`.
    pub id: String,
    /// The job's name.
    pub name: String,
    /// Who submitted it.
    pub user: String,
    /// Where it stands.
    pub state: JobState,
    /// Its place in the queue.
    pub priority: Priority,
    /// Milliseconds since 1970.
    pub start_ms: u64,
    /// Milliseconds since 1970.
    pub finish_ms: Option<u64>,
    /// How many map tasks it has.
    pub maps: u32,
    /// How many reduce tasks it has.
    pub reduces: u32,
    /// From 0 to 1: the share of input read.
    pub map_progress: f32,
    /// From 0 to 1: copying, sorting and reducing are a third each.
    pub reduce_progress: f32,
    /// How many attempts have failed.
    pub failed_attempts: u32,
    /// The output folder.
    pub output: String,
    /// Why it failed or was killed.
    pub failure: Option<String>,
    /// Each task counts once, by the attempt that succeeded.
    pub counters: Counters,
    /// What it runs.
    #[serde(default = "map_reduce")]
    pub kind: JobKind,
    /// The job of the detached driver that has submitted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// For a graph of tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphStatus>,
    /// With which a detached driver's program has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The queue that it has named.
    #[serde(default = "default_queue")]
    pub queue: String,
    /// Why its next task does not start, in words. A list of jobs leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// That its tasks ask for more than any node has, in words. A list of jobs leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// How far its maps are. Absent for a local job, and for one that ended under sengi 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map_counts: Option<TaskCounts>,
    /// The same for its reducers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reduce_counts: Option<TaskCounts>,
}

/// How many of a job's tasks of one kind are in each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskCounts {
    /// They have succeeded, or have failed within what the job tolerates.
    pub finished: u32,
    /// They have an attempt that runs.
    pub running: u32,
    /// The others. In a job that has ended, they never finished.
    pub waiting: u32,
}

impl TaskCounts {
    fn from_wire(counts: Option<wire::TaskCounts>, total: u32) -> Option<Self> {
        let wire::TaskCounts { finished, running } = counts?;
        let waiting = total.saturating_sub(finished).saturating_sub(running);
        Some(Self {
            finished,
            running,
            waiting,
        })
    }
}

impl fmt::Display for TaskCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} finished, {} running, {} waiting",
            self.finished, self.running, self.waiting
        )
    }
}

fn default_queue() -> String {
    sengi_base::settings::DEFAULT_QUEUE.to_owned()
}

impl JobStatus {
    /// Whether the job has ended, in whatever way.
    pub fn is_finished(&self) -> bool {
        !matches!(self.state, JobState::Prep | JobState::Running)
    }

    /// A counter's value, or 0.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters
            .get(group)
            .and_then(|counters| counters.get(name))
            .copied()
            .unwrap_or(0)
    }

    pub(crate) fn from_wire(status: wire::JobStatus) -> Self {
        Self {
            id: status.job.to_string(),
            state: JobState::from_wire(status.state()),
            priority: Priority::from_wire(status.priority()),
            kind: JobKind::from_wire(status.kind()),
            queue: status.queue().to_owned(),
            waiting: status.waiting,
            warning: status.warning,
            map_counts: TaskCounts::from_wire(status.map_counts, status.maps),
            reduce_counts: TaskCounts::from_wire(status.reduce_counts, status.reduces),
            driver: status.driver.map(|driver| driver.to_string()),
            graph: status.graph.map(GraphStatus::from_wire),
            exit_code: status.exit_code,
            name: status.name,
            user: status.user,
            start_ms: status.start_ms,
            finish_ms: status.finish_ms,
            maps: status.maps,
            reduces: status.reduces,
            map_progress: status.map_progress,
            reduce_progress: status.reduce_progress,
            failed_attempts: status.failed_attempts,
            output: status.output,
            failure: status.failure,
            counters: gather_counters(status.counters),
        }
    }
}

/// A part of a file that a map reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InputRange {
    /// The file.
    pub path: String,
    /// The first byte.
    pub start: u64,
    /// How many bytes.
    pub length: u64,
}

/// One try of a task.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// Such as `attempt_1767225600000_0001_m_000000_0`.
    pub id: String,
    /// What its task does.
    pub kind: TaskKind,
    /// Where it ran.
    pub node: String,
    /// Where it stands.
    pub state: AttemptState,
    /// For maps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locality: Option<Locality>,
    /// Whether it was started as the backup of a slow attempt.
    pub speculative: bool,
    /// For maps, once they have reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<InputRange>,
    /// Milliseconds since 1970.
    pub start_ms: u64,
    /// Milliseconds since 1970.
    pub finish_ms: Option<u64>,
    /// From 0 to 1.
    pub progress: f32,
    /// The task's own status message, or why it failed or was killed.
    pub message: String,
    /// The most resident memory that its process held, in bytes.
    pub peak_memory: Option<u64>,
    /// Until it has succeeded, these are as it last reported them, and at most 200.
    pub counters: Counters,
    #[serde(skip)]
    pub(crate) tracker_address: String,
}

impl Attempt {
    pub(crate) fn from_wire(attempt: wire::Attempt) -> Self {
        let locality = if attempt.locality.is_some() {
            Some(Locality::from_wire(attempt.locality()))
        } else {
            None
        };
        Self {
            id: attempt.id.to_string(),
            kind: TaskKind::from_wire(attempt.id.kind()),
            state: AttemptState::from_wire(attempt.state()),
            locality,
            node: attempt.node,
            speculative: attempt.speculative,
            split: attempt.split.map(|range| InputRange {
                path: range.path,
                start: range.start,
                length: range.length,
            }),
            start_ms: attempt.start_ms,
            finish_ms: attempt.finish_ms,
            progress: attempt.progress,
            message: attempt.message,
            peak_memory: attempt.peak_memory,
            counters: gather_counters(attempt.counters),
            tracker_address: attempt.tracker_address,
        }
    }
}

/// For a caller that has asked the JobTracker itself.
pub fn job_status(status: wire::JobStatus) -> JobStatus {
    JobStatus::from_wire(status)
}
