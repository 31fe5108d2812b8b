//! A DataNode, by the rules of the real store. A crash loses bytes that were not synced.

use std::collections::BTreeMap;

use sengi_namenode::core::Session;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::order::Order;
use sengi_proto::datanode::{self, CopyFailure, Frozen, Heartbeat, Registration};
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, NodeId, PROTOCOL_VERSION, Stamp};

use super::Storage;
use super::master::superuser;
use crate::world::MASTER;

#[derive(Clone, Default)]
pub struct Replica {
    pub stamp: Stamp,
    pub data: Vec<u8>,
    /// Absent while not even its name is on disk.
    pub synced: Option<usize>,
    pub finalized: bool,
    pub damaged: bool,
    pub intact: bool,
    pub fence: Stamp,
    /// Rises when somebody takes the replica from its writer.
    pub claim: u64,
}

impl Replica {
    pub fn describe(&self, id: BlockId) -> datanode::Replica {
        let block = Block {
            id,
            stamp: self.stamp,
            length: self.data.len() as u64,
        };
        datanode::Replica {
            block,
            finalized: self.finalized,
            damaged: self.damaged,
        }
    }

    pub fn finalize(&mut self) {
        (self.finalized, self.synced) = (true, Some(self.data.len()));
    }
}

#[derive(Default)]
pub struct DataNode {
    pub replicas: BTreeMap<BlockId, Replica>,
    news: Vec<Change>,
    highest_edit: u64,
}

impl DataNode {
    pub fn report(&mut self, id: BlockId) {
        self.news.extend(
            self.replicas
                .get(&id)
                .map(|replica| Change::Stored(replica.describe(id))),
        );
    }
}

impl Storage {
    pub fn boot_datanode(&self, host: usize) {
        self.nodes[host].borrow_mut().replicas.retain(|_, replica| {
            let kept = self
                .world
                .random()
                .usize(replica.synced.unwrap_or(0)..=replica.data.len());
            replica.data.truncate(kept);
            (replica.intact, replica.fence, replica.claim) = (false, Stamp(0), replica.claim + 1);
            replica.synced.is_some() || self.world.below(2) == 0
        });
        let this = self.clone();
        self.world
            .keep_connecting(host, async move || this.converse(host).await);
    }

    /// One stream. What is under way when it breaks is lost.
    async fn converse(&self, host: usize) -> Option<()> {
        let (node, life) = (&self.nodes[host], self.world.life(MASTER));
        let name = format!("node-{host}");
        let info = fs::Node {
            id: NodeId(host as u64),
            address: name.clone(),
            name,
            rack: format!("/rack-{}", host % 2),
        };
        let registration = Registration {
            node: info,
            protocol: PROTOCOL_VERSION,
            cluster_id: None,
            highest_edit: node.borrow().highest_edit,
        };
        let session = self
            .exchange(host, life, |core| {
                core.register(&superuser(None), registration)
            })
            .await?
            .unwrap();
        node.borrow_mut().news.clear();
        let held: Vec<BlockId> = node.borrow().replicas.keys().copied().collect();
        held.into_iter().for_each(|id| node.borrow_mut().report(id));
        let mut is_first = true;
        while self
            .beat(host, life, session, std::mem::take(&mut is_first))
            .await
            .is_some()
        {
            self.world.sleep(60).await;
        }
        self.exchange(host, life, |core| core.disconnect(session))
            .await
    }

