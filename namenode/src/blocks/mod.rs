//! The block manager: which DataNodes there are, what they hold, and keeping each block replicated.
//!
//! It reads the replicated state and makes no edit. All that it knows comes from DataNodes: after
//! registering, each sends a full block report, and from then on only what changes. All that it
//! does is to queue orders for them. An order may be lost, so none is taken as done until a report
//! says so.
//!
//! Replication has two halves. Whatever touches a block has it *reviewed*, which queues it if its
//! replicas are not as they should be. A *pass* then takes the most endangered blocks first:
//!
//! ```text
//! report, edit, death --> review --> queue --> pass --> copy or delete --> report ...
//!                            ^                   |
//!                            +---- postponed <---+  nothing can be done for now
//! ```
//!
//! Four rules keep data safe:
//!
//! - A replica of a block that a file or a snapshot has, even a stale or corrupt one, is invalidated only while
//!   the full number of good ones are on nodes that answer.
//! - Nothing is reviewed while DataNodes report in after a start, and no pass runs in safe mode.
//! - A node counts for that only once it has reported in this term, and so obeys no earlier leader.
//! - A replica of an unknown block is deleted only if this namespace issued its id. Any other is an
//!   orphan, and stays until an operator says otherwise.
//!
//! A block under construction is left to its writer, or to [block recovery](crate::recovery).
//!
//! Left out: storage types, erasure coding, maintenance mode, and any topology deeper than racks.

mod balancer;
mod cluster;
mod copies;
mod nodes;
mod placement;
mod queue;
mod redundancy;
mod replicas;
mod survey;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, Registration};
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION};

use self::balancer::Plan;
pub use self::cluster::{Cluster, Context};
use self::copies::{PendingCopies, PendingCopy, Purpose};
pub use self::nodes::Session;
use self::nodes::{BlockReport, Nodes, Orphans};
pub use self::placement::choose_targets;
use self::queue::ReplicationQueue;
use self::redundancy::{CopyPlan, LaterVersion, Trim};
pub use self::replicas::ReplicaState;
use self::replicas::{Replica, Replicas};
pub use self::survey::Survey;
use crate::safe_mode::SafeMode;
use crate::slices::SLICE;
use crate::state::{BlockChange, SHARDS, State};

/// How many blocks one pass looks at, which bounds the pause for clients.
const PASS_LIMIT: usize = 500;
/// How many blocks may find their nodes busy before a pass gives up.
const BUSY_LIMIT: usize = 32;
const COPY_LIMIT: Duration = Duration::from_secs(30 * 60);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// No more deletions are ordered while a DataNode has this many orders waiting.
const ORDER_LIMIT: usize = 50_000;

#[derive(Clone, Copy, PartialEq)]
pub enum ReportKind {
    Full,
    Incremental,
}

/// What a pass came to for one block.
enum Progress {
    Done,
    Busy,
    Postponed,
}

#[derive(Default)]
pub struct BlockManager {
    nodes: Nodes,
    replicas: Replicas,
    queue: ReplicationQueue,
    copies: PendingCopies,
    backlog: Backlog,
}

/// Work that is done a slice at a time.
#[derive(Default)]
struct Backlog {
    /// Nodes with replicas on record that they may no longer have, and the next one to look at.
    unconfirmed: BTreeMap<NodeId, BlockId>,
    /// While all blocks are being reviewed: the next shard of them.
    next_shard: Option<usize>,
    unreviewed: VecDeque<BlockId>,
    /// How many postponed blocks are to be given another try.
    postponed: usize,
    /// Orphans that their nodes are to delete.
    disowned: Vec<(NodeId, Orphans)>,
}

impl BlockManager {
    pub fn cluster<'a>(&'a self, context: Context<'a>) -> Cluster<'a> {
        Cluster {
            context,
            nodes: &self.nodes,
            replicas: &self.replicas,
        }
    }

    pub fn survey(&self, cluster: Cluster, survey: &mut Survey) -> Option<fs::ClusterReport> {
        survey.advance(
            &cluster,
            &self.queue,
            self.is_reviewed(cluster.context.safe_mode),
        )
    }

    /// The queue knows of all blocks only once each has been reviewed.
    fn is_reviewed(&self, safe_mode: &SafeMode) -> bool {
        !safe_mode.is_starting() && self.backlog.next_shard.is_none()
    }

