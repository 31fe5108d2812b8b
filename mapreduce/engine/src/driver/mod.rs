//! The part of a job's program that runs where the user is: submission, progress, graphs and loops.
//!
//! [`Driver`] decides, and each of its parts keeps one kind of state:
//!
//! | Part           | Keeps                                                                   |
//! |----------------|-------------------------------------------------------------------------|
//! | `JobGraph`     | Which jobs of one `run_all` wait for which, and how they have ended     |
//! | `Stages`       | Temporary outputs, and the records by which a rerun skips finished jobs |
//! | `DriverFolder` | The folder of those, and who has it                                     |
//! | `Unused`       | The temporaries that collections have let go of                         |
//! | `Rounds`       | Where the maps of a loop ran, so that the next round finds their input  |
//! | `Mirror`       | The local paths that are copied into a cluster and out again            |
//! | `Writers`      | Which job wrote each output, so that the console can draw the pipeline  |

mod claims;
mod display;
mod folder;
mod job_graph;
mod kept;
mod mirror;
mod options;
mod rounds;
mod stages;
mod writers;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use sengi_base::settings::{
    BAD_RECORDS, Configure, JOB_NAME, OVERWRITE, PARTITION_HASH, PartitionHash,
};
use sengi_base::{Context, error, process};
use sengi_dfs::{
    CreateOptions, FileStatus, FileSystem, Internals, JobHandle, JobState, JobStatus, Location,
    Settings, has_shown_end, job_handle, join, mapped_local,
};
use sengi_spec::counters;

use self::display::Detail;
use self::job_graph::JobGraph;
use self::kept::Unused;
use self::mirror::Mirror;
use self::rounds::Rounds;
use self::stages::{Earlier, Stages, Ticket};
use self::writers::Writers;
use crate::formats::{BAD_RECORDS_NAME, describe_tree, forget_loop};
use crate::graph::{self, Functions, Graph, GraphStage, QuickJobs, Work};
use crate::local::{LocalJob, Scratch};
use crate::request::Role;
use crate::submit::{Plan, check_output};
use crate::{FileSplit, Planner, Registry, Request, Result, local};

pub use claims::Claim;
pub use display::{
    Style, describe_counters, describe_graph, log_record, status_json, wait_as_run_does,
};
pub use folder::{DriverFolder, Owner};
pub use kept::Kept;
pub use options::Options;
pub(crate) use stages::TEMPORARY_PREFIX;
pub use stages::program_hash;

/// Ends a driver after its first job has been explained, since later ones may depend on its output.
#[derive(Debug)]
struct Explained;

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("--explain runs nothing")
    }
}

impl std::error::Error for Explained {}

/// What came of starting one job of a `run_all`.
enum Started {
    /// An earlier run has done its work.
    Finished(Box<JobStatus>),
    Running(Box<Running>),
}

struct Running {
    job: JobHandle,
    ticket: Option<Ticket>,
    /// For a job that an earlier run has submitted. If what it has read turns out to have changed, it
    /// runs again.
    joined_for: Option<Request>,
}

/// What the thread that follows a job sends when the job has ended.
struct Ended {
    index: usize,
    status: sengi_base::Result<JobStatus>,
    running: Running,
}

struct Source {
    path: String,
    /// That of the local files, if they have been copied there.
    version: Option<String>,
}

pub fn require_success(status: JobStatus) -> Result<JobStatus> {
    if status.state == JobState::Succeeded {
        return Ok(status);
    }
    let ending = status.state.to_string().to_lowercase();
    let cause = status.failure.unwrap_or_default();
    Err(error!(
        Other,
        "{} {ending}: {}",
        status.id,
        cause.lines().next().unwrap_or_default()
    )
    .into())
}

