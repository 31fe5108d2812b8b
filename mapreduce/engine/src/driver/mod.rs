//! The part of a job's program that runs where the user is: submission, progress, graphs and loops.

mod claims;
mod display;
mod graph;
mod mirror;
mod program;
mod rounds;
mod stages;

use std::io::Read;

use sengi_base::error;
use sengi_dfs::{FileStatus, FileSystem, JobHandle, JobState, JobStatus, Settings};
use sengi_dfs::{Internals, has_shown_end, mapped_local};

use self::mirror::Mirror;
use self::rounds::Rounds;
use self::stages::{Stages, Ticket};
use crate::{Planner, Registry, Request, Result};

pub use display::{Style, describe_counters, log_record, status_json};
pub use program::{Options, drive, main, protocol_of_program, run};

/// Ends a driver after its first job has been explained, since later ones may depend on its output.
#[derive(Debug)]
struct Explained;

impl std::fmt::Display for Explained {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("--explain runs nothing")
    }
}

impl std::error::Error for Explained {}

pub fn require_success(status: JobStatus) -> Result<JobStatus> {
    if status.state == JobState::Succeeded {
        return Ok(status);
    }
    let (ending, cause) = (
        status.state.to_string().to_lowercase(),
        status.failure.unwrap_or_default(),
    );
    Err(error!(
        Other,
        "{} {ending}: {}",
        status.id,
        cause.lines().next().unwrap_or_default()
    )
    .into())
}

/// Runs jobs: on a cluster or locally, as the command line says, or for [`Driver::local`] as a library.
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
    mirror: Option<Mirror>,
    submitted: Vec<JobHandle>,
    stages: Stages,
    /// Something has failed, so the finished stages stay for the next run.
    keeps_stages: bool,
    rounds: Option<Rounds>,
}

impl Driver {
    fn new(fs: FileSystem, settings: Settings, options: Options) -> Self {
        let settings = fs
            .cluster()
            .map_or(settings, |cluster| cluster.settings().clone());
        let (stages, submitted) = (Stages::new(&fs, &options), Vec::new());
        Self {
            fs,
            settings,
            options,
            registry: None,
            ships_program: false,
            mirror: None,
            submitted,
            stages,
            keeps_stages: false,
            rounds: None,
        }
    }

    /// Runs jobs on threads of this process, over local files, and prints nothing. Input files are mapped into
    /// memory, and must not be changed while a job reads them.
    pub fn local(settings: &Settings) -> Result<Self> {
        let arguments = std::env::args_os()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let mut driver = Self::new(
            mapped_local()?,
            settings.clone(),
            Options {
                style: Style::Silent,
                arguments,
                ..Options::default()
            },
        );
        driver.options.arguments.clear();
        Ok(driver)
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

    /// Turns an argument into an input path. With `--mini-cluster`, this copies local files in.
    pub fn input(&mut self, argument: &str) -> Result<String> {
        Ok(self.mirror.as_mut().map_or_else(
            || self.fs.resolve(argument),
            |mirror| mirror.copy_in(argument),
        )?)
    }

    /// Turns an argument into an output path. That must be free, unless an unfinished run of this graph wrote it.
    /// With `--mini-cluster`, it is copied out at the end.
    pub fn output(&mut self, argument: &str) -> Result<String> {
        let fs = self
            .mirror
            .as_ref()
            .map_or(&self.fs, |mirror| &mirror.local);
        let path = fs.resolve(argument)?;
        crate::submit::check_output_is_free(fs, &path).or_else(|it| {
            if self.stages.knows(&path) {
                Ok(())
            } else {
                Err(it)
            }
        })?;
        self.mirror
            .iter_mut()
            .for_each(|mirror| mirror.outputs.push(path.clone()));
        Ok(path)
    }

    /// Takes the arguments to be `IN... OUT`.
    pub fn inputs_and_output(&mut self) -> Result<(Vec<String>, String)> {
        let arguments = self.arguments();
        let Some((output, inputs)) = arguments
            .split_last()
            .filter(|(_, inputs)| !inputs.is_empty())
        else {
            return Err(error!(InvalidInput, "expected the arguments IN... OUT").into());
        };
        let output = self.output(output)?;
        Ok((
            inputs
                .iter()
                .map(|input| self.input(input))
                .collect::<Result<_>>()?,
            output,
        ))
    }

    /// A path for data between jobs: the output of one, and an input or side file of later ones.
    ///
    /// It stands for a folder that is named by a hash of the program, its arguments, and the job's parameters,
    /// settings and input files. Such folders are deleted when the driver ends well. Otherwise they stay, and the
    /// next run skips the jobs that had finished. Local drivers that run at the same time never share a folder.
    pub fn temporary(&mut self, name: &str) -> String {
        self.stages.new_placeholder(name)
    }

    /// The files that a job with these input paths would read.
    pub fn input_files(&self, paths: &[String]) -> Result<Vec<FileStatus>> {
        let paths = [paths
            .iter()
            .map(|path| self.stages.real_path(path))
            .collect::<Result<_>>()?];
        Planner {
            fs: &self.fs,
            settings: &self.settings,
            paths: &paths,
        }
        .files()
    }

    /// All files of a small output, unpacked and one after another.
    pub fn read(&self, output: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for file in self.input_files(&[output.to_owned()])? {
            crate::FileSplit::whole(&file)
                .unpack(self.fs.open(&file.path)?)?
                .read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// Starts a job, and does not wait for it. Temporary data stays, unless the program has seen the job end.
    pub fn submit(&mut self, request: Request) -> Result<JobHandle> {
        self.submit_stage(request, None)
    }

    fn submit_stage(&mut self, mut request: Request, ticket: Option<&Ticket>) -> Result<JobHandle> {
        if self.stages.is_placeholder(&request.output) {
            return Err(error!(
                InvalidInput,
                "a job with a temporary output is run with `run` or `run_all`"
            )
            .into());
        }
        self.stages.resolve_inputs(&mut request)?;
        let mut plan = request.plan(&self.fs, &self.settings)?;
        self.registry
            .as_ref()
            .map(|registry| registry.load(&plan.spec.stage, &plan.spec.parameters))
            .transpose()?;
        if self.options.explain {
            display::explain(&plan, self.options.json)?;
            return Err(Explained.into());
        }
        let is_local = self.fs.cluster().is_err();
        let ships_program = self.ships_program && !is_local;
        let ships_program = !self.join_loop(&mut plan, ships_program)? && ships_program;
        let note = |job| ticket.map_or(Ok(()), |ticket| self.stages.record_start(ticket, job));
        let job = match is_local {
            true => note(None).and_then(|()| crate::local::start(plan, &self.fs))?,
            false => plan.submit(&self.fs, ships_program, |job, output| {
                note(Some((job, output)))
            })?,
        };
        self.submitted.push(job.clone());
        Ok(job)
    }

    /// Runs a job to its end and shows its progress. It is an error if the job fails or is killed.
    pub fn run(&mut self, request: Request) -> Result<JobStatus> {
        Ok(self.run_all([request])?.remove(0))
    }

    /// Jobs on threads or on a private cluster would end with the program. A failure that it has not seen is its own.
    fn wait_for_own_jobs(&self) -> Result<()> {
        let own = self
            .submitted
            .iter()
            .filter(|_| self.mirror.is_some() || self.fs.cluster().is_err());
        for job in own.filter(|job| !has_shown_end(job)) {
            require_success(job.wait()?)?;
        }
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A job that is still running may read them.
        if !self.keeps_stages
            && self.submitted.iter().all(has_shown_end)
            && !std::thread::panicking()
        {
            self.stages.remove_all();
        }
    }
}
