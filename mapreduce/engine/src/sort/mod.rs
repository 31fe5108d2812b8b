//! Sorting, spilling, combining and merging within a memory budget. [`map_task`](crate::map_task)
//! tells how the parts work together.
//!
//! Keys and values are plain bytes here, and keys sort as their bytes do. So apart from the fold
//! table and [`Values`], this code is compiled once for all jobs.

mod batch;
mod buffer;
mod fold_table;
mod groups;
mod map_output;
mod merge;
mod prefetch;
mod prefix;
mod radix;
mod run;
mod spills;

pub use batch::Batch;
pub use buffer::SortBuffer;
pub use fold_table::{FoldTable, Front, NoFront};
pub use groups::{Group, Values, for_each_group};
pub use map_output::{MapStore, locate_partition};
pub use merge::{Merge, narrow, scratch_file};
pub use run::{Run, RunWriter};
pub use spills::{RunCombiner, Spills};
