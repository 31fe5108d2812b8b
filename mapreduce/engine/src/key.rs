//! Keys, as bytes that sort in the keys' own order. The engine then never has to know their type.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Reverse;

use crate::Result;
use crate::heavy_keys::describe_bytes;

/// What pairs are sorted and grouped by: bytes, text, or any [`KeyPart`].
///
/// ```
/// # use sengi_mapreduce::Key;
/// let encoded = |key: (f64, String)| key.encode(&mut Vec::new()).to_vec();
/// assert!(encoded((-10.0, "z".into())) < encoded((2.5, "a".into())));
/// ```
pub trait Key: ToOwned + 'static {
    /// The bytes whose order is the key's. `scratch` is free to hold them.
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8];

    /// Undoes [`Self::encode`].
    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>>;

    /// How many of these encoded bytes a key must share to be in the same call of `reduce`, unless
    /// it is all of them.
    #[inline]
    fn group_length(_bytes: &[u8]) -> Option<usize> {
        None
    }

    /// An encoded key in words, for people.
    #[doc(hidden)]
    fn describe_encoded(bytes: &[u8]) -> String {
        describe_bytes(bytes)
    }

    /// Hadoop's hash of the encoded bytes, without its sign bit.
    fn hash_code(&self) -> u32 {
        thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut scratch = SCRATCH.take();
        let bytes = self.encode(&mut scratch);
        let length = Self::group_length(bytes).unwrap_or(bytes.len());
        let hash = hash_code_of(&bytes[..length]);
        SCRATCH.set(scratch);
        hash
    }
}

#[inline]
fn hash_code_of(encoded: &[u8]) -> u32 {
    (hadoop_hash(1, encoded) & i32::MAX) as u32
}

#[inline]
pub fn hadoop_hash(start: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(start, |hash, &byte| {
        hash.wrapping_mul(31).wrapping_add(i32::from(byte as i8))
    })
}

/// A key for secondary sort. One call of `reduce` gets all the values of one `group`, sorted by
/// `order`, and sees the first key. Keys are partitioned by `group` alone.
///
/// ```
/// # use sengi_mapreduce::*;
/// let key = |group: &str, order: i32| Grouped { group: group.to_owned(), order };
/// assert_eq!(key("station", -4).hash_code(), key("station", 30).hash_code());
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Grouped<G, O> {
    /// What values are grouped by.
    pub group: G,
    /// What they are sorted by within the group.
    pub order: O,
}

impl<G: KeyPart, O: KeyPart> Key for Grouped<G, O> {
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        self.group.append(scratch);
        self.order.append(scratch);
        scratch
    }

    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        let (group, order) = <(G, O)>::decode(bytes)?.into_owned();
        Ok(Cow::Owned(Self { group, order }))
    }

    fn group_length(bytes: &[u8]) -> Option<usize> {
        let mut rest = bytes.iter().copied();
        G::take(&mut rest)?;
        Some(bytes.len() - rest.len())
    }
}

macro_rules! plain_keys {
    ($($type:ty: $decode:expr;)*) => {$(
        impl Key for $type {
            #[inline]
            fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
                self.as_ref()
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
                let decode: fn(&[u8]) -> Result<Cow<'_, Self>> = $decode;
                decode(bytes)
            }

            #[inline]
            fn hash_code(&self) -> u32 {
                hash_code_of(self.as_ref())
            }
        }
    )*};
}

plain_keys! {
    [u8]: |bytes| Ok(Cow::Borrowed(bytes));
    str: |bytes| Ok(Cow::Borrowed(str::from_utf8(bytes)?));
    String: |bytes| Ok(Cow::Owned(str::from_utf8(bytes)?.to_owned()));
}

/// One field of a key: a number, text, a tuple, an array, an `Option`, a `Vec`, or a type of your
/// own with `#[derive(Key)]`. [`Reverse`] sorts a field from high to low.
///
/// ```
/// # use sengi_mapreduce::Key;
/// # use std::cmp::Reverse;
/// #[derive(Clone, Debug, PartialEq, Key)]
/// enum Place<T> {
///     Unknown,
///     Ranked { score: Reverse<T>, names: Vec<String> },
/// }
///
/// let place = |score| Place::Ranked { score: Reverse(score), names: vec!["a".to_owned()] };
/// let encoded = |key: Place<u8>| key.encode(&mut Vec::new()).to_vec();
/// assert!([Place::Unknown, place(9), place(2)].map(encoded).is_sorted());
/// assert_eq!(*Place::decode(&encoded(place(9))).unwrap(), place(9));
/// ```
pub trait KeyPart: Clone + 'static {
    /// Appends bytes that sort in the value's order, and of which no value's are a prefix of
    /// another's.
    fn append(&self, bytes: &mut Vec<u8>);

    /// Takes one value from the front of the bytes.
    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self>;

    /// An encoded value in words, for people.
    #[doc(hidden)]
    fn describe_part(bytes: &[u8]) -> String {
        describe_bytes(bytes)
    }

    /// A list of `u8` is a string of bytes, which has a form of its own. These two tell it apart.
    #[doc(hidden)]
    #[inline]
    fn list_as_bytes(_list: &[Self]) -> Option<&[u8]> {
        None
    }

    #[doc(hidden)]
    #[inline]
    fn list_from_bytes() -> Option<fn(Vec<u8>) -> Vec<Self>> {
        None
    }
}

