//! `sengi cluster`: a cluster of processes on this machine, kept in one folder.

mod layout;
mod mini;
mod privacy;
mod processes;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sengi_base::lock::FolderLock;
use sengi_base::process::on_interrupt;
use sengi_base::settings::{BIND, Configure, KEYS};
use sengi_base::{Context, ErrorKind, Result, clock, error, fail, text};
use sengi_dfs::DEFAULT_PORT;
use sengi_net::security::{
    self, AUTHORITY_FILE, AUTHORITY_VARIABLE, Claims, Keys, Scope, TOKEN_VARIABLE,
};
use serde::Serialize;

use self::layout::Layout;
use self::processes::Started;
use crate::SettingOptions;
use crate::network::Network;
use crate::terminal::{self, say};

pub use mini::with_mini_cluster;

const DEFAULT_NODES: u32 = 3;
const DEFAULT_RACKS: u32 = 2;
const OWNER_TOKEN_MS: u64 = 7 * 24 * 3_600_000;

#[derive(Subcommand)]
pub enum Command {
    /// Start a cluster, or whichever of its daemons are down
    Start(Start),
    /// Stop all daemons, or some. Their data stays
    Stop {
        /// Nodes, such as node-2, or daemons, such as datanode-2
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

#[derive(Args)]
pub struct Place {
    /// The cluster's folder [default: ~/.sengi]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl Place {
    pub fn folder(&self) -> Result<PathBuf> {
        let folder = self
            .dir
            .clone()
            .or_else(|| Some(std::env::home_dir()?.join(".sengi")));
        let folder = folder.ok_or_else(|| {
            error!(
                InvalidInput,
                "there is no home folder; name a folder with --dir"
            )
        })?;
        std::path::absolute(&folder).context(folder.display())
    }

    /// The folder of the NameNode: the cluster's, or this folder itself if it holds no cluster.
    pub fn namenode_folder(&self) -> Result<PathBuf> {
        let folder = self.folder()?;
        Ok(Layout::find(&folder)?.map_or(folder, |layout| layout.folder_of(&layout.members[0])))
    }
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    place: Place,
    /// How many nodes, each a DataNode and a TaskTracker. An existing cluster can grow [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=500))]
    nodes: Option<u32>,
    /// How many racks the nodes are dealt into [default: 2]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=500))]
    racks: Option<u32>,
    /// The NameNode's port, from which the others run on, or 0 for free ones [default: 8020]
    #[arg(long)]
    port: Option<u16>,
    /// Stay until interrupted, and then stop the cluster
    #[arg(long)]
    foreground: bool,
    /// Require TLS and tokens, with keys that are made in the folder. `cluster env` then exports a token
    #[arg(long, conflicts_with = "insecure")]
    secure: bool,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    settings: SettingOptions,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Start(options) => start(&options),
        Command::Stop { names, place } => {
            let layout = Layout::load(&place.folder()?)?;
            say!(
                "stopped {}",
                text::count(processes::stop(&layout, &layout.select(&names)?)?, "daemon")
            )
        }
        Command::Status { json, place } => status(&Layout::load(&place.folder()?)?, json),
        Command::Env(place) => print_exports(&Layout::load(&place.folder()?)?),
    }
}

fn print_exports(layout: &Layout) -> Result<()> {
    let (home, quoted) = (layout.hadoop_home(), |text: &str| {
        format!("'{}'", text.replace('\'', r"'\''"))
    });
    crate::shim::install(&home, &layout.namenode())?;
    let below = |path: &str| quoted(&format!("{}{path}", home.display()));
    say!("export SENGI_CLUSTER={}", quoted(&layout.namenode()))?;
    match layout.keys() {
        None => say!("unset {AUTHORITY_VARIABLE} {TOKEN_VARIABLE}")?,
        Some(keys) => {
            let token = Keys::load(&keys)?.sign(&Claims::new(
                &sengi_base::linux::account_name(),
                Scope::User,
                clock::wall_ms(),
                OWNER_TOKEN_MS,
            ));
            say!(
                "export {AUTHORITY_VARIABLE}={}",
                quoted(&keys.join(AUTHORITY_FILE).to_string_lossy())
            )?;
            say!("export {TOKEN_VARIABLE}={}", token.reveal())?;
        }
    }
    say!(
        "export HADOOP_HOME={}\nexport HADOOP_CONF_DIR={}",
        below(""),
        below("/etc/hadoop")
    )?;
    say!("export PATH={}:\"$PATH\"", below("/bin"))
}

/// The layout that the options ask for, given what the folder holds.
fn plan(options: &Start, existing: Option<Layout>) -> Result<Layout> {
    let (mut settings, folder) = (options.settings.parse()?, options.place.folder()?);
    let has_keys = existing
        .as_ref()
        .is_some_and(|layout| layout.keys().is_some());
    // Daemons run in another working folder.
    if let Some(keys) = settings
        .get(&KEYS)
        .or((options.secure && !has_keys).then(|| layout::own_keys_in(&folder)))
    {
        settings.set(KEYS.name, std::path::absolute(keys)?.display())?;
    }
    let network = Network {
        bind: options.network.bind.or(settings.get(&BIND)),
        ..options.network.clone()
    };
    let Some(mut layout) = existing else {
        let (racks, port) = (
            options.racks.unwrap_or(DEFAULT_RACKS),
            options.port.unwrap_or(DEFAULT_PORT),
        );
        let mut layout = Layout::new(folder, network, racks, port)?;
        layout.settings = settings.values().clone();
        return layout
            .grow_to(options.nodes.unwrap_or(DEFAULT_NODES))
            .map(|()| layout);
    };
    let (shown, nodes) = (folder.display(), layout.nodes());
    if options.nodes.is_some_and(|wanted| wanted < nodes)
        || options.racks.is_some_and(|racks| racks != layout.racks)
    {
        fail!(
            InvalidInput,
            "the cluster in {shown} has {nodes} nodes in {} racks, and can only grow; use another --dir",
            layout.racks
        );
    }
    let merged = settings.over(&layout.settings()).values().clone();
    let new_port = options
        .port
        .filter(|&port| port != 0 && port != layout.members[0].port);
    let new_network = Some(&network)
        .filter(|&network| *network != Network::default() && *network != layout.network);
    let is_changed = merged != layout.settings || new_port.is_some() || new_network.is_some();
    if is_changed
        && layout
            .members
            .iter()
            .any(|member| layout.pid_of(member).is_some())
    {
        fail!(
            Busy,
            "the cluster in {shown} is running with other settings or addresses; stop it first to change them"
        );
    }
    let network = new_network.cloned().unwrap_or(layout.network);
    if let Some(port) = new_port {
        layout = Layout::new(folder, network, layout.racks, port)?;
    } else {
        layout.network = network;
    }
    layout.settings = merged;
    layout
        .grow_to(options.nodes.unwrap_or(nodes))
        .map(|()| layout)
}

fn start(options: &Start) -> Result<()> {
    let folder = options.place.folder()?;
    let existing = Layout::find(&folder)?;
    let is_new = existing.is_none();
    let mut layout = plan(options, existing)?;
    let listeners = processes::bind(&mut layout, is_new)?;
    let starting = FolderLock::acquire(&folder)?;
    if let Some(keys) = layout.keys().filter(|keys| *keys == layout.own_keys()) {
        crate::admin::keys::make(
            &keys,
            &[
                text::host_of(&layout.namenode()).to_owned(),
                "localhost".to_owned(),
            ],
        )?;
    }
    security::act_with(layout.keys().as_deref())?;
    if layout.keys().is_some() {
        privacy::close_to_tasks(&layout)?;
    }
    layout.save()?;
    crate::shim::install(&layout.hadoop_home(), &layout.namenode())?;
    if options.foreground {
        let interrupted = layout.clone();
        on_interrupt(move || {
            let stopped = processes::stop(
                &interrupted,
                &interrupted.members.iter().collect::<Vec<_>>(),
            );
            std::process::exit(stopped.is_err().into());
        })?;
    }
    let mut started = Started::spawn(&layout, listeners, options.foreground)?;
    match started.wait_until_ready(&layout) {
        // The operator needs the NameNode running to get it out of safe mode.
        Err(error) if error.kind() == ErrorKind::SafeMode && !options.foreground => {
            return Err(error);
        }
        Err(error) if error.kind() == ErrorKind::SafeMode => terminal::note(&error.to_string()),
        Err(error) => {
            started.kill();
            return Err(error);
        }
        Ok(()) => {}
    }
    drop(starting);
    let (daemons, nodes) = (
        text::count(started.count(), "daemon"),
        text::count(layout.nodes(), "node"),
    );
    say!(
        "started {daemons}: hdfs://{} has {nodes}, in {}",
        layout.namenode(),
        folder.display()
    )?;
    say!(
        "its console is at http{}://{}/",
        layout.keys().map_or("", |_| "s"),
        layout.namenode()
    )?;
    if options.foreground {
        started.reap();
    }
    Ok(())
}

fn status(layout: &Layout, as_json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Daemon<'a> {
        name: &'a str,
        node: Option<&'a str>,
        rack: Option<&'a str>,
        pid: Option<u32>,
        alive: bool,
        address: String,
        dir: String,
        log: String,
    }
    let daemons = layout.members.iter().map(|member| {
        let pid = layout.pid_of(member);
        let (dir, log) = (
            layout.folder_of(member).display().to_string(),
            layout.log_of(member).display().to_string(),
        );
        let (name, node, rack) = (
            member.name.as_str(),
            member.node.as_deref(),
            member.rack.as_deref(),
        );
        Daemon {
            name,
            node,
            rack,
            pid,
            alive: pid.is_some(),
            address: layout.address(member),
            dir,
            log,
        }
    });
    if as_json {
        return terminal::print_json(
            &serde_json::json!({"namenode": layout.namenode(), "daemons": daemons.collect::<Vec<_>>()}),
        );
    }
    let rows = daemons.map(
        |Daemon {
             name,
             node,
             rack,
             pid,
             address,
             ..
         }| {
            let state = pid.map_or("down".to_owned(), |pid| format!("up, pid {pid}"));
            [
                name.to_owned(),
                node.unwrap_or("").to_owned(),
                rack.unwrap_or("").to_owned(),
                address,
                state,
            ]
        },
    );
    terminal::print_table(
        ["DAEMON", "NODE", "RACK", "ADDRESS", "STATE"],
        rows.collect(),
    )
}
