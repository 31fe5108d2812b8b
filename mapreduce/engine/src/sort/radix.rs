//! Sorting a batch's index by its digits, the highest first, in almost no extra memory.
//!
//! A digit starts at the highest bit in which the entries differ, so the bits that they share cost
//! nothing. Entries are put in the order of their digits, and those of each digit are then sorted in
//! the same way. Few entries are left to the standard library.

/// Up to here, comparing is quicker.
const FEW: usize = 48;
/// A part of up to this many entries fits the cache twice, and is sorted by way of a copy.
const COPY_LIMIT: usize = 1 << 14;
/// In place, each value of the digit keeps a cache line busy.
const BITS_IN_PLACE: u32 = 10;
const BITS_BY_COPY: u32 = 12;

#[derive(Clone, Copy)]
struct Digit {
    shift: u32,
    mask: usize,
}

impl Digit {
    #[inline]
    fn of(self, entry: u128) -> usize {
        // A shift of all 128 bits by any amount takes several instructions.
        let shifted = match self.shift.checked_sub(64) {
            Some(shift) => (entry >> 64) as u64 >> shift,
            None => (entry >> self.shift) as u64,
        };
        shifted as usize & self.mask
    }
}

pub fn sort(entries: &mut [u128]) {
    sort_part(entries, &mut Vec::new());
}

fn sort_part(entries: &mut [u128], copy: &mut Vec<u128>) {
    // Keys that come in order, or are all equal, need no more than this look.
    if entries.len() <= FEW || entries.is_sorted() {
        entries.sort_unstable();
        return;
    }
    let fits_copy = entries.len() <= COPY_LIMIT;
    let bits = if fits_copy {
        BITS_BY_COPY.min(entries.len().ilog2())
    } else {
        BITS_IN_PLACE
    };
    let differing = entries
        .iter()
        .fold(0, |all, entry| all | (entry ^ entries[0]));
    let digit = Digit {
        shift: (differing.ilog2() + 1).saturating_sub(bits),
        mask: (1 << bits) - 1,
    };
    let mut places = first_places(entries, digit);
    if fits_copy {
        arrange_by_copy(entries, digit, &mut places, copy);
    } else {
        arrange_in_place(entries, digit, &mut places);
    }
    let mut start = 0;
    for end in places {
        if end - start > 1 {
            sort_part(&mut entries[start..end], copy);
        }
        start = end;
    }
}

/// For each value of the digit, where its entries will start.
fn first_places(entries: &[u128], digit: Digit) -> Vec<usize> {
    let mut places = vec![0; digit.mask + 1];
    for &entry in entries {
        places[digit.of(entry)] += 1;
    }
    let mut start = 0;
    for place in &mut places {
        start += std::mem::replace(place, start);
    }
    places
}

/// Moves each of `places` to the end of its entries.
fn arrange_by_copy(entries: &mut [u128], digit: Digit, places: &mut [usize], copy: &mut Vec<u128>) {
    copy.clear();
    copy.extend_from_slice(entries);
    for &entry in &*copy {
        let place = &mut places[digit.of(entry)];
        entries[*place] = entry;
        *place += 1;
    }
}

/// Does the same by swaps, each of which puts one entry where it belongs. The entry that it gets in
/// exchange waits for the next sweep, so that no swap has to wait for the one before.
fn arrange_in_place(entries: &mut [u128], digit: Digit, places: &mut [usize]) {
    let mut ends = places[1..].to_vec();
    ends.push(entries.len());
    while *places != *ends {
        for value in 0..places.len() {
            for position in places[value]..ends[value] {
                let place = &mut places[digit.of(entries[position])];
                entries.swap(position, *place);
                *place += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [0, 1, 49, 1000, 40_000, 200_000] {
            for mask in [
                0,
                3,
                u128::MAX,
                1 << 127 | 0xff_ffff << 40,
                0x0101 << 70 | 0xffff,
            ] {
                // The shift crowds the entries at the low end.
                let mut entry = || random.u128(..) >> random.u32(..3) & mask;
                let mut entries: Vec<u128> = (0..length).map(|_| entry()).collect();
                let mut expected = entries.clone();
                expected.sort_unstable();
                super::sort(&mut entries);
                assert!(entries == expected, "{length} entries under {mask:x}");
            }
        }
    }
}
