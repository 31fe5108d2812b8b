//! Clients that create, append, sync, truncate and delete, and note what they have been promised.

use sengi_base::{Result, error};
use sengi_namenode::core::{Core, User, to_the_end};
use sengi_proto::fs::{self, Block, Lease};
use sengi_proto::{NodeId, Stamp};

use super::Storage;
use super::datanode::Replica;
use crate::world::FAULTS_END_MS;

const BLOCK_SIZE: usize = 512;

/// A file holds at least `least` bytes, and nothing that is not in `most`.
#[derive(Default)]
pub struct Promise {
    pub least: usize,
    pub most: Vec<u8>,
    pub may_be_absent: bool,
    /// No call on it is under way or has failed.
    is_certain: bool,
}

/// A block that is being written.
struct Pipeline {
    /// Its length is what has been acknowledged.
    block: Block,
    /// Each host with the claim that this writer has there.
    nodes: Vec<(usize, u64)>,
    is_set_up: bool,
    is_length_recorded: bool,
}

struct Writer<'a> {
    storage: &'a Storage,
    host: usize,
    lease: Lease,
    previous: Option<Block>,
    pipeline: Option<Pipeline>,
    excluded: Vec<fs::Exclusion>,
}

fn pipeline_of(located: &fs::LocatedBlock) -> Pipeline {
    let nodes = located
        .nodes
        .iter()
        .map(|node| (node.id.0 as usize, 0))
        .collect();
    Pipeline {
        block: located.block,
        nodes,
        is_set_up: false,
        is_length_recorded: false,
    }
}

