//! Three NameNodes' cores and logs, the DataNodes' replica stores and the clients' pipeline rules together.

mod calls;
mod datanode;
mod disk;
mod elections;
pub mod live_jobs;
mod log;
mod master;
mod migration;
mod snapshots;
mod workload;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sengi_namenode::fs::reads;
use sengi_namenode::to_the_end;
use sengi_proto::fs::{self, Block};
use sengi_proto::{BlockId, Stamp};

use self::datanode::{DataNode, Replica};
use self::master::{Agreed, Master, superuser};
use self::snapshots::is_in_snapshot;
use self::workload::Promise;
use crate::world::{CLIENTS, MASTERS, WORKERS, World};

struct State {
    world: World,
    masters: BTreeMap<usize, RefCell<Master>>,
    agreed: RefCell<Agreed>,
    nodes: [RefCell<DataNode>; WORKERS.end],
    promises: RefCell<BTreeMap<String, Promise>>,
    files_expected: Cell<u32>,
}

#[derive(Clone)]
struct Storage(Rc<State>);

impl std::ops::Deref for Storage {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Storage {
    fn new(world: &World) -> Self {
        Self(Rc::new(State {
            world: world.clone(),
            masters: MASTERS.map(|host| (host, Master::new(host).into())).into(),
            agreed: Agreed::new().into(),
            nodes: Default::default(),
            promises: Default::default(),
            files_expected: Default::default(),
        }))
    }

    fn replicas(&self, block: BlockId) -> Vec<(usize, Replica)> {
        WORKERS
            .filter_map(|host| Some((host, self.nodes[host].borrow().replica(block)?)))
            .collect()
    }

    /// Checker: the last replica is never deleted, and no good one that the block needs.
    fn check_deletion(&self, host: usize, id: BlockId) {
        let Some(block) = self.complete_block(id) else {
            return;
        };
        let holders: Vec<usize> = self
            .replicas(id)
            .into_iter()
            .filter(|(_, replica)| replica.stamp >= block.stamp)
            .map(|(holder, _)| holder)
            .collect();
        assert!(
            holders != [host],
            "the last replica of {block:?} is deleted"
        );
        let good = sengi_proto::datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        };
        let own = self.nodes[host].borrow().replica(id);
        let needed = self.agreed.borrow().least_replication[&id];
        if own.is_some_and(|replica| replica.describe() == good) {
            assert!(
                holders.len() > needed,
                "{block:?} needs {needed} of {holders:?}, and loses {host}"
            );
        }
    }

    /// Checker: no stale replica is served.
    fn check_locations(&self, entry: &fs::Entry) {
        for located in &entry.blocks {
            if located.being_written {
                continue;
            }
            for (host, replica) in self.replicas(located.block.id) {
                let is_offered = located.nodes.iter().any(|node| node.id.0 == host as u64);
                // A new leader may not have heard of a deletion, whose remains serve no read.
                let is_remains = replica.stamp == Stamp(0);
                assert!(
                    !is_offered || is_remains || replica.stamp >= located.block.stamp,
                    "host {host} is offered with a stale {located:?}"
                );
            }
        }
    }

    fn locate(&self, path: &str) -> Option<fs::Entry> {
        let request = fs::LocateRequest {
            path: path.to_owned(),
            offset: 0,
            length: u64::MAX,
            reader_node: None,
        };
        let entry = self
            .with_leader(|leader| reads::locate(leader, &superuser(None), request))?
            .ok();
        entry.inspect(|entry| self.check_locations(entry))
    }

    /// Locates every file, and reads them in turn.
    async fn keep_reading(self) {
        for turn in 0.. {
            self.world.sleep(150).await;
            let promises = self.promises.borrow();
            for (index, (path, promise)) in promises.iter().enumerate() {
                let is_its_turn = index == turn % promises.len();
                if is_in_snapshot(path) && !is_its_turn {
                    continue;
                }
                if let Some(entry) = self.locate(path)
                    && is_its_turn
                {
                    self.check_reads(&entry, promise);
                }
            }
        }
    }

