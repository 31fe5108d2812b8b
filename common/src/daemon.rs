//! What every daemon does around its own work: owning its folders, and running until told to stop.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FlockOperation;
use rustix::process::{Flock, FlockType, Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Context, Result, Settings, durable, fail};

/// What any daemon needs to start.
pub struct Daemon {
    pub listener: crate::listener::Listener,
    /// The `HOST:PORT` at which others reach the listener.
    pub address: String,
    pub folder: PathBuf,
    pub settings: Settings,
}

/// Where a worker stands, and how it finds its masters.
#[derive(Clone)]
pub struct Worker {
    pub namenode: String,
    pub node: String,
    pub rack: String,
}

pub const LOCK_FILE: &str = "lock";

/// Keeps other processes out of a folder. The kernel lets go when the process dies, even before it is reaped.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Makes the folder if it is missing.
    pub fn acquire(folder: &Path) -> Result<Self> {
        durable::create_folder(folder).context(folder.display())?;
        let path = folder.join(LOCK_FILE);
        let file = File::options().append(true).create(true).open(&path).context(path.display())?;
        if rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
            let holder = Self::holder(folder).map_or("another process".to_owned(), |pid| format!("process {pid}"));
            fail!(Busy, "{} is in use by {holder}; stop it or choose another folder", folder.display());
        }
        Ok(Self { _file: file })
    }

    /// The other process that holds the folder. A holder must not ask: closing the file would drop its lock.
    pub fn holder(folder: &Path) -> Option<u32> {
        let file = File::open(folder.join(LOCK_FILE)).ok()?;
        let lock = rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
        Some(lock.pid?.as_raw_pid() as u32)
    }
}

/// Runs a daemon's main future until it fails or SIGTERM or SIGINT arrives. Daemons are safe to kill at any
/// moment, so there is nothing to wind down.
pub fn run(main: impl Future<Output = Result<()>>) -> Result<()> {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    if let Err(error) = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            outcome = main => return outcome,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping on a signal");
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

/// Runs blocking work off the async threads.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(crate::Error::other)?
}

/// Ends the process, for failures after which going on could lose data.
pub fn abort(error: &crate::Error) -> ! {
    tracing::error!("stopping: {error}");
    crate::logging::flush();
    std::process::exit(1)
}

/// How often a worker proves that it lives, given how long its master waits for that.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    (timeout / 5).min(Duration::from_secs(1))
}

/// The name of the account that runs this process, or its number if it has none.
pub fn account_name() -> String {
    let name = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
    name.unwrap_or_else(|| uzers::get_current_uid().to_string())
}
