//! The job store, in sled. This is the only module that knows sled's ways:
//!
//! - its `flush` does not sync, so the data file is synced after it;
//! - large values go to files that it never syncs, so a record is cut into small parts, under one checksum;
//! - a kill while it opens leaves a file that the next open takes for corruption.

use std::fs::{self, File};
use std::path::Path;

use prost::Message;
use sengi_common::stored::{self, Format};
use sengi_common::{Context, Error, ErrorKind, Result, clock, durable};
use sengi_proto::JobId;
use sengi_proto::jobs::{StoredAttempt, StoredJob};

const FORMAT: Format = Format { name: "job store", magic: *b"SENGIJST", version: 1 };
const PART_SIZE: usize = 4 << 10;
const BATCH_KEYS: usize = 256;
const JOBS: u8 = b'j';
const ATTEMPTS: u8 = b'a';

fn job_key(table: u8, job: JobId) -> Vec<u8> {
    [&[table][..], &job.start_ms.to_be_bytes(), &job.number.to_be_bytes()].concat()
}

fn attempt_key(job: JobId, sequence: u32) -> Vec<u8> {
    [&job_key(ATTEMPTS, job)[..], &sequence.to_be_bytes()].concat()
}

pub struct Store {
    db: sled::Db,
    data_file: File,
}

impl Store {
    /// A store that cannot be read is set aside, and an empty one takes its place.
    pub fn open(folder: &Path) -> Result<(Self, Vec<StoredJob>)> {
        let path = folder.join("store");
        let load =
            || Self::open_at(&path).and_then(|store| Ok((records(store.db.scan_prefix([JOBS]), usize::MAX)?, store)));
        let (jobs, store) = load()
            .or_else(|error| {
                if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NoSpace | ErrorKind::PermissionDenied) {
                    return Err(error);
                }
                let aside = folder.join(format!("store-unreadable-{}", clock::wall_ms()));
                tracing::error!("{error}; moving it to {}, and starting unfinished jobs again", aside.display());
                fs::rename(&path, &aside)?;
                load()
            })
            .context(path.display())?;
        Ok((store, jobs))
    }

    fn open_at(path: &Path) -> Result<Self> {
        durable::create_folder(path)?;
        let marker = path.join("format");
        match fs::read(&marker) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => durable::replace(&marker, &FORMAT.header())?,
            header => drop(FORMAT.check(&header?)?),
        }
        for entry in
            fs::read_dir(path)?.flatten().filter(|it| it.path().extension().is_some_and(|it| it == "generating"))
        {
            fs::remove_file(entry.path())?;
        }
        let config = sled::Config::new().path(path).cache_capacity(16 << 20).flush_every_ms(None);
        let opened = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.open()));
        let db = opened.map_err(|_| Error::other("sled panicked"))?.map_err(from_sled)?;
        File::open(path.join("conf"))?.sync_all()?;
        durable::sync_folder(path)?;
        Ok(Self { db, data_file: File::open(path.join("db"))? })
    }

    pub fn save_job(&self, job: &StoredJob) -> Result<()> {
        self.put(&job_key(JOBS, job.status.job), job)
    }

    pub fn save_attempt(&self, attempt: &StoredAttempt) -> Result<()> {
        self.put(&attempt_key(attempt.attempt.id.job, attempt.sequence), attempt)
    }

    /// In the order in which they started, from the one with the sequence number `first`.
    pub fn attempts(&self, job: JobId, first: u32, limit: usize) -> Result<Vec<StoredAttempt>> {
        records(self.db.range(attempt_key(job, first)..attempt_key(job, u32::MAX)), limit)
    }

    pub fn forget(&self, job: JobId) -> Result<()> {
        let keys = [ATTEMPTS, JOBS].into_iter().flat_map(|table| self.db.scan_prefix(job_key(table, job)).keys());
        keys.into_iter().try_for_each(|key| self.db.remove(key?).map(drop)).map_err(from_sled)
    }

    pub fn sync(&self) -> Result<()> {
        self.db.flush().map_err(from_sled)?;
        Ok(self.data_file.sync_data()?)
    }

    /// Parts left over from a longer record stay until the job is forgotten. The frame's length passes them by.
    fn put(&self, key: &[u8], record: &impl Message) -> Result<()> {
        let mut framed = Vec::new();
        stored::write_frame(&mut framed, &record.encode_to_vec())?;
        let parts: Vec<(u32, &[u8])> = (0..).zip(framed.chunks(PART_SIZE)).collect();
        for group in parts.chunks(BATCH_KEYS) {
            let mut batch = sled::Batch::default();
            group.iter().for_each(|(number, part)| batch.insert([key, &number.to_be_bytes()].concat(), *part));
            self.db.apply_batch(batch).map_err(from_sled)?;
        }
        Ok(())
    }
}

/// A record that a crash has torn is left out, as if it had not been saved.
fn records<M: Message + Default>(entries: sled::Iter, limit: usize) -> Result<Vec<M>> {
    let (mut records, mut framed) = (Vec::new(), Vec::new());
    let mut entries = entries.peekable();
    while records.len() < limit
        && let Some(entry) = entries.next()
    {
        framed.extend_from_slice(&entry.map_err(from_sled)?.1);
        if entries.peek().is_none_or(|next| next.as_ref().is_ok_and(|(key, _)| key.ends_with(&[0; 4]))) {
            let mut body = Vec::new();
            let is_whole = stored::read_frame(&mut &framed[..], &mut body).is_ok();
            records.extend(is_whole.then(|| M::decode(&body[..])).transpose().map_err(stored::undecodable)?);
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
    use sengi_proto::jobs::{Attempt, ListAttemptsRequest, TaskKind};

    use super::*;
    use crate::core::{ATTEMPT_PAGE, page_of};

    #[test]
    fn pages_of_attempts_cover_one_job_once_despite_gaps() {
        let folder = tempfile::tempdir().unwrap();
        let (store, jobs) = (Store::open(folder.path()).unwrap().0, [1, 2].map(|number| JobId { start_ms: 1, number }));
        let sequences = || (0..3 * ATTEMPT_PAGE as u32).filter(|sequence| sequence % 7 != 0);
        for (job, sequence) in jobs.into_iter().flat_map(|job| sequences().map(move |it| (job, it))) {
            let attempt = Attempt { id: AttemptId::new(job, TaskKind::Map, sequence, 0), ..Attempt::default() };
            store.save_attempt(&StoredAttempt { attempt, sequence, ..StoredAttempt::default() }).unwrap();
        }
        let (mut listed, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next {
            let stored = store.attempts(jobs[0], first, ATTEMPT_PAGE + 1).unwrap();
            let page = page_of(stored.into_iter().map(|it| (it.sequence, it.attempt)), &ListAttemptsRequest::default());
            listed.extend(page.attempts.iter().map(|attempt| attempt.id.index));
            next = page.next;
        }
        assert!(listed.into_iter().eq(sequences()));
    }
}
