//! The `main` of a job's program, and the options that every job takes.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use sengi_base::settings::{self, Configure};
use sengi_base::{linux, process};
use sengi_dfs::{FileSystem, Settings};
use sengi_dfs::{choose_cluster, interrupt_copies, mapped_local};
use sengi_proto::PROTOCOL_VERSION;

use super::display::{self, Style};
use super::mirror::Mirror;
use super::{Driver, Explained};
use crate::worker::serve_tasks;
use crate::{Registry, Result};
use sengi_spec::TASK_ARGUMENT;

/// Lies in every job's program, so that `sengi run` knows one without running it. The version is the last byte.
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

/// The options that every job takes.
#[derive(Args, Default)]
pub struct Options {
    /// Run on threads of this process, over local files, with no cluster
    #[arg(long)]
    pub local: bool,
    /// A setting, under Hadoop's name or sengi's
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    pub settings: Vec<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Run nothing, and print each split's meta and raw info
    #[arg(long)]
    pub explain: bool,
    /// Print the finished job as JSON
    #[arg(long)]
    pub json: bool,
    /// Inputs and output are local paths, to be copied to the cluster and back
    #[arg(long, hide = true)]
    pub mirror: bool,
    /// Settings that were read before these options.
    #[arg(skip)]
    pub base: Settings,
    #[arg(skip)]
    pub style: Style,
    /// The job's own arguments
    #[arg(value_name = "ARGS")]
    pub arguments: Vec<String>,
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

impl Options {
    pub fn parse_settings(&self) -> sengi_base::Result<Settings> {
        let mut settings = self.base.clone();
        self.config
            .iter()
            .try_for_each(|file| settings::load_toml(&mut settings, file))?;
        self.settings
            .iter()
            .try_for_each(|assignment| settings.assign(assignment))?;
        Ok(settings)
    }
}

/// The whole `main` of a job's program. Run by a user, it reads the command line and calls `driver`. Run by a
/// TaskTracker, it executes tasks of the registry's jobs, and never calls `driver`.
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
    drive(cluster, options, registry, true, driver)
        .map_or_else(|it| process::fail("error", &it), |()| ExitCode::SUCCESS)
}

/// The whole `main` of a program with one job, whose arguments are `IN... OUT`.
///
/// ```no_run
/// # use sengi_mapreduce::*;
/// fn main_of(job: impl Job) -> std::process::ExitCode {
///     sengi_mapreduce::run(job)
/// }
/// ```
pub fn run<J: crate::Job>(job: J) -> ExitCode {
    main(Registry::new().with::<J>(), |driver| {
        let (inputs, output) = driver.inputs_and_output()?;
        driver
            .run(crate::Request::new(job, inputs, output))
            .map(drop)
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
    let address = choose_cluster(cluster, &settings);
    let fs = if options.local || address.starts_with("file:") {
        // Children from before, such as the `tee` of a shell's redirection, are no task's.
        let inherited = linux::children(std::process::id());
        process::on_interrupt(move || {
            process::kill_descendants(&inherited);
            interrupt_copies();
        })?;
        mapped_local()?
    } else {
        FileSystem::connect(&address, &settings)?
    };
    let mirror = options
        .mirror
        .then(|| Mirror::new(fs.clone()))
        .transpose()?;
    let mut driver = Driver::new(fs, settings, options);
    (driver.registry, driver.ships_program, driver.mirror) =
        (Some(registry), ships_program, mirror);
    let outcome = work(&mut driver).or_else(|error| {
        if error.is::<Explained>() {
            Ok(())
        } else {
            Err(error)
        }
    });
    let outcome = outcome.and_then(|()| driver.wait_for_own_jobs());
    driver.keeps_stages |= outcome.is_err();
    if let Some(job) = driver.submitted.last().filter(|_| driver.options.json) {
        display::print_line(&display::status_json(job)?)?;
    }
    outcome?;
    driver
        .mirror
        .take()
        .filter(|_| !driver.options.explain)
        .map_or(Ok(()), Mirror::copy_outputs_back)
}
