//! Hadoop's SequenceFiles: pairs of serialised Java objects.
//!
//! ```text
//! header:  SEQ 6 | key class | value class | compressed? | in blocks? | [codec class] | metadata | marker
//! record:  length of key and value | length of key | key | value
//! block:   number of records | keys' lengths | keys | values' lengths | values
//! sync:    -1 | marker
//! ```
//!
//! A file holds records, or else blocks. With record compression each value is packed by itself. Each of a block's
//! four parts is packed, and follows its length. A sync comes before every block, and now and then between records.
//!
//! The marker is 16 random bytes, so a reader can find the next sync from any place. A split has what follows each
//! sync that starts in it. The first split also has what follows the header.
//!
//! Left out: versions before 6, which is from 2007, and classes other than those in `writable.rs`.

mod header;
mod reader;
#[cfg(test)]
mod tests;
mod writable;
mod writer;

use std::io::{BufRead, BufWriter, Seek};
use std::marker::PhantomData;

use sengi_base::settings::{COMPRESSION_TYPE, Configure, LAZY_OUTPUT, SEQUENCE_BLOCK_SIZE};
use sengi_base::{Context, ErrorKind, error};
use sengi_dfs::Settings;
use sengi_spec::counters;

use self::header::{Compression, Header};
use self::reader::SequenceReader;
use self::writer::SequenceWriter;
use super::planner::Folders;
use super::{
    FileSplit, Input, Output, PartFile, Planner, RawOutput, Rejected, Split, output_codec,
};
use crate::{Result, Task};

pub use self::writable::{Class, Writable, bytes_of};

const USUAL_HEADER_SIZE: u64 = 4 << 10;
const BUFFER_SIZE: usize = 64 << 10;

/// One pair as it is stored, with the classes that can read it.
pub struct Pair<'a> {
    pub key_class: Class,
    pub key: &'a [u8],
    pub value_class: Class,
    pub value: &'a [u8],
}

impl Pair<'_> {
    fn decode<K: Writable, V: Writable>(&self) -> sengi_base::Result<(K, V)> {
        let key = K::from_java(self.key_class, self.key).context("its key")?;
        let value = V::from_java(self.value_class, self.value).context("its value")?;
        Ok((key, value))
    }
}

pub fn split_sequence_files(planner: &Planner) -> Result<Vec<Split<FileSplit>>> {
    planner.split_files(&planner.files_with(Folders::MapFiles)?)
}

pub fn read_pairs(
    split: &FileSplit,
    task: &Task,
    mut each: impl FnMut(Pair) -> Result<()>,
) -> Result<()> {
    let mut file = split.open(task)?;
    if file.length() == 0 {
        return Ok(());
    }
    file.rewind()?;
    file.expect_end(USUAL_HEADER_SIZE);
    let header = Header::read(&mut file).context(&split.path)?;
    file.expect_end(split.range().end);
    let mut reader = SequenceReader::new(file, header, split.range()).context(&split.path)?;
    loop {
        task.reach(reader.position());
        match reader.next().context(&split.path)? {
            Some(pair) => each(pair)?,
            None => return Ok(()),
        }
    }
}

/// Calls `print` with a line for each pair, as Hadoop's `fs -text` has it, some lines at a time.
pub fn print_pairs(
    mut file: impl BufRead + Seek,
    print: impl FnMut(&[u8]) -> sengi_base::Result<()>,
) -> sengi_base::Result<()> {
    let header = Header::read(&mut file)?;
    let mut reader = SequenceReader::new(file, header, 0..u64::MAX)?;
    super::tables::print_lines(|lines| append_line(&mut reader, lines), print)
}

/// Returns false at the file's end.
fn append_line(
    reader: &mut SequenceReader<impl BufRead + Seek>,
    lines: &mut Vec<u8>,
) -> sengi_base::Result<bool> {
    let Some(pair) = reader.next()? else {
        return Ok(false);
    };
    pair.key_class.write_text(pair.key, lines)?;
    lines.push(b'\t');
    pair.value_class.write_text(pair.value, lines)?;
    lines.push(b'\n');
    Ok(true)
}

/// The pairs of Hadoop's SequenceFiles, with any kind of compression. A file of other classes than those of `K` and
/// `V` fails the job.
pub struct SequenceFileInput<K, V>(PhantomData<fn() -> (K, V)>);

impl<K: Writable, V: Writable> Input for SequenceFileInput<K, V> {
    type Split = FileSplit;
    type Record<'a> = (K, V);

    fn file_of(split: &FileSplit) -> Option<&str> {
        Some(&split.path)
    }

    fn splits(planner: &Planner) -> Result<Vec<Split<FileSplit>>> {
        split_sequence_files(planner)
    }

