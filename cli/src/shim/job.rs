//! `mapred job`, in the words that scripts search for.

use sengi_base::text::one_line;
use sengi_base::{Result, error, fail};
use sengi_client::{AttemptState, JobHandle, JobStatus, Jobs, TaskKind};
use sengi_dfs::JobTracker;
use sengi_engine::describe_counters;
use sengi_proto::jobs::{KillAttemptRequest, ListTrackersRequest};
use sengi_spec::counters;

use crate::generic::Generic;
use crate::job::{kill, logs};
use crate::terminal::say;

const USAGE: &str = "-list [all] | -status ID | -counter ID GROUP NAME | -kill ID | -set-priority ID PRIORITY | \
    -logs ID [ATTEMPT] | -kill-task ATTEMPT | -fail-task ATTEMPT | -list-attempt-ids ID MAP|REDUCE STATE | \
    -list-active-trackers";

pub fn run(generic: &Generic, words: &[&str]) -> Result<()> {
    // Not called before the words are understood, so that the usage shows without a cluster.
    let jobs = || Jobs::of(&generic.connect()?);
    match *words {
        ["-list"] => {
            let mut unfinished = jobs()?.list()?;
            unfinished.retain(|job| !job.is_finished());
            print_list(&unfinished)
        }
        ["-list", "all"] => print_list(&jobs()?.list()?),
        ["-status", id] => print_status(jobs()?.get(id)?.status()?),
        ["-counter", id, group, name] => {
            let status = jobs()?.get(id)?.status()?;
            let (group, name) = counters::by_java_name(group, name).unwrap_or((group, name));
            say!("{}", status.counter(group, name))
        }
        ["-kill", id] => kill(&jobs()?.get(id)?),
        ["-set-priority", id, priority] => {
            let job = jobs()?.get(id)?;
            job.set_priority(priority.parse()?)?;
            say!("Changed job priority.")
        }
        ["-logs", id] => logs(&jobs()?.get(id)?, None),
        ["-logs", id, attempt] => logs(&jobs()?.get(id)?, Some(attempt)),
        ["-kill-task", attempt] => {
            stop_attempt(generic, attempt, Blame::Nobody)?;
            say!("Killed task {attempt}")
        }
        ["-fail-task", attempt] => {
            stop_attempt(generic, attempt, Blame::Task)?;
            say!("Killed task {attempt} by failing it")
        }
        ["-list-attempt-ids", id, kind, state] => list_attempts(&jobs()?.get(id)?, kind, state),
        ["-list-active-trackers"] => {
            for tracker in JobTracker::of(&generic.connect()?)?
                .call(ListTrackersRequest {})?
                .trackers
            {
                say!("tracker_{}:{}", tracker.node, tracker.address)?;
            }
            Ok(())
        }
        _ => fail!(InvalidInput, "usage: mapred job {USAGE}"),
    }
}

#[derive(PartialEq)]
enum Blame {
    Nobody,
    Task,
}

fn stop_attempt(generic: &Generic, attempt: &str, blame: Blame) -> Result<()> {
    let request = KillAttemptRequest {
        attempt: attempt
            .parse()
            .map_err(|why| error!(InvalidInput, "{why}"))?,
        counts_as_failure: blame == Blame::Task,
    };
    JobTracker::of(&generic.connect()?)?.call(request)?;
    Ok(())
}

fn list_attempts(job: &JobHandle, kind: &str, state: &str) -> Result<()> {
    let kind = match kind.to_uppercase().as_str() {
        "MAP" => TaskKind::Map,
        "REDUCE" => TaskKind::Reduce,
        _ => fail!(
            InvalidInput,
            "the type of task is MAP or REDUCE, not {kind}"
        ),
    };
    let state = match state.to_lowercase().as_str() {
        "running" => AttemptState::Running,
        "completed" => AttemptState::Succeeded,
        "failed" => AttemptState::Failed,
        "killed" => AttemptState::Killed,
        // A task that is waiting has no attempt yet.
        "pending" => return job.status().map(drop),
        _ => fail!(
            InvalidInput,
            "the state is running, completed, failed, killed or pending, not {state}"
        ),
    };
    for attempt in job.attempts()? {
        if attempt.kind == kind && attempt.state == state {
            say!("{}", attempt.id)?;
        }
    }
    Ok(())
}

pub fn print_list(jobs: &[JobStatus]) -> Result<()> {
    say!(
        "Total jobs:{}\nJobId\tJobName\tState\tStartTime\tUserName\tQueue\tPriority",
        jobs.len()
    )?;
    for job in jobs {
        say!(
            "{}\t{}\t{}\t{}\t{}\t{}\t{}",
            job.id,
            one_line(&job.name),
            job.state,
            job.start_ms,
            job.user,
            one_line(&job.queue),
            job.priority
        )?;
    }
    Ok(())
}

fn print_status(job: JobStatus) -> Result<()> {
    say!(
        "\nJob: {}\nNumber of maps: {}\nNumber of reduces: {}",
        job.id,
        job.maps,
        job.reduces
    )?;
    say!(
        "map() completion: {:?}\nreduce() completion: {:?}",
        job.map_progress,
        job.reduce_progress
    )?;
    let failure = job.failure.unwrap_or_default();
    say!(
        "Job state: {}\nreason for failure: {}",
        job.state,
        one_line(&failure)
    )?;
    say!("{}", describe_counters(&job.counters))
}
