//! The core owns the lineage, the queues and the workers, and follows each run from its start to its end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sengi_base::settings::{self, Configure, GRAPH_WORKERS};
use sengi_base::{Error, Result, Settings, error, fail, text};
use sengi_proto::jobs::{GraphSummary, SplitMeta};
use sengi_spec::graph::PLACES_PER_TASK;

use crate::lineage::{Limits, Lineage, ReferenceIndex, TaskIndex, Value};
use crate::messages::{
    Address, Bytes, Fault, Finished, Given, Key, Order, Report, RunId, Source, Spawn, Start,
    Vertex, WorkerId,
};
use crate::name::Name;
use crate::queues::{Near, Queues, Whereabouts};

/// A worker that holds no result gives its slot back when it has had no task for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// Lost workers and inputs are seldom a task's fault, so it may meet this many for each attempt.
const SETBACKS_PER_ATTEMPT: u32 = 5;

pub struct Config {
    limits: Limits,
    worker_limit: u32,
    max_attempts: u32,
    delay: Duration,
    /// How long a gang waits for a cluster that has shrunk to grow again.
    shortage_limit: Duration,
    /// A larger value from the driver is sent to each worker once, and not with each task.
    inline_limit: usize,
}

impl Config {
    pub fn new(settings: &Settings, inline_limit: usize) -> Self {
        Self {
            limits: Limits {
                references: settings.get(&settings::GRAPH_TASKS),
                depth: settings.get(&settings::GRAPH_DEPTH),
            },
            worker_limit: settings.get(&GRAPH_WORKERS),
            max_attempts: settings.get(&settings::MAP_ATTEMPTS),
            delay: settings.get(&settings::GRAPH_DELAY),
            shortage_limit: settings.get(&settings::CLIENT_WAIT),
            inline_limit,
        }
    }
}

struct Worker {
    address: Arc<Address>,
    whereabouts: Whereabouts,
    run: Option<RunId>,
    idle_since: Duration,
    held: BTreeSet<ReferenceIndex>,
}

struct Run {
    task: TaskIndex,
    /// One for each vertex.
    workers: Vec<WorkerId>,
    outcomes: Vec<Option<Result<Finished, Fault>>>,
    is_aborted: bool,
}

/// What has gone wrong with one task so far.
#[derive(Default)]
struct Troubles {
    failures: u32,
    setbacks: u32,
}

/// A vertex whose files are part of the graph's output.
#[derive(Clone, Copy, Debug)]
pub struct Writer {
    pub run: RunId,
    pub position: u32,
    pub output_files: u32,
}

/// What the graph could use now.
pub struct Demand {
    /// With those that it has.
    pub workers: u32,
    pub places: Vec<SplitMeta>,
    pub summary: GraphSummary,
}

pub struct Core {
    config: Config,
    now: Duration,
    lineage: Lineage,
    queues: Queues,
    workers: BTreeMap<WorkerId, Worker>,
    /// The longest idle first.
    idle: VecDeque<WorkerId>,
    next_worker: u32,
    /// The most workers that there has been room for. A node that is away may come back.
    slots: u32,
    live_slots: u32,
    /// As the JobTracker last counted them.
    preemptions: u32,
    /// When the waiting gangs last all fitted those.
    last_fitted: Duration,
    runs: HashMap<RunId, Run>,
    next_run: u32,
    troubles: HashMap<TaskIndex, Troubles>,
    writers: Vec<Writer>,
    orders: Vec<(WorkerId, Order)>,
    /// After this nothing starts, and all that the driver asks for fails.
    failure: Option<Error>,
}

