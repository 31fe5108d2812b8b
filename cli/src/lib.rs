//! The `sengi` program. Its interface is its command line: this library exists so that tests can
//! build it too.
//!
//! One executable has three uses, which `main` tells apart. A TaskTracker or a Java client starts it
//! with a hidden first argument, to run tasks or to call the cluster. Under the name `hadoop`, `hdfs`, `mapred` or `yarn` it takes
//! Hadoop's command lines (`shim`). Otherwise it takes its own.

mod admin;
mod cluster;
mod daemons;
mod distcp;
mod fsck;
mod generic;
mod hadoop_home;
mod java;
mod job;
mod keys;
mod launch;
mod network;
mod run;
mod setting_options;
mod shell;
mod shim;
mod streaming;
mod terminal;
mod trash;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use sengi_base::{Context, Result, logging};
use sengi_engine::java::{HELPER_ARGUMENT, run_helper};
use sengi_engine::{KEEPER_ARGUMENT, Style, run_keeper, serve_tasks};
use sengi_spec::TASK_ARGUMENT;
use sengi_tasktracker::{LAUNCHER_ARGUMENT, LOCALIZER_ARGUMENT, run_launcher, run_localizer};

use crate::generic::Generic;

/// A distributed file system and MapReduce engine that speaks Hadoop's protocols
#[derive(Parser)]
#[command(name = "sengi", version)]
struct Cli {
    /// The cluster's NameNode, or several with commas [default: $SENGI_CLUSTER, or 127.0.0.1:8020]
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
    /// Copy trees between clusters with a job; `sengi distcp -help` lists the options
    #[command(disable_help_flag = true)]
    Distcp {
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
    ManualPages { folder: PathBuf },
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some(TASK_ARGUMENT) => return serve_tasks(&launch::registry()),
        Some(KEEPER_ARGUMENT) => return run_keeper(&arguments[2..]),
        Some(LAUNCHER_ARGUMENT) => return run_launcher(&arguments[2..]),
        Some(LOCALIZER_ARGUMENT) => return run_localizer(),
        Some(HELPER_ARGUMENT) => return run_helper(),
        _ => {}
    }
    let hadoop_name = arguments
        .first()
        .and_then(|program| shim::name_of(program.as_ref()));
    let Some(name) = hadoop_name else {
        return run_command(run::set_apart(arguments));
    };
    match shim::run(name, arguments) {
        shim::Outcome::Finished(status) => status,
        shim::Outcome::Translated(arguments) => run_command(arguments),
    }
}

fn run_command(arguments: Vec<OsString>) -> ExitCode {
    let Cli { cluster, command } = Cli::parse_from(arguments);
    if !matches!(command, Command::Daemon(_)) {
        logging::for_command();
    }
    dispatch(cluster, command).unwrap_or_else(|error| terminal::fail("sengi", &error))
}

fn dispatch(cluster: Option<String>, command: Command) -> Result<ExitCode> {
    match command {
        // These four choose their own exit status.
        Command::Fs { arguments } => {
            let generic = Generic {
                cluster,
                ..Generic::default()
            };
            return Ok(shell::run(generic, arguments));
        }
        Command::Fsck(arguments) => return fsck::run(cluster, arguments),
        Command::Job(arguments) => return job::run(cluster, arguments),
        Command::Run(arguments) => return run::run(cluster, arguments),

        Command::Distcp { arguments } => {
            let generic = Generic {
                cluster,
                ..Generic::default()
            };
            distcp::run(generic, arguments, Style::default())?;
        }
        Command::Cluster(command) => cluster::run(command)?,
        Command::Admin(arguments) => admin::run(cluster, arguments)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sengi", &mut script);
            terminal::write_line(&String::from_utf8_lossy(&script))?;
        }
        Command::ManualPages { folder } => {
            clap_mangen::generate_to(Cli::command(), &folder).context(folder.display())?;
        }
        Command::Daemon(command) => daemons::run(cluster, command)?,
    }
    Ok(ExitCode::SUCCESS)
}
