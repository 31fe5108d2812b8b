//! The client of a sengi cluster: its file system and its jobs. Every call blocks until it is done.
//!
//! ```no_run
//! use std::io::Write;
//! use sengi_client::{FileSystem, Settings};
//!
//! let fs = FileSystem::connect("127.0.0.1:8020", &Settings::default())?;
//! let mut file = fs.create("/tmp/greeting")?;
//! file.write_all(b"hello\n")?;
//! file.close()?;
//! assert_eq!(fs.read("/tmp/greeting")?, b"hello\n");
//! # Ok::<(), sengi_client::Error>(())
//! ```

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

pub use files::{Reader, Writer};
pub use filesystem::{CreateOptions, FileSystem};
pub use job_status::{Attempt, AttemptState, Counters, InputRange, JobState, JobStatus, Locality, Priority, TaskKind};
pub use jobs::{JobHandle, Jobs};
pub use sengi_base::{Error, ErrorKind, Result, Settings};
pub use status::{BlockLocation, FileStatus, Replica, Summary};

/// For sengi's own crates. Anything here may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::backend::Attributes;
    pub use crate::cluster::{Cluster, DEFAULT_PORT, FileChecksum, choose_cluster, host_and_port};
    pub use crate::copy::{Copier, pour};
    pub use crate::files::{check_room, file_id};
    pub use crate::filesystem::{Internals, mapped_local};
    pub use crate::glob::matches;
    pub use crate::job_status::gather_counters;
    pub use crate::jobs::{JobControl, has_shown_end, job_handle};
    pub use crate::jobtracker::JobTracker;
    pub use crate::path::{Location, base_name, by_inode, join, parent};
    pub use crate::unfinished::{guarding, interrupt_copies, interrupt_local_copies, unfinished_name};
}
