//! `sengi cluster start`.
//!
//! It works out the layout, and takes the ports of the daemons that are down, before it writes
//! anything. Then it locks the folder, saves the layout, starts each daemon with its socket as
//! stdin, and waits until the cluster takes writes and jobs. If that fails, it kills the daemons
//! that it started, unless the cause is safe mode.

use std::path::PathBuf;

use clap::Args;
use sengi_base::lock::FolderLock;
use sengi_base::process::on_interrupt;
use sengi_base::settings::{BIND, Configure, KEYS, MASTERS, warn_of_unheeded};
use sengi_base::{Context, ErrorKind, Result, Settings, fail, text};
use sengi_dfs::DEFAULT_PORT;
use sengi_proto::masters::ListMastersRequest;

use super::layout::{DEFAULT_NODES, DEFAULT_RACKS, History, Layout, own_keys_in};
use super::place::Place;
use super::processes::{self, Lifetime, Started};
use super::{offline, privacy};
use crate::generic::FOR_CLUSTERS;
use crate::network::Network;
use crate::setting_options::SettingOptions;
use crate::terminal::{self, say};
use crate::{hadoop_home, keys};

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    place: Place,
    /// How many nodes, each a DataNode and a TaskTracker. An existing cluster can grow [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=500))]
    nodes: Option<u32>,
    /// How many masters, each a NameNode and a JobTracker. Three outlast the loss of any one. An existing cluster can grow [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=7))]
    masters: Option<u32>,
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

pub fn run(options: &Start) -> Result<()> {
    let folder = options.place.folder()?;
    let existing = Layout::find(&folder)?;
    let history = if existing.is_some() {
        History::HasRun
    } else {
        History::New
    };
    let mut layout = plan(options, existing)?;
    offline::check_majority(&layout)?;
    let listeners = processes::bind(&mut layout, history)?;

    let starting = FolderLock::acquire(&folder)?;
    prepare_folder(&mut layout)?;
    if options.foreground {
        let layout = layout.clone();
        on_interrupt(move || {
            // It may have grown.
            let latest = Layout::load(&layout.folder).unwrap_or(layout.clone());
            let stopped = processes::stop_all(&latest);
            std::process::exit(if stopped.is_ok() { 0 } else { 1 });
        })?;
    }
    let lifetime = if options.foreground {
        Lifetime::Tied
    } else {
        Lifetime::Detached
    };
    let mut started = Started::spawn(&layout, listeners, lifetime)?;
    if let Err(error) = bring_up(&mut layout, &mut started, options.masters.unwrap_or(1)) {
        // In safe mode the daemons stay, since the operator needs the NameNode to get out of it.
        if error.kind() != ErrorKind::SafeMode {
            started.kill();
            return Err(error);
        }
        if !options.foreground {
            return Err(error);
        }
        terminal::note(&error.to_string());
    }
    drop(starting);

    let daemons = text::count(started.count(), "daemon");
    let nodes = text::count(layout.nodes(), "node");
    let namenode = layout.namenode();
    let default_fs = hadoop_home::default_fs(&layout.namenodes());
    let scheme = if layout.keys().is_some() {
        "https"
    } else {
        "http"
    };
    say!(
        "started {daemons}: {default_fs} has {nodes}, in {}",
        folder.display()
    )?;
    say!("its console is at {scheme}://{namenode}/")?;
    if options.foreground {
        started.reap();
    }
    Ok(())
}

/// Waits for the cluster, and then adds the masters that it lacks. Only a running NameNode can tell
/// whether it may have more.
fn bring_up(layout: &mut Layout, started: &mut Started, masters: u32) -> Result<()> {
    started.wait_until_ready(layout)?;
    if layout.masters() < masters {
        let list = layout.connect()?.call(ListMastersRequest {})?;
        if list.level == 0 {
            fail!(
                InvalidInput,
                "sengi 0.1.0 has only one master; start with one, and run `sengi admin upgrade finalize`"
            );
        }
        layout.grow_masters_to(masters, History::HasRun)?;
        let listeners = processes::bind(layout, History::New)?;
        prepare_folder(layout)?;
        started.spawn_more(layout, listeners)?;
        started.wait_until_ready(layout)?;
    }
    if layout.members.iter().any(|member| member.is_joining) {
        for member in &mut layout.members {
            member.is_joining = false;
        }
        layout.save()?;
    }
    Ok(())
}

