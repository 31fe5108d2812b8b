//! The snapshottable folders, and the names and times of their snapshots. [`super::history`] has what
//! is in them.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use sengi_base::{Result, error};
use sengi_proto::InodeId;
use serde::{Deserialize, Serialize};

use super::records::Record;

/// Snapshots of all folders are numbered together, from 1, in the order in which they are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SnapshotId(pub u32);

impl SnapshotId {
    pub const BEFORE_ALL: Self = Self(0);
    /// Stands for the present.
    pub const AFTER_ALL: Self = Self(u32::MAX);

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// It is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub folder: InodeId,
    pub name: CompactString,
    pub time_ms: u64,
    /// The schedule has made it, and will delete it.
    pub is_scheduled: bool,
}

/// It is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub every_ms: u64,
    pub keep: u32,
    /// When it last made a snapshot.
    pub last_ms: Option<u64>,
}

#[derive(Default)]
pub struct Snapshottable {
    pub schedule: Option<Schedule>,
    pub ids: BTreeSet<SnapshotId>,
    pub by_name: BTreeMap<CompactString, SnapshotId>,
}

#[derive(Default)]
pub struct Snapshots {
    folders: BTreeMap<InodeId, Snapshottable>,
    by_id: BTreeMap<SnapshotId, Snapshot>,
    last_id: SnapshotId,
    /// The deleted snapshots whose history is yet to be swept, with their folders.
    deleted: BTreeMap<SnapshotId, InodeId>,
}

impl Snapshots {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: SnapshotId) -> Option<&Snapshot> {
        self.by_id.get(&id)
    }

    pub fn folder(&self, folder: InodeId) -> Option<&Snapshottable> {
        self.folders.get(&folder)
    }

    pub fn folders(&self) -> impl Iterator<Item = (InodeId, &Snapshottable)> {
        self.folders.iter().map(|(&id, folder)| (id, folder))
    }

    pub fn next_id(&self) -> SnapshotId {
        SnapshotId(self.last_id.0.saturating_add(1))
    }

    /// A folder's latest snapshot that is later than `after` and no later than `up_to`.
    pub fn latest(
        &self,
        folder: InodeId,
        after: SnapshotId,
        up_to: SnapshotId,
    ) -> Option<SnapshotId> {
        let latest = *self.folder(folder)?.ids.range(..=up_to).next_back()?;
        (latest > after).then_some(latest)
    }

    pub fn next_to_sweep(&self) -> Option<(SnapshotId, InodeId)> {
        let (&id, &folder) = self.deleted.first_key_value()?;
        Some((id, folder))
    }

    /// Makes the folder snapshottable too.
    pub(super) fn set_schedule(&mut self, folder: InodeId, schedule: Option<Schedule>) {
        self.folders.entry(folder).or_default().schedule = schedule;
    }

    /// For a folder that has no snapshots.
    pub(super) fn disallow(&mut self, folder: InodeId) {
        self.folders.remove(&folder);
    }

    pub(super) fn add(&mut self, id: SnapshotId, snapshot: Snapshot) {
        let folder = self.folders.entry(snapshot.folder).or_default();
        folder.ids.insert(id);
        folder.by_name.insert(snapshot.name.clone(), id);
        self.by_id.insert(id, snapshot);
        self.last_id = self.last_id.max(id);
    }

    fn take(&mut self, id: SnapshotId) -> Result<Snapshot> {
        let snapshot = self.by_id.remove(&id);
        let snapshot = snapshot.ok_or_else(|| error!(Damaged, "there is no {id:?}"))?;
        let folder = self.folders.entry(snapshot.folder).or_default();
        folder.ids.remove(&id);
        folder.by_name.remove(&snapshot.name);
        Ok(snapshot)
    }

    /// Whoever gives a snapshot a name of their own means to keep it, so it leaves the schedule.
    pub(super) fn rename(&mut self, id: SnapshotId, name: CompactString) -> Result<()> {
        let mut snapshot = self.take(id)?;
        snapshot.name = name;
        snapshot.is_scheduled = false;
        self.add(id, snapshot);
        Ok(())
    }

    pub(super) fn delete(&mut self, id: SnapshotId) -> Result<()> {
        let folder = self.take(id)?.folder;
        self.deleted.insert(id, folder);
        Ok(())
    }

    pub(super) fn note_swept(&mut self, id: SnapshotId) {
        self.deleted.remove(&id);
    }

    pub(super) fn load_deleted(
        &mut self,
        last_id: SnapshotId,
        deleted: BTreeMap<SnapshotId, InodeId>,
    ) {
        self.last_id = last_id;
        self.deleted = deleted;
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let folders = self.folders();
        let snapshots = self.by_id.iter();
        folders
            .map(|(id, folder)| Record::Snapshottable(id, folder.schedule))
            .chain(snapshots.map(|(&id, snapshot)| Record::Snapshot(id, snapshot.clone())))
            .chain([Record::DeletedSnapshots {
                last_id: self.last_id,
                unswept: self.deleted.clone(),
            }])
    }
}
