//! `sengi run`: a built-in job, or a job's own program.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Args;
use sengi_base::settings::Configure;
use sengi_base::{Context, Result, fail, linux};
use sengi_dfs::{FileSystem, base_name, choose_cluster};
use sengi_engine::{Options, has_own_options, protocol_of_program};
use sengi_net::security::{AUTHORITY_VARIABLE, TOKEN_VARIABLE};
use sengi_proto::PROTOCOL_VERSION;

use crate::generic::Generic;
use crate::launch::{self, Target};
use crate::streaming;
use crate::terminal::say;

#[derive(Args)]
#[command(after_help = sengi_builtin::help())]
pub struct Arguments {
    /// Start a private cluster for this one job, with local files as its input and output
    #[arg(long, conflicts_with_all = ["cluster", "sengi-local"])]
    mini_cluster: bool,
    /// Run the driver in the cluster too, and print its job's id; `sengi job wait` follows it
    #[arg(long, conflicts_with_all = ["mini_cluster", "sengi-local", "sengi-explain"])]
    detach: bool,
    /// A built-in job, or the path of a job's program
    job: String,
    #[command(flatten)]
    options: Options,
}

const FLAGS: [&str; 7] = [
    "--detach",
    "--local",
    "--mini-cluster",
    "--explain",
    "--json",
    "--overwrite",
    "--fresh",
];
const OPTIONS_WITH_VALUE: [&str; 3] = ["-D", "--cluster", "--config"];

/// Puts the options of Streaming, or of a program that has its own, after `--`, where clap leaves them
/// alone.
pub fn set_apart(mut words: Vec<OsString>) -> Vec<OsString> {
    let takes_value = |word: &OsString| OPTIONS_WITH_VALUE.iter().any(|option| word == option);
    let is_operand = |&index: &usize| {
        !takes_value(&words[index - 1]) && !words[index].as_encoded_bytes().starts_with(b"-")
    };
    let mut operands = (1..words.len()).filter(is_operand);
    let (Some(command), Some(job)) = (operands.next(), operands.next()) else {
        return words;
    };
    let is_streaming = words[job] == "streaming";
    let is_program_with_options =
        || fs::read(&words[job]).is_ok_and(|bytes| has_own_options(&bytes));
    if words[command] != "run" || !(is_streaming || is_program_with_options()) {
        return words;
    }
    let mut own_words = Vec::new();
    let mut rest = words.split_off(job + 1).into_iter();
    while let Some(word) = rest.next() {
        let has_value_within = OPTIONS_WITH_VALUE.iter().any(|option| {
            let start = if option.starts_with("--") {
                format!("{option}=")
            } else {
                option.to_string()
            };
            word.as_encoded_bytes().starts_with(start.as_bytes())
        });
        if FLAGS.iter().any(|flag| word == *flag) {
            words.push(word);
        } else if is_streaming {
            // It takes `-D` in its own order with Hadoop's options.
            own_words.extend((word != "--").then_some(word));
        } else if word == "--" {
            own_words.push(word);
            own_words.extend(rest.by_ref());
        } else if takes_value(&word) {
            words.push(word);
            words.extend(rest.next());
        } else if has_value_within {
            words.push(word);
        } else {
            own_words.push(word);
        }
    }
    words.push("--".into());
    words.extend(own_words);
    words
}

pub fn run(cluster: Option<String>, arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        mini_cluster,
        detach,
        job,
        options,
    } = arguments;
    if detach {
        run_detached(cluster, &job, options)?;
        return Ok(ExitCode::SUCCESS);
    }
    let target = if mini_cluster {
        Target::MiniCluster
    } else {
        Target::Configured
    };
    if job == "streaming" {
        let mut generic = Generic {
            cluster,
            ..Generic::default()
        };
        generic.raw.extend(&options.parse_settings()?);
        return Ok(streaming::run(generic, options, target));
    }
    if let Some(builtin) = sengi_builtin::find(&job, options.arguments.len())? {
        launch::run_builtin(cluster, options, target, builtin.drive)?;
        return Ok(ExitCode::SUCCESS);
    }
    check_program(&job)?;
    launch::on_target(cluster, options, target, |cluster, options| {
        run_program(&job, cluster, &options)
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
            sengi_builtin::names()
        );
    }
    if path.ends_with(".jar") {
        fail!(
            Unsupported,
            "{path} is a Java jar; run it with `hadoop jar`, which `sengi cluster env` puts on the PATH"
        );
    }
    let program = fs::read(path).context(path)?;
    let mut own_header = [0; 20];
    File::open(linux::own_executable())?.read_exact(&mut own_header)?;
    match protocol_of_program(&program) {
        None => fail!(
            InvalidInput,
            "{path} is not a job: a job's program calls sengi_mapreduce::main; scripts run with streaming"
        ),
        Some(_) if platform(&program) != platform(&own_header) => {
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

/// The command line that gives a program these options, but for a file of settings.
fn words_for(options: &Options, has_own_options: bool) -> Vec<String> {
    let mut words = Vec::new();
    for assignment in &options.settings {
        words.push(format!("-D{assignment}"));
    }
    let flags = [
        ("--local", options.local),
        ("--explain", options.explain),
        ("--json", options.json),
        ("--overwrite", options.overwrite),
        ("--fresh", options.fresh),
        ("--mirror", options.mirror),
    ];
    for (flag, is_set) in flags {
        if is_set {
            words.push(flag.to_owned());
        }
    }
    if !has_own_options {
        words.push("--".to_owned());
    }
    words.extend(options.arguments.iter().cloned());
    words
}

fn run_detached(cluster: Option<String>, job: &str, mut options: Options) -> Result<()> {
    if job == "streaming" {
        fail!(
            Unsupported,
            "--detach is not for Streaming, whose one job goes on without this command anyway; see -background"
        );
    }
    if let Some(local) = options
        .arguments
        .iter()
        .find(|word| word.contains("file://"))
    {
        fail!(
            InvalidInput,
            "a detached driver runs on a node, and cannot reach {local}; put it in the cluster"
        );
    }
    let settings = options.parse_settings()?;
    // The node has no file of settings.
    options.settings = settings
        .values()
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let (program, words) = if sengi_builtin::find(job, options.arguments.len())?.is_some() {
        (
            None,
            [
                vec!["run".to_owned(), job.to_owned()],
                words_for(&options, false),
            ]
            .concat(),
        )
    } else {
        check_program(job)?;
        let has_own_options = has_own_options(&fs::read(job).context(job)?);
        (Some(job), words_for(&options, has_own_options))
    };
    let fs = FileSystem::connect(&choose_cluster(cluster, &settings), &settings)?;
    let handle = sengi_engine::detach(&fs, &settings, base_name(job), program, words)?;
    say!("{}", handle.id())
}

fn run_program(path: &str, cluster: Option<String>, options: &Options) -> Result<ExitCode> {
    let mut command = Command::new(Path::new(".").join(path));
    if let Some(address) = cluster {
        command.arg(format!("--cluster={address}"));
    }
    if let Some(file) = &options.config {
        command.arg("--config").arg(file);
    }
    let has_own_options = has_own_options(&fs::read(path).context(path)?);
    command.args(words_for(options, has_own_options));

    let cannot_run = || format!("cannot run {path} as a job's program");
    if !options.mirror {
        return Err(command.exec()).with_context(cannot_run);
    }
    // This process has to outlive the job to take the mini-cluster down. That cluster is open, so
    // credentials for another one are of no use to the job.
    command
        .env_remove(TOKEN_VARIABLE)
        .env_remove(AUTHORITY_VARIABLE);
    let status = command.status().with_context(cannot_run)?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}
