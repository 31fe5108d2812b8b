//! A log on disk, which keeps its head and its tail within a limit.
//!
//! The first half of the limit goes to `ATTEMPT.log`, as plain text. Most logs end there. The rest
//! goes round and round in `ATTEMPT.tail`, whose header gives the size of that ring and how many
//! bytes it has been given. A reader sees one text: the head, a note if bytes have been
//! overwritten, and the ring from its oldest byte on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sengi_base::settings::TASK_LOG_LIMIT_KB;
use sengi_base::stored::Format;
use sengi_base::{Context, Result, fail};

const RING_FORMAT: Format = Format {
    name: "log tail",
    magic: *b"SENGILOG",
    version: 1,
};
const RING_HEADER_SIZE: u64 = Format::HEADER_SIZE as u64 + 16;

fn create_private(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
}

fn ring_path(log: &Path) -> PathBuf {
    log.with_extension("tail")
}

struct Ring {
    file: File,
    capacity: u64,
    /// How many bytes it has been given, including those that have been overwritten since.
    written: u64,
}

impl Ring {
    /// `None` if there is none, or its header is still to come.
    fn open(log: &Path) -> Result<Option<Self>> {
        let mut header = Vec::new();
        let file = match File::open(ring_path(log)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        (&file).take(RING_HEADER_SIZE).read_to_end(&mut header)?;
        if header.len() < RING_HEADER_SIZE as usize || header.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let (numbers, _) = RING_FORMAT.check(&header)?.as_chunks();
        let capacity = u64::from_le_bytes(numbers[0]);
        let written = u64::from_le_bytes(numbers[1]);
        if capacity == 0 || capacity.min(written) > file.metadata()?.len() {
            fail!(Damaged, "its tail is damaged");
        }
        Ok(Some(Self {
            file,
            capacity,
            written,
        }))
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let position = self.written % self.capacity;
            let count = (self.capacity - position).min(bytes.len() as u64);
            let (part, rest) = bytes.split_at(count as usize);
            self.file.write_all_at(part, RING_HEADER_SIZE + position)?;
            self.written += count;
            bytes = rest;
        }
        let mut header = RING_FORMAT.header();
        header.extend(self.capacity.to_le_bytes());
        header.extend(self.written.to_le_bytes());
        self.file.write_all_at(&header, 0)
    }

    fn kept(&self) -> u64 {
        self.written.min(self.capacity)
    }

    fn dropped(&self) -> u64 {
        self.written - self.kept()
    }

    /// Reads from `offset`, which counts from the oldest byte, at most up to where the ring turns.
    fn read_at(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        if offset >= self.kept() {
            return Ok(Vec::new());
        }
        let position = (self.dropped() + offset) % self.capacity;
        let count = most.min(self.kept() - offset).min(self.capacity - position);
        read_exactly(&self.file, RING_HEADER_SIZE + position, count)
    }
}

fn read_exactly(file: &File, offset: u64, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

pub struct LogWriter {
    path: PathBuf,
    head: File,
    room_in_head: u64,
    ring_capacity: u64,
    ring: Option<Ring>,
    has_failed: bool,
}

impl LogWriter {
    pub fn create(path: &Path, limit: u64) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            head: create_private(path).context(path.display())?,
            room_in_head: limit / 2,
            ring_capacity: (limit / 2).max(1),
            ring: None,
            has_failed: false,
        })
    }

    /// A full disk costs the rest of the log, and not the attempt.
    pub fn append(&mut self, bytes: &[u8]) {
        if !self.has_failed
            && let Err(error) = self.try_append(bytes)
        {
            tracing::warn!(
                "cannot write {}, and drops the rest of it: {error}",
                self.path.display()
            );
            self.has_failed = true;
        }
    }

    fn try_append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let head_length = self.room_in_head.min(bytes.len() as u64);
        let (for_head, for_ring) = bytes.split_at(head_length as usize);
        self.head.write_all(for_head)?;
        self.room_in_head -= for_head.len() as u64;
        if for_ring.is_empty() {
            return Ok(());
        }
        let ring = match self.ring.take() {
            Some(ring) => ring,
            None => Ring {
                file: create_private(&ring_path(&self.path))?,
                capacity: self.ring_capacity,
                written: 0,
            },
        };
        self.ring.insert(ring).append(for_ring)
    }
}

/// While an attempt runs past its limit, the tail moves between one reader and the next.
pub struct LogReader {
    head: File,
    head_length: u64,
    note: String,
    ring: Option<Ring>,
}

impl LogReader {
    pub fn open(path: &Path) -> Result<Self> {
        // The ring comes first: once it exists, the head is whole.
        let ring = Ring::open(path)?;
        let head = File::open(path)?;
        let note = match ring.as_ref().map_or(0, Ring::dropped) {
            0 => String::new(),
            dropped => format!(
                "\n[sengi: {dropped} bytes were dropped here, to keep the log within the limit of {}]\n",
                TASK_LOG_LIMIT_KB.name
            ),
        };
        Ok(Self {
            head_length: head.metadata()?.len(),
            head,
            note,
            ring,
        })
    }

    /// Up to `most` bytes. There are none only at the end.
    pub fn read_at(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let ring_start = self.head_length + self.note.len() as u64;
        if offset < self.head_length {
            read_exactly(&self.head, offset, most.min(self.head_length - offset))
        } else if offset < ring_start {
            let rest = self.note.bytes().skip((offset - self.head_length) as usize);
            Ok(rest.take(most as usize).collect())
        } else if let Some(ring) = &self.ring {
            ring.read_at(offset - ring_start, most)
        } else {
            Ok(Vec::new())
        }
    }

    pub fn length(&self) -> u64 {
        let in_ring = self.ring.as_ref().map_or(0, Ring::kept);
        self.head_length + self.note.len() as u64 + in_ring
    }

    /// The last `most` bytes.
    pub fn read_end(&self, most: u64) -> io::Result<Vec<u8>> {
        let start = self.length().saturating_sub(most);
        let mut bytes = Vec::new();
        loop {
            let part = self.read_at(start + bytes.len() as u64, most)?;
            if part.is_empty() {
                return Ok(bytes);
            }
            bytes.extend(part);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_any_length_keeps_its_head_and_tail() {
        let folder = tempfile::tempdir().unwrap();
        for length in 0..60u8 {
            for piece_size in [1, 7, 100] {
                let path = folder.path().join(format!("{length}-{piece_size}.log"));
                let text: Vec<u8> = (0..length).map(|number| b'A' + number).collect();
                let mut writer = LogWriter::create(&path, 20).unwrap();
                text.chunks(piece_size)
                    .for_each(|piece| writer.append(piece));

                let reader = LogReader::open(&path).unwrap();
                let whole = reader.read_end(1000).unwrap();
                if length <= 20 {
                    assert_eq!(whole, text);
                } else {
                    assert!(reader.note.contains(&format!(" {} bytes", length - 20)));
                    assert_eq!(
                        whole,
                        [
                            &text[..10],
                            reader.note.as_bytes(),
                            &text[text.len() - 10..]
                        ]
                        .concat()
                    );
                }
                assert_eq!(
                    reader.read_end(5).unwrap(),
                    text[text.len().saturating_sub(5)..]
                );
                assert_eq!(reader.read_at(u64::MAX, 5).unwrap(), b"");
            }
        }
    }
}
