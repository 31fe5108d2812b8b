//! Cutting text at ASCII white space, 64 bytes at a time.

use wide::u8x16;

const WINDOW: usize = 64;
/// What the processor compares at once.
const PART: usize = 16;

/// A bit for each byte that is not white space.
#[inline]
fn letters(bytes: &[u8; PART]) -> u64 {
    let bytes = u8x16::from(*bytes);
    let is = |byte: u8| bytes.cmp_eq(u8x16::splat(byte));
    u64::from(!(is(b' ') | is(b'\t') | is(b'\n') | is(b'\x0c') | is(b'\r')).move_mask() as u16)
}

/// As [`letters`], for the window that starts at `from`. Bytes past the end count as white space.
#[inline]
fn letters_from(text: &[u8], from: usize) -> u64 {
    let Some(last_part) = text.len().checked_sub(PART) else {
        let mut padded = [b' '; PART];
        padded[..text.len() - from].copy_from_slice(&text[from..]);
        return letters(&padded);
    };
    let mut all = 0;
    for place in (0..WINDOW).step_by(PART) {
        // A part that would pass the end is read from further back, which needs no branch.
        let start = last_part.min(from + place);
        let repeated = PART.min(from + place - start);
        let part = text[start..].first_chunk().map_or(0, letters);
        all |= part >> repeated << place;
    }
    all
}

pub struct Words<'a> {
    text: &'a [u8],
    window: usize,
    /// A word that is cut by the end of one window starts the next.
    next_window: usize,
    /// A bit for each place in the window where a word starts that has not been handed out.
    starts: u64,
    /// The same for the places just after those words.
    ends: u64,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            window: 0,
            next_window: 0,
            starts: 0,
            ends: 0,
        }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.ends == 0 {
            if self.next_window >= self.text.len() {
                return None;
            }
            self.window = self.next_window;
            let letters = letters_from(self.text, self.window);
            if letters == u64::MAX {
                let rest = &self.text[self.window..];
                let long_word = rest.split(u8::is_ascii_whitespace).next()?;
                self.next_window += long_word.len();
                return Some(long_word);
            }
            self.next_window += WINDOW - letters.leading_ones() as usize;
            self.starts = letters & !(letters << 1);
            self.ends = !letters & (letters << 1);
        }
        let start = self.window + self.starts.trailing_zeros() as usize;
        let end = self.window + self.ends.trailing_zeros() as usize;
        self.starts &= self.starts - 1;
        self.ends &= self.ends - 1;
        Some(&self.text[start..end])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_are_those_that_a_plain_split_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..300).cycle().take(6000) {
            let rarity = random.usize(9..200);
            let text: Vec<u8> = (0..length)
                .map(|_| {
                    *b" \t\n\x0b\x0c\r\0\xa0"
                        .get(random.usize(..rarity))
                        .unwrap_or(&b'a')
                })
                .collect();
            assert!(
                super::Words::new(&text).eq(text
                    .split(u8::is_ascii_whitespace)
                    .filter(|word| !word.is_empty()))
            );
        }
    }
}
