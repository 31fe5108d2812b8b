//! The NameNode's decisions. The core owns no socket, disk or clock: it is handed requests and the time, and
//! leaves edits and orders for its caller, who must make the edits durable before anything else goes out.
//!
//! Every caller waits while the core takes a step, so no step may grow with the namespace. A request that covers a
//! subtree or all blocks is served in slices: its method takes a value that says how far it has come, and returns
//! `None` until it has an answer. What an event leaves to do goes into the [backlog](backlog).

mod access;
mod admin;
mod backlog;
mod balance;
mod changes;
mod live_jobs;
mod lookups;
mod nodes;
mod opening;
mod paths;
mod placement;
mod queries;
mod recovery;
mod removal;
mod repair;
mod replicas;
mod reports;
mod survey;
#[cfg(test)]
mod tests;
mod tokens;
mod writers;

use std::collections::BTreeMap;
use std::time::Duration;

pub use access::User;
use compact_str::CompactString;
use nodes::Nodes;
pub use queries::Summarizing;
pub use removal::SubtreeCheck;
use replicas::Replicas;
pub use reports::Session;
use sengi_base::clock::Now;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, fail, text};
use sengi_proto::datanode::Order;
use sengi_proto::fs::Done;
use sengi_proto::{BlockId, InodeId, NodeId};
pub use survey::Survey;

use crate::namespace::{Edit, GENERATIONS, Map, Namespace, ROOT};

/// How long after the last block report a starting NameNode still waits for more DataNodes.
const STARTUP_GRACE: Duration = Duration::from_secs(5);

/// How many inodes or blocks one step deals with. It takes a few milliseconds.
pub const SLICE: usize = 1000;

struct Rules {
    superuser: String,
    supergroup: String,
    check_permissions: bool,
    node_timeout: Duration,
    lease_soft_limit: Duration,
    lease_hard_limit: Duration,
    repair_streams: u32,
    retry_cache_expiry: Duration,
    home_mode: Option<u16>,
}

/// The time in which DataNodes report in after a start. Nothing is repaired until it ends.
struct Startup {
    /// Blocks that no DataNode has reported yet.
    uncovered: foldhash::HashSet<BlockId>,
    last_report: Duration,
}

impl Startup {
    /// After a power cut the masters are usually up first. So for a block that nobody has reported, its DataNodes
    /// get as long as they would get before counting as dead.
    fn is_over(&self, now: Duration, node_timeout: Duration) -> bool {
        let reports_have_ceased = now >= self.last_report + STARTUP_GRACE.min(node_timeout);
        reports_have_ceased && (self.uncovered.is_empty() || now >= node_timeout)
    }
}

pub struct Core {
    namespace: Namespace,
    settings: Settings,
    rules: Rules,
    now: Now,
    random: fastrand::Rng,
    edits: Vec<Edit>,
    /// The last edit from before this run.
    loaded_edit: u64,
    has_fresh_serials: bool,
    /// When the retry cache's newest generation began.
    retry_cache_aged: Duration,

    startup: Option<Startup>,
    manual_safe_mode: bool,
    /// Why this NameNode is known to have lost edits.
    behind: Option<String>,

    nodes: Nodes,
    replicas: Replicas,
    repair: repair::Repair,
    backlog: backlog::Backlog,
    recent_changes: removal::RecentChanges,
    leases: Map<CompactString, recovery::Lease>,
    /// How many calls each writer has open to show its presence.
    holds: Map<CompactString, u32>,
    recoveries: BTreeMap<InodeId, recovery::Recovery>,
    jobtracker: live_jobs::Presence,
}

