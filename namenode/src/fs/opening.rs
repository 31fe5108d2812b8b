//! Requests that open a file for change, or take it from a writer that is gone.

use sengi_base::settings::check_block_size;
use sengi_base::text::check_name;
use sengi_base::{Result, error, fail};
use sengi_proto::fs::{self, Block, Entry};
use sengi_proto::{CHUNK_SIZE, InodeId, NodeId};

use super::creation::{
    FolderMode, Mode, Parents, check_creatable, check_replication, give_acl, make_folders,
    new_inode,
};
use super::paths::{find, resolve};
use super::quotas::{check_room, freed_by_deleting};
use super::reads::describe;
use super::removal::remove;
use super::writes::{are_nodes_reconnecting, lacks_nodes, last_for_writer};
use crate::leader::{Leader, Transaction};
use crate::leases::Standing;
use crate::permissions::{Access, User, WRITE};
use crate::state::{Edit, State, Usage};

pub fn create(leader: &mut Leader, user: &User, request: fs::CreateRequest) -> Result<Entry> {
    let file = leader.once(user, |tx| {
        check_name("client", &request.holder)?;
        let mode = Mode::asked(request.mode, request.unmasked_mode)?;
        let replication = check_replication(request.replication)?;
        let block_size =
            check_block_size(request.block_size).map_err(|why| error!(InvalidInput, "{why}"))?;
        let access = tx.access(user);
        let target = resolve(access, &request.path)?;

        let parent;
        let name;
        if let Some((&last, above)) = target.missing.split_last() {
            check_creatable(
                access,
                &target,
                above.len(),
                Parents::asked(request.parents),
            )?;
            check_room(
                tx.state(),
                target.deepest,
                Usage::of_names(target.missing.len()),
            )?;
            parent = make_folders(tx, user, &target, above.len(), FolderMode::Inherited)?;
            name = last.to_owned();
        } else {
            let old = target.deepest;
            check_overwritable(access, old, &request)?;
            parent = access.tree().parent(old).expect("a file is in a folder");
            name = access.tree().get(old)?.name.to_string();
            check_room(
                tx.state(),
                parent,
                Usage::of_names(1) - freed_by_deleting(tx.state(), old)?,
            )?;
            remove(tx, old)?;
        }
        let (mode, acl) = mode.below(tx.state(), parent, false);
        let inode = new_inode(tx, parent, &name, &user.name, mode)?;
        let file = inode.id;
        tx.commit(Edit::CreateFile {
            inode,
            replication,
            block_chunks: (block_size / CHUNK_SIZE as u64) as u32,
            holder: request.holder.as_str().into(),
        });
        give_acl(tx, file, mode, acl);
        Ok(file)
    })?;
    leader.grant_lease(&request.holder);
    describe(leader.state(), file)
}

fn check_overwritable(access: Access, old: InodeId, request: &fs::CreateRequest) -> Result<()> {
    if access.tree().is_folder(old) {
        fail!(AlreadyExists, "{}: Is a directory", request.path);
    }
    if !request.overwrite {
        fail!(AlreadyExists, "{}: File exists", request.path);
    }
    access.check(old, WRITE)?;
    access.check_unlink(old)
}

pub fn append(leader: &mut Leader, user: &User, request: fs::AppendRequest) -> Result<Entry> {
    let file = leader.once(user, |tx| {
        check_name("client", &request.holder)?;
        let file = find_closed_file(tx, user, &request.path)?;
        let details = tx.state().tree().file(file)?;
        let block_size = details.block_size();
        let mut reopen_last_block = None;
        if let Some(last) = tx.state().last_block(file)
            && last.length < block_size
            && !request.new_block
        {
            let rest_of_block = Usage::of_bytes(block_size - last.length, details.replication);
            check_room(tx.state(), file, rest_of_block)?;
            let pipeline = holders_for_change(tx, last, &request.path)?;
            reopen_last_block = Some(Edit::SetLastBlock {
                file,
                stamp: last.stamp,
                length: last.length,
                pipeline: Some(pipeline),
            });
        }
        tx.commit(Edit::Reopen {
            file,
            holder: Some(request.holder.as_str().into()),
        });
        if let Some(edit) = reopen_last_block {
            tx.commit(edit);
        }
        Ok(file)
    })?;
    leader.grant_lease(&request.holder);
    let mut entry = describe(leader.state(), file)?;
    if let Some(last) = last_for_writer(leader, file)? {
        // A repeat of a call from before a restart.
        if leader.safe_mode().is_starting() && lacks_nodes(leader.state(), &last) {
            fail!(Unavailable, "DataNodes are still reconnecting");
        }
        entry.blocks.push(last);
    }
    Ok(entry)
}

