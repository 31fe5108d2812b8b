//! The operations that only read.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sengi_base::settings::{self, Configure};
use sengi_base::{Error, Result, error};
use sengi_net::rpc::Connection;
use sengi_proto::fs;
use sengi_proto::transfer::DatanodeInfo;
use sengi_server::hadoop::wanting_a_file;
use serde_json::{Value, json};

use super::{JSON, Operation};
use crate::bodies;
use crate::threads::unblock;

pub async fn open(it: &Operation) -> Result<Response> {
    let (offset, length) = (
        it.parameters.number("offset")?.unwrap_or(0),
        it.parameters.number("length")?,
    );
    if it.parameters.flag("noredirect")? == Some(true) {
        return super::uploads::redirect(it);
    }
    bodies::download(
        &it.head,
        it.fs(),
        it.path.clone(),
        offset,
        length,
        it.silence_limit,
    )
    .await
    .map_err(wanting_a_file)
}

fn describe(entry: &fs::Entry) -> Value {
    json!({
        "pathSuffix": entry.name, "type": if entry.is_directory { "DIRECTORY" } else { "FILE" },
        "length": entry.length, "owner": entry.owner, "group": entry.group, "permission": format!("{:o}", entry.mode),
        "accessTime": entry.accessed_ms, "modificationTime": entry.modified_ms, "blockSize": entry.block_size,
        "replication": entry.replication, "fileId": entry.id.0, "childrenNum": entry.children, "storagePolicy": 0,
    })
}

pub async fn status(it: &Operation) -> Result<Value> {
    let entry = it
        .ask(fs::StatRequest {
            path: it.path.clone(),
        })
        .await?
        .entry;
    let entry = entry.ok_or_else(|| error!(NotFound, "File does not exist: {}", it.path))?;
    Ok(json!({"FileStatus": describe(&fs::Entry { name: String::new(), ..entry })}))
}

async fn page(namenode: &Connection, path: &str, start_after: &str) -> Result<fs::Listing> {
    namenode
        .send(fs::ListRequest {
            path: path.to_owned(),
            start_after: start_after.to_owned(),
            with_blocks: false,
        })
        .await
}

/// A page at a time, so that a folder of millions takes no more memory than a small one.
pub async fn list(it: &Operation) -> Result<Response> {
    let (namenode, path) = (it.cluster.namenode().clone(), it.path.clone());
    let first = (
        page(&namenode, &path, "").await?,
        r#"{"FileStatuses":{"FileStatus":["#,
    );
    let pages = stream::try_unfold(Some(first), move |state| {
        let (namenode, path) = (namenode.clone(), path.clone());
        async move {
            let Some((listing, lead)) = state else {
                return Ok::<_, Error>(None);
            };
            let entries: Vec<String> = listing
                .entries
                .iter()
                .map(|entry| describe(entry).to_string())
                .collect();
            let next = match listing.entries.last().filter(|_| listing.remaining > 0) {
                Some(last) => Some(page(&namenode, &path, &last.name).await?)
                    .filter(|next| !next.entries.is_empty()),
                None => None,
            };
            Ok(Some((
                format!("{lead}{}", entries.join(",")),
                next.map(|next| (next, ",")),
            )))
        }
    });
    Ok((
        JSON,
        Body::from_stream(pages.chain(stream::iter([Ok("]}}".to_owned())]))),
    )
        .into_response())
}

pub async fn list_page(it: &Operation) -> Result<Value> {
    let listing = page(
        it.cluster.namenode(),
        &it.path,
        it.parameters.text("startafter").unwrap_or_default(),
    )
    .await?;
    let statuses = json!({"FileStatuses": {"FileStatus": listing.entries.iter().map(describe).collect::<Value>()}});
    Ok(
        json!({"DirectoryListing": {"partialListing": statuses, "remainingEntries": listing.remaining}}),
    )
}

pub async fn summary(it: &Operation) -> Result<Value> {
    let summary = it
        .ask(fs::SummarizeRequest {
            path: it.path.clone(),
        })
        .await?;
    Ok(json!({"ContentSummary": {
        "length": summary.length, "fileCount": summary.files, "directoryCount": summary.directories,
        "quota": -1, "spaceConsumed": summary.replicated_length, "spaceQuota": -1,
    }}))
}

pub async fn quota_usage(it: &Operation) -> Result<Value> {
    let summary = it
        .ask(fs::SummarizeRequest {
            path: it.path.clone(),
        })
        .await?;
    Ok(json!({"QuotaUsage": {
        "fileAndDirectoryCount": summary.files + summary.directories,
        "quota": -1, "spaceConsumed": summary.replicated_length, "spaceQuota": -1,
    }}))
}

pub async fn space(it: &Operation) -> Result<Value> {
    let (capacity, used, remaining) = it.ask(fs::ReportRequest {}).await?.totals();
    Ok(json!({"FsStatus": {"capacity": capacity, "used": used, "remaining": remaining}}))
}

pub async fn checksum(it: &Operation) -> Result<Value> {
    let (cluster, path) = (it.cluster.clone(), it.path.clone());
    let sum = unblock(move || cluster.checksum(&path))
        .await
        .map_err(wanting_a_file)?;
    Ok(json!({"FileChecksum": {
        "algorithm": sum.algorithm, "bytes": hex::encode(&sum.bytes), "length": sum.bytes.len(),
    }}))
}

