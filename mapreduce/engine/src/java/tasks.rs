//! A Java job's attempts, from the side of the task process.
//!
//! ```text
//! task process                              JVM
//!   |-- map, reduce, set-up, commit, abort -->|
//!   |<-- progress ----------------------------|  any number of times
//!   |<-- can-commit --------------------------|  answered, and asked again after a no
//!   |<-- done or failed ----------------------|
//! ```
//!
//! A JVM serves the process's next attempt too, unless this one has failed or left threads behind.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use sengi_base::settings::JVM_TASKS;
use sengi_base::{Context, Error, ErrorKind, error, linux, stored};
use sengi_dfs::Internals;
use sengi_proto::jobs::{Assignment, TaskKind};
use sengi_spec::{Staging, counters};

use super::jvm::{Jvm, Options};
use super::submission::{JavaJob, JavaSplit};
use super::{Message, commit};
use crate::reduce_task::Shuffle;
use crate::sort::{PartitionRun, Run, encode_index, index_size};
use crate::worker::Fetcher;
use crate::{Result, Task};

/// A task's position stands for the share of its work that Java says is done.
const WHOLE: u64 = 1_000_000;
/// The counters that Hadoop fills only on YARN.
const UNMEASURED: [&str; 3] = [
    counters::CPU_TIME.1,
    "Physical memory (bytes) snapshot",
    "Virtual memory (bytes) snapshot",
];

#[derive(Default)]
pub(crate) struct JavaTasks {
    /// The JVM of the last attempt.
    idle: Option<Jvm>,
}

impl JavaTasks {
    pub fn keeps_jvm(&self) -> bool {
        self.idle.is_some()
    }

    pub fn run(&mut self, task: &Task, assignment: &Assignment) -> Result<()> {
        match task.attempt().kind() {
            TaskKind::Map => self.run_map(task, assignment),
            TaskKind::Reduce => self.run_reduce(task, assignment),
            TaskKind::Setup => commit::set_up(self, task, assignment),
            TaskKind::Cleanup => commit::clean_up(self, task, assignment),
            TaskKind::Driver => Err("a Java job has no driver task".into()),
        }
    }

    fn run_map(&mut self, task: &Task, assignment: &Assignment) -> Result<()> {
        let jvm = self.take_jvm(task, assignment)?;
        let launch = &assignment.launch;
        let meta = launch.split.as_ref().ok_or("the map has no split")?;
        let staging = Staging {
            path: launch.staging.clone(),
        };
        let split: JavaSplit =
            stored::decode_next(&mut &staging.read_raw(task.own_fs(), meta)?[..])?;
        let split_file = task.scratch_folder().join("split");
        fs::write(&split_file, &split.bytes).context(split_file.display())?;
        if let Some(range) = &split.range {
            task.begin_input(&range.path, range.start, range.length);
        }
        task.begin_step(0.0, 1.0, WHOLE);

        let order = new_order("map", task, assignment)?.with("split", split_file.display());
        let outcome = self.converse(jvm, task, &order, || {
            commit::may_commit_task(task, assignment)
        });
        let done = outcome.map_err(|error| {
            Error::from(error).reworded(|cause| {
                let (headline, rest) = cause.split_once('\n').unwrap_or((&cause, ""));
                format!("{headline} (reading {})\n{rest}", split.description)
            })
        })?;
        if task.reduces() > 0 {
            store_map_output(task, &done, Path::new(&assignment.map_output))?;
        }
        commit::keep_files(task)
    }

    fn run_reduce(&mut self, task: &Task, assignment: &Assignment) -> Result<()> {
        // It starts up while the maps' outputs are fetched.
        let jvm = self.take_jvm(task, assignment)?;
        let mut fetcher = Fetcher::new(task, assignment)?;
        task.begin_step(0.0, 1.0 / 3.0, fetcher.maps().into());
        let runs = fetcher.fetch(task, task.scratch_folder())?.concat();
        task.begin_step(0.0, 1.0, WHOLE);
        task.reach(WHOLE / 3);

        let order =
            new_order("reduce", task, assignment)?.with_all("run", runs.iter().map(describe_run));
        self.converse(jvm, task, &order, || {
            commit::may_commit_task(task, assignment)
        })?;
        commit::keep_files(task)
    }

    pub(super) fn take_jvm(&mut self, task: &Task, assignment: &Assignment) -> Result<Jvm> {
        let options = Options::of(task)?;
        if let Some(mut jvm) = self.idle.take()
            && jvm.can_serve(&options)
            && jvm.prepare_for(task).is_ok()
        {
            return Ok(jvm);
        }
        let job: JavaJob = stored::decode_next(&mut &task.spec().parameters[..])?;
        Jvm::start(task, &job, options, Path::new(assignment.job_folder()))
    }

