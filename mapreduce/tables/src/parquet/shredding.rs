//! Taking rows apart into the entries of their columns.
//!
//! Every field is optional but a map's key, as in the files that Spark writes.

use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type, TypePtr};
use sengi_base::settings::OUTPUT_SCHEMA;
use sengi_base::{Result, fail};

use super::from_library;
use super::values::{Entries, Values};
use crate::cell::{DAY_SECONDS, EPOCH, FLOAT_DIGITS, parse_bool};
use crate::row::find_name;
use crate::{BadRecord, Record, Row, Shape, text_of};

/// Roughly the memory of an entry, with the room that its vectors keep free.
const ENTRY_SIZE: usize = 24;
/// What a string of bytes takes besides those.
const BYTES_OVERHEAD: usize = 80;
const LONG_DECIMAL_SIZE: i32 = 16;

/// A part of the schema, with the entries that have been gathered for it.
pub enum Field {
    Leaf(Shape, Entries),
    Struct(Vec<String>, Vec<Field>),
    /// A list has one field for its items, and a map two.
    Repeated(Vec<Field>),
}

#[derive(Clone, Copy, Default)]
pub struct Levels {
    definition: i16,
    /// That of the next entry.
    repetition: i16,
    /// How many lists lie above.
    lists: i16,
}

fn group(
    name: &str,
    repetition: Repetition,
    kind: Option<LogicalType>,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    let builder = Type::group_type_builder(name)
        .with_repetition(repetition)
        .with_logical_type(kind)
        .with_fields(fields);
    Ok(Arc::new(builder.build().map_err(from_library)?))
}

/// The names and shapes of a record's fields. A tuple's are named as in Spark.
fn named_parts(shape: &Shape) -> Option<Vec<(String, Shape)>> {
    match shape {
        Shape::Struct(fields) => Some(fields.clone()),
        Shape::Tuple(items) => {
            let names = (1..).map(|number| format!("_{number}"));
            Some(names.zip(items.iter().cloned()).collect())
        }
        _ => None,
    }
}

impl Field {
    /// A row, and the schema of a file of those.
    pub fn root(shape: &Shape) -> Result<(Self, TypePtr)> {
        let Some(parts) = named_parts(shape) else {
            fail!(
                InvalidInput,
                "Parquet needs rows that are structs or tuples, or their columns in {}",
                OUTPUT_SCHEMA.name
            );
        };
        let (root, types) = Self::record("the row", parts)?;
        let schema = Type::group_type_builder("schema").with_fields(types);
        Ok((root, Arc::new(schema.build().map_err(from_library)?)))
    }

    fn record(name: &str, parts: Vec<(String, Shape)>) -> Result<(Self, Vec<TypePtr>)> {
        if parts.is_empty() {
            fail!(
                InvalidInput,
                "Parquet cannot hold {name}, which has no fields"
            );
        }
        let mut names = Vec::new();
        let mut fields = Vec::new();
        let mut types = Vec::new();
        for (name, shape) in parts {
            let (field, stored) = Self::new(&name, &shape, Repetition::OPTIONAL)?;
            names.push(name);
            fields.push(field);
            types.push(stored);
        }
        Ok((Self::Struct(names, fields), types))
    }

    fn new(name: &str, shape: &Shape, repetition: Repetition) -> Result<(Self, TypePtr)> {
        if let Some(parts) = named_parts(shape) {
            let (record, types) = Self::record(name, parts)?;
            return Ok((record, group(name, repetition, None, types)?));
        }
        let (kind, entry_name, parts) = match shape {
            Shape::List(item) => {
                let item = Self::new("element", item, Repetition::OPTIONAL)?;
                (LogicalType::List, "list", vec![item])
            }
            Shape::Map(key, value) => {
                let key = Self::new("key", key, Repetition::REQUIRED)?;
                let value = Self::new("value", value, Repetition::OPTIONAL)?;
                (LogicalType::Map, "key_value", vec![key, value])
            }
            _ => return Self::leaf(name, shape, repetition),
        };
        let (fields, types) = parts.into_iter().unzip();
        let entry = group(entry_name, Repetition::REPEATED, None, types)?;
        let stored = group(name, repetition, Some(kind), vec![entry])?;
        Ok((Self::Repeated(fields), stored))
    }

