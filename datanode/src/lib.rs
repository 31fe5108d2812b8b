//! The DataNode: checksummed replicas, served and received by Hadoop's block protocol.

mod hadoop;
mod heartbeat;
mod monitoring;
mod orders;
mod queue;
mod scrubber;
mod store;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::lock::FolderLock;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, fail};
use sengi_net::rpc::{Caller, Connection};
use sengi_net::security::{self, Scope};
use sengi_net::stream::BLOCK_TRANSFER;
use sengi_proto::datanode::VisibleLengthRequest;
use sengi_proto::fs;
use sengi_proto::transfer::ExtendedBlock;
use sengi_server::Routes;
use sengi_server::Trusted;
use sengi_server::daemon::{self, Daemon, Worker};
use sengi_server::listener::Server;

use crate::orders::Queues;
use crate::store::{Disks, Identity, Store};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

struct DataNode {
    store: Arc<Store>,
    queues: Queues,
    identity: Mutex<Identity>,
    /// As last measured, since heartbeats must not wait for a disk.
    space: Mutex<fs::Space>,
    socket_timeout: Duration,
    sync_on_close: bool,
    namenode: Connection,
    is_registered: AtomicBool,
    trusted: Arc<Trusted>,
}

impl DataNode {
    fn cluster_id(&self) -> String {
        self.identity.lock().cluster_id.clone().unwrap_or_default()
    }

    fn own_block(&self, named: &ExtendedBlock) -> Result<fs::Block> {
        if self.identity.lock().cluster_id.as_ref() != Some(&named.pool_id) {
            fail!(InvalidInput, "it does not belong to this cluster");
        }
        Ok(named.block())
    }

    /// The cluster's id is on disk before the first of its replicas is.
    fn join_cluster(&self, cluster_id: String, edit: u64) -> Result<()> {
        let known = self.identity.lock().clone();
        if known.cluster_id.as_ref() != Some(&cluster_id)
            || (self.store.is_empty() && known.highest_edit > edit)
        {
            let identity = Identity {
                node: known.node,
                cluster_id: Some(cluster_id),
                highest_edit: edit,
            };
            self.store.disks.write_identity(&identity)?;
            *self.identity.lock() = identity;
        }
        Ok(())
    }

    /// The cluster's own hosts are never trusted without a token.
    fn exclude(&self, members: Vec<String>) {
        self.trusted
            .exclude(members.iter().filter_map(|address| address.parse().ok()));
    }

    fn note_edit(&self, edit: u64) {
        let mut identity = self.identity.lock();
        identity.highest_edit = identity.highest_edit.max(edit);
    }

    fn measure_space(&self) {
        let space = self.store.disks.space();
        *self.space.lock() = space;
    }

    fn keep_up_for_ever(&self) {
        let mut stored = None;
        loop {
            std::thread::sleep(UPKEEP_INTERVAL);
            self.store.check_volumes();
            self.measure_space();
            let identity = self.identity.lock().clone();
            // The first one is for `join_cluster` to write.
            let is_news = identity.cluster_id.is_some() && stored.as_ref() != Some(&identity);
            if is_news && self.store.disks.write_identity(&identity).is_ok() {
                stored = Some(identity);
            }
        }
    }
}

async fn visible_length(
    node: Arc<DataNode>,
    caller: Caller,
    request: VisibleLengthRequest,
) -> Result<fs::Count> {
    caller.require(Scope::Block {
        block: request.block.id,
        may_write: false,
    })?;
    Ok(fs::Count {
        value: node.store.get_current(request.block)?.1.visible,
    })
}

/// Serves until the process is told to stop. The NameNode may start later, and may restart.
pub fn run(
    Daemon {
        listener,
        address,
        folder,
        settings,
    }: Daemon,
    worker: Worker,
) -> Result<()> {
    let _lock = FolderLock::acquire(&folder)?;
    let entries = settings.get(&settings::DATA_FOLDERS);
    let (disks, identity) =
        Disks::open(&folder, &entries, settings.get(&settings::RESERVED_SPACE))?;
    security::keep_private(&folder)?;
    for volume in disks.volumes() {
        security::keep_private(&volume.root)?;
    }
    let info = fs::Node {
        id: identity.node,
        name: worker.node,
        rack: worker.rack,
        address,
    };
    let node = Arc::new(DataNode {
        space: Mutex::new(disks.space()),
        store: Arc::new(Store::load(disks)?),
        queues: Queues::new(),
        identity: Mutex::new(identity),
        socket_timeout: settings.get(&settings::SOCKET_TIMEOUT),
        sync_on_close: settings.get(&settings::SYNC_ON_CLOSE),
        namenode: Connection::new("NameNode", &worker.namenode, &security::own_user())?,
        is_registered: AtomicBool::new(false),
        trusted: listener.trusted.clone(),
    });
    tracing::info!(
        address = info.address,
        replicas = node.store.all().len(),
        "the DataNode is up"
    );
    let (upkeep, scrubbed, served) = (node.clone(), node.clone(), node.clone());
    let (period, rate) = (
        settings.get(&settings::SCRUB_PERIOD),
        settings.get(&settings::SCRUB_RATE),
    );
    std::thread::spawn(move || upkeep.keep_up_for_ever());
    std::thread::spawn(move || scrubber::scrub_for_ever(&scrubbed.store, period, rate));
    daemon::run(async {
        let server = Server::new(Routes::new(node.clone()).monitored().call(visible_length))
            .hadoop(node.clone())
            .blocking(BLOCK_TRANSFER, transfer::server(served));
        tokio::try_join!(
            server.serve(listener),
            heartbeat::keep_registered(node, info)
        )
        .map(drop)
    })
}
