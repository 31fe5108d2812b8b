//! What DataNodes tell the NameNode: that they live, and what they hold.

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, Heartbeat, Registration};
use sengi_proto::fs::{self, Done};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION};

use super::nodes::BlockReport;
use super::replicas::Replica;
use super::{Core, User};

/// One stream from one DataNode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub node: NodeId,
    pub(super) serial: u64,
}

impl Core {
    pub fn register(&mut self, user: &User, registration: Registration) -> Result<Session> {
        self.check_superuser(user)?;
        let info = &registration.node;
        check_name("node", &info.name)?;
        check_name("rack", &info.rack)?;
        if let Some(reason) = self.reason_to_refuse(&registration) {
            self.nodes.refused.insert(info.name.clone(), reason.clone());
            fail!(InvalidInput, "the NameNode refuses {}: {reason}", info.name);
        }
        let known_edit = if self.nodes.has_registered(info.id) {
            self.last_edit()
        } else {
            self.loaded_edit
        };
        if registration.highest_edit > known_edit && self.behind.is_none() {
            let reason = format!(
                "its folder ends at edit {known_edit}, but {} has seen edit {}; put the newer folder back, or accept \
                 the loss with `sengi admin backup` and `sengi admin restore`",
                info.name, registration.highest_edit
            );
            tracing::error!("staying read-only: {reason}");
            self.behind = Some(reason);
        }
        // The same node with emptied disks has a new id.
        let is_replaced = |old: &fs::Node| {
            old.name == info.name && old.address == info.address && old.id != info.id
        };
        let replaced: Vec<NodeId> = self
            .nodes
            .iter()
            .filter(|old| is_replaced(&old.info))
            .map(|old| old.info.id)
            .collect();
        for old in replaced {
            self.bury(old);
            self.nodes.remove(old);
            self.work_off_backlog();
        }
        tracing::info!(
            node = info.name,
            address = info.address,
            "a DataNode registered"
        );
        self.cancel_copies(|_, copy| copy.involves(info.id));
        let spanned_racks = self.nodes.spans_racks();
        self.backlog.unconfirmed.remove(&info.id);
        let (session, node) = self.nodes.connect(registration.node);
        node.last_heard = self.now.uptime;
        if self.nodes.spans_racks() && !spanned_racks {
            self.review_all();
        }
        Ok(session)
    }

    fn reason_to_refuse(
        &self,
        Registration {
            node: info,
            protocol,
            cluster_id,
            ..
        }: &Registration,
    ) -> Option<String> {
        let twin = self
            .nodes
            .get(info.id)
            .filter(|twin| self.is_responsive(twin) && twin.info.address != info.address);
        if *protocol != PROTOCOL_VERSION {
            Some(format!(
                "it speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi"
            ))
        } else if cluster_id
            .as_ref()
            .is_some_and(|id| id != self.cluster_id())
        {
            Some(
                "it holds another cluster's blocks; bring back that cluster's NameNode folder or a backup of it, or \
                 empty the DataNode's folders and make the file `new-disk` in each"
                    .to_owned(),
            )
        } else {
            twin.map(|twin| {
                format!(
                    "its folder is a copy of the one that {} is serving",
                    twin.info.name
                )
            })
        }
    }

    pub fn heartbeat(&mut self, session: Session, heartbeat: Heartbeat) -> Result<()> {
        let (id, node) = (session.node, self.nodes.in_session(session)?);
        (node.space, node.last_heard) = (heartbeat.space, self.now.uptime);
        let is_full_report = node.report == BlockReport::Arriving;
        if let Some(startup) = self.startup.as_mut().filter(|_| is_full_report) {
            startup.last_report = self.now.uptime;
        }
        for change in heartbeat
            .changes
            .into_iter()
            .filter_map(|change| change.change)
        {
            match change {
                Change::Stored(replica) => self.note_stored(id, replica, is_full_report),
                Change::Removed(block) => self.forget_replica(block, id),
                Change::Frozen(frozen) => self.note_frozen(id, frozen),
                Change::CopyFailed(failure) => self.note_failed_copy(failure.block, failure.target),
            }
        }
        if heartbeat.ends_full_report {
            self.nodes.in_session(session)?.report = BlockReport::Reconciling;
            self.backlog.unconfirmed.insert(id, BlockId(0));
            self.work_off_backlog();
        }
        self.repair();
        Ok(())
    }

