//! A leader, a follower that only applies its edits, and one DataNode that holds real bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::{Settings, stored};
use sengi_net::security::Security;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, RecoveryInfo};
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION, Stamp};

use crate::log::checkpoint;
use crate::state::{Ownership, State};
use crate::{Config, Leader, Session, User};

pub fn superuser() -> User {
    User {
        name: "root".to_owned(),
        groups: Default::default(),
        call: None,
    }
}

fn through_a_checkpoint(state: &State) -> State {
    let bytes = checkpoint_of(state);
    checkpoint::read_from(&bytes[..], bytes.len() as u64)
        .unwrap()
        .state
}

fn checkpoint_of(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    checkpoint::write_to(&mut bytes, state, &Default::default()).unwrap();
    bytes
}

/// Blocks come in the order of a hash table, so the order does not count.
fn sorted_records(state: &State) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    for record in state.records() {
        let mut bytes = Vec::new();
        stored::encode_into(&mut bytes, &record);
        records.push(bytes);
    }
    records.sort();
    records
}

pub struct Cluster {
    pub leader: Leader,
    follower: State,
    session: Session,
    pub replicas: BTreeMap<BlockId, (Stamp, Vec<u8>)>,
    pub now_ms: u64,
}

impl Cluster {
    pub fn new() -> Self {
        let ownership = Ownership {
            owner: "root".into(),
            group: "all".into(),
        };
        let state = State::new("cluster".to_owned(), &ownership, 0).unwrap();
        Self::start(state, BTreeMap::new(), 1_000_000)
    }

    fn start(state: State, replicas: BTreeMap<BlockId, (Stamp, Vec<u8>)>, now_ms: u64) -> Self {
        let follower = through_a_checkpoint(&state);
        let config = Config::new(&Settings::default(), superuser().name, Security::Open);
        let mut leader = Leader::new(state, config, 1);
        let registration = datanode::Registration {
            node: fs::Node {
                id: NodeId(1),
                name: "node".to_owned(),
                rack: "/rack".to_owned(),
                address: "node".to_owned(),
            },
            protocol: PROTOCOL_VERSION,
            ..Default::default()
        };
        let session = leader.register(&superuser(), registration).unwrap();
        let mut cluster = Self {
            leader,
            follower,
            session,
            replicas,
            now_ms,
        };
        cluster.advance_clock();
        let report = cluster
            .replicas
            .keys()
            .map(|&id| cluster.stored(id))
            .collect();
        cluster.tell(report, true);
        cluster
    }

    pub fn advance_clock(&mut self) {
        self.now_ms += 1;
        self.leader.set_time(Now {
            wall_ms: self.now_ms,
            // Past the time in which DataNodes may still be reconnecting.
            uptime: Duration::from_secs(6),
        });
    }

    fn replica(&self, id: BlockId) -> Option<datanode::Replica> {
        let (stamp, bytes) = self.replicas.get(&id)?;
        let block = Block {
            id,
            stamp: *stamp,
            length: bytes.len() as u64,
        };
        Some(datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        })
    }

    fn stored(&self, id: BlockId) -> Change {
        Change::Stored(self.replica(id).unwrap())
    }

    fn tell(&mut self, changes: Vec<Change>, ends_full_report: bool) {
        let wrap = |change| datanode::Change {
            change: Some(change),
        };
        let heartbeat = datanode::Heartbeat {
            registration: None,
            space: fs::Space {
                capacity: 1 << 40,
                free: 1 << 40,
                ..Default::default()
            },
            changes: changes.into_iter().map(wrap).collect(),
            ends_full_report,
        };
        self.leader.heartbeat(self.session, heartbeat).unwrap();
    }

    /// A writer's bytes arrive.
    pub fn receive(&mut self, block: Block, bytes: &[u8]) {
        let (_, held) = self
            .replicas
            .entry(block.id)
            .or_insert((block.stamp, Vec::new()));
        held.extend(bytes);
        self.tell(vec![self.stored(block.id)], false);
    }

    /// The DataNode carries out its orders, until there are no more.
    pub fn obey(&mut self) {
        while let Some(order) = self.leader.take_orders(self.session, 1).unwrap().pop() {
            let change = match order.order.unwrap() {
                Order::Delete(id) => {
                    self.replicas.remove(&id);
                    Change::Removed(id)
                }
                Order::InitRecovery(init) => {
                    if let Some(source) = init.copy_of {
                        let start = self.replicas[&source.id].1[..source.length as usize].to_vec();
                        self.replicas.insert(init.block, (source.stamp, start));
                    }
                    Change::RecoveryInfo(RecoveryInfo {
                        block: init.block,
                        recovery: init.recovery,
                        replica: self.replica(init.block),
                        intact: true,
                        unsure: false,
                    })
                }
                Order::FinishRecovery(block) => {
                    let (stamp, bytes) = self.replicas.get_mut(&block.id).unwrap();
                    *stamp = block.stamp;
                    bytes.truncate(block.length as usize);
                    self.stored(block.id)
                }
                other => panic!("one DataNode is told {other:?}"),
            };
            self.tell(vec![change], false);
        }
    }

    /// Lets all that is under way come to its end.
    pub fn settle(&mut self) {
        loop {
            let before = self.leader.last_edit();
            self.leader.tick();
            self.obey();
            if self.leader.last_edit() == before && !self.leader.has_backlog() {
                return;
            }
        }
    }

    /// The edits pass through their stored form.
    pub fn replicate(&mut self) {
        for edit in self.leader.drain_edits() {
            let mut bytes = Vec::new();
            stored::encode_into(&mut bytes, &edit);
            self.follower
                .apply(&stored::decode_next(&mut &bytes[..]).unwrap())
                .unwrap();
        }
    }

    /// The follower goes on from a checkpoint, and must not part from the leader for that.
    pub fn checkpoint(&mut self) {
        self.replicate();
        self.follower = through_a_checkpoint(&self.follower);
        self.follower.check_invariants();
        assert!(
            sorted_records(&self.follower) == sorted_records(self.leader.state()),
            "the masters differ"
        );
    }

    pub fn fail_over(mut self) -> Self {
        self.replicate();
        Self::start(self.follower, self.replicas, self.now_ms)
    }

    pub fn restart(self) -> Self {
        Self::start(
            through_a_checkpoint(self.leader.state()),
            self.replicas,
            self.now_ms,
        )
    }
}
