//! A task process: it takes attempts from its TaskTracker over a socket, and dies with that socket.
//!
//! The socket is its stdin. An `Assignment` comes in for each attempt, one at a time.
//! `AttemptReport`s go out while the attempt shows activity, and a last one says how it ended. A
//! task that hangs sends nothing, which is how its timeout is noticed.

mod shuffle;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, ErrorKind, Settings, linux, logging};
use sengi_dfs::{Cluster, by_inode, join};
use sengi_net::rpc::{self, Connection, MESSAGE_LIMIT};
use sengi_net::security::{Credentials, Token};
use sengi_proto::jobs::{Assignment, AttemptReport, AttemptState, JobKind, JobSpec, TaskKind};
use sengi_proto::{PROTOCOL_VERSION, read_message, write_message};
use sengi_spec::{Staging, TASK_ARGUMENT, TEMPORARY, counters};

pub(crate) use self::shuffle::Fetcher;
use crate::formats::is_any_kept;
use crate::java::JavaTasks;
use crate::sort::MapStore;
use crate::task::TaskSetup;
use crate::{Registry, Result, Task, commit, detached, graph};

const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// The first panic of the current attempt, with its place in the source.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

#[derive(Clone)]
struct Reporter(Arc<Mutex<UnixStream>>);

impl Reporter {
    /// A failure means that the TaskTracker is gone, which the listening thread deals with.
    fn send(&self, report: &AttemptReport) {
        let _ = write_message(&mut *self.0.lock(), report);
    }
}

/// The whole `main` of a task process.
pub fn serve_tasks(registry: &Registry) -> ExitCode {
    let Err(error) = serve(registry) else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(io::stderr(), "{TASK_ARGUMENT} is for TaskTrackers: {error}");
    ExitCode::FAILURE
}

fn serve(registry: &Registry) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // This fails unless stdin is a socket.
    socket.local_addr()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    logging::for_task();
    rpc::name_program("task");
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANIC
            .lock()
            .get_or_insert_with(|| panic.to_string().replacen(":\n", ": ", 1));
        print_panic(panic);
    }));

    let reporter = Reporter(Arc::new(Mutex::new(socket.try_clone()?)));
    let (sender, assignments) = mpsc::channel();
    thread::spawn(move || listen(socket, sender));
    let mut worker = Worker {
        registry,
        reporter,
        cluster: None,
        exit_code: Mutex::default(),
        java: Mutex::default(),
    };
    for assignment in assignments {
        let report = worker
            .run(&assignment)
            .unwrap_or_else(|error| AttemptReport {
                attempt: assignment.launch.attempt,
                state: AttemptState::Failed.into(),
                message: error.to_string(),
                ..AttemptReport::default()
            });
        worker.reporter.send(&report);
    }
    Ok(())
}

/// Passes assignments on until the TaskTracker is gone, and then ends the process.
fn listen(mut socket: UnixStream, assignments: Sender<Assignment>) {
    while let Ok(assignment) = read_message(&mut socket, MESSAGE_LIMIT) {
        if assignments.send(assignment).is_err() {
            break;
        }
    }
    // Whatever the attempt has started goes too.
    let _ = rustix::process::kill_process_group(rustix::process::getpid(), Signal::KILL);
    std::process::exit(1);
}

struct Worker<'a> {
    registry: &'a Registry,
    reporter: Reporter,
    /// Kept from one attempt to the next, which belongs to the same user.
    cluster: Option<Cluster>,
    /// With which a driver's program has failed.
    exit_code: Mutex<Option<i32>>,
    java: Mutex<JavaTasks>,
}

/// An attempt's places in its TaskTracker's folder.
struct TrackerFiles {
    scratch: PathBuf,
    output: PathBuf,
    compresses: bool,
}

impl MapStore for TrackerFiles {
    fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn create(&self, _: Option<u64>) -> sengi_base::Result<File> {
        let _ = std::fs::remove_file(&self.output);
        File::create_new(&self.output).context(self.output.display())
    }

