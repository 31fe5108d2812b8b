//! The order in which jobs are offered a free slot: the pool with the fewest running tasks first,
//! and within a pool by priority and then by age. Under fair sharing each user has a pool.
//! Otherwise there is only one.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use sengi_base::settings::Policy;
use sengi_proto::JobId;
use sengi_proto::jobs::Priority;

use crate::job::{Demand, Job, Phase};
use crate::slot::{PoolId, Slot};

/// The lowest goes first. Job ids rise with time.
type JobRank = (Priority, JobId);

/// The lowest goes first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PoolRank {
    running: u32,
    first_job: JobRank,
    pool: PoolId,
}

#[derive(Default)]
struct Pool {
    running: u32,
    /// The jobs that want a slot.
    ready: BTreeSet<JobRank>,
}

impl Pool {
    fn rank(&self, pool: PoolId) -> Option<PoolRank> {
        Some(PoolRank {
            running: self.running,
            first_job: *self.ready.first()?,
            pool,
        })
    }
}

/// For one kind of slot.
#[derive(Default)]
struct Queue {
    pools: Vec<Pool>,
    /// The pools that have ready jobs.
    order: BTreeSet<PoolRank>,
}

impl Queue {
    /// Changes a pool, and keeps the order true.
    fn update<T>(&mut self, id: PoolId, change: impl FnOnce(&mut Pool) -> T) -> T {
        let pool = &mut self.pools[id.0];
        let before = pool.rank(id);
        let result = change(pool);
        let after = pool.rank(id);
        if before != after {
            if let Some(rank) = before {
                self.order.remove(&rank);
            }
            if let Some(rank) = after {
                self.order.insert(rank);
            }
        }
        result
    }
}

pub struct Queues {
    policy: Policy,
    pool_ids: HashMap<String, PoolId>,
    by_slot: [Queue; 2],
}

impl Queues {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            pool_ids: HashMap::default(),
            by_slot: Default::default(),
        }
    }

    pub fn pool_of(&mut self, user: &str) -> PoolId {
        let name = if self.policy == Policy::Fair {
            user
        } else {
            ""
        };
        if let Some(&id) = self.pool_ids.get(name) {
            return id;
        }
        let id = PoolId(self.pool_ids.len());
        self.pool_ids.insert(name.to_owned(), id);
        for queue in &mut self.by_slot {
            queue.pools.push(Pool::default());
        }
        id
    }

    /// Lists the job for just the kinds of slot that it wants. Returns whether it is new in a list.
    pub fn set_demand(&mut self, job: &Job, demand: Demand) -> bool {
        let rank = (job.priority(), job.id());
        let mut is_new = false;
        for (queue, wants_slot) in self.by_slot.iter_mut().zip(demand) {
            if wants_slot {
                is_new |= queue.update(job.pool(), |pool| pool.ready.insert(rank));
            } else {
                queue.update(job.pool(), |pool| pool.ready.remove(&rank));
            }
        }
        is_new
    }

    pub fn count_started(&mut self, pool: PoolId, slot: Slot) {
        self.by_slot[slot as usize].update(pool, |pool| pool.running += 1);
    }

    pub fn count_ended(&mut self, pool: PoolId, slot: Slot) {
        self.by_slot[slot as usize].update(pool, |pool| {
            pool.running = pool
                .running
                .checked_sub(1)
                .expect("it was counted at its start");
        });
    }

    pub fn in_order(&self, slot: Slot) -> impl Iterator<Item = JobId> {
        let queue = &self.by_slot[slot as usize];
        let pools = queue.order.iter().map(|rank| &queue.pools[rank.pool.0]);
        pools.flat_map(|pool| &pool.ready).map(|&(_, job)| job)
    }

    /// A job may stay listed until the next tick, if its straggler ends before it gets a slot.
    pub fn check_invariants(&self, jobs: &BTreeMap<JobId, Job>) {
        for (slot, queue) in Slot::BOTH.into_iter().zip(&self.by_slot) {
            let mut running = vec![0; queue.pools.len()];
            for job in jobs.values() {
                let attempts = job.running_attempts();
                let of_slot = attempts.filter(|attempt| attempt.id.kind() == slot.kind());
                running[job.pool().0] += of_slot.count() as u32;
                if job.demand()[slot as usize] {
                    let ready = &queue.pools[job.pool().0].ready;
                    assert!(
                        ready.contains(&(job.priority(), job.id())),
                        "{} starves",
                        job.id()
                    );
                }
            }
            let mut order = BTreeSet::new();
            for (index, pool) in queue.pools.iter().enumerate() {
                assert_eq!(pool.running, running[index]);
                for (priority, id) in &pool.ready {
                    assert_eq!(jobs[id].priority(), *priority, "{id}");
                    assert_eq!(jobs[id].phase(), Phase::Running, "{id}");
                }
                order.extend(pool.rank(PoolId(index)));
            }
            assert_eq!(queue.order, order);
        }
    }
}
