//! `mapred job`, in the words that scripts search for.

use sengi_base::text::one_line;
use sengi_base::{Result, fail};
use sengi_client::{FileSystem, JobStatus, Jobs};
use sengi_engine::describe_counters;

use crate::generic::Generic;
use crate::job::{kill, logs};
use crate::terminal::say;

const USAGE: &str = "-list [all] | -status ID | -counter ID GROUP NAME | -kill ID | -set-priority ID PRIORITY | -logs ID [ATTEMPT]";

pub fn run(mut generic: Generic, words: Vec<String>) -> Result<()> {
    let words = generic.take(words)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    // Not called before the words are understood, so that the usage shows without a cluster.
    let jobs = || {
        let fs = FileSystem::connect(&generic.default_fs(), &generic.settings)?;
        Jobs::of(&fs)
    };
    match words[..] {
        ["-list"] => {
            let mut unfinished = jobs()?.list()?;
            unfinished.retain(|job| !job.is_finished());
            print_list(&unfinished)
        }
        ["-list", "all"] => print_list(&jobs()?.list()?),
        ["-status", id] => print_status(jobs()?.get(id)?.status()?),
        ["-counter", id, group, name] => {
            let status = jobs()?.get(id)?.status()?;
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
        _ => fail!(InvalidInput, "usage: mapred job {USAGE}"),
    }
}

fn print_list(jobs: &[JobStatus]) -> Result<()> {
    say!(
        "Total jobs:{}\nJobId\tJobName\tState\tStartTime\tUserName\tQueue\tPriority",
        jobs.len()
    )?;
    for job in jobs {
        say!(
            "{}\t{}\t{}\t{}\t{}\tdefault\t{}",
            job.id,
            one_line(&job.name),
            job.state,
            job.start_ms,
            job.user,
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
