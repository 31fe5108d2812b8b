//! Keeping a deposed NameNode from having replicas deleted.
//!
//! An old and a new leader may each take another replica of a block for surplus, and between them
//! delete all. So orders carry their leader's term. A new leader trims nothing until a node has
//! reported to it, and before that report the node raises the fence on all of its streams: orders of
//! a lower term, which may be on their way, are dropped from then on.
//!
//! A stream that is opened later starts without a fence. A leader sends orders only after a majority
//! has confirmed it, which a deposed one can no longer get. So nothing has to be stored, and a
//! NameNode that is restored from a backup, with a low term, is obeyed.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Fence {
    /// For each NameNode's address, the lowest term whose orders count.
    least_terms: BTreeMap<String, u64>,
}

impl Fence {
    /// Before a stream is opened.
    pub fn open(&mut self, namenode: &str) {
        self.least_terms.insert(namenode.to_owned(), 0);
    }

    /// Before the full report to a leader.
    pub fn raise(&mut self, term: u64) {
        for least in self.least_terms.values_mut() {
            *least = term.max(*least);
        }
    }

    /// A standby has no term.
    pub fn admits(&self, namenode: &str, term: Option<u64>) -> bool {
        term.is_some_and(|term| {
            self.least_terms
                .get(namenode)
                .is_some_and(|&least| term >= least)
        })
    }
}
