//! What Hadoop's writers leave to the NameNode to work out, and sengi's own know or do without.

use sengi_base::{Result, error};
use sengi_proto::fs::{Block, Lease, LocatedBlock};
use sengi_proto::{BlockId, InodeId, NodeId};

use super::{Core, User};

impl Core {
    /// Some clients name the file only by its path.
    pub(crate) fn lease_on_file(
        &self,
        user: &User,
        path: &str,
        id: u64,
        holder: String,
    ) -> Result<Lease> {
        Ok(Lease {
            file: if id == 0 {
                self.find(user, path)?
            } else {
                InodeId(id)
            },
            holder,
        })
    }

    pub(crate) fn lease_on_block(&self, block: BlockId, holder: String) -> Result<Lease> {
        let info = self.namespace.blocks().get(&block);
        Ok(Lease {
            file: info
                .ok_or_else(|| error!(LeaseLost, "no file has {block} any more"))?
                .file,
            holder,
        })
    }

    pub(crate) fn last_complete_block(&self, file: InodeId) -> Option<Block> {
        self.namespace
            .tree()
            .file(file)
            .ok()?
            .blocks
            .iter()
            .rev()
            .find_map(|&block| self.settled(block))
    }

    /// Whether a pipeline of this many nodes could replace one that fails.
    pub(crate) fn has_spare_node(&self, replication: u32) -> bool {
        self.staying_nodes().nth(replication as usize).is_some()
    }

    /// The nodes that are left of a pipeline, and then up to `count` more.
    pub(crate) fn extend_pipeline(
        &mut self,
        user: &User,
        lease: &Lease,
        block: Block,
        mut nodes: Vec<NodeId>,
        excluded: &[NodeId],
        count: usize,
    ) -> Result<LocatedBlock> {
        let file = self.check_lease(user, lease)?;
        self.block_being_written(file, Some(block.id))?;
        let more = self.place(count, block.length, None, &nodes, |node| {
            excluded.contains(&node).then(String::new)
        });
        nodes.extend(more.unwrap_or_default());
        let nodes = nodes
            .into_iter()
            .filter_map(|id| Some(self.nodes.get(id)?.info.clone()))
            .collect();
        Ok(LocatedBlock {
            block,
            nodes,
            being_written: true,
            ..LocatedBlock::default()
        })
    }
}
