//! Requests of a client that has a file open.
//!
//! A writer calls `add_block` for each block, and `complete` at the end. Both name the block that
//! it has just finished, with its length. When a DataNode fails, the writer asks for `new_stamp`,
//! sets up a pipeline of the others under it, and then calls `update_pipeline`. From then on the
//! failed node's replica is stale. A request that names its block is safe to repeat, however late.
//! `record_length` names none and `complete` ends the lease, so those two use the retry cache.
//! A repeat of `new_stamp` only issues a stamp that nobody uses.

use std::time::Duration;

use sengi_base::{Result, error, fail};
use sengi_proto::fs::{self, Block, Done, Lease, LocatedBlock};
use sengi_proto::{BlockId, FILE_BLOCK_LIMIT, InodeId, NodeId, UNKNOWN_FLUSH_LENGTH};

use super::quotas::check_room;
use crate::blocks::choose_targets;
use crate::leader::{Leader, Transaction};
use crate::permissions::{User, WRITE};
use crate::state::{Edit, State, Usage};

/// Just after a restart, DataNodes may not have reconnected yet. For this long, a writer that would
/// get a short pipeline is told to retry.
const RECONNECT_TIME: Duration = Duration::from_secs(1);
/// Just after any start, no DataNode may have registered yet. For this long, a writer that finds
/// none is told to retry.
const FIRST_NODE_TIME: Duration = Duration::from_secs(3);

pub(super) fn are_nodes_reconnecting(leader: &Leader) -> bool {
    leader.safe_mode().is_starting() && leader.now().uptime < RECONNECT_TIME
}

/// Checks that the caller is still the file's writer, and renews its lease.
fn check_lease(tx: &mut Transaction, user: &User, lease: &Lease) -> Result<InodeId> {
    tx.safe_mode().check_writable()?;
    let tree = tx.state().tree();
    if !tree.is_attached(lease.file) {
        fail!(
            LeaseLost,
            "the file was deleted or replaced while it was being written"
        );
    }
    let inode = tree.get(lease.file)?;
    if tx.state().writer(lease.file) != Some(&lease.holder) {
        fail!(
            LeaseLost,
            "this writer's lease on the file has ended, and the NameNode has closed it"
        );
    }
    if tree.ownership(inode).owner != user.name {
        tx.access(user).check(lease.file, WRITE)?;
    }
    tx.grant_lease(&lease.holder);
    Ok(lease.file)
}

/// The last block and its pipeline. A writer that names the block must name it correctly.
fn under_construction(
    state: &State,
    file: InodeId,
    named: Option<BlockId>,
) -> Result<(Block, Vec<NodeId>)> {
    if let Some(last) = state.last_block(file)
        && named.is_none_or(|id| id == last.id)
        && let Some(pipeline) = state.pipeline(last.id)
    {
        return Ok((last, pipeline.to_vec()));
    }
    Err(error!(InvalidInput, "the file is not writing that block"))
}

/// The last block, with its pipeline if it is under construction.
pub(super) fn last_for_writer(leader: &Leader, file: InodeId) -> Result<Option<LocatedBlock>> {
    let state = leader.state();
    let Some(block) = state.last_block(file) else {
        return Ok(None);
    };
    let pipeline = state.pipeline(block.id);
    Ok(Some(LocatedBlock {
        block,
        offset: state.last_start(file)?,
        nodes: leader
            .cluster()
            .describe_nodes(pipeline.unwrap_or_default()),
        damaged: Vec::new(),
        being_written: pipeline.is_some(),
        token: None,
        replication: None,
    }))
}

/// Whether some of the block's pipeline has not registered since a restart. A writer would leave
/// those out.
pub(super) fn lacks_nodes(state: &State, located: &LocatedBlock) -> bool {
    state
        .pipeline(located.block.id)
        .is_some_and(|all| all.len() > located.nodes.len())
}

