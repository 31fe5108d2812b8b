//! What every daemon serves to those who watch it: `/healthz`, `/readyz` and Prometheus's `/metrics`.

use std::sync::{Arc, LazyLock};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::Routes;
use crate::daemon;
use sengi_base::{Result, linux};
use sengi_net::rpc::Caller;
use sengi_net::security::Scope;

static EXPORTER: LazyLock<Option<PrometheusHandle>> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().ok());

pub trait Monitored: Send + Sync + 'static {
    /// Says why the daemon cannot do its work.
    fn readiness(&self) -> Result<()>;

    /// Sets its gauges. It may block.
    fn measure(&self);

    /// Refuses a caller whose token has been revoked.
    fn vet(&self, caller: &Caller) -> impl Future<Output = Result<()>> + Send;
}

/// Counts a route's requests. The route is listed from now on.
pub fn route_counter(route: &str) -> metrics::Counter {
    LazyLock::force(&EXPORTER);
    metrics::counter!("sengi_requests_total", "route" => route.to_owned())
}

pub fn gauge(name: &'static str, value: u64) {
    metrics::gauge!(name).set(value as f64);
}

pub fn gauge_by_state(name: &'static str, state: &str, value: usize) {
    metrics::gauge!(name, "state" => state.to_lowercase()).set(value as f64);
}

pub fn count(name: &'static str, amount: u64) {
    metrics::counter!(name).increment(amount);
}

async fn readiness<S: Monitored>(State(daemon): State<Arc<S>>) -> Response {
    daemon.readiness().map_or_else(
        |why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
        |()| "ok\n".into_response(),
    )
}

async fn metrics<S: Monitored>(State(daemon): State<Arc<S>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let render = async {
        let caller = crate::authentication::caller_of_page(
            &head,
            crate::authentication::bearer(&head.headers),
            &sengi_base::linux::account_name(),
        )?;
        caller.require(Scope::User)?;
        daemon.vet(&caller).await?;
        daemon::unblock(move || {
            daemon.measure();
            gauge(
                "process_resident_memory_bytes",
                linux::resident_memory(std::process::id()),
            );
            gauge(
                "sengi_dropped_log_records",
                crate::logging::dropped_records(),
            );
            gauge(
                "process_open_fds",
                linux::open_descriptors(std::process::id()),
            );
            Ok(EXPORTER
                .as_ref()
                .map(PrometheusHandle::render)
                .unwrap_or_default())
        })
        .await
    };
    match render.await {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response(),
        Err(error) => (StatusCode::FORBIDDEN, format!("{error}\n")).into_response(),
    }
}

impl<S: Monitored> Routes<S> {
    pub fn monitored(self) -> Self {
        self.page("/healthz", get(async || "ok\n"))
            .page("/readyz", get(readiness))
            .page("/metrics", get(metrics))
    }
}
