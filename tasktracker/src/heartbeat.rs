//! The stream to the JobTracker: reports go up as they happen, and orders come down.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use sengi_base::clock::Backoff;
use sengi_base::{ErrorKind, Result, error};
use sengi_net::rpc::{Connection, Link, Sender};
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
        jobtracker = described
            .as_ref()
            .ok()
            .and_then(|cluster| cluster.jobtracker.clone())
            .or(jobtracker);
        let Err(error) = match &jobtracker {
            Some(address) => {
                converse(&tracker, address, || {
                    (backoff, last_complaint) = Default::default()
                })
                .await
            }
            None => described.and(Err(error!(
                Unavailable,
                "no JobTracker has announced itself to the NameNode"
            ))),
        };
        *tracker.jobtracker.lock() = None;
        if last_complaint.replace(error.to_string()) != Some(error.to_string()) {
            tracing::info!("{error}; trying again");
        }
        let is_refusal = error.kind() != ErrorKind::Unavailable;
        tokio::time::sleep(if is_refusal {
            PAUSE_AFTER_REFUSAL
        } else {
            backoff.next_pause()
        })
        .await;
    }
}

async fn converse(
    tracker: &Arc<TaskTracker>,
    address: &str,
    registered: impl FnOnce(),
) -> Result<Infallible> {
    let jobtracker = Connection::on(
        &Handle::current(),
        "JobTracker",
        address,
        &sengi_net::security::own_user(),
    )?;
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
        tracker
            .unsent
            .lock()
            .entry(report.attempt)
            .or_insert(report);
    }
    let mut link = jobtracker
        .open(TrackerHeartbeat {
            registration,
            reports: Vec::new(),
        })
        .await?;
    let first = link.receive().await?;
    tracing::info!("registered with the JobTracker at {address}");
    registered();
    *tracker.jobtracker.lock() = Some(jobtracker);
    let interval = Duration::from_millis(first.heartbeat_ms.max(1));
    obey(tracker, first, address);
    let sender = link.sender();
    // The JobTracker does not read while it sends, so this side must, or both could wait with full queues.
    tokio::select! {
        failure = keep_reporting(tracker, &sender, interval) => failure,
        failure = keep_obeying(tracker, &mut link, address) => failure,
    }
}

async fn keep_reporting(
    tracker: &TaskTracker,
    sender: &Sender<TrackerHeartbeat>,
    interval: Duration,
) -> Result<Infallible> {
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = tracker.has_unsent.notified() => {}
            _ = timer.tick() => {}
        }
        let unsent = std::mem::take(&mut *tracker.unsent.lock());
        for reports in in_batches(unsent.into_values()) {
            sender
                .send(TrackerHeartbeat {
                    registration: None,
                    reports,
                })
                .await?;
        }
    }
}

async fn keep_obeying(
    tracker: &Arc<TaskTracker>,
    link: &mut Link<TrackerOrders, TrackerHeartbeat>,
    jobtracker: &str,
) -> Result<Infallible> {
    loop {
        let orders = link.receive().await?;
        obey(tracker, orders, jobtracker);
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
    use sengi_base::Settings;
    use sengi_net::rpc::{Caller, MESSAGE_LIMIT};
    use sengi_net::security;
    use sengi_proto::jobs::{Launch, TaskKind, Tracker, TrackerOrder};
    use sengi_proto::{AttemptId, JobId};
    use sengi_server::Routes;
    use sengi_server::Trusted;
    use sengi_server::listener::{Hosts, Listener, Server};
    use sengi_server::monitoring::Monitored;
    use tokio::sync::Notify;

    use super::*;

    /// More messages than a stream's queue holds, with more bytes than the connection's buffers do.
    const FLOOD: u32 = 100;

    /// A JobTracker that reads no report until it has sent all of its orders.
    #[derive(Default)]
    struct BusyJobTracker {
        has_sent_all: Notify,
    }

    impl Monitored for BusyJobTracker {
        fn readiness(&self) -> Result<()> {
            Ok(())
        }

        fn measure(&self) {}

        async fn vet(&self, _: &Caller) -> Result<()> {
            Ok(())
        }
    }

    async fn send_many_orders(
        jobtracker: Arc<BusyJobTracker>,
        _: Caller,
        mut link: Link<TrackerHeartbeat, TrackerOrders>,
    ) -> Result<()> {
        let _registration = link.receive().await?;
        link.send(TrackerOrders {
            heartbeat_ms: 1000,
            orders: Vec::new(),
        })
        .await?;
        let _first_reports = link.receive().await?;
        let launch = Launch {
            staging: "x".repeat(BATCH_SIZE),
            ..Launch::default()
        };
        let order = TrackerOrder {
            order: Some(Order::Launch(Box::new(launch))),
        };
        for _ in 0..FLOOD {
            link.send(TrackerOrders {
                heartbeat_ms: 1000,
                orders: vec![order.clone()],
            })
            .await?;
        }
        jobtracker.has_sent_all.notify_one();
        std::future::pending().await
    }

    #[tokio::test]
    async fn orders_are_read_while_reports_wait_to_be_sent() {
        security::act_with(None).unwrap();
        let settings = Settings::default();
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let trusted = Trusted::new(&settings).into();
        let listener = Listener {
            socket,
            hosts: Hosts::Any,
            trusted,
            silence_limit: Duration::from_secs(3600),
        };
        let jobtracker = Arc::new(BusyJobTracker::default());
        tokio::spawn(
            Server::new(Routes::new(jobtracker.clone()).duplex(send_many_orders)).serve(listener),
        );

        let folder = tempfile::tempdir().unwrap();
        let tracker = Arc::new(
            TaskTracker::new(Tracker::default(), &address, folder.path(), settings).unwrap(),
        );
        for index in 0..FLOOD {
            let attempt = AttemptId::new(JobId::default(), TaskKind::Map, index, 0);
            let report = AttemptReport {
                attempt,
                message: "x".repeat(BATCH_SIZE),
                ..AttemptReport::default()
            };
            tracker.unsent.lock().insert(attempt, report);
        }
        tokio::select! {
            () = jobtracker.has_sent_all.notified() => {}
            Err(error) = converse(&tracker, &address, || ()) => panic!("{error}"),
            () = tokio::time::sleep(Duration::from_secs(60)) => panic!("each side waits for the other to read"),
        }
    }

    #[test]
    fn any_number_of_reports_fits_into_messages() {
        let report = AttemptReport {
            message: "x".repeat(100_000),
            ..AttemptReport::default()
        };
        let batches = in_batches(std::iter::repeat_n(report, 1000));
        assert_eq!(batches.iter().map(Vec::len).sum::<usize>(), 1000);
        assert!(
            batches
                .iter()
                .all(|batch| batch.iter().map(Message::encoded_len).sum::<usize>() < MESSAGE_LIMIT)
        );
        assert_eq!(in_batches(std::iter::empty()), [[]]);
    }
}
