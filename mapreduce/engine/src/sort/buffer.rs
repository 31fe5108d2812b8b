//! A map's sort buffer. At the threshold another thread sorts and spills it, while the map fills
//! the rest.

use std::fs::File;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use sengi_base::{Result, error};

use super::batch::Batch;
use super::spills::Spills;

/// Who has the spills. Only one batch is spilled at a time.
enum Disk {
    Idle(Box<Spills>),
    Spilling {
        thread: JoinHandle<Result<Box<Spills>>>,
        /// The size of the batch, which still takes its memory.
        size: usize,
    },
    Failed,
}

pub struct SortBuffer {
    batch: Batch,
    budget: usize,
    spill_share: f64,
    /// The size past which the batch needs attention: the threshold, or what a spill under way
    /// leaves free.
    limit: usize,
    disk: Disk,
}

impl SortBuffer {
    pub fn new(spills: Spills, spill_share: f64) -> Self {
        Self {
            batch: Batch::default(),
            budget: 0,
            spill_share,
            limit: 0,
            disk: Disk::Idle(Box::new(spills)),
        }
    }

    pub fn set_budget(&mut self, bytes: usize) {
        self.budget = bytes;
        // The next record works the limit out again.
        self.limit = 0;
    }

    /// Has all records written as they are, unless there have been some already.
    pub fn skip_combiner_if_unused(&mut self) {
        if let Disk::Idle(spills) = &mut self.disk
            && self.batch.size() == 0
            && spills.is_empty()
        {
            spills.drop_combiner();
        }
    }

    #[inline(always)]
    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) -> Result<()> {
        if self.batch.size() + Batch::cost(key, value) > self.limit {
            return self.push_past_limit(partition, key, value);
        }
        self.batch.push(partition, key, value);
        Ok(())
    }

    #[cold]
    fn push_past_limit(&mut self, partition: u32, key: &[u8], value: &[u8]) -> Result<()> {
        let cost = Batch::cost(key, value);
        let threshold = (self.budget as f64 * self.spill_share) as usize;
        let mut spills = self.wait_for_disk()?;
        if cost > threshold {
            spills.spill_one(partition, key, value)?;
            self.disk = Disk::Idle(spills);
            return Ok(());
        }
        if self.batch.size() + cost > threshold {
            let full = std::mem::take(&mut self.batch);
            let size = full.size();
            let thread = thread::Builder::new()
                .name("spill".to_owned())
                .spawn(move || {
                    spills.spill(full)?;
                    Ok(spills)
                })?;
            self.disk = Disk::Spilling { thread, size };
        } else {
            self.disk = Disk::Idle(spills);
        }
        if self.batch.size() == 0 {
            self.batch = Batch::with_capacity(threshold);
        }
        let taken = match self.disk {
            Disk::Spilling { size, .. } => size,
            Disk::Idle(_) | Disk::Failed => 0,
        };
        self.limit = threshold.min(self.budget - taken);
        self.push(partition, key, value)
    }

    /// Takes the spills, and leaves [`Disk::Failed`] until they are put back.
    fn wait_for_disk(&mut self) -> Result<Box<Spills>> {
        self.limit = 0;
        match std::mem::replace(&mut self.disk, Disk::Failed) {
            Disk::Idle(spills) => Ok(spills),
            Disk::Spilling { thread, .. } => thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Disk::Failed => Err(error!(
                Other,
                "the map went on after its output could not be written"
            )),
        }
    }

    pub fn finish(mut self) -> Result<Arc<File>> {
        let mut spills = self.wait_for_disk()?;
        if self.batch.size() > 0 {
            spills.spill_last(self.batch)?;
        }
        spills.finish()
    }
}
