//! What this program does under the names `hadoop`, `hdfs`, `mapred` and `yarn`.
//!
//! Scripts and libraries such as mrjob call these commands, so each takes Hadoop's command line and
//! reads its site files. All four names take the same subcommands. No Java is run: `jar` knows only
//! the Streaming jar and the examples jar, by their file names.

mod job;
mod site;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sengi_base::{Result, error, fail, logging};
use sengi_dfs::base_name;
use sengi_engine::{Options, Style};

use crate::generic::Generic;
use crate::hadoop_home::{COMMANDS, HADOOP_VERSION};
use crate::launch::{self, Target};
use crate::terminal::{self, say};
use crate::{builtin, shell, streaming};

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
    let generic = Generic {
        cluster: None,
        settings: site::load(&program, config_folder)?,
    };
    let status = match command.as_str() {
        "version" => {
            say!(
                "Hadoop {HADOOP_VERSION} (sengi {})",
                env!("CARGO_PKG_VERSION")
            )?;
            ExitCode::SUCCESS
        }
        "fs" | "dfs" => shell::run(generic, rest),
        "streaming" => run_streaming(generic, rest),
        "job" => {
            job::run(generic, rest)?;
            ExitCode::SUCCESS
        }
        "fsck" => return translate("fsck", generic, rest),
        "dfsadmin" => return translate("admin", generic, rest),
        "jar" => run_jar(name, generic, rest)?,
        _ => fail!(
            InvalidInput,
            "{command:?} is not one of the commands: version, fs, dfs, jar, streaming, job, fsck, dfsadmin"
        ),
    };
    Ok(Outcome::Finished(status))
}

/// Rewrites the words of `fsck` or `dfsadmin` for `sengi fsck` or `sengi admin`.
fn translate(subcommand: &str, mut generic: Generic, words: Vec<String>) -> Result<Outcome> {
    let words = generic.take(words)?;
    let mut translated = vec!["sengi", subcommand];
    for word in &words {
        translated.push(match word.as_str() {
            "-files" | "-locations" | "-racks" | "-blocks" => "--blocks",
            // `dfsadmin -report` is `admin report`.
            _ if subcommand == "admin" => word.strip_prefix('-').unwrap_or(word),
            _ => word,
        });
    }
    // Several of Hadoop's options become `--blocks`, which clap takes only once.
    translated.dedup();
    let cluster = format!("--cluster={}", generic.default_fs());
    translated.push(&cluster);
    Ok(Outcome::Translated(
        translated.into_iter().map(OsString::from).collect(),
    ))
}

fn is_jar(word: &str, part_of_name: &str) -> bool {
    base_name(word).contains(part_of_name) && word.ends_with(".jar")
}

fn run_jar(name: &str, generic: Generic, mut words: Vec<String>) -> Result<ExitCode> {
    // A pattern for the jar may have matched several.
    let streaming_jars = words
        .iter()
        .take_while(|word| is_jar(word, "streaming"))
        .count();
    if streaming_jars > 0 {
        return Ok(run_streaming(generic, words.split_off(streaming_jars)));
    }
    match &words[..] {
        [jar, job, arguments @ ..] if is_jar(jar, "examples") => {
            run_example(generic, job, arguments.to_vec())?;
            Ok(ExitCode::SUCCESS)
        }
        [jar] if is_jar(jar, "examples") => {
            fail!(
                InvalidInput,
                "name one of the examples: {}",
                builtin::names()
            )
        }
        [jar, ..] => fail!(
            Unsupported,
            "{jar}: sengi runs no Java jars, only the streaming jar and these examples: {}",
            builtin::names()
        ),
        [] => fail!(InvalidInput, "usage: {name} jar JAR ARGUMENTS"),
    }
}

fn run_streaming(generic: Generic, arguments: Vec<String>) -> ExitCode {
    let options = Options {
        arguments,
        style: Style::Hadoop,
        ..Options::default()
    };
    streaming::run(generic, options, Target::Configured)
}

fn run_example(mut generic: Generic, job: &str, words: Vec<String>) -> Result<()> {
    let arguments = generic.take(words)?;
    let Some(builtin) = builtin::find(job, arguments.len())? else {
        fail!(
            Unsupported,
            "the example {job} is not provided; these are: {}",
            builtin::names()
        );
    };
    let options = Options {
        arguments,
        base: generic.settings,
        style: Style::Hadoop,
        ..Options::default()
    };
    launch::run_builtin(generic.cluster, options, Target::Configured, builtin.drive)
}
