//! `sengi cluster`: a cluster of processes on this machine, kept in one folder.
//!
//! No process supervises the daemons. `cluster.json` says which there should be (`layout`), and the
//! lock on a daemon's folder says whether it is up, and under which pid. So every command works
//! from the folder alone, and `start` starts just those that are down. Nothing restarts a daemon
//! that dies.

mod exports;
mod layout;
mod mini;
pub mod offline;
mod place;
mod privacy;
mod processes;
mod roles;
mod start;
mod status;

use clap::Subcommand;
use sengi_base::{Result, text};

use self::layout::Layout;
use self::start::Start;
use crate::terminal::say;

pub use mini::with_mini_cluster;
pub use place::Place;

#[derive(Subcommand)]
pub enum Command {
    /// Start a cluster, or whichever of its daemons are down
    Start(Start),
    /// Stop all daemons, or some. Their data stays
    Stop {
        /// Nodes, such as node-2 or master-2, or daemons, such as datanode-2
        #[arg(value_name = "NODE | DAEMON")]
        names: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Show which daemons are running
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Print shell exports that point clients at the cluster
    Env(Place),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Start(options) => start::run(&options),
        Command::Stop { names, place } => {
            let layout = Layout::load(&place.folder()?)?;
            let stopped = processes::stop(&layout, &layout.select(&names)?)?;
            say!("stopped {}", text::count(stopped, "daemon"))
        }
        Command::Status { json, place } => {
            let layout = Layout::load(&place.folder()?)?;
            if json {
                status::print_json(&layout)
            } else {
                status::print_table(&layout)
            }
        }
        Command::Env(place) => exports::print(&Layout::load(&place.folder()?)?),
    }
}
