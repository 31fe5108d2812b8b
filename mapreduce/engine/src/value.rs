//! Values, and a key's values as a reducer reads them.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::Group;
use crate::{Result, Task};

/// MessagePack with field names, since it describes itself and so takes any serde type.
pub fn serialise(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec_named(value)?)
}

/// What goes with a key: any serde type, or `[u8]` or `str`, which are passed without a copy.
///
/// Serde types travel as MessagePack, in which `Some(None)` and `Some(())` become `None`.
pub trait Value: Encode + 'static {}

impl<T: Encode + ?Sized + 'static> Value for T {}

/// It has no public name, so that it can change.
pub trait Encode {
    #[doc(hidden)]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]>;
}

impl<T: Serialize + DeserializeOwned> Encode for T {
    #[inline]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        scratch.clear();
        rmp_serde::encode::write_named(scratch, self)
            .map_err(|error| format!("a value cannot be serialised: {error}"))?;
        Ok(scratch)
    }
}

impl Encode for [u8] {
    #[inline]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(self)
    }
}

impl Encode for str {
    #[inline]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(self.as_bytes())
    }
}

/// One key's values, in no promised order, read as they are needed. For serde types it is an [`Iterator`].
///
/// If a value cannot be read, the values end there and the task fails.
pub struct Values<'a, V: ?Sized> {
    pub(crate) group: Group<'a>,
    task: &'a Task,
    value: PhantomData<fn(&V)>,
}

impl<'a, V: ?Sized> Values<'a, V> {
    pub(crate) fn new(group: Group<'a>, task: &'a Task) -> Self {
        Self {
            group,
            task,
            value: PhantomData,
        }
    }

    /// The running task, for counters, settings and status.
    pub fn task(&self) -> &'a Task {
        self.task
    }
}

impl<V: DeserializeOwned> Iterator for Values<'_, V> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        let decoded = rmp_serde::from_slice(self.group.next_value()?);
        decoded
            .map_err(|error| {
                self.group
                    .fail(format!("a value cannot be deserialised: {error}").into())
            })
            .ok()
    }
}

impl Values<'_, [u8]> {
    /// The next value, which lasts until the one after is asked for.
    #[inline]
    pub fn next_ref(&mut self) -> Option<&[u8]> {
        self.group.next_value()
    }
}

impl Values<'_, str> {
    /// The next value, which lasts until the one after is asked for.
    #[inline]
    pub fn next_ref(&mut self) -> Option<&str> {
        // Only damage makes it anything else, and the run's checksum then fails the task.
        str::from_utf8(self.group.next_value()?).ok()
    }
}
