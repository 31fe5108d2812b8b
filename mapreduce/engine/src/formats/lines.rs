//! Text as lines, by Hadoop's rules for line ends and split edges.

use std::io::BufRead;

use sengi_base::settings::LINE_LIMIT;

use super::LineEnds;
use super::words::Words;
use crate::Result;

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// A buffer that has grown past this for one line is not kept for the next.
const KEPT_CAPACITY: usize = 1 << 20;

/// A line of a file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Where in the file it starts.
    pub offset: u64,
    /// Its bytes, without the line end. They need not be UTF-8.
    pub bytes: &'a [u8],
}

impl<'a> Line<'a> {
    /// The line as text, or an error if it is not UTF-8.
    pub fn text(&self) -> Result<&'a str> {
        Ok(str::from_utf8(self.bytes)?)
    }

    /// The runs of bytes between ASCII white space. It scans many bytes at a time.
    #[inline]
    pub fn words(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        Words::new(self.bytes)
    }
}

impl<'a> From<&'a [u8]> for Line<'a> {
    /// A line at offset 0, for tests.
    fn from(bytes: &'a [u8]) -> Self {
        Self { offset: 0, bytes }
    }
}

impl<'a> From<&'a str> for Line<'a> {
    /// A line at offset 0, for tests.
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

/// A record without the byte order mark that a file's first may have.
#[inline]
pub fn line_at(offset: u64, bytes: &[u8]) -> Line<'_> {
    Line {
        offset,
        bytes: if offset == 0 {
            bytes.strip_prefix(BOM).unwrap_or(bytes)
        } else {
            bytes
        },
    }
}

pub fn too_long(offset: u64, limit: u64) -> crate::Error {
    format!(
        "the line at offset {offset} is longer than {} ({limit})",
        LINE_LIMIT.name
    )
    .into()
}

/// Reads the lines that start after `start` and at or before `end`, and the first line if `start`
/// is 0. The reader stands at `start`.
pub fn read_lines(
    reader: &mut impl BufRead,
    start: u64,
    end: u64,
    limit: u64,
    mut each: impl FnMut(Line<'_>) -> Result<()>,
) -> Result<()> {
    let mut position = start;
    let mut line_start = start;
    // The split before this one reads the line that this one starts in.
    let mut is_skipping = start > 0;
    let mut after_cr = false;
    // The start of a line that began in an earlier buffer.
    let mut carried = Vec::new();
    while line_start <= end && !(is_skipping && position > end) {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            let line = line_at(line_start, &carried);
            return if line.bytes.is_empty() {
                Ok(())
            } else {
                each(line)
            };
        }
        let mut from = 0;
        for found in LineEnds::new(buffer) {
            let is_rest_of_crlf =
                after_cr && found == from && carried.is_empty() && buffer[found] == b'\n';
            if is_rest_of_crlf {
                // Its line ended at the CR.
            } else if is_skipping {
                is_skipping = false;
            } else {
                let mut bytes = &buffer[from..found];
                if (carried.len() + bytes.len()) as u64 > limit {
                    return Err(too_long(line_start, limit));
                }
                if !carried.is_empty() {
                    carried.extend_from_slice(bytes);
                    bytes = &carried;
                }
                each(line_at(line_start, bytes))?;
                carried.clear();
            }
            after_cr = buffer[found] == b'\r';
            from = found + 1;
            line_start = position + from as u64;
            if line_start > end {
                return Ok(());
            }
        }
        if !is_skipping {
            if carried.is_empty() {
                carried.shrink_to(KEPT_CAPACITY);
            }
            carried.extend_from_slice(&buffer[from..]);
            if carried.len() as u64 > limit {
                return Err(too_long(line_start, limit));
            }
        }
        let length = buffer.len();
        reader.consume(length);
        position += length as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::super::planner::cut;
    use super::*;

    type Lines = Vec<(u64, Vec<u8>)>;

    fn through_splits(content: &[u8], split_size: u64, buffer_size: usize) -> Lines {
        let mut lines = Vec::new();
        for (start, length) in cut(content.len() as u64, split_size) {
            let mut reader = BufReader::with_capacity(buffer_size, &content[start as usize..]);
            let keep = |line: Line| {
                lines.push((line.offset, line.bytes.to_vec()));
                Ok(())
            };
            read_lines(&mut reader, start, start + length, u64::MAX, keep).unwrap();
        }
        lines
    }

    fn byte_by_byte(content: &[u8]) -> Lines {
        let mut lines = Vec::new();
        let mut line = Vec::new();
        let mut start = 0;
        let mut at = if content.starts_with(BOM) {
            BOM.len()
        } else {
            0
        };
        while at < content.len() {
            at += 1;
            if matches!(content[at - 1], b'\n' | b'\r') {
                at += usize::from(content[at - 1..].starts_with(b"\r\n"));
                lines.push((
                    std::mem::replace(&mut start, at as u64),
                    std::mem::take(&mut line),
                ));
            } else {
                line.push(content[at - 1]);
            }
        }
        lines.extend((!line.is_empty()).then_some((start, line)));
        lines
    }

    #[test]
    fn any_split_size_yields_each_line_exactly_once() {
        let parts: [&[u8]; 8] = [
            b"a",
            b"word",
            b"\n",
            b"\r",
            b"\r\n",
            b"\xff",
            BOM,
            b"a much longer stretch of text",
        ];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let content: Vec<u8> = (0..random.usize(..25))
                .flat_map(|_| parts[random.usize(..8)].to_vec())
                .collect();
            for split_size in 1..=content.len() as u64 + 1 {
                let found = through_splits(&content, split_size, random.usize(1..40));
                assert_eq!(
                    found,
                    byte_by_byte(&content),
                    "seed {seed}, split size {split_size}"
                );
            }
        }
    }

    #[test]
    fn a_line_over_the_limit_is_an_error_and_is_not_skipped() {
        let error = read_lines(&mut &b"ok\ntoo long\n"[..], 0, 99, 5, |_| Ok(())).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("the line at offset 3 is longer than mapreduce.input"),
            "{error}"
        );
    }
}
