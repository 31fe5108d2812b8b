//! Avro's container files.
//!
//! A file is a header and blocks, and each of those ends with the file's own random marker. So a
//! reader can start anywhere, and find the next block. A range of the file has the blocks whose
//! preceding marker starts in it.

use std::collections::HashMap;
use std::io::{self, BufRead, Chain, Cursor, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::rc::Rc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema, Schema};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use sengi_base::{Error, Result, error, fail};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, Visitor};
use serde_json::Value as Json;

use crate::cell::{Cell, Clock, Digits, Unit};
use crate::datum::{Datum, Fields, Serde, Wanted, visit_fields};
use crate::{BadRecord, MARKER_SIZE, Partitions, Record, TableReader, find_marker};

const MAGIC: &[u8] = b"Obj\x01";

type Names = HashMap<Name, Schema>;
/// The header, and then some blocks: a whole file, as far as the library can tell.
type Excerpt<R> = Chain<Cursor<Vec<u8>>, Blocks<R>>;

/// Tells whoever shares `left` how many of its bytes have yet to be read.
struct Blocks<R> {
    bytes: Take<R>,
    left: Rc<Counter>,
}

type Counter = std::cell::Cell<u64>;

impl<R: Read> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let has_ended = count == 0 && !buffer.is_empty();
        self.left
            .set(if has_ended { 0 } else { self.bytes.limit() });
        Ok(count)
    }
}

pub struct AvroReader<R> {
    records: apache_avro::Reader<'static, Excerpt<R>>,
    /// The types that the schema refers to by name.
    names: Names,
    bytes_left: Rc<Counter>,
    start: u64,
    end: u64,
    count: u64,
}

/// A failure of the file system stays what it is, so that an outage is not taken for damage.
fn unreadable(error: apache_avro::Error) -> Error {
    let mut cause = std::error::Error::source(&error);
    while let Some(next) = cause {
        if let Some(inner) = next
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
            && let Some(own) = inner.downcast_ref::<Error>()
        {
            return own.clone();
        }
        cause = next.source();
    }
    error!(Damaged, "it is not an Avro file, or is damaged: {error}")
}

/// The library refuses a default that does not fit its field, though Java writes and reads such
/// files. Only a reader with a schema of its own would use them.
fn drop_defaults(schema: &mut Json) {
    match schema {
        Json::Array(parts) => parts.iter_mut().for_each(drop_defaults),
        Json::Object(parts) => {
            parts.remove("default");
            parts.values_mut().for_each(drop_defaults);
        }
        _ => {}
    }
}

/// Returns the header with no defaults in its schema, and leaves the file at its end.
fn read_header(file: &mut (impl Read + Seek)) -> Result<Vec<u8>> {
    file.rewind()?;
    let mut magic = Vec::new();
    file.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    if magic != MAGIC {
        fail!(Damaged, "it is not an Avro file");
    }
    let metadata_schema = Schema::map(Schema::Bytes).build();
    let reader = GenericDatumReader::builder(&metadata_schema).build();
    let mut metadata = reader
        .and_then(|it| it.read_value(file))
        .map_err(unreadable)?;
    if let Value::Map(entries) = &mut metadata
        && let Some(Value::Bytes(text)) = entries.get_mut("avro.schema")
        && let Ok(mut schema) = serde_json::from_slice(text)
    {
        drop_defaults(&mut schema);
        *text = schema.to_string().into_bytes();
    }
    let writer = GenericDatumWriter::builder(&metadata_schema).build();
    let metadata = writer
        .and_then(|it| it.write_value_to_vec(metadata))
        .map_err(unreadable)?;
    let mut marker = Vec::new();
    if file.take(MARKER_SIZE as u64).read_to_end(&mut marker)? < MARKER_SIZE {
        fail!(Damaged, "it ends in its header");
    }
    Ok([magic, metadata, marker].concat())
}

impl<R: BufRead + Seek> AvroReader<R> {
    pub fn new(mut file: R, range: Range<u64>) -> Result<Self> {
        let header = read_header(&mut file)?;
        let marker = &header[header.len() - MARKER_SIZE..];
        // Avro C has also put the marker among the metadata, so the search starts after that.
        let first_marker = file.stream_position()? - MARKER_SIZE as u64;
        let length = file.seek(SeekFrom::End(0))?;
        let last_marker = length - MARKER_SIZE as u64;
        if range.end >= length && find_marker(&mut file, marker, last_marker)?.is_none() {
            fail!(Damaged, "it ends in the middle of a block");
        }
        let mut block_after = |offset: u64| -> io::Result<u64> {
            Ok(
                find_marker(&mut file, marker, offset.clamp(first_marker, length))?
                    .unwrap_or(length),
            )
        };
        let end = block_after(range.end)?;
        let start = block_after(range.start)?;
        file.seek(SeekFrom::Start(start))?;
        let bytes_left = Rc::new(Counter::new(end - start));
        let excerpt = Cursor::new(header).chain(Blocks {
            bytes: file.take(end - start),
            left: bytes_left.clone(),
        });
        let records = apache_avro::Reader::new(excerpt).map_err(unreadable)?;
        let resolved = ResolvedSchema::new(records.writer_schema()).map_err(unreadable)?;
        let mut names = Names::new();
        for (name, &schema) in resolved.get_names() {
            names.insert(name.clone(), schema.clone());
        }
        Ok(Self {
            records,
            names,
            bytes_left,
            start,
            end,
            count: 0,
        })
    }
}

