//! How jobs read their input and write their output.

mod binary;
mod blocks;
mod both;
mod cached;
mod codec;
mod delimited;
mod files;
mod fixed;
mod lines;
mod output;
mod packing;
mod planner;
mod text;
mod whole;
mod words;

use std::fmt::Debug;

pub(crate) use blocks::{BlockCodec, BlockReader, BlockWriter};
pub use both::{Both, Either};
pub use cached::{Cached, Parse};
pub(crate) use cached::{forget_loop, is_any_kept};
pub use codec::Codec;
pub use files::FileSplit;
pub use fixed::FixedLengthInput;
pub(crate) use fixed::{read_fixed, split_fixed};
pub use lines::Line;
pub(crate) use output::output_codec;
pub use output::{RawOutput, Text, TextOutput};
pub(crate) use packing::{Pack, alone, pack};
pub use planner::Planner;
pub(crate) use planner::describe_tree;
use sengi_dfs::Replica;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use text::LineRange;
pub use text::{KeyValueInput, NLineInput, TextInput};
pub use whole::WholeFileInput;

use crate::{Result, Task};

/// Cuts input into splits when a job is submitted, and reads one split in each map. A format has no value of its
/// own: what it must know at run time comes from the job's settings, or travels in its splits.
///
/// ```
/// # use sengi_mapreduce::*;
/// /// The numbers from 0 to 999, in four maps.
/// struct Numbers;
///
/// impl Input for Numbers {
///     type Split = std::ops::Range<u64>;
///     type Record<'a> = u64;
///
///     fn splits(_: &Planner) -> Result<Vec<Split<Self::Split>>> {
///         Ok((0..4).map(|map| Split::new(map * 250..(map + 1) * 250, 250)).collect())
///     }
///
///     fn read(mut split: Self::Split, _: &Task, each: impl FnMut(u64) -> Result<()>) -> Result<()> {
///         split.try_for_each(each)
///     }
/// }
/// ```
pub trait Input: 'static {
    /// What a map needs to know to read its part. Only that map is told.
    type Split: Serialize + DeserializeOwned + Debug;
    /// What the map function is given.
    type Record<'a>;

    /// One split for each map.
    fn splits(planner: &Planner) -> Result<Vec<Split<Self::Split>>>;

    /// Calls `each` with every record of a split. [`Task::begin_input`] and [`Task::reach`] show how far it is.
    fn read(
        split: Self::Split,
        task: &Task,
        each: impl FnMut(Self::Record<'_>) -> Result<()>,
    ) -> Result<()>;

    /// The file that a split reads, if it is one. A map of many small files then looks them up together.
    fn file_of(_split: &Self::Split) -> Option<&str> {
        None
    }
}

/// What a task writes its output to. It makes its files with [`Task::create_output`], or wraps another output.
///
/// ```
/// # use sengi_mapreduce::*;
/// struct Csv(TextOutput);
///
/// impl Output for Csv {
///     fn open(task: &Task) -> Result<Self> {
///         let mut lines = TextOutput::open(task)?;
///         lines.write_line("name,total")?;
///         Ok(Self(lines))
///     }
///
///     fn close(self) -> Result<()> {
///         self.0.close()
///     }
/// }
/// ```
pub trait Output: Sized + 'static {
    /// Runs before the task's first key.
    fn open(task: &Task) -> Result<Self>;

    /// Runs after its last.
    fn close(self) -> Result<()>;
}

/// One map's share of the input, with what the scheduler needs to know of it.
pub struct Split<S> {
    pub(crate) raw: S,
    pub(crate) length: u64,
    /// Nodes, each with its rack.
    pub(crate) places: Vec<(String, String)>,
}

impl<S> Split<S> {
    /// A split of about `length` bytes that may run anywhere. Longer splits start first.
    pub fn new(raw: S, length: u64) -> Self {
        Self {
            raw,
            length,
            places: Vec::new(),
        }
    }

    /// Asks for the map to run where these replicas are.
    pub fn near(self, replicas: &[Replica]) -> Self {
        Self {
            places: replicas
                .iter()
                .map(|it| (it.node.clone(), it.rack.clone()))
                .collect(),
            ..self
        }
    }

    /// The same share of the input, described to its map in another way.
    pub fn map<T>(self, convert: impl FnOnce(S) -> T) -> Split<T> {
        Split {
            raw: convert(self.raw),
            length: self.length,
            places: self.places,
        }
    }
}
