//! What an output format is, and the built-in ones.

use std::collections::BTreeMap;
use std::io::{self, Write};

use sengi_base::settings::{
    COMPRESS_OUTPUT, Configure, LAZY_OUTPUT, OUTPUT_CODEC, OUTPUT_SEPARATOR,
};
use sengi_dfs::{Settings, Writer};
use sengi_spec::counters;

use super::Codec;
use super::codec::Encoder;
use crate::{Counter, Result, Task};

const BUFFER_SIZE: usize = 64 << 10;

/// What a task writes its output to. It makes its files with [`Task::create_output`], or wraps
/// another output.
///
/// ```
/// # use sengi_mapreduce::*;
/// struct Csv(TextOutput);
///
/// impl Output for Csv {
///     fn open(task: &Task) -> Result<Self> {
///         let mut lines = TextOutput::open(task)?;
///         lines.write_line("name,total")?;
///         Ok(Self(lines))
///     }
///
///     fn close(self) -> Result<()> {
///         self.0.close()
///     }
/// }
/// ```
pub trait Output: Sized + 'static {
    /// Runs before the task's first key.
    fn open(task: &Task) -> Result<Self>;

    /// Runs after its last.
    fn close(self) -> Result<()>;
}

pub fn output_codec(settings: &Settings) -> Result<Option<Codec>> {
    if !settings.get(&COMPRESS_OUTPUT) {
        return Ok(None);
    }
    Ok(Some(Codec::named(settings.verbatim(&OUTPUT_CODEC))?))
}

/// A file that counts the bytes which reach it.
struct Counted {
    file: Writer,
    counters: [Counter; 2],
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        for counter in &self.counters {
            counter.add(count as i64);
        }
        Ok(count)
    }

    /// Nobody reads the file before it is closed.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encoder<Self> for Counted {
    fn finish(self: Box<Self>) -> io::Result<Self> {
        Ok(*self)
    }
}

/// A task's part file, holding exactly the bytes that it is given, compressed if the job's settings
/// say so.
pub struct RawOutput {
    name: String,
    file: Option<Box<dyn Encoder<Counted>>>,
    task: Task,
    buffer: Vec<u8>,
    records: u64,
}

impl RawOutput {
    /// The file is made when something is written to it.
    pub(crate) fn lazy(task: &Task, name: String) -> Self {
        Self {
            name,
            file: None,
            task: task.clone(),
            buffer: Vec::new(),
            records: 0,
        }
    }

    fn create(&self) -> Result<Box<dyn Encoder<Counted>>> {
        let codec = output_codec(self.task.settings())?;
        let name = format!("{}{}", self.name, codec.map_or("", Codec::suffix));
        let counters = [counters::BYTES_WRITTEN, counters::FILE_SYSTEM_BYTES_WRITTEN];
        let file = Counted {
            file: self.task.create_output(&name)?,
            counters: counters.map(|(group, name)| self.task.counter(group, name)),
        };
        match codec {
            Some(codec) => Ok(codec.encode(file)?),
            None => Ok(Box::new(file)),
        }
    }

    /// Writes one record, made of these parts.
    #[inline]
    pub fn write(&mut self, parts: &[&[u8]]) -> Result<()> {
        self.records += 1;
        for part in parts {
            if self.buffer.len() + part.len() > BUFFER_SIZE {
                self.pass_on(part)?;
            } else {
                self.buffer.extend_from_slice(part);
            }
        }
        Ok(())
    }

    #[cold]
    fn pass_on(&mut self, more: &[u8]) -> Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => self.create()?,
        };
        let file = self.file.insert(file);
        file.write_all(&self.buffer)?;
        file.write_all(more)?;
        self.buffer.clear();
        self.task.keep_alive();
        self.task.check_not_stopped()
    }
}

impl Output for RawOutput {
    fn open(task: &Task) -> Result<Self> {
        let mut output = Self::lazy(task, task.part_name());
        if !task.setting(&LAZY_OUTPUT) {
            output.file = Some(output.create()?);
        }
        Ok(output)
    }

    fn close(mut self) -> Result<()> {
        if self.records > 0 {
            self.pass_on(&[])?;
        }
        if !self.task.is_map() {
            self.task
                .count(counters::REDUCE_OUTPUT_RECORDS, self.records);
        }
        if let Some(encoder) = self.file {
            encoder.finish()?.file.close()?;
        }
        Ok(())
    }
}

/// What [`TextOutput`] can write: bytes, text and numbers.
pub trait Text {
    /// The bytes to write. `scratch` is empty, and free to hold them.
    fn as_text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8];
}

macro_rules! text_for {
    ($($type:ty),* => |$value:ident, $scratch:pat_param| $body:expr) => {$(
        impl Text for $type {
            #[inline]
            fn as_text<'a>(&'a self, $scratch: &'a mut Vec<u8>) -> &'a [u8] {
                let $value = self;
                $body
            }
        }
    )*};
}

impl<T: Text + ?Sized> Text for &T {
    fn as_text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        (**self).as_text(scratch)
    }
}

text_for!([u8], Vec<u8> => |bytes, _| bytes);
text_for!(str, String => |text, _| text.as_bytes());
text_for!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128 => |number, scratch| {
    scratch.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
    scratch
});
text_for!(f32, f64, bool, char => |value, scratch| {
    scratch.extend_from_slice(value.to_string().as_bytes());
    scratch
});

/// Lines of a key, a tab and a value. `mapreduce.output.textoutputformat.separator` replaces the
/// tab.
pub struct TextOutput {
    raw: RawOutput,
    separator: Vec<u8>,
    scratch: [Vec<u8>; 2],
    named: BTreeMap<String, TextOutput>,
}

impl TextOutput {
    pub(crate) fn over(raw: RawOutput) -> Self {
        let separator = raw.task.settings().verbatim(&OUTPUT_SEPARATOR).into();
        Self {
            raw,
            separator,
            scratch: Default::default(),
            named: BTreeMap::new(),
        }
    }

    /// A further file of this task, such as `rejects-r-00003` for the name `rejects`. It is made on
    /// first use.
    pub fn named(&mut self, name: &str) -> &mut Self {
        let task = &self.raw.task;
        let open = || {
            Self::over(RawOutput::lazy(
                task,
                task.part_name().replacen("part", name, 1),
            ))
        };
        self.named.entry(name.to_owned()).or_insert_with(open)
    }

    /// Writes a line of a key and a value.
    #[inline]
    pub fn write(
        &mut self,
        key: &(impl Text + ?Sized),
        value: &(impl Text + ?Sized),
    ) -> Result<()> {
        let [for_key, for_value] = &mut self.scratch;
        for_key.clear();
        for_value.clear();
        self.raw.write(&[
            key.as_text(for_key),
            &self.separator,
            value.as_text(for_value),
            b"\n",
        ])
    }

    /// Writes a line as it is.
    pub fn write_line(&mut self, line: &(impl Text + ?Sized)) -> Result<()> {
        self.scratch[0].clear();
        self.raw.write(&[line.as_text(&mut self.scratch[0]), b"\n"])
    }
}

impl Output for TextOutput {
    fn open(task: &Task) -> Result<Self> {
        RawOutput::open(task).map(Self::over)
    }

    fn close(self) -> Result<()> {
        for named in self.named.into_values() {
            named.close()?;
        }
        self.raw.close()
    }
}
