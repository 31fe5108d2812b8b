//! The values that go with keys, and how they are serialised.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// MessagePack with field names, since it describes itself and so takes any serde type.
pub fn serialise(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec_named(value)?)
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
