//! A NameNode that follows the log, and keeps track of where replicas are in case it has to lead.
//!
//! DataNodes report to every NameNode. A standby's picture is only good for sending readers somewhere:
//! it gives no order, and when it is promoted each DataNode reports afresh before anything is trimmed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sengi_base::Result;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{Heartbeat, Registration, Replica};
use sengi_proto::{BlockId, NodeId};

use crate::blocks::{BlockManager, Context, ReportKind, Session};
use crate::config::Config;
use crate::groups::StaticGroups;
use crate::permissions::{Access, User};
use crate::safe_mode::SafeMode;
use crate::state::{BlockChange, Edit, State};

/// A standby that knows where this many of each thousand blocks are has heard from its DataNodes. It
/// is HDFS's threshold for safe mode. The rest are blocks whose reports are on their way.
const LOCATED_PER_THOUSAND: usize = 999;

/// What a NameNode takes along when its role changes.
pub struct Knowledge {
    pub state: State,
    pub blocks: BlockManager,
    /// DataNodes have had their time to report, so a block without a replica is no reason for safe mode.
    pub has_heard_reports: bool,
}

impl From<State> for Knowledge {
    fn from(state: State) -> Self {
        Self {
            state,
            blocks: BlockManager::default(),
            has_heard_reports: false,
        }
    }
}

pub struct Standby {
    config: Arc<Config>,
    now: Duration,
    random: RefCell<fastrand::Rng>,
    /// It never ends, so no block is reviewed.
    safe_mode: SafeMode,
    known: Knowledge,
    /// Replicas of blocks that are newer than this copy of the state.
    early: BTreeMap<(BlockId, NodeId), Replica>,
}

impl Standby {
    pub fn new(mut known: Knowledge, config: Arc<Config>) -> Self {
        known.blocks.start_over();
        Self {
            config,
            now: Duration::ZERO,
            random: RefCell::new(fastrand::Rng::with_seed(0)),
            safe_mode: SafeMode::after_failover(),
            known,
            early: BTreeMap::new(),
        }
    }

    pub fn into_knowledge(mut self) -> Knowledge {
        let blocks = self.known.state.blocks().len();
        let located = self.known.blocks.located_count();
        self.known.has_heard_reports |= self.now >= self.config.node_timeout
            || (located > 0 && located * 1000 >= blocks * LOCATED_PER_THOUSAND);
        self.known
    }

    pub fn state(&self) -> &State {
        &self.known.state
    }

    pub fn check_invariants(&self) {
        self.known.state.check_invariants();
        self.known.blocks.check_invariants(&self.known.state);
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub fn tick(&mut self) {
        self.with_blocks(BlockManager::expire_nodes);
    }

    pub fn has_backlog(&self) -> bool {
        self.known.blocks.has_backlog()
    }

    pub fn work_off_backlog(&mut self) {
        self.with_blocks(BlockManager::reconcile_some);
    }

    pub fn apply(&mut self, edit: &Edit) -> Result<()> {
        match self.known.state.apply(edit)? {
            BlockChange::Released(released) => self.known.blocks.forget_blocks(&released.deleted),
            BlockChange::NodeRemoved(name) => {
                self.with_blocks(|blocks, context| blocks.remove_absent_nodes(context, &name))
            }
            _ => {}
        }
        let next_block = BlockId(self.known.state.next_serial());
        while let Some(report) = self.early.first_entry()
            && report.key().0 < next_block
        {
            let ((_, node), replica) = report.remove_entry();
            self.note_stored(node, replica, ReportKind::Incremental);
        }
        Ok(())
    }

    pub fn register(&mut self, user: &User, registration: Registration) -> Result<Session> {
        let user = StaticGroups::in_force(&self.config, self.state()).apply_to(user);
        Access::new(self.state(), &self.config, &user).check_superuser()?;
        self.with_blocks(|blocks, context| blocks.admit(context, &registration))?;
        for old in self.known.blocks.nodes_replaced_by(&registration.node) {
            self.with_blocks(|blocks, context| blocks.remove_node(context, old));
        }
        Ok(self.with_blocks(|blocks, context| blocks.connect(context, registration.node)))
    }

    pub fn heartbeat(&mut self, session: Session, heartbeat: Heartbeat) -> Result<()> {
        let node = session.node;
        let kind = self
            .known
            .blocks
            .note_heartbeat(session, heartbeat.space, self.now)?;
        for change in heartbeat.changes {
            match change.change {
                Some(Change::Stored(replica)) => self.note_stored(node, replica, kind),
                Some(Change::Removed(block)) => {
                    self.early.remove(&(block, node));
                    self.with_blocks(|blocks, context| blocks.forget_replica(context, block, node));
                }
                Some(Change::RecoveryInfo(_) | Change::CopyFailed(_)) | None => {}
            }
        }
        if heartbeat.ends_full_report {
            self.known.blocks.end_full_report(session)?;
        }
        Ok(())
    }

    pub fn disconnect(&mut self, session: Session) {
        self.with_blocks(|blocks, context| blocks.disconnect(context, session));
    }

    fn note_stored(&mut self, node: NodeId, replica: Replica, kind: ReportKind) {
        let block = replica.block.id;
        if block.0 >= self.known.state.next_serial() {
            self.early.insert((block, node), replica);
        } else if self.known.state.blocks().contains_key(&block)
            && self.known.blocks.is_connected(node)
        {
            self.known.blocks.record_reported(node, replica, kind);
        }
    }

    fn with_blocks<T>(&mut self, event: impl FnOnce(&mut BlockManager, Context) -> T) -> T {
        let context = Context {
            state: &self.known.state,
            config: &self.config,
            safe_mode: &self.safe_mode,
            random: &self.random,
            now: self.now,
        };
        event(&mut self.known.blocks, context)
    }
}
