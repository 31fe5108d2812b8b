//! The stream to the NameNode: news of replicas goes up at once, and orders come down.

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

use crate::DataNode;
use crate::orders::obey;

const CHANGES_PER_MESSAGE: usize = 10_000;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub async fn keep_registered(node: Arc<DataNode>, info: fs::Node) -> Result<()> {
    let (mut backoff, mut last_complaint) = (Backoff::default(), None);
    loop {
        let Err(error) = converse(&node, &node.namenode, &info, || {
            (backoff, last_complaint) = Default::default()
        })
        .await;
        node.store.stop_reporting();
        node.is_registered.store(false, Ordering::Relaxed);
        if last_complaint.replace(error.to_string()) != Some(error.to_string()) {
            tracing::warn!("{error}; trying again");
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
    node: &Arc<DataNode>,
    namenode: &Connection,
    info: &fs::Node,
    registered: impl FnOnce(),
) -> Result<Infallible> {
    let (identity, has_replicas) = (node.identity.lock().clone(), !node.store.is_empty());
    let registration = Registration {
        node: info.clone(),
        protocol: PROTOCOL_VERSION,
        cluster_id: identity.cluster_id.filter(|_| has_replicas),
        highest_edit: if has_replicas {
            identity.highest_edit
        } else {
            0
        },
    };
    let mut link = namenode
        .open(Heartbeat {
            registration: Some(registration),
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
    node.exclude(members);
    let joining = node.clone();
    daemon::unblock(move || joining.join_cluster(cluster_id, durable_edit)).await?;
    let (sender, full_report) = (link.sender(), node.store.start_reporting());
    let telling = async {
        send(node, &sender, &{ full_report }).await?;
        sender
            .send(Heartbeat {
                ends_full_report: true,
                ..message(node, &[])
            })
            .await?;
        tracing::info!("registered with the NameNode at {}", namenode.address());
        registered();
        node.is_registered.store(true, Ordering::Relaxed);
        keep_telling(node, &sender, Duration::from_millis(heartbeat_ms.max(1))).await
    };
    // The NameNode does not read while it sends, so this side must, or both could wait with full queues.
    tokio::select! {
        failure = telling => failure,
        failure = keep_obeying(node, &mut link) => failure,
    }
}

async fn keep_telling(
    node: &DataNode,
    sender: &Sender<Heartbeat>,
    interval: Duration,
) -> Result<Infallible> {
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = node.store.has_news.notified() => send(node, sender, &node.store.take_news()).await?,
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
        node.exclude(members);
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
