//! The DataNode: checksummed replicas, served and received by Hadoop's block protocol.
//!
//! A DataNode knows blocks and no files. [`store`] keeps its replicas and decides what lasts
//! through a crash. Around that, `transfer` moves bytes to and from clients and other DataNodes,
//! `heartbeat` sends block reports to each NameNode, and `orders` carries out what comes back.

mod config;
mod fence;
mod hadoop;
mod heartbeat;
mod monitoring;
mod namenodes;
mod node;
mod order_queues;
mod orders;
mod queue;
mod scrubber;
pub mod store;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::thread;

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_base::lock::FolderLock;
use sengi_net::rpc::{Caller, Connection};
use sengi_net::security::Scope;
use sengi_net::stream::BLOCK_TRANSFER;
use sengi_proto::datanode::VisibleLengthRequest;
use sengi_proto::fs;
use sengi_server::Routes;
use sengi_server::daemon::{self, Daemon, Worker};
use sengi_server::listener::Server;

use crate::config::Config;
pub use crate::fence::Fence;
use crate::namenodes::NameNodes;
use crate::node::DataNode;
use crate::order_queues::OrderQueues;
use crate::store::{DataFolders, OpenedFolders, Store};

async fn visible_length(
    node: Arc<DataNode>,
    caller: Caller,
    request: VisibleLengthRequest,
) -> Result<fs::Count> {
    caller.require(Scope::reading(request.block.id))?;
    let (_, state) = node.store.get_current(request.block)?;
    Ok(fs::Count {
        value: state.visible,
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
    FolderLock::acquire(&folder)?.keep_until_exit();
    let config = Config::new(&settings);
    let OpenedFolders {
        folders,
        volumes,
        identity,
    } = DataFolders::open(&folder, &config.data_folders, config.reserved_bytes)?;
    let security = listener.security.clone();
    security.keep_private(&folder)?;
    for volume in volumes.in_service() {
        security.keep_private(&volume.root)?;
    }
    let info = fs::Node {
        id: identity.node,
        name: worker.node,
        rack: worker.rack,
        address,
    };
    let namenode = Connection::new("NameNode", &worker.namenode, security.daemon_credentials())?;
    let node = Arc::new(DataNode {
        config,
        space: Mutex::new(volumes.space()),
        store: Arc::new(Store::load(volumes)?),
        folders,
        queues: OrderQueues::new(),
        identity: Mutex::new(identity),
        namenodes: NameNodes::new(namenode.addresses()),
        namenode,
        security,
        fence: Mutex::default(),
        registrations: AtomicUsize::new(0),
        trusted: listener.trusted.clone(),
    });
    tracing::info!(
        address = info.address,
        replicas = node.store.all().len(),
        "the DataNode is up"
    );
    let maintained = node.clone();
    thread::spawn(move || maintained.keep_up_for_ever());
    let scrubbed = node.clone();
    thread::spawn(move || scrubber::scrub_for_ever(&scrubbed.store, &scrubbed.config));
    daemon::run(async {
        let server = Server::new(Routes::new(node.clone()).monitored().call(visible_length))
            .hadoop(node.clone())
            .blocking(BLOCK_TRANSFER, transfer::server(node.clone()));
        tokio::try_join!(
            server.serve(listener),
            namenodes::report_for_ever(node, info)
        )?;
        Ok(())
    })
}
