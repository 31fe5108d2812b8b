//! A running task as its code sees it: settings, counters, status and progress.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use sengi_base::settings::{Configure, NEW_API, SORT_MB, Setting};
use sengi_base::{ErrorKind, Settings, text, tolerating};
use sengi_dfs::{CreateOptions, FileSystem, Writer, join, parent};
use sengi_proto::AttemptId;
use sengi_proto::jobs::{self, AttemptReport, FileRange, JobSpec, TaskKind};
use sengi_spec::UNFINISHED_COUNTERS;

use crate::Result;
use crate::formats::{BadRecords, Rejected};
use crate::heavy_keys::HeavyKeys;
use crate::reads::Reads;

/// The most counters that one task may have. Later names count into one, which says so.
const COUNTER_LIMIT: usize = 20_000;
const NAME_LIMIT: usize = 256;
const STATUS_LIMIT: usize = 1000;

/// A number that is summed over a job's tasks. Keep it, rather than look it up for each record.
///
/// ```
/// # use sengi_mapreduce::*;
/// fn note_bad_line(task: &Task) {
///     task.counter("input", "bad lines").add(1);
/// }
/// ```
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicI64>);

impl Counter {
    /// Adds to it.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

/// One part of a task's work, such as one split of a map, or a reducer's copy phase.
#[derive(Default)]
struct Step {
    /// The share of the whole task that comes before it.
    share_before: f32,
    /// The share of the whole task that it is.
    share: f32,
    /// The range of positions that it goes through.
    start: u64,
    length: u64,
}

/// What changes too rarely to need an atomic.
#[derive(Default)]
struct Notes {
    status: String,
    step: Step,
    first_input: Option<FileRange>,
    current_file: Option<String>,
    /// Its input goes into a pipe, and so is read ahead of the command that works on it.
    feeds_command: bool,
    heavy_keys: HeavyKeys,
    counters: BTreeMap<(String, String), Counter>,
}

impl Notes {
    fn counters(&self) -> impl Iterator<Item = jobs::Counter> {
        self.counters
            .iter()
            .map(|((group, name), counter)| jobs::Counter {
                group: group.clone(),
                name: name.clone(),
                value: counter.0.load(Relaxed),
            })
    }

    /// What follows the word "reading" in the message of a failure.
    fn describe_position(&self, offset: u64) -> Option<String> {
        let file = self.current_file.as_ref()?;
        let first = self.first_input.as_ref()?;
        if !self.feeds_command {
            return Some(format!("{file} at offset {offset}"));
        }
        let start = if first.path == *file {
            first.start.to_string()
        } else {
            format!("{} of {}", first.start, first.path)
        };
        Some(format!(
            "{file} ahead of the command, so the record that it was on lies between offset {start} and offset {offset}"
        ))
    }
}

/// Differs from an earlier one if the task has done anything since.
#[derive(PartialEq)]
pub(crate) struct Activity {
    counted: i64,
    position: u64,
    stored_position: u64,
    pulse: u64,
    records_read: u64,
}

pub(crate) struct TaskSetup {
    pub attempt: AttemptId,
    pub spec: Arc<JobSpec>,
    pub settings: Settings,
    pub fs: FileSystem,
    /// It is a thread of the driver, and no TaskTracker watches it.
    pub is_thread: bool,
    /// Where the attempt's output files go. Its parent exists.
    pub output_folder: String,
    /// Holds links to the side files.
    pub work_folder: PathBuf,
    /// Told when the task has begun to read, so that even a crash can be tied to its input.
    pub on_first_input: Box<dyn Fn(AttemptReport) + Send + Sync>,
}

struct Shared {
    setup: TaskSetup,
    position: AtomicU64,
    /// Measures progress in its place, when the input is not read as it is stored. 0 otherwise.
    stored_position: AtomicU64,
    is_stopped: AtomicBool,
    /// Other processes may write in the output folder.
    is_output_shared: AtomicBool,
    /// Rises with signs of life that do not move the position.
    pulse: AtomicU64,
    records_read: AtomicU64,
    output_files: AtomicU32,
    notes: Mutex<Notes>,
    /// The setup's file system, with a note taken of what the job's code looks at.
    observed_fs: FileSystem,
    reads: Reads,
    bad_records: BadRecords,
}

/// One attempt at a map or a reduce. Clones stand for the same attempt.
#[derive(Clone)]
pub struct Task {
    shared: Arc<Shared>,
    /// The job's, or those of one step over them.
    settings: Arc<Settings>,
}

impl Task {
    pub(crate) fn new(setup: TaskSetup) -> Self {
        let settings = Arc::new(setup.settings.clone());
        let reads = Reads::default();
        let observed_fs = match setup.spec.reads_prefix {
            Some(_) => reads.observe(&setup.fs),
            None => setup.fs.clone(),
        };
        let shared = Shared {
            setup,
            position: AtomicU64::new(0),
            stored_position: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
            is_output_shared: AtomicBool::new(false),
            pulse: AtomicU64::new(0),
            records_read: AtomicU64::new(0),
            output_files: AtomicU32::new(0),
            notes: Mutex::default(),
            observed_fs,
            reads,
            bad_records: BadRecords::default(),
        };
        Self {
            shared: Arc::new(shared),
            settings,
        }
    }

