//! Checkpoints: the whole namespace, as records in checksummed frames.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use sengi_base::stored::{self, FRAME_HEADER_SIZE, Format};
use sengi_base::{Context, Result, durable, fail};

use crate::state::{Record, State};

const FORMAT: Format = Format {
    name: "checkpoint",
    magic: *b"SENGICKP",
    version: 2,
};
const FRAME_TARGET: usize = 256 << 10;

pub fn write(path: &Path, state: &State) -> Result<()> {
    durable::replace_with(path, |file| write_to(file, state))
}

pub fn write_to(file: &mut impl Write, state: &State) -> Result<()> {
    file.write_all(&FORMAT.wrap(&[]))?;
    let mut frame = Vec::new();
    for record in state.records() {
        if frame.len() >= FRAME_TARGET {
            stored::write_frame(file, &frame)?;
            frame.clear();
        }
        stored::encode_into(&mut frame, &record);
    }
    stored::write_frame(file, &frame)
}

pub fn read(path: &Path) -> Result<State> {
    let read = || {
        let file = File::open(path)?;
        read_from(BufReader::new(&file), file.metadata()?.len())
    };
    read().context(path.display())
}

pub fn read_from(mut file: impl Read, size: u64) -> Result<State> {
    let mut frame = Vec::new();
    FORMAT
        .read_start(&mut file, &mut frame)
        .with_context(|| format!("offset {}", Format::HEADER_SIZE))?;
    let mut state = State::default();
    let mut offset = Format::HEADER_SIZE;
    while !load_frame(&mut state, &frame, size).with_context(|| format!("offset {offset}"))? {
        offset += FRAME_HEADER_SIZE + frame.len();
        stored::read_frame(&mut file, &mut frame).with_context(|| format!("offset {offset}"))?;
    }
    Ok(state)
}

/// Returns whether the frame was the last.
fn load_frame(state: &mut State, mut frame: &[u8], file_size: u64) -> Result<bool> {
    while !frame.is_empty() {
        match stored::decode_next(&mut frame)? {
            Record::End => return Ok(true),
            // Every slot has a record, so a higher one would only make the table of inodes huge.
            Record::Inode { id, .. } | Record::Retired(id)
                if u64::from(id.0 as u32) > file_size =>
            {
                fail!(Damaged, "inode {id} is out of range")
            }
            record => state.load(record)?,
        }
    }
    Ok(false)
}
