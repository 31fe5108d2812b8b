//! A DataNode's stream: block reports come in, and orders go out. It ends when the role changes.

use std::sync::Arc;
use std::time::Instant;

use sengi_base::{Result, fail};
use sengi_net::rpc::{Caller, Link};
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{Heartbeat, Orders};
use sengi_server::authentication::{registrant, wait_until_revoked};
use tokio::sync::Notify;

use crate::core::{Core, Stream};
use crate::server::NameNode;
use crate::slices::SLICE;

const ORDERS_PER_MESSAGE: usize = 10_000;

pub async fn serve(
    namenode: Arc<NameNode>,
    caller: Caller,
    mut link: Link<Heartbeat, Orders>,
) -> Result<()> {
    let mut first = link.receive().await?;
    let Some(registration) = first.registration.take() else {
        fail!(InvalidInput, "a DataNode must register first")
    };
    let registrant = registrant(&caller, &registration.node.name)?;
    let user = namenode.groups().identify(registrant).await?;
    let stream = namenode
        .durably(|core| core.register(&user, registration))
        .await?;
    // Not before the round above: a deposed leader also meets nodes that have seen later edits.
    if let Ok(Err(reason)) = namenode.step(|leader| leader.safe_mode().check_no_lost_edits()) {
        tracing::error!("staying read-only: {reason}");
    }
    let has_orders = namenode.core().watch_orders(stream.node());
    let outcome = tokio::select! {
        outcome = converse(&namenode, stream, &has_orders, first, link) => outcome,
        refusal = wait_until_revoked(&*namenode, &caller) => Err(refusal),
    };
    namenode.core().step(|core| core.disconnect(stream));
    outcome
}

/// A message may hold a great many changes, so the core is given them a slice at a time.
async fn take_in(namenode: &NameNode, stream: Stream, mut heartbeat: Heartbeat) -> Result<()> {
    let mut changes = std::mem::take(&mut heartbeat.changes).into_iter();
    while changes.len() > SLICE {
        let slice = Heartbeat {
            changes: changes.by_ref().take(SLICE).collect(),
            ends_full_report: false,
            ..heartbeat.clone()
        };
        namenode.core().step(|core| core.heartbeat(stream, slice))?;
        tokio::task::yield_now().await;
    }
    heartbeat.changes = changes.collect();
    namenode
        .core()
        .step(|core| core.heartbeat(stream, heartbeat))
}

/// The lists that a DataNode has been sent, which are left out until they change.
#[derive(Default)]
struct Sent {
    members: usize,
    masters: Vec<String>,
}

impl Sent {
    fn add_news(&mut self, core: &Core, answer: &mut Orders) -> Result<()> {
        // The list only grows, so its length tells whether the node has it.
        let members = &core.state()?.guard().members;
        if members.len() != self.members {
            self.members = members.len();
            answer.members = members.iter().map(ToString::to_string).collect();
        }
        let masters = core.masters();
        if masters != self.masters {
            self.masters.clone_from(&masters);
            answer.masters = masters;
        }
        Ok(())
    }
}

async fn converse(
    namenode: &NameNode,
    stream: Stream,
    has_orders: &Notify,
    first: Heartbeat,
    mut link: Link<Heartbeat, Orders>,
) -> Result<()> {
    let mut heard = Some(first);
    // The first answer only accepts the registration. Orders wait until the node has joined.
    let mut order_limit = 0;
    let mut sent = Sent::default();
    let mut last_answer = Instant::now();
    loop {
        // Routine reports of finished blocks need no answer, and there is one for every replica
        // written. A node that sends nothing else is still answered once in each interval.
        let wants_answer = heard
            .as_ref()
            .is_none_or(|heartbeat| heartbeat.changes.is_empty() || heartbeat.ends_full_report)
            || last_answer.elapsed() >= namenode.config().heartbeat_interval;
        if let Some(heartbeat) = heard {
            take_in(namenode, stream, heartbeat).await?;
        }
        if wants_answer {
            let answering = namenode.durably(|core| {
                let mut answer = core.answer(stream, order_limit)?;
                sent.add_news(core, &mut answer)?;
                Ok(answer)
            });
            let mut answer = answering.await?;
            for order in &mut answer.orders {
                if let Some(Order::Copy(copy)) = &mut order.order {
                    copy.token = namenode.config().security.token_to_write(copy.block.id);
                }
            }
            if answer.orders.len() == order_limit {
                has_orders.notify_one();
            }
            order_limit = ORDERS_PER_MESSAGE;
            link.send(answer).await?;
            last_answer = Instant::now();
        }
        heard = tokio::select! {
            heartbeat = link.receive() => Some(heartbeat?),
            () = has_orders.notified() => None,
        };
    }
}
