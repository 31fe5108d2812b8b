//! Large work in small steps.
//!
//! Every caller waits while the leader takes a step, so no step may grow with the namespace. A
//! request that covers a subtree or all blocks is served in slices: its function takes a value that
//! says how far it has come, and returns `None` until it has an answer.

/// How many inodes or blocks one step deals with. It takes a few milliseconds.
pub const SLICE: usize = 1000;

/// The same for inodes that are being copied for a snapshot, or swept from one. Each is in several indexes.
pub const SNAPSHOT_SLICE: usize = SLICE / 4;

/// Runs all the slices of a request, one straight after another.
pub fn to_the_end<Progress: Default, T>(mut slice: impl FnMut(&mut Progress) -> Option<T>) -> T {
    let mut progress = Progress::default();
    loop {
        if let Some(answer) = slice(&mut progress) {
            return answer;
        }
    }
}
