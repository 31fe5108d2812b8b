//! A hash table in front of the sort buffer, which folds the values of a repeated key as they come.
//!
//! Short keys lie in the slots themselves, and look-ups wait in a batch while their slots are being
//! loaded.

use std::hash::BuildHasher;

use super::prefix::{WHOLE_LIMIT, pack};
use crate::Result;

/// Sees a map's pairs before the sort buffer does.
pub trait Front<V: ?Sized> {
    /// The most memory that it may still use.
    fn budget(&self) -> usize {
        0
    }

    /// The memory that it has now.
    fn size(&self) -> usize {
        0
    }

    /// Returns whether it took the pair.
    fn take(&mut self, _key: &[u8], _value: &V) -> bool {
        false
    }

    /// Whether [`Self::drain`] must come before the next pair.
    fn is_full(&self) -> bool {
        false
    }

    /// Hands over what it holds, and returns how many pairs had gone into that.
    fn drain(&mut self, _each: impl FnMut(&[u8], &V) -> Result<()>) -> Result<u64> {
        Ok(0)
    }
}

pub struct NoFront;

impl<V: ?Sized> Front<V> for NoFront {}

/// Longer keys rarely repeat, and go straight to the sort buffer.
const KEY_LIMIT: usize = 1024;
const BATCH: usize = 64;
const FIRST_SLOTS: usize = 512;
const LARGE_SLOTS: usize = 1 << 18;
const LONG_TAG: u64 = 0xff << 56;

/// A key in two words, of which the second is never 0 unless there is no key.
///
/// | Key   | First word       | Second word                                                 |
/// |-------|------------------|-------------------------------------------------------------|
/// | Short | As [`pack`] says | As [`pack`] says                                            |
/// | Long  | Its hash         | [`LONG_TAG`], its length, and its place among the long keys |
type Packed = [u64; 2];

const NO_KEY: Packed = [0; 2];

#[inline]
fn is_vacant(packed: Packed) -> bool {
    packed[1] == 0
}

#[inline]
fn is_long(packed: Packed) -> bool {
    packed[1] >= LONG_TAG
}

fn long_key(long_keys: &[u8], packed: Packed) -> &[u8] {
    let start = packed[1] as u32 as usize;
    let length = (packed[1] >> 32) as u16 as usize;
    &long_keys[start..][..length]
}

#[derive(Clone, Copy)]
struct Slot<V> {
    key: Packed,
    value: V,
}

/// A pair whose slot is being loaded.
#[derive(Clone, Copy)]
struct Pending<V> {
    key: Packed,
    hash: u64,
    value: V,
}

/// The last word of the next slot, when values take eight bytes.
#[cfg(target_arch = "x86_64")]
const PREFETCH_REACH: usize = 40;

/// Starts loading a slot and its neighbour, without waiting for them.
#[inline]
#[allow(unsafe_code)]
fn prefetch<T>(_slot: *const T) {
    #[cfg(target_arch = "x86_64")]
    for offset in [0, PREFETCH_REACH] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch has no effect that a program can see, whatever the address. Every
        // x86-64 has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_slot.cast::<i8>().wrapping_add(offset)) };
    }
}

pub struct FoldTable<V, F> {
    fold: F,
    hasher: foldhash::fast::RandomState,
    /// A power of two of them, with linear probing.
    slots: Vec<Slot<V>>,
    used: usize,
    long_keys: Vec<u8>,
    pending: Vec<Pending<V>>,
    /// 0 once keys have turned out not to repeat.
    slot_limit: usize,
    long_keys_limit: usize,
    /// How many pairs have come since the last drain.
    taken: u64,
    is_full: bool,
}

impl<V: Copy, F: Fn(V, V) -> V> FoldTable<V, F> {
    pub fn new(fold: F, budget: usize) -> Self {
        let fitting = budget / 2 / size_of::<Slot<V>>();
        Self {
            fold,
            hasher: Default::default(),
            slots: Vec::new(),
            used: 0,
            long_keys: Vec::new(),
            pending: Vec::with_capacity(BATCH),
            slot_limit: if fitting < FIRST_SLOTS {
                0
            } else {
                1 << fitting.ilog2()
            },
            long_keys_limit: budget / 16,
            taken: 0,
            is_full: false,
        }
    }

    #[inline]
    fn hash(&self, packed: Packed) -> u64 {
        if is_long(packed) {
            packed[0]
        } else {
            self.hasher.hash_one((packed[0], packed[1]))
        }
    }

    /// The slot that `is_match` accepts, or else the empty one where the search ends.
    #[inline]
    fn probe(&self, hash: u64, is_match: impl Fn(Packed) -> bool) -> usize {
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        while !is_match(self.slots[index].key) && !is_vacant(self.slots[index].key) {
            index = (index + 1) & mask;
        }
        index
    }

