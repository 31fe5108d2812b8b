//! The NameNode: the directory tree, each file's blocks, and where their replicas are.
//!
//! # What is replicated, and what only a leader holds
//!
//! The **state** (`state/`) is all that outlives the process: the tree, each block's generation
//! stamp and length, snapshots, the open files and their writers, the retry cache, revocations and live jobs.
//! It changes only by applying an edit, and the result depends on nothing else. So whoever has the
//! same edits has the same state, and the masters need only agree on those
//! (`consensus/`) and keep them in their **logs** (`log/`).
//!
//! The **leader** (`leader.rs`) is the active NameNode. Beside the state it owns what it learns
//! anew in each term, and it passes events between those parts. None of them makes an edit.
//!
//! | Part                  | Knows                                                    |
//! |-----------------------|----------------------------------------------------------|
//! | `blocks/`             | The DataNodes, their replicas, and what is to be copied  |
//! | `leases.rs`           | When each writer was last heard from                     |
//! | `recovery.rs`         | How far the closing of each abandoned file has come      |
//! | `safe_mode.rs`        | Whether the namespace may change                         |
//! | `jobtracker_lease.rs` | Whether the JobTracker is still there                    |
//!
//! **Requests** (`fs/`, `admin.rs`, `tokens.rs`, `lost_and_found.rs`, `live_jobs.rs`, `job_records.rs`) are functions over
//! the leader. The **core** (`core.rs`) is a leader or a **standby** (`standby.rs`), and changes between the two. Up
//! to here there is no socket, disk or clock. `shared_core.rs` adds the lock and the clock, the
//! **server** (`server.rs`) the other masters, and the **fronts** (`front/`) speak gRPC and Hadoop RPC.
//!
//! # The life of a block
//!
//! 1. `fs::writes::add_block` chooses a pipeline, and the block is *under construction*. Its id and
//!    its first generation stamp are the next serial number.
//! 2. If a DataNode fails, the writer goes on with the others under a new stamp. A replica with an
//!    older stamp is *stale*, and is never offered to a reader.
//! 3. The writer gives the final length, and the block is *complete*. If the writer is gone, block
//!    recovery finds the length instead. An append or a truncation puts a last block under
//!    construction again.
//! 4. The block manager keeps a complete block at its replication, as nodes and disks come and go.
//! 5. Its file and the last snapshot that has it let go of it, and its DataNodes are told. One that misses the order reports the block
//!    later, and is told again.
//!
//! `namenode/scenarios/` shows all of this at work, as commands and their recorded outcomes.

pub mod admin;
mod blocks;
mod config;
mod consensus;
mod core;
mod front;
pub mod fs;
mod groups;
pub mod job_records;
mod jobtracker_lease;
mod leader;
mod leases;
pub mod live_jobs;
mod log;
mod lost_and_found;
#[cfg(test)]
mod model_test;
mod permissions;
mod recent_changes;
mod recovery;
mod rounds;
mod safe_mode;
#[cfg(test)]
mod scenarios;
mod server;
mod shared_core;
mod slices;
mod standby;
mod state;
#[cfg(test)]
mod tests;
pub mod tokens;

use std::path::Path;
use std::sync::Arc;

use sengi_base::linux::account_name;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, clock, fail};
use sengi_server::daemon::{self, Daemon};
use sengi_server::disk::LocalDisk;
use sengi_server::listener::Server;

pub use crate::blocks::Session;
pub use crate::config::Config;
pub use crate::consensus::CheckpointCommand;
use crate::consensus::{Consensus, joining};
pub use crate::core::{Applied, Core, Stream};
use crate::front::grpc;
pub use crate::leader::Leader;
pub use crate::leases::HoldEnd;
pub use crate::log::home::Home;
pub use crate::permissions::User;
pub use crate::rounds::Round;
use crate::server::NameNode;
use crate::shared_core::SharedCore;
pub use crate::slices::to_the_end;
use crate::state::{Ownership, State};