    /// Checker: whichever of the offered nodes a reader asks, it gets what was written or an error.
    fn check_reads(&self, entry: &fs::Entry, promise: &Promise) {
        for located in &entry.blocks {
            for node in &located.nodes {
                let Ok(bytes) = self.nodes[node.id.0 as usize].borrow().serve_read(located) else {
                    continue;
                };
                let written = &promise.most[located.offset as usize..];
                assert!(
                    written.starts_with(&bytes),
                    "{} serves other bytes of {located:?}",
                    node.name
                );
            }
        }
    }

    /// Checker: no acknowledged write is lost, and every replica holds what was written.
    fn check_content(&self) {
        for (path, promise) in self.promises.borrow().iter() {
            let Some(entry) = self.locate(path) else {
                assert!(promise.may_be_absent, "{path} is lost");
                continue;
            };
            assert!(
                entry.length as usize >= promise.least,
                "{path} has {} bytes of {}",
                entry.length,
                promise.least
            );
            for fs::LocatedBlock { block, offset, .. } in entry.blocks {
                let written = promise
                    .most
                    .get(offset as usize..(offset + block.length) as usize);
                let replicas = self.replicas(block.id);
                for (_, replica) in replicas {
                    let mut held = replica.read().unwrap();
                    // The file may have been appended to since.
                    if is_in_snapshot(path) {
                        held.truncate(block.length as usize);
                    }
                    assert!(
                        Some(&held[..]) == written,
                        "{path} holds bytes that nobody wrote there"
                    );
                }
            }
        }
    }

    fn unsettled(&self) -> Option<String> {
        let Some(report) = self.with_leader(|leader| to_the_end(|survey| leader.survey(survey)))
        else {
            return Some("there is no leader".to_owned());
        };
        if report.safe_mode.is_some()
            || report.open_files + report.under_replicated + report.missing > 0
        {
            return Some(format!(
                "{:?}",
                fs::ClusterReport {
                    nodes: Vec::new(),
                    ..report
                }
            ));
        }
        let mut stray: BTreeSet<BlockId> = WORKERS
            .flat_map(|host| self.nodes[host].borrow().blocks())
            .collect();
        let mut paths = self.files_in_snapshots();
        paths.extend(self.promises.borrow().keys().cloned());
        for entry in paths.iter().filter_map(|path| self.locate(path)) {
            for located in &entry.blocks {
                let Block { id, stamp, .. } = located.block;
                let replicas = self.replicas(id);
                if replicas.len() != located.replication.unwrap_or(entry.replication) as usize
                    || replicas
                        .iter()
                        .any(|(_, replica)| replica.stamp != stamp || replica.damaged)
                {
                    return Some(format!(
                        "{id} of {} is on {:?}",
                        entry.name,
                        replicas
                            .iter()
                            .map(|it| (it.0, it.1.describe()))
                            .collect::<Vec<_>>()
                    ));
                }
                stray.remove(&id);
            }
        }
        stray
            .first()
            .map(|block| format!("{block} belongs to no file"))
    }
}

pub fn simulate(world: &World) {
    let storage = Storage::new(world);
    let booted = storage.clone();
    world.disturb(&MASTERS, move |host| match host {
        _ if MASTERS.contains(&host) => booted.boot_master(host),
        _ if CLIENTS.contains(&host) => booted
            .world
            .spawn(Some(host), booted.clone().keep_writing(host)),
        _ => booted.boot_datanode(host),
    });
    world.spawn(None, storage.clone().keep_reading());
    world.spawn(None, storage.clone().keep_decommissioning());
    // Snapshots keep files from being joined or cut in place, so some runs go without.
    if world.below(2) == 0 {
        world.spawn(None, storage.clone().keep_snapshotting());
    }
    world.run(|| storage.unsettled());
    storage.check_content();
}