/// Whole blocks go at once. A cut inside a block is a block recovery, and the file is open until
/// that ends. If a snapshot has the bytes that would be cut off, the recovery works on a copy.
pub fn truncate(
    leader: &mut Leader,
    user: &User,
    request: fs::TruncateRequest,
) -> Result<fs::Closed> {
    let file = leader.once(user, |tx| {
        let path = &request.path;
        let new_length = request.length;
        let file = find_closed_file(tx, user, path)?;
        let state = tx.state();
        let mut blocks: Vec<Block> = state.blocks_of(state.tree().file(file)?).collect();
        let mut length: u64 = blocks.iter().map(|block| block.length).sum();
        if new_length > length {
            fail!(
                InvalidInput,
                "Cannot truncate to a larger file size. Current size: {length}, truncate size: {new_length}. The file is {path}"
            );
        }
        if new_length == length {
            return Ok(file);
        }
        while let Some(last) = blocks.pop_if(|last| length - last.length >= new_length) {
            length -= last.length;
        }
        let mut cut_last_block = None;
        if let Some(&last) = blocks.last()
            && length > new_length
        {
            let pipeline = holders_for_change(tx, last, path)?;
            let length = last.length - (length - new_length);
            if state.captured_length(file, last) > length {
                let replication = state.tree().file(file)?.replication;
                check_room(state, file, Usage::of_bytes(length, replication))?;
                tx.prepare_serials();
                cut_last_block = Some(Edit::CopyLastBlock { file, length, pipeline });
            } else {
                cut_last_block = Some(Edit::SetLastBlock {
                    file,
                    stamp: last.stamp,
                    length,
                    pipeline: Some(pipeline),
                });
            }
        }
        tx.commit(Edit::Reopen { file, holder: None });
        tx.commit(Edit::KeepBlocks {
            file,
            count: blocks.len() as u64,
        });
        if let Some(edit) = cut_last_block {
            tx.commit(edit);
            tx.commit(Edit::RevokeLease {
                file,
                is_truncating: true,
            });
        }
        tx.recover(file);
        Ok(file)
    })?;
    Ok(fs::Closed {
        closed: !leader.state().is_open(file),
    })
}

/// Takes a file from its writer, whatever its lease. With a holder named, only from that one.
pub fn recover_lease(
    leader: &mut Leader,
    user: &User,
    request: fs::RecoverLeaseRequest,
) -> Result<fs::Closed> {
    let holder = request.holder.as_deref();
    let outcome = |leader: &Leader, file| fs::Closed {
        closed: !leader.state().is_open(file),
    };
    // Safe mode refuses only a call that has something to take.
    if leader.safe_mode().is_on() {
        let file = find_file(leader.access(user), &request.path)?;
        if !is_held(leader.state(), file, holder) {
            return Ok(outcome(leader, file));
        }
    }
    let file = leader.once(user, |tx| {
        let access = tx.access(user);
        let file = find_file(access, &request.path)?;
        if is_held(tx.state(), file, holder) {
            if access.check_owner(file).is_err() {
                access.check(file, WRITE)?;
            }
            tx.recover(file);
        }
        Ok(file)
    })?;
    Ok(outcome(leader, file))
}

/// Whether a file is open, and by this holder if one is named.
fn is_held(state: &State, file: InodeId, holder: Option<&str>) -> bool {
    state.is_open(file) && (holder.is_none() || holder == state.writer(file))
}

fn find_file(access: Access, path: &str) -> Result<InodeId> {
    let file = find(access, path)?;
    access.tree().file(file)?;
    Ok(file)
}

/// Finds a file that the user may write and that nobody else is writing. If its writer is gone,
/// this starts to close it.
pub(super) fn find_closed_file(tx: &mut Transaction, user: &User, path: &str) -> Result<InodeId> {
    let access = tx.access(user);
    let file = find_file(access, path)?;
    access.check(file, WRITE)?;
    if let Some(holder) = tx.state().writer(file) {
        match tx.leases().standing(holder, tx.now().uptime) {
            Standing::Active => fail!(Busy, "{path}: another client, {holder}, is writing it"),
            Standing::Cut => fail!(
                Recovering,
                "{path}: its last writer has vanished, and it will be closed in a moment"
            ),
            Standing::Expired => {}
        }
    }
    tx.recover(file);
    if tx.state().is_open(file) {
        fail!(
            Recovering,
            "{path}: DataNodes are settling the length of its last block"
        );
    }
    Ok(file)
}

/// The nodes on which a complete block can be changed.
fn holders_for_change(leader: &Leader, block: Block, path: &str) -> Result<Vec<NodeId>> {
    let cluster = leader.cluster();
    let holders: Vec<NodeId> = cluster
        .responsive_holders(block)
        .map(|node| node.info.id)
        .collect();
    let is_too_early = are_nodes_reconnecting(leader)
        || cluster
            .holders(block)
            .any(|node| cluster.is_reporting(node))
        || (holders.is_empty() && leader.safe_mode().may_lack_reports());
    if holders.len() < leader.state().replication(block.id) && is_too_early {
        fail!(Unavailable, "DataNodes are still reconnecting");
    }
    if holders.is_empty() {
        fail!(
            Damaged,
            "{path}: no reachable DataNode has a sound replica of {}; see `sengi fsck`",
            block.id
        );
    }
    Ok(holders)
}
