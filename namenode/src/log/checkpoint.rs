//! Checkpoints: the whole state, as records in checksummed frames. The first frame says which entry
//! of the log it follows. Before format version 3 that frame held records too.

use std::io::{Read, Write};

use prost::Message;
use sengi_base::stored::{self, FRAME_HEADER_SIZE, Format};
use sengi_base::{Context, Result, fail};
use sengi_proto::log::Position;

use super::entry::Committed;
use crate::state::{InodeRecord, Record, State};

pub const FORMAT: Format = Format {
    name: "checkpoint",
    magic: *b"SENGICKP",
    version: 3,
};
const FIRST_WITH_POSITION: u32 = 3;
const FRAME_TARGET: usize = 256 << 10;

pub fn write_to(file: &mut impl Write, state: &State, position: &Position) -> Result<()> {
    file.write_all(&FORMAT.wrap(&position.encode_to_vec()))?;
    write_records(file, state.records())
}

pub fn write_records(file: &mut impl Write, records: impl Iterator<Item = Record>) -> Result<()> {
    let mut frame = Vec::new();
    for record in records {
        if frame.len() >= FRAME_TARGET {
            stored::write_frame(file, &frame)?;
            frame.clear();
        }
        stored::encode_into(&mut frame, &record);
    }
    stored::write_frame(file, &frame)
}

/// Reads only the first frame.
pub fn read_position(mut file: impl Read) -> Result<Position> {
    let mut frame = Vec::new();
    FORMAT.read_start(&mut file, &mut frame)?;
    Position::decode(&frame[..]).map_err(stored::undecodable)
}

/// One from before the replicated log has an empty position.
pub fn read_from(mut file: impl Read, size: u64) -> Result<Committed> {
    let mut frame = Vec::new();
    let mut offset = Format::HEADER_SIZE;
    let version = FORMAT
        .read_start(&mut file, &mut frame)
        .with_context(|| format!("offset {offset}"))?;
    let mut state = State::default();
    let mut position = Position::default();
    let mut is_last = false;
    if version >= FIRST_WITH_POSITION {
        position = Position::decode(&frame[..]).map_err(stored::undecodable)?;
    } else {
        is_last =
            load_frame(&mut state, &frame, size).with_context(|| format!("offset {offset}"))?;
    }
    while !is_last {
        offset += FRAME_HEADER_SIZE + frame.len();
        is_last = stored::read_frame(&mut file, &mut frame)
            .and_then(|()| load_frame(&mut state, &frame, size))
            .with_context(|| format!("offset {offset}"))?;
    }
    Ok(Committed { state, position })
}

/// Returns whether the frame was the last.
fn load_frame(state: &mut State, mut frame: &[u8], file_size: u64) -> Result<bool> {
    while !frame.is_empty() {
        match stored::decode_next(&mut frame)? {
            Record::End => return state.load(Record::End).map(|()| true),
            // Every slot has a record, so a higher one would only make the table of inodes huge.
            Record::Inode(InodeRecord { id, .. }) | Record::Retired(id)
                if u64::from(id.0 as u32) > file_size =>
            {
                fail!(Damaged, "inode {id} is out of range")
            }
            record => state.load(record)?,
        }
    }
    Ok(false)
}
