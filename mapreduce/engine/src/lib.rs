//! The job API and the task engine behind `sengi-mapreduce`, with what sengi's own crates need
//! besides.
//!
//! One program is both a job's driver and its tasks (`program`). A job goes this way:
//!
//! 1. `driver` takes a `request`. `submit` has its input format cut the splits, and stages it.
//! 2. On each node a `worker` takes attempts from its TaskTracker, and finds the job's code by
//!    name (`stage`). Without a cluster, `local` runs the same tasks on threads.
//! 3. `map_task` collects, sorts, spills and merges, with the parts in `sort`.
//! 4. `worker/shuffle` copies the maps' outputs, and `reduce_task` merges and reduces them.
//! 5. `commit` publishes the files of the attempts that count.
//!
//! `collection` is a layer on top, which plans such jobs from a program's closures. `graph` runs
//! tasks that spawn tasks, on the maps of one job. `detached` runs a whole driver as a task, and
//! `java` has Hadoop's own classes run a job's tasks.
//!
//! Only what `sengi-mapreduce` exports again is a stable interface.

mod collection;
mod combiner;
mod commit;
mod detached;
mod driver;
mod emit;
mod formats;
pub mod graph;
mod heavy_keys;
pub mod java;
mod job;
mod keeper;
mod key;
mod local;
mod map_task;
mod partition;
mod program;
mod reads;
mod reduce_task;
mod request;
mod side_files;
mod sort;
mod stage;
mod streaming;
mod submit;
mod task;
mod testing;
mod value;
mod worker;

pub use collection::{Collection, Destination, Group, Groups, Record};
pub use combiner::{Combine, Combiner, Fold};
pub use detached::{copy_driver_output, detach};
pub use driver::{
    Driver, Options, Style, describe_counters, describe_graph, log_record, status_json,
    wait_as_run_does,
};
pub use emit::Emit;
pub use formats::Codec;
pub use formats::binary::{AVRO, PARQUET, SEQUENCE_FILE, format_of};
pub use formats::sequence::{SequenceFileInput, SequenceFileOutput, Writable, print_pairs};
#[cfg(feature = "avro")]
pub use formats::tables::AvroInput;
#[cfg(feature = "csv")]
pub use formats::tables::{CsvInput, CsvOutput};
pub use formats::tables::{JsonInput, JsonOutput, print_table};
#[cfg(feature = "parquet")]
pub use formats::tables::{ParquetInput, ParquetOutput};
pub use formats::{
    Both, Cached, ChunkInput, Either, FileSplit, FixedLengthInput, Input, KeyValueInput, Line,
    NLineInput, Output, Parse, Planner, RawOutput, Split, Text, TextInput, TextOutput,
    WholeFileInput,
};
pub use job::Job;
pub use keeper::{KEEPER_ARGUMENT, Keeper, KeeperOptions, run_keeper};
pub use key::{Grouped, Key, KeyPart};
pub use program::{
    drive, has_own_options, main, pipeline, pipeline_with, protocol_of_program, run,
};
pub use request::Request;
pub use sengi_dfs::{
    FileStatus, FileSystem, JobHandle, JobState, JobStatus, Priority, Reader, Replica, Settings,
    Writer,
};
pub use side_files::{SideFile, download, make_work_folder, unpack};
pub use sort::{Merge, Values, locate_partition};
pub use stage::Registry;
pub use streaming::{KeyFields, Step, Streaming};
pub use task::{Counter, Task};
pub use testing::{Tested, test};
pub use value::Value;
pub use worker::serve_tasks;

/// Any error, so that `?` works on all of them in a job's code.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a job's code.
pub type Result<T, E = Error> = std::result::Result<T, E>;
