//! Bringing each block to its number of replicas, over two racks: copying, trimming, and clearing out bad ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sengi_proto::datanode::order::Order;
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, NodeId, datanode};

use super::Core;
use super::nodes::DataNode;
use super::replicas::Replica;
use crate::namespace::Edit;

/// How many blocks one pass looks at, which bounds the pause for clients.
const PASS_LIMIT: usize = 500;
/// How many blocks may find their nodes busy before a pass gives up.
const BUSY_LIMIT: usize = 32;
const COPY_LIMIT: Duration = Duration::from_secs(30 * 60);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The urgency of a block that has enough replicas and only needs tidying.
const TIDYING: u16 = u16::MAX;

pub struct Copy {
    pub source: NodeId,
    pub target: NodeId,
    /// The source's replica is to go once the copy is made.
    pub is_move: bool,
    deadline: Duration,
}

impl Copy {
    pub fn involves(&self, node: NodeId) -> bool {
        self.source == node || self.target == node
    }
}

#[derive(Default)]
pub struct Repair {
    /// Blocks to look at, by how many good replicas they have.
    queue: BTreeSet<(u16, BlockId)>,
    urgency: BTreeMap<BlockId, u16>,
    /// Blocks for which nothing could be done. They return to the queue in turns.
    stuck: BTreeSet<BlockId>,
    next_stuck: BlockId,
    pub copies: BTreeMap<BlockId, Vec<Copy>>,
    /// Blocks that lacked a replica when they were last reviewed, so that a report need not look at the others.
    pub short: BTreeSet<BlockId>,
}

impl Repair {
    pub fn stuck_count(&self) -> usize {
        self.stuck.len()
    }
}

enum Progress {
    Done,
    Busy,
    Stuck,
}

fn on_one_rack(nodes: &[&DataNode]) -> bool {
    nodes
        .iter()
        .all(|node| node.info.rack == nodes[0].info.rack)
}

impl Core {
    pub(super) fn wanted_replicas(&self, block: BlockId) -> usize {
        let file = self
            .namespace
            .blocks()
            .get(&block)
            .and_then(|info| self.namespace.tree().file(info.file).ok());
        file.map_or(0, |file| file.replication.into())
    }

    /// The block, if it exists and is complete.
    pub fn settled(&self, id: BlockId) -> Option<Block> {
        self.namespace
            .block(id)
            .filter(|_| self.namespace.pipeline(id).is_none())
    }

    /// The nodes whose replicas count towards the wanted number.
    pub(super) fn keepers(&self, block: Block) -> Vec<&DataNode> {
        let holders = self
            .replicas
            .good(block)
            .filter_map(|replica| self.nodes.get(replica.node));
        holders.filter(|node| !self.is_draining(node)).collect()
    }

    fn shortfall(&self, block: Block) -> usize {
        let (keepers, wanted) = (self.keepers(block), self.wanted_replicas(block.id));
        let needs_a_rack = wanted > 1 && on_one_rack(&keepers) && self.nodes.spans_racks();
        wanted
            .saturating_sub(keepers.len())
            .max(needs_a_rack.into())
    }

    /// Queues a block if something about its replicas is not as it should be.
    pub(super) fn review(&mut self, id: BlockId) {
        if let Some(urgency) = self.repair.urgency.remove(&id) {
            self.repair.queue.remove(&(urgency, id));
        }
        self.repair.stuck.remove(&id);
        self.repair.short.remove(&id);
        let Some(block) = self.settled(id).filter(|_| self.startup.is_none()) else {
            return;
        };
        let has_bad = self
            .replicas
            .of(id)
            .iter()
            .any(|replica| !replica.doomed && !replica.is_good(block));
        let urgency = if self.shortfall(block) > 0 {
            self.repair.short.insert(id);
            self.replicas.good(block).count() as u16
        } else if has_bad || self.keepers(block).len() > self.wanted_replicas(id) {
            TIDYING
        } else {
            return;
        };
        self.repair.queue.insert((urgency, id));
        self.repair.urgency.insert(id, urgency);
    }

    pub(super) fn requeue_stuck(&mut self, limit: usize) {
        let (stuck, next) = (&self.repair.stuck, self.repair.next_stuck);
        let turn: Vec<BlockId> = stuck
            .range(next..)
            .chain(stuck.range(..next))
            .take(limit)
            .copied()
            .collect();
        self.repair.next_stuck = turn.last().map_or(next, |last| BlockId(last.0 + 1));
        turn.into_iter().for_each(|id| self.review(id));
    }

    pub(super) fn retry_repairs(&mut self) {
        let now = self.now.uptime;
        self.cancel_copies(|_, copy| now >= copy.deadline);
        self.requeue_stuck(PASS_LIMIT / 2);
    }

