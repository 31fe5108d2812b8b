//! The `sengi` program. Its interface is its command line: this library exists so that tests can build it too.

mod admin;
mod builtin;
mod cluster;
mod daemons;
mod fsck;
mod generic;
mod job;
mod network;
mod run;
mod shell;
mod shim;
mod streaming;
mod terminal;
mod trash;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use sengi_base::settings::Configure;
use sengi_base::{Context, Result, Settings};
use sengi_client::FileSystem;
use sengi_dfs::choose_cluster;
use sengi_engine::{KEEPER_ARGUMENT, run_keeper, serve_tasks};
use sengi_spec::TASK_ARGUMENT;
use sengi_tasktracker::{LOCALIZER_ARGUMENT, run_localizer};

/// A distributed file system and MapReduce engine that speaks Hadoop's protocols
#[derive(Parser)]
#[command(name = "sengi", version)]
struct Cli {
    /// The cluster's NameNode [default: $SENGI_CLUSTER, or 127.0.0.1:8020]
    #[arg(long, global = true, value_name = "HOST:PORT")]
    cluster: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start, stop and inspect a cluster of processes on this machine
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Work with files, as `hadoop fs` does; `sengi fs -help` lists the commands
    #[command(disable_help_flag = true)]
    Fs {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check that every block of the files under a path has a sound replica
    Fsck(fsck::Arguments),
    /// Run a job
    Run(run::Arguments),
    /// List, inspect and steer jobs
    Job(job::Arguments),
    /// Look after a cluster
    Admin(admin::Arguments),
    #[command(flatten)]
    Daemon(daemons::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    ManualPages { folder: std::path::PathBuf },
}

/// The options that give settings.
#[derive(Args, Clone, Default)]
struct SettingOptions {
    /// A setting, under Hadoop's name or sengi's
    #[arg(short = 'D', global = true, value_name = "NAME=VALUE")]
    assignments: Vec<String>,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<std::path::PathBuf>,
}

impl SettingOptions {
    fn parse(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        self.config
            .iter()
            .try_for_each(|file| sengi_base::settings::load_toml(&mut settings, file))?;
        self.assignments
            .iter()
            .try_for_each(|assignment| settings.assign(assignment))?;
        Ok(settings)
    }

    fn connect(&self, cluster: Option<String>) -> Result<FileSystem> {
        let settings = self.parse()?;
        FileSystem::connect(&choose_cluster(cluster, &settings), &settings)
    }
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some(TASK_ARGUMENT) => return serve_tasks(&builtin::registry()),
        Some(KEEPER_ARGUMENT) => return run_keeper(&arguments[2..]),
        Some(LOCALIZER_ARGUMENT) => return run_localizer(),
        _ => {}
    }
    match arguments
        .first()
        .and_then(|program| shim::name_of(program.as_ref()))
    {
        Some(name) => shim::run(name, arguments),
        None => run_command(streaming::set_apart(arguments)),
    }
}

fn run_command(arguments: Vec<OsString>) -> ExitCode {
    let Cli { cluster, command } = Cli::parse_from(arguments);
    if !matches!(command, Command::Daemon(_)) {
        sengi_base::logging::for_command();
    }
    let succeeded = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::Cluster(command) => cluster::run(command).map(succeeded),
        Command::Fs { arguments } => Ok(shell::run(
            generic::Generic {
                cluster,
                ..Default::default()
            },
            arguments,
        )),
        Command::Fsck(arguments) => fsck::run(cluster, arguments),
        Command::Run(arguments) => run::run(cluster, arguments),
        Command::Job(arguments) => job::run(cluster, arguments).map(succeeded),
        Command::Admin(arguments) => admin::run(cluster, arguments).map(succeeded),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sengi", &mut script);
            terminal::write_line(&String::from_utf8_lossy(&script)).map(succeeded)
        }
        Command::ManualPages { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .context(folder.display())
            .map(succeeded),
        Command::Daemon(command) => daemons::run(cluster, command).map(succeeded),
    };
    outcome.unwrap_or_else(|error| terminal::fail("sengi", &error))
}
