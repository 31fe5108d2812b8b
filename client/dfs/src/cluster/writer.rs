//! Writing a file: cutting the bytes into packets and blocks.

use std::time::Duration;

use sengi_base::{Context, Error, ErrorKind, Result, fail};
use sengi_net::rpc;
use sengi_proto::FILE_BLOCK_LIMIT;
use sengi_proto::fs::{self, Block, Entry};

use super::Cluster;
use super::lease::LeaseGuard;
use super::pipeline::{OpenFile, PacketKind};
use super::streamer::{Streamer, Timeouts};
use crate::path::by_inode;

pub struct ClusterWriter {
    path: String,
    /// How long the file was when it was opened.
    first_length: u64,
    cluster: Cluster,
    file: OpenFile,
    streamer: Streamer,
    /// The next packet's data.
    buffer: Vec<u8>,
    /// The last block as the NameNode was last told of it.
    recorded: Option<Block>,
    /// After a failure nobody knows which bytes are stored, so every later call fails with it.
    failure: Option<Error>,
    is_closed: bool,
    lease_guard: LeaseGuard,
}

impl ClusterWriter {
    pub(super) fn new(cluster: Cluster, path: &str, entry: Entry, lease: LeaseGuard) -> Self {
        let first_length = entry.length;
        let (file, pipeline) =
            OpenFile::new(entry, lease.holder(), cluster.id.clone(), &cluster.settings);
        Self {
            path: path.to_owned(),
            first_length,
            streamer: Streamer::new(
                pipeline,
                Timeouts::new(&cluster.settings),
                cluster.sockets.clone(),
            ),
            cluster,
            file,
            buffer: Vec::new(),
            recorded: None,
            failure: None,
            is_closed: false,
            lease_guard: lease,
        }
    }

    pub fn file_id(&self) -> u64 {
        self.file.lease.file.0
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let length = self.first_length.saturating_add(bytes);
        let blocks = length.div_ceil(self.file.block_size);
        if blocks > FILE_BLOCK_LIMIT as u64 {
            fail!(
                InvalidInput,
                "{}: it would have {blocks} blocks, and a file has at most {FILE_BLOCK_LIMIT}; \
                 write it with a larger dfs.blocksize",
                self.path
            );
        }
        Ok(())
    }

    /// Takes a step unless an earlier one has failed, and remembers its failure.
    fn guarded(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).context(&self.path).err();
        }
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let room = self.streamer.pipeline().packet_capacity(&self.file) - self.buffer.len();
        let taken = &bytes[..bytes.len().min(room)];
        self.guarded(|writer| {
            writer.buffer.extend_from_slice(taken);
            if taken.len() == room {
                writer.send_buffer(PacketKind::Data)?;
            }
            Ok(())
        })?;
        Ok(taken.len())
    }

    fn send_packet(&mut self, kind: PacketKind) -> Result<()> {
        let namenode = &self.cluster.namenode;
        self.streamer
            .send(namenode, &mut self.file, &mut self.buffer, kind)
    }

    fn wait_for_acknowledgements(&mut self) -> Result<()> {
        self.streamer
            .wait(&self.cluster.namenode, &mut self.file, 0)
    }

    fn send_buffer(&mut self, kind: PacketKind) -> Result<()> {
        self.send_packet(kind)?;
        if self.streamer.pipeline().is_full(&self.file) {
            self.finish_block()?;
        }
        Ok(())
    }

    fn finish_block(&mut self) -> Result<()> {
        if !self.streamer.pipeline().is_unused() {
            self.send_packet(PacketKind::Last)?;
            self.wait_for_acknowledgements()?;
        }
        if let Some(block) = self.streamer.pipeline().block() {
            self.file.previous = Some(block);
        }
        self.streamer.next_block();
        Ok(())
    }

    pub fn hflush(&mut self) -> Result<()> {
        self.flush(PacketKind::Data)
    }

    pub fn hsync(&mut self) -> Result<()> {
        self.flush(PacketKind::Sync)
    }

    fn flush(&mut self, kind: PacketKind) -> Result<()> {
        self.guarded(|writer| {
            let must_sync_earlier_packets =
                kind == PacketKind::Sync && !writer.streamer.pipeline().is_unused();
            if !writer.buffer.is_empty() || must_sync_earlier_packets {
                writer.send_buffer(kind)?;
            }
            writer.wait_for_acknowledgements()?;
            writer.record_length(kind)
        })
    }

    /// Tells the NameNode how long the last block is. That it holds flushed bytes need be said only once,
    /// but a snapshot has to have all that was synced.
    fn record_length(&mut self, kind: PacketKind) -> Result<()> {
        // A block that has just been filled is still under construction there, with no length.
        let last = self.streamer.pipeline().block().or(self.file.previous);
        let Some(last) = last else { return Ok(()) };
        let is_known = match self.recorded {
            Some(recorded) if kind == PacketKind::Sync => recorded == last,
            Some(recorded) => recorded.id == last.id,
            None => false,
        };
        if !is_known {
            self.recorded = Some(last);
            self.cluster.namenode.call(fs::RecordLengthRequest {
                lease: self.file.lease.clone(),
                last_block_length: last.length,
            })?;
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<()> {
        self.complete()
    }

    fn complete(&mut self) -> Result<()> {
        self.guarded(|writer| {
            if !writer.buffer.is_empty() {
                writer.send_buffer(PacketKind::Data)?;
            }
            writer.finish_block()?;
            writer.cluster.namenode.call(fs::CompleteRequest {
                lease: writer.file.lease.clone(),
                last: writer.file.previous,
            })?;
            writer.is_closed = true;
            Ok(())
        })
    }
}

impl Drop for ClusterWriter {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        if self.failure.is_none() {
            match self.complete() {
                Ok(()) => return,
                // Whoever deletes a file does not miss its last bytes.
                Err(error)
                    if matches!(error.kind(), ErrorKind::LeaseLost | ErrorKind::NotFound) => {}
                Err(error) => {
                    tracing::warn!("a file that was not closed may lack its end: {error}")
                }
            }
        }
        // Other files may keep this client's lease alive, so the NameNode is asked to close this one.
        let lease = &self.file.lease;
        let request = fs::RecoverLeaseRequest {
            path: by_inode(lease.file.0),
            holder: Some(lease.holder.clone()),
        };
        // One try here, and any further ones in the background.
        let without_retries = self
            .cluster
            .namenode
            .clone()
            .with_wait_limit(Duration::ZERO);
        if without_retries.call(request.clone()).is_err() {
            self.lease_guard.note_stray_file();
            let namenode = self.cluster.namenode.clone();
            rpc::runtime().spawn(async move { namenode.send(request).await });
        }
    }
}