    /// Starts what work it can, the most endangered blocks first.
    pub(super) fn repair(&mut self) {
        if self.repair.queue.is_empty() || self.safe_mode().is_some() {
            return;
        }
        let mut busy = 0;
        for (urgency, id) in self
            .repair
            .queue
            .iter()
            .take(PASS_LIMIT)
            .copied()
            .collect::<Vec<_>>()
        {
            let progress = self
                .settled(id)
                .map_or(Progress::Done, |block| self.mend(block));
            if matches!(progress, Progress::Busy) {
                busy += 1;
                if busy == BUSY_LIMIT {
                    break;
                }
                continue;
            }
            self.repair.queue.remove(&(urgency, id));
            self.repair.urgency.remove(&id);
            if matches!(progress, Progress::Stuck) {
                self.repair.stuck.insert(id);
            }
        }
    }

    fn mend(&mut self, block: Block) -> Progress {
        if self.replicas.good(block).next().is_none() {
            return self.adopt_later_version(block);
        }
        let tidied = self.tidy(block);
        let under_way = self.repair.copies.get(&block.id).map_or(0, Vec::len);
        for _ in under_way..self.shortfall(block) {
            match self.copy_once(block) {
                Progress::Done => {}
                other => return other,
            }
        }
        tidied
    }

    /// After a restore, a file's last block may exist only as it was changed later. That is better than nothing.
    fn adopt_later_version(&mut self, block: Block) -> Progress {
        let sound = self
            .replicas
            .of(block.id)
            .iter()
            .filter(|it| it.finalized && !it.damaged && !it.doomed);
        let later = sound
            .filter(|replica| replica.stamp > block.stamp)
            .max_by_key(|replica| replica.stamp)
            .copied();
        let file = self
            .namespace
            .blocks()
            .get(&block.id)
            .map(|info| info.file)
            .unwrap_or_default();
        let Some(Replica { stamp, length, .. }) = later else {
            return Progress::Done;
        };
        if self.namespace.last_block(file) != Some(block)
            || self.namespace.open_files().contains_key(&file)
        {
            return Progress::Done;
        }
        tracing::warn!(path = ?self.namespace.tree().path(file), "taking the version from after the backup");
        self.commit(Edit::Reopen { file, holder: None });
        self.commit(Edit::SetLastBlock {
            file,
            stamp,
            length,
            pipeline: None,
        });
        self.commit(Edit::Close {
            file,
            time_ms: self.now.wall_ms,
        });
        Progress::Stuck
    }

    /// Deletes bad and surplus replicas, but only while enough good ones are on nodes that answer.
    fn tidy(&mut self, block: Block) -> Progress {
        let wanted = self.wanted_replicas(block.id);
        let mut certain = self.keepers(block);
        let has_no_surplus = certain.len() <= wanted;
        certain.retain(|node| self.is_responsive(node));
        let bad = self
            .replicas
            .of(block.id)
            .iter()
            .filter(|replica| !replica.doomed && !replica.is_good(block));
        let mut victims: Vec<NodeId> = bad.map(|replica| replica.node).collect();
        if certain.len() < wanted {
            return if victims.is_empty() && has_no_surplus {
                Progress::Done
            } else {
                Progress::Stuck
            };
        }
        while certain.len() > wanted {
            let others = |index: usize| [&certain[..index], &certain[index + 1..]].concat();
            let fullness = |node: &DataNode| {
                self.replicas.bytes_on(node.info.id) as f64 / node.space.capacity as f64
            };
            let rank = |index: usize| {
                (
                    wanted == 1 || !on_one_rack(&others(index)),
                    fullness(certain[index]).to_bits(),
                )
            };
            let index = (0..certain.len())
                .max_by_key(|&index| rank(index))
                .unwrap_or(0);
            victims.push(certain.swap_remove(index).info.id);
        }
        victims
            .into_iter()
            .for_each(|node| self.doom(block.id, node));
        if self.keepers(block).len() > wanted {
            Progress::Stuck
        } else {
            Progress::Done
        }
    }

    fn doom(&mut self, block: BlockId, node: NodeId) {
        let is_receiving = self
            .repair
            .copies
            .get(&block)
            .is_some_and(|all| all.iter().any(|it| it.target == node));
        if let Some(replica) = self.replicas.on(block, node).filter(|_| !is_receiving) {
            self.replicas.insert(
                block,
                Replica {
                    doomed: true,
                    ..replica
                },
            );
            self.nodes.order(node, Order::Delete(block));
        }
    }

