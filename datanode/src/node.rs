//! What the threads of a running DataNode share: its store, and who it is.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::{Result, fail};
use sengi_net::rpc::Connection;
use sengi_net::security::Security;
use sengi_proto::fs;
use sengi_proto::transfer::ExtendedBlock;
use sengi_server::Trusted;

use crate::config::Config;
use crate::fence::Fence;
use crate::namenodes::NameNodes;
use crate::order_queues::OrderQueues;
use crate::store::{DataFolders, Identity, LocalDisk, Store};
use crate::transfer::{RECEIVED_BYTES, SENT_BYTES};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

pub struct DataNode {
    pub config: Config,
    pub store: Arc<Store<LocalDisk>>,
    pub folders: DataFolders,
    pub queues: OrderQueues,
    pub identity: Mutex<Identity>,
    /// As last measured, since heartbeats must not wait for a disk.
    pub space: Mutex<fs::Space>,
    pub namenode: Connection,
    pub security: Security,
    pub namenodes: NameNodes,
    /// It is held while orders are taken in, so none slips in behind a report to a later leader.
    pub fence: Mutex<Fence>,
    /// With how many NameNodes that take themselves for active.
    pub registrations: AtomicUsize,
    pub trusted: Arc<Trusted>,
}

impl DataNode {
    pub fn cluster_id(&self) -> String {
        self.identity.lock().cluster_id.clone().unwrap_or_default()
    }

    /// The block that a request names, unless that is of another cluster.
    pub fn own_block(&self, named: &ExtendedBlock) -> Result<fs::Block> {
        if self.identity.lock().cluster_id.as_ref() != Some(&named.pool_id) {
            fail!(InvalidInput, "it does not belong to this cluster");
        }
        Ok(named.block())
    }

    /// The cluster's id is on disk before the first of its replicas is.
    pub fn join_cluster(&self, cluster_id: String, edit: u64) -> Result<()> {
        let known = self.identity.lock().clone();
        let is_new_cluster = known.cluster_id.as_ref() != Some(&cluster_id);
        if is_new_cluster || (self.store.is_empty() && known.highest_edit > edit) {
            let identity = Identity {
                node: known.node,
                cluster_id: Some(cluster_id),
                highest_edit: edit,
            };
            self.write_identity(&identity)?;
            *self.identity.lock() = identity;
        }
        Ok(())
    }

    fn write_identity(&self, identity: &Identity) -> Result<()> {
        self.folders.write_identity(self.store.volumes(), identity)
    }

    /// The cluster's own hosts are never trusted without a token.
    pub fn distrust(&self, members: Vec<String>) {
        let addresses = members.iter().filter_map(|address| address.parse().ok());
        self.trusted.exclude(addresses);
    }

    pub fn note_edit(&self, edit: u64) {
        let mut identity = self.identity.lock();
        identity.highest_edit = identity.highest_edit.max(edit);
    }

    pub fn measure_space(&self) {
        let space = fs::Space {
            sent: Some(SENT_BYTES.get()),
            received: Some(RECEIVED_BYTES.get()),
            ..self.store.volumes().space()
        };
        *self.space.lock() = space;
    }

    /// Watches the volumes, and stores the identity whenever it has changed.
    pub fn keep_up_for_ever(&self) {
        let mut stored = None;
        loop {
            std::thread::sleep(UPKEEP_INTERVAL);
            self.store.check_volumes();
            self.measure_space();
            let identity = self.identity.lock().clone();
            // The first one is for `join_cluster` to write.
            let has_changed = identity.cluster_id.is_some() && stored.as_ref() != Some(&identity);
            if has_changed && self.write_identity(&identity).is_ok() {
                stored = Some(identity);
            }
        }
    }
}
