//! The operations that only read.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sengi_base::settings::{self, Configure};
use sengi_base::{Error, ErrorKind, Result, fail, tolerating};
use sengi_dfs::{Cluster, FileStatus, FileSystem};
use sengi_net::rpc::Connection;
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::quotas::{GetQuotaUsageRequest, QuotaUsage};
use sengi_proto::transfer::DatanodeInfo;
use sengi_proto::{CHUNK_SIZE, fs};
use sengi_server::hadoop::{standard_folder_above, wanting_a_file};
use serde_json::{Value, json};

use super::downloads;
use super::operation::{JSON, Operation, json_reply};
use crate::threads::unblock;

pub fn status_json(entry: &fs::Entry) -> Value {
    let mut status = json!({
        "pathSuffix": entry.name,
        "type": if entry.is_directory { "DIRECTORY" } else { "FILE" },
        "length": entry.length,
        "owner": entry.owner,
        "group": entry.group,
        "permission": format!("{:o}", entry.mode),
        "accessTime": entry.accessed_ms,
        "modificationTime": entry.modified_ms,
        "blockSize": entry.block_size,
        "replication": entry.replication,
        "fileId": entry.id.0,
        "childrenNum": entry.children,
        "storagePolicy": 0,
    });
    if entry.has_acl() {
        status["aclBit"] = true.into();
    }
    if entry.is_snapshottable() {
        status["snapshotEnabled"] = true.into();
    }
    status
}

pub async fn status(operation: &Operation) -> Result<Value> {
    let path = operation.path.clone();
    let Some(mut entry) = operation.ask(fs::StatRequest { path }).await?.entry else {
        make_standard_folder(operation).await?;
        fail!(NotFound, "File does not exist: {}", operation.path);
    };
    // The suffix is what the entry adds to the request's path.
    entry.name.clear();
    Ok(json!({"FileStatus": status_json(&entry)}))
}

async fn make_standard_folder(operation: &Operation) -> Result<()> {
    let namenode = operation.cluster.namenode();
    let Some(path) = standard_folder_above(&operation.path, namenode.user()) else {
        return Ok(());
    };
    if operation
        .ask(fs::StatRequest { path: path.clone() })
        .await?
        .entry
        .is_none()
    {
        let request = fs::MakeDirectoryRequest {
            path,
            mode: 0o755 & !operation.cluster.settings().get(&settings::UMASK),
            unmasked_mode: None,
            parents: true,
        };
        // The caller has only asked for a status, and is not kept waiting through safe mode.
        let _ = namenode
            .clone()
            .with_wait_limit(Duration::ZERO)
            .send(request)
            .await;
    }
    Ok(())
}

async fn page(namenode: &Connection, path: &str, start_after: &str) -> Result<fs::Listing> {
    let request = fs::ListRequest {
        path: path.to_owned(),
        start_after: start_after.to_owned(),
        with_blocks: false,
    };
    namenode.send(request).await
}

/// The page after this one, if that has any entry.
async fn next_page(
    namenode: &Connection,
    path: &str,
    listing: &fs::Listing,
) -> Result<Option<fs::Listing>> {
    if listing.remaining > 0
        && let Some(last) = listing.entries.last()
    {
        let next = page(namenode, path, &last.name).await?;
        if !next.entries.is_empty() {
            return Ok(Some(next));
        }
    }
    Ok(None)
}

/// A page at a time, so that a folder of millions takes no more memory than a small one.
pub async fn list(operation: &Operation) -> Result<Response> {
    const OPENING: &str = r#"{"FileStatuses":{"FileStatus":["#;
    const CLOSING: &str = "]}}";

    let namenode = operation.cluster.namenode().clone();
    let path = operation.path.clone();
    let first = page(&namenode, &path, "").await?;
    // The state is the page to send next, and the text that goes before it.
    let pages = stream::try_unfold(Some((first, OPENING)), move |state| {
        let namenode = namenode.clone();
        let path = path.clone();
        async move {
            let Some((listing, lead)) = state else {
                return Ok::<_, Error>(None);
            };
            let entries: Vec<String> = listing
                .entries
                .iter()
                .map(|entry| status_json(entry).to_string())
                .collect();
            let next = next_page(&namenode, &path, &listing).await?;
            let text = format!("{lead}{}", entries.join(","));
            Ok(Some((text, next.map(|next| (next, ",")))))
        }
    });
    let closing = stream::iter([Ok(CLOSING.to_owned())]);
    Ok((JSON, Body::from_stream(pages.chain(closing))).into_response())
}