    fn read(
        split: FileSplit,
        task: &Task,
        mut each: impl FnMut((K, V)) -> Result<()>,
    ) -> Result<()> {
        let mut number = 0;
        read_pairs(&split, task, |pair| {
            number += 1;
            match pair.decode() {
                Ok(decoded) => each(decoded),
                // A wrong class is a fault of the whole file.
                Err(cause) if cause.kind() != ErrorKind::InvalidInput => {
                    Err(cause).context(&split.path)?
                }
                Err(cause) => task.reject(Rejected {
                    place: format!("pair {number} of the split at byte {}", split.range().start),
                    cause: cause.to_string(),
                    text: None,
                }),
            }
        })
    }
}

fn compression_of(settings: &Settings) -> Result<Compression> {
    let Some(codec) = output_codec(settings)? else {
        return Ok(Compression::None);
    };
    let kind = settings.verbatim(&COMPRESSION_TYPE);
    match kind.trim().to_ascii_uppercase().as_str() {
        "NONE" => Ok(Compression::None),
        "RECORD" => Ok(Compression::Record(codec)),
        "BLOCK" => Ok(Compression::Block(codec)),
        _ => {
            let setting = COMPRESSION_TYPE.name;
            Err(error!(
                InvalidInput,
                "{setting} is {kind:?}; expected NONE, RECORD or BLOCK"
            )
            .into())
        }
    }
}

/// A task's part file. It is made at the first pair, whose classes are then the file's.
pub struct SequencePart {
    task: Task,
    writer: Option<SequenceWriter<BufWriter<PartFile>>>,
    /// For a file that gets no pair.
    usual_classes: [Class; 2],
    records: u64,
}

impl SequencePart {
    pub fn check(settings: &Settings) -> Result<()> {
        RawOutput::check_job_settings(settings)?;
        compression_of(settings).map(drop)
    }

    pub fn new(task: &Task, usual_classes: [Class; 2]) -> Self {
        Self {
            task: task.clone(),
            writer: None,
            usual_classes,
            records: 0,
        }
    }

    fn create(
        &self,
        [key_class, value_class]: [Class; 2],
    ) -> Result<SequenceWriter<BufWriter<PartFile>>> {
        let header = Header {
            key_class,
            value_class,
            compression: compression_of(self.task.settings())?,
            marker: fastrand::u128(..).to_le_bytes(),
        };
        let file = PartFile::create(&self.task, "", &self.task.part_name(), None)?;
        let block_size = self.task.setting(&SEQUENCE_BLOCK_SIZE) as usize;
        Ok(SequenceWriter::new(
            BufWriter::with_capacity(BUFFER_SIZE, file),
            header,
            block_size,
        )?)
    }

    pub fn write(&mut self, pair: Pair) -> Result<()> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.create([pair.key_class, pair.value_class])?,
        };
        self.writer.insert(writer).write(pair.key, pair.value)?;
        self.records += 1;
        self.task.keep_alive();
        self.task.check_not_stopped()
    }

    pub fn close(mut self) -> Result<()> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None if self.task.setting(&LAZY_OUTPUT) => return Ok(()),
            None => self.create(self.usual_classes)?,
        };
        if !self.task.is_map() {
            self.task
                .count(counters::REDUCE_OUTPUT_RECORDS, self.records);
        }
        writer
            .finish()?
            .into_inner()
            .map_err(|error| error.into_error())?
            .close()
    }
}

/// Writes pairs as a SequenceFile. `mapreduce.output.fileoutputformat.compress` and its `.type` and `.codec` choose
/// the compression.
pub struct SequenceFileOutput<K, V> {
    part: SequencePart,
    key: Vec<u8>,
    value: Vec<u8>,
    pair: PhantomData<fn(K, V)>,
}

impl<K: Writable, V: Writable> SequenceFileOutput<K, V> {
    /// Writes one pair.
    pub fn write(&mut self, key: &K, value: &V) -> Result<()> {
        self.key.clear();
        self.value.clear();
        key.to_java(&mut self.key);
        value.to_java(&mut self.value);
        self.part.write(Pair {
            key_class: K::CLASS,
            key: &self.key,
            value_class: V::CLASS,
            value: &self.value,
        })
    }
}

impl<K: Writable, V: Writable> Output for SequenceFileOutput<K, V> {
    fn check_job_settings(settings: &Settings) -> Result<()> {
        SequencePart::check(settings)
    }

    fn open(task: &Task) -> Result<Self> {
        Ok(Self {
            part: SequencePart::new(task, [K::CLASS, V::CLASS]),
            key: Vec::new(),
            value: Vec::new(),
            pair: PhantomData,
        })
    }

    fn close(self) -> Result<()> {
        self.part.close()
    }
}
