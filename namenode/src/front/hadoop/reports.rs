//! Hadoop's calls about the cluster as a whole, which `dfsadmin` and monitoring make.

use std::ops::Bound;

use sengi_base::{Result, fail};
use sengi_proto::fs::{NodeReport, NodeState};
use sengi_proto::hadoop::datanode_report::AdminState;
use sengi_proto::hadoop::{self, Empty, Number, Text};
use sengi_proto::transfer::DatanodeInfo;
use sengi_proto::{BlockId, InodeId};

use super::describe::DISK;
use crate::blocks::Survey;
use crate::fs::paths::{find, find_to_read};
use crate::leader::Leader;
use crate::permissions::User;
use crate::slices::SLICE;
use crate::state::{State, id_in};

/// How many files one answer lists.
const PAGE: usize = 100;

pub fn stats(
    leader: &Leader,
    _: &User,
    _: &Empty,
    survey: &mut Survey,
) -> Result<Option<hadoop::FsStats>> {
    let Some(report) = leader.survey(survey) else {
        return Ok(None);
    };
    let (capacity, used, remaining) = report.totals();
    Ok(Some(hadoop::FsStats {
        capacity,
        used,
        remaining,
        under_replicated: report.under_replicated,
        corrupt_blocks: report.corrupt(),
        missing_blocks: report.missing,
        missing_with_replication_one: report.missing_with_replication_one(),
    }))
}

/// Deletions that are on their way to DataNodes are not counted.
pub fn replicated_stats(
    leader: &Leader,
    user: &User,
    request: &Empty,
    survey: &mut Survey,
) -> Result<Option<hadoop::ReplicatedBlockStats>> {
    let stats = stats(leader, user, request, survey)?;
    Ok(stats.map(|stats| hadoop::ReplicatedBlockStats {
        under_replicated: stats.under_replicated,
        corrupt_blocks: stats.corrupt_blocks,
        missing_blocks: stats.missing_blocks,
        missing_with_replication_one: stats.missing_with_replication_one,
        ..Default::default()
    }))
}

pub fn erasure_coded_stats(
    _: &Leader,
    _: &User,
    _: Empty,
) -> Result<hadoop::ErasureCodedBlockStats> {
    Ok(Default::default())
}

pub fn datanodes(
    leader: &Leader,
    user: &User,
    kind: &Number,
    survey: &mut Survey,
) -> Result<Option<hadoop::DatanodeReports>> {
    const ALL: u64 = 1;
    const LIVE: u64 = 2;
    const DEAD: u64 = 3;
    const DECOMMISSIONING: u64 = 4;

    leader.access(user).check_superuser()?;
    let Some(report) = leader.survey(survey) else {
        return Ok(None);
    };
    let mut nodes = Vec::new();
    for node in &report.nodes {
        let is_wanted = match kind.value {
            ALL => true,
            LIVE => node.state() != NodeState::Dead,
            DEAD => node.state() == NodeState::Dead,
            DECOMMISSIONING => node.state() == NodeState::Decommissioning,
            // There is no maintenance state.
            _ => false,
        };
        if is_wanted {
            nodes.push(describe_datanode(node, leader.now().wall_ms));
        }
    }
    Ok(Some(hadoop::DatanodeReports { nodes }))
}

fn describe_datanode(report: &NodeReport, now_ms: u64) -> hadoop::DatanodeReport {
    let admin_state = match report.state() {
        NodeState::Decommissioning => AdminState::Decommissioning,
        NodeState::Decommissioned => AdminState::Decommissioned,
        NodeState::Live | NodeState::Unreachable | NodeState::Dead => AdminState::Normal,
    };
    hadoop::DatanodeReport {
        id: DatanodeInfo::from(&report.node).id,
        capacity: report.space.capacity,
        used: report.used,
        remaining: report.space.free,
        block_pool_used: report.used,
        last_contact_ms: now_ms.saturating_sub(report.silent_ms),
        rack: report.node.rack.clone(),
        non_dfs_used: report.used_by_others(),
        admin_state: admin_state.into(),
        blocks: report.replicas.try_into().unwrap_or(u32::MAX),
    }
}

