//! What the user sees of a job: progress, failed attempts, counters, and its splits on request.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use sengi_base::settings::PARTITION_HASH;
use sengi_base::{Error, Result, process, text};
use sengi_dfs::{
    Attempt, Counters, GraphFunction, GraphStatus, JobHandle, JobState, JobStatus, has_shown_end,
};
use sengi_spec::counters::{
    EMPTY_REDUCERS, MAP_OUTPUT_RECORDS, NODE_LOCAL_MAPS, Name, OTHER_MAPS, RACK_LOCAL_MAPS,
    REDUCE_INPUT_GROUPS, REDUCE_OUTPUT_RECORDS,
};
use serde::Serialize;

use crate::submit::Plan;

const REFRESH: Duration = Duration::from_millis(200);
/// Further failed attempts are left to `sengi job status`.
const SHOWN_FAILURES: usize = 20;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print_line(line: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

/// How a job's way is shown.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    Silent,
    #[default]
    Plain,
    /// Hadoop's log records, which mrjob and other scripts parse.
    Hadoop,
}

/// How much of a job's way is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    /// Only its start and its failures, since it is one of many.
    Brief,
    /// Its progress under its name, since it is some steps of a collection.
    Steps,
}

/// One of Hadoop's log records. Further lines of the message continue it.
pub fn log_record(level: &str, source: &str, message: &str) {
    let _ = writeln!(
        std::io::stderr(),
        "{} {level} {source}: {message}",
        jiff::Zoned::now().strftime("%F %T,%3f")
    );
}

impl Style {
    fn note(self, message: &str) {
        match self {
            Self::Silent => {}
            Self::Plain => drop(writeln!(std::io::stderr(), "{message}")),
            Self::Hadoop => log_record("INFO", "mapreduce.Job", message),
        }
    }

    fn note_failure(self, attempt: &Attempt) {
        let Attempt {
            id, node, message, ..
        } = attempt;
        let lines: Vec<_> = message.lines().map(text::one_line).collect();
        let note = match self {
            Self::Hadoop => format!(
                "Task Id : {id}, Status : FAILED\nError: {}",
                lines.join("\n\t")
            ),
            _ => format!("{id} failed on {node}: {}", lines.join("\n    ")),
        };
        self.note(&note);
    }
}

pub fn note_start(style: Style, job: &JobHandle) {
    style.note(&format!("Running job: {}", job.id()));
}

/// Shows a job's way and its summary, and fails if the job does.
pub fn wait_as_run_does(job: &JobHandle) -> Result<()> {
    let status = super::require_success(follow(job, Style::Plain, Detail::Full)?)?;
    summarize(Style::Plain, &status)
}

/// A line for each function, and below it one for each kind of edge that leads from it.
pub fn describe_graph(graph: &GraphStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, function) in graph.functions.iter().enumerate() {
        let GraphFunction {
            waiting,
            running,
            finished,
            reruns,
            ..
        } = function;
        let name = text::one_line(&function.name);
        lines.push(format!(
            "{name}: {finished} finished, {running} running, {waiting} waiting, {reruns} run again"
        ));
        for edge in graph.edges.iter().filter(|edge| edge.from == position) {
            let to = text::one_line(&graph.functions[edge.to].name);
            lines.push(format!(
                "    -> {to}: {}",
                text::count(edge.count, &edge.kind)
            ));
        }
    }
    if graph.waiting_gang > 0 {
        lines.push(format!(
            "It waits until {} workers can run at once",
            graph.waiting_gang
        ));
    }
    lines
}

pub fn note_reuse(style: Style, status: &JobStatus) {
    style.note(&format!(
        "{} had already finished, as {}",
        text::one_line(&status.name),
        status.id
    ));
}

pub fn note_written(style: Style, status: &JobStatus) {
    let records = if status.reduces == 0 {
        MAP_OUTPUT_RECORDS
    } else {
        REDUCE_OUTPUT_RECORDS
    };
    let records = text::count(counter(status, records), "record");
    style.note(&format!(
        "Wrote {records} to {}",
        text::one_line(&status.output)
    ));
}

