//! Requests that only read the namespace.

use std::ops::Range;

use sengi_base::{Error, ErrorKind, Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::{self, Done, Entry, LocatedBlock};

use super::paths::{find, resolve};
use crate::leader::Leader;
use crate::permissions::{EXECUTE, READ, User};
use crate::slices::SLICE;
use crate::state::{State, Walk};

const PAGE_ENTRIES: usize = 1000;
const PAGE_BLOCKS: usize = 2000;
/// A file's length is added up from its blocks, so a page also ends at this many that it does not
/// show.
const PAGE_COUNTED_BLOCKS: usize = 50_000;
/// Counting an inode is far less work than changing one.
const SUMMARY_SLICE: usize = 10 * SLICE;

pub(crate) fn describe(state: &State, id: InodeId) -> Result<Entry> {
    let inode = state.tree().get(id)?;
    let file = inode.file();
    let ownership = state.tree().ownership(inode);
    Ok(Entry {
        name: inode.name.to_string(),
        id,
        is_directory: file.is_none(),
        length: file.map_or(0, |file| state.length(file)),
        replication: file.map_or(0, |file| file.replication.into()),
        block_size: file.map_or(0, |file| file.block_size()),
        owner: ownership.owner.to_string(),
        group: ownership.group.to_string(),
        mode: inode.mode.into(),
        modified_ms: inode.modified_ms,
        accessed_ms: inode.accessed_ms,
        children: inode.child_count() as u64,
        is_open: state.is_open(id),
        blocks: Vec::new(),
        has_all_blocks: true,
    })
}

pub fn stat(leader: &Leader, user: &User, request: fs::StatRequest) -> Result<fs::StatReply> {
    let found = match resolve(leader.access(user), &request.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        resolved => resolved?.existing(),
    };
    let entry = found.map(|id| describe(leader.state(), id)).transpose()?;
    Ok(fs::StatReply { entry })
}

pub fn check_access(leader: &Leader, user: &User, request: fs::CheckAccessRequest) -> Result<Done> {
    let access = leader.access(user);
    let inode = find(access, &request.path)?;
    access.check(inode, request.access as u16 & 7)?;
    Ok(Done {})
}

pub fn list(leader: &Leader, user: &User, request: fs::ListRequest) -> Result<fs::Listing> {
    let access = leader.access(user);
    let tree = access.tree();
    let top = find(access, &request.path)?;
    let (page, total): (Vec<InodeId>, usize) = match tree.get(top)?.children() {
        None => (vec![top], 1),
        Some(children) => {
            access.check(top, READ | EXECUTE)?;
            let (rest, total) = tree.children_after(children, &request.start_after);
            (rest.take(PAGE_ENTRIES).collect(), total)
        }
    };
    let mut entries = Vec::with_capacity(page.len());
    let mut shown_blocks = 0;
    let mut counted_blocks = 0;
    for id in page {
        let mut entry = describe(leader.state(), id)?;
        if id == top {
            entry.name.clear();
        }
        if request.with_blocks && !entry.is_directory {
            add_blocks(leader, &mut entry, 0..u64::MAX, None)?;
            shown_blocks += entry.blocks.len();
        }
        counted_blocks += tree.get(id)?.block_count();
        entries.push(entry);
        if shown_blocks >= PAGE_BLOCKS || counted_blocks >= PAGE_COUNTED_BLOCKS {
            break;
        }
    }
    Ok(fs::Listing {
        remaining: (total - entries.len()) as u64,
        entries,
    })
}

pub fn locate(leader: &Leader, user: &User, request: fs::LocateRequest) -> Result<Entry> {
    let access = leader.access(user);
    let id = find(access, &request.path)?;
    access.check(id, READ)?;
    let mut entry = describe(leader.state(), id)?;
    let range = request.offset..request.offset.saturating_add(request.length);
    add_blocks(leader, &mut entry, range, request.reader_node.as_deref())?;
    // Only its DataNodes know its length, and a reader that took the recorded one would stop short.
    if let Some(last) = entry.blocks.last()
        && last.being_written
        && last.block.length > 0
        && last.nodes.is_empty()
    {
        let cause = format!(
            "{}: it is still open, and no live DataNode has its last block",
            request.path
        );
        let kind = if leader.safe_mode().is_starting() {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Other
        };
        return Err(Error::new(kind, cause));
    }
    Ok(entry)
}

/// Leaves out the files that cannot be located, and those past the end of a page.
pub fn locate_many(leader: &Leader, user: &User, request: fs::LocateManyRequest) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut blocks = 0;
    for path in request.paths.into_iter().take(PAGE_ENTRIES) {
        let whole_file = fs::LocateRequest {
            path: path.clone(),
            offset: 0,
            length: u64::MAX,
            reader_node: request.reader_node.clone(),
        };
        let Ok(mut entry) = locate(leader, user, whole_file) else {
            continue;
        };
        entry.name = path;
        blocks += entry.blocks.len();
        entries.push(entry);
        if blocks >= PAGE_BLOCKS {
            break;
        }
    }
    entries
}

/// Adds the blocks that overlap `range`. One under construction counts as reaching every offset.
fn add_blocks(
    leader: &Leader,
    entry: &mut Entry,
    range: Range<u64>,
    reader: Option<&str>,
) -> Result<()> {
    let state = leader.state();
    let has_writer = state
        .open_files()
        .get(&entry.id)
        .is_some_and(|open| !open.is_truncating);
    let mut next_offset = 0;
    for block in state.blocks_of(state.tree().file(entry.id)?) {
        let offset = next_offset;
        next_offset += block.length;
        let being_written = has_writer && state.pipeline(block.id).is_some();
        if offset >= range.end {
            break;
        }
        if next_offset <= range.start && !being_written {
            continue;
        }
        if entry.blocks.len() == PAGE_BLOCKS {
            entry.has_all_blocks = false;
            break;
        }
        entry.blocks.push(LocatedBlock {
            block,
            offset,
            being_written,
            ..LocatedBlock::default()
        });
    }
    let cluster = leader.cluster();
    for located in &mut entry.blocks {
        // The reader is to try again, and not take the block for missing.
        if leader.safe_mode().is_waiting_for(located.block.id) {
            leader.safe_mode().check_writable()?;
        }
        cluster.add_locations(located, reader);
        let is_nowhere = located.nodes.is_empty() && located.damaged.is_empty();
        if is_nowhere && located.block.length > 0 && leader.safe_mode().may_lack_reports() {
            fail!(
                Unavailable,
                "DataNodes are still reporting to a NameNode that has just taken over"
            );
        }
    }
    Ok(())
}

/// How far a content summary has come.
#[derive(Default)]
pub struct Summarizing {
    walk: Option<Walk>,
    summary: fs::Summary,
}

pub fn summarize(
    leader: &Leader,
    user: &User,
    request: &fs::SummarizeRequest,
    progress: &mut Summarizing,
) -> Result<Option<fs::Summary>> {
    let state = leader.state();
    let access = leader.access(user);
    let Summarizing { walk, summary } = progress;
    let walk = match walk {
        Some(walk) => walk,
        None => {
            let walk = walk.insert(Walk::default());
            walk.add(find(access, &request.path)?);
            walk
        }
    };
    walk.advance(state.tree(), SUMMARY_SLICE, |id, inode| {
        if let Some(file) = inode.file() {
            let length = state.length(file);
            summary.files += 1;
            summary.length += length;
            summary.replicated_length += length * u64::from(file.replication);
        } else {
            access.check(id, READ | EXECUTE)?;
            summary.directories += 1;
        }
        Ok(())
    })?;
    Ok(walk.is_finished().then_some(*summary))
}
