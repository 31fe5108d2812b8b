//! The TaskTracker: it runs attempts in child processes, and serves their map outputs and logs.
//!
//! It decides nothing about jobs. The JobTracker's orders come down the stream in `heartbeat`, and
//! `jobs` carries them out. Each launch becomes an `attempt`, whose reports go back through the
//! `outbox`. Reducers fetch map outputs from `shuffle`, and users read logs through `service`.
//! Connections to a graph's workers pass through `channels`. Every process of a job starts in the
//! `sandbox`.
//!
//! Only logs outlive the process. A TaskTracker that restarts registers as a new incarnation, from
//! which the JobTracker learns that its attempts and map outputs are lost.

mod attempt;
mod channels;
mod child;
mod config;
mod folders;
mod heartbeat;
mod idle;
mod job;
mod jobs;
mod localize;
mod node;
mod outbox;
mod removal;
mod sandbox;
mod scratch;
mod service;
mod shuffle;
mod task_log;

use std::sync::Arc;
use std::time::Duration;

use sengi_base::Result;
use sengi_base::lock::FolderLock;
use sengi_net::rpc;
use sengi_net::stream::SHUFFLE;
use sengi_proto::jobs::Tracker;
use sengi_server::Routes;
use sengi_server::daemon::{self, Daemon, Worker};
use sengi_server::listener::Server;
use sengi_server::worker::keep_registered;

use crate::config::Config;
use crate::heartbeat::Heartbeat;
use crate::jobs::Jobs;
use crate::node::Node;
use crate::service::Service;

pub use crate::folders::roll_back;
pub use crate::localize::localizer::{LOCALIZER_ARGUMENT, run_localizer};
pub use crate::sandbox::{LAUNCHER_ARGUMENT, run_launcher};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// Serves until the process is told to stop. The masters may start later, and may restart.
pub fn run(daemon: Daemon, worker: Worker) -> Result<()> {
    let Daemon {
        listener,
        address,
        folder,
        settings,
    } = daemon;
    FolderLock::acquire(&folder)?.keep_until_exit();
    rpc::name_program("tasktracker");
    let config = Config::new(&settings);
    let map_slots = config.map_slots;
    let reduce_slots = config.reduce_slots;
    tracing::info!(address, map_slots, reduce_slots, "the TaskTracker is up");
    let info = Tracker {
        node: worker.node,
        rack: worker.rack,
        address,
        map_slots,
        reduce_slots,
        knows_job_kinds: Some(true),
        memory_mb: Some(config.memory_mb),
        cores: Some(config.cores),
    };
    let security = listener.security.clone();
    let node = Arc::new(Node::open(
        info,
        &worker.namenode,
        &folder,
        config,
        security,
    )?);
    let jobs = Arc::new(Jobs::new(node.clone()));
    let heartbeat = Arc::new(Heartbeat::new(node.clone(), jobs.clone()));
    let service = Arc::new(Service::new(node.clone(), jobs.clone(), heartbeat.clone()));

    start_sweeping(node.clone(), jobs.clone());
    if node.security.is_secure() {
        scratch::start_watching(node.clone(), jobs.clone())?;
    } else {
        config::warn_of_secure_settings(&settings);
    }
    let outcome = daemon::run(async {
        let routes = Routes::new(service).monitored().call(Service::read_log);
        let server =
            Server::new(routes).blocking(SHUFFLE, shuffle::server(node.clone(), jobs.clone()));
        tokio::try_join!(
            server.serve(listener),
            keep_registered(&*heartbeat),
            expire_loops(&node, &jobs),
            sandbox::reap_for_ever()
        )?;
        Ok(())
    });
    node.sandbox.finish_all();
    outcome
}

/// Ends the idle processes of loops that have stopped sending jobs.
async fn expire_loops(node: &Node, jobs: &Jobs) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        node.idle.expire(&jobs.running_loops());
    }
}

/// Starts the thread that deletes old logs and cached files.
fn start_sweeping(node: Arc<Node>, jobs: Arc<Jobs>) {
    let retention = node.config.log_retention;
    let interval = retention.clamp(Duration::from_secs(1), SWEEP_INTERVAL);
    std::thread::spawn(move || {
        loop {
            node.folders.sweep(retention, |job| jobs.contains(job));
            std::thread::sleep(interval);
        }
    });
}
