//! Leases, and closing a file whose writer is gone: freeze the last block's replicas, agree on a length, seal them.

use std::time::Duration;

use sengi_base::{Result, fail};
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{Freeze, Frozen};
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, InodeId, NodeId, Stamp};

use super::access::WRITE;
use super::{Core, User};
use crate::namespace::Edit;

/// How long a writer whose connection was cut has to come back.
const RECONNECT_LIMIT: Duration = Duration::from_secs(3);
/// How long each step waits for DataNodes, and the pause after a recovery that could not finish.
const STEP_LIMIT: Duration = Duration::from_secs(10);

pub struct Lease {
    renewed: Duration,
    /// When the holder's connection was cut, unless it has been heard from since.
    cut: Option<Duration>,
}

pub struct Recovery {
    block: BlockId,
    stamp: Stamp,
    deadline: Duration,
    waiting: Vec<NodeId>,
    step: Step,
}

enum Step {
    Freezing { answers: Vec<(NodeId, Frozen)> },
    Sealing { length: u64, any_sealed: bool },
    Pausing,
}

impl Core {
    pub(super) fn grant_lease(&mut self, holder: &str) {
        self.leases.insert(
            holder.into(),
            Lease {
                renewed: self.now.uptime,
                cut: None,
            },
        );
    }

    /// A name that has no file open costs nothing.
    pub fn renew_lease(&mut self, holder: &str) {
        if self.leases.contains_key(holder) {
            self.grant_lease(holder);
        }
    }

    /// Notes that a writer has opened a call to show its presence. Returns how long that call should last.
    pub fn begin_hold(&mut self, holder: &str) -> Duration {
        *self.holds.entry(holder.into()).or_default() += 1;
        self.renew_lease(holder);
        self.rules.lease_soft_limit.min(self.rules.lease_hard_limit) / 4
    }

