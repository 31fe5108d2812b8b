//! The audit log: who changed what, and who was refused.

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::OnceLock;

use sengi_base::settings::Audit;
use sengi_base::{Error, ErrorKind, text};
use sengi_net::rpc::Caller;

pub const TARGET: &str = "audit";
pub(crate) static LEVEL: OnceLock<Audit> = OnceLock::new();

const REQUEST_LIMIT: usize = 4000;

/// A request that may have to be logged once its outcome is known.
pub struct Entry {
    /// The caller and the request. It is absent if auditing is off, and once the outcome is known.
    line: Option<String>,
    /// Whether the request is logged even if it is not refused.
    is_wanted: bool,
}

impl Entry {
    pub fn new(caller: &Caller, request: &impl Debug, reads_only: bool) -> Self {
        Self::begin(caller, request, reads_only)
    }

    /// Not generic, so that it is compiled once for all types of request.
    fn begin(caller: &Caller, request: &dyn Debug, reads_only: bool) -> Self {
        let level = LEVEL.get().copied().unwrap_or(Audit::Off);
        let line = if level == Audit::Off {
            None
        } else {
            let request = format!("{request:?}");
            Some(format!(
                "{caller} {}",
                text::abridge(&request, REQUEST_LIMIT)
            ))
        };
        Self {
            line,
            is_wanted: level == Audit::All || !reads_only,
        }
    }

    pub fn finish(&mut self, error: Option<&Error>) {
        let outcome = match error {
            None => "done",
            Some(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.is_wanted = true;
                "refused"
            }
            Some(_) => "failed",
        };
        self.write(outcome, error);
    }

    fn write(&mut self, outcome: &str, error: Option<&Error>) {
        let Some(line) = self.line.take() else {
            return;
        };
        if self.is_wanted {
            let cause = error.map(ToString::to_string);
            tracing::info!(target: TARGET, cause, "{outcome} {line}");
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
pub fn refusal(peer: Option<IpAddr>, route: &str, error: &Error) {
    let from = peer.map_or("?".to_owned(), |peer| peer.to_string());
    tracing::info!(target: TARGET, cause = error.to_string(), "refused from={from} {route}");
}
