//! Hadoop's calls that only read.

use sengi_base::{Result, error};
use sengi_proto::hadoop::{self, Empty, Flag, Number, PathAndNumber, Text};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::snapshots::{ListSnapshotsRequest, ListSnapshottableRequest, SNAPSHOT_LIMIT};
use sengi_proto::{CHUNK_SIZE, fs};

use super::describe;
use crate::fs::paths::find_to_read;
use crate::fs::reads::{self, Summarizing};
use crate::fs::{quotas, snapshots};
use crate::leader::Leader;
use crate::permissions::User;

/// For questions about features that sengi lacks, to which "none" is the true answer.
pub fn nothing(_: &Leader, _: &User, _: Empty) -> Result<Empty> {
    Ok(Empty {})
}

pub fn status(
    leader: &Leader,
    user: &User,
    Text { value: path }: Text,
) -> Result<hadoop::StatusReply> {
    Ok(hadoop::StatusReply {
        status: reads::stat(leader, user, fs::StatRequest { path })?
            .entry
            .map(describe::nameless),
    })
}

pub fn server_defaults(leader: &Leader, _: &User, _: Empty) -> Result<hadoop::ServerDefaultsReply> {
    let client = &leader.config().client_defaults;
    let defaults = hadoop::ServerDefaults {
        block_size: client.block_size,
        bytes_per_checksum: CHUNK_SIZE as u32,
        write_packet_size: PACKET_SIZE as u32,
        replication: client.replication,
        file_buffer_size: 4096,
        trash_interval: client.trash_interval.as_millis().div_ceil(60_000) as u64,
        checksum_type: client.checksum.wire_type().into(),
    };
    Ok(hadoop::ServerDefaultsReply { defaults })
}

pub fn content_summary(
    leader: &Leader,
    user: &User,
    path: &Text,
    progress: &mut Summarizing,
) -> Result<Option<hadoop::ContentSummaryReply>> {
    let request = fs::SummarizeRequest {
        path: path.value.clone(),
    };
    let Some(counted) = reads::summarize(leader, user, &request, progress)? else {
        return Ok(None);
    };
    let top = find_to_read(leader.access(user), &request.path)?;
    let (quota, space_quota) = quotas::limits(leader.state(), top.id);
    let summary = hadoop::ContentSummary {
        length: counted.length,
        file_count: counted.files,
        directory_count: counted.directories,
        quota,
        space_consumed: counted.replicated_length,
        space_quota,
        snapshot_length: counted.snapshot_length,
        snapshot_file_count: counted.snapshot_files,
        snapshot_directory_count: counted.snapshot_directories,
        snapshot_space_consumed: counted.snapshot_replicated_length,
    };
    Ok(Some(hadoop::ContentSummaryReply { summary }))
}

pub fn snapshottable_folders(
    leader: &Leader,
    user: &User,
    _: Empty,
) -> Result<hadoop::SnapshottableReply> {
    let mut folders = Vec::new();
    for folder in snapshots::list_snapshottable(leader, user, ListSnapshottableRequest {})?.folders
    {
        let parent = match folder.path.rsplit_once('/') {
            Some(("", name)) if !name.is_empty() => "/",
            parts => parts.map_or("", |(parent, _)| parent),
        };
        folders.push(hadoop::SnapshottableStatus {
            parent: parent.to_owned(),
            status: describe::status(folder.entry),
            snapshot_quota: SNAPSHOT_LIMIT,
            snapshots: folder.snapshots,
        });
    }
    let listing = (!folders.is_empty()).then_some(hadoop::SnapshottableListing { folders });
    Ok(hadoop::SnapshottableReply { listing })
}

pub fn snapshots_of(
    leader: &Leader,
    user: &User,
    request: ListSnapshotsRequest,
) -> Result<hadoop::SnapshotsReply> {
    let mut listing = hadoop::SnapshotListing::default();
    for snapshot in snapshots::list(leader, user, request.clone())?.snapshots {
        listing.snapshots.push(hadoop::SnapshotStatus {
            status: describe::status(snapshot.entry),
            id: snapshot.id,
            parent: request.folder.clone(),
            is_deleted: false,
        });
    }
    Ok(hadoop::SnapshotsReply {
        listing: Some(listing),
    })
}

fn file(leader: &Leader, user: &User, path: String) -> Result<fs::Entry> {
    let entry = reads::stat(leader, user, fs::StatRequest { path: path.clone() })?
        .entry
        .filter(|entry| !entry.is_directory);
    entry.ok_or_else(|| error!(NotFound, "File does not exist: {path}"))
}

pub fn block_size(leader: &Leader, user: &User, path: Text) -> Result<Number> {
    let value = file(leader, user, path.value)?.block_size;
    Ok(Number { value })
}

pub fn is_closed(leader: &Leader, user: &User, path: Text) -> Result<Flag> {
    let value = !file(leader, user, path.value)?.is_open;
    Ok(Flag { value })
}

pub fn check_access(
    leader: &Leader,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<fs::Done> {
    reads::check_access(
        leader,
        user,
        fs::CheckAccessRequest {
            path,
            access: number as u32,
        },
    )
}
