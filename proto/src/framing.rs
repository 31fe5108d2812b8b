//! Messages on a byte stream, each after its length as a varint.

use std::io::{self, Read, Write};

use prost::Message;

pub fn write_message(stream: &mut impl Write, message: &impl Message) -> io::Result<()> {
    stream.write_all(&message.encode_length_delimited_to_vec())
}

/// Reads one message of at most `limit` bytes, and nothing after it.
pub fn read_message<M: Message + Default>(stream: &mut impl Read, limit: usize) -> io::Result<M> {
    let length = read_length(stream)?;
    if length > limit {
        let message = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    Ok(M::decode(&body[..])?)
}

/// Reads byte by byte, since only a varint's last byte shows that it is the last.
fn read_length(stream: &mut impl Read) -> io::Result<usize> {
    const LONGEST_VARINT: usize = 10;
    const MORE_FOLLOWS: u8 = 0x80;
    let mut varint = Vec::new();
    while varint.len() < LONGEST_VARINT {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        varint.push(byte[0]);
        if byte[0] & MORE_FOLLOWS == 0 {
            break;
        }
    }
    Ok(prost::decode_length_delimiter(&varint[..])?)
}
