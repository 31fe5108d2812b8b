//! The task engine: sorting, spilling, combining and merging within a memory budget.

mod batch;
mod fold_table;
mod groups;
mod merge;
mod prefix;
mod run;
mod sorter;
mod spills;

pub use batch::Batch;
pub use fold_table::{FoldTable, Front, NoFront};
pub use groups::{Group, Values, for_each_group};
pub use merge::{Merge, narrow, scratch_file};
pub use run::{Run, RunWriter};
pub use sorter::Sorter;
pub use spills::{MapStore, RunCombiner, Spills, locate_partition};