#[inline]
fn take_array<const N: usize>(bytes: &mut impl Iterator<Item = u8>) -> Option<[u8; N]> {
    let mut array = [0; N];
    for byte in &mut array {
        *byte = bytes.next()?;
    }
    Some(array)
}

#[inline]
pub fn encode_part<'a>(part: &impl KeyPart, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    part.append(scratch);
    scratch
}

/// Takes the part that the bytes start with.
#[inline]
pub fn decode_part<K: KeyPart>(bytes: &[u8]) -> Result<K> {
    Ok(K::take(&mut bytes.iter().copied()).ok_or("a key cannot be decoded")?)
}

macro_rules! key_from_part {
    ($type:ty $(, $parameter:ident)* $(; $more:item)?) => {
        impl<$($parameter: KeyPart),*> Key for $type {
            $($more)?

            fn describe_encoded(bytes: &[u8]) -> String {
                Self::describe_part(bytes)
            }

            #[inline]
            fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
                encode_part(self, scratch)
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
                decode_part(bytes).map(Cow::Owned)
            }
        }
    };
}

/// Big-endian, and with the sign bit flipped so that negative numbers come first.
macro_rules! integer_parts {
    ($($type:ty $({ $($more:item)* })?),*) => {$(
        impl KeyPart for $type {
            $($($more)*)?

            #[inline]
            fn append(&self, bytes: &mut Vec<u8>) {
                bytes.extend((self ^ <$type>::MIN).to_be_bytes());
            }

            #[inline]
            fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
                Some(Self::from_be_bytes(take_array(bytes)?) ^ <$type>::MIN)
            }

            fn describe_part(bytes: &[u8]) -> String {
                decode_part::<Self>(bytes).map_or_else(|_| describe_bytes(bytes), |number| number.to_string())
            }
        }
        key_from_part! {
            $type;
            #[inline]
            fn hash_code(&self) -> u32 {
                hash_code_of(&(self ^ <$type>::MIN).to_be_bytes())
            }
        }
    )*};
}

integer_parts!(u16, u32, u64, u128, i8, i16, i32, i64, i128);
integer_parts!(u8 {
    #[inline]
    fn list_as_bytes(list: &[u8]) -> Option<&[u8]> {
        Some(list)
    }

    #[inline]
    fn list_from_bytes() -> Option<fn(Vec<u8>) -> Vec<u8>> {
        Some(std::convert::identity)
    }
});

/// In the order of `total_cmp`.
macro_rules! float_parts {
    ($($type:ty as $bits:ty),*) => {$(
        impl KeyPart for $type {
            fn append(&self, bytes: &mut Vec<u8>) {
                let bits = self.to_bits() as $bits;
                // Of two negative numbers, the one with higher bits is the lower.
                let ordered = if bits < 0 { bits ^ <$bits>::MAX } else { bits };
                ordered.append(bytes);
            }

            fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
                let ordered = <$bits as KeyPart>::take(bytes)?;
                let bits = if ordered < 0 { ordered ^ <$bits>::MAX } else { ordered };
                Some(Self::from_bits(bits as _))
            }
        }
        key_from_part!($type);
    )*};
}

float_parts!(f32 as i32, f64 as i64);

macro_rules! parts_by_number {
    ($($type:ty as $number:ty: $from_number:expr;)*) => {$(
        impl KeyPart for $type {
            fn append(&self, bytes: &mut Vec<u8>) {
                (*self as $number).append(bytes);
            }

            fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
                <$number as KeyPart>::take(bytes).and_then($from_number)
            }
        }

        key_from_part!($type);
    )*};
}

parts_by_number! {
    bool as u8: |number| Some(number != 0);
    char as u32: char::from_u32;
    usize as u64: |number| number.try_into().ok();
    isize as i64: |number| number.try_into().ok();
}

/// A zero is written as 0 1, and the end as 0 0.
#[inline]
pub fn append_terminated(text: &[u8], bytes: &mut Vec<u8>) {
    bytes.reserve(text.len() + 2);
    for &byte in text {
        bytes.push(byte);
        if byte == 0 {
            bytes.push(1);
        }
    }
    bytes.extend([0, 0]);
}

fn take_terminated(bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        match bytes.next()? {
            0 if bytes.next()? == 0 => return Some(text),
            byte => text.push(byte),
        }
    }
}

/// Each item is written as `Some`, and the end as `None`.
impl<T: KeyPart> KeyPart for Vec<T> {
    fn append(&self, bytes: &mut Vec<u8>) {
        if let Some(text) = T::list_as_bytes(self) {
            return append_terminated(text, bytes);
        }
        for item in self {
            bytes.push(1);
            item.append(bytes);
        }
        bytes.push(0);
    }

    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
        if let Some(from_bytes) = T::list_from_bytes() {
            return take_terminated(bytes).map(from_bytes);
        }
        let mut items = Vec::new();
        while let Some(item) = <Option<T> as KeyPart>::take(bytes)? {
            items.push(item);
        }
        Some(items)
    }
}

