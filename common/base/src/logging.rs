//! The log records of commands and tasks, which go to stderr.

use std::io::Stderr;

use tracing::Level;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::SubscriberBuilder;
use tracing_subscriber::fmt::format::{DefaultFields, Format};

/// The level that `SENGI_LOG` names.
pub fn level(default: Level) -> Level {
    std::env::var("SENGI_LOG")
        .ok()
        .and_then(|name| name.parse().ok())
        .unwrap_or(default)
}

/// The library's report of a failed write goes to stderr too, and panics when that is on a full
/// disk.
fn to_stderr(
    default: Level,
) -> SubscriberBuilder<DefaultFields, Format, LevelFilter, fn() -> Stderr> {
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(level(default))
        .with_writer(std::io::stderr)
}

/// Records with times.
pub fn for_task() {
    let _ = to_stderr(Level::INFO).try_init();
}

/// Bare warnings, for a person at a command line.
pub fn for_command() {
    let _ = to_stderr(Level::WARN)
        .without_time()
        .with_target(false)
        .with_level(false)
        .try_init();
}
