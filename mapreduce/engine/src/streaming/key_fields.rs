//! Hadoop's key-field options, such as `-k1,1 -k2.3,2nr`, and the partitioner and sort order that they give.

use memchr::memmem;
use sengi_base::{Result, error};

use crate::key::{append_terminated, hadoop_hash};

/// One `-k`. Fields and bytes count from 1. A last field of 0 is the end of the key, and a last byte of 0 the end
/// of its field.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Spec {
    first: (usize, usize),
    last: (usize, usize),
    is_numeric: bool,
    is_reversed: bool,
}

const WHOLE_KEY: Spec = Spec {
    first: (1, 1),
    last: (0, 0),
    is_numeric: false,
    is_reversed: false,
};

impl Spec {
    fn add_flags(&mut self, letters: &str) -> Option<()> {
        (self.is_numeric, self.is_reversed) = (
            self.is_numeric || letters.contains('n'),
            self.is_reversed || letters.contains('r'),
        );
        letters
            .chars()
            .all(|letter| matches!(letter, 'n' | 'r'))
            .then_some(())
    }

    /// Takes `F[.C][nr]`.
    fn position(&mut self, text: &str, usual_byte: usize) -> Option<(usize, usize)> {
        let (numbers, letters) =
            text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        self.add_flags(letters)?;
        let (field, byte) = numbers
            .split_once('.')
            .map_or((numbers, Ok(usual_byte)), |it| (it.0, it.1.parse()));
        Some((
            field.parse::<u32>().ok().filter(|&field| field > 0)? as usize,
            byte.ok().filter(|&it| it <= u32::MAX as usize)?,
        ))
    }

    fn parse(text: &str) -> Option<Self> {
        let (mut spec, (first, last)) = (
            Self::default(),
            text.split_once(',')
                .map_or((text, None), |it| (it.0, Some(it.1))),
        );
        spec.first = spec.position(first, 1).filter(|&(_, byte)| byte > 0)?;
        spec.last = last.map_or(Some((0, 0)), |last| spec.position(last, 0))?;
        Some(spec)
    }
}

#[derive(Debug)]
pub struct KeyFields {
    specs: Vec<Spec>,
    separator: memmem::Finder<'static>,
}

impl KeyFields {
    pub fn parse(options: &str, separator: &str) -> Result<Self> {
        let (mut specs, mut general, mut words) =
            (Vec::new(), WHOLE_KEY, options.split_whitespace());
        while let Some(word) = words.next() {
            let understood = match word.strip_prefix("-k") {
                Some("") => words
                    .next()
                    .and_then(Spec::parse)
                    .map(|spec| specs.push(spec)),
                Some(text) => Spec::parse(text).map(|spec| specs.push(spec)),
                None => word
                    .strip_prefix('-')
                    .and_then(|letters| general.add_flags(letters)),
            };
            understood.ok_or_else(|| {
                error!(
                    InvalidInput,
                    "bad key-field options {options:?}: write them as -k1,1 -k2.1,2.4nr"
                )
            })?;
        }
        for spec in specs
            .iter_mut()
            .filter(|spec| !spec.is_numeric && !spec.is_reversed)
        {
            (spec.is_numeric, spec.is_reversed) = (general.is_numeric, general.is_reversed);
        }
        specs.extend(specs.is_empty().then_some(general));
        Ok(Self {
            specs,
            separator: memmem::Finder::new(separator).into_owned(),
        })
    }

    /// Where a field starts and ends.
    fn field(&self, key: &[u8], number: usize) -> Option<(usize, usize)> {
        let mut ends = self
            .separator
            .find_iter(key)
            .take_while(|_| !self.separator.needle().is_empty());
        let start = if number == 1 {
            0
        } else {
            ends.nth(number - 2)? + self.separator.needle().len()
        };
        Some((start, ends.next().unwrap_or(key.len())))
    }

