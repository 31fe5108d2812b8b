//! Hadoop's own framing of Snappy and LZ4. A block is its plain length, then packed chunks, each
//! after its length.

use std::io::{self, BufRead, Read, Write};

/// What Hadoop's readers have room for by default, less the most that packing can add.
const BLOCK_SIZE: usize = 200 << 10;
/// The largest chunk that is read. Hadoop writes 256 KiB by default.
const CHUNK_LIMIT: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum BlockCodec {
    Snappy,
    Lz4,
}

impl BlockCodec {
    /// Apart from the generic reader, so that it is compiled once, and always optimised.
    fn unpack(self, chunk: &[u8], plain: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Snappy => snap::raw::Decoder::new()
                .decompress(chunk, plain)
                .map_err(damaged),
            Self::Lz4 => lz4_flex::block::decompress_into(chunk, plain).map_err(damaged),
        }
    }
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("it is not in Hadoop's block format, or is damaged: {cause}"),
    )
}

pub struct BlockReader<R> {
    codec: BlockCodec,
    packed: R,
    left_in_block: usize,
    chunk: Vec<u8>,
    plain: Vec<u8>,
    position: usize,
}

impl<R: BufRead> BlockReader<R> {
    pub fn new(codec: BlockCodec, packed: R) -> Self {
        Self {
            codec,
            packed,
            left_in_block: 0,
            chunk: Vec::new(),
            plain: Vec::new(),
            position: 0,
        }
    }

    fn read_length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.packed.read_exact(&mut bytes)?;
        Ok(u32::from_be_bytes(bytes) as usize)
    }

    fn unpack_chunk(&mut self) -> io::Result<()> {
        let length = self.read_length()?;
        if length > CHUNK_LIMIT {
            return Err(damaged(format!("a chunk claims {length} bytes")));
        }
        self.chunk.resize(length, 0);
        self.packed.read_exact(&mut self.chunk)?;
        // The stated length is not trusted, and neither codec packs by more than 256 to 1.
        let room = self
            .left_in_block
            .min(CHUNK_LIMIT)
            .min(length.saturating_mul(256));
        self.plain.resize(room, 0);
        let unpacked = self.codec.unpack(&self.chunk, &mut self.plain)?;
        self.plain.truncate(unpacked);
        self.left_in_block -= unpacked;
        self.position = 0;
        Ok(())
    }
}

impl<R: BufRead> BufRead for BlockReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.position == self.plain.len() {
            match self.left_in_block {
                0 if self.packed.fill_buf()?.is_empty() => break,
                0 => self.left_in_block = self.read_length()?,
                _ => self.unpack_chunk()?,
            }
        }
        Ok(&self.plain[self.position..])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl<R: BufRead> Read for BlockReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

pub struct BlockWriter<W> {
    codec: BlockCodec,
    packed: W,
    plain: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(codec: BlockCodec, packed: W) -> Self {
        Self {
            codec,
            packed,
            plain: Vec::new(),
        }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.packed)
    }
}

impl<W: Write> Write for BlockWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.plain.len() == BLOCK_SIZE {
            self.flush()?;
        }
        self.plain
            .write(&bytes[..bytes.len().min(BLOCK_SIZE - self.plain.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.plain.is_empty() {
            return Ok(());
        }
        let chunk = match self.codec {
            BlockCodec::Snappy => snap::raw::Encoder::new().compress_vec(&self.plain)?,
            BlockCodec::Lz4 => lz4_flex::block::compress(&self.plain),
        };
        let lengths = [self.plain.len(), chunk.len()].map(|length| (length as u32).to_be_bytes());
        self.packed.write_all(lengths.as_flattened())?;
        self.plain.clear();
        self.packed.write_all(&chunk)
    }
}
