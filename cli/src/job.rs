//! `sengi job`: running and finished jobs.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use jiff::tz::TimeZone;
use sengi_base::text::one_line;
use sengi_base::{Result, clock, error, fail};
use sengi_client::{
    ErrorKind, FileSystem, JobHandle, JobKind, JobState, JobStatus, Jobs, TaskCounts,
};
use sengi_dfs::{JobTracker, attempts_in_outline};
use sengi_engine::{
    copy_driver_output, describe_counters, describe_graph, status_json, wait_as_run_does,
};
use sengi_proto::jobs::SetLimitsRequest;
use serde_json::json;

use crate::setting_options::SettingOptions;
use crate::terminal::{self, say};

/// How long `kill` waits for the job's cleanup.
pub const KILL_WAIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: SettingOptions,
}

#[derive(Subcommand)]
enum Command {
    /// List running and finished jobs, oldest first
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a job's state, progress, counters and failures, and what has held it up
    Status {
        id: String,
        /// Print JSON, with every attempt
        #[arg(long)]
        json: bool,
    },
    /// Wait for a job's end, and exit as `run` would have
    Wait { id: String },
    /// Print what a job's attempts wrote to stdout and stderr
    Logs {
        id: String,
        /// Only this attempt
        attempt: Option<String>,
    },
    /// Stop a job and remove its output
    Kill { id: String },
    /// Change a job's place in the queue
    Priority {
        id: String,
        /// VERY_HIGH, HIGH, NORMAL, LOW or VERY_LOW
        priority: String,
    },
    /// Change how many of a job's tasks may run at once. 0 is no limit
    #[command(group = ArgGroup::new("limits").required(true).multiple(true))]
    Limit {
        id: String,
        /// The most maps
        #[arg(long, group = "limits", value_name = "COUNT")]
        maps: Option<u32>,
        /// The most reduces
        #[arg(long, group = "limits", value_name = "COUNT")]
        reduces: Option<u32>,
    },
}

pub fn run(
    cluster: Option<String>,
    Arguments { command, settings }: Arguments,
) -> Result<ExitCode> {
    let fs = settings.connect(cluster)?;
    let jobs = Jobs::of(&fs)?;
    let outcome = match command {
        Command::Wait { id } => return wait(&fs, &jobs.get(&id)?),
        Command::List { json: true } => terminal::print_json(&json!({"jobs": jobs.list()?})),
        Command::List { json: false } => list(jobs.list()?),
        Command::Status { id, json: true } => say!("{}", status_json(&jobs.get(&id)?)?),
        Command::Status { id, json: false } => status(&jobs, &jobs.get(&id)?),
        Command::Logs { id, attempt } => logs(&jobs.get(&id)?, attempt.as_deref()),
        Command::Kill { id } => kill(&jobs.get(&id)?),
        Command::Priority { id, priority } => {
            let priority = priority.parse()?;
            jobs.get(&id)?.set_priority(priority)?;
            say!("{id} has priority {priority}")
        }
        Command::Limit { id, maps, reduces } => {
            let job = id.parse().map_err(|why| error!(InvalidInput, "{why}"))?;
            JobTracker::of(&fs)?.call(SetLimitsRequest { job, maps, reduces })?;
            say!("{id} has its new limits")
        }
    };
    outcome?;
    Ok(ExitCode::SUCCESS)
}

fn wait(fs: &FileSystem, job: &JobHandle) -> Result<ExitCode> {
    if job.status()?.kind != JobKind::Driver {
        wait_as_run_does(job)?;
        return Ok(ExitCode::SUCCESS);
    }
    let status = job.wait()?;
    copy_driver_output(fs, &status, &mut std::io::stdout())?;
    if status.state == JobState::Succeeded {
        return Ok(ExitCode::SUCCESS);
    }
    let ending = status.state.to_string().to_lowercase();
    let cause = indented(&status.failure.unwrap_or_default());
    let _ = writeln!(std::io::stderr(), "sengi: {} {ending}: {cause}", status.id);
    Ok(ExitCode::from(status.exit_code.unwrap_or(1) as u8))
}

pub fn kill(job: &JobHandle) -> Result<()> {
    let id = job.id();
    job.kill()?;
    match job.wait_at_most(KILL_WAIT)?.state {
        JobState::Killed => say!("Killed job {id}"),
        JobState::Prep | JobState::Running => {
            say!("{id} ends as soon as a TaskTracker can clean up after it")
        }
        state => say!("{id} had already ended: {state}"),
    }
}

