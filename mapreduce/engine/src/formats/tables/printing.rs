//! Parquet and Avro files as JSON lines, and SequenceFiles as pairs, for `fs -text`.

use std::io::BufRead;

use sengi_base::Result;
use sengi_dfs::{FileSystem, Reader};

use crate::formats::binary::{SEQUENCE_FILE, format_of};
use crate::formats::sequence::print_pairs;

/// Calls `print` with the file's records, some lines at a time. If the file is not a table, its reader
/// is given back. It is not generic, or it would be compiled with the command line, unoptimised.
pub fn print_table(
    fs: &FileSystem,
    path: &str,
    mut file: Reader,
    print: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Option<Reader>> {
    #[cfg(any(feature = "avro", feature = "parquet"))]
    let whole = 0..file.length();
    match format_of(fs, path, file.fill_buf()?)? {
        #[cfg(feature = "avro")]
        Some(crate::formats::binary::AVRO) => {
            print_all(sengi_tables::AvroReader::new(file, whole)?, print).map(|()| None)
        }
        #[cfg(feature = "parquet")]
        Some(crate::formats::binary::PARQUET) => {
            let file = super::input::ParquetFile(file);
            let all_columns = sengi_tables::Shape::Unknown;
            let reader = sengi_tables::ParquetReader::new(file, whole, &all_columns)?;
            print_all(reader, print).map(|()| None)
        }
        Some(SEQUENCE_FILE) => print_pairs(file, print).map(|()| None),
        _ => Ok(Some(file)),
    }
}

#[cfg(any(feature = "avro", feature = "parquet"))]
fn print_all(
    mut reader: impl sengi_tables::TableReader,
    print: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let append_line = |lines: &mut Vec<u8>| {
        let Some(row) = reader.next(&sengi_tables::Partitions::default())? else {
            return Ok(false);
        };
        let written = row.and_then(|row| sengi_tables::write_json(&row, lines));
        written.map_err(|bad| sengi_base::error!(Damaged, "{}: {bad}", reader.place()))?;
        lines.push(b'\n');
        Ok(true)
    };
    print_lines(append_line, print)
}

/// `append_line` returns false at the file's end. What comes before a fault is printed too.
pub(crate) fn print_lines(
    mut append_line: impl FnMut(&mut Vec<u8>) -> Result<bool>,
    mut print: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    const BUFFER_SIZE: usize = 64 << 10;
    let mut lines = Vec::new();
    loop {
        let whole_lines = lines.len();
        let has_line = append_line(&mut lines);
        if !matches!(has_line, Ok(true)) {
            print(&lines[..whole_lines])?;
            return has_line.map(drop);
        }
        if lines.len() >= BUFFER_SIZE {
            print(&lines)?;
            lines.clear();
        }
    }
}
