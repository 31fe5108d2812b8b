//! The leader: it owns the replicated state and the parts that only a serving NameNode has, and
//! passes events between them.
//!
//! It has no socket, disk or clock. It is handed requests and the time, and leaves edits and orders
//! for its caller, who must have the edits committed before anything else goes out.
//!
//! Four things move it: a client's request, through a [`Transaction`]; a DataNode's heartbeat; a
//! tick; and a turn at the backlog. Every edit passes through `apply`, which tells the block
//! manager what the edit did to blocks.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::{Error, Result, fail, is_passing, settings};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, Heartbeat, InitRecovery, RecoveryInfo, Registration};
use sengi_proto::fs::{BalanceReply, Block, ClusterReport, Done, Node};
use sengi_proto::{BlockId, InodeId, NodeId, Stamp, UNKNOWN_FLUSH_LENGTH};

use crate::blocks::{BlockManager, Cluster, Context, ReplicaState, ReportKind, Session, Survey};
use crate::config::Config;
use crate::fs::snapshots::follow_schedules;
use crate::groups::StaticGroups;
use crate::jobtracker_lease::JobTrackerPresence;
use crate::leases::{HoldEnd, Leases};
use crate::permissions::{Access, User};
use crate::recent_changes::RecentChanges;
use crate::recovery::{Absent, Answer, Decision, Next, Recoveries, decide_length};
use crate::safe_mode::SafeMode;
use crate::slices::{SLICE, SNAPSHOT_SLICE};
use crate::standby::Knowledge;
use crate::state::{BlockChange, Edit, GENERATIONS, KnownNode, Outcome, ROOT, State, serial_at};

pub struct Leader {
    config: Arc<Config>,
    now: Now,
    /// In a cell, so that a read can shuffle replica locations. Nothing else that a read touches
    /// changes.
    random: RefCell<fastrand::Rng>,

    state: State,
    /// Applied, and not yet handed to the log.
    edits: Vec<Edit>,
    /// The last edit from before it led.
    loaded_edit: u64,
    /// The DataNodes that may have heard of later ones.
    registered: BTreeSet<NodeId>,
    has_fresh_serials: bool,
    /// When the retry cache's newest generation began.
    retry_cache_aged: Duration,
    recent_changes: RecentChanges,
    static_groups: StaticGroups,

    safe_mode: SafeMode,
    blocks: BlockManager,
    leases: Leases,
    recoveries: Recoveries,
    jobtracker: JobTrackerPresence,
}

impl Leader {
    /// A leader that knows of no DataNode yet.
    pub fn new(state: State, config: Config, seed: u64) -> Self {
        Self::take_over(state.into(), config.into(), seed)
    }

    pub(crate) fn take_over(known: Knowledge, config: Arc<Config>, seed: u64) -> Self {
        let Knowledge {
            state,
            mut blocks,
            has_heard_reports,
        } = known;
        blocks.start_over();
        let safe_mode = if has_heard_reports {
            SafeMode::after_failover()
        } else {
            SafeMode::new(&state, |block| blocks.is_located(block))
        };
        let mut leader = Self {
            now: Now::default(),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            edits: Vec::new(),
            loaded_edit: state.header().edit,
            registered: BTreeSet::new(),
            has_fresh_serials: false,
            retry_cache_aged: Duration::ZERO,
            recent_changes: RecentChanges::default(),
            static_groups: StaticGroups::in_force(&config, &state),
            safe_mode,
            blocks,
            leases: Leases::new(&config),
            recoveries: Recoveries::default(),
            jobtracker: JobTrackerPresence::default(),
            config,
            state,
        };
        if leader.loaded_edit == 0 && leader.config.has_private_homes {
            leader.apply(Edit::MakeHomesPrivate);
        }
        leader
    }

    /// Gives the writers of open files longer to come back than after a restart.
    pub(crate) fn allow_for_failover(&mut self) {
        self.leases.allow_for_failover();
    }

    pub(crate) fn into_knowledge(self) -> Knowledge {
        Knowledge {
            has_heard_reports: self.safe_mode.unreported_count() == 0,
            state: self.state,
            blocks: self.blocks,
        }
    }

    // What can be read.

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn cluster_id(&self) -> &str {
        &self.state.header().cluster_id
    }

    pub fn last_edit(&self) -> u64 {
        self.state.header().edit
    }

