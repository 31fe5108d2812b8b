//! The tables of large jobs that have ended. They never change, and are slow to read from the store.

use std::collections::VecDeque;
use std::sync::Arc;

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

/// The least recently used first.
#[derive(Default)]
pub struct TableCache(Mutex<VecDeque<(JobId, Arc<Table>)>>);

impl TableCache {
    /// This blocks.
    pub fn get(&self, store: &impl JobStore, job: JobId) -> Result<Arc<Table>> {
        let table = match self.find(job) {
            Some(table) => table,
            None => Arc::new(read(store, job)?),
        };
        if table.rows.len() >= LARGE_JOB as usize {
            self.keep(job, table.clone());
        }
        Ok(table)
    }

    fn find(&self, job: JobId) -> Option<Arc<Table>> {
        let tables = self.0.lock();
        let (_, table) = tables.iter().find(|(id, _)| *id == job)?;
        Some(table.clone())
    }

    fn keep(&self, job: JobId, table: Arc<Table>) {
        let mut tables = self.0.lock();
        tables.retain(|(id, _)| *id != job);
        tables.push_back((job, table));
        let mut rows: usize = tables.iter().map(|(_, table)| table.rows.len()).sum();
        while rows > ROW_LIMIT && tables.len() > 1 {
            rows -= tables[0].1.rows.len();
            tables.pop_front();
        }
    }
}

fn read(store: &impl JobStore, job: JobId) -> Result<Table> {
    let mut table = Table::default();
    loop {
        let first = table.rows.last().map_or(0, |row| row.sequence + 1);
        let page = store.attempts(job, first, ATTEMPT_PAGE)?;
        if page.is_empty() {
            table.rows.shrink_to_fit();
            return Ok(table);
        }
        for (sequence, attempt) in page.into_iter().map(unpack) {
            let node = table.number_node(&attempt.node);
            table.rows.push(Row::of(sequence, &attempt, node));
        }
    }
}

/// For a job that is about to leave the core.
pub fn keep_if_large(server: &JobTracker, job: JobId) {
    let is_large = server.read(|core| core.attempt_count(job)) >= LARGE_JOB as usize;
    if is_large && let Some(table) = server.read(|core| core.attempt_table(job)) {
        server.tables().keep(job, Arc::new(table));
    }
}

/// Reads the latest large jobs' tables, for a JobTracker that has just taken over. This blocks.
pub fn read_large_jobs(server: &JobTracker) {
    let large = server.read(|core| core.large_ended_jobs(LARGE_JOB));
    for &job in &large[large.len().saturating_sub(READY_JOBS)..] {
        // Whoever asks for it meets the same error.
        let _ = server.tables().get(server.store(), job);
    }
}
