//! A graph on a cluster: asking the JobTracker for workers, connecting to them, and ending the job.
//!
//! The coordinator dials, so the driver needs no port. Tasks go on while the JobTracker is away, on the
//! workers that there are.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_base::settings::{CLIENT_WAIT, Configure, SOCKET_TIMEOUT};
use sengi_base::{Error, error};
use sengi_dfs::{FileSystem, Internals, JobTracker};
use sengi_graph::{Address, Demand};
use sengi_net::security::Token;
use sengi_proto::jobs::{
    EndGraphRequest, GraphWorker, GraphWorkers, JobState, KillAttemptRequest, SteerGraphRequest,
    Verdict, verdict,
};
use sengi_proto::{AttemptId, JobId};

use super::coordinator::{Coordinator, TICK};
use super::driver_side::{Graph, Work};
use super::functions::Functions;
use super::host::Host;
use super::link::{self, Call, Dialer, Link};
use super::stage::writer_attempt;
use crate::{Driver, Result};

/// A worker is listed from its launch, and listens some milliseconds later.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// How long dismissed workers have to end by themselves, before the job's end kills them.
const DISMISSAL_WAIT: Duration = Duration::from_secs(1);

/// A graph's job while it runs. Dropping it dismisses the workers.
pub struct Session {
    pub coordinator: Arc<Coordinator>,
    pub host: Arc<Host>,
    /// Absent once it has been joined.
    thread: Option<JoinHandle<Steering>>,
}

impl Session {
    /// The job has been submitted.
    pub fn start(fs: &FileSystem, functions: &Functions, job: JobId) -> Result<Self> {
        let settings = fs.cluster()?.settings();
        let coordinator = Arc::new(Coordinator::new(settings, functions));
        let mut steering = Steering {
            job,
            jobtracker: Arc::new(JobTracker::of(fs)?),
            coordinator: coordinator.clone(),
            dialer: Dialer::default(),
            dial_limit: settings.get(&CLIENT_WAIT),
            connections: BTreeMap::new(),
        };
        let first = steering.wait_for_slots()?;
        let token = first.token.as_deref().map(Token::parse).transpose()?;
        steering.dialer.credentials = steering
            .jobtracker
            .connection()
            .credentials()
            .clone()
            .with_token(token);
        steering.dialer.timeout = settings.get(&SOCKET_TIMEOUT);
        let host = Host::new(
            settings,
            &std::env::temp_dir(),
            Some(steering.dialer.clone()),
            String::new(),
        );
        let thread = thread::Builder::new().spawn(move || {
            steering.steer_until_closed();
            steering
        })?;
        Ok(Self {
            coordinator,
            host: Arc::new(host),
            thread: Some(thread),
        })
    }

    /// When this returns the job's end is decided, and its commit is yet to come.
    pub fn end(mut self, failure: Option<String>) -> sengi_base::Result<()> {
        self.coordinator.close();
        let thread = self.thread.take().expect("only this joins it");
        let steering = thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        steering.end(failure)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.coordinator.close();
    }
}

pub fn run_on_cluster(
    driver: &mut Driver,
    functions: &Functions,
    job: JobId,
    output: &str,
    work: Work,
) -> Result<()> {
    let session = Session::start(driver.fs(), functions, job)?;
    let graph = Graph {
        driver,
        coordinator: &session.coordinator,
        functions,
        host: &session.host,
        output,
        slots: session.coordinator.step(|core| core.slots()),
    };
    let outcome = graph.run(work);
    let ended = session.end(outcome.as_ref().err().map(ToString::to_string));
    outcome?;
    Ok(ended?)
}

#[derive(Default)]
struct Connection {
    link: Option<Link>,
    is_given_up: bool,
}

impl Connection {
    fn give_up(&mut self) {
        self.is_given_up = true;
        if let Some(link) = self.link.take() {
            link.close();
        }
    }
}

struct Steering {
    job: JobId,
    jobtracker: Arc<JobTracker>,
    coordinator: Arc<Coordinator>,
    dialer: Dialer,
    dial_limit: Duration,
    /// One for each attempt that the JobTracker last listed.
    connections: BTreeMap<AttemptId, Arc<Mutex<Connection>>>,
}

impl Steering {
    fn ask(&self, demand: Demand) -> sengi_base::Result<GraphWorkers> {
        let reply = self.jobtracker.call(SteerGraphRequest {
            job: self.job,
            workers: demand.workers,
            places: demand.places,
            summary: demand.summary,
        })?;
        if let Some(cause) = &reply.failure {
            return Err(error!(Other, "{} has been stopped: {cause}", self.job));
        }
        self.coordinator.step(|core| {
            core.note_slots(reply.slots);
            core.note_preemptions(reply.preemptions());
        });
        Ok(reply)
    }

    /// Gangs are judged by the cluster's size, so that must be known first.
    fn wait_for_slots(&self) -> sengi_base::Result<GraphWorkers> {
        loop {
            let reply = self.ask(self.coordinator.step(|core| core.demand()))?;
            if reply.slots > 0 {
                return Ok(reply);
            }
            thread::sleep(TICK);
        }
    }

