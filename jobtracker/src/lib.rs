//! The JobTracker: jobs, their tasks and attempts, and the scheduler.

pub mod core;
mod grpc;
mod lease;
mod monitoring;
mod recovery;
mod server;
mod staged;
mod store;

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use sengi_base::Result;
use sengi_base::clock::Clock;
use sengi_base::lock::FolderLock;
use sengi_base::settings::{self, Configure};
use sengi_net::rpc::{self, Connection};
use sengi_net::security;
use sengi_server::daemon::{self, Daemon};
use sengi_server::listener::Server;
use tokio::sync::Semaphore;

use crate::core::Core;
use crate::server::{Guarded, JobTracker, Standing};
use crate::staged::StagingArea;
use crate::store::Store;

/// How many submitted jobs are read at once.
const PARALLEL_SUBMISSIONS: usize = 8;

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
    let _lock = FolderLock::acquire(&folder)?;
    security::keep_private(&folder)?;
    rpc::name_program("jobtracker");
    let namenode = Connection::new("NameNode", namenode, &security::own_user())?.known_to_exist();
    let store = Arc::new(Store::open(&folder)?);
    let (store_work, queue) = mpsc::channel();
    let jobtracker = Arc::new(JobTracker {
        guarded: Mutex::new(Guarded {
            core: Core::new(&settings, sengi_base::linux::account_name()),
            standing: Standing::Standby("it has only just started".to_owned()),
            clock: Clock::default(),
            bells: Default::default(),
        }),
        store_work,
        news: Default::default(),
        staging: StagingArea::new(namenode.clone()),
        namenode,
        store,
        submissions: Arc::new(Semaphore::new(PARALLEL_SUBMISSIONS)),
        heartbeat_interval: sengi_base::clock::heartbeat_interval(
            settings.get(&settings::NODE_TIMEOUT),
        ),
    });
    let writer = jobtracker.clone();
    std::thread::spawn(move || {
        writer
            .write_store_for_ever(&queue)
            .map_err(|error| daemon::abort(&error))
    });
    daemon::run(async {
        let server = Server::new(grpc::routes(jobtracker.clone())).serve(listener);
        tokio::try_join!(
            server,
            jobtracker.tick_for_ever(),
            lease::hold_for_ever(jobtracker.clone(), address)
        )
        .map(drop)
    })
}