/// Ends the construction of the last block, if it is under construction, as the writer has it.
fn finish_last_block(tx: &mut Transaction, file: InodeId, written: Option<Block>) -> Result<()> {
    let state = tx.state();
    if state
        .last_block(file)
        .is_none_or(|last| state.pipeline(last.id).is_none())
    {
        return Ok(());
    }
    let Some(written) = written else {
        fail!(InvalidInput, "the file's last block is unfinished")
    };
    let (recorded, pipeline) = under_construction(state, file, Some(written.id))?;
    let block_size = state.tree().file(file)?.block_size();
    if written.stamp != recorded.stamp || !(recorded.length..=block_size).contains(&written.length)
    {
        fail!(
            InvalidInput,
            "{} cannot end with stamp {} and {} bytes",
            written.id,
            written.stamp,
            written.length
        );
    }
    if written.length == 0 {
        tx.drop_last_block(file);
    } else {
        tx.complete_last_block(file, written, &pipeline);
    }
    Ok(())
}

pub fn add_block(
    leader: &mut Leader,
    user: &User,
    request: fs::AddBlockRequest,
) -> Result<LocatedBlock> {
    let tx = &mut leader.begin();
    let file = check_lease(tx, user, &request.lease)?;
    let details = tx.state().tree().file(file)?;
    let replication = usize::from(details.replication);
    let block_size = details.block_size();
    let mut newest_first = details.blocks.iter().rev().copied();
    let last = newest_first.next();
    let before_last = newest_first.next();
    let previous = request.previous.map(|block| block.id);

    if last != previous {
        // A repeat of a call whose answer was lost gets the same empty block.
        let repeated = match last_for_writer(tx, file)? {
            Some(last)
                if last.being_written && last.block.length == 0 && before_last == previous =>
            {
                last
            }
            _ => fail!(
                InvalidInput,
                "the writer and the NameNode disagree on the file's last block"
            ),
        };
        if !lacks_nodes(tx.state(), &repeated) {
            return Ok(repeated);
        }
        tx.drop_last_block(file);
    } else if details.blocks.len() >= FILE_BLOCK_LIMIT {
        fail!(
            InvalidInput,
            "a file has at most {FILE_BLOCK_LIMIT} blocks; write it with a larger dfs.blocksize"
        );
    } else {
        // A block that is being written has a whole one reserved, which passes to the next.
        let added = match request.previous {
            Some(previous) if tx.state().pipeline(previous.id).is_some() => {
                previous.length.min(block_size)
            }
            _ => block_size,
        };
        check_room(
            tx.state(),
            file,
            Usage::of_bytes(added, details.replication),
        )?;
    }
    finish_last_block(tx, file, request.previous)?;
    let pipeline = choose_pipeline(tx, &request, replication, block_size)?;
    tx.add_block(file, &pipeline);
    Ok(last_for_writer(tx, file)?.expect("a block has just been added"))
}

fn choose_pipeline(
    leader: &Leader,
    request: &fs::AddBlockRequest,
    replication: usize,
    block_size: u64,
) -> Result<Vec<NodeId>> {
    let cluster = leader.cluster();
    let writer = request.writer_node.as_deref();
    let objection = |node| {
        let exclusion = request
            .excluded
            .iter()
            .find(|excluded| excluded.node == node)?;
        Some(exclusion.reason.clone())
    };
    let targets = choose_targets(&cluster, replication, block_size, writer, &[], objection);
    let is_too_early = match &targets {
        Err(_) if cluster.nodes.iter().next().is_none() => leader.now().uptime < FIRST_NODE_TIME,
        Ok(targets) if targets.len() == replication => false,
        _ => are_nodes_reconnecting(leader),
    };
    if is_too_early {
        fail!(
            Unavailable,
            "DataNodes are still connecting to the NameNode"
        );
    }
    targets
}