impl<R: Read> TableReader for AvroReader<R> {
    fn next<T: DeserializeOwned>(&mut self, partitions: &Partitions) -> Result<Option<Record<T>>> {
        // The library also stops at a block that has no records.
        let value = loop {
            match self.records.next() {
                Some(value) => break value,
                None if self.bytes_left.get() == 0 => return Ok(None),
                None => {}
            }
        };
        self.count += 1;
        let value = value.map_err(unreadable)?;
        let record = Typed::new(&value, self.records.writer_schema(), &self.names);
        Ok(Some(partitions.read(Serde(record))))
    }

    fn offset(&self) -> u64 {
        self.end - self.bytes_left.get()
    }

    fn place(&self) -> String {
        format!("record {} after offset {}", self.count, self.start)
    }
}

/// A value with its schema, which alone knows a decimal's scale.
#[derive(Clone, Copy)]
struct Typed<'a> {
    value: &'a Value,
    schema: &'a Schema,
    names: &'a Names,
}

impl<'a> Typed<'a> {
    /// Sees through unions and named types.
    fn new(value: &'a Value, schema: &'a Schema, names: &'a Names) -> Self {
        match (value, schema) {
            (_, Schema::Ref { name }) if names.contains_key(name) => {
                Self::new(value, &names[name], names)
            }
            (Value::Union(index, chosen), Schema::Union(union)) => {
                Self::new(chosen, &union.variants()[*index as usize], names)
            }
            _ => Self {
                value,
                schema,
                names,
            },
        }
    }

    fn cell(&self) -> Record<Cell<'a>> {
        Ok(match self.value {
            Value::Null => Cell::Null,
            &Value::Boolean(value) => Cell::Bool(value),
            &Value::Int(number) => Cell::Signed(number.into()),
            &Value::Long(number) => Cell::Signed(number),
            &Value::Float(number) => Cell::Float(number),
            &Value::Double(number) => Cell::Double(number),
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => Cell::Bytes(bytes),
            Value::String(text) | Value::Enum(_, text) => Cell::Text(text.as_bytes()),
            Value::Uuid(uuid) => Cell::Uuid(uuid.as_bytes()),
            &Value::Date(days) => Cell::Date(days),
            &Value::TimeMillis(count) => Cell::Time(count.into(), Unit::Millis, Clock::TimeOfDay),
            &Value::TimeMicros(count) => Cell::Time(count, Unit::Micros, Clock::TimeOfDay),
            &Value::TimestampMillis(count) => Cell::Time(count, Unit::Millis, Clock::Utc),
            &Value::TimestampMicros(count) => Cell::Time(count, Unit::Micros, Clock::Utc),
            &Value::TimestampNanos(count) => Cell::Time(count, Unit::Nanos, Clock::Utc),
            &Value::LocalTimestampMillis(count) => Cell::Time(count, Unit::Millis, Clock::Local),
            &Value::LocalTimestampMicros(count) => Cell::Time(count, Unit::Micros, Clock::Local),
            &Value::LocalTimestampNanos(count) => Cell::Time(count, Unit::Nanos, Clock::Local),
            _ => return Err(BadRecord::new("sengi does not read this type of Avro")),
        })
    }
}