    /// The same attempt, as one of its inputs sees it that has settings of its own.
    pub(crate) fn with_settings(&self, settings: &Settings) -> Self {
        Self {
            shared: self.shared.clone(),
            settings: Arc::new(settings.over(self.settings())),
        }
    }

    /// Another attempt of the same job, with an output folder of its own.
    pub(crate) fn beside(&self, attempt: AttemptId) -> Self {
        let setup = &self.shared.setup;
        Self::new(TaskSetup {
            attempt,
            spec: setup.spec.clone(),
            settings: setup.settings.clone(),
            fs: setup.fs.clone(),
            is_thread: setup.is_thread,
            output_folder: join(parent(&setup.output_folder), &attempt.to_string()),
            work_folder: setup.work_folder.clone(),
            on_first_input: Box::new(drop),
        })
    }

    /// The attempt's id, such as `attempt_1767225600000_0001_m_000003_0`.
    pub fn attempt_id(&self) -> String {
        self.shared.setup.attempt.to_string()
    }

    /// Which map or reduce this is, from 0.
    pub fn index(&self) -> u32 {
        self.shared.setup.attempt.index
    }

    /// Whether this is a map.
    pub fn is_map(&self) -> bool {
        self.shared.setup.attempt.kind() == TaskKind::Map
    }

    /// The job's settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The file system that the job runs on, as the job's user. If what a task has read through it
    /// changes, a driver that resumes runs the job again.
    pub fn fs(&self) -> &FileSystem {
        &self.shared.observed_fs
    }

    /// For the job's input and output, which its driver knows of already.
    pub(crate) fn own_fs(&self) -> &FileSystem {
        &self.shared.setup.fs
    }

    /// Where this node has a file or an unpacked archive that was added with
    /// [`Request::file`](crate::Request::file) or [`Request::archive`](crate::Request::archive).
    pub fn side_file(&self, name: &str) -> PathBuf {
        self.shared.setup.work_folder.join(name)
    }

    /// The file that a map is reading.
    pub fn input_path(&self) -> Option<String> {
        self.shared.notes.lock().current_file.clone()
    }

    /// The counter of this name, which starts at 0.
    pub fn counter(&self, group: &str, name: &str) -> Counter {
        let mut key = (
            text::abridge(group, NAME_LIMIT).into_owned(),
            text::abridge(name, NAME_LIMIT).into_owned(),
        );
        let counters = &mut self.shared.notes.lock().counters;
        if counters.len() >= COUNTER_LIMIT && !counters.contains_key(&key) {
            key = (
                "sengi".to_owned(),
                format!("Counters past the first {COUNTER_LIMIT}"),
            );
        }
        counters.entry(key).or_default().clone()
    }

    /// Sets the message that is shown with the attempt. Like [`Self::keep_alive`], it is a sign of
    /// life.
    pub fn set_status(&self, status: &str) {
        self.shared.notes.lock().status = text::abridge(status, STATUS_LIMIT).into_owned();
        self.keep_alive();
    }

    /// Restarts the clock of `mapreduce.task.timeout`, as reading a record does.
    pub fn keep_alive(&self) {
        self.shared.pulse.fetch_add(1, Relaxed);
    }

