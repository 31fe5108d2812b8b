//! Printing, failing and being interrupted.

use std::io::Write;

use sengi_base::{Error, Result, text};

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

/// Prints rows in columns, each as wide as its widest cell.
pub fn print_table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| text::one_line(&cell).into_owned()));
    let rows: Vec<[String; N]> = std::iter::once(heading.map(str::to_owned))
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        write_line(cells.join("  ").trim_end())
    })
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    write_line(&serde_json::to_string(value).map_err(Error::other)?)
}

/// A time in the given zone, by a `strftime` pattern.
pub fn format_time(epoch_ms: u64, zone: &jiff::tz::TimeZone, pattern: &str) -> String {
    let time = jiff::Timestamp::from_millisecond(epoch_ms as i64).unwrap_or(jiff::Timestamp::MAX);
    time.to_zoned(zone.clone()).strftime(pattern).to_string()
}