/// The state and its stored forms, for running a core without a daemon.
pub mod stored {
    pub use crate::log::checkpoint::{read_from as read_checkpoint, write_to as write_checkpoint};
    pub use crate::log::entry::Committed;
    pub use crate::log::folder::{Folder, JournalWriter};
    pub use crate::log::journal::Journal;
    pub use crate::log::replay::Replay;
    pub use crate::log::segment::{Record, header as journal_header};
    pub use crate::state::{Ownership, State};
}

/// Serves until the process is told to stop. With an empty folder it founds a cluster or joins one.
/// `web` shares the port.
pub fn run(daemon: Daemon, web: axum::Router, checkpoint: CheckpointCommand) -> Result<()> {
    let Daemon {
        listener,
        address,
        folder,
        settings,
    } = daemon;
    let home = lock_home(&folder)?;
    listener.security.keep_private(&folder)?;
    let config = Config {
        folder: folder.display().to_string(),
        ..Config::new(&settings, account_name(), listener.security.clone())
    };
    let masters = settings.get(&settings::MASTERS);
    let is_new = !home.prepare(&address)?;
    if is_new {
        if joining::should_found(&address, &masters, &config.security)? {
            home.found(new_state(&config)?, &address)?;
        } else {
            home.start_empty()?;
        }
    }
    let opened = home.current().open()?;
    let state = opened.committed.as_ref().map(|committed| &committed.state);
    let inodes = state.map(|state| state.tree().len());
    let last_edit = state.map(|state| state.header().edit);
    tracing::info!(address, inodes, last_edit, "the NameNode is up");

    let committed = opened.committed.as_ref();
    let is_one_of_several = committed.is_some_and(|it| it.position.membership.members.len() > 1);
    if is_one_of_several && masters.is_empty() {
        tracing::warn!(
            "sengi.masters is not set, so this master could not join again with an empty folder"
        );
    }

    let trusted = listener.trusted.clone();
    let core = Arc::new(SharedCore::new(
        Core::new(config, fastrand::u64(..)),
        trusted.clone(),
    ));
    daemon::run(async {
        let consensus =
            Consensus::start(address, home.current(), opened, core.clone(), checkpoint).await?;
        let namenode = Arc::new(NameNode::new(core.clone(), consensus.clone(), trusted));
        tokio::spawn(core.clone().work_off_backlog_for_ever());
        // On a worker thread, a round's tasks wake each other without a switch of threads.
        let leading = tokio::spawn(consensus.clone().lead_when_elected());
        let joining = async {
            if is_new && masters.is_empty() && consensus.is_missed_by_other_masters().await {
                let home = inspect_home(&folder)?;
                daemon::unblock(move || home.start_empty()).await?;
                fail!(
                    InvalidInput,
                    "another cluster has a master at this address, so none is founded here; set sengi.masters, and start again"
                );
            }
            consensus.join(&masters).await
        };
        let server = Server::new(web.merge(grpc::routes(namenode.clone())))
            .hadoop(namenode)
            .serve(listener);
        tokio::try_join!(
            server,
            async { leading.await.map_err(sengi_base::Error::other)? },
            joining,
            consensus.checkpoint_for_ever(),
            core.tick_for_ever()
        )?;
        Ok(())
    })
}

fn new_state(config: &Config) -> Result<State> {
    let cluster_id = format!("sengi-{:016x}", fastrand::u64(..));
    let root = Ownership {
        owner: config.superuser.as_str().into(),
        group: config.supergroup.as_str().into(),
    };
    State::new(cluster_id, &root, clock::wall_ms())
}

/// The folder of a NameNode, which no other process can use until the result is dropped.
pub fn lock_home(folder: &Path) -> Result<Home<LocalDisk>> {
    Ok(Home::new(LocalDisk::acquire(folder)?, folder))
}

/// The folder of a NameNode that may be running.
pub fn inspect_home(folder: &Path) -> Result<Home<LocalDisk>> {
    Ok(Home::new(LocalDisk::without_lock(folder)?, folder))
}

/// Builds a checkpoint in the folder of a running NameNode, which has sealed this segment.
pub fn build_checkpoint(folder: &Path, segment: u64) -> Result<()> {
    inspect_home(folder)?.current().build_checkpoint(segment)
}
