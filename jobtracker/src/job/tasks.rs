//! A job's tasks of one kind. Each has a [`TaskState`]:
//!
//! ```text
//!            an attempt starts            one succeeds
//!  Waiting ---------------------> Running ------------> Succeeded
//!    ^  ^                          |   |                   |
//!    |  +-- the last running one --+   +--> GivenUp        |
//!    |      fails or is killed         too many failures   |
//!    +------------------- a map's output is lost ----------+
//! ```
//!
//! A graph's workers never finish. They go from `Idle` to `Waiting` when they are asked for, and back
//! when they are not, or when their attempt ends.
//!
//! A task is finished once it has succeeded or been given up. From the job's verdict on, nothing
//! looks at the states of unfinished tasks, and they stay as they were.

use std::collections::BTreeSet;
use std::time::Duration;

use sengi_proto::jobs::AttemptState;
use sengi_spec::place::{Place, Split};
use sengi_spec::waiting::Waiting;
use smallvec::SmallVec;

use super::attempt::{Attempt, AttemptIndex, Role};
use super::counters::TaskCounters;
use super::offer::Offer;
use crate::resources::Resources;

/// The numbers of a task's attempts in one run of the JobTracker. The next run starts at the next
/// multiple.
pub const ATTEMPTS_PER_RUN: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    #[default]
    Waiting,
    Running,
    /// With the attempt that won.
    Succeeded(AttemptIndex),
    /// It failed too often, and the job tolerates that.
    GivenUp,
    /// A worker that its graph has no use for now.
    Idle,
}

/// Only [`Tasks`] changes one.
#[derive(Default)]
pub struct Task {
    pub state: TaskState,
    pub running: SmallVec<[AttemptIndex; 2]>,
    /// One entry for each failure.
    pub failed_on: Vec<Place>,
    /// Those of the last attempt that succeeded, even if its output has been lost since.
    pub counters: TaskCounters,
    /// It stays set when a map's output is lost.
    pub has_finished_once: bool,
    /// In this run of the JobTracker.
    launched: u32,
    /// Since when a retry or a speculative attempt has been looking for a slot.
    wanted_since: Option<Duration>,
}

impl Task {
    pub fn is_finished(&self) -> bool {
        matches!(self.state, TaskState::Succeeded(_) | TaskState::GivenUp)
    }

    pub fn has_attempt_numbers_left(&self) -> bool {
        self.launched + 2 < ATTEMPTS_PER_RUN
    }

    /// A task that has used up its numbers fails, which preemption must never bring about.
    pub fn has_attempt_numbers_to_spare(&self) -> bool {
        self.launched < ATTEMPTS_PER_RUN / 2
    }
}

/// What the job's settings say of these tasks.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub max_attempts: u32,
    pub tolerated_percent: u32,
    pub is_speculative: bool,
    /// What each attempt asks for.
    pub resources: Resources,
    /// How many attempts may run at once.
    pub running_limit: Option<u32>,
}

/// Sums over the attempts that have succeeded.
#[derive(Clone, Copy, Default)]
pub struct Successes {
    pub count: u32,
    pub time: Duration,
    pub input_bytes: u64,
}

#[derive(Default)]
pub struct Tasks {
    rules: Rules,
    all: Vec<Task>,
    /// One for each map. Other kinds have none.
    splits: Vec<Split>,
    waiting: Waiting,
    running: BTreeSet<AttemptIndex>,
    finished: u32,
    given_up: u32,
    /// Tasks that should get a speculative attempt, the most urgent last.
    stragglers: Vec<u32>,
    successes: Successes,
}

impl Tasks {
    pub fn new(count: u32, splits: Vec<Split>, rules: Rules) -> Self {
        Self {
            rules,
            all: (0..count).map(|_| Task::default()).collect(),
            splits,
            ..Self::default()
        }
    }

    pub fn all(&self) -> &[Task] {
        &self.all
    }

    pub fn get(&self, index: u32) -> &Task {
        &self.all[index as usize]
    }

    pub fn split(&self, index: u32) -> Option<&Split> {
        self.splits.get(index as usize)
    }

    pub fn input_bytes(&self, index: u32) -> u64 {
        self.split(index).map_or(0, |split| split.meta.length)
    }

