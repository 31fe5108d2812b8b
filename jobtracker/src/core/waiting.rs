//! A job's waiting tasks, indexed by node and rack, and its delay scheduling.
//!
//! A task is in several lists at once. When it starts, the other entries stay and are dropped as they reach the
//! front. So finding a task costs the same however many are waiting.

use std::collections::VecDeque;
use std::time::Duration;

use sengi_proto::jobs::Locality;

use super::Map;
use super::job::{SplitPlaces, Task, TaskState};
use super::trackers::Place;

/// How many failed tasks one offer considers.
const RETRY_CANDIDATES: usize = 16;

pub struct Offer {
    pub node: Place,
    pub rack: Place,
    pub now: Duration,
    pub delay: Duration,
}

#[derive(Default)]
pub struct Waiting {
    pub count: u32,
    /// Tasks that have failed. They go first, so that a job that is doomed ends soon.
    retries: VecDeque<u32>,
    by_node: Map<Place, VecDeque<u32>>,
    by_rack: Map<Place, VecDeque<u32>>,
    /// Tasks for which no node is better than another.
    unplaced: VecDeque<u32>,
    placed: VecDeque<u32>,
    /// How far from its input the last task started, and since when the job has been passing up slots.
    level: Locality,
    passing_since: Option<Duration>,
}

fn first_waiting(list: Option<&mut VecDeque<u32>>, tasks: &[Task]) -> Option<u32> {
    let is_waiting = |task: &Task| task.state == TaskState::Waiting && task.failed_on.is_empty();
    let list = list?;
    std::iter::from_fn(|| list.pop_front()).find(|&index| is_waiting(&tasks[index as usize]))
}

impl Waiting {
    pub fn add(
        &mut self,
        index: u32,
        is_retry: bool,
        split: Option<&SplitPlaces>,
        is_placed: bool,
    ) {
        self.count += 1;
        if is_retry {
            return self.retries.push_back(index);
        }
        if let Some(split) = split {
            split
                .nodes
                .iter()
                .for_each(|&node| self.by_node.entry(node).or_default().push_back(index));
            split
                .racks
                .iter()
                .for_each(|&rack| self.by_rack.entry(rack).or_default().push_back(index));
        }
        if is_placed {
            &mut self.placed
        } else {
            &mut self.unplaced
        }
        .push_back(index);
    }

    /// Takes the best task for a free slot, unless the job would rather wait for a nearer one.
    pub fn take(
        &mut self,
        offer: &Offer,
        tasks: &[Task],
        may_retry_here: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        if self.count == 0 {
            return None;
        }
        let retry = self
            .retries
            .iter()
            .take(RETRY_CANDIDATES)
            .position(|&index| may_retry_here(index));
        let taken = retry
            .and_then(|position| self.retries.remove(position))
            .or_else(|| self.take_nearest(offer, tasks))?;
        self.count -= 1;
        Some(taken)
    }

    fn take_nearest(&mut self, offer: &Offer, tasks: &[Task]) -> Option<u32> {
        let waited = offer.now - *self.passing_since.get_or_insert(offer.now);
        let allows = |level: Locality| {
            waited >= offer.delay * (level as u32).saturating_sub(self.level as u32)
        };
        let (allows_rack, allows_any) = (allows(Locality::Rack), allows(Locality::Off));
        let (index, level) =
            if let Some(index) = first_waiting(self.by_node.get_mut(&offer.node), tasks) {
                (index, Locality::Node)
            } else if let Some(index) = first_waiting(
                self.by_rack.get_mut(&offer.rack).filter(|_| allows_rack),
                tasks,
            ) {
                (index, Locality::Rack)
            } else if let Some(index) = first_waiting(Some(&mut self.unplaced), tasks) {
                (index, self.level)
            } else {
                (
                    first_waiting(allows_any.then_some(&mut self.placed), tasks)?,
                    Locality::Off,
                )
            };
        (self.level, self.passing_since) = (level, None);
        Some(index)
    }
}
