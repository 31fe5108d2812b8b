//! Requests that only read the namespace.

use std::ops::Range;

use sengi_base::{Error, ErrorKind, Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::{self, Block, Done, Entry, LocatedBlock};

use super::paths::{find_to_read, resolve_to_read};
use crate::leader::Leader;
use crate::permissions::{EXECUTE, READ, User};
use crate::slices::SLICE;
use crate::state::{Retained, State, View, Walk, is_in_snapshot};

const PAGE_ENTRIES: usize = 1000;
const PAGE_BLOCKS: usize = 2000;
/// A file's length is added up from its blocks, so a page also ends at this many that it does not
/// show.
const PAGE_COUNTED_BLOCKS: usize = 50_000;
/// Counting an inode is far less work than changing one.
const SUMMARY_SLICE: usize = 10 * SLICE;

pub(crate) fn describe(state: &State, id: InodeId) -> Result<Entry> {
    Ok(entry_of(state, state.view(id)?))
}

pub(crate) fn entry_of(state: &State, view: View) -> Entry {
    let file = view.inode.file();
    let ownership = view.ownership();
    Entry {
        name: view.name().to_owned(),
        id: view.id,
        is_directory: file.is_none(),
        length: view.length(),
        replication: file.map_or(0, |file| file.replication.into()),
        block_size: file.map_or(0, |file| file.block_size()),
        owner: ownership.owner.to_string(),
        group: ownership.group.to_string(),
        mode: view.inode.mode.into(),
        modified_ms: view.modified_ms(),
        accessed_ms: view.inode.accessed_ms,
        children: view.child_count() as u64,
        is_open: state.is_open(view.id),
        blocks: Vec::new(),
        has_all_blocks: true,
        // Left out where false, which keeps listings short.
        has_acl: view.acl().map(|_| true),
        is_snapshottable: view.is_snapshottable().then_some(true),
    }
}

pub fn stat(leader: &Leader, user: &User, request: fs::StatRequest) -> Result<fs::StatReply> {
    let found = match resolve_to_read(leader.access(user), &request.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        resolved => resolved?.existing(),
    };
    let entry = found.map(|id| describe(leader.state(), id)).transpose()?;
    Ok(fs::StatReply { entry })
}

pub fn check_access(leader: &Leader, user: &User, request: fs::CheckAccessRequest) -> Result<Done> {
    let access = leader.access(user);
    let inode = find_to_read(access, &request.path)?.id;
    access.check(inode, request.access as u16 & 7)?;
    Ok(Done {})
}

/// How far the search for a page's first entry has come. Only in a snapshot can that take long.
#[derive(Default)]
pub struct Skipping {
    passed: Option<String>,
}

pub fn list(
    leader: &Leader,
    user: &User,
    request: &fs::ListRequest,
    progress: &mut Skipping,
) -> Result<Option<fs::Listing>> {
    let access = leader.access(user);
    let state = leader.state();
    let top = find_to_read(access, &request.path)?;
    let mut page = vec![top];
    let mut total = 1;
    if top.is_folder() {
        access.check(top.id, READ | EXECUTE)?;
        let after = progress.passed.as_deref().unwrap_or(&request.start_after);
        let mut rest = top.entries_after(after);
        let names: Vec<_> = rest.by_ref().take(PAGE_ENTRIES).collect();
        let has_more = rest.next().is_some();
        drop(rest);
        page = names.iter().filter_map(|&(_, entry)| entry).collect();
        if page.is_empty() && has_more {
            progress.passed = names.last().map(|&(name, _)| name.to_owned());
            return Ok(None);
        }
        // In a snapshot, the others could only be counted by going through them.
        total = if is_in_snapshot(top.id) {
            page.len() + usize::from(has_more)
        } else {
            state.tree().entries_after(top.id, after).1
        };
    }
    let mut entries = Vec::with_capacity(page.len());
    let mut shown_blocks = 0;
    let mut counted_blocks = 0;
    for view in page {
        let mut entry = entry_of(state, view);
        if view.id == top.id {
            entry.name.clear();
        }
        if request.with_blocks && !entry.is_directory {
            add_blocks(leader, &mut entry, 0..u64::MAX, None)?;
            shown_blocks += entry.blocks.len();
        }
        counted_blocks += view.inode.block_count();
        entries.push(entry);
        if shown_blocks >= PAGE_BLOCKS || counted_blocks >= PAGE_COUNTED_BLOCKS {
            break;
        }
    }
    Ok(Some(fs::Listing {
        remaining: (total - entries.len()) as u64,
        entries,
    }))
}

pub fn locate(leader: &Leader, user: &User, request: fs::LocateRequest) -> Result<Entry> {
    let access = leader.access(user);
    let view = find_to_read(access, &request.path)?;
    access.check(view.id, READ)?;
    if view.is_folder() {
        fail!(IsADirectory, "{}: Is a directory", view.path());
    }
    let mut entry = entry_of(leader.state(), view);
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
    for block in state.view(entry.id)?.blocks() {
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
        // A snapshot may have only the start of a block. So has a truncation that is still copying it.
        let Block { id, length, .. } = located.block;
        located.block = state
            .source_of(id)
            .or(state.block(id))
            .unwrap_or(located.block);
        // The reader is to try again, and not take the block for missing.
        if leader.safe_mode().is_waiting_for(located.block.id) {
            leader.safe_mode().check_writable()?;
        }
        cluster.add_locations(located, reader);
        located.block.length = length;
        let replication = state.replication(id) as u32;
        if replication > entry.replication {
            located.replication = Some(replication);
        }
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
    retained: Retained,
}

pub fn summarize(
    leader: &Leader,
    user: &User,
    request: &fs::SummarizeRequest,
    progress: &mut Summarizing,
) -> Result<Option<fs::Summary>> {
    let state = leader.state();
    let access = leader.access(user);
    let Summarizing {
        walk,
        summary,
        retained,
    } = progress;
    let walk = match walk {
        Some(walk) => walk,
        None => {
            let walk = walk.insert(Walk::default());
            walk.add(find_to_read(access, &request.path)?.id);
            walk
        }
    };
    walk.advance(state, SUMMARY_SLICE, |view| {
        if let Some(file) = view.inode.file() {
            let length = view.length();
            summary.files += 1;
            summary.length += length;
            summary.replicated_length += length * u64::from(file.replication);
        } else {
            access.check(view.id, READ | EXECUTE)?;
            summary.directories += 1;
            *retained = *retained + state.retained(view.id);
        }
        Ok(())
    })?;
    Ok(walk
        .is_finished()
        .then(|| with_snapshots(*summary, *retained)))
}

/// As in HDFS, the totals include what only snapshots hold.
fn with_snapshots(present: fs::Summary, retained: Retained) -> fs::Summary {
    let directories = retained.directories as u64;
    let files = retained.usage.names as u64 - directories;
    let length = retained.length as u64;
    let space = retained.usage.space as u64;
    fs::Summary {
        directories: present.directories + directories,
        files: present.files + files,
        length: present.length.saturating_add(length),
        replicated_length: present.replicated_length.saturating_add(space),
        snapshot_directories: Some(directories),
        snapshot_files: Some(files),
        snapshot_length: Some(length),
        snapshot_replicated_length: Some(space),
    }
}
