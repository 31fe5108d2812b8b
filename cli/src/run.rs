//! `sengi run`: a built-in job, or a job's own program.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Args;
use sengi_base::{Context, Result, fail, linux};
use sengi_engine::{Options, drive, protocol_of_program};
use sengi_mapreduce::Driver;
use sengi_net::security::{AUTHORITY_VARIABLE, TOKEN_VARIABLE};
use sengi_proto::PROTOCOL_VERSION;

use crate::cluster::with_mini_cluster;
use crate::generic::Generic;
use crate::{builtin, streaming};

#[derive(Args)]
#[command(after_help = builtin::help())]
pub struct Arguments {
    /// Start a private cluster for this one job, with local files as its input and output
    #[arg(long, conflicts_with_all = ["cluster", "local"])]
    mini_cluster: bool,
    /// A built-in job, or the path of a job's program
    job: String,
    #[command(flatten)]
    options: Options,
}

pub fn run(
    cluster: Option<String>,
    Arguments {
        mini_cluster,
        job,
        options,
    }: Arguments,
) -> Result<ExitCode> {
    if job == "streaming" {
        return Ok(streaming::run(
            Generic {
                cluster,
                settings: options.parse_settings()?,
            },
            options,
            mini_cluster,
        ));
    }
    if let Some(builtin) = builtin::find(&job, options.arguments.len())? {
        return run_builtin(cluster, options, mini_cluster, builtin.drive)
            .map(|()| ExitCode::SUCCESS);
    }
    check_program(&job)?;
    on_chosen_cluster(cluster, options, mini_cluster, |cluster, options| {
        run_program(&job, cluster, &options)
    })
}

pub fn run_builtin(
    cluster: Option<String>,
    options: Options,
    mini_cluster: bool,
    work: impl FnOnce(&mut Driver) -> sengi_mapreduce::Result<()>,
) -> Result<()> {
    on_chosen_cluster(cluster, options, mini_cluster, |cluster, options| {
        drive(cluster, options, builtin::registry(), false, work)
    })
}

fn on_chosen_cluster<T>(
    cluster: Option<String>,
    options: Options,
    mini_cluster: bool,
    execute: impl FnOnce(Option<String>, Options) -> Result<T>,
) -> Result<T> {
    let settings = options.parse_settings()?;
    if !mini_cluster {
        return execute(cluster, options);
    }
    with_mini_cluster(&settings, |address| {
        execute(
            Some(address),
            Options {
                mirror: true,
                ..options
            },
        )
    })
}

/// The first bytes of an ELF file that say which machines it is for.
fn platform(program: &[u8]) -> Option<[&[u8]; 2]> {
    Some([program.get(..6)?, program.get(18..20)?])
}

fn check_program(path: &str) -> Result<()> {
    if !Path::new(path).is_file() {
        fail!(
            NotFound,
            "unknown job {path}: it is not a file, and the built-in jobs are {}, streaming",
            builtin::names()
        );
    }
    if path.ends_with(".jar") {
        fail!(
            Unsupported,
            "{path} is a Java jar, and sengi runs no Java; use streaming, or a job written in Rust"
        );
    }
    let (program, mut own) = (std::fs::read(path).context(path)?, [0; 20]);
    std::fs::File::open(linux::own_executable())?.read_exact(&mut own)?;
    match protocol_of_program(&program) {
        None => fail!(
            InvalidInput,
            "{path} is not a job: a job's program calls sengi_mapreduce::main; scripts run with streaming"
        ),
        Some(_) if platform(&program) != platform(&own) => {
            fail!(
                Unsupported,
                "{path} is built for another platform; build it for Linux on {}",
                std::env::consts::ARCH
            )
        }
        Some(PROTOCOL_VERSION) => Ok(()),
        Some(other) => fail!(
            Unsupported,
            "{path} speaks protocol version {other}, not {PROTOCOL_VERSION}; build it with this sengi"
        ),
    }
}

fn run_program(path: &str, cluster: Option<String>, options: &Options) -> Result<ExitCode> {
    let mut command = Command::new(Path::new(".").join(path));
    command.args(cluster.map(|address| format!("--cluster={address}")));
    command.args(
        options
            .config
            .iter()
            .flat_map(|file| ["--config".as_ref(), file.as_os_str()]),
    );
    command.args(
        options
            .settings
            .iter()
            .map(|assignment| format!("-D{assignment}")),
    );
    let flags = [
        ("--local", options.local),
        ("--explain", options.explain),
        ("--json", options.json),
        ("--mirror", options.mirror),
    ];
    command
        .args(flags.iter().filter(|flag| flag.1).map(|flag| flag.0))
        .arg("--")
        .args(&options.arguments);
    let cannot_run = || format!("cannot run {path} as a job's program");
    if !options.mirror {
        return Err(command.exec()).with_context(cannot_run);
    }
    command
        .env_remove(TOKEN_VARIABLE)
        .env_remove(AUTHORITY_VARIABLE);
    Ok(ExitCode::from(
        command
            .status()
            .with_context(cannot_run)?
            .code()
            .unwrap_or(1) as u8,
    ))
}
