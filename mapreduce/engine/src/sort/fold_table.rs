//! A hash table in front of the sort buffer, which folds the values of a repeated key as they come.
//!
//! Short keys lie in the slots themselves, and look-ups wait in a batch while their slots are being loaded.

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

/// A short key as [`pack`] gives it. Or a long key's hash, then [`LONG_TAG`] with
/// its length and its place among the long keys. All zeros is no key.
type Packed = [u64; 2];

fn long_key(long_keys: &[u8], packed: Packed) -> &[u8] {
    &long_keys[packed[1] as u32 as usize..][..(packed[1] >> 32) as u16 as usize]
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
        // SAFETY: a prefetch has no effect that a program can see, whatever the address. Every x86-64 has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_slot.cast::<i8>().wrapping_add(offset)) };
    }
}

pub struct FoldTable<V, F> {
    fold: F,
    hasher: foldhash::fast::RandomState,
    /// A power of two of them, with linear probing.
    slots: Vec<(Packed, V)>,
    used: usize,
    long_keys: Vec<u8>,
    pending: Vec<(Packed, u64, V)>,
    /// 0 once keys have turned out not to repeat.
    slot_limit: usize,
    long_keys_limit: usize,
    taken: u64,
    is_full: bool,
}

impl<V: Copy, F: Fn(V, V) -> V> FoldTable<V, F> {
    pub fn new(fold: F, budget: usize) -> Self {
        let fitting = budget / 2 / size_of::<(Packed, V)>();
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
        if packed[1] >= LONG_TAG {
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
        while !is_match(self.slots[index].0) && self.slots[index].0[1] != 0 {
            index = (index + 1) & mask;
        }
        index
    }

    /// Returns whether the key is new.
    #[inline]
    fn store(&mut self, index: usize, packed: Packed, value: V) -> bool {
        let slot = &mut self.slots[index];
        let is_new = slot.0[1] == 0;
        if is_new {
            *slot = (packed, value);
            self.used += 1;
        } else {
            slot.1 = (self.fold)(slot.1, value);
        }
        is_new
    }

    /// Leaves room for one more batch, or notes that there is none.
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
        let larger = vec![([0; 2], filler); (self.slots.len() * 2).max(FIRST_SLOTS)];
        for slot in std::mem::replace(&mut self.slots, larger)
            .into_iter()
            .filter(|slot| slot.0[1] != 0)
        {
            let index = self.probe(self.hash(slot.0), |_| false);
            self.slots[index] = slot;
        }
    }

    #[inline(never)]
    fn settle(&mut self) {
        let Some(&(_, _, filler)) = self.pending.first() else {
            return;
        };
        self.make_room(filler);
        for position in 0..self.pending.len() {
            let (packed, hash, value) = self.pending[position];
            self.store(self.probe(hash, |found| found == packed), packed, value);
        }
        self.pending.clear();
    }

    #[inline(never)]
    fn take_long(&mut self, key: &[u8], value: V) {
        self.make_room(value);
        let hash = self.hasher.hash_one(key);
        let index = self.probe(hash, |found| {
            found[0] == hash && found[1] >= LONG_TAG && long_key(&self.long_keys, found) == key
        });
        if self.store(
            index,
            [
                hash,
                LONG_TAG | (key.len() as u64) << 32 | self.long_keys.len() as u64,
            ],
            value,
        ) {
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
            self.slot_limit * size_of::<(Packed, V)>() * 3 / 2 + self.long_keys_limit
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
        prefetch(
            self.slots
                .as_ptr()
                .wrapping_add(hash as usize & self.slots.len().wrapping_sub(1)),
        );
        self.pending.push((packed, hash, *value));
        if self.pending.len() == BATCH {
            self.settle();
        }
        true
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.is_full
    }

    fn drain(&mut self, mut each: impl FnMut(&[u8], &V) -> Result<()>) -> Result<u64> {
        self.settle();
        for (packed, value) in self.slots.iter_mut().filter(|slot| slot.0[1] != 0) {
            let packed = std::mem::take(packed);
            let inline = (u128::from(packed[1]) << 64 | u128::from(packed[0])).to_le_bytes();
            each(
                if packed[1] >= LONG_TAG {
                    long_key(&self.long_keys, packed)
                } else {
                    &inline[..usize::from(inline[15]) - 1]
                },
                value,
            )?;
        }
        let (taken, distinct) = (
            std::mem::take(&mut self.taken),
            std::mem::take(&mut self.used) as u64,
        );
        self.long_keys.clear();
        self.is_full = false;
        // With so few repeats, the table costs more than it saves.
        if taken < distinct + distinct / 4 {
            (self.slot_limit, self.slots, self.long_keys) = (0, Vec::new(), Vec::new());
        }
        Ok(taken)
    }
}
