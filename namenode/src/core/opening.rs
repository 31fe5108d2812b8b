//! Requests that open a file for change: creating, appending and truncating.

use std::time::Duration;

use sengi_base::settings::check_block_size;
use sengi_base::text::check_name;
use sengi_base::{Result, error, fail};
use sengi_proto::fs::{self, Block, Entry, LocatedBlock};
use sengi_proto::{CHUNK_SIZE, InodeId, NodeId};

use super::access::WRITE;
use super::changes::check_replication;
use super::paths::check_mode;
use super::{Core, User};
use crate::namespace::Edit;

/// How long after a restart a short pipeline is put down to DataNodes that have not yet reconnected.
pub const RECONNECT_TIME: Duration = Duration::from_secs(1);

impl Core {
    pub fn create(&mut self, user: &User, request: fs::CreateRequest) -> Result<Entry> {
        let file = self.once(user, |core| {
            let path = &request.path;
            check_name("client", &request.holder)?;
            let (mode, replication) = (
                check_mode(request.mode)?,
                check_replication(request.replication)?,
            );
            let block_size = check_block_size(request.block_size)
                .map_err(|why| error!(InvalidInput, "{why}"))?;
            let target = core.resolve(user, path)?;
            let (parent, name) = match target.missing.split_last() {
                Some((name, above)) => {
                    core.check_creatable(user, &target, above.len(), request.parents)?;
                    (
                        core.make_folders(user, &target, above.len(), 0o755)?,
                        (*name).to_owned(),
                    )
                }
                None => core.remove_for_overwrite(user, target.deepest, &request)?,
            };
            let inode = core.new_inode(parent, &name, &user.name, mode)?;
            let (file, block_chunks) = (inode.id, (block_size / CHUNK_SIZE as u64) as u32);
            core.commit(Edit::CreateFile {
                inode,
                replication,
                block_chunks,
                holder: request.holder.as_str().into(),
            });
            Ok(file)
        })?;
        self.grant_lease(&request.holder);
        self.entry(file)
    }

    fn remove_for_overwrite(
        &mut self,
        user: &User,
        old: InodeId,
        request: &fs::CreateRequest,
    ) -> Result<(InodeId, String)> {
        let tree = self.namespace.tree();
        if tree.is_folder(old) {
            fail!(AlreadyExists, "{}: Is a directory", request.path);
        }
        if !request.overwrite {
            fail!(AlreadyExists, "{}: File exists", request.path);
        }
        self.check_access(user, old, WRITE)?;
        self.check_unlink(user, old)?;
        let place = (
            tree.parent(old).unwrap_or(old),
            tree.get(old)?.name.to_string(),
        );
        self.remove(old)?;
        Ok(place)
    }

    /// Finds a file that the user may write and that nobody else is writing.
    pub(super) fn find_closed_file(&mut self, user: &User, path: &str) -> Result<InodeId> {
        let file = self.find(user, path)?;
        self.namespace.tree().file(file)?;
        self.check_access(user, file, WRITE)?;
        self.wait_for_writer(file, path)?;
        Ok(file)
    }

    /// The nodes on which a complete block can be changed.
    fn holders_for_change(&self, block: Block, path: &str) -> Result<Vec<NodeId>> {
        let holders = self
            .replicas
            .good(block)
            .filter_map(|replica| self.nodes.get(replica.node));
        let holders: Vec<NodeId> = holders
            .filter(|node| self.is_responsive(node))
            .map(|node| node.info.id)
            .collect();
        let wanted = self.wanted_replicas(block.id);
        if holders.len() < wanted && self.startup.is_some() && self.now.uptime < RECONNECT_TIME {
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

    pub fn append(&mut self, user: &User, request: fs::AppendRequest) -> Result<Entry> {
        let file = self.once(user, |core| {
            check_name("client", &request.holder)?;
            let file = core.find_closed_file(user, &request.path)?;
            let block_size = core.namespace.tree().file(file)?.block_size();
            let partial = core
                .namespace
                .last_block(file)
                .filter(|last| last.length < block_size && !request.new_block);
            let pipeline = partial
                .map(|last| core.holders_for_change(last, &request.path))
                .transpose()?;
            core.commit(Edit::Reopen {
                file,
                holder: Some(request.holder.as_str().into()),
            });
            if let Some(Block { stamp, length, .. }) = partial {
                core.commit(Edit::SetLastBlock {
                    file,
                    stamp,
                    length,
                    pipeline,
                });
            }
            Ok(file)
        })?;
        self.grant_lease(&request.holder);
        let mut entry = self.entry(file)?;
        entry.blocks.extend(self.last_for_writer(file)?);
        // A repeat of a call from before a restart.
        if self.startup.is_some() && entry.blocks.iter().any(|last| self.lacks_nodes(last)) {
            fail!(Unavailable, "DataNodes are still reconnecting");
        }
        Ok(entry)
    }

    /// Whether some of the block's pipeline has not registered since a restart. A writer would leave those out.
    pub(super) fn lacks_nodes(&self, located: &LocatedBlock) -> bool {
        self.namespace
            .pipeline(located.block.id)
            .is_some_and(|all| all.len() > located.nodes.len())
    }

    /// The last block, with its pipeline if it is being written.
    pub(super) fn last_for_writer(&self, file: InodeId) -> Result<Option<LocatedBlock>> {
        let Some(block) = self.namespace.last_block(file) else {
            return Ok(None);
        };
        let pipeline = self.namespace.pipeline(block.id);
        let nodes = pipeline
            .into_iter()
            .flatten()
            .filter_map(|&id| Some(self.nodes.get(id)?.info.clone()))
            .collect();
        let offset = self.namespace.last_start(file)?;
        Ok(Some(LocatedBlock {
            block,
            offset,
            nodes,
            damaged: Vec::new(),
            being_written: pipeline.is_some(),
            token: None,
        }))
    }

    pub fn truncate(&mut self, user: &User, request: fs::TruncateRequest) -> Result<fs::Closed> {
        let file = self.once(user, |core| {
            let fs::TruncateRequest {
                path,
                length: new_length,
            } = &request;
            let file = core.find_closed_file(user, path)?;
            let mut blocks: Vec<Block> = core
                .namespace
                .blocks_of(core.namespace.tree().file(file)?)
                .collect();
            let mut length: u64 = blocks.iter().map(|block| block.length).sum();
            if *new_length > length {
                fail!(
                    InvalidInput,
                    "{path}: cannot truncate a file of {length} bytes to {new_length}"
                );
            }
            if *new_length == length {
                return Ok(file);
            }
            while let Some(last) = blocks.pop_if(|last| length - last.length >= *new_length) {
                length -= last.length;
            }
            let to_cut = blocks.last().filter(|_| length > *new_length);
            let pipeline = to_cut
                .map(|&last| core.holders_for_change(last, path))
                .transpose()?;
            core.commit(Edit::Reopen { file, holder: None });
            core.commit(Edit::KeepBlocks {
                file,
                count: blocks.len() as u64,
            });
            if let Some(last) = to_cut {
                let length = last.length - (length - new_length);
                core.commit(Edit::SetLastBlock {
                    file,
                    stamp: last.stamp,
                    length,
                    pipeline,
                });
                core.commit(Edit::RevokeLease { file, exact: true });
            }
            core.recover(file);
            Ok(file)
        })?;
        Ok(fs::Closed {
            closed: !self.namespace.open_files().contains_key(&file),
        })
    }
}
