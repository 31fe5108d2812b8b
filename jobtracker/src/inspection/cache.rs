//! The tables of large jobs that have ended. They never change, and are slow to read from the store.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use sengi_base::Result;
use sengi_proto::JobId;

use super::table::{Row, Table};
use crate::paging::{ATTEMPT_PAGE, unpack};
use crate::server::JobTracker;
use crate::store::JobStore;

/// For all tables together. A row takes about 110 bytes. The latest table is kept whatever its size.
const ROW_LIMIT: usize = 500_000;
/// A smaller job is read anew each time.
const LARGE_JOB: u32 = 5000;
/// How many of the latest large jobs are read before anybody asks.
const READY_JOBS: usize = 4;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The least recently used first.
#[derive(Default)]
pub struct TableCache(Mutex<VecDeque<(JobId, Arc<Table>)>>);

impl TableCache {
    /// This blocks.
    pub fn get(&self, store: &impl JobStore, job: JobId) -> Result<Arc<Table>> {
        let cached = self
            .0
            .lock()
            .iter()
            .find(|(id, _)| *id == job)
            .map(|(_, table)| table.clone());
        let table = match cached {
            Some(table) => table,
            None => Arc::new(read(store, job)?),
        };
        self.keep_if_large(job, table.clone());
        Ok(table)
    }

    pub fn keep_if_large(&self, job: JobId, table: Arc<Table>) {
        if table.rows.len() < LARGE_JOB as usize {
            return;
        }
        let mut tables = self.0.lock();
        tables.retain(|(id, _)| *id != job);
        tables.push_back((job, table));
        while tables.len() > 1
            && tables
                .iter()
                .map(|(_, table)| table.rows.len())
                .sum::<usize>()
                > ROW_LIMIT
        {
            tables.pop_front();
        }
    }
}

fn read(store: &impl JobStore, job: JobId) -> Result<Table> {
    let mut table = Table::default();
    let mut positions = HashMap::default();
    loop {
        let first = table.rows.last().map_or(0, |row| row.sequence + 1);
        let page = store.attempts(job, first, ATTEMPT_PAGE)?;
        if page.is_empty() {
            table.rows.shrink_to_fit();
            return Ok(table);
        }
        for (sequence, attempt) in page.into_iter().map(unpack) {
            let node = positions
                .entry(attempt.node.clone())
                .or_insert_with(|| table.add_node(&attempt.node));
            table.rows.push(Row::of(sequence, &attempt, *node));
        }
    }
}

/// Reads the latest large jobs' tables when this JobTracker takes over. It never returns.
pub fn keep_large_jobs_ready(server: &JobTracker) {
    let mut read = BTreeSet::new();
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        let large = server.read(|core| core.large_ended_jobs(LARGE_JOB));
        let latest = &large[large.len().saturating_sub(READY_JOBS)..];
        read.retain(|job| latest.contains(job));
        for &job in latest {
            if read.insert(job) {
                // Whoever asks for it meets the same error.
                let _ = server.tables().get(server.store(), job);
            }
        }
    }
}
