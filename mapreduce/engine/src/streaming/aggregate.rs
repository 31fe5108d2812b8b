//! Hadoop's `aggregate` reducer. A key is `Type:name`, and the type says what is done with its values.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::{Result, Values};

const TYPES: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin, \
                     UniqValueCount and ValueHistogram";

fn number<T: FromStr>(value: &[u8]) -> Result<T> {
    let text = String::from_utf8_lossy(value);
    Ok(text
        .trim()
        .parse()
        .map_err(|_| format!("aggregate: the value {text:?} is not a number of its type"))?)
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

/// With `has_counts`, a value may be an item, a tab, and how often it occurs.
fn tally(values: &mut Values<[u8]>, has_counts: bool) -> Result<BTreeMap<Vec<u8>, i64>> {
    let mut counts = BTreeMap::<Vec<u8>, i64>::new();
    while let Some(value) = values.next_ref() {
        let tab = memchr::memrchr(b'\t', value).filter(|_| has_counts);
        let count = counts
            .entry(value[..tab.unwrap_or(value.len())].to_vec())
            .or_default();
        *count = count.saturating_add(tab.map_or(Ok(1), |tab| number(&value[tab + 1..]))?);
    }
    Ok(counts)
}

/// The number of items, then of their counts the least, upper median, most, mean and deviation.
fn describe_histogram(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let (items, all) = (counts.len(), || counts.iter().map(|&count| count as f64));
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

/// Emits the report, or unless `is_final` values that lead to the same report.
pub fn aggregate(
    key: &[u8],
    values: &mut Values<[u8]>,
    is_final: bool,
    mut emit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let kind = key[..memchr::memchr(b':', key).unwrap_or(0)].to_ascii_lowercase();
    let report = match &kind[..] {
        b"longvaluesum" => fold(values, number, i64::checked_add)?.to_string(),
        b"longvaluemax" => fold(values, number::<i64>, |a, b| Some(a.max(b)))?.to_string(),
        b"longvaluemin" => fold(values, number::<i64>, |a, b| Some(a.min(b)))?.to_string(),
        b"doublevaluesum" => java_double(fold(values, number, |a: f64, b| Some(a + b))?),
        b"stringvaluemax" => {
            return emit(&fold(values, |it| Ok(it.to_vec()), |a, b| Some(a.max(b)))?);
        }
        b"stringvaluemin" => {
            return emit(&fold(values, |it| Ok(it.to_vec()), |a, b| Some(a.min(b)))?);
        }
        b"uniqvaluecount" if is_final => tally(values, false)?.len().to_string(),
        b"uniqvaluecount" => return tally(values, false)?.keys().try_for_each(|item| emit(item)),
        b"valuehistogram" if is_final => {
            describe_histogram(tally(values, true)?.into_values().collect())
        }
        b"valuehistogram" => {
            let mut counted = tally(values, true)?.into_iter();
            return counted.try_for_each(|(item, count)| {
                emit(&[item, format!("\t{count}").into_bytes()].concat())
            });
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
