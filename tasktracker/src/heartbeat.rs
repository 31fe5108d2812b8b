//! The stream to the JobTracker: reports go up as they happen, and orders come down.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use sengi_common::clock::Backoff;
use sengi_common::rpc::Connection;
use sengi_common::{ErrorKind, Result, error};
use sengi_proto::PROTOCOL_VERSION;
use sengi_proto::fs::DescribeRequest;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptReport, TrackerHeartbeat, TrackerOrders, TrackerRegistration};
use tokio::runtime::Handle;

use crate::TaskTracker;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// All the reports that follow a registration could be over the limit of one message.
const BATCH_SIZE: usize = 1 << 20;

pub async fn keep_registered(tracker: Arc<TaskTracker>) -> Result<()> {
    let (mut backoff, mut last_complaint, mut jobtracker) = (Backoff::default(), None, None);
    loop {
        // The last known address serves while the NameNode is away.
        let described = tracker.namenode.send(DescribeRequest {}).await;
        jobtracker = described.as_ref().ok().and_then(|cluster| cluster.jobtracker.clone()).or(jobtracker);
        let Err(error) = match &jobtracker {
            Some(address) => converse(&tracker, address, || (backoff, last_complaint) = Default::default()).await,
            None => described.and(Err(error!(Unavailable, "no JobTracker has announced itself to the NameNode"))),
        };
        *tracker.jobtracker.lock() = None;
        if last_complaint.replace(error.to_string()) != Some(error.to_string()) {
            tracing::info!("{error}; trying again");
        }
        let is_refusal = error.kind() != ErrorKind::Unavailable;
        tokio::time::sleep(if is_refusal { PAUSE_AFTER_REFUSAL } else { backoff.next_pause() }).await;
    }
}

async fn converse(
    tracker: &Arc<TaskTracker>,
    address: &str,
    registered: impl FnOnce(),
) -> Result<std::convert::Infallible> {
    let jobtracker = Connection::on(&Handle::current(), "JobTracker", address, &sengi_common::security::own_user())?;
    let jobs = tracker.jobs.lock().clone();
    let reports: Vec<AttemptReport> = jobs.values().flat_map(|job| job.reports()).collect();
    let registration = Some(TrackerRegistration {
        tracker: tracker.info.clone(),
        protocol: PROTOCOL_VERSION,
        incarnation: tracker.incarnation,
        jobs: jobs.into_keys().collect(),
        attempts: reports.iter().map(|report| report.attempt).collect(),
    });
    for report in reports {
        // One that is already waiting is no older, or is about to be replaced.
        tracker.unsent.lock().entry(report.attempt).or_insert(report);
    }
    let mut link = jobtracker.open(TrackerHeartbeat { registration, reports: Vec::new() }).await?;
    let first = link.receive().await?;
    tracing::info!("registered with the JobTracker at {address}");
    registered();
    *tracker.jobtracker.lock() = Some(jobtracker);
    let mut timer = tokio::time::interval(Duration::from_millis(first.heartbeat_ms.max(1)));
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    obey(tracker, first, address);
    loop {
        tokio::select! {
            orders = link.receive() => {
                obey(tracker, orders?, address);
                continue;
            }
            () = tracker.has_unsent.notified() => {}
            _ = timer.tick() => {}
        }
        let unsent = std::mem::take(&mut *tracker.unsent.lock());
        for reports in in_batches(unsent.into_values()) {
            link.send(TrackerHeartbeat { registration: None, reports }).await?;
        }
    }
}

/// There is always one, as a sign of life.
fn in_batches(reports: impl Iterator<Item = AttemptReport>) -> Vec<Vec<AttemptReport>> {
    let (mut batches, mut batch, mut size) = (Vec::new(), Vec::new(), 0);
    for report in reports {
        if size >= BATCH_SIZE {
            batches.push(std::mem::take(&mut batch));
            size = 0;
        }
        size += report.encoded_len();
        batch.push(report);
    }
    batches.push(batch);
    batches
}

fn obey(tracker: &Arc<TaskTracker>, orders: TrackerOrders, jobtracker: &str) {
    for order in orders.orders.into_iter().filter_map(|order| order.order) {
        match order {
            Order::Launch(launch) => tracker.launch(*launch, jobtracker),
            Order::Kill(attempt) => tracker.kill(attempt),
            Order::Purge(job) => tracker.purge(job),
        }
    }
}

#[cfg(test)]
mod tests {
    use sengi_common::rpc::MESSAGE_LIMIT;

    use super::*;

    #[test]
    fn any_number_of_reports_fits_into_messages() {
        let report = AttemptReport { message: "x".repeat(100_000), ..AttemptReport::default() };
        let batches = in_batches(std::iter::repeat_n(report, 1000));
        assert_eq!(batches.iter().map(Vec::len).sum::<usize>(), 1000);
        assert!(batches.iter().all(|batch| batch.iter().map(Message::encoded_len).sum::<usize>() < MESSAGE_LIMIT));
        assert_eq!(in_batches(std::iter::empty()), [[]]);
    }
}