    pub fn safe_mode(&self) -> &SafeMode {
        &self.safe_mode
    }

    pub(crate) fn leases(&self) -> &Leases {
        &self.leases
    }

    pub(crate) fn jobtracker(&self) -> &JobTrackerPresence {
        &self.jobtracker
    }

    pub(crate) fn recent_changes(&self) -> &RecentChanges {
        &self.recent_changes
    }

    pub(crate) fn static_groups(&self) -> &StaticGroups {
        &self.static_groups
    }

    /// For what sengi 0.1.0 cannot hold, and a rollback would therefore lose.
    pub(crate) fn check_finalized(&self, feature: &str) -> Result<()> {
        if self.state.level() == 0 {
            fail!(
                InvalidInput,
                "sengi 0.1.0 has no {feature}, so there can be none until `sengi admin upgrade finalize`"
            );
        }
        Ok(())
    }

    pub(crate) fn access<'a>(&'a self, user: &'a User) -> Access<'a> {
        Access::new(&self.state, &self.config, user)
    }

    /// The DataNodes and their replicas.
    pub(crate) fn cluster(&self) -> Cluster<'_> {
        self.blocks.cluster(Context {
            state: &self.state,
            config: &self.config,
            safe_mode: &self.safe_mode,
            random: &self.random,
            now: self.now.uptime,
        })
    }

    pub(crate) fn random_number(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    /// Takes a report on the cluster one slice further.
    pub fn survey(&self, survey: &mut Survey) -> Option<ClusterReport> {
        self.blocks.survey(self.cluster(), survey)
    }

    pub(crate) fn low_redundancy_from(
        &self,
        first: BlockId,
    ) -> Option<impl Iterator<Item = BlockId>> {
        self.blocks.low_redundancy_from(first, &self.safe_mode)
    }

    /// Panics if a part is at odds with itself or with the state. It looks at everything, so it is
    /// for tests.
    pub fn check_invariants(&self) {
        self.state.check_invariants();
        self.safe_mode.check_invariants(&self.state);
        self.blocks.check_invariants(&self.state);
        self.leases.check_invariants();
        self.recoveries.check_invariants(&self.state);
        self.jobtracker
            .check_invariants(self.state.live_jobs().lease.as_ref());
    }

    // What the caller takes away after a step.

    /// The edits made since the last call. The last of them has the number [`Self::last_edit`].
    pub fn drain_edits(&mut self) -> impl ExactSizeIterator<Item = Edit> {
        self.edits.drain(..)
    }

    /// The nodes that have been given orders since the last call.
    pub fn take_ordered_nodes(&mut self) -> Vec<NodeId> {
        self.blocks.take_ordered_nodes()
    }

    pub fn take_orders(&mut self, session: Session, limit: usize) -> Result<Vec<datanode::Order>> {
        self.blocks.take_orders(session, limit)
    }

    // Time.

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Does what is due by now. Call it a few times a second.
    pub fn tick(&mut self) {
        let now = self.now.uptime;
        self.with_blocks(BlockManager::expire_nodes);
        if self
            .safe_mode
            .end_startup_if_due(now, self.config.node_timeout)
        {
            self.with_blocks(BlockManager::review_all);
        }
        if !self.safe_mode.is_on() {
            self.age_retry_cache();
            self.drop_outdated_groups();
            self.remember_nodes();
            follow_schedules(&mut self.begin());
            self.leases.follow_open_files(&self.state, now);
            self.recoveries.forget_deleted_files(&self.state);
            for file in self.leases.abandoned_files(&self.state, now) {
                self.recover(file);
            }
            self.with_blocks(BlockManager::retry_replication);
        }
        self.work_off_backlog();
    }

    fn age_retry_cache(&mut self) {
        if self.now.uptime >= self.retry_cache_aged + self.config.retry_cache_expiry / GENERATIONS {
            self.retry_cache_aged = self.now.uptime;
            if !self.state.retry_cache().is_empty() {
                self.apply(Edit::AgeRetryCache);
            }
        }
    }

    /// For those that have registered in safe mode, or with a standby.
    fn remember_nodes(&mut self) {
        let mut new = Vec::new();
        for node in self.cluster().nodes.iter() {
            if node.session.is_some() && self.is_worth_remembering(&node.info) {
                new.push(KnownNode::of(&node.info));
            }
        }
        for node in new {
            self.apply(Edit::RememberNode(node));
        }
    }

    /// Only a new name is recorded, or two DataNodes of one name would overwrite each other for ever. None is
    /// recorded until the upgrade is finalized, since sengi 0.1.0 could not read the record.
    fn is_worth_remembering(&self, node: &Node) -> bool {
        self.state.level() > 0 && !self.state.known_nodes().contains_key(node.name.as_str())
    }

    /// Otherwise the mapping would be back in force if the setting ever returned to its old value.
    fn drop_outdated_groups(&mut self) {
        let loaded = self.state.loaded_groups();
        if loaded.is_some_and(|loaded| loaded.replaces != self.config.group_mapping) {
            self.apply(Edit::LoadGroups(None));
        }
    }

    // The backlog: work that an event leaves behind, and that may be far too much for one step. The
    // event does one slice of it, which is all of it on a small cluster. The rest is done between
    // other callers' requests.

    pub fn has_backlog(&self) -> bool {
        self.blocks.has_backlog() || self.can_delete_more()
    }

    /// Does a slice of each kind of work.
    pub fn work_off_backlog(&mut self) {
        let has_node_joined = self.with_blocks(BlockManager::reconcile_some);
        if has_node_joined {
            self.recoveries.end_pauses();
        }
        self.with_blocks(BlockManager::review_backlog);
        if self.can_delete_more() {
            if self.state.snapshots().next_to_sweep().is_some() {
                let budget = SNAPSHOT_SLICE as u32;
                self.apply(Edit::Sweep { budget });
            }
            if self.state.next_to_reclaim().is_some() {
                let may_copy = !self.state.snapshots().is_empty();
                let budget = if may_copy { SNAPSHOT_SLICE } else { SLICE } as u32;
                self.apply(Edit::Reclaim { budget });
            }
            self.blocks.invalidate_some_orphans();
        }
        self.replicate();
    }

    fn can_delete_more(&self) -> bool {
        let has_more = self.state.next_to_reclaim().is_some()
            || self.state.snapshots().next_to_sweep().is_some()
            || self.blocks.has_disowned_orphans();
        has_more && !self.safe_mode.is_on() && self.blocks.has_room_for_orders()
    }

    // Clients.

    /// For a change that is harmless to repeat. The caller sees to safe mode.
    pub(crate) fn begin(&mut self) -> Transaction<'_> {
        Transaction { leader: self }
    }

    /// Runs a change, unless a copy of this call has been answered before: then it gets the same
    /// outcome. Returns the inode that the call was about.
    pub(crate) fn once(
        &mut self,
        user: &User,
        change: impl FnOnce(&mut Transaction) -> Result<InodeId>,
    ) -> Result<InodeId> {
        if let Err(refusal) = self.safe_mode.check_writable() {
            return self.earlier_outcome(user).unwrap_or(Err(refusal));
        }
        self.once_even_in_safe_mode(user, change)
    }

    pub(crate) fn once_even_in_safe_mode(
        &mut self,
        user: &User,
        change: impl FnOnce(&mut Transaction) -> Result<InodeId>,
    ) -> Result<InodeId> {
        if let Some(outcome) = self.earlier_outcome(user) {
            return outcome;
        }
        self.check_room_in_retry_cache(user)?;
        match change(&mut self.begin()) {
            Ok(inode) => {
                self.remember_call(user, Outcome::done(inode));
                Ok(inode)
            }
            Err(error) => Err(self.refuse(user, error)),
        }
    }

    /// As [`Self::once`], for a change that is about no inode.
    pub(crate) fn at_most_once(
        &mut self,
        user: &User,
        change: impl FnOnce(&mut Transaction) -> Result<()>,
    ) -> Result<Done> {
        self.once(user, |tx| change(tx).map(|()| ROOT))?;
        Ok(Done {})
    }

    /// For a check that cannot run inside [`Self::once`] and has to come before it. The check
    /// returns whether it is finished. Its refusal is remembered as the change's would be.
    pub(crate) fn check_once(
        &mut self,
        user: &User,
        check: impl FnOnce(&Leader) -> Result<bool>,
    ) -> Result<bool> {
        if let Some(outcome) = self.earlier_outcome(user) {
            return outcome.map(|_| true);
        }
        self.safe_mode.check_writable()?;
        self.check_room_in_retry_cache(user)?;
        check(self).map_err(|error| self.refuse(user, error))
    }

    fn earlier_outcome(&self, user: &User) -> Option<Result<InodeId>> {
        let outcome = self.state.retry_cache().outcome(&user.name, user.call?)?;
        Some(outcome.unpack().map_err(|kind| {
            let message = format!("refused ({kind:?}); the NameNode's first answer was lost");
            Error::new(kind, message)
        }))
    }

    fn check_room_in_retry_cache(&self, user: &User) -> Result<()> {
        if self.state.retry_cache().is_full_for(&user.name) {
            fail!(
                Unavailable,
                "{} has filled their share of the retry cache; lower {}",
                user.name,
                settings::RETRY_CACHE_EXPIRY.name
            );
        }
        Ok(())
    }

    /// A passing error is not final: the client sends the same call again.
    fn refuse(&mut self, user: &User, error: Error) -> Error {
        if !is_passing(&error) {
            self.remember_call(user, Outcome::refused(error.kind()));
        }
        error
    }

    fn remember_call(&mut self, user: &User, outcome: Outcome) {
        if let Some(call) = user.call {
            self.apply(Edit::RememberCall {
                user: user.name.as_str().into(),
                call,
                outcome,
            });
        }
    }

    pub(crate) fn grant_lease(&mut self, holder: &str) {
        self.leases.grant(holder, self.now.uptime);
    }

    pub fn renew_lease(&mut self, holder: &str) {
        self.leases.renew(holder, self.now.uptime);
    }

    /// Notes that a writer has opened a call to show its presence. Returns how long it should last.
    pub fn begin_hold(&mut self, holder: &str) -> Duration {
        self.leases.begin_hold(holder, self.now.uptime)
    }

    pub fn end_hold(&mut self, holder: &str, end: HoldEnd) {
        self.leases.end_hold(holder, end, self.now.uptime);
    }

    pub(crate) fn enter_safe_mode(&mut self) {
        self.safe_mode.enter();
    }

    pub(crate) fn leave_safe_mode(&mut self) -> Result<()> {
        self.safe_mode.leave()
    }

    pub(crate) fn note_jobtracker_call(&mut self) {
        self.jobtracker.note_call(self.now.uptime);
    }

    /// The call that renews the lease is cut when the JobTracker's process dies.
    pub(crate) fn note_jobtracker_cut(&mut self, epoch: u64) {
        if let Some(lease) = &self.state.live_jobs().lease
            && lease.epoch == epoch
        {
            self.jobtracker.note_cut();
        }
    }

    pub(crate) fn note_suspect_replica(&mut self, block: BlockId, node: NodeId) {
        self.blocks.verify(block, node);
    }

    pub(crate) fn balance(&mut self, threshold: f64) -> BalanceReply {
        self.with_blocks(|blocks, context| blocks.balance(context, threshold))
    }

    // DataNodes.

    pub fn register(&mut self, user: &User, registration: Registration) -> Result<Session> {
        self.access(&self.static_groups.apply_to(user))
            .check_superuser()?;
        let info = &registration.node;
        self.with_blocks(|blocks, context| blocks.admit(context, &registration))?;
        self.look_for_lost_edits(&registration);
        self.registered.insert(info.id);
        for old in self.blocks.nodes_replaced_by(info) {
            self.with_blocks(|blocks, context| blocks.remove_node(context, old));
            self.work_off_backlog();
        }
        if !self.safe_mode.is_on() && self.is_worth_remembering(info) {
            self.apply(Edit::RememberNode(KnownNode::of(info)));
        }
        Ok(self.with_blocks(|blocks, context| blocks.connect(context, registration.node)))
    }

    /// A node that is new to this leader can only have heard of edits from before it.
    fn look_for_lost_edits(&mut self, registration: &Registration) {
        let info = &registration.node;
        let known_edit = if self.registered.contains(&info.id) {
            self.last_edit()
        } else {
            self.loaded_edit
        };
        if registration.highest_edit > known_edit && !self.safe_mode.has_lost_edits() {
            let reason = format!(
                "its folder ends at edit {known_edit}, but {} has seen edit {}; put the newer \
                 folder back, or accept the loss with `sengi admin backup` and \
                 `sengi admin restore`",
                info.name, registration.highest_edit
            );
            self.safe_mode.note_lost_edits(reason);
        }
    }

    pub fn heartbeat(&mut self, session: Session, heartbeat: Heartbeat) -> Result<()> {
        let node = session.node;
        let now = self.now.uptime;
        let kind = self.blocks.note_heartbeat(session, heartbeat.space, now)?;
        if kind == ReportKind::Full {
            self.safe_mode.note_block_report(now);
        }
        for change in heartbeat.changes {
            match change.change {
                Some(Change::Stored(replica)) => self.note_stored(node, replica, kind),
                Some(Change::Removed(block)) => {
                    self.with_blocks(|blocks, context| blocks.forget_replica(context, block, node))
                }
                Some(Change::RecoveryInfo(info)) => self.note_answer(node, info),
                Some(Change::CopyFailed(failure)) => self.with_blocks(|blocks, context| {
                    blocks.note_failed_copy(context, failure.block, failure.target)
                }),
                None => {}
            }
        }
        if heartbeat.ends_full_report {
            self.blocks.end_full_report(session)?;
            self.work_off_backlog();
        }
        self.replicate();
        Ok(())
    }

    pub fn disconnect(&mut self, session: Session) {
        self.with_blocks(|blocks, context| blocks.disconnect(context, session));
    }

    fn note_stored(&mut self, node: NodeId, replica: datanode::Replica, kind: ReportKind) {
        let block = replica.block;
        let Some(&recorded) = self.state.blocks().get(&block.id) else {
            self.with_blocks(|blocks, context| blocks.note_unknown_block(context, replica, node));
            return;
        };
        if block.stamp >= recorded.stamp {
            self.safe_mode.note_reported(block.id);
        }
        self.blocks.record_reported(node, replica, kind);
        if replica.finalized {
            let was_awaited = self.recoveries.note_finalized(recorded.file, node, block);
            if was_awaited && !self.safe_mode.is_on() {
                self.recover(recorded.file);
            }
            self.with_blocks(|blocks, context| blocks.note_finished_copy(context, block.id, node));
        }
        self.with_blocks(|blocks, context| blocks.review(context, block.id));
    }

    fn note_answer(&mut self, node: NodeId, info: RecoveryInfo) {
        let Some(&recorded) = self.state.blocks().get(&info.block) else {
            return;
        };
        let was_awaited = self.recoveries.note_answer(recorded.file, node, info);
        if was_awaited && !self.safe_mode.is_on() {
            self.recover(recorded.file);
        }
    }

    // Block recovery. `crate::recovery` has the protocol, and these make its edits and orders.

    /// Takes an open file from its writer, and moves its recovery on as far as it can go now.
    fn recover(&mut self, file: InodeId) {
        let Some(open) = self.state.open_files().get(&file).cloned() else {
            return;
        };
        if open.holder.is_some() {
            tracing::info!(path = ?self.state.tree().path(file), "closing a file whose writer is gone");
            self.apply(Edit::RevokeLease {
                file,
                is_truncating: false,
            });
        }
        let (Some(pipeline), Some(block)) = (open.pipeline, self.state.last_block(file)) else {
            return self.close_recovered(file);
        };
        let is_connected = |node| self.blocks.is_connected(node);
        match self.recoveries.advance(file, self.now.uptime, is_connected) {
            Next::InitRecovery => self.init_recovery(file, block, &pipeline),
            Next::Decide(answers) => self.act_on_answers(file, block, &pipeline, &answers),
            Next::Close { stamp, length } => {
                self.apply(Edit::SetLastBlock {
                    file,
                    stamp,
                    length,
                    pipeline: None,
                });
                self.close_recovered(file);
            }
            Next::Wait => {}
        }
    }

    fn init_recovery(&mut self, file: InodeId, block: Block, pipeline: &[NodeId]) {
        let mut nodes = self.cluster().possible_holders(block.id, pipeline);
        let source = self.state.source_of(block.id);
        if let Some(source) = source {
            nodes = self.cluster().possible_holders(source.id, &nodes);
        }
        let length = block.length;
        let copy_of = source.map(|source| Block { length, ..source });
        if nodes.is_empty() {
            return self.act_on_answers(file, block, pipeline, &[]);
        }
        let stamp = self.issue_stamp();
        for &node in &nodes {
            let init = InitRecovery {
                block: block.id,
                recovery: stamp,
                copy_of,
            };
            self.blocks.order(node, Order::InitRecovery(init));
        }
        self.recoveries
            .start_asking(file, block.id, stamp, nodes, self.now.uptime);
    }

    fn act_on_answers(
        &mut self,
        file: InodeId,
        block: Block,
        pipeline: &[NodeId],
        answers: &[Answer],
    ) {
        let open = &self.state.open_files()[&file];
        match decide_length(block, open, answers, self.absent(pipeline, answers)) {
            Decision::Finalize { length, nodes } => {
                let recovered = self
                    .recoveries
                    .start_finalizing(file, length, nodes.clone());
                for node in nodes {
                    self.blocks.order(node, Order::FinishRecovery(recovered));
                }
            }
            // The attempt is paused already, and the next one asks again.
            Decision::WaitForAbsentNodes => {}
            Decision::WaitForDisk => {
                tracing::warn!(path = ?self.state.tree().path(file), "stays open until a disk with {} is back", block.id);
            }
            Decision::DropBlock => {
                if block.length > 0 {
                    tracing::error!(path = ?self.state.tree().path(file), "no DataNode has any of {}", block.id);
                }
                self.drop_last_block(file);
                self.close_recovered(file);
            }
        }
    }

    fn absent(&self, pipeline: &[NodeId], answers: &[Answer]) -> Absent {
        let mut absent = Absent::Nobody;
        for &node in pipeline {
            if answers.iter().any(|answer| answer.node == node) {
                continue;
            }
            if !self.cluster().is_dead(node) {
                return Absent::SomeMayReturn;
            }
            absent = Absent::AllDead;
        }
        absent
    }

    fn close_recovered(&mut self, file: InodeId) {
        self.recoveries.finish(file);
        self.apply(Edit::Close {
            file,
            time_ms: self.now.wall_ms,
        });
    }

    // Edits, and what follows from them.

    /// Makes an edit that the caller has checked, and tells the parts that it concerns.
    fn apply(&mut self, edit: Edit) -> BlockChange {
        let change = match self.state.apply(&edit) {
            Ok(change) => change,
            Err(error) => unreachable!("{edit:?} passed its checks and does not apply: {error}"),
        };
        self.with_blocks(|blocks, context| blocks.follow(context, &change));
        self.recent_changes.note(&edit);
        if let Edit::LoadGroups(_) = edit {
            self.static_groups = StaticGroups::in_force(&self.config, &self.state);
        }
        self.edits.push(edit);
        change
    }

    /// Has the block manager start what work it can, and makes the edits that it proposes.
    fn replicate(&mut self) {
        for later in self.with_blocks(BlockManager::replicate) {
            let file = later.file;
            tracing::warn!(path = ?self.state.tree().path(file), "taking the version from after the backup");
            self.apply(Edit::Reopen { file, holder: None });
            self.apply(Edit::SetLastBlock {
                file,
                stamp: later.stamp,
                length: later.length,
                pipeline: None,
            });
            self.apply(Edit::Close {
                file,
                time_ms: self.now.wall_ms,
            });
        }
    }

    /// Lends the block manager what it reads and may not change.
    fn with_blocks<T>(&mut self, event: impl FnOnce(&mut BlockManager, Context) -> T) -> T {
        let context = Context {
            state: &self.state,
            config: &self.config,
            safe_mode: &self.safe_mode,
            random: &self.random,
            now: self.now.uptime,
        };
        event(&mut self.blocks, context)
    }

    /// The serial number that the next block or generation stamp takes.
    fn next_serial(&mut self) -> u64 {
        if !self.has_fresh_serials {
            self.has_fresh_serials = true;
            let first = serial_at(self.now.wall_ms).max(self.state.next_serial());
            self.apply(Edit::FreshSerials { first });
        }
        self.state.next_serial()
    }

    fn issue_stamp(&mut self) -> Stamp {
        let stamp = Stamp(self.next_serial());
        self.apply(Edit::IssueStamp);
        stamp
    }

    fn drop_last_block(&mut self, file: InodeId) {
        let details = self
            .state
            .tree()
            .file(file)
            .expect("an open inode is a file");
        let count = details.blocks.len().saturating_sub(1) as u64;
        self.apply(Edit::KeepBlocks { file, count });
    }
}