    fn compresses(&self) -> bool {
        self.compresses
    }
}

fn cpu_time_ms() -> u64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    (time.tv_sec * 1000 + time.tv_nsec / 1_000_000) as u64
}

/// Whether another attempt would fail in the same way, so that the job may as well fail now.
fn is_fatal(task: TaskKind, error: ErrorKind) -> bool {
    match error {
        ErrorKind::Unsupported | ErrorKind::QuotaExceeded | ErrorKind::ReadOnly => true,
        // The output path has been refused.
        ErrorKind::AlreadyExists | ErrorKind::PermissionDenied | ErrorKind::NotADirectory => {
            task == TaskKind::Setup
        }
        _ => false,
    }
}

impl Worker<'_> {
    fn run(&mut self, assignment: &Assignment) -> Result<AttemptReport> {
        if assignment.protocol != PROTOCOL_VERSION {
            let versions = format!(
                "protocol version {PROTOCOL_VERSION} and the cluster {}",
                assignment.protocol
            );
            return Err(format!(
                "the program speaks {versions}; build it with the cluster's sengi"
            )
            .into());
        }
        let log = File::options()
            .append(true)
            .create(true)
            .open(&assignment.log)
            .context(&assignment.log)?;
        rustix::stdio::dup2_stdout(&log)?;
        rustix::stdio::dup2_stderr(&log)?;
        std::env::set_current_dir(&assignment.work_folder).context(&assignment.work_folder)?;
        linux::reset_peak_memory();
        let spec = assignment
            .launch
            .spec
            .as_ref()
            .ok_or("the assignment has no job")?;
        let cpu_before = cpu_time_ms();
        let mut task = self.new_task(assignment, spec)?;
        // A JobTracker that has lost its store knows only the outline of a job that it cleans up.
        if spec.has_own_committer() && spec.files.is_empty() {
            let staged = Staging::of(task.attempt().job).read_spec(task.own_fs())?;
            task = self.new_task(assignment, &staged)?;
        }

        let outcome = self.execute_and_report(assignment, spec, &task);
        let _ = io::stdout().flush();

        let mut report = AttemptReport {
            peak_memory: linux::peak_memory(),
            ..task.report()
        };
        match outcome.map_err(sengi_base::Error::from) {
            Ok(()) => {
                task.count(counters::CPU_TIME, cpu_time_ms() - cpu_before);
                report.progress = 1.0;
                report.counters = task.counters();
                report.keeps_input = Some(is_any_kept());
                report.keeps_jvm = Some(self.java.lock().keeps_jvm());
                report.set_state(AttemptState::Succeeded);
            }
            Err(error) => {
                report.exit_code = self.exit_code.lock().take();
                report.fatal = is_fatal(report.attempt.kind(), error.kind());
                // Users know the output folder by its name.
                let inode_path = by_inode(spec.output_inode.0) + "/";
                report.message = error
                    .to_string()
                    .replace(&inode_path, &join(&spec.output, ""));
                report.set_state(AttemptState::Failed);
            }
        }
        Ok(report)
    }

    /// Runs an attempt while another thread reports its progress. A panic becomes an error.
    fn execute_and_report(
        &self,
        assignment: &Assignment,
        spec: &JobSpec,
        task: &Task,
    ) -> Result<()> {
        thread::scope(|scope| {
            // Dropping the sender ends the reporting thread.
            let (_running, ended) = mpsc::channel::<()>();
            let reporter = &self.reporter;
            scope.spawn(move || {
                let mut reported = task.activity();
                while ended.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let activity = task.activity();
                    if activity != reported {
                        reported = activity;
                        reporter.send(&task.report());
                    }
                }
            });
            let outcome =
                panic::catch_unwind(AssertUnwindSafe(|| self.execute(assignment, spec, task)));
            let panic = PANIC.lock().take();
            outcome.unwrap_or_else(|_| Err(panic.unwrap_or_else(|| "panicked".to_owned()).into()))
        })
    }

    fn new_task(&mut self, assignment: &Assignment, spec: &JobSpec) -> Result<Task> {
        let launch = &assignment.launch;
        let mut settings = Settings::from_checked(spec.settings.clone());
        settings.set(settings::CLIENT_NODE.name, &assignment.node)?;
        let token = assignment.token.as_deref().map(Token::parse).transpose()?;
        let cluster = match self.cluster.take() {
            Some(cluster) if token.is_some() => {
                cluster.as_caller(|namenode| namenode.clone().with_token(token))
            }
            Some(cluster) => cluster,
            None => {
                let credentials = Credentials::from_environment()?.with_token(token);
                let mut masters = launch.masters.join(",");
                // A TaskTracker of sengi 0.1.0 names only one.
                if masters.is_empty() {
                    masters.clone_from(&assignment.namenode);
                }
                let namenode = Connection::new("NameNode", &masters, credentials)?
                    .as_user(&launch.user)
                    .known_to_exist();
                Cluster::over(
                    namenode.with_wait_limit(settings.get(&settings::CLIENT_WAIT)),
                    &Settings::default(),
                )?
            }
        };
        let reporter = self.reporter.clone();
        Ok(Task::new(TaskSetup {
            attempt: launch.attempt,
            is_thread: false,
            spec: Arc::new(spec.clone()),
            fs: self.cluster.insert(cluster).with_settings(&settings).into(),
            settings,
            work_folder: assignment.work_folder.clone().into(),
            output_folder: format!(
                "{}/{TEMPORARY}/{}",
                by_inode(spec.output_inode.0),
                launch.attempt
            ),
            on_first_input: Box::new(move |report| reporter.send(&report)),
        }))
    }

    fn execute(&self, assignment: &Assignment, spec: &JobSpec, task: &Task) -> Result<()> {
        let launch = &assignment.launch;
        let scratch = Path::new(&assignment.scratch_folder);
        let staging = Staging {
            path: launch.staging.clone(),
        };
        let is_java = spec.kind() == JobKind::Java;
        match launch.attempt.kind() {
            TaskKind::Map | TaskKind::Reduce if is_java => self.java.lock().run(task, assignment),
            _ if spec.has_own_committer() => self.java.lock().run(task, assignment),
            TaskKind::Setup => Ok(commit::set_up(task.own_fs(), &staging, spec)?),
            TaskKind::Cleanup if launch.commit => {
                let output = by_inode(spec.output_inode.0);
                commit::publish(task, &output, &launch.winners)?;
                if let Some(hidden) = sengi_spec::hidden_output(spec) {
                    commit::swap_in(task.own_fs(), &hidden, spec.output_inode, &spec.output)?;
                }
                Ok(())
            }
            TaskKind::Cleanup => Ok(sengi_spec::remove_output(task.own_fs(), spec)?),
            TaskKind::Driver => detached::run(task, assignment, &mut self.exit_code.lock()),
            TaskKind::Map if spec.kind() == JobKind::Graph => {
                graph::serve(&self.registry.functions, task, scratch, &assignment.node)
            }
            TaskKind::Map => {
                let meta = launch.split.as_ref().ok_or("the map has no split")?;
                let split = staging.read_raw(task.own_fs(), meta)?;
                let files = Arc::new(TrackerFiles {
                    scratch: scratch.to_owned(),
                    output: assignment.map_output.clone().into(),
                    compresses: task.setting(&settings::COMPRESS_MAP_OUTPUT),
                });
                let stage = self.registry.load(&spec.stage, &spec.parameters)?;
                stage.run_map(&split, task, files)?;
                Ok(())
            }
            TaskKind::Reduce => {
                let mut shuffle = Fetcher::new(task, assignment)?;
                let stage = self.registry.load(&spec.stage, &spec.parameters)?;
                stage.run_reduce(task, &mut shuffle, scratch)
            }
        }
    }
}
