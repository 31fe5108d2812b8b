//! Records that end with a delimiter of the user's choice.
//!
//! A delimiter such as two line feeds can overlap itself, and a reader that starts in the middle of
//! a file cannot tell which occurrences count. So one split hands over to the next at an occurrence
//! that no earlier one overlaps.

use std::io::BufRead;

use memchr::memmem::Finder;

use super::lines::{Line, line_at, too_long};
use crate::Result;

/// Reads from the handover at `start`, or from the beginning if that is 0, to the handover at
/// `end`. The reader stands at `start`.
pub fn read_delimited(
    reader: &mut impl BufRead,
    (start, end): (u64, u64),
    delimiter: &[u8],
    limit: u64,
    mut each: impl FnMut(Line<'_>) -> Result<()>,
) -> Result<()> {
    let finder = Finder::new(delimiter);
    let overlap = delimiter.len() - 1;
    let mut held = Vec::new();
    // The offset in the file at which `held` starts.
    let mut base = start;
    // Places in `held`: where the current record starts, and where the search goes on.
    let mut record = 0;
    let mut searched = 0;
    let mut is_skipping = start > 0;
    loop {
        while let Some(at) = finder.find(&held[searched..]).map(|found| searched + found) {
            let is_handover = |edge: u64| {
                base + at as u64 >= edge.saturating_add(overlap as u64)
                    && finder.find(&held[at - overlap..at + overlap]).is_none()
            };
            if is_skipping {
                is_skipping = !is_handover(start);
            } else if (at - record) as u64 > limit {
                return Err(too_long(base + record as u64, limit));
            } else {
                each(line_at(base + record as u64, &held[record..at]))?;
            }
            if is_handover(end) {
                return Ok(());
            }
            record = at + delimiter.len();
            searched = record;
        }
        searched = searched.max(held.len().saturating_sub(overlap));
        if is_skipping {
            record = searched;
        }
        let fresh = reader.fill_buf()?;
        // Until the input ends, the bytes after `searched` may be the start of a delimiter.
        let record_end = if fresh.is_empty() {
            held.len()
        } else {
            searched
        };
        if (record_end - record) as u64 > limit {
            return Err(too_long(base + record as u64, limit));
        }
        if fresh.is_empty() {
            let last = line_at(base + record as u64, &held[record..]);
            return if is_skipping || last.bytes.is_empty() {
                Ok(())
            } else {
                each(last)
            };
        }
        let done = record.saturating_sub(overlap);
        held.drain(..done);
        base += done as u64;
        record -= done;
        searched -= done;
        held.extend_from_slice(fresh);
        let count = fresh.len();
        reader.consume(count);
    }
}

#[cfg(test)]
mod tests {
    use super::super::planner::cut;
    use super::*;

    #[test]
    fn any_split_size_yields_each_record_exactly_once() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let delimiter = ["|", "||", "|a|", "a|", "|||"][random.usize(..5)];
            let content: String = (0..random.usize(..40))
                .map(|_| ['|', '|', 'a', 'b'][random.usize(..4)])
                .collect();
            let mut expected: Vec<&str> = content.split(delimiter).collect();
            expected.pop_if(|last| last.is_empty());
            for size in 1..=content.len() as u64 + 1 {
                let mut found = Vec::new();
                for (start, length) in cut(content.len() as u64, size) {
                    let rest = &content.as_bytes()[start as usize..];
                    let mut reader = std::io::BufReader::with_capacity(random.usize(1..9), rest);
                    let keep = |line: Line| line.text().map(|text| found.push(text.to_owned()));
                    read_delimited(
                        &mut reader,
                        (start, start + length),
                        delimiter.as_bytes(),
                        99,
                        keep,
                    )
                    .unwrap();
                }
                assert_eq!(
                    found, expected,
                    "{content} at {delimiter} in splits of {size}"
                );
            }
        }
    }
}
