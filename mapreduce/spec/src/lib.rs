//! What a job's client, the JobTracker and the TaskTrackers have to agree on, without the engine
//! that runs tasks.
//!
//! Nothing here is a stable interface, apart from the stored formats.

pub mod amounts;
pub mod counters;
pub mod graph;
pub mod place;
mod protocol;
mod staging;
pub mod waiting;

pub use protocol::{
    CHANNEL_OPENING, HEAVY_KEY_LENGTH, HEAVY_KEYS, PREDECESSOR_LIMIT, SHUFFLE_OPENING,
    TASK_ARGUMENT, UNFINISHED_COUNTERS, WORKER_SOCKET,
};
pub use staging::{
    MAP_LIMIT, SPEC_LIMIT, SUCCESS, Staging, TEMPORARY, check_link, hidden_output, remove_output,
};
