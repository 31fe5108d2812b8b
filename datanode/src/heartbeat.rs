//! The stream to one NameNode: block reports go up at once, and orders come down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sengi_base::{Result, fail};
use sengi_net::rpc::{Connection, Sender};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{self, Heartbeat, Orders, Registration};
use sengi_proto::{PROTOCOL_VERSION, fs};
use sengi_server::daemon;
use sengi_server::worker::{Registered, Reporter};

use crate::node::DataNode;
use crate::orders::obey;
use crate::store::IncrementalReport;

const CHANGES_PER_MESSAGE: usize = 10_000;

pub struct BlockReporter {
    node: Arc<DataNode>,
    /// How the DataNode describes itself to the NameNode.
    info: fs::Node,
    address: String,
    /// Present from a stream's full report on.
    changes: Mutex<Option<Arc<IncrementalReport>>>,
    /// The stream is to the active NameNode, and counts among the node's registrations.
    is_to_active: AtomicBool,
}

impl BlockReporter {
    pub fn new(node: Arc<DataNode>, info: fs::Node, address: &str) -> Self {
        Self {
            node,
            info,
            address: address.to_owned(),
            changes: Mutex::default(),
            is_to_active: AtomicBool::new(false),
        }
    }

    fn changes(&self) -> Arc<IncrementalReport> {
        self.changes
            .lock()
            .clone()
            .expect("a stream begins with a full report")
    }

    /// A node without replicas has nothing to lose, and so may join any cluster at any edit.
    fn registration(&self) -> Registration {
        let identity = self.node.identity.lock().clone();
        let volumes = self.node.store.volumes().in_service();
        let folders: Vec<_> = volumes
            .iter()
            .map(|volume| volume.root.to_string_lossy())
            .collect();
        let mut registration = Registration {
            node: self.info.clone(),
            protocol: PROTOCOL_VERSION,
            cluster_id: None,
            highest_edit: 0,
            folders: Some(folders.join(", ")),
        };
        if !self.node.store.is_empty() {
            registration.cluster_id = identity.cluster_id;
            registration.highest_edit = identity.highest_edit;
        }
        registration
    }

    fn message(&self, changes: &[Change]) -> Heartbeat {
        let wrap = |&change| datanode::Change {
            change: Some(change),
        };
        Heartbeat {
            registration: None,
            space: self.node.space.lock().clone(),
            changes: changes.iter().map(wrap).collect(),
            ends_full_report: false,
        }
    }

    async fn send(&self, sender: &Sender<Heartbeat>, changes: &[Change]) -> Result<()> {
        for part in changes.chunks(CHANGES_PER_MESSAGE) {
            sender.send(self.message(part)).await?;
        }
        Ok(())
    }
}

impl Reporter for BlockReporter {
    type Heartbeat = Heartbeat;

    async fn register(&self) -> Result<Registered<Heartbeat>> {
        let opening = Heartbeat {
            registration: Some(self.registration()),
            ..self.message(&[])
        };
        self.node.fence.lock().open(&self.address);
        let namenode = Connection::new(
            "NameNode",
            &self.address,
            self.node.security.daemon_credentials(),
        )?;
        let mut link = namenode.open(opening).await?;
        let answer = link.receive().await?;
        self.node.namenodes.learn(&self.address, &answer);
        if let Some(term) = answer.term {
            self.node.fence.lock().raise(term);
            self.node.distrust(answer.members);
            let node = self.node.clone();
            daemon::unblock(move || node.join_cluster(answer.cluster_id, answer.durable_edit))
                .await?;
            self.is_to_active.store(true, Ordering::Relaxed);
            self.node.registrations.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Registered {
            link,
            heartbeat_ms: answer.heartbeat_ms,
        })
    }

    async fn send_full_report(&self, sender: &Sender<Heartbeat>) -> Result<()> {
        let (full_report, changes) = self.node.store.start_reporting();
        *self.changes.lock() = Some(changes);
        self.send(sender, &full_report).await?;
        let end = Heartbeat {
            ends_full_report: true,
            ..self.message(&[])
        };
        sender.send(end).await?;
        tracing::info!("registered with the NameNode at {}", self.address);
        Ok(())
    }

    async fn wait_for_changes(&self) {
        self.changes().wait().await;
    }

    async fn send_changes(&self, sender: &Sender<Heartbeat>) -> Result<()> {
        let Some(changes) = self.changes().take() else {
            fail!(
                Unavailable,
                "the NameNode at {} has fallen behind",
                self.address
            );
        };
        if changes.is_empty() {
            return sender.send(self.message(&[])).await;
        }
        self.send(sender, &changes).await
    }

    fn carry_out(&self, orders: Orders) {
        let fence = self.node.fence.lock();
        // A standby's list only adds addresses. A leader's also removes some, so it has to pass the fence.
        if orders.term.is_none() {
            self.node.namenodes.learn(&self.address, &orders);
        }
        if !fence.admits(&self.address, orders.term) {
            return;
        }
        self.node.namenodes.learn(&self.address, &orders);
        self.node.distrust(orders.members);
        self.node.note_edit(orders.durable_edit);
        obey(
            &self.node,
            orders.orders.into_iter().filter_map(|order| order.order),
        );
    }

    fn note_disconnected(&self) {
        *self.changes.lock() = None;
        if self.is_to_active.swap(false, Ordering::Relaxed) {
            self.node.registrations.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for BlockReporter {
    fn drop(&mut self) {
        self.note_disconnected();
    }
}