/// Time, and what the caller collects after each step.
impl Core {
    /// `functions` has the names of all that the program has registered.
    pub fn new(config: Config, functions: Vec<String>) -> Self {
        Self {
            now: Duration::ZERO,
            lineage: Lineage::new(config.limits, functions),
            queues: Queues::default(),
            workers: BTreeMap::new(),
            idle: VecDeque::new(),
            next_worker: 0,
            slots: 0,
            live_slots: 0,
            preemptions: 0,
            last_fitted: Duration::ZERO,
            runs: HashMap::default(),
            next_run: 0,
            troubles: HashMap::default(),
            writers: Vec::new(),
            orders: Vec::new(),
            failure: None,
            config,
        }
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Does what is due by now. Call it a few times a second.
    pub fn tick(&mut self) {
        self.dispatch();
        let gang = self.largest_waiting_gang();
        if gang <= self.live_slots {
            self.last_fitted = self.now;
        } else if self.now > self.last_fitted + self.config.shortage_limit {
            let slots = text::count(self.live_slots, "map slot");
            self.fail(error!(
                Other,
                "{gang} vertices must run at once, but the cluster has shrunk to {slots}"
            ));
        }
        self.dismiss_workers_idle_for(IDLE_LIMIT);
    }

    /// Those that hold a result stay, and so do all while a gang waits.
    pub fn dismiss_workers_idle_for(&mut self, time: Duration) {
        if self.queues.gang_sizes().next().is_some() {
            return;
        }
        for id in self.idle.clone() {
            let worker = &self.workers[&id];
            if worker.held.is_empty() && self.now >= worker.idle_since + time {
                self.dismiss(id);
            }
        }
    }

    pub fn take_orders(&mut self) -> Vec<(WorkerId, Order)> {
        std::mem::take(&mut self.orders)
    }

    /// Whether [`Self::look_up`] may have more to say since the last call.
    pub fn take_news(&mut self) -> bool {
        self.lineage.take_news() || self.failure.is_some() || self.is_at_rest()
    }

    fn is_at_rest(&self) -> bool {
        self.runs.is_empty() && self.wanted_workers() == 0
    }

    pub fn wanted_workers(&self) -> u32 {
        let limit = self.config.worker_limit as usize;
        let busy = self.workers.len() - self.idle.len();
        let in_gangs: usize = self.queues.gang_sizes().take(limit).sum();
        (busy + self.queues.single_tasks() + in_gangs).min(limit) as u32
    }

    pub fn worker_count(&self) -> u32 {
        self.workers.len() as u32
    }

    pub fn largest_waiting_gang(&self) -> u32 {
        self.queues.gang_sizes().max().unwrap_or(0) as u32
    }

    pub fn demand(&self) -> Demand {
        let workers = if self.failure.is_some() {
            0
        } else {
            self.wanted_workers()
        };
        let has_other_work = !self.runs.is_empty() || self.queues.single_tasks() > 0;
        let waiting_gang = match self.queues.gang_sizes().min() {
            Some(size) if !has_other_work => size as u32,
            _ => 0,
        };
        Demand {
            workers,
            places: self
                .queues
                .splits()
                .take(workers as usize)
                .cloned()
                .collect(),
            summary: self.lineage.summary().to_wire(waiting_gang),
        }
    }

    /// The first run of each task to succeed is the one whose files count.
    pub fn writers(&self) -> &[Writer] {
        &self.writers
    }

    pub fn check_health(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The first cause is the one that counts.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Runs a step whose failure is the graph's.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_health()?;
        step(self).inspect_err(|error| self.fail(error.clone()))
    }

    /// Panics if the parts disagree. It walks the whole graph, so it is for tests.
    pub fn check_invariants(&self) {
        if self.failure.is_some() {
            return;
        }
        self.lineage.check_invariants();
        for (id, worker) in &self.workers {
            assert_eq!(worker.run.is_none(), self.idle.contains(id));
            assert!(
                worker
                    .run
                    .is_none_or(|run| self.runs[&run].workers.contains(id))
            );
            for &index in &worker.held {
                let value = self.lineage.value(index);
                assert!(matches!(value, Value::Held { worker, .. } if worker == id));
            }
        }
    }
}

/// What the driver asks for.
impl Core {
    pub fn put(&mut self, name: Name, bytes: Bytes) -> Result<()> {
        let value = if bytes.len() <= self.config.inline_limit {
            Value::Inline(bytes)
        } else {
            Value::Put(
                Key {
                    name,
                    run: self.new_run_id(),
                },
                bytes,
                Vec::new(),
            )
        };
        self.guarded(|core| core.lineage.put(name, value))
    }

    pub fn put_split(&mut self, name: Name, bytes: Bytes, mut meta: SplitMeta) -> Result<()> {
        meta.hosts.truncate(PLACES_PER_TASK);
        meta.racks.truncate(PLACES_PER_TASK);
        self.guarded(|core| core.lineage.put(name, Value::Split(bytes, Box::new(meta))))
    }

    pub fn spawn(&mut self, spawns: Vec<Spawn>) -> Result<()> {
        // Nothing has changed yet, so the driver may try a smaller gang.
        self.check_gangs(&spawns)?;
        self.guarded(|core| core.lineage.spawn(spawns, None))
    }

