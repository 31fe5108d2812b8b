//! The TaskTracker: it runs attempts in child processes, and serves their map outputs and logs.

mod account;
mod attempt;
mod child;
mod folders;
mod heartbeat;
mod idle;
mod job;
mod localize;
mod monitoring;
mod processes;
mod removal;
mod shuffle;
mod task_log;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::lock::FolderLock;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Result, Settings, linux};
use sengi_net::rpc::{self, Caller, Connection};
use sengi_net::security;
use sengi_net::stream::SHUFFLE;
use sengi_proto::jobs::{self, AttemptReport, ReadLogRequest};
use sengi_proto::{AttemptId, JobId, fs};
use sengi_server::Routes;
use sengi_server::daemon::{self, Daemon, Worker};
use sengi_server::listener::Server;
use tokio::sync::Notify;

use crate::account::Account;
use crate::folders::Folders;
use crate::idle::IdleChildren;
use crate::job::LocalJob;
use crate::processes::Keepers;
use crate::task_log::LogReader;

pub use crate::localize::localizer::{LOCALIZER_ARGUMENT, run_localizer};

/// The memory that the default number of slots allows each task: the default buffer, the rest of the engine, and
/// as much again for the job's own code.
const MEMORY_PER_TASK: u64 = 320 << 20;
const LOG_CHUNK: u64 = 1 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

struct TaskTracker {
    info: jobs::Tracker,
    incarnation: u64,
    /// The daemon's own, which no job can change.
    settings: Settings,
    namenode: Connection,
    /// Present while it is registered.
    jobtracker: Mutex<Option<Connection>>,
    account: Account,
    folders: Folders,
    jobs: Mutex<HashMap<JobId, Arc<LocalJob>>>,
    keepers: Keepers,
    idle: IdleChildren,
    /// The latest report of each attempt that the JobTracker has not been sent.
    unsent: Mutex<HashMap<AttemptId, AttemptReport>>,
    has_unsent: Notify,
}

impl TaskTracker {
    fn new(info: jobs::Tracker, namenode: &str, folder: &Path, settings: Settings) -> Result<Self> {
        let account = Account::choose(&settings)?;
        let slots = (info.map_slots + info.reduce_slots) as usize;
        Ok(Self {
            info,
            incarnation: sengi_base::clock::wall_ms() << 20
                | u64::from(std::process::id() & 0xf_ffff),
            namenode: Connection::new("NameNode", namenode, &security::own_user())?,
            jobtracker: Mutex::default(),
            account,
            folders: Folders::open(folder, account)?,
            jobs: Mutex::default(),
            keepers: Keepers::default(),
            idle: IdleChildren::new(slots, settings.get(&settings::LOOP_CACHE)),
            unsent: Mutex::default(),
            has_unsent: Notify::new(),
            settings,
        })
    }
}

fn default_slots() -> (u32, u32) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
    let tasks = linux::total_memory().map_or(u32::MAX, |bytes| (bytes / MEMORY_PER_TASK) as u32);
    (
        cores.min(tasks / 3 * 2).max(2),
        (cores / 2).min(tasks / 3).max(2),
    )
}

/// Serves until the process is told to stop. The masters may start later, and may restart.
pub fn run(
    Daemon {
        listener,
        address,
        folder,
        settings,
    }: Daemon,
    worker: Worker,
) -> Result<()> {
    let _lock = FolderLock::acquire(&folder)?;
    rpc::name_program("tasktracker");
    let (map_slots, reduce_slots) = default_slots();
    let map_slots = settings.get(&settings::MAP_SLOTS).unwrap_or(map_slots);
    let reduce_slots = settings
        .get(&settings::REDUCE_SLOTS)
        .unwrap_or(reduce_slots);
    tracing::info!(address, map_slots, reduce_slots, "the TaskTracker is up");
    let info = jobs::Tracker {
        node: worker.node,
        rack: worker.rack,
        address,
        map_slots,
        reduce_slots,
    };
    let tracker = Arc::new(TaskTracker::new(info, &worker.namenode, &folder, settings)?);
    let (sweeper, served) = (tracker.clone(), tracker.clone());
    std::thread::spawn(move || sweep_for_ever(&sweeper));
    let outcome = daemon::run(async {
        let server = Server::new(Routes::new(tracker.clone()).monitored().call(read_log))
            .blocking(SHUFFLE, shuffle::server(served));
        tokio::try_join!(
            server.serve(listener),
            heartbeat::keep_registered(tracker.clone()),
            expire_loops(&tracker),
            processes::reap_for_ever()
        )
        .map(drop)
    });
    tracker.keepers.finish_all();
    outcome
}

async fn expire_loops(tracker: &TaskTracker) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let running: Vec<u64> = tracker
            .jobs
            .lock()
            .values()
            .filter_map(|job| job.spec.loop_id)
            .collect();
        tracker.idle.expire(&running);
    }
}

fn sweep_for_ever(tracker: &TaskTracker) {
    let retention = tracker.settings.get(&settings::LOG_RETENTION);
    loop {
        tracker
            .folders
            .sweep(retention, |job| tracker.jobs.lock().contains_key(&job));
        std::thread::sleep(retention.clamp(Duration::from_secs(1), SWEEP_INTERVAL));
    }
}

async fn read_log(
    tracker: Arc<TaskTracker>,
    caller: Caller,
    request: ReadLogRequest,
) -> Result<fs::Chunk> {
    if caller.token.is_some() {
        // The JobTracker knows whose job it is.
        tracker
            .registered_with()?
            .as_caller(&caller)
            .send(jobs::GetJobRequest {
                job: request.attempt.job,
                wait_ms: 0,
            })
            .await?;
    }
    daemon::unblock(move || {
        let log = LogReader::open(&tracker.folders.log(request.attempt));
        let log = log.with_context(|| format!("the log on {}", tracker.info.node))?;
        Ok(fs::Chunk {
            data: log.read_at(request.offset, LOG_CHUNK)?,
        })
    })
    .await
}
