//! Hadoop's `aggregate` reducer. A key is `Type:name`, and the type says what is done with its
//! values.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::{Result, Values};

const TYPES: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin, \
                     UniqValueCount and ValueHistogram";

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Emits values that lead to the same report.
    Combine,
    /// Emits the report.
    Reduce,
}

/// What each value of a tally is.
#[derive(Clone, Copy)]
enum Tallied {
    Item,
    /// An item, which a tab and how often it occurs may follow.
    ItemWithCount,
}

fn number<T: FromStr>(value: &[u8]) -> Result<T> {
    let text = String::from_utf8_lossy(value);
    Ok(text
        .trim()
        .parse()
        .map_err(|_| format!("aggregate: the value {text:?} is not a number of its type"))?)
}

fn string(value: &[u8]) -> Result<Vec<u8>> {
    Ok(value.to_vec())
}

/// As Java's `Double.toString` writes it.
fn java_double(value: f64) -> String {
    match value.abs() {
        size if size.is_infinite() => value.to_string().replace("inf", "Infinity"),
        size if size == 0.0 || size.is_nan() || (1e-3..1e7).contains(&size) => format!("{value:?}"),
        _ => {
            let text = format!("{value:E}");
            if text.contains('.') {
                text
            } else {
                text.replace('E', ".0E")
            }
        }
    }
}

fn fold<T>(
    values: &mut Values<[u8]>,
    parse: fn(&[u8]) -> Result<T>,
    merge: fn(T, T) -> Option<T>,
) -> Result<T> {
    let mut total = parse(values.next_ref().unwrap_or_default())?;
    while let Some(value) = values.next_ref() {
        total = merge(total, parse(value)?).ok_or("aggregate: a sum does not fit in 64 bits")?;
    }
    Ok(total)
}

fn tally(values: &mut Values<[u8]>, tallied: Tallied) -> Result<BTreeMap<Vec<u8>, i64>> {
    let mut counts = BTreeMap::<Vec<u8>, i64>::new();
    while let Some(value) = values.next_ref() {
        let tab = match tallied {
            Tallied::Item => None,
            Tallied::ItemWithCount => memchr::memrchr(b'\t', value),
        };
        let (item, times) = match tab {
            Some(tab) => (&value[..tab], number(&value[tab + 1..])?),
            None => (value, 1),
        };
        let count = counts.entry(item.to_vec()).or_default();
        *count = count.saturating_add(times);
    }
    Ok(counts)
}

/// The number of items, then of their counts the least, upper median, most, mean and deviation.
fn describe_histogram(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let items = counts.len();
    let all = || counts.iter().map(|&count| count as f64);
    let mean = all().sum::<f64>() / items as f64;
    let deviation = (all().map(|count| (count - mean).powi(2)).sum::<f64>() / items as f64).sqrt();
    let [least, median, most] = [0, items / 2, items - 1].map(|place| counts[place]);
    format!(
        "{items}\t{least}\t{median}\t{most}\t{}\t{}",
        java_double(mean),
        java_double(deviation)
    )
}

/// The name in a key.
pub fn without_type(key: &[u8]) -> &[u8] {
    memchr::memchr(b':', key).map_or(key, |colon| &key[colon + 1..])
}

/// Aggregates one key's values as its type says.
pub fn aggregate(
    key: &[u8],
    values: &mut Values<[u8]>,
    phase: Phase,
    mut emit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let kind = key[..memchr::memchr(b':', key).unwrap_or(0)].to_ascii_lowercase();
    let report = match &kind[..] {
        b"longvaluesum" => fold(values, number, i64::checked_add)?.to_string(),
        b"longvaluemax" => fold(values, number::<i64>, |a, b| Some(a.max(b)))?.to_string(),
        b"longvaluemin" => fold(values, number::<i64>, |a, b| Some(a.min(b)))?.to_string(),
        b"doublevaluesum" => java_double(fold(values, number, |a: f64, b| Some(a + b))?),
        b"stringvaluemax" => return emit(&fold(values, string, |a, b| Some(a.max(b)))?),
        b"stringvaluemin" => return emit(&fold(values, string, |a, b| Some(a.min(b)))?),
        b"uniqvaluecount" => {
            let counts = tally(values, Tallied::Item)?;
            if phase == Phase::Combine {
                return counts.keys().try_for_each(|item| emit(item));
            }
            counts.len().to_string()
        }
        b"valuehistogram" => {
            let counts = tally(values, Tallied::ItemWithCount)?;
            if phase == Phase::Combine {
                for (item, count) in counts {
                    emit(&[item, format!("\t{count}").into_bytes()].concat())?;
                }
                return Ok(());
            }
            describe_histogram(counts.into_values().collect())
        }
        _ => {
            let key = String::from_utf8_lossy(key);
            return Err(format!(
                "aggregate: the key {key:?} does not start with a type and a colon; the types are {TYPES}"
            )
            .into());
        }
    };
    emit(report.as_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn doubles_are_written_as_java_writes_them() {
        let texts =
            [3.0, -0.001, 9_999_999.5, 1e7, 1.25e-4, f64::NEG_INFINITY].map(super::java_double);
        assert_eq!(
            texts,
            [
                "3.0",
                "-0.001",
                "9999999.5",
                "1.0E7",
                "1.25E-4",
                "-Infinity"
            ]
        );
    }
}
