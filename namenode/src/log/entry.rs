//! What an entry of the log does to a state, which is the same on every master.

use sengi_base::{Result, fail, stored};
use sengi_proto::MasterId;
use sengi_proto::log::entry::Payload;
use sengi_proto::log::{Entry, LogId, Member, Membership, Position, Voters};

use crate::state::{Edit, State};

/// A state with no edit that the masters have not agreed on.
pub struct Committed {
    pub state: State,
    pub position: Position,
}

impl Committed {
    /// The start of a new log, whose only master is this one.
    pub fn found(state: State, id: MasterId, address: &str) -> Self {
        let first = LogId { term: 0, index: 1 };
        let address = address.to_owned();
        let position = Position {
            last_entry: first,
            last_edit: state.header().edit,
            membership: Membership {
                members: vec![Member { id, address }],
                voters: vec![Voters { ids: vec![id] }],
            },
            membership_entry: first,
            founder: id,
        };
        Self { state, position }
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        let edits = advance(&mut self.position, entry)?;
        for_each_edit(edits, |edit| self.state.apply(edit).map(drop))
    }
}

/// Moves a position past the next entry, and returns the encoded edits that are to be applied.
pub fn advance<'a>(position: &mut Position, entry: &'a Entry) -> Result<&'a [u8]> {
    let index = entry.id.index;
    let previous = position.last_entry.index;
    if previous.checked_add(1) != Some(index) {
        fail!(Damaged, "entry {index} follows entry {previous}");
    }
    position.last_entry = entry.id;
    match &entry.payload {
        // Edits that were made from another state than this one would not apply.
        Some(Payload::Batch(batch)) if batch.first_edit == position.last_edit.wrapping_add(1) => {
            position.last_edit = position.last_edit.wrapping_add(batch.count);
            return Ok(&batch.edits);
        }
        Some(Payload::Membership(membership)) => {
            position.membership = membership.clone();
            position.membership_entry = entry.id;
        }
        Some(Payload::Batch(_)) | None => {}
    }
    Ok(&[])
}

pub fn for_each_edit(mut encoded: &[u8], mut apply: impl FnMut(&Edit) -> Result<()>) -> Result<()> {
    while !encoded.is_empty() {
        apply(&stored::decode_next(&mut encoded)?)?;
    }
    Ok(())
}