    fn select<'a>(&self, key: &'a [u8], Spec { first, last, .. }: Spec) -> Option<&'a [u8]> {
        let start =
            Some(self.field(key, first.0)?.0 + first.1 - 1).filter(|&start| start < key.len())?;
        let end = match (last.0 > 0).then(|| self.field(key, last.0)).flatten() {
            Some((_, end)) if last.1 == 0 => end,
            Some((field_start, _)) => key.len().min(field_start + last.1),
            None => key.len(),
        };
        Some(&key[start..end.max(start)])
    }

    pub fn hash(&self, key: &[u8]) -> i32 {
        self.specs
            .iter()
            .filter_map(|&spec| self.select(key, spec))
            .fold(0, hadoop_hash)
    }

    /// Makes bytes that sort as the options say, and from which [`original`] gets the key back.
    pub fn encode(&self, key: &[u8], bytes: &mut Vec<u8>) {
        bytes.clear();
        for &spec in &self.specs {
            let (start, field) = (bytes.len(), self.select(key, spec));
            bytes.push(field.is_some().into());
            match field {
                Some(field) if spec.is_numeric => append_number(field, bytes),
                Some(field) => append_terminated(field, bytes),
                None => {}
            }
            if spec.is_reversed {
                invert(&mut bytes[start..]);
            }
        }
        let key_start = bytes.len() as u32;
        bytes.extend_from_slice(key);
        bytes.extend(key_start.to_le_bytes());
    }
}

pub fn original(encoded: &[u8]) -> &[u8] {
    encoded
        .split_last_chunk()
        .and_then(|(rest, start)| rest.get(u32::from_le_bytes(*start) as usize..))
        .unwrap_or_default()
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// The number at the start of a field, of any length: its sign, how many whole digits it has, and its digits.
fn append_number(field: &[u8], bytes: &mut Vec<u8>) {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let (whole, rest) = digits(field.strip_prefix(b"-").unwrap_or(field));
    let fraction = rest
        .strip_prefix(b".")
        .map_or(&[][..], |rest| digits(rest).0);
    let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
    let fraction = &fraction[..fraction
        .iter()
        .rposition(|&digit| digit != b'0')
        .map_or(0, |last| last + 1)];
    let is_negative = field.starts_with(b"-") && !(whole.is_empty() && fraction.is_empty());
    bytes.push((!is_negative).into());
    let start = bytes.len();
    bytes.extend(
        (whole.len() as u32)
            .to_be_bytes()
            .iter()
            .chain(whole)
            .chain(fraction)
            .chain(&[0]),
    );
    if is_negative {
        invert(&mut bytes[start..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_order(options: &str, keys: &[&str]) {
        let (fields, mut bytes) = (KeyFields::parse(options, ".").unwrap(), Vec::new());
        let mut encode = |key: &&str| (fields.encode(key.as_bytes(), &mut bytes), bytes.clone()).1;
        let mut encoded: Vec<Vec<u8>> = keys.iter().rev().map(&mut encode).collect();
        encoded.sort();
        assert_eq!(
            encoded
                .iter()
                .map(|it| str::from_utf8(original(it)).unwrap())
                .collect::<Vec<_>>(),
            keys,
            "{options}"
        );
    }

    #[test]
    fn keys_sort_as_the_options_say() {
        assert_order("-k2,2", &["z", "y..x", "b.a", "a.ab"]);
        assert_order("-k 2,2r", &["a.ab", "b.a", "z"]);
        assert_order("-k1,1 -k2,2nr", &["a.10", "a.9", "a.-1", "b.11"]);
        assert_order("-nr -k1,1 -k2,2r", &["10.a", "9.b", "9.a"]);
        assert_order("-k1.2,1.3", &["zaa", "yabz", "xb"]);
        assert_order(
            "-n",
            &[
                "-100000000000000000000",
                "-2.5",
                "-2.25",
                "+9",
                "0.001",
                "2",
                "0010",
            ],
        );
        assert_order("-rn", &["3", "2e9", "1.5"]);
    }

    #[test]
    fn zero_has_no_sign() {
        let encoded = ["-0", "0.000", "x"].map(|text| {
            let mut bytes = Vec::new();
            append_number(text.as_bytes(), &mut bytes);
            bytes
        });
        assert!(encoded[0] == encoded[1] && encoded[1] == encoded[2]);
    }

    #[test]
    fn hashes_are_hadoops() {
        let hash = |options, key: &str| {
            KeyFields::parse(options, "\t")
                .unwrap()
                .hash(key.as_bytes())
        };
        assert_eq!(
            ["", "a", "hello\tx", "é"].map(|key| hash("-k1,1", key)),
            [0, 97, 99_162_322, -1978]
        );
        assert_eq!(hash("-k1,2", "a\tb\tc"), (97 * 31 + 9) * 31 + 98);
        assert_eq!(hash("-k3,3 -k9 -k1,1", "a\tb\tc"), 99 * 31 + 97);
    }

    #[test]
    fn senseless_options_are_refused() {
        for options in ["-k0", "-k1.0", "-k", "-k1,x", "k1", "-k1u", "-k1,2,3"] {
            assert!(KeyFields::parse(options, "\t").is_err(), "{options}");
        }
    }
}
