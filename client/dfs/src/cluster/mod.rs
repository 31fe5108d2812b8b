//! A cluster's file system: names at the NameNode, bytes at the DataNodes.

pub mod address;
mod lease;
mod operations;
pub mod pipeline;
mod reader;
mod sockets;
mod streamer;
mod writer;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Error, ErrorKind, Result, Settings, fail, text};
use sengi_net::Stream;
use sengi_net::rpc::Connection;
use sengi_net::security::{Credentials, Scope};
use sengi_proto::fs::{self, Entry};
use sengi_proto::transfer::BaseHeader;

use self::address::{NAME_SERVICE, authority, host_and_port, name_service, namenodes};
use self::lease::Leases;
use self::sockets::IdleSockets;
use crate::backend::Listing;
use crate::checksum::{FileChecksum, block_checksum};
use crate::path;

pub use self::operations::warn_of_colon;
pub use self::reader::ClusterReader;
pub use self::writer::ClusterWriter;

/// The token's user, or else `HADOOP_USER_NAME`, or else the current account.
pub fn default_user(credentials: &Credentials) -> String {
    match std::env::var("HADOOP_USER_NAME") {
        Ok(name) if credentials.token().is_none() && !name.is_empty() => name,
        _ => credentials.user(),
    }
}

/// Where a connection's credentials come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// They are those of whoever runs this program.
    Own,
    /// The program acts for somebody else.
    Delegated,
}

#[derive(Clone)]
pub struct Cluster {
    origin: Origin,
    namenode: Connection,
    id: Arc<str>,
    settings: Arc<Settings>,
    leases: Arc<Leases>,
    sockets: Arc<IdleSockets>,
    /// Files that are about to be opened, by path. Each entry serves once.
    located: Arc<Mutex<HashMap<String, Entry>>>,
}

impl Cluster {
    pub fn connect(address: &str, credentials: Credentials, settings: &Settings) -> Result<Self> {
        Self::connect_as(address, &default_user(&credentials), credentials, settings)
    }

    pub fn connect_as(
        address: &str,
        user: &str,
        credentials: Credentials,
        settings: &Settings,
    ) -> Result<Self> {
        text::check_name("user", user)?;
        let namenode = Connection::new(
            "NameNode",
            &namenodes(address, settings).join(","),
            credentials,
        )?
        .as_user(user);
        let namenode = namenode.with_wait_limit(settings.get(&settings::CLIENT_WAIT));
        let cluster = Self::over(namenode, settings).map_err(explain_failure_to_connect)?;
        Ok(Self {
            origin: Origin::Own,
            ..cluster
        })
    }

    pub fn over(namenode: Connection, settings: &Settings) -> Result<Self> {
        let description = namenode.call(fs::DescribeRequest {})?;
        let settings = settings.over(&Settings::from_checked(description.settings));
        let leases = Leases::new(namenode.clone());
        let namenode = namenode.with_wait_limit(settings.get(&settings::CLIENT_WAIT));
        Ok(Self {
            origin: Origin::Delegated,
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
            origin: Origin::Delegated,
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
            .with_wait_limit(settings.get(&settings::CLIENT_WAIT));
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
        let masters = self.namenode.addresses();
        let has_name_service = masters.len() > 1 || self.namenode.was_given_several();
        if masters.contains(&host_and_port(address))
            || (has_name_service && authority(address) == NAME_SERVICE)
        {
            return Ok(true);
        }
        if let Some(listed) = name_service(authority(address), &self.settings)
            && listed.iter().any(|namenode| masters.contains(namenode))
        {
            return Ok(true);
        }
        // Daemons and tasks take paths from users' jobs, and must not show their tokens to a host
        // that those name.
        if let Some(token) = self.namenode.token()
            && (self.origin == Origin::Delegated || token.claims().scope == Scope::Daemon)
        {
            return Ok(false);
        }
        let credentials = self.namenode.credentials().clone();
        let other = Self::connect_as(
            address,
            self.namenode.user(),
            credentials,
            &Settings::default(),
        )?;
        Ok(other.id == self.id)
    }

    /// Opens a connection to a DataNode.
    fn dial(&self, address: &str) -> io::Result<Stream> {
        Stream::connect(address, self.namenode.credentials(), self.socket_timeout())
    }

    fn socket_timeout(&self) -> Duration {
        self.settings.get(&settings::SOCKET_TIMEOUT)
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

    /// A folder's entries in name order, or a file as itself, without a name.
    pub fn entries(&self, path: &str, listing: Listing) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let page = self.namenode.call(fs::ListRequest {
                path: path.to_owned(),
                start_after: entries.last().map_or("", |last| &last.name).to_owned(),
                with_blocks: listing == Listing::WithBlocks,
            })?;
            entries.reserve(page.entries.len());
            for mut entry in page.entries {
                self.complete_blocks(&mut entry)?;
                entries.push(entry);
            }
            if page.remaining == 0 {
                return Ok(entries);
            }
        }
    }

    /// A file with all its blocks from `offset` on.
    pub fn locate_all(&self, path: &str, offset: u64) -> Result<Entry> {
        let mut entry = self.locate(path, offset)?;
        self.complete_blocks(&mut entry)?;
        Ok(entry)
    }

    /// Fetches the blocks that did not fit in the entry's message.
    fn complete_blocks(&self, entry: &mut Entry) -> Result<()> {
        while !entry.has_all_blocks
            && let Some(last) = entry.blocks.last()
        {
            let more = self.locate(&path::by_inode(entry.id.0), last.offset + last.block.length)?;
            entry.blocks.extend(more.blocks);
            entry.has_all_blocks = more.has_all_blocks;
        }
        Ok(())
    }

    pub fn checksum(&self, path: &str) -> Result<FileChecksum> {
        let entry = self.locate_all(path, 0)?;
        if entry.is_open {
            fail!(Busy, "{path}: it has no checksum while it is being written");
        }
        let mut blocks = Vec::new();
        for located in &entry.blocks {
            let header = BaseHeader::new(&self.id, located.block, located.token.as_deref());
            let addresses = located.nodes.iter().map(|node| node.address.clone());
            blocks.push(
                block_checksum(header, addresses, |address| self.dial(address)).context(path)?,
            );
        }
        Ok(FileChecksum::of_blocks(&blocks))
    }
}

/// Whatever keeps a client from connecting is an outage: no other call would fare better.
fn explain_failure_to_connect(error: Error) -> Error {
    if error.kind() == ErrorKind::PermissionDenied {
        return error.into_outage();
    }
    if error.is_outage() {
        return error;
    }
    let advice = "start one with `sengi cluster start`, or name it with --cluster or SENGI_CLUSTER";
    error
        .reworded(|cause| format!("{cause}; {advice}"))
        .into_outage()
}
