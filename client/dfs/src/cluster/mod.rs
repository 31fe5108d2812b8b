//! A cluster's file system: names at the NameNode, bytes at the DataNodes.

mod checksum;
mod lease;
mod pipeline;
mod reader;
mod sockets;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub use checksum::FileChecksum;
use lease::Leases;
pub use reader::ClusterReader;
use sengi_base::clock::Backoff;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, Settings, fail};
use sengi_net::rpc::Connection;
use sengi_proto::fs::{self, Entry, LocatedBlock};
pub use writer::ClusterWriter;

use crate::backend::{Attributes, Backend};
use crate::files::{Sink, Source};
use crate::{BlockLocation, CreateOptions, FileStatus, Reader, Replica, Summary, Writer, path};

pub const DEFAULT_PORT: u16 = 8020;

/// The cluster that a command means: the one that it names, `fs.defaultFS`, `SENGI_CLUSTER`, or this machine's.
pub fn choose_cluster(named: Option<String>, settings: &Settings) -> String {
    let from_environment = || {
        std::env::var("SENGI_CLUSTER")
            .ok()
            .filter(|address| !address.is_empty())
    };
    let chosen = named
        .or_else(|| settings.get(&settings::DEFAULT_FS))
        .or_else(from_environment);
    chosen.unwrap_or_else(|| format!("127.0.0.1:{DEFAULT_PORT}"))
}

/// `HOST:PORT`, from that, a bare host, or an `hdfs://` URI of either.
pub fn host_and_port(address: &str) -> String {
    let address = address.trim_start_matches("hdfs://").trim_end_matches('/');
    let has_port = address
        .rsplit(']')
        .next()
        .is_some_and(|end| end.contains(':'));
    if has_port {
        address.to_owned()
    } else {
        format!("{address}:{DEFAULT_PORT}")
    }
}

#[derive(Clone)]
pub struct Cluster {
    namenode: Connection,
    id: Arc<str>,
    settings: Arc<Settings>,
    leases: Arc<Leases>,
    sockets: Arc<sockets::IdleSockets>,
    /// Files that are about to be opened, by path. Each entry serves once.
    located: Arc<Mutex<HashMap<String, Entry>>>,
}

impl Cluster {
    pub fn connect(address: &str, user: &str, settings: &Settings) -> Result<Self> {
        let namenode = Connection::new("NameNode", &host_and_port(address), user)?;
        Self::over(
            namenode.with_patience(settings.get(&settings::CLIENT_WAIT)),
            settings,
        )
        .map_err(|error| {
            if error.kind() == sengi_base::ErrorKind::PermissionDenied {
                return error.into_outage();
            }
            if error.is_outage() {
                return error;
            }
            let advice =
                "start one with `sengi cluster start`, or name it with --cluster or SENGI_CLUSTER";
            error
                .reworded(|cause| format!("{cause}; {advice}"))
                .into_outage()
        })
    }

    pub fn over(namenode: Connection, settings: &Settings) -> Result<Self> {
        let description = namenode.call(fs::DescribeRequest {})?;
        let settings = settings.over(&Settings::from_checked(description.settings));
        let leases = Leases::new(namenode.clone());
        let namenode = namenode.with_patience(settings.get(&settings::CLIENT_WAIT));
        Ok(Self {
            namenode,
            id: description.id.into(),
            settings: Arc::new(settings),
            leases,
            sockets: Arc::default(),
            located: Arc::default(),
        })
    }

    /// The same cluster, through a connection that stands for another caller.
    pub fn as_caller(&self, change: impl FnOnce(&Connection) -> Connection) -> Self {
        let namenode = change(&self.namenode);
        Self {
            leases: Leases::new(namenode.clone()),
            namenode,
            located: Arc::default(),
            ..self.clone()
        }
    }

