//! A stream of messages in both directions, such as heartbeats one way and orders the other.

use std::marker::PhantomData;

use bytes::Bytes;
use prost::Message;
use tokio::sync::mpsc;
use tonic::Streaming;

use super::codec;
use super::status::from_status;
use sengi_base::{Error, Result, error};

/// The largest message of a worker or a task. A client's request has the lower limit of its call.
pub const MESSAGE_LIMIT: usize = 64 << 20;

/// How many messages may wait in one direction of a stream.
pub const STREAM_QUEUE: usize = 64;

/// Both directions of a stream. Dropping either end closes it.
pub struct Link<In, Out> {
    incoming: Streaming<Bytes>,
    outgoing: mpsc::Sender<Bytes>,
    messages: PhantomData<fn(Out) -> In>,
}

impl<In, Out> Link<In, Out> {
    pub fn new(incoming: Streaming<Bytes>, outgoing: mpsc::Sender<Bytes>) -> Self {
        Self {
            incoming,
            outgoing,
            messages: PhantomData,
        }
    }

    /// A sender can be used while the link waits to receive.
    pub fn sender(&self) -> Sender<Out> {
        Sender {
            outgoing: self.outgoing.clone(),
            messages: PhantomData,
        }
    }
}

impl<In: Message + Default, Out: Message> Link<In, Out> {
    pub async fn receive(&mut self) -> Result<In> {
        match self.incoming.message().await {
            Ok(Some(encoded)) => codec::decode(encoded).map_err(from_status),
            Ok(None) => Err(closed()),
            Err(status) => Err(from_status(status)),
        }
    }

    pub async fn send(&mut self, message: Out) -> Result<()> {
        self.sender().send(message).await
    }
}

/// The outgoing direction of a [`Link`].
pub struct Sender<Out> {
    outgoing: mpsc::Sender<Bytes>,
    messages: PhantomData<fn(Out)>,
}

impl<Out: Message> Sender<Out> {
    pub async fn send(&self, message: Out) -> Result<()> {
        let room = self.outgoing.reserve().await.map_err(|_| closed())?;
        room.send(codec::encode(&message));
        Ok(())
    }
}

fn closed() -> Error {
    error!(Unavailable, "the stream closed")
}
