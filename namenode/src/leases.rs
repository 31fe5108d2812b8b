//! Leases: how the NameNode knows that the writer of an open file is still there.
//!
//! A file has one writer at a time. Who that is belongs to the replicated state. When each writer
//! was last heard from is kept here, and a restart begins it anew. One lease covers all of a
//! writer's files, and each of its calls renews it. A lease expires in three ways:
//!
//! | The writer                                    | Then                                        |
//! |-----------------------------------------------|---------------------------------------------|
//! | is silent for the soft limit                  | a client that wants a file may take it      |
//! | is silent for the hard limit                  | the NameNode recovers its files unasked     |
//! | has its hold cut, and is not back in a moment | both, at once                               |
//!
//! A hold is a call that sengi's own client keeps open while it has files open. The kernel cuts it
//! when the process dies. Hadoop's clients have none, and get only the two limits.
//!
//! Expiry changes nothing by itself: a writer that comes back before anybody has acted goes on.
//! Taking the file away and closing it is [block recovery](crate::recovery).

use std::time::Duration;

use compact_str::CompactString;
use sengi_proto::{HOLDER_PREFIX, InodeId};

use crate::config::Config;
use crate::state::{Map, State};

/// How long a writer whose connection was cut has to come back.
const RECONNECT_LIMIT: Duration = Duration::from_secs(3);
/// How much longer it has after an election, in which to find the new leader.
const FAILOVER_GRACE: Duration = Duration::from_secs(7);

struct Lease {
    renewed: Duration,
    /// When the holder's connection was cut, unless it has been heard from since.
    cut: Option<Duration>,
}

impl Lease {
    fn has_expired(&self, now: Duration, limit: Duration) -> bool {
        now >= self.renewed + limit || self.cut.is_some_and(|cut| now >= cut + RECONNECT_LIMIT)
    }
}

/// How a writer stands when another client wants its file.
pub enum Standing {
    Active,
    /// Its hold was cut, and it has a moment left to come back.
    Cut,
    Expired,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HoldEnd {
    Finished,
    Cut,
}

pub struct Leases {
    soft_limit: Duration,
    hard_limit: Duration,
    /// For the writers of files that were open before this leader.
    grace: Duration,
    by_holder: Map<CompactString, Lease>,
    /// How many holds each writer has open.
    holds: Map<CompactString, u32>,
}

impl Leases {
    pub fn new(config: &Config) -> Self {
        Self {
            soft_limit: config.lease_soft_limit,
            hard_limit: config.lease_hard_limit,
            grace: Duration::ZERO,
            by_holder: Map::default(),
            holds: Map::default(),
        }
    }

    pub fn allow_for_failover(&mut self) {
        self.grace = FAILOVER_GRACE;
    }

    pub fn grant(&mut self, holder: &str, now: Duration) {
        let lease = Lease {
            renewed: now,
            cut: None,
        };
        self.by_holder.insert(holder.into(), lease);
    }

    /// A name that has no file open costs nothing.
    pub fn renew(&mut self, holder: &str, now: Duration) {
        if self.by_holder.contains_key(holder) {
            self.grant(holder, now);
        }
    }

    /// Returns how long the hold should last.
    pub fn begin_hold(&mut self, holder: &str, now: Duration) -> Duration {
        *self.holds.entry(holder.into()).or_default() += 1;
        self.renew(holder, now);
        self.soft_limit.min(self.hard_limit) / 4
    }

    pub fn end_hold(&mut self, holder: &str, end: HoldEnd, now: Duration) {
        if let Some(count) = self.holds.get_mut(holder)
            && *count > 1
        {
            *count -= 1;
            return;
        }
        self.holds.remove(holder);
        if end == HoldEnd::Cut
            && let Some(lease) = self.by_holder.get_mut(holder)
        {
            lease.cut = Some(now);
        }
    }

    pub fn standing(&self, holder: &str, now: Duration) -> Standing {
        match self.by_holder.get(holder) {
            Some(lease) if lease.has_expired(now, self.soft_limit) => Standing::Expired,
            Some(lease) if lease.cut.is_some() => Standing::Cut,
            // A writer from before a restart has no lease until the first tick.
            Some(_) | None => Standing::Active,
        }
    }

    /// Keeps a lease for each writer that has a file open, and for nobody else.
    pub fn follow_open_files(&mut self, state: &State, now: Duration) {
        let mut known = std::mem::take(&mut self.by_holder);
        for open in state.open_files().values() {
            let Some(holder) = &open.holder else {
                continue;
            };
            if self.by_holder.contains_key(holder) {
                continue;
            }
            let lease = known.remove(holder).unwrap_or_else(|| {
                // It comes from before a restart or failover, which cut its holder's call.
                let is_absent =
                    holder.starts_with(HOLDER_PREFIX) && !self.holds.contains_key(holder);
                let cut = if is_absent {
                    Some(now + self.grace)
                } else {
                    None
                };
                Lease { renewed: now, cut }
            });
            self.by_holder.insert(holder.clone(), lease);
        }
    }

    /// The open files whose writer is past the hard limit, or that have no writer.
    pub fn abandoned_files(&self, state: &State, now: Duration) -> Vec<InodeId> {
        let mut files = Vec::new();
        for (&file, open) in state.open_files() {
            let is_abandoned = match &open.holder {
                Some(holder) => self
                    .by_holder
                    .get(holder)
                    .is_some_and(|lease| lease.has_expired(now, self.hard_limit)),
                None => true,
            };
            if is_abandoned {
                files.push(file);
            }
        }
        files
    }

    pub fn check_invariants(&self) {
        for (holder, &count) in &self.holds {
            assert!(count > 0, "{holder} is on record with no hold");
        }
        for (holder, lease) in &self.by_holder {
            let is_in_order = lease.cut.is_none_or(|cut| cut >= lease.renewed);
            assert!(
                is_in_order,
                "{holder} counts as cut though it has renewed since"
            );
        }
    }
}
