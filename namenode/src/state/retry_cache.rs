//! The retry cache: how each call for a change ended, so that no other copy of it takes effect.
//!
//! A client that gets no answer sends its call again, and the first copy may still arrive after the
//! second has been answered. So unlike HDFS's, this cache also holds calls that changed nothing, and
//! calls that were refused: a late copy of a delete that found no file would remove a newer one.
//!
//! Calls are forgotten by age alone, however many there are. They are kept in generations, and an
//! edit starts a new one and drops the oldest. The NameNode makes that edit by its running time, so
//! neither an outage nor a clock that jumps makes it forget a call whose client is still waiting.

use std::collections::VecDeque;

use compact_str::CompactString;
use foldhash::HashMap;
use sengi_base::{CallId, ErrorKind, kind_numbered};
use sengi_proto::InodeId;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// How many generations a call outlives.
pub const GENERATIONS: u32 = 10;
/// The user of the calls that format version 1 recorded without one.
pub const ANY_USER: &str = "";
/// About what a client's entry in a generation takes, in calls.
const CLIENT_WEIGHT: usize = 12;
/// A gibibyte's worth.
const USER_WEIGHT_LIMIT: usize = (1 << 30) / size_of::<Call>();
/// How many calls one record of a checkpoint holds.
const RECORD_CALLS: usize = 10_000;

/// The inode that a call was about, or the kind of error that refused it. It is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Outcome(u64);

impl Outcome {
    /// The ids from here on would lie in a snapshot of a number that none is given.
    const FIRST_REFUSAL: u64 = u64::MAX - u8::MAX as u64;

    pub fn done(inode: InodeId) -> Self {
        Self(inode.0)
    }

    pub fn refused(kind: ErrorKind) -> Self {
        Self(Self::FIRST_REFUSAL + kind as u64)
    }

    pub fn unpack(self) -> Result<InodeId, ErrorKind> {
        match self.0.checked_sub(Self::FIRST_REFUSAL) {
            None => Ok(InodeId(self.0)),
            Some(number) => Err(kind_numbered(number as u8).unwrap_or(ErrorKind::Other)),
        }
    }
}

/// A user cannot be given the outcome of another's call by showing its id.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Client {
    user: CompactString,
    id: [u8; 12],
}

/// Packed, since a busy NameNode holds millions.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Call {
    number: u32,
    outcome: Outcome,
}

#[derive(Default)]
struct Generation {
    /// Each client's calls are in the order of their numbers.
    calls: HashMap<Client, SmallVec<[Call; 1]>>,
    weights: HashMap<CompactString, usize>,
}

/// Some of one client's calls, in a checkpoint. It is a stored format.
#[derive(Serialize, Deserialize)]
pub struct CallsRecord {
    /// How many generations are newer.
    age: u8,
    client: Client,
    calls: Vec<(u32, Outcome)>,
}

#[derive(Default)]
pub struct RetryCache {
    /// The newest first.
    generations: VecDeque<Generation>,
}

impl CallsRecord {
    /// Without the refused ones.
    pub fn done_calls(self) -> Vec<(CallId, InodeId)> {
        let mut done = Vec::new();
        for (number, outcome) in self.calls {
            if let Ok(inode) = outcome.unpack() {
                done.push((CallId::join(self.client.id, number), inode));
            }
        }
        done
    }
}

impl RetryCache {
    pub fn is_empty(&self) -> bool {
        self.generations
            .iter()
            .all(|generation| generation.calls.is_empty())
    }

    /// When it is, this user's changes have to wait until old calls expire. Users who have not
    /// filled it go on.
    pub fn is_full_for(&self, user: &str) -> bool {
        let own = self
            .generations
            .iter()
            .filter_map(|generation| generation.weights.get(user));
        own.sum::<usize>() >= USER_WEIGHT_LIMIT
    }

    pub fn outcome(&self, user: &str, call: CallId) -> Option<Outcome> {
        let (id, number) = call.split();
        for user in [user, ANY_USER] {
            let client = Client {
                user: user.into(),
                id,
            };
            for calls in self
                .generations
                .iter()
                .filter_map(|generation| generation.calls.get(&client))
            {
                if let Ok(index) = calls.binary_search_by_key(&number, |call| call.number) {
                    return Some(calls[index].outcome);
                }
            }
        }
        None
    }

    pub fn remember(&mut self, user: &str, call: CallId, outcome: Outcome) {
        let (id, number) = call.split();
        self.insert(
            0,
            Client {
                user: user.into(),
                id,
            },
            Call { number, outcome },
        );
    }

    fn insert(&mut self, age: usize, client: Client, call: Call) {
        if self.generations.len() <= age {
            self.generations.resize_with(age + 1, Generation::default);
        }
        let generation = &mut self.generations[age];
        let weight = generation.weights.entry(client.user.clone()).or_default();
        let calls = generation.calls.entry(client).or_default();
        *weight += if calls.is_empty() { CLIENT_WEIGHT } else { 1 };
        let index = calls.partition_point(|earlier| earlier.number < call.number);
        calls.insert(index, call);
    }

    pub fn start_generation(&mut self) {
        self.generations.truncate(GENERATIONS as usize);
        self.generations.push_front(Generation::default());
    }

    pub fn records(&self) -> impl Iterator<Item = CallsRecord> {
        self.generations
            .iter()
            .zip(0..)
            .flat_map(|(generation, age)| {
                generation.calls.iter().flat_map(move |(client, calls)| {
                    calls.chunks(RECORD_CALLS).map(move |calls| {
                        let calls = calls
                            .iter()
                            .map(|call| (call.number, call.outcome))
                            .collect();
                        CallsRecord {
                            age,
                            client: client.clone(),
                            calls,
                        }
                    })
                })
            })
    }

    pub fn load(&mut self, record: CallsRecord) {
        for (number, outcome) in record.calls {
            self.insert(
                record.age.into(),
                record.client.clone(),
                Call { number, outcome },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_a_checkpoint(cache: &RetryCache) -> RetryCache {
        let mut loaded = RetryCache::default();
        cache.records().for_each(|record| loaded.load(record));
        loaded
    }

    #[test]
    fn a_call_is_forgotten_by_age_and_not_because_others_followed() {
        let call = |number| CallId::new(7 << 64, number);
        let mut cache = RetryCache::default();
        for number in 0..300_000 {
            cache.remember("alice", call(number), Outcome::done(InodeId(number.into())));
        }
        for _ in 0..GENERATIONS {
            cache.start_generation();
        }
        let mut cache = through_a_checkpoint(&cache);
        let outcome = cache.outcome("alice", call(1)).unwrap();
        assert_eq!(outcome.unpack(), Ok(InodeId(1)));
        assert!(cache.outcome("bob", call(1)).is_none());
        cache.start_generation();
        assert!(cache.outcome("alice", call(1)).is_none());
        assert!(cache.is_empty());
    }

    #[test]
    fn a_refusal_outlasts_a_checkpoint_and_is_kept_from_format_version_1() {
        let call = CallId::new(7 << 64, 1);
        let mut cache = RetryCache::default();
        cache.remember("alice", call, Outcome::refused(ErrorKind::QuotaExceeded));
        let cache = through_a_checkpoint(&cache);
        let outcome = cache.outcome("alice", call).unwrap();
        assert_eq!(outcome.0, 0xffff_ffff_ffff_ff11);
        assert_eq!(outcome.unpack(), Err(ErrorKind::QuotaExceeded));
        assert_eq!(cache.records().next().unwrap().done_calls(), []);
    }
}