impl Core {
    pub fn new(namespace: Namespace, settings: Settings, superuser: String, seed: u64) -> Self {
        let rules = Rules {
            superuser,
            supergroup: settings.get(&settings::SUPERGROUP),
            check_permissions: settings.get(&settings::PERMISSIONS),
            node_timeout: settings.get(&settings::NODE_TIMEOUT),
            lease_soft_limit: settings.get(&settings::LEASE_SOFT_LIMIT),
            lease_hard_limit: settings.get(&settings::LEASE_HARD_LIMIT),
            repair_streams: settings.get(&settings::REPAIR_STREAMS),
            retry_cache_expiry: settings.get(&settings::RETRY_CACHE_EXPIRY),
            home_mode: settings.get(&settings::HOME_MODE).map(|mode| mode as u16),
        };
        let uncovered = namespace
            .blocks()
            .iter()
            .filter(|(_, info)| info.length > 0)
            .map(|(&id, _)| id)
            .collect();
        let loaded_edit = namespace.header().edit;
        let mut core = Self {
            startup: (loaded_edit > 0).then_some(Startup {
                uncovered,
                last_report: Duration::ZERO,
            }),
            loaded_edit,
            namespace,
            settings,
            rules,
            now: Now::default(),
            random: fastrand::Rng::with_seed(seed),
            edits: Vec::new(),
            has_fresh_serials: false,
            retry_cache_aged: Duration::ZERO,
            manual_safe_mode: false,
            behind: None,
            nodes: Nodes::default(),
            replicas: Replicas::default(),
            repair: repair::Repair::default(),
            backlog: backlog::Backlog::default(),
            recent_changes: removal::RecentChanges::default(),
            leases: Map::default(),
            holds: Map::default(),
            recoveries: BTreeMap::new(),
            jobtracker: live_jobs::Presence::default(),
        };
        if loaded_edit == 0 && core.settings.get(&settings::KEYS).is_some() {
            core.commit(Edit::MakeHomesPrivate);
        }
        core
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Does what is due by now. Call it a few times a second.
    pub fn tick(&mut self) {
        self.expire_nodes();
        if self
            .startup
            .take_if(|startup| startup.is_over(self.now.uptime, self.rules.node_timeout))
            .is_some()
        {
            self.review_all();
        }
        if self.safe_mode().is_none() {
            self.age_retry_cache();
            self.tend_leases();
            self.retry_repairs();
        }
        self.work_off_backlog();
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cluster_id(&self) -> &str {
        &self.namespace.header().cluster_id
    }

    pub fn last_edit(&self) -> u64 {
        self.namespace.header().edit
    }

    /// The edits made since the last call. The last of them has the number [`Self::last_edit`].
    pub fn drain_edits(&mut self) -> impl ExactSizeIterator<Item = Edit> {
        self.edits.drain(..)
    }

    /// The nodes that have been given orders since the last call.
    pub fn take_ordered_nodes(&mut self) -> Vec<NodeId> {
        self.nodes.take_ordered()
    }

    pub fn take_orders(&mut self, session: Session, limit: usize) -> Result<Vec<Order>> {
        let orders = &mut self.nodes.in_session(session)?.orders;
        Ok(orders.drain(..limit.min(orders.len())).collect())
    }

    /// Why the namespace is read-only, if it is.
    pub fn safe_mode(&self) -> Option<String> {
        let uncovered = self
            .startup
            .as_ref()
            .map_or(0, |startup| startup.uncovered.len());
        if self.behind.is_some() {
            self.behind.clone()
        } else if self.manual_safe_mode {
            Some("an operator turned it on; `sengi admin safemode leave` ends it".to_owned())
        } else {
            (uncovered > 0).then(|| {
                format!(
                    "DataNodes have yet to report {}",
                    text::count(uncovered, "block")
                )
            })
        }
    }

    /// Whether safe mode, if it is on, ends by itself.
    pub(crate) fn safe_mode_is_passing(&self) -> bool {
        self.behind.is_none() && !self.manual_safe_mode
    }

    fn check_writable(&self) -> Result<()> {
        match self.safe_mode() {
            Some(reason) => fail!(SafeMode, "the NameNode is in safe mode: {reason}"),
            None => Ok(()),
        }
    }

    /// Makes an edit that the caller has checked.
    fn commit(&mut self, edit: Edit) {
        match self.namespace.apply(&edit) {
            Ok(freed) => freed
                .into_iter()
                .for_each(|block| self.delete_replicas(block)),
            Err(error) => unreachable!("{edit:?} passed its checks and does not apply: {error}"),
        }
        self.recent_changes.note(&edit);
        self.edits.push(edit);
    }

    /// Runs a change unless this very call has made it before. Either way, returns the inode that it was about.
    fn once(
        &mut self,
        user: &User,
        change: impl FnOnce(&mut Self) -> Result<InodeId>,
    ) -> Result<InodeId> {
        if let Some(inode) = self.earlier_outcome(user) {
            return Ok(inode);
        }
        self.check_writable()?;
        if self.namespace.retry_cache().is_full_for(&user.name) {
            fail!(
                Unavailable,
                "{} has filled their share of the retry cache; lower {}",
                user.name,
                settings::RETRY_CACHE_EXPIRY.name
            );
        }
        let before = self.last_edit();
        let inode = change(self)?;
        if self.last_edit() > before {
            self.remember_call(user, inode);
        }
        Ok(inode)
    }

    /// As [`Self::once`], for a change that is about no inode.
    fn at_most_once(
        &mut self,
        user: &User,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Done> {
        self.once(user, |core| change(core).map(|()| ROOT))?;
        Ok(Done {})
    }

    fn earlier_outcome(&self, user: &User) -> Option<InodeId> {
        self.namespace.retry_cache().outcome(&user.name, user.call?)
    }

    fn remember_call(&mut self, user: &User, inode: InodeId) {
        if let Some(call) = user.call {
            self.commit(Edit::RememberCall {
                user: user.name.as_str().into(),
                call,
                inode,
            });
        }
    }

    fn age_retry_cache(&mut self) {
        if self.now.uptime >= self.retry_cache_aged + self.rules.retry_cache_expiry / GENERATIONS {
            self.retry_cache_aged = self.now.uptime;
            if !self.namespace.retry_cache().is_empty() {
                self.commit(Edit::AgeRetryCache);
            }
        }
    }

    /// The serial number that the next block or stamp takes.
    fn next_serial(&mut self) -> u64 {
        if !std::mem::replace(&mut self.has_fresh_serials, true) {
            self.commit(Edit::FreshSerials {
                first: serial_at(self.now.wall_ms).max(self.namespace.next_serial()),
            });
        }
        self.namespace.next_serial()
    }
}

/// Runs all the slices of a request, one straight after another.
pub fn to_the_end<Progress: Default, T>(mut slice: impl FnMut(&mut Progress) -> Option<T>) -> T {
    let mut progress = Progress::default();
    loop {
        if let Some(answer) = slice(&mut progress) {
            return answer;
        }
    }
}

/// A number that no counter has reached by this time, at up to a million steps a second.
pub fn serial_at(wall_ms: u64) -> u64 {
    wall_ms * 1000
}