    async fn beat(
        &self,
        host: usize,
        life: u64,
        session: Session,
        ends_full_report: bool,
    ) -> Option<()> {
        self.rot(host);
        // The real node reports a replica when its writer's connection ends, for whatever reason.
        if self.world.below(30) == 0 {
            let node = &mut *self.nodes[host].borrow_mut();
            node.news.extend(
                node.replicas
                    .iter()
                    .filter(|(_, it)| !it.finalized)
                    .map(|(&id, it)| Change::Stored(it.describe(id))),
            );
        }
        let changes = self.nodes[host]
            .borrow_mut()
            .news
            .drain(..)
            .map(|it| datanode::Change { change: Some(it) })
            .collect();
        let space = fs::Space {
            capacity: 1 << 40,
            free: 1 << 39,
            failed_folders: Vec::new(),
        };
        let heartbeat = Heartbeat {
            registration: None,
            space,
            changes,
            ends_full_report,
        };
        let answer = self.exchange(host, life, |core| {
            heartbeat
                .changes
                .iter()
                .for_each(|change| self.world.note(|| format!("host {host} says {change:?}")));
            core.heartbeat(session, heartbeat)
                .and_then(|()| Ok((core.take_orders(session, usize::MAX)?, core.last_edit())))
        });
        let (orders, edit) = answer.await?.ok()?;
        self.nodes[host].borrow_mut().highest_edit = edit;
        for order in orders.into_iter().filter_map(|order| order.order) {
            self.world.note(|| format!("host {host} is told {order:?}"));
            if let Order::Delete(id) = order {
                self.check_deletion(host, id);
                let node = &mut self.nodes[host].borrow_mut();
                node.replicas.remove(&id);
                node.news.push(Change::Removed(id));
            } else {
                self.world
                    .spawn(Some(host), self.clone().carry_out(host, order));
            }
        }
        Some(())
    }

    /// Damages a replica that has two sound twins, and finds that out.
    fn rot(&self, host: usize) {
        let chosen = self.world.mishap(150).then(|| {
            self.world
                .random()
                .choice(self.nodes[host].borrow().replicas.keys().copied())
        });
        let Some(block) = chosen
            .flatten()
            .and_then(|id| self.master.borrow().core.settled(id))
        else {
            return;
        };
        let is_sound = |it: &Replica| it.finalized && !it.damaged && it.stamp == block.stamp;
        if self
            .replicas(block.id)
            .iter()
            .filter(|(other, it)| *other != host && is_sound(it))
            .count()
            >= 2
        {
            let node = &mut self.nodes[host].borrow_mut();
            node.replicas
                .entry(block.id)
                .and_modify(|replica| replica.damaged = true);
            node.report(block.id);
        }
    }

    async fn carry_out(self, host: usize, order: Order) {
        self.world.delay().await;
        if let Order::Copy(datanode::Copy { block, target }) = order {
            if self.copy(host, block, target.id.0 as usize).await.is_none() {
                self.nodes[host]
                    .borrow_mut()
                    .news
                    .push(Change::CopyFailed(CopyFailure {
                        block: block.id,
                        target: target.id,
                    }));
            }
            return;
        }
        let node = &mut *self.nodes[host].borrow_mut();
        match order {
            Order::Freeze(datanode::Freeze { block, recovery }) => {
                let mut frozen = Frozen {
                    block,
                    recovery,
                    replica: None,
                    intact: false,
                    unsure: false,
                };
                if let Some(replica) = node.replicas.get_mut(&block) {
                    (replica.fence, replica.claim) =
                        (replica.fence.max(recovery), replica.claim + 1);
                    (frozen.replica, frozen.intact) = (
                        Some(replica.describe(block)),
                        replica.intact && !replica.finalized,
                    );
                }
                node.news.push(Change::Frozen(frozen));
            }
            Order::Seal(Block { id, stamp, length }) => {
                if let Some(replica) = node
                    .replicas
                    .get_mut(&id)
                    .filter(|it| it.fence == stamp && it.data.len() as u64 >= length)
                {
                    replica.data.truncate(length as usize);
                    replica.stamp = stamp;
                    replica.finalize();
                    node.report(id);
                }
            }
            _ => {}
        }
    }

    async fn copy(&self, host: usize, block: Block, target: usize) -> Option<()> {
        let sound = datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        };
        let source = self.nodes[host]
            .borrow()
            .replicas
            .get(&block.id)
            .filter(|it| it.describe(block.id) == sound)?
            .clone();
        self.world.travel(host, target).await.then_some(())?;
        {
            let node = &mut *self.nodes[target].borrow_mut();
            let old = node.replicas.get(&block.id).cloned().unwrap_or_default();
            (old.stamp <= block.stamp).then_some(())?;
            node.replicas.insert(
                block.id,
                Replica {
                    fence: Stamp(0),
                    claim: old.claim + 1,
                    ..source
                },
            );
            node.report(block.id);
        }
        self.world.travel(target, host).await.then_some(())
    }
}
