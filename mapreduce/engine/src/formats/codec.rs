//! Compression, chosen by a file's suffix or by the name of Hadoop's codec class.

use std::io::{self, BufRead, BufReader, Write};

use sengi_base::{Result, error, fail};

use super::blocks::{BlockCodec, BlockReader, BlockWriter};

const BUFFER_SIZE: usize = 256 << 10;
const CLASS_PACKAGE: &str = "org.apache.hadoop.io.compress.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Deflate,
    Gzip,
    Bzip2,
    Zstd,
    Snappy,
    Lz4,
}

struct Known {
    codec: Codec,
    suffix: &'static str,
    class: &'static str,
}

impl Known {
    const fn new(codec: Codec, suffix: &'static str, class: &'static str) -> Self {
        Self {
            codec,
            suffix,
            class,
        }
    }

    fn is_called(&self, name: &str) -> bool {
        let names = [
            self.class,
            self.class.trim_end_matches("Codec"),
            &self.suffix[1..],
        ];
        names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

const KNOWN: [Known; 7] = [
    Known::new(Codec::Deflate, ".deflate", "DefaultCodec"),
    Known::new(Codec::Deflate, ".deflate", "DeflateCodec"),
    Known::new(Codec::Gzip, ".gz", "GzipCodec"),
    Known::new(Codec::Bzip2, ".bz2", "BZip2Codec"),
    Known::new(Codec::Zstd, ".zst", "ZStandardCodec"),
    Known::new(Codec::Snappy, ".snappy", "SnappyCodec"),
    Known::new(Codec::Lz4, ".lz4", "Lz4Codec"),
];

/// A compressor, whose end has to be written before the file is closed.
pub trait Encoder<W>: Write + Send {
    fn finish(self: Box<Self>) -> io::Result<W>;
}

macro_rules! encoders {
    ($($type:ty),*) => {$(
        impl<W: Write + Send> Encoder<W> for $type {
            fn finish(self: Box<Self>) -> io::Result<W> {
                (*self).finish()
            }
        }
    )*};
}
encoders!(
    flate2::write::ZlibEncoder<W>,
    flate2::write::GzEncoder<W>,
    bzip2::write::BzEncoder<W>,
    zstd::Encoder<'static, W>,
    BlockWriter<W>
);

impl Codec {
    pub fn of_file(path: &str) -> Option<Self> {
        let known = KNOWN.iter().find(|known| path.ends_with(known.suffix))?;
        Some(known.codec)
    }

    /// Takes a class, with or without its package, or a short name such as `gzip`.
    pub fn named(name: &str) -> Result<Self> {
        let short = name.trim().trim_start_matches(CLASS_PACKAGE);
        if let Some(known) = KNOWN.iter().find(|known| known.is_called(short)) {
            return Ok(known.codec);
        }
        if short == "zstd" {
            return Ok(Self::Zstd);
        }
        let classes = KNOWN.map(|known| known.class).join(", ");
        fail!(
            Unsupported,
            "the codec {name} is not provided; those of {CLASS_PACKAGE} are {classes}"
        )
    }

    fn known(self) -> &'static Known {
        let known = KNOWN.iter().find(|known| known.codec == self);
        known.expect("every codec is listed")
    }

    pub fn suffix(self) -> &'static str {
        self.known().suffix
    }

    /// With its package.
    pub fn class(self) -> String {
        format!("{CLASS_PACKAGE}{}", self.known().class)
    }

    /// Reads every member. Input that ends inside one is an error.
    pub fn decode<'a>(
        self,
        packed: impl BufRead + Send + 'a,
    ) -> Result<Box<dyn BufRead + Send + 'a>> {
        let decoder = self.decode_unbuffered(packed)?;
        Ok(Box::new(BufReader::with_capacity(BUFFER_SIZE, decoder)))
    }

    pub fn decode_unbuffered<'a>(
        self,
        mut packed: impl BufRead + Send + 'a,
    ) -> Result<Box<dyn io::Read + Send + 'a>> {
        fn boxed<'a>(reader: impl io::Read + Send + 'a) -> Box<dyn io::Read + Send + 'a> {
            Box::new(Unpacking(reader))
        }
        if packed.fill_buf()?.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        Ok(match self {
            Self::Deflate => boxed(ZlibMembers(Some(flate2::bufread::ZlibDecoder::new(packed)))),
            Self::Gzip => boxed(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Bzip2 => boxed(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Zstd => boxed(zstd::Decoder::with_buffer(packed)?),
            Self::Snappy => boxed(BlockReader::new(BlockCodec::Snappy, packed)),
            Self::Lz4 => boxed(BlockReader::new(BlockCodec::Lz4, packed)),
        })
    }

    pub fn encode<W: Write + Send + 'static>(self, file: W) -> Result<Box<dyn Encoder<W>>> {
        Ok(match self {
            Self::Deflate => Box::new(flate2::write::ZlibEncoder::new(file, Default::default())),
            Self::Gzip => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
            Self::Bzip2 => Box::new(bzip2::write::BzEncoder::new(
                file,
                bzip2::Compression::best(),
            )),
            Self::Zstd => Box::new(zstd::Encoder::new(file, 0)?),
            Self::Snappy => Box::new(BlockWriter::new(BlockCodec::Snappy, file)),
            Self::Lz4 => Box::new(BlockWriter::new(BlockCodec::Lz4, file)),
        })
    }
}

/// Says what a decoder's errors mean for the file. Those of the file system below it pass as they
/// are.
struct Unpacking<R>(R);

impl<R: io::Read> io::Read for Unpacking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|cause| match cause.downcast::<sengi_base::Error>() {
                Ok(own) => own.into(),
                Err(cause) => error!(
                    Damaged,
                    "the compressed data is truncated or damaged: {cause}"
                )
                .into(),
            })
    }
}

/// Concatenated zlib streams, for which flate2 has no reader.
struct ZlibMembers<R>(Option<flate2::bufread::ZlibDecoder<R>>);

impl<R: BufRead> io::Read for ZlibMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() || member.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            self.0 = self
                .0
                .take()
                .map(|ended| flate2::bufread::ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn pack(codec: Codec, content: &[u8]) -> Vec<u8> {
        let mut encoder = codec.encode(Vec::new()).unwrap();
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    }

    fn unpack(codec: Codec, packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        codec
            .decode(packed)?
            .read_to_end(&mut content)
            .map(|_| content)
    }

    #[test]
    fn concatenated_members_are_all_read_and_a_cut_one_is_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let content: Vec<u8> = (0..600_000).map(|_| random.u8(b'a'..b'e')).collect();
        for Known { codec, .. } in KNOWN {
            let packed = [
                pack(codec, &content),
                pack(codec, b""),
                pack(codec, b"more"),
            ]
            .concat();
            assert!(
                unpack(codec, &packed).unwrap() == [&content[..], b"more"].concat(),
                "{codec:?}"
            );
            for cut in [3, 1000, packed.len() - 1] {
                assert!(
                    unpack(codec, &packed[..cut]).is_err(),
                    "{codec:?} cut at {cut}"
                );
            }
        }
    }
}
