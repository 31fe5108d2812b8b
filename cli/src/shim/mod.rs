//! What this program does under the names `hadoop`, `hdfs`, `mapred` and `yarn`.
//!
//! Scripts and libraries such as mrjob call these commands, so each takes Hadoop's command line and
//! reads its site files. All four names take the same subcommands. Only `jar`, a class's name and
//! Streaming with Java classes start Java.

mod dfsadmin;
mod fetchdt;
mod fsck;
mod haadmin;
mod jar;
mod java;
mod job;
mod queue;
mod quotas;
mod site;
mod snapshots;
mod tools;
mod yarn;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sengi_base::{Result, error, fail, logging};
use sengi_engine::Style;

use crate::generic::{FOR_FILES, Generic};
use crate::hadoop_home::{COMMANDS, HADOOP_VERSION};
use crate::terminal::{self, say};
use crate::{distcp, shell};

pub enum Outcome {
    Finished(ExitCode),
    /// The `sengi` command line that does what was asked. It is yet to be run.
    Translated(Vec<OsString>),
}

pub fn name_of(program: &Path) -> Option<&'static str> {
    let own_name = program.file_name()?;
    COMMANDS.into_iter().find(|name| own_name == *name)
}

pub fn run(name: &str, words: Vec<OsString>) -> Outcome {
    logging::for_command();
    match to_utf8(words).and_then(|words| dispatch(name, words)) {
        Ok(outcome) => outcome,
        Err(error) => Outcome::Finished(terminal::fail(name, &error)),
    }
}

fn to_utf8(words: Vec<OsString>) -> Result<Vec<String>> {
    let convert = |word: OsString| {
        word.into_string()
            .map_err(|word| error!(InvalidInput, "{word:?} is not UTF-8"))
    };
    words.into_iter().map(convert).collect()
}

fn dispatch(name: &str, words: Vec<String>) -> Result<Outcome> {
    let mut words = words.into_iter().peekable();
    let program = words.next().unwrap_or_default();
    let mut config_folder = None;
    while let Some(option) = words.next_if(|word| word == "--config" || word == "--loglevel") {
        let value = words.next();
        if option == "--config"
            && let Some(folder) = value
        {
            config_folder = Some(PathBuf::from(folder));
        }
    }
    let command = words.next().unwrap_or_default();
    let rest: Vec<String> = words.collect();
    // These two need no settings, and so are stopped by no site file.
    match command.as_str() {
        "version" => {
            return finished(say!(
                "Hadoop {HADOOP_VERSION} (sengi {})",
                env!("CARGO_PKG_VERSION")
            ));
        }
        "classpath" => return finished(tools::classpath(&program, config_folder, &rest)),
        _ => {}
    }
    let generic = Generic {
        site_folder: config_folder
            .clone()
            .or_else(|| site::default_folder(&program)),
        raw: site::load(&program, config_folder)?,
        ..Generic::default()
    };
    let status = match command.as_str() {
        "fs" | "dfs" => shell::run(generic, rest),
        "streaming" => jar::run_streaming(generic, rest),
        "jar" => jar::run(name, generic, rest)?,
        _ if jar::is_class_name(&command) => match jar::run_class(generic, command, rest)? {},
        "distcp" => return finished(distcp::run(generic, rest, Style::Hadoop)),
        "getconf" => tools::getconf(generic, rest)?,
        _ => return run_on_files(&command, generic, rest),
    };
    Ok(Outcome::Finished(status))
}

fn finished(outcome: Result<()>) -> Result<Outcome> {
    outcome.map(|()| Outcome::Finished(ExitCode::SUCCESS))
}

