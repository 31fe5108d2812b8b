//! `mapred job`, in the words that scripts search for.

use sengi_base::text::one_line;
use sengi_base::{Result, fail};
use sengi_client::{FileSystem, Jobs};
use sengi_engine::describe_counters;

use crate::generic::Generic;
use crate::terminal::say;

const USAGE: &str = "-list [all] | -status ID | -counter ID GROUP NAME | -kill ID | -set-priority ID PRIORITY | -logs ID [ATTEMPT]";

pub fn run(mut generic: Generic, words: Vec<String>) -> Result<()> {
    let words = generic.take(words)?;
    let jobs = || {
        Jobs::of(&FileSystem::connect(
            &generic.default_fs(),
            &generic.settings,
        )?)
    };
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["-list"] | ["-list", "all"] => {
            let mut listed = jobs()?.list()?;
            listed.retain(|job| words.len() > 1 || !job.is_finished());
            say!(
                "Total jobs:{}\nJobId\tJobName\tState\tStartTime\tUserName\tQueue\tPriority",
                listed.len()
            )?;
            listed.iter().try_for_each(|job| {
                say!(
                    "{}\t{}\t{}\t{}\t{}\tdefault\t{}",
                    job.id,
                    one_line(&job.name),
                    job.state,
                    job.start_ms,
                    job.user,
                    job.priority
                )
            })
        }
        ["-status", id] => {
            let job = jobs()?.get(id)?.status()?;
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
            say!(
                "Job state: {}\nreason for failure: {}",
                job.state,
                one_line(&job.failure.unwrap_or_default())
            )?;
            say!("{}", describe_counters(&job.counters))
        }
        ["-counter", id, group, name] => {
            say!("{}", jobs()?.get(id)?.status()?.counter(group, name))
        }
        ["-kill", id] => crate::job::kill(&jobs()?.get(id)?),
        ["-set-priority", id, priority] => jobs()?
            .get(id)?
            .set_priority(priority.parse()?)
            .and_then(|()| say!("Changed job priority.")),
        ["-logs", id] | ["-logs", id, _] => {
            crate::job::logs(&jobs()?.get(id)?, words.get(2).map(String::as_str))
        }
        _ => fail!(InvalidInput, "usage: mapred job {USAGE}"),
    }
}
