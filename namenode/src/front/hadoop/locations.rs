//! Hadoop's calls that give files with their blocks.
//!
//! Its clients take all of a file's blocks in one answer, where sengi's own ask for page after
//! page. So the pages are gathered here, one in each slice.

use std::ops::Range;

use sengi_base::{ErrorKind, Result, is_passing};
use sengi_proto::hadoop::{self, Text};
use sengi_proto::{InodeId, fs};
use sengi_server::hadoop::wanting_a_file;

use super::{describe, queries};
use crate::fs::reads::{self, Skipping};
use crate::leader::Leader;
use crate::permissions::User;

/// The pages of one file so far.
#[derive(Default)]
pub struct Gathering {
    /// The file, and where its next page starts.
    next: Option<(InodeId, u64)>,
    blocks: Vec<hadoop::LocatedBlock>,
}

/// An answer whose files are being given their blocks.
#[derive(Default)]
pub struct Locating {
    listing: Option<hadoop::Listing>,
    located_entries: usize,
    current: Gathering,
    skipping: Skipping,
}

fn by_inode(id: u64) -> String {
    format!("/.reserved/.inodes/{id}")
}

fn gather(
    leader: &Leader,
    user: &User,
    path: &str,
    range: Range<u64>,
    so_far: &mut Gathering,
) -> Result<Option<hadoop::LocatedBlocks>> {
    let (path, start) = match so_far.next {
        Some((file, offset)) => (by_inode(file.0), offset),
        None => (path.to_owned(), range.start),
    };
    let locate = |offset: u64, end: u64| {
        let request = fs::LocateRequest {
            path: path.clone(),
            offset,
            length: end.saturating_sub(offset),
            reader_node: None,
        };
        reads::locate(leader, user, request).map_err(wanting_a_file)
    };
    let entry = locate(start, range.end)?;
    so_far.blocks.extend(
        entry
            .blocks
            .iter()
            .map(|located| describe::readable(leader, located)),
    );
    if !entry.has_all_blocks
        && let Some(last) = entry.blocks.last()
    {
        so_far.next = Some((entry.id, last.offset + last.block.length));
        return Ok(None);
    }
    let last = locate(entry.length.saturating_sub(1), u64::MAX)?
        .blocks
        .pop();
    let unfinished = last.as_ref().filter(|last| last.being_written);
    Ok(Some(hadoop::LocatedBlocks {
        file_length: unfinished.map_or(entry.length, |last| last.offset),
        blocks: std::mem::take(so_far).blocks,
        under_construction: entry.is_open,
        is_last_block_complete: unfinished.is_none(),
        last_block: last.map(|last| describe::readable(leader, &last)),
        ..Default::default()
    }))
}

pub fn locations(
    leader: &Leader,
    user: &User,
    request: &hadoop::LocationsRequest,
    so_far: &mut Gathering,
) -> Result<Option<hadoop::LocationsReply>> {
    let range = request.offset..request.offset.saturating_add(request.length);
    let gathered = gather(leader, user, &request.path, range, so_far)?;
    Ok(gathered.map(|locations| hadoop::LocationsReply { locations }))
}

/// Gives the listing once each of its files has its blocks.
fn add_locations(
    leader: &Leader,
    user: &User,
    progress: &mut Locating,
) -> Result<Option<hadoop::Listing>> {
    let Locating {
        listing,
        located_entries,
        current,
        ..
    } = progress;
    let entries = &mut listing.get_or_insert_default().entries;
    while let Some(status) = entries.get_mut(*located_entries) {
        if status.file_type() == hadoop::FileType::File {
            status.locations = match gather(
                leader,
                user,
                &by_inode(status.file_id),
                0..u64::MAX,
                current,
            ) {
                Ok(None) => return Ok(None),
                Ok(whole) => whole,
                Err(error) if is_passing(&error) => {
                    return Err(error);
                }
                // A file that cannot be read, or has been deleted meanwhile, is listed all the
                // same.
                Err(_) => Some(hadoop::LocatedBlocks::default()),
            };
            *current = Gathering::default();
        }
        *located_entries += 1;
    }
    Ok(listing.take())
}

pub fn located_status(
    leader: &Leader,
    user: &User,
    path: &Text,
    progress: &mut Locating,
) -> Result<Option<hadoop::StatusReply>> {
    if progress.listing.is_none() {
        let entries = Vec::from_iter(queries::status(leader, user, path.clone())?.status);
        progress.listing = Some(hadoop::Listing {
            entries,
            remaining: 0,
        });
    }
    let Some(mut listing) = add_locations(leader, user, progress)? else {
        return Ok(None);
    };
    let status = listing.entries.pop();
    Ok(Some(hadoop::StatusReply { status }))
}

pub fn listing(
    leader: &Leader,
    user: &User,
    request: &hadoop::ListingRequest,
    progress: &mut Locating,
) -> Result<Option<hadoop::ListingReply>> {
    if progress.listing.is_some() {
        let Some(listing) = add_locations(leader, user, progress)? else {
            return Ok(None);
        };
        return Ok(Some(hadoop::ListingReply {
            listing: Some(listing),
        }));
    }
    let hadoop::ListingRequest {
        path,
        start_after,
        need_location,
    } = request.clone();
    // Asking for blocks keeps a page of large files short.
    let request = fs::ListRequest {
        path,
        start_after,
        with_blocks: need_location,
    };
    let page = match reads::list(leader, user, &request, &mut progress.skipping) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Some(hadoop::ListingReply::default()));
        }
        page => page?,
    };
    let Some(page) = page else { return Ok(None) };
    let entries = page.entries.into_iter().map(describe::status).collect();
    let listing = Some(hadoop::Listing {
        entries,
        remaining: page.remaining as u32,
    });
    if need_location {
        progress.listing = listing;
        return Ok(None);
    }
    Ok(Some(hadoop::ListingReply { listing }))
}
