//! The job store as the masters share it: every write goes to the local store and to the NameNode.
//!
//! The NameNode's records are what outlasts this machine. The local store is a copy of them that can be
//! read without a call, and is brought up to date when a lease begins:
//!
//! | The NameNode has the job | The local store has it | Then                                     |
//! |--------------------------|------------------------|------------------------------------------|
//! | As ended                 | The same               | Nothing is done                          |
//! | As unfinished            | As ended               | It is sent: the end was not yet          |
//! | Not at all               | In any state           | It is sent: it is from before an upgrade |
//! | In any other case        |                        | It is fetched                            |

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prost::Message;
use sengi_base::{Result, stored};
use sengi_net::rpc::Connection;
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob};
use sengi_proto::live_jobs::record_change::Change;
use sengi_proto::live_jobs::{
    AttemptRecord, JobRecord, ListAttemptRecordsRequest, ListJobRecordsRequest, RecordChange,
    SaveJobRecordsRequest,
};

use super::JobStore;
use super::disk::DiskStore;

/// Changes are sent once they take this many bytes, or at a sync.
const REQUEST_SIZE: usize = 1 << 20;

static REQUESTS: AtomicU64 = AtomicU64::new(1);

/// Its calls block until the NameNode answers. They fail with `LeaseLost` once the lease has ended.
pub struct ReplicatedStore<'a> {
    local: &'a DiskStore,
    namenode: Connection,
    epoch: u64,
    unsent: RefCell<Vec<RecordChange>>,
    unsent_bytes: Cell<usize>,
}

impl<'a> ReplicatedStore<'a> {
    pub fn new(local: &'a DiskStore, namenode: &Connection, epoch: u64) -> Self {
        Self {
            local,
            namenode: namenode.clone().with_wait_limit(Duration::MAX),
            epoch,
            unsent: RefCell::default(),
            unsent_bytes: Cell::default(),
        }
    }

    fn queue(&self, change: Change) -> Result<()> {
        self.unsent_bytes
            .set(self.unsent_bytes.get() + change.encoded_len());
        self.unsent.borrow_mut().push(RecordChange {
            change: Some(change),
        });
        if self.unsent_bytes.get() >= REQUEST_SIZE {
            self.sync()?;
        }
        Ok(())
    }

    fn queue_job(&self, job: &StoredJob) -> Result<()> {
        self.queue(Change::Job(JobRecord {
            job: job.status.job,
            record: job.encode_to_vec(),
            has_ended: job.spec.is_none(),
        }))
    }

    fn queue_attempt(&self, stored: &StoredAttempt) -> Result<()> {
        self.queue(Change::Attempt(AttemptRecord {
            job: stored.attempt.id.job,
            sequence: stored.sequence,
            record: stored.encode_to_vec(),
        }))
    }

    pub fn catch_up(&self) -> Result<()> {
        let mut local: BTreeMap<JobId, StoredJob> = BTreeMap::new();
        for job in self.local.jobs()? {
            local.insert(job.status.job, job);
        }
        let mut request = ListJobRecordsRequest {
            epoch: self.epoch,
            after: None,
        };
        loop {
            let page = self.namenode.call(request)?;
            let Some(last) = page.jobs.last() else {
                break;
            };
            request.after = Some(last.job);
            self.local.note_repaired();
            for shared in page.jobs {
                self.reconcile(&shared, local.remove(&shared.job))?;
            }
        }
        for job in local.values() {
            self.send_whole(job)?;
        }
        self.sync()
    }

    fn reconcile(&self, shared: &JobRecord, local: Option<StoredJob>) -> Result<()> {
        let ended_here = local.filter(|job| job.spec.is_none());
        match ended_here {
            Some(job) if !shared.has_ended => self.send_whole(&job),
            Some(job) if job.encode_to_vec() == shared.record => Ok(()),
            _ => self.fetch(shared),
        }
    }

    fn send_whole(&self, job: &StoredJob) -> Result<()> {
        let id = job.status.job;
        self.queue(Change::Forget(id))?;
        for attempt in self.local.attempts(id, 0, usize::MAX)? {
            self.queue_attempt(&attempt)?;
        }
        self.queue_job(job)
    }

    /// The job's own record comes last, so that one that is interrupted is fetched again.
    fn fetch(&self, shared: &JobRecord) -> Result<()> {
        self.local.forget(shared.job)?;
        if shared.record.is_empty() {
            return self.queue(Change::Forget(shared.job));
        }
        let mut request = ListAttemptRecordsRequest {
            epoch: self.epoch,
            job: shared.job,
            after: None,
        };
        loop {
            let page = self.namenode.call(request)?;
            let Some(last) = page.attempts.last() else {
                return self.local.save_job(&decode(&shared.record)?);
            };
            request.after = Some(last.sequence);
            for attempt in &page.attempts {
                self.local.save_attempt(&decode(&attempt.record)?)?;
            }
        }
    }
}

fn decode<M: Message + Default>(record: &[u8]) -> Result<M> {
    M::decode(record).map_err(stored::undecodable)
}

impl JobStore for ReplicatedStore<'_> {
    fn jobs(&self) -> Result<Vec<StoredJob>> {
        self.local.jobs()
    }

    fn attempts(&self, job: JobId, first: u32, limit: usize) -> Result<Vec<StoredAttempt>> {
        self.local.attempts(job, first, limit)
    }

    fn save_job(&self, job: &StoredJob) -> Result<()> {
        self.local.save_job(job)?;
        self.queue_job(job)
    }

    fn save_attempt(&self, attempt: &StoredAttempt) -> Result<()> {
        self.local.save_attempt(attempt)?;
        self.queue_attempt(attempt)
    }

    fn forget(&self, job: JobId) -> Result<()> {
        self.local.forget(job)?;
        self.queue(Change::Forget(job))
    }

    /// Makes the writes durable at the NameNode. Nothing has to wait for the local copy.
    fn sync(&self) -> Result<()> {
        let changes = self.unsent.take();
        self.unsent_bytes.set(0);
        if !changes.is_empty() {
            self.namenode.call(SaveJobRecordsRequest {
                epoch: self.epoch,
                serial: REQUESTS.fetch_add(1, Ordering::Relaxed),
                changes,
            })?;
        }
        Ok(())
    }
}
