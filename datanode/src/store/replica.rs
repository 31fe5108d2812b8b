//! A replica that threads share, and the sole right to change its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sengi_base::{Result, fail};
use sengi_net::Stream;
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, datanode};

use super::files::Files;
use super::state::State;
use super::volume::Volume;
use sengi_server::disk::{Access, Disk};

/// How long an evicted writer may take to let go, as it may be waiting for the disk.
const EVICTION_LIMIT: Duration = Duration::from_secs(20);

pub struct Replica<D> {
    pub id: BlockId,
    pub volume: Arc<Volume<D>>,
    state: Mutex<State>,
    /// While claimed: the connections whose closing makes the claimant stop.
    claimant: Mutex<Option<Vec<Stream>>>,
    released: Condvar,
}

impl<D: Disk> Replica<D> {
    pub(super) fn new(id: BlockId, volume: Arc<Volume<D>>, state: State) -> Arc<Self> {
        Arc::new(Self {
            id,
            volume,
            state: Mutex::new(state),
            claimant: Mutex::default(),
            released: Condvar::new(),
        })
    }

    /// Where the data file lies.
    pub fn path(&self) -> PathBuf {
        self.volume.path_of(self.id)
    }

    pub fn open_to_read(&self) -> Result<Files<D>> {
        Files::open(&self.volume.disk, &self.path(), Access::Read)
    }

    pub(super) fn open_to_write(&self) -> Result<Files<D>> {
        Files::open(&self.volume.disk, &self.path(), Access::ReadWrite)
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock())
    }

    /// Lets readers see the bytes up to `end`, which the rest of the pipeline has acknowledged.
    pub fn acknowledge(&self, end: u64) {
        self.state.lock().acknowledge(end);
    }

    /// Its entry in a block report.
    pub fn describe(&self) -> datanode::Replica {
        let state = self.state();
        datanode::Replica {
            block: Block {
                id: self.id,
                stamp: state.stamp,
                length: state.written.length,
            },
            finalized: state.is_finalized(),
            damaged: state.is_corrupt(),
        }
    }

    pub(super) fn try_claim(self: &Arc<Self>) -> Option<Claim<D>> {
        let mut claimant = self.claimant.lock();
        if claimant.is_some() {
            return None;
        }
        *claimant = Some(Vec::new());
        Some(Claim(self.clone()))
    }

    /// Takes the replica, from its current writer if it has one.
    pub(super) fn claim(self: &Arc<Self>) -> Result<Claim<D>> {
        let deadline = Instant::now() + EVICTION_LIMIT;
        let mut claimant = self.claimant.lock();
        while let Some(connections) = claimant.as_mut() {
            for connection in connections.drain(..) {
                connection.close();
            }
            let wait = self.released.wait_until(&mut claimant, deadline);
            if wait.timed_out() {
                fail!(Busy, "the previous writer of {} does not stop", self.id);
            }
        }
        *claimant = Some(Vec::new());
        Ok(Claim(self.clone()))
    }
}

/// The sole right to change a replica's files, until it is dropped.
pub struct Claim<D>(Arc<Replica<D>>);

impl<D> Claim<D> {
    pub fn replica(&self) -> &Arc<Replica<D>> {
        &self.0
    }

    /// Names a connection that the next claimant may close.
    pub fn interrupt_through(&self, connection: &Stream) {
        let replica = self.replica();
        replica
            .claimant
            .lock()
            .as_mut()
            .expect("a replica has a claimant while its claim exists")
            .push(connection.clone());
        // The next claimant may be waiting already.
        replica.released.notify_all();
    }
}

impl<D> Drop for Claim<D> {
    fn drop(&mut self) {
        let replica = self.replica();
        *replica.claimant.lock() = None;
        replica.released.notify_all();
    }
}
