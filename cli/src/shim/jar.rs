//! `hadoop jar`, and `hadoop CLASS`.
//!
//! | The jar is                                                      | What runs              |
//! |-----------------------------------------------------------------|------------------------|
//! | Named like Streaming's                                          | sengi's Streaming      |
//! | Named like the examples', and empty or with no Hadoop to run it | A built-in job         |
//! | Any other                                                       | Its own `main`         |
//!
//! A jar named like Streaming's that holds a program of the user's counts as any other.

use std::convert::Infallible;
use std::fs::{self, File};
use std::process::ExitCode;

use sengi_base::settings::JAVA_CLASSPATH;
use sengi_base::{Result, fail};
use sengi_dfs::base_name;
use sengi_engine::java::{CLASSPATH_VARIABLE, Runtime};
use sengi_engine::{Options, Style};
use zip::ZipArchive;

use crate::generic::{FOR_FILES, FOR_JOBS, Generic};
use crate::launch::{self, Target};
use crate::{java, streaming};

fn is_named(word: &str, part_of_name: &str) -> bool {
    base_name(word).contains(part_of_name) && word.ends_with(".jar")
}

/// The stand-ins in sengi's `HADOOP_HOME` are empty, and scripts name jars that are not there.
fn has_content(jar: &str) -> bool {
    fs::metadata(jar).is_ok_and(|metadata| metadata.len() > 0)
}

/// Whether it is a jar that holds other classes than those of Hadoop's Streaming.
fn is_users_own(jar: &str) -> bool {
    let Some(archive) = File::open(jar)
        .ok()
        .and_then(|file| ZipArchive::new(file).ok())
    else {
        return false;
    };
    archive
        .index_for_name("org/apache/hadoop/streaming/StreamJob.class")
        .is_none()
        && archive.file_names().any(|name| name.ends_with(".class"))
}

/// Hadoop's own commands are in lower case and have no dots.
pub fn is_class_name(command: &str) -> bool {
    let last = command.rsplit('.').next().unwrap_or_default();
    last.starts_with(char::is_uppercase)
}

pub fn run_class(
    mut generic: Generic,
    class: String,
    arguments: Vec<String>,
) -> Result<Infallible> {
    generic.take(Vec::new(), FOR_FILES)?;
    java::run_class(&generic, &[vec![class], arguments].concat())
}

pub fn run(name: &str, mut generic: Generic, mut words: Vec<String>) -> Result<ExitCode> {
    let Some(jar) = words.first().cloned() else {
        fail!(InvalidInput, "usage: {name} jar JAR [CLASS] ARGUMENTS");
    };
    if is_named(&jar, "streaming") && !is_users_own(&jar) {
        // A pattern for the jar may have matched several.
        let jars = words
            .iter()
            .take_while(|word| is_named(word, "streaming"))
            .count();
        generic.streaming_jar = has_content(&jar).then_some(jar);
        return Ok(run_streaming(generic, words.split_off(jars)));
    }
    let arguments = words.split_off(1);
    // A program reads its own options, so only its class path is sought among them.
    let mut own = generic.clone();
    own.take(classpath_option(&arguments), &[])?;
    let can_run_in_java = has_content(&jar) && Runtime::named_classpath(&own.settings).is_some();
    if is_named(&jar, "examples") && !can_run_in_java {
        run_example(generic, arguments)?;
        return Ok(ExitCode::SUCCESS);
    }
    match java::run_jar(&own, &jar, &arguments)? {}
}

fn classpath_option(arguments: &[String]) -> Vec<String> {
    let start = format!("{}=", JAVA_CLASSPATH.name);
    for word in arguments {
        let assignment = word.strip_prefix("-D").unwrap_or(word);
        if assignment.starts_with(&start) {
            return vec![format!("-D{assignment}")];
        }
    }
    Vec::new()
}

pub fn run_streaming(generic: Generic, arguments: Vec<String>) -> ExitCode {
    let options = Options {
        arguments,
        style: Style::Hadoop,
        ..Options::default()
    };
    streaming::run(generic, options, Target::Configured)
}

fn run_example(mut generic: Generic, mut words: Vec<String>) -> Result<()> {
    if words.is_empty() {
        fail!(
            InvalidInput,
            "name one of the examples: {}",
            sengi_builtin::names()
        );
    }
    let job = words.remove(0);
    let arguments = generic.take(words, FOR_JOBS)?;
    let Some(builtin) = sengi_builtin::find(&job, arguments.len())? else {
        fail!(
            Unsupported,
            "the example {job} is not provided; use one of these: {}. For the others, name Apache's own \
             jar, and Hadoop's jars in {CLASSPATH_VARIABLE}",
            sengi_builtin::names()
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
