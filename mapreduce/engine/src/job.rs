//! What a job is.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::combiner::NoCombiner;
use crate::partition::reducer_of;
use crate::{Combiner, Emit, Input, Key, Output, Result, Task, Value, Values};

/// A map function, a reduce function, and the types between them. The value itself holds the job's
/// parameters: it is serialised at submission, and each task gets its own copy.
pub trait Job: Clone + Serialize + DeserializeOwned + Send + 'static {
    /// Identifies the job's code within its program.
    const NAME: &'static str;
    /// How input is split and read.
    type Input: Input;
    /// What maps emit and reducers see in order.
    type Key: Key + ?Sized;
    /// What maps emit with each key.
    type Value: Value + ?Sized;
    /// What reducers write to.
    type Output: Output;

    /// Turns one input record into any number of pairs.
    fn map(
        &mut self,
        record: <Self::Input as Input>::Record<'_>,
        out: &mut impl Emit<Self::Key, Self::Value>,
    ) -> Result<()>;

    /// Turns one key's values into output. In a job without reducers, each pair comes here as it is
    /// emitted.
    fn reduce(
        &mut self,
        key: &Self::Key,
        values: &mut Values<Self::Value>,
        out: &mut Self::Output,
    ) -> Result<()>;

    /// Shrinks map output before it is shuffled: a [`Fold`](crate::Fold) or a
    /// [`Combine`](crate::Combine). It may run on a key's values any number of times, or not at
    /// all.
    fn combiner(&self) -> impl Combiner<Self::Key, Self::Value> {
        NoCombiner
    }

    /// Which reducer gets a key. By default its hash decides, which for text and bytes picks the
    /// same as Hadoop. With the setting `sengi.partition.hash=even`, the default scrambles the hash
    /// first.
    #[inline]
    fn partition(&self, key: &Self::Key, reduces: u32) -> u32 {
        if reduces == 1 {
            0
        } else {
            reducer_of(key.hash_code(), reduces)
        }
    }

    /// Runs in each task before its first record.
    fn start(&mut self, _task: &Task) -> Result<()> {
        Ok(())
    }

    /// Runs in each map task after its last record.
    fn finish_map(&mut self, _out: &mut impl Emit<Self::Key, Self::Value>) -> Result<()> {
        Ok(())
    }

    /// Runs in each task that writes output, after its last key.
    fn finish_reduce(&mut self, _out: &mut Self::Output) -> Result<()> {
        Ok(())
    }
}