/// The only way for a request to change the state. It reads as the leader does.
///
/// Each edit takes effect at once, and there is no rollback, so a request makes its checks first.
/// The edits of one step reach the journal all together or not at all.
pub(crate) struct Transaction<'a> {
    leader: &'a mut Leader,
}

impl Deref for Transaction<'_> {
    type Target = Leader;

    fn deref(&self) -> &Leader {
        self.leader
    }
}

impl Transaction<'_> {
    /// Makes an edit that the caller has checked, and starts the replication that it calls for.
    pub fn commit(&mut self, edit: Edit) {
        match self.leader.apply(edit) {
            BlockChange::Completed(_)
            | BlockChange::Replication(_)
            | BlockChange::Decommissioning => self.leader.replicate(),
            BlockChange::None
            | BlockChange::Released(_)
            | BlockChange::Moved(_)
            | BlockChange::NodeRemoved(_) => {}
        }
    }

    pub fn grant_lease(&mut self, holder: &str) {
        self.leader.grant_lease(holder);
    }

    /// Takes an open file from its writer, and starts to close it.
    pub fn recover(&mut self, file: InodeId) {
        self.leader.recover(file);
    }

    pub fn issue_stamp(&mut self) -> Stamp {
        self.leader.issue_stamp()
    }

    /// Comes before an edit that takes a serial number.
    pub fn prepare_serials(&mut self) {
        self.leader.next_serial();
    }

    pub fn add_block(&mut self, file: InodeId, pipeline: &[NodeId]) {
        let serial = self.leader.next_serial();
        self.commit(Edit::AddBlock {
            file,
            pipeline: pipeline.to_vec(),
        });
        let block = Block {
            id: BlockId(serial),
            stamp: Stamp(serial),
            length: 0,
        };
        self.leader
            .blocks
            .expect_replicas(block, pipeline, ReplicaState::BeingWritten);
    }

    /// Moves the last block to a new generation stamp, on the nodes that the writer goes on with.
    pub fn update_pipeline(&mut self, file: InodeId, block: Block, pipeline: Vec<NodeId>) {
        self.leader
            .blocks
            .expect_replicas(block, &pipeline, ReplicaState::BeingWritten);
        self.commit(Edit::SetLastBlock {
            file,
            stamp: block.stamp,
            length: block.length,
            pipeline: Some(pipeline),
        });
    }

    /// Takes the writer's word that each node of the pipeline has finalized the last block.
    pub fn complete_last_block(&mut self, file: InodeId, block: Block, pipeline: &[NodeId]) {
        self.leader
            .blocks
            .expect_replicas(block, pipeline, ReplicaState::Finalized);
        self.commit(Edit::SetLastBlock {
            file,
            stamp: block.stamp,
            length: block.length,
            pipeline: None,
        });
    }

    pub fn drop_last_block(&mut self, file: InodeId) {
        self.leader.drop_last_block(file);
    }

    /// Makes an orphan the one block of a file that has just been created, and closes that.
    pub fn adopt_orphan(&mut self, file: InodeId, best: datanode::Replica) {
        let block = best.block;
        let replicas = self.leader.blocks.take_orphan(block.id);
        // A clock that has been set back has not got as far as the orphan's numbers.
        let first = block.id.0.max(block.stamp.0) + 1;
        if self.leader.next_serial() < first {
            self.commit(Edit::FreshSerials { first });
        }
        self.commit(Edit::AdoptBlock {
            file,
            block: block.id,
            stamp: block.stamp,
            // Recovery finds the length of one that was never finished.
            length: if best.finalized {
                block.length
            } else {
                UNKNOWN_FLUSH_LENGTH
            },
            pipeline: replicas.iter().map(|&(node, _)| node).collect(),
        });
        for (node, replica) in replicas {
            self.leader
                .blocks
                .record_reported(node, replica, ReportKind::Incremental);
        }
        if best.finalized {
            self.commit(Edit::SetLastBlock {
                file,
                stamp: block.stamp,
                length: block.length,
                pipeline: None,
            });
            self.leader.close_recovered(file);
        } else {
            self.recover(file);
        }
    }

    /// Has the replicas deleted whose blocks this namespace never issued.
    pub fn disown_orphans(&mut self) {
        let below = BlockId(self.leader.next_serial());
        self.commit(Edit::DisownOrphans { below });
        self.leader.blocks.disown_orphans();
        self.leader.work_off_backlog();
    }
}
