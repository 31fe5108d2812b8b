//! Hadoop's calls that only read.

use sengi_common::hadoop::wanting_a_file;
use sengi_common::settings::{self, Configure};
use sengi_common::{ErrorKind, Result, error};
use sengi_proto::hadoop::{self, Empty, Flag, Number, PathAndNumber, Text};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::{CHUNK_SIZE, fs};

use super::describe;
use crate::core::{Core, User};

const NO_QUOTA: u64 = u64::MAX;

/// For questions about features that sengi lacks, to which "none" is the true answer.
pub fn nothing(_: &mut Core, _: &User, _: Empty) -> Result<Empty> {
    Ok(Empty {})
}

pub fn status(core: &mut Core, user: &User, Text { value: path }: Text) -> Result<hadoop::StatusReply> {
    Ok(hadoop::StatusReply { status: core.stat(user, fs::StatRequest { path })?.entry.map(describe::nameless) })
}

pub fn located_status(core: &mut Core, user: &User, request: Text) -> Result<hadoop::StatusReply> {
    let mut reply = status(core, user, request)?;
    reply.status.iter_mut().try_for_each(|status| add_locations(core, user, status))?;
    Ok(reply)
}

fn add_locations(core: &mut Core, user: &User, status: &mut hadoop::FileStatus) -> Result<()> {
    if status.file_type() == hadoop::FileType::File {
        let request = hadoop::LocationsRequest {
            path: format!("/.reserved/.inodes/{}", status.file_id),
            offset: 0,
            length: u64::MAX,
        };
        status.locations = match locations(core, user, request) {
            // A file that the user may not read is listed all the same.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Some(hadoop::LocatedBlocks::default()),
            reply => Some(reply?.locations),
        };
    }
    Ok(())
}

pub fn listing(core: &mut Core, user: &User, request: hadoop::ListingRequest) -> Result<hadoop::ListingReply> {
    // Asking for blocks keeps a page of large files short.
    let hadoop::ListingRequest { path, start_after, need_location } = request;
    let page = match core.list(user, fs::ListRequest { path, start_after, with_blocks: need_location }) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(hadoop::ListingReply::default()),
        page => page?,
    };
    let mut entries: Vec<_> = page.entries.into_iter().map(describe::status).collect();
    if need_location {
        entries.iter_mut().try_for_each(|status| add_locations(core, user, status))?;
    }
    Ok(hadoop::ListingReply { listing: Some(hadoop::Listing { entries, remaining: page.remaining as u32 }) })
}

pub fn locations(
    core: &mut Core,
    user: &User,
    hadoop::LocationsRequest { path, offset, length }: hadoop::LocationsRequest,
) -> Result<hadoop::LocationsReply> {
    let end = offset.saturating_add(length);
    let mut locate = |offset: u64, end: u64| {
        let request =
            fs::LocateRequest { path: path.clone(), offset, length: end.saturating_sub(offset), reader_node: None };
        core.locate(user, request).map_err(wanting_a_file)
    };
    let mut entry = locate(offset, end)?;
    while let Some(last) = entry.blocks.last().filter(|_| !entry.has_all_blocks) {
        let more = locate(last.offset + last.block.length, end)?;
        entry.blocks.extend(more.blocks);
        entry.has_all_blocks = more.has_all_blocks;
    }
    let last = locate(entry.length.saturating_sub(1), u64::MAX)?.blocks.pop();
    let unfinished = last.as_ref().filter(|last| last.being_written);
    let locations = hadoop::LocatedBlocks {
        file_length: unfinished.map_or(entry.length, |last| last.offset),
        blocks: entry.blocks.iter().map(|located| describe::readable(core, located)).collect(),
        under_construction: entry.is_open,
        is_last_block_complete: unfinished.is_none(),
        last_block: last.map(|last| describe::readable(core, &last)),
    };
    Ok(hadoop::LocationsReply { locations })
}

pub fn server_defaults(core: &mut Core, _: &User, _: Empty) -> Result<hadoop::ServerDefaultsReply> {
    let defaults = hadoop::ServerDefaults {
        block_size: core.settings().get(&settings::BLOCK_SIZE),
        bytes_per_checksum: CHUNK_SIZE as u32,
        write_packet_size: PACKET_SIZE as u32,
        replication: core.settings().get(&settings::REPLICATION),
        file_buffer_size: 4096,
        checksum_type: core.settings().get(&settings::CHECKSUM).wire_type().into(),
    };
    Ok(hadoop::ServerDefaultsReply { defaults })
}

pub fn content_summary(
    core: &mut Core,
    user: &User,
    Text { value: path }: Text,
) -> Result<hadoop::ContentSummaryReply> {
    // HDFS's root has the largest quota that there is, and `fs -count -q` shows that.
    let quota = if path == "/" { i64::MAX as u64 } else { NO_QUOTA };
    let fs::Summary { directories, files, length, replicated_length } =
        core.summarize(user, fs::SummarizeRequest { path })?;
    let summary = hadoop::ContentSummary {
        length,
        file_count: files,
        directory_count: directories,
        quota,
        space_consumed: replicated_length,
        space_quota: NO_QUOTA,
    };
    Ok(hadoop::ContentSummaryReply { summary })
}

pub fn quota_usage(core: &mut Core, user: &User, request: Text) -> Result<hadoop::QuotaUsageReply> {
    let hadoop::ContentSummary { file_count, directory_count, quota, space_consumed, space_quota, .. } =
        content_summary(core, user, request)?.summary;
    Ok(hadoop::QuotaUsageReply {
        usage: hadoop::QuotaUsage { entry_count: file_count + directory_count, quota, space_consumed, space_quota },
    })
}

pub fn stats(core: &mut Core, user: &User, _: Empty) -> Result<hadoop::FsStats> {
    let report = core.report(user, fs::ReportRequest {})?;
    let (capacity, used, remaining) = report.totals();
    Ok(hadoop::FsStats {
        capacity,
        used,
        remaining,
        under_replicated: report.under_replicated,
        corrupt_blocks: 0,
        missing_blocks: report.missing,
    })
}

fn file(core: &mut Core, user: &User, path: String) -> Result<fs::Entry> {
    let entry = core.stat(user, fs::StatRequest { path: path.clone() })?.entry.filter(|entry| !entry.is_directory);
    entry.ok_or_else(|| error!(NotFound, "File does not exist: {path}"))
}

pub fn block_size(core: &mut Core, user: &User, path: Text) -> Result<Number> {
    Ok(Number { value: file(core, user, path.value)?.block_size })
}

pub fn is_closed(core: &mut Core, user: &User, path: Text) -> Result<Flag> {
    Ok(Flag { value: !file(core, user, path.value)?.is_open })
}

pub fn check_access(core: &mut Core, user: &User, PathAndNumber { path, number }: PathAndNumber) -> Result<fs::Done> {
    core.test_access(user, fs::CheckAccessRequest { path, access: number as u32 })
}
