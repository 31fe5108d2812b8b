//! Open files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use sengi_base::{Context, Result};

use crate::cluster::{ClusterReader, ClusterWriter};
use crate::hadoop::{self, HdfsReader, HdfsWriter};

/// How much of a mapped file is handed out at a time, so that a caller who scans all of it stays
/// near its position.
const MAPPED_WINDOW: usize = 1 << 20;

pub(crate) enum Source {
    Cluster(Box<ClusterReader>),
    Hdfs(Box<HdfsReader>),
    Local {
        file: BufReader<File>,
        path: String,
        length: u64,
    },
    Mapped(io::Cursor<memmap2::Mmap>),
}

/// A file open for reading. It has its own buffer. On a cluster every byte is verified, and a
/// replica that fails is passed over for another.
pub struct Reader(pub(crate) Source);

impl Reader {
    /// The file's length when it was opened, including what a writer had flushed by then.
    pub fn length(&self) -> u64 {
        match &self.0 {
            Source::Cluster(reader) => reader.length(),
            Source::Hdfs(reader) => reader.length(),
            Source::Local { length, .. } => *length,
            Source::Mapped(map) => map.get_ref().len() as u64,
        }
    }

    /// Says where reading will probably stop, so that no more than that is fetched ahead. Reading
    /// on still works.
    pub fn expect_end(&mut self, offset: u64) {
        if let Source::Cluster(reader) = &mut self.0 {
            reader.expected_end = offset;
        }
    }

    /// Reads `length` bytes from `offset` on, or as many as the file has there. It fetches no more
    /// than that, and leaves the reader's own position as it was.
    pub fn read_at(&mut self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let position = self.stream_position()?;
        let expected_end = match &self.0 {
            Source::Cluster(reader) => reader.expected_end,
            _ => u64::MAX,
        };
        self.seek(SeekFrom::Start(offset.min(self.length())))?;
        self.expect_end(offset.saturating_add(length as u64));
        let mut bytes =
            Vec::with_capacity(length.min(self.length().saturating_sub(offset) as usize));
        let outcome = self.take(length as u64).read_to_end(&mut bytes);
        self.expect_end(expected_end);
        self.seek(SeekFrom::Start(position))?;
        outcome?;
        Ok(bytes)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Source::Local { file, path, .. } = &mut self.0 {
            return Ok(file.read(buffer).context(path)?);
        }
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(match &mut self.0 {
            Source::Cluster(reader) => reader.fill()?,
            Source::Hdfs(reader) => reader.fill()?,
            Source::Local { file, path, .. } => file.fill_buf().context(path)?,
            Source::Mapped(map) => {
                let rest = map.fill_buf()?;
                &rest[..rest.len().min(MAPPED_WINDOW)]
            }
        })
    }

    fn consume(&mut self, count: usize) {
        match &mut self.0 {
            Source::Cluster(reader) => reader.position += count as u64,
            Source::Hdfs(reader) => reader.position += count as u64,
            Source::Local { file, .. } => file.consume(count),
            Source::Mapped(map) => map.consume(count),
        }
    }
}

impl Seek for Reader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let length = self.length();
        let position = match &mut self.0 {
            Source::Local { file, .. } => return file.seek(target),
            Source::Mapped(map) => return map.seek(target),
            Source::Cluster(reader) => &mut reader.position,
            Source::Hdfs(reader) => &mut reader.position,
        };
        *position = sought(target, *position, length)?;
        Ok(*position)
    }

    /// A seek would discard a local file's buffer.
    fn stream_position(&mut self) -> io::Result<u64> {
        match &mut self.0 {
            Source::Local { file, .. } => file.stream_position(),
            Source::Mapped(map) => Ok(map.position()),
            Source::Cluster(reader) => Ok(reader.position),
            Source::Hdfs(reader) => Ok(reader.position),
        }
    }
}

/// Where a seek leads.
pub(crate) fn sought(target: SeekFrom, position: u64, length: u64) -> io::Result<u64> {
    let sought = match target {
        SeekFrom::Start(sought) => Some(sought),
        SeekFrom::Current(step) => position.checked_add_signed(step),
        SeekFrom::End(step) => length.checked_add_signed(step),
    };
    let message = "cannot seek before the start of a file";
    sought.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, message))
}

pub(crate) enum Sink {
    Cluster(Box<ClusterWriter>),
    Hdfs(Box<HdfsWriter>),
    Local { file: BufWriter<File>, path: String },
}

/// A file open for writing. It has its own buffer.
///
/// A writer that is dropped writes what it holds and closes the file, but only [`Writer::close`] can
/// say that this has failed. [`Write::flush`] is Hadoop's `hflush`: new readers see the bytes.
pub struct Writer(pub(crate) Sink);

impl Writer {
    /// Hadoop's `hsync`: the bytes so far are on the disk of every replica.
    pub fn sync(&mut self) -> Result<()> {
        match &mut self.0 {
            Sink::Cluster(writer) => writer.hsync(),
            Sink::Hdfs(_) => Err(hadoop::unsupported("hsync")),
            Sink::Local { file, path } => file
                .flush()
                .and_then(|()| file.get_ref().sync_data())
                .context(path),
        }
    }

    /// Finishes the file. On a cluster it then survives crashes and power cuts.
    pub fn close(self) -> Result<()> {
        match self.0 {
            Sink::Cluster(writer) => writer.close(),
            Sink::Hdfs(writer) => writer.close(),
            Sink::Local { mut file, path } => file.flush().context(path),
        }
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(match &mut self.0 {
            Sink::Cluster(writer) => writer.write(bytes)?,
            Sink::Hdfs(writer) => writer.write(bytes)?,
            Sink::Local { file, path } => file.write(bytes).context(path)?,
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Sink::Cluster(writer) => writer.hflush()?,
            Sink::Hdfs(_) => return Err(hadoop::unsupported("hflush").into()),
            Sink::Local { file, path } => file.flush().context(path)?,
        }
        Ok(())
    }
}

/// The id of the cluster's file that a writer writes.
pub fn file_id(writer: &Writer) -> Option<u64> {
    match &writer.0 {
        Sink::Cluster(writer) => Some(writer.file_id()),
        Sink::Hdfs(_) | Sink::Local { .. } => None,
    }
}

/// Refuses at once to write more bytes than a cluster's file has blocks for, which would otherwise
/// show only at the end.
pub fn check_room(writer: &Writer, bytes: u64) -> Result<()> {
    match &writer.0 {
        Sink::Cluster(writer) => writer.check_room(bytes),
        Sink::Hdfs(_) | Sink::Local { .. } => Ok(()),
    }
}