    fn note_stored(&mut self, node: NodeId, reported: datanode::Replica, is_full_report: bool) {
        let datanode::Replica {
            block,
            finalized,
            damaged,
        } = reported;
        if !self.namespace.blocks().contains_key(&block.id) {
            if self.namespace.has_issued(block.id) && self.behind.is_none() {
                self.nodes.order(node, Order::Delete(block.id));
            } else if let Some(holder) = self.nodes.get_mut(node) {
                holder.orphans.insert(block.id);
            }
            return;
        }
        let is_current = self
            .namespace
            .block(block.id)
            .is_some_and(|recorded| block.stamp >= recorded.stamp);
        if is_current && let Some(startup) = &mut self.startup {
            startup.uncovered.remove(&block.id);
        }
        if is_full_report {
            self.replicas.remove(block.id, node);
        }
        let doomed = self
            .replicas
            .on(block.id, node)
            .is_some_and(|known| known.doomed);
        self.record_newer(
            block.id,
            Replica {
                finalized,
                damaged,
                doomed,
                ..Replica::new(node, block)
            },
        );
        if finalized {
            self.note_finalized(node, block);
            self.note_finished_copy(block.id, node);
        }
        self.review(block.id);
    }

    /// Records a replica, unless a later state of it is on record.
    pub(super) fn record_newer(&mut self, block: BlockId, replica: Replica) {
        let registration = self
            .nodes
            .get(replica.node)
            .map_or(0, |node| node.registration);
        let newest = match self.replicas.on(block, replica.node) {
            Some(known) if known.age() > replica.age() => Replica {
                damaged: known.damaged || replica.damaged,
                ..known
            },
            _ => replica,
        };
        self.replicas.insert(
            block,
            Replica {
                registration,
                ..newest
            },
        );
    }

    pub(super) fn forget_replica(&mut self, block: BlockId, node: NodeId) {
        self.replicas.remove(block, node);
        if let Some(holder) = self.nodes.get_mut(node) {
            holder.orphans.remove(&block);
        }
        self.review(block);
    }

    /// Has every replica of a deleted block deleted.
    pub(super) fn delete_replicas(&mut self, block: BlockId) {
        for replica in self.replicas.of(block).to_vec() {
            self.replicas.remove(block, replica.node);
            self.nodes.order(replica.node, Order::Delete(block));
        }
        self.abandon_copies(block);
        self.review(block);
    }

    /// A reader's word is not taken: the bytes may have gone wrong on the way. The holder checks for itself.
    pub fn report_damage(&mut self, _: &User, request: fs::ReportDamageRequest) -> Result<Done> {
        if self
            .replicas
            .on(request.block, request.node)
            .is_some_and(|replica| !replica.damaged)
        {
            self.nodes.order_verification(request.node, request.block);
        }
        Ok(Done {})
    }

    /// The node's replicas go on counting until it has been silent for the timeout, since it may only be restarting.
    pub fn disconnect(&mut self, session: Session) {
        if let Ok(node) = self.nodes.in_session(session) {
            node.session = None;
            self.cancel_copies(|_, copy| copy.involves(session.node));
        }
    }

    pub(super) fn expire_nodes(&mut self) {
        let silent = self
            .nodes
            .iter()
            .filter(|it| !it.dead && self.now.uptime >= it.last_heard + self.rules.node_timeout);
        for (id, name) in silent
            .map(|node| (node.info.id, node.info.name.clone()))
            .collect::<Vec<_>>()
        {
            tracing::warn!(
                node = name,
                "a DataNode is dead: it was silent for sengi.node.timeout"
            );
            self.bury(id);
        }
    }

    fn bury(&mut self, id: NodeId) {
        self.nodes.mark_dead(id);
        self.cancel_copies(|_, copy| copy.involves(id));
        self.backlog.unconfirmed.insert(id, BlockId(0));
    }
}
