//! The values that go with keys, and how they are serialised.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::U64Deserializer;

use crate::Result;

/// MessagePack with field names, since it describes itself and so takes any serde type.
pub fn serialise(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec_named(value)?)
}

/// Most values are plain numbers, which this reads in a third of the library's time.
#[inline(always)]
pub fn deserialise<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, rmp_serde::decode::Error> {
    let number = match *bytes {
        [small @ 0..0x80] => Some(small.into()),
        [0xcc, byte] => Some(byte.into()),
        [0xcd, high, low] => Some(u16::from_be_bytes([high, low]).into()),
        _ => None,
    };
    if let Some(number) = number
        && let Ok(value) = V::deserialize(U64Deserializer::<NotANumber>::new(number))
    {
        return Ok(value);
    }
    rmp_serde::from_slice(bytes)
}

/// The type, such as an `Option`, wants more than a bare number. Saying so costs no allocation.
#[derive(Debug)]
struct NotANumber;

impl fmt::Display for NotANumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a number")
    }
}

impl std::error::Error for NotANumber {}

impl serde::de::Error for NotANumber {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// What goes with a key: any serde type, or `[u8]` or `str`, which are passed without a copy.
///
/// Serde types travel as MessagePack, in which `Some(None)` and `Some(())` become `None`.
pub trait Value: Encode + 'static {}

impl<T: Encode + ?Sized + 'static> Value for T {}

/// It has no public name, so that it can change.
pub trait Encode {
    #[doc(hidden)]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]>;
}

impl<T: Serialize + DeserializeOwned> Encode for T {
    #[inline]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        scratch.clear();
        rmp_serde::encode::write_named(scratch, self)
            .map_err(|error| format!("a value cannot be serialised: {error}"))?;
        Ok(scratch)
    }
}

impl Encode for [u8] {
    #[inline]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(self)
    }
}

impl Encode for str {
    #[inline]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(self.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Count(u32);

    #[derive(Debug, PartialEq, serde::Deserialize)]
    enum Side {
        Left,
        Right,
    }

    fn assert_as_the_library<V: DeserializeOwned + PartialEq + fmt::Debug>() {
        for number in [0u64, 1, 127, 128, 255, 256, 65_535, 65_536] {
            let bytes = serialise(&number).unwrap();
            let expected = rmp_serde::from_slice::<V>(&bytes).ok();
            assert_eq!(deserialise::<V>(&bytes).ok(), expected, "{number}");
        }
    }

    #[test]
    fn numbers_are_read_as_the_library_reads_them() {
        assert_as_the_library::<u8>();
        assert_as_the_library::<i64>();
        assert_as_the_library::<f64>();
        assert_as_the_library::<Option<u64>>();
        assert_as_the_library::<Count>();
        assert_as_the_library::<Side>();
        assert_as_the_library::<String>();
    }
}