impl Datum for Typed<'_> {
    fn take_null(&mut self) -> bool {
        matches!(self.value, Value::Null)
    }

    fn visit<'de, V: Visitor<'de>>(self, wanted: Wanted, visitor: V) -> Record<V::Value> {
        let part = |value, schema| Self::new(value, schema, self.names);
        match (self.value, self.schema) {
            _ if wanted == Wanted::Nothing => visitor.visit_unit(),
            (Value::Record(values), Schema::Record(record)) => {
                let mut fields = Vec::new();
                for ((name, value), field) in values.iter().zip(&record.fields) {
                    fields.push((name.as_str(), part(value, &field.schema)));
                }
                visit_fields(fields, wanted, visitor)
            }
            (Value::Array(values), Schema::Array(array)) => {
                let items = values.iter().map(|value| part(value, &array.items));
                serde::Deserializer::deserialize_any(SeqDeserializer::new(items), visitor)
            }
            (Value::Map(values), Schema::Map(map)) => {
                let mut entries = Vec::new();
                for (key, value) in values {
                    entries.push((key.as_str(), part(value, &map.types)));
                }
                // The library's order differs from one run to the next.
                entries.sort_by_key(|(key, _)| *key);
                visitor.visit_map(MapDeserializer::new(entries.into_iter()))
            }
            (Value::Decimal(decimal), Schema::Decimal(schema)) => {
                let bytes = Vec::try_from(decimal).map_err(BadRecord::new)?;
                let digits = Digits {
                    precision: schema.precision.get() as u32,
                    scale: schema.scale as u32,
                };
                Cell::LongDecimal(&bytes, digits).visit(wanted, visitor)
            }
            _ => self.cell()?.visit(wanted, visitor),
        }
    }
}

impl Fields for Vec<(&str, Typed<'_>)> {
    fn count(&self) -> usize {
        self.len()
    }

    fn name(&self, index: usize) -> &str {
        self[index].0
    }

    fn datum(&mut self, index: usize) -> impl Datum {
        self[index].1
    }
}

impl IntoDeserializer<'_, BadRecord> for Typed<'_> {
    type Deserializer = Serde<Self>;

    fn into_deserializer(self) -> Serde<Self> {
        Serde(self)
    }
}

#[cfg(test)]
mod tests {
    use apache_avro::Writer;

    use super::*;

    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Reading {
        id: i64,
        note: Option<String>,
    }

    fn sample() -> (Vec<Reading>, Vec<u8>) {
        let schema = r#"{"type": "record", "name": "Reading", "fields": [
            {"name": "id", "type": "long"}, {"name": "note", "type": ["null", "string"]}]}"#;
        let schema = Schema::parse_str(schema).unwrap();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        let mut readings = Vec::new();
        for id in 0..40 {
            let note = (id % 3 == 0).then(|| "x".repeat(id as usize));
            let reading = Reading { id, note };
            writer.append_ser(&reading).unwrap();
            if id % 7 == 0 {
                writer.flush().unwrap();
            }
            readings.push(reading);
        }
        (readings, writer.into_inner().unwrap())
    }

    #[test]
    fn any_split_size_yields_each_record_once() {
        let (readings, mut file) = sample();
        let mut cursor = Cursor::new(&file);
        read_header(&mut cursor).unwrap();
        let header_end = cursor.position() as usize;
        let empty_block = [&[0, 0], &file[header_end - MARKER_SIZE..header_end]].concat();
        file.splice(header_end..header_end, empty_block);
        for size in 1..=file.len() as u64 {
            let mut found: Vec<Reading> = Vec::new();
            for start in (0..file.len() as u64).step_by(size as usize) {
                let mut reader = AvroReader::new(Cursor::new(&file), start..start + size).unwrap();
                while let Some(record) = reader.next(&Partitions::default()).unwrap() {
                    found.push(record.unwrap());
                }
            }
            assert_eq!(found, readings, "split size {size}");
        }
    }

    #[test]
    fn a_default_that_does_not_fit_its_field_is_no_obstacle() {
        let schema = r#"{"type": "record", "name": "R", "fields": [{"name": "id", "type": "long", "default": 1000}]}"#;
        let schema = Schema::parse_str(schema).unwrap();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        writer
            .append_value(Value::Record(vec![("id".to_owned(), Value::Long(7))]))
            .unwrap();
        let mut file = writer.into_inner().unwrap();
        let default = memchr::memmem::find(&file, b"1000").unwrap();
        file[default..][..4].copy_from_slice(b"null");
        let mut reader = AvroReader::new(Cursor::new(&file), 0..u64::MAX).unwrap();
        let reading = reader.next(&Partitions::default()).unwrap().unwrap();
        assert_eq!(reading.ok(), Some(Reading { id: 7, note: None }));
    }

    #[test]
    fn an_outage_is_not_taken_for_damage() {
        struct Away;

        impl Read for Away {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(error!(Unavailable, "away").into_outage().into())
            }
        }

        let (_, file) = sample();
        let records = apache_avro::Reader::new(file[..file.len() - 20].chain(Away)).unwrap();
        let error = records.filter_map(|record| record.err()).next().unwrap();
        assert!(unreadable(error).is_outage());
    }

    #[test]
    fn a_file_that_was_cut_short_is_refused() {
        let (_, file) = sample();
        let cut = Cursor::new(&file[..file.len() - 1]);
        assert!(AvroReader::new(cut, 0..u64::MAX).is_err());
    }
}
