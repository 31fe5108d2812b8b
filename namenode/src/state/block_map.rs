//! A map from block ids, in shards.
//!
//! A single hash table of millions stops every caller while it grows, and a pass over it cannot be
//! put down and taken up again. Shards grow one at a time, and a pass can rest after any of them.

use foldhash::HashMap;
use sengi_proto::BlockId;

pub const SHARDS: usize = 4096;
/// This many consecutive ids share a shard, so that the shards do not all fill up at the same
/// moment.
const RUN: u64 = 1024;

pub struct BlockMap<V> {
    shards: Vec<HashMap<BlockId, V>>,
    len: usize,
}

impl<V> Default for BlockMap<V> {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| HashMap::default()).collect(),
            len: 0,
        }
    }
}

fn shard_of(id: &BlockId) -> usize {
    (id.0 / RUN) as usize % SHARDS
}

impl<V> BlockMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: &BlockId) -> Option<&V> {
        self.shards[shard_of(id)].get(id)
    }

    pub fn get_mut(&mut self, id: &BlockId) -> Option<&mut V> {
        self.shards[shard_of(id)].get_mut(id)
    }

    pub fn contains_key(&self, id: &BlockId) -> bool {
        self.get(id).is_some()
    }

    pub fn insert(&mut self, id: BlockId, value: V) {
        if self.shards[shard_of(&id)].insert(id, value).is_none() {
            self.len += 1;
        }
    }

    pub fn remove(&mut self, id: &BlockId) {
        if self.shards[shard_of(id)].remove(id).is_some() {
            self.len -= 1;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&BlockId, &V)> {
        self.shards.iter().flatten()
    }

    /// The ids of whole shards from `next_shard` on, until there are `wanted` or no more. It moves
    /// `next_shard` on.
    pub fn next_ids(&self, next_shard: &mut usize, wanted: usize) -> Vec<BlockId> {
        let mut ids = Vec::new();
        while ids.len() < wanted && *next_shard < SHARDS {
            ids.extend(self.shards[*next_shard].keys());
            *next_shard += 1;
        }
        ids
    }
}
