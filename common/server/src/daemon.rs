//! What every daemon does around its own work: running until told to stop.

use std::path::PathBuf;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::listener::Listener;
use crate::logging;
use sengi_base::{Error, Result, Settings};

const MAX_ASYNC_THREADS: usize = 8;

/// What any daemon needs to start.
pub struct Daemon {
    pub listener: Listener,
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

/// Runs a daemon's main future until it fails or SIGTERM or SIGINT arrives. Daemons are safe to
/// kill at any moment, so there is nothing to wind down.
pub fn run(main: impl Future<Output = Result<()>>) -> Result<()> {
    raise_open_file_limit();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_ASYNC_THREADS))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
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

fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Runs blocking work off the async threads.
pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::other)?
}

/// Ends the process, for failures after which going on could lose data.
pub fn abort(error: &Error) -> ! {
    tracing::error!("stopping: {error}");
    logging::flush();
    std::process::exit(1)
}
