//! What has changed since the free slots were last offered.
//!
//! A job that has passed up a slot will do so again, until the job, the node or the time has changed.
//! So between ticks a new job is offered every free slot, and a slot that has come free is offered to
//! every job, but not every slot to every job. On 10,000 nodes that would take all of a processor.
//!
//! A job whose delay has run out is thus seen only at the next tick, and a new job may get in before it.

use std::collections::BTreeSet;

use sengi_proto::JobId;
use sengi_spec::place::Place;

#[derive(Default)]
pub struct Changes {
    /// Any job may now take any slot.
    pub is_general: bool,
    /// Those with tasks that have not been offered the free slots.
    pub jobs: BTreeSet<JobId>,
    /// Those with a slot that has not been offered.
    pub nodes: BTreeSet<Place>,
}

impl Changes {
    /// The only jobs that may take a slot on this node. `None` stands for all.
    pub fn takers_on(&self, node: Place) -> Option<&BTreeSet<JobId>> {
        if self.is_general || self.nodes.contains(&node) {
            return None;
        }
        Some(&self.jobs)
    }
}
