//! Jobs that are wired together by their inputs and outputs.

use std::sync::mpsc;

use sengi_base::error;
use sengi_base::settings::{Configure, PARTITION_HASH, PartitionHash};
use sengi_dfs::{FileSystem, JobHandle, JobState, JobStatus};
use sengi_dfs::{Internals, Location, base_name, matches};

use super::stages::{Earlier, Ticket};
use super::{Driver, display, require_success};
use crate::submit::check_output_is_free;
use crate::{Request, Result};

const JOBS_AT_ONCE: usize = 8;

/// Whether an input names the output, a part of it, or a folder above it.
fn reads(input: &str, output: &str) -> bool {
    input
        .split('/')
        .zip(output.split('/'))
        .all(|(pattern, name)| pattern == name || matches(pattern, name).unwrap_or(false))
}

/// For each request, those whose outputs it reads.
fn dependencies(fs: &FileSystem, requests: &[Request]) -> Result<Vec<Vec<usize>>> {
    let outputs: Vec<String> = requests
        .iter()
        .map(|it| fs.resolve(&it.output))
        .collect::<Result<_, _>>()?;
    let mut needs = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        if outputs[..index].contains(&outputs[index]) {
            return Err(error!(
                InvalidInput,
                "two jobs of the graph write {}", outputs[index]
            )
            .into());
        }
        let side_files = request.side_files.iter().map(|file| &file.source);
        let side_files = side_files.filter(|it| {
            it.starts_with('/')
                || Location::split(it).is_ok_and(|it| it.0 != Location::Unspecified)
                || fs.cluster().is_err()
        });
        let inputs: Vec<String> = request
            .inputs
            .iter()
            .flatten()
            .chain(side_files)
            .filter_map(|it| fs.resolve(it).ok())
            .collect();
        let is_needed = |other: &usize| {
            inputs.iter().any(|it| {
                if *other == index {
                    *it == outputs[index]
                } else {
                    reads(it, &outputs[*other])
                }
            })
        };
        needs.push((0..requests.len()).filter(is_needed).collect::<Vec<_>>());
    }
    let mut can_run = vec![false; requests.len()];
    while let Some(next) =
        (0..needs.len()).find(|&it| !can_run[it] && needs[it].iter().all(|&needed| can_run[needed]))
    {
        can_run[next] = true;
    }
    let stuck: Vec<&str> = requests
        .iter()
        .zip(can_run)
        .filter(|it| !it.1)
        .map(|it| base_name(&it.0.output))
        .collect();
    if !stuck.is_empty() {
        return Err(error!(
            InvalidInput,
            "the graph has a cycle: the jobs that write these wait for each other: {}",
            stuck.join(", ")
        )
        .into());
    }
    Ok(needs)
}

enum Started {
    Finished(Box<JobStatus>),
    Running(JobHandle, Option<Ticket>),
}

impl Driver {
    /// Runs jobs, each once those are done whose outputs it reads, and several at once where they can. A cycle is
    /// refused before anything runs. After a failure no more start. The results are in the order of the requests.
    ///
    /// The example of [`Driver`] uses it.
    pub fn run_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<JobStatus>> {
        let outcome = self.run_graph(requests.into_iter().collect());
        self.keeps_stages |= outcome
            .as_ref()
            .is_err_and(|error| !error.is::<super::Explained>());
        outcome
    }

    fn run_graph(&mut self, requests: Vec<Request>) -> Result<Vec<JobStatus>> {
        let is_graph = requests.len() > 1;
        let needs = if is_graph {
            dependencies(&self.fs, &requests)?
        } else {
            vec![Vec::new(); requests.len()]
        };
        for output in requests
            .iter()
            .filter(|_| is_graph)
            .map(|request| self.fs.resolve(&request.output))
        {
            Some(output?)
                .filter(|it| !self.stages.knows(it))
                .map(|it| check_output_is_free(&self.fs, &it))
                .transpose()?;
        }
        let (style, is_brief) = (self.options.style, is_graph || self.rounds.is_some());
        let hashes: Vec<PartitionHash> = requests
            .iter()
            .map(|request| request.settings.over(&self.settings).get(&PARTITION_HASH))
            .collect();
        let (mut waiting, mut results): (Vec<_>, Vec<Option<JobStatus>>) =
            requests.into_iter().map(|it| (Some(it), None)).unzip();
        let ((finish, finished), mut running, mut failure) = (mpsc::channel(), 0, None);
        loop {
            let is_ready = |&index: &usize| {
                waiting[index].is_some() && needs[index].iter().all(|&it| results[it].is_some())
            };
            let next = (0..waiting.len())
                .find(is_ready)
                .filter(|_| failure.is_none() && running < JOBS_AT_ONCE);
            let (index, outcome) =
                match next.and_then(|index| Some((index, waiting[index].take()?))) {
                    Some((index, request)) => match self.start(request, is_graph) {
                        Ok(Started::Running(job, ticket)) => {
                            let finish = finish.clone();
                            std::thread::spawn(move || {
                                drop(finish.send((
                                    index,
                                    display::follow(&job, style, is_brief),
                                    job,
                                    ticket,
                                )))
                            });
                            running += 1;
                            continue;
                        }
                        Ok(Started::Finished(status)) => (index, Ok(*status)),
                        Err(error) => (index, Err(error)),
                    },
                    None if running == 0 => {
                        return failure
                            .map_or_else(|| Ok(results.into_iter().flatten().collect()), Err);
                    }
                    None => {
                        let (index, status, job, ticket) =
                            finished.recv().map_err(|_| "a job's watcher has ended")?;
                        running -= 1;
                        if let Ok(status) = &status
                            && status.state == JobState::Succeeded
                            && hashes[index] == PartitionHash::Hadoop
                        {
                            display::note_empty_reducers(style, status);
                        }
                        (
                            index,
                            status
                                .map_err(Into::into)
                                .and_then(|status| self.conclude(&job, status, ticket)),
                        )
                    }
                };
            match outcome {
                Ok(status) => results[index] = Some(status),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
    }

    fn start(&mut self, mut request: Request, is_graph: bool) -> Result<Started> {
        if !is_graph && !self.stages.is_involved(&request) {
            return Ok(Started::Running(self.submit(request)?, None));
        }
        let ticket = self.stages.name(&mut request, &self.settings)?;
        if self.options.explain {
            return Ok(Started::Running(self.submit(request)?, None));
        }
        match self.stages.look_up(&ticket)? {
            Earlier::Finished(status) => {
                display::note_reuse(self.options.style, &status);
                Ok(Started::Finished(status))
            }
            Earlier::Submitted(job) => {
                self.submitted.push(job.clone());
                Ok(Started::Running(job, Some(ticket)))
            }
            Earlier::Nothing => Ok(Started::Running(
                self.submit_stage(request, Some(&ticket))?,
                Some(ticket),
            )),
        }
    }

    fn conclude(
        &mut self,
        job: &JobHandle,
        status: JobStatus,
        ticket: Option<Ticket>,
    ) -> Result<JobStatus> {
        let status = require_success(status)?;
        ticket
            .map(|ticket| self.stages.record_end(&ticket, &status))
            .transpose()?;
        self.note_round(job, &status.output)?;
        if !self.options.json {
            display::summarize(self.options.style, &status)?;
        }
        Ok(status)
    }
}
