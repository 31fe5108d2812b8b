//! One master's log in a folder. `checkpoint-N` holds the state after entry N, and the segments
//! `journal-N` are numbered as they were begun.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use prost::Message;
use sengi_base::durable::UNFINISHED_SUFFIX;
use sengi_base::stored::{self, Format};
use sengi_base::{Context, ErrorKind, Result, fail};
use sengi_proto::MasterId;
use sengi_proto::log::{Entry, JournalRecord, Position};
use sengi_server::disk::{Access, Disk, DiskFile};

use super::entry::Committed;
use super::journal::{Extent, Journal, Located};
use super::replay::{self, Replay};
use super::segment::{self, Record, SegmentWriter, Tail};
use super::{checkpoint, files};

pub const CHECKPOINT: &str = "checkpoint";
pub const JOURNAL: &str = "journal";
pub const IDENTITY: &str = "identity";
const IDENTITY_FORMAT: Format = Format {
    name: "master's identity",
    magic: *b"SENGIMST",
    version: 1,
};

/// A log that is ready for more entries.
pub struct Opened<D: Disk> {
    pub id: MasterId,
    /// That of the checkpoint that was loaded. A master that has not joined a cluster has none.
    pub checkpoint: Option<Position>,
    pub committed: Option<Committed>,
    pub journal: Journal,
    pub writer: JournalWriter<D>,
}

struct Loaded {
    checkpoint: Option<Position>,
    replay: Replay,
    /// The last segment's number, and its end.
    tail: Option<(u64, Tail)>,
}

pub struct Folder<D> {
    disk: Arc<D>,
    path: PathBuf,
}

impl<D> Clone for Folder<D> {
    fn clone(&self) -> Self {
        Self {
            disk: self.disk.clone(),
            path: self.path.clone(),
        }
    }
}

impl<D: Disk> Folder<D> {
    pub fn new(disk: Arc<D>, path: PathBuf) -> Self {
        Self { disk, path }
    }

    pub fn checkpoint_path(&self, index: u64) -> PathBuf {
        self.path.join(files::numbered(CHECKPOINT, index))
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.path.join(files::numbered(JOURNAL, number))
    }

    fn list(&self, kind: &str) -> Result<Vec<u64>> {
        files::list_numbered(&*self.disk, &self.path, kind)
    }

    /// The identity is written last, so a folder that has one is whole.
    pub fn is_formatted(&self) -> Result<bool> {
        Ok(self
            .disk
            .list(&self.path)?
            .iter()
            .any(|name| name == IDENTITY))
    }

    /// Fills an empty folder, for a master that founds a log or for one that is to join another's.
    pub fn format(&self, id: MasterId, first: Option<&Committed>) -> Result<()> {
        if let Some(first) = first {
            self.write_checkpoint(first)?;
        }
        let identity = IDENTITY_FORMAT.wrap(&stored::encode(&id));
        files::replace(&*self.disk, &self.path.join(IDENTITY), |file| {
            Ok(file.write_all(&identity)?)
        })
    }

    fn read_identity(&self) -> Result<MasterId> {
        let path = self.path.join(IDENTITY);
        let bytes = files::read_start(&*self.disk, &path, u64::MAX)?;
        let body = IDENTITY_FORMAT.unwrap(&bytes).context(path.display())?;
        stored::decode_next(&mut &body[..]).context(path.display())
    }

    pub fn has_checkpoint(&self) -> Result<bool> {
        Ok(!self.list(CHECKPOINT)?.is_empty())
    }

    pub fn open(&self) -> Result<Opened<D>> {
        files::remove_unfinished(&*self.disk, &self.path)?;
        let id = self.read_identity()?;
        let loaded = self.load(u64::MAX)?;
        let mut journal = loaded.replay.journal;
        let segment = match loaded.tail {
            Some((number, tail)) => {
                let path = self.segment_path(number);
                let committed = loaded.replay.committed.as_ref();
                let masters = committed.map_or(0, |it| it.position.membership.members.len());
                // With a shorter log, it could help to elect a leader that lacks the record too.
                if tail.is_damaged && masters > 1 {
                    fail!(
                        Damaged,
                        "{}, offset {}: its last record is damaged; start this master on an empty folder, and the others fill it",
                        path.display(),
                        tail.offset
                    );
                }
                if tail.is_torn {
                    tracing::warn!(
                        "{}, offset {}: dropping an unfinished record",
                        path.display(),
                        tail.offset
                    );
                }
                self.resume_segment(number, tail)?
            }
            None => {
                let (first, record) = journal.take_record();
                self.start_segment(1, first, &record)?.0
            }
        };
        // A kill may have left the newest file's name only in the kernel's cache.
        self.disk.sync_folder(&self.path)?;
        Ok(Opened {
            id,
            checkpoint: loaded.checkpoint,
            committed: loaded.replay.committed,
            journal,
            writer: JournalWriter {
                folder: self.clone(),
                segment,
            },
        })
    }

