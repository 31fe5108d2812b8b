//! Fair shares of one kind of slot, by max-min fairness.
//!
//! The queues split the cluster's slots by their weights, and each queue's pools split its part equally.
//! Nobody gets more than they have tasks for, or than their cap, and what that leaves goes to the rest.

use std::collections::BTreeMap;

use sengi_proto::JobId;

use super::queues::{PoolId, Queues};
use crate::job::Job;
use crate::slot::Slot;

#[derive(Clone, Copy, Default)]
struct Pool {
    used: u64,
    /// What it uses, and what its waiting tasks would.
    demand: u64,
    /// Rounded down, but at least 1.
    share: u64,
}

pub struct Shares {
    pools: BTreeMap<PoolId, Pool>,
    /// For each queue.
    caps: Vec<u64>,
}

impl Shares {
    pub fn new(jobs: &BTreeMap<JobId, Job>, queues: &Queues, slot: Slot, slots: u32) -> Self {
        let mut pools: BTreeMap<PoolId, Pool> = BTreeMap::new();
        for job in jobs.values() {
            let cost = u64::from(queues.cost(job, slot));
            let pool = pools.entry(job.pool()).or_default();
            pool.used += cost * u64::from(job.running(slot));
            pool.demand += cost * u64::from(job.running(slot) + job.startable(slot));
        }

        let configs = &queues.config().queues;
        let mut members: Vec<Vec<&mut Pool>> = configs.iter().map(|_| Vec::new()).collect();
        for (id, pool) in &mut pools {
            members[id.queue].push(pool);
        }
        let caps: Vec<u64> = configs
            .iter()
            .map(|config| config.cap(slots).into())
            .collect();
        let mut claims = Vec::new();
        for (position, config) in configs.iter().enumerate() {
            let demand: u64 = members[position].iter().map(|pool| pool.demand).sum();
            claims.push(Claim::new(config.weight, demand.min(caps[position])));
        }
        for (members, queue_share) in members.into_iter().zip(divide(slots.into(), &claims)) {
            let claims: Vec<Claim> = members
                .iter()
                .map(|pool| Claim::new(1, pool.demand))
                .collect();
            for (pool, share) in members.into_iter().zip(divide(queue_share, &claims)) {
                // A whole number may come out a hair too low.
                pool.share = ((share + 1e-6) as u64).max(1);
            }
        }
        Self { pools, caps }
    }

    /// How many more tasks of this cost it could run within its share. One is never too many.
    pub fn room(&self, id: PoolId, cost: u32) -> u64 {
        let pool = self.pools[&id];
        let tasks = pool.share.saturating_sub(pool.used) / u64::from(cost);
        if pool.used == 0 { tasks.max(1) } else { tasks }
    }

    /// How many slots it could lose and still have its share.
    pub fn excess(&self, id: PoolId) -> u64 {
        let pool = self.pools[&id];
        pool.used.saturating_sub(pool.share)
    }

    pub fn is_at_cap(&self, queue: usize) -> bool {
        let members = self.pools.iter().filter(|(id, _)| id.queue == queue);
        members.map(|(_, pool)| pool.used).sum::<u64>() >= self.caps[queue]
    }

    pub fn count_started(&mut self, id: PoolId, cost: u32) {
        self.pools.entry(id).or_default().used += u64::from(cost);
    }

    pub fn count_ended(&mut self, id: PoolId, cost: u32) {
        self.pools.entry(id).or_default().used -= u64::from(cost);
    }
}

#[derive(Clone, Copy)]
struct Claim {
    weight: f64,
    demand: f64,
}

impl Claim {
    fn new(weight: u32, demand: u64) -> Self {
        Self {
            weight: weight.into(),
            demand: demand as f64,
        }
    }
}

/// Serves the most modest claim first, so that what it leaves is there for the others.
fn divide(mut slots_left: f64, claims: &[Claim]) -> Vec<f64> {
    let modesty = |index: usize| claims[index].demand / claims[index].weight;
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by(|&a, &b| modesty(a).total_cmp(&modesty(b)));
    let mut weight_left: f64 = claims.iter().map(|claim| claim.weight).sum();
    let mut shares = vec![0.0; claims.len()];
    for index in order {
        let Claim { weight, demand } = claims[index];
        shares[index] = demand.min(slots_left * weight / weight_left);
        slots_left -= shares[index];
        weight_left -= weight;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_modest_claim_leaves_is_split_by_weight() {
        let claims = [
            Claim::new(3, 100),
            Claim::new(4, 2),
            Claim::new(1, 100),
            Claim::new(9, 0),
        ];
        assert_eq!(divide(18.0, &claims), [12.0, 2.0, 4.0, 0.0]);
        assert_eq!(divide(500.0, &claims), [100.0, 2.0, 100.0, 0.0]);
    }
}
