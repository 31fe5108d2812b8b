//! The commands that run one daemon in the foreground.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{io, process};

use clap::{Args, Subcommand};
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Result, fail, linux, text};
use sengi_dfs::{DEFAULT_PORT, choose_cluster, namenodes};
use sengi_net::security::Security;
use sengi_server::Trusted;
use sengi_server::daemon::{Daemon, Worker};
use sengi_server::listener::{Hosts, Listener};
use sengi_server::logging;

use crate::generic::FOR_CLUSTERS;
use crate::network::{Network, host_name};
use crate::setting_options::SettingOptions;
use crate::trash;

/// The port that has the kernel pick a free one.
const ANY_PORT: u16 = 0;

#[derive(Subcommand)]
pub enum Command {
    /// Run a NameNode, which keeps the directory tree
    Namenode(Common),
    /// Run a DataNode, which stores blocks
    Datanode(WorkerOptions),
    /// Run a JobTracker, which schedules tasks
    Jobtracker(Common),
    /// Run a TaskTracker, which runs tasks
    Tasktracker(WorkerOptions),
    /// What a NameNode runs to build a checkpoint
    #[command(hide = true)]
    Checkpoint {
        folder: PathBuf,
        segment: u64,
        parent: u32,
    },
}

#[derive(Args)]
pub struct Common {
    /// The daemon's folder, which is made if it is missing
    #[arg(long, value_name = "FOLDER")]
    dir: PathBuf,
    /// The port, or 0 for a free one [default: 8020 for a NameNode, otherwise 0]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    settings: SettingOptions,
    /// Listen on the socket that is stdin
    #[arg(long, hide = true)]
    listen_on_stdin: bool,
    /// End when this process, the parent, does
    #[arg(long, hide = true)]
    parent: Option<u32>,
}

#[derive(Args)]
pub struct WorkerOptions {
    #[command(flatten)]
    common: Common,
    /// The node's name, which its DataNode and TaskTracker share [default: the host's name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The node's rack [default: as sengi.racks says, or /default-rack]
    #[arg(long)]
    rack: Option<String>,
}

fn follow_parent(parent: u32) -> Result<()> {
    if !linux::die_with_parent(parent)? {
        fail!(Other, "the process that started this one has ended");
    }
    Ok(())
}

/// Takes over the socket that `sengi cluster start` has bound.
fn listener_from_stdin() -> Result<TcpListener> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Children must not inherit the port through stdin, or it would stay taken after a crash.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    Ok(listener)
}

impl Common {
    /// Also gives the NameNodes' addresses, and what keeps the audit log open.
    fn prepare(
        mut self,
        cluster: Option<String>,
        default_port: u16,
    ) -> Result<(Daemon, String, impl Sized)> {
        if let Some(parent) = self.parent {
            follow_parent(parent)?;
        }
        let settings = self.settings.parse()?;
        let security = Security::load(settings.get(&settings::KEYS).as_deref())?;
        self.network.bind = self.network.bind.or(settings.get(&settings::BIND));
        let socket = if self.listen_on_stdin {
            listener_from_stdin()?
        } else {
            self.network
                .listen(self.port.unwrap_or(default_port), &settings)?
        };
        let address = self.network.address(socket.local_addr()?.port());
        let is_guarded = !self.network.insecure && !security.is_secure();
        let hosts = if is_guarded {
            Hosts::Advertised(text::host_of(&address).to_owned())
        } else {
            Hosts::Any
        };
        let silence_limit = settings.get(&settings::SILENCE_TIMEOUT);
        let listener = Listener {
            socket,
            hosts,
            security,
            trusted: Trusted::new(&settings).into(),
            silence_limit,
        };
        let folder = std::path::absolute(&self.dir).context(self.dir.display())?;
        let namenode = namenodes(&choose_cluster(cluster, &settings), &settings).join(",");
        let logs = logging::for_daemon(&folder, &settings)?;
        settings::warn_of_unheeded(&settings, FOR_CLUSTERS);
        let daemon = Daemon {
            listener,
            address,
            folder,
            settings,
        };
        Ok((daemon, namenode, logs))
    }
}

impl WorkerOptions {
    fn run(self, cluster: Option<String>, main: fn(Daemon, Worker) -> Result<()>) -> Result<()> {
        let (daemon, namenode, _logs) = self.common.prepare(cluster, ANY_PORT)?;
        let node = self.node.unwrap_or_else(host_name);
        daemon.listener.security.check_may_be_worker(&node)?;
        let listed_rack = daemon
            .settings
            .get(&settings::RACKS)
            .into_iter()
            .find(|(name, _)| *name == node)
            .map(|(_, rack)| rack);
        let rack = self
            .rack
            .or(listed_rack)
            .unwrap_or_else(|| "/default-rack".to_owned());
        main(
            daemon,
            Worker {
                namenode,
                node,
                rack,
            },
        )
    }
}

pub fn run(cluster: Option<String>, command: Command) -> Result<()> {
    match command {
        Command::Namenode(options) => {
            let (daemon, _, _logs) = options.prepare(cluster, DEFAULT_PORT)?;
            daemon.listener.security.check_may_be_master()?;
            let folder = daemon.folder.clone();
            let web = sengi_web::routes(&daemon, text_command)?;
            trash::start_emptier(&daemon)?;
            let checkpointer = Box::new(move |segment| checkpoint_command(&folder, segment));
            sengi_namenode::run(daemon, web, checkpointer)
        }
        Command::Jobtracker(options) => {
            let (daemon, namenode, _logs) = options.prepare(cluster, ANY_PORT)?;
            daemon.listener.security.check_may_be_master()?;
            sengi_jobtracker::run(daemon, &namenode)
        }
        Command::Datanode(options) => options.run(cluster, sengi_datanode::run),
        Command::Tasktracker(options) => options.run(cluster, sengi_tasktracker::run),
        Command::Checkpoint {
            folder,
            segment,
            parent,
        } => {
            follow_parent(parent)?;
            sengi_namenode::build_checkpoint(&folder, segment)
        }
    }
}

/// The command line that comes back as [`Command::Checkpoint`].
fn checkpoint_command(folder: &Path, segment: u64) -> process::Command {
    let mut command = process::Command::new(linux::own_executable());
    command
        .arg0("sengi")
        .arg("checkpoint")
        .arg(folder)
        .arg(segment.to_string())
        .arg(process::id().to_string());
    command
}

fn text_command(namenodes: &str, path: &str) -> process::Command {
    let mut command = process::Command::new(linux::own_executable());
    command
        .arg0("sengi")
        .args(["--cluster", namenodes, "fs", "-text", path]);
    command
}
