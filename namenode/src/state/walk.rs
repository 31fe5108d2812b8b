//! A pass over a subtree that can be put down and taken up again, whatever has changed in between.

use compact_str::CompactString;
use sengi_base::Result;
use sengi_proto::InodeId;

use super::tree::{Inode, Tree};

struct Pending {
    inode: InodeId,
    /// For a folder that has been visited: the last of its entries that has been dealt with.
    after: Option<CompactString>,
}

#[derive(Default)]
pub struct Walk {
    pending: Vec<Pending>,
}

impl Walk {
    /// Has the walk visit an inode, and all below it.
    pub fn add(&mut self, inode: InodeId) {
        self.pending.push(Pending { inode, after: None });
    }

    pub fn is_finished(&self) -> bool {
        self.pending.is_empty()
    }

    /// Visits inodes until they and their blocks number about `budget`.
    pub fn advance(
        &mut self,
        tree: &Tree,
        budget: usize,
        mut visit: impl FnMut(InodeId, &Inode) -> Result<()>,
    ) -> Result<()> {
        let mut spent = 0;
        while spent < budget
            && let Some(Pending { inode: id, after }) = self.pending.pop()
        {
            spent += 1;
            let Ok(inode) = tree.get(id) else { continue };
            if after.is_none() {
                visit(id, inode)?;
            }
            let Some(children) = inode.children() else {
                continue;
            };
            let own_place = self.pending.len();
            let (entries, _) = tree.children_after(children, after.as_deref().unwrap_or(""));
            for entry_id in entries {
                let entry = tree.get(entry_id)?;
                spent += 1;
                match entry.file() {
                    Some(file) => {
                        visit(entry_id, entry)?;
                        spent += file.blocks.len();
                    }
                    None => self.add(entry_id),
                }
                if spent >= budget {
                    // Its folders go first, so that few are pending however many it has.
                    self.pending.insert(
                        own_place,
                        Pending {
                            inode: id,
                            after: Some(entry.name.clone()),
                        },
                    );
                    break;
                }
            }
        }
        Ok(())
    }
}