    fn leaf(name: &str, shape: &Shape, repetition: Repetition) -> Result<(Self, TypePtr)> {
        let integer = |bits: u8, is_signed| {
            let physical = if bits == 64 {
                Physical::INT64
            } else {
                Physical::INT32
            };
            (physical, Some(LogicalType::integer(bits as i8, is_signed)))
        };
        let (physical, logical) = match *shape {
            Shape::Bool => (Physical::BOOLEAN, None),
            Shape::Signed { bits } => integer(bits, true),
            Shape::Unsigned { bits } => integer(bits, false),
            Shape::Float => (Physical::FLOAT, None),
            Shape::Double => (Physical::DOUBLE, None),
            Shape::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Shape::Bytes => (Physical::BYTE_ARRAY, None),
            Shape::Date => (Physical::INT32, Some(LogicalType::Date)),
            Shape::Timestamp => (
                Physical::INT64,
                Some(LogicalType::timestamp(true, TimeUnit::MICROS)),
            ),
            Shape::Decimal { precision, scale } => {
                let physical = match precision {
                    ..=9 => Physical::INT32,
                    10..=18 => Physical::INT64,
                    _ => Physical::FIXED_LEN_BYTE_ARRAY,
                };
                (
                    physical,
                    Some(LogicalType::decimal(scale.into(), precision.into())),
                )
            }
            _ => fail!(
                InvalidInput,
                "the type of `{name}` does not tell what its Parquet column holds; name all columns in {}",
                OUTPUT_SCHEMA.name
            ),
        };
        let mut builder = Type::primitive_type_builder(name, physical)
            .with_repetition(repetition)
            .with_logical_type(logical);
        if let Shape::Decimal { precision, scale } = *shape {
            builder = builder
                .with_precision(precision.into())
                .with_scale(scale.into());
        }
        if physical == Physical::FIXED_LEN_BYTE_ARRAY {
            builder = builder.with_length(LONG_DECIMAL_SIZE);
        }
        let stored = Arc::new(builder.build().map_err(from_library)?);
        Ok((Self::Leaf(shape.clone(), Entries::new(physical)), stored))
    }

    /// Calls `each` with the entries of every leaf, in the order of the file's columns.
    pub fn for_each_leaf(
        &mut self,
        each: &mut impl FnMut(&mut Entries) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Leaf(_, entries) => each(entries),
            Self::Struct(_, fields) | Self::Repeated(fields) => fields
                .iter_mut()
                .try_for_each(|field| field.for_each_leaf(each)),
        }
    }

    /// Each of the methods that add entries returns how much memory they take.
    fn add_null(&mut self, levels: Levels) -> usize {
        match self {
            Self::Leaf(_, entries) => {
                entries.definitions.push(levels.definition);
                entries.repetitions.push(levels.repetition);
                ENTRY_SIZE
            }
            Self::Struct(_, fields) | Self::Repeated(fields) => {
                fields.iter_mut().map(|field| field.add_null(levels)).sum()
            }
        }
    }

    fn add_optional(&mut self, value: &Row, mut levels: Levels) -> Record<usize> {
        // A table from CSV has empty text for each of its nulls.
        let is_blank = value.as_str() == Some("")
            && !matches!(self, Self::Leaf(Shape::Text | Shape::Bytes, _));
        if value.is_nil() || is_blank {
            return Ok(self.add_null(levels));
        }
        levels.definition += 1;
        self.add(value, levels)
    }

    /// `levels` count the field itself as present.
    pub fn add(&mut self, value: &Row, levels: Levels) -> Record<usize> {
        match (self, value) {
            (Self::Leaf(shape, entries), _) => {
                entries.definitions.push(levels.definition);
                entries.repetitions.push(levels.repetition);
                Ok(ENTRY_SIZE + push_value(shape, value, &mut entries.values)?)
            }
            (Self::Struct(names, fields), _) => {
                let mut size = 0;
                for (index, value) in values_in_order(names, value)?.into_iter().enumerate() {
                    let added = fields[index].add_optional(value, levels);
                    size += added.map_err(|bad| bad.within(&names[index]))?;
                }
                Ok(size)
            }
            (Self::Repeated(parts), Row::Array(items)) if parts.len() == 1 => {
                add_items(parts, items, levels, |parts, item, levels| {
                    parts[0].add_optional(item, levels)
                })
            }
            (Self::Repeated(parts), Row::Map(entries)) if parts.len() == 2 => {
                add_items(parts, entries, levels, |parts, (key, value), levels| {
                    Ok(parts[0].add(key, levels)? + parts[1].add_optional(value, levels)?)
                })
            }
            (Self::Repeated(parts), _) if parts.len() == 1 => Err(is_not(value, "a list")),
            (Self::Repeated(_), _) => Err(is_not(value, "a map")),
        }
    }
}

