//! `sengi admin`: looking after a cluster.

pub mod keys;
mod report;
mod tokens;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, Subcommand, ValueEnum};
use sengi_base::text::{binary_size, count};
use sengi_base::{Result, durable, fail};
use sengi_dfs::{Internals, choose_cluster, host_and_port};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{self, NodeState};

use crate::SettingOptions;
use crate::cluster::Place;
use crate::terminal::{note, say};

const POLL: Duration = Duration::from_millis(100);
/// How long a drain may make no progress before the user is told why that can be.
const STALL: Duration = Duration::from_secs(10);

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
    /// Move blocks until each node holds its share, in proportion to its capacity
    Balance {
        /// How far a node may be from its share, in percent of that share
        #[arg(long, default_value = "10", value_parser = clap::value_parser!(u32).range(0..=100))]
        threshold: u32,
    },
    /// Save the namespace to a local file, while the cluster runs
    Backup { file: PathBuf },
    /// Replace the namespace of a stopped NameNode with a backup. --dir is a cluster's folder or a NameNode's
    Restore {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Delete the blocks that no file has owned since a restore
    DeleteOrphans,
    /// Make the cluster key and certificates for secure mode, or a new certificate for more hosts
    Keys {
        folder: PathBuf,
        /// A name or address that daemons advertise. Without any, only the cluster key is made
        #[arg(long = "host", value_name = "HOST", num_args = 1..)]
        hosts: Vec<String>,
    },
    /// Issue and revoke users' tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Make a HADOOP_HOME whose hadoop, hdfs, mapred and yarn commands are sengi
    HadoopHome { folder: PathBuf },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SafeModeAction {
    Get,
    Enter,
    Leave,
    /// Wait until it is off
    Wait,
}

pub fn run(
    cluster: Option<String>,
    Arguments {
        command,
        keys,
        settings,
    }: Arguments,
) -> Result<()> {
    keys.map(|folder| sengi_net::security::act_with(Some(&folder)))
        .transpose()?;
    let namenode = || {
        Ok::<_, sengi_base::Error>(
            settings
                .connect(cluster.clone())?
                .cluster()?
                .namenode()
                .clone(),
        )
    };
    match command {
        Command::Report { json } => report::print(&namenode()?.call(fs::ReportRequest {})?, json),
        Command::Safemode { action } => safe_mode(&namenode()?, action),
        Command::Decommission { node, cancel } => decommission(&namenode()?, &node, cancel),
        Command::Balance { threshold } => balance(&namenode()?, threshold),
        Command::Backup { file } => backup(&namenode()?, &file),
        Command::Restore { file, place } => {
            let folder = place.namenode_folder()?;
            let replaced = sengi_namenode::restore(&folder, &file)?;
            say!("restored {} into {}", file.display(), folder.display())?;
            replaced.iter().try_for_each(|aside| {
                say!("the files that it replaced are in {}", aside.display())
            })?;
            say!("blocks written since the backup stay until `sengi admin delete-orphans`")
        }
        Command::Keys { folder, hosts } => {
            keys::make(&folder, &hosts).and_then(|()| say!("the keys are in {}", folder.display()))
        }
        Command::Token(command) => tokens::run(&namenode()?, command),
        Command::HadoopHome { folder } => {
            crate::shim::install(
                &folder,
                &host_and_port(&choose_cluster(cluster, &settings.parse()?)),
            )?;
            say!(
                "set HADOOP_HOME to {}, and put its bin on PATH",
                folder.display()
            )
        }
        Command::DeleteOrphans => {
            say!(
                "deleting {}",
                count(
                    namenode()?.call(fs::DeleteOrphansRequest {})?.value,
                    "orphaned block"
                )
            )
        }
    }
}

fn safe_mode(namenode: &Connection, action: SafeModeAction) -> Result<()> {
    if matches!(action, SafeModeAction::Enter | SafeModeAction::Leave) {
        namenode.call(fs::SetSafeModeRequest {
            on: action == SafeModeAction::Enter,
        })?;
    }
    loop {
        match namenode.call(fs::DescribeRequest {})?.safe_mode {
            None => return say!("Safe mode is OFF"),
            Some(_) if action == SafeModeAction::Wait => std::thread::sleep(POLL),
            Some(reason) => return say!("Safe mode is ON: {reason}"),
        }
    }
}

fn decommission(namenode: &Connection, name: &str, cancel: bool) -> Result<()> {
    // A local cluster's daemon `datanode-1` is its node `node-1`.
    let is_a_node = namenode
        .call(fs::ReportRequest {})?
        .nodes
        .iter()
        .any(|it| it.node.name == name);
    let name = name
        .strip_prefix("data")
        .filter(|rest| rest.starts_with("node-") && !is_a_node)
        .unwrap_or(name);
    namenode.call(fs::DecommissionRequest {
        node: name.to_owned(),
        cancel,
    })?;
    if cancel {
        return say!("{name} is back in service");
    }
    let (mut left, mut since, mut has_explained) = (u64::MAX, Instant::now(), false);
    loop {
        let asked = Instant::now();
        let report = namenode.call(fs::ReportRequest {})?;
        let states: Vec<NodeState> = report
            .nodes
            .iter()
            .filter(|it| it.node.name == name)
            .map(|it| it.state())
            .collect();
        match states[..] {
            [NodeState::Dead] if report.missing > 0 => {
                fail!(
                    Unavailable,
                    "{name} is dead, and {} have no replica; start it, so that it can be drained",
                    count(report.missing, "block")
                )
            }
            [NodeState::Live] => fail!(Other, "the decommissioning of {name} was cancelled"),
            [_, ..]
                if states
                    .iter()
                    .all(|state| matches!(state, NodeState::Decommissioned | NodeState::Dead)) =>
            {
                return say!(
                    "{name} is decommissioned: its blocks are on other nodes, and it can be stopped"
                );
            }
            _ if report.under_replicated < left => {
                (left, since) = (report.under_replicated, Instant::now())
            }
            _ if since.elapsed() > STALL && !std::mem::replace(&mut has_explained, true) => {
                note(
                    "waiting: the node has a block that is being written, or one that no other node has room for",
                );
            }
            _ => {}
        }
        // A report costs the NameNode a pass over all blocks.
        std::thread::sleep(POLL.max(asked.elapsed() * 10));
    }
}

fn balance(namenode: &Connection, threshold: u32) -> Result<()> {
    let (mut blocks, mut bytes) = (0, 0);
    loop {
        let round = namenode.call(fs::BalanceRequest {
            threshold_percent: threshold.into(),
        })?;
        (blocks, bytes) = (blocks + round.started, bytes + round.started_bytes);
        if round.under_way == 0 {
            let verdict = if round.balanced {
                "the cluster is balanced"
            } else {
                "no further move would even the nodes out"
            };
            return say!(
                "moved {} ({}): {verdict}",
                count(blocks, "block"),
                binary_size(bytes)
            );
        }
        std::thread::sleep(POLL / 5);
    }
}

fn backup(namenode: &Connection, file: &Path) -> Result<()> {
    let (edit, mut offset) = (namenode.call(fs::CheckpointRequest {})?.value, 0);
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
