//! The inodes of the latest edits, for checks that take several steps and must not miss a change.

use std::collections::VecDeque;

use sengi_proto::InodeId;

use crate::state::Edit;

/// A check that falls further behind than this many changes starts again.
const CHANGE_LIMIT: usize = 10_000;

/// The inodes that were last made, moved or given other rights.
#[derive(Default)]
pub struct RecentChanges {
    inodes: VecDeque<InodeId>,
    count: u64,
}

impl RecentChanges {
    pub fn note(&mut self, edit: &Edit) {
        let inode = match edit {
            Edit::MakeDirectory(inode) | Edit::CreateFile { inode, .. } => inode.id,
            Edit::Rename { inode, .. }
            | Edit::SetAttributes { inode, .. }
            | Edit::SetAcl { inode, .. } => *inode,
            _ => return,
        };
        if self.inodes.len() == CHANGE_LIMIT {
            self.inodes.pop_front();
        }
        self.inodes.push_back(inode);
        self.count += 1;
    }

    /// How many changes there have been in all.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Those after the first `seen`, unless some of them have been dropped.
    pub fn since(&self, seen: u64) -> Option<impl Iterator<Item = InodeId>> {
        let first = self
            .inodes
            .len()
            .checked_sub((self.count - seen) as usize)?;
        Some(self.inodes.range(first..).copied())
    }
}
