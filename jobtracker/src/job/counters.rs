//! A job's counters. Each task counts once: a new result takes the place of the one before.

use std::sync::Arc;

use foldhash::HashMap;
use sengi_proto::jobs::{AttemptState, Counter, Locality};
use sengi_spec::counters::{
    FAILED_MAPS, FAILED_REDUCES, KILLED_MAPS, KILLED_REDUCES, LAUNCHED_MAPS, LAUNCHED_REDUCES,
    MAP_TIME, NODE_LOCAL_MAPS, OTHER_MAPS, RACK_LOCAL_MAPS, REDUCE_TIME,
};

use super::attempt::Attempt;
use crate::slot::Slot;

/// The most counters that a job may have. Later names count into one, which says so.
const COUNTER_LIMIT: usize = 50_000;

/// Values by their position in the job's totals.
pub type TaskCounters = Arc<[(u32, i64)]>;

/// Of the attempts of one kind.
#[derive(Clone, Copy, Default)]
struct Tally {
    ended: i64,
    failed: i64,
    killed: i64,
    time_ms: i64,
}

#[derive(Default)]
pub struct Counters {
    /// By group and name.
    positions: HashMap<(String, String), u32>,
    totals: Vec<Counter>,
    /// For each total, whether a task that has succeeded has it. The others are only names.
    is_counted: Vec<bool>,
    tallies: [Tally; 2],
    failed_attempts: u32,
}

impl Counters {
    fn position(&mut self, group: String, name: String) -> u32 {
        let mut key = (group, name);
        if self.totals.len() >= COUNTER_LIMIT && !self.positions.contains_key(&key) {
            let overflow = format!("Counters past the first {COUNTER_LIMIT}");
            key = ("sengi".to_owned(), overflow);
        }
        *self
            .positions
            .entry(key)
            .or_insert_with_key(|(group, name)| {
                self.totals.push(Counter {
                    group: group.clone(),
                    name: name.clone(),
                    value: 0,
                });
                self.is_counted.push(false);
                self.totals.len() as u32 - 1
            })
    }

    /// For an attempt whose counters are not part of the totals.
    pub fn without_names(&mut self, counters: impl IntoIterator<Item = Counter>) -> TaskCounters {
        let counters = counters.into_iter();
        counters
            .map(|counter| (self.position(counter.group, counter.name), counter.value))
            .collect()
    }

    /// Adds a task's counters to the totals, with one more for where a map ran.
    pub fn add(&mut self, counters: Vec<Counter>, locality: Option<Locality>) -> TaskCounters {
        let values = self.without_names(counters.into_iter().chain(locality.map(locality_counter)));
        for &(position, value) in values.iter() {
            self.is_counted[position as usize] = true;
            let total = &mut self.totals[position as usize].value;
            *total = total.wrapping_add(value);
        }
        values
    }

    pub fn subtract(&mut self, values: &TaskCounters) {
        for &(position, value) in values.iter() {
            let total = &mut self.totals[position as usize].value;
            *total = total.wrapping_sub(value);
        }
    }

    pub fn with_names(&self, values: &TaskCounters) -> Vec<Counter> {
        let name = |&(position, value): &(u32, i64)| Counter {
            value,
            ..self.totals[position as usize].clone()
        };
        values.iter().map(name).collect()
    }

    pub fn count_ended(&mut self, attempt: &Attempt) {
        if let Some(slot) = Slot::of(attempt.id.kind()) {
            let tally = &mut self.tallies[slot as usize];
            tally.ended += 1;
            tally.time_ms += attempt.duration_ms() as i64;
        }
        self.count_failed_or_killed(attempt);
    }

    pub fn count_failed_or_killed(&mut self, attempt: &Attempt) {
        if attempt.state() == AttemptState::Failed {
            self.failed_attempts += 1;
        }
        if let Some(slot) = Slot::of(attempt.id.kind()) {
            let tally = &mut self.tallies[slot as usize];
            match attempt.state() {
                AttemptState::Failed => tally.failed += 1,
                AttemptState::Killed => tally.killed += 1,
                AttemptState::Running | AttemptState::Succeeded => {}
            }
        }
    }

    pub fn failed_attempts(&self) -> u32 {
        self.failed_attempts
    }

    /// The tasks' counters, and then the JobTracker's own.
    pub fn list(&self, running_attempts: impl Fn(Slot) -> usize) -> Vec<Counter> {
        let mut counters = Vec::new();
        for (total, &is_counted) in self.totals.iter().zip(&self.is_counted) {
            if is_counted {
                counters.push(total.clone());
            }
        }
        let maps = [LAUNCHED_MAPS, FAILED_MAPS, KILLED_MAPS, MAP_TIME];
        let reduces = [
            LAUNCHED_REDUCES,
            FAILED_REDUCES,
            KILLED_REDUCES,
            REDUCE_TIME,
        ];
        for (slot, names) in [(Slot::Map, maps), (Slot::Reduce, reduces)] {
            let tally = self.tallies[slot as usize];
            let launched = tally.ended + running_attempts(slot) as i64;
            let values = [launched, tally.failed, tally.killed, tally.time_ms];
            for ((group, name), value) in names.into_iter().zip(values) {
                if value > 0 {
                    counters.push(Counter {
                        group: group.to_owned(),
                        name: name.to_owned(),
                        value,
                    });
                }
            }
        }
        counters
    }

    pub fn check_invariants<'a>(&self, of_tasks: impl Iterator<Item = &'a TaskCounters>) {
        let mut sums = vec![0_i64; self.totals.len()];
        for &(position, value) in of_tasks.flat_map(|values| values.iter()) {
            let sum = &mut sums[position as usize];
            *sum = sum.wrapping_add(value);
        }
        for (total, sum) in self.totals.iter().zip(sums) {
            assert_eq!(
                total.value, sum,
                "{} is not the sum of its tasks",
                total.name
            );
        }
    }
}

fn locality_counter(locality: Locality) -> Counter {
    let (group, name) = match locality {
        Locality::Node => NODE_LOCAL_MAPS,
        Locality::Rack => RACK_LOCAL_MAPS,
        Locality::Off => OTHER_MAPS,
    };
    Counter {
        group: group.to_owned(),
        name: name.to_owned(),
        value: 1,
    }
}