/// Runs jobs: on a cluster or locally, as the command line says, or for [`Driver::local`] as a
/// library.
///
/// ```
/// # use sengi_mapreduce::*;
/// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// # struct Sorted;
/// # impl Job for Sorted {
/// #     const NAME: &'static str = "sorted";
/// #     type Input = TextInput;
/// #     type Key = [u8];
/// #     type Value = ();
/// #     type Output = TextOutput;
/// #     fn map(&mut self, line: Line, out: &mut impl Emit<[u8], ()>) -> Result<()> { out.emit(line.bytes, &()) }
/// #     fn reduce(&mut self, key: &[u8], _: &mut Values<()>, out: &mut TextOutput) -> Result<()> {
/// #         out.write_line(key)
/// #     }
/// # }
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// std::fs::write("one", "c\na\n")?;
/// std::fs::write("two", "b\n")?;
/// let mut driver = Driver::local(&Settings::default())?;
/// let [first, second] = [driver.temporary("first"), driver.temporary("second")];
/// driver.run_all([
///     Request::new(Sorted, [&first, &second], "all"),
///     Request::new(Sorted, ["one"], &first),
///     Request::new(Sorted, ["two"], &second),
/// ])?;
/// assert_eq!(driver.read("all")?, b"a\nb\nc\n");
/// # Ok::<(), Error>(())
/// ```
pub struct Driver {
    fs: FileSystem,
    settings: Settings,
    options: Options,
    /// Absent for a library's driver, which needs none.
    registry: Option<Registry>,
    ships_program: bool,
    /// With a private cluster, or once a path has been given as `file://`.
    mirror: Option<Mirror>,
    /// Shared with the thread that waits for Ctrl-C.
    submitted: Arc<Mutex<Vec<JobHandle>>>,
    /// The ids of graphs, which cannot outlive the driver. They are shared in the same way.
    bound_jobs: Arc<Mutex<HashSet<String>>>,
    /// The mirror on a shared cluster, for the same thread. It may be made after that has started.
    mirror_to_abandon: Arc<OnceLock<Mirror>>,
    /// Those of collections, by their arguments.
    sources: HashMap<String, Source>,
    stages: Stages,
    unused: Unused,
    /// Whether a rerun skips even a job that stands alone. A program of one job has nothing to resume.
    pub(crate) records_every_job: bool,
    /// Something has failed, so the finished stages stay for the next run.
    keeps_stages: bool,
    rounds: Option<Rounds>,
    writers: Writers,
}

impl Driver {
    fn new(fs: FileSystem, settings: Settings, options: Options, owner: Owner) -> Self {
        let settings = fs
            .cluster()
            .map_or(settings, |cluster| cluster.settings().clone());
        let stages = Stages::new(&fs, &options.arguments, owner, options.fresh);
        let submitted = Arc::default();
        Self {
            fs,
            settings,
            options,
            registry: None,
            ships_program: false,
            mirror: None,
            submitted,
            bound_jobs: Arc::default(),
            mirror_to_abandon: Arc::default(),
            sources: HashMap::new(),
            stages,
            unused: Unused::default(),
            records_every_job: true,
            keeps_stages: false,
            rounds: None,
            writers: Writers::new(),
        }
    }

    pub(crate) fn for_program(
        fs: FileSystem,
        settings: Settings,
        options: Options,
        registry: Registry,
        ships_program: bool,
    ) -> sengi_base::Result<Self> {
        let mirror = if options.mirror {
            Some(Mirror::whole(fs.clone())?)
        } else {
            None
        };
        let owner = if options.explain {
            Owner::Nobody
        } else {
            Owner::Program
        };
        let mut driver = Self::new(fs, settings, options, owner);
        driver.records_every_job = ships_program;
        driver.registry = Some(registry);
        driver.ships_program = ships_program;
        driver.mirror = mirror;
        if driver.options.fresh
            && let Some(job) = driver.stages.folder.detached_job()
        {
            driver.stages.discard_dead_runs(job)?;
        }
        Ok(driver)
    }

