//! `sengi admin masters`.

use clap::Subcommand;
use sengi_base::{ErrorKind, Result};
use sengi_dfs::host_and_port;
use sengi_net::rpc::Connection;
use sengi_proto::masters::{
    AddMasterRequest, ListMastersRequest, Master, MasterList, MasterState, RemoveMasterRequest,
    TransferRequest,
};
use serde_json::{Value, json};

use crate::cluster::{Place, offline};
use crate::terminal::{self, say};

#[derive(Subcommand)]
pub enum Command {
    /// Show each master's role, and how many entries of the log it lacks
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a NameNode that runs on an empty folder, and wait until it votes. It replaces any earlier one at that address
    Add {
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Take a master out of the cluster
    Remove {
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Make another NameNode the active one
    Transfer {
        /// [default: the one that lacks least]
        #[arg(value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// When a majority is lost for good, make a stopped survivor the only master. The latest changes may be lost. --dir is a cluster's folder or a NameNode's
    Recover(Place),
}

pub fn run(namenode: impl Fn() -> Result<Connection>, command: Command) -> Result<()> {
    match command {
        Command::List { json } => {
            let list = namenode()?.call(ListMastersRequest {})?;
            if json {
                terminal::print_json(&json!({"term": list.term, "masters": to_json(&list)}))
            } else {
                print(&list)
            }
        }
        Command::Add { address } => add(&namenode()?, host_and_port(&address)),
        Command::Remove { address } => remove(&namenode()?, host_and_port(&address)),
        Command::Transfer { address } => {
            transfer(&namenode()?, address.as_deref().map(host_and_port))
        }
        Command::Recover(place) => offline::recover(&place.folder()?),
    }
}

fn add(namenode: &Connection, address: String) -> Result<()> {
    let request = AddMasterRequest { address };
    let mut has_explained = false;
    while !namenode.call(request.clone())?.votes {
        if !has_explained {
            terminal::note(&format!("waiting: {} is catching up", request.address));
            has_explained = true;
        }
    }
    terminal::note("put it into sengi.masters on every host, before that starts next");
    say!("{} is a master", request.address)
}

fn remove(namenode: &Connection, address: String) -> Result<()> {
    let masters = namenode.call(ListMastersRequest {})?.masters;
    let was_a_master = masters.iter().any(|master| master.address == address);
    let request = RemoveMasterRequest {
        address: address.clone(),
    };
    match namenode.call(request) {
        // The call was repeated after it had taken effect.
        Err(error) if error.kind() == ErrorKind::NotFound && was_a_master => {}
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    say!("{address} is no longer a master, and can be stopped")
}

/// The successor is chosen here, so that a call that is repeated does not hand over again.
fn transfer(namenode: &Connection, mut address: Option<String>) -> Result<()> {
    if address.is_none() {
        let mut masters = namenode.call(ListMastersRequest {})?.masters;
        masters.retain(|master| master.state() == MasterState::Standby);
        let closest = masters.into_iter().min_by_key(|master| master.lag);
        address = closest.map(|master| master.address);
    }
    let active = namenode.call(TransferRequest { address })?.address;
    say!("{active} is active")
}

fn role(master: &Master) -> String {
    master.state().as_str_name().to_lowercase()
}

pub fn to_json(list: &MasterList) -> Vec<Value> {
    let describe = |master: &Master| json!({"address": master.address, "role": role(master), "votes": master.votes, "lag": master.lag});
    list.masters.iter().map(describe).collect()
}

pub fn print(list: &MasterList) -> Result<()> {
    let row = |master: &Master| [master.address.clone(), role(master), master.lag.to_string()];
    terminal::print_table(
        ["MASTER", "ROLE", "LAG"],
        list.masters.iter().map(row).collect(),
    )
}
