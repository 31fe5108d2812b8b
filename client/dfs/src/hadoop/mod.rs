//! A client of a real HDFS, for moving data in and out.
//!
//! It speaks Hadoop RPC to one NameNode with simple authentication, and the block protocol that
//! sengi's own DataNodes speak. Reads verify every byte and go round a replica that fails.
//!
//! Left out: Kerberos, failover, appends, truncation, flushes, and pipeline recovery, so a write
//! fails when one of its DataNodes does. A writer sends no heartbeats, so it also fails when a
//! packet takes over a minute to fill. Files that are encrypted, erasure coded or still being
//! written are refused, as are symbolic links.

mod reader;
mod rpc;
mod writer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sengi_base::settings::{self, Configure};
use sengi_base::{Context, Error, Result, Settings, error, fail};
use sengi_net::Stream;
use sengi_net::security::Credentials;
use sengi_proto::ChecksumKind;
use sengi_proto::hadoop::{self, Empty, FileType, Flag, PathAndNumber, Permission, Text};
use sengi_proto::transfer::{BaseHeader, DatanodeInfo};

pub use self::reader::HdfsReader;
use self::rpc::NameNode;
pub use self::writer::HdfsWriter;
use crate::backend::{Attributes, Backend, CreateOptions, Deletion, IfExists, Listing, Parents};
use crate::checksum::{FileChecksum, block_checksum};
use crate::files::{Reader, Sink, Source, Writer};
use crate::path;
use crate::status::{FileStatus, Summary};

pub const CHECKSUM_KIND: ChecksumKind = ChecksumKind::Crc32c;

// The flags of `create`.
const CREATE: u32 = 0x01;
const OVERWRITE: u32 = 0x02;
/// Even in a folder whose files are erasure coded.
const REPLICATE: u32 = 0x80;

pub fn unsupported(what: &str) -> Error {
    error!(
        Unsupported,
        "sengi has no {what} on a real HDFS; use Apache's shell"
    )
}

#[derive(Clone)]
pub struct Hdfs {
    namenode: Arc<NameNode>,
    /// The name under which it holds leases.
    client: Arc<str>,
    /// The server's, except where the client has a setting of its own.
    defaults: hadoop::ServerDefaults,
    umask: u32,
}

fn text(value: &str) -> Text {
    Text {
        value: value.to_owned(),
    }
}

fn not_found(path: &str) -> Error {
    error!(NotFound, "{path}: No such file or directory")
}

fn base_header(located: &hadoop::LocatedBlock) -> BaseHeader {
    BaseHeader {
        block: located.block.clone(),
        token: Some(located.token.clone()),
    }
}

impl Hdfs {
    pub(crate) fn connect(address: &str, user: &str, settings: &Settings) -> Result<Self> {
        let namenode = NameNode::new(address, user, settings.get(&settings::SOCKET_TIMEOUT));
        let reply: hadoop::ServerDefaultsReply = namenode.call("getServerDefaults", Empty {})?;
        let mut defaults = reply.defaults;
        if settings.text(settings::BLOCK_SIZE.name).is_some() {
            defaults.block_size = settings.get(&settings::BLOCK_SIZE);
        }
        if settings.text(settings::REPLICATION.name).is_some() {
            defaults.replication = settings.get(&settings::REPLICATION);
        }
        Ok(Self {
            namenode: Arc::new(namenode),
            client: format!("DFSClient_sengi_{:016x}", fastrand::u64(..)).into(),
            defaults,
            umask: settings.get(&settings::UMASK),
        })
    }

    pub fn address(&self) -> &str {
        &self.namenode.address
    }

    pub fn trash_interval(&self) -> Duration {
        Duration::from_secs(self.defaults.trash_interval.saturating_mul(60))
    }

    pub fn stats(&self) -> Result<hadoop::FsStats> {
        self.namenode.call("getFsStats", Empty {})
    }

    /// `access` is 4 to read, 2 to write and 1 to enter.
    pub fn check_access(&self, path: &str, access: u32) -> Result<()> {
        self.change(
            "checkAccess",
            PathAndNumber {
                path: path.to_owned(),
                number: access.into(),
            },
        )
    }

