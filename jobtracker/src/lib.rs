//! The JobTracker: it runs each job's tasks on the TaskTrackers, and settles how the job ends.
//!
//! All decisions are made in a [`Core`], which does no I/O. It owns four parts:
//!
//! | Part         | Subject                                                        |
//! |--------------|----------------------------------------------------------------|
//! | `job/`       | One live job: its phases, tasks, attempts and counters         |
//! | `scheduler/` | Which task gets which free slot                                |
//! | `trackers`   | Who is there, their slots, and the orders that wait for them   |
//! | `history`    | The last status of jobs that have ended                        |
//!
//! Around it, `server` keeps the core behind a lock with its clock, `front/` answers calls,
//! `inspection/` sorts and judges a job's attempts, and `store_writer` carries the core's [`Effect`]s to
//! the [`store`]. `commit` records each job's end at the NameNode, `lease` makes sure that only one
//! JobTracker acts, and [`recovery`] takes up the live jobs when this one starts to.
//!
//! The NameNode's records say which jobs there are and how they end. The store saves work and keeps
//! the history. The NameNode has a copy of it, from which a JobTracker on another machine takes over.

mod commit;
mod config;
mod core;
mod effect;
mod front;
mod history;
mod inspection;
mod job;
mod lease;
mod loaded_settings;
mod paging;
pub mod recovery;
mod resources;
#[cfg(test)]
mod scenarios;
mod scheduler;
mod server;
mod slot;
mod staged;
pub mod store;
mod store_writer;
mod trackers;

use std::path::Path;
use std::sync::{Arc, mpsc};

use sengi_base::lock::FolderLock;
use sengi_base::{Result, linux};
use sengi_net::rpc::{self, Connection};
use sengi_server::daemon::{self, Daemon};
use sengi_server::listener::Server;

pub use crate::config::Config;
pub use crate::core::Core;
pub use crate::effect::Effect;
pub use crate::job::Submission;
use crate::server::JobTracker;
use crate::store::disk::DiskStore;
pub use crate::trackers::Session;

/// Leaves a stopped JobTracker's folder as sengi 0.1.0 reads it. Returns whether it is a JobTracker's.
pub fn roll_back(folder: &Path) -> Result<bool> {
    let _lock = FolderLock::acquire(folder)?;
    DiskStore::roll_back(folder)
}

/// Serves until the process is told to stop. The NameNode may start later, and may restart.
pub fn run(
    Daemon {
        listener,
        address,
        folder,
        settings,
    }: Daemon,
    namenode: &str,
) -> Result<()> {
    FolderLock::acquire(&folder)?.keep_until_exit();
    let security = listener.security.clone();
    security.keep_private(&folder)?;
    rpc::name_program("jobtracker");
    let namenode =
        Connection::new("NameNode", namenode, security.daemon_credentials())?.known_to_exist();
    let store = DiskStore::open(&folder)?;
    let config = Config::new(&settings, linux::account_name())?;
    let (store_work, queue) = mpsc::channel();
    let jobtracker = Arc::new(JobTracker::new(
        config, security, namenode, store, store_work,
    ));
    let writer = jobtracker.clone();
    std::thread::spawn(move || {
        if let Err(error) = store_writer::write_for_ever(&writer, &queue) {
            daemon::abort(&error);
        }
    });
    daemon::run(async {
        let server = Server::new(front::routes(jobtracker.clone())).serve(listener);
        let lease = lease::hold_for_ever(jobtracker.clone(), address);
        tokio::try_join!(server, jobtracker.tick_for_ever(), lease)?;
        Ok(())
    })
}
