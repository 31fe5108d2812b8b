//! Jobs that are wired together by their inputs and outputs, and the order in which they may start.

use sengi_base::error;
use sengi_dfs::{FileSystem, Internals, JobStatus, Location, base_name, matches};

use crate::request::Role;
use crate::{Error, Request, Result};

const JOBS_AT_ONCE: usize = 8;

pub struct JobGraph {
    /// For each job, those whose outputs it reads.
    needs: Vec<Vec<usize>>,
    /// The jobs that have not been started.
    waiting: Vec<Option<Request>>,
    outputs: Vec<(String, Role)>,
    /// Whether each has succeeded, or need not run.
    is_done: Vec<bool>,
    results: Vec<Option<JobStatus>>,
    first_failure: Option<Error>,
}

impl JobGraph {
    /// Refuses a cycle, and two jobs with one output.
    pub fn new(fs: &FileSystem, requests: Vec<Request>) -> Result<Self> {
        let needs = if requests.len() > 1 {
            dependencies(fs, &requests)?
        } else {
            vec![Vec::new(); requests.len()]
        };
        Ok(Self {
            needs,
            outputs: requests
                .iter()
                .map(|it| (it.output.clone(), it.role))
                .collect(),
            is_done: vec![false; requests.len()],
            results: vec![None; requests.len()],
            waiting: requests.into_iter().map(Some).collect(),
            first_failure: None,
        })
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Request> {
        self.waiting.iter().flatten()
    }

    /// Takes a job that may start now, with its place among the requests.
    pub fn take_ready(&mut self, running: usize) -> Option<(usize, Request)> {
        if self.first_failure.is_some() || running >= JOBS_AT_ONCE {
            return None;
        }
        for (index, needs) in self.needs.iter().enumerate() {
            let has_its_inputs = needs.iter().all(|&needed| self.is_done[needed]);
            if has_its_inputs && let Some(request) = self.waiting[index].take() {
                return Some((index, request));
            }
        }
        None
    }

    pub fn put_back(&mut self, index: usize, request: Request) {
        self.waiting[index] = Some(request);
    }

    pub fn role(&self, index: usize) -> Role {
        self.outputs[index].1
    }

    fn is_intermediate(&self, index: usize) -> bool {
        matches!(self.role(index), Role::Intermediate | Role::Sample)
    }

    fn readers(&self, index: usize) -> impl Iterator<Item = usize> {
        (0..self.needs.len()).filter(move |&reader| self.needs[reader].contains(&index))
    }

    /// Drops the intermediate jobs whose readers an earlier run has finished, or need not run either.
    /// Each job must come after those that it reads.
    pub fn skip_unneeded(&mut self, is_finished: &[bool]) {
        for index in (0..self.needs.len()).rev() {
            let needs_nothing = |reader: usize| is_finished[reader] || self.is_done[reader];
            if self.is_intermediate(index) && self.readers(index).all(needs_nothing) {
                self.waiting[index] = None;
                self.is_done[index] = true;
            }
        }
    }

    /// The intermediate outputs of which this job, which has succeeded, was the last reader.
    pub fn released_by(&self, index: usize) -> Vec<String> {
        let mut released = Vec::new();
        for &needed in &self.needs[index] {
            if self.is_intermediate(needed) && self.readers(needed).all(|it| self.is_done[it]) {
                released.push(self.outputs[needed].0.clone());
            }
        }
        released
    }

    pub fn record(&mut self, index: usize, outcome: Result<JobStatus>) {
        match outcome {
            Ok(status) => {
                self.results[index] = Some(status);
                self.is_done[index] = true;
            }
            Err(error) => {
                self.first_failure.get_or_insert(error);
            }
        }
    }

    /// The results in the order of the requests, or the first failure.
    pub fn finish(self) -> Result<Vec<JobStatus>> {
        match self.first_failure {
            Some(error) => Err(error),
            None => Ok(self.results.into_iter().flatten().collect()),
        }
    }
}

/// Whether an input names the output, a part of it, or a folder above it.
fn reads(input: &str, output: &str) -> bool {
    input
        .split('/')
        .zip(output.split('/'))
        .all(|(pattern, name)| pattern == name || matches(pattern, name).unwrap_or(false))
}

/// The paths that a job reads and that another job could have written.
fn input_paths(fs: &FileSystem, request: &Request) -> Vec<String> {
    // A side file with a relative path is local, so no job on a cluster writes it.
    let may_be_an_output = |source: &&String| {
        source.starts_with('/')
            || Location::split(source).is_ok_and(|(location, _)| location != Location::Unspecified)
            || fs.cluster().is_err()
    };
    let side_files = request
        .side_files
        .iter()
        .map(|file| &file.source)
        .filter(may_be_an_output);
    request
        .inputs
        .iter()
        .flatten()
        .chain(side_files)
        .filter_map(|path| fs.resolve(path).ok())
        .collect()
}

/// For each request, those whose outputs it reads.
fn dependencies(fs: &FileSystem, requests: &[Request]) -> Result<Vec<Vec<usize>>> {
    let outputs: Vec<String> = requests
        .iter()
        .map(|request| fs.resolve(&request.output))
        .collect::<Result<_, _>>()?;
    let inputs: Vec<_> = requests
        .iter()
        .map(|request| input_paths(fs, request))
        .collect();
    let mut needs = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        if outputs[..index].contains(&outputs[index]) {
            return Err(error!(InvalidInput, "two jobs write {}", outputs[index]).into());
        }
        let reads_output = |reader: usize, writer: usize| {
            inputs[reader]
                .iter()
                .any(|input| reads(input, &outputs[writer]))
        };
        let is_needed = |&other: &usize| match (request.role, requests[other].role) {
            (Role::Job, _) if other == index => inputs[index].contains(&outputs[index]),
            _ if other == index => false,
            // All of a plan sees its sources as they were, so one that it replaces is written last.
            (Role::Destination, _) if reads_output(other, index) => true,
            (_, Role::Destination) => false,
            _ => reads_output(index, other),
        };
        needs.push((0..requests.len()).filter(is_needed).collect::<Vec<_>>());
    }
    refuse_cycles(requests, &needs)?;
    Ok(needs)
}

fn refuse_cycles(requests: &[Request], needs: &[Vec<usize>]) -> Result<()> {
    let mut can_run = vec![false; requests.len()];
    while let Some(next) = (0..needs.len())
        .find(|&job| !can_run[job] && needs[job].iter().all(|&needed| can_run[needed]))
    {
        can_run[next] = true;
    }
    let mut stuck = Vec::new();
    for (request, can_run) in requests.iter().zip(can_run) {
        if !can_run {
            stuck.push(base_name(&request.output));
        }
    }
    if !stuck.is_empty() {
        return Err(error!(
            InvalidInput,
            "the jobs that write these wait for each other, in a cycle: {}",
            stuck.join(", ")
        )
        .into());
    }
    Ok(())
}
