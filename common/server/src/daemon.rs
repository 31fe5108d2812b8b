//! What every daemon does around its own work: running until told to stop.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};

use sengi_base::{Result, Settings};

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

/// Runs a daemon's main future until it fails or SIGTERM or SIGINT arrives. Daemons are safe to kill at any
/// moment, so there is nothing to wind down.
pub fn run(main: impl Future<Output = Result<()>>) -> Result<()> {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    if let Err(error) = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    ) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(8);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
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
pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(sengi_base::Error::other)?
}

/// Ends the process, for failures after which going on could lose data.
pub fn abort(error: &sengi_base::Error) -> ! {
    tracing::error!("stopping: {error}");
    crate::logging::flush();
    std::process::exit(1)
}