fn percent(share: f32) -> String {
    format!("{}%", (share * 100.0).floor())
}

fn progress(share: f32, tasks: u32, counts: Option<TaskCounts>) -> String {
    let whole = format!("{} of {tasks}", percent(share));
    match counts {
        Some(counts) if counts.finished < tasks => format!("{whole}: {counts}"),
        _ => whole,
    }
}

fn elapsed(job: &JobStatus) -> String {
    let end_ms = job.finish_ms.unwrap_or_else(clock::wall_ms);
    let elapsed_ms = end_ms.saturating_sub(job.start_ms);
    format!("{:.1} s", elapsed_ms as f64 / 1000.0)
}

fn list(jobs: Vec<JobStatus>) -> Result<()> {
    let zone = TimeZone::system();
    let rows = jobs.into_iter().map(|job| {
        let started = terminal::format_time(job.start_ms, &zone, "%Y-%m-%d %H:%M:%S");
        let time = elapsed(&job);
        [
            job.id,
            job.state.to_string(),
            percent(job.map_progress),
            percent(job.reduce_progress),
            job.priority.to_string(),
            job.user,
            started,
            time,
            job.name,
        ]
    });
    terminal::print_table(
        [
            "JOB", "STATE", "MAP", "REDUCE", "PRIORITY", "USER", "STARTED", "TIME", "NAME",
        ],
        rows.collect(),
    )
}

fn indented(message: &str) -> String {
    message
        .lines()
        .map(one_line)
        .collect::<Vec<_>>()
        .join("\n    ")
}

fn status(jobs: &Jobs, job: &JobHandle) -> Result<()> {
    let status = job.status()?;
    say!("Job:      {} ({})", status.id, one_line(&status.name))?;
    say!("State:    {} after {}", status.state, elapsed(&status))?;
    say!("User:     {}, priority {}", status.user, status.priority)?;
    say!("Queue:    {}", one_line(&status.queue))?;
    if let Some(reason) = &status.waiting {
        say!("Waiting:  {}", one_line(reason))?;
    }
    if let Some(warning) = &status.warning {
        say!("Warning:  {warning}")?;
    }
    if let Some(driver) = &status.driver {
        say!("Driver:   {driver}")?;
    }
    if let Some(graph) = &status.graph {
        say!("Graph:    {}", describe_graph(graph).join("\n          "))?;
    } else if status.kind == JobKind::Driver {
        for child in jobs.list()? {
            if child.driver.as_ref() == Some(&status.id) {
                say!(
                    "Runs:     {} ({}): {}",
                    child.id,
                    one_line(&child.name),
                    child.state
                )?;
            }
        }
    } else {
        say!(
            "Maps:     {}",
            progress(status.map_progress, status.maps, status.map_counts)
        )?;
        say!(
            "Reduces:  {}",
            progress(status.reduce_progress, status.reduces, status.reduce_counts)
        )?;
    }
    for finding in job.findings()? {
        say!("Finding:  {}", one_line(&finding))?;
    }
    say!("Output:   {}", one_line(&status.output))?;
    if let Some(cause) = &status.failure {
        say!("Cause:    {}", indented(cause))?;
    }
    for attempt in job.failed_attempts()? {
        say!(
            "{} failed on {}: {}",
            attempt.id,
            attempt.node,
            indented(&attempt.message)
        )?;
    }
    say!("{}", describe_counters(&status.counters))
}

pub fn logs(job: &JobHandle, only: Option<&str>) -> Result<()> {
    let mut attempts = attempts_in_outline(job)?;
    attempts.retain(|attempt| only.is_none_or(|id| id == attempt.id));
    if let Some(id) = only
        && attempts.is_empty()
    {
        fail!(
            NotFound,
            "{} has no attempt {id}; `sengi job status --json` lists them",
            job.id()
        );
    }
    for attempt in attempts {
        say!(
            "==> {} on {}: {} <==",
            attempt.id,
            attempt.node,
            attempt.state
        )?;
        if let Err(error) = job.copy_log(&attempt, &mut std::io::stdout()) {
            if only.is_some() || error.kind() == ErrorKind::BrokenPipe {
                return Err(error);
            }
            // One log that cannot be had should not hide the others.
            terminal::note(&error.to_string());
        }
    }
    Ok(())
}
