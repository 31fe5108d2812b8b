//! A pass over a subtree that can be put down and taken up again, whatever has changed in between.

use compact_str::CompactString;
use sengi_base::Result;
use sengi_proto::InodeId;

use super::namespace::Namespace;
use super::view::View;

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
        namespace: &Namespace,
        budget: usize,
        mut visit: impl FnMut(View) -> Result<()>,
    ) -> Result<()> {
        let mut spent = 0;
        while spent < budget
            && let Some(Pending { inode: id, after }) = self.pending.pop()
        {
            spent += 1;
            let Ok(view) = namespace.view(id) else {
                continue;
            };
            if after.is_none() {
                visit(view)?;
            }
            let own_place = self.pending.len();
            for (name, entry) in view.entries_after(after.as_deref().unwrap_or("")) {
                spent += 1;
                match entry {
                    Some(folder) if folder.is_folder() => self.add(folder.id),
                    Some(file) => {
                        visit(file)?;
                        spent += file.inode.block_count();
                    }
                    None => {}
                }
                if spent >= budget {
                    // Its folders go first, so that few are pending however many it has.
                    self.pending.insert(
                        own_place,
                        Pending {
                            inode: id,
                            after: Some(name.into()),
                        },
                    );
                    break;
                }
            }
        }
        Ok(())
    }
}
