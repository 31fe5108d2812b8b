//! Input that a loop parses once, and keeps in the memory of the process that read it.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use sengi_base::settings::LOOP_CACHE;
use sengi_spec::counters;
use serde::{Deserialize, Serialize};

use super::{Input, Planner, Split, describe_tree};
use crate::value::serialise;
use crate::{Result, Task};

/// How a [`Cached`] input turns records into what is kept.
pub trait Parse: 'static {
    /// How the records are read.
    type Input: Input;
    /// What the map function is given, by reference.
    type Item: Send + Sync + 'static;

    /// Parses one record.
    fn parse(record: <Self::Input as Input>::Record<'_>) -> Result<Self::Item>;

    /// The bytes that an item holds outside itself, as in a `Vec`. They count towards
    /// `sengi.loop.cache`.
    fn heap_size(_item: &Self::Item) -> usize {
        0
    }
}

/// Input that is parsed in the first round of [`Driver::repeat`](crate::Driver::repeat), and kept
/// in memory for the later ones. A split that does not fit, or whose node is lost, or whose files
/// have changed, is read again.
///
/// ```
/// # use sengi_mapreduce::*;
/// struct Numbers;
///
/// impl Parse for Numbers {
///     type Input = TextInput;
///     type Item = f64;
///
///     fn parse(line: Line) -> Result<f64> {
///         Ok(line.text()?.parse()?)
///     }
/// }
/// // In a job: `type Input = Cached<Numbers>;`, and `map` takes a `&f64`.
/// assert_eq!(Numbers::parse("2.5".into())?, 2.5);
/// # Ok::<(), Error>(())
/// ```
pub struct Cached<P>(PhantomData<P>);

struct Kept {
    loop_id: u64,
    key: (TypeId, Vec<u8>),
    bytes: u64,
    items: Arc<dyn Any + Send + Sync>,
}

static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

fn find_kept(loop_id: u64, key: &(TypeId, Vec<u8>)) -> Option<Arc<dyn Any + Send + Sync>> {
    let all = KEPT.lock();
    let kept = all
        .iter()
        .find(|kept| kept.loop_id == loop_id && kept.key == *key)?;
    Some(kept.items.clone())
}

/// How many more bytes may be kept.
fn room(all: &[Kept], task: &Task) -> u64 {
    let used = all.iter().map(|kept| kept.bytes).sum();
    task.setting(&LOOP_CACHE).saturating_sub(used)
}

pub fn is_any_kept() -> bool {
    !KEPT.lock().is_empty()
}

pub fn forget_loop(loop_id: u64) {
    KEPT.lock().retain(|kept| kept.loop_id != loop_id);
}

/// It has no public name, so that it can change.
#[derive(Serialize, Deserialize)]
pub struct CachedSplit<S> {
    inner: S,
    /// A hash of what the file system says of the files.
    version: u64,
}

impl<S: fmt::Debug> fmt::Debug for CachedSplit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl<P: Parse> Input for Cached<P> {
    type Split = CachedSplit<<P::Input as Input>::Split>;
    type Record<'a> = &'a P::Item;

    fn splits(planner: &Planner) -> Result<Vec<Split<Self::Split>>> {
        let mut hasher = DefaultHasher::new();
        for path in planner.paths.iter().flatten() {
            describe_tree(planner.fs, path)?.hash(&mut hasher);
        }
        let wrap = |inner| CachedSplit {
            inner,
            version: hasher.finish(),
        };
        Ok(P::Input::splits(planner)?
            .into_iter()
            .map(|split| split.map(wrap))
            .collect())
    }

    fn read(
        split: Self::Split,
        task: &Task,
        mut each: impl FnMut(&P::Item) -> Result<()>,
    ) -> Result<()> {
        let Some(loop_id) = task.spec().loop_id else {
            return P::Input::read(split.inner, task, |record| each(&P::parse(record)?));
        };
        let key = (TypeId::of::<P>(), serialise(&split)?);
        let found = find_kept(loop_id, &key);
        if let Some(items) = found
            .as_ref()
            .and_then(|items| items.downcast_ref::<Vec<P::Item>>())
        {
            task.count(counters::CACHED_SPLITS, 1);
            task.begin_input(
                &format!("the parsed items of {:?}", split.inner),
                0,
                items.len() as u64,
            );
            for (item, position) in items.iter().zip(0..) {
                task.reach(position);
                each(item)?;
            }
            return Ok(());
        }
        let room_at_start = room(&KEPT.lock(), task);
        // Absent once the split has turned out not to fit.
        let mut items = Some(Vec::new());
        let mut bytes = 0;
        P::Input::read(split.inner, task, |record| {
            let item = P::parse(record)?;
            each(&item)?;
            bytes += (size_of_val(&item) + P::heap_size(&item)) as u64;
            match &mut items {
                Some(items) if bytes <= room_at_start => items.push(item),
                _ => items = None,
            }
            Ok(())
        })?;
        let mut kept = KEPT.lock();
        // Other tasks of this process may have taken room meanwhile.
        if let Some(items) = items
            && bytes <= room(&kept, task)
        {
            kept.push(Kept {
                loop_id,
                key,
                bytes,
                items: Arc::new(items),
            });
        }
        Ok(())
    }
}
