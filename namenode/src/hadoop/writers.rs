//! The calls of Hadoop's writers.

use sengi_base::Result;
use sengi_proto::fs::{self, Done};
use sengi_proto::hadoop::{self, Flag, Text};
use sengi_proto::transfer::DatanodeInfo;
use sengi_proto::{NodeId, UNKNOWN_FLUSH_LENGTH};
use sengi_server::hadoop::wanting_a_file;

use super::describe;
use crate::core::{Core, User};

const OVERWRITE: u32 = 0x02;
const NEW_BLOCK: u32 = 0x20;

/// With three replicas or more, Java demands a replacement for a node that fails or is lacking, and gives up the
/// file if there is none. So where there could be none it is told of two. The block is topped up later.
fn for_writer(core: &Core, entry: fs::Entry) -> hadoop::FileStatus {
    let replication = if core.has_spare_node(entry.replication) {
        entry.replication
    } else {
        entry.replication.min(2)
    };
    hadoop::FileStatus {
        replication,
        ..describe::nameless(entry)
    }
}

fn ids(nodes: &[DatanodeInfo]) -> Vec<NodeId> {
    nodes.iter().map(|node| node.id.node()).collect()
}

pub fn create(
    core: &mut Core,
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
    } = request;
    let overwrite = flags & OVERWRITE != 0;
    let entry = core.create(
        user,
        fs::CreateRequest {
            path,
            holder,
            mode: masked.mode,
            overwrite,
            parents,
            replication,
            block_size,
        },
    )?;
    Ok(hadoop::StatusReply {
        status: Some(for_writer(core, entry)),
    })
}

pub fn append(
    core: &mut Core,
    user: &User,
    request: hadoop::AppendRequest,
) -> Result<hadoop::AppendReply> {
    let new_block = request.flags() & NEW_BLOCK != 0;
    let entry = core
        .append(
            user,
            fs::AppendRequest {
                path: request.path,
                holder: request.client,
                new_block,
            },
        )
        .map_err(wanting_a_file)?;
    let block = entry
        .blocks
        .last()
        .filter(|last| last.being_written)
        .map(|last| describe::writable(core, last));
    Ok(hadoop::AppendReply {
        block,
        status: for_writer(core, entry),
    })
}

pub fn add_block(
    core: &mut Core,
    user: &User,
    request: hadoop::AddBlockRequest,
) -> Result<hadoop::BlockReply> {
    let lease = core.lease_on_file(
        user,
        &request.path,
        request.file_id.unwrap_or(0),
        request.client,
    )?;
    // A client that appends to a full block has not been told of that block.
    let previous = request
        .previous
        .map(|previous| previous.block())
        .or_else(|| core.last_complete_block(lease.file));
    let excluded = ids(&request.excluded)
        .into_iter()
        .map(|node| fs::Exclusion {
            node,
            reason: "the writer cannot use it".to_owned(),
        });
    let located = core.add_block(
        user,
        fs::AddBlockRequest {
            lease,
            previous,
            excluded: excluded.collect(),
            writer_node: None,
        },
    )?;
    Ok(hadoop::BlockReply {
        block: describe::writable(core, &located),
    })
}

pub fn abandon_block(
    core: &mut Core,
    user: &User,
    request: hadoop::AbandonBlockRequest,
) -> Result<Done> {
    let block = request.block.block().id;
    let Ok(lease) = core.lease_on_block(block, request.client) else {
        return Ok(Done {});
    };
    core.abandon_block(user, fs::AbandonBlockRequest { lease, block })
}

pub fn additional_nodes(
    core: &mut Core,
    user: &User,
    request: hadoop::AdditionalDatanodeRequest,
) -> Result<hadoop::BlockReply> {
    let block = request.block.block();
    let lease = core.lease_on_block(block.id, request.client)?;
    let located = core.extend_pipeline(
        user,
        &lease,
        block,
        ids(&request.existing),
        &ids(&request.excluded),
        request.count as usize,
    )?;
    Ok(hadoop::BlockReply {
        block: describe::writable(core, &located),
    })
}

pub fn new_stamp(
    core: &mut Core,
    user: &User,
    request: hadoop::UpdateBlockRequest,
) -> Result<hadoop::BlockReply> {
    let block = request.block.block();
    let lease = core.lease_on_block(block.id, request.client)?;
    let located = core.new_stamp(user, fs::NewStampRequest { lease })?;
    Ok(hadoop::BlockReply {
        block: describe::writable(core, &located),
    })
}

pub fn update_pipeline(
    core: &mut Core,
    user: &User,
    request: hadoop::UpdatePipelineRequest,
) -> Result<Done> {
    let (block, nodes) = (
        request.block.block(),
        request.nodes.iter().map(|node| node.node()).collect(),
    );
    let lease = core.lease_on_block(block.id, request.client)?;
    core.update_pipeline(
        user,
        fs::UpdatePipelineRequest {
            lease,
            block,
            nodes,
        },
    )
}

pub fn record_length(core: &mut Core, user: &User, request: hadoop::FsyncRequest) -> Result<Done> {
    let last_block_length = request.last_block_length().max(UNKNOWN_FLUSH_LENGTH as i64) as u64;
    let lease = core.lease_on_file(
        user,
        &request.path,
        request.file_id.unwrap_or(0),
        request.client,
    )?;
    core.record_length(
        user,
        fs::RecordLengthRequest {
            lease,
            last_block_length,
        },
    )
}

pub fn complete(core: &mut Core, user: &User, request: hadoop::CompleteRequest) -> Result<Flag> {
    let lease = core.lease_on_file(
        user,
        &request.path,
        request.file_id.unwrap_or(0),
        request.client,
    )?;
    core.complete(
        user,
        fs::CompleteRequest {
            lease,
            last: request.last.map(|last| last.block()),
        },
    )?;
    Ok(Flag { value: true })
}

pub fn renew_lease(core: &mut Core, _: &User, holder: Text) -> Result<Done> {
    core.renew_lease(&holder.value);
    Ok(Done {})
}

pub fn recover_lease(core: &mut Core, user: &User, Text { value: path }: Text) -> Result<Flag> {
    Ok(Flag {
        value: core
            .recover_lease(user, fs::RecoverLeaseRequest { path, holder: None })
            .map_err(wanting_a_file)?
            .closed,
    })
}
