//! Messages as bytes, which is all that tonic sees of them.
//!
//! tonic's client and server are generic over their messages, and would be compiled anew for each
//! type of request. So sengi encodes and decodes on the outside, and they are compiled once.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// Fails with the status that gRPC prescribes for a message that cannot be parsed.
pub fn decode<M: Message + Default>(encoded: Bytes) -> Result<M, Status> {
    M::decode(encoded).map_err(undecodable)
}

fn undecodable(error: prost::DecodeError) -> Status {
    Status::internal(error.to_string())
}

/// Passes encoded messages through. Framing and size limits are still tonic's.
pub struct BytesCodec;

impl Codec for BytesCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, frame: &mut EncodeBuf<'_>) -> Result<(), Status> {
        frame.put_slice(&message);
        Ok(())
    }
}

impl Decoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }
}
