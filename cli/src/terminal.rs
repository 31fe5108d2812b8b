//! Printing results, notes and failures.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sengi_base::{Error, Result, text};
use serde::Serialize;

/// Prints a line to stdout. Unlike `println!`, it gives an error when the reader has gone.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::terminal::write_line(&format!($($format)*))
    };
}
pub(crate) use say;
pub use sengi_base::process::{fail, note};

pub fn write_line(line: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

pub fn column_widths<const N: usize>(rows: &[[String; N]]) -> [usize; N] {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

/// Prints rows in columns, each as wide as its widest cell.
pub fn print_table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    let mut table = vec![heading.map(str::to_owned)];
    for row in rows {
        table.push(row.map(|cell| text::one_line(&cell).into_owned()));
    }
    let widths = column_widths(&table);
    for row in &table {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        write_line(cells.join("  ").trim_end())?;
    }
    Ok(())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_line(&serde_json::to_string(value).map_err(Error::other)?)
}

/// A time in the given zone, by a `strftime` pattern.
pub fn format_time(epoch_ms: u64, zone: &TimeZone, pattern: &str) -> String {
    let time = Timestamp::from_millisecond(epoch_ms as i64).unwrap_or(Timestamp::MAX);
    time.to_zoned(zone.clone()).strftime(pattern).to_string()
}