    /// The blocks with too few replicas or none, in order, once they are all known.
    pub fn low_redundancy_from(
        &self,
        first: BlockId,
        safe_mode: &SafeMode,
    ) -> Option<impl Iterator<Item = BlockId>> {
        self.is_reviewed(safe_mode)
            .then(|| self.queue.low_redundancy_from(first))
    }

    pub fn check_invariants(&self, state: &State) {
        let exists = |block: BlockId| state.blocks().contains_key(&block);
        self.nodes.check_invariants();
        self.replicas.check_invariants(exists);
        self.queue.check_invariants(exists);
        for (block, copy) in self.copies.iter() {
            assert!(exists(block), "{block} is deleted and still being copied");
            let are_connected = self.is_connected(copy.source) && self.is_connected(copy.target);
            assert!(
                are_connected,
                "a copy of {block} has outlived a node's session"
            );
        }
        for node in self.nodes.iter() {
            let id = node.info.id;
            let sending = self.copies.iter().filter(|(_, copy)| copy.source == id);
            let receiving = self.copies.iter().filter(|(_, copy)| copy.target == id);
            assert_eq!(node.sending as usize, sending.count(), "copies from {id}");
            assert_eq!(node.receiving as usize, receiving.count(), "copies to {id}");
            if node.dead && node.report == BlockReport::Complete {
                assert_eq!(
                    self.replicas.count_on(id),
                    0,
                    "replicas on {id}, which is dead"
                );
            }
        }
    }

    // Changes of role, and what a standby needs.

    /// Keeps where replicas are, and nothing that was under way.
    pub fn start_over(&mut self) {
        self.nodes.start_over();
        self.queue = ReplicationQueue::default();
        self.copies = PendingCopies::default();
        let mut unconfirmed = std::mem::take(&mut self.backlog).unconfirmed;
        // The others' replicas are gone through after their next report, or their death.
        unconfirmed.retain(|&node, _| self.nodes.get(node).is_none());
        self.backlog.unconfirmed = unconfirmed;
    }

    pub fn located_count(&self) -> usize {
        self.replicas.block_count()
    }

    /// Whether a replica is on record that is not stale.
    pub fn is_located(&self, block: Block) -> bool {
        self.replicas
            .of(block.id)
            .iter()
            .any(|replica| replica.stamp >= block.stamp)
    }

    /// For deleted blocks whose replicas another NameNode sees to.
    pub fn forget_blocks(&mut self, blocks: &[BlockId]) {
        for &block in blocks {
            for replica in self.replicas.of(block).to_vec() {
                self.replicas.remove(block, replica.node);
            }
        }
    }

    // Orders.

    pub fn order(&mut self, node: NodeId, order: Order) {
        self.nodes.order(node, order);
    }

    pub fn take_ordered_nodes(&mut self) -> Vec<NodeId> {
        self.nodes.take_ordered()
    }

    pub fn take_orders(&mut self, session: Session, limit: usize) -> Result<Vec<datanode::Order>> {
        let orders = &mut self.nodes.in_session(session)?.orders;
        Ok(orders.drain(..limit.min(orders.len())).collect())
    }

    pub fn has_room_for_orders(&self) -> bool {
        self.nodes
            .iter()
            .all(|node| node.orders.len() < ORDER_LIMIT)
    }

    /// Has a node check a replica that a reader has complained of.
    pub fn verify(&mut self, block: BlockId, node: NodeId) {
        if let Some(replica) = self.replicas.on(block, node)
            && !replica.is_corrupt
        {
            self.nodes.order_verification(node, block);
        }
    }

    // Nodes that come and go.

