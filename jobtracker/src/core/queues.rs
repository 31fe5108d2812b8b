//! The order in which jobs are offered a free slot: the share with the fewest running tasks first, and within a
//! share by priority and then by age. Under fair sharing each user has a share. Otherwise there is only one.

use std::collections::BTreeSet;

use sengi_base::settings::Policy;
use sengi_proto::JobId;
use sengi_proto::jobs::Priority;

use super::Map;
use super::job::{Job, Slot};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareId(usize);

#[derive(Default)]
struct Share {
    running: u32,
    /// The jobs that want a slot.
    ready: BTreeSet<(Priority, JobId)>,
}

/// For one kind of slot.
#[derive(Default)]
struct Queue {
    shares: Vec<Share>,
    /// The shares that have ready jobs, by running tasks and then by their first job.
    order: BTreeSet<(u32, (Priority, JobId), ShareId)>,
}

impl Queue {
    fn update<T>(&mut self, id: ShareId, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = &mut self.shares[id.0];
        let entry = |share: &Share| share.ready.first().map(|&first| (share.running, first, id));
        let before = entry(share);
        let result = change(share);
        if before != entry(share) {
            before.map(|before| self.order.remove(&before));
            self.order.extend(entry(share));
        }
        result
    }
}

pub struct Queues {
    policy: Policy,
    share_ids: Map<String, ShareId>,
    by_slot: [Queue; 2],
}

impl Queues {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            share_ids: Map::default(),
            by_slot: Default::default(),
        }
    }

    pub fn share_of(&mut self, user: &str) -> ShareId {
        let next = ShareId(self.share_ids.len());
        let id = *self
            .share_ids
            .entry(
                if self.policy == Policy::Fair {
                    user
                } else {
                    ""
                }
                .to_owned(),
            )
            .or_insert(next);
        self.by_slot.iter_mut().for_each(|queue| {
            queue
                .shares
                .resize_with(self.share_ids.len(), Share::default)
        });
        id
    }

    /// Lists the job for the kinds of slot that it wants. Returns whether it is new in a list.
    pub fn refresh(&mut self, job: &Job) -> bool {
        let key = (job.priority, job.id);
        let listed = Slot::BOTH.map(|slot| {
            let wants = job.wants(slot);
            let change = |share: &mut Share| {
                if wants {
                    share.ready.insert(key)
                } else {
                    share.ready.remove(&key)
                }
            };
            self.by_slot[slot as usize].update(job.share, change) && wants
        });
        listed.contains(&true)
    }

    pub fn withdraw(&mut self, job: &Job) {
        for queue in &mut self.by_slot {
            queue.update(job.share, |share| {
                share.ready.remove(&(job.priority, job.id))
            });
        }
    }

    pub fn count_running(&mut self, share: ShareId, slot: Slot, change: i32) {
        self.by_slot[slot as usize].update(share, |share| {
            share.running = share.running.saturating_add_signed(change)
        });
    }

    pub fn in_order(&self, slot: Slot) -> impl Iterator<Item = JobId> {
        let queue = &self.by_slot[slot as usize];
        queue
            .order
            .iter()
            .flat_map(|(_, _, share)| &queue.shares[share.0].ready)
            .map(|(_, job)| *job)
    }
}
