//! What an attempt has read and written, from whichever counters say that for its kind of task.

use sengi_proto::jobs::{Counter, TaskKind};

use crate::counters::{self, Name};

#[derive(Clone, Copy, Default)]
pub struct Amounts {
    pub records_in: u64,
    pub records_out: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub spilled_records: u64,
}

impl Amounts {
    /// `input_length` is that of a map's split.
    pub fn of(kind: TaskKind, input_length: u64, counters: &[Counter]) -> Self {
        let value = |(group, name): Name| {
            let found = counters
                .iter()
                .find(|counter| counter.name == name && counter.group == group);
            found.map_or(0, |counter| counter.value.max(0) as u64)
        };
        let spilled_records = value(counters::SPILLED_RECORDS);
        let written = value(counters::BYTES_WRITTEN);
        if kind == TaskKind::Reduce {
            return Self {
                records_in: value(counters::REDUCE_INPUT_RECORDS),
                records_out: value(counters::REDUCE_OUTPUT_RECORDS),
                bytes_in: value(counters::REDUCE_SHUFFLE_BYTES),
                bytes_out: written,
                spilled_records,
            };
        }
        Self {
            records_in: value(counters::MAP_INPUT_RECORDS),
            records_out: value(counters::MAP_OUTPUT_RECORDS),
            bytes_in: input_length,
            bytes_out: written.saturating_add(value(counters::MAP_OUTPUT_MATERIALIZED_BYTES)),
            spilled_records,
        }
    }
}
