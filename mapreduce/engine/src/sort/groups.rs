//! Sorted records as groups of values under one key.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::merge::{KeyCopy, KeyMatch, Merge};
use crate::heavy_keys::LIGHT;
use crate::value::deserialise;
use crate::{Error, Result, Task};

#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// The merge stands on a value that has not been handed out.
    Before,
    /// The merge stands on the value that was handed out last.
    After,
    /// The merge stands on the next group.
    Past,
}

enum Source<'a> {
    Merge(&'a mut Merge, Position),
    Lone(Option<&'a [u8]>),
    /// Each value follows a byte with its length.
    Listed(&'a [u8]),
}

/// The values of one key, as bytes. An error ends them, and waits here for [`Self::finish`].
pub struct Group<'a> {
    key: &'a [u8],
    matching: KeyMatch,
    source: Source<'a>,
    task: &'a Task,
    error: Option<Error>,
}

impl<'a> Group<'a> {
    /// A group of one value.
    pub fn lone(value: &'a [u8], task: &'a Task) -> Self {
        Self::in_memory(Source::Lone(Some(value)), task)
    }

    /// A group of values that each follow a byte with their length.
    pub fn listed(values: &'a [u8], task: &'a Task) -> Self {
        Self::in_memory(Source::Listed(values), task)
    }

    #[inline]
    fn in_memory(source: Source<'a>, task: &'a Task) -> Self {
        Self {
            key: &[],
            matching: KeyMatch::Whole,
            source,
            task,
            error: None,
        }
    }

    #[inline(always)]
    pub fn next_value(&mut self) -> Option<&[u8]> {
        let (merge, position) = match &mut self.source {
            Source::Merge(merge, position) => (merge, position),
            Source::Lone(value) => return value.take(),
            Source::Listed(rest) => {
                let length = *rest.split_off_first()?;
                return rest.split_off(..usize::from(length));
            }
        };
        let has_value = match std::mem::replace(position, Position::Past) {
            Position::Before => Ok(true),
            Position::After => {
                if merge.records.is_multiple_of(64) {
                    self.task.keep_alive();
                }
                Self::advance(merge, self.key, self.matching)
            }
            Position::Past => return None,
        };
        let value = match has_value {
            Ok(true) => merge.value(),
            Ok(false) => return None,
            Err(error) => Err(error),
        };
        match value {
            Ok(value) => {
                *position = Position::After;
                Some(value)
            }
            Err(error) => {
                self.error = Some(error.into());
                None
            }
        }
    }

    /// Moves the merge on, and returns whether its next record belongs to the group.
    #[inline(always)]
    fn advance(merge: &mut Merge, key: &[u8], matching: KeyMatch) -> sengi_base::Result<bool> {
        let short_key = match matching {
            KeyMatch::Whole => merge.short_key(),
            KeyMatch::Prefix => None,
        };
        merge.advance()?;
        if short_key.is_some() {
            return Ok(merge.short_key() == short_key);
        }
        Ok(!merge.is_done() && merge.has_key(key, matching)?)
    }

    pub fn fail(&mut self, error: Error) {
        self.source = Source::Lone(None);
        self.error = Some(error);
    }

    /// Passes the values that were not read, and reports any that could not be.
    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        if let Source::Merge(_, Position::Before | Position::After) = self.source {
            self.pass_the_rest();
        }
        self.error.take().map_or(Ok(()), Err)
    }

    fn pass_the_rest(&mut self) {
        while self.next_value().is_some() {}
    }
}

/// Calls `each` with every group's first key and its values. `group_length` is as in
/// [`Key`](crate::Key).
#[inline]
pub fn for_each_group<V: ?Sized>(
    merge: &mut Merge,
    task: &Task,
    group_length: impl Fn(&[u8]) -> Option<usize>,
    mut each: impl FnMut(&[u8], &mut Values<V>) -> Result<()>,
) -> Result<()> {
    let mut copy = KeyCopy::default();
    let is_reduce = !task.is_map();
    let mut heavy = if merge.notes_heavy_keys {
        LIGHT
    } else {
        u64::MAX
    };
    while !merge.is_done() {
        let key = merge.key(&mut copy)?;
        if is_reduce {
            task.reach(merge.bytes);
        }
        let (shared, matching) = match group_length(key).and_then(|length| key.get(..length)) {
            Some(prefix) => (prefix, KeyMatch::Prefix),
            None => (key, KeyMatch::Whole),
        };
        let records_before = merge.records;
        let group = Group {
            key: shared,
            matching,
            source: Source::Merge(merge, Position::Before),
            task,
            error: None,
        };
        let mut values = Values::new(group, task);
        let outcome = each(key, &mut values);
        // Values that could not be read explain whatever else went wrong.
        if let Some(error) = values.group.error.take() {
            return Err(error);
        }
        outcome?;
        values.group.finish()?;
        let records = merge.records - records_before;
        if records > heavy {
            heavy = task.note_heavy_key(shared, records);
        }
    }
    Ok(())
}

/// One key's values, in no promised order, read as they are needed. For serde types it is an
/// [`Iterator`].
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

    #[inline(always)]
    fn next(&mut self) -> Option<V> {
        match deserialise(self.group.next_value()?) {
            Ok(value) => Some(value),
            Err(error) => {
                self.group
                    .fail(format!("a value cannot be deserialised: {error}").into());
                None
            }
        }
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
