//! Finding LF and CR, 64 bytes at a time. With short lines that is much quicker than a search for each.

use wide::u8x16;

const WINDOW: usize = 64;

/// The position of each LF and CR.
pub struct LineEnds<'a> {
    /// What follows the window.
    rest: &'a [u8],
    window_end: usize,
    /// A bit for each one in the window that has not been handed out.
    found: u64,
}

impl<'a> LineEnds<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            rest: text,
            window_end: 0,
            found: 0,
        }
    }
}

#[inline]
fn find_in(window: &[u8; WINDOW]) -> u64 {
    let mut found = 0;
    let (parts, _) = window.as_chunks::<16>();
    for (index, &part) in parts.iter().enumerate() {
        let is = |byte: u8| u8x16::from(part).cmp_eq(u8x16::splat(byte));
        found |= u64::from((is(b'\n') | is(b'\r')).move_mask() as u16) << (16 * index);
    }
    found
}

impl Iterator for LineEnds<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            if let Some((window, rest)) = self.rest.split_first_chunk() {
                self.found = find_in(window);
                self.rest = rest;
            } else if self.rest.is_empty() {
                return None;
            } else {
                let mut padded = [0; WINDOW];
                padded[..self.rest.len()].copy_from_slice(self.rest);
                self.found = find_in(&padded);
                self.rest = &[];
            }
            self.window_end += WINDOW;
        }
        let position = self.window_end - WINDOW + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn they_are_those_that_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..300).cycle().take(3000) {
            let rarity = random.usize(3..200);
            let mut byte = || *b"\n\r\0".get(random.usize(..rarity)).unwrap_or(&b'a');
            let text: Vec<u8> = (0..length).map(|_| byte()).collect();
            assert!(super::LineEnds::new(&text).eq(memchr::memchr2_iter(b'\n', b'\r', &text)));
        }
    }
}
