//! What a Streaming job's settings say about lines, keys and partitions.

use memchr::memmem::Finder;
use sengi_base::fail;
use sengi_base::settings::{self, Configure};
use sengi_dfs::Settings;

use super::classes::provided;
use super::input::Format;
use super::key_fields::{self, KeyFields};
use crate::key::hadoop_hash;
use crate::partition::reducer_of;
use crate::{Key, Result};

/// How pairs become lines of a command's input, or lines of its output become pairs.
pub struct Framing {
    separator: Finder<'static>,
    key_fields: usize,
    /// A line is a key alone.
    pub is_key_only: bool,
}

impl Framing {
    /// `stream` is a name such as `map.output`.
    fn of(settings: &Settings, stream: &str, key_fields: u32) -> sengi_base::Result<Self> {
        let is_key_only = match settings
            .text(&format!("stream.{stream}"))
            .unwrap_or("text")
            .trim()
            .to_lowercase()
            .as_str()
        {
            "text" => false,
            "keyonlytext" => true,
            other => fail!(
                Unsupported,
                "-io {other} (stream.{stream}) is not provided; text and keyonlytext are"
            ),
        };
        let separator = settings
            .text(&format!("stream.{stream}.field.separator"))
            .unwrap_or("\t");
        Ok(Self {
            separator: Finder::new(separator).into_owned(),
            key_fields: key_fields as usize,
            is_key_only,
        })
    }

    #[inline]
    pub fn join<'a>(&'a self, key: &'a [u8], value: &'a [u8]) -> [&'a [u8]; 4] {
        if self.is_key_only {
            [key, b"", b"", b"\n"]
        } else {
            [key, self.separator.needle(), value, b"\n"]
        }
    }

    #[inline]
    pub fn cut<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let found = match self.separator.needle() {
            _ if self.is_key_only => None,
            [] => None,
            &[byte] if self.key_fields == 1 => memchr::memchr(byte, line),
            _ => self.separator.find_iter(line).nth(self.key_fields - 1),
        };
        found.map_or((line, &[]), |at| {
            (&line[..at], &line[at + self.separator.needle().len()..])
        })
    }
}

enum Partitioner {
    Bytes,
    Offset,
    JavaString,
    Fields(Box<KeyFields>),
}

pub struct Rules {
    pub map_input: Framing,
    pub map_output: Framing,
    pub reduce_input: Framing,
    pub reduce_output: Framing,
    pub combine_output: Framing,
    pub ignores_key: bool,
    pub writes_output: bool,
    order: Option<KeyFields>,
    partitioner: Partitioner,
}

impl Rules {
    pub fn new(settings: &Settings, has_mapper: bool) -> Result<Self> {
        let fields = |options: &str| {
            KeyFields::parse(options, settings.verbatim(&settings::KEY_FIELD_SEPARATOR))
        };
        let (format, map_fields) = (
            Format::of(settings)?,
            settings.get(&settings::MAP_KEY_FIELDS),
        );
        let (reduce_fields, keys_are_offsets) = (
            settings.get(&settings::REDUCE_KEY_FIELDS),
            !has_mapper && format.has_offsets(),
        );

        let comparators = [("", false), ("KeyFieldBasedComparator", true)];
        let order = match provided(
            "comparator",
            settings.verbatim(&settings::COMPARATOR),
            &comparators,
        )? {
            true => Some(fields(settings.verbatim(&settings::COMPARATOR_OPTIONS))?),
            false => keys_are_offsets.then(|| fields("-n")).transpose()?,
        };
        let partitioners = [
            ("HashPartitioner", false),
            ("KeyFieldBasedPartitioner", true),
        ];
        let by_fields = provided(
            "partitioner",
            settings.verbatim(&settings::PARTITIONER),
            &partitioners,
        )?;
        let leading = settings
            .get(&settings::PARTITION_FIELDS)
            .filter(|&count| count > 0)
            .map(|count| format!("-k1,{count}"));
        let partitioner = match leading
            .as_deref()
            .unwrap_or(settings.verbatim(&settings::PARTITIONER_OPTIONS).trim())
        {
            _ if !by_fields && keys_are_offsets => Partitioner::Offset,
            _ if !by_fields => Partitioner::Bytes,
            "" => Partitioner::JavaString,
            options => Partitioner::Fields(Box::new(fields(options)?)),
        };
        let outputs = [("TextOutputFormat", true), ("NullOutputFormat", false)];
        Ok(Self {
            map_input: Framing::of(settings, "map.input", 1)?,
            map_output: Framing::of(settings, "map.output", map_fields)?,
            reduce_input: Framing::of(settings, "reduce.input", 1)?,
            reduce_output: Framing::of(settings, "reduce.output", reduce_fields.unwrap_or(1))?,
            combine_output: Framing::of(
                settings,
                "reduce.output",
                reduce_fields.unwrap_or(map_fields),
            )?,
            ignores_key: settings
                .get(&settings::IGNORE_KEY)
                .unwrap_or(format == Format::Text),
            writes_output: provided(
                "output format",
                settings.verbatim(&settings::OUTPUT_FORMAT),
                &outputs,
            )?,
            order: order.filter(|_| settings.get(&settings::REDUCES) > 0),
            partitioner,
        })
    }

    /// The bytes that the engine sorts a key by.
    #[inline]
    pub fn sortable<'a>(&self, key: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(order) = &self.order else { return key };
        order.encode(key, scratch);
        scratch
    }

    #[inline]
    pub fn original<'a>(&self, sortable: &'a [u8]) -> &'a [u8] {
        if self.order.is_some() {
            key_fields::original(sortable)
        } else {
            sortable
        }
    }

    #[inline]
    pub fn partition(&self, sortable: &[u8], reduces: u32) -> u32 {
        let (key, text) = (self.original(sortable), || {
            String::from_utf8_lossy(self.original(sortable))
        });
        let hash = match &self.partitioner {
            _ if reduces == 1 => 0,
            Partitioner::Bytes => hadoop_hash(1, key),
            Partitioner::Offset => text()
                .parse::<i64>()
                .map_or(key.hash_code() as i32, |offset| offset as i32),
            Partitioner::JavaString => text().encode_utf16().fold(0i32, |it, unit| {
                it.wrapping_mul(31).wrapping_add(unit.into())
            }),
            Partitioner::Fields(fields) => fields.hash(key),
        };
        reducer_of((hash & i32::MAX) as u32, reduces)
    }
}
