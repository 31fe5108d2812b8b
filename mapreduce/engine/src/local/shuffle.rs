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
#[derive(Clone)]
struct Place {
    file: Arc<File>,
    start: u64,
}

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
            Place { file, start: 0 }
        } else {
            self.copy_to_shared(&file)?
        };
        self.places.lock()[map as usize] = Some(place);
        Ok(())
    }

    /// Returns whether that much was left.
    fn reserve_memory(&self, size: u64) -> bool {
        self.memory_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                left.checked_sub(size)
            })
            .is_ok()
    }

    /// The lock is what gives each copy the end of the file to itself.
    fn copy_to_shared(&self, mut output: &File) -> Result<Place> {
        let mut shared = self.shared.lock();
        let file = match &*shared {
            Some(file) => file.clone(),
            None => shared.insert(Arc::new(scratch_file(&self.folder)?)).clone(),
        };
        let start = (&*file).stream_position()?;
        io::copy(&mut output, &mut &*file)?;
        Ok(Place { file, start })
    }
}

pub struct LocalStore(pub Arc<MapOutputs>);

impl MapStore for LocalStore {
    fn scratch(&self) -> &Path {
        &self.0.folder
    }

    fn create(&self, size: Option<u64>) -> sengi_base::Result<File> {
        if let Some(size) = size
            && self.0.reserve_memory(size)
        {
            return Ok(linux::memory_file()?);
        }
        scratch_file(&self.0.folder)
    }

    fn compresses(&self) -> bool {
        false
    }
}

impl Shuffle for &MapOutputs {
    fn fetch(&mut self, task: &Task, _: &Path) -> Result<Vec<Vec<Run>>> {
        let places = self.places.lock().clone();
        let mut runs = Vec::new();
        for Place { file, start } in places.into_iter().flatten() {
            runs.push(locate_partition(file, start, task.index())?);
        }
        Ok(runs)
    }

    fn maps(&self) -> u32 {
        self.places.lock().len() as u32
    }
}
