//! Hadoop's calls that only read.

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, error};
use sengi_proto::hadoop::{self, Empty, Flag, Number, PathAndNumber, Text};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::{CHUNK_SIZE, fs};

use super::describe;
use crate::core::{Core, Summarizing, Survey, User};

const NO_QUOTA: u64 = u64::MAX;

/// For questions about features that sengi lacks, to which "none" is the true answer.
pub fn nothing(_: &mut Core, _: &User, _: Empty) -> Result<Empty> {
    Ok(Empty {})
}

pub fn status(
    core: &mut Core,
    user: &User,
    Text { value: path }: Text,
) -> Result<hadoop::StatusReply> {
    Ok(hadoop::StatusReply {
        status: core
            .stat(user, fs::StatRequest { path })?
            .entry
            .map(describe::nameless),
    })
}

pub fn server_defaults(core: &mut Core, _: &User, _: Empty) -> Result<hadoop::ServerDefaultsReply> {
    let defaults = hadoop::ServerDefaults {
        block_size: core.settings().get(&settings::BLOCK_SIZE),
        bytes_per_checksum: CHUNK_SIZE as u32,
        write_packet_size: PACKET_SIZE as u32,
        replication: core.settings().get(&settings::REPLICATION),
        file_buffer_size: 4096,
        trash_interval: core
            .settings()
            .get(&settings::TRASH_INTERVAL)
            .as_millis()
            .div_ceil(60_000) as u64,
        checksum_type: core.settings().get(&settings::CHECKSUM).wire_type().into(),
    };
    Ok(hadoop::ServerDefaultsReply { defaults })
}

pub fn content_summary(
    core: &mut Core,
    user: &User,
    path: &Text,
    progress: &mut Summarizing,
) -> Result<Option<hadoop::ContentSummaryReply>> {
    let request = fs::SummarizeRequest {
        path: path.value.clone(),
    };
    let Some(fs::Summary {
        directories,
        files,
        length,
        replicated_length,
    }) = core.summarize(user, &request, progress)?
    else {
        return Ok(None);
    };
    // HDFS's root has the largest quota that there is, and `fs -count -q` shows that.
    let quota = if request.path == "/" {
        i64::MAX as u64
    } else {
        NO_QUOTA
    };
    let summary = hadoop::ContentSummary {
        length,
        file_count: files,
        directory_count: directories,
        quota,
        space_consumed: replicated_length,
        space_quota: NO_QUOTA,
    };
    Ok(Some(hadoop::ContentSummaryReply { summary }))
}

pub fn quota_usage(
    core: &mut Core,
    user: &User,
    path: &Text,
    progress: &mut Summarizing,
) -> Result<Option<hadoop::QuotaUsageReply>> {
    let Some(reply) = content_summary(core, user, path, progress)? else {
        return Ok(None);
    };
    let hadoop::ContentSummary {
        file_count,
        directory_count,
        quota,
        space_consumed,
        space_quota,
        ..
    } = reply.summary;
    let usage = hadoop::QuotaUsage {
        entry_count: file_count + directory_count,
        quota,
        space_consumed,
        space_quota,
    };
    Ok(Some(hadoop::QuotaUsageReply { usage }))
}

pub fn stats(
    core: &mut Core,
    _: &User,
    _: &Empty,
    survey: &mut Survey,
) -> Result<Option<hadoop::FsStats>> {
    let Some(report) = core.survey(survey) else {
        return Ok(None);
    };
    let (capacity, used, remaining) = report.totals();
    Ok(Some(hadoop::FsStats {
        capacity,
        used,
        remaining,
        under_replicated: report.under_replicated,
        corrupt_blocks: 0,
        missing_blocks: report.missing,
    }))
}

fn file(core: &mut Core, user: &User, path: String) -> Result<fs::Entry> {
    let entry = core
        .stat(user, fs::StatRequest { path: path.clone() })?
        .entry
        .filter(|entry| !entry.is_directory);
    entry.ok_or_else(|| error!(NotFound, "File does not exist: {path}"))
}

pub fn block_size(core: &mut Core, user: &User, path: Text) -> Result<Number> {
    Ok(Number {
        value: file(core, user, path.value)?.block_size,
    })
}

pub fn is_closed(core: &mut Core, user: &User, path: Text) -> Result<Flag> {
    Ok(Flag {
        value: !file(core, user, path.value)?.is_open,
    })
}

pub fn check_access(
    core: &mut Core,
    user: &User,
    PathAndNumber { path, number }: PathAndNumber,
) -> Result<fs::Done> {
    core.test_access(
        user,
        fs::CheckAccessRequest {
            path,
            access: number as u32,
        },
    )
}
