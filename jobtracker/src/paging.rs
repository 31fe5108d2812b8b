//! Listing a job's attempts a page at a time, whether from the core or from the store.

use prost::Message;
use sengi_proto::jobs::{Attempt, AttemptList, AttemptState, ListAttemptsRequest, StoredAttempt};

pub const ATTEMPT_PAGE: usize = 2000;
/// A page also ends once it has this many bytes, since one attempt may have thousands of counters.
const PAGE_SIZE: usize = 2 << 20;

/// Takes attempts with their sequence numbers, from the first that the request asks for.
pub fn page_of(
    mut rest: impl Iterator<Item = (u32, Attempt)>,
    request: &ListAttemptsRequest,
) -> AttemptList {
    let mut attempts = Vec::new();
    let mut size = 0;
    for (_, mut attempt) in rest.by_ref().take(ATTEMPT_PAGE) {
        if !request.with_counters() {
            attempt.counters.clear();
        }
        if !request.only_failed || attempt.state() == AttemptState::Failed {
            size += attempt.encoded_len();
            attempts.push(attempt);
        }
        if size >= PAGE_SIZE {
            break;
        }
    }
    AttemptList {
        attempts,
        next: rest.next().map(|(sequence, _)| sequence),
        log_token: None,
    }
}

/// Its sequence number, and the attempt with its counters, in whichever place the record has those.
pub fn unpack(mut stored: StoredAttempt) -> (u32, Attempt) {
    stored.attempt.counters.append(&mut stored.counters);
    (stored.sequence, stored.attempt)
}