/// The path of a block's file below `top`, or else of its file in a snapshot there.
fn path_below(state: &State, block: BlockId, top: InodeId) -> Option<String> {
    let file = state.blocks().get(&block)?.file;
    let holders = state.history().holders(block);
    let in_snapshots = holders.map(|(key, _)| id_in(key.snapshot, key.slot));
    let mut views = std::iter::once(file)
        .chain(in_snapshots)
        .filter_map(|id| state.view(id).ok());
    let found = views.find(|view| view.ancestry().any(|above| above.id == top))?;
    Some(found.path())
}

/// How far the search for one page of corrupt files has come.
#[derive(Default)]
pub struct Searching {
    next: Option<BlockId>,
    paths: Vec<String>,
}

/// The files with a block that has no sound replica. The cookie is the next block to look at.
pub fn corrupt_files(
    leader: &Leader,
    user: &User,
    request: &hadoop::CorruptFilesRequest,
    search: &mut Searching,
) -> Result<Option<hadoop::CorruptFilesReply>> {
    let access = leader.access(user);
    access.check_superuser()?;
    let top = find(access, &request.path)?;
    let next = search
        .next
        .get_or_insert(BlockId(request.cookie().parse().unwrap_or(0)));
    let Some(mut blocks) = leader.low_redundancy_from(*next) else {
        fail!(Unavailable, "DataNodes are still reporting their blocks");
    };
    let state = leader.state();
    for _ in 0..SLICE {
        let has_room = search.paths.len() < PAGE;
        let id = if has_room { blocks.next() } else { None };
        let Some(id) = id else {
            let corrupt = hadoop::CorruptFiles {
                paths: std::mem::take(&mut search.paths),
                cookie: next.0.to_string(),
            };
            return Ok(Some(hadoop::CorruptFilesReply { corrupt }));
        };
        *next = BlockId(id.0 + 1);
        if let Some(block) = state.complete_block(id)
            && leader.cluster().is_missing(block)
            && let Some(path) = path_below(state, id, top)
        {
            search.paths.push(path);
        }
    }
    Ok(None)
}

pub fn open_files(
    leader: &Leader,
    user: &User,
    request: hadoop::OpenFilesRequest,
) -> Result<hadoop::OpenFilesReply> {
    const BLOCKING_DECOMMISSION: i32 = 2;

    let access = leader.access(user);
    access.check_superuser()?;
    let top = find(access, request.path.as_deref().unwrap_or("/"))?;
    let only_blocking = request.types == [BLOCKING_DECOMMISSION];
    let cluster = leader.cluster();
    let is_leaving = |&id| {
        cluster
            .nodes
            .get(id)
            .is_some_and(|node| cluster.is_decommissioning(node))
    };
    let later = (
        Bound::Excluded(InodeId(request.after_inode)),
        Bound::Unbounded,
    );
    let mut reply = hadoop::OpenFilesReply::default();
    for (&file, open) in leader.state().open_files().range(later) {
        let is_blocking = open.pipeline.iter().flatten().any(is_leaving);
        if !access.tree().is_within(file, top) || (only_blocking && !is_blocking) {
            continue;
        }
        if reply.files.len() == PAGE {
            reply.has_more = true;
            break;
        }
        reply.files.push(hadoop::OpenFile {
            inode: file.0,
            path: access.tree().path(file),
            // A file without a writer is being recovered, which HDFS shows under this name.
            client: open.holder.as_deref().unwrap_or("HDFS_NameNode").to_owned(),
            // sengi keeps no record of where a writer is.
            machine: String::new(),
        });
    }
    Ok(reply)
}

/// Every replica is on a disk, which is HDFS's default policy.
pub fn storage_policies(_: &Leader, _: &User, _: Empty) -> Result<hadoop::StoragePolicies> {
    let hot = hadoop::StoragePolicy {
        id: 7,
        name: "HOT".to_owned(),
        creation: hadoop::StorageTypes { types: vec![DISK] },
        ..Default::default()
    };
    Ok(hadoop::StoragePolicies {
        policies: vec![hot],
    })
}

pub fn storage_policy(leader: &Leader, user: &User, path: Text) -> Result<hadoop::StoragePolicies> {
    find_to_read(leader.access(user), &path.value)?;
    storage_policies(leader, user, Empty {})
}

/// For paged listings of what sengi never has.
pub fn empty_page(_: &Leader, _: &User, _: Empty) -> Result<hadoop::EmptyPage> {
    Ok(hadoop::EmptyPage { has_more: false })
}
