//! Deleting subtrees of any size.
//!
//! A user needs rights on every folder of a subtree to delete it. That is checked in slices, while
//! other callers go on changing the tree. So the leader notes the inodes of recent changes, and
//! each slice looks again at those that lie in the subtree. The slice that finds nothing left to
//! look at also deletes, so the check holds at that moment.

use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::{self, Done};

use super::paths::find;
use super::snapshots::check_deletable;
use crate::leader::{Leader, Transaction};
use crate::permissions::{EXECUTE, READ, User, WRITE};
use crate::slices::SLICE;
use crate::state::{Edit, View, Walk};

/// How often others' changes may make a check go over a whole folder again, before it gives up.
const SETBACK_LIMIT: u32 = 100;

/// How far the check of a subtree has come.
#[derive(Default)]
pub struct SubtreeCheck {
    top: Option<InodeId>,
    walk: Walk,
    seen_changes: u64,
    setbacks: u32,
}

impl SubtreeCheck {
    /// Applies a rule to a slice of a subtree. Returns whether all of it, as it is now, has passed.
    pub(crate) fn advance(
        &mut self,
        leader: &Leader,
        top: InodeId,
        mut rule: impl FnMut(View) -> Result<()>,
    ) -> Result<bool> {
        let tree = leader.state().tree();
        let is_inside = |inode| tree.is_within(inode, top);
        let mut budget = SLICE;
        match leader.recent_changes().since(self.seen_changes) {
            Some(changed) if self.top == Some(top) => {
                for inode in changed.filter(|&inode| is_inside(inode)) {
                    self.walk.add(inode);
                    // So that the check of a busy subtree still ends.
                    budget += 2;
                    if tree.get(inode)?.child_count() > 0 {
                        self.setbacks += 1;
                    }
                }
            }
            _ => {
                if self.top.is_some() {
                    self.setbacks += 1;
                }
                self.top = Some(top);
                self.walk = Walk::default();
                self.walk.add(top);
            }
        }
        if self.setbacks > SETBACK_LIMIT {
            fail!(
                Busy,
                "{}: it is being changed faster than its permissions can be checked",
                tree.path(top)
            );
        }
        self.seen_changes = leader.recent_changes().count();
        self.walk
            .advance(leader.state(), budget, |view| match rule(view) {
                // It has left the subtree since the walk came across it.
                Err(_) if !is_inside(view.id) => Ok(()),
                outcome => outcome,
            })?;
        Ok(self.walk.is_finished())
    }
}

/// Returns whether the user is by now known to have the right to empty every folder of a subtree.
pub(super) fn check_unlink_all(
    leader: &Leader,
    user: &User,
    top: InodeId,
    check: &mut SubtreeCheck,
) -> Result<bool> {
    let access = leader.access(user);
    access.check_unlink(top)?;
    if access.is_exempt() {
        return Ok(true);
    }
    check.advance(leader, top, |view| {
        access.check_unlink(view.id)?;
        if view.child_count() > 0 {
            access.check(view.id, READ | WRITE | EXECUTE)?;
        }
        Ok(())
    })
}

pub fn delete(
    leader: &mut Leader,
    user: &User,
    request: &fs::DeleteRequest,
    check: &mut SubtreeCheck,
) -> Result<Option<Done>> {
    let path = &request.path;
    let is_checked = leader.check_once(user, |leader| {
        let inode = find(leader.access(user), path)?;
        if !request.recursive && leader.state().tree().get(inode)?.child_count() > 0 {
            fail!(DirectoryNotEmpty, "{path}: Directory is not empty");
        }
        check_unlink_all(leader, user, inode, check)
    })?;
    if !is_checked {
        return Ok(None);
    }
    let done = leader.at_most_once(user, |tx| {
        let inode = find(tx.access(user), path)?;
        remove(tx, inode)
    })?;
    Ok(Some(done))
}

/// Deletes a subtree whose permissions the caller has checked. If it fails, it has made no edit.
pub(crate) fn remove(tx: &mut Transaction, inode: InodeId) -> Result<()> {
    check_deletable(tx.state(), inode)?;
    let time_ms = tx.now().wall_ms;
    let top = tx.state().tree().get(inode)?;
    if top.child_count() == 0 && top.block_count() <= SLICE {
        tx.commit(Edit::Delete { inode, time_ms });
    } else {
        tx.commit(Edit::Detach { inode, time_ms });
        tx.commit(Edit::Reclaim {
            budget: SLICE as u32,
        });
    }
    Ok(())
}
