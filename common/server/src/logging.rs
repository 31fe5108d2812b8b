//! Where a daemon's log records go.
//!
//! A daemon logs while it holds locks, so a thread of its own does the writing. If the disk or the
//! reader of stderr falls far behind, the daemon's own records are dropped and counted. Audit
//! records are made under no lock, and wait.

use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{Filtered, LevelFilter, Targets};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::audit;
use crate::log_files::{self, LogFiles};
use sengi_base::settings::{self, Audit, Configure};
use sengi_base::{Error, Result, Settings};

const DAEMON_LOG: &str = "daemon";
const AUDIT_LOG: &str = "audit";
const WAITING_RECORDS: usize = 4096;

/// Dropping one writes out what is waiting.
static WRITERS: Mutex<Vec<WorkerGuard>> = Mutex::new(Vec::new());
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Writes out the records that are waiting when it is dropped.
pub struct Flush;

impl Drop for Flush {
    fn drop(&mut self) {
        flush();
    }
}

/// For the end of the process. Later records are lost.
pub fn flush() {
    let writers = std::mem::take(&mut *WRITERS.lock());
    drop(writers);
}

pub fn dropped_records() -> u64 {
    DROPPED
        .get()
        .map_or(0, |counter| counter.dropped_lines() as u64)
}

/// The daemon's own records and its audit log.
pub fn for_daemon(folder: &Path, settings: &Settings) -> Result<Flush> {
    let is_secure = settings.get(&settings::KEYS).is_some();
    if is_secure {
        log_files::close_existing(folder, DAEMON_LOG)?;
        log_files::close_existing(folder, AUDIT_LOG)?;
    }
    let mut layers = vec![daemon_log(folder, settings)?];

    let default_level = if is_secure {
        Audit::Changes
    } else {
        Audit::Off
    };
    let level = settings.get(&settings::AUDIT).unwrap_or(default_level);
    if *audit::LEVEL.get_or_init(|| level) != Audit::Off {
        layers.push(audit_log(folder, settings)?);
    }
    tracing_subscriber::registry()
        .with(layers)
        .try_init()
        .map_err(Error::other)?;
    Ok(Flush)
}

type Log = Filtered<Box<dyn Layer<Registry> + Send + Sync>, Targets, Registry>;

fn daemon_log(folder: &Path, settings: &Settings) -> Result<Log> {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(WAITING_RECORDS);
    let (writer, guard) = match settings.get(&settings::LOG_ROTATION) {
        Some(_) => builder.finish(LogFiles::open(folder, DAEMON_LOG, settings)?),
        None => builder.finish(std::io::stderr()),
    };
    WRITERS.lock().push(guard);
    DROPPED.get_or_init(|| writer.error_counter());
    // The libraries' own debug records show headers, and so tokens.
    let targets = Targets::new()
        .with_default(Level::WARN)
        // It reports every message to a master that is down. The NameNode says that once.
        .with_target("openraft", LevelFilter::OFF)
        .with_target("sengi", sengi_base::logging::level(Level::INFO));
    Ok(log_to(writer, targets, settings))
}

fn audit_log(folder: &Path, settings: &Settings) -> Result<Log> {
    let (writer, guard) = NonBlockingBuilder::default()
        .lossy(false)
        .buffered_lines_limit(WAITING_RECORDS)
        .finish(LogFiles::open(folder, AUDIT_LOG, settings)?);
    WRITERS.lock().push(guard);
    let targets = Targets::new().with_target(audit::TARGET, Level::INFO);
    Ok(log_to(writer, targets, settings))
}

fn log_to(writer: NonBlocking, targets: Targets, settings: &Settings) -> Log {
    let text = tracing_subscriber::fmt::layer().with_writer(BoxMakeWriter::new(writer));
    let formatted = if settings.get(&settings::LOG_JSON) {
        text.json().flatten_event(true).boxed()
    } else {
        text.boxed()
    };
    formatted.with_filter(targets)
}