    pub fn running(&self) -> &BTreeSet<AttemptIndex> {
        &self.running
    }

    pub fn finished(&self) -> u32 {
        self.finished
    }

    pub fn successes(&self) -> Successes {
        self.successes
    }

    pub fn are_finished(&self) -> bool {
        self.finished as usize == self.all.len()
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.count() > 0
    }

    pub fn waiting(&self) -> u32 {
        self.waiting.count()
    }

    /// Those that have their input on the node.
    pub fn waiting_on(&self, node: Place) -> impl Iterator<Item = u32> {
        let listed = self.waiting.listed_on(node);
        listed.filter(|&index| self.all[index as usize].state == TaskState::Waiting)
    }

    pub fn resources(&self) -> Resources {
        self.rules.resources
    }

    pub fn running_limit(&self) -> u32 {
        self.rules.running_limit.unwrap_or(u32::MAX)
    }

    pub fn set_running_limit(&mut self, limit: Option<u32>) {
        self.rules.running_limit = limit;
    }

    /// How many more attempts the limit allows now.
    pub fn below_limit(&self) -> u32 {
        self.running_limit()
            .saturating_sub(self.running.len() as u32)
    }

    pub fn want_slot(&self) -> bool {
        self.below_limit() > 0 && (self.has_waiting() || !self.stragglers.is_empty())
    }

    /// Tasks that have not started at all come before any speculation.
    pub fn may_speculate(&self) -> bool {
        self.rules.is_speculative && !self.has_waiting()
    }

    pub fn max_attempts(&self) -> u32 {
        self.rules.max_attempts
    }

    pub fn has_failed_too_often(&self, index: u32) -> bool {
        self.get(index).failed_on.len() as u32 >= self.rules.max_attempts
    }

    pub fn may_give_up_another(&self) -> bool {
        let tolerated = u64::from(self.rules.tolerated_percent) * self.all.len() as u64;
        u64::from(self.given_up + 1) * 100 <= tolerated
    }

    /// Has a map or a reducer wait for a slot.
    pub fn enqueue(&mut self, index: u32, has_tracker: impl Fn(Place) -> bool) {
        let task = &mut self.all[index as usize];
        task.state = TaskState::Waiting;
        if task.failed_on.is_empty() {
            let split = self.splits.get(index as usize);
            self.waiting.add(index, split, has_tracker);
        } else {
            self.waiting.add_retry(index);
        }
    }

    /// For a graph's workers.
    pub fn make_idle(&mut self, index: u32) {
        self.all[index as usize].state = TaskState::Idle;
    }

    /// For a graph's workers: has one wait near each of these places, and no other.
    pub fn wait_near(&mut self, places: Vec<Split>, has_tracker: impl Fn(Place) -> bool) {
        self.waiting.clear();
        let mut places = places.into_iter();
        for index in 0..self.all.len() {
            let task = &mut self.all[index];
            if task.state == TaskState::Running {
                continue;
            }
            task.state = TaskState::Idle;
            task.failed_on.clear();
            if task.has_attempt_numbers_left()
                && let Some(place) = places.next()
            {
                self.splits[index] = place;
                self.enqueue(index as u32, &has_tracker);
            }
        }
    }

    /// Has a setup, cleanup or driver task wait. There is only one, so it needs no list.
    pub fn await_tracker(&mut self) {
        self.all[0].state = TaskState::Waiting;
    }

    /// Has a cleanup task start over, whatever has become of it before.
    pub fn reset(&mut self) {
        self.finished = 0;
        self.all[0].failed_on.clear();
    }

