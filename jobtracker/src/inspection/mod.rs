//! Answering "why is this job slow?".
//!
//! Everything here starts from a [`Table`], which has a small row for each of a job's attempts. That of a
//! live job is copied out of the core, so that sorting it holds nobody up. That of a job that has ended
//! is read from the store, and kept in the `cache`. Whole attempts are fetched only for the few rows
//! that an answer has.

mod cache;
mod findings;
mod table;

use std::sync::Arc;

use prost::Message;
use sengi_base::{Result, clock};
use sengi_proto::JobId;
use sengi_proto::jobs::{
    Attempt, FindAttemptsRequest, FoundAttempts, InspectJobRequest, Inspection,
};

pub use self::cache::{TableCache, keep_if_large, read_large_jobs};
pub use self::table::{Row, Table};
use crate::paging::unpack;
use crate::server::JobTracker;
use crate::store::JobStore;

const MOST_FOUND: u32 = 100;
const MOST_BARS: u32 = 1000;
/// Attempts past this many bytes come with only their first counters.
const FOUND_SIZE: usize = 4 << 20;

fn table_of(server: &JobTracker, job: JobId) -> Result<Arc<Table>> {
    // In one step, since a JobTracker that begins to stand by would take a live job for one that has ended.
    let live = server.read(|core| core.check_known(job).map(|()| core.attempt_table(job)))?;
    match live {
        Some(table) => Ok(Arc::new(table)),
        None => server.tables().get(server.store(), job),
    }
}

fn whole_attempt(server: &JobTracker, row: &Row) -> Result<Option<Attempt>> {
    let job = row.id.job;
    if let Some(attempt) = server.read(|core| core.attempt(job, row.sequence)) {
        return Ok(Some(attempt));
    }
    let stored = server.store().attempts(job, row.sequence, 1)?.pop();
    Ok(stored.map(|stored| unpack(stored).1))
}

/// This blocks.
pub fn find_attempts(server: &JobTracker, request: &FindAttemptsRequest) -> Result<FoundAttempts> {
    let table = table_of(server, request.job)?;
    let rows = table.find(request, clock::wall_ms());
    let mut found = FoundAttempts {
        attempts: Vec::new(),
        total: rows.len() as u32,
    };
    let mut size = 0;
    let page = rows.iter().skip(request.skip as usize);
    for row in page.take(request.limit.min(MOST_FOUND) as usize) {
        if let Some(mut attempt) = whole_attempt(server, row)? {
            if size > FOUND_SIZE {
                attempt.counters.truncate(sengi_spec::UNFINISHED_COUNTERS);
            }
            size += attempt.encoded_len();
            found.attempts.push(attempt);
        }
    }
    Ok(found)
}

/// This blocks.
pub fn inspect(server: &JobTracker, request: &InspectJobRequest) -> Result<Inspection> {
    let status = server.read(|core| core.status(request.job))?;
    let table = table_of(server, request.job)?;
    let now_ms = clock::wall_ms();
    let heavy_keys = |row: &Row| match whole_attempt(server, row) {
        Ok(Some(attempt)) => attempt.heavy_keys,
        _ => Vec::new(),
    };
    Ok(Inspection {
        findings: findings::find(&status, &table, now_ms, heavy_keys),
        bars: table.bars(request.bars.min(MOST_BARS) as usize, now_ms),
        attempts: table.rows.len() as u32,
    })
}
