//! A replica's state in memory, and the sole right to change its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sengi_base::{Result, fail};
use sengi_net::Stream;
use sengi_proto::fs::Block;
use sengi_proto::{BlockId, Stamp, datanode};

use super::header::{Extent, Header};
use super::volume::Volume;

/// How long an evicted writer may take to let go, as it may be waiting for the disk.
const EVICTION_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct State {
    pub header: Header,
    /// What the files hold, synced or not.
    pub written: Extent,
    /// What every node down the pipeline has acknowledged.
    pub visible: u64,
    /// This process has written it, and so has lost none of it.
    pub intact: bool,
    /// The disk refused its files at the start, so they may hold anything.
    pub unread: bool,
    /// The stamp of a recovery that has begun. Only later stamps may write.
    pub fence: Stamp,
    pub last_verified: Option<Instant>,
}

impl State {
    pub fn new(header: Header, written: Extent) -> Self {
        Self {
            header,
            written,
            visible: written.length,
            intact: false,
            unread: false,
            fence: Stamp(0),
            last_verified: None,
        }
    }
}

pub struct Replica {
    pub id: BlockId,
    pub volume: Arc<Volume>,
    state: Mutex<State>,
    /// While claimed: the connections whose closing makes the claimant stop.
    claimant: Mutex<Option<Vec<Stream>>>,
    released: Condvar,
}

impl Replica {
    pub fn new(id: BlockId, volume: Arc<Volume>, state: State) -> Arc<Self> {
        Arc::new(Self {
            id,
            volume,
            state: Mutex::new(state),
            claimant: Mutex::default(),
            released: Condvar::new(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.volume.path_of(self.id)
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock())
    }

    pub fn describe(&self) -> datanode::Replica {
        let State {
            header, written, ..
        } = self.state();
        let block = Block {
            id: self.id,
            stamp: header.stamp,
            length: written.length,
        };
        datanode::Replica {
            block,
            finalized: header.finalized,
            damaged: header.damaged,
        }
    }

    pub fn try_claim(self: &Arc<Self>) -> Option<Claim> {
        let mut claimant = self.claimant.lock();
        claimant.is_none().then(|| {
            *claimant = Some(Vec::new());
            Claim(self.clone())
        })
    }

    /// Takes the replica, from its current writer if it has one.
    pub fn claim(self: &Arc<Self>) -> Result<Claim> {
        let deadline = Instant::now() + EVICTION_LIMIT;
        let mut claimant = self.claimant.lock();
        while let Some(connections) = claimant.as_mut() {
            connections
                .drain(..)
                .for_each(|connection| connection.close());
            if self
                .released
                .wait_until(&mut claimant, deadline)
                .timed_out()
            {
                fail!(Busy, "the previous writer of {} does not stop", self.id);
            }
        }
        *claimant = Some(Vec::new());
        Ok(Claim(self.clone()))
    }
}

pub struct Claim(pub Arc<Replica>);

impl Claim {
    /// Names a connection that the next claimant may close.
    pub fn interrupt_through(&self, connection: &Stream) {
        self.0
            .claimant
            .lock()
            .iter_mut()
            .for_each(|connections| connections.push(connection.clone()));
        self.0.released.notify_all();
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *self.0.claimant.lock() = None;
        self.0.released.notify_all();
    }
}