    /// For an input format: says which part of which file it reads next.
    pub fn begin_input(&self, path: &str, start: u64, length: u64) {
        let mut notes = self.shared.notes.lock();
        notes.step.start = start;
        notes.step.length = length;
        notes.current_file = Some(path.to_owned());
        self.reach(start);
        self.reach_stored(0);
        if notes.first_input.is_none() {
            notes.first_input = Some(FileRange {
                path: path.to_owned(),
                start,
                length,
            });
            drop(notes);
            (self.shared.setup.on_first_input)(self.report());
        }
    }

    /// For an input format: says where the next record starts. Progress and error messages come
    /// from this.
    #[inline]
    pub fn reach(&self, offset: u64) {
        self.shared.position.store(offset, Relaxed);
    }

    /// For an output format: the name that Hadoop gives this task's file, such as `part-r-00003`.
    pub fn part_name(&self) -> String {
        let kind = if !self.setting(&NEW_API) {
            ""
        } else if self.is_map() {
            "m-"
        } else {
            "r-"
        };
        format!("part-{kind}{:05}", self.index())
    }

    /// For an output format: makes a file that appears in the job's output if this attempt is the
    /// one that counts.
    pub fn create_output(&self, name: &str) -> Result<Writer> {
        self.create_output_in("", name)
    }

    /// `folder` is empty, or a path below the output folder that ends with a slash.
    pub(crate) fn create_output_in(&self, folder: &str, name: &str) -> Result<Writer> {
        let TaskSetup {
            fs, output_folder, ..
        } = &self.shared.setup;
        if name.contains('/') || matches!(name, "" | "." | "..") {
            return Err(format!("{name:?} is not a name for an output file").into());
        }
        let is_first = self.shared.output_files.fetch_add(1, Relaxed) == 0;
        if is_first && !self.shared.is_output_shared.load(Relaxed) {
            fs.create_dir(output_folder)?;
        }
        // One level at a time, so that an attempt whose folder has been deleted makes nothing.
        let mut path = output_folder.clone();
        for level in folder.split_terminator('/') {
            path = join(&path, level);
            tolerating(ErrorKind::AlreadyExists, fs.create_dir(&path).map(drop))?;
        }
        let options = CreateOptions::default().parents(false);
        Ok(fs.create_with(&join(&path, name), &options)?)
    }

    /// Fails, unless the job's settings let this record be set aside.
    pub(crate) fn reject(&self, record: Rejected) -> Result<()> {
        self.shared.bad_records.reject(self, record)
    }

    /// Makes the attempt's output folder, and returns a URI under which other programs can write
    /// there.
    pub(crate) fn share_output_folder(&self) -> Result<String> {
        let TaskSetup {
            fs, output_folder, ..
        } = &self.shared.setup;
        let was_shared = self.shared.is_output_shared.swap(true, Relaxed);
        if !was_shared && self.shared.output_files.load(Relaxed) == 0 {
            fs.create_dir(output_folder)?;
        }
        Ok(fs.uri(output_folder)?)
    }

    /// Says that another program has written output for the attempt, in files that are not counted.
    pub(crate) fn note_foreign_output(&self) {
        self.shared.output_files.store(1, Relaxed);
    }

    /// Takes a folder that another program has written as the attempt's output folder.
    pub(crate) fn adopt_output_folder(&self, written: &str) -> Result<()> {
        self.shared.is_output_shared.store(true, Relaxed);
        Ok(self.own_fs().rename(written, self.output_folder())?)
    }

    /// Comes last in an attempt that has succeeded.
    pub(crate) fn finish(&self) -> Result<()> {
        self.shared.bad_records.close()?;
        if self.shared.is_output_shared.load(Relaxed) {
            // Other programs have made files too.
            let files = self
                .own_fs()
                .summarize(&self.shared.setup.output_folder)?
                .files;
            self.shared.output_files.store(files as u32, Relaxed);
        }
        if let Some(prefix) = &self.spec().reads_prefix {
            let path = format!("{prefix}{}", self.attempt());
            self.shared.reads.save(self.own_fs(), &path)?;
        }
        Ok(())
    }

    /// A sign of life that is cheap enough for every record.
    #[inline]
    pub(crate) fn note_records_read(&self, total: u64) {
        self.shared.records_read.store(total, Relaxed);
    }

