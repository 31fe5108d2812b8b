//! The local job store, in sled. This is the only module that knows sled's ways:
//!
//! - its `flush` does not sync, so the data file is synced after it;
//! - large values go to files that it never syncs, so a record is cut into small parts, under one
//!   checksum;
//! - a kill while it opens leaves a file that the next open takes for corruption;
//! - it may panic while it opens what a crash has left. The store is then set aside;
//! - it takes damage in its log for the log's end, and drops all after it without a word. So each
//!   sync is counted in the store and also in a file beside it, and a store that has fewer than the
//!   file has lost records.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use prost::Message;
use sengi_base::stored::{self, Format};
use sengi_base::{Context, Error, ErrorKind, Result, clock, durable, fail};
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob};

use super::JobStore;

const FORMAT: Format = Format {
    name: "job store",
    magic: *b"SENGIJST",
    version: 2,
};
const VERSION_1: Format = Format {
    version: 1,
    ..FORMAT
};
const SYNC_COUNT: Format = Format {
    name: "count of syncs",
    magic: *b"SENGIJSY",
    version: 1,
};
const PART_SIZE: usize = 4 << 10;
const BATCH_KEYS: usize = 256;
const JOBS: u8 = b'j';
const ATTEMPTS: u8 = b'a';
const SYNCS: &[u8] = b"syncs";

fn job_key(table: u8, job: JobId) -> Vec<u8> {
    [
        &[table][..],
        &job.start_ms.to_be_bytes(),
        &job.number.to_be_bytes(),
    ]
    .concat()
}

fn attempt_key(job: JobId, sequence: u32) -> Vec<u8> {
    [&job_key(ATTEMPTS, job)[..], &sequence.to_be_bytes()].concat()
}

pub struct DiskStore {
    db: sled::Db,
    data_file: File,
    /// It is never synced, so it can only be behind.
    count_file: File,
    syncs: AtomicU64,
    id: u64,
    damage: Mutex<Option<String>>,
}

/// The id in the file that gives the store's format. Version 1 has only a header there, and is
/// given an id.
fn identify(marker: &Path) -> Result<u64> {
    let version_1 = VERSION_1.header();
    let bytes = match fs::read(marker) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => version_1.clone(),
        read => read?,
    };
    if bytes == version_1 {
        let id = fastrand::u64(..);
        durable::replace(marker, &FORMAT.wrap(&id.to_le_bytes()))?;
        return Ok(id);
    }
    if bytes.len() <= version_1.len() {
        fail!(Damaged, "the file that gives its format is damaged");
    }
    Ok(number(&FORMAT.unwrap(&bytes)?))
}

fn number(bytes: &[u8]) -> u64 {
    bytes.try_into().map_or(0, u64::from_le_bytes)
}

