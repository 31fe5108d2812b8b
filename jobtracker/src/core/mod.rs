//! The JobTracker's decisions. The core owns no socket, disk or clock: it is handed requests and the time, and
//! leaves orders for TaskTrackers and [`Effect`]s for its caller. A simulation can drive it as the daemon does.

mod attempts;
mod counters;
mod job;
mod lifecycle;
mod queues;
mod restore;
mod schedule;
mod speculation;
mod status;
mod trackers;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use job::Job;

pub use lifecycle::Submission;
use queues::Queues;
use sengi_common::Settings;
use sengi_common::clock::Now;
use sengi_common::settings::{self, Configure, Speculation};
use sengi_proto::JobId;
use sengi_proto::jobs::{JobStatus, StoredAttempt, StoredJob};
pub(crate) use status::{ATTEMPT_PAGE, page_of};
pub use trackers::Session;
use trackers::Trackers;

type Map<K, V> = foldhash::HashMap<K, V>;

/// What the caller must do, in this order.
#[derive(Debug)]
pub enum Effect {
    SaveJob(Box<StoredJob>),
    SaveAttempt(Box<StoredAttempt>),
    /// Make all saves durable, then call [`Core::verdict_is_durable`].
    Decide(JobId),
    /// Make all saves durable, delete the job's staging folder, then call [`Core::end_is_durable`].
    End(JobId),
    /// Delete the job's records.
    Forget(JobId),
}

struct Rules {
    superuser: String,
    node_timeout: Duration,
    locality_delay: Duration,
    speculation: Speculation,
    history_jobs: usize,
}

pub struct Core {
    rules: Rules,
    now: Now,
    trackers: Trackers,
    jobs: BTreeMap<JobId, Job>,
    history: BTreeMap<JobId, JobStatus>,
    queues: Queues,
    /// Jobs that wait for a setup or cleanup task, which takes no slot.
    unserved: BTreeSet<JobId>,
    /// Some job has tasks that have not been offered to the free slots.
    has_new_work: bool,
    running_backups: usize,
    /// A node that is slower than this gets no backups.
    slowness_limit: f32,
    effects: Vec<Effect>,
    has_news: bool,
}

impl Core {
    pub fn new(settings: &Settings, superuser: String) -> Self {
        Self {
            rules: Rules {
                superuser,
                node_timeout: settings.get(&settings::NODE_TIMEOUT),
                locality_delay: settings.get(&settings::LOCALITY_DELAY),
                speculation: settings.get(&settings::SPECULATION),
                history_jobs: settings.get(&settings::HISTORY_JOBS) as usize,
            },
            now: Now::default(),
            trackers: Trackers::default(),
            jobs: BTreeMap::new(),
            history: BTreeMap::new(),
            queues: Queues::new(settings.get(&settings::POLICY)),
            unserved: BTreeSet::new(),
            has_new_work: false,
            running_backups: 0,
            slowness_limit: f32::INFINITY,
            effects: Vec::new(),
            has_news: false,
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Does what is due by now. Call it a few times a second.
    pub fn tick(&mut self) {
        self.expire_trackers();
        self.plan_backups();
        self.has_new_work = true;
        self.dispatch();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Whether a map or a job has ended since the last call, which is what callers wait for.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }
}