fn add_items<T>(
    parts: &mut [Field],
    items: &[T],
    mut levels: Levels,
    add: impl Fn(&mut [Field], &T, Levels) -> Record<usize>,
) -> Record<usize> {
    if items.is_empty() {
        return Ok(parts.iter_mut().map(|part| part.add_null(levels)).sum());
    }
    levels.definition += 1;
    levels.lists += 1;
    let mut size = 0;
    for item in items {
        size += add(parts, item, levels)?;
        levels.repetition = levels.lists;
    }
    Ok(size)
}

/// A field that the record lacks is null.
fn values_in_order<'a>(names: &[String], record: &'a Row) -> Record<Vec<&'a Row>> {
    let fields = match record {
        Row::Map(fields) => fields,
        Row::Array(items) if items.len() == names.len() => return Ok(items.iter().collect()),
        _ => return Err(is_not(record, &format!("a record of {}", names.join(", ")))),
    };
    let mut values = vec![&Row::Nil; names.len()];
    for (position, (name, value)) in fields.iter().enumerate() {
        let name = name.as_str().unwrap_or_default();
        let Some(index) = find_name(names, name, position) else {
            return Err(BadRecord::new("the schema has no such column").within(name));
        };
        values[index] = value;
    }
    Ok(values)
}

fn is_not(value: &Row, what: &str) -> BadRecord {
    let shown = value.to_string();
    BadRecord::new(format!(
        "{} is not {what}",
        sengi_base::text::abridge(&shown, 100)
    ))
}

fn parsed<T: FromStr>(value: &Row) -> Option<T> {
    value.as_str()?.trim().parse().ok()
}

fn integer(value: &Row) -> Option<i128> {
    match value {
        Row::Integer(number) => number
            .as_i64()
            .map(i128::from)
            .or(number.as_u64().map(i128::from)),
        _ => parsed(value),
    }
}

fn bytes(value: &Row) -> Option<Vec<u8>> {
    match value {
        Row::Binary(bytes) => Some(bytes.clone()),
        Row::Array(items) => items
            .iter()
            .map(|item| item.as_u64()?.try_into().ok())
            .collect(),
        _ => BASE64_STANDARD.decode(value.as_str()?).ok(),
    }
}

fn days(value: &Row) -> Option<i128> {
    let Some(date) = parsed::<Date>(value) else {
        return value.as_i64().map(i128::from);
    };
    Some((date.duration_since(EPOCH.date()).as_secs() / DAY_SECONDS).into())
}

/// A time without a zone is taken for UTC.
fn micros(value: &Row) -> Option<i128> {
    let Some(text) = value.as_str() else {
        return value.as_i64().map(i128::from);
    };
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time.as_microsecond().into());
    }
    let time: DateTime = text.trim_end_matches('Z').parse().ok()?;
    Some(time.duration_since(EPOCH).as_micros())
}

