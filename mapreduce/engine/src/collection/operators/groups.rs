//! Bringing each key's values to one function, in order if that is asked for.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::sending::{Sender, receive};
use crate::collection::Record;
use crate::collection::call::{Input, Operator, Sink};
use crate::collection::code::Code;
use crate::collection::stored::{decode, encode};
use crate::key::{decode_part, encode_part};
use crate::{KeyPart, Result};

/// Sorted values have keys of three parts: the group, the order, and the length of the first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Any,
    Sorted,
}

/// One key's values, which are read as they are asked for.
pub struct Group<'a, V> {
    next: &'a mut dyn FnMut() -> Option<V>,
}

impl<V> Iterator for Group<'_, V> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        (self.next)()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SendPairs<K, V>(pub PhantomData<(K, V)>);

impl<K: KeyPart, V: Record> Operator for SendPairs<K, V> {
    type In = (K, V);
    type Out = ();

    fn run(self, input: Input<(K, V)>, _: Sink<()>) -> Result<()> {
        let mut sender = Sender::new(&input, None);
        let mut key_bytes = Vec::new();
        let mut value_bytes = Vec::new();
        input.for_each(|(key, value)| {
            let key = encode_part(&key, &mut key_bytes);
            value_bytes.clear();
            encode(&value, &mut value_bytes)?;
            sender.send(sender.reducer_of(key), key, &value_bytes)
        })?;
        sender.finish()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SendSorted<K, V, O>(pub Code<fn(&V) -> O>, pub PhantomData<K>);

impl<K: KeyPart, V: Record, O: KeyPart> Operator for SendSorted<K, V, O> {
    type In = (K, V);
    type Out = ();

    fn run(self, input: Input<(K, V)>, _: Sink<()>) -> Result<()> {
        let Code(order) = self.0;
        let mut sender = Sender::new(&input, None);
        let mut key_bytes = Vec::new();
        let mut value_bytes = Vec::new();
        input.for_each(|(key, value)| {
            let reducer = sender.reducer_of(encode_part(&key, &mut key_bytes));
            let group_length = key_bytes.len() as u32;
            order(&value).append(&mut key_bytes);
            key_bytes.extend(group_length.to_le_bytes());
            value_bytes.clear();
            encode(&value, &mut value_bytes)?;
            sender.send(reducer, &key_bytes, &value_bytes)
        })?;
        sender.finish()
    }
}

type GroupFunction<K, V, R> = fn(K, &mut Group<V>) -> R;
/// Passes on what the function has returned, as one record or as many.
type PassOn<R, U> = fn(R, Sink<U>) -> Result<()>;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct MapGroups<K, V, R, U> {
    order: Order,
    function: Code<GroupFunction<K, V, R>>,
    pass_on: Code<PassOn<R, U>>,
}

impl<K, V, R, U> MapGroups<K, V, R, U> {
    pub fn new(order: Order, function: GroupFunction<K, V, R>, pass_on: PassOn<R, U>) -> Self {
        Self {
            order,
            function: Code(function),
            pass_on: Code(pass_on),
        }
    }
}

impl<K: KeyPart, V: DeserializeOwned + 'static, R: 'static, U: 'static> Operator
    for MapGroups<K, V, R, U>
{
    type In = ();
    type Out = U;

    fn run(self, input: Input<()>, out: Sink<U>) -> Result<()> {
        let group_length = |key: &[u8]| match self.order {
            Order::Any => None,
            Order::Sorted => Some(u32::from_le_bytes(*key.last_chunk()?) as usize),
        };
        input.task().describe_keys_with(K::describe_part);
        receive(input, group_length, |key, values| {
            let mut next = || match decode(values.next_ref()?) {
                Ok(value) => Some(value),
                Err(error) => {
                    values.group.fail(error);
                    None
                }
            };
            let result = (self.function.0)(decode_part(key)?, &mut Group { next: &mut next });
            (self.pass_on.0)(result, out)
        })
    }
}
