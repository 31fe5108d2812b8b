//! The sockets and clocks of a block that is being written. The rules are in `pipeline.rs`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings};
use sengi_net::Stream;
use sengi_net::pipeline::{BadLink, connect, read_ack, reconnect};
use sengi_net::rpc::Connection;
use sengi_proto::transfer::OpWriteBlock;

use super::pipeline::{OpenFile, PacketKind, Pipeline, SetUpReason, Step};
use super::sockets::IdleSockets;

/// How many packets may be unacknowledged. They are kept, to be sent again after a failure.
const WINDOW: usize = 12;
/// After a failed send, how long to look for the acknowledgement that says whose fault it was.
const BLAME_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Timeouts {
    socket: Duration,
    /// DataNodes close a connection that has been silent for their limit. One that may be near that
    /// is set up again.
    idle: Duration,
}

impl Timeouts {
    pub fn new(settings: &Settings) -> Self {
        Self {
            socket: settings.get(&settings::SOCKET_TIMEOUT),
            idle: settings.get(&settings::SILENCE_TIMEOUT) * 2 / 3,
        }
    }
}

pub struct Streamer {
    pipeline: Pipeline,
    stream: Option<Stream>,
    /// Where the stream leads.
    address: String,
    idle_sockets: Arc<IdleSockets>,
    last_sent: Instant,
    timeouts: Timeouts,
}

