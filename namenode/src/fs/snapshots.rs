//! Requests that allow, make, rename, delete and list snapshots, and the schedule that makes them
//! unasked. `state/history.rs` explains how they are kept. The refusals are in HDFS's words.

use jiff::Timestamp;
use sengi_base::text::abridge;
use sengi_base::{Result, error, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::Done;
use sengi_proto::snapshots::{self as wire, DOT_SNAPSHOT, SNAPSHOT_LIMIT};

use super::paths::{NAME_LIMIT, find_folder};
use super::reads::describe;
use crate::leader::{Leader, Transaction};
use crate::permissions::{Access, EXECUTE, READ, User};
use crate::slices::{SLICE, SNAPSHOT_SLICE};
use crate::state::{Edit, Schedule, Snapshot, SnapshotId, State, id_in, slot_of};

const SHORTEST_PERIOD_MS: u64 = 1000;
/// A snapshot's number is part of the ids of its files, which Java takes for signed.
const LAST_ID: SnapshotId = SnapshotId(i32::MAX as u32);

pub fn allow(
    leader: &mut Leader,
    user: &User,
    request: wire::AllowSnapshotRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.at_most_once(user, |tx| {
        let folder = find_folder(tx.access(user), &request.folder)?;
        if tx.state().snapshots().folder(folder).is_none() {
            check_allowable(tx, folder)?;
            let schedule = None;
            tx.commit(Edit::SetSnapshottable { folder, schedule });
        }
        Ok(())
    })
}

fn check_allowable(leader: &Leader, folder: InodeId) -> Result<()> {
    leader.check_finalized("snapshots")?;
    let state = leader.state();
    let tree = state.tree();
    let path = tree.path(folder);
    let above = snapshottable_above(state, folder).map(|id| ("ancestor", id));
    let below = state
        .snapshottable_within(folder)
        .pop()
        .map(|id| ("subdirectory", id));
    if let Some((relation, other)) = above.or(below) {
        fail!(
            Snapshot,
            "Nested snapshottable directories not allowed: path={path}, the {relation} {} is already a snapshottable directory.",
            tree.path(other)
        );
    }
    if tree.child(folder, DOT_SNAPSHOT).is_some() {
        fail!(
            Snapshot,
            "{path} holds an entry called {DOT_SNAPSHOT}, which its snapshots would hide; rename that first"
        );
    }
    Ok(())
}

/// The inode itself counts.
fn snapshottable_above(state: &State, inode: InodeId) -> Option<InodeId> {
    let mut ancestry = state.tree().ancestry(inode);
    ancestry.find(|&id| state.snapshots().folder(id).is_some())
}

fn has_snapshots(state: &State, folder: InodeId) -> bool {
    state
        .snapshots()
        .folder(folder)
        .is_some_and(|it| !it.ids.is_empty())
}

pub fn disallow(
    leader: &mut Leader,
    user: &User,
    request: wire::DisallowSnapshotRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.at_most_once(user, |tx| {
        let folder = find_folder(tx.access(user), &request.folder)?;
        if has_snapshots(tx.state(), folder) {
            fail!(
                Snapshot,
                "The directory {} has snapshot(s). Please redo the operation after removing all the snapshots.",
                request.folder
            );
        }
        if tx.state().snapshots().folder(folder).is_some() {
            tx.commit(Edit::DisallowSnapshots { folder });
        }
        Ok(())
    })
}

pub(super) fn check_deletable(state: &State, inode: InodeId) -> Result<()> {
    for folder in state.snapshottable_within(inode) {
        if has_snapshots(state, folder) {
            fail!(
                Snapshot,
                "The directory {} cannot be deleted since {} is snapshottable and already has snapshots",
                state.tree().path(inode),
                state.tree().path(folder)
            );
        }
    }
    Ok(())
}

/// A move must not take snapshots from where their users read them, nor nest snapshottable folders.
pub(super) fn check_movable(state: &State, inode: InodeId, to: InodeId) -> Result<()> {
    let tree = state.tree();
    for folder in state.snapshottable_within(inode) {
        let refusal = |why: String| {
            error!(
                Snapshot,
                "The directory {} cannot be moved since {why}",
                tree.path(inode)
            )
        };
        let path = tree.path(folder);
        if has_snapshots(state, folder) {
            return Err(refusal(format!(
                "{path} is snapshottable and already has snapshots"
            )));
        }
        if let Some(above) = snapshottable_above(state, to) {
            return Err(refusal(format!(
                "{path} and {} are both snapshottable",
                tree.path(above)
            )));
        }
    }
    Ok(())
}

pub(super) fn find_snapshottable(access: Access, path: &str) -> Result<InodeId> {
    let folder = find_folder(access, path)?;
    if access.namespace().snapshots().folder(folder).is_none() {
        fail!(
            Snapshot,
            "Directory is not a snapshottable directory: {path}"
        );
    }
    Ok(folder)
}

fn find_own(access: Access, path: &str) -> Result<InodeId> {
    let folder = find_snapshottable(access, path)?;
    access.check_owner(folder)?;
    Ok(folder)
}

pub(super) fn named(state: &State, folder: InodeId, name: &str) -> Option<SnapshotId> {
    state.snapshots().folder(folder)?.by_name.get(name).copied()
}

fn check_snapshot_name(name: &str) -> Result<()> {
    let is_reserved = matches!(name, "" | "." | ".." | DOT_SNAPSHOT);
    if is_reserved || name.len() > NAME_LIMIT || name.contains(['/', '\0']) {
        fail!(
            InvalidInput,
            "Invalid path name Invalid snapshot name: {}",
            abridge(name, 200)
        );
    }
    Ok(())
}

/// In UTC, since the masters may be in different zones.
fn name_from_time(time_ms: u64, format: &str) -> String {
    let time = Timestamp::from_millisecond(time_ms as i64).unwrap_or_default();
    time.strftime(format).to_string()
}

pub fn create(
    leader: &mut Leader,
    user: &User,
    request: wire::CreateSnapshotRequest,
) -> Result<wire::CreatedSnapshot> {
    let top = leader.once(user, |tx| {
        let folder = find_own(tx.access(user), &request.folder)?;
        let snapshots = tx.state().snapshots();
        let count = snapshots.folder(folder).map_or(0, |it| it.ids.len());
        if count >= SNAPSHOT_LIMIT as usize {
            fail!(
                Snapshot,
                "Failed to add snapshot: there are already {count} snapshot(s) and the snapshot quota is {SNAPSHOT_LIMIT}"
            );
        }
        let time_ms = tx.now().wall_ms;
        let name = match request.name() {
            "" => name_from_time(time_ms, "s%Y%m%d-%H%M%S%.3f"),
            name => name.to_owned(),
        };
        check_snapshot_name(&name)?;
        let id = add(tx, Snapshot { folder, name: name.into(), time_ms, is_scheduled: false })?;
        Ok(id_in(id, slot_of(folder)))
    })?;
    let path = leader.state().view(top).map(|view| view.path());
    let gone = |_| {
        error!(
            Snapshot,
            "the snapshot was made, and has been deleted since"
        )
    };
    Ok(wire::CreatedSnapshot {
        path: path.map_err(gone)?,
    })
}

fn add(tx: &mut Transaction, snapshot: Snapshot) -> Result<SnapshotId> {
    if named(tx.state(), snapshot.folder, &snapshot.name).is_some() {
        fail!(
            Snapshot,
            "Failed to add snapshot: there is already a snapshot with the same name \"{}\".",
            snapshot.name
        );
    }
    let id = tx.state().snapshots().next_id();
    if id > LAST_ID {
        fail!(
            Snapshot,
            "Failed to create the snapshot. The FileSystem has run out of snapshot IDs."
        );
    }
    tx.commit(Edit::CreateSnapshot(snapshot));
    Ok(id)
}

pub fn rename(
    leader: &mut Leader,
    user: &User,
    request: wire::RenameSnapshotRequest,
) -> Result<Done> {
    let wire::RenameSnapshotRequest {
        folder: path,
        old_name,
        new_name,
    } = request;
    leader.at_most_once(user, |tx| {
        let folder = find_own(tx.access(user), &path)?;
        check_snapshot_name(&new_name)?;
        let Some(snapshot) = named(tx.state(), folder, &old_name) else {
            fail!(
                Snapshot,
                "The snapshot {old_name} does not exist for directory {path}"
            );
        };
        if named(tx.state(), folder, &new_name).is_some_and(|other| other != snapshot) {
            fail!(
                Snapshot,
                "The snapshot {new_name} already exists for directory {path}"
            );
        }
        let name = new_name.into();
        tx.commit(Edit::RenameSnapshot { snapshot, name });
        Ok(())
    })
}

pub fn delete(
    leader: &mut Leader,
    user: &User,
    request: wire::DeleteSnapshotRequest,
) -> Result<Done> {
    let wire::DeleteSnapshotRequest { folder: path, name } = request;
    leader.at_most_once(user, |tx| {
        let folder = find_own(tx.access(user), &path)?;
        let Some(snapshot) = named(tx.state(), folder, &name) else {
            fail!(
                Snapshot,
                "Cannot delete snapshot {name} from path {path}: the snapshot does not exist."
            );
        };
        tx.commit(Edit::DeleteSnapshot { snapshot });
        tx.commit(Edit::Sweep {
            budget: SNAPSHOT_SLICE as u32,
        });
        Ok(())
    })
}

/// The user's own, or all for the superuser, in the order of their paths.
pub fn list_snapshottable(
    leader: &Leader,
    user: &User,
    _: wire::ListSnapshottableRequest,
) -> Result<wire::SnapshottableList> {
    let state = leader.state();
    let mut folders = Vec::new();
    for (id, folder) in state.snapshots().folders() {
        if leader.access(user).check_owner(id).is_ok() {
            let schedule = |Schedule { every_ms, keep, .. }| wire::Schedule { every_ms, keep };
            folders.push(wire::Snapshottable {
                entry: describe(state, id)?,
                path: state.tree().path(id),
                snapshots: folder.ids.len() as u32,
                schedule: folder.schedule.map(schedule),
            });
        }
    }
    folders.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(wire::SnapshottableList { folders })
}

pub fn list(
    leader: &Leader,
    user: &User,
    request: wire::ListSnapshotsRequest,
) -> Result<wire::SnapshotList> {
    let state = leader.state();
    let access = leader.access(user);
    let folder = find_snapshottable(access, &request.folder)?;
    access.check(folder, READ | EXECUTE)?;
    let mut snapshots = Vec::new();
    for &id in state
        .snapshots()
        .folder(folder)
        .iter()
        .flat_map(|it| &it.ids)
    {
        snapshots.push(wire::Snapshot {
            entry: describe(state, id_in(id, slot_of(folder)))?,
            id: id.0,
        });
    }
    Ok(wire::SnapshotList { snapshots })
}

// The schedule.

/// A new schedule makes its folder snapshottable, and takes its first snapshot at once.
pub fn schedule(
    leader: &mut Leader,
    user: &User,
    request: wire::ScheduleSnapshotsRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    leader.at_most_once(user, |tx| {
        let Some(wire::Schedule { every_ms, keep }) = request.schedule else {
            let folder = find_snapshottable(tx.access(user), &request.folder)?;
            let schedule = None;
            tx.commit(Edit::SetSnapshottable { folder, schedule });
            return Ok(());
        };
        if every_ms < SHORTEST_PERIOD_MS || !(1..=SNAPSHOT_LIMIT).contains(&keep) {
            fail!(
                InvalidInput,
                "a schedule runs at most once a second, and keeps 1 to {SNAPSHOT_LIMIT} snapshots"
            );
        }
        let folder = find_folder(tx.access(user), &request.folder)?;
        let last_ms = match tx.state().snapshots().folder(folder) {
            Some(known) => known.schedule.and_then(|old| old.last_ms),
            None => {
                check_allowable(tx, folder)?;
                None
            }
        };
        let schedule = Schedule {
            every_ms,
            keep,
            last_ms,
        };
        tx.commit(Edit::SetSnapshottable {
            folder,
            schedule: Some(schedule),
        });
        if is_due(schedule, tx.now().wall_ms) {
            take_scheduled(tx, folder, schedule);
        }
        Ok(())
    })
}

/// One snapshot is due in each multiple of the period on the clock, so restarts and failovers do not
/// put it off. Periods that pass without a leader are not made up for.
fn is_due(schedule: Schedule, now_ms: u64) -> bool {
    let period = |time_ms: u64| time_ms / schedule.every_ms;
    schedule.last_ms.map(period) != Some(period(now_ms))
}

pub(crate) fn follow_schedules(tx: &mut Transaction) {
    let mut due = Vec::new();
    for (id, folder) in tx.state().snapshots().folders() {
        if let Some(schedule) = folder.schedule
            && is_due(schedule, tx.now().wall_ms)
            && due.len() < SLICE
        {
            due.push((id, schedule));
        }
    }
    for (folder, schedule) in due {
        take_scheduled(tx, folder, schedule);
    }
}

/// Old snapshots go by their number and not by their age, so a clock that jumps costs at most one.
fn take_scheduled(tx: &mut Transaction, folder: InodeId, mut schedule: Schedule) {
    let time_ms = tx.now().wall_ms;
    schedule.last_ms = Some(time_ms);
    tx.commit(Edit::SetSnapshottable {
        folder,
        schedule: Some(schedule),
    });
    let mut name = name_from_time(time_ms, "auto-%Y%m%d-%H%M%S");
    if named(tx.state(), folder, &name).is_some() {
        name += &format!("-{}", tx.state().snapshots().next_id().0);
    }
    let snapshot = Snapshot {
        folder,
        name: name.into(),
        time_ms,
        is_scheduled: true,
    };
    if let Err(error) = add(tx, snapshot) {
        tracing::error!(path = ?tx.state().tree().path(folder), "no scheduled snapshot: {error}");
        return;
    }
    let snapshots = tx.state().snapshots();
    let all = snapshots.folder(folder).into_iter().flat_map(|it| &it.ids);
    let scheduled = all.filter(|&&id| snapshots.get(id).is_some_and(|it| it.is_scheduled));
    let surplus: Vec<SnapshotId> = scheduled
        .rev()
        .skip(schedule.keep as usize)
        .copied()
        .collect();
    for snapshot in surplus {
        tx.commit(Edit::DeleteSnapshot { snapshot });
    }
}