pub async fn list_page(operation: &Operation) -> Result<Value> {
    let start_after = operation.parameters.text("startafter").unwrap_or_default();
    let listing = page(operation.cluster.namenode(), &operation.path, start_after).await?;
    let statuses: Value = listing.entries.iter().map(status_json).collect();
    Ok(json!({"DirectoryListing": {
        "partialListing": {"FileStatuses": {"FileStatus": statuses}},
        "remainingEntries": listing.remaining,
    }}))
}

async fn usage(operation: &Operation) -> Result<QuotaUsage> {
    let path = operation.path.clone();
    Ok(operation.ask(GetQuotaUsageRequest { path }).await?.usage)
}

pub async fn summary(operation: &Operation) -> Result<Value> {
    let path = operation.path.clone();
    let summary = operation.ask(fs::SummarizeRequest { path }).await?;
    let usage = usage(operation).await?;
    Ok(json!({"ContentSummary": {
        "length": summary.length,
        "fileCount": summary.files,
        "directoryCount": summary.directories,
        "quota": usage.name_quota,
        "spaceConsumed": summary.replicated_length,
        "spaceQuota": usage.space_quota,
        "snapshotLength": summary.snapshot_length(),
        "snapshotFileCount": summary.snapshot_files(),
        "snapshotDirectoryCount": summary.snapshot_directories(),
        "snapshotSpaceConsumed": summary.snapshot_replicated_length(),
    }}))
}

pub async fn quota_usage(operation: &Operation) -> Result<Value> {
    let usage = usage(operation).await?;
    Ok(json!({"QuotaUsage": {
        "fileAndDirectoryCount": usage.names,
        "quota": usage.name_quota,
        "spaceConsumed": usage.space,
        "spaceQuota": usage.space_quota,
    }}))
}

pub async fn space(operation: &Operation) -> Result<Value> {
    let (capacity, used, remaining) = operation.ask(fs::ReportRequest {}).await?.totals();
    Ok(json!({"FsStatus": {"capacity": capacity, "used": used, "remaining": remaining}}))
}

pub async fn checksum(operation: &Operation) -> Result<Response> {
    if operation.wants_redirect()? {
        downloads::look_up(operation)
            .await
            .map_err(wanting_a_file)?;
        return operation.redirect();
    }
    let cluster = operation.cluster.clone();
    let path = operation.path.clone();
    let sum = unblock(move || cluster.checksum(&path))
        .await
        .map_err(wanting_a_file)?;
    Ok(json_reply(json!({"FileChecksum": {
        "algorithm": sum.algorithm,
        "bytes": hex::encode(&sum.bytes),
        "length": sum.bytes.len(),
    }})))
}

pub async fn check_access(operation: &Operation) -> Result<()> {
    let letters = operation.parameters.required("fsaction")?;
    let mut access = 0;
    for (letter, bit) in [('r', 4), ('w', 2), ('x', 1)] {
        if letters.contains(letter) {
            access |= bit;
        }
    }
    let path = operation.path.clone();
    operation
        .ask(fs::CheckAccessRequest { path, access })
        .await?;
    Ok(())
}

/// The file, with the blocks of the range that the request names.
async fn locate(operation: &Operation) -> Result<fs::Entry> {
    let offset: u64 = operation.parameters.number("offset")?.unwrap_or(0);
    let length = operation.parameters.number("length")?.unwrap_or(u64::MAX);
    let end = offset.saturating_add(length);
    let cluster = operation.cluster.clone();
    let path = operation.path.clone();
    let mut entry = unblock(move || cluster.locate_all(&path, offset))
        .await
        .map_err(wanting_a_file)?;
    entry.blocks.retain(|located| located.offset < end);
    Ok(entry)
}

fn is_corrupt(located: &fs::LocatedBlock) -> bool {
    located.nodes.is_empty() && !located.damaged.is_empty()
}