impl DiskStore {
    /// A store that cannot be read is set aside, and an empty one takes its place.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("store");
        let error = match Self::open_at(&path).and_then(Self::checked) {
            Ok(store) => return Ok(store),
            Err(error) => error,
        };
        if matches!(
            error.kind(),
            ErrorKind::Unsupported | ErrorKind::NoSpace | ErrorKind::PermissionDenied
        ) {
            return Err(error).context(path.display());
        }
        let aside = folder.join(format!("store-unreadable-{}", clock::wall_ms()));
        fs::rename(&path, &aside).context(path.display())?;
        let store = Self::open_at(&path).context(path.display())?;
        Ok(store.damaged(&format!(
            "{error}; it has been moved to {}",
            aside.display()
        )))
    }

    /// Keeps the history, and marks the store as of version 1. Returns whether there is a store.
    pub fn roll_back(folder: &Path) -> Result<bool> {
        let path = folder.join("store");
        if !path.exists() {
            return Ok(false);
        }
        let store = Self::open(folder)?;
        for job in store.jobs()? {
            if job.spec.is_some() {
                store.forget(job.status.job)?;
            }
        }
        store.sync()?;
        durable::replace(&path.join("format"), &VERSION_1.header())?;
        Ok(true)
    }

    fn damaged(self, cause: &str) -> Self {
        let damage = format!(
            "the job store was damaged ({cause}), so jobs that the NameNode has no record of are missing from the history, or have started again"
        );
        tracing::error!("{damage}");
        *self.damage.lock() = Some(damage);
        self
    }

    /// Reads all that a start needs. If records are lost, what is left of unfinished jobs cannot be
    /// relied on.
    fn checked(self) -> Result<Self> {
        let mut counted = Vec::new();
        (&self.count_file).read_to_end(&mut counted)?;
        let expected = SYNC_COUNT.unwrap(&counted).map_or(0, |body| number(&body));
        let found = self.syncs.load(Ordering::Relaxed);
        let mut unfinished = self.jobs()?;
        unfinished.retain(|job| job.spec.is_some());
        for job in &unfinished {
            self.attempts(job.status.job, 0, usize::MAX)?;
        }
        if found >= expected {
            return Ok(self);
        }
        for job in unfinished {
            self.forget(job.status.job)?;
        }
        self.sync()?;
        Ok(self.damaged(&format!("it ends after {found} of its {expected} writes")))
    }

    fn open_at(path: &Path) -> Result<Self> {
        durable::create_folder(path)?;
        let id = identify(&path.join("format"))?;
        for entry in fs::read_dir(path)?.flatten() {
            let file = entry.path();
            if file
                .extension()
                .is_some_and(|extension| extension == "generating")
            {
                fs::remove_file(file)?;
            }
        }
        let config = sled::Config::new()
            .path(path)
            .cache_capacity(16 << 20)
            .flush_every_ms(None);
        let opened = panic::catch_unwind(AssertUnwindSafe(|| config.open()));
        let db = opened
            .map_err(|_| Error::other("sled panicked"))?
            .map_err(from_sled)?;
        File::open(path.join("conf"))?.sync_all()?;
        durable::sync_folder(path)?;
        let syncs = db
            .get(SYNCS)
            .map_err(from_sled)?
            .map_or(0, |count| number(&count));
        let count_file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path.join("syncs"))?;
        Ok(Self {
            db,
            data_file: File::open(path.join("db"))?,
            count_file,
            syncs: syncs.into(),
            id,
            damage: Mutex::default(),
        })
    }

    /// Tells this store from any other JobTracker's.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What was found wrong when it was opened, unless that has been made good.
    pub fn damage(&self) -> Option<String> {
        self.damage.lock().clone()
    }

    /// It is being filled again from the NameNode's records.
    pub fn note_repaired(&self) {
        *self.damage.lock() = None;
    }

    /// Parts left over from a longer record stay until the job is forgotten. The frame's length
    /// passes them by.
    fn put(&self, key: &[u8], record: &impl Message) -> Result<()> {
        let mut framed = Vec::new();
        stored::write_frame(&mut framed, &record.encode_to_vec())?;
        let parts: Vec<(u32, &[u8])> = (0..).zip(framed.chunks(PART_SIZE)).collect();
        for group in parts.chunks(BATCH_KEYS) {
            let mut batch = sled::Batch::default();
            for &(number, part) in group {
                batch.insert([key, &number.to_be_bytes()].concat(), part);
            }
            self.db.apply_batch(batch).map_err(from_sled)?;
        }
        Ok(())
    }
}

impl JobStore for DiskStore {
    fn jobs(&self) -> Result<Vec<StoredJob>> {
        records(self.db.scan_prefix([JOBS]), usize::MAX)
    }

    fn save_job(&self, job: &StoredJob) -> Result<()> {
        self.put(&job_key(JOBS, job.status.job), job)
    }

    fn save_attempt(&self, attempt: &StoredAttempt) -> Result<()> {
        self.put(
            &attempt_key(attempt.attempt.id.job, attempt.sequence),
            attempt,
        )
    }

    fn attempts(&self, job: JobId, first: u32, limit: usize) -> Result<Vec<StoredAttempt>> {
        records(
            self.db
                .range(attempt_key(job, first)..attempt_key(job, u32::MAX)),
            limit,
        )
    }

