//! The calls of Hadoop's writers.

use sengi_base::{Result, fail};
use sengi_proto::fs::{self, Block, Done, Lease};
use sengi_proto::hadoop::{self, Flag, Text};
use sengi_proto::transfer::DatanodeInfo;
use sengi_proto::{BlockId, InodeId, NodeId, UNKNOWN_FLUSH_LENGTH};
use sengi_server::hadoop::{wanting_a_file, wanting_to_append};

use super::describe;
use crate::fs::paths::{find, resolve};
use crate::fs::{opening, writes};
use crate::leader::Leader;
use crate::permissions::User;
use crate::state::State;

const CREATE: u32 = 0x01;
const OVERWRITE: u32 = 0x02;
const NEW_BLOCK: u32 = 0x20;

/// With three replicas or more, Java demands a replacement for a node that fails or is lacking, and
/// gives up the file if there is none. So where there could be none it is told of two. The block is
/// topped up later.
fn for_writer(leader: &Leader, entry: fs::Entry) -> hadoop::FileStatus {
    let has_spare_node = leader
        .cluster()
        .nodes_in_service()
        .nth(entry.replication as usize)
        .is_some();
    let replication = if has_spare_node {
        entry.replication
    } else {
        entry.replication.min(2)
    };
    hadoop::FileStatus {
        replication,
        ..describe::nameless(entry)
    }
}

/// Some clients name the file only by its path.
fn lease_on_file(
    leader: &Leader,
    user: &User,
    path: &str,
    id: Option<u64>,
    holder: String,
) -> Result<Lease> {
    let file = match id {
        None | Some(0) => find(leader.access(user), path)?,
        Some(id) => InodeId(id),
    };
    Ok(Lease { file, holder })
}

fn lease_on_block(state: &State, block: BlockId, holder: String) -> Result<Lease> {
    let Some(info) = state.blocks().get(&block) else {
        fail!(LeaseLost, "no file has {block} any more");
    };
    Ok(Lease {
        file: info.file,
        holder,
    })
}

fn last_complete_block(state: &State, file: InodeId) -> Option<Block> {
    let blocks = &state.tree().file(file).ok()?.blocks;
    blocks
        .iter()
        .rev()
        .find_map(|&block| state.complete_block(block))
}

fn ids(nodes: &[DatanodeInfo]) -> Vec<NodeId> {
    nodes.iter().map(|node| node.id.node()).collect()
}

pub fn create(
    leader: &mut Leader,
    user: &User,
    request: hadoop::CreateRequest,
) -> Result<hadoop::StatusReply> {
    let hadoop::CreateRequest {
        path,
        masked,
        client: holder,
        flags,
        create_parent: parents,
        replication,
        block_size,
        unmasked,
    } = request;
    let overwrite = flags & OVERWRITE != 0;
    if flags & CREATE == 0 {
        leader.check_once(user, |leader| {
            if resolve(leader.access(user), &path)?.existing().is_none() {
                fail!(NotFound, "Can't overwrite non-existent {path}");
            }
            Ok(true)
        })?;
    }
    let request = fs::CreateRequest {
        path,
        holder,
        mode: masked.bits(),
        unmasked_mode: unmasked.map(hadoop::Permission::bits),
        overwrite,
        parents,
        replication,
        block_size,
    };
    let entry = opening::create(leader, user, request)?;
    Ok(hadoop::StatusReply {
        status: Some(for_writer(leader, entry)),
    })
}

pub fn append(
    leader: &mut Leader,
    user: &User,
    request: hadoop::AppendRequest,
) -> Result<hadoop::AppendReply> {
    let new_block = request.flags() & NEW_BLOCK != 0;
    let request = fs::AppendRequest {
        path: request.path,
        holder: request.client,
        new_block,
    };
    let entry = opening::append(leader, user, request).map_err(wanting_to_append)?;
    let block = entry
        .blocks
        .last()
        .filter(|last| last.being_written)
        .map(|last| describe::writable(leader, last));
    Ok(hadoop::AppendReply {
        block,
        status: for_writer(leader, entry),
    })
}

