//! The client of a sengi cluster: its file system and its jobs. Every call blocks until it is done,
//! but for those of [`AsyncFileSystem`].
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

pub use sengi_base::{Error, ErrorKind, Result, Settings};
pub use sengi_dfs::{AsyncFileSystem, AsyncReader, AsyncWriter};
pub use sengi_dfs::{
    Attempt, AttemptState, Counters, InputRange, JobState, JobStatus, Locality, Priority,
    TaskCounts, TaskKind,
};
pub use sengi_dfs::{BlockLocation, Difference, FileStatus, QuotaUsage, Replica, Summary};
pub use sengi_dfs::{CreateOptions, FileSystem};
pub use sengi_dfs::{GraphEdge, GraphFunction, GraphStatus, JobKind};
pub use sengi_dfs::{JobHandle, Jobs};
pub use sengi_dfs::{Reader, Writer};