    /// A node with a stale or damaged replica is a fine target: the copy replaces it only when complete.
    fn copy_once(&mut self, block: Block) -> Progress {
        let (streams, now) = (self.rules.repair_streams, self.now.uptime);
        let mut holders: Vec<NodeId> = self
            .keepers(block)
            .iter()
            .map(|node| node.info.id)
            .collect();
        holders.extend(
            self.repair
                .copies
                .get(&block.id)
                .into_iter()
                .flatten()
                .map(|copy| copy.target),
        );
        let held_rack = holders
            .first()
            .and_then(|&id| self.nodes.get(id))
            .map(|node| &node.info.rack);
        let banned_rack = held_rack.filter(|_| holders.len() >= self.wanted_replicas(block.id));
        let suitable = self.nodes.iter().filter(|node| {
            !holders.contains(&node.info.id)
                && Some(&node.info.rack) != banned_rack
                && node.space.free >= block.length
                && self.obstacle(node, block.length).is_none()
                && self
                    .replicas
                    .on(block.id, node.info.id)
                    .is_none_or(|replica| !replica.doomed)
        });
        let sources = self
            .replicas
            .good(block)
            .filter_map(|replica| self.nodes.get(replica.node));
        let mut sources: Vec<&DataNode> = sources.filter(|node| self.is_responsive(node)).collect();
        if sources.is_empty() || suitable.clone().next().is_none() {
            return Progress::Stuck;
        }
        let ready = suitable.filter(|node| node.receiving < streams && now >= node.rests_until);
        let ready: BTreeSet<NodeId> = ready.map(|node| node.info.id).collect();
        self.random.shuffle(&mut sources);
        let source = sources
            .iter()
            .filter(|node| node.sending < streams)
            .min_by_key(|node| node.sending);
        let Some(source) = source
            .map(|node| node.info.id)
            .filter(|_| !ready.is_empty())
        else {
            return Progress::Busy;
        };
        let objection = |node| (!ready.contains(&node)).then(String::new);
        let targets = self
            .place(1, block.length, None, &holders, objection)
            .unwrap_or_default();
        targets
            .into_iter()
            .for_each(|target| self.start_copy(block, source, target, false));
        Progress::Done
    }

    pub(super) fn start_copy(
        &mut self,
        block: Block,
        source: NodeId,
        target: NodeId,
        is_move: bool,
    ) {
        let Some(receiver) = self.nodes.get_mut(target) else {
            return;
        };
        receiver.receiving += 1;
        let order = Order::Copy(datanode::Copy {
            block,
            target: receiver.info.clone(),
        });
        self.nodes.order(source, order);
        if let Some(sender) = self.nodes.get_mut(source) {
            sender.sending += 1;
        }
        let deadline = self.now.uptime + COPY_LIMIT;
        self.repair.copies.entry(block.id).or_default().push(Copy {
            source,
            target,
            is_move,
            deadline,
        });
    }

    fn end_copies(&mut self, block: BlockId, has_ended: impl Fn(&Copy) -> bool) -> Vec<Copy> {
        let Some(copies) = self.repair.copies.remove(&block) else {
            return Vec::new();
        };
        let (ended, going): (Vec<Copy>, Vec<Copy>) = copies.into_iter().partition(has_ended);
        if !going.is_empty() {
            self.repair.copies.insert(block, going);
        }
        for copy in &ended {
            self.nodes
                .get_mut(copy.source)
                .into_iter()
                .for_each(|node| node.sending -= 1);
            self.nodes
                .get_mut(copy.target)
                .into_iter()
                .for_each(|node| node.receiving -= 1);
        }
        ended
    }

    pub(super) fn abandon_copies(&mut self, block: BlockId) {
        self.end_copies(block, |_| true);
    }

    pub(super) fn cancel_copies(&mut self, is_off: impl Fn(BlockId, &Copy) -> bool) {
        for block in self.repair.copies.keys().copied().collect::<Vec<_>>() {
            if !self
                .end_copies(block, |copy| is_off(block, copy))
                .is_empty()
            {
                self.review(block);
            }
        }
    }

    pub(super) fn note_failed_copy(&mut self, block: BlockId, target: NodeId) {
        self.end_copies(block, |copy| copy.target == target);
        if let Some(node) = self.nodes.get_mut(target) {
            node.rests_until = self.now.uptime + REST_AFTER_FAILURE;
        }
        self.review(block);
    }

    pub(super) fn note_finished_copy(&mut self, id: BlockId, target: NodeId) {
        for copy in self.end_copies(id, |copy| copy.target == target) {
            let Some(block) = self
                .settled(id)
                .filter(|_| copy.is_move && self.safe_mode().is_none())
            else {
                continue;
            };
            let others = self
                .keepers(block)
                .into_iter()
                .filter(|it| it.info.id != copy.source && self.is_responsive(it));
            if others.count() >= self.wanted_replicas(id) {
                self.doom(id, copy.source);
            }
        }
    }
}
