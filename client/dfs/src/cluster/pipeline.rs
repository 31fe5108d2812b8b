//! Writing one block through a chain of DataNodes, and going on without those that fail.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, fail};
use sengi_net::Stream;
use sengi_net::pipeline::{self, BadLink};
use sengi_proto::fs::{self, Block, Lease, LocatedBlock};
use sengi_proto::packet::{Packet, PacketHeader};
use sengi_proto::transfer::{ClientOperationHeader, OpWriteBlock, Stage};
use sengi_proto::{ChecksumKind, Stamp};

use super::Cluster;

/// How many packets may be unacknowledged. They are kept, to be sent again after a failure.
const WINDOW: usize = 12;
/// After a failed send, how long to look for the acknowledgement that says whose fault it was.
const BLAME_WAIT: Duration = Duration::from_millis(500);

/// What lasts from one block of a file to the next.
pub struct Route {
    pub cluster: Cluster,
    pub lease: Lease,
    pub block_size: u64,
    pub kind: ChecksumKind,
    /// The last block that is finished.
    pub previous: Option<Block>,
    pub failures: Vec<(fs::Node, String, Instant)>,
}

impl Route {
    /// DataNodes close a connection that has been silent for their limit. One that may be near that is set up again.
    fn idle_limit(&self) -> Duration {
        self.cluster.settings.get(&settings::SILENCE_TIMEOUT) * 2 / 3
    }

    /// How long a node that failed is kept out of this file's next blocks: longer than it costs to try it again.
    fn exclusion(&self) -> Duration {
        self.cluster.settings.get(&settings::SOCKET_TIMEOUT) * 3 / 2
    }

    fn add_block(&mut self) -> Result<LocatedBlock> {
        let excluded = self.failures.iter().map(|(node, cause, _)| fs::Exclusion {
            node: node.id,
            reason: cause.clone(),
        });
        self.cluster.namenode.call(fs::AddBlockRequest {
            lease: self.lease.clone(),
            previous: self.previous,
            excluded: excluded.collect(),
            writer_node: self.cluster.settings.get(&settings::CLIENT_NODE),
        })
    }
}

pub struct Pipeline {
    /// Its length is what has been acknowledged. Absent until the NameNode has been asked for one.
    block: Option<Block>,
    nodes: Vec<fs::Node>,
    stream: Option<Stream>,
    unacknowledged: VecDeque<Packet>,
    spare: Vec<Packet>,
    pub sent: u64,
    next_seqno: i64,
    last_sent: Instant,
    /// Nothing has been acknowledged since the stream last had nothing to do.
    was_at_rest: bool,
    /// The route's, as of when the stream was set up.
    idle_limit: Duration,
}

impl Pipeline {
    /// For a new block, or for one that is being appended to. Nothing is dialled until there is a packet.
    pub fn new(existing: Option<LocatedBlock>) -> Self {
        let (block, nodes) = existing
            .map(|located| (located.block, located.nodes))
            .unzip();
        Self {
            sent: block.map_or(0, |block| block.length),
            block,
            nodes: nodes.unwrap_or_default(),
            stream: None,
            unacknowledged: VecDeque::new(),
            spare: Vec::new(),
            next_seqno: 0,
            last_sent: Instant::now(),
            was_at_rest: false,
            idle_limit: Duration::ZERO,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.next_seqno == 0
    }

    pub fn block(&self) -> Option<Block> {
        self.block
    }

    /// Sends `data`, and leaves an empty buffer in its place.
    pub fn send(
        &mut self,
        route: &mut Route,
        data: &mut Vec<u8>,
        is_last: bool,
        sync: bool,
    ) -> Result<()> {
        // Never while a block is being set up, whose tries end when every node has failed.
        if self.is_unused() {
            let exclusion = route.exclusion();
            route
                .failures
                .retain(|(_, _, time)| time.elapsed() < exclusion);
        }
        self.wait(route, WINDOW - 1)?;
        let mut packet = self.spare.pop().unwrap_or_default();
        std::mem::swap(&mut packet.data, data);
        data.clear();
        packet.checksums.clear();
        route.kind.extend(&mut packet.checksums, &packet.data);
        let header = PacketHeader::data(self.sent, self.next_seqno, packet.data.len());
        packet.header = PacketHeader {
            last_packet_in_block: is_last,
            sync_block: sync.then_some(true),
            ..header
        };
        (self.sent, self.next_seqno) = (packet.header.end(), self.next_seqno + 1);
        let is_at_rest = self.unacknowledged.is_empty();
        let sent = self.live_stream().map(|stream| packet.write(stream));
        self.was_at_rest |= is_at_rest && sent.is_some();
        self.last_sent = Instant::now();
        self.unacknowledged.push_back(packet);
        match sent {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) => {
                let culprit = self.find_culprit(error.into());
                self.set_up(route, Some(culprit))
            }
            None => self.set_up(route, None),
        }
    }

    /// Waits until at most `limit` packets are unacknowledged.
    pub fn wait(&mut self, route: &mut Route, limit: usize) -> Result<()> {
        while self.unacknowledged.len() > limit {
            if self.live_stream().is_none() {
                self.set_up(route, None)?;
            } else if let Err(culprit) = self.take_acknowledgement() {
                self.set_up(route, Some(culprit))?;
            } else {
                self.was_at_rest = false;
            }
        }
        Ok(())
    }

    fn live_stream(&mut self) -> Option<&mut Stream> {
        self.stream
            .take_if(|_| self.last_sent.elapsed() > self.idle_limit);
        self.stream.as_mut()
    }

