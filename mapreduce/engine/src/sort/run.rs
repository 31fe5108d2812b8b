//! A run: sorted records in a range of a local file, under one checksum.
//!
//! A record is two lengths as varints, then the key, then the value.

use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use sengi_base::{Context, Result, error};

use super::prefix::{prefix, prefix_in};
use crate::Task;
use crate::formats::{BlockCodec, BlockWriter};

/// A reader holds this much of its run. A longer record stays on disk until it is used, so that a
/// merge of many runs holds only one such record.
const READ_BUFFER: usize = 128 << 10;
const WRITE_BUFFER: usize = 256 << 10;
const LONGEST_LENGTHS: usize = 20;

#[inline]
fn push_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline(always)]
pub fn push_record(bytes: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    push_varint(bytes, key.len());
    push_varint(bytes, value.len());
    bytes.extend_from_slice(key);
    bytes.extend_from_slice(value);
}

/// Where the key and the value of the record at `start` lie. They may reach past the end of
/// `bytes`.
#[inline(always)]
pub fn parse_record(bytes: &[u8], start: usize) -> Option<(Range<usize>, Range<usize>)> {
    if let Some(&[key_length @ 0..0x80, value_length @ 0..0x80]) = bytes.get(start..start + 2) {
        let value_start = start + 2 + usize::from(key_length);
        let end = value_start + usize::from(value_length);
        return Some((start + 2..value_start, value_start..end));
    }
    parse_long_record(bytes, start)
}