    /// Returns whether the key is new.
    #[inline]
    fn store(&mut self, index: usize, packed: Packed, value: V) -> bool {
        let slot = &mut self.slots[index];
        let is_new = is_vacant(slot.key);
        if is_new {
            *slot = Slot { key: packed, value };
            self.used += 1;
        } else {
            slot.value = (self.fold)(slot.value, value);
        }
        is_new
    }

    /// Leaves room for one more batch, or notes that there is none. Vacant slots hold `filler`,
    /// since a value need not have a default.
    fn make_room(&mut self, filler: V) {
        // Past the size of the caches, a smaller table is worth longer searches.
        let tenths = if self.slots.len() < LARGE_SLOTS { 4 } else { 7 };
        if (self.used + 2 * BATCH) * 10 <= self.slots.len() * tenths {
            return;
        }
        if self.slots.len() == self.slot_limit {
            self.is_full |= (self.used + 2 * BATCH) * 4 > self.slots.len() * 3;
            return;
        }
        let vacant = Slot {
            key: NO_KEY,
            value: filler,
        };
        let larger = vec![vacant; (self.slots.len() * 2).max(FIRST_SLOTS)];
        for slot in std::mem::replace(&mut self.slots, larger) {
            if !is_vacant(slot.key) {
                let index = self.probe(self.hash(slot.key), |_| false);
                self.slots[index] = slot;
            }
        }
    }

    #[inline(never)]
    fn fold_pending(&mut self) {
        let Some(first) = self.pending.first() else {
            return;
        };
        self.make_room(first.value);
        for position in 0..self.pending.len() {
            let Pending { key, hash, value } = self.pending[position];
            let index = self.probe(hash, |found| found == key);
            self.store(index, key, value);
        }
        self.pending.clear();
    }

    #[inline(never)]
    fn take_long(&mut self, key: &[u8], value: V) {
        self.make_room(value);
        let hash = self.hasher.hash_one(key);
        let index = self.probe(hash, |found| {
            found[0] == hash && is_long(found) && long_key(&self.long_keys, found) == key
        });
        let place = LONG_TAG | (key.len() as u64) << 32 | self.long_keys.len() as u64;
        let is_new = self.store(index, [hash, place], value);
        if is_new {
            self.long_keys.extend_from_slice(key);
            self.is_full |= self.long_keys.len() + KEY_LIMIT > self.long_keys_limit;
        }
    }
}

impl<V: Copy, F: Fn(V, V) -> V> Front<V> for FoldTable<V, F> {
    /// Growing needs the old slots and the new ones at once.
    fn budget(&self) -> usize {
        if self.slot_limit == 0 {
            0
        } else {
            self.slot_limit * size_of::<Slot<V>>() * 3 / 2 + self.long_keys_limit
        }
    }

    fn size(&self) -> usize {
        size_of_val(&self.slots[..]) + self.long_keys.len()
    }

    #[inline(always)]
    fn take(&mut self, key: &[u8], value: &V) -> bool {
        if self.slot_limit == 0 || key.len() > KEY_LIMIT {
            return false;
        }
        self.taken += 1;
        if key.len() > WHOLE_LIMIT {
            self.take_long(key, *value);
            return true;
        }
        let packed = pack(key);
        let hash = self.hasher.hash_one((packed[0], packed[1]));
        // There may be no slots yet, which a prefetch does not mind.
        let index = hash as usize & self.slots.len().wrapping_sub(1);
        prefetch(self.slots.as_ptr().wrapping_add(index));
        self.pending.push(Pending {
            key: packed,
            hash,
            value: *value,
        });
        if self.pending.len() == BATCH {
            self.fold_pending();
        }
        true
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.is_full
    }

    fn drain(&mut self, mut each: impl FnMut(&[u8], &V) -> Result<()>) -> Result<u64> {
        self.fold_pending();
        for slot in &mut self.slots {
            if is_vacant(slot.key) {
                continue;
            }
            let packed = std::mem::replace(&mut slot.key, NO_KEY);
            let inline = (u128::from(packed[1]) << 64 | u128::from(packed[0])).to_le_bytes();
            let key = if is_long(packed) {
                long_key(&self.long_keys, packed)
            } else {
                // The last byte is one more than the length.
                &inline[..usize::from(inline[15]) - 1]
            };
            each(key, &slot.value)?;
        }
        let taken = std::mem::take(&mut self.taken);
        let distinct = std::mem::take(&mut self.used) as u64;
        self.long_keys.clear();
        self.is_full = false;
        // With so few repeats, the table costs more than it saves.
        if taken < distinct + distinct / 4 {
            self.slot_limit = 0;
            self.slots = Vec::new();
            self.long_keys = Vec::new();
        }
        Ok(taken)
    }
}