/// The nodes that are left of a pipeline, and then up to `count` more. Only Hadoop's writers ask.
pub(crate) fn extend_pipeline(
    leader: &mut Leader,
    user: &User,
    lease: &Lease,
    block: Block,
    mut nodes: Vec<NodeId>,
    excluded: &[NodeId],
    count: usize,
) -> Result<LocatedBlock> {
    let tx = &mut leader.begin();
    let file = check_lease(tx, user, lease)?;
    under_construction(tx.state(), file, Some(block.id))?;
    let cluster = tx.cluster();
    let objection = |node| {
        if excluded.contains(&node) {
            Some(String::new())
        } else {
            None
        }
    };
    if let Ok(more) = choose_targets(&cluster, count, block.length, None, &nodes, objection) {
        nodes.extend(more);
    }
    Ok(LocatedBlock {
        block,
        nodes: cluster.describe_nodes(&nodes),
        being_written: true,
        ..LocatedBlock::default()
    })
}

/// Hadoop's flush may have recorded one byte of a block that was only being set up. In a block that
/// is being appended to, that byte is real.
pub fn abandon_block(
    leader: &mut Leader,
    user: &User,
    request: fs::AbandonBlockRequest,
) -> Result<Done> {
    let tx = &mut leader.begin();
    let file = check_lease(tx, user, &request.lease)?;
    let is_new = !tx.state().open_files()[&file].was_complete;
    if is_new
        && let Ok((block, _)) = under_construction(tx.state(), file, Some(request.block))
        && block.length <= UNKNOWN_FLUSH_LENGTH
    {
        tx.drop_last_block(file);
    }
    Ok(Done {})
}

pub fn new_stamp(
    leader: &mut Leader,
    user: &User,
    request: fs::NewStampRequest,
) -> Result<LocatedBlock> {
    let tx = &mut leader.begin();
    let file = check_lease(tx, user, &request.lease)?;
    let (mut block, _) = under_construction(tx.state(), file, None)?;
    block.stamp = tx.issue_stamp();
    Ok(LocatedBlock {
        block,
        being_written: true,
        ..LocatedBlock::default()
    })
}

pub fn update_pipeline(
    leader: &mut Leader,
    user: &User,
    request: fs::UpdatePipelineRequest,
) -> Result<Done> {
    let tx = &mut leader.begin();
    let file = check_lease(tx, user, &request.lease)?;
    let fs::UpdatePipelineRequest { block, nodes, .. } = request;
    let state = tx.state();
    let (recorded, _) = under_construction(state, file, Some(block.id))?;
    let is_stamp_issued = (recorded.stamp.0..state.next_serial()).contains(&block.stamp.0);
    if !is_stamp_issued || nodes.is_empty() {
        fail!(
            InvalidInput,
            "{} cannot move to stamp {} on {} nodes",
            block.id,
            block.stamp,
            nodes.len()
        );
    }
    let block_size = state.tree().file(file)?.block_size();
    let length = block.length.clamp(recorded.length, block_size);
    tx.update_pipeline(file, Block { length, ..block }, nodes);
    Ok(Done {})
}

/// Records how much of the last block has been flushed.
pub fn record_length(
    leader: &mut Leader,
    user: &User,
    request: fs::RecordLengthRequest,
) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        let file = check_lease(tx, user, &request.lease)?;
        let block_size = tx.state().tree().file(file)?.block_size();
        let length = request.last_block_length.min(block_size);
        if let Ok((recorded, pipeline)) = under_construction(tx.state(), file, None)
            && length > recorded.length
        {
            tx.commit(Edit::SetLastBlock {
                file,
                stamp: recorded.stamp,
                length,
                pipeline: Some(pipeline),
            });
        }
        Ok(())
    })
}

pub fn complete(leader: &mut Leader, user: &User, request: fs::CompleteRequest) -> Result<Done> {
    let file = request.lease.file;
    let state = leader.state();
    let is_closed = state.tree().file(file).is_ok() && !state.is_open(file);
    if is_closed && state.last_block(file) == request.last {
        return Ok(Done {});
    }
    leader.once(user, |tx| {
        check_lease(tx, user, &request.lease)?;
        finish_last_block(tx, file, request.last)?;
        let time_ms = tx.now().wall_ms;
        tx.commit(Edit::Close { file, time_ms });
        Ok(file)
    })?;
    Ok(Done {})
}