fn parse_long_record(bytes: &[u8], start: usize) -> Option<(Range<usize>, Range<usize>)> {
    let mut at = start;
    let mut varint = || {
        let mut value = 0;
        for shift in (0..49).step_by(7) {
            let byte = *bytes.get(at)?;
            value |= usize::from(byte & 0x7f) << shift;
            at += 1;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    };
    let key_length = varint()?;
    let value_length = varint()?;
    let value_start = at + key_length;
    Some((at..value_start, value_start..value_start + value_length))
}

#[derive(Clone)]
pub struct Run {
    pub file: Arc<File>,
    pub start: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Run {
    /// Reads the run through, and fails unless it matches its checksum.
    pub fn verify(&self, task: &Task) -> Result<()> {
        let mut reader = RunReader::new(self.clone());
        while reader.loaded < self.length {
            reader.refill(reader.buffer.len())?;
            task.keep_alive();
        }
        Ok(())
    }

    /// Moves the run to the end of `file`, as its plain length and then LZ4 blocks. It keeps its
    /// checksum.
    pub fn compress_into(&mut self, file: &Arc<File>, task: &Task) -> Result<()> {
        let mut end = &**file;
        let mut piece = Vec::new();
        let start = end.stream_position()?;
        if self.length > 0 {
            end.write_all(&self.length.to_le_bytes())?;
        }
        let mut packer = BlockWriter::new(BlockCodec::Lz4, end);
        for offset in (0..self.length).step_by(WRITE_BUFFER) {
            piece.resize((self.length - offset).min(WRITE_BUFFER as u64) as usize, 0);
            self.file.read_exact_at(&mut piece, self.start + offset)?;
            packer.write_all(&piece)?;
            task.keep_alive();
        }
        self.length = packer.finish()?.stream_position()? - start;
        self.start = start;
        self.file = file.clone();
        Ok(())
    }
}

/// Writes runs one after another into a file.
pub struct RunWriter {
    file: Arc<File>,
    buffer: Vec<u8>,
    /// Where the buffer goes.
    position: u64,
    run_start: u64,
    checksum: crc32fast::Hasher,
    /// How much of the buffer the checksum covers or belongs to earlier runs.
    hashed: usize,
    pub records: u64,
}

impl RunWriter {
    pub fn new(file: File, position: u64) -> Self {
        Self {
            file: Arc::new(file),
            buffer: Vec::new(),
            position,
            run_start: position,
            checksum: crc32fast::Hasher::new(),
            hashed: 0,
            records: 0,
        }
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    #[inline]
    pub fn write(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.records += 1;
        if key.len() + value.len() > WRITE_BUFFER {
            return self.write_large(key, value);
        }
        push_record(&mut self.buffer, key, value);
        if self.buffer.len() >= WRITE_BUFFER {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Writes a record that starts with its lengths already.
    #[inline]
    pub fn write_encoded(&mut self, record: &[u8]) -> Result<()> {
        self.records += 1;
        if self.buffer.len() + record.len() > WRITE_BUFFER {
            return self.write_through(record);
        }
        self.buffer.extend_from_slice(record);
        Ok(())
    }

    #[cold]
    fn write_large(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        push_varint(&mut self.buffer, key.len());
        push_varint(&mut self.buffer, value.len());
        self.write_through(key)?;
        self.write_through(value)
    }

    #[cold]
    fn write_through(&mut self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(WRITE_BUFFER) {
            self.buffer.extend_from_slice(part);
            self.flush()?;
        }
        Ok(())
    }

    /// Runs can be read only after this.
    pub fn flush(&mut self) -> Result<()> {
        self.checksum.update(&self.buffer[self.hashed..]);
        self.file
            .write_all_at(&self.buffer, self.position)
            .context("the task's local disk")?;
        self.position += self.buffer.len() as u64;
        self.hashed = 0;
        self.buffer.clear();
        Ok(())
    }

    /// Ends a run and begins the next.
    pub fn end_run(&mut self) -> Run {
        self.checksum.update(&self.buffer[self.hashed..]);
        self.hashed = self.buffer.len();
        let end = self.position + self.buffer.len() as u64;
        let start = std::mem::replace(&mut self.run_start, end);
        Run {
            file: self.file.clone(),
            start,
            length: end - start,
            checksum: std::mem::take(&mut self.checksum).finalize(),
        }
    }
}

/// Where in the file a record that does not fit the buffer lies.
struct LargeRecord {
    key: Range<u64>,
    value: Range<u64>,
    /// The start of its key.
    key_head: Vec<u8>,
}

pub struct RunReader {
    run: Run,
    /// How much of the run has been read into the buffer so far.
    loaded: u64,
    checksum: crc32fast::Hasher,
    buffer: Vec<u8>,
    key: Range<usize>,
    value: Range<usize>,
    large: Option<Box<LargeRecord>>,
}

impl RunReader {
    /// The reader stands before the first record.
    pub fn new(run: Run) -> Self {
        Self {
            run,
            loaded: 0,
            checksum: crc32fast::Hasher::new(),
            buffer: Vec::new(),
            key: 0..0,
            value: 0..0,
            large: None,
        }
    }

    /// Moves to the next record, and returns its key's prefix if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<u128>> {
        if let Some((key, value)) = parse_record(&self.buffer, self.value.end)
            && value.end <= self.buffer.len()
            && self.large.is_none()
        {
            self.key = key.clone();
            self.value = value;
            return Ok(Some(prefix_in(&self.buffer, key)));
        }
        if !self.advance_past_buffer()? {
            return Ok(None);
        }
        let (head, _) = self.key_head();
        Ok(Some(prefix(head)))
    }

    /// Returns whether there is a record.
    #[cold]
    fn advance_past_buffer(&mut self) -> Result<bool> {
        self.large = None;
        self.refill(self.value.end)?;
        self.key = 0..0;
        self.value = 0..0;
        if self.buffer.is_empty() {
            return Ok(false);
        }
        let (key, value) = parse_record(&self.buffer, 0).ok_or_else(damaged)?;
        if value.end <= self.buffer.len() {
            self.key = key;
            self.value = value;
            return Ok(true);
        }
        let start = self.run.start + self.loaded - self.buffer.len() as u64;
        if start + value.end as u64 > self.run.start + self.run.length {
            return Err(damaged());
        }
        let in_file = |range: &Range<usize>| start + range.start as u64..start + range.end as u64;
        let key_head =
            self.buffer[key.start..key.end.min(LONGEST_LENGTHS + READ_BUFFER / 4)].to_vec();
        self.large = Some(Box::new(LargeRecord {
            key: in_file(&key),
            value: in_file(&value),
            key_head,
        }));
        // It is read through once, for the checksum.
        let mut to_skip = value.end;
        while to_skip > self.buffer.len() {
            to_skip -= self.buffer.len();
            self.refill(self.buffer.len())?;
            if self.buffer.is_empty() {
                return Err(damaged());
            }
        }
        self.value = to_skip..to_skip;
        Ok(true)
    }

    /// Drops the first `consumed` bytes of the buffer and reads on. The checksum is compared when
    /// the run's last byte has been read.
    fn refill(&mut self, consumed: usize) -> Result<()> {
        let kept = self.buffer.len() - consumed;
        self.buffer.copy_within(consumed.., 0);
        let fresh = (self.run.length - self.loaded).min((READ_BUFFER - kept) as u64);
        self.buffer.resize(kept + fresh as usize, 0);
        self.run
            .file
            .read_exact_at(&mut self.buffer[kept..], self.run.start + self.loaded)?;
        self.checksum.update(&self.buffer[kept..]);
        self.loaded += fresh;
        if self.loaded == self.run.length && self.checksum.clone().finalize() != self.run.checksum {
            return Err(damaged());
        }
        Ok(())
    }

    /// As much of the key as is in memory, and the key's whole length.
    #[inline]
    pub fn key_head(&self) -> (&[u8], usize) {
        match &self.large {
            None => (&self.buffer[self.key.clone()], self.key.len()),
            Some(large) => (&large.key_head, (large.key.end - large.key.start) as usize),
        }
    }

    pub fn read_key(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        match &self.large {
            None => part.copy_from_slice(&self.buffer[self.key.start + offset..][..part.len()]),
            Some(large) => self
                .run
                .file
                .read_exact_at(part, large.key.start + offset as u64)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub fn value<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match &self.large {
            None => Ok(&self.buffer[self.value.clone()]),
            Some(large) => self.large_value(large, scratch),
        }
    }

    #[cold]
    fn large_value<'a>(&self, large: &LargeRecord, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        scratch.resize((large.value.end - large.value.start) as usize, 0);
        self.run.file.read_exact_at(scratch, large.value.start)?;
        Ok(scratch)
    }
}

fn damaged() -> sengi_base::Error {
    error!(
        Damaged,
        "sorted data on the task's local disk fails its checksum"
    )
}