    pub(crate) fn call<Reply: prost::Message + Default>(
        &self,
        method: &str,
        request: impl prost::Message,
    ) -> Result<Reply> {
        self.namenode.call(method, request)
    }

    /// For the calls whose answer says nothing.
    fn change(&self, method: &str, request: impl prost::Message) -> Result<()> {
        let Empty {} = self.namenode.call(method, request)?;
        Ok(())
    }

    fn dial(&self, address: &str) -> io::Result<Stream> {
        Stream::connect(address, &Credentials::default(), self.namenode.timeout)
    }

    fn locate(&self, path: &str) -> Result<Vec<hadoop::LocatedBlock>> {
        let request = hadoop::LocationsRequest {
            path: path.to_owned(),
            offset: 0,
            length: i64::MAX as u64,
        };
        let reply: hadoop::LocationsReply = self.namenode.call("getBlockLocations", request)?;
        let located = reply.locations;
        if located.encryption.is_some() || located.erasure_coding.is_some() {
            return Err(unsupported("reads of encrypted or erasure coded files")).context(path);
        }
        if located.under_construction && !located.is_last_block_complete {
            fail!(Busy, "{path}: it is still being written");
        }
        let mut end = 0u64;
        for block in &located.blocks {
            if block.offset != end {
                fail!(
                    Damaged,
                    "{path}: the NameNode names no block for byte {end}"
                );
            }
            end = end.saturating_add(block.block.num_bytes());
        }
        if end != located.file_length {
            fail!(
                Damaged,
                "{path}: its blocks have {end} of its {} bytes",
                located.file_length
            );
        }
        Ok(located.blocks)
    }

    pub(crate) fn checksum(&self, path: &str) -> Result<FileChecksum> {
        let mut blocks = Vec::new();
        for located in self.locate(path)? {
            let addresses = located.locations.iter().map(DatanodeInfo::address);
            blocks.push(
                block_checksum(base_header(&located), addresses, |address| {
                    self.dial(address)
                })
                .context(path)?,
            );
        }
        Ok(FileChecksum::of_blocks(&blocks))
    }
}

impl Backend for Hdfs {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>> {
        let reply: hadoop::StatusReply = self.namenode.call("getFileInfo", text(path))?;
        reply
            .status
            .map(|found| status(path.to_owned(), found))
            .transpose()
    }

    /// Its blocks are on none of sengi's nodes, so none are listed.
    fn list(&self, path: &str, _: Listing) -> Result<Vec<FileStatus>> {
        let mut statuses = Vec::<FileStatus>::new();
        loop {
            let request = hadoop::ListingRequest {
                path: path.to_owned(),
                start_after: statuses.last().map_or("", FileStatus::name).to_owned(),
                need_location: false,
            };
            let reply: hadoop::ListingReply = self.namenode.call("getListing", request)?;
            let page = reply.listing.ok_or_else(|| not_found(path))?;
            let is_last = page.remaining == 0 || page.entries.is_empty();
            for entry in page.entries {
                // A copy joins these names to its target.
                if entry.name.contains('/') || matches!(entry.name.as_str(), "." | "..") {
                    fail!(
                        Damaged,
                        "{path}: the NameNode lists {:?}, which is no name",
                        entry.name
                    );
                }
                statuses.push(status(path::of_entry(path, &entry.name), entry)?);
            }
            if is_last {
                return Ok(statuses);
            }
        }
    }

    fn summarize(&self, path: &str) -> Result<Summary> {
        let reply: hadoop::ContentSummaryReply =
            self.namenode.call("getContentSummary", text(path))?;
        Ok(Summary {
            directories: reply.summary.directory_count,
            files: reply.summary.file_count,
            length: reply.summary.length,
            replicated_length: reply.summary.space_consumed,
            snapshot_directories: reply.summary.snapshot_directory_count(),
            snapshot_files: reply.summary.snapshot_file_count(),
            snapshot_length: reply.summary.snapshot_length(),
            snapshot_replicated_length: reply.summary.snapshot_space_consumed(),
        })
    }

