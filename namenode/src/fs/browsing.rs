//! One page of a folder, searched and sorted.
//!
//! A folder is kept only in the order of its names, so each request goes through all of it, in slices. It
//! keeps no more than the best page so far. The next page is named by the last entry of this one, and so
//! stays right when entries come and go.

use std::cmp::Reverse;

use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::browse_request::Order;
use sengi_proto::fs::{BrowseReply, BrowseRequest};

use super::paths::find_to_read;
use super::reads::entry_of;
use crate::leader::Leader;
use crate::permissions::{EXECUTE, READ, User};
use crate::slices::SLICE;
use crate::state::View;

const PAGE_ENTRIES: usize = 200;
/// In entries and blocks. Looking at one is far less work than changing it.
const BROWSING_SLICE: usize = 10 * SLICE;

#[derive(Clone, Copy)]
struct Candidate {
    value: u64,
    /// Rises with the name.
    position: u64,
    id: InodeId,
}

/// How far a request has come.
#[derive(Default)]
pub struct Browsing {
    last_name: String,
    total: u64,
    passed: u64,
    best: Vec<Candidate>,
}

pub fn browse(
    leader: &Leader,
    user: &User,
    request: &BrowseRequest,
    progress: &mut Browsing,
) -> Result<Option<BrowseReply>> {
    let access = leader.access(user);
    let folder = find_to_read(access, &request.path)?;
    if !folder.is_folder() {
        fail!(NotADirectory, "{}: Not a directory", request.path);
    }
    access.check(folder.id, READ | EXECUTE)?;
    let is_through = progress.advance(folder, request);
    progress.keep_best(request.is_descending);
    if !is_through {
        return Ok(None);
    }

    let state = leader.state();
    let mut entries = Vec::new();
    for candidate in &progress.best {
        // It may have been moved or deleted since its slice.
        if let Ok(view) = state.view(candidate.id)
            && folder
                .child(view.name())
                .is_some_and(|child| child.id == view.id)
        {
            entries.push(entry_of(state, view));
        }
    }
    Ok(Some(BrowseReply {
        entries,
        total: progress.total,
        passed: progress.passed,
    }))
}

impl Browsing {
    /// Returns whether that was the last slice.
    ///
    /// Inodes and blocks lie anywhere in memory. Each loop here does little, so that the processor
    /// can wait for many of them at once.
    fn advance(&mut self, folder: View, request: &BrowseRequest) -> bool {
        let start = std::mem::take(&mut self.last_name);
        let mut slice = Vec::new();
        let mut work = 0;
        for (name, view) in folder.entries_after(&start) {
            if let Some(view) = view {
                slice.push((name, view));
                work += view.inode.block_count();
            }
            work += 1;
            if work >= BROWSING_SLICE {
                self.last_name = name.to_owned();
                break;
            }
        }
        if !request.part_of_name.is_empty() {
            let wanted = request.part_of_name.to_ascii_lowercase();
            let mut lower_case = String::new();
            slice.retain(|(name, _)| {
                (*name).clone_into(&mut lower_case);
                lower_case.make_ascii_lowercase();
                lower_case.contains(&wanted)
            });
        }
        let order = request.order();
        let values = slice.iter().map(|(_, view)| match order {
            Order::Name => 0,
            Order::Size => view.length(),
            Order::Time => view.modified_ms(),
        });
        let values: Vec<u64> = values.collect();
        for (&(name, view), value) in slice.iter().zip(values) {
            self.consider(name, view.id, value, request);
        }
        work < BROWSING_SLICE
    }

    fn consider(&mut self, name: &str, id: InodeId, value: u64, request: &BrowseRequest) {
        self.total += 1;
        if let Some(after) = &request.after {
            let comparison = (value, name).cmp(&(after.value, after.name.as_str()));
            let is_passed = if request.is_descending {
                comparison.is_ge()
            } else {
                comparison.is_le()
            };
            if is_passed {
                self.passed += 1;
                return;
            }
        }
        self.best.push(Candidate {
            value,
            position: self.total,
            id,
        });
    }

    fn keep_best(&mut self, is_descending: bool) {
        if is_descending {
            keep_first(&mut self.best, |entry| {
                Reverse((entry.value, entry.position))
            });
        } else {
            keep_first(&mut self.best, |entry| (entry.value, entry.position));
        }
    }
}

fn keep_first<K: Ord>(candidates: &mut Vec<Candidate>, rank: impl Fn(&Candidate) -> K) {
    if candidates.len() > PAGE_ENTRIES {
        candidates.select_nth_unstable_by_key(PAGE_ENTRIES, &rank);
        candidates.truncate(PAGE_ENTRIES);
    }
    candidates.sort_unstable_by_key(rank);
}
