//! What every daemon serves to those who watch it: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::authentication::{self, Authenticator};
use crate::metrics::Gauges;
use crate::{daemon, logging};
use sengi_base::{Result, linux};
use sengi_net::security::Scope;

pub trait Monitored: Send + Sync + 'static {
    /// Says why the daemon cannot do its work.
    fn readiness(&self) -> Result<()>;

    /// What a daemon that is one of several adds to "ok".
    fn role(&self) -> Option<String> {
        None
    }

    /// It may block.
    fn measure(&self, gauges: &mut Gauges);
}

pub(crate) async fn health() -> &'static str {
    "ok\n"
}

pub(crate) async fn readiness<S: Monitored>(State(daemon): State<Arc<S>>) -> Response {
    match daemon.readiness() {
        Ok(()) => match daemon.role() {
            Some(role) => format!("ok: {role}\n").into_response(),
            None => "ok\n".into_response(),
        },
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}

pub(crate) async fn metrics<S: Monitored + Authenticator>(
    State(daemon): State<Arc<S>>,
    request: Request,
) -> Response {
    let (head, _) = request.into_parts();
    match render_metrics(daemon, &head).await {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response(),
        Err(error) => (StatusCode::FORBIDDEN, format!("{error}\n")).into_response(),
    }
}

async fn render_metrics<S: Monitored + Authenticator>(
    daemon: Arc<S>,
    head: &Parts,
) -> Result<String> {
    let token = authentication::bearer(&head.headers);
    let caller =
        authentication::caller_of_page(daemon.security(), head, token, &linux::account_name())?;
    caller.require(Scope::User)?;
    daemon.vet(&caller).await?;
    daemon::unblock(move || {
        let mut gauges = Gauges::default();
        daemon.measure(&mut gauges);
        measure_process(&mut gauges);
        gauges.render()
    })
    .await
}

fn measure_process(gauges: &mut Gauges) {
    let pid = std::process::id();
    gauges.set(
        "process_resident_memory_bytes",
        "Resident memory",
        linux::resident_memory(pid),
    );
    gauges.set(
        "process_open_fds",
        "Open file descriptors",
        linux::open_descriptors(pid),
    );
    gauges.set(
        "sengi_dropped_log_records",
        "Log records that could not be written fast enough",
        logging::dropped_records(),
    );
}
