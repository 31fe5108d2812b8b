//! Deleting subtrees of any size.
//!
//! A user needs rights on every folder of a subtree to delete it. That is checked in slices, while other callers go
//! on changing the tree. So the core notes the inodes of recent changes, and each slice looks again at those that lie
//! in the subtree. The slice that finds nothing left to look at also deletes, so the check holds at that moment.

use std::collections::VecDeque;

use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::{self, Done};

use super::access::{EXECUTE, READ, WRITE};
use super::{Core, SLICE, User};
use crate::namespace::{Edit, Inode, Walk};

/// A check that falls further behind than this many changes starts again.
const CHANGE_LIMIT: usize = 10_000;
/// How often others' changes may make a check go over a whole folder again, before it gives up.
const SETBACK_LIMIT: u32 = 100;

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
            Edit::Rename { inode, .. } | Edit::SetAttributes { inode, .. } => *inode,
            _ => return,
        };
        if self.inodes.len() == CHANGE_LIMIT {
            self.inodes.pop_front();
        }
        self.inodes.push_back(inode);
        self.count += 1;
    }

    /// Those after the first `seen`, unless some of them have been dropped.
    fn since(&self, seen: u64) -> Option<impl Iterator<Item = InodeId>> {
        let first = self
            .inodes
            .len()
            .checked_sub((self.count - seen) as usize)?;
        Some(self.inodes.range(first..).copied())
    }
}

/// How far the check of a subtree has come.
#[derive(Default)]
pub struct SubtreeCheck {
    top: Option<InodeId>,
    walk: Walk,
    seen_changes: u64,
    setbacks: u32,
}

impl Core {
    /// Applies a rule to a slice of a subtree. Returns whether all of the subtree, as it is now, has passed.
    pub(super) fn check_subtree(
        &self,
        top: InodeId,
        check: &mut SubtreeCheck,
        mut rule: impl FnMut(InodeId, &Inode) -> Result<()>,
    ) -> Result<bool> {
        let tree = self.namespace.tree();
        let mut budget = SLICE;
        match self.recent_changes.since(check.seen_changes) {
            Some(changed) if check.top == Some(top) => {
                for inode in changed {
                    if tree.ancestry(inode).any(|above| above == top) {
                        check.walk.add(inode);
                        // So that the check of a busy subtree still ends.
                        budget += 2;
                        check.setbacks += u32::from(tree.get(inode)?.child_count() > 0);
                    }
                }
            }
            _ => {
                check.setbacks += u32::from(check.top.is_some());
                check.top = Some(top);
                check.walk = Walk::default();
                check.walk.add(top);
            }
        }
        if check.setbacks > SETBACK_LIMIT {
            fail!(
                Busy,
                "{}: it is being changed faster than its permissions can be checked",
                tree.path(top)
            );
        }
        check.seen_changes = self.recent_changes.count;
        check
            .walk
            .advance(tree, budget, |id, inode| match rule(id, inode) {
                // It has left the subtree since the walk came across it.
                Err(_) if tree.ancestry(id).all(|above| above != top) => Ok(()),
                outcome => outcome,
            })?;
        Ok(check.walk.is_finished())
    }

    /// Returns whether the user is by now known to have the right to empty every folder of a subtree.
    fn check_unlink_all(
        &self,
        user: &User,
        top: InodeId,
        check: &mut SubtreeCheck,
    ) -> Result<bool> {
        self.check_unlink(user, top)?;
        if self.is_superuser(user) {
            return Ok(true);
        }
        self.check_subtree(top, check, |id, inode| {
            self.check_unlink(user, id)?;
            if inode.child_count() > 0 {
                self.check_access(user, id, READ | WRITE | EXECUTE)?;
            }
            Ok(())
        })
    }

    pub fn delete(
        &mut self,
        user: &User,
        request: &fs::DeleteRequest,
        check: &mut SubtreeCheck,
    ) -> Result<Option<Done>> {
        if self.earlier_outcome(user).is_some() {
            return Ok(Some(Done {}));
        }
        self.check_writable()?;
        let inode = self.find(user, &request.path)?;
        if !request.recursive && self.namespace.tree().get(inode)?.child_count() > 0 {
            fail!(
                DirectoryNotEmpty,
                "{}: Directory is not empty",
                request.path
            );
        }
        if !self.check_unlink_all(user, inode, check)? {
            return Ok(None);
        }
        self.at_most_once(user, |core| core.remove(inode)).map(Some)
    }

    pub fn move_to_trash(
        &mut self,
        user: &User,
        request: &fs::MoveToTrashRequest,
        check: &mut SubtreeCheck,
    ) -> Result<Option<Done>> {
        if self.earlier_outcome(user).is_none() {
            self.check_writable()?;
            if !self.check_unlink_all(user, self.find(user, &request.rename.from)?, check)? {
                return Ok(None);
            }
        }
        self.rename(user, request.rename.clone()).map(Some)
    }

    /// Deletes a subtree that the caller has checked.
    pub(super) fn remove(&mut self, inode: InodeId) -> Result<()> {
        let time_ms = self.now.wall_ms;
        let top = self.namespace.tree().get(inode)?;
        if top.child_count() == 0 && top.file().is_none_or(|file| file.blocks.len() <= SLICE) {
            self.commit(Edit::Delete { inode, time_ms });
        } else {
            self.commit(Edit::Detach { inode, time_ms });
            self.commit(Edit::Reclaim {
                budget: SLICE as u32,
            });
        }
        Ok(())
    }
}