    /// Returns how many workers it has asked for.
    fn steer(&mut self) -> sengi_base::Result<u32> {
        let demand = self.coordinator.step(|core| core.demand());
        let asked = demand.workers;
        let workers = self.ask(demand)?.workers;
        self.connections.retain(|attempt, connection| {
            let is_listed = workers.iter().any(|worker| worker.attempt == *attempt);
            if !is_listed {
                // Its node may be silent, and then the connection would never close by itself.
                connection.lock().give_up();
            }
            is_listed
        });
        for worker in workers {
            if !self.connections.contains_key(&worker.attempt) {
                self.connect(worker);
            }
        }
        Ok(asked)
    }

    fn steer_until_closed(&mut self) {
        let mut asked = 0;
        while self.coordinator.wait_for_demand(asked, TICK) {
            match self.steer() {
                Ok(workers) => asked = workers,
                Err(error) => return self.coordinator.step(|core| core.fail(error)),
            }
        }
        let closed = Instant::now();
        while self.steer().is_ok()
            && !self.connections.is_empty()
            && closed.elapsed() < DISMISSAL_WAIT
        {
            thread::sleep(FIRST_PAUSE.max(closed.elapsed() / 4));
        }
    }

    fn connect(&mut self, worker: GraphWorker) {
        let connection = Arc::new(Mutex::new(Connection::default()));
        self.connections.insert(worker.attempt, connection.clone());
        let caller = Caller {
            attempt: worker.attempt,
            address: Arc::new(Address {
                attempt: worker.attempt.to_string(),
                tracker: worker.tracker.address,
                node: worker.tracker.node,
                rack: worker.tracker.rack,
            }),
            connection,
            coordinator: self.coordinator.clone(),
            jobtracker: self.jobtracker.clone(),
            dialer: self.dialer.clone(),
            dial_limit: self.dial_limit,
        };
        thread::spawn(move || caller.command());
    }

    fn end(&self, failure: Option<String>) -> sengi_base::Result<()> {
        let mut verdict = Verdict::default();
        if failure.is_some() {
            verdict.set_state(JobState::Failed);
            verdict.failure = failure;
        } else {
            verdict.set_state(JobState::Succeeded);
            for writer in self.coordinator.step(|core| core.writers().to_vec()) {
                let attempt = writer_attempt(self.job, writer.run, writer.position);
                verdict.writers.push(verdict::Writer {
                    kind: attempt.kind,
                    index: attempt.index,
                    number: attempt.number,
                    output_files: writer.output_files,
                });
            }
        }
        let mut summary = self.coordinator.step(|core| core.demand()).summary;
        summary.waiting_gang = 0;
        self.jobtracker.call(EndGraphRequest {
            job: self.job,
            verdict,
            summary,
        })?;
        Ok(())
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        for connection in self.connections.values() {
            connection.lock().give_up();
        }
    }
}

/// The coordinator's end of one worker's connection.
struct Caller {
    attempt: AttemptId,
    address: Arc<Address>,
    connection: Arc<Mutex<Connection>>,
    coordinator: Arc<Coordinator>,
    jobtracker: Arc<JobTracker>,
    dialer: Dialer,
    dial_limit: Duration,
}

impl Caller {
    fn command(&self) {
        let link = match self.dial() {
            Ok(Some(link)) => link,
            Ok(None) => return,
            Err(error) => {
                tracing::warn!("a worker cannot be reached: {error}");
                // As a failure it counts against its node, so that the next worker starts elsewhere.
                let request = KillAttemptRequest {
                    attempt: self.attempt,
                    counts_as_failure: true,
                };
                let _ = self.jobtracker.call(request);
                return;
            }
        };
        let _ = self.exchange(link);
        self.connection.lock().give_up();
    }

    /// Gives `None` if the attempt has ended meanwhile.
    fn dial(&self) -> sengi_base::Result<Option<Link>> {
        let started = Instant::now();
        while !self.connection.lock().is_given_up {
            match self.dialer.call(&self.address, &Call::Command) {
                Ok(mut link) => {
                    link.remove_timeout()?;
                    let clone = link.try_clone()?;
                    let mut connection = self.connection.lock();
                    if !connection.is_given_up {
                        connection.link = Some(clone);
                        return Ok(Some(link));
                    }
                }
                Err(error) if started.elapsed() > self.dial_limit => return Err(error),
                Err(_) => thread::sleep((started.elapsed() / 4).clamp(FIRST_PAUSE, TICK)),
            }
        }
        Ok(None)
    }

    fn exchange(&self, link: Link) -> Result<(), Error> {
        let mut writer = link.try_clone()?;
        let mut reader = BufReader::new(link);
        let (id, orders) = self.coordinator.add_worker(self.address.clone());
        thread::spawn(move || {
            for order in orders {
                if link::send(&mut writer, &order).is_err() {
                    return writer.close();
                }
            }
        });
        while let Ok(report) = link::receive(&mut reader) {
            self.coordinator.step(|core| core.report(id, report));
        }
        self.coordinator
            .lose_worker(id, "its connection has closed");
        Ok(())
    }
}
