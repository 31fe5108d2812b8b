//! One NameNode in whichever role it has, and the changes between roles. There is no I/O or clock here.
//!
//! ```text
//!          load                  promote
//!  Empty --------> Standby ------------------> Leader
//!    ^               ^                           |
//!    |               +-- all edits committed ----+  depose
//!    +------------------ some are not -----------+
//! ```
//!
//! A standby applies each entry when it is committed. A leader applies an edit when it makes it, since
//! a request reads its own edits, and so it skips the entries of its own term. If it is deposed with
//! edits that the log may never have, its state is worthless, and is loaded from the disk again.
//!
//! Each change of role starts a new **generation**. Streams and requests from an earlier one fail, and
//! the role's timeouts count from its start.

use std::sync::Arc;
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::{Error, Result, error};
use sengi_proto::NodeId;
use sengi_proto::datanode::{Heartbeat, Orders, Registration};
use sengi_proto::log::{Batch, Entry, Position};

use crate::blocks::Session;
use crate::config::Config;
use crate::leader::Leader;
use crate::log::entry::{Committed, advance, for_each_edit};
use crate::permissions::User;
use crate::rounds::{Round, Rounds};
use crate::standby::Standby;
use crate::state::State;

struct Leading {
    leader: Leader,
    term: u64,
    rounds: Rounds,
    /// It takes no more steps, so that its last rounds can finish.
    is_handing_over: bool,
}

enum Role {
    Empty,
    Standby(Box<Standby>),
    Leader(Box<Leading>),
}

/// A DataNode's stream to one generation of a NameNode.
#[derive(Clone, Copy)]
pub struct Stream {
    generation: u64,
    session: Session,
}

impl Stream {
    pub fn node(&self) -> NodeId {
        self.session.node
    }
}

/// Whether an entry could be applied.
#[must_use]
#[derive(PartialEq)]
pub enum Applied {
    Yes,
    /// The state as of [`Core::position`] has to be loaded first.
    NeedsState,
}

pub struct Core {
    config: Arc<Config>,
    random: fastrand::Rng,
    now: Now,
    role: Role,
    role_began: Duration,
    generation: u64,
    /// After the last entry that has been committed and applied.
    position: Position,
    /// A state that is no longer needed. Freeing it takes too long for a step.
    garbage: Option<Box<dyn Send>>,
}

pub fn not_active() -> Error {
    error!(Unavailable, "this NameNode is not the active one")
}

/// Roles.
impl Core {
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            config: Arc::new(config),
            random: fastrand::Rng::with_seed(seed),
            now: Now::default(),
            role: Role::Empty,
            role_began: Duration::ZERO,
            generation: 0,
            position: Position::default(),
            garbage: None,
        }
    }

    /// Returns the role that it had.
    fn change_role(&mut self, role: Role) -> Role {
        let earlier = std::mem::replace(&mut self.role, role);
        self.generation += 1;
        self.role_began = self.now.uptime;
        self.set_time(self.now);
        earlier
    }

    /// Becomes a standby with this state, whatever it had before.
    pub fn load(&mut self, Committed { state, position }: Committed) {
        let standby = Standby::new(state.into(), self.config.clone());
        let earlier = self.change_role(Role::Standby(Box::new(standby)));
        self.garbage = Some(Box::new(earlier));
        self.position = position;
    }

    /// For a standby that has been elected, and has applied an entry of its own term. Returns whether
    /// it leads now.
    pub fn promote(&mut self, term: u64) -> bool {
        if !matches!(self.role, Role::Standby(_)) || self.position.last_entry.term != term {
            return false;
        }
        let Role::Standby(standby) = std::mem::replace(&mut self.role, Role::Empty) else {
            unreachable!("it is a standby");
        };
        let seed = self.random.u64(..);
        let mut leader = Leader::take_over(standby.into_knowledge(), self.config.clone(), seed);
        if !self.is_alone() {
            leader.allow_for_failover();
        }
        self.change_role(Role::Leader(Box::new(Leading {
            leader,
            term,
            rounds: Rounds::default(),
            is_handing_over: false,
        })));
        true
    }

    pub fn begin_handover(&mut self) {
        if let Role::Leader(leading) = &mut self.role {
            leading.is_handing_over = true;
        }
    }

    /// Does nothing unless it leads.
    pub fn depose(&mut self) {
        if !matches!(self.role, Role::Leader(_)) {
            return;
        }
        let Role::Leader(leading) = self.change_role(Role::Empty) else {
            unreachable!("it leads");
        };
        if leading.leader.last_edit() == self.position.last_edit {
            let standby = Standby::new(leading.leader.into_knowledge(), self.config.clone());
            self.change_role(Role::Standby(Box::new(standby)));
        } else {
            self.garbage = Some(leading);
        }
    }

    /// Takes the next committed entry. An error means that the log is damaged.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied> {
        if matches!(&self.role, Role::Leader(leading) if leading.term != entry.id.term) {
            self.depose();
        }
        match &mut self.role {
            Role::Empty => return Ok(Applied::NeedsState),
            Role::Standby(standby) => {
                let edits = advance(&mut self.position, entry)?;
                for_each_edit(edits, |edit| standby.apply(edit))?;
            }
            Role::Leader(leading) => {
                advance(&mut self.position, entry)?;
                assert!(
                    self.position.last_edit <= leading.leader.last_edit(),
                    "only the leader adds edits in its term"
                );
            }
        }
        Ok(Applied::Yes)
    }

    pub fn take_garbage(&mut self) -> Option<Box<dyn Send>> {
        self.garbage.take()
    }
}

/// What can be read.
impl Core {
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    /// No other master exists that could be elected. One that joins gets no vote until it is listed here.
    pub fn is_alone(&self) -> bool {
        self.position.membership.members.len() == 1
    }

