//! Cutting text at ASCII white space, 64 bytes at a time.

use wide::u8x16;

const WINDOW: usize = 64;

/// A bit for each byte that is not white space.
#[inline]
fn letters(bytes: &[u8; 16]) -> u64 {
    let bytes = u8x16::from(*bytes);
    let is = |byte: u8| bytes.cmp_eq(u8x16::splat(byte));
    u64::from(!(is(b' ') | is(b'\t') | is(b'\n') | is(b'\x0c') | is(b'\r')).move_mask() as u16)
}

pub struct Words<'a> {
    text: &'a [u8],
    /// Where the next window starts.
    scanned: usize,
    /// A bit for each place in the window before that where a word starts or ends.
    edges: u64,
    was_in_word: bool,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            scanned: 0,
            edges: 0,
            was_in_word: false,
        }
    }

    #[inline(never)]
    fn scan(&mut self, rest: &[u8]) {
        let mut padded = [b' '; WINDOW];
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (parts, _) = window.as_chunks();
        let letters = parts
            .iter()
            .rev()
            .fold(0, |all, part| all << 16 | letters(part));
        self.edges = letters ^ (letters << 1 | u64::from(self.was_in_word));
        self.scanned += WINDOW;
        self.was_in_word = letters >> 63 == 1;
    }

    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            self.scan(self.text.get(self.scanned..)?);
        }
        let edge = self.scanned - WINDOW + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let start = self.next_edge()?;
        let end = self.next_edge()?;
        self.text.get(start..end)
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
