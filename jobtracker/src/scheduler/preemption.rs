//! Preemption: killing attempts, so that a pool gets its fair share.
//!
//! A pool is *starved* while it is below its share and has a task waiting. Once that has lasted for
//! `sengi.scheduler.preempt-after`, each of its tasks gets the place of a *victim*: an attempt of a pool
//! that keeps its own share without it. The youngest go first, since that loses the least work: those on
//! nodes that hold input of a waiting task, and then any. A victim's task waits again, and no failure is
//! counted.
//!
//! A pool that lacks many slots takes only a part of them, and waits as long again before the next. It
//! gets the slots that come free meanwhile, and those cost nothing. YARN's Capacity Scheduler calls this
//! part the *natural termination factor*.
//!
//! The slot goes straight to the starved job. In an ordinary offer that job might hold out for a nearer
//! one, and the victim's would take it back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_proto::{AttemptId, JobId};
use sengi_spec::place::Place;

use super::queues::{PoolId, Queues};
use super::shares::Shares;
use super::{Cluster, placement};
use crate::job::Job;
use crate::slot::Slot;

/// In one round a pool takes one in this many of the places that it lacks, as on YARN.
const NATURAL_TERMINATION: u64 = 5;
/// It may always take this many, so that small jobs and small clusters need one round.
const SMALLEST_ROUND: u64 = 16;

pub struct Preemption {
    /// The job that gets the slot.
    pub job: JobId,
    pub slot: Slot,
    pub node: Place,
    /// The youngest first. There are several if the task needs their memory or cores.
    pub victims: Vec<AttemptId>,
}

#[derive(Clone, Copy)]
struct Round {
    /// When the pool began to starve, or else when this round began.
    since: Duration,
    /// How many more of its tasks may get a victim's place.
    allowance: u64,
}

/// The starved pools, for one kind of slot.
#[derive(Default)]
pub struct Starvation(BTreeMap<PoolId, Round>);

impl Starvation {
    /// Has at most one preemption for each node. The next tick goes on from there.
    pub fn plan(&mut self, slot: Slot, queues: &Queues, cluster: &Cluster) -> Vec<Preemption> {
        let Some(patience) = queues.config().preempt_after else {
            return Vec::new();
        };
        let now = cluster.now.uptime;
        let shares = Shares::new(cluster.jobs, queues, slot, cluster.trackers.slots(slot));
        let earlier = std::mem::take(&mut self.0);
        let mut overdue = Vec::new();
        for job in cluster.jobs.values() {
            let lacking = shares.room(job.pool(), queues.cost(job, slot));
            // A part of a gang would only sit idle.
            let needed = job
                .waiting_gang()
                .unwrap_or(0)
                .saturating_sub(job.running(slot));
            if job.startable(slot) == 0 || lacking < needed.max(1).into() {
                continue;
            }
            let wait = Round {
                since: now,
                allowance: 0,
            };
            let round = self
                .0
                .entry(job.pool())
                .or_insert(*earlier.get(&job.pool()).unwrap_or(&wait));
            if now >= round.since + patience {
                round.since = now;
                round.allowance = (lacking / NATURAL_TERMINATION).max(SMALLEST_ROUND);
            }
            if round.allowance > 0 {
                overdue.push(job);
            }
        }
        if overdue.is_empty() {
            return Vec::new();
        }
        overdue.sort_by_key(|job| (job.priority(), job.id()));
        let mut planner = Planner::new(slot, queues, cluster, shares);
        for job in overdue {
            let round = self.0.get_mut(&job.pool()).expect("its pool is starved");
            let planned = planner.plan.len();
            planner.serve(job, round.allowance);
            round.allowance -= (planner.plan.len() - planned) as u64;
        }
        planner.plan
    }
}

#[derive(Clone, Copy)]
struct Victim {
    attempt: AttemptId,
    /// The highest is the youngest.
    youth: (Duration, u32),
    pool: PoolId,
    cost: u32,
}

struct Planner<'a> {
    slot: Slot,
    queues: &'a Queues,
    cluster: &'a Cluster<'a>,
    /// As they will be after the plan so far.
    shares: Shares,
    /// The attempts of pools that are over their share, the youngest first.
    candidates: BTreeMap<Place, Vec<Victim>>,
    /// The node of each of them, the youngest first.
    nodes: Vec<Place>,
    planned_nodes: BTreeSet<Place>,
    plan: Vec<Preemption>,
}

