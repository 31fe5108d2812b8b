//! The kinds of value that settings take. An error says what would be valid.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub type Parsed<T> = Result<T, String>;

pub fn number<T: FromStr + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Parsed<T> {
    let hexadecimal = text
        .strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let decimal = hexadecimal.map_or(text.to_owned(), |number| number.to_string());
    match decimal.parse() {
        Ok(value) if range.contains(&value) => Ok(value),
        _ => Err(format!(
            "expected a number from {} to {}",
            range.start(),
            range.end()
        )),
    }
}

pub fn id_range(text: &str) -> Parsed<RangeInclusive<u32>> {
    /// Lower ids are the system's own, and some programs take higher ones for negative.
    const USABLE: RangeInclusive<u32> = 1000..=i32::MAX as u32;
    let Some((first, last)) = text.split_once('-') else {
        return Err("expected a range such as 60800-61183".to_owned());
    };
    let first = number(first.trim(), USABLE)?;
    let last = number(last.trim(), first..=*USABLE.end())?;
    Ok(first..=last)
}

pub fn flag(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| "expected true or false".to_owned())
}

/// Bytes, with Hadoop's binary suffixes: `64k`, `128m`, `1g`.
pub fn size(text: &str) -> Parsed<u64> {
    bytes_in(text).ok_or_else(|| "expected a size such as 4096, 64k or 128m".to_owned())
}

fn bytes_in(size: &str) -> Option<u64> {
    const UNITS: [&str; 6] = ["", "k", "m", "g", "t", "p"];
    let size = size.to_ascii_lowercase();
    let end_of_digits = size.find(|c: char| !c.is_ascii_digit());
    let (digits, suffix) = size.split_at(end_of_digits.unwrap_or(size.len()));
    let unit = suffix
        .trim_start()
        .trim_end_matches("ib")
        .trim_end_matches('b');
    let power = UNITS.iter().position(|known| *known == unit)?;
    let count: u64 = digits.parse().ok()?;
    count.checked_mul(1 << (10 * power))
}

/// A time such as `500ms` or `3s`. A bare number counts in `unit`, as Hadoop's setting of that name
/// does.
pub fn time(text: &str, unit: Duration) -> Parsed<Duration> {
    let bare = text.parse().ok().and_then(|count| unit.checked_mul(count));
    let value = bare.or_else(|| humantime::parse_duration(text).ok());
    match value {
        Some(time) if time.as_secs() <= u32::MAX.into() => Ok(time),
        _ => Err("expected a time such as 500ms or 3s".to_owned()),
    }
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    time(text, Duration::from_secs(1))
}

/// Hadoop takes fractions of a minute too.
pub fn minutes(text: &str) -> Parsed<Duration> {
    match text.parse::<f64>() {
        Ok(minutes) => seconds(&format!("{}ms", (minutes * 60_000.0).round())),
        Err(_) => seconds(text),
    }
}

pub fn milliseconds(text: &str) -> Parsed<Duration> {
    time(text, Duration::from_millis(1))
}

/// For a timeout that cannot be turned off.
pub fn not_instant(time: Duration) -> Parsed<Duration> {
    if time < Duration::from_millis(100) {
        return Err("expected at least 100ms".to_owned());
    }
    Ok(time)
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    for (name, value) in choices {
        if name.eq_ignore_ascii_case(text) {
            return Ok(*value);
        }
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    Err(format!("expected one of {}", names.join(", ")))
}

/// Hadoop writes "no value" as nothing or as -1.
pub fn optional<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if matches!(text, "" | "-1") {
        Ok(None)
    } else {
        parse(text).map(Some)
    }
}

/// For a limit, which Hadoop also turns off with 0.
pub fn limit<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if text == "0" {
        Ok(None)
    } else {
        optional(text, parse)
    }
}

/// For what 0 turns off, which in Hadoop any negative number does too.
pub fn zero_if_negative(text: &str) -> &str {
    if text.parse::<f64>().is_ok_and(|number| number < 0.0) {
        "0"
    } else {
        text
    }
}

/// The bits that are taken away in octal, or those that are left in letters: `u=rwx,g=rx,o=`.
pub fn umask(text: &str) -> Parsed<u32> {
    if let Ok(mask) = octal_mode(text) {
        return Ok(mask);
    }
    match allowed_bits(text) {
        Some(allowed) => Ok(0o777 & !allowed),
        None => Err("expected the likes of 022 or u=rwx,g=rx,o=".to_owned()),
    }
}

fn allowed_bits(clauses: &str) -> Option<u32> {
    let bits = |letters: &str, table: &[(char, u32)]| -> Option<u32> {
        let mut bits = 0;
        for letter in letters.chars() {
            bits |= table.iter().find(|(known, _)| *known == letter)?.1;
        }
        Some(bits)
    };
    let mut allowed = 0;
    for clause in clauses.split(',').map(str::trim) {
        let (classes, rest) = clause.split_at(clause.find(['=', '+', '-'])?);
        let (operator, rights) = rest.split_at(1);
        let classes = if classes.is_empty() { "a" } else { classes };
        let scope = bits(
            classes,
            &[('u', 0o700), ('g', 0o070), ('o', 0o007), ('a', 0o777)],
        )?;
        let named = scope & bits(rights, &[('r', 0o444), ('w', 0o222), ('x', 0o111)])?;
        allowed = match operator {
            "=" => allowed & !scope | named,
            "+" => allowed | named,
            _ => allowed & !named,
        };
    }
    Some(allowed)
}

pub fn octal_mode(text: &str) -> Parsed<u32> {
    match u32::from_str_radix(text, 8) {
        Ok(mode) if mode <= 0o777 => Ok(mode),
        _ => Err("expected octal, such as 022".to_owned()),
    }
}

pub fn list(text: &str) -> Parsed<Vec<String>> {
    Ok(text
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect())
}

pub fn list_of<T>(text: &str, example: &str, parse: impl Fn(&str) -> Option<T>) -> Parsed<Vec<T>> {
    list(text)?
        .iter()
        .map(|item| parse(item).ok_or_else(|| format!("expected a list of the likes of {example}")))
        .collect()
}

/// Any text, in which white space counts. It is read with `Configure::verbatim`.
pub struct Verbatim;

pub fn verbatim(_: &str) -> Parsed<Verbatim> {
    Ok(Verbatim)
}
