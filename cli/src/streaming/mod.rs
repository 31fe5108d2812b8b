//! `sengi run streaming`, with Hadoop's options and exit status.

mod options;

use std::ffi::OsString;
use std::process::ExitCode;

use options::Invocation;
use sengi_base::settings::Configure;
use sengi_base::{Error, ErrorKind, Result};
use sengi_engine::{Options, SideFile, Step, Streaming, Style, log_record};
use sengi_mapreduce::{Driver, Request};
use sengi_proto::jobs::shipped_file::Role;

use crate::generic::Generic;
use crate::terminal::{self, say};

const SOURCE: &str = "streaming.StreamJob";
const RUN_FLAGS: [&str; 4] = ["--local", "--mini-cluster", "--explain", "--json"];

/// Puts Hadoop's options in a `sengi run streaming` command line after `--`, where clap leaves them alone.
pub fn set_apart(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut operands = (1..words.len()).filter(|&it| {
        let takes_value = ["-D", "--cluster", "--config"]
            .iter()
            .any(|option| words[it - 1] == *option);
        !takes_value && !words[it].as_encoded_bytes().starts_with(b"-")
    });
    match (operands.next(), operands.next()) {
        (Some(command), Some(job)) if words[command] == "run" && words[job] == "streaming" => {
            let (own, hadoops): (Vec<_>, Vec<_>) = words
                .drain(job + 1..)
                .partition(|word| RUN_FLAGS.iter().any(|it| word == it));
            words
                .into_iter()
                .chain(own)
                .chain(["--".into()])
                .chain(hadoops.into_iter().filter(|word| word != "--"))
                .collect()
        }
        _ => words,
    }
}

/// How far a run had come when it failed.
#[derive(Clone, Copy)]
enum Phase {
    Settings,
    Arguments,
    Submitting,
}

pub fn run(generic: Generic, options: Options, mini_cluster: bool) -> ExitCode {
    let (style, mut phase) = (options.style, Phase::Settings);
    let Err(error) = submit(generic, options, mini_cluster, &mut phase) else {
        return ExitCode::SUCCESS;
    };
    if style == Style::Hadoop {
        log_record(
            "ERROR",
            SOURCE,
            &sengi_base::text::one_line(&error.to_string()),
        );
        terminal::note("Streaming Command Failed!");
    } else {
        terminal::fail("sengi", &error);
    }
    ExitCode::from(exit_status(phase, &error))
}

fn exit_status(phase: Phase, error: &Error) -> u8 {
    match (phase, error.kind()) {
        (_, ErrorKind::NotFound) => 2,
        (Phase::Arguments, _) | (Phase::Submitting, ErrorKind::Other) => 1,
        (Phase::Settings, _) | (Phase::Submitting, ErrorKind::InvalidInput) => 3,
        (Phase::Submitting, _) => 5,
    }
}

fn submit(
    mut generic: Generic,
    mut options: Options,
    mini_cluster: bool,
    phase: &mut Phase,
) -> Result<()> {
    let words = generic.take(
        options
            .arguments
            .iter()
            .cloned()
            .map(options::modernise)
            .collect(),
    )?;
    *phase = Phase::Arguments;
    let invocation = Invocation::parse(words, &mut generic.settings)?;
    if invocation.wants_help {
        return say!("{}", options::USAGE);
    }
    let shipped: Vec<SideFile> = invocation
        .files
        .iter()
        .map(|file| SideFile::parse(file, Role::File))
        .collect();
    let link_of = |word: &str| {
        shipped
            .iter()
            .find(|it| it.source == word || it.link == word)
            .map(|it| it.link.clone())
    };
    let mut steps = <[Step; 3]>::default();
    for ((step, text), role) in steps
        .iter_mut()
        .zip(&invocation.steps)
        .zip(["mapper", "combiner", "reducer"])
    {
        *step = text
            .as_ref()
            .map_or(Ok(Step::Identity), |text| Step::parse(role, text, link_of))?;
    }
    let job = Streaming::new(steps, invocation.variables.clone(), &mut generic.settings)?;
    *phase = Phase::Submitting;
    // What the options gave is in the generic settings now, under what the words set.
    (options.settings, options.config) = Default::default();
    options.local |=
        invocation.is_local || generic.settings.text("mapreduce.framework.name") == Some("local");
    options.base = generic.settings.over(&options.base);
    let (style, as_json) = (options.style, options.json);
    crate::run::run_builtin(generic.cluster, options, mini_cluster, |driver| {
        drive(driver, job, &invocation, style, as_json)
    })
}

fn drive(
    driver: &mut Driver,
    job: Streaming,
    invocation: &Invocation,
    style: Style,
    as_json: bool,
) -> sengi_mapreduce::Result<()> {
    let output = driver.output(&invocation.output)?;
    let inputs = invocation
        .inputs
        .iter()
        .map(|input| driver.input(input))
        .collect::<sengi_mapreduce::Result<Vec<_>>>()?;
    let (root, mut request) = (driver.fs().uri("/")?, Request::new(job, &inputs, &output));
    let uris = inputs
        .iter()
        .map(|input| format!("{root}{}", &input[1..]))
        .collect::<Vec<_>>()
        .join(",");
    for name in [
        "mapreduce.input.fileinputformat.inputdir",
        "mapred.input.dir",
    ] {
        // A long list would not fit in a task's environment anyway.
        request = if uris.len() < 1 << 16 {
            request.set(name, &uris)?
        } else {
            request
        };
    }
    request = invocation
        .files
        .iter()
        .fold(request, |request, file| request.file(file));
    request = invocation
        .archives
        .iter()
        .fold(request, |request, archive| request.archive(archive));
    if invocation.is_background {
        let id = driver.submit(request)?.id();
        match style {
            Style::Hadoop => log_record(
                "INFO",
                SOURCE,
                &format!("Job is running in background: {id}"),
            ),
            _ if as_json => {}
            _ => say!("{id}")?,
        }
    } else if driver.run(request).map(|_| style == Style::Hadoop)? {
        log_record(
            "INFO",
            SOURCE,
            &format!(
                "Output directory: {}",
                sengi_base::text::one_line(&driver.fs().uri(&output)?)
            ),
        );
    }
    Ok(())
}