impl<'a> Planner<'a> {
    fn new(slot: Slot, queues: &'a Queues, cluster: &'a Cluster<'a>, shares: Shares) -> Self {
        let mut candidates: BTreeMap<Place, Vec<Victim>> = BTreeMap::new();
        for job in cluster.jobs.values() {
            if shares.excess(job.pool()) == 0 {
                continue;
            }
            for attempt in job.preemptible(slot) {
                candidates.entry(attempt.node).or_default().push(Victim {
                    attempt: attempt.id,
                    youth: (attempt.started, attempt.sequence),
                    pool: job.pool(),
                    cost: queues.cost(job, slot),
                });
            }
        }
        let mut nodes = Vec::new();
        for (&node, victims) in &mut candidates {
            victims.sort_by_key(|victim| Reverse(victim.youth));
            for victim in victims {
                nodes.push((Reverse(victim.youth), node));
            }
        }
        nodes.sort();
        Self {
            slot,
            queues,
            cluster,
            shares,
            candidates,
            nodes: nodes.into_iter().map(|(_, node)| node).collect(),
            planned_nodes: BTreeSet::new(),
            plan: Vec::new(),
        }
    }

    fn serve(&mut self, job: &Job, allowance: u64) {
        let cost = self.queues.cost(job, self.slot);
        let room = self.shares.room(job.pool(), cost);
        let wanted = room.min(allowance).min(job.startable(self.slot).into()) as usize;
        let served = self.serve_near_input(job, wanted);

        let tasks = job.waiting_tasks(self.slot);
        let others = tasks.filter(|task| !served.contains(task));
        let mut position = 0;
        for task in others.take(wanted - served.len()) {
            loop {
                let Some(&node) = self.nodes.get(position) else {
                    return;
                };
                position += 1;
                if self.preempt_on(node, job, task) {
                    break;
                }
            }
        }
    }

    /// Returns the tasks that have found a place. That includes those whose node has a preemption
    /// already: a tick's wait costs less than an older victim elsewhere would lose.
    fn serve_near_input(&mut self, job: &Job, wanted: usize) -> BTreeSet<u32> {
        let mut served = BTreeSet::new();
        for position in 0..self.nodes.len() {
            if served.len() == wanted {
                break;
            }
            let node = self.nodes[position];
            let mut local_tasks = job.waiting_on(self.slot, node);
            if let Some(task) = local_tasks.find(|task| !served.contains(task))
                && (self.planned_nodes.contains(&node) || self.preempt_on(node, job, task))
            {
                served.insert(task);
            }
        }
        served
    }

    /// Returns whether the task gets a place on the node.
    fn preempt_on(&mut self, node: Place, job: &Job, task: u32) -> bool {
        let Some(victims) = self.choose_victims(node, job, task) else {
            return false;
        };
        for victim in &victims {
            self.shares.count_ended(victim.pool, victim.cost);
        }
        let cost = self.queues.cost(job, self.slot);
        self.shares.count_started(job.pool(), cost);
        self.planned_nodes.insert(node);
        self.plan.push(Preemption {
            job: job.id(),
            slot: self.slot,
            node,
            victims: victims.iter().map(|victim| victim.attempt).collect(),
        });
        true
    }

    /// The youngest attempts on a node that together make room for a task.
    fn choose_victims(&self, node: Place, job: &Job, task: u32) -> Option<Vec<Victim>> {
        let candidates = self.candidates.get(&node)?;
        let trackers = &*self.cluster.trackers;
        let tracker = trackers.get(node);
        let now = self.cluster.now.uptime;
        let is_usable = !self.planned_nodes.contains(&node)
            && placement::may_use(job, self.slot, tracker, trackers, now)
            && job.task_accepts_node(self.slot, task, node, trackers, now);
        if !is_usable {
            return None;
        }
        let queue = job.pool().queue;
        let must_stay_in_queue = self.shares.is_at_cap(queue);
        let makes_room = |victims: &[Victim]| {
            let stays = |attempt| !victims.iter().any(|victim| victim.attempt == attempt);
            trackers.has_room_beside(tracker, job.resources(self.slot), stays)
        };
        let mut victims: Vec<Victim> = Vec::new();
        for &candidate in candidates {
            let of_its_pool = victims
                .iter()
                .filter(|victim| victim.pool == candidate.pool);
            let loss = candidate.cost + of_its_pool.map(|victim| victim.cost).sum::<u32>();
            if u64::from(loss) > self.shares.excess(candidate.pool)
                || (must_stay_in_queue && candidate.pool.queue != queue)
            {
                continue;
            }
            victims.push(candidate);
            if makes_room(&victims) {
                // A young one may have freed nothing that an older one does not.
                for position in (0..victims.len() - 1).rev() {
                    let spared = victims.remove(position);
                    if !makes_room(&victims) {
                        victims.insert(position, spared);
                    }
                }
                return Some(victims);
            }
        }
        None
    }
}
