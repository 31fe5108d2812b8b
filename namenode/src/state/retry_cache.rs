//! The retry cache: calls that took effect, so that a retry of one does not take effect again.
//!
//! Calls are forgotten by age alone, however many there are. They are kept in generations, and an
//! edit starts a new one and drops the oldest. The NameNode makes that edit by its running time, so
//! neither an outage nor a clock that jumps makes it forget a call whose client is still waiting.

use std::collections::VecDeque;

use compact_str::CompactString;
use foldhash::HashMap;
use sengi_base::CallId;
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
    inode: InodeId,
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
    calls: Vec<(u32, InodeId)>,
}

#[derive(Default)]
pub struct RetryCache {
    /// The newest first.
    generations: VecDeque<Generation>,
}

impl CallsRecord {
    pub fn calls(self) -> impl Iterator<Item = (CallId, InodeId)> {
        let calls = self.calls.into_iter();
        calls.map(move |(number, inode)| (CallId::join(self.client.id, number), inode))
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

    /// The inode that the call was about, if it has taken effect.
    pub fn outcome(&self, user: &str, call: CallId) -> Option<InodeId> {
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
                    return Some(calls[index].inode);
                }
            }
        }
        None
    }

    pub fn remember(&mut self, user: &str, call: CallId, inode: InodeId) {
        let (id, number) = call.split();
        self.insert(
            0,
            Client {
                user: user.into(),
                id,
            },
            Call { number, inode },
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
                        let calls = calls.iter().map(|call| (call.number, call.inode)).collect();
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
        for (number, inode) in record.calls {
            self.insert(
                record.age.into(),
                record.client.clone(),
                Call { number, inode },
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
            cache.remember("alice", call(number), InodeId(number.into()));
        }
        for _ in 0..GENERATIONS {
            cache.start_generation();
        }
        let mut cache = through_a_checkpoint(&cache);
        assert_eq!(cache.outcome("alice", call(1)), Some(InodeId(1)));
        assert_eq!(cache.outcome("bob", call(1)), None);
        cache.start_generation();
        assert_eq!(cache.outcome("alice", call(1)), None);
        assert!(cache.is_empty());
    }
}
