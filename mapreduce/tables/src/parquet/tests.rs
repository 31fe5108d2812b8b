use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{Partitions, Row, Shape, TableReader, parse_json, to_row, write_json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    note: Option<String>,
    lines: Option<Vec<Option<Line>>>,
    tags: BTreeMap<i32, Vec<Vec<f32>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    item: Option<(i8, Vec<u8>)>,
    sizes: Vec<u32>,
}

fn orders(count: u64) -> Vec<Order> {
    fastrand::seed(1);
    fn some<T>(make: impl FnOnce() -> T) -> Option<T> {
        (fastrand::u8(..4) > 0).then(make)
    }
    fn few<T>(make: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(make)
            .take(fastrand::usize(..4))
            .collect()
    }
    let line = || Line {
        item: some(|| (fastrand::i8(..), few(|| fastrand::u8(..)))),
        sizes: few(|| fastrand::u32(..)),
    };
    let order = |id| Order {
        id: u64::MAX - id,
        note: some(|| "é".repeat(fastrand::usize(..3))),
        lines: some(|| few(|| some(line))),
        tags: few(|| (fastrand::i32(..), few(|| few(fastrand::f32))))
            .into_iter()
            .collect(),
    };
    (0..count).map(order).collect()
}

fn write(rows: impl IntoIterator<Item = Row>, shape: &Shape, budget: usize) -> Vec<u8> {
    let mut writer = ParquetWriter::new(Vec::new(), shape, Compression::Snappy, budget).unwrap();
    for row in rows {
        writer.write(&row).unwrap();
    }
    writer.finish().unwrap()
}

fn write_orders(orders: &[Order], budget: usize) -> Vec<u8> {
    let rows = orders
        .iter()
        .map(|order| to_row(order, &mut Vec::new()).unwrap());
    write(rows, &Shape::of::<Order>(), budget)
}

/// Each record, or its place and fault.
fn read<T: DeserializeOwned>(file: &[u8], split: u64) -> Vec<Result<T, String>> {
    let mut records = Vec::new();
    for start in (0..file.len() as u64).step_by(split as usize) {
        let file = file.to_vec();
        let mut reader = ParquetReader::new(file, start..start + split, &Shape::of::<T>()).unwrap();
        while let Some(record) = reader.next(&Partitions::default()).unwrap() {
            records.push(record.map_err(|bad| format!("{}: {bad}", reader.place())));
        }
    }
    records
}

#[test]
fn nested_rows_come_back_through_any_splits() {
    let orders = orders(3000);
    let expected: Vec<_> = orders.iter().cloned().map(Ok).collect();
    for (budget, split) in [(1 << 30, 1 << 30), (50_000, 1001), (50_000, 30_000)] {
        assert!(read(&write_orders(&orders, budget), split) == expected);
    }
}

#[test]
fn columns_that_the_type_does_not_name_are_not_read() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Sizes {
        sizes: Vec<u32>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Narrow {
        lines: Option<Vec<Option<Sizes>>>,
        added_later: Option<bool>,
    }
    let orders = orders(200);
    let mut file = write_orders(&orders, 1 << 30);
    let footer = parquet::file::metadata::ParquetMetaDataReader::new()
        .parse_and_finish(&bytes::Bytes::from(file.clone()))
        .unwrap();
    for chunk in footer.row_group(0).columns() {
        let (start, length) = chunk.byte_range();
        if !chunk.column_path().string().contains("sizes") {
            file[start as usize..][..length as usize].fill(0xff);
        }
    }
    let narrow = |order: Order| {
        let sizes = |line: Option<Line>| line.map(|line| Sizes { sizes: line.sizes });
        Ok(Narrow {
            lines: order
                .lines
                .map(|lines| lines.into_iter().map(sizes).collect()),
            added_later: None,
        })
    };
    let expected: Vec<_> = orders.into_iter().map(narrow).collect();
    assert_eq!(read(&file, 1 << 30), expected);
}

#[test]
fn a_bad_record_is_named_and_those_after_it_are_right() {
    #[derive(Debug, Deserialize)]
    struct Strict {
        lines: Option<Vec<Line>>,
        tags: BTreeMap<i32, Vec<Vec<f32>>>,
    }
    let orders = orders(2500);
    let found = read::<Strict>(&write_orders(&orders, 1 << 30), 1 << 30);
    assert_eq!(found.len(), orders.len());
    for (index, (order, found)) in orders.into_iter().zip(found).enumerate() {
        let lines = order
            .lines
            .map(|lines| lines.into_iter().collect::<Option<Vec<_>>>());
        if lines == Some(None) {
            let fault = found.unwrap_err();
            assert!(
                fault.starts_with(&format!("row {}: field `lines`", index + 1)),
                "{fault}"
            );
        } else {
            let found = found.unwrap();
            assert_eq!((found.lines, found.tags), (lines.flatten(), order.tags));
        }
    }
}

#[test]
fn text_comes_back_after_its_writer_has_given_up_on_the_dictionary() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        few: String,
        many: Option<String>,
        raw: Vec<u8>,
    }
    // A dictionary holds a mebibyte.
    let note = |number: usize| Note {
        few: "é".repeat(number % 3),
        many: (!number.is_multiple_of(7)).then(|| format!("{number:070}")),
        raw: vec![b'a', 0xff][..1 + number % 2].to_vec(),
    };
    let rows = (0..50_000).map(|number| to_row(&note(number), &mut Vec::new()).unwrap());
    let file = write(rows, &Shape::of::<Note>(), 1 << 30);
    let expected = (0..50_000).map(|number| Ok(note(number)));
    assert!(read(&file, 1 << 30).into_iter().eq(expected));
}

