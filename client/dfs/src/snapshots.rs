//! A file system's snapshots. They are read and listed like any folder, below `FOLDER/.snapshot`.

use sengi_base::{Result, fail};
use sengi_proto::snapshots::{self as wire, CREATED, DELETED, DOT_SNAPSHOT, MODIFIED, RENAMED};

use crate::cluster::warn_of_colon;
use crate::filesystem::FileSystem;

/// One line of a diff. Paths start below the snapshottable folder, whose own is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// A file's bytes or attributes have changed, or a folder's entries or attributes.
    Modified(String),
    /// The top of what is new, or has been moved in. Its folder has its earlier path.
    Created(String),
    /// The top of what is gone, or has been moved out.
    Deleted(String),
    /// It has been moved from the first path to the second.
    Renamed(String, String),
}

impl FileSystem {
    /// Lets a folder's owner make snapshots of it. It takes the superuser.
    pub fn allow_snapshots(&self, folder: &str) -> Result<()> {
        let folder = self.resolve(folder)?;
        self.call("allowSnapshot", wire::AllowSnapshotRequest { folder })?;
        Ok(())
    }

    /// Takes that back, from a folder that has none.
    pub fn disallow_snapshots(&self, folder: &str) -> Result<()> {
        let folder = self.resolve(folder)?;
        self.call("disallowSnapshot", wire::DisallowSnapshotRequest { folder })?;
        Ok(())
    }

    /// Returns the path at which the snapshot is read. Without a name, it is named after the time.
    pub fn create_snapshot(&self, folder: &str, name: Option<&str>) -> Result<String> {
        warn_of_colon(name.unwrap_or_default());
        let request = wire::CreateSnapshotRequest {
            folder: self.resolve(folder)?,
            name: name.map(str::to_owned),
        };
        Ok(self.call("createSnapshot", request)?.path)
    }

    /// Gives a snapshot another name. A schedule never deletes one that has been renamed.
    pub fn rename_snapshot(&self, folder: &str, old_name: &str, new_name: &str) -> Result<()> {
        warn_of_colon(new_name);
        let request = wire::RenameSnapshotRequest {
            folder: self.resolve(folder)?,
            old_name: old_name.to_owned(),
            new_name: new_name.to_owned(),
        };
        self.call("renameSnapshot", request)?;
        Ok(())
    }

    /// Deletes a snapshot, and the blocks that nothing else has.
    pub fn delete_snapshot(&self, folder: &str, name: &str) -> Result<()> {
        let request = wire::DeleteSnapshotRequest {
            folder: self.resolve(folder)?,
            name: name.to_owned(),
        };
        self.call("deleteSnapshot", request)?;
        Ok(())
    }

    /// What has changed from one snapshot to another. An empty name stands for the folder as it is now.
    pub fn snapshot_diff(&self, folder: &str, from: &str, to: &str) -> Result<Vec<Difference>> {
        let request = wire::DiffRequest {
            folder: self.resolve(folder)?,
            from: from.to_owned(),
            to: to.to_owned(),
        };
        let report = self.call("getSnapshotDiffReport", request)?.report;
        report.entries.into_iter().map(difference).collect()
    }
}

/// Whether an absolute path leads into a snapshot, and not merely through a folder of that name.
pub fn is_in_snapshot(fs: &FileSystem, path: &str) -> Result<bool> {
    let path = format!("{path}/");
    for (end, _) in path.match_indices(&format!("/{DOT_SNAPSHOT}/")) {
        let folder = fs.find(&path[..=end])?;
        if folder.is_some_and(|folder| folder.is_snapshottable) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn difference(
    wire::DiffEntry {
        path,
        label,
        new_path,
    }: wire::DiffEntry,
) -> Result<Difference> {
    // A copy joins these paths to its target.
    for path in new_path.iter().chain([&path]) {
        let is_own = path.is_empty() && label == MODIFIED;
        if !is_own && path.split('/').any(|name| matches!(name, "" | "." | "..")) {
            fail!(
                Damaged,
                "the NameNode's diff has {path:?}, which is no path"
            );
        }
    }
    Ok(match (label.as_str(), new_path) {
        (MODIFIED, _) => Difference::Modified(path),
        (CREATED, _) => Difference::Created(path),
        (DELETED, _) => Difference::Deleted(path),
        (RENAMED, Some(new_path)) => Difference::Renamed(path, new_path),
        _ => fail!(Damaged, "the NameNode's diff has the label {label:?}"),
    })
}