/// Nothing if it has more digits than a float can have kept, as a long number in JSON has.
fn float_digits(number: impl std::fmt::Display, scale: usize) -> Option<String> {
    let mut text = number.to_string();
    if text
        .split_once('.')
        .is_some_and(|(_, fraction)| fraction.len() > scale)
    {
        text = format!("{number:.scale$}");
    }
    let digits = text.replace(['-', '.'], "");
    (digits.trim_matches('0').len() <= FLOAT_DIGITS as usize).then_some(text)
}

/// The digits without their point. A float is rounded to the scale, and text has to fit it.
fn unscaled(value: &Row, scale: usize) -> Option<i128> {
    let text = match value {
        Row::F32(number) => float_digits(number, scale)?,
        Row::F64(number) => float_digits(number, scale)?,
        _ => String::from_utf8(text_of(value).ok()?.into_owned()).ok()?,
    };
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > scale || !text.contains(|letter: char| letter.is_ascii_digit()) {
        return None;
    }
    format!("{whole}{fraction:0<scale$}").parse().ok()
}

/// The number that is stored for a value of this shape.
fn stored_number(shape: &Shape, value: &Row) -> Record<i128> {
    let within = |number: Option<i128>, lowest: i128, highest: i128| {
        number.filter(|number| (lowest..=highest).contains(number))
    };
    let number = match *shape {
        Shape::Signed { bits } => within(integer(value), -1 << (bits - 1), (1 << (bits - 1)) - 1),
        Shape::Unsigned { bits } => within(integer(value), 0, (1 << bits) - 1),
        Shape::Date => within(days(value), i32::MIN.into(), i32::MAX.into()),
        Shape::Decimal { precision, scale } => {
            let highest = 10i128.pow(precision.into()) - 1;
            within(unscaled(value, scale.into()), -highest, highest)
        }
        _ => micros(value),
    };
    number.ok_or_else(|| {
        let what = match shape {
            Shape::Signed { bits } => format!("a whole number of {bits} bits"),
            Shape::Unsigned { bits } => format!("an unsigned number of {bits} bits"),
            Shape::Date => "a date such as 2026-01-31".to_owned(),
            Shape::Decimal { precision, scale } => format!(
                "a decimal({precision},{scale}); one of over {FLOAT_DIGITS} digits has to be text"
            ),
            _ => "a timestamp such as 2026-01-31T12:00:00Z".to_owned(),
        };
        is_not(value, &what)
    })
}

/// Returns how much memory the value takes outside its vector.
fn push_value(shape: &Shape, value: &Row, values: &mut Values) -> Record<usize> {
    let float = || {
        value
            .as_f64()
            .or_else(|| parsed(value))
            .ok_or_else(|| is_not(value, "a number"))
    };
    match values {
        Values::Bool(values) => {
            let truth = value.as_bool().or_else(|| parse_bool(value.as_str()?));
            values.push(truth.ok_or_else(|| is_not(value, "true or false"))?);
        }
        // An unsigned number is stored as the signed one with the same bits.
        Values::Int32(values) => values.push(stored_number(shape, value)? as i32),
        Values::Int64(values) => values.push(stored_number(shape, value)? as i64),
        Values::Float(values) => values.push(float()? as f32),
        Values::Double(values) => values.push(float()?),
        Values::Fixed(values) => {
            values.push(stored_number(shape, value)?.to_be_bytes().to_vec().into());
            return Ok(BYTES_OVERHEAD + LONG_DECIMAL_SIZE as usize);
        }
        Values::Bytes(values) => {
            let content = match shape {
                Shape::Text if value.is_nil() => return Err(is_not(value, "text")),
                Shape::Text => text_of(value)?.into_owned(),
                _ => bytes(value).ok_or_else(|| is_not(value, "bytes, or Base64"))?,
            };
            let size = BYTES_OVERHEAD + content.len();
            values.push(content.into());
            return Ok(size);
        }
        Values::Int96(_) => unreachable!("no shape is stored as that"),
    }
    Ok(0)
}