    pub fn masters(&self) -> Vec<String> {
        let members = &self.position.membership.members;
        members
            .iter()
            .map(|member| member.address.clone())
            .collect()
    }

    pub fn is_active(&self) -> bool {
        matches!(&self.role, Role::Leader(leading) if !leading.is_handing_over)
    }

    /// It may be behind the log, or ahead of it.
    pub fn state(&self) -> Result<&State> {
        match &self.role {
            Role::Empty => Err(error!(
                Unavailable,
                "this NameNode has no copy of the namespace yet"
            )),
            Role::Standby(standby) => Ok(standby.state()),
            Role::Leader(leading) => Ok(leading.leader.state()),
        }
    }

    /// What comes of a step must wait for [`Self::round_to_await`] before anybody is told of it.
    pub fn leader(&mut self) -> Result<&mut Leader> {
        match &mut self.role {
            Role::Leader(leading) if !leading.is_handing_over => Ok(&mut leading.leader),
            _ => Err(not_active()),
        }
    }

    /// It looks at everything, so it is for tests.
    pub fn check_invariants(&self) {
        match &self.role {
            Role::Empty => {}
            Role::Standby(standby) => {
                assert_eq!(standby.state().header().edit, self.position.last_edit);
                standby.check_invariants();
            }
            Role::Leader(leading) => leading.leader.check_invariants(),
        }
    }
}

/// Rounds.
impl Core {
    /// With the edits of the latest step.
    pub(crate) fn rounds(&mut self) -> Option<&mut Rounds> {
        let Role::Leader(leading) = &mut self.role else {
            return None;
        };
        let last_edit = leading.leader.last_edit();
        leading.rounds.add(leading.leader.drain_edits(), last_edit);
        Some(&mut leading.rounds)
    }

    /// The round after which the steps so far may be answered. Only a leader has one.
    pub fn round_to_await(&mut self) -> Option<Round> {
        let is_alone = self.is_alone();
        let rounds = self.rounds()?;
        Some(if is_alone {
            rounds.last_with_edits()
        } else {
            rounds.request()
        })
    }

    /// To be called after each step.
    pub fn is_round_waiting(&mut self) -> bool {
        self.rounds().is_some_and(|rounds| rounds.is_any_waiting())
    }

    pub fn begin_round(&mut self) -> Option<(Round, Batch)> {
        self.rounds()?.begin()
    }
}

/// Time, and work that is done in slices.
impl Core {
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        let uptime = now.uptime - self.role_began;
        match &mut self.role {
            Role::Empty => {}
            Role::Standby(standby) => standby.set_time(uptime),
            Role::Leader(leading) => leading.leader.set_time(Now { uptime, ..now }),
        }
    }

    pub fn tick(&mut self) {
        if let Role::Standby(standby) = &mut self.role {
            standby.tick();
        } else if let Ok(leader) = self.leader() {
            leader.tick();
        }
    }

    pub fn has_backlog(&self) -> bool {
        match &self.role {
            Role::Empty => false,
            Role::Standby(standby) => standby.has_backlog(),
            Role::Leader(leading) => !leading.is_handing_over && leading.leader.has_backlog(),
        }
    }

    pub fn work_off_backlog(&mut self) {
        if let Role::Standby(standby) = &mut self.role {
            standby.work_off_backlog();
        } else if let Ok(leader) = self.leader() {
            leader.work_off_backlog();
        }
    }
}

/// DataNodes.
impl Core {
    pub fn register(&mut self, user: &User, registration: Registration) -> Result<Stream> {
        let is_alone = self.is_alone();
        let session = match &mut self.role {
            // The only master is about to lead, and would have to be sent the report again.
            Role::Standby(standby) if !is_alone => standby.register(user, registration)?,
            _ => self.leader()?.register(user, registration)?,
        };
        Ok(Stream {
            generation: self.generation,
            session,
        })
    }

    fn session_of(&self, stream: Stream) -> Result<Session> {
        if stream.generation != self.generation {
            return Err(error!(Unavailable, "the NameNode has changed its role"));
        }
        Ok(stream.session)
    }

    pub fn heartbeat(&mut self, stream: Stream, heartbeat: Heartbeat) -> Result<()> {
        let session = self.session_of(stream)?;
        match &mut self.role {
            Role::Standby(standby) => standby.heartbeat(session, heartbeat),
            _ => self.leader()?.heartbeat(session, heartbeat),
        }
    }

    pub fn disconnect(&mut self, stream: Stream) {
        match (self.session_of(stream), &mut self.role) {
            (Ok(session), Role::Standby(standby)) => standby.disconnect(session),
            (Ok(session), Role::Leader(leading)) => leading.leader.disconnect(session),
            _ => {}
        }
    }

    /// What to send down a stream, with up to `limit` orders. A leader's must wait for a round.
    pub fn answer(&mut self, stream: Stream, limit: usize) -> Result<Orders> {
        let session = self.session_of(stream)?;
        let header = self.state()?.header();
        let mut answer = Orders {
            cluster_id: header.cluster_id.clone(),
            durable_edit: header.edit,
            heartbeat_ms: self.config.heartbeat_interval.as_millis() as u64,
            ..Orders::default()
        };
        if let Role::Leader(leading) = &mut self.role {
            answer.orders = leading.leader.take_orders(session, limit)?;
            answer.term = Some(leading.term);
        }
        Ok(answer)
    }

    /// The nodes that have been given orders since the last call.
    pub fn take_ordered_nodes(&mut self) -> Vec<NodeId> {
        match &mut self.role {
            Role::Leader(leading) => leading.leader.take_ordered_nodes(),
            _ => Vec::new(),
        }
    }
}
