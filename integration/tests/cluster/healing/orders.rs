//! A real DataNode under a stand-in for the NameNode, which gives it more orders than a quiet test would.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};
use sengi_base::{Error, Result, Settings};
use sengi_integration::{Cluster, Run, Running, own_loopback_address, sengi, wait_until};
use sengi_net::rpc::{self, Caller, Link};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, Heartbeat, InitRecovery, Orders};
use sengi_proto::{BlockId, Stamp};
use sengi_server::Routes;
use sengi_server::Trusted;
use sengi_server::listener::{Hosts, Listener, Server};

use sengi_net::security::Security;
use sengi_server::{Authenticator, BoxFuture};

type Stream = Link<Heartbeat, Orders>;

/// Hands each DataNode's stream to the test.
struct StandIn(mpsc::Sender<Stream>);

impl Authenticator for StandIn {
    fn security(&self) -> &Security {
        &Security::Open
    }

    fn vet<'a>(&'a self, _: &'a Caller) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

fn orders(orders: impl IntoIterator<Item = Order>) -> Orders {
    let orders = orders
        .into_iter()
        .map(|order| datanode::Order { order: Some(order) })
        .collect();
    Orders {
        cluster_id: "stand-in".to_owned(),
        heartbeat_ms: 100,
        term: Some(1),
        orders,
        ..Orders::default()
    }
}

/// Starts a DataNode in a folder, and returns when it has reported its replicas.
fn start_datanode(folder: &std::path::Path) -> (Running, Stream) {
    let socket = std::net::TcpListener::bind((own_loopback_address(), 0)).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let trusted = Arc::new(Trusted::new(&Settings::default()));
    let listener = Listener {
        socket,
        hosts: Hosts::Any,
        security: Security::Open,
        trusted,
        silence_limit: Duration::from_secs(3600),
    };
    let (hand_over, streams) = mpsc::channel();
    let routes = Routes::new(Arc::new(StandIn(hand_over))).duplex(
        |stand_in: Arc<StandIn>, _, stream: Stream| async move {
            stand_in.0.send(stream).map_err(Error::other)
        },
    );
    rpc::runtime().spawn(Server::new(routes).serve(listener));

    let datanode = sengi(["datanode", "--cluster", &address, "--dir"])
        .arg(folder)
        .start();
    let mut stream = streams.recv_timeout(Duration::from_secs(120)).unwrap();
    rpc::block_on(stream.send(orders([]))).unwrap();
    while !rpc::block_on(stream.receive()).unwrap().ends_full_report {}
    (datanode, stream)
}

fn next_changes(stream: &mut Stream) -> impl Iterator<Item = Change> {
    rpc::block_on(stream.receive())
        .unwrap()
        .changes
        .into_iter()
        .filter_map(|change| change.change)
}

#[test]
fn a_flood_of_orders_to_verify_delays_no_recovery() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", b"content").unwrap();
    let block = cluster.blocks("/f").remove(0);
    cluster.manage("stop").ok();
    let (datanode, mut stream) = start_datanode(&cluster.folder.join("datanode-1"));
    // Like a hung disk, a pipe without a writer keeps whoever opens it waiting.
    let replica = &cluster.replica_files(&block)[0];
    std::fs::remove_file(replica).unwrap();
    rustix::fs::mknodat(CWD, replica, FileType::Fifo, Mode::RUSR, 0).unwrap();

    let flood = std::iter::repeat_n(Order::Verify(BlockId(block.id)), 5000);
    let init = Order::InitRecovery(InitRecovery {
        copy_of: None,
        block: BlockId(1),
        recovery: Stamp(1),
    });
    rpc::block_on(stream.send(orders(flood.chain([init])))).unwrap();
    wait_until("the recovery is answered", || {
        next_changes(&mut stream).any(|it| matches!(it, Change::RecoveryInfo(_)))
    });
    let threads = std::fs::read_dir(format!("/proc/{}/task", datanode.child.id()))
        .unwrap()
        .count();
    assert!(threads < 50, "{threads} threads");
}

#[test]
fn a_datanode_reads_orders_while_its_own_news_is_not_being_read() {
    // Each order is answered. Both directions are many times what their queues and windows hold,
    // and the answers are just too few for the DataNode to give the NameNode up.
    const MESSAGES: u64 = 450;
    const ORDERS_EACH: u64 = 2000;
    let folder = tempfile::tempdir().unwrap();
    let (_datanode, mut stream) = start_datanode(folder.path());
    let sender = stream.sender();
    let sending = std::thread::spawn(move || {
        for _ in 0..MESSAGES {
            let deletions =
                (0..ORDERS_EACH).map(|number| Order::Delete(BlockId(u64::MAX - number)));
            rpc::block_on(sender.send(orders(deletions))).unwrap();
        }
    });
    wait_until("the DataNode has taken every order", || {
        sending.is_finished()
    });
    let mut answered = 0;
    while answered < MESSAGES * ORDERS_EACH {
        answered += next_changes(&mut stream).count() as u64;
    }
}
