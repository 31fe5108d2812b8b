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
pub(crate) use lifecycle::unknown;
use queues::Queues;
use sengi_base::Settings;
use sengi_base::clock::Now;
use sengi_base::settings::{self, Configure, Policy, Speculation};
use sengi_proto::JobId;
use sengi_proto::jobs::{JobStatus, StoredAttempt, StoredJob, Verdict};
use sengi_proto::live_jobs::Storage;
pub(crate) use status::{ATTEMPT_PAGE, page_of};
pub use trackers::Session;
use trackers::Trackers;

type Map<K, V> = foldhash::HashMap<K, V>;

/// What the caller must do, in this order.
#[derive(Debug)]
pub enum Effect {
    SaveJob(Box<StoredJob>),
    SaveAttempt(Box<StoredAttempt>),
    /// Make all saves durable, record the verdict at the NameNode, then call [`Core::verdict_is_durable`].
    Decide(JobId, Box<Verdict>),
    /// Make all saves durable, end the job at the NameNode, then call [`Core::end_is_durable`].
    End(JobId),
    /// Delete the job's records.
    Forget(JobId),
}

#[derive(Clone)]
struct Rules {
    superuser: String,
    node_timeout: Duration,
    locality_delay: Duration,
    speculation: Speculation,
    history_jobs: usize,
    policy: Policy,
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
    storage: Storage,
    /// When `storage` last changed.
    storage_changed: Duration,
}

impl Core {
    pub fn new(settings: &Settings, superuser: String) -> Self {
        Self::with_rules(Rules {
            superuser,
            node_timeout: settings.get(&settings::NODE_TIMEOUT),
            locality_delay: settings.get(&settings::LOCALITY_DELAY),
            speculation: settings.get(&settings::SPECULATION),
            history_jobs: settings.get(&settings::HISTORY_JOBS) as usize,
            policy: settings.get(&settings::POLICY),
        })
    }

    fn with_rules(rules: Rules) -> Self {
        Self {
            now: Now::default(),
            trackers: Trackers::default(),
            jobs: BTreeMap::new(),
            history: BTreeMap::new(),
            queues: Queues::new(rules.policy),
            rules,
            unserved: BTreeSet::new(),
            has_new_work: false,
            running_backups: 0,
            slowness_limit: f32::INFINITY,
            effects: Vec::new(),
            has_news: false,
            storage: Storage::Available,
            storage_changed: Duration::ZERO,
        }
    }

    /// A core with no job and no tracker, in which none of this one's sessions holds.
    pub fn emptied(&self) -> Self {
        let trackers = self.trackers.emptied();
        Self {
            now: self.now,
            storage: self.storage,
            trackers,
            ..Self::with_rules(self.rules.clone())
        }
    }

    /// Becomes a core that was filled elsewhere, and keeps what has been heard of the file system meanwhile.
    pub fn give_way_to(&mut self, filled: Self) {
        *self = Self {
            now: self.now,
            storage: self.storage,
            ..filled
        };
    }

    pub fn storage(&self) -> Storage {
        self.storage
    }

    /// An outage is no verdict on a job. Attempts that need what is out are held back, and one that fails while
    /// anything is out is not blamed for it.
    pub fn set_storage(&mut self, storage: Storage) {
        if storage != self.storage {
            self.storage_changed = self.now.uptime;
            self.storage = storage;
            self.has_news = true;
            self.has_new_work = true;
            self.dispatch();
        }
    }

    fn has_had_outage_since(&self, start: Duration) -> bool {
        self.storage != Storage::Available || self.storage_changed > start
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
