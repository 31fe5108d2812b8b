//! Turning orphans into files.
//!
//! After a restore, DataNodes hold the blocks that were written since the backup. Nothing says which
//! file a block was part of, so each becomes `/lost+found/blk_ID`. Ids rise in the order of writing.
//! The blocks may be any user's, so only the superuser can read the files.

use sengi_base::{Result, fail};
use sengi_proto::datanode::Replica;
use sengi_proto::fs;
use sengi_proto::{BlockId, CHUNK_SIZE, InodeId};

use crate::fs::creation::new_inode;
use crate::leader::{Leader, Transaction};
use crate::permissions::User;
use crate::slices::SLICE;
use crate::state::{Edit, ROOT};

const FOLDER: &str = "lost+found";
/// No NameNode has issued such an id or stamp, and later ones would have to be higher still.
const SERIAL_LIMIT: u64 = 1 << 62;
/// Each orphan takes several edits.
const ORPHANS_IN_A_SLICE: usize = SLICE / 5;

/// How far the recovery has come.
#[derive(Default)]
pub struct Recovering {
    next: BlockId,
    files: u64,
}

/// It is safe to repeat, since a block that has a file is no orphan.
pub fn recover_orphans(
    leader: &mut Leader,
    user: &User,
    _: &fs::RecoverOrphansRequest,
    progress: &mut Recovering,
) -> Result<Option<fs::Count>> {
    leader.access(user).check_superuser()?;
    leader.safe_mode().check_writable()?;
    // The newest replica of a block may be on a node that is yet to report.
    if leader.safe_mode().is_starting() {
        fail!(Unavailable, "DataNodes are still reporting their blocks");
    }
    let tx = &mut leader.begin();
    for _ in 0..ORPHANS_IN_A_SLICE {
        let Some(best) = next_orphan(tx, progress.next) else {
            return Ok(Some(fs::Count {
                value: progress.files,
            }));
        };
        progress.next = BlockId(best.block.id.0 + 1);
        if best.block.length > 0
            && best.block.stamp.0 < SERIAL_LIMIT
            && !tx.state().has_issued(best.block.id)
        {
            let file = create_file(tx, best.block)?;
            tx.adopt_orphan(file, best);
            progress.files += 1;
        }
    }
    Ok(None)
}

/// The best replica of the first orphan from this id on.
fn next_orphan(leader: &Leader, first: BlockId) -> Option<Replica> {
    let nodes = leader.cluster().nodes.iter();
    let firsts = nodes.filter_map(|node| node.orphans.range(first..BlockId(SERIAL_LIMIT)).next());
    let rank = |&(&id, replica): &(&BlockId, &Replica)| {
        let block = replica.block;
        (
            std::cmp::Reverse(id),
            !replica.damaged,
            block.stamp,
            replica.finalized,
            block.length,
        )
    };
    firsts.max_by_key(rank).map(|(_, &replica)| replica)
}

fn create_file(tx: &mut Transaction, block: fs::Block) -> Result<InodeId> {
    let owner = tx.config().superuser.clone();
    let folder = match tx.state().tree().child(ROOT, FOLDER) {
        Some(found) if tx.state().tree().is_folder(found) => found,
        Some(_) => fail!(NotADirectory, "/{FOLDER} is a file; rename it"),
        None => {
            let inode = new_inode(tx, ROOT, FOLDER, &owner, 0o700)?;
            let id = inode.id;
            tx.commit(Edit::MakeDirectory(inode));
            id
        }
    };
    let name = block.id.to_string();
    if tx.state().tree().child(folder, &name).is_some() {
        fail!(AlreadyExists, "/{FOLDER}/{name}: File exists");
    }
    let defaults = &tx.config().client_defaults;
    let block_chunks = defaults
        .block_size
        .max(block.length)
        .div_ceil(CHUNK_SIZE as u64) as u32;
    let replication = defaults.replication as u16;
    let inode = new_inode(tx, folder, &name, &owner, 0o600)?;
    let file = inode.id;
    tx.commit(Edit::CreateFile {
        inode,
        replication,
        block_chunks,
        holder: FOLDER.into(),
    });
    Ok(file)
}