    fn check_gangs(&self, spawns: &[Spawn]) -> Result<()> {
        let size = spawns.iter().map(|spawn| spawn.0.len()).max().unwrap_or(0);
        let worker_limit = self.config.worker_limit;
        let room = if size > worker_limit as usize {
            format!("{} allows {worker_limit} workers", GRAPH_WORKERS.name)
        } else if size > self.slots.max(1) as usize {
            format!("the cluster has {}", text::count(self.slots, "map slot"))
        } else {
            return Ok(());
        };
        fail!(
            InvalidInput,
            "{size} vertices are joined by streams and must run at once, but {room}"
        )
    }

    /// Has these computed, side by side.
    pub fn want(&mut self, names: &[Name]) -> Result<()> {
        self.guarded(|core| {
            for &name in names {
                core.lineage.want(name)?;
            }
            Ok(())
        })?;
        self.dispatch();
        Ok(())
    }

    /// Where the value is, if it is there yet. If it is not, it is being computed.
    pub fn look_up(&mut self, name: Name) -> Result<Option<Source>> {
        let index = self.guarded(|core| core.lineage.want(name))?;
        if !matches!(self.lineage.value(index), Value::Absent) {
            return Ok(Some(self.source(index, None)));
        }
        self.dispatch();
        if self.is_at_rest() {
            self.fail(error!(
                InvalidInput,
                "tasks wait for each other's results in a circle"
            ));
        }
        self.check_health()?;
        Ok(None)
    }

    /// For a result that cannot be had from where it was said to be.
    pub fn lose(&mut self, key: Key, cause: &str) {
        let _ = self.guarded(|core| {
            let index = core.lineage.find(key.name)?;
            if !matches!(core.lineage.value(index), Value::Held { key: held, .. } if *held == key) {
                return Ok(());
            }
            core.drop_values(vec![index]);
            let maker = core
                .lineage
                .maker(index)
                .expect("a held value is a task's result");
            core.count_setback(maker, cause)
        });
    }

    /// Frees the memory of these values. A task's result is computed again if it is needed after all.
    pub fn release(&mut self, names: &[Name]) -> Result<()> {
        let mut indexes = Vec::new();
        for &name in names {
            indexes.push(self.lineage.resolve(name)?);
        }
        self.drop_values(indexes);
        Ok(())
    }

    fn drop_values(&mut self, indexes: Vec<ReferenceIndex>) {
        let mut keys = Vec::new();
        for index in indexes {
            match std::mem::replace(self.lineage.value_mut(index), Value::Absent) {
                Value::Held { key, worker, .. } => {
                    self.worker_mut(worker).held.remove(&index);
                    keys.push(key);
                }
                Value::Put(key, ..) => keys.push(key),
                _ => {}
            }
        }
        if !keys.is_empty() {
            // Any of them may have a copy.
            for &id in self.workers.keys() {
                self.orders.push((id, Order::Release(keys.clone())));
            }
        }
    }
}

/// Workers that come and go.
impl Core {
    pub fn note_slots(&mut self, slots: u32) {
        self.slots = self.slots.max(slots);
        self.live_slots = slots;
    }

    /// A preemption counts as no failure. Its worker's connection breaks before the JobTracker has
    /// said why, so the setbacks that were counted meanwhile are forgotten.
    pub fn note_preemptions(&mut self, count: u32) {
        if count == self.preemptions {
            return;
        }
        self.preemptions = count;
        for troubles in self.troubles.values_mut() {
            troubles.setbacks = 0;
        }
    }

    /// The largest gang that is not refused.
    pub fn slots(&self) -> u32 {
        self.slots.min(self.config.worker_limit)
    }

    pub fn add_worker(&mut self, address: Arc<Address>) -> WorkerId {
        let id = WorkerId(self.next_worker);
        self.next_worker += 1;
        let worker = Worker {
            whereabouts: self.queues.locate(&address),
            address,
            run: None,
            idle_since: self.now,
            held: BTreeSet::new(),
        };
        self.workers.insert(id, worker);
        self.idle.push_back(id);
        self.dispatch();
        id
    }

    fn worker_mut(&mut self, id: WorkerId) -> &mut Worker {
        self.workers
            .get_mut(&id)
            .expect("nothing refers to a lost worker")
    }

