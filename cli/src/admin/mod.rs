//! `sengi admin`: looking after a cluster.

mod decommission;
mod masters;
mod quota;
mod report;
mod scheduler;
mod snapshot;
mod tokens;
mod upgrade;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use sengi_base::settings::{Configure, SCHEDULER_PREFIX};
use sengi_base::text::{binary_size, count};
use sengi_base::{ErrorKind, Result, durable, fail, tolerating};
use sengi_dfs::{Cluster, choose_cluster, named_cluster, namenodes};
use sengi_net::rpc::Connection;
use sengi_net::security::{Credentials, Security};
use sengi_proto::fs;
use sengi_proto::jobs::ForgetTrackerRequest;
use sengi_proto::masters::ListMastersRequest;

pub use self::tokens::write_token_file;
use crate::cluster::{Place, offline};
use crate::setting_options::SettingOptions;
use crate::terminal::{self, say};
use crate::{hadoop_home, keys};

const SAFE_MODE_POLL: Duration = Duration::from_millis(100);
const JOBTRACKER_LIMIT: Duration = Duration::from_secs(10);
const BALANCE_POLL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Act with the cluster key in this folder, and not with SENGI_TOKEN
    #[arg(long, global = true, value_name = "FOLDER")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Show each DataNode's state and space, and the blocks that need repair
    Report {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show or change whether the namespace is read-only
    Safemode {
        #[arg(value_enum, default_value = "get")]
        action: SafeModeAction,
    },
    /// Copy a node's blocks to the others, and wait until it can be stopped
    Decommission {
        /// The node's name, such as node-2
        node: String,
        /// Put the node back in service
        #[arg(long)]
        cancel: bool,
    },
    /// Forget a dead node that will not come back
    RemoveNode {
        /// The node's name, such as node-2
        node: String,
    },
    /// Move blocks until each node holds its share, in proportion to its capacity
    Balance {
        /// How far a node may be from its share, in percent of that share
        #[arg(long, default_value = "10", value_parser = clap::value_parser!(u32).range(0..=100))]
        threshold: u32,
    },
    /// Save the namespace to a local file, while the cluster runs
    Backup { file: PathBuf },
    /// Replace the namespace of the stopped NameNodes with a backup. --dir is a cluster's folder or a NameNode's
    Restore {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// List, add and remove masters, or make another active
    #[command(subcommand)]
    Masters(masters::Command),
    /// Finish an upgrade, or take it back
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Allow snapshots of a folder, or have the masters take them
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Show, set or clear a folder's quotas
    Quota(quota::Arguments),
    /// Show the queues, or change the scheduler's settings with no restart
    Scheduler(scheduler::Arguments),
    /// Have the NameNode look users' groups up again
    RefreshGroups {
        /// A static mapping such as 'ann=staff,etl;bob=', to replace the one in force
        mapping: Option<String>,
    },
    /// Turn the blocks that no file has owned since a restore into files in /lost+found
    RecoverOrphans,
    /// Delete the blocks that no file has owned since a restore
    DeleteOrphans,
    /// Make the cluster key and certificates for secure mode, or a new certificate for more hosts
    Keys {
        folder: PathBuf,
        /// A name or address that daemons advertise. Without any, only the cluster key is made
        #[arg(long = "host", value_name = "HOST", num_args = 1..)]
        hosts: Vec<String>,
        /// Make FOLDER/workers/NODE, with a key that is this node's alone and a certificate for the hosts
        #[arg(long, value_name = "NODE")]
        worker: Option<String>,
    },
    /// Issue, list and revoke users' tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Make a HADOOP_HOME whose hadoop, hdfs, mapred and yarn commands are sengi
    HadoopHome { folder: PathBuf },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SafeModeAction {
    Get,
    Enter,
    Leave,
    /// Wait until it is off
    Wait,
}

pub fn run(cluster: Option<String>, arguments: Arguments) -> Result<()> {
    // Some commands need no running cluster, so each connects for itself.
    let credentials = || match &arguments.keys {
        Some(folder) => Ok(Security::load(Some(folder))?.daemon_credentials()),
        None => Credentials::from_environment(),
    };
    let connect = || -> Result<Cluster> {
        let settings = arguments.settings.parse()?;
        let address = choose_cluster(cluster.clone(), &settings);
        Cluster::connect(&address, credentials()?, &settings)
    };
    let namenode = || -> Result<Connection> { Ok(connect()?.namenode().clone()) };
    match arguments.command {
        Command::Report { json } => {
            let namenode = namenode()?;
            let report = namenode.call(fs::ReportRequest {})?;
            // A NameNode of sengi 0.1.0 has no such list.
            let masters = tolerating(ErrorKind::Unsupported, namenode.call(ListMastersRequest {}))?;
            if json {
                report::print_json(&report, &masters)
            } else {
                report::print(&report, &masters)
            }
        }
        Command::Safemode { action } => match safe_mode(&namenode()?, action)? {
            None => say!("Safe mode is OFF"),
            Some(reason) => say!("Safe mode is ON: {reason}"),
        },
        Command::Decommission { node, cancel } => decommission::run(&namenode()?, &node, cancel),
        Command::Balance { threshold } => print_moved(&balance(&namenode()?, threshold.into())?),
        Command::Backup { file } => backup(&namenode()?, &file),
        Command::Restore { file, place } => {
            offline::restore(&place.given_or_existing_folder()?, &file)
        }
        Command::Keys {
            mut folder,
            hosts,
            worker,
        } => {
            match worker {
                Some(node) => folder = keys::make_for_worker(&folder, &node, &hosts)?,
                None => keys::make(&folder, &hosts)?,
            }
            say!("the keys are in {}", folder.display())
        }
        Command::RemoveNode { node } => {
            remove_node(&namenode()?, &node)?;
            say!("{node} is removed")
        }
        Command::Masters(command) => masters::run(namenode, command),
        Command::Upgrade(command) => upgrade::run(namenode, command),
        Command::Token(command) => tokens::run(&namenode()?, command),
        Command::HadoopHome { folder } => {
            let settings = arguments.settings.parse()?;
            let addresses = match named_cluster(cluster, &settings) {
                Some(named) => {
                    hadoop_home::all_namenodes(namenodes(&named, &settings), credentials()?)?
                }
                None => vec![choose_cluster(None, &settings)],
            };
            hadoop_home::install(&folder, &addresses)?;
            say!(
                "set HADOOP_HOME to {}, and put its bin on PATH",
                folder.display()
            )
        }
        Command::Snapshot(command) => snapshot::run(&connect()?.into(), command),
        Command::Quota(arguments) => quota::run(&connect()?.into(), arguments),
        Command::Scheduler(own) => {
            let given = arguments.settings.parse()?;
            if let Some(name) = given
                .values()
                .keys()
                .find(|name| name.starts_with(SCHEDULER_PREFIX))
            {
                terminal::note(&format!(
                    "{name} is changed only as an argument, and not by -D or a file"
                ));
            }
            scheduler::run(&connect()?.into(), own)
        }
        Command::RefreshGroups { mapping } => {
            if mapping
                .as_ref()
                .is_some_and(|mapping| !mapping.contains('='))
            {
                fail!(
                    InvalidInput,
                    "the mapping replaces every user's, and has the form 'ann=staff,etl;bob='"
                );
            }
            namenode()?.call(fs::RefreshGroupsRequest { mapping })?;
            say!("refreshed")
        }
        Command::RecoverOrphans => {
            let files = namenode()?.call(fs::RecoverOrphansRequest {})?.value;
            say!(
                "recovered {} into /lost+found",
                count(files, "orphaned block")
            )
        }
        Command::DeleteOrphans => {
            let orphans = namenode()?.call(fs::DeleteOrphansRequest {})?.value;
            say!("deleting {}", count(orphans, "orphaned block"))
        }
    }
}

/// Returns why safe mode is on afterwards, if it is.
pub fn safe_mode(namenode: &Connection, action: SafeModeAction) -> Result<Option<String>> {
    if matches!(action, SafeModeAction::Enter | SafeModeAction::Leave) {
        namenode.call(fs::SetSafeModeRequest {
            on: action == SafeModeAction::Enter,
        })?;
    }
    loop {
        match namenode.call(fs::DescribeRequest {})?.safe_mode {
            Some(_) if action == SafeModeAction::Wait => std::thread::sleep(SAFE_MODE_POLL),
            reason => return Ok(reason),
        }
    }
}

/// What the balancer has done by the time that it can do no more.
#[derive(Default)]
pub struct Moved {
    pub blocks: u64,
    pub bytes: u64,
    pub is_balanced: bool,
}

pub fn balance(namenode: &Connection, threshold_percent: f64) -> Result<Moved> {
    let mut moved = Moved::default();
    loop {
        let round = namenode.call(fs::BalanceRequest { threshold_percent })?;
        moved.blocks += round.started;
        moved.bytes += round.started_bytes;
        moved.is_balanced = round.balanced;
        if round.under_way == 0 {
            return Ok(moved);
        }
        std::thread::sleep(BALANCE_POLL);
    }
}

fn print_moved(moved: &Moved) -> Result<()> {
    let verdict = if moved.is_balanced {
        "the cluster is balanced"
    } else {
        "no further move would even the nodes out"
    };
    say!(
        "moved {} ({}): {verdict}",
        count(moved.blocks, "block"),
        binary_size(moved.bytes)
    )
}

fn backup(namenode: &Connection, file: &Path) -> Result<()> {
    let edit = namenode.call(fs::CheckpointRequest {})?.value;
    let mut offset = 0;
    durable::replace_with(file, |writer| {
        loop {
            let chunk = namenode
                .call(fs::ReadCheckpointRequest { edit, offset })?
                .data;
            if chunk.is_empty() {
                return Ok(());
            }
            writer.write_all(&chunk)?;
            offset += chunk.len() as u64;
        }
    })?;
    say!(
        "saved the namespace to {} ({})",
        file.display(),
        count(offset, "byte")
    )
}

/// A node may have had a DataNode, a TaskTracker or both.
fn remove_node(namenode: &Connection, node: &str) -> Result<()> {
    let request = fs::RemoveNodeRequest {
        node: node.to_owned(),
    };
    match namenode.call(request) {
        Ok(_) => {
            if let Err(error) = tolerating(ErrorKind::NotFound, forget_tracker(namenode, node)) {
                terminal::note(&format!("its TaskTracker stays listed: {error}"));
            }
            Ok(())
        }
        Err(unknown) if unknown.kind() == ErrorKind::NotFound => {
            match forget_tracker(namenode, node) {
                Err(error) if error.kind() == ErrorKind::NotFound => Err(unknown),
                outcome => outcome,
            }
        }
        Err(error) => Err(error),
    }
}

/// A JobTracker that is away is not waited for, since it starts with no lost trackers.
fn forget_tracker(namenode: &Connection, node: &str) -> Result<()> {
    let Some(address) = namenode.call(fs::DescribeRequest {})?.jobtracker else {
        fail!(NotFound, "there is no JobTracker");
    };
    let request = ForgetTrackerRequest {
        node: node.to_owned(),
    };
    let jobtracker = namenode.beside("JobTracker", &address)?;
    jobtracker.call_once(request, JOBTRACKER_LIMIT)?;
    Ok(())
}
