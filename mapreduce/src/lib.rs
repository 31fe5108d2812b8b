//! MapReduce jobs for sengi: the [`Job`] trait, formats, and the engine that runs tasks.
//!
//! A job's program calls [`run`], or [`main`] if it has several jobs. Run by a user it submits them, to a cluster or
//! with `--local` to its own threads. Run by a TaskTracker it executes their tasks.
//!
//! ```
//! use sengi_mapreduce::*;
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct LineLengths;
//!
//! impl Job for LineLengths {
//!     const NAME: &'static str = "line-lengths";
//!     type Input = TextInput;
//!     type Key = usize;
//!     type Value = u64;
//!     type Output = TextOutput;
//!
//!     fn map(&mut self, line: Line, out: &mut impl Emit<usize, u64>) -> Result<()> {
//!         out.emit(&line.bytes.len(), &1)
//!     }
//!
//!     fn combiner(&self) -> impl Combiner<usize, u64> {
//!         Fold(|a, b| a + b)
//!     }
//!
//!     fn reduce(&mut self, length: &usize, counts: &mut Values<u64>, out: &mut TextOutput) -> Result<()> {
//!         out.write(length, &counts.sum::<u64>())
//!     }
//! }
//!
//! fn program() -> std::process::ExitCode {
//!     sengi_mapreduce::main(Registry::new().with::<LineLengths>(), |driver| {
//!         let (inputs, output) = driver.inputs_and_output()?;
//!         driver.run(Request::new(LineLengths, inputs, output)).map(drop)
//!     })
//! }
//!
//! let tested = test(LineLengths, ["ten letters", "one", "two"], &Settings::default())?;
//! assert_eq!(tested.text(), "3\t2\n11\t1\n");
//! # Ok::<(), Error>(())
//! ```

mod combiner;
mod driver;
mod engine;
mod formats;
mod job;
mod keeper;
mod key;
mod local;
mod partition;
mod request;
mod side_files;
mod stage;
mod staging;
mod streaming;
mod submit;
mod task;
mod value;
mod worker;

pub use combiner::{Combine, Combiner, Fold};
pub use driver::{Driver, main, run};
pub use formats::{
    Both, Cached, Either, FileSplit, FixedLengthInput, Input, KeyValueInput, Line, NLineInput, Output, Parse, Planner,
    RawOutput, Split, Text, TextInput, TextOutput, WholeFileInput,
};
pub use job::{Emit, Job};
pub use key::{Grouped, Key, KeyPart};
pub use local::{Tested, test};
pub use request::Request;
pub use sengi_client as client;
pub use sengi_client::{
    FileStatus, FileSystem, JobHandle, JobState, JobStatus, Priority, Reader, Replica, Settings, Writer,
};
pub use stage::Registry;
pub use task::{Counter, Task};
pub use value::{Value, Values};

/// Any error, so that `?` works on all of them in a job's code.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a job's code.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// For sengi's own crates. Anything here may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::driver::{Options, Style, describe_counters, drive, log_record, protocol_of_program, status_json};
    pub use crate::engine::{Merge, counters, locate_partition};
    pub use crate::formats::Codec;
    pub use crate::keeper::{KEEPER_ARGUMENT, Keeper, KeeperOptions, run_keeper};
    pub use crate::side_files::{SideFile, check_link, download, make_work_folder, unpack};
    pub use crate::staging::{MAP_LIMIT, SUCCESS, Staging, TEMPORARY};
    pub use crate::streaming::{KeyFields, Step, Streaming};
    pub use crate::worker::remove_output;
    pub use crate::worker::{SHUFFLE_OPENING, TASK_ARGUMENT, serve_tasks};
}
