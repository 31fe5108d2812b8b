//! Agreement between the masters on one log, by Raft. The protocol itself is openraft's.
//!
//! The masters elect a leader for a **term**. An entry is **committed** once a majority has it on disk,
//! and every later leader then has it too. One master is a majority of one, and takes the same path.
//!
//! ```text
//! request -> core: edits -> round -> Raft -> this journal     -+
//!                                         -> others' journals -+-> committed -> the answer leaves
//!                                                                            -> standbys apply it
//! ```
//!
//! | To learn                                                  | Read               |
//! |-----------------------------------------------------------|--------------------|
//! | When the core is promoted and deposed, and how rounds run | `leadership.rs`    |
//! | How masters are added, replaced and removed               | `membership.rs`    |
//! | How an empty master founds a cluster or joins one         | `joining.rs`       |
//! | What Raft is given as its log, and as its state machine   | `storage.rs`, `machine.rs` |
//! | How Raft's messages are sent, and received                | `peers.rs`, `exchange.rs` |
//! | When checkpoints are built, and the log is cut            | `checkpointer.rs`  |
//!
//! Reads never rest on a clock: each waits for a round, in which a majority confirms the leader.
//! Left out: reads at standbys, and masters that only vote.

mod checkpointer;
pub mod exchange;
pub mod joining;
mod leadership;
mod machine;
mod membership;
mod peers;
mod storage;
mod types;

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, RaftMetrics, SnapshotPolicy};
use sengi_base::{Error, Result, error};
use sengi_net::rpc::Connection;
use sengi_proto::MasterId;
use sengi_server::disk::LocalDisk;
use tokio::sync::{Mutex, Notify, watch};

pub use self::checkpointer::CheckpointCommand;
use self::checkpointer::Checkpointer;
use self::machine::Machine;
use self::peers::Peers;
use self::storage::Storage;
use self::types::{Raft, Types};
use crate::log::folder::{Folder, Opened};
use crate::shared_core::SharedCore;

const HEARTBEAT_MS: u64 = 100;
/// A follower stands for election after the longer of these and then a time between the two.
const ELECTION_MS: [u64; 2] = [350, 700];
/// A follower that has heard nothing for this long no longer sends callers to its leader.
const LEADER_SILENCE: Duration = Duration::from_millis(400);
const POLL: Duration = Duration::from_millis(10);

/// Where the active NameNode is.
#[derive(Clone, PartialEq)]
pub enum Active {
    Here,
    At(String),
}

/// This master's part in the consensus. The modules beside this one each add the methods of a subject.
pub struct Consensus {
    id: MasterId,
    address: String,
    raft: Raft,
    core: Arc<SharedCore>,
    storage: Storage,
    peers: Arc<Peers>,
    checkpointer: Checkpointer,
    /// The master that the leader has been asked to hand over to.
    successor: watch::Sender<Option<MasterId>>,
    /// Held for the whole of a change of the masters.
    changing: Mutex<()>,
    /// A master has greeted this one under another id.
    call_for_another: Notify,
}

impl Consensus {
    pub async fn start(
        address: String,
        folder: Folder<LocalDisk>,
        opened: Opened<LocalDisk>,
        core: Arc<SharedCore>,
        command: CheckpointCommand,
    ) -> Result<Arc<Self>> {
        let id = opened.id;
        let config = core.step(|core| core.config().clone());
        if let Some(committed) = opened.committed {
            core.step(|core| core.load(committed));
        }
        let storage = Storage::start(folder, opened.journal, opened.writer, opened.checkpoint);
        let machine = Machine::new(core.clone(), storage.clone());
        let peers = Arc::new(Peers::new(&config));
        let raft = Raft::new(id, raft_config(), peers.network(), storage.clone(), machine)
            .await
            .map_err(Error::other)?;
        Ok(Arc::new(Self {
            id,
            address,
            raft,
            core,
            storage,
            peers,
            checkpointer: Checkpointer::new(command, config.checkpoint_edits),
            successor: watch::Sender::default(),
            changing: Mutex::default(),
            call_for_another: Notify::new(),
        }))
    }

    pub fn id(&self) -> MasterId {
        self.id
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// A connection to just this master.
    pub fn connection_to(&self, address: &str) -> Result<Connection> {
        self.peers.connection_to(address)
    }

    fn inspect<T>(&self, inspect: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        inspect(&self.raft.metrics().borrow_watched())
    }

    /// The master that began the log, unless this one has none yet.
    pub fn founder(&self) -> Option<MasterId> {
        Some(self.storage.checkpoint()?.founder)
    }

    pub fn is_voter(&self) -> bool {
        self.inspect(|metrics| {
            metrics
                .membership_config
                .voter_ids()
                .any(|id| id == self.id)
        })
    }

    pub fn term(&self) -> u64 {
        self.inspect(|metrics| metrics.current_term)
    }

    /// How many entries are known to be committed, and are not applied here yet.
    pub fn unapplied_entries(&self) -> u64 {
        self.inspect(|metrics| {
            let committed = metrics.cluster_committed.map_or(0, |id| id.index);
            committed.saturating_sub(metrics.last_applied.map_or(0, |id| id.index))
        })
    }

    /// As far as this master can tell without asking.
    pub fn active(&self) -> Option<Active> {
        if self.core.standing().is_active {
            return Some(Active::Here);
        }
        self.inspect(|metrics| {
            let leader = metrics.current_leader.filter(|&leader| leader != self.id)?;
            if metrics.last_leader_contact?.elapsed() > LEADER_SILENCE {
                return None;
            }
            let member = metrics.membership_config.get_node(&leader)?;
            Some(Active::At(member.addr.clone()))
        })
    }

    /// Waits out an election, for so long.
    pub async fn find_active(&self, limit: Duration) -> Result<Active> {
        let mut waited = Duration::ZERO;
        loop {
            if let Some(active) = self.active() {
                return Ok(active);
            }
            if waited >= limit {
                return Err(self.why_none_is_active());
            }
            let _ = tokio::time::timeout(POLL, self.core.wait_until(|it| it.is_active)).await;
            waited += POLL;
        }
    }

    pub fn why_none_is_active(&self) -> Error {
        let membership = self.inspect(|metrics| metrics.membership_config.clone());
        let own = &self.address;
        if membership.get_node(&self.id).is_none() {
            return error!(
                Unavailable,
                "the NameNode at {own} is not one of a cluster's masters"
            );
        }
        let mut missing = Vec::new();
        for voter in membership.voter_ids() {
            if self.peers.is_unreachable(voter) {
                missing.extend(
                    membership
                        .get_node(&voter)
                        .map(|member| member.addr.as_str()),
                );
            }
        }
        missing.sort_unstable();
        let voters = membership.voter_ids().count();
        if 2 * missing.len() < voters {
            return error!(
                Unavailable,
                "no NameNode is active yet, says the one at {own}"
            );
        }
        let missing = missing.join(" and ");
        error!(
            Unavailable,
            "there is no majority of the {voters} masters: {own} cannot reach {missing}"
        )
    }
}

fn raft_config() -> Arc<openraft::Config> {
    Arc::new(openraft::Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS[0],
        election_timeout_max: ELECTION_MS[1],
        // A master that comes back must not unseat a leader that the others still hear.
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // A last record that the disk has zeroed cannot be told from a torn one. A leader sends it again.
        allow_log_reversion: Some(true),
        backoff: Some("50ms ...200ms".to_owned()),
        install_snapshot_timeout: 24 * 3_600_000,
        // The checkpointer decides on both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        ..openraft::Config::default()
    })
}
