//! The stream to the JobTracker: reports go up as they happen, and orders come down.
//!
//! The NameNode says where the JobTracker is. Each stream opens with a registration, which lists
//! the node's jobs and attempts. Every attempt's latest report is then sent again, so it does not
//! matter what was lost with the last stream. Attempts run on while there is none.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use sengi_base::{Error, Result, clock, error, fail};
use sengi_net::rpc::{Connection, Sender};
use sengi_proto::PROTOCOL_VERSION;
use sengi_proto::fs::DescribeRequest;
use sengi_proto::jobs::tracker_order::Order;
use sengi_proto::jobs::{AttemptReport, TrackerHeartbeat, TrackerOrders, TrackerRegistration};
use sengi_server::worker::{Registered, Reporter};
use tokio::runtime::Handle;

use crate::jobs::Jobs;
use crate::node::Node;

/// Reports are sent in batches of about this many bytes. All those that follow a registration could
/// be over the limit of one message.
const BATCH_SIZE: usize = 1 << 20;

/// Well within the time for which a new JobTracker expects its TaskTrackers back.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Heartbeat {
    node: Arc<Node>,
    jobs: Arc<Jobs>,
    /// New each time that the TaskTracker starts.
    incarnation: u64,
    /// Where the JobTracker was last said to be.
    address: Mutex<Option<String>>,
    /// Present while it is registered.
    jobtracker: Mutex<Option<Connection>>,
}

impl Heartbeat {
    pub fn new(node: Arc<Node>, jobs: Arc<Jobs>) -> Self {
        Self {
            node,
            jobs,
            incarnation: clock::wall_ms() << 20 | u64::from(std::process::id() & 0xf_ffff),
            address: Mutex::default(),
            jobtracker: Mutex::default(),
        }
    }

    /// Fails while the TaskTracker is not registered.
    pub fn jobtracker(&self) -> Result<Connection> {
        self.jobtracker.lock().clone().ok_or_else(|| {
            error!(
                Unavailable,
                "{} is not registered with the JobTracker", self.node.info.node
            )
        })
    }

    /// The last known address serves while the NameNode is away.
    async fn find_jobtracker(&self) -> Result<String> {
        let described = self.node.namenode.send(DescribeRequest {}).await;
        let mut address = self.address.lock();
        if let Ok(cluster) = &described
            && let Some(announced) = &cluster.jobtracker
        {
            *address = Some(announced.clone());
        }
        if let Some(address) = &*address {
            return Ok(address.clone());
        }
        described?;
        fail!(
            Unavailable,
            "no JobTracker has announced itself to the NameNode"
        )
    }
}

impl Reporter for Heartbeat {
    type Heartbeat = TrackerHeartbeat;

    async fn register(&self) -> Result<Registered<TrackerHeartbeat>> {
        let address = self.find_jobtracker().await?;
        let credentials = self.node.security.daemon_credentials();
        let jobtracker = Connection::on(&Handle::current(), "JobTracker", &address, credentials)?;
        let inventory = self.jobs.inventory();
        let registration = TrackerRegistration {
            tracker: self.node.info.clone(),
            protocol: PROTOCOL_VERSION,
            incarnation: self.incarnation,
            jobs: inventory.jobs,
            attempts: inventory
                .reports
                .iter()
                .map(|report| report.attempt)
                .collect(),
        };
        for report in inventory.reports {
            self.node.outbox.repeat(report);
        }
        let opening = TrackerHeartbeat {
            registration: Some(registration),
            reports: Vec::new(),
        };
        let opening = async {
            let mut link = jobtracker.open(opening).await?;
            Ok::<_, Error>((link.receive().await?, link))
        };
        let (first_orders, link) = tokio::select! {
            opened = opening => opened?,
            replaced = self.wait_until_replaced() => return Err(replaced),
        };
        tracing::info!("registered with the JobTracker at {address}");
        *self.jobtracker.lock() = Some(jobtracker);
        let heartbeat_ms = first_orders.heartbeat_ms;
        self.carry_out(first_orders);
        Ok(Registered { link, heartbeat_ms })
    }

    /// The registration has put every attempt's report into the outbox.
    async fn send_full_report(&self, sender: &Sender<TrackerHeartbeat>) -> Result<()> {
        self.send_changes(sender).await
    }

    async fn wait_for_changes(&self) {
        self.node.outbox.wait().await;
    }

    async fn send_changes(&self, sender: &Sender<TrackerHeartbeat>) -> Result<()> {
        for reports in in_batches(self.node.outbox.take_all()) {
            let heartbeat = TrackerHeartbeat {
                registration: None,
                reports,
            };
            sender.send(heartbeat).await?;
        }
        Ok(())
    }

    fn carry_out(&self, orders: TrackerOrders) {
        let jobtracker = self
            .jobtracker()
            .expect("orders come only on a registered stream");
        for order in orders.orders.into_iter().filter_map(|order| order.order) {
            match order {
                Order::Launch(launch) => self.jobs.launch(*launch, jobtracker.address()),
                Order::Kill(attempt) => self.jobs.kill(attempt),
                Order::Purge(job) => self.jobs.purge(job),
            }
        }
    }

    fn note_disconnected(&self) {
        *self.jobtracker.lock() = None;
    }

    /// This also keeps the list of NameNodes up to date.
    async fn wait_until_replaced(&self) -> Error {
        let address = self.address.lock().clone().unwrap_or_default();
        self.node
            .namenode
            .wait_for_other_jobtracker(&address, WATCH_INTERVAL)
            .await
    }
}

/// There is always at least one batch, as a sign of life.
fn in_batches(reports: impl Iterator<Item = AttemptReport>) -> Vec<Vec<AttemptReport>> {
    let mut batches = Vec::new();
    let mut batch = Vec::new();
    let mut size = 0;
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

#[cfg(test)]
mod tests {
    use sengi_net::rpc::MESSAGE_LIMIT;

    use super::*;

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