    pub fn lose_worker(&mut self, id: WorkerId, cause: &str) {
        let Some(worker) = self.workers.remove(&id) else {
            return;
        };
        self.idle.retain(|&idle| idle != id);
        for index in worker.held {
            *self.lineage.value_mut(index) = Value::Absent;
        }
        if let Some(run) = worker.run {
            let Address { attempt, node, .. } = &*worker.address;
            let fault = Fault::Broken(format!(
                "its worker, {attempt} on {node}, was lost: {cause}"
            ));
            self.record_outcome(run, id, Err(fault));
        }
        self.dispatch();
    }

    fn dismiss(&mut self, id: WorkerId) {
        self.orders.push((id, Order::Dismiss));
        self.lose_worker(id, "it was dismissed");
    }

    /// Ends the graph, with whatever still runs.
    pub fn close(&mut self) {
        self.fail(error!(Other, "the graph has ended"));
        let ids: Vec<WorkerId> = self.workers.keys().copied().collect();
        for id in ids {
            self.dismiss(id);
        }
    }
}

/// Starting runs.
impl Core {
    fn dispatch(&mut self) {
        let _ = self.guarded(|core| {
            loop {
                // A task that has lost an input readies others in its place.
                core.enqueue_ready();
                if !core.start_one()? {
                    return Ok(());
                }
            }
        });
    }

    fn enqueue_ready(&mut self) {
        for task in self.lineage.take_ready() {
            let size = self.lineage.task(task).vertices.len();
            if size > 1 {
                self.queues.add_gang(task, size);
                continue;
            }
            let inputs = self.lineage.inputs(task);
            let near = match self
                .largest(&inputs)
                .map(|index| (index, self.lineage.value(index)))
            {
                Some((_, Value::Split(_, meta))) => Near::Split(meta),
                Some((reference, &Value::Held { worker, size, .. })) => Near::Result {
                    reference,
                    holder: self.workers[&worker].whereabouts,
                    size,
                },
                _ => Near::Nothing,
            };
            self.queues.add(task, near);
        }
    }

    /// Of the inputs that lie somewhere.
    fn largest(&self, inputs: &[ReferenceIndex]) -> Option<ReferenceIndex> {
        let size = |index: ReferenceIndex| match self.lineage.value(index) {
            Value::Split(_, meta) => Some((meta.length, index)),
            Value::Held { size, .. } => Some((*size, index)),
            _ => None,
        };
        let (_, largest) = inputs.iter().copied().filter_map(size).max()?;
        Some(largest)
    }

