//! One unfinished job: its tasks and their attempts.

use std::collections::BTreeSet;
use std::time::Duration;

use sengi_base::Settings;
use sengi_base::settings::{self, Configure};
use sengi_proto::jobs::verdict::Writer;
use sengi_proto::jobs::{
    AttemptState, FileRange, JobSpec, JobState, Locality, Priority, SplitMeta, TaskKind,
};
use sengi_proto::{AttemptId, JobId};
use smallvec::SmallVec;

use super::Map;
use super::counters::{TaskCounters, Totals};
use super::queues::ShareId;
use super::trackers::Place;
use super::waiting::Waiting;

/// The numbers of a task's attempts in one run of the JobTracker. The next run starts at the next multiple.
pub const ATTEMPTS_PER_RUN: u32 = 1000;
const SERVICE_ATTEMPTS: u32 = 4;

/// The kinds of task that take a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Map,
    Reduce,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::Map, Self::Reduce];

    pub fn of(kind: TaskKind) -> Option<Self> {
        Self::BOTH.into_iter().find(|slot| slot.kind() == kind)
    }

    pub fn kind(self) -> TaskKind {
        [TaskKind::Map, TaskKind::Reduce][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// After a restart, until its staged files can be read. It has no tasks yet.
    Held,
    Setup,
    Running,
    /// The verdict and the winners are on their way to the NameNode. Nothing is published before they are there.
    Deciding(JobState),
    Cleanup(JobState),
    /// The end is on its way to the store and the NameNode. Clients hear of it after that.
    Ending(JobState),
}

/// An attempt's place in its job's list.
pub type AttemptIndex = usize;

pub struct Record {
    pub id: AttemptId,
    /// Its key in the store.
    pub sequence: u32,
    pub node: Place,
    pub incarnation: u64,
    pub state: AttemptState,
    pub locality: Option<Locality>,
    pub speculative: bool,
    pub split: Option<FileRange>,
    pub start_ms: u64,
    pub finish_ms: Option<u64>,
    pub started: Duration,
    pub progress: f32,
    pub last_progress: Duration,
    pub message: String,
    pub peak_memory: Option<u64>,
    pub output_files: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum TaskState {
    #[default]
    Waiting,
    Running,
    Done(AttemptIndex),
    /// It failed too often, and the job tolerates that.
    GivenUp,
}

#[derive(Default)]
pub struct Task {
    pub state: TaskState,
    pub running: SmallVec<[AttemptIndex; 2]>,
    pub launched: u32,
    /// Since when a further attempt, after a failure or as a backup, has been looking for a slot.
    pub wanted_since: Option<Duration>,
    /// One entry for each failure.
    pub failed_on: Vec<Place>,
    /// Those of the last attempt that succeeded, even if its output has been lost since.
    pub counters: TaskCounters,
}

/// The tasks of one kind.
#[derive(Default)]
pub struct Tasks {
    pub all: Vec<Task>,
    pub waiting: Waiting,
    pub running: BTreeSet<AttemptIndex>,
    /// Those done and those given up.
    pub settled: u32,
    pub given_up: u32,
    /// Tasks that should get a second attempt, the most urgent last.
    pub backups: Vec<u32>,
    /// The number, total time and total input of the attempts that succeeded.
    pub experience: (u32, Duration, u64),
    pub max_attempts: u32,
    pub tolerated_percent: u32,
    pub is_speculative: bool,
}

impl Tasks {
    fn new(count: u32, max_attempts: u32, tolerated_percent: u32, is_speculative: bool) -> Self {
        let all = (0..count).map(|_| Task::default()).collect();
        Self {
            all,
            max_attempts,
            tolerated_percent,
            is_speculative,
            ..Self::default()
        }
    }

    pub fn are_settled(&self) -> bool {
        self.settled as usize == self.all.len()
    }

    pub fn tolerates(&self, given_up: u32) -> bool {
        u64::from(given_up) * 100 <= u64::from(self.tolerated_percent) * self.all.len() as u64
    }
}

pub struct SplitPlaces {
    pub meta: SplitMeta,
    pub nodes: SmallVec<[Place; 3]>,
    pub racks: SmallVec<[Place; 3]>,
}

impl SplitPlaces {
    pub fn locality(&self, node: Place, rack: Place) -> Locality {
        match (self.nodes.contains(&node), self.racks.contains(&rack)) {
            (true, _) => Locality::Node,
            (false, true) => Locality::Rack,
            (false, false) => Locality::Off,
        }
    }
}

pub struct Job {
    pub id: JobId,
    pub user: String,
    pub share: ShareId,
    pub spec: JobSpec,
    pub priority: Priority,
    pub start_ms: u64,
    pub phase: Phase,
    pub failure: Option<String>,
    /// The attempts whose files are published, once the verdict is success.
    pub writers: Vec<Writer>,
    pub splits: Vec<SplitPlaces>,
    tasks: [Tasks; 4],
    pub attempts: Vec<Record>,
    pub next_sequence: u32,
    pub first_attempt_number: u32,
    /// The maps in the order in which they settled. One that ran again is listed again.
    pub settled_maps: Vec<u32>,
    pub maps_settled_at: Duration,
    pub totals: Totals,
    pub failures_by_node: Map<Place, u32>,
    pub node_failure_limit: u32,
    slow_start: f64,
}

impl Job {
    pub fn new(
        id: JobId,
        user: String,
        share: ShareId,
        spec: JobSpec,
        splits: Vec<SplitPlaces>,
        start_ms: u64,
    ) -> Self {
        let set = Settings::from_checked(spec.settings.clone());
        let service = || Tasks::new(1, SERVICE_ATTEMPTS, 0, false);
        let maps = Tasks::new(
            splits.len() as u32,
            set.get(&settings::MAP_ATTEMPTS),
            set.get(&settings::MAP_FAILURES),
            set.get(&settings::MAP_SPECULATIVE),
        );
        let reduces = Tasks::new(
            spec.reduces,
            set.get(&settings::REDUCE_ATTEMPTS),
            set.get(&settings::REDUCE_FAILURES),
            set.get(&settings::REDUCE_SPECULATIVE),
        );
        Self {
            id,
            user,
            share,
            spec,
            priority: set.get(&settings::PRIORITY),
            start_ms,
            phase: Phase::Setup,
            failure: None,
            writers: Vec::new(),
            splits,
            tasks: [service(), maps, reduces, service()],
            attempts: Vec::new(),
            next_sequence: 0,
            first_attempt_number: 0,
            settled_maps: Vec::new(),
            maps_settled_at: Duration::ZERO,
            totals: Totals::default(),
            failures_by_node: Map::default(),
            node_failure_limit: set.get(&settings::NODE_FAILURES),
            slow_start: set.get(&settings::SLOW_START),
        }
    }

    pub fn tasks(&self, kind: TaskKind) -> &Tasks {
        &self.tasks[kind as usize]
    }

    pub fn tasks_and_splits(&mut self, kind: TaskKind) -> (&mut Tasks, &[SplitPlaces]) {
        (
            &mut self.tasks[kind as usize],
            if kind == TaskKind::Map {
                &self.splits
            } else {
                &[]
            },
        )
    }

    pub fn tasks_mut(&mut self, kind: TaskKind) -> &mut Tasks {
        &mut self.tasks[kind as usize]
    }

    pub fn task(&self, attempt: AttemptId) -> Option<&Task> {
        self.tasks(attempt.kind()).all.get(attempt.index as usize)
    }

    /// For the id of one of this job's records.
    pub fn task_mut(&mut self, attempt: AttemptId) -> &mut Task {
        &mut self.tasks_mut(attempt.kind()).all[attempt.index as usize]
    }

    pub fn running_attempt(&self, attempt: AttemptId) -> Option<AttemptIndex> {
        self.task(attempt)?
            .running
            .iter()
            .copied()
            .find(|&index| self.attempts[index].id == attempt)
    }

    pub fn winner(&self, task: &Task) -> Option<&Record> {
        if let TaskState::Done(index) = task.state {
            Some(&self.attempts[index])
        } else {
            None
        }
    }

    pub fn winners(&self, kind: TaskKind) -> impl Iterator<Item = &Record> {
        self.tasks(kind)
            .all
            .iter()
            .filter_map(|task| self.winner(task))
    }

    pub fn winning_writers(&self) -> Vec<Writer> {
        let winners = Slot::BOTH
            .into_iter()
            .flat_map(|slot| self.winners(slot.kind()));
        let describe = |&Record {
                            id, output_files, ..
                        }: &Record| Writer {
            kind: id.kind,
            index: id.index,
            number: id.number,
            output_files,
        };
        winners
            .filter(|record| record.output_files > 0)
            .map(describe)
            .collect()
    }

    pub fn split_length(&self, attempt: AttemptId) -> u64 {
        self.splits
            .get(attempt.index as usize)
            .filter(|_| attempt.kind() == TaskKind::Map)
            .map_or(0, |it| it.meta.length)
    }

    pub fn wants(&self, slot: Slot) -> bool {
        let (maps, tasks) = (self.tasks(TaskKind::Map), self.tasks(slot.kind()));
        let may_start =
            slot == Slot::Map || f64::from(maps.settled) >= self.slow_start * maps.all.len() as f64;
        self.phase == Phase::Running
            && may_start
            && (tasks.waiting.count > 0 || !tasks.backups.is_empty())
    }

    pub fn has_copying_left(&self) -> bool {
        let reduces = self.tasks(TaskKind::Reduce);
        let is_copying = |&index: &AttemptIndex| self.attempts[index].progress <= 1.0 / 3.0;
        self.phase == Phase::Running
            && (reduces.waiting.count > 0 || reduces.running.iter().any(is_copying))
    }

    /// Whether the tasks that write the output have all settled. A map that runs again after the reducers have
    /// fetched from it is one of those if it makes files of its own.
    pub fn is_complete(&self) -> bool {
        let owes_files = |record: &Record| {
            let is_open =
                |task: &Task| matches!(task.state, TaskState::Waiting | TaskState::Running);
            record.output_files > 0 && self.task(record.id).is_some_and(is_open)
        };
        self.tasks(TaskKind::Reduce).are_settled()
            && (self.tasks(TaskKind::Map).are_settled()
                || (self.spec.reduces > 0 && !self.attempts.iter().any(owes_files)))
    }

    /// Puts a task among the waiting. Unless `is_placed`, it will not hold out for a node with its input.
    pub fn enqueue(
        &mut self,
        kind: TaskKind,
        index: u32,
        is_placed: impl Fn(&SplitPlaces) -> bool,
    ) {
        let tasks = &mut self.tasks[kind as usize];
        let task = &mut tasks.all[index as usize];
        task.state = TaskState::Waiting;
        let split = self
            .splits
            .get(index as usize)
            .filter(|_| kind == TaskKind::Map);
        tasks.waiting.add(
            index,
            !task.failed_on.is_empty(),
            split,
            split.is_some_and(is_placed),
        );
    }
}
