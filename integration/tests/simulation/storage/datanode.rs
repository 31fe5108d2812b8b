//! A DataNode: the production replica store on a fake disk, with messages in place of sockets.
//!
//! There is one thread, so nothing may wait for a replica's writer to let go. Where the real node
//! closes that writer's connection and waits, this one closes it beforehand.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use sengi_base::{Result, error, fail};
use sengi_datanode::Fence;
use sengi_datanode::store::{self, BlockReceiver, Durability, Service, Store, Volume, Volumes};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, CopyFailure, Heartbeat, Registration};
use sengi_proto::fs::{self, Block};
use sengi_proto::packet::{Packet, PacketHeader};
use sengi_proto::transfer::{OpWriteBlock, Stage};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION, Stamp};

use super::Storage;
use super::calls::Session;
use super::disk::{FakeDisk, ROOT};
use crate::world::MASTERS;

/// How long a node waits for a silent writer.
const SILENCE_LIMIT_MS: u64 = 5000;

/// What the checkers see of a replica.
pub struct Replica {
    pub stamp: Stamp,
    pub damaged: bool,
    stored: Arc<store::Replica<FakeDisk>>,
}

impl Replica {
    pub fn describe(&self) -> datanode::Replica {
        self.stored.describe()
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let state = self.stored.state();
        let files = self.stored.open_to_read()?;
        files.read_verified(0..state.written.length, state.checksum_kind, state.written)
    }
}

/// A writer's end of its connection to one node.
#[derive(Clone, Copy)]
pub struct Connection {
    pub host: usize,
    block: BlockId,
    number: u64,
}

/// The node's end.
struct OpenWrite {
    number: u64,
    receiver: BlockReceiver<FakeDisk>,
    last_heard_ms: u64,
}

pub struct DataNode {
    disk: FakeDisk,
    /// While the host is down, that of its last process, for the checkers.
    store: Store<FakeDisk>,
    writes: BTreeMap<BlockId, OpenWrite>,
    connections_accepted: u64,
    highest_edit: u64,
    fence: Fence,
}

impl Default for DataNode {
    fn default() -> Self {
        let disk = FakeDisk::default();
        Self {
            store: load_store(&disk),
            disk,
            writes: BTreeMap::new(),
            connections_accepted: 0,
            highest_edit: 0,
            fence: Fence::default(),
        }
    }
}

fn load_store(disk: &FakeDisk) -> Store<FakeDisk> {
    let volume = Volume::open(disk.clone(), Path::new(ROOT), 0, Service::Full).unwrap();
    Store::load(Volumes::new(vec![Arc::new(volume)], Vec::new())).unwrap()
}

impl DataNode {
    pub fn replica(&self, id: BlockId) -> Option<Replica> {
        let stored = self.store.get(id).ok()?;
        let state = stored.state();
        Some(Replica {
            stamp: state.stamp,
            damaged: state.is_corrupt(),
            stored,
        })
    }

    /// In order, which the store's are not.
    pub fn blocks(&self) -> Vec<BlockId> {
        let mut blocks: Vec<_> = self.store.all().iter().map(|replica| replica.id).collect();
        blocks.sort();
        blocks
    }

    /// As much of a block as a reader would ask for.
    pub fn serve_read(&self, located: &fs::LocatedBlock) -> Result<Vec<u8>> {
        let (replica, state) = self.store.get_current(located.block)?;
        let mut bytes = replica.open_to_read()?.read_verified(
            0..state.written.length,
            state.checksum_kind,
            state.written,
        )?;
        let length = if located.being_written {
            state.visible
        } else {
            located.block.length
        };
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    fn verify(&self, id: BlockId) {
        if let Ok(replica) = self.store.get(id) {
            self.store.verify(&replica, drop);
        }
    }

    fn close_write(&mut self, id: BlockId) {
        if let Some(write) = self.writes.remove(&id) {
            write.receiver.close(&self.store);
        }
    }

    fn close_silent_writes(&mut self, now_ms: u64) {
        let is_silent = |write: &OpenWrite| now_ms > write.last_heard_ms + SILENCE_LIMIT_MS;
        for (_, write) in self.writes.extract_if(.., |_, write| is_silent(write)) {
            write.receiver.close(&self.store);
        }
    }

    /// Takes a whole replica from another node.
    fn receive_copy(&mut self, block: Block, request: &OpWriteBlock, data: &Packet) -> Result<()> {
        let mut receiver = BlockReceiver::open(&self.store, block, request, Durability::Synced)?;
        let last = Packet {
            header: PacketHeader::last(block.length, 1),
            ..Packet::default()
        };
        if let Some(old) = self.replica(block.id)
            && old.stamp <= block.stamp
        {
            self.close_write(block.id);
        }
        let outcome = [data, &last].into_iter().try_for_each(|packet| {
            receiver.verify(packet)?;
            receiver.receive(&self.store, packet)
        });
        receiver.close(&self.store);
        outcome
    }
}

impl Storage {
    /// Starts a process after a power cut, or after only the last process was killed.
    pub fn boot_datanode(&self, host: usize) {
        // The store names temporary files by this thread's generator.
        fastrand::seed(self.world.below(u64::MAX));
        let node = &mut *self.nodes[host].borrow_mut();
        if node.disk.is_off() || self.world.below(4) > 0 {
            node.disk.lose_unsynced(&mut self.world.random());
        }
        node.disk.power_on();
        node.writes.clear();
        node.fence = Fence::default();
        node.store = load_store(&node.disk);
        node.store.check_volumes();
        node.store.check_invariants();
        // The scrubber's first round, since the mark on a corrupt replica is not synced.
        for replica in node.blocks().into_iter().filter_map(|id| node.replica(id)) {
            if replica.describe().finalized {
                node.store.verify(&replica.stored, drop);
            }
        }
        for master in MASTERS {
            let this = self.clone();
            self.world
                .keep_connecting(host, async move || this.converse(host, master).await);
        }
    }