impl Streamer {
    /// Nothing is dialled until there is a packet.
    pub fn new(pipeline: Pipeline, timeouts: Timeouts, idle_sockets: Arc<IdleSockets>) -> Self {
        Self {
            pipeline,
            stream: None,
            address: String::new(),
            idle_sockets,
            last_sent: Instant::now(),
            timeouts,
        }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Turns to a new block, once the last packet of this one is acknowledged.
    pub fn next_block(&mut self) {
        if let Some(stream) = self.stream.take() {
            self.idle_sockets
                .keep(std::mem::take(&mut self.address), stream);
        }
        self.pipeline = Pipeline::default();
    }

    /// Sends `data`, and leaves an empty buffer in its place.
    pub fn send(
        &mut self,
        namenode: &Connection,
        file: &mut OpenFile,
        data: &mut Vec<u8>,
        kind: PacketKind,
    ) -> Result<()> {
        if self.pipeline.is_unused() {
            file.expire_exclusions(Instant::now());
        }
        self.wait(namenode, file, WINDOW - 1)?;
        self.pipeline.enqueue(file, data, kind);
        self.close_if_idle();
        let Some(stream) = &mut self.stream else {
            // A block's first packet always comes this way. The set-up ends by sending it.
            self.last_sent = Instant::now();
            return self.set_up(namenode, file, SetUpReason::NotConnected);
        };
        let written = self.pipeline.send_newest().write(stream);
        self.last_sent = Instant::now();
        if let Err(error) = written {
            let link = self.find_bad_link(error.into());
            self.recover(namenode, file, link)?;
        }
        Ok(())
    }

    /// Waits until at most `limit` packets are unacknowledged.
    pub fn wait(&mut self, namenode: &Connection, file: &mut OpenFile, limit: usize) -> Result<()> {
        while self.pipeline.unacknowledged().len() > limit {
            self.close_if_idle();
            if self.stream.is_none() {
                self.set_up(namenode, file, SetUpReason::NotConnected)?;
                continue;
            }
            match self.take_acknowledgement() {
                Ok(()) => self.pipeline.confirm_connection(),
                Err(link) => self.recover(namenode, file, link)?,
            }
        }
        Ok(())
    }

    fn close_if_idle(&mut self) {
        if self.stream.is_some() && self.last_sent.elapsed() > self.timeouts.idle {
            self.stream = None;
        }
    }

    fn take_acknowledgement(&mut self) -> Result<(), BadLink> {
        let stream = self.stream.as_mut().expect("the pipeline is connected");
        let oldest = &self.pipeline.unacknowledged()[0];
        read_ack(stream, oldest.header.seqno)?;
        self.pipeline.acknowledge();
        Ok(())
    }

    /// A send fails at the first node, whichever is at fault. An acknowledgement may know better.
    fn find_bad_link(&mut self, otherwise: BadLink) -> BadLink {
        if let Some(stream) = &mut self.stream {
            let _ = stream.set_timeout(BLAME_WAIT);
        }
        while !self.pipeline.unacknowledged().is_empty() {
            if let Err(link) = self.take_acknowledgement() {
                return link;
            }
        }
        otherwise
    }

    fn recover(&mut self, namenode: &Connection, file: &mut OpenFile, link: BadLink) -> Result<()> {
        let why = if self.last_sent.elapsed() >= self.timeouts.socket {
            SetUpReason::TimedOut(link)
        } else {
            SetUpReason::Failed(link)
        };
        self.set_up(namenode, file, why)
    }

    /// Carries out the pipeline's steps, until all that is unacknowledged is on a new connection.
    fn set_up(
        &mut self,
        namenode: &Connection,
        file: &mut OpenFile,
        why: SetUpReason,
    ) -> Result<()> {
        self.stream = None;
        // Kept aside until the NameNode has agreed to it, so that an error closes it.
        let mut dialled = None;
        let mut step = self.pipeline.set_up(file, why, Instant::now());
        loop {
            step = match step {
                Step::AbandonBlock(request) => {
                    namenode.call(request)?;
                    self.pipeline.block_abandoned(file)
                }
                Step::AddBlock(request) => {
                    let added = namenode.call(request)?;
                    self.pipeline.block_added(file, added)?
                }
                Step::NewStamp(request) => {
                    let issued = namenode.call(request)?;
                    self.pipeline.stamp_issued(file, issued)?
                }
                Step::Connect { address, request } => {
                    self.address = address;
                    match self.connect(namenode, &request) {
                        Ok(stream) => {
                            dialled = Some(stream);
                            self.pipeline.connected(file)
                        }
                        Err(link) => self.pipeline.node_failed(file, link, Instant::now()),
                    }
                }
                Step::UpdatePipeline(request) => {
                    namenode.call(request)?;
                    self.pipeline.pipeline_updated()
                }
                Step::SendPackets => {
                    let stream = dialled
                        .take()
                        .expect("a connection comes before the packets");
                    let Err(link) = self.send_unacknowledged(stream) else {
                        return Ok(());
                    };
                    self.stream = None;
                    self.pipeline.node_failed(file, link, Instant::now())
                }
            };
        }
    }

    fn connect(&self, namenode: &Connection, request: &OpWriteBlock) -> Result<Stream, BadLink> {
        let timeout = self.timeouts.socket;
        if let Some(idle) = self.idle_sockets.take(&self.address)
            && let Some(outcome) = reconnect(idle, request, timeout)
        {
            return outcome;
        }
        connect(&self.address, namenode.credentials(), request, timeout)
    }

    fn send_unacknowledged(&mut self, stream: Stream) -> Result<(), BadLink> {
        let stream = self.stream.insert(stream);
        for packet in self.pipeline.unacknowledged() {
            if let Err(error) = packet.write(stream) {
                return Err(self.find_bad_link(error.into()));
            }
        }
        self.last_sent = Instant::now();
        Ok(())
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
        let timeouts = Timeouts {
            socket: Duration::from_secs(1),
            idle: Duration::from_secs(40),
        };
        let mut streamer = Streamer::new(Pipeline::default(), timeouts, Arc::default());
        streamer.stream = Some(Stream::new(socket, timeouts.socket).unwrap());

        // The DataNode hears nothing of a wait, so its own count of the silence goes on.
        streamer.last_sent -= Duration::from_secs(25);
        streamer.close_if_idle();
        assert!(streamer.stream.is_some());
        streamer.last_sent -= Duration::from_secs(25);
        streamer.close_if_idle();
        assert!(streamer.stream.is_none());
    }
}
