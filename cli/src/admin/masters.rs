//! `sengi admin masters`.

use clap::Subcommand;
use sengi_base::Result;
use sengi_dfs::host_and_port;
use sengi_net::rpc::Connection;
use sengi_proto::masters::{
    AddMasterRequest, ListMastersRequest, Master, MasterList, RemoveMasterRequest, TransferRequest,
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
        Command::Remove { address } => {
            let address = host_and_port(&address);
            namenode()?.call(RemoveMasterRequest {
                address: address.clone(),
            })?;
            say!("{address} is no longer a master, and can be stopped")
        }
        Command::Transfer { address } => {
            let address = address.as_deref().map(host_and_port);
            let active = namenode()?.call(TransferRequest { address })?.address;
            say!("{active} is active")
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
    say!("{} is a master", request.address)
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