    /// Calls a program's own code, and then does what its options have asked for at the end.
    pub(crate) fn run_program(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> sengi_base::Result<()> {
        let outcome = match work(self) {
            Err(error) if !error.is::<Explained>() => Err(error),
            _ => self.wait_for_own_jobs(),
        };
        // A failure that the program has dealt with leaves nothing to resume.
        self.keeps_stages = outcome.is_err();
        let last_job = self.submitted.lock().last().cloned();
        if self.options.json
            && let Some(job) = last_job
        {
            display::print_line(&status_json(&job)?)?;
        }
        outcome?;
        if let Some(mirror) = &self.mirror
            && !self.options.explain
            && let Err(error) = mirror.copy_outputs_back()
        {
            // The mirror holds the only copy, so it is not to be cleared.
            self.mirror = None;
            return Err(error);
        }
        Ok(())
    }

    /// Runs jobs on threads of this process, over local files, and prints nothing. Input files are
    /// mapped into memory, and must not be changed while a job reads them.
    pub fn local(settings: &Settings) -> Result<Self> {
        let arguments = std::env::args_os()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let options = Options {
            style: Style::Silent,
            arguments,
            ..Options::default()
        };
        let mut driver = Self::new(mapped_local()?, settings.clone(), options, Owner::Library);
        // The process's arguments go into the names of stages, but are not a library's to read.
        driver.options.arguments.clear();
        Ok(driver)
    }

    /// Gives a [`Driver::local`] the functions that its graphs run. Its jobs must then be registered too.
    pub fn with_registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry.with_collections());
        self
    }

    /// The arguments that are not options of sengi's.
    pub fn arguments(&self) -> Vec<String> {
        self.options.arguments.clone()
    }

    /// The file system that jobs run on.
    pub fn fs(&self) -> &FileSystem {
        &self.fs
    }

    /// The command line's settings, over the cluster's.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The mirror, if the argument is a local path that a cluster is to work on.
    fn mirror_for(&mut self, argument: &str) -> Result<Option<&mut Mirror>> {
        let (location, _) = Location::split(argument)?;
        let is_local_path = self.options.mirror || location == Location::Local;
        if self.fs.is_local() || !is_local_path {
            return Ok(None);
        }
        if self.mirror.is_none() {
            let mirror = self.mirror.insert(Mirror::in_own_folder(self.fs.clone())?);
            self.mirror_to_abandon.get_or_init(|| mirror.clone());
            self.stages.folder.note_scratch(mirror.root())?;
        }
        Ok(self.mirror.as_mut())
    }

    /// With `--local` or `--mini-cluster` there is none.
    fn shared_cluster(&self) -> Option<&FileSystem> {
        if self.fs.is_local() || self.options.mirror {
            return None;
        }
        Some(&self.fs)
    }

    fn is_detached(&self) -> bool {
        self.stages.folder.detached_job().is_some()
    }

    fn runs_on_threads(&self) -> bool {
        self.fs.is_local() || self.options.runs_on_threads
    }

    /// Turns an argument into an input path. With `--mini-cluster`, or for a `file://` path on a
    /// cluster, this copies local files in.
    pub fn input(&mut self, argument: &str) -> Result<String> {
        if self.stages.temporary_of(argument).is_some() {
            return Ok(argument.to_owned());
        }
        match self.mirror_for(argument)? {
            Some(mirror) => Ok(mirror.copy_in(argument)?),
            None => Ok(self.fs.resolve(argument)?),
        }
    }

    /// As [`Self::input`], but local files are copied again only if they have changed.
    pub(crate) fn input_once(&mut self, argument: &str) -> Result<String> {
        let mut version = None;
        if self.stages.temporary_of(argument).is_none()
            && let Some(mirror) = self.mirror_for(argument)?
        {
            version = Some(describe_tree(mirror.local(), argument)?);
        }
        if let Some(source) = self.sources.get(argument) {
            if source.version == version {
                return Ok(source.path.clone());
            }
            if let Some(mirror) = &self.mirror {
                mirror.remove_copies(argument)?;
            }
        }
        let path = self.input(argument)?;
        let source = Source {
            path: path.clone(),
            version,
        };
        self.sources.insert(argument.to_owned(), source);
        Ok(path)
    }

    /// Turns an argument into an output path. That must be free, unless it is to be overwritten or an
    /// unfinished run of this driver wrote it. With `--mini-cluster`, or as a `file://` path on a
    /// cluster, it is copied out at the end.
    pub fn output(&mut self, argument: &str) -> Result<String> {
        self.output_with(argument, &self.settings.clone())
    }

    pub(crate) fn output_with(&mut self, argument: &str, settings: &Settings) -> Result<String> {
        if self.stages.is_temporary(argument) {
            return Ok(argument.to_owned());
        }
        if let Some(mirror) = self.mirror_for(argument)? {
            let path = mirror.local().resolve(argument)?;
            check_output(mirror.local(), &path, settings)?;
            return Ok(mirror.add_output(path, settings));
        }
        let path = self.fs.resolve(argument)?;
        self.check_output(&path, settings)?;
        Ok(path)
    }

    fn check_output(&mut self, path: &str, settings: &Settings) -> Result<()> {
        match check_output(&self.fs, path, settings) {
            Err(_) if self.stages.is_temporary(path) || self.stages.knows(path) => Ok(()),
            checked => checked,
        }
    }

    /// Takes the arguments to be `IN... OUT`.
    pub fn inputs_and_output(&mut self) -> Result<(Vec<String>, String)> {
        let arguments = self.arguments();
        let (inputs, output) = match &arguments[..] {
            [inputs @ .., output] if !inputs.is_empty() => (inputs, output),
            _ => return Err(error!(InvalidInput, "expected the arguments IN... OUT").into()),
        };
        let output = self.output(output)?;
        let inputs = inputs
            .iter()
            .map(|input| self.input(input))
            .collect::<Result<_>>()?;
        Ok((inputs, output))
    }

    /// A path for data between jobs: the output of one, and an input or side file of later ones.
    ///
    /// It is a folder on [`Self::fs`] like any other, and is deleted when the driver ends well.
    /// Otherwise it stays, and the next run with the same arguments skips the jobs that had finished, if
    /// the program, their parameters and settings, and the files that they read are the same. Drivers
    /// that run at the same time never share a folder. On a cluster, a job with a `file://` input always
    /// runs again.
    pub fn temporary(&mut self, name: &str) -> String {
        self.stages.new_temporary(name)
    }

    /// Has a temporary deleted once the result is dropped.
    pub(crate) fn keep(&self, temporary: String) -> Kept {
        self.unused.keep(temporary)
    }

    pub(crate) fn path_of(&self, kept: &Kept) -> Result<String> {
        if !self.unused.has_kept(kept) {
            return Err(error!(
                InvalidInput,
                "a collection has been cached by another driver"
            )
            .into());
        }
        Ok(kept.path().to_owned())
    }

    pub(crate) fn release_unused(&mut self) {
        for temporary in self.unused.take() {
            self.stages.release(&temporary);
        }
    }

    /// When the loop that is running began.
    pub(crate) fn loop_start(&self) -> Option<Instant> {
        self.rounds.as_ref().map(|rounds| rounds.start)
    }

    /// The files that a job with these input paths would read.
    pub fn input_files(&self, paths: &[String]) -> Result<Vec<FileStatus>> {
        for path in paths {
            self.stages.check_is_written(path)?;
        }
        Planner {
            fs: &self.fs,
            settings: &self.settings,
            paths: &[paths.to_vec()],
        }
        .files()
    }

    /// All files of a small output, unpacked and one after another.
    pub fn read(&self, output: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for file in self.input_files(&[output.to_owned()])? {
            FileSplit::whole(&file)
                .unpack(self.fs.open(&file.path)?)?
                .read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// Starts a job, and does not wait for it. Temporary data stays, unless the program has seen
    /// the job end.
    pub fn submit(&mut self, request: Request) -> Result<JobHandle> {
        if self.stages.is_temporary(&request.output) {
            let mistake = "a job with a temporary output is run with `run` or `run_all`";
            return Err(error!(InvalidInput, "{mistake}").into());
        }
        self.check_is_registered(&request)?;
        let request = request.with_cached_files(self.shared_cluster(), &self.settings)?;
        self.submit_stage(request, None)
    }

    /// Refuses a job that the tasks could not load.
    fn check_is_registered(&self, request: &Request) -> Result<()> {
        if let Some(registry) = &self.registry {
            registry.load(request.stage.name(), &request.stage.parameters()?)?;
        }
        Ok(())
    }

    fn submit_stage(&mut self, mut request: Request, ticket: Option<&Ticket>) -> Result<JobHandle> {
        self.stages.prepare_inputs(&mut request)?;
        let is_within_collection =
            request.role != Role::Job && self.stages.is_temporary(&request.output);
        let side_files = request.side_files.iter().map(|file| &file.source);
        let inputs = request.inputs.iter().flatten().chain(side_files);
        let pipeline = self
            .writers
            .place_after(inputs.filter_map(|path| self.fs.resolve(path).ok()));
        let mut plan = Plan::new(request, &self.fs, &self.settings)?;
        if self.options.explain {
            display::explain(&plan, self.options.json)?;
            return Err(Explained.into());
        }
        let output = plan.spec.output.clone();
        // Until a job of the cluster takes its place, as none does for a stage that is resumed or run locally.
        self.writers.note(output.clone(), pipeline.after.clone());
        plan.spec.pipeline = Some(pipeline);
        plan.spec.reads_prefix = ticket.map(|ticket| self.stages.reads_prefix(ticket));
        if let Some(rounds) = &mut self.rounds {
            rounds.join(&mut plan);
        }
        let is_quick = |rounds: &Rounds| rounds.is_quick(&plan, &self.fs);
        let job = if self.runs_on_threads() {
            self.start_on_threads(plan)?
        } else if is_within_collection && self.rounds.as_ref().is_some_and(is_quick) {
            // The cluster knows only its graph.
            return self.start_as_task(plan);
        } else {
            if let Some(rounds) = &mut self.rounds {
                rounds.note_submission(&plan);
            }
            let job = self.submit_to_cluster(plan, ticket)?;
            self.writers.note(output, Vec::from_iter(job.id().parse()));
            job
        };
        self.remember(&job)?;
        Ok(job)
    }

    fn start_on_threads(&mut self, plan: Plan) -> Result<JobHandle> {
        let scratch = self.new_scratch(&plan);
        let job = local::start(plan, &self.fs, scratch)?;
        Ok(job_handle(job.clone(), job.id))
    }

    fn new_scratch(&mut self, plan: &Plan) -> Scratch {
        let scratch = Scratch::for_job(plan);
        // Without these notes the job is as good, and only a kill would leave more behind.
        let _ = self
            .stages
            .folder
            .note_scratch(&format!("file://{}", scratch.folder));
        let _ = self.stages.folder.note_scratch(&scratch.unfinished);
        scratch
    }

    fn submit_to_cluster(&mut self, mut plan: Plan, ticket: Option<&Ticket>) -> Result<JobHandle> {
        // A job that stands alone may outlive the driver, and takes a copy of its own.
        let shares_program = ticket.is_some() || self.rounds.is_some();
        if self.ships_program && shares_program {
            plan.spec.files.push(self.stages.program()?);
        }
        let ships_program = self.ships_program && !shares_program;
        plan.submit(&self.fs, ships_program, |job, output| match ticket {
            Some(ticket) => self.stages.record_start(ticket, job, output),
            None => Ok(()),
        })
    }

    fn remember(&mut self, job: &JobHandle) -> Result<()> {
        let is_first = self.submitted.lock().is_empty();
        self.submitted.lock().push(job.clone());
        if is_first && !self.options.mirror && !self.runs_on_threads() {
            let submitted = self.submitted.clone();
            let mirror = self.mirror_to_abandon.clone();
            let bound_jobs = self.bound_jobs.clone();
            process::on_ctrl_c(move || {
                let mut jobs = submitted.lock().clone();
                if let Some(mirror) = mirror.get() {
                    return mirror.abandon(&jobs);
                }
                jobs.retain(|job| !bound_jobs.lock().contains(&job.id()));
                display::note_outliving(&jobs);
            })?;
        }
        Ok(())
    }

    /// Runs a job to its end and shows its progress. It is an error if the job fails or is killed.
    pub fn run(&mut self, request: Request) -> Result<JobStatus> {
        Ok(self.run_all([request])?.remove(0))
    }

    /// Runs jobs, each once those are done whose outputs it reads, and several at once where they
    /// can. A cycle is refused before anything runs. After a failure no more start. The results are
    /// in the order of the requests.
    ///
    /// The example of [`Driver`] uses it.
    pub fn run_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<JobStatus>> {
        let outcome = self.run_jobs(requests.into_iter().collect());
        if let Err(error) = &outcome
            && !error.is::<Explained>()
        {
            self.keeps_stages = true;
        }
        outcome
    }

    pub(crate) fn only_explains(&self) -> bool {
        self.options.explain
    }

    /// Runs the jobs that collections have been planned into.
    pub(crate) fn run_plan(&mut self, jobs: Vec<Request>, explanations: &[String]) -> Result<()> {
        if self.options.explain {
            display::explain_plan(explanations, self.options.json)?;
            return Err(Explained.into());
        }
        self.release_unused();
        self.run_all(jobs).map(drop)
    }

    /// Refuses what it can before anything runs, and leaves out the jobs that are not needed.
    fn prepare_jobs(&mut self, requests: Vec<Request>) -> Result<JobGraph> {
        let mut graph = JobGraph::new(&self.fs, requests)?;
        let mut is_finished = Vec::new();
        for request in graph.waiting() {
            self.check_is_registered(request)?;
            let output = self.fs.resolve(&request.output)?;
            self.check_output(&output, &request.settings.over(&self.settings))?;
            if request.role != Role::Job && self.stages.folder.has_predecessor {
                let ticket = self.stages.ticket(request, &self.settings)?;
                is_finished.push(matches!(
                    self.stages.look_up(&ticket)?,
                    Earlier::Finished(_)
                ));
            }
        }
        let is_resumed_plan = is_finished.len() == graph.waiting().count();
        if is_resumed_plan {
            graph.skip_unneeded(&is_finished);
        }
        Ok(graph)
    }

    fn run_jobs(&mut self, requests: Vec<Request>) -> Result<Vec<JobStatus>> {
        let are_several = requests.len() > 1;
        let hashes: Vec<PartitionHash> = requests
            .iter()
            .map(|request| request.settings.over(&self.settings).get(&PARTITION_HASH))
            .collect();
        let mut graph = self.prepare_jobs(requests)?;
        let style = self.options.style;
        let (sender, ended_jobs) = mpsc::channel();
        let mut running_jobs = 0;
        loop {
            while let Some((index, request)) = graph.take_ready(running_jobs) {
                let detail = match request.role {
                    Role::Job if are_several || self.rounds.is_some() => Detail::Brief,
                    Role::Job => Detail::Full,
                    _ => Detail::Steps,
                };
                match self.start(request, are_several) {
                    Ok(Started::Running(running)) => {
                        let sender = sender.clone();
                        thread::spawn(move || {
                            let status = display::follow(&running.job, style, detail);
                            let _ = sender.send(Ended {
                                index,
                                status,
                                running: *running,
                            });
                        });
                        running_jobs += 1;
                    }
                    Ok(Started::Finished(status)) => self.record(&mut graph, index, Ok(*status)),
                    Err(error) => graph.record(index, Err(error)),
                }
            }
            if running_jobs == 0 {
                return graph.finish();
            }
            let Ended {
                index,
                status,
                running,
            } = ended_jobs.recv().expect("this function holds a sender");
            running_jobs -= 1;
            let outcome = self.conclude(status, &running, graph.role(index), hashes[index]);
            if outcome.is_ok() {
                if let Some(request) = running.joined_for {
                    graph.put_back(index, request);
                    continue;
                }
                if let Some(ticket) = running.ticket {
                    self.stages.accept(ticket);
                }
            }
            self.record(&mut graph, index, outcome);
        }
    }

    fn record(&mut self, graph: &mut JobGraph, index: usize, outcome: Result<JobStatus>) {
        graph.record(index, outcome);
        for temporary in graph.released_by(index) {
            self.stages.release(&temporary);
        }
    }

    fn start(&mut self, request: Request, are_several: bool) -> Result<Started> {
        let mut request = request.with_cached_files(self.shared_cluster(), &self.settings)?;
        let running = |job, ticket, joined_for| {
            Started::Running(Box::new(Running {
                job,
                ticket,
                joined_for,
            }))
        };
        let stands_alone = !are_several && !self.stages.is_involved(&request);
        let is_recorded = self.records_every_job || self.is_detached();
        if (stands_alone && !is_recorded) || self.options.explain {
            return Ok(running(self.submit_stage(request, None)?, None, None));
        }
        let ticket = match self.stages.ticket(&request, &self.settings) {
            Ok(ticket) => ticket,
            // Without a record, such a job loses only its chance of being skipped.
            Err(_) if stands_alone => {
                return Ok(running(self.submit_stage(request, None)?, None, None));
            }
            Err(error) => return Err(error),
        };
        match self.stages.look_up(&ticket)? {
            Earlier::Finished(status) => {
                display::note_reuse(self.options.style, &status);
                if let Some(rounds) = &mut self.rounds {
                    rounds.note_time(&status);
                }
                self.stages.accept(ticket);
                Ok(Started::Finished(status))
            }
            Earlier::Submitted(job) => {
                self.remember(&job)?;
                Ok(running(job, Some(ticket), Some(request)))
            }
            Earlier::Nothing => {
                self.refuse_second_rewrite(&request, &ticket)?;
                // Its input may have been written anew, and nobody is there to remove the stale output.
                if self.stages.is_of_earlier_attempt(&ticket)? {
                    request.settings.set(OVERWRITE.name, true)?;
                }
                self.stages.clear(&ticket, &mut request, &self.settings)?;
                let job = self.submit_stage(request, Some(&ticket))?;
                Ok(running(job, Some(ticket), None))
            }
        }
    }

    /// A program that rewrites its own input must not do so twice because a later step has failed.
    fn refuse_second_rewrite(&self, request: &Request, ticket: &Ticket) -> Result<()> {
        let output = self.fs.resolve(&request.output)?;
        let sources = self.sources.values().map(|source| &source.path);
        let mut inputs = request.inputs.iter().flatten().chain(sources);
        let is_input = inputs.any(|input| self.fs.resolve(input).is_ok_and(|it| it == output));
        if is_input
            && !self.stages.is_temporary(&output)
            && self.stages.has_been_replaced(ticket)?
        {
            let refusal = error!(
                AlreadyExists,
                "{output} is an input, and an unfinished run has already replaced it; --fresh runs on it as it is now"
            );
            return Err(refusal.into());
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        status: sengi_base::Result<JobStatus>,
        running: &Running,
        role: Role,
        hash: PartitionHash,
    ) -> Result<JobStatus> {
        let status = require_success(status?)?;
        if role == Role::Job && hash == PartitionHash::Hadoop {
            display::note_empty_reducers(self.options.style, &status);
        }
        if role != Role::Sample {
            self.report_bad_records(&status)?;
        }
        if let Some(ticket) = &running.ticket {
            self.stages.record_end(ticket, &status)?;
        }
        if let Some(rounds) = &mut self.rounds {
            rounds.note_time(&status);
            rounds.note_end(&status);
            rounds.note_nodes(&running.job, &status.output)?;
        }
        if role == Role::Destination {
            display::note_written(self.options.style, &status);
        }
        // A program of collections has stdout to itself.
        if role == Role::Job && !self.options.json && !self.options.has_own_summary {
            display::summarize(self.options.style, &status)?;
        }
        Ok(status)
    }

    fn report_bad_records(&self, status: &JobStatus) -> Result<()> {
        let count = display::counter(status, counters::BAD_RECORDS);
        if count == 0 {
            return Ok(());
        }
        let place = if self.stages.is_temporary(&status.output) {
            self.save_bad_records(status)?
        } else {
            format!("{}/{BAD_RECORDS_NAME}-*", status.output)
        };
        display::note_bad_records(self.options.style, count, &place);
        Ok(())
    }

    /// Copies those of a temporary to the working folder, and returns where they are. A detached
    /// driver's folder goes with it, so they go to its user's home on the cluster.
    fn save_bad_records(&self, status: &JobStatus) -> Result<String> {
        let target = if self.is_detached() {
            self.fs.clone()
        } else {
            FileSystem::local()?
        };
        let place = target.resolve(&format!("bad-records-{}.json", status.id))?;
        let mut copy = target.create_with(&place, &CreateOptions::default().overwrite(true))?;
        for file in self.fs.list(&status.output)? {
            if file.name().starts_with(BAD_RECORDS_NAME) {
                std::io::copy(&mut self.fs.open(&file.path)?, &mut copy).context(&place)?;
            }
        }
        copy.close()?;
        Ok(place)
    }

    /// Calls `round` with the state that it last continued with, until it breaks.
    ///
    /// The jobs that it runs keep their [`Cached`](crate::Cached) input in memory, and their maps
    /// return to the same nodes. State that changes reaches the tasks as a job's parameters, or as
    /// a side file.
    ///
    /// ```
    /// # use sengi_mapreduce::*;
    /// # use std::ops::ControlFlow;
    /// fn until_settled<J: Job>(driver: &mut Driver, input: &str, step: fn(Vec<u8>) -> J) -> Result<Vec<u8>> {
    ///     driver.repeat(Vec::new(), |driver, state| {
    ///         let output = driver.temporary("state");
    ///         let moved = driver.run(Request::new(step(state), [input], &output))?.counter("loop", "moved");
    ///         let state = driver.read(&output)?;
    ///         Ok(if moved == 0 { ControlFlow::Break(state) } else { ControlFlow::Continue(state) })
    ///     })
    /// }
    /// ```
    pub fn repeat<S, T>(
        &mut self,
        first: S,
        mut round: impl FnMut(&mut Self, S) -> Result<ControlFlow<T, S>>,
    ) -> Result<T> {
        let id = fastrand::u64(..);
        let outer = self.rounds.replace(Rounds::new(id));
        let mut state = first;
        let outcome = loop {
            match round(self, state) {
                Ok(ControlFlow::Continue(next)) => state = next,
                Ok(ControlFlow::Break(result)) => break Ok(result),
                Err(error) => break Err(error),
            }
            if let Some(rounds) = &mut self.rounds {
                rounds.end_round(&self.fs);
            }
        };
        if let Some(rounds) = std::mem::replace(&mut self.rounds, outer)
            && let Some(quick_jobs) = rounds.quick_jobs
        {
            quick_jobs.end(&self.fs);
        }
        forget_loop(id);
        outcome
    }

    /// Jobs on threads, on mirrored files or of a detached driver cannot outlive the program. A failure
    /// that it has not seen is its own.
    fn wait_for_own_jobs(&self) -> Result<()> {
        if self.mirror.is_none() && !self.runs_on_threads() && !self.is_detached() {
            return Ok(());
        }
        let submitted = self.submitted.lock().clone();
        for job in &submitted {
            if !has_shown_end(job) {
                require_success(job.wait()?)?;
            }
        }
        Ok(())
    }
}

/// Graphs of tasks.
impl Driver {
    /// Runs a graph of tasks for as long as `work` does. It is one job, whose workers hold map slots.
    ///
    /// The [module's example](crate::graph) uses it.
    pub fn graph<T>(&mut self, work: impl FnOnce(&mut Graph) -> Result<T>) -> Result<T> {
        let output = self.temporary("graph");
        let stage = GraphStage {
            is_fresh: self.options.fresh,
            has_output: false,
        };
        let outcome = self.run_tasks(stage, output.clone(), work);
        self.stages.release(&output);
        outcome
    }

    /// The same, for tasks that [write files](graph::Context::create_output). Those appear in the new folder
    /// `output` if `work` succeeds.
    pub fn graph_to<T>(
        &mut self,
        output: &str,
        work: impl FnOnce(&mut Graph) -> Result<T>,
    ) -> Result<T> {
        let output = self.output(output)?;
        let stage = GraphStage {
            is_fresh: self.options.fresh,
            has_output: true,
        };
        self.run_tasks(stage, output, work)
    }

    fn run_tasks<T>(
        &mut self,
        stage: GraphStage,
        output: String,
        work: impl FnOnce(&mut Graph) -> Result<T>,
    ) -> Result<T> {
        if self.options.explain {
            let explanation = "a graph, whose tasks are known only as it runs".to_owned();
            display::explain_plan(&[explanation], self.options.json)?;
            return Err(Explained.into());
        }
        let request = self.graph_request(stage, output)?;
        let mut result = None;
        let outcome = self.run_graph_job(
            request,
            Box::new(|graph| {
                result = Some(work(graph)?);
                Ok(())
            }),
        );
        self.keeps_stages |= outcome.is_err();
        outcome?;
        Ok(result.expect("the work has succeeded"))
    }

    fn graph_request(&self, stage: GraphStage, output: String) -> Result<Request> {
        let mut request = Request::of_stage(Box::new(stage), Vec::new(), output);
        if self.settings.get(&JOB_NAME).is_none()
            && let Some(name) = std::env::current_exe()?.file_name()
        {
            request
                .settings
                .set(JOB_NAME.name, name.to_string_lossy())?;
        }
        Ok(request)
    }

    fn functions(&self) -> Functions {
        match &self.registry {
            Some(registry) => registry.functions.clone(),
            None => Functions::default(),
        }
    }

    fn submit_graph(&mut self, plan: Plan, ticket: Option<&Ticket>) -> Result<JobHandle> {
        let job = self.submit_to_cluster(plan, ticket)?;
        self.bound_jobs.lock().insert(job.id());
        self.remember(&job)?;
        display::note_start(self.options.style, &job);
        Ok(job)
    }

    /// For a quick job of the loop that is running.
    fn start_as_task(&mut self, plan: Plan) -> Result<JobHandle> {
        let mut quick_jobs = match self
            .rounds
            .as_mut()
            .and_then(|rounds| rounds.quick_jobs.take())
        {
            Some(quick_jobs) => quick_jobs,
            None => self.start_quick_jobs()?,
        };
        let job = quick_jobs.start(plan, &self.fs);
        self.rounds.as_mut().expect("a loop is running").quick_jobs = Some(quick_jobs);
        job
    }

    fn start_quick_jobs(&mut self) -> Result<QuickJobs> {
        // Whether this happens depends on timing, so it must not take a number among the temporaries.
        let output = join(
            &self.stages.folder.claim()?,
            &format!("quick-jobs-{:08x}", fastrand::u32(..)),
        );
        let mut request = self.graph_request(GraphStage::default(), output.clone())?;
        request.settings.set(OVERWRITE.name, false)?;
        // That is for the jobs themselves.
        request.settings.set(BAD_RECORDS.name, 0)?;
        let plan = Plan::new(request, &self.fs, &self.settings)?;
        let job = self.submit_graph(plan, None)?;
        QuickJobs::new(&self.fs, job, output, self.functions())
    }

    fn run_graph_job(&mut self, mut request: Request, work: Work) -> Result<()> {
        let ticket = self.stages.ticket(&request, &self.settings)?;
        // Its results were in the driver, so a graph is never skipped. It replaces what it has written before.
        if self.stages.has_been_replaced(&ticket)? {
            request.settings.set(OVERWRITE.name, true)?;
        }
        self.stages.clear(&ticket, &mut request, &self.settings)?;
        let plan = Plan::new(request, &self.fs, &self.settings)?;
        let functions = self.functions();
        let status = if self.runs_on_threads() {
            self.run_graph_on_threads(&plan, functions, work)?
        } else {
            self.run_graph_on_cluster(plan, &ticket, &functions, work)?
        };
        self.stages.record_end(&ticket, &status)?;
        self.stages.accept(ticket);
        Ok(())
    }

    fn run_graph_on_threads(
        &mut self,
        plan: &Plan,
        functions: Functions,
        work: Work,
    ) -> Result<JobStatus> {
        let scratch = self.new_scratch(plan);
        let job = LocalJob::new(&plan.spec);
        let handle = job_handle(job.clone(), job.id);
        self.remember(&handle)?;
        let mut own_error = None;
        local::run_with(&job, plan, &self.fs.clone(), &scratch, |runner| {
            let outcome = graph::run_on_threads(self, functions, runner, work);
            outcome.map_err(|error| own_error.insert(error).to_string().into())
        });
        let status = handle.wait()?;
        own_error.map_or_else(|| require_success(status), Err)
    }

    fn run_graph_on_cluster(
        &mut self,
        plan: Plan,
        ticket: &Ticket,
        functions: &Functions,
        work: Work,
    ) -> Result<JobStatus> {
        let output = plan.spec.output.clone();
        let job = self.submit_graph(plan, Some(ticket))?;
        let outcome = graph::run_on_cluster(self, functions, job.id().parse()?, &output, work);
        let status = job.wait();
        outcome?;
        require_success(status?)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A job that is still running may read the temporaries.
        let leaves_jobs = !self.submitted.lock().iter().all(has_shown_end);
        // A detached driver's task removes its stages.
        if self.keeps_stages || thread::panicking() || self.is_detached() {
            self.stages.folder.leave();
        } else if leaves_jobs {
            self.stages.forget_real_outputs();
            self.stages.folder.leave();
        } else {
            self.stages.remove_all();
        }
        if !leaves_jobs
            && let Some(mirror) = &self.mirror
            && let Err(error) = mirror.clear()
        {
            tracing::warn!("the copies of local files are left: {error}");
        }
    }
}