pub fn note_bad_records(style: Style, count: i64, place: &str) {
    let records = text::count(count, "bad record");
    style.note(&format!(
        "{records} set aside, in {}",
        text::one_line(place)
    ));
}

pub fn explain_plan(jobs: &[String], as_json: bool) -> Result<()> {
    if as_json {
        return print_line(&serde_json::json!({ "jobs": jobs }).to_string());
    }
    for (job, number) in jobs.iter().zip(1..) {
        print_line(&format!("Job {number}: {job}"))?;
    }
    Ok(())
}

/// For a user who has just interrupted the program.
pub fn note_outliving(jobs: &[JobHandle]) {
    for job in jobs.iter().filter(|job| !has_shown_end(job)) {
        let id = job.id();
        process::note(&format!(
            "{id} goes on without this command; `sengi job kill {id}` ends it"
        ));
    }
}

pub fn counter(status: &JobStatus, (group, name): Name) -> i64 {
    status.counter(group, name)
}

/// Points to the even hash if most reducers had nothing to do, although there were keys enough to
/// occupy more.
pub fn note_empty_reducers(style: Style, status: &JobStatus) {
    let reduces = i64::from(status.reduces);
    let empty = counter(status, EMPTY_REDUCERS).clamp(0, reduces);
    let keys = counter(status, REDUCE_INPUT_GROUPS);
    let occupied = reduces - empty;
    if empty > occupied && occupied > 0 && keys >= 2 * occupied {
        style.note(&format!(
            "{empty} of {reduces} reducers got none of the {keys} keys. If the job partitions by hash, -D {}=even \
             spreads them better",
            PARTITION_HASH.name
        ));
    }
}

/// Waits for a job's end, and shows on stderr how it gets there.
pub fn follow(job: &JobHandle, style: Style, detail: Detail) -> Result<JobStatus> {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    let is_brief = detail == Detail::Brief;
    let mut steps = String::new();
    if detail == Detail::Steps {
        steps = format!(" {}", text::one_line(&job.status()?.name));
    }
    BARS.suspend(|| style.note(&format!("Running job: {}{steps}", job.id())));
    let is_terminal = std::io::stderr().is_terminal() && style == Style::Plain && !is_brief;
    let look =
        ProgressStyle::with_template("{bar:30.green} {msg}  {elapsed}").map_err(Error::other)?;
    let bar = if is_terminal {
        BARS.add(ProgressBar::new(1000).with_style(look))
    } else {
        ProgressBar::hidden()
    };
    let mut shown_progress = String::new();
    let mut shown_failures = HashSet::new();
    loop {
        let status = job.wait_at_most(REFRESH)?;
        if shown_failures.len() < SHOWN_FAILURES.min(status.failed_attempts as usize) {
            for attempt in job.failed_attempts()? {
                if shown_failures.len() < SHOWN_FAILURES
                    && shown_failures.insert(attempt.id.clone())
                {
                    bar.suspend(|| style.note_failure(&attempt));
                }
            }
        }
        let percent = |share: f32| (share * 100.0).floor();
        let progress = format!(
            " map {}% reduce {}%{steps}",
            percent(status.map_progress),
            percent(status.reduce_progress)
        );
        let done = if status.reduces == 0 {
            status.map_progress
        } else {
            (status.map_progress + status.reduce_progress) / 2.0
        };
        bar.set_position((done * 1000.0) as u64);
        bar.set_message(progress.clone());
        let is_news =
            progress != shown_progress && !(detail == Detail::Steps && status.is_finished());
        if !is_terminal && !is_brief && is_news {
            style.note(&progress);
            shown_progress = progress;
        }
        if status.is_finished() {
            bar.finish_and_clear();
            BARS.remove(&bar);
            let has_succeeded = status.state == JobState::Succeeded;
            if style == Style::Hadoop {
                let ending = if has_succeeded {
                    "completed successfully".to_owned()
                } else {
                    format!("failed with state {}", status.state)
                };
                style.note(&format!("Job {} {ending}", status.id));
            }
            if (has_succeeded && detail == Detail::Full) || style == Style::Hadoop {
                style.note(&describe_counters(&status.counters));
            }
            return Ok(status);
        }
    }
}