    /// Lets a node work on its disk, during which its power may fail.
    fn on_node<T>(&self, host: usize, work: impl FnOnce(&mut DataNode) -> Result<T>) -> Result<T> {
        let node = &mut *self.nodes[host].borrow_mut();
        if self.world.mishap(150) {
            node.disk.cut_power_after(self.world.below(8));
        }
        let outcome = work(node);
        if node.disk.is_off() {
            let this = self.clone();
            let downtime = 1 + self.world.below(3000);
            self.world
                .crash(host, downtime, move || this.boot_datanode(host));
            fail!(Unavailable, "host {host} has lost its power");
        }
        node.disk.power_on();
        node.store.check_invariants();
        outcome
    }

    // Writes from clients.

    pub fn accept_write(&self, host: usize, request: &OpWriteBlock) -> Result<Connection> {
        let block = request.header.base_header.block.block();
        self.on_node(host, |node| {
            if request.stage() != Stage::Create {
                node.close_write(block.id);
            }
            let receiver = BlockReceiver::open(&node.store, block, request, Durability::Synced)?;
            node.connections_accepted += 1;
            let number = node.connections_accepted;
            let write = OpenWrite {
                number,
                receiver,
                last_heard_ms: self.world.now(),
            };
            node.writes.insert(block.id, write);
            Ok(Connection {
                host,
                block: block.id,
                number,
            })
        })
    }

    pub fn receive_packet(&self, connection: Connection, packet: &Packet) -> Result<()> {
        self.on_node(connection.host, |node| {
            let write = match node.writes.get_mut(&connection.block) {
                Some(write) if write.number == connection.number => write,
                _ => fail!(Unavailable, "the connection is closed"),
            };
            write.last_heard_ms = self.world.now();
            write.receiver.verify(packet).unwrap();
            let outcome = write.receiver.receive(&node.store, packet);
            // A real node first waits for the nodes after it, so readers see no more there.
            if outcome.is_ok() {
                write.receiver.replica().acknowledge(packet.header.end());
            }
            if outcome.is_err() || packet.header.last_packet_in_block {
                node.close_write(connection.block);
            }
            outcome
        })
    }

    // The streams to the NameNodes.

    /// One stream. What is under way when it breaks is lost.
    async fn converse(&self, host: usize, master: usize) -> Option<()> {
        let node = &self.nodes[host];
        let name = format!("node-{host}");
        let registration = Registration {
            node: fs::Node {
                id: NodeId(host as u64),
                address: name.clone(),
                name,
                rack: format!("/rack-{}", host % 2),
            },
            protocol: PROTOCOL_VERSION,
            cluster_id: None,
            highest_edit: node.borrow().highest_edit,
            folders: None,
        };
        node.borrow_mut().fence.open(&master.to_string());
        let (session, answer) = self.register(host, master, registration).await?;
        if let Some(term) = answer.term {
            node.borrow_mut().fence.raise(term);
        }
        let (mut full_report, changes) = node.borrow().store.start_reporting();
        // The store's order differs from run to run.
        full_report.sort_by_key(|change| match change {
            Change::Stored(replica) => replica.block.id,
            _ => unreachable!("a full report lists replicas"),
        });
        let mut heartbeat = Heartbeat {
            ends_full_report: true,
            ..self.message(host, full_report)
        };
        while self.beat(host, session, heartbeat).await.is_some() {
            if answer.term.is_some() {
                self.world.sleep(60).await;
                self.rot(host);
                node.borrow_mut().close_silent_writes(self.world.now());
            } else {
                self.world.sleep(400).await;
            }
            heartbeat = self.message(host, changes.take().unwrap());
        }
        self.disconnect(session).await
    }

    fn message(&self, host: usize, changes: Vec<Change>) -> Heartbeat {
        let wrap = |change| datanode::Change {
            change: Some(change),
        };
        Heartbeat {
            registration: None,
            space: self.nodes[host].borrow().store.volumes().space(),
            changes: changes.into_iter().map(wrap).collect(),
            ends_full_report: false,
        }
    }