#[test]
fn a_struct_gets_its_fields_whatever_their_order() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Reversed {
        b: i64,
        a: i64,
    }
    /// It cannot be given its fields by position.
    #[derive(Debug, PartialEq)]
    struct ByName(BTreeMap<String, i64>);
    impl<'de> serde::de::Visitor<'de> for ByName {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("named fields")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, fields: A) -> Result<Self, A::Error> {
            BTreeMap::deserialize(serde::de::value::MapAccessDeserializer::new(fields)).map(Self)
        }
    }
    impl<'de> Deserialize<'de> for ByName {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_struct("ByName", &["b", "a"], Self(BTreeMap::new()))
        }
    }
    let rows = [r#"{"a":1,"b":2}"#, r#"{"a":3,"b":4}"#]
        .map(|line| parse_json(line.as_bytes(), &Partitions::default()).unwrap());
    let file = write(rows, &Shape::parse("a long, b long").unwrap(), 1000);
    let pairs = [(1, 2), (3, 4)];
    assert_eq!(
        read(&file, 1 << 30),
        pairs.map(|(a, b)| Ok(Reversed { b, a }))
    );
    let by_name = |(a, b)| Ok(ByName([("a".to_owned(), a), ("b".to_owned(), b)].into()));
    assert_eq!(read(&file, 1 << 30), pairs.map(by_name));
}

#[test]
fn json_keeps_its_dates_and_decimals() {
    let schema =
        "day date, at timestamp, small decimal(5,2), large decimal(30,10), raw binary, n int";
    let line = r#"{"day":"9999-12-31","at":"1969-12-31T23:59:59.000001Z","small":-0.05,"large":"12345678901234567890.0000000001","raw":"AP8=","n":null}"#;
    let row = parse_json(line.as_bytes(), &Partitions::default()).unwrap();
    let file = write([row], &Shape::parse(schema).unwrap(), 1000);
    let mut found = Vec::new();
    write_json(read::<Row>(&file, 1 << 30)[0].as_ref().unwrap(), &mut found).unwrap();
    assert_eq!(String::from_utf8(found).unwrap(), line);
}

#[test]
fn a_float_keeps_its_own_digits_in_a_decimal() {
    let shape = Shape::parse("price decimal(38,18), ratio double").unwrap();
    let parse = |line: &str| parse_json(line.as_bytes(), &Partitions::default()).unwrap();
    let file = write(
        [parse(r#"{"price": 19.99, "ratio": 0.9856906946328695}"#)],
        &shape,
        1000,
    );
    let expected = ("19.990000000000000000".to_owned(), 0.9856906946328695);
    assert_eq!(read(&file, 1 << 30), [Ok(expected)]);
    let mut writer = ParquetWriter::new(Vec::new(), &shape, Compression::None, 1000).unwrap();
    assert!(
        writer
            .write(&parse(r#"{"price": 1234567890.123456789012}"#))
            .is_err()
    );
}

#[test]
fn names_match_in_any_case() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Shouted {
        #[serde(rename = "ID")]
        id: Option<u64>,
    }
    let id = Some(u64::MAX);
    assert_eq!(
        read(&write_orders(&orders(1), 1000), 1 << 30),
        [Ok(Shouted { id })]
    );
}

#[test]
fn a_value_that_does_not_fit_its_column_is_refused() {
    let shape = Shape::parse("n byte, price decimal(4,2)").unwrap();
    for (line, words) in [
        (
            r#"{"n":128}"#,
            "field `n`: 128 is not a whole number of 8 bits",
        ),
        (r#"{"price":"1.005"}"#, "decimal(4,2)"),
        (r#"{"price":100}"#, "decimal(4,2)"),
        (
            r#"{"other":1}"#,
            "field `other`: the schema has no such column",
        ),
    ] {
        let mut writer = ParquetWriter::new(Vec::new(), &shape, Compression::None, 1000).unwrap();
        let row = parse_json(line.as_bytes(), &Partitions::default()).unwrap();
        let error = writer.write(&row).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert!(writer.finish().is_err());
    }
}

#[test]
fn a_dictionary_offset_of_zero_means_none() {
    use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};

    let orders = orders(50);
    let mut file = write_orders(&orders, 1 << 30);
    let whole = bytes::Bytes::from(file.clone());
    let footer = ParquetMetaDataReader::new().parse_and_finish(&whole);
    let mut footer = footer.unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    for chunk in groups[0].columns_mut() {
        let (start, _) = chunk.byte_range();
        let builder = chunk.clone().into_builder();
        let builder = builder.set_data_page_offset(start as i64);
        *chunk = builder.set_dictionary_page_offset(Some(0)).build().unwrap();
    }
    let footer = footer.set_row_groups(groups).build();
    ParquetMetaDataWriter::new(&mut file, &footer)
        .finish()
        .unwrap();
    let expected: Vec<_> = orders.into_iter().map(Ok).collect();
    assert!(read(&file, 1 << 30) == expected);
}

#[test]
fn a_boolean_column_takes_what_the_csv_reader_does() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Flag {
        ok: bool,
    }
    let row = |text| to_row(&BTreeMap::from([("ok", text)]), &mut Vec::new()).unwrap();
    let file = write(["True", "0"].map(row), &Shape::of::<Flag>(), 1 << 30);
    assert_eq!(
        read(&file, 1 << 30),
        [true, false].map(|ok| Ok(Flag { ok }))
    );
}
