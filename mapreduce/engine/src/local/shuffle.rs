//! A local job's map outputs: in memory while they fit, and after that in temporary files.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use sengi_base::linux;

use crate::reduce_task::Shuffle;
use crate::sort::{MapStore, Run, locate_partition, scratch_file};
use crate::{Result, Task};

/// Later outputs are copied into one file, since a process may have few files open.
const SEPARATE_FILES: u32 = 256;

/// A file, and where in it a map's output starts.
type Place = (Arc<File>, u64);

pub struct MapOutputs {
    folder: PathBuf,
    memory_left: AtomicU64,
    places: Mutex<Vec<Option<Place>>>,
    shared: Mutex<Option<Arc<File>>>,
}

impl MapOutputs {
    pub fn new(folder: &Path, maps: u32, memory: u64) -> Self {
        let places = Mutex::new(vec![None; maps as usize]);
        Self {
            folder: folder.to_owned(),
            memory_left: memory.into(),
            places,
            shared: Mutex::default(),
        }
    }

    pub fn keep(&self, map: u32, file: Arc<File>) -> Result<()> {
        let place = if map < SEPARATE_FILES {
            (file, 0)
        } else {
            self.copy_to_shared(&file)?
        };
        self.places.lock()[map as usize] = Some(place);
        Ok(())
    }

    /// The lock is what gives each copy the end of the file to itself.
    fn copy_to_shared(&self, mut output: &File) -> Result<Place> {
        let mut shared = self.shared.lock();
        let file = shared
            .take()
            .map_or_else(|| scratch_file(&self.folder).map(Arc::new), Ok)?;
        let start = (&**shared.insert(file.clone())).stream_position()?;
        io::copy(&mut output, &mut &*file)?;
        Ok((file, start))
    }
}

pub struct LocalStore(pub Arc<MapOutputs>);

impl MapStore for LocalStore {
    fn scratch(&self) -> &Path {
        &self.0.folder
    }

    fn create(&self, size: Option<u64>) -> sengi_base::Result<File> {
        match self
            .0
            .memory_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                left.checked_sub(size?)
            }) {
            Ok(_) => Ok(linux::memory_file()?),
            Err(_) => scratch_file(&self.0.folder),
        }
    }

    fn compresses(&self) -> bool {
        false
    }
}

impl Shuffle for &MapOutputs {
    fn fetch(&mut self, task: &Task, _: &Path) -> Result<Vec<Vec<Run>>> {
        let places = self.places.lock().clone();
        let located = places
            .into_iter()
            .flatten()
            .map(|(file, start)| locate_partition(file, start, task.index()));
        Ok(located.collect::<Result<_, _>>()?)
    }

    fn maps(&self) -> u32 {
        self.places.lock().len() as u32
    }
}