/// mrjob takes a negative value for the name of a group, so those come last, each under its group's
/// name again.
pub fn describe_counters(counters: &Counters) -> String {
    let mut text = format!(
        "Counters: {}",
        counters.values().map(|group| group.len()).sum::<usize>()
    );
    for is_negative in [false, true] {
        for (group, values) in counters {
            let values = values
                .iter()
                .filter(|(_, value)| value.is_negative() == is_negative);
            let lines: String = values
                .map(|(name, value)| format!("\n\t\t{}={value}", text::one_line(name)))
                .collect();
            if !lines.is_empty() {
                text += &format!("\n\t{}{lines}", text::one_line(group));
            }
        }
    }
    text
}

/// The line on stdout for a job that has succeeded.
pub fn summarize(style: Style, status: &JobStatus) -> Result<()> {
    let node = counter(status, NODE_LOCAL_MAPS);
    let rack = counter(status, RACK_LOCAL_MAPS);
    let other = counter(status, OTHER_MAPS);
    let elapsed_ms = status
        .finish_ms
        .unwrap_or(0)
        .saturating_sub(status.start_ms);
    let seconds = elapsed_ms as f64 / 1000.0;
    let maps = match node + rack + other {
        0 => text::count(status.maps, "map"),
        all => format!("{node} of {} node-local", text::count(all, "map")),
    };
    let line = format!(
        "{} succeeded in {seconds:.2} s: {maps}, output in {}",
        status.id,
        text::one_line(&status.output)
    );
    if style == Style::Plain {
        print_line(&line)
    } else {
        Ok(())
    }
}

/// A job with its attempts, as `run --json` and `job status --json` print it.
pub fn status_json(job: &JobHandle) -> Result<String> {
    #[derive(Serialize)]
    struct Whole {
        #[serde(flatten)]
        status: JobStatus,
        findings: Vec<String>,
        attempts: Vec<Attempt>,
    }
    serde_json::to_string(&Whole {
        status: job.status()?,
        findings: job.findings()?,
        attempts: job.attempts()?,
    })
    .map_err(Error::other)
}

pub fn explain(plan: &Plan, as_json: bool) -> Result<()> {
    let splits = plan.meta.splits.iter().zip(&plan.descriptions);
    if as_json {
        let splits: Vec<_> = splits
            .map(|(meta, raw)| {
                serde_json::json!({
                            "length": meta.length,
                            "hosts": meta.hosts,
                            "racks": meta.racks,
                            "raw_offset": meta.raw_offset,
                            "raw": raw,
                })
            })
            .collect();
        let whole = serde_json::json!({"reduces": plan.spec.reduces, "splits": splits});
        return print_line(&whole.to_string());
    }
    let maps = text::count(plan.spec.maps, "map");
    let reduces = text::count(plan.spec.reduces, "reduce");
    print_line(&format!(
        "{}: {maps}, {reduces}",
        text::one_line(&plan.spec.name)
    ))?;
    let width = plan
        .meta
        .splits
        .iter()
        .map(|meta| meta.hosts.join(",").len())
        .max()
        .unwrap_or(0)
        .max(10);
    print_line(&format!(
        "      {:<1$} | raw info, for the map",
        "meta info, for the JobTracker",
        25 + width
    ))?;
    print_line(&format!(
        "{:>5} {:>12} {:>10}  {:width$} | file:start+length",
        "map", "length", "raw offset", "hosts"
    ))?;
    for (index, (meta, raw)) in splits.enumerate() {
        let hosts = meta.hosts.join(",");
        let raw = text::one_line(raw);
        print_line(&format!(
            "{index:>5} {:>12} {:>10}  {hosts:width$} | {raw}",
            meta.length, meta.raw_offset
        ))?;
    }
    Ok(())
}