/// Writes what the daemons expect to find: keys, `cluster.json` and a `HADOOP_HOME`.
fn prepare_folder(layout: &mut Layout) -> Result<()> {
    if let Some(folder) = layout.keys()
        && folder == layout.own_keys()
    {
        let host = text::host_of(&layout.namenode()).to_owned();
        keys::make(&folder, &[host, "localhost".to_owned()])?;
    }
    if layout.security()?.is_secure() {
        privacy::close_to_tasks(layout)?;
    }
    layout.save()?;
    hadoop_home::install(&layout.hadoop_home(), &layout.namenodes())
}

/// The layout that the options ask for, given what the folder holds.
fn plan(options: &Start, existing: Option<Layout>) -> Result<Layout> {
    if options
        .network
        .advertise
        .as_deref()
        .is_some_and(text::has_port)
    {
        fail!(
            InvalidInput,
            "--advertise takes no port here, since each daemon has its own; publish them under the same numbers"
        );
    }
    let mut settings = options.settings.parse()?;
    warn_of_unheeded(&settings, FOR_CLUSTERS);
    if !settings.get(&MASTERS).is_empty() {
        fail!(
            InvalidInput,
            "{} is for daemons that are started one by one; use --masters",
            MASTERS.name
        );
    }
    let folder = options.place.folder()?;
    let has_keys = existing
        .as_ref()
        .is_some_and(|layout| layout.keys().is_some());
    let mut keys = settings.get(&KEYS);
    if keys.is_none() && options.secure && !has_keys {
        keys = Some(own_keys_in(&folder));
    }
    if let Some(keys) = keys {
        // Daemons run in another working folder.
        settings.set(KEYS.name, std::path::absolute(keys)?.display())?;
    }
    let network = Network {
        bind: options.network.bind.or(settings.get(&BIND)),
        ..options.network.clone()
    };
    match existing {
        None => plan_new(options, folder, &settings, network),
        Some(layout) => plan_changes(options, layout, &settings, network),
    }
}

fn plan_new(
    options: &Start,
    folder: PathBuf,
    settings: &Settings,
    network: Network,
) -> Result<Layout> {
    let racks = options.racks.unwrap_or(DEFAULT_RACKS);
    let port = options.port.unwrap_or(DEFAULT_PORT);
    let mut layout = Layout::new(folder, network, racks, port)?;
    layout.settings = settings.values().clone();
    layout.grow_masters_to(options.masters.unwrap_or(1), History::New)?;
    layout.grow_to(options.nodes.unwrap_or(DEFAULT_NODES))?;
    Ok(layout)
}

/// Nodes can be added at any time. Settings and addresses can change only while all is stopped.
fn plan_changes(
    options: &Start,
    mut layout: Layout,
    settings: &Settings,
    network: Network,
) -> Result<Layout> {
    let nodes = layout.nodes();
    let would_shrink = options.nodes.is_some_and(|wanted| wanted < nodes)
        || options
            .masters
            .is_some_and(|wanted| wanted < layout.masters());
    let changes_racks = options.racks.is_some_and(|racks| racks != layout.racks);
    if would_shrink || changes_racks {
        fail!(
            InvalidInput,
            "the cluster in {} has {} and {nodes} nodes in {} racks, and can only grow; use another --dir",
            layout.folder.display(),
            text::count(layout.masters(), "master"),
            layout.racks
        );
    }

    let merged = settings.over(&layout.settings()).values().clone();
    // People edit `cluster.json` by hand.
    for (name, value) in &merged {
        Settings::default()
            .set(name, value)
            .context("cluster.json")?;
    }
    let new_port = options
        .port
        .filter(|&port| port != 0 && port != layout.namenode_member().port);
    let changes_network = network != Network::default() && network != layout.network;
    let is_changed = merged != layout.settings || new_port.is_some() || changes_network;
    if is_changed && layout.has_running_daemon() {
        fail!(
            Busy,
            "the cluster in {} is running with other settings or addresses; stop it first to change them",
            layout.folder.display()
        );
    }

    if layout.masters() > 1 && (new_port.is_some() || changes_network) {
        fail!(
            InvalidInput,
            "the masters in {} know each other by their addresses, so those cannot change",
            layout.folder.display()
        );
    }
    if changes_network {
        layout.network = network;
    }
    if let Some(port) = new_port {
        // Every member's port follows from the first, so all are laid out afresh.
        layout = Layout::new(layout.folder, layout.network, layout.racks, port)?;
    }
    layout.settings = merged;
    layout.grow_to(options.nodes.unwrap_or(nodes))?;
    Ok(layout)
}
