//! The operations on snapshots.

use sengi_base::Result;
use sengi_dfs::{join, parent};
use sengi_proto::snapshots::{
    self as wire, CREATED, DELETED, DOT_SNAPSHOT, RENAMED, SNAPSHOT_LIMIT,
};
use serde_json::{Value, json};

use super::operation::Operation;
use super::queries::status_json;

const NAME: &str = "snapshotname";
const OLD_NAME: &str = "oldsnapshotname";

pub async fn allow(operation: &Operation) -> Result<()> {
    let folder = operation.path.clone();
    operation.ask(wire::AllowSnapshotRequest { folder }).await?;
    Ok(())
}

pub async fn disallow(operation: &Operation) -> Result<()> {
    let folder = operation.path.clone();
    operation
        .ask(wire::DisallowSnapshotRequest { folder })
        .await?;
    Ok(())
}

pub async fn create(operation: &Operation) -> Result<Value> {
    let request = wire::CreateSnapshotRequest {
        folder: operation.path.clone(),
        name: operation.parameters.text(NAME).map(str::to_owned),
    };
    Ok(json!({"Path": operation.ask(request).await?.path}))
}

pub async fn rename(operation: &Operation) -> Result<()> {
    let request = wire::RenameSnapshotRequest {
        folder: operation.path.clone(),
        old_name: operation.parameters.required(OLD_NAME)?.to_owned(),
        new_name: operation.parameters.required(NAME)?.to_owned(),
    };
    operation.ask(request).await?;
    Ok(())
}

pub async fn delete(operation: &Operation) -> Result<()> {
    let request = wire::DeleteSnapshotRequest {
        folder: operation.path.clone(),
        name: operation.parameters.required(NAME)?.to_owned(),
    };
    operation.ask(request).await?;
    Ok(())
}

fn entry_json(entry: &wire::DiffEntry) -> Value {
    let kind = match entry.label.as_str() {
        CREATED => "CREATE",
        DELETED => "DELETE",
        RENAMED => "RENAME",
        _ => "MODIFY",
    };
    let mut described = json!({"sourcePath": entry.path, "type": kind});
    if let Some(new_path) = &entry.new_path {
        described["targetPath"] = new_path.as_str().into();
    }
    described
}

pub async fn diff(operation: &Operation) -> Result<Value> {
    let name = |parameter| {
        operation
            .parameters
            .text(parameter)
            .unwrap_or_default()
            .to_owned()
    };
    let request = wire::DiffRequest {
        folder: operation.path.clone(),
        from: name(OLD_NAME),
        to: name(NAME),
    };
    let report = operation.ask(request).await?.report;
    Ok(json!({"SnapshotDiffReport": {
        "snapshotRoot": report.folder,
        "fromSnapshot": report.from,
        "toSnapshot": report.to,
        "diffList": report.entries.iter().map(entry_json).collect::<Value>(),
    }}))
}

pub async fn list(operation: &Operation) -> Result<Value> {
    let folder = operation.path.clone();
    let top = join(&folder, DOT_SNAPSHOT);
    let mut listed = Vec::new();
    for snapshot in operation
        .ask(wire::ListSnapshotsRequest { folder })
        .await?
        .snapshots
    {
        listed.push(json!({
            "dirStatus": status_json(&snapshot.entry),
            "fullPath": join(&top, &snapshot.entry.name),
            "snapshotID": snapshot.id,
            "deletionStatus": "ACTIVE",
        }));
    }
    Ok(json!({"SnapshotList": listed}))
}

pub async fn list_snapshottable(operation: &Operation) -> Result<Value> {
    let mut listed = Vec::new();
    for folder in operation
        .ask(wire::ListSnapshottableRequest {})
        .await?
        .folders
    {
        let above = if folder.path == "/" {
            ""
        } else {
            parent(&folder.path)
        };
        listed.push(json!({
            "dirStatus": status_json(&folder.entry),
            "parentFullPath": above,
            "snapshotNumber": folder.snapshots,
            "snapshotQuota": SNAPSHOT_LIMIT,
        }));
    }
    Ok(json!({"SnapshottableDirectoryList": listed}))
}