impl<T: KeyPart> Key for Vec<T> {
    #[inline]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        T::list_as_bytes(self).unwrap_or_else(|| encode_part(self, scratch))
    }

    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        match T::list_from_bytes() {
            Some(from_bytes) => Ok(Cow::Owned(from_bytes(bytes.to_vec()))),
            None => decode_part(bytes).map(Cow::Owned),
        }
    }
}

impl KeyPart for String {
    fn append(&self, bytes: &mut Vec<u8>) {
        append_terminated(self.as_bytes(), bytes);
    }

    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
        Self::from_utf8(take_terminated(bytes)?).ok()
    }
}

impl<T: KeyPart> KeyPart for Reverse<T> {
    fn append(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        self.0.append(bytes);
        for byte in &mut bytes[start..] {
            *byte = !*byte;
        }
    }

    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
        T::take(&mut bytes.map(|byte| !byte)).map(Reverse)
    }
}
key_from_part!(Reverse<T>, T);

macro_rules! tuple_parts {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: KeyPart),*> KeyPart for ($($part,)*) {
            fn append(&self, bytes: &mut Vec<u8>) {
                $(self.$index.append(bytes);)*
            }

            fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
                Some(($($part::take(bytes)?,)*))
            }
        }
        key_from_part!(($($part,)*) $(, $part)*);
    )*};
}

tuple_parts! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11)
}

impl KeyPart for () {
    fn append(&self, _: &mut Vec<u8>) {}

    fn take(_: &mut impl Iterator<Item = u8>) -> Option<Self> {
        Some(())
    }
}
key_from_part!(());

impl<T: KeyPart> KeyPart for Option<T> {
    fn append(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.is_some().into());
        if let Some(value) = self {
            value.append(bytes);
        }
    }

    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
        match bytes.next()? {
            0 => Some(None),
            _ => T::take(bytes).map(Some),
        }
    }
}
key_from_part!(Option<T>, T);

impl<T: KeyPart, const N: usize> KeyPart for [T; N] {
    fn append(&self, bytes: &mut Vec<u8>) {
        for item in self {
            item.append(bytes);
        }
    }

    fn take(bytes: &mut impl Iterator<Item = u8>) -> Option<Self> {
        let items: Option<Vec<T>> = (0..N).map(|_| T::take(bytes)).collect();
        items?.try_into().ok()
    }
}

impl<T: KeyPart, const N: usize> Key for [T; N] {
    #[inline]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        T::list_as_bytes(self).unwrap_or_else(|| encode_part(self, scratch))
    }

    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        decode_part(bytes).map(Cow::Owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_rising<K: Key + Clone + PartialEq + std::fmt::Debug>(keys: &[K]) {
        let encoded: Vec<Vec<u8>> = keys
            .iter()
            .map(|key| key.encode(&mut Vec::new()).to_vec())
            .collect();
        assert!(encoded.is_sorted_by(|a, b| a < b), "{keys:?}");
        for (key, bytes) in keys.iter().zip(&encoded) {
            assert_eq!(&*K::decode(bytes).unwrap(), key);
        }
    }

    #[test]
    fn encoded_keys_sort_as_the_keys_do() {
        assert_rising(&[i64::MIN, -1, 0, 1, i64::MAX]);
        assert_rising(&[
            f64::NEG_INFINITY,
            -2.5,
            -1e-9,
            0.0,
            1e-9,
            3.0,
            f64::INFINITY,
        ]);
        let pair = |text: &str, number: u8| (text.to_owned(), number);
        assert_rising(&[
            pair("", 9),
            pair("a", 9),
            pair("a\0", 0),
            pair("a\x01", 0),
            pair("b", 0),
            pair("b", 1),
        ]);
        assert_rising(&[None, Some(None), Some(Some(-1)), Some(Some(0))]);
        assert_rising(&[[0u8, 9], [1, 0]]);
        assert_rising(&[vec![], vec![0u8], vec![0, 0], vec![1]]);
        assert_rising(&[vec![], vec![0u32], vec![0, 0], vec![1]].map(|list| (list, 9u8)));
        assert_rising(&[vec![vec![1u8]], vec![vec![0], vec![]], vec![vec![0]]].map(Reverse));
        assert_rising(&["b", "ab", "a", ""].map(|text| (Reverse(text.to_owned()), 0u8)));
    }

    #[test]
    fn the_hash_is_hadoops() {
        let encoded = (-7i64).encode(&mut Vec::new()).to_vec();
        assert_eq!((-7i64).hash_code(), encoded.hash_code());
        assert_eq!(b"hello".to_vec().hash_code(), "hello".hash_code());
        assert_eq!(
            ["", "a", "hello", "é"].map(Key::hash_code),
            [1, 128, 127_791_473, (-1017 & i32::MAX) as u32]
        );
    }
}