impl Writer<'_> {
    /// Visits the nodes in turn, and takes the first that fails out of the pipeline. Returns whether none did.
    async fn visit(
        &mut self,
        pipeline: &mut Pipeline,
        mut step: impl FnMut(&mut Option<Replica>, &mut u64) -> Option<()>,
    ) -> bool {
        let (world, id) = (&self.storage.world, pipeline.block.id);
        for position in 0..pipeline.nodes.len() {
            let (host, claim) = &mut pipeline.nodes[position];
            let is_done = world.travel(self.host, *host).await && {
                let node = &mut *self.storage.nodes[*host].borrow_mut();
                let mut replica = node.replicas.remove(&id);
                let is_done = step(&mut replica, claim).is_some();
                let is_news = replica.as_ref().is_some_and(|it| it.finalized);
                node.replicas.extend(replica.map(|replica| (id, replica)));
                is_news.then(|| node.report(id));
                is_done
            };
            if !is_done || !world.travel(*host, self.host).await {
                world.note(|| format!("host {host} leaves the pipeline of {id}"));
                self.excluded.push(fs::Exclusion {
                    node: NodeId(pipeline.nodes.remove(position).0 as u64),
                    reason: String::new(),
                });
                pipeline.is_set_up = false;
                return false;
            }
        }
        true
    }

    async fn new_block(&mut self) -> Result<Pipeline> {
        loop {
            let request = fs::AddBlockRequest {
                lease: self.lease.clone(),
                previous: self.previous,
                excluded: self.excluded.clone(),
                writer_node: None,
            };
            let mut pipeline = pipeline_of(
                &self
                    .storage
                    .call(self.host, Core::add_block, request)
                    .await?,
            );
            let Block { id, stamp, .. } = pipeline.block;
            let create = |place: &mut Option<Replica>, _: &mut u64| {
                place.is_none().then(|| {
                    *place = Some(Replica {
                        stamp,
                        intact: true,
                        ..Replica::default()
                    })
                })
            };
            if self.visit(&mut pipeline, create).await {
                return Ok(Pipeline {
                    is_set_up: true,
                    ..pipeline
                });
            }
            self.storage
                .call(
                    self.host,
                    Core::abandon_block,
                    fs::AbandonBlockRequest {
                        lease: self.lease.clone(),
                        block: id,
                    },
                )
                .await?;
        }
    }

    async fn resume(&mut self, pipeline: &mut Pipeline, sent: usize) -> Result<()> {
        while !pipeline.is_set_up {
            if pipeline.nodes.is_empty() {
                return Err(error!(Unavailable, "every node has failed"));
            }
            let stamp: Stamp = self
                .storage
                .call(
                    self.host,
                    Core::new_stamp,
                    fs::NewStampRequest {
                        lease: self.lease.clone(),
                    },
                )
                .await?
                .block
                .stamp;
            let old = pipeline.block;
            let take_over = |place: &mut Option<Replica>, claim: &mut u64| {
                let fits = |it: &&mut Replica| {
                    !it.damaged
                        && (old.stamp..=stamp).contains(&it.stamp)
                        && stamp >= it.fence
                        && (old.length as usize..=sent).contains(&it.data.len())
                };
                let replica = place.as_mut().filter(fits)?;
                *claim = replica.claim + 1;
                (
                    replica.stamp,
                    replica.finalized,
                    replica.intact,
                    replica.claim,
                ) = (stamp, false, true, *claim);
                Some(())
            };
            if self.visit(pipeline, take_over).await {
                let (block, nodes) = (
                    Block { stamp, ..old },
                    pipeline
                        .nodes
                        .iter()
                        .map(|it| NodeId(it.0 as u64))
                        .collect(),
                );
                self.storage
                    .call(
                        self.host,
                        Core::update_pipeline,
                        fs::UpdatePipelineRequest {
                            lease: self.lease.clone(),
                            block,
                            nodes,
                        },
                    )
                    .await?;
                (pipeline.block, pipeline.is_set_up) = (block, true);
            }
        }
        Ok(())
    }

    /// One packet, until it is acknowledged.
    async fn send(&mut self, bytes: &[u8], sync: bool, is_last: bool) -> Result<()> {
        let mut pipeline = match self.pipeline.take() {
            Some(pipeline) => pipeline,
            None => self.new_block().await?,
        };
        let (start, end) = (
            pipeline.block.length as usize,
            pipeline.block.length as usize + bytes.len(),
        );
        let store = |place: &mut Option<Replica>, claim: &mut u64| {
            let replica = place.as_mut().filter(|replica| replica.claim == *claim)?;
            replica
                .data
                .extend(&bytes[replica.data.len().checked_sub(start)?..]);
            replica.synced = if sync { Some(end) } else { replica.synced };
            is_last.then(|| replica.finalize());
            Some(())
        };
        self.resume(&mut pipeline, end).await?;
        while !self.visit(&mut pipeline, store).await {
            self.resume(&mut pipeline, end).await?;
        }
        pipeline.block.length = end as u64;
        if sync && !std::mem::replace(&mut pipeline.is_length_recorded, true) {
            let request = fs::RecordLengthRequest {
                lease: self.lease.clone(),
                last_block_length: end as u64,
            };
            self.storage
                .call(self.host, Core::record_length, request)
                .await?;
        }
        if is_last {
            self.previous = Some(pipeline.block);
        } else {
            self.pipeline = Some(pipeline);
        }
        Ok(())
    }

    async fn write(&mut self, path: &str) -> Result<()> {
        let (storage, world) = (self.storage, &self.storage.world);
        for _ in 0..1 + world.below(5) {
            let room = BLOCK_SIZE
                - self
                    .pipeline
                    .as_ref()
                    .map_or(0, |it| it.block.length as usize);
            let bytes: Vec<u8> = (0..room.min(1 + world.below(400) as usize))
                .map(|_| world.random().u8(..))
                .collect();
            let sync = world.below(3) == 0;
            storage.promise(path, |promise| promise.most.extend(&bytes));
            self.send(&bytes, sync, bytes.len() == room).await?;
            storage.promise(path, |promise| {
                promise.least = if sync {
                    promise.most.len()
                } else {
                    promise.least
                }
            });
        }
        if self.pipeline.is_some() {
            self.send(&[], false, true).await?;
        }
        storage
            .call(
                self.host,
                Core::complete,
                fs::CompleteRequest {
                    lease: self.lease.clone(),
                    last: self.previous,
                },
            )
            .await?;
        storage.promise(path, |promise| promise.least = promise.most.len());
        Ok(())
    }
}

