//! Carrying out the NameNode's orders.
//!
//! Each kind has its own queue and threads, so that a flood of one kind delays no other. That matters most to block
//! recovery, for which a file's next writer is waiting. An order that finds its queue full is dropped, which the
//! protocol allows, since orders are also lost when the stream breaks:
//!
//! | Order        | If it is dropped                                           |
//! |--------------|------------------------------------------------------------|
//! | Verify       | The next reader or the scrubber finds the damage again     |
//! | Freeze, seal | The NameNode starts the recovery again                     |
//! | Copy         | It is reported as failed, and the NameNode orders another  |
//! | Delete       | It never is. There are no more of them than of replicas    |

use std::sync::Arc;

use sengi_base::Result;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, CopyFailure};
use sengi_proto::{BlockId, NodeId, Stamp};

use crate::queue::{Admission, Queue};
use crate::store::{Replica, Store};
use crate::{DataNode, transfer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum RecoveryStep {
    Freeze(BlockId, Stamp),
    Seal(BlockId, Stamp),
}

pub struct Queues {
    verifications: Arc<Queue<BlockId>>,
    recoveries: Arc<Queue<RecoveryStep>>,
    copies: Arc<Queue<(BlockId, NodeId)>>,
    /// Batches, each known by its first block.
    deletions: Arc<Queue<BlockId>>,
}

impl Queues {
    pub fn new() -> Self {
        Self {
            // Each reads a whole block, and any reader can ask for one.
            verifications: Queue::new(1, 1024),
            // Each may have to wait for a writer to stop.
            recoveries: Queue::new(32, 100_000),
            copies: Queue::new(64, 1024),
            deletions: Queue::new(4, usize::MAX),
        }
    }

    /// Has a replica read through, and reported if it is damaged.
    pub fn verify(&self, store: &Arc<Store>, block: BlockId) {
        let store = store.clone();
        self.verifications.push(block, move || {
            if let Ok(replica) = store.get(block)
                && !replica.state().header.damaged
            {
                store.verify(&replica, drop);
            }
        });
    }
}

/// Does not block.
pub fn obey(node: &Arc<DataNode>, orders: impl Iterator<Item = Order>) {
    let mut withdrawn = Vec::new();
    for order in orders {
        match order {
            Order::Delete(block) => withdrawn.extend(node.store.withdraw(block)),
            Order::Verify(block) => node.queues.verify(&node.store, block),
            Order::Freeze(freeze) => recover(
                node,
                RecoveryStep::Freeze(freeze.block, freeze.recovery),
                move |store| store.freeze(freeze),
            ),
            Order::Seal(block) => recover(
                node,
                RecoveryStep::Seal(block.id, block.stamp),
                move |store| store.seal(block),
            ),
            Order::Copy(order) => copy(node, order),
        }
    }
    destroy(node, withdrawn);
}

fn recover(
    node: &DataNode,
    step: RecoveryStep,
    carry_out: impl FnOnce(&Store) -> Result<()> + Send + 'static,
) {
    let store = node.store.clone();
    node.queues.recoveries.push(step, move || {
        if let Err(error) = carry_out(&store) {
            tracing::warn!("{step:?} failed: {error}");
        }
    });
}

fn copy(node: &Arc<DataNode>, datanode::Copy { block, target }: datanode::Copy) {
    let failure = Change::CopyFailed(CopyFailure {
        block: block.id,
        target: target.id,
    });
    let source = node.clone();
    let admission = node.queues.copies.push((block.id, target.id), move || {
        if let Err(error) = transfer::copy(&source, block, &(&target).into()) {
            tracing::warn!("cannot copy {} to {}: {error}", block.id, target.name);
            source.store.tell(failure);
        }
    });
    if admission == Admission::Full {
        node.store.tell(failure);
    }
}

fn destroy(node: &Arc<DataNode>, withdrawn: Vec<Arc<Replica>>) {
    // A block is withdrawn only once until it is destroyed, so no two batches are merged.
    let Some(first) = withdrawn.first().map(|replica| replica.id) else {
        return;
    };
    let holder = node.clone();
    node.queues.deletions.push(first, move || {
        for replica in &withdrawn {
            holder.store.destroy(replica);
        }
        holder.measure_space();
    });
}
