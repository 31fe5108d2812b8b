//! What an input format is.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Planner, Split};
use crate::{Result, Task};

/// Cuts input into splits when a job is submitted, and reads one split in each map. A format has no
/// value of its own: what it must know at run time comes from the job's settings, or travels in its
/// splits.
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

    /// Calls `each` with every record of a split. [`Task::begin_input`] and [`Task::reach`] show
    /// how far it is.
    fn read(
        split: Self::Split,
        task: &Task,
        each: impl FnMut(Self::Record<'_>) -> Result<()>,
    ) -> Result<()>;

    /// The file that a split reads, if it is one. A map of many small files then looks them up
    /// together.
    fn file_of(_split: &Self::Split) -> Option<&str> {
        None
    }
}
