//! Virtual time, and hosts on a network that fails. Actors are futures that only ever wait for the clock.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use sengi_base::clock::Now;

/// Where there is only one, as in the simulation of jobs.
pub const MASTER: usize = 0;
pub const MASTERS: [usize; 3] = [MASTER, CLIENTS.end, CLIENTS.end + 1];
pub const WORKERS: std::ops::Range<usize> = 1..6;
pub const CLIENTS: std::ops::Range<usize> = 6..9;
pub const FAULTS_END_MS: u64 = 40_000;
/// How long everything has to come right after that.
const SETTLING_MS: u64 = 180_000;

#[derive(Clone, Copy, Default)]
struct Host {
    /// Rises with each crash, which ends the host's actors.
    life: u64,
    is_down: bool,
    paused_until: u64,
    cut_until: u64,
}

struct Actor {
    owner: Option<(usize, u64)>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

struct State {
    now: Cell<u64>,
    random: RefCell<fastrand::Rng>,
    hosts: RefCell<[Host; CLIENTS.end + 2]>,
    /// By the time at which each goes on, and then in turn.
    actors: RefCell<BTreeMap<(u64, u64), Actor>>,
    turns: Cell<u64>,
    wanted_sleep: Cell<u64>,
    history: RefCell<DefaultHasher>,
    is_verbose: bool,
}

#[derive(Clone)]
pub struct World(Rc<State>);

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let (now, hosts, actors, turns, wanted_sleep, history) = Default::default();
        Self(Rc::new(State {
            now,
            random: fastrand::Rng::with_seed(seed).into(),
            hosts,
            actors,
            turns,
            wanted_sleep,
            history,
            is_verbose,
        }))
    }

    pub fn now(&self) -> u64 {
        self.0.now.get()
    }

    pub fn clock_since(&self, start_ms: u64) -> Now {
        Now {
            wall_ms: 1000 + self.now(),
            uptime: Duration::from_millis(self.now() - start_ms),
        }
    }

    pub fn random(&self) -> RefMut<'_, fastrand::Rng> {
        self.0.random.borrow_mut()
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random().u64(..limit)
    }

    /// Never true once faults have ended.
    pub fn mishap(&self, one_in: u64) -> bool {
        self.now() < FAULTS_END_MS && self.below(one_in) == 0
    }

    pub fn note(&self, event: impl FnOnce() -> String) {
        if self.0.is_verbose {
            println!("{:>6} {}", self.now(), event());
        }
    }

    fn schedule(&self, time: u64, actor: Actor) {
        self.0
            .actors
            .borrow_mut()
            .insert((time, self.0.turns.replace(self.0.turns.get() + 1)), actor);
    }

    /// An actor on a host pauses and dies with it.
    pub fn spawn(&self, host: Option<usize>, future: impl Future<Output = ()> + 'static) {
        self.schedule(
            self.now(),
            Actor {
                owner: host.map(|host| (host, self.life(host))),
                future: Box::pin(future),
            },
        );
    }

    /// A worker opens a new stream to its master shortly after the last one has ended.
    pub fn keep_connecting(&self, host: usize, converse: impl AsyncFn() -> Option<()> + 'static) {
        let world = self.clone();
        self.spawn(Some(host), async move {
            loop {
                converse().await;
                world.sleep(200).await;
            }
        });
    }

    pub async fn sleep(&self, milliseconds: u64) {
        let mut has_slept = false;
        self.0.wanted_sleep.set(milliseconds);
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut has_slept, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// A short while, and now and then a long one.
    pub async fn delay(&self) {
        let limit = if self.mishap(40) { 2500 } else { 12 };
        self.sleep(1 + self.below(limit)).await;
    }

    pub fn life(&self, host: usize) -> u64 {
        self.0.hosts.borrow()[host].life
    }

    pub fn is_up(&self, host: usize) -> bool {
        !self.0.hosts.borrow()[host].is_down
    }

    pub fn can_reach(&self, from: usize, to: usize) -> bool {
        let hosts = self.0.hosts.borrow();
        [from, to]
            .iter()
            .all(|&host| !hosts[host].is_down && hosts[host].cut_until <= self.now())
    }

    /// Takes a message's time, and returns whether it has arrived.
    pub async fn travel(&self, from: usize, to: usize) -> bool {
        self.delay().await;
        let paused_for = self.0.hosts.borrow()[to]
            .paused_until
            .saturating_sub(self.now());
        self.sleep(paused_for).await;
        self.can_reach(from, to) && !self.mishap(150)
    }

    /// `boot` runs when the host is up again.
    pub fn crash(&self, host: usize, downtime: u64, boot: impl FnOnce() + 'static) {
        self.note(|| format!("host {host} is down for {downtime}"));
        let state = &mut self.0.hosts.borrow_mut()[host];
        *state = Host {
            life: state.life + 1,
            is_down: true,
            paused_until: 0,
            ..*state
        };
        let world = self.clone();
        let future = Box::pin(async move {
            world.0.hosts.borrow_mut()[host].is_down = false;
            boot();
        });
        self.schedule(
            self.now() + downtime,
            Actor {
                owner: Some((host, state.life)),
                future,
            },
        );
    }

    /// Boots every host, and then pauses, cuts off and crashes them until faults end.
    pub fn disturb(&self, masters: &[usize], boot: impl Fn(usize) + Clone + 'static) {
        let world = self.clone();
        let servers: Vec<usize> = masters.iter().copied().chain(WORKERS).collect();
        let hosts: Vec<usize> = servers.iter().copied().chain(CLIENTS).collect();
        hosts.iter().copied().for_each(&boot);
        self.spawn(None, async move {
            let calm = 300 + world.below(4000);
            while world.now() < FAULTS_END_MS {
                let longest = [300, 3000, 12_000][world.below(3) as usize];
                let host = hosts[world.below(hosts.len() as u64 + 2) as usize % hosts.len()];
                let span = 1 + world.below(longest);
                let crash = |host| {
                    let boot = boot.clone();
                    world.crash(host, 1 + world.below(longest), move || boot(host));
                };
                world.note(|| format!("a fault of {span} on host {host}"));
                match world.below(10) {
                    0..2 => world.0.hosts.borrow_mut()[host].paused_until = world.now() + span,
                    2..5 => world.0.hosts.borrow_mut()[host].cut_until = world.now() + span,
                    5..9 => crash(host),
                    _ => servers.iter().copied().for_each(crash),
                }
                world.sleep(world.below(calm)).await;
            }
        });
    }

    fn run_until(&self, end: u64) {
        loop {
            let next = self
                .0
                .actors
                .borrow_mut()
                .first_entry()
                .filter(|it| it.key().0 <= end)
                .map(|it| it.remove_entry());
            let Some(((time, _), mut actor)) = next else {
                return;
            };
            self.0.now.set(time);
            (time, actor.owner).hash(&mut *self.0.history.borrow_mut());
            match actor
                .owner
                .map(|(host, life)| (self.0.hosts.borrow()[host], life))
            {
                Some((host, life)) if host.life != life => {}
                Some((host, _)) if host.paused_until > time => {
                    self.schedule(host.paused_until, actor)
                }
                _ if actor
                    .future
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_ready() => {}
                _ => self.schedule(time + self.0.wanted_sleep.get(), actor),
            }
        }
    }

    /// The checker of convergence: `unsettled` must come to name nothing.
    pub fn run(&self, unsettled: impl Fn() -> Option<String>) {
        for end in (FAULTS_END_MS + 15_000..FAULTS_END_MS + SETTLING_MS).step_by(1000) {
            self.run_until(end);
            if unsettled().is_none() {
                return;
            }
        }
        panic!("it does not converge: {}", unsettled().unwrap_or_default());
    }

    /// Frees the actors, and returns a hash of all that has happened.
    pub fn end(&self) -> u64 {
        drop(self.0.actors.take());
        self.0.history.borrow().finish()
    }
}
