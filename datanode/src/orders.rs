//! Carrying out the NameNode's orders, each on a thread of its queue.

use std::sync::Arc;

use sengi_base::Result;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, CopyFailure};

use crate::node::DataNode;
use crate::order_queues::RecoveryStep;
use crate::queue::Admission;
use crate::store::{LocalDisk, Replica, Store};
use crate::transfer;

/// Does not block.
pub fn obey(node: &Arc<DataNode>, orders: impl Iterator<Item = Order>) {
    let mut invalidated = Vec::new();
    for order in orders {
        match order {
            Order::Delete(block) => invalidated.extend(node.store.invalidate(block)),
            Order::Verify(block) => node.queues.verify(&node.store, block),
            Order::InitRecovery(init) => {
                let step = RecoveryStep::Init(init.block, init.recovery);
                recover(node, step, move |store| store.init_recovery(init));
            }
            Order::FinishRecovery(block) => {
                let step = RecoveryStep::Finish(block.id, block.stamp);
                recover(node, step, move |store| store.finish_recovery(block));
            }
            Order::Copy(order) => copy(node, order),
        }
    }
    delete(node, invalidated);
}

fn recover(
    node: &DataNode,
    step: RecoveryStep,
    carry_out: impl FnOnce(&Store<LocalDisk>) -> Result<()> + Send + 'static,
) {
    let store = node.store.clone();
    node.queues.recoveries.push(step, move || {
        if let Err(error) = carry_out(&store) {
            tracing::warn!("{step:?} failed: {error}");
        }
    });
}

fn copy(node: &Arc<DataNode>, order: datanode::Copy) {
    let datanode::Copy {
        block,
        target,
        token,
    } = order;
    let failure = Change::CopyFailed(CopyFailure {
        block: block.id,
        target: target.id,
    });
    let source = node.clone();
    let admission = node.queues.copies.push((block.id, target.id), move || {
        if let Err(error) = transfer::copy(&source, block, &(&target).into(), token.as_deref()) {
            tracing::warn!("cannot copy {} to {}: {error}", block.id, target.name);
            source.store.queue_change(failure);
        }
    });
    if admission == Admission::Full {
        node.store.queue_change(failure);
    }
}

fn delete(node: &Arc<DataNode>, invalidated: Vec<Arc<Replica<LocalDisk>>>) {
    // A block is invalidated only once until it is deleted, so no two batches are merged.
    let Some(first) = invalidated.first().map(|replica| replica.id) else {
        return;
    };
    let holder = node.clone();
    node.queues.deletions.push(first, move || {
        for replica in &invalidated {
            holder.store.delete(replica);
        }
        holder.measure_space();
    });
}
