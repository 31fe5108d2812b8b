//! Streaming jobs that name Java classes, which the bridge runs as Java jobs.

use std::convert::Infallible;
use std::io::Write;

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, fail, linux};
use sengi_engine::Step;
use sengi_engine::java::{Message, inherited};

use super::options::Invocation;
use crate::generic::Generic;
use crate::java;

/// The streams whose format `-io` sets.
pub const STREAMS: [&str; 4] = [
    "stream.map.input",
    "stream.map.output",
    "stream.reduce.input",
    "stream.reduce.output",
];

/// Replaces this process with the job's driver: Hadoop's own if its jar was named, which takes the
/// command's `words` as they are, and otherwise the bridge's.
pub fn run(
    generic: &Generic,
    invocation: &Invocation,
    steps: [Step; 3],
    words: &[String],
) -> Result<Infallible> {
    if let Some(jar) = &generic.streaming_jar {
        return java::run_jar(generic, jar, words);
    }
    if invocation.reader.is_some() {
        fail!(
            Unsupported,
            "Its readers are in Hadoop's own Streaming jar; name that after `hadoop jar`"
        );
    }
    let mut given = generic.settings.values().clone();
    for stream in STREAMS {
        if let Some(format) = given.get(stream).filter(|format| *format != "text") {
            fail!(
                Unsupported,
                "{stream}={format} needs Hadoop's own Streaming jar in a job with Java classes"
            );
        }
    }
    let is_lazy = generic.settings.get(&settings::LAZY_OUTPUT);
    given.remove(settings::LAZY_OUTPUT.name);
    // The command has chosen the cluster, and tells Java in its own way.
    given.remove(settings::DEFAULT_FS.name);

    let [mapper, mut combiner, reducer] = steps;
    if reducer == Step::Aggregate && combiner == Step::Identity {
        combiner = Step::Aggregate;
    }
    let variables = Message::new("variables").with_pairs("variable", invocation.variables.clone());
    let mut job = Message::new("streaming")
        .with_pairs("setting", given)
        .with_all("input", &invocation.inputs)
        .with("output", &invocation.output)
        .with("mapper", describe(mapper, ""))
        .with("combiner", describe(combiner, "ValueAggregatorCombiner"))
        .with("reducer", describe(reducer, "ValueAggregatorReducer"))
        .with("variables", variables)
        .with("is-lazy", is_lazy)
        .with("is-background", invocation.is_background);
    for (option, paths) in [
        ("-files", &invocation.files),
        ("-archives", &invocation.archives),
        ("-libjars", &invocation.jars),
    ] {
        if !paths.is_empty() {
            job = job.with("generic", option).with("generic", paths.join(","));
        }
    }
    // Settings may hold secrets, which a command line would show to every account.
    let mut file = linux::memory_file()?;
    writeln!(file, "{job}")?;
    java::run_class(
        generic,
        &["sengi.streaming.StreamJob".to_owned(), inherited(&file)?],
    )
}

fn describe(step: Step, aggregator: &str) -> Message {
    let class = |name: String| Message::new("class").with("name", name);
    match step {
        Step::Identity => Message::new("identity"),
        Step::Aggregate => class(format!("aggregate.{aggregator}")),
        Step::Class(name) => class(name),
        Step::Command(words) => Message::new("command").with_all("word", words),
    }
}
