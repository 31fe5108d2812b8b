//! What one write request and its packets do to a replica. The sockets are in `transfer/`.

use std::sync::Arc;

use sengi_base::settings::MAX_REPLICATION;
use sengi_base::{ErrorKind, Result, fail};
use sengi_proto::fs::Block;
use sengi_proto::packet::Packet;
use sengi_proto::transfer::{OpWriteBlock, Stage};
use sengi_proto::{PacketChecksums, Stamp};

use super::replica::{Claim, Replica};
use super::replicas::{Store, TemporaryFiles};
use super::writer::{Durability, Writer};
use sengi_server::disk::Disk;

pub struct BlockReceiver<D: Disk> {
    writer: Writer<D>,
    /// Present when another DataNode sends a copy.
    temporary: Option<TemporaryFiles<D>>,
    stage: Stage,
    /// Those of the packets, which need not be the replica's.
    checksums: PacketChecksums,
    on_close: Durability,
}

impl<D: Disk> BlockReceiver<D> {
    /// Creates or reopens the replica of `block`, as the request's stage says.
    pub fn open(
        store: &Store<D>,
        block: Block,
        request: &OpWriteBlock,
        on_close: Durability,
    ) -> Result<Self> {
        let stage = request.stage();
        let checksums = PacketChecksums::try_from(request.requested_checksum)?;
        let checksum_kind = checksums.kind_to_store();
        if request.targets.len() >= MAX_REPLICATION as usize {
            fail!(
                InvalidInput,
                "a pipeline has at most {MAX_REPLICATION} nodes"
            );
        }
        let stamp = Stamp(request.latest_generation_stamp).max(block.stamp);
        let acknowledged = request.min_bytes_rcvd;
        let sent = request.max_bytes_rcvd;
        let mut temporary = None;
        let writer = match stage {
            Stage::Create => store.create_or_take_over(Block { stamp, ..block }, checksum_kind)?,
            Stage::Append | Stage::AppendRecovery | Stage::CloseRecovery => {
                store.reopen(block, stamp, acknowledged..=acknowledged)?
            }
            Stage::StreamingRecovery => store.reopen(block, stamp, acknowledged..=sent)?,
            Stage::TransferWriting | Stage::TransferFinalized => {
                let (writer, files) = store.create_temporary(block, checksum_kind)?;
                temporary = Some(files);
                writer
            }
            Stage::DataStreaming | Stage::Close => {
                fail!(InvalidInput, "a write cannot begin in stage {stage:?}")
            }
        };
        Ok(Self {
            writer,
            temporary,
            stage,
            checksums,
            on_close,
        })
    }

    pub fn claim(&self) -> &Claim<D> {
        self.writer.claim()
    }

    pub fn replica(&self) -> &Arc<Replica<D>> {
        self.writer.replica()
    }

    pub fn checksums(&self) -> PacketChecksums {
        self.checksums
    }

    pub fn is_copy(&self) -> bool {
        self.temporary.is_some()
    }

    pub fn verify(&self, packet: &Packet) -> Result<()> {
        if self
            .checksums
            .verified_length(&packet.data, &packet.checksums)
            < packet.data.len()
        {
            fail!(Damaged, "a packet arrived with a wrong checksum");
        }
        Ok(())
    }

    /// Stores a packet that has passed [`Self::verify`]. It may be acknowledged once this returns.
    pub fn receive(&mut self, store: &Store<D>, packet: &Packet) -> Result<()> {
        let outcome = self.write_and_commit(store, packet);
        if let Err(error) = &outcome {
            let replica = self.replica();
            tracing::warn!("cannot write {}: {error}", replica.path().display());
            if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NoSpace) {
                replica.volume.probe();
            }
        }
        outcome
    }

    fn write_and_commit(&mut self, store: &Store<D>, packet: &Packet) -> Result<()> {
        self.writer.write(packet, self.checksums)?;
        let is_last = packet.header.last_packet_in_block;
        if is_last {
            self.finish(store)?;
        }
        let is_synced_by_close = is_last && self.on_close == Durability::Synced;
        if packet.header.sync_block() && !is_synced_by_close {
            self.writer.sync()?;
        }
        Ok(())
    }

    /// Ends the block. A copy is always synced, since it replaces what was there.
    pub fn finish(&mut self, store: &Store<D>) -> Result<()> {
        let Some(temporary) = &self.temporary else {
            return self.writer.finalize(self.on_close);
        };
        if self.stage == Stage::TransferWriting {
            self.writer.sync()?;
        } else {
            self.writer.finalize(Durability::Synced)?;
        }
        store.install(self.writer.replica(), temporary)
    }

    /// Reports the replica to the NameNode, however the write went, and lets go of it.
    pub fn close(self, store: &Store<D>) {
        store.report(self.replica());
    }
}
