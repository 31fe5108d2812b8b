//! Joins.
//!
//! In a shuffle, each key has a byte after it that sorts the right side's values before the left's. The
//! reducer holds the right values, and pairs each left one with them. If they outgrow its memory they go
//! to its local disk, and are read once for each memory-load of left values.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{BufReader, Seek};
use std::marker::PhantomData;

use foldhash::HashMap;
use sengi_base::error;
use sengi_base::settings::SORT_MB;
use sengi_base::stored::{read_frame, write_frame};
use sengi_dfs::FileSystem;
use serde::{Deserialize, Serialize};

use super::sending::{Sender, receive};
use crate::collection::Record;
use crate::collection::call::{Input, Operator, Sink};
use crate::collection::code::Code;
use crate::collection::stored::{decode, encode, read_folder};
use crate::key::{decode_part, encode_part};
use crate::sort::{parse_record, push_record, scratch_file};
use crate::{KeyPart, Result, Task, Values};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Side {
    Right,
    Left,
}

/// What becomes of a value whose key the other side lacks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unmatched {
    Dropped,
    LeftKept,
    BothKept,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SendSide<K, V>(pub Side, pub PhantomData<(K, V)>);

impl<K: KeyPart, V: Record> Operator for SendSide<K, V> {
    type In = (K, V);
    type Out = ();

    fn run(self, input: Input<(K, V)>, _: Sink<()>) -> Result<()> {
        let side = self.0 as u8;
        let mut sender = Sender::new(&input, None);
        let mut key_bytes = Vec::new();
        let mut value_bytes = vec![side];
        input.for_each(|(key, value)| {
            let reducer = sender.reducer_of(encode_part(&key, &mut key_bytes));
            key_bytes.push(side);
            value_bytes.truncate(1);
            encode(&value, &mut value_bytes)?;
            sender.send(reducer, &key_bytes, &value_bytes)
        })?;
        sender.finish()
    }
}

fn values_in(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let (_, value) = parse_record(block, start)?;
        start = value.end;
        block.get(value)
    })
}

/// One key's encoded values.
struct Held {
    task: Task,
    /// The size of a block. One of each side is in memory, and one more is read from the disk.
    block_size: usize,
    left: Vec<u8>,
    right: Vec<u8>,
    /// The earlier blocks of the right side, and how many they are.
    spilled: Option<(File, usize)>,
}

impl Held {
    fn add_right(&mut self, value: &[u8]) -> Result<()> {
        if self.right.len() >= self.block_size {
            let (mut file, blocks) = match self.spilled.take() {
                Some(spilled) => spilled,
                None => (scratch_file(self.task.scratch_folder())?, 0),
            };
            write_frame(&mut file, &self.right)?;
            self.spilled = Some((file, blocks + 1));
            self.right.clear();
        }
        push_record(&mut self.right, &[], value);
        Ok(())
    }

    fn for_each_right(&self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some((file, blocks)) = &self.spilled {
            let mut file = BufReader::new(file);
            file.rewind()?;
            let mut block = Vec::new();
            for _ in 0..*blocks {
                self.task.check_not_stopped()?;
                read_frame(&mut file, &mut block)?;
                values_in(&block).try_for_each(&mut each)?;
            }
        }
        values_in(&self.right).try_for_each(each)
    }

    fn pair_left(
        &mut self,
        out: &mut impl FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_right(|right| {
            self.task.keep_alive();
            values_in(&self.left).try_for_each(|left| out(Some(left), Some(right)))
        })?;
        self.left.clear();
        Ok(())
    }

    fn join(
        &mut self,
        values: &mut Values<[u8]>,
        unmatched: Unmatched,
        mut out: impl FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.right.clear();
        self.spilled = None;
        let mut has_left = false;
        while let Some([side, value @ ..]) = values.next_ref() {
            if *side == Side::Right as u8 {
                self.add_right(value)?;
                continue;
            }
            has_left = true;
            if !self.right.is_empty() {
                push_record(&mut self.left, &[], value);
            } else if unmatched != Unmatched::Dropped {
                out(Some(value), None)?;
            }
            if self.left.len() >= self.block_size {
                self.pair_left(&mut out)?;
            }
        }
        if !self.left.is_empty() {
            self.pair_left(&mut out)?;
        }
        if !has_left && unmatched == Unmatched::BothKept {
            self.for_each_right(|right| {
                self.task.keep_alive();
                out(None, Some(right))
            })?;
        }
        Ok(())
    }
}

type Pair<V, W, P> = fn(Option<V>, Option<W>) -> P;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Join<K, V, W, P>(pub Unmatched, pub Code<Pair<V, W, P>>, pub PhantomData<K>);

