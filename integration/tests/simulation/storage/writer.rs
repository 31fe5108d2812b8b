//! A client's writer: the production pipeline rules, with messages in place of sockets.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sengi_base::{Error, Result, Settings};
use sengi_dfs::pipeline::{OpenFile, PacketKind, Pipeline, SetUpReason, Step};
use sengi_net::pipeline::BadLink;
use sengi_proto::fs::{self, Entry};
use sengi_proto::packet::Packet;
use sengi_proto::transfer::OpWriteBlock;

use super::Storage;
use super::calls::{Account, Request};
use super::datanode::Connection;

pub struct Writer<'a> {
    storage: &'a Storage,
    host: usize,
    account: Account,
    file: OpenFile,
    pipeline: Pipeline,
    /// One for each node of the pipeline, or none before it is set up.
    connections: Vec<Connection>,
    /// Stands for the start of virtual time.
    origin: Instant,
}

impl<'a> Writer<'a> {
    pub fn new(
        storage: &'a Storage,
        host: usize,
        account: Account,
        entry: Entry,
        holder: &str,
    ) -> Self {
        let (file, pipeline) =
            OpenFile::new(entry, holder, "simulated".into(), &Settings::default());
        Self {
            storage,
            host,
            account,
            file,
            pipeline,
            connections: Vec::new(),
            origin: Instant::now(),
        }
    }

    fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.storage.world.now())
    }

    async fn ask<R: Request>(&self, request: R) -> Result<R::Reply> {
        self.storage.ask(self.host, self.account, request).await
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let capacity = self.pipeline.packet_capacity(&self.file);
            let (packet, rest) = bytes.split_at(bytes.len().min(capacity));
            self.send(packet, PacketKind::Data).await?;
            if self.pipeline.is_full(&self.file) {
                self.finish_block().await?;
            }
            bytes = rest;
        }
        Ok(())
    }

    pub async fn sync(&mut self) -> Result<()> {
        if !self.pipeline.is_unused() {
            self.send(&[], PacketKind::Sync).await?;
        }
        self.wait_for_acknowledgements().await?;
        if let Some(last) = self.pipeline.block().or(self.file.previous) {
            let request = fs::RecordLengthRequest {
                lease: self.file.lease.clone(),
                last_block_length: last.length,
            };
            self.ask(request).await?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.finish_block().await?;
        let request = fs::CompleteRequest {
            lease: self.file.lease.clone(),
            last: self.file.previous,
        };
        self.ask(request).await?;
        Ok(())
    }

    async fn finish_block(&mut self) -> Result<()> {
        if !self.pipeline.is_unused() {
            self.send(&[], PacketKind::Last).await?;
            self.wait_for_acknowledgements().await?;
        }
        self.file.previous = self.pipeline.block().or(self.file.previous);
        self.pipeline = Pipeline::default();
        self.connections.clear();
        Ok(())
    }

    /// The packet sets out when the writer next waits.
    async fn send(&mut self, bytes: &[u8], kind: PacketKind) -> Result<()> {
        if self.pipeline.is_unused() {
            self.file.expire_exclusions(self.now());
        }
        self.pipeline.enqueue(&self.file, &mut bytes.to_vec(), kind);
        if self.connections.is_empty() {
            return self.set_up(SetUpReason::NotConnected).await;
        }
        self.pipeline.send_newest();
        Ok(())
    }

    pub async fn wait_for_acknowledgements(&mut self) -> Result<()> {
        let world = &self.storage.world;
        while !self.pipeline.unacknowledged().is_empty() {
            let packets = self.pipeline.unacknowledged();
            let count = 1 + world.below(packets.len() as u64) as usize;
            match self.transmit(packets, count).await {
                Ok(()) => {
                    for _ in 0..count {
                        self.pipeline.acknowledge();
                    }
                    self.pipeline.confirm_connection();
                }
                Err(link) if world.below(2) == 0 => self.set_up(SetUpReason::Failed(link)).await?,
                Err(link) => self.set_up(SetUpReason::TimedOut(link)).await?,
            }
            self.pipeline.check_invariants();
        }
        Ok(())
    }

    async fn set_up(&mut self, why: SetUpReason) -> Result<()> {
        let now = self.now();
        let mut step = self.pipeline.set_up(&mut self.file, why, now);
        loop {
            let host = self.host;
            self.storage
                .world
                .note(|| format!("host {host} takes {step:?}"));
            step = match step {
                Step::AbandonBlock(request) => {
                    self.ask(request).await?;
                    self.pipeline.block_abandoned(&self.file)
                }
                Step::AddBlock(request) => {
                    let added = self.ask(request).await?;
                    self.pipeline.block_added(&self.file, added)?
                }
                Step::NewStamp(request) => {
                    let issued = self.ask(request).await?;
                    self.pipeline.stamp_issued(&self.file, issued)?
                }
                Step::Connect { address, request } => {
                    match self.connect(&address, &request).await {
                        Ok(connections) => {
                            self.connections = connections;
                            self.pipeline.connected(&self.file)
                        }
                        Err(link) => {
                            let now = self.now();
                            self.pipeline.node_failed(&mut self.file, link, now)
                        }
                    }
                }
                Step::UpdatePipeline(request) => {
                    self.ask(request).await?;
                    self.pipeline.pipeline_updated()
                }
                Step::SendPackets => return Ok(()),
            };
        }
    }

    async fn connect(
        &self,
        address: &str,
        request: &OpWriteBlock,
    ) -> Result<Vec<Connection>, BadLink> {
        let mut hosts: Vec<usize> = vec![address.trim_start_matches("node-").parse().unwrap()];
        hosts.extend(
            request
                .targets
                .iter()
                .map(|target| target.id.node().0 as usize),
        );
        let mut connections = Vec::new();
        self.round_trip(&hosts, |position| {
            connections.push(self.storage.accept_write(hosts[position], request)?);
            Ok(())
        })
        .await?;
        Ok(connections)
    }

    /// Sends the first `count` packets, and waits for their acknowledgements.
    async fn transmit(&self, packets: &VecDeque<Packet>, count: usize) -> Result<(), BadLink> {
        let hosts: Vec<usize> = self
            .connections
            .iter()
            .map(|connection| connection.host)
            .collect();
        self.round_trip(&hosts, |position| {
            for packet in packets.range(..count) {
                self.storage
                    .receive_packet(self.connections[position], packet)?;
            }
            Ok(())
        })
        .await
    }

    /// A message goes down the pipeline, and its answer comes back up. As on a real network, a lost
    /// one is blamed on the node at the far end.
    async fn round_trip(
        &self,
        hosts: &[usize],
        mut arrive: impl FnMut(usize) -> Result<()>,
    ) -> Result<(), BadLink> {
        let upstream_of = |position: usize| match position {
            0 => self.host,
            _ => hosts[position - 1],
        };
        let blame = |position: usize, error: Error| {
            let host = hosts[position];
            self.storage
                .world
                .note(|| format!("host {host} fails a writer: {error}"));
            BadLink {
                position,
                cause: error.to_string(),
            }
        };
        for (position, &host) in hosts.iter().enumerate() {
            let arrival = self.storage.reach(upstream_of(position), host).await;
            arrival
                .and_then(|()| arrive(position))
                .map_err(|error| blame(position, error))?;
        }
        for (position, &host) in hosts.iter().enumerate().rev() {
            let answer = self.storage.reach(host, upstream_of(position)).await;
            answer.map_err(|error| blame(position, error))?;
        }
        Ok(())
    }
}
