//! A job's counters. Each task counts once: a new result takes the place of the one before.

use sengi_proto::AttemptId;
use sengi_proto::jobs::{AttemptState, Counter, Locality};
use sengi_spec::counters::{JOB, NODE_LOCAL_MAPS, OTHER_MAPS, RACK_LOCAL_MAPS};

use super::Map;
use super::job::{Job, Record, Slot};

/// The most counters that a job may have. Later names count into one, which says so.
const COUNTER_LIMIT: usize = 50_000;

/// Values by their place in the job's totals.
pub type TaskCounters = Box<[(u32, i64)]>;

#[derive(Clone, Copy, Default)]
struct Tally {
    ended: i64,
    failed: i64,
    killed: i64,
    time_ms: i64,
}

#[derive(Default)]
pub struct Totals {
    places: Map<(String, String), u32>,
    counters: Vec<Counter>,
    tallies: [Tally; 2],
    pub failed_attempts: u32,
}

impl Totals {
    fn place(&mut self, group: String, name: String) -> u32 {
        let mut key = (group, name);
        if self.counters.len() >= COUNTER_LIMIT && !self.places.contains_key(&key) {
            key = (
                "sengi".to_owned(),
                format!("Counters past the first {COUNTER_LIMIT}"),
            );
        }
        *self.places.entry(key).or_insert_with_key(|(group, name)| {
            self.counters.push(Counter {
                group: group.clone(),
                name: name.clone(),
                value: 0,
            });
            self.counters.len() as u32 - 1
        })
    }

    fn add(&mut self, values: &TaskCounters, sign: i64) {
        for &(place, value) in values {
            let total = &mut self.counters[place as usize].value;
            *total = total.wrapping_add(value.wrapping_mul(sign));
        }
    }

    pub fn spell_out(&self, values: &TaskCounters) -> Vec<Counter> {
        values
            .iter()
            .map(|&(place, value)| Counter {
                value,
                ..self.counters[place as usize].clone()
            })
            .collect()
    }

    pub fn count_attempt(&mut self, ended: &Record) {
        if let Some(slot) = Slot::of(ended.id.kind()) {
            let tally = &mut self.tallies[slot as usize];
            tally.ended += 1;
            tally.time_ms += ended.finish_ms.unwrap_or(0).saturating_sub(ended.start_ms) as i64;
        }
        self.count_setback(ended);
    }

    pub fn count_setback(&mut self, record: &Record) {
        self.failed_attempts += u32::from(record.state == AttemptState::Failed);
        if let Some(slot) = Slot::of(record.id.kind()) {
            self.tallies[slot as usize].failed += i64::from(record.state == AttemptState::Failed);
            self.tallies[slot as usize].killed += i64::from(record.state == AttemptState::Killed);
        }
    }
}

impl Job {
    pub fn replace_counters(
        &mut self,
        attempt: AttemptId,
        counters: Vec<Counter>,
        locality: Option<Locality>,
    ) {
        let located = locality
            .map(|locality| [NODE_LOCAL_MAPS, RACK_LOCAL_MAPS, OTHER_MAPS][locality as usize]);
        let located = located.map(|(group, name)| Counter {
            group: group.to_owned(),
            name: name.to_owned(),
            value: 1,
        });
        let new = counters
            .into_iter()
            .chain(located)
            .map(|it| (self.totals.place(it.group, it.name), it.value))
            .collect();
        self.totals.add(&new, 1);
        let old = std::mem::replace(&mut self.task_mut(attempt).counters, new);
        self.totals.add(&old, -1);
    }

    pub fn counters(&self) -> Vec<Counter> {
        let mut counters = self.totals.counters.clone();
        for (slot, noun) in [(Slot::Map, "map"), (Slot::Reduce, "reduce")] {
            let Tally {
                ended,
                failed,
                killed,
                time_ms,
            } = self.totals.tallies[slot as usize];
            let own = [
                (
                    format!("Launched {noun} tasks"),
                    ended + self.tasks(slot.kind()).running.len() as i64,
                ),
                (format!("Failed {noun} tasks"), failed),
                (format!("Killed {noun} tasks"), killed),
                (
                    format!("Total time spent by all {noun} tasks (ms)"),
                    time_ms,
                ),
            ];
            counters.extend(
                own.into_iter()
                    .filter(|it| it.1 > 0)
                    .map(|(name, value)| Counter {
                        group: JOB.to_owned(),
                        name,
                        value,
                    }),
            );
        }
        counters
    }
}