    /// Has the JVM carry out an order, and returns its `done`.
    pub(super) fn converse(
        &mut self,
        mut jvm: Jvm,
        task: &Task,
        order: &Message,
        may_commit: impl Fn() -> Result<bool>,
    ) -> Result<Message> {
        let cpu_before = if jvm.attempts == 0 {
            0
        } else {
            linux::cpu_time_ms(jvm.pid())
        };
        jvm.send(order)?;
        let done = loop {
            let message = jvm.receive()?;
            match message.verb() {
                "progress" => {
                    let share: f64 = message.get("share")?;
                    task.reach((share * WHOLE as f64) as u64);
                    task.set_status(message.find("status").unwrap_or_default());
                }
                "can-commit" => {
                    jvm.send(&Message::new("reply").with("is-granted", may_commit()?))?
                }
                "done" => break message,
                _ => return Err(failure_of(&message).into()),
            }
        };
        for counter in done.messages("counter") {
            let name: String = counter.get("name")?;
            let value = counter.get("value")?;
            if value != 0 || !UNMEASURED.contains(&name.as_str()) {
                task.counter(&counter.get::<String>("group")?, &name)
                    .add(value);
            }
        }
        let cpu_after = linux::cpu_time_ms(jvm.pid());
        task.count(counters::CPU_TIME, cpu_after.saturating_sub(cpu_before));
        task.count(counters::JVMS, (jvm.attempts == 0).into());

        jvm.attempts += 1;
        let is_worn = task
            .setting(&JVM_TASKS)
            .is_some_and(|limit| jvm.attempts >= limit);
        if done.get("is-reusable")? && !is_worn {
            self.idle = Some(jvm);
        }
        Ok(done)
    }
}

pub(super) fn new_order(verb: &str, task: &Task, assignment: &Assignment) -> Result<Message> {
    let shipped = task
        .spec()
        .files
        .iter()
        .map(|file| (&file.link, &file.path));
    Ok(Message::new(verb)
        .with("job", task.attempt().job)
        .with("attempt", task.attempt())
        .with("user", task.own_fs().cluster()?.namenode().user())
        .with("scratch-folder", task.scratch_folder().display())
        .with("job-folder", assignment.job_folder())
        .with_pairs("shipped", shipped)
        .with_pairs("setting", commit::settings_for(task)))
}

fn failure_of(message: &Message) -> Error {
    let is_final = message.find("is-final") == Some("true");
    // That kind of error is not tried again.
    let kind = if is_final {
        ErrorKind::Unsupported
    } else {
        ErrorKind::Other
    };
    Error::new(
        kind,
        message
            .find("message")
            .unwrap_or("the JVM has sent nonsense"),
    )
}

/// The file has no name, so the JVM reaches it through this process.
fn describe_run(run: &Run) -> Message {
    let path = format!("/proc/{}/fd/{}", std::process::id(), run.file.as_raw_fd());
    Message::new("run")
        .with("path", path)
        .with("start", run.start)
        .with("length", run.length)
}

/// Copies Hadoop's output of a map into sengi's form, with a run and a checksum for each partition.
fn store_map_output(task: &Task, done: &Message, path: &Path) -> Result<()> {
    let hadoops: String = done.get("output")?;
    let mut source = BufReader::with_capacity(1 << 20, File::open(&hadoops).context(&hadoops)?);
    let file = Arc::new(File::create_new(path).context(path.display())?);
    let mut end = index_size(task.reduces()) as u64;
    (&*file).seek(SeekFrom::Start(end))?;
    let mut target = io::BufWriter::new(&*file);
    let mut runs = Vec::new();
    for (partition, range) in (0..task.reduces()).zip(done.messages("range")) {
        let length = range.get("length")?;
        let start: u64 = range.get("start")?;
        let position = source.stream_position()?;
        source.seek_relative(start as i64 - position as i64)?;
        let checksum = copy_with_checksum(&mut (&mut source).take(length), &mut target, task)?;
        let run = Run {
            file: file.clone(),
            start: end,
            length,
            checksum,
        };
        runs.push(PartitionRun { partition, run });
        end += length;
    }
    target.flush().context("the task's local disk")?;
    if runs.len() != task.reduces() as usize || file.metadata()?.len() != end {
        return Err(error!(Damaged, "{hadoops} does not hold what its index says").into());
    }
    Ok(file.write_all_at(&encode_index(task.reduces(), &mut runs), 0)?)
}

fn copy_with_checksum(
    source: &mut impl BufRead,
    target: &mut dyn Write,
    task: &Task,
) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let note = |bytes: &[u8]| {
        hasher.update(bytes);
        task.keep_alive();
    };
    sengi_dfs::pour(source, target, note).context("the task's local disk")?;
    Ok(hasher.finalize())
}