/// The commands that run no job.
fn run_on_files(command: &str, mut generic: Generic, words: Vec<String>) -> Result<Outcome> {
    let words = generic.take(words, FOR_FILES)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    // Options with two dashes are sengi's own, and so is the output that they ask for.
    let has_own_options = words.iter().any(|word| word.starts_with("--"));
    match command {
        "job" => finished(job::run(&generic, &words)),
        "queue" => finished(queue::run(&generic, &words)),
        "rmadmin" | "mradmin" => finished(queue::refresh(&generic, &words)),
        "application" | "app" => finished(yarn::application(&generic, &words)),
        "logs" => finished(yarn::logs(&generic, &words)),
        "node" => finished(yarn::node(&generic, &words)),
        "groups" => finished(tools::groups(&generic, &words)),
        "fetchdt" => finished(fetchdt::run(&generic, &words)),
        "haadmin" => finished(haadmin::run(&generic, &words)),
        "balancer" => finished(tools::balancer(&generic, &words)),
        "snapshotDiff" => finished(snapshots::diff(&generic, &words)),
        "lsSnapshottableDir" => finished(snapshots::list_snapshottable(&generic, &words)),
        "lsSnapshot" => finished(snapshots::list(&generic, &words)),
        "fsck" if has_own_options => Ok(translate("fsck", &generic, &words)),
        "fsck" => Ok(Outcome::Finished(fsck::run(&generic, &words)?)),
        "dfsadmin" if !has_own_options && dfsadmin::takes(&words) => {
            Ok(Outcome::Finished(dfsadmin::run(&generic, &words)?))
        }
        "dfsadmin" => Ok(translate("admin", &generic, &words)),
        _ => match substitute(command) {
            Some(advice) => fail!(Unsupported, "{command} is not provided: {advice}"),
            None => fail!(
                InvalidInput,
                "{command:?} is not one of the commands: version, classpath, fs, dfs, distcp, jar, streaming, job, \
                 queue, application, logs, node, fsck, dfsadmin, haadmin, rmadmin, balancer, getconf, groups, fetchdt, \
                 snapshotDiff, lsSnapshottableDir, lsSnapshot"
            ),
        },
    }
}

/// What to do in place of a command that only Hadoop has.
fn substitute(command: &str) -> Option<&'static str> {
    Some(match command {
        "--daemon" | "namenode" | "datanode" | "resourcemanager" | "nodemanager" | "jobtracker"
        | "tasktracker" => {
            "`sengi cluster start` formats and starts a cluster, and `sengi --help` lists the single daemons"
        }
        "secondarynamenode" => "the NameNode makes its own checkpoints",
        "historyserver" | "timelineserver" => {
            "the JobTracker keeps the history; see `sengi job list`"
        }
        "journalnode" | "zkfc" => {
            "the NameNodes keep the log and elect one by themselves; see `sengi cluster start --masters 3`"
        }
        "oiv" | "oev" => "list the namespace with `hadoop fs -ls -R /`",
        "top" | "scheduler" => "see `sengi job list` and `sengi admin scheduler`",
        "applicationattempt" | "container" => "see `sengi job status --json`",
        "archive" => "pack small files with tar, or read them with sengi.input.combine",
        "mover" | "diskbalancer" | "storagepolicies" | "ec" | "cacheadmin" => {
            "every block is replicated on disks; `hdfs balancer` evens them out"
        }
        "crypto" | "key" | "credential" | "kerbname" => "see secure mode, and `sengi admin token`",
        "checknative" => "every codec is built in",
        "daemonlog" => "start the daemon with SENGI_LOG=debug",
        "envvars" => "see `sengi cluster env`",
        _ => return None,
    })
}

/// Rewrites the words of `fsck` or `dfsadmin` for `sengi fsck` or `sengi admin`.
fn translate(subcommand: &str, generic: &Generic, words: &[&str]) -> Outcome {
    let mut translated = vec!["sengi", subcommand];
    for &word in words {
        let own_word = match word {
            "-includeSnapshots" => "--snapshots",
            "-files" | "-locations" | "-racks" | "-blocks" => "--blocks",
            // `dfsadmin -report` is `admin report`.
            _ if subcommand == "admin" && !word.starts_with("--") => {
                word.strip_prefix('-').unwrap_or(word)
            }
            _ => word,
        };
        // Several of Hadoop's options become `--blocks`, which clap takes only once.
        if own_word != "--blocks" || !translated.contains(&own_word) {
            translated.push(own_word);
        }
    }
    let cluster = format!("--cluster={}", generic.default_fs());
    translated.push(&cluster);
    Outcome::Translated(translated.into_iter().map(OsString::from).collect())
}