    fn take_acknowledgement(&mut self) -> Result<(), BadLink> {
        if let (Some(stream), Some(block), Some(oldest)) = (
            &mut self.stream,
            &mut self.block,
            self.unacknowledged.front(),
        ) {
            pipeline::read_ack(stream, oldest.header.seqno)?;
            block.length = oldest.header.end();
        }
        self.spare.extend(self.unacknowledged.pop_front());
        Ok(())
    }

    fn find_culprit(&mut self, otherwise: BadLink) -> BadLink {
        let _ = self
            .stream
            .as_ref()
            .map(|stream| stream.set_timeout(BLAME_WAIT));
        (0..self.unacknowledged.len())
            .find_map(|_| self.take_acknowledgement().err())
            .unwrap_or(otherwise)
    }

    /// Dials the nodes that are left, and sends all that is unacknowledged.
    fn set_up(&mut self, route: &mut Route, mut culprit: Option<BadLink>) -> Result<()> {
        // A DataNode that is short of places hangs up on a resting writer, and is none the worse for that.
        let has_timed_out =
            self.last_sent.elapsed() >= route.cluster.settings.get(&settings::SOCKET_TIMEOUT);
        if std::mem::take(&mut self.was_at_rest) && !has_timed_out {
            culprit = None;
        }
        loop {
            self.stream = None;
            if let Some(BadLink { position, cause }) =
                culprit.take().filter(|_| !self.nodes.is_empty())
            {
                let node = self.nodes.remove(position.min(self.nodes.len() - 1));
                tracing::debug!("{} leaves the pipeline: {cause}", node.name);
                route.failures.push((node, cause, Instant::now()));
                // While nothing is acknowledged, a new block on a full set of nodes costs nothing.
                if let Some(block) = self.block.take_if(|block| block.length == 0) {
                    route.cluster.namenode.call(fs::AbandonBlockRequest {
                        lease: route.lease.clone(),
                        block: block.id,
                    })?;
                }
            }
            match self.dial(route)? {
                Ok(stream) => {
                    self.idle_limit = route.idle_limit();
                    let stream = self.stream.insert(stream);
                    let Err(error) = self
                        .unacknowledged
                        .iter()
                        .try_for_each(|packet| packet.write(stream))
                    else {
                        self.last_sent = Instant::now();
                        return Ok(());
                    };
                    culprit = Some(self.find_culprit(error.into()));
                }
                Err(link) => culprit = Some(link),
            }
        }
    }

    /// The outer error ends the write. The inner one names a node to go on without.
    fn dial(&mut self, route: &mut Route) -> Result<Result<Stream, BadLink>> {
        let (block, stage, stamp, token) = match self.block {
            Some(block) => {
                let renewed = route.cluster.namenode.call(fs::NewStampRequest {
                    lease: route.lease.clone(),
                })?;
                (
                    block,
                    Stage::StreamingRecovery,
                    renewed.block.stamp,
                    renewed.token,
                )
            }
            None => {
                let LocatedBlock {
                    block,
                    nodes,
                    token,
                    ..
                } = route.add_block()?;
                (self.block, self.nodes) = (Some(block), nodes);
                (
                    Block {
                        length: route.block_size,
                        ..block
                    },
                    Stage::Create,
                    Stamp(0),
                    token,
                )
            }
        };
        let Some((first, rest)) = self.nodes.split_first() else {
            let causes: Vec<_> = route
                .failures
                .iter()
                .map(|(node, cause, _)| format!("{}: {cause}", node.name))
                .collect();
            fail!(
                Unavailable,
                "every DataNode that was writing {} has failed ({})",
                block.id,
                causes.join("; ")
            );
        };
        let request = OpWriteBlock {
            header: ClientOperationHeader::new(
                &route.cluster.id,
                block,
                token.as_deref(),
                &route.lease.holder,
            ),
            targets: rest.iter().map(Into::into).collect(),
            stage: stage.into(),
            pipeline_size: self.nodes.len() as u32,
            min_bytes_rcvd: self.block.map_or(0, |block| block.length),
            max_bytes_rcvd: self.sent,
            latest_generation_stamp: stamp.0,
            requested_checksum: route.kind.into(),
        };
        let connected = pipeline::connect(
            &first.address,
            &request,
            route.cluster.settings.get(&settings::SOCKET_TIMEOUT),
        );
        if connected.is_ok() && stage != Stage::Create {
            let (block, nodes) = (
                Block { stamp, ..block },
                self.nodes.iter().map(|node| node.id).collect(),
            );
            route.cluster.namenode.call(fs::UpdatePipelineRequest {
                lease: route.lease.clone(),
                block,
                nodes,
            })?;
            self.block = Some(block);
        }
        Ok(connected)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn waiting_for_acknowledgements_does_not_keep_a_stream_fresh() {
        let datanode = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(datanode.local_addr().unwrap()).unwrap();
        let mut pipeline = Pipeline::new(None);
        pipeline.stream = Some(Stream::new(socket, Duration::from_secs(1)).unwrap());
        pipeline.idle_limit = Duration::from_secs(40);

        // The DataNode hears nothing of a wait, so its own count of the silence goes on.
        pipeline.last_sent -= Duration::from_secs(25);
        assert!(pipeline.live_stream().is_some());
        pipeline.last_sent -= Duration::from_secs(25);
        assert!(pipeline.live_stream().is_none());
    }
}