    async fn beat(&self, host: usize, session: Session, heartbeat: Heartbeat) -> Option<()> {
        let answer = self.heartbeat(session, heartbeat).await?;
        let is_trimming = |order: &datanode::Order| matches!(order.order, Some(Order::Delete(id)) if self.complete_block(id).is_some());
        // The worst time for an election.
        if answer.orders.iter().any(is_trimming) && self.world.mishap(4) {
            self.unseat(session.master);
            self.world.sleep(self.world.below(12_000)).await;
        }
        if !self.nodes[host]
            .borrow()
            .fence
            .admits(&session.master.to_string(), answer.term)
        {
            return Some(());
        }
        let highest_edit = self.nodes[host].borrow().highest_edit;
        self.nodes[host].borrow_mut().highest_edit = highest_edit.max(answer.durable_edit);
        for order in answer.orders.into_iter().filter_map(|order| order.order) {
            self.world.note(|| format!("host {host} is told {order:?}"));
            // As on the real node, only an invalidation takes effect before the next order.
            if let Order::Delete(id) = order {
                self.check_deletion(host, id);
                let invalidated = self.nodes[host].borrow().store.invalidate(id);
                if let Some(replica) = invalidated {
                    let deletion = self.clone().delete_replica(host, replica);
                    self.world.spawn(Some(host), deletion);
                }
            } else {
                let work = self.clone().carry_out(host, order);
                self.world.spawn(Some(host), work);
            }
        }
        Some(())
    }

    async fn delete_replica(self, host: usize, replica: Arc<store::Replica<FakeDisk>>) {
        self.world.delay().await;
        let _ = self.on_node(host, |node| {
            node.close_write(replica.id);
            node.store.delete(&replica);
            Ok(())
        });
    }

    async fn carry_out(self, host: usize, order: Order) {
        self.world.delay().await;
        let outcome = match order {
            Order::InitRecovery(init) => self.on_node(host, |node| {
                node.close_write(init.block);
                node.store.init_recovery(init)
            }),
            Order::FinishRecovery(block) => self.on_node(host, |node| {
                node.close_write(block.id);
                node.store.finish_recovery(block)
            }),
            Order::Verify(id) => {
                self.nodes[host].borrow().verify(id);
                Ok(())
            }
            Order::Copy(datanode::Copy { block, target, .. }) => {
                let outcome = self.copy(host, block, target.id.0 as usize).await;
                if outcome.is_err() {
                    let failure = Change::CopyFailed(CopyFailure {
                        block: block.id,
                        target: target.id,
                    });
                    self.nodes[host].borrow().store.queue_change(failure);
                }
                outcome
            }
            Order::Delete(_) => unreachable!("it is carried out at once"),
        };
        if let Err(error) = outcome {
            self.world
                .note(|| format!("host {host} fails an order: {error}"));
        }
    }

    async fn copy(&self, host: usize, block: Block, target: usize) -> Result<()> {
        let source = self.nodes[host].borrow().replica(block.id);
        let source = source.ok_or_else(|| error!(NotFound, "it has no {}", block.id))?;
        let found = source.describe();
        if found.block != block || !found.finalized || found.damaged {
            fail!(Damaged, "the replica has changed since the order");
        }
        let data = source
            .read()
            .inspect_err(|_| self.nodes[host].borrow().verify(block.id))?;
        let kind = source.stored.state().checksum_kind;
        let mut packet = Packet {
            header: PacketHeader::data(0, 0, data.len()),
            checksums: Vec::new(),
            data,
        };
        kind.extend(&mut packet.checksums, &packet.data);
        let request = OpWriteBlock {
            stage: Stage::TransferFinalized.into(),
            requested_checksum: kind.into(),
            ..OpWriteBlock::default()
        };
        self.reach(host, target).await?;
        self.on_node(target, |node| node.receive_copy(block, &request, &packet))?;
        self.reach(target, host).await
    }

    /// Takes a message's time, and fails if it is lost.
    pub async fn reach(&self, from: usize, to: usize) -> Result<()> {
        if !self.world.travel(from, to).await {
            fail!(Unavailable, "host {from} cannot reach host {to}");
        }
        Ok(())
    }

    /// Now and then corrupts a replica that has two sound twins, and has the scrubber find that.
    fn rot(&self, host: usize) {
        if !self.world.mishap(150) {
            return;
        }
        let node = self.nodes[host].borrow();
        let chosen = self.world.random().choice(node.blocks());
        let Some(block) = chosen.and_then(|id| self.complete_block(id)) else {
            return;
        };
        let sound = datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        };
        let mut replicas = self.replicas(block.id);
        replicas.retain(|(_, replica)| replica.describe() == sound);
        let own = replicas.iter().find(|(holder, _)| *holder == host);
        if let Some((_, own)) = own
            && replicas.len() >= 3
            && block.length > 0
        {
            let offset = self.world.below(block.length) as usize;
            node.disk.rot(&own.stored.path(), offset);
            node.verify(block.id);
        }
    }
}