    /// Chooses a task for a free slot: a retry, else a waiting task, else a straggler.
    pub fn pick(
        &mut self,
        offer: &Offer,
        attempts: &[Attempt],
        is_avoided: impl Fn(Place) -> bool,
    ) -> Option<(u32, Role)> {
        let suits = |index: u32, running_on: Option<Place>| {
            let task = &self.all[index as usize];
            let is_unwanted = |node| {
                Some(node) == running_on || is_avoided(node) || task.failed_on.contains(&node)
            };
            let split = self.splits.get(index as usize);
            offer.suits_further_attempt(split, task.wanted_since, is_unwanted)
        };
        let is_current = |index: u32| {
            let task = &self.all[index as usize];
            task.state == TaskState::Waiting && task.failed_on.is_empty()
        };
        if let Some(index) = self
            .waiting
            .take(&offer.slot(), is_current, |index| suits(index, None))
        {
            return Some((index, Role::Regular));
        }

        self.stragglers
            .retain(|&index| self.all[index as usize].running.len() == 1);
        if !offer.is_fast_enough {
            return None;
        }
        let position = self.stragglers.iter().rposition(|&index| {
            let slow_attempt = &attempts[self.all[index as usize].running[0]];
            suits(index, Some(slow_attempt.node))
        })?;
        Some((self.stragglers.remove(position), Role::Speculative))
    }

    /// Returns how many attempts the task has had before, in this run of the JobTracker.
    pub fn start_attempt(&mut self, index: u32, attempt: AttemptIndex) -> u32 {
        self.note_running(index, attempt);
        let task = &mut self.all[index as usize];
        task.launched += 1;
        task.launched - 1
    }

    pub fn note_running(&mut self, index: u32, attempt: AttemptIndex) {
        self.running.insert(attempt);
        let task = &mut self.all[index as usize];
        task.state = TaskState::Running;
        task.wanted_since = None;
        task.running.push(attempt);
    }

    pub fn end_attempt(&mut self, index: u32, attempt: AttemptIndex) {
        self.running.remove(&attempt);
        self.all[index as usize]
            .running
            .retain(|running| *running != attempt);
    }

    pub fn note_failure(&mut self, index: u32, node: Place) {
        self.all[index as usize].failed_on.push(node);
    }

    pub fn want_retry(&mut self, index: u32, now: Duration) {
        self.all[index as usize].wanted_since = Some(now);
    }

    pub fn note_success(&mut self, index: u32, took: Duration) {
        let input_bytes = self.input_bytes(index);
        self.successes.count += 1;
        self.successes.time += took;
        self.successes.input_bytes = self.successes.input_bytes.saturating_add(input_bytes);
    }

    pub fn finish(&mut self, index: u32, state: TaskState) {
        let task = &mut self.all[index as usize];
        task.state = state;
        task.has_finished_once = true;
        self.finished += 1;
        if state == TaskState::GivenUp {
            self.given_up += 1;
        }
    }

    /// A map has lost its output. The caller goes on as after a failed attempt.
    pub fn unfinish_one(&mut self) {
        self.finished -= 1;
    }

    /// Returns those that the task had.
    pub fn replace_counters(&mut self, index: u32, counters: TaskCounters) -> TaskCounters {
        std::mem::replace(&mut self.all[index as usize].counters, counters)
    }

    pub fn clear_stragglers(&mut self) {
        self.stragglers.clear();
    }

    pub fn add_straggler(&mut self, index: u32, now: Duration) {
        self.all[index as usize].wanted_since.get_or_insert(now);
        self.stragglers.push(index);
    }

    /// For the maps or the reducers of a job that is running.
    pub fn check_invariants(&self, attempts: &[Attempt]) {
        let mut waiting = Vec::new();
        let mut running = BTreeSet::new();
        for (index, task) in (0..).zip(&self.all) {
            assert_eq!(task.state == TaskState::Running, !task.running.is_empty());
            assert!(
                task.running.len() <= 2,
                "task {index} has two speculative attempts"
            );
            running.extend(task.running.iter().copied());
            match task.state {
                TaskState::Waiting => waiting.push(index),
                TaskState::Succeeded(winner) => {
                    assert_eq!(attempts[winner].id.index, index);
                    assert_eq!(attempts[winner].state(), AttemptState::Succeeded);
                }
                TaskState::Running | TaskState::GivenUp | TaskState::Idle => {}
            }
        }
        let finished = self.all.iter().filter(|task| task.is_finished());
        assert_eq!(self.finished as usize, finished.count());
        let given_up = self
            .all
            .iter()
            .filter(|task| task.state == TaskState::GivenUp);
        assert_eq!(self.given_up as usize, given_up.count());
        assert_eq!(self.running, running);
        self.waiting.check_invariants(&waiting);
    }
}
