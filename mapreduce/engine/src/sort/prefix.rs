//! The start of a key as one number, so that most comparisons and look-ups never touch the key
//! itself.

use std::hint::select_unpredictable;
use std::ops::Range;

/// The longest key that a prefix holds whole.
pub const WHOLE_LIMIT: usize = 15;

/// The key's first 15 bytes, padded with zeros, then one more than its length, up to 17. The lowest
/// byte is first.
///
/// Lengths of words are as good as random, so no branch depends on them. There are three size
/// classes: 8 to 15 bytes, 4 to 7, and 1 to 3. The key's own class reads the key, in loads that may
/// overlap, and the other two read zeros.
#[inline]
pub fn pack(key: &[u8]) -> [u64; 2] {
    let head = &key[..key.len().min(WHOLE_LIMIT)];
    let class = |least: usize| {
        select_unpredictable(
            head.len().wrapping_sub(least) < least.max(3),
            head,
            &[0; 8][..least],
        )
    };
    let long = class(8);
    let medium = class(4);
    let short = class(1);
    let eight = |at: usize| {
        long[at..]
            .first_chunk()
            .map_or(0, |bytes| u64::from_le_bytes(*bytes))
    };
    let four = |at: usize| {
        u64::from(
            medium[at..]
                .first_chunk()
                .map_or(0, |bytes| u32::from_le_bytes(*bytes)),
        ) << (8 * at)
    };
    let one = |at: usize| u64::from(short[at]) << (8 * at);
    let low = eight(0)
        | four(0)
        | four(medium.len() - 4)
        | one(0)
        | one(short.len() / 2)
        | one(short.len() - 1);
    let high = eight(long.len() - 8) >> 8 >> (8 * (WHOLE_LIMIT - long.len()));
    let length_byte = key.len().min(WHOLE_LIMIT + 1) as u64 + 1;
    [low, high | length_byte << 56]
}

/// The same as a number in the keys' order.
#[inline]
pub fn prefix(key: &[u8]) -> u128 {
    let [low, high] = pack(key);
    u128::from(low.swap_bytes()) << 64 | u128::from(high.swap_bytes())
}

/// The prefix of a key within a buffer. It is quicker, since it may read past the key.
#[inline(always)]
pub fn prefix_in(buffer: &[u8], key: Range<usize>) -> u128 {
    /// For each length, the bits that such a key has in its prefix.
    const KEPT: [u128; WHOLE_LIMIT + 1] = {
        let mut kept = [0; WHOLE_LIMIT + 1];
        let mut length = 0;
        while length <= WHOLE_LIMIT {
            kept[length] = !(u128::MAX >> (8 * length));
            length += 1;
        }
        kept
    };
    let Some(&bytes) = buffer[key.start..].first_chunk() else {
        return prefix_at_end(&buffer[key]);
    };
    let length = key.end - key.start;
    let length_byte = length.min(WHOLE_LIMIT + 1) as u128 + 1;
    u128::from_be_bytes(bytes) & KEPT[length.min(WHOLE_LIMIT)] | length_byte
}

#[cold]
fn prefix_at_end(key: &[u8]) -> u128 {
    prefix(key)
}

/// The key that [`pack`] has taken whole, given the bytes of both words.
#[inline]
pub fn unpack(packed: &[u8; WHOLE_LIMIT + 1]) -> &[u8] {
    &packed[..usize::from(packed[WHOLE_LIMIT]) - 1]
}

/// Whether keys with this prefix are equal.
#[inline]
pub fn is_whole(prefix: u128) -> bool {
    usize::from(prefix as u8) <= WHOLE_LIMIT + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_are_in_the_order_of_their_keys() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = || -> Vec<u8> {
            (0..random.usize(..20))
                .map(|_| [0, 0, 0, 0, 0, 0, 1, 255][random.usize(..8)])
                .collect()
        };
        for (a, b) in (0..200_000).map(|_| (key(), key())) {
            let is_open = prefix(&a) == prefix(&b) && !is_whole(prefix(&a));
            assert!(
                is_open || prefix(&a).cmp(&prefix(&b)) == a.cmp(&b),
                "{a:?} {b:?}"
            );
            assert_eq!(prefix_in(&[&a[..], &b].concat(), 0..a.len()), prefix(&a));
            assert_eq!(is_whole(prefix(&a)), a.len() <= WHOLE_LIMIT);
        }
    }
}