    /// Returns whether a task has left its queue. A gang for which there are workers enough keeps all
    /// else from starting until they are idle, or it might wait for ever.
    fn start_one(&mut self) -> Result<bool> {
        let fits = |&(_, size): &(usize, usize)| size <= self.workers.len();
        let gang = self.queues.gang_sizes().enumerate().find(fits);
        if let Some((position, size)) = gang {
            if size > self.idle.len() {
                return Ok(false);
            }
            let task = self.queues.take_gang(position);
            if let Some(inputs) = self.lineage.start(task)? {
                let workers = self.place_gang(task, &inputs);
                self.start_run(task, workers, &inputs);
            }
            return Ok(true);
        }
        for position in 0..self.idle.len() {
            let id = self.idle[position];
            let whereabouts = self.workers[&id].whereabouts;
            if let Some(task) = self.queues.take(whereabouts, self.now, self.config.delay) {
                if let Some(inputs) = self.lineage.start(task)? {
                    self.idle.remove(position);
                    self.start_run(task, vec![id], &inputs);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes an idle worker for each vertex, on the node of its largest input if there is one there.
    fn place_gang(&mut self, task: TaskIndex, mut inputs: &[ReferenceIndex]) -> Vec<WorkerId> {
        let mut chosen = Vec::new();
        for vertex in &self.lineage.task(task).vertices {
            let own = inputs
                .split_off(..vertex.inputs.len())
                .expect("each vertex has its inputs");
            let largest = self.largest(own).map(|index| self.lineage.value(index));
            let is_near = |id: &WorkerId| {
                let node = &self.workers[id].address.node;
                match largest {
                    Some(Value::Split(_, meta)) => meta.hosts.contains(node),
                    Some(Value::Held { worker, .. }) => self.workers[worker].address.node == *node,
                    _ => false,
                }
            };
            let position = self.idle.iter().position(is_near);
            chosen.push(position.and_then(|position| self.idle.remove(position)));
        }
        let any_idle = |chosen: Option<WorkerId>| chosen.or_else(|| self.idle.pop_front());
        let workers: Option<Vec<WorkerId>> = chosen.into_iter().map(any_idle).collect();
        workers.expect("enough workers were idle")
    }

    fn new_run_id(&mut self) -> RunId {
        self.next_run += 1;
        RunId(self.next_run)
    }

    fn start_run(
        &mut self,
        task: TaskIndex,
        workers: Vec<WorkerId>,
        mut inputs: &[ReferenceIndex],
    ) {
        let run = self.new_run_id();
        let gang: Vec<Arc<Address>> = workers
            .iter()
            .map(|id| self.workers[id].address.clone())
            .collect();
        for (position, &id) in workers.iter().enumerate() {
            let vertex = self.lineage.task(task).vertices[position].clone();
            let own = inputs
                .split_off(..vertex.inputs.len())
                .expect("each vertex has its inputs");
            let sources = own
                .iter()
                .map(|&index| self.source(index, Some(id)))
                .collect();
            let start = Start {
                run,
                position: position as u32,
                vertex,
                sources,
                gang: gang.clone(),
            };
            self.orders.push((id, Order::Start(start)));
            self.worker_mut(id).run = Some(run);
        }
        let outcomes = workers.iter().map(|_| None).collect();
        self.runs.insert(
            run,
            Run {
                task,
                workers,
                outcomes,
                is_aborted: false,
            },
        );
    }

    /// Where a worker, or else the driver, finds a value that is there.
    fn source(&mut self, index: ReferenceIndex, reader: Option<WorkerId>) -> Source {
        let name = self.lineage.name(index);
        match self.lineage.value_mut(index) {
            Value::Inline(bytes) | Value::Split(bytes, _) => Source::Inline(bytes.clone()),
            Value::Put(key, bytes, sent_to) => {
                let Some(reader) = reader else {
                    return Source::Inline(bytes.clone());
                };
                if !sent_to.contains(&reader) {
                    sent_to.push(reader);
                    self.orders
                        .push((reader, Order::Store(*key, bytes.clone())));
                }
                Source::Sent(*key)
            }
            Value::Held { key, worker, .. } => {
                Source::Held(*key, self.workers[worker].address.clone())
            }
            Value::Absent | Value::HandedOver(_) => {
                unreachable!("{name} was resolved, and is there")
            }
        }
    }
}

/// How runs end.
impl Core {
    pub fn report(&mut self, id: WorkerId, report: Report) {
        if self
            .workers
            .get(&id)
            .is_some_and(|worker| worker.run == Some(report.run))
        {
            self.record_outcome(report.run, id, report.outcome);
            self.dispatch();
        }
    }

    /// A worker stays with its gang until all have reported, since streams may still come in to it.
    fn record_outcome(&mut self, id: RunId, worker: WorkerId, outcome: Result<Finished, Fault>) {
        let run = self.runs.get_mut(&id).expect("a worker's run is under way");
        let position = run.workers.iter().position(|&member| member == worker);
        let recorded = &mut run.outcomes[position.expect("a worker is part of its run")];
        if outcome.is_err() && run.workers.len() > 1 && !run.is_aborted {
            run.is_aborted = true;
            for member in run
                .workers
                .iter()
                .filter(|member| self.workers.contains_key(member))
            {
                self.orders.push((*member, Order::Abort(id)));
            }
        }
        if !matches!(recorded, Some(Err(_))) {
            *recorded = Some(outcome);
        }
        if run.outcomes.iter().all(Option::is_some) {
            self.end_run(id);
        }
    }

    fn end_run(&mut self, id: RunId) {
        let run = self.runs.remove(&id).expect("it has just been seen");
        for &member in &run.workers {
            if let Some(worker) = self.workers.get_mut(&member) {
                worker.run = None;
                worker.idle_since = self.now;
                self.idle.push_back(member);
            }
        }
        let mut finished = Vec::new();
        let mut faults = Vec::new();
        for (position, outcome) in run.outcomes.into_iter().flatten().enumerate() {
            match outcome {
                Ok(vertex) => finished.push(vertex),
                Err(fault) => faults.push((fault, position)),
            }
        }
        let _ = self.guarded(|core| match faults.into_iter().max() {
            Some((fault, position)) => core.retry(run.task, position, fault),
            None => core.accept(id, run.task, &run.workers, finished),
        });
    }

    fn function_name(&self, task: TaskIndex, position: usize) -> &str {
        let function = self.lineage.task(task).vertices[position].function;
        self.lineage.summary().name(function)
    }

    fn retry(&mut self, task: TaskIndex, position: usize, fault: Fault) -> Result<()> {
        match fault {
            Fault::Broken(cause) | Fault::Outage(cause) => self.count_setback(task, &cause)?,
            Fault::InputLost(key, cause) => {
                self.lose(key, &cause);
                self.check_health()?;
            }
            Fault::Unanswered(cause) | Fault::Error(cause) => {
                let troubles = self.troubles.entry(task).or_default();
                troubles.failures += 1;
                if troubles.failures >= self.config.max_attempts {
                    let times = text::count(troubles.failures, "time");
                    fail!(
                        Other,
                        "{} failed {times}: {cause}",
                        self.function_name(task, position)
                    );
                }
            }
            Fault::Fatal(cause) => fail!(
                Other,
                "{} failed: {cause}",
                self.function_name(task, position)
            ),
        }
        self.lineage.retry(task)
    }

    fn count_setback(&mut self, task: TaskIndex, cause: &str) -> Result<()> {
        let troubles = self.troubles.entry(task).or_default();
        troubles.setbacks += 1;
        let setbacks = troubles.setbacks;
        if setbacks
            >= self
                .config
                .max_attempts
                .saturating_mul(SETBACKS_PER_ATTEMPT)
        {
            fail!(
                Other,
                "the work of {} was lost {setbacks} times, last: {cause}",
                self.function_name(task, 0)
            );
        }
        Ok(())
    }

    fn accept(
        &mut self,
        run: RunId,
        task: TaskIndex,
        workers: &[WorkerId],
        all: Vec<Finished>,
    ) -> Result<()> {
        let is_first = !self.lineage.task(task).has_finished;
        self.lineage.finish(task);
        let mut handed_to = Vec::new();
        for (position, (finished, &worker)) in all.into_iter().zip(workers).enumerate() {
            if workers.len() > 1 {
                self.orders.push((worker, Order::Accept(run)));
            }
            if is_first && finished.output_files > 0 {
                self.writers.push(Writer {
                    run,
                    position: position as u32,
                    output_files: finished.output_files,
                });
            }
            let vertex = self.lineage.task(task).vertices[position].clone();
            let taken = self.take_results(run, task, &vertex, worker, finished);
            let name = self.function_name(task, position);
            handed_to.extend(
                taken.map_err(|error| error.reworded(|cause| format!("{name} failed: {cause}")))?,
            );
        }
        self.lineage.need_if_absent(handed_to)
    }

    /// Returns the reference that the vertex has handed over to, if that is needed.
    fn take_results(
        &mut self,
        run: RunId,
        task: TaskIndex,
        vertex: &Vertex,
        worker: WorkerId,
        finished: Finished,
    ) -> Result<Option<ReferenceIndex>> {
        self.check_gangs(&finished.spawns)?;
        self.lineage
            .spawn(finished.spawns, Some((task, vertex.function)))?;
        for (name, size) in vertex.files().zip(finished.file_sizes) {
            self.hold(Key { name, run }, worker, size)?;
        }
        let name = vertex.result;
        let index = self.lineage.find(name)?;
        let is_absent = matches!(self.lineage.value(index), Value::Absent);
        match finished.result {
            Given::Held(size) => self.hold(Key { name, run }, worker, size)?,
            Given::Inline(bytes) if is_absent => self.lineage.fill(index, Value::Inline(bytes)),
            Given::HandedOver(to) if is_absent => return self.lineage.hand_over(index, to),
            Given::Inline(_) | Given::HandedOver(_) => {}
        }
        Ok(None)
    }

    /// A task that has run again for one result makes the others again too. The earlier ones stay.
    fn hold(&mut self, key: Key, worker: WorkerId, size: u64) -> Result<()> {
        let index = self.lineage.find(key.name)?;
        if let Value::Absent = self.lineage.value(index) {
            self.lineage.fill(index, Value::Held { key, worker, size });
            self.worker_mut(worker).held.insert(index);
        } else {
            self.orders.push((worker, Order::Release(vec![key])));
        }
        Ok(())
    }
}
