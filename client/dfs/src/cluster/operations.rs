//! The file system's operations on a cluster, as calls to the NameNode.

use std::sync::Once;
use std::time::Instant;

use sengi_base::clock::Backoff;
use sengi_base::settings::{self, Configure};
use sengi_base::{Result, fail};
use sengi_proto::fs::{self, Entry, LocatedBlock};

use super::{Cluster, ClusterReader, ClusterWriter};
use crate::backend::{Attributes, Backend, CreateOptions, Deletion, IfExists, Listing, Parents};
use crate::files::{Reader, Sink, Source, Writer};
use crate::path;
use crate::status::{BlockLocation, FileStatus, Replica, Summary};
use crate::unfinished::is_unfinished_name;

impl Backend for Cluster {
    fn stat(&self, path: &str) -> Result<Option<FileStatus>> {
        let reply = self.namenode.call(fs::StatRequest {
            path: path.to_owned(),
        })?;
        Ok(reply.entry.map(|entry| status(path.to_owned(), entry)))
    }

    fn list(&self, path: &str, listing: Listing) -> Result<Vec<FileStatus>> {
        let entries = self.entries(path, listing)?.into_iter();
        Ok(entries
            .map(|entry| status(path::of_entry(path, &entry.name), entry))
            .collect())
    }

    fn summarize(&self, path: &str) -> Result<Summary> {
        let summary = self.namenode.call(fs::SummarizeRequest {
            path: path.to_owned(),
        })?;
        Ok(Summary {
            directories: summary.directories,
            files: summary.files,
            length: summary.length,
            replicated_length: summary.replicated_length,
            snapshot_directories: summary.snapshot_directories(),
            snapshot_files: summary.snapshot_files(),
            snapshot_length: summary.snapshot_length(),
            snapshot_replicated_length: summary.snapshot_replicated_length(),
        })
    }

    fn make_directory(&self, path: &str, parents: Parents) -> Result<FileStatus> {
        warn_of_colon(path);
        let entry = self.namenode.call(fs::MakeDirectoryRequest {
            path: path.to_owned(),
            mode: 0o777 & !self.settings.get(&settings::UMASK),
            unmasked_mode: Some(0o777),
            parents: parents == Parents::Create,
        })?;
        Ok(status(path.to_owned(), entry))
    }

    fn rename(&self, from: &str, to: &str, if_exists: IfExists) -> Result<()> {
        warn_of_colon(to);
        self.namenode.call(fs::RenameRequest {
            from: from.to_owned(),
            to: to.to_owned(),
            overwrite: if_exists == IfExists::Overwrite,
            into_folder: false,
        })?;
        Ok(())
    }

    fn delete(&self, path: &str, deletion: Deletion) -> Result<()> {
        self.namenode.call(fs::DeleteRequest {
            path: path.to_owned(),
            recursive: deletion == Deletion::Recursive,
        })?;
        Ok(())
    }

    fn set_attributes(&self, path: &str, attributes: Attributes) -> Result<()> {
        self.namenode.call(fs::SetAttributesRequest {
            path: path.to_owned(),
            mode: attributes.mode,
            owner: attributes.owner,
            group: attributes.group,
            modified_ms: attributes.modified_ms,
            accessed_ms: attributes.accessed_ms,
            replication: attributes.replication,
        })?;
        Ok(())
    }

    fn open(&self, path: &str) -> Result<Reader> {
        let reader = ClusterReader::open(self.clone(), path)?;
        Ok(Reader(Source::Cluster(Box::new(reader))))
    }

    fn create(&self, path: &str, options: &CreateOptions) -> Result<Writer> {
        if !is_unfinished_name(path) {
            warn_of_colon(path);
        }
        let lease = self.leases.acquire();
        let mode = options
            .mode
            .unwrap_or_else(|| 0o666 & !self.settings.get(&settings::UMASK));
        let replication = options
            .replication
            .unwrap_or_else(|| self.settings.get(&settings::REPLICATION));
        let block_size = options
            .block_size
            .unwrap_or_else(|| self.settings.get(&settings::BLOCK_SIZE));
        let outcome = self.namenode.call(fs::CreateRequest {
            path: path.to_owned(),
            holder: lease.holder().to_owned(),
            mode,
            unmasked_mode: Some(options.unmasked_mode()),
            overwrite: options.overwrite,
            parents: options.parents,
            replication,
            block_size,
        });
        let entry = lease.note_opening(outcome)?;
        let writer = ClusterWriter::new(self.clone(), path, entry, lease);
        Ok(Writer(Sink::Cluster(Box::new(writer))))
    }

    fn append(&self, path: &str) -> Result<Writer> {
        let lease = self.leases.acquire();
        let outcome = self.namenode.call(fs::AppendRequest {
            path: path.to_owned(),
            holder: lease.holder().to_owned(),
            new_block: false,
        });
        let entry = lease.note_opening(outcome)?;
        let writer = ClusterWriter::new(self.clone(), path, entry, lease);
        Ok(Writer(Sink::Cluster(Box::new(writer))))
    }

    /// A cut within a block leaves the file open until block recovery has shortened the replicas.
    fn truncate(&self, path: &str, length: u64) -> Result<()> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        let reply = self.namenode.call(fs::TruncateRequest {
            path: path.to_owned(),
            length,
        })?;
        let mut is_done = reply.closed;
        while !is_done {
            if started.elapsed() > self.settings.get(&settings::CLIENT_WAIT) {
                fail!(
                    Recovering,
                    "{path}: the truncation is recorded, and waits for a DataNode with the last block"
                );
            }
            backoff.sleep();
            is_done = self
                .stat(path)?
                .is_none_or(|file| !file.is_open || file.length != length);
        }
        Ok(())
    }
}

/// Once in a process.
pub fn warn_of_colon(path: &str) {
    static WARNING: Once = Once::new();
    if path.contains(':') {
        WARNING.call_once(|| {
            tracing::warn!(
                "{path:?} has a colon, so Apache's shell and Spark cannot list its folder"
            )
        });
    }
}

fn status(path: String, entry: Entry) -> FileStatus {
    FileStatus {
        path,
        id: entry.id.0,
        has_acl: entry.has_acl(),
        is_snapshottable: entry.is_snapshottable(),
        is_directory: entry.is_directory,
        length: entry.length,
        replication: entry.replication,
        block_size: entry.block_size,
        owner: entry.owner,
        group: entry.group,
        mode: entry.mode,
        modified_ms: entry.modified_ms,
        accessed_ms: entry.accessed_ms,
        is_open: entry.is_open,
        blocks: entry.blocks.into_iter().map(block_location).collect(),
    }
}

fn block_location(located: LocatedBlock) -> BlockLocation {
    BlockLocation {
        id: located.block.id.0,
        offset: located.offset,
        length: located.block.length,
        replicas: located.nodes.into_iter().map(replica).collect(),
        damaged: located.damaged.into_iter().map(replica).collect(),
    }
}

fn replica(node: fs::Node) -> Replica {
    Replica {
        node: node.name,
        rack: node.rack,
    }
}