fn location_json(located: &fs::LocatedBlock) -> Value {
    let each = |of: fn(&fs::Node) -> String| located.nodes.iter().map(of).collect::<Value>();
    json!({
        "offset": located.offset,
        "length": located.block.length,
        "corrupt": is_corrupt(located),
        "cachedHosts": [],
        "hosts": each(|node| DatanodeInfo::from(node).id.host_name),
        "names": each(|node| node.address.clone()),
        "topologyPaths": each(|node| format!("{}/{}", node.rack, node.address)),
        "storageTypes": each(|_| "DISK".to_owned()),
    })
}

pub async fn locations(operation: &Operation) -> Result<Value> {
    let entry = locate(operation).await?;
    let locations: Value = entry.blocks.iter().map(location_json).collect();
    Ok(json!({"BlockLocations": {"BlockLocation": locations}}))
}

fn datanode_json(node: &fs::Node) -> Value {
    let id = DatanodeInfo::from(node).id;
    json!({
        "ipAddr": id.ip_addr,
        "hostName": id.host_name,
        "storageID": id.datanode_uuid,
        "xferPort": id.xfer_port,
        "infoPort": id.info_port,
        "ipcPort": id.ipc_port,
        "networkLocation": node.rack,
    })
}

fn located_block_json(cluster: &Cluster, located: &fs::LocatedBlock) -> Value {
    json!({
        "block": {
            "blockPoolId": cluster.id(),
            "blockId": located.block.id.0,
            "generationStamp": located.block.stamp.0,
            "numBytes": located.block.length,
        },
        "startOffset": located.offset,
        "isCorrupt": is_corrupt(located),
        "cachedLocations": [],
        "locations": located.nodes.iter().map(datanode_json).collect::<Value>(),
        "blockToken": {"urlString": "AAAAAA"},
    })
}

/// What [`locations`] gives, in the form that older clients ask for.
pub async fn located_blocks(operation: &Operation) -> Result<Value> {
    let entry = locate(operation).await?;
    let describe = |located| located_block_json(&operation.cluster, located);
    Ok(json!({"LocatedBlocks": {
        "fileLength": entry.length,
        "isUnderConstruction": entry.is_open,
        "isLastBlockComplete": !entry.is_open,
        "locatedBlocks": entry.blocks.iter().map(describe).collect::<Value>(),
        "lastLocatedBlock": entry.blocks.last().map(describe),
    }}))
}

pub fn server_defaults(operation: &Operation) -> Value {
    let values = operation.cluster.settings();
    json!({ "FsServerDefaults": {
        "blockSize": values.get(&settings::BLOCK_SIZE),
        "replication": values.get(&settings::REPLICATION),
        "checksumType": i32::from(values.get(&settings::CHECKSUM).wire_type()),
        "bytesPerChecksum": CHUNK_SIZE,
        "writePacketSize": PACKET_SIZE,
        "fileBufferSize": 4096,
        "encryptDataTransfer": false,
        "trashInterval": values.get(&settings::TRASH_INTERVAL).as_millis().div_ceil(60_000) as u64,
    }})
}

/// The caller's trash, or with `allusers` each one that the caller can see.
pub async fn trash_roots(operation: &Operation) -> Result<Value> {
    let is_for_all = operation.parameters.flag("allusers")?.unwrap_or(false);
    let fs = operation.fs();
    let own_home = operation.home();
    let roots = unblock(move || {
        let homes = if is_for_all {
            all_homes(&fs)?
        } else {
            vec![own_home]
        };
        let mut roots = Vec::new();
        for home in homes {
            let found = fs.find(&format!("{home}/{}", sengi_dfs::TRASH));
            roots.extend(tolerating(ErrorKind::PermissionDenied, found)?);
        }
        Ok(roots)
    })
    .await?;
    let paths: Vec<Value> = roots.iter().map(trash_root_json).collect();
    Ok(json!({"Paths": paths}))
}

fn all_homes(fs: &FileSystem) -> Result<Vec<String>> {
    let homes = tolerating(ErrorKind::NotFound, fs.list("/user"))?;
    Ok(homes.into_iter().map(|home| home.path).collect())
}

fn trash_root_json(root: &FileStatus) -> Value {
    json!({
        "path": root.path,
        "length": 0,
        "isdir": true,
        "block_replication": 0,
        "blocksize": 0,
        "modification_time": root.modified_ms,
        "access_time": root.accessed_ms,
        "permission": format!("{:o}", root.mode),
        "owner": root.owner,
        "group": root.group,
    })
}