    fn resume_segment(&self, number: u64, tail: Tail) -> Result<SegmentWriter<D::File>> {
        let path = self.segment_path(number);
        let file = self
            .disk
            .open(&path, Access::ReadWrite)
            .context(path.display())?;
        SegmentWriter::resume(number, path, file, tail)
    }

    /// A segment is made with its first record, so the newest always has the vote. Also returns the
    /// bytes that the record takes up.
    fn start_segment(
        &self,
        number: u64,
        first: u64,
        record: &JournalRecord,
    ) -> Result<(SegmentWriter<D::File>, Range<u64>)> {
        let salt = fastrand::u32(..);
        let body = &record.encode_to_vec();
        let bytes = [segment::header(salt), Record { first, body }.encode(salt)].concat();
        files::replace(&*self.disk, &self.segment_path(number), |file| {
            Ok(file.write_all(&bytes)?)
        })?;
        let tail = segment::read(&bytes, |_, _| Ok(()))?;
        let written = segment::HEADER_SIZE as u64..tail.offset;
        Ok((self.resume_segment(number, tail)?, written))
    }

    fn load(&self, last_segment: u64) -> Result<Loaded> {
        let mut checkpoints = self.list(CHECKPOINT)?;
        let Some(newest) = checkpoints.pop() else {
            return self.replay(None, last_segment);
        };
        let error = match self.read_checkpoint(newest) {
            Ok(checkpoint) => return self.replay(Some(checkpoint), last_segment),
            Err(error) => error,
        };
        // The checkpoint before it and the journal since then hold the same.
        if error.kind() == ErrorKind::Damaged
            && let Some(older) = checkpoints.pop()
            && let Ok(checkpoint) = self.read_checkpoint(older)
            && let Ok(loaded) = self.replay(Some(checkpoint), last_segment)
            && let Some(committed) = &loaded.replay.committed
            && committed.position.last_entry.index >= newest
        {
            tracing::warn!("{error}; using the checkpoint before it");
            return Ok(loaded);
        }
        Err(error)
    }

    fn replay(&self, checkpoint: Option<Committed>, last_segment: u64) -> Result<Loaded> {
        let position = checkpoint.as_ref().map(|it| it.position.clone());
        let mut replay = Replay::from(checkpoint);
        let mut segments = self.list(JOURNAL)?;
        segments.retain(|&number| number <= last_segment);
        let needless = self.count_needless(&segments, replay.journal.end())?;

        let mut last: Option<(u64, Tail)> = None;
        for &number in &segments[needless..] {
            if let Some((previous, tail)) = &last
                && tail.is_torn
            {
                let path = self.segment_path(*previous);
                fail!(
                    Damaged,
                    "{}, offset {}: its last record is damaged",
                    path.display(),
                    tail.offset
                );
            }
            let path = self.segment_path(number);
            let bytes = files::read_start(&*self.disk, &path, u64::MAX)?;
            let tail = replay
                .read_segment(number, &bytes)
                .context(path.display())?;
            last = Some((number, tail));
        }
        replay.check_complete().context(self.path.display())?;
        Ok(Loaded {
            checkpoint: position,
            replay,
            tail: last,
        })
    }

    /// How many of these segments come before the newest that has all entries from `index` on.
    fn count_needless(&self, segments: &[u64], index: u64) -> Result<usize> {
        for (count, &number) in segments.iter().enumerate().rev() {
            let path = self.segment_path(number);
            let start = files::read_start(&*self.disk, &path, segment::START_SIZE as u64)?;
            if segment::first_of(&start).is_some_and(|first| first <= index) {
                return Ok(count);
            }
        }
        Ok(0)
    }

    /// All that the log holds, whether the other masters have agreed to it or not.
    pub fn read_everything(&self) -> Result<Option<Committed>> {
        self.load(u64::MAX)?.replay.take_all_as_committed()
    }

