//! Hadoop's file checksum: an MD5 of each block's MD5 of its chunk checksums.

use md5::{Digest, Md5};
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Result, error, fail};
use sengi_net::Stream;
use sengi_proto::fs::{LocatedBlock, Node};
use sengi_proto::read_message;
use sengi_proto::transfer::{
    BaseHeader, BlockOpResponse, ChecksumType, MESSAGE_LIMIT, OpBlockChecksum,
    OpBlockChecksumResponse, Operation,
};

use super::Cluster;

pub struct FileChecksum {
    pub algorithm: String,
    pub bytes: Vec<u8>,
}

impl Cluster {
    pub fn checksum(&self, path: &str) -> Result<FileChecksum> {
        let entry = self.locate_all(path, 0)?;
        if entry.is_open {
            fail!(Busy, "{path}: it has no checksum while it is being written");
        }
        let mut blocks = Vec::new();
        for located in &entry.blocks {
            let missing = Err(error!(
                Unavailable,
                "no live DataNode has a sound replica of {}", located.block.id
            ));
            let ask =
                |outcome: Result<_>, node| outcome.or_else(|_| self.block_checksum(located, node));
            blocks.push(located.nodes.iter().fold(missing, ask).context(path)?);
        }
        let mut digests: Vec<u8> = blocks
            .iter()
            .flat_map(|block| block.md5.iter().copied())
            .collect();
        // Hadoop hashes its whole buffer, unused part included.
        digests.resize(digests.len().next_power_of_two().max(32), 0);
        let chunk_size = blocks.first().map_or(0, |first| first.bytes_per_crc);
        let chunks_per_block = blocks
            .first()
            .filter(|_| blocks.len() > 1)
            .map_or(0, |first| first.crc_per_block);
        let kind = match blocks.first().map(OpBlockChecksumResponse::crc_type) {
            Some(kind) if blocks.iter().any(|block| block.crc_type() != kind) => "MIXED",
            kind => kind.unwrap_or(ChecksumType::Crc32).as_str_name(),
        };
        Ok(FileChecksum {
            algorithm: format!("MD5-of-{chunks_per_block}MD5-of-{chunk_size}{kind}"),
            bytes: [
                &chunk_size.to_be_bytes()[..],
                &chunks_per_block.to_be_bytes(),
                &Md5::digest(digests),
            ]
            .concat(),
        })
    }

    fn block_checksum(
        &self,
        located: &LocatedBlock,
        node: &Node,
    ) -> Result<OpBlockChecksumResponse> {
        let mut stream =
            Stream::connect(&node.address, self.settings.get(&settings::SOCKET_TIMEOUT))
                .context(&node.name)?;
        OpBlockChecksum {
            header: BaseHeader::new(&self.id, located.block, located.token.as_deref()),
            options: None,
        }
        .send(&mut stream)?;
        let mut response: BlockOpResponse =
            read_message(&mut stream, MESSAGE_LIMIT).context(&node.name)?;
        response
            .checksum_response
            .take()
            .ok_or_else(|| error!(Other, "{}: {}", node.name, response.message()))
    }
}
