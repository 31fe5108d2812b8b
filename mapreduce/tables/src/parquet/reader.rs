//! Reading the rows of a range of a file.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use parking_lot::Mutex;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use sengi_base::{Context, Result, error, fail};
use serde::de::DeserializeOwned;

use super::assembly::{Assembly, ByPosition};
use super::column::Column;
use super::from_library;
use super::storage::{SharedFile, Storage, Window};
use super::tree::Tree;
use crate::datum::Serde;
use crate::{Partitions, Record, Shape, TableReader};

/// How much of a row group's columns is fetched ahead, all together.
const WINDOWS_SIZE: u64 = 16 << 20;
/// How many rows are decoded at a time, unless they would take more bytes than `BATCH_SIZE`.
const BATCH_ROWS: u64 = 1024;
const BATCH_SIZE: u64 = 4 << 20;

struct RowGroup {
    index: usize,
    bytes: Range<u64>,
    /// The numbers of its rows in the file.
    rows: Range<u64>,
    batch_rows: u64,
}

pub struct ParquetReader {
    file: SharedFile,
    footer: ParquetMetaData,
    tree: Tree,
    /// Those that are still to come, with the next one last.
    waiting: Vec<RowGroup>,
    current: Option<RowGroup>,
    columns: Vec<Column>,
    /// The rows that the columns have loaded.
    batch: Range<u64>,
    next_row: u64,
}

/// The library panics on some kinds of damage.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    outcome.unwrap_or_else(|_| Err(error!(Damaged, "it is damaged")))
}

/// Some builds of parquet-mr write 0 where they mean none.
fn dictionary_offset(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.dictionary_page_offset().filter(|&offset| offset != 0)
}

fn bytes_of(chunk: &ColumnChunkMetaData, file_length: u64) -> Result<Range<u64>> {
    let start = dictionary_offset(chunk).unwrap_or(chunk.data_page_offset()) as u64;
    let end = start.saturating_add(chunk.compressed_size() as u64);
    if end > file_length {
        fail!(Damaged, "a column lies past the end of the file");
    }
    Ok(start..end)
}

/// Those whose middle lies in the range.
fn row_groups(footer: &ParquetMetaData, range: Range<u64>, length: u64) -> Result<Vec<RowGroup>> {
    let mut groups = Vec::new();
    let mut first_row = 0u64;
    for (index, group) in footer.row_groups().iter().enumerate() {
        let mut start = length - 1;
        let mut end = 0;
        for chunk in group.columns() {
            let bytes = bytes_of(chunk, length)?;
            start = start.min(bytes.start);
            end = end.max(bytes.end);
        }
        let Ok(count) = u64::try_from(group.num_rows()) else {
            fail!(Damaged, "a row group has a negative number of rows");
        };
        let rows = first_row..first_row.saturating_add(count);
        first_row = rows.end;
        if range.contains(&start.midpoint(end)) && count > 0 {
            let row_size = group.total_byte_size() as u64 / count;
            groups.push(RowGroup {
                index,
                bytes: start..end,
                rows,
                batch_rows: (BATCH_SIZE / row_size.max(1)).clamp(1, BATCH_ROWS),
            });
        }
    }
    Ok(groups)
}

impl ParquetReader {
    /// Reads only the columns that `wanted` names.
    pub fn new(file: impl Storage, range: Range<u64>, wanted: &Shape) -> Result<Self> {
        let length = file.length();
        let file: SharedFile = Arc::new(Mutex::new(file));
        let whole = Window::new(file.clone(), 0..length, 0);
        let footer = guarded(|| {
            let footer = ParquetMetaDataReader::new().parse_and_finish(&whole);
            footer.map_err(from_library)
        });
        let footer = footer.context("it is not a Parquet file, or its footer is damaged")?;
        let mut waiting = row_groups(&footer, range, length)?;
        waiting.reverse();
        Ok(Self {
            file,
            tree: Tree::new(footer.file_metadata().schema(), wanted)?,
            footer,
            waiting,
            current: None,
            columns: Vec::new(),
            batch: 0..0,
            next_row: 0,
        })
    }

    fn open_columns(&mut self, group: &RowGroup) -> Result<()> {
        let chunks = self.footer.row_group(group.index).columns();
        let window_size = WINDOWS_SIZE / self.tree.leaves.len().max(1) as u64;
        let rows = (group.rows.end - group.rows.start) as usize;
        self.columns.clear();
        for &leaf in &self.tree.leaves {
            let builder = chunks[leaf].clone().into_builder();
            let builder = builder.set_dictionary_page_offset(dictionary_offset(&chunks[leaf]));
            let chunk = &builder.build().map_err(from_library)?;
            let bytes = bytes_of(chunk, group.bytes.end)?;
            let window = Window::new(self.file.clone(), bytes, window_size);
            let column = Column::open(window, chunk, rows);
            self.columns.push(column.context(chunk.column_path())?);
        }
        Ok(())
    }

    /// Returns whether there were more rows.
    #[inline(never)]
    fn load_batch(&mut self) -> Result<bool> {
        let group = match self.current.take() {
            Some(group) if self.next_row < group.rows.end => group,
            _ => {
                let Some(group) = self.waiting.pop() else {
                    return Ok(false);
                };
                self.next_row = group.rows.start;
                self.open_columns(&group)?;
                group
            }
        };
        let rows = group.batch_rows.min(group.rows.end - self.next_row);
        self.batch = self.next_row..self.next_row + rows;
        self.current = Some(group);
        for column in &mut self.columns {
            column.load(rows as usize)?;
        }
        Ok(true)
    }

    #[inline]
    fn assembly(&mut self) -> Assembly<'_> {
        Assembly {
            node: &self.tree.root,
            columns: &mut self.columns,
        }
    }

    /// `row` is a place within the batch.
    fn move_to_row(&mut self, row: usize) {
        for column in &mut self.columns {
            column.move_to_row(row);
        }
    }
}

impl TableReader for ParquetReader {
    #[inline]
    fn next<T: DeserializeOwned>(&mut self, partitions: &Partitions) -> Result<Option<Record<T>>> {
        if self.next_row == self.batch.end && !guarded(|| self.load_batch())? {
            return Ok(None);
        }
        let row = (self.next_row - self.batch.start) as usize;
        self.next_row += 1;
        if self.tree.is_whole_struct && partitions.is_empty() {
            if let Ok(record) = T::deserialize(Serde(ByPosition(self.assembly()))) {
                return Ok(Some(Ok(record)));
            }
            // The row may be sound, and the type one that takes its fields only by name.
            self.tree.is_whole_struct = false;
            self.move_to_row(row);
        }
        let record = partitions.read(Serde(self.assembly()));
        if record.is_err() {
            self.move_to_row(row + 1);
        }
        Ok(Some(record))
    }

    #[inline]
    fn offset(&self) -> u64 {
        self.current.as_ref().map_or(0, |group| group.bytes.start)
    }

    fn place(&self) -> String {
        format!("row {}", self.next_row)
    }
}