pub async fn check_access(it: &Operation) -> Result<()> {
    let letters = it.parameters.required("fsaction")?;
    let access = [('r', 4), ('w', 2), ('x', 1)]
        .iter()
        .filter(|(letter, _)| letters.contains(*letter))
        .map(|it| it.1)
        .sum();
    it.ask(fs::CheckAccessRequest {
        path: it.path.clone(),
        access,
    })
    .await
    .map(drop)
}

async fn locate(it: &Operation) -> Result<fs::Entry> {
    let (offset, length) = (
        it.parameters.number("offset")?.unwrap_or(0),
        it.parameters.number("length")?.unwrap_or(u64::MAX),
    );
    let (cluster, path) = (it.cluster.clone(), it.path.clone());
    let mut entry = unblock(move || cluster.locate_all(&path, offset))
        .await
        .map_err(wanting_a_file)?;
    entry
        .blocks
        .retain(|located| located.offset < offset.saturating_add(length));
    Ok(entry)
}

pub async fn locations(it: &Operation) -> Result<Value> {
    let describe = |located: &fs::LocatedBlock| {
        let each = |of: fn(&fs::Node) -> String| located.nodes.iter().map(of).collect::<Value>();
        json!({
            "offset": located.offset, "length": located.block.length,
            "corrupt": located.nodes.is_empty() && !located.damaged.is_empty(), "cachedHosts": [],
            "hosts": each(|node| DatanodeInfo::from(node).id.host_name), "names": each(|node| node.address.clone()),
            "topologyPaths": each(|node| format!("{}/{}", node.rack, node.address)),
            "storageTypes": each(|_| "DISK".to_owned()),
        })
    };
    Ok(
        json!({"BlockLocations": {"BlockLocation": locate(it).await?.blocks.iter().map(describe).collect::<Value>()}}),
    )
}

/// The same as older clients ask for it.
pub async fn located_blocks(it: &Operation) -> Result<Value> {
    let node = |node: &fs::Node| {
        let id = DatanodeInfo::from(node).id;
        json!({
            "ipAddr": id.ip_addr, "hostName": id.host_name, "storageID": id.datanode_uuid, "xferPort": id.xfer_port,
            "infoPort": id.info_port, "ipcPort": id.ipc_port, "networkLocation": node.rack,
        })
    };
    let block = |fs::LocatedBlock {
                     block,
                     offset,
                     nodes,
                     damaged,
                     ..
                 }: &fs::LocatedBlock| {
        json!({
            "block": {
        "blockPoolId": it.cluster.id(), "blockId": block.id.0, "generationStamp": block.stamp.0,
        "numBytes": block.length,
            },
            "startOffset": offset, "isCorrupt": nodes.is_empty() && !damaged.is_empty(), "cachedLocations": [],
            "locations": nodes.iter().map(node).collect::<Value>(), "blockToken": {"urlString": "AAAAAA"},
        })
    };
    let entry = locate(it).await?;
    Ok(json!({"LocatedBlocks": {
        "fileLength": entry.length, "isUnderConstruction": entry.is_open, "isLastBlockComplete": !entry.is_open,
        "locatedBlocks": entry.blocks.iter().map(block).collect::<Value>(),
        "lastLocatedBlock": entry.blocks.last().map(block),
    }}))
}

pub fn server_defaults(it: &Operation) -> Value {
    let set = it.cluster.settings();
    json!({ "FsServerDefaults": {
        "blockSize": set.get(&settings::BLOCK_SIZE),
        "replication": set.get(&settings::REPLICATION),
        "checksumType": i32::from(set.get(&settings::CHECKSUM).wire_type()),
        "bytesPerChecksum": sengi_proto::CHUNK_SIZE,
        "writePacketSize": sengi_proto::packet::PACKET_SIZE,
        "fileBufferSize": 4096,
        "encryptDataTransfer": false,
        "trashInterval": set.get(&settings::TRASH_INTERVAL).as_millis().div_ceil(60_000) as u64,
    }})
}

/// The caller's trash, or with `allusers` each one that the caller can see.
pub async fn trash_roots(it: &Operation) -> Result<Value> {
    let is_for_all = it.parameters.flag("allusers")?.unwrap_or(false);
    let fs = it.fs();
    let own = it.home();
    let roots = crate::threads::unblock(move || {
        let mut homes = vec![own];
        if is_for_all {
            let listed = sengi_base::tolerating(sengi_base::ErrorKind::NotFound, fs.list("/user"))?;
            homes = listed.into_iter().map(|home| home.path).collect();
        }
        let mut roots = Vec::new();
        for home in homes {
            roots.extend(sengi_base::tolerating(
                sengi_base::ErrorKind::PermissionDenied,
                fs.find(&format!("{home}/.Trash")),
            )?);
        }
        Ok(roots)
    })
    .await?;
    let describe = |root: &sengi_dfs::FileStatus| {
        json!({
            "path": root.path, "length": 0, "isdir": true, "block_replication": 0, "blocksize": 0,
            "modification_time": root.modified_ms, "access_time": root.accessed_ms,
            "permission": format!("{:o}", root.mode), "owner": root.owner, "group": root.group,
        })
    };
    Ok(json!({"Paths": roots.iter().map(describe).collect::<Vec<_>>()}))
}
