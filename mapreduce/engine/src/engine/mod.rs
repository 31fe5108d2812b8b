//! The task engine: sorting, spilling, combining and merging within a memory budget.

mod batch;
mod fold_table;
mod groups;
mod map;
mod merge;
mod prefix;
mod reduce;
mod run;
mod sorter;
mod spills;

pub use batch::Batch;
pub use fold_table::{FoldTable, Front, NoFront};
pub use groups::{Group, for_each_group};
pub use map::{Records, run_map};
pub use merge::{Merge, scratch_file};
pub use reduce::{Shuffle, run_reduce};
pub use run::{Run, RunWriter};
pub use spills::{MapStore, RunCombiner, locate_partition};
