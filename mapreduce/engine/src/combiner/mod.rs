//! The two kinds of combiner.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::emit::Sealed;
use crate::sort::{Combining, Folding, Front, KeyTable, NoFront, RunCombiner};
use crate::value::Encode;
use crate::{Emit, Key, Result, Task, Value, Values};

/// A [`Fold`] or a [`Combine`].
pub trait Combiner<K: ?Sized, V: ?Sized> {
    /// What stands in front of the sort buffer, within this many bytes.
    #[doc(hidden)]
    fn front(&self, _budget: usize, _: &Task) -> impl Front<V> {
        NoFront
    }

    /// What combines sorted records.
    #[doc(hidden)]
    fn for_runs(&self, task: &Task) -> Option<RunCombiner>;
}

pub struct NoCombiner;

impl<K: ?Sized, V: ?Sized> Combiner<K, V> for NoCombiner {
    fn for_runs(&self, _: &Task) -> Option<RunCombiner> {
        None
    }
}

/// Merges two values into one, as `Fold(|a, b| a + b)` does. The order of merges must not matter.
///
/// This is the faster kind: values are merged as they are emitted, and never serialised for that.
pub struct Fold<F>(pub F);

impl<K, V, F> Combiner<K, V> for Fold<F>
where
    K: ?Sized,
    V: Copy + Serialize + DeserializeOwned + 'static,
    F: Fn(V, V) -> V + Clone + Send + 'static,
{
    fn front(&self, budget: usize, _: &Task) -> impl Front<V> {
        KeyTable::new(Folding::new(self.0.clone()), budget)
    }

    fn for_runs(&self, task: &Task) -> Option<RunCombiner> {
        let fold = self.0.clone();
        let mut scratch = Vec::new();
        Some(RunCombiner::by_key(
            task.clone(),
            move |key, values: &mut Values<V>, run| {
                if let Some(folded) = values.reduce(&fold) {
                    run.write(key, folded.encode(&mut scratch)?)?;
                }
                Ok(())
            },
        ))
    }
}

/// Replaces a key's values with any number of others, as a Hadoop combiner does. It must emit the
/// same key.
///
/// ```
/// # use sengi_mapreduce::*;
/// /// Keeps each key's three highest values.
/// fn top_three() -> impl Combiner<str, u32> {
///     Combine(|key: &str, values: &mut Values<u32>, out: &mut dyn Emit<str, u32>| {
///         let mut all: Vec<u32> = values.collect();
///         all.sort_unstable();
///         all.iter().rev().take(3).try_for_each(|value| out.emit(key, value))
///     })
/// }
/// # top_three();
/// ```
pub struct Combine<F>(pub F);

impl<K, V, F> Combiner<K, V> for Combine<F>
where
    K: Key + ?Sized,
    V: Value + ?Sized,
    F: FnMut(&K, &mut Values<V>, &mut dyn Emit<K, V>) -> Result<()> + Clone + Send + 'static,
{
    fn front(&self, budget: usize, task: &Task) -> impl Front<V> {
        let combining = Combining::new(on_bytes(self.0.clone()), task.clone());
        KeyTable::new(combining, budget)
    }

    fn for_runs(&self, task: &Task) -> Option<RunCombiner> {
        let mut combine = on_bytes(self.0.clone());
        Some(RunCombiner::by_key(
            task.clone(),
            move |key, values: &mut Values<V>, run| {
                combine(key, values, &mut |value| Ok(run.write(key, value)?))
            },
        ))
    }
}

/// Where a combiner's values go, once they are encoded.
type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// The same combiner, for an encoded key.
fn on_bytes<K: Key + ?Sized, V: Value + ?Sized>(
    mut combine: impl FnMut(&K, &mut Values<V>, &mut dyn Emit<K, V>) -> Result<()>,
) -> impl FnMut(&[u8], &mut Values<V>, &mut Sink) -> Result<()> {
    let mut scratch = Vec::new();
    move |key, values, sink| {
        let mut out = SameKey {
            key,
            sink,
            task: values.task(),
            scratch: &mut scratch,
        };
        combine(&*K::decode(key)?, values, &mut out)
    }
}

/// Takes a combiner's pairs. Another key would break the order of the run.
struct SameKey<'a> {
    key: &'a [u8],
    sink: &'a mut Sink<'a>,
    task: &'a Task,
    scratch: &'a mut Vec<u8>,
}

impl Sealed for SameKey<'_> {}

impl<K: Key + ?Sized, V: Value + ?Sized> Emit<K, V> for SameKey<'_> {
    fn emit(&mut self, key: &K, value: &V) -> Result<()> {
        let encoded = key.encode(self.scratch);
        if !std::ptr::eq(encoded, self.key) && encoded != self.key {
            return Err("a combiner emitted another key than it was given".into());
        }
        (self.sink)(value.encode(self.scratch)?)
    }

    fn task(&self) -> &Task {
        self.task
    }
}

#[cfg(test)]
mod tests;
