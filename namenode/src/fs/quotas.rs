//! Quotas: limits on the names and the space below a folder.
//!
//! A step has no undo, so each request works out what it would add, and checks that before its first
//! edit. Only what adds to a count is refused. A folder that is over its quota can still be emptied.

use sengi_base::text::binary_size;
use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::Done;
use sengi_proto::quotas::{self as wire, NONE, UNCHANGED};

use super::paths::{find_folder, find_to_read};
use super::reads::{Summarizing, summarize};
use crate::leader::Leader;
use crate::permissions::{EXECUTE, READ, User};
use crate::state::{Edit, Quota, ROOT, State, Usage, is_in_snapshot};

pub fn set_quota(leader: &mut Leader, user: &User, request: wire::SetQuotaRequest) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.at_most_once(user, |tx| {
        tx.check_finalized("quotas")?;
        if request.storage_type.is_some() {
            fail!(
                Unsupported,
                "every replica is on a disk, so there are no quotas by storage type"
            );
        }
        if request.names == 0 || request.names < NONE || request.space < NONE {
            fail!(
                InvalidInput,
                "Invalid values for quota : {} and {}",
                request.names,
                request.space
            );
        }
        let folder = find_folder(tx.access(user), &request.path)?;
        let old = tx.state().side_tables().quota(folder);
        let new = |asked, old| match asked {
            UNCHANGED => old,
            NONE => None,
            limit => Some(limit),
        };
        let quota = Quota {
            names: new(request.names, old.names),
            space: new(request.space, old.space),
        };
        tx.commit(Edit::SetQuota { folder, quota });
        Ok(())
    })
}

/// Only what is in a snapshot has to be counted, and so takes slices.
pub fn usage(
    leader: &Leader,
    user: &User,
    request: &wire::GetQuotaUsageRequest,
    progress: &mut Summarizing,
) -> Result<Option<wire::QuotaUsageReply>> {
    let access = leader.access(user);
    let view = find_to_read(access, &request.path)?;
    if view.is_folder() {
        access.check(view.id, READ | EXECUTE)?;
    }
    let used = if is_in_snapshot(view.id) {
        let path = request.path.clone();
        let request = sengi_proto::fs::SummarizeRequest { path };
        let Some(summary) = summarize(leader, user, &request, progress)? else {
            return Ok(None);
        };
        Usage {
            names: (summary.files + summary.directories) as i64,
            space: summary.replicated_length as i64,
        }
    } else {
        leader.state().usage(view.id)?
    };
    let (name_quota, space_quota) = limits(leader.state(), view.id);
    let usage = wire::QuotaUsage {
        names: used.names,
        name_quota,
        space: used.space,
        space_quota,
    };
    Ok(Some(wire::QuotaUsageReply { usage }))
}

/// The quotas on names and on space, as they are reported.
pub(crate) fn limits(state: &State, inode: InodeId) -> (i64, i64) {
    let quota = state.side_tables().quota(inode);
    // HDFS's root has the largest quota that there is, and `fs -count -q` shows that.
    let without_quota = if inode == ROOT { i64::MAX } else { NONE };
    (
        quota.names.unwrap_or(without_quota),
        quota.space.unwrap_or(NONE),
    )
}

/// Checks that this much can be added to a file or in a folder.
pub(super) fn check_room(state: &State, inode: InodeId, added: Usage) -> Result<()> {
    if state.side_tables().has_quotas() {
        for folder in state.tree().ancestry(inode) {
            check_quota(state, folder, added)?;
        }
    }
    Ok(())
}

/// Checks that an inode can move into a folder, with whatever else the move adds there.
pub(super) fn check_room_for_move(
    state: &State,
    inode: InodeId,
    to: InodeId,
    besides: Usage,
) -> Result<()> {
    if !state.side_tables().has_quotas() {
        return Ok(());
    }
    let tree = state.tree();
    let moved = state.usage(inode)?;
    let mut has_it_already = false;
    for folder in tree.ancestry(to) {
        if state.side_tables().quota(folder) == Quota::default() {
            continue;
        }
        has_it_already = has_it_already || tree.is_within(inode, folder);
        let added = if has_it_already {
            besides
        } else {
            besides + moved
        };
        check_quota(state, folder, added)?;
    }
    Ok(())
}

/// For a file or an empty folder. What a snapshot has goes on counting.
pub(super) fn freed_by_deleting(state: &State, inode: InodeId) -> Result<Usage> {
    if !state.side_tables().has_quotas() || state.is_captured(inode) {
        return Ok(Usage::default());
    }
    state.usage(inode)
}

/// The refusals are in HDFS's words.
fn check_quota(state: &State, folder: InodeId, added: Usage) -> Result<()> {
    let quota = state.side_tables().quota(folder);
    if quota == Quota::default() {
        return Ok(());
    }
    let used = state.usage(folder)?;
    let names = used.names.saturating_add(added.names);
    let space = used.space.saturating_add(added.space);
    if let Some(limit) = quota.names
        && added.names > 0
        && names > limit
    {
        fail!(
            QuotaExceeded,
            "The NameSpace quota (directories and files) of directory {} is exceeded: quota={limit} file count={names}",
            state.tree().path(folder)
        );
    }
    if let Some(limit) = quota.space
        && added.space > 0
        && space > limit
    {
        fail!(
            QuotaExceeded,
            "The DiskSpace quota of {} is exceeded: quota = {} but diskspace consumed = {}",
            state.tree().path(folder),
            bytes(limit),
            bytes(space)
        );
    }
    Ok(())
}

/// `4194304 B = 4 MB`.
fn bytes(count: i64) -> String {
    let space = if count < 1024 { " " } else { "" };
    format!("{count} B = {}{space}B", binary_size(count as u64))
}