impl<K: KeyPart, V: Record, W: Record, P: 'static> Operator for Join<K, V, W, P> {
    type In = ();
    type Out = (K, P);

    fn run(self, input: Input<()>, out: Sink<(K, P)>) -> Result<()> {
        let Self(unmatched, Code(pair), _) = self;
        let mut held = Held {
            task: input.task(),
            block_size: input.task().sort_budget() / 8,
            left: Vec::new(),
            right: Vec::new(),
            spilled: None,
        };
        input.task().describe_keys_with(K::describe_part);
        let without_side = |key: &[u8]| key.len().checked_sub(1);
        receive(input, without_side, |key, values| {
            held.join(values, unmatched, |left, right| {
                let left = left.map(decode).transpose()?;
                let right = right.map(decode).transpose()?;
                out((decode_part(key)?, pair(left, right)))
            })
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct BroadcastJoin<K, V, W, P>(
    pub Unmatched,
    pub Code<PairWithSmall<V, W, P>>,
    pub PhantomData<K>,
);

type PairWithSmall<V, W, P> = fn(V, Option<W>) -> P;

type SmallKey = smallvec::SmallVec<[u8; 16]>;

struct Entry<W> {
    key: SmallKey,
    value: W,
    /// The next entry whose key has the same hash.
    next: Option<u32>,
}

/// The small side, by key. The table holds only hashes and places, so that it stays in the caches.
struct Lookup<W> {
    hasher: foldhash::fast::RandomState,
    first_of_hash: HashMap<u32, u32>,
    entries: Vec<Entry<W>>,
}

impl<W> Lookup<W> {
    fn new(mut entries: Vec<Entry<W>>) -> Result<Self> {
        let hasher = foldhash::fast::RandomState::default();
        let mut first_of_hash = HashMap::default();
        first_of_hash.reserve(entries.len());
        for (place, entry) in entries.iter_mut().enumerate().rev() {
            let hash = hasher.hash_one(&entry.key[..]) as u32;
            entry.next = first_of_hash.insert(hash, u32::try_from(place)?);
        }
        Ok(Self {
            hasher,
            first_of_hash,
            entries,
        })
    }

    #[inline]
    fn values_of(&self, key: &[u8]) -> impl Iterator<Item = &W> {
        let entry_at = |place: u32| &self.entries[place as usize];
        let first = self.first_of_hash.get(&(self.hasher.hash_one(key) as u32));
        std::iter::successors(first.copied().map(entry_at), move |entry| {
            entry.next.map(entry_at)
        })
        .filter(move |entry| entry.key[..] == *key)
        .map(|entry| &entry.value)
    }
}

fn load_small_side<K: Record + KeyPart, W: Record>(folder: &str, task: &Task) -> Result<Lookup<W>> {
    let fs = FileSystem::local()?;
    let size: u64 = fs.list(folder)?.iter().map(|file| file.length).sum();
    if size > task.sort_budget() as u64 {
        let setting = SORT_MB.name;
        let refusal = error!(
            Unsupported,
            "the small side of a broadcast_join has {size} bytes, which is over {setting}; use join"
        );
        return Err(refusal.into());
    }
    let mut entries = Vec::new();
    let mut scratch = Vec::new();
    read_folder(&fs, folder, |(key, value): (K, W)| {
        entries.push(Entry {
            key: SmallKey::from_slice(encode_part(&key, &mut scratch)),
            value,
            next: None,
        });
        Ok(())
    })?;
    Lookup::new(entries)
}

impl<K, V, W, P: 'static> Operator for BroadcastJoin<K, V, W, P>
where
    K: Record + KeyPart,
    V: Record + Clone,
    W: Record + Clone,
{
    type In = (K, V);
    type Out = (K, P);

    fn run(self, input: Input<(K, V)>, out: Sink<Self::Out>) -> Result<()> {
        let Self(unmatched, Code(pair), _) = self;
        let folder = input
            .side_input
            .as_ref()
            .expect("the planner has stored the small side");
        let lookup = load_small_side::<K, W>(&folder.to_string_lossy(), &input.task())?;
        let mut scratch = Vec::new();
        input.for_each(|(key, value)| {
            let mut others = lookup.values_of(encode_part(&key, &mut scratch));
            let Some(first) = others.next() else {
                return match unmatched {
                    Unmatched::Dropped => Ok(()),
                    _ => out((key, pair(value, None))),
                };
            };
            for other in others {
                out((key.clone(), pair(value.clone(), Some(other.clone()))))?;
            }
            out((key, pair(value, Some(first.clone()))))
        })
    }
}
