//! Group commit: a leader's steps gather in rounds, and each round takes one exchange with a majority.
//!
//! A round with edits becomes an entry of the log. One without only confirms that no other leader has
//! been elected. Either way, a step's answer may leave once a round has finished that began after the
//! step: all that the step made or saw is then committed, and nothing newer was hidden from it. One
//! round is under way at a time, so a failed one leaves no hole.

use std::collections::VecDeque;

use sengi_base::stored;
use sengi_proto::log::Batch;

use crate::state::Edit;

/// A batch of this many bytes takes no further step's edits.
const BATCH_SIZE: usize = 1 << 20;

/// Counts a leader's rounds from 1. Round 0 has finished from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(u64);

#[derive(Default)]
pub struct Rounds {
    last_begun: Round,
    waiting: VecDeque<Batch>,
    last_with_edits: Round,
    /// How many steps have asked for a round since the last began, and how many had asked for that.
    callers: usize,
    last_callers: usize,
}

impl Rounds {
    /// Takes the edits of one step, the last of which has this number.
    pub fn add(&mut self, edits: impl ExactSizeIterator<Item = Edit>, last_edit: u64) {
        let count = edits.len() as u64;
        if count == 0 {
            return;
        }
        if self
            .waiting
            .back()
            .is_none_or(|batch| batch.edits.len() >= BATCH_SIZE)
        {
            self.waiting.push_back(Batch::default());
        }
        let batch = self.waiting.back_mut().expect("a round is waiting");
        batch.count += count;
        batch.first_edit = last_edit + 1 - batch.count;
        for edit in edits {
            stored::encode_into(&mut batch.edits, &edit);
        }
        self.last_with_edits = self.last_waiting();
    }

    fn last_waiting(&self) -> Round {
        Round(self.last_begun.0 + self.waiting.len() as u64)
    }

    /// A round that has not begun, and that follows all edits so far.
    pub fn request(&mut self) -> Round {
        self.callers += 1;
        if self.waiting.is_empty() {
            self.waiting.push_back(Batch::default());
        }
        self.last_waiting()
    }

    pub fn callers(&self) -> usize {
        self.callers
    }

    /// For when a round has just finished. Those that it has answered tend to call again at once, but
    /// a few may not.
    pub fn expected_callers(&self) -> usize {
        (self.callers + self.last_callers) * 3 / 4
    }

    pub fn last_with_edits(&self) -> Round {
        self.last_with_edits
    }

    pub fn is_any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn begin(&mut self) -> Option<(Round, Batch)> {
        let batch = self.waiting.pop_front()?;
        self.last_begun.0 += 1;
        self.last_callers = std::mem::take(&mut self.callers);
        Some((self.last_begun, batch))
    }
}
