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
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| {
        format!(
            "expected a number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

pub fn flag(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| "expected true or false".to_owned())
}

/// Bytes, with Hadoop's binary suffixes: `64k`, `128m`, `1g`.
pub fn size(text: &str) -> Parsed<u64> {
    let parse = || {
        let lower = text.to_ascii_lowercase();
        let (digits, suffix) = lower.split_at(
            lower
                .find(|c: char| !c.is_ascii_digit())
                .unwrap_or(lower.len()),
        );
        let letter = suffix
            .trim_start()
            .trim_end_matches("ib")
            .trim_end_matches('b');
        let power = ["", "k", "m", "g", "t", "p"]
            .iter()
            .position(|known| *known == letter)?;
        digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
    };
    parse().ok_or_else(|| "expected a size such as 4096, 64k or 128m".to_owned())
}

/// A time such as `500ms` or `3s`. A bare number counts in `unit`, as Hadoop's setting of that name does.
pub fn time(text: &str, unit: Duration) -> Parsed<Duration> {
    let bare = text.parse().ok().and_then(|count| unit.checked_mul(count));
    let value = bare.or_else(|| humantime::parse_duration(text).ok());
    value
        .filter(|time| time.as_secs() <= u32::MAX.into())
        .ok_or_else(|| "expected a time such as 500ms or 3s".into())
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
    Some(time)
        .filter(|time| time.as_millis() >= 100)
        .ok_or_else(|| "expected at least 100ms".to_owned())
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text))
        .map(|(_, value)| *value);
    chosen.ok_or_else(|| {
        format!(
            "expected one of {}",
            choices.iter().map(|it| it.0).collect::<Vec<_>>().join(", ")
        )
    })
}

/// Hadoop writes "no value" as nothing or as -1.
pub fn optional<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if matches!(text, "" | "-1") {
        Ok(None)
    } else {
        parse(text).map(Some)
    }
}

pub fn octal_mode(text: &str) -> Parsed<u32> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| *mode <= 0o777)
        .ok_or_else(|| "expected octal, such as 022".into())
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
