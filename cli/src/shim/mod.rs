//! What this program does under the names `hadoop`, `hdfs`, `mapred` and `yarn`.

mod home;
mod job;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub use home::install;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, error, fail};
use sengi_dfs::base_name;
use sengi_engine::{Options, Style};

use crate::generic::Generic;
use crate::terminal::{self, say};
use crate::{builtin, shell, streaming};

const NAMES: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];
/// The version whose options and property names clients should use.
const HADOOP_VERSION: &str = "3.3.6";

pub fn name_of(program: &Path) -> Option<&'static str> {
    NAMES
        .into_iter()
        .find(|name| program.file_name().is_some_and(|own| own == *name))
}

pub fn run(name: &str, words: Vec<OsString>) -> ExitCode {
    sengi_base::logging::for_command();
    let words = words.into_iter().map(|word| {
        word.into_string()
            .map_err(|it| error!(InvalidInput, "{it:?} is not UTF-8"))
    });
    words
        .collect::<Result<_>>()
        .and_then(|words| dispatch(name, words))
        .unwrap_or_else(|error| terminal::fail(name, &error))
}

/// The site files' settings. Their cluster counts only if `SENGI_CLUSTER` names none, or `--config` chose them.
fn site_settings(program: &str, chosen: Option<PathBuf>) -> Result<Settings> {
    let yields = chosen.is_none()
        && std::env::var_os("SENGI_CLUSTER").is_some_and(|address| !address.is_empty());
    let home = std::env::var_os("HADOOP_HOME").map(PathBuf::from);
    let home = Path::new(program)
        .parent()
        .and_then(Path::parent)
        .map(Path::to_owned)
        .filter(|it| it.join("etc/hadoop").is_dir())
        .or(home);
    let folder = chosen
        .or_else(|| std::env::var_os("HADOOP_CONF_DIR").map(Into::into))
        .or(home.map(|it| it.join("etc/hadoop")));
    let files = folder.iter().flat_map(|folder| {
        ["core", "hdfs", "mapred"].map(|it| folder.join(format!("{it}-site.xml")))
    });
    let mut site = Settings::default();
    files
        .filter(|file| file.exists())
        .try_for_each(|file| settings::load_xml(&mut site, &file))?;
    let mut values = site.values().clone();
    values.retain(|name, _| !yields || name != settings::DEFAULT_FS.name);
    Ok(Settings::from_checked(values))
}

fn dispatch(name: &str, words: Vec<String>) -> Result<ExitCode> {
    let mut words = words.into_iter().peekable();
    let (program, mut folder) = (words.next().unwrap_or_default(), None);
    while let Some(option) = words.next_if(|word| word == "--config" || word == "--loglevel") {
        folder = words
            .next()
            .filter(|_| option == "--config")
            .map(PathBuf::from)
            .or(folder);
    }
    let (command, mut rest) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
    let mut generic = Generic {
        cluster: None,
        settings: site_settings(&program, folder)?,
    };
    let options = |arguments| Options {
        arguments,
        style: Style::Hadoop,
        ..Options::default()
    };
    match command.as_str() {
        "version" => say!(
            "Hadoop {HADOOP_VERSION} (sengi {})",
            env!("CARGO_PKG_VERSION")
        )?,
        "fs" | "dfs" => return Ok(shell::run(generic, rest)),
        "streaming" => return Ok(streaming::run(generic, options(rest), false)),
        "job" => job::run(generic, rest)?,
        "fsck" | "dfsadmin" => {
            let rest = generic.take(rest)?;
            let own = rest.iter().map(|word| match word.as_str() {
                "-files" | "-locations" | "-racks" | "-blocks" => "--blocks",
                _ => word
                    .strip_prefix('-')
                    .filter(|_| command == "dfsadmin")
                    .unwrap_or(word),
            });
            let mut words = vec!["sengi", if command == "fsck" { "fsck" } else { "admin" }];
            words.extend(own);
            words.dedup();
            let cluster = format!("--cluster={}", generic.default_fs());
            return Ok(crate::run_command(
                words
                    .into_iter()
                    .chain([cluster.as_str()])
                    .map(Into::into)
                    .collect(),
            ));
        }
        "jar" => {
            let is_jar =
                |word: &String, part| base_name(word).contains(part) && word.ends_with(".jar");
            // A pattern for the jar may have matched several.
            let streaming_jars = rest
                .iter()
                .take_while(|word| is_jar(word, "streaming"))
                .count();
            if streaming_jars > 0 {
                return Ok(streaming::run(
                    generic,
                    options(rest.split_off(streaming_jars)),
                    false,
                ));
            }
            match &rest[..] {
                [jar, job, arguments @ ..] if is_jar(jar, "examples") => {
                    run_example(generic, job, arguments.to_vec())?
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
        _ => fail!(
            InvalidInput,
            "{command:?} is not one of the commands: version, fs, dfs, jar, streaming, job, fsck, dfsadmin"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

fn run_example(mut generic: Generic, job: &str, words: Vec<String>) -> Result<()> {
    let arguments = generic.take(words)?;
    let found = builtin::find(job, arguments.len())?;
    let builtin = found.ok_or_else(|| {
        error!(
            Unsupported,
            "the example {job} is not provided; these are: {}",
            builtin::names()
        )
    })?;
    let options = Options {
        arguments,
        base: generic.settings,
        style: Style::Hadoop,
        ..Options::default()
    };
    crate::run::run_builtin(generic.cluster, options, false, builtin.drive)
}