    /// The same connection with some settings changed.
    pub fn with_settings(&self, settings: &Settings) -> Self {
        let settings = settings.over(&self.settings);
        let namenode = self
            .namenode
            .clone()
            .with_patience(settings.get(&settings::CLIENT_WAIT));
        Self {
            namenode,
            settings: Arc::new(settings),
            located: Arc::default(),
            ..self.clone()
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn namenode(&self) -> &Connection {
        &self.namenode
    }

    /// The client's settings over the cluster's.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the address in a URI leads to this cluster, under whatever host name.
    pub fn is_at(&self, address: &str) -> Result<bool> {
        if address.is_empty() || host_and_port(address) == self.namenode.address() {
            return Ok(true);
        }
        // A daemon takes paths from users' jobs, and must not show its token to a host that those name.
        if sengi_net::security::keys().is_some() {
            return Ok(false);
        }
        Ok(Self::connect(address, self.namenode.user(), &Settings::default())?.id == self.id)
    }

    /// Saves each of these files a call when it is next opened.
    pub fn locate_ahead(&self, paths: Vec<String>) -> Result<()> {
        let found = self.namenode.call(fs::LocateManyRequest {
            paths,
            reader_node: self.settings.get(&settings::CLIENT_NODE),
        })?;
        *self.located.lock() = found
            .entries
            .into_iter()
            .map(|entry| (entry.name.clone(), entry))
            .collect();
        Ok(())
    }

    fn locate(&self, path: &str, offset: u64) -> Result<Entry> {
        let reader_node = self.settings.get(&settings::CLIENT_NODE);
        self.namenode.call(fs::LocateRequest {
            path: path.to_owned(),
            offset,
            length: u64::MAX,
            reader_node,
        })
    }

    /// A file with all its blocks from `offset` on.
    pub fn locate_all(&self, path: &str, offset: u64) -> Result<Entry> {
        let mut entry = self.locate(path, offset)?;
        self.complete_blocks(&mut entry).map(|()| entry)
    }

    /// Fetches the blocks that did not fit in the entry's message.
    fn complete_blocks(&self, entry: &mut Entry) -> Result<()> {
        while let Some(last) = entry.blocks.last().filter(|_| !entry.has_all_blocks) {
            let more = self.locate(&path::by_inode(entry.id.0), last.offset + last.block.length)?;
            entry.blocks.extend(more.blocks);
            entry.has_all_blocks = more.has_all_blocks;
        }
        Ok(())
    }

    fn mode(&self, widest: u32) -> u32 {
        widest & !self.settings.get(&settings::UMASK)
    }
}

fn status(path: String, entry: Entry) -> FileStatus {
    let replicas = |nodes: Vec<fs::Node>| {
        nodes
            .into_iter()
            .map(|it| Replica {
                node: it.name,
                rack: it.rack,
            })
            .collect()
    };
    let blocks = entry.blocks.into_iter().map(
        |LocatedBlock {
             block,
             offset,
             nodes,
             damaged,
             ..
         }| BlockLocation {
            id: block.id.0,
            offset,
            length: block.length,
            replicas: replicas(nodes),
            damaged: replicas(damaged),
        },
    );
    let Entry {
        id,
        is_directory,
        length,
        replication,
        block_size,
        owner,
        group,
        mode,
        is_open,
        ..
    } = entry;
    let (id, blocks, modified_ms, accessed_ms) =
        (id.0, blocks.collect(), entry.modified_ms, entry.accessed_ms);
    FileStatus {
        path,
        id,
        is_directory,
        length,
        replication,
        block_size,
        owner,
        group,
        mode,
        modified_ms,
        accessed_ms,
        is_open,
        blocks,
    }
}

impl Backend for Cluster {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>> {
        let reply = self.namenode.call(fs::StatRequest {
            path: path.to_owned(),
        })?;
        Ok(reply.entry.map(|entry| status(path.to_owned(), entry)))
    }

    fn list(&self, path: &str, with_blocks: bool) -> Result<Vec<FileStatus>> {
        let mut statuses = Vec::<FileStatus>::new();
        loop {
            let start_after = statuses.last().map_or("", FileStatus::name).to_owned();
            let page = self.namenode.call(fs::ListRequest {
                path: path.to_owned(),
                start_after,
                with_blocks,
            })?;
            for mut entry in page.entries {
                self.complete_blocks(&mut entry)?;
                let path = if entry.name.is_empty() {
                    path.to_owned()
                } else {
                    path::join(path, &entry.name)
                };
                statuses.push(status(path, entry));
            }
            if page.remaining == 0 {
                return Ok(statuses);
            }
        }
    }

    fn summarize(&self, path: &str) -> Result<Summary> {
        let fs::Summary {
            directories,
            files,
            length,
            replicated_length,
        } = self.namenode.call(fs::SummarizeRequest {
            path: path.to_owned(),
        })?;
        Ok(Summary {
            directories,
            files,
            length,
            replicated_length,
        })
    }

    fn make_directory(&self, path: &str, parents: bool) -> Result<FileStatus> {
        let request = fs::MakeDirectoryRequest {
            path: path.to_owned(),
            mode: self.mode(0o777),
            parents,
        };
        Ok(status(path.to_owned(), self.namenode.call(request)?))
    }

    fn rename(&self, from: &str, to: &str, overwrite: bool) -> Result<()> {
        self.namenode
            .call(fs::RenameRequest {
                from: from.to_owned(),
                to: to.to_owned(),
                overwrite,
                into_folder: false,
            })
            .map(drop)
    }

    fn delete(&self, path: &str, recursive: bool) -> Result<()> {
        self.namenode
            .call(fs::DeleteRequest {
                path: path.to_owned(),
                recursive,
            })
            .map(drop)
    }

    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()> {
        let Attributes {
            mode,
            owner,
            group,
            modified_ms,
            accessed_ms,
            replication,
        } = attributes;
        let path = path.to_owned();
        self.namenode
            .call(fs::SetAttributesRequest {
                path,
                mode,
                owner,
                group,
                modified_ms,
                accessed_ms,
                replication,
            })
            .map(drop)
    }

    fn open(&self, path: &str) -> Result<Reader> {
        Ok(Reader(Source::Cluster(Box::new(ClusterReader::open(
            self.clone(),
            path,
        )?))))
    }

    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer> {
        let lease = self.leases.acquire();
        let entry = self.namenode.call(fs::CreateRequest {
            path: path.to_owned(),
            holder: lease.holder().to_owned(),
            mode: options.mode.unwrap_or_else(|| self.mode(0o666)),
            overwrite: options.overwrite,
            parents: options.parents,
            replication: options
                .replication
                .unwrap_or_else(|| self.settings.get(&settings::REPLICATION)),
            block_size: options
                .block_size
                .unwrap_or_else(|| self.settings.get(&settings::BLOCK_SIZE)),
        })?;
        Ok(Writer(Sink::Cluster(Box::new(ClusterWriter::new(
            self.clone(),
            path,
            entry,
            lease,
        )))))
    }

    fn append(&self, path: &str) -> Result<Writer> {
        let lease = self.leases.acquire();
        let entry = self.namenode.call(fs::AppendRequest {
            path: path.to_owned(),
            holder: lease.holder().to_owned(),
            new_block: false,
        })?;
        Ok(Writer(Sink::Cluster(Box::new(ClusterWriter::new(
            self.clone(),
            path,
            entry,
            lease,
        )))))
    }

    fn truncate(&self, path: &str, length: u64) -> Result<()> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let mut closed = self
            .namenode
            .call(fs::TruncateRequest {
                path: path.to_owned(),
                length,
            })?
            .closed;
        while !closed {
            if started.elapsed() > self.settings.get(&settings::CLIENT_WAIT) {
                fail!(
                    Recovering,
                    "{path}: the truncation is recorded, and waits for a DataNode with the last block"
                );
            }
            backoff.sleep();
            closed = self
                .stat(path)?
                .is_none_or(|file| !file.is_open || file.length != length);
        }
        Ok(())
    }
}
