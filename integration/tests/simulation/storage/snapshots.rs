//! An operator who takes snapshots of all files, by hand and by a schedule, and keeps setting quotas.

use std::collections::VecDeque;

use sengi_base::Result;
use sengi_namenode::fs::reads;
use sengi_namenode::to_the_end;
use sengi_proto::{fs, quotas, snapshots};

use super::Storage;
use super::calls::Account;
use super::master::superuser;
use super::workload::Promise;
use crate::world::{CLIENTS, FAULTS_END_MS};

const SNAPSHOTS: &str = "/.snapshot";
const KEPT_BY_HAND: usize = 2;

pub fn is_in_snapshot(path: &str) -> bool {
    path.starts_with(SNAPSHOTS)
}

impl Storage {
    pub async fn keep_snapshotting(self) {
        let world = &self.world;
        let schedule = snapshots::ScheduleSnapshotsRequest {
            folder: "/".to_owned(),
            schedule: Some(snapshots::Schedule {
                every_ms: 7000,
                keep: 1,
            }),
        };
        let _ = self.ask(CLIENTS.start, Account::Superuser, schedule).await;
        let mut names = VecDeque::new();
        while world.now() < FAULTS_END_MS {
            world.sleep(world.below(6000)).await;
            let name = world.now().to_string();
            let _ = self.create_snapshot(&name).await;
            names.push_back(name);
            if names.len() > KEPT_BY_HAND {
                let doomed = world.random().usize(..names.len());
                let _ = self.delete_snapshot(names.remove(doomed).unwrap()).await;
            }
            // Now and then it is too small for any new block.
            let quota = quotas::SetQuotaRequest {
                path: "/".to_owned(),
                names: 1000,
                space: if world.below(8) == 0 { 10_000 } else { 1 << 30 },
                storage_type: None,
            };
            let _ = self.ask(CLIENTS.start, Account::Superuser, quota).await;
        }
    }

    async fn create_snapshot(&self, name: &str) -> Result<()> {
        let mut before = self.promises.borrow().clone();
        before.retain(|path, _| !is_in_snapshot(path));
        let request = snapshots::CreateSnapshotRequest {
            folder: "/".to_owned(),
            name: Some(name.to_owned()),
        };
        let top = self
            .ask(CLIENTS.start, Account::Superuser, request)
            .await?
            .path;
        let mut promises = self.promises.borrow_mut();
        for (path, before) in before {
            if let Some(promise) = Promise::in_snapshot(&before, &promises[&path]) {
                promises.insert(format!("{top}{path}"), promise);
            }
        }
        Ok(())
    }

    async fn delete_snapshot(&self, name: String) -> Result<fs::Done> {
        let top = format!("{SNAPSHOTS}/{name}/");
        self.promises
            .borrow_mut()
            .retain(|path, _| !path.starts_with(&top));
        let folder = "/".to_owned();
        self.ask(
            CLIENTS.start,
            Account::Superuser,
            snapshots::DeleteSnapshotRequest { folder, name },
        )
        .await
    }

    /// A look behind the scenes: the path of each file in each snapshot, promised or not.
    pub fn files_in_snapshots(&self) -> Vec<String> {
        let paths_in = |path: String| {
            let request = fs::ListRequest {
                path: path.clone(),
                ..Default::default()
            };
            let listing = self.with_leader(|leader| {
                to_the_end(|progress| {
                    reads::list(leader, &superuser(None), &request, progress).transpose()
                })
                .ok()
            });
            let entries = listing.flatten().unwrap_or_default().entries.into_iter();
            entries.map(move |entry| format!("{path}/{}", entry.name))
        };
        paths_in(SNAPSHOTS.to_owned()).flat_map(paths_in).collect()
    }
}
