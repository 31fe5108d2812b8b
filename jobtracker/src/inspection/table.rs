//! A job's attempts, with only what they are sorted and judged by.

use std::cmp::Reverse;

use foldhash::HashMap;
use sengi_proto::AttemptId;
use sengi_proto::jobs::find_attempts_request::Order;
use sengi_proto::jobs::{Attempt, AttemptState, FindAttemptsRequest, Locality};
use sengi_spec::amounts::Amounts;

#[derive(Clone, Copy)]
pub struct Row {
    pub id: AttemptId,
    pub sequence: u32,
    /// A position in [`Table::nodes`].
    pub node: u32,
    pub state: AttemptState,
    pub locality: Option<Locality>,
    pub has_blocks: bool,
    pub is_speculative: bool,
    pub start_ms: u64,
    pub finish_ms: Option<u64>,
    pub amounts: Amounts,
}

impl Row {
    pub fn of(sequence: u32, attempt: &Attempt, node: u32) -> Self {
        Self {
            id: attempt.id,
            sequence,
            node,
            state: attempt.state(),
            locality: attempt.locality.map(|_| attempt.locality()),
            has_blocks: attempt.has_blocks(),
            is_speculative: attempt.speculative,
            start_ms: attempt.start_ms,
            finish_ms: attempt.finish_ms,
            amounts: Amounts::of(attempt.id.kind(), attempt.input_length(), &attempt.counters),
        }
    }

    pub fn duration_ms(&self, now_ms: u64) -> u64 {
        self.finish_ms
            .unwrap_or(now_ms)
            .saturating_sub(self.start_ms)
    }

    fn value(&self, order: Order, now_ms: u64) -> u64 {
        match order {
            Order::Start => self.sequence.into(),
            Order::Time => self.duration_ms(now_ms),
            Order::RecordsIn => self.amounts.records_in,
            Order::RecordsOut => self.amounts.records_out,
            Order::BytesIn => self.amounts.bytes_in,
            Order::BytesOut => self.amounts.bytes_out,
        }
    }
}

#[derive(Default)]
pub struct Table {
    pub nodes: Vec<String>,
    positions: HashMap<String, u32>,
    /// In the order in which they started.
    pub rows: Vec<Row>,
}

impl Table {
    /// The node's position in [`Self::nodes`], to which it is added if it is new.
    pub fn number_node(&mut self, name: &str) -> u32 {
        if let Some(&position) = self.positions.get(name) {
            return position;
        }
        let position = self.nodes.len() as u32;
        self.nodes.push(name.to_owned());
        self.positions.insert(name.to_owned(), position);
        position
    }

    pub fn node_of(&self, row: &Row) -> &str {
        &self.nodes[row.node as usize]
    }

    /// All that fit the request, in its order. Equal ones stay in the order in which they started.
    pub fn find(&self, request: &FindAttemptsRequest, now_ms: u64) -> Vec<&Row> {
        let mut fitting = Vec::new();
        for row in &self.rows {
            let fits = request.id.is_none_or(|id| id == row.id)
                && (request.kind.is_none() || request.kind() == row.id.kind())
                && (request.state.is_none() || request.state() == row.state)
                && request
                    .node
                    .as_ref()
                    .is_none_or(|node| node == self.node_of(row));
            if fits {
                fitting.push((row.value(request.order(), now_ms), row));
            }
        }
        if request.is_descending {
            fitting.sort_by_key(|&(value, _)| Reverse(value));
        } else {
            fitting.sort_by_key(|&(value, _)| value);
        }
        fitting.into_iter().map(|(_, row)| row).collect()
    }

    /// The attempts that a timeline with so many bars should show, in the order in which they started.
    pub fn bars(&self, count: usize, now_ms: u64) -> Vec<Attempt> {
        let mut shown: Vec<&Row> = self.rows.iter().collect();
        if shown.len() > count {
            shown.select_nth_unstable_by_key(count, |row| {
                let went_well = row.state == AttemptState::Succeeded && !row.is_speculative;
                (went_well, Reverse(row.duration_ms(now_ms)))
            });
            shown.truncate(count);
        }
        shown.sort_by_key(|row| row.sequence);
        shown.into_iter().map(|row| self.outline(row)).collect()
    }

    fn outline(&self, row: &Row) -> Attempt {
        Attempt {
            id: row.id,
            node: self.node_of(row).to_owned(),
            state: row.state.into(),
            locality: row.locality.map(Into::into),
            has_blocks: Some(row.has_blocks),
            speculative: row.is_speculative,
            start_ms: row.start_ms,
            finish_ms: row.finish_ms,
            ..Attempt::default()
        }
    }
}