    fn make_directory(&self, path: &str, parents: Parents) -> Result<FileStatus> {
        if parents == Parents::MustExist && self.stat(path)?.is_some() {
            fail!(AlreadyExists, "{path}: File exists");
        }
        let request = hadoop::MkdirsRequest {
            path: path.to_owned(),
            masked: Permission {
                mode: 0o777 & !self.umask,
            },
            unmasked: Some(Permission { mode: 0o777 }),
            create_parent: parents == Parents::Create,
        };
        self.change("mkdirs", request)?;
        self.stat(path)?.ok_or_else(|| not_found(path))
    }

    fn rename(&self, from: &str, to: &str, if_exists: IfExists) -> Result<()> {
        let request = hadoop::RenameRequest {
            from: from.to_owned(),
            to: to.to_owned(),
            overwrite: Some(if_exists == IfExists::Overwrite),
            move_to_trash: None,
        };
        self.change("rename2", request)
    }

    fn delete(&self, path: &str, deletion: Deletion) -> Result<()> {
        let request = hadoop::DeleteRequest {
            path: path.to_owned(),
            recursive: deletion == Deletion::Recursive,
        };
        let deleted: Flag = self.namenode.call("delete", request)?;
        if !deleted.value {
            return Err(not_found(path));
        }
        Ok(())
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
        let path = || path.to_owned();
        if let Some(replication) = replication {
            self.change(
                "setReplication",
                PathAndNumber {
                    path: path(),
                    number: replication.into(),
                },
            )?;
        }
        if modified_ms.is_some() || accessed_ms.is_some() {
            let time = |time: Option<u64>| time.map_or(-1, |time| time as i64);
            self.change(
                "setTimes",
                hadoop::SetTimesRequest {
                    path: path(),
                    modified: time(modified_ms),
                    accessed: time(accessed_ms),
                },
            )?;
        }
        if let Some(mode) = mode {
            self.change(
                "setPermission",
                hadoop::SetPermissionRequest {
                    path: path(),
                    permission: Permission { mode },
                },
            )?;
        }
        if owner.is_some() || group.is_some() {
            self.change(
                "setOwner",
                hadoop::SetOwnerRequest {
                    path: path(),
                    owner,
                    group,
                },
            )?;
        }
        Ok(())
    }

    fn open(&self, path: &str) -> Result<Reader> {
        let reader = HdfsReader::new(self.clone(), path, self.locate(path)?);
        Ok(Reader(Source::Hdfs(Box::new(reader))))
    }

    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer> {
        let overwrite = if options.overwrite { OVERWRITE } else { 0 };
        let request = hadoop::CreateRequest {
            path: path.to_owned(),
            masked: Permission {
                mode: options.mode.unwrap_or(0o666 & !self.umask),
            },
            unmasked: Some(Permission {
                mode: options.unmasked_mode(),
            }),
            client: self.client.to_string(),
            flags: CREATE | REPLICATE | overwrite,
            create_parent: options.parents,
            replication: options.replication.unwrap_or(self.defaults.replication),
            block_size: options.block_size.unwrap_or(self.defaults.block_size),
        };
        let reply: hadoop::StatusReply = self.namenode.call("create", request)?;
        let file = reply.status.ok_or_else(|| not_found(path))?;
        Ok(Writer(Sink::Hdfs(Box::new(HdfsWriter::new(
            self.clone(),
            path,
            &file,
        )))))
    }

    fn append(&self, _: &str) -> Result<Writer> {
        Err(unsupported("appends"))
    }

    fn truncate(&self, _: &str, _: u64) -> Result<()> {
        Err(unsupported("truncation"))
    }
}

fn status(path: String, found: hadoop::FileStatus) -> Result<FileStatus> {
    let Ok(file_type) = FileType::try_from(found.file_type) else {
        return Err(unsupported("symbolic links")).context(path);
    };
    Ok(FileStatus {
        path,
        id: found.file_id,
        has_acl: found.flags() & hadoop::HAS_ACL != 0
            || found.permission.mode & hadoop::ACL_MODE_BIT != 0,
        is_snapshottable: found.flags() & hadoop::IS_SNAPSHOTTABLE != 0,
        is_directory: file_type == FileType::Directory,
        length: found.length,
        replication: found.replication,
        block_size: found.block_size,
        owner: found.owner,
        group: found.group,
        mode: found.permission.bits(),
        modified_ms: found.modification_time,
        accessed_ms: found.access_time,
        is_open: false,
        blocks: Vec::new(),
    })
}
