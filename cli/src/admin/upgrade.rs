//! `sengi admin upgrade`.

use clap::Subcommand;
use sengi_base::Result;
use sengi_net::rpc::Connection;
use sengi_proto::masters::{FinalizeUpgradeRequest, ListMastersRequest};

use crate::cluster::{Place, offline};
use crate::terminal::say;

#[derive(Subcommand)]
pub enum Command {
    /// Show whether the upgrade has been finalized
    Status,
    /// Allow what the release before cannot hold. There is no way back afterwards
    Finalize,
    /// Write today's names of a stopped cluster as sengi 0.1.0 reads them. --dir is a cluster's folder, or that of a NameNode, a JobTracker or a TaskTracker
    Rollback(Place),
}

pub fn run(namenode: impl Fn() -> Result<Connection>, command: Command) -> Result<()> {
    match command {
        Command::Status => print_status(&namenode()?),
        Command::Finalize => {
            let namenode = namenode()?;
            namenode.call(FinalizeUpgradeRequest {})?;
            print_status(&namenode)
        }
        Command::Rollback(place) => offline::roll_back(&place.folder()?),
    }
}

fn print_status(namenode: &Connection) -> Result<()> {
    let list = namenode.call(ListMastersRequest {})?;
    if list.level < list.known_level {
        say!("The upgrade is not finalized, and can be rolled back")
    } else {
        say!("The upgrade is finalized")
    }
}