    /// The call is cut when the writer's process dies.
    pub fn end_hold(&mut self, holder: &str, was_cut: bool) {
        match self.holds.get_mut(holder) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.holds.remove(holder);
                if let Some(lease) = self.leases.get_mut(holder).filter(|_| was_cut) {
                    lease.cut = Some(self.now.uptime);
                }
            }
        }
    }

    fn has_expired(&self, holder: &str, limit: Duration) -> bool {
        self.leases.get(holder).is_some_and(|lease| {
            let now = self.now.uptime;
            now >= lease.renewed + limit
                || lease.cut.is_some_and(|cut| now >= cut + RECONNECT_LIMIT)
        })
    }

    pub(super) fn tend_leases(&mut self) {
        let (mut known, mut due) = (std::mem::take(&mut self.leases), Vec::new());
        for holder in self
            .namespace
            .open_files()
            .values()
            .filter_map(|open| open.holder.as_ref())
        {
            // A lease that is not known comes from before a restart, which cut its holder's call.
            let is_absent =
                holder.starts_with(sengi_proto::HOLDER_PREFIX) && !self.holds.contains_key(holder);
            let fresh = Lease {
                renewed: self.now.uptime,
                cut: is_absent.then_some(self.now.uptime),
            };
            self.leases
                .entry(holder.clone())
                .or_insert_with(|| known.remove(holder).unwrap_or(fresh));
        }
        for (&file, open) in self.namespace.open_files() {
            if open
                .holder
                .as_ref()
                .is_none_or(|holder| self.has_expired(holder, self.rules.lease_hard_limit))
            {
                due.push(file);
            }
        }
        self.recoveries
            .retain(|file, _| self.namespace.open_files().contains_key(file));
        due.into_iter().for_each(|file| self.recover(file));
    }

    /// Succeeds once the file is closed, and starts to close it if its writer is gone.
    pub(super) fn wait_for_writer(&mut self, file: InodeId, path: &str) -> Result<()> {
        if let Some(holder) = self
            .namespace
            .open_files()
            .get(&file)
            .and_then(|open| open.holder.as_ref())
            && !self.has_expired(holder, self.rules.lease_soft_limit)
        {
            if self
                .leases
                .get(holder)
                .is_some_and(|lease| lease.cut.is_some())
            {
                fail!(
                    Recovering,
                    "{path}: its last writer has vanished, and it will be closed in a moment"
                );
            }
            fail!(Busy, "{path}: another client, {holder}, is writing it");
        }
        self.recover(file);
        if self.namespace.open_files().contains_key(&file) {
            fail!(
                Recovering,
                "{path}: DataNodes are settling the length of its last block"
            );
        }
        Ok(())
    }

    pub fn recover_lease(
        &mut self,
        user: &User,
        request: fs::RecoverLeaseRequest,
    ) -> Result<fs::Closed> {
        let file = self.find(user, &request.path)?;
        self.namespace.tree().file(file)?;
        let open = self.namespace.open_files().get(&file);
        if open.is_some_and(|open| {
            request.holder.is_none() || request.holder.as_deref() == open.holder.as_deref()
        }) {
            self.at_most_once(user, |core| {
                core.check_owner(user, file)
                    .or_else(|_| core.check_access(user, file, WRITE))?;
                core.recover(file);
                Ok(())
            })?;
        }
        Ok(fs::Closed {
            closed: !self.namespace.open_files().contains_key(&file),
        })
    }

    /// Takes an open file from its writer, and moves its recovery on as far as it can go now.
    pub(super) fn recover(&mut self, file: InodeId) {
        let Some(open) = self.namespace.open_files().get(&file).cloned() else {
            return;
        };
        if open.holder.is_some() {
            tracing::info!(path = ?self.namespace.tree().path(file), "closing a file whose writer is gone");
            self.commit(Edit::RevokeLease { file, exact: false });
        }
        let (Some(pipeline), Some(block)) = (open.pipeline, self.namespace.last_block(file)) else {
            return self.close_recovered(file);
        };
        let Some(recovery) = self.recoveries.get_mut(&file) else {
            return self.freeze(file, block, pipeline);
        };
        let is_overdue = self.now.uptime >= recovery.deadline;
        recovery.waiting.retain(|&node| {
            self.nodes
                .get(node)
                .is_some_and(|node| node.session.is_some())
        });
        if !is_overdue && (!recovery.waiting.is_empty() || matches!(recovery.step, Step::Pausing)) {
            return;
        }
        recovery.deadline = self.now.uptime + STEP_LIMIT;
        let stamp = recovery.stamp;
        match std::mem::replace(&mut recovery.step, Step::Pausing) {
            Step::Freezing { answers } => self.seal(file, block, &pipeline, &answers),
            Step::Sealing {
                length,
                any_sealed: true,
            } => {
                self.commit(Edit::SetLastBlock {
                    file,
                    stamp,
                    length,
                    pipeline: None,
                });
                self.close_recovered(file);
                self.review(block.id);
            }
            Step::Sealing { .. } => {}
            Step::Pausing => drop(self.recoveries.remove(&file)),
        }
    }

    fn close_recovered(&mut self, file: InodeId) {
        self.recoveries.remove(&file);
        self.commit(Edit::Close {
            file,
            time_ms: self.now.wall_ms,
        });
    }

    fn freeze(&mut self, file: InodeId, block: Block, pipeline: Vec<NodeId>) {
        let mut waiting = pipeline.clone();
        waiting.extend(
            self.replicas
                .of(block.id)
                .iter()
                .filter(|it| !it.doomed)
                .map(|replica| replica.node),
        );
        waiting.sort_unstable();
        waiting.dedup();
        waiting.retain(|&node| {
            self.nodes
                .get(node)
                .is_some_and(|node| self.is_responsive(node))
        });
        if waiting.is_empty() {
            return self.seal(file, block, &pipeline, &[]);
        }
        let stamp = self.issue_stamp();
        for &node in &waiting {
            self.nodes.order(
                node,
                Order::Freeze(Freeze {
                    block: block.id,
                    recovery: stamp,
                }),
            );
        }
        let (deadline, step) = (
            self.now.uptime + STEP_LIMIT,
            Step::Freezing {
                answers: Vec::new(),
            },
        );
        self.recoveries.insert(
            file,
            Recovery {
                block: block.id,
                stamp,
                deadline,
                waiting,
                step,
            },
        );
    }

    fn seal(
        &mut self,
        file: InodeId,
        block: Block,
        pipeline: &[NodeId],
        answers: &[(NodeId, Frozen)],
    ) {
        let exact = self
            .namespace
            .open_files()
            .get(&file)
            .is_some_and(|open| open.exact);
        let current = || {
            answers
                .iter()
                .filter_map(|(node, frozen)| Some((*node, frozen.replica?, frozen.intact)))
        };
        let current = || current().filter(|(_, replica, _)| replica.block.stamp >= block.stamp);
        let sound = || {
            current()
                .filter(|(_, replica, _)| !replica.damaged && replica.block.length >= block.length)
        };
        // A node that never restarted holds all that was acknowledged, so the shortest of those is enough.
        let shortest_intact = sound()
            .filter(|(_, _, intact)| *intact)
            .map(|(_, it, _)| it.block.length)
            .min();
        let agreed =
            shortest_intact.or_else(|| sound().map(|(_, replica, _)| replica.block.length).max());
        // Nothing here reaches the recorded length. Settle for less only if no absent node can have more.
        let has_answered = |id: &NodeId| answers.iter().any(|(node, _)| node == id);
        let is_gone = |id: &NodeId| {
            self.nodes
                .get(*id)
                .map_or(self.now.uptime >= self.rules.node_timeout, |it| it.dead)
        };
        let nothing_more = pipeline
            .iter()
            .all(|id| has_answered(id) || (block.length == 0 && is_gone(id)));
        let longest = current()
            .map(|(_, replica, _)| replica.block.length)
            .max()
            .unwrap_or(0);
        let Some(length) = agreed
            .filter(|&length| length > 0)
            .or(nothing_more.then_some(longest))
            .or(agreed)
        else {
            return;
        };
        let length = if exact {
            length.min(block.length)
        } else {
            length
        };
        // Giving the block up, or sealing a worse replica, would delete one that is on a disk that no node can show.
        let may_lie_unseen = (agreed.is_none() && answers.iter().any(|(_, frozen)| frozen.unsure))
            || (length == 0
                && self
                    .namespace
                    .open_files()
                    .get(&file)
                    .is_some_and(|open| open.was_complete));
        if block.length > 0 && may_lie_unseen {
            tracing::warn!(path = ?self.namespace.tree().path(file), "stays open until a disk with {} is back", block.id);
            return;
        }
        if length == 0 {
            if block.length > 0 {
                tracing::error!(path = ?self.namespace.tree().path(file), "no DataNode has any of {}", block.id);
            }
            let _ = self.drop_last_block(file);
            return self.close_recovered(file);
        }
        let Some(recovery) = self.recoveries.get_mut(&file) else {
            return;
        };
        // Were a damaged replica the only one to be sealed, it would make the sound ones stale.
        let long_enough = || current().filter(|(_, it, _)| it.block.length >= length);
        let has_sound = long_enough().any(|(_, it, _)| !it.damaged);
        recovery.waiting = long_enough()
            .filter(|(_, it, _)| !(has_sound && it.damaged))
            .map(|(node, _, _)| node)
            .collect();
        recovery.step = Step::Sealing {
            length,
            any_sealed: false,
        };
        for &node in &recovery.waiting {
            self.nodes.order(
                node,
                Order::Seal(Block {
                    id: block.id,
                    stamp: recovery.stamp,
                    length,
                }),
            );
        }
    }

    /// Runs `note` on the recovery that waits for this node under this stamp, and moves the recovery on.
    fn hear_from(
        &mut self,
        node: NodeId,
        block: BlockId,
        stamp: Stamp,
        note: impl FnOnce(&mut Step) -> bool,
    ) {
        let Some(file) = self.namespace.blocks().get(&block).map(|info| info.file) else {
            return;
        };
        let Some(recovery) = self.recoveries.get_mut(&file) else {
            return;
        };
        if (recovery.block, recovery.stamp) == (block, stamp) && note(&mut recovery.step) {
            recovery.waiting.retain(|&waited| waited != node);
            if self.safe_mode().is_none() {
                self.recover(file);
            }
        }
    }

    pub(super) fn note_frozen(&mut self, node: NodeId, frozen: Frozen) {
        self.hear_from(node, frozen.block, frozen.recovery, |step| {
            let Step::Freezing { answers } = step else {
                return false;
            };
            answers.push((node, frozen));
            true
        });
    }

    pub(super) fn note_finalized(&mut self, node: NodeId, block: Block) {
        self.hear_from(node, block.id, block.stamp, |step| {
            let Step::Sealing { length, any_sealed } = step else {
                return false;
            };
            *any_sealed |= *length == block.length;
            true
        });
    }

    /// Lets paused recoveries try again at once, since a node that they need may be back.
    pub(super) fn resume_recoveries(&mut self) {
        self.recoveries
            .retain(|_, recovery| !matches!(recovery.step, Step::Pausing));
    }
}
