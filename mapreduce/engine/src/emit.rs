//! Where a map or a combiner puts its pairs.

use crate::{Result, Task};

/// It has no public name, so that [`Emit`] can grow.
pub trait Sealed {}

/// Takes the pairs that a map or a combiner makes. Only sengi implements it.
pub trait Emit<K: ?Sized, V: ?Sized>: Sealed {
    /// Adds a pair.
    fn emit(&mut self, key: &K, value: &V) -> Result<()>;

    /// The running task, for counters, settings and status.
    fn task(&self) -> &Task;
}
