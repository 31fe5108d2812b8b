//! A single value of a table, in the form that the user's type asks for.
//!
//! | Stored            | As a number               | As text, and in JSON                  |
//! |-------------------|---------------------------|---------------------------------------|
//! | A date            | Days since 1970           | `2026-01-31`                          |
//! | A time, timestamp | A count in its own unit   | `12:00:00`, `2026-01-31T12:00:00Z`    |
//! | A decimal         | Its value                 | Its digits; in JSON, up to 15 of them are a number |
//! | A field of CSV    | Parsed                    | As it is                              |

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use serde::de::Visitor;
use serde::de::value::SeqDeserializer;

use crate::datum::{Datum, Wanted};
use crate::{BadRecord, Record};

pub const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
pub const DAY_SECONDS: i64 = 86_400;
/// Any decimal of this many digits comes back unchanged from an `f64`.
pub const FLOAT_DIGITS: u32 = 15;

#[derive(Clone, Copy)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

/// What a count of time means.
#[derive(Clone, Copy)]
pub enum Clock {
    TimeOfDay,
    Utc,
    /// A timestamp without a zone.
    Local,
}

#[derive(Clone, Copy)]
pub struct Digits {
    pub precision: u32,
    pub scale: u32,
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Text that may stand for a number or a truth value. When it is empty, it may stand for null.
    Untyped(&'a [u8]),
    Uuid(&'a [u8]),
    Date(i32),
    Time(i64, Unit, Clock),
    Decimal(i64, Digits),
    /// In two's complement, with the high byte first.
    LongDecimal(&'a [u8], Digits),
}

impl Datum for Cell<'_> {
    #[inline]
    fn take_null(&mut self) -> bool {
        matches!(self, Self::Null | Self::Untyped([]))
    }

    #[inline(always)]
    fn visit<'de, V: Visitor<'de>>(self, wanted: Wanted, visitor: V) -> Record<V::Value> {
        match (self, wanted) {
            (_, Wanted::Nothing) | (Self::Null, Wanted::Any) => visitor.visit_unit(),
            (Self::Null, _) => Err(BadRecord::new("it is null, and the type is no Option")),
            (Self::Bool(value), _) => visitor.visit_bool(value),
            (Self::Signed(value), _) => visitor.visit_i64(value),
            (Self::Unsigned(value), _) => visitor.visit_u64(value),
            (Self::Float(value), _) => visitor.visit_f32(value),
            (Self::Double(value), _) => visitor.visit_f64(value),
            (Self::Text(bytes) | Self::Bytes(bytes) | Self::Untyped(bytes), Wanted::Sequence) => {
                visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied()))
            }
            (Self::Text(bytes) | Self::Untyped(bytes) | Self::Uuid(bytes), Wanted::Bytes) => {
                visitor.visit_bytes(bytes)
            }
            (Self::Text(bytes), _) | (Self::Bytes(bytes), Wanted::Text) => {
                visitor.visit_str(as_text(bytes)?)
            }
            (Self::Bytes(bytes), _) => visitor.visit_bytes(bytes),
            (Self::Untyped(bytes), _) => visit_untyped(as_text(bytes)?, wanted, visitor),
            (Self::Uuid(bytes), _) => visitor.visit_string(uuid_text(bytes)),
            (Self::Date(days), Wanted::Integer) => visitor.visit_i32(days),
            (Self::Date(days), _) => visitor.visit_string(date_text(days)?),
            (Self::Time(count, ..), Wanted::Integer) => visitor.visit_i64(count),
            (Self::Time(count, unit, clock), _) => {
                visitor.visit_string(time_text(count, unit, clock)?)
            }
            (Self::Decimal(unscaled, digits), Wanted::Float) => {
                visitor.visit_f64(unscaled as f64 / power_of_ten(digits.scale))
            }
            (Self::Decimal(unscaled, digits), _) => {
                visit_decimal(unscaled.into(), digits, wanted, visitor)
            }
            (Self::LongDecimal(bytes, digits), _) => {
                visit_decimal(long_integer(bytes)?, digits, wanted, visitor)
            }
        }
    }
}

#[inline]
fn as_text(bytes: &[u8]) -> Record<&str> {
    str::from_utf8(bytes).map_err(|_| {
        let shown = String::from_utf8_lossy(bytes);
        BadRecord::new(format!("{shown:?} is not UTF-8; save the file as UTF-8"))
    })
}

