//! The audit log: who changed what, and who was refused.

use std::fmt::Debug;
use std::sync::OnceLock;

use sengi_base::settings::Audit;
use sengi_base::{Error, ErrorKind, text};
use sengi_net::rpc::Caller;

pub const TARGET: &str = "audit";
pub(crate) static LEVEL: OnceLock<Audit> = OnceLock::new();

const REQUEST_LIMIT: usize = 4000;

/// A request that may have to be logged once its outcome is known.
pub struct Entry {
    line: Option<String>,
    is_wanted: bool,
}

impl Entry {
    pub fn new(caller: &Caller, request: &impl Debug, reads_only: bool) -> Self {
        let level = LEVEL.get().copied().unwrap_or(Audit::Off);
        let describe = || {
            format!(
                "{caller} {}",
                text::abridge(&format!("{request:?}"), REQUEST_LIMIT)
            )
        };
        Self {
            line: (level != Audit::Off).then(describe),
            is_wanted: level == Audit::All || !reads_only,
        }
    }

    pub fn finish(&mut self, error: Option<&Error>) {
        let is_refusal = error.is_some_and(|error| error.kind() == ErrorKind::PermissionDenied);
        self.is_wanted |= is_refusal;
        self.write(
            if is_refusal {
                "refused"
            } else {
                error.map_or("done", |_| "failed")
            },
            error,
        );
    }

    fn write(&mut self, outcome: &str, error: Option<&Error>) {
        if let Some(line) = self.line.take().filter(|_| self.is_wanted) {
            tracing::info!(target: TARGET, cause = error.map(ToString::to_string), "{outcome} {line}");
        }
    }
}

impl Drop for Entry {
    /// A client that hangs up does not get its change past the log.
    fn drop(&mut self) {
        self.write("unanswered", None);
    }
}

/// For a caller who never got as far as a request.
pub fn refusal(peer: Option<std::net::IpAddr>, route: &str, error: &Error) {
    let from = peer.map_or("?".to_owned(), |peer| peer.to_string());
    tracing::info!(target: TARGET, cause = error.to_string(), "refused from={from} {route}");
}
