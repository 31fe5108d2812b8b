//! The client behind `sengi-client`, with what sengi's own crates need besides.
//!
//! Only what `sengi-client` exports again is a stable interface.

mod backend;
mod cluster;
mod copy;
mod files;
mod filesystem;
mod glob;
mod job_status;
mod jobs;
mod jobtracker;
mod local;
mod path;
mod status;
mod unfinished;

pub use backend::{Attributes, CreateOptions};
pub use cluster::pipeline;
pub use cluster::{Cluster, DEFAULT_PORT, FileChecksum, choose_cluster, host_and_port};
pub use copy::{Copier, pour};
pub use files::{Reader, Writer, check_room, file_id};
pub use filesystem::{FileSystem, Internals, mapped_local};
pub use glob::matches;
pub use job_status::{
    Attempt, AttemptState, Counters, InputRange, JobState, JobStatus, Locality, Priority, TaskKind,
    gather_counters,
};
pub use jobs::{JobControl, JobHandle, Jobs, has_shown_end, job_handle};
pub use jobtracker::JobTracker;
pub use path::{Location, base_name, by_inode, join, parent};
pub use sengi_base::{Error, ErrorKind, Result, Settings};
pub use status::{BlockLocation, FileStatus, Replica, Summary};
pub use unfinished::{guarding, interrupt_copies, interrupt_local_copies, unfinished_name};