    pub fn is_connected(&self, node: NodeId) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|node| node.session.is_some())
    }

    /// Checks that a node may register. If not, the reason is kept for operators and writers.
    pub fn admit(&mut self, context: Context, registration: &Registration) -> Result<()> {
        check_name("node", &registration.node.name)?;
        check_name("rack", &registration.node.rack)?;
        if let Some(reason) = reason_to_refuse(&self.cluster(context), registration) {
            let name = &registration.node.name;
            self.nodes
                .note_refusal(name.clone(), reason.clone(), context.now);
            fail!(InvalidInput, "the NameNode refuses {name}: {reason}");
        }
        Ok(())
    }

    /// The same node with emptied disks has a new id.
    pub fn nodes_replaced_by(&self, new: &fs::Node) -> Vec<NodeId> {
        self.nodes
            .iter()
            .map(|node| &node.info)
            .filter(|old| old.name == new.name && old.address == new.address && old.id != new.id)
            .map(|old| old.id)
            .collect()
    }

    pub fn remove_node(&mut self, context: Context, node: NodeId) {
        self.declare_dead(context, node);
        self.nodes.remove(node);
    }

    pub fn remove_absent_nodes(&mut self, context: Context, name: &str) {
        let absent = self
            .nodes
            .iter()
            .filter(|node| node.info.name == name && node.session.is_none());
        let ids: Vec<NodeId> = absent.map(|node| node.info.id).collect();
        for id in ids {
            self.remove_node(context, id);
        }
    }

    pub fn connect(&mut self, context: Context, info: fs::Node) -> Session {
        tracing::info!(
            node = info.name,
            address = info.address,
            "a DataNode registered"
        );
        self.cancel_copies(context, |copy| copy.involves(info.id));
        let spanned_racks = self.nodes.spans_racks();
        self.backlog.unconfirmed.remove(&info.id);
        let session = self.nodes.connect(info, context.now);
        if self.nodes.spans_racks() && !spanned_racks {
            self.review_all(context);
        }
        session
    }

    /// The node's replicas go on counting until it has been silent for the timeout, since it may
    /// only be restarting.
    pub fn disconnect(&mut self, context: Context, session: Session) {
        if let Ok(node) = self.nodes.in_session(session) {
            node.session = None;
            self.cancel_copies(context, |copy| copy.involves(session.node));
        }
    }

    pub fn expire_nodes(&mut self, context: Context) {
        self.nodes.forget_old_refusals(context.now);
        let mut silent = Vec::new();
        for node in self.nodes.iter() {
            if !node.dead && context.now >= node.last_heard + context.config.node_timeout {
                tracing::warn!(
                    node = node.info.name,
                    "a DataNode is dead: it was silent for sengi.node.timeout"
                );
                silent.push(node.info.id);
            }
        }
        for node in silent {
            self.declare_dead(context, node);
        }
    }

    fn declare_dead(&mut self, context: Context, node: NodeId) {
        self.nodes.mark_dead(node);
        self.cancel_copies(context, |copy| copy.involves(node));
        self.backlog.unconfirmed.insert(node, BlockId(0));
    }

    // Block reports.

    /// Returns what kind of report the heartbeat's changes belong to.
    pub fn note_heartbeat(
        &mut self,
        session: Session,
        space: fs::Space,
        now: Duration,
    ) -> Result<ReportKind> {
        let node = self.nodes.in_session(session)?;
        node.space = space;
        node.last_heard = now;
        Ok(match node.report {
            BlockReport::Arriving => ReportKind::Full,
            BlockReport::Reconciling | BlockReport::Complete => ReportKind::Incremental,
        })
    }

    pub fn end_full_report(&mut self, session: Session) -> Result<()> {
        self.nodes.in_session(session)?.report = BlockReport::Reconciling;
        self.backlog.unconfirmed.insert(session.node, BlockId(0));
        Ok(())
    }

    /// A node has a replica of a block that no file has.
    pub fn note_unknown_block(
        &mut self,
        context: Context,
        replica: datanode::Replica,
        node: NodeId,
    ) {
        let block = replica.block.id;
        if context.state.has_issued(block) && !context.safe_mode.has_lost_edits() {
            self.nodes.order(node, Order::Delete(block));
        } else if let Some(holder) = self.nodes.get_mut(node) {
            holder.orphans.insert(block, replica);
        }
    }

    pub fn record_reported(&mut self, node: NodeId, reported: datanode::Replica, kind: ReportKind) {
        let block = reported.block;
        // Orders of earlier registrations are void. One of this registration will still be obeyed.
        let registration = self.nodes.get(node).map(|node| node.registration);
        let awaits_deletion = self.replicas.on(block.id, node).is_some_and(|known| {
            known.is_invalidated() && Some(known.registration) == registration
        });
        if kind == ReportKind::Full && !awaits_deletion {
            self.replicas.remove(block.id, node);
        }
        let state = match self.replicas.on(block.id, node) {
            Some(known) if known.is_invalidated() => ReplicaState::Invalidated,
            _ if reported.finalized => ReplicaState::Finalized,
            _ => ReplicaState::BeingWritten,
        };
        let mut replica = Replica::new(node, block, state);
        replica.is_corrupt = reported.damaged;
        self.record_newer(block.id, replica);
    }

    /// Records a pipeline's replicas on the writer's word, ahead of their nodes' reports.
    pub fn expect_replicas(&mut self, block: Block, pipeline: &[NodeId], state: ReplicaState) {
        for &node in pipeline {
            let known = self.replicas.on(block.id, node);
            let is_there = match known {
                Some(known) => !known.is_invalidated(),
                // One that is no longer on record when the block ends has been lost, or its node is
                // yet to report it.
                None => state == ReplicaState::BeingWritten,
            };
            if is_there && self.nodes.get(node).is_some_and(|node| !node.dead) {
                let mut replica = Replica::new(node, block, state);
                replica.is_corrupt = known.is_some_and(|known| known.is_corrupt);
                self.record_newer(block.id, replica);
            }
        }
    }

    /// Records a replica, unless a later state of it is on record.
    fn record_newer(&mut self, block: BlockId, replica: Replica) {
        let mut newest = replica;
        if let Some(known) = self.replicas.on(block, replica.node)
            && known.age() > replica.age()
        {
            newest = known;
            newest.is_corrupt |= replica.is_corrupt;
        }
        let node = self
            .nodes
            .get(replica.node)
            .expect("a replica is recorded for a registered node");
        newest.registration = node.registration;
        self.replicas.insert(block, newest);
    }

    pub fn forget_replica(&mut self, context: Context, block: BlockId, node: NodeId) {
        self.replicas.remove(block, node);
        if let Some(holder) = self.nodes.get_mut(node) {
            holder.orphans.remove(&block);
        }
        self.review(context, block);
    }

    /// Forgets a slice of the replicas of dead nodes, and of those that a live node has left out of
    /// its full report. Returns whether that has completed the report of a live node.
    pub fn reconcile_some(&mut self, context: Context) -> bool {
        let mut budget = SLICE;
        let mut has_node_joined = false;
        while let Some((id, next)) = self.backlog.unconfirmed.pop_first() {
            let live_node = self.nodes.get(id).filter(|node| !node.dead);
            let registration = live_node.map(|node| node.registration);
            let blocks: Vec<BlockId> = self.replicas.held_from(id, next).take(budget + 1).collect();
            for &block in blocks.iter().take(budget) {
                let confirmed_in = self
                    .replicas
                    .on(block, id)
                    .map(|replica| replica.registration);
                if confirmed_in != registration {
                    self.forget_replica(context, block, id);
                }
            }
            if let Some(&next) = blocks.get(budget) {
                self.backlog.unconfirmed.insert(id, next);
                break;
            }
            budget -= blocks.len();
            if let Some(node) = self.nodes.get_mut(id) {
                node.report = BlockReport::Complete;
            }
            if registration.is_some() {
                has_node_joined = true;
                self.backlog.postponed = self.queue.postponed_count();
            }
        }
        has_node_joined
    }

    // Orphans.

    pub fn disown_orphans(&mut self) {
        self.backlog.disowned.extend(self.nodes.take_orphans());
    }

    /// Returns its replicas.
    pub fn take_orphan(&mut self, block: BlockId) -> Vec<(NodeId, datanode::Replica)> {
        self.nodes.take_orphan(block)
    }

    pub fn has_disowned_orphans(&self) -> bool {
        !self.backlog.disowned.is_empty()
    }

    pub fn invalidate_some_orphans(&mut self) {
        for _ in 0..SLICE {
            let Some((node, blocks)) = self.backlog.disowned.last_mut() else {
                return;
            };
            if let Some((block, _)) = blocks.pop_first() {
                self.nodes.order(*node, Order::Delete(block));
            } else {
                self.backlog.disowned.pop();
            }
        }
    }

    // Reviews.

    /// Takes in what an edit has done.
    pub fn follow(&mut self, context: Context, change: &BlockChange) {
        match change {
            BlockChange::None => {}
            BlockChange::Released(released) => {
                for &block in &released.deleted {
                    self.delete_replicas(context, block);
                }
                self.backlog.unreviewed.extend(&released.kept);
            }
            BlockChange::Completed(block) => self.review(context, *block),
            // One request may move the blocks of many files, so none of this is done in its step.
            BlockChange::Moved(blocks) => self.backlog.unreviewed.extend(blocks),
            BlockChange::Replication(blocks) => {
                self.backlog.unreviewed.extend(blocks);
                self.review_some(context);
            }
            BlockChange::Decommissioning => self.review_all(context),
            BlockChange::NodeRemoved(name) => self.remove_absent_nodes(context, name),
        }
    }

    fn delete_replicas(&mut self, context: Context, block: BlockId) {
        for replica in self.replicas.of(block).to_vec() {
            self.replicas.remove(block, replica.node);
            self.nodes.order(replica.node, Order::Delete(block));
        }
        self.end_copies(block, |_| true);
        self.review(context, block);
    }

    /// Queues a block if something about its replicas is not as it should be.
    pub fn review(&mut self, context: Context, block: BlockId) {
        let need = redundancy::assess(&self.cluster(context), block);
        self.queue.update(block, need);
    }

    pub fn review_all(&mut self, context: Context) {
        if !context.safe_mode.is_starting() {
            self.backlog.next_shard = Some(0);
            self.review_some(context);
        }
    }

    pub fn has_backlog(&self) -> bool {
        let backlog = &self.backlog;
        !backlog.unconfirmed.is_empty()
            || backlog.next_shard.is_some()
            || !backlog.unreviewed.is_empty()
            || backlog.postponed > 0
    }

    pub fn review_backlog(&mut self, context: Context) {
        self.review_some(context);
        let count = self.backlog.postponed.min(SLICE);
        self.backlog.postponed -= count;
        self.review_postponed(context, count);
    }

    fn review_some(&mut self, context: Context) {
        let count = self.backlog.unreviewed.len().min(SLICE);
        let mut blocks: Vec<BlockId> = self.backlog.unreviewed.drain(..count).collect();
        if let Some(mut next_shard) = self.backlog.next_shard.take() {
            blocks.extend(context.state.blocks().next_ids(&mut next_shard, SLICE));
            if next_shard < SHARDS {
                self.backlog.next_shard = Some(next_shard);
            }
        }
        for block in blocks {
            self.review(context, block);
        }
    }

    fn review_postponed(&mut self, context: Context, limit: usize) {
        for block in self.queue.next_postponed(limit) {
            self.review(context, block);
        }
    }

    // Passes.

    /// Gives up on copies that are overdue, and gives some postponed blocks another try.
    pub fn retry_replication(&mut self, context: Context) {
        self.cancel_copies(context, |copy| context.now >= copy.deadline);
        self.review_postponed(context, PASS_LIMIT / 2);
    }

    /// Runs a pass. Returns the later versions of missing blocks, which take an edit to adopt.
    pub fn replicate(&mut self, context: Context) -> Vec<LaterVersion> {
        let mut later_versions = Vec::new();
        if self.queue.is_empty() || context.safe_mode.is_on() {
            return later_versions;
        }
        let mut busy = 0;
        for id in self.queue.most_urgent(PASS_LIMIT) {
            let progress = match context.state.complete_block(id) {
                Some(block) if self.cluster(context).is_missing(block) => {
                    later_versions.extend(redundancy::later_version(&self.cluster(context), block));
                    Progress::Done
                }
                Some(block) => self.replicate_block(context, block),
                None => Progress::Done,
            };
            match progress {
                Progress::Done => self.queue.dequeue(id),
                Progress::Postponed => self.queue.postpone(id),
                Progress::Busy => busy += 1,
            }
            if busy == BUSY_LIMIT {
                break;
            }
        }
        later_versions
    }

    fn replicate_block(&mut self, context: Context, block: Block) -> Progress {
        let trimmed = self.trim(context, block);
        let under_way = self.copies.of(block.id).len();
        for _ in under_way..redundancy::shortfall(&self.cluster(context), block) {
            match redundancy::plan_copy(&self.cluster(context), block, self.copies.of(block.id)) {
                CopyPlan::Start { source, target } => {
                    self.start_copy(context, block, source, target, Purpose::Replicate)
                }
                CopyPlan::Busy => return Progress::Busy,
                CopyPlan::Impossible => return Progress::Postponed,
            }
        }
        trimmed
    }

    fn trim(&mut self, context: Context, block: Block) -> Progress {
        let unwanted = match redundancy::plan_trim(&self.cluster(context), block) {
            Trim::Nothing => return Progress::Done,
            Trim::Unsafe => return Progress::Postponed,
            Trim::Invalidate(nodes) => nodes,
        };
        for node in unwanted {
            self.invalidate(block.id, node);
        }
        let live = self.cluster(context).live_holders(block).len();
        if live > context.state.replication(block.id) {
            Progress::Postponed
        } else {
            Progress::Done
        }
    }

    fn invalidate(&mut self, block: BlockId, node: NodeId) {
        // The order could arrive after the copy, and delete that.
        if self.copies.of(block).iter().any(|copy| copy.target == node) {
            return;
        }
        if let Some(mut replica) = self.replicas.on(block, node) {
            if let Some(holder) = self.nodes.get(node) {
                replica.registration = holder.registration;
            }
            replica.state = ReplicaState::Invalidated;
            self.replicas.insert(block, replica);
            self.nodes.order(node, Order::Delete(block));
        }
    }

    /// Starts all the balancer's moves that can start now.
    pub fn balance(&mut self, context: Context, threshold: f64) -> fs::BalanceReply {
        let mut reply = fs::BalanceReply::default();
        reply.balanced = loop {
            match balancer::plan(&self.cluster(context), &self.copies, threshold) {
                Plan::Move {
                    block,
                    source,
                    target,
                } => {
                    self.start_copy(context, block, source, target, Purpose::Move);
                    reply.started += 1;
                    reply.started_bytes += block.length;
                }
                Plan::Balanced => break true,
                Plan::Blocked => break false,
            }
        };
        reply.under_way = self.copies.blocks().len() as u64;
        reply
    }

    // Copies.

    fn start_copy(
        &mut self,
        context: Context,
        block: Block,
        source: NodeId,
        target: NodeId,
        purpose: Purpose,
    ) {
        self.nodes.order_copy(block, source, target);
        let deadline = context.now + COPY_LIMIT;
        self.copies.add(
            block.id,
            PendingCopy {
                source,
                target,
                purpose,
                deadline,
            },
        );
    }

    fn end_copies(
        &mut self,
        block: BlockId,
        has_ended: impl Fn(&PendingCopy) -> bool,
    ) -> Vec<PendingCopy> {
        let ended = self.copies.take(block, has_ended);
        for copy in &ended {
            self.nodes.note_copy_ended(copy.source, copy.target);
        }
        ended
    }

    fn cancel_copies(&mut self, context: Context, is_off: impl Fn(&PendingCopy) -> bool) {
        let blocks: Vec<BlockId> = self.copies.blocks().collect();
        for block in blocks {
            let cancelled = self.end_copies(block, &is_off);
            if !cancelled.is_empty() {
                self.review(context, block);
            }
        }
    }

    pub fn note_failed_copy(&mut self, context: Context, block: BlockId, target: NodeId) {
        self.end_copies(block, |copy| copy.target == target);
        if let Some(node) = self.nodes.get_mut(target) {
            node.rests_until = context.now + REST_AFTER_FAILURE;
        }
        self.review(context, block);
    }

    /// A node has finalized a replica. If that ends a move, the source's replica goes.
    pub fn note_finished_copy(&mut self, context: Context, id: BlockId, target: NodeId) {
        for copy in self.end_copies(id, |copy| copy.target == target) {
            if copy.purpose != Purpose::Move || context.safe_mode.is_on() {
                continue;
            }
            let Some(block) = context.state.complete_block(id) else {
                continue;
            };
            let cluster = self.cluster(context);
            let mut others = cluster.live_holders(block);
            others.retain(|node| node.info.id != copy.source && cluster.is_responsive(node));
            if others.len() >= context.state.replication(id) {
                self.invalidate(id, copy.source);
            }
        }
    }
}

fn reason_to_refuse(cluster: &Cluster, registration: &Registration) -> Option<String> {
    let Registration {
        node: info,
        protocol,
        cluster_id,
        ..
    } = registration;
    if *protocol != PROTOCOL_VERSION {
        return Some(format!(
            "it speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi"
        ));
    }
    if let Some(id) = cluster_id
        && *id != cluster.context.state.header().cluster_id
    {
        return Some(format!(
            "it holds another cluster's blocks: those of {id} in {}, while the NameNode's folder {} is of {}; bring back \
             that cluster's NameNode folder or a backup of it, or empty the DataNode's folders and make the file `new-disk` in each",
            registration.folders(),
            cluster.context.config.folder,
            cluster.context.state.header().cluster_id
        ));
    }
    if let Some(twin) = cluster.nodes.get(info.id)
        && cluster.is_responsive(twin)
        && (twin.info.address != info.address || twin.info.name != info.name)
    {
        return Some(format!(
            "its folder is a copy of the one that {} is serving",
            twin.info.name
        ));
    }
    None
}
