//! Writing a file: cutting the bytes into packets and blocks.

use std::time::Duration;

use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Error, Result, fail};
use sengi_proto::fs::{self, Entry, Lease};
use sengi_proto::packet::PACKET_SIZE;
use sengi_proto::{BlockId, CHUNK_SIZE, FILE_BLOCK_LIMIT};

use super::Cluster;
use super::lease::LeaseGuard;
use super::pipeline::{Pipeline, Route};
use crate::path::by_inode;

pub struct ClusterWriter {
    path: String,
    /// How long the file was when it was opened.
    first_length: u64,
    route: Route,
    pipeline: Pipeline,
    /// The next packet's data.
    buffer: Vec<u8>,
    /// The latest block of which the NameNode knows that it holds flushed bytes.
    recorded: Option<BlockId>,
    /// After a failure nobody knows which bytes are stored, so every later call fails in the same way.
    failure: Option<Error>,
    is_closed: bool,
    _lease: LeaseGuard,
}

impl ClusterWriter {
    pub(super) fn new(cluster: Cluster, path: &str, mut entry: Entry, lease: LeaseGuard) -> Self {
        let partial = entry.blocks.pop_if(|last| last.being_written);
        let route = Route {
            lease: Lease {
                file: entry.id,
                holder: lease.holder().to_owned(),
            },
            block_size: entry.block_size.max(CHUNK_SIZE as u64),
            kind: cluster.settings.get(&settings::CHECKSUM),
            previous: entry.blocks.pop().map(|last| last.block),
            failures: Vec::new(),
            cluster,
        };
        let (path, pipeline) = (path.to_owned(), Pipeline::new(partial));
        Self {
            path,
            first_length: entry.length,
            route,
            pipeline,
            buffer: Vec::new(),
            recorded: None,
            failure: None,
            is_closed: false,
            _lease: lease,
        }
    }

    pub fn file_id(&self) -> u64 {
        self.route.lease.file.0
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let blocks = self
            .first_length
            .saturating_add(bytes)
            .div_ceil(self.route.block_size);
        if blocks > FILE_BLOCK_LIMIT as u64 {
            fail!(
                InvalidInput,
                "{}: it would have {blocks} blocks, and a file has at most {FILE_BLOCK_LIMIT}; write it with a larger dfs.blocksize",
                self.path
            );
        }
        Ok(())
    }

    fn guarded(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).context(&self.path).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// A packet that starts inside a chunk ends with that chunk.
    fn packet_capacity(&self) -> usize {
        let within_chunk = self.pipeline.sent as usize % CHUNK_SIZE;
        let capacity = if within_chunk == 0 {
            PACKET_SIZE
        } else {
            CHUNK_SIZE - within_chunk
        };
        self.route
            .block_size
            .saturating_sub(self.pipeline.sent)
            .min(capacity as u64) as usize
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let room = self.packet_capacity() - self.buffer.len();
        let taken = &bytes[..bytes.len().min(room)];
        self.guarded(|writer| {
            writer.buffer.extend_from_slice(taken);
            if taken.len() == room {
                writer.send_buffer(false)
            } else {
                Ok(())
            }
        })?;
        Ok(taken.len())
    }

    fn send_buffer(&mut self, sync: bool) -> Result<()> {
        self.pipeline
            .send(&mut self.route, &mut self.buffer, false, sync)?;
        if self.pipeline.sent >= self.route.block_size {
            self.finish_block()
        } else {
            Ok(())
        }
    }

    fn finish_block(&mut self) -> Result<()> {
        if !self.pipeline.is_unused() {
            self.pipeline
                .send(&mut self.route, &mut self.buffer, true, false)?;
            self.pipeline.wait(&mut self.route, 0)?;
        }
        self.route.previous = self.pipeline.block().or(self.route.previous);
        self.pipeline = Pipeline::new(None);
        Ok(())
    }

    pub fn flush(&mut self, sync: bool) -> Result<()> {
        self.guarded(|writer| {
            if !writer.buffer.is_empty() || (sync && !writer.pipeline.is_unused()) {
                writer.send_buffer(sync)?;
            }
            writer.pipeline.wait(&mut writer.route, 0)?;
            // A block that has just been filled is still open at the NameNode, with no length.
            let last = writer.pipeline.block().or(writer.route.previous);
            if let Some(last) =
                last.filter(|last| writer.recorded.replace(last.id) != Some(last.id))
            {
                let (lease, last_block_length) = (writer.route.lease.clone(), last.length);
                writer
                    .route
                    .cluster
                    .namenode
                    .call(fs::RecordLengthRequest {
                        lease,
                        last_block_length,
                    })?;
            }
            Ok(())
        })
    }

    pub fn close(mut self) -> Result<()> {
        self.guarded(|writer| {
            if !writer.buffer.is_empty() {
                writer.send_buffer(false)?;
            }
            writer.finish_block()?;
            let Route {
                cluster,
                lease,
                previous,
                ..
            } = &writer.route;
            cluster.namenode.call(fs::CompleteRequest {
                lease: lease.clone(),
                last: *previous,
            })?;
            writer.is_closed = true;
            Ok(())
        })
    }
}

impl Drop for ClusterWriter {
    /// Other files may keep this client's lease alive, so the NameNode is asked to close this one.
    fn drop(&mut self) {
        if !self.is_closed {
            let Route { cluster, lease, .. } = &self.route;
            let request = fs::RecoverLeaseRequest {
                path: by_inode(lease.file.0),
                holder: Some(lease.holder.clone()),
            };
            if cluster
                .namenode
                .clone()
                .with_patience(Duration::ZERO)
                .call(request.clone())
                .is_err()
            {
                let namenode = cluster.namenode.clone();
                sengi_net::rpc::runtime().spawn(async move { namenode.send(request).await });
            }
        }
    }
}
