//! The settings that a TaskTracker reads, parsed once: its own, and each job's.

use std::ops::RangeInclusive;
use std::time::Duration;

use sengi_base::settings::{self, Configure};
use sengi_base::{Settings, linux};
use sengi_proto::jobs::JobSpec;

/// The memory that the default number of slots allows each task: the default buffer, the rest of
/// the engine, and as much again for the job's own code.
const MEMORY_MB_PER_TASK: u32 = 320;

/// The daemon's own settings, which no job can change.
pub struct Config {
    pub map_slots: u32,
    pub reduce_slots: u32,
    /// What its tasks may ask for together.
    pub memory_mb: u32,
    pub cores: u32,
    pub task_ids: RangeInclusive<u32>,
    pub task_user: Option<String>,
    pub task_variables: Vec<String>,
    pub process_limit: u32,
    pub scratch_limit: Option<u64>,
    /// The memory in which idle processes may hold loops' parsed splits, in bytes.
    pub loop_cache: u64,
    pub log_retention: Duration,
    /// The most bytes that are kept of one attempt's log.
    pub log_limit: u64,
    /// The most bytes that one archive may unpack to.
    pub archive_limit: u64,
}

impl Config {
    pub fn new(settings: &Settings) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let memory_mb = linux::total_memory().map_or(u32::MAX, |bytes| (bytes >> 20) as u32);
        let tasks_in_memory = memory_mb / MEMORY_MB_PER_TASK;
        let default_maps = cores.min(tasks_in_memory / 3 * 2).max(2);
        let default_reduces = (cores / 2).min(tasks_in_memory / 3).max(2);
        let map_slots = settings.get(&settings::MAP_SLOTS).unwrap_or(default_maps);
        let reduce_slots = settings
            .get(&settings::REDUCE_SLOTS)
            .unwrap_or(default_reduces);
        // Many site files have every task ask for one core, which should cost no slot.
        let default_cores = cores.max(map_slots + reduce_slots);
        Self {
            map_slots,
            reduce_slots,
            memory_mb: settings.get(&settings::NODE_MEMORY_MB).unwrap_or(memory_mb),
            cores: settings.get(&settings::NODE_CORES).unwrap_or(default_cores),
            task_ids: settings.get(&settings::TASK_IDS),
            task_user: settings.get(&settings::TASK_USER),
            task_variables: settings.get(&settings::TASK_VARIABLES),
            process_limit: settings.get(&settings::TASK_PROCESS_LIMIT),
            scratch_limit: settings.get(&settings::SCRATCH_LIMIT),
            loop_cache: settings.get(&settings::LOOP_CACHE),
            log_retention: settings.get(&settings::LOG_RETENTION),
            log_limit: log_limit(settings),
            archive_limit: settings.get(&settings::ARCHIVE_LIMIT),
        }
    }
}

/// Warns of settings that only secure mode reads. The list of variables is left out, since in open mode
/// tasks get them all.
pub fn warn_of_secure_settings(settings: &Settings) {
    for name in [
        settings::TASK_IDS.name,
        settings::TASK_USER.name,
        settings::TASK_PROCESS_LIMIT.name,
        settings::SCRATCH_LIMIT.name,
    ] {
        if settings.text(name).is_some() {
            tracing::warn!("{name} has no effect outside secure mode");
        }
    }
}

/// The limits on one job's attempts.
pub struct JobLimits {
    /// How long a map or reduce may show no progress. Zero is no limit.
    pub timeout: Duration,
    /// The same for sengi's own work on the job's behalf.
    pub default_timeout: Duration,
    pub map_memory_mb: Option<u32>,
    pub reduce_memory_mb: Option<u32>,
    pub map_cores: Option<u32>,
    pub reduce_cores: Option<u32>,
    /// The most bytes that are kept of one attempt's log. A job may lower the TaskTracker's limit,
    /// and not raise it.
    pub log_limit: u64,
    /// What the job asks for, or else the TaskTracker's. Only the lower of the two is granted.
    pub wanted_archive_limit: u64,
}

impl JobLimits {
    pub fn new(spec: &JobSpec, tracker: &Config) -> Self {
        let job = Settings::from_checked(spec.settings.clone());
        let log_limit = match job.text(settings::TASK_LOG_LIMIT_KB.name) {
            Some(_) => log_limit(&job).min(tracker.log_limit),
            None => tracker.log_limit,
        };
        let wanted_archive_limit = match job.text(settings::ARCHIVE_LIMIT.name) {
            Some(_) => job.get(&settings::ARCHIVE_LIMIT),
            None => tracker.archive_limit,
        };
        Self {
            timeout: job.get(&settings::TASK_TIMEOUT),
            default_timeout: Settings::default().get(&settings::TASK_TIMEOUT),
            map_memory_mb: job.get(&settings::MAP_MEMORY_MB),
            reduce_memory_mb: job.get(&settings::REDUCE_MEMORY_MB),
            map_cores: job.get(&settings::MAP_CORES),
            reduce_cores: job.get(&settings::REDUCE_CORES),
            log_limit,
            wanted_archive_limit,
        }
    }
}

fn log_limit(settings: &Settings) -> u64 {
    match settings.get(&settings::TASK_LOG_LIMIT_KB) {
        0 => u64::MAX,
        kibibytes => u64::from(kibibytes) << 10,
    }
}
