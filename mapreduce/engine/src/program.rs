//! The `main` of a job's program, which is its driver for a user and its tasks for a TaskTracker.

use std::process::ExitCode;

use clap::Parser;
use sengi_base::settings::{Configure, FRAMEWORK, Reader, warn_of_unheeded};
use sengi_base::{linux, process};
use sengi_dfs::{
    Cluster, FileSystem, choose_cluster, interrupt_copies, mapped_local, named_cluster,
};
use sengi_net::security::Credentials;
use sengi_proto::PROTOCOL_VERSION;
use sengi_spec::TASK_ARGUMENT;

use crate::driver::{Driver, Options};
use crate::worker::serve_tasks;
use crate::{Job, Registry, Request, Result};

/// Lies in every job's program, so that `sengi run` knows one without running it. The version is
/// the last byte.
static MARK: [u8; 24] = {
    let mut mark = *b"\0sengi job, of protocol\0";
    mark[23] = PROTOCOL_VERSION as u8;
    mark
};

/// The protocol version of the job's program with these bytes, if it is one.
pub fn protocol_of_program(bytes: &[u8]) -> Option<u32> {
    // Put together here, so that a program which only looks for the mark does not have it.
    let words = [std::hint::black_box(&b"\0sengi job, "[..]), b"of protocol"].concat();
    bytes
        .get(memchr::memmem::find(bytes, &words)? + words.len())
        .map(|&version| version.into())
}

/// A MapReduce program for sengi
#[derive(Parser)]
struct CommandLine {
    /// The cluster's NameNode [default: $SENGI_CLUSTER, or 127.0.0.1:8020]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "local")]
    cluster: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// The whole `main` of a job's program. Run by a user, it reads the command line and calls
/// `driver`. Run by a TaskTracker, it executes tasks of the registry's jobs, and never calls
/// `driver`.
///
/// The [crate's example](crate) uses it.
pub fn main(registry: Registry, driver: impl FnOnce(&mut Driver) -> Result<()>) -> ExitCode {
    std::hint::black_box(&MARK);
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == TASK_ARGUMENT)
    {
        return serve_tasks(&registry);
    }
    sengi_base::logging::for_command();
    let CommandLine { cluster, options } = CommandLine::parse();
    if options.mirror {
        // The private cluster ends with the command that started this program.
        let _ = linux::die_with_parent(std::os::unix::process::parent_id());
    }
    match drive(cluster, options, registry, true, driver) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => process::fail("error", &error),
    }
}

/// The whole `main` of a program with one job, whose arguments are `IN... OUT`.
///
/// ```no_run
/// # use sengi_mapreduce::*;
/// fn main_of(job: impl Job) -> std::process::ExitCode {
///     sengi_mapreduce::run(job)
/// }
/// ```
pub fn run<J: Job>(job: J) -> ExitCode {
    main(Registry::new().with::<J>(), |driver| {
        let (inputs, output) = driver.inputs_and_output()?;
        driver.run(Request::new(job, inputs, output)).map(drop)
    })
}

/// `ships_program` is false for the jobs that TaskTrackers have built in.
pub fn drive(
    cluster: Option<String>,
    options: Options,
    registry: Registry,
    ships_program: bool,
    work: impl FnOnce(&mut Driver) -> Result<()>,
) -> sengi_base::Result<()> {
    let settings = options.parse_settings()?;
    warn_of_unheeded(&settings, &[Reader::Client, Reader::Job]);
    // Hadoop's default file system is the local one.
    let lacks_cluster =
        options.runs_on_threads && named_cluster(cluster.clone(), &settings).is_none();
    let address = choose_cluster(cluster, &settings);
    let is_local = options.local || lacks_cluster || address.starts_with("file:");
    if settings.verbatim(&FRAMEWORK).trim() == "local" && !is_local && !options.runs_on_threads {
        let name = FRAMEWORK.name;
        tracing::warn!(
            "{name}=local has no effect but on Streaming, so this job runs on the cluster; see --local"
        );
    }
    if is_local || options.runs_on_threads {
        // Children from before, such as the `tee` of a shell's redirection, are no task's.
        let inherited = linux::children(std::process::id());
        process::on_interrupt(move || {
            process::kill_descendants(&inherited);
            interrupt_copies();
        })?;
    }
    let fs = if is_local {
        mapped_local()?
    } else if options.mirror {
        // A private cluster is open, whatever credentials the user has for another.
        Cluster::connect(&address, Credentials::default(), &settings)?.into()
    } else {
        FileSystem::connect(&address, &settings)?
    };
    Driver::for_program(fs, settings, options, registry, ships_program)?.run_program(work)
}
