//! Where a daemon's log records go.
//!
//! A daemon logs while it holds locks, so a thread of its own does the writing. If the disk or the reader of stderr
//! falls far behind, the daemon's own records are dropped and counted. Audit records are made under no lock, and wait.

use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;

use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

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
    if settings.get(&settings::KEYS).is_some() {
        log_files::close_existing(folder, DAEMON_LOG)?;
        log_files::close_existing(folder, AUDIT_LOG)?;
    }
    let layer = |writer: BoxMakeWriter, targets: Targets| {
        let text = tracing_subscriber::fmt::layer().with_writer(writer);
        if settings.get(&settings::LOG_JSON) {
            text.json().flatten_event(true).boxed()
        } else {
            text.boxed()
        }
        .with_filter(targets)
    };
    let builder = NonBlockingBuilder::default().buffered_lines_limit(WAITING_RECORDS);
    let (own, guard) = match settings.get(&settings::LOG_ROTATION) {
        Some(_) => builder.finish(LogFiles::open(folder, DAEMON_LOG, settings)?),
        None => builder.finish(std::io::stderr()),
    };
    WRITERS.lock().push(guard);
    DROPPED.get_or_init(|| own.error_counter());
    // The libraries' own debug records show headers, and so tokens.
    let targets = Targets::new()
        .with_default(Level::WARN)
        .with_target("sengi", sengi_base::logging::level(Level::INFO));
    let mut layers = vec![layer(BoxMakeWriter::new(own), targets)];
    let usual = if settings.get(&settings::KEYS).is_some() {
        Audit::Changes
    } else {
        Audit::Off
    };
    if *audit::LEVEL.get_or_init(|| settings.get(&settings::AUDIT).unwrap_or(usual)) != Audit::Off {
        let (writer, flusher) = NonBlockingBuilder::default()
            .lossy(false)
            .buffered_lines_limit(WAITING_RECORDS)
            .finish(LogFiles::open(folder, AUDIT_LOG, settings)?);
        layers.push(layer(
            BoxMakeWriter::new(writer),
            Targets::new().with_target(audit::TARGET, Level::INFO),
        ));
        WRITERS.lock().push(flusher);
    }
    tracing_subscriber::registry()
        .with(layers)
        .try_init()
        .map_err(Error::other)?;
    Ok(Flush)
}
