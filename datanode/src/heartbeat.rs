//! The stream to the NameNode: block reports go up at once, and orders come down.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sengi_base::clock::Backoff;
use sengi_base::{ErrorKind, Result};
use sengi_net::rpc::{Connection, Link, Sender};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{self, Heartbeat, Orders, Registration};
use sengi_proto::{PROTOCOL_VERSION, fs};
use sengi_server::daemon;
use tokio::time::MissedTickBehavior;

use crate::node::DataNode;
use crate::orders::obey;

const CHANGES_PER_MESSAGE: usize = 10_000;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub async fn keep_registered(node: Arc<DataNode>, info: fs::Node) -> Result<()> {
    let mut backoff = Backoff::default();
    let mut last_complaint = None;
    loop {
        let on_registered = || {
            backoff = Backoff::default();
            last_complaint = None;
        };
        let Err(error) = converse(&node, &node.namenode, &info, on_registered).await;
        node.store.stop_reporting();
        node.is_registered.store(false, Ordering::Relaxed);
        let complaint = Some(error.to_string());
        if complaint != last_complaint {
            tracing::warn!("{error}; trying again");
            last_complaint = complaint;
        }
        let pause = if error.kind() == ErrorKind::Unavailable {
            backoff.next_pause()
        } else {
            PAUSE_AFTER_REFUSAL
        };
        tokio::time::sleep(pause).await;
    }
}

/// A node without replicas has nothing to lose, and so may join any cluster at any edit.
fn registration(node: &DataNode, info: &fs::Node) -> Registration {
    let identity = node.identity.lock().clone();
    let mut registration = Registration {
        node: info.clone(),
        protocol: PROTOCOL_VERSION,
        cluster_id: None,
        highest_edit: 0,
    };
    if !node.store.is_empty() {
        registration.cluster_id = identity.cluster_id;
        registration.highest_edit = identity.highest_edit;
    }
    registration
}

/// One stream, until it fails: a registration, a full block report, and then incremental ones.
async fn converse(
    node: &Arc<DataNode>,
    namenode: &Connection,
    info: &fs::Node,
    on_registered: impl FnOnce(),
) -> Result<Infallible> {
    let mut link = namenode
        .open(Heartbeat {
            registration: Some(registration(node, info)),
            ..message(node, &[])
        })
        .await?;
    let Orders {
        cluster_id,
        durable_edit,
        heartbeat_ms,
        members,
        ..
    } = link.receive().await?;
    node.distrust(members);
    let joining = node.clone();
    daemon::unblock(move || joining.join_cluster(cluster_id, durable_edit)).await?;
    let sender = link.sender();
    let full_report = node.store.start_reporting();
    let reporting = async {
        send(node, &sender, &full_report).await?;
        drop(full_report);
        sender
            .send(Heartbeat {
                ends_full_report: true,
                ..message(node, &[])
            })
            .await?;
        tracing::info!("registered with the NameNode at {}", namenode.address());
        on_registered();
        node.is_registered.store(true, Ordering::Relaxed);
        keep_reporting(node, &sender, Duration::from_millis(heartbeat_ms.max(1))).await
    };
    // The NameNode does not read while it sends, so this side must, or both could wait with full
    // queues.
    tokio::select! {
        failure = reporting => failure,
        failure = keep_obeying(node, &mut link) => failure,
    }
}

async fn keep_reporting(
    node: &DataNode,
    sender: &Sender<Heartbeat>,
    interval: Duration,
) -> Result<Infallible> {
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = node.store.wait_for_changes() => {
                send(node, sender, &node.store.take_incremental_report()).await?;
            }
            _ = timer.tick() => sender.send(message(node, &[])).await?,
        }
    }
}

async fn keep_obeying(
    node: &Arc<DataNode>,
    link: &mut Link<Orders, Heartbeat>,
) -> Result<Infallible> {
    loop {
        let Orders {
            durable_edit,
            orders,
            members,
            ..
        } = link.receive().await?;
        node.distrust(members);
        node.note_edit(durable_edit);
        obey(node, orders.into_iter().filter_map(|order| order.order));
    }
}

fn message(node: &DataNode, changes: &[Change]) -> Heartbeat {
    let changes = changes
        .iter()
        .map(|&change| datanode::Change {
            change: Some(change),
        })
        .collect();
    Heartbeat {
        registration: None,
        space: node.space.lock().clone(),
        changes,
        ends_full_report: false,
    }
}

async fn send(node: &DataNode, sender: &Sender<Heartbeat>, changes: &[Change]) -> Result<()> {
    for part in changes.chunks(CHANGES_PER_MESSAGE) {
        sender.send(message(node, part)).await?;
    }
    Ok(())
}
