//! Copying one map's files, each verified before it gets its name.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use sengi_base::{Result, fail, parallel, process};
use sengi_client::{CreateOptions, FileStatus, FileSystem};
use sengi_dfs::{FileChecksum, FileDigest, Internals, check_room, join, pour};
use sengi_mapreduce::Task;
use sengi_proto::ChecksumKind;

use super::listing::Item;
use super::options::{Existing, Rules};

pub const COUNTER_GROUP: &str = "DistCp Counters";
pub const FILES_COPIED: &str = "Files Copied";
pub const FILES_SKIPPED: &str = "Files Skipped";
pub const FILES_FAILED: &str = "Files Failed";
/// Small files spend most of their time waiting for syncs, which several can share.
const PARALLEL_FILES: usize = 8;

enum Outcome {
    Copied(u64),
    Skipped,
}

pub struct Copier<'a> {
    task: &'a Task,
    source: FileSystem,
    target: FileSystem,
    work_folder: &'a str,
    rules: &'a Rules,
    started: Instant,
    bytes_read: AtomicU64,
    has_failed: AtomicBool,
}

impl<'a> Copier<'a> {
    pub fn new(
        task: &'a Task,
        source: FileSystem,
        target: FileSystem,
        work_folder: &'a str,
        rules: &'a Rules,
    ) -> Self {
        Self {
            task,
            source,
            target,
            work_folder,
            rules,
            started: Instant::now(),
            bytes_read: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
        }
    }

    pub fn copy_all(&self, files: Vec<Item>) -> Result<()> {
        self.task.begin_input(
            "the files to copy",
            0,
            files.iter().map(|file| file.length).sum(),
        );
        let numbered = files.into_iter().enumerate().collect();
        let outcomes = parallel::map(numbered, PARALLEL_FILES, |(number, file)| {
            self.copy_and_count(number, &file)
        });
        outcomes.into_iter().collect()
    }

    fn copy_and_count(&self, number: usize, file: &Item) -> Result<()> {
        if self.has_failed.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.task
            .set_status(&format!("Copying {} to {}", file.source, file.target));
        let count = |name, amount: u64| self.task.counter(COUNTER_GROUP, name).add(amount as i64);
        match self.copy(number, file) {
            Ok(Outcome::Copied(length)) => {
                count(FILES_COPIED, 1);
                count("Bytes Copied", length);
            }
            Ok(Outcome::Skipped) => {
                count(FILES_SKIPPED, 1);
                count("Bytes Skipped", file.length);
            }
            Err(cause) => {
                let error = cause.reworded(|cause| {
                    format!("cannot copy {} to {}: {cause}", file.source, file.target)
                });
                if !self.rules.ignores_failures {
                    self.has_failed.store(true, Ordering::Relaxed);
                    return Err(error);
                }
                process::note(&error.to_string());
                count(FILES_FAILED, 1);
            }
        }
        Ok(())
    }

    fn copy(&self, number: usize, file: &Item) -> Result<Outcome> {
        if let Some(existing) = self.target.find(&file.target)? {
            if existing.is_directory {
                fail!(IsADirectory, "a folder is in the way");
            }
            match self.rules.existing {
                Existing::Skip => return Ok(Outcome::Skipped),
                Existing::Update if self.is_same(file, &existing)? => {
                    self.preserve(file, &existing)?;
                    return Ok(Outcome::Skipped);
                }
                Existing::Update | Existing::Overwrite => {}
            }
        }
        let unfinished = join(
            self.work_folder,
            &format!("{}-{number}", self.task.attempt_id()),
        );
        let length = self.write(file, &unfinished)?;
        self.target.rename_over(&unfinished, &file.target)?;
        Ok(Outcome::Copied(length))
    }

    fn write(&self, file: &Item, path: &str) -> Result<u64> {
        let mut options = CreateOptions::default().parents(false);
        if self.rules.preserve.block_size {
            options = options.block_size(file.block_size);
        }
        if self.rules.preserve.replication {
            options = options.replication(file.replication);
        }
        let mut writer = self.target.create_with(path, &options)?;
        check_room(&writer, file.length)?;
        let mut digest = FileDigest::new(
            self.target.checksum_kind(),
            self.target.status(path)?.block_size,
        );
        let length = self.pour(&self.source, &file.source, &mut writer, &mut digest)?;
        writer.close()?;

        let copy = self.target.status(path)?;
        if copy.length != length {
            fail!(Damaged, "the copy has {} of {length} bytes", copy.length);
        }
        if !self.rules.skips_checksums
            && let Some(stored) = self.target.checksum(path)?
            && stored != digest.finish()
        {
            fail!(
                Damaged,
                "the copy's checksum is not that of the bytes that were read"
            );
        }
        self.preserve(file, &copy)?;
        Ok(length)
    }

    fn preserve(&self, file: &Item, copy: &FileStatus) -> Result<()> {
        file.preserve(&self.source, &self.target, copy, self.rules.preserve)
    }

    /// Stored checksums are equal only if the blocks and the kinds of checksum are too. So where
    /// they differ, the source is read to find what the copy's should be.
    fn is_same(&self, file: &Item, copy: &FileStatus) -> Result<bool> {
        if copy.is_open || self.source.status(&file.source)?.length != copy.length {
            return Ok(false);
        }
        if self.rules.skips_checksums {
            return Ok(!file.is_modified);
        }
        let stored = match self.target.checksum(&copy.path) {
            Ok(Some(stored)) => stored,
            Ok(None) => {
                self.checksum_of_bytes(&self.target, &copy.path, self.target.checksum_kind(), copy)?
            }
            // A copy whose checksum cannot be had is worth replacing.
            Err(_) => return Ok(false),
        };
        if self
            .source
            .checksum(&file.source)
            .is_ok_and(|checksum| checksum.as_ref() == Some(&stored))
        {
            return Ok(true);
        }
        let Some(kind) = stored.kind() else {
            return Ok(false);
        };
        Ok(self.checksum_of_bytes(&self.source, &file.source, kind, copy)? == stored)
    }

    fn checksum_of_bytes(
        &self,
        fs: &FileSystem,
        path: &str,
        kind: ChecksumKind,
        like: &FileStatus,
    ) -> Result<FileChecksum> {
        let mut digest = FileDigest::new(kind, like.block_size);
        self.pour(fs, path, &mut io::sink(), &mut digest)?;
        Ok(digest.finish())
    }

    fn pour(
        &self,
        fs: &FileSystem,
        path: &str,
        writer: &mut dyn Write,
        digest: &mut FileDigest,
    ) -> Result<u64> {
        pour(&mut fs.open(path)?, writer, |bytes| {
            digest.update(bytes);
            self.note_read(bytes.len() as u64);
        })
    }

    /// Shows progress, and holds the map to its bandwidth.
    fn note_read(&self, bytes: u64) {
        let total = self.bytes_read.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.task.reach(total);
        let Some(rate) = self.rules.bytes_per_second else {
            return;
        };
        let due = Duration::from_secs_f64(total as f64 / rate);
        while let Some(early) = due.checked_sub(self.started.elapsed()) {
            std::thread::sleep(early.min(Duration::from_secs(1)));
            self.task.keep_alive();
        }
    }
}
