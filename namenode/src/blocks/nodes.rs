//! The DataNodes that have registered with this NameNode, in either role.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use sengi_base::{Result, error};
use sengi_proto::datanode::order::Order;
use sengi_proto::{BlockId, NodeId, datanode, fs};

/// A node that is refused tries again every second. After this long without a try, it has been stopped.
const REFUSAL_EXPIRY: Duration = Duration::from_secs(60);

/// A node with this many orders waiting is not asked to verify a replica.
const VERIFY_BACKLOG: usize = 2000;

/// One stream from one DataNode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub node: NodeId,
    serial: u64,
}

/// Where a node stands with the full report of its replicas that follows each registration.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum BlockReport {
    #[default]
    Arriving,
    /// The replicas on record that it did not name, or all of them if it is dead, are being
    /// forgotten.
    Reconciling,
    Complete,
}

/// Replicas of blocks that this namespace never issued.
pub type Orphans = BTreeMap<BlockId, datanode::Replica>;

#[derive(Default)]
pub struct DataNode {
    pub info: fs::Node,
    pub space: fs::Space,
    /// Present while its stream is open.
    pub session: Option<Session>,
    /// Tells its latest registration from earlier ones.
    pub registration: u32,
    pub report: BlockReport,
    pub last_heard: Duration,
    pub dead: bool,
    pub orders: VecDeque<datanode::Order>,
    pub sending: u32,
    pub receiving: u32,
    /// After a failed copy, it is no target until then.
    pub rests_until: Duration,
    pub orphans: Orphans,
}

#[derive(Default)]
pub struct Nodes {
    by_id: BTreeMap<NodeId, DataNode>,
    ordered: Vec<NodeId>,
    /// Why each node, by name, was last turned away.
    refused: BTreeMap<String, Refusal>,
    sessions: u64,
    spans_racks: bool,
}

struct Refusal {
    reason: String,
    time: Duration,
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&DataNode> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut DataNode> {
        self.by_id.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &DataNode> + Clone {
        self.by_id.values()
    }

    pub fn mark_dead(&mut self, id: NodeId) {
        let node = self.registered(id);
        node.dead = true;
        node.session = None;
        node.report = BlockReport::Reconciling;
        node.orders = VecDeque::new();
        node.orphans.clear();
        self.count_racks();
    }

    /// For one that is dead.
    pub fn remove(&mut self, id: NodeId) {
        self.by_id.remove(&id);
    }

    /// Starts a session, which ends any earlier one of that node.
    pub fn connect(&mut self, info: fs::Node, now: Duration) -> Session {
        self.sessions += 1;
        self.refused.remove(&info.name);
        let session = Session {
            node: info.id,
            serial: self.sessions,
        };
        let node = self.by_id.entry(info.id).or_default();
        node.info = info;
        node.session = Some(session);
        node.dead = false;
        node.last_heard = now;
        node.registration = self.sessions as u32;
        node.report = BlockReport::Arriving;
        node.orders.clear();
        node.orphans.clear();
        self.count_racks();
        session
    }

    /// Ends every session, and gives each node, even a dead one, the whole timeout to register again.
    pub fn start_over(&mut self) {
        for node in self.by_id.values_mut() {
            *node = DataNode {
                info: std::mem::take(&mut node.info),
                space: std::mem::take(&mut node.space),
                registration: node.registration,
                ..DataNode::default()
            };
        }
        self.ordered.clear();
        self.count_racks();
    }

    pub fn note_refusal(&mut self, name: String, reason: String, now: Duration) {
        self.refused.insert(name, Refusal { reason, time: now });
    }

    pub fn forget_old_refusals(&mut self, now: Duration) {
        self.refused
            .retain(|_, refusal| now < refusal.time + REFUSAL_EXPIRY);
    }

    /// Each node's name, and why it was turned away.
    pub fn refusals(&self) -> impl Iterator<Item = (&String, &String)> {
        let refused = self.refused.iter();
        refused.map(|(name, refusal)| (name, &refusal.reason))
    }

    pub fn in_session(&mut self, session: Session) -> Result<&mut DataNode> {
        let node = self
            .by_id
            .get_mut(&session.node)
            .filter(|node| node.session == Some(session));
        node.ok_or_else(|| error!(Unavailable, "the NameNode has ended this registration"))
    }

    /// An order for a node that is not connected is dropped. Its next full report brings the matter
    /// up again.
    pub fn order(&mut self, id: NodeId, order: Order) {
        if let Some(node) = self.by_id.get_mut(&id)
            && node.session.is_some()
        {
            if node.orders.is_empty() {
                self.ordered.push(id);
            }
            node.orders
                .push_back(datanode::Order { order: Some(order) });
        }
    }

    /// Any user can ask for this, so it is left out if it is already waiting or the node is far
    /// behind.
    pub fn order_verification(&mut self, id: NodeId, block: BlockId) {
        let Some(node) = self.by_id.get(&id) else {
            return;
        };
        let order = Order::Verify(block);
        let is_same = |waiting: &datanode::Order| waiting.order.as_ref() == Some(&order);
        if node.orders.len() < VERIFY_BACKLOG && !node.orders.iter().any(is_same) {
            self.order(id, order);
        }
    }

    /// Orders a copy, which takes up a stream on both nodes until [`Self::note_copy_ended`].
    pub fn order_copy(&mut self, block: fs::Block, source: NodeId, target: NodeId) {
        self.registered(source).sending += 1;
        let receiver = self.registered(target);
        receiver.receiving += 1;
        let target = receiver.info.clone();
        let copy = datanode::Copy {
            block,
            target,
            token: None,
        };
        self.order(source, Order::Copy(copy));
    }

    pub fn note_copy_ended(&mut self, source: NodeId, target: NodeId) {
        self.registered(source).sending -= 1;
        self.registered(target).receiving -= 1;
    }

    fn registered(&mut self, id: NodeId) -> &mut DataNode {
        self.by_id.get_mut(&id).expect("the node is registered")
    }

    pub fn check_invariants(&self) {
        for (&id, node) in &self.by_id {
            assert_eq!(id, node.info.id);
            if node.dead {
                assert!(node.session.is_none(), "{id} is dead and connected");
                assert!(node.orders.is_empty(), "{id} is dead and has orders");
            }
        }
    }

    pub fn take_orphans(&mut self) -> impl Iterator<Item = (NodeId, Orphans)> {
        self.by_id
            .iter_mut()
            .map(|(&id, node)| (id, std::mem::take(&mut node.orphans)))
    }

    pub fn take_orphan(&mut self, block: BlockId) -> Vec<(NodeId, datanode::Replica)> {
        let nodes = self.by_id.iter_mut();
        nodes
            .filter_map(|(&id, node)| Some((id, node.orphans.remove(&block)?)))
            .collect()
    }

    pub fn take_ordered(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.ordered)
    }

    pub fn spans_racks(&self) -> bool {
        self.spans_racks
    }

    fn count_racks(&mut self) {
        let mut racks = self
            .by_id
            .values()
            .filter(|node| !node.dead)
            .map(|node| &node.info.rack);
        self.spans_racks = racks
            .next()
            .is_some_and(|first| racks.any(|rack| rack != first));
    }
}