#[inline]
fn visit_untyped<'de, V: Visitor<'de>>(text: &str, wanted: Wanted, visitor: V) -> Record<V::Value> {
    let is_not = |what| BadRecord::new(format!("{text:?} is not {what}"));
    match wanted {
        Wanted::Integer => {
            let number = text.trim().parse().map_err(|_| is_not("a whole number"))?;
            visit_integer(number, visitor)
        }
        Wanted::Float => visitor.visit_f64(text.trim().parse().map_err(|_| is_not("a number"))?),
        Wanted::Bool => {
            visitor.visit_bool(parse_bool(text).ok_or_else(|| is_not("true or false"))?)
        }
        _ => visitor.visit_str(text),
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn visit_integer<'de, V: Visitor<'de>>(number: i128, visitor: V) -> Record<V::Value> {
    if let Ok(signed) = i64::try_from(number) {
        visitor.visit_i64(signed)
    } else if let Ok(unsigned) = u64::try_from(number) {
        visitor.visit_u64(unsigned)
    } else {
        visitor.visit_i128(number)
    }
}

#[inline]
fn power_of_ten(exponent: u32) -> f64 {
    const COMMON: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];
    match COMMON.get(exponent as usize) {
        Some(&power) => power,
        None => 10f64.powi(exponent as i32),
    }
}

fn long_integer(bytes: &[u8]) -> Record<i128> {
    let is_negative = bytes.first().is_some_and(|&byte| byte >= 0x80);
    let mut number: i128 = if is_negative { -1 } else { 0 };
    for &byte in bytes {
        let shifted = number.checked_mul(256);
        number = shifted.ok_or_else(|| BadRecord::new("the decimal has over 38 digits"))?;
        number |= i128::from(byte);
    }
    Ok(number)
}

fn visit_decimal<'de, V: Visitor<'de>>(
    unscaled: i128,
    Digits { precision, scale }: Digits,
    wanted: Wanted,
    visitor: V,
) -> Record<V::Value> {
    let Some(unit) = 10i128.checked_pow(scale) else {
        return Err(BadRecord::new("the decimal has over 38 digits"));
    };
    let is_plain_number = wanted == Wanted::Any && precision <= FLOAT_DIGITS;
    if (wanted == Wanted::Integer && unscaled % unit == 0) || (is_plain_number && scale == 0) {
        return visit_integer(unscaled / unit, visitor);
    }
    if wanted == Wanted::Float || is_plain_number {
        return visitor.visit_f64(unscaled as f64 / power_of_ten(scale));
    }
    let sign = if unscaled < 0 { "-" } else { "" };
    let mut text = format!("{sign}{}", (unscaled / unit).unsigned_abs());
    if scale > 0 {
        let fraction = (unscaled % unit).unsigned_abs();
        text += &format!(".{fraction:0width$}", width = scale as usize);
    }
    visitor.visit_string(text)
}

fn uuid_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for (index, byte) in bytes.iter().enumerate() {
        if [4, 6, 8, 10].contains(&index) {
            text.push('-');
        }
        text += &hex::encode([*byte]);
    }
    text
}

fn after_epoch(time: SignedDuration) -> Record<DateTime> {
    let beyond = |_| BadRecord::new("the year has over four digits; read it as a number");
    EPOCH.checked_add(time).map_err(beyond)
}

fn date_text(days: i32) -> Record<String> {
    let time = SignedDuration::from_secs(i64::from(days) * DAY_SECONDS);
    Ok(after_epoch(time)?.date().to_string())
}

fn time_text(count: i64, unit: Unit, clock: Clock) -> Record<String> {
    let time = after_epoch(match unit {
        Unit::Millis => SignedDuration::from_millis(count),
        Unit::Micros => SignedDuration::from_micros(count),
        Unit::Nanos => SignedDuration::from_nanos(count),
    })?;
    Ok(match clock {
        Clock::TimeOfDay => time.time().to_string(),
        Clock::Utc => format!("{time}Z"),
        Clock::Local => time.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::datum::Serde;

    fn read<T: DeserializeOwned>(cell: Cell) -> T {
        T::deserialize(Serde(cell)).unwrap()
    }

    #[test]
    fn decimals_keep_their_digits() {
        let digits = |precision| Digits {
            precision,
            scale: 3,
        };
        assert_eq!(read::<String>(Cell::Decimal(-50, digits(9))), "-0.050");
        assert_eq!(read::<f64>(Cell::Decimal(1100, digits(9))), 1.1);
        assert_eq!(read::<i32>(Cell::Decimal(-7000, digits(9))), -7);
        let long = (-123_456_789_012_345_678_901i128).to_be_bytes();
        assert_eq!(
            read::<serde_json::Value>(Cell::LongDecimal(&long[6..], digits(21))),
            "-123456789012345678.901"
        );
    }

    #[test]
    fn times_are_text_or_counts() {
        assert_eq!(read::<String>(Cell::Date(-1)), "1969-12-31");
        assert_eq!(read::<String>(Cell::Date(2_932_896)), "9999-12-31");
        let time = Cell::Time(86_400_500, Unit::Millis, Clock::Utc);
        assert_eq!(read::<String>(time), "1970-01-02T00:00:00.5Z");
        assert_eq!(read::<i64>(time), 86_400_500);
    }
}
