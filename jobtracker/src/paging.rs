//! Listing a job's attempts a page at a time, whether from the core or from the store.

use sengi_proto::jobs::{Attempt, AttemptList, AttemptState, ListAttemptsRequest};

pub const ATTEMPT_PAGE: usize = 2000;

/// Takes attempts with their sequence numbers, from the first that the request asks for.
pub fn page_of(
    mut rest: impl Iterator<Item = (u32, Attempt)>,
    request: &ListAttemptsRequest,
) -> AttemptList {
    let mut attempts = Vec::new();
    for (_, attempt) in rest.by_ref().take(ATTEMPT_PAGE) {
        if !request.only_failed || attempt.state() == AttemptState::Failed {
            attempts.push(attempt);
        }
    }
    AttemptList {
        log_token: None,
        attempts,
        next: rest.next().map(|(sequence, _)| sequence),
    }
}
