//! Several inputs in one job, each with its own format.

use std::fmt;
use std::marker::PhantomData;

use sengi_base::error;
use serde::{Deserialize, Serialize};

use super::{Input, Planner, Split};
use crate::{Result, Task};

/// Reads a request's first inputs as `A`, and those of
/// [`Request::and_inputs`](crate::Request::and_inputs) as `B`. For more than two, `B` is another
/// `Both`.
///
/// ```
/// # use sengi_mapreduce::*;
/// type Sources = Both<KeyValueInput, TextInput>;
///
/// fn describe(record: <Sources as Input>::Record<'_>) -> usize {
///     match record {
///         Either::First((_key, value)) => value.len(),
///         Either::Second(line) => line.bytes.len(),
///     }
/// }
/// assert_eq!(describe(Either::Second("four".into())), 4);
/// ```
pub struct Both<A, B>(PhantomData<(A, B)>);

/// A record or a split of [`Both`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Either<A, B> {
    /// From the first inputs.
    First(A),
    /// From the later ones.
    Second(B),
}

impl<A: fmt::Debug, B: fmt::Debug> fmt::Debug for Either<A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::First(first) => first.fmt(f),
            Self::Second(second) => second.fmt(f),
        }
    }
}

impl<A: Input, B: Input> Input for Both<A, B> {
    type Split = Either<A::Split, B::Split>;
    type Record<'a> = Either<A::Record<'a>, B::Record<'a>>;

    fn splits(planner: &Planner) -> Result<Vec<Split<Self::Split>>> {
        if planner.paths.len() < 2 {
            return Err(error!(
                InvalidInput,
                "the job has more input formats than inputs; use `Request::and_inputs`"
            )
            .into());
        }
        let (first, later) = planner.paths.split_at(1);
        let first = A::splits(&Planner {
            paths: first,
            ..*planner
        })?;
        let later = B::splits(&Planner {
            paths: later,
            ..*planner
        })?;
        let first = first.into_iter().map(|split| split.map(Either::First));
        let later = later.into_iter().map(|split| split.map(Either::Second));
        Ok(first.chain(later).collect())
    }

    fn read(
        split: Self::Split,
        task: &Task,
        mut each: impl FnMut(Self::Record<'_>) -> Result<()>,
    ) -> Result<()> {
        match split {
            Either::First(split) => A::read(split, task, |record| each(Either::First(record))),
            Either::Second(split) => B::read(split, task, |record| each(Either::Second(record))),
        }
    }
}