    fn forget(&self, job: JobId) -> Result<()> {
        for table in [ATTEMPTS, JOBS] {
            for key in self.db.scan_prefix(job_key(table, job)).keys() {
                self.db.remove(key.map_err(from_sled)?).map_err(from_sled)?;
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let count = (self.syncs.fetch_add(1, Ordering::Relaxed) + 1).to_le_bytes();
        self.db.insert(SYNCS, &count).map_err(from_sled)?;
        self.db.flush().map_err(from_sled)?;
        self.data_file.sync_data()?;
        Ok(self.count_file.write_all_at(&SYNC_COUNT.wrap(&count), 0)?)
    }
}

/// A record that a crash has torn is left out, as if it had not been saved.
fn records<M: Message + Default>(entries: sled::Iter, limit: usize) -> Result<Vec<M>> {
    let mut records = Vec::new();
    let mut framed = Vec::new();
    let mut entries = entries.peekable();
    while records.len() < limit
        && let Some(entry) = entries.next()
    {
        let (_, part) = entry.map_err(from_sled)?;
        framed.extend_from_slice(&part);
        // A key ends with the number of its part, so 0 starts the next record.
        let is_last_part = match entries.peek() {
            Some(Ok((next_key, _))) => next_key.ends_with(&[0; 4]),
            Some(Err(_)) => false,
            None => true,
        };
        if is_last_part {
            let mut body = Vec::new();
            if stored::read_frame(&mut &framed[..], &mut body).is_ok() {
                records.push(M::decode(&body[..]).map_err(stored::undecodable)?);
            }
            framed.clear();
        }
    }
    Ok(records)
}

fn from_sled(error: sled::Error) -> Error {
    match error {
        sled::Error::Io(error) => error.into(),
        other => Error::other(other),
    }
}

#[cfg(test)]
mod tests {
    use sengi_proto::AttemptId;
    use sengi_proto::jobs::{Attempt, JobStatus, ListAttemptsRequest, TaskKind};

    use super::*;
    use crate::paging::{ATTEMPT_PAGE, page_of};

    #[test]
    fn a_flipped_byte_loses_no_job_without_a_word() {
        let original = tempfile::tempdir().unwrap();
        let store = DiskStore::open(original.path()).unwrap();
        for number in 0..20 {
            let status = JobStatus {
                job: JobId {
                    start_ms: 1,
                    number,
                },
                name: "x".repeat(200),
                ..Default::default()
            };
            store
                .save_job(&StoredJob {
                    status,
                    spec: None,
                    verdict: None,
                })
                .unwrap();
            store.sync().unwrap();
        }
        drop(store);
        let data = fs::read(original.path().join("store/db")).unwrap();
        let written = data.iter().rposition(|&byte| byte != 0).unwrap();
        let places = (0..written)
            .step_by(written / 40)
            .map(|offset| ("db", offset));
        let mut losses = 0;
        for (name, offset) in places.chain([("format", 8), ("format", 25)]) {
            let folder = tempfile::tempdir().unwrap();
            let copy = std::process::Command::new("cp")
                .arg("-r")
                .arg(original.path().join("store"))
                .arg(folder.path())
                .status();
            assert!(copy.unwrap().success());
            let path = folder.path().join("store").join(name);
            let mut bytes = fs::read(&path).unwrap();
            bytes[offset] ^= 4;
            fs::write(&path, bytes).unwrap();
            let store = DiskStore::open(folder.path()).unwrap();
            if store.jobs().unwrap().len() < 20 {
                losses += 1;
                assert!(store.damage().is_some(), "byte {offset} of {name}");
            }
        }
        assert!(losses > 10, "{losses}");
    }

    #[test]
    fn pages_of_attempts_cover_one_job_once_despite_gaps() {
        let folder = tempfile::tempdir().unwrap();
        let store = DiskStore::open(folder.path()).unwrap();
        let jobs = [1, 2].map(|number| JobId {
            start_ms: 1,
            number,
        });
        let sequences = || (0..3 * ATTEMPT_PAGE as u32).filter(|sequence| sequence % 7 != 0);
        for (job, sequence) in jobs
            .into_iter()
            .flat_map(|job| sequences().map(move |sequence| (job, sequence)))
        {
            let attempt = Attempt {
                id: AttemptId::new(job, TaskKind::Map, sequence, 0),
                ..Attempt::default()
            };
            store
                .save_attempt(&StoredAttempt {
                    attempt,
                    sequence,
                    ..StoredAttempt::default()
                })
                .unwrap();
        }
        let mut listed = Vec::new();
        let mut next = Some(0);
        while let Some(first) = next {
            let stored = store.attempts(jobs[0], first, ATTEMPT_PAGE + 1).unwrap();
            let page = page_of(
                stored
                    .into_iter()
                    .map(|stored| (stored.sequence, stored.attempt)),
                &ListAttemptsRequest::default(),
            );
            listed.extend(page.attempts.iter().map(|attempt| attempt.id.index));
            next = page.next;
        }
        assert!(listed.into_iter().eq(sequences()));
    }
}