pub fn add_block(
    leader: &mut Leader,
    user: &User,
    request: hadoop::AddBlockRequest,
) -> Result<hadoop::BlockReply> {
    let lease = lease_on_file(leader, user, &request.path, request.file_id, request.client)?;
    // A client that appends to a full block has not been told of that block.
    let previous = request
        .previous
        .map(|previous| previous.block())
        .or_else(|| last_complete_block(leader.state(), lease.file));
    let excluded = ids(&request.excluded)
        .into_iter()
        .map(|node| fs::Exclusion {
            node,
            reason: "the writer cannot use it".to_owned(),
        });
    let request = fs::AddBlockRequest {
        lease,
        previous,
        excluded: excluded.collect(),
        writer_node: None,
    };
    let located = writes::add_block(leader, user, request)?;
    Ok(hadoop::BlockReply {
        block: describe::writable(leader, &located),
    })
}

pub fn abandon_block(
    leader: &mut Leader,
    user: &User,
    request: hadoop::AbandonBlockRequest,
) -> Result<Done> {
    let block = request.block.block().id;
    let Ok(lease) = lease_on_block(leader.state(), block, request.client) else {
        return Ok(Done {});
    };
    writes::abandon_block(leader, user, fs::AbandonBlockRequest { lease, block })
}

pub fn additional_nodes(
    leader: &mut Leader,
    user: &User,
    request: hadoop::AdditionalDatanodeRequest,
) -> Result<hadoop::BlockReply> {
    let block = request.block.block();
    let lease = lease_on_block(leader.state(), block.id, request.client)?;
    let located = writes::extend_pipeline(
        leader,
        user,
        &lease,
        block,
        ids(&request.existing),
        &ids(&request.excluded),
        request.count as usize,
    )?;
    Ok(hadoop::BlockReply {
        block: describe::writable(leader, &located),
    })
}

pub fn new_stamp(
    leader: &mut Leader,
    user: &User,
    request: hadoop::UpdateBlockRequest,
) -> Result<hadoop::BlockReply> {
    let block = request.block.block();
    let lease = lease_on_block(leader.state(), block.id, request.client)?;
    let located = writes::new_stamp(leader, user, fs::NewStampRequest { lease })?;
    Ok(hadoop::BlockReply {
        block: describe::writable(leader, &located),
    })
}

pub fn update_pipeline(
    leader: &mut Leader,
    user: &User,
    request: hadoop::UpdatePipelineRequest,
) -> Result<Done> {
    let block = request.block.block();
    let nodes = request.nodes.iter().map(|node| node.node()).collect();
    let lease = lease_on_block(leader.state(), block.id, request.client)?;
    let request = fs::UpdatePipelineRequest {
        lease,
        block,
        nodes,
    };
    writes::update_pipeline(leader, user, request)
}

pub fn record_length(
    leader: &mut Leader,
    user: &User,
    request: hadoop::FsyncRequest,
) -> Result<Done> {
    let last_block_length = request.last_block_length().max(UNKNOWN_FLUSH_LENGTH as i64) as u64;
    let lease = lease_on_file(leader, user, &request.path, request.file_id, request.client)?;
    let request = fs::RecordLengthRequest {
        lease,
        last_block_length,
    };
    writes::record_length(leader, user, request)
}

pub fn complete(
    leader: &mut Leader,
    user: &User,
    request: hadoop::CompleteRequest,
) -> Result<Flag> {
    let lease = lease_on_file(leader, user, &request.path, request.file_id, request.client)?;
    let request = fs::CompleteRequest {
        lease,
        last: request.last.map(|last| last.block()),
    };
    writes::complete(leader, user, request)?;
    Ok(Flag { value: true })
}

pub fn renew_lease(leader: &mut Leader, _: &User, holder: Text) -> Result<Done> {
    leader.renew_lease(&holder.value);
    Ok(Done {})
}

pub fn recover_lease(leader: &mut Leader, user: &User, Text { value: path }: Text) -> Result<Flag> {
    let value =
        opening::recover_lease(leader, user, fs::RecoverLeaseRequest { path, holder: None })
            .map_err(wanting_a_file)?
            .closed;
    Ok(Flag { value })
}
