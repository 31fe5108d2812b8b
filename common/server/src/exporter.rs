//! The process's counters and gauges, and their text in Prometheus's format.

use std::sync::LazyLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

static EXPORTER: LazyLock<Option<PrometheusHandle>> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().ok());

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

pub fn render() -> String {
    match &*EXPORTER {
        Some(exporter) => exporter.render(),
        None => String::new(),
    }
}
