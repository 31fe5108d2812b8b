//! The keys of which a reducer has had the most records. They explain a reducer that takes long.

use sengi_base::text;
use sengi_proto::jobs::HeavyKey;
use sengi_spec::{HEAVY_KEY_LENGTH, HEAVY_KEYS};

/// A key must have more records than this to be of interest.
pub const LIGHT: u64 = 100;

pub struct HeavyKeys {
    /// The heaviest first.
    pub keys: Vec<HeavyKey>,
    /// Turns an encoded key into words.
    pub describe: fn(&[u8]) -> String,
}

impl Default for HeavyKeys {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            describe: describe_bytes,
        }
    }
}

impl HeavyKeys {
    /// Returns how many records the next key must exceed.
    pub fn add(&mut self, key: &[u8], records: u64) -> u64 {
        let position = self
            .keys
            .partition_point(|heavier| heavier.records >= records);
        let key = text::abridge(&(self.describe)(key), HEAVY_KEY_LENGTH).into_owned();
        self.keys.insert(position, HeavyKey { key, records });
        self.keys.truncate(HEAVY_KEYS);
        self.keys
            .get(HEAVY_KEYS - 1)
            .map_or(LIGHT, |lightest| lightest.records)
    }
}

/// Text in quotes, or else bytes with escapes.
pub fn describe_bytes(key: &[u8]) -> String {
    let start = &key[..key.len().min(4 * HEAVY_KEY_LENGTH)];
    // Text that is a part of a key ends in two zeros.
    match str::from_utf8(start.strip_suffix(&[0, 0]).unwrap_or(start)) {
        Ok(text) if !text.contains('\0') => format!("{text:?}"),
        _ => format!("\"{}\"", start.escape_ascii()),
    }
}
