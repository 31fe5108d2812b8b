//! Requests of clients that have a file open: adding blocks, repairing the pipeline, closing.

use std::time::Duration;

use sengi_base::{Result, error, fail};
use sengi_proto::fs::{self, Block, Done, Lease, LocatedBlock};
use sengi_proto::{BlockId, FILE_BLOCK_LIMIT, InodeId, NodeId, Stamp, UNKNOWN_FLUSH_LENGTH};

use super::access::WRITE;
use super::opening::RECONNECT_TIME;
use super::replicas::Replica;
use super::{Core, User};
use crate::namespace::Edit;

/// How long after a start having no DataNode at all is put down to the same.
const FIRST_NODE_TIME: Duration = Duration::from_secs(3);

impl Core {
    pub(super) fn check_lease(&mut self, user: &User, lease: &Lease) -> Result<InodeId> {
        self.check_writable()?;
        if !self.namespace.tree().is_attached(lease.file) {
            fail!(
                LeaseLost,
                "the file was deleted or replaced while it was being written"
            );
        }
        let inode = self.namespace.tree().get(lease.file)?;
        let holder = self
            .namespace
            .open_files()
            .get(&lease.file)
            .and_then(|open| open.holder.as_deref());
        if holder != Some(&lease.holder) {
            fail!(
                LeaseLost,
                "this writer's lease on the file has ended, and the NameNode has closed it"
            );
        }
        if self.namespace.tree().ownership(inode).owner != user.name {
            self.check_access(user, lease.file, WRITE)?;
        }
        self.grant_lease(&lease.holder);
        Ok(lease.file)
    }

    /// The last block and its pipeline, which the writer must name correctly.
    pub(super) fn block_being_written(
        &self,
        file: InodeId,
        named: Option<BlockId>,
    ) -> Result<(Block, Vec<NodeId>)> {
        let last = self
            .namespace
            .last_block(file)
            .filter(|last| named.is_none_or(|id| id == last.id));
        let found = last.and_then(|last| Some((last, self.namespace.pipeline(last.id)?.to_vec())));
        found.ok_or_else(|| error!(InvalidInput, "the file is not writing that block"))
    }