    pub(crate) fn reach_stored(&self, bytes: u64) {
        self.shared.stored_position.store(bytes, Relaxed);
    }

    /// Asks a task that is a thread, and so cannot be killed, to fail at its next chance.
    pub(crate) fn stop(&self) {
        self.shared.is_stopped.store(true, Relaxed);
    }

    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        if self.shared.is_stopped.load(Relaxed) {
            Err("its job had ended".into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn is_thread(&self) -> bool {
        self.shared.setup.is_thread
    }

    pub(crate) fn attempt(&self) -> AttemptId {
        self.shared.setup.attempt
    }

    pub(crate) fn spec(&self) -> &JobSpec {
        &self.shared.setup.spec
    }

    pub(crate) fn output_folder(&self) -> &str {
        &self.shared.setup.output_folder
    }

    pub(crate) fn work_folder(&self) -> &Path {
        &self.shared.setup.work_folder
    }

    /// A local folder that ends with the attempt. A command may delete the working folder within it.
    pub(crate) fn scratch_folder(&self) -> &Path {
        self.work_folder().parent().unwrap_or(self.work_folder())
    }

    pub(crate) fn position(&self) -> u64 {
        self.shared.position.load(Relaxed)
    }

    pub(crate) fn setting<T>(&self, setting: &Setting<T>) -> T {
        self.settings().get(setting)
    }

    /// `mapreduce.task.io.sort.mb`, in bytes.
    pub(crate) fn sort_budget(&self) -> usize {
        (self.setting(&SORT_MB) as usize) << 20
    }

    pub(crate) fn reduces(&self) -> u32 {
        self.spec().reduces
    }

    pub(crate) fn count(&self, (group, name): (&str, &str), amount: u64) {
        self.counter(group, name).add(amount as i64);
    }

    /// Starts a step that takes the task from one share done to another, as its position goes from
    /// 0 to `length`.
    pub(crate) fn begin_step(&self, from: f32, to: f32, length: u64) {
        let mut notes = self.shared.notes.lock();
        notes.step = Step {
            share_before: from,
            share: to - from,
            start: 0,
            length,
        };
        notes.current_file = None;
        self.reach(0);
        self.reach_stored(0);
        self.keep_alive();
    }

    pub(crate) fn activity(&self) -> Activity {
        let mut counted = 0i64;
        for counter in self.shared.notes.lock().counters.values() {
            counted = counted.wrapping_add(counter.0.load(Relaxed));
        }
        Activity {
            counted,
            position: self.shared.position.load(Relaxed),
            stored_position: self.shared.stored_position.load(Relaxed),
            pulse: self.shared.pulse.load(Relaxed),
            records_read: self.shared.records_read.load(Relaxed),
        }
    }

    pub(crate) fn report(&self) -> AttemptReport {
        let notes = self.shared.notes.lock();
        let step = &notes.step;
        let position = self.shared.position.load(Relaxed);
        let done = match self.shared.stored_position.load(Relaxed) {
            0 => position.saturating_sub(step.start),
            stored => stored,
        };
        let within_step = done as f32 / step.length.max(1) as f32;
        AttemptReport {
            attempt: self.shared.setup.attempt,
            progress: step.share_before + step.share * within_step.min(1.0),
            message: notes.status.clone(),
            split: notes.first_input.clone(),
            position: notes.describe_position(position),
            counters: notes.counters().take(UNFINISHED_COUNTERS).collect(),
            heavy_keys: notes.heavy_keys.keys.clone(),
            output_files: self.shared.output_files.load(Relaxed),
            ..AttemptReport::default()
        }
    }

    pub(crate) fn counters(&self) -> Vec<jobs::Counter> {
        self.shared.notes.lock().counters().collect()
    }

    pub(crate) fn note_feeding_command(&self) {
        self.shared.notes.lock().feeds_command = true;
    }

    pub(crate) fn describe_keys_with(&self, describe: fn(&[u8]) -> String) {
        self.shared.notes.lock().heavy_keys.describe = describe;
    }

    /// Returns how many records the next key must exceed.
    #[cold]
    pub(crate) fn note_heavy_key(&self, key: &[u8], records: u64) -> u64 {
        self.shared.notes.lock().heavy_keys.add(key, records)
    }
}