impl Storage {
    fn promise<T>(&self, path: &str, change: impl FnOnce(&mut Promise) -> T) -> T {
        change(
            self.promises
                .borrow_mut()
                .entry(path.to_owned())
                .or_insert(Promise {
                    may_be_absent: true,
                    ..Promise::default()
                }),
        )
    }

    async fn write(&self, host: usize, path: &str, is_new: bool) -> Result<()> {
        let (holder, world) = (
            format!("writer-{}", self.world.below(u64::MAX)),
            &self.world,
        );
        let mut entry = if is_new {
            let (replication, block_size) = (1 + world.below(3) as u32, BLOCK_SIZE as u64);
            let request = fs::CreateRequest {
                path: path.to_owned(),
                holder: holder.clone(),
                replication,
                block_size,
                ..Default::default()
            };
            self.call(host, Core::create, request).await?
        } else {
            self.call(
                host,
                Core::append,
                fs::AppendRequest {
                    path: path.to_owned(),
                    holder: holder.clone(),
                    new_block: false,
                },
            )
            .await?
        };
        self.promise(path, |promise| promise.may_be_absent = false);
        let pipeline = entry
            .blocks
            .pop_if(|last| last.being_written)
            .as_ref()
            .map(pipeline_of);
        let (lease, previous) = (
            Lease {
                file: entry.id,
                holder,
            },
            entry.blocks.pop().map(|last| last.block),
        );
        Writer {
            storage: self,
            host,
            lease,
            previous,
            pipeline,
            excluded: Vec::new(),
        }
        .write(path)
        .await
    }

    async fn change(&self, host: usize, path: &str, is_new: bool) -> Result<()> {
        let choice = if is_new { 0 } else { self.world.below(10) };
        self.world
            .note(|| format!("host {host} begins step {choice} on {path}"));
        match choice {
            0..5 => self.write(host, path, is_new).await,
            5..8 => {
                let length = self
                    .world
                    .below(self.promise(path, |promise| promise.least) as u64 + 1);
                self.promise(path, |promise| promise.least = length as usize);
                self.call(
                    host,
                    Core::truncate,
                    fs::TruncateRequest {
                        path: path.to_owned(),
                        length,
                    },
                )
                .await?;
                self.promise(path, |promise| promise.most.truncate(promise.least));
                Ok(())
            }
            8 => {
                // Not down to one, since nothing protects a lone replica from rot.
                let replication = Some(2 + self.world.below(3) as u32);
                self.call(
                    host,
                    Core::set_attributes,
                    fs::SetAttributesRequest {
                        path: path.to_owned(),
                        replication,
                        ..Default::default()
                    },
                )
                .await
                .map(drop)
            }
            _ => {
                self.promise(path, |promise| promise.may_be_absent = true);
                self.call(
                    host,
                    delete,
                    fs::DeleteRequest {
                        path: path.to_owned(),
                        recursive: false,
                    },
                )
                .await
                .map(drop)
            }
        }
    }

    pub async fn keep_writing(self, host: usize) {
        while self.world.now() < FAULTS_END_MS {
            let certain = self
                .promises
                .borrow()
                .iter()
                .filter(|(_, it)| it.is_certain && !it.may_be_absent)
                .map(|it| it.0.clone())
                .collect::<Vec<_>>();
            let old = self.world.random().choice(certain);
            let old = old.filter(|_| self.world.below(6) > 0);
            let path = old
                .clone()
                .unwrap_or_else(|| format!("/{}", self.promises.borrow().len()));
            self.promise(&path, |promise| promise.is_certain = false);
            let outcome = self.change(host, &path, old.is_none()).await;
            self.world
                .note(|| format!("host {host} ends on {path} with {outcome:?}"));
            self.promise(&path, |promise| promise.is_certain = outcome.is_ok());
            self.world.sleep(self.world.below(400)).await;
        }
    }
}

fn delete(
    core: &mut Core,
    user: &User,
    request: fs::DeleteRequest,
) -> sengi_base::Result<fs::Done> {
    to_the_end(|check| core.delete(user, &request, check).transpose())
}