    /// Takes the writer's word that every node of the pipeline has the last block, whole and on disk.
    fn finish_last_block(&mut self, file: InodeId, written: Option<Block>) -> Result<()> {
        let last = self.namespace.last_block(file);
        if last.is_none_or(|last| self.namespace.pipeline(last.id).is_none()) {
            return Ok(());
        }
        let Some(written) = written else {
            fail!(InvalidInput, "the file's last block is unfinished")
        };
        let (recorded, pipeline) = self.block_being_written(file, Some(written.id))?;
        let block_size = self.namespace.tree().file(file)?.block_size();
        if written.stamp != recorded.stamp
            || !(recorded.length..=block_size).contains(&written.length)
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
            return self.drop_last_block(file);
        }
        self.commit(Edit::SetLastBlock {
            file,
            stamp: written.stamp,
            length: written.length,
            pipeline: None,
        });
        self.expect_replicas(written, &pipeline, true);
        self.review(written.id);
        self.repair();
        Ok(())
    }

    pub(super) fn drop_last_block(&mut self, file: InodeId) -> Result<()> {
        let count = self
            .namespace
            .tree()
            .file(file)?
            .blocks
            .len()
            .saturating_sub(1) as u64;
        self.commit(Edit::KeepBlocks { file, count });
        Ok(())
    }

    fn expect_replicas(&mut self, block: Block, pipeline: &[NodeId], finalized: bool) {
        for &node in pipeline {
            let known = self.replicas.on(block.id, node);
            // One that is no longer on record when the block ends has been lost, or its node is yet to report it.
            let is_there = known.map_or(!finalized, |known| !known.doomed);
            if is_there && self.nodes.get(node).is_some_and(|node| !node.dead) {
                let damaged = known.is_some_and(|known| known.damaged);
                self.record_newer(
                    block.id,
                    Replica {
                        finalized,
                        damaged,
                        ..Replica::new(node, block)
                    },
                );
            }
        }
    }

    pub fn add_block(&mut self, user: &User, request: fs::AddBlockRequest) -> Result<LocatedBlock> {
        let file = self.check_lease(user, &request.lease)?;
        let details = self.namespace.tree().file(file)?;
        let (replication, block_size) = (usize::from(details.replication), details.block_size());
        // A repeat of the call that added the last block allowed is no new block.
        if details.blocks.len() >= FILE_BLOCK_LIMIT
            && details.blocks.last().copied() == request.previous.map(|block| block.id)
        {
            fail!(
                InvalidInput,
                "a file has at most {FILE_BLOCK_LIMIT} blocks; write it with a larger dfs.blocksize"
            );
        }
        let mut newest_first = details.blocks.iter().rev().copied();
        let (last, before_last) = (newest_first.next(), newest_first.next());
        let previous = request.previous.map(|block| block.id);
        if last != previous {
            // A repeat of a call whose answer was lost gets the same empty block.
            let repeated = self
                .last_for_writer(file)?
                .filter(|last| last.being_written && last.block.length == 0);
            match repeated.filter(|_| before_last == previous) {
                Some(last) if !self.lacks_nodes(&last) => return Ok(last),
                Some(_) => self.drop_last_block(file)?,
                None => fail!(
                    InvalidInput,
                    "the writer and the NameNode disagree on the file's last block"
                ),
            }
        }
        self.finish_last_block(file, request.previous)?;
        let targets = self.place(
            replication,
            block_size,
            request.writer_node.as_deref(),
            &[],
            |node| {
                request
                    .excluded
                    .iter()
                    .find(|excluded| excluded.node == node)
                    .map(|excluded| excluded.reason.clone())
            },
        );
        let patience = match &targets {
            Err(_) if self.nodes.iter().next().is_none() => FIRST_NODE_TIME,
            Ok(targets) if targets.len() == replication => Duration::ZERO,
            _ if self.startup.is_some() => RECONNECT_TIME,
            _ => Duration::ZERO,
        };
        if self.now.uptime < patience {
            fail!(
                Unavailable,
                "DataNodes are still connecting to the NameNode"
            );
        }
        let pipeline = targets?;
        let serial = self.next_serial();
        self.commit(Edit::AddBlock {
            file,
            pipeline: pipeline.clone(),
        });
        self.expect_replicas(
            Block {
                id: BlockId(serial),
                stamp: Stamp(serial),
                length: 0,
            },
            &pipeline,
            false,
        );
        Ok(self.last_for_writer(file)?.unwrap_or_default())
    }

    /// Hadoop's flush may have recorded one byte of a block that was only being set up. In a block that is being
    /// appended to, that byte is real.
    pub fn abandon_block(&mut self, user: &User, request: fs::AbandonBlockRequest) -> Result<Done> {
        let file = self.check_lease(user, &request.lease)?;
        let is_new = self
            .namespace
            .open_files()
            .get(&file)
            .is_some_and(|open| !open.was_complete);
        if is_new
            && self
                .block_being_written(file, Some(request.block))
                .is_ok_and(|(block, _)| block.length <= UNKNOWN_FLUSH_LENGTH)
        {
            self.drop_last_block(file)?;
        }
        Ok(Done {})
    }

    pub(super) fn issue_stamp(&mut self) -> Stamp {
        let stamp = Stamp(self.next_serial());
        self.commit(Edit::IssueStamp);
        stamp
    }

    pub fn new_stamp(&mut self, user: &User, request: fs::NewStampRequest) -> Result<LocatedBlock> {
        let file = self.check_lease(user, &request.lease)?;
        let (block, _) = self.block_being_written(file, None)?;
        Ok(LocatedBlock {
            block: Block {
                stamp: self.issue_stamp(),
                ..block
            },
            being_written: true,
            ..LocatedBlock::default()
        })
    }

    pub fn update_pipeline(
        &mut self,
        user: &User,
        request: fs::UpdatePipelineRequest,
    ) -> Result<Done> {
        let file = self.check_lease(user, &request.lease)?;
        let fs::UpdatePipelineRequest { block, nodes, .. } = request;
        let (recorded, _) = self.block_being_written(file, Some(block.id))?;
        if !(recorded.stamp.0..self.namespace.next_serial()).contains(&block.stamp.0)
            || nodes.is_empty()
        {
            fail!(
                InvalidInput,
                "{} cannot move to stamp {} on {} nodes",
                block.id,
                block.stamp,
                nodes.len()
            );
        }
        let length = block.length.clamp(
            recorded.length,
            self.namespace.tree().file(file)?.block_size(),
        );
        self.expect_replicas(Block { length, ..block }, &nodes, false);
        self.commit(Edit::SetLastBlock {
            file,
            stamp: block.stamp,
            length,
            pipeline: Some(nodes),
        });
        Ok(Done {})
    }

    pub fn record_length(&mut self, user: &User, request: fs::RecordLengthRequest) -> Result<Done> {
        let file = self.check_lease(user, &request.lease)?;
        let length = request
            .last_block_length
            .min(self.namespace.tree().file(file)?.block_size());
        if let Ok((recorded, pipeline)) = self.block_being_written(file, None)
            && length > recorded.length
        {
            self.commit(Edit::SetLastBlock {
                file,
                stamp: recorded.stamp,
                length,
                pipeline: Some(pipeline),
            });
        }
        Ok(Done {})
    }

    pub fn complete(&mut self, user: &User, request: fs::CompleteRequest) -> Result<Done> {
        let file = request.lease.file;
        let is_closed = self.namespace.tree().file(file).is_ok()
            && !self.namespace.open_files().contains_key(&file);
        if is_closed && self.namespace.last_block(file) == request.last {
            return Ok(Done {});
        }
        self.once(user, |core| {
            core.check_lease(user, &request.lease)?;
            core.finish_last_block(file, request.last)?;
            core.commit(Edit::Close {
                file,
                time_ms: core.now.wall_ms,
            });
            Ok(file)
        })?;
        Ok(Done {})
    }
}
