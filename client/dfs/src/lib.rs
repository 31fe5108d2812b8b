//! The client behind `sengi-client`, with what sengi's own crates need besides.
//!
//! Only what `sengi-client` exports again is a stable interface.

mod acls;
mod asynchronous;
mod backend;
mod checksum;
mod cluster;
mod copy;
mod files;
mod filesystem;
mod glob;
mod graph_status;
mod hadoop;
mod job_status;
mod jobs;
mod jobtracker;
mod local;
mod path;
mod quotas;
mod snapshots;
mod status;
mod unfinished;
pub mod xattrs;

pub use asynchronous::{AsyncFileSystem, AsyncReader, AsyncWriter};
pub use backend::{Attributes, CreateOptions, Listing, with_unmasked_mode};
pub use checksum::{FileChecksum, FileDigest};
pub use cluster::address::{
    DEFAULT_PORT, MASTERS_VARIABLE, NAME_SERVICE, choose_cluster, host_and_port, named_cluster,
    namenodes,
};
pub use cluster::pipeline;
pub use cluster::{Cluster, default_user};
pub use copy::{Copier, Preserve, pour};
pub use files::{Reader, Writer, check_room, file_id};
pub use filesystem::{
    FileSystem, Internals, Look, Observer, check_plain_is_allowed, connect_to_any, mapped_local,
};
pub use glob::matches;
pub use graph_status::{GraphEdge, GraphFunction, GraphStatus};
pub use hadoop::Hdfs;
pub use job_status::{
    Attempt, AttemptState, Counters, InputRange, JobKind, JobState, JobStatus, Locality, Priority,
    TaskCounts, TaskKind, gather_counters, job_status,
};
pub use jobs::{
    JobControl, JobHandle, Jobs, attempts_in_outline, has_shown_end, job_handle, tracker_for_logs,
};
pub use jobtracker::JobTracker;
pub use path::{Location, TRASH, base_name, by_inode, is_within, join, of_entry, parent};
pub use quotas::QuotaUsage;
pub use sengi_base::{Error, ErrorKind, Result, Settings};
pub use snapshots::{Difference, is_in_snapshot};
pub use status::{BlockLocation, FileStatus, Replica, Summary};
pub use unfinished::{
    guarding, hidden_name, interrupt_copies, interrupt_local_copies, private_folder,
    unfinished_name,
};
