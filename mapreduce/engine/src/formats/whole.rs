//! Each file as one record.

use std::io::Read;

use sengi_base::settings::LINE_LIMIT;

use super::{FileSplit, Input, Planner, Split};
use crate::{Result, Task};

/// One record for each file: its path and its bytes, unpacked if it is compressed. With many small
/// files, set `sengi.input.combine`, or each gets a map of its own.
pub struct WholeFileInput;

impl Input for WholeFileInput {
    type Split = FileSplit;
    type Record<'a> = (&'a str, &'a [u8]);

    fn file_of(split: &FileSplit) -> Option<&str> {
        Some(&split.path)
    }

    fn splits(planner: &Planner) -> Result<Vec<Split<FileSplit>>> {
        Ok(planner
            .files()?
            .iter()
            .map(|file| FileSplit::whole(file).placed(file))
            .collect())
    }

    fn read(
        split: FileSplit,
        task: &Task,
        mut each: impl FnMut(Self::Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let limit = task.setting(&LINE_LIMIT);
        let mut bytes = Vec::new();
        split
            .open_unpacked(task)?
            .take(limit.saturating_add(1))
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(format!(
                "{} is longer than {} ({limit})",
                split.path, LINE_LIMIT.name
            )
            .into());
        }
        each((&split.path, &bytes))
    }
}