    pub fn read_entries(&self, located: Located) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for extent in &located.extents {
            let path = self.segment_path(extent.segment);
            self.read_extent(extent, &mut entries)
                .context(path.display())?;
        }
        entries.extend(located.cached);
        if !entries
            .iter()
            .map(|entry| entry.id.index)
            .eq(located.indexes.clone())
        {
            fail!(
                Damaged,
                "{}: the journal lacks some of the entries {:?}",
                self.path.display(),
                located.indexes
            );
        }
        Ok(entries)
    }

    fn read_extent(&self, extent: &Extent, entries: &mut Vec<Entry>) -> Result<()> {
        let file = self
            .disk
            .open(&self.segment_path(extent.segment), Access::Read)?;
        let mut header = [0; segment::HEADER_SIZE];
        file.read_exact_at(&mut header, 0)?;
        let salt = segment::read_salt(&header)?;
        let mut bytes = vec![0; (extent.bytes.end - extent.bytes.start) as usize];
        file.read_exact_at(&mut bytes, extent.bytes.start)?;

        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let Some(record) = Record::decode(salt, rest) else {
                let offset = extent.bytes.end - rest.len() as u64;
                fail!(Damaged, "offset {offset}: a record is damaged");
            };
            let mut held = replay::decode(&record)?.entries;
            held.retain(|entry| extent.indexes.contains(&entry.id.index));
            entries.append(&mut held);
            rest = &rest[record.size()..];
        }
        Ok(())
    }

    // Checkpoints.

    pub fn read_checkpoint(&self, index: u64) -> Result<Committed> {
        files::read_with(
            &*self.disk,
            &self.checkpoint_path(index),
            checkpoint::read_from,
        )
    }

    fn write_checkpoint(&self, Committed { state, position }: &Committed) -> Result<()> {
        let path = self.checkpoint_path(position.last_entry.index);
        files::replace(&*self.disk, &path, |file| {
            checkpoint::write_to(file, state, position)
        })
    }

    pub fn newest_checkpoint(&self) -> Result<Position> {
        let Some(index) = self.list(CHECKPOINT)?.pop() else {
            fail!(NotFound, "{} has no checkpoint", self.path.display());
        };
        files::read_with(&*self.disk, &self.checkpoint_path(index), |file, _| {
            checkpoint::read_position(file)
        })
    }

    /// Writes a checkpoint of all that is known to be committed at the end of a sealed segment.
    pub fn build_checkpoint(&self, last_segment: u64) -> Result<()> {
        let loaded = self.load(last_segment)?;
        if let Some(committed) = &loaded.replay.committed
            && loaded.checkpoint.as_ref() != Some(&committed.position)
        {
            self.write_checkpoint(committed)?;
        }
        Ok(())
    }

    /// Starts to take in another master's checkpoint.
    pub fn receive_checkpoint(&self) -> Result<Incoming<D>> {
        let name = format!("incoming-{:016x}.{UNFINISHED_SUFFIX}", fastrand::u64(..));
        let path = self.path.join(name);
        Ok(Incoming {
            file: Box::new(files::create(&*self.disk, &path).context(path.display())?),
            folder: self.clone(),
            path,
        })
    }

    /// Deletes the files that a start from the checkpoint after this entry would not read.
    pub fn remove_before(&self, index: u64) -> Result<()> {
        let mut needless = Vec::new();
        for older in self.list(CHECKPOINT)? {
            if older < index {
                needless.push(self.checkpoint_path(older));
            }
        }
        let segments = self.list(JOURNAL)?;
        for &number in &segments[..self.count_needless(&segments, index + 1)?] {
            needless.push(self.segment_path(number));
        }
        for path in needless {
            self.disk.remove_file(&path).context(path.display())?;
        }
        Ok(())
    }
}

/// A checkpoint on its way in. It is deleted unless it is installed.
pub struct Incoming<D: Disk> {
    folder: Folder<D>,
    path: PathBuf,
    file: Box<dyn Write + Send + Sync>,
}

impl<D: Disk> Incoming<D> {
    pub fn write(&mut self, part: &[u8]) -> Result<()> {
        self.file.write_all(part).context(self.path.display())
    }

    /// Syncs it, and reads it back.
    pub fn finish(&mut self) -> Result<Committed> {
        self.file.flush().context(self.path.display())?;
        files::read_with(&*self.folder.disk, &self.path, checkpoint::read_from)
    }

    pub fn install(self, position: &Position) -> Result<()> {
        let path = self.folder.checkpoint_path(position.last_entry.index);
        files::publish(&*self.folder.disk, &self.path, &path).context(path.display())
    }
}

impl<D: Disk> Drop for Incoming<D> {
    fn drop(&mut self) {
        let _ = self.folder.disk.remove_file(&self.path);
    }
}

/// Writes the records that a [`Journal`] gives, each with a sync.
pub struct JournalWriter<D: Disk> {
    folder: Folder<D>,
    segment: SegmentWriter<D::File>,
}

impl<D: Disk> JournalWriter<D> {
    pub fn segment(&self) -> u64 {
        self.segment.number()
    }

    pub fn append(&mut self, first: u64, record: &JournalRecord) -> Result<Extent> {
        let body = &record.encode_to_vec();
        let bytes = self.segment.append(&Record { first, body })?;
        Ok(self.extent(first, record, bytes))
    }

    /// Seals the segment, and begins the next with this record. After a failure nothing may be
    /// appended, since the new file may be there already, but it may be tried again.
    pub fn roll(&mut self, first: u64, record: &JournalRecord) -> Result<Extent> {
        let (segment, bytes) = self
            .folder
            .start_segment(self.segment() + 1, first, record)?;
        self.segment = segment;
        Ok(self.extent(first, record, bytes))
    }

    fn extent(&self, first: u64, record: &JournalRecord, bytes: Range<u64>) -> Extent {
        Extent {
            indexes: first..first + record.entries.len() as u64,
            segment: self.segment(),
            bytes,
        }
    }
}
