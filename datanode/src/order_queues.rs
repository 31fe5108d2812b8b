//! Where the NameNode's orders wait.
//!
//! Each kind has its own queue and threads, so that a flood of one kind delays no other. That
//! matters most to block recovery, for which a file's next writer is waiting. An order that finds
//! its queue full is dropped, which the protocol allows, since orders are also lost when the stream
//! breaks:
//!
//! | Order        | If it is dropped                                           |
//! |--------------|------------------------------------------------------------|
//! | Verify       | The next reader or the scrubber finds the corruption again |
//! | Recovery     | The NameNode starts the recovery again                     |
//! | Copy         | It is reported as failed, and the NameNode orders another  |
//! | Delete       | It never is. There are no more of them than of replicas    |

use std::sync::Arc;

use sengi_proto::{BlockId, NodeId, Stamp};

use crate::queue::Queue;
use crate::store::{LocalDisk, Store};

/// The two steps of a block recovery, under the names of their orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecoveryStep {
    Init(BlockId, Stamp),
    Finish(BlockId, Stamp),
}

pub struct OrderQueues {
    verifications: Arc<Queue<BlockId>>,
    pub recoveries: Arc<Queue<RecoveryStep>>,
    pub copies: Arc<Queue<(BlockId, NodeId)>>,
    /// Batches, each known by its first block.
    pub deletions: Arc<Queue<BlockId>>,
}

impl OrderQueues {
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

    /// Has a replica read through, and reported if it is corrupt.
    pub fn verify(&self, store: &Arc<Store<LocalDisk>>, block: BlockId) {
        let store = store.clone();
        self.verifications.push(block, move || {
            if let Ok(replica) = store.get(block)
                && !replica.state().is_corrupt()
            {
                store.verify(&replica, drop);
            }
        });
    }
}
