//! The namespace as a sequence of records, for checkpoints. They are a stored format: only add, at the end.

use compact_str::CompactString;
use sengi_base::CallId;
use sengi_base::Result;
use sengi_proto::{BlockId, InodeId, Stamp};
use serde::{Deserialize, Serialize};

use super::guard::Guard;
use super::retry_cache::{ANY_USER, CallsRecord};
use super::{BlockInfo, File, Header, Inode, Kind, LiveJobs, Namespace, OpenFile, Ownership, ROOT};

#[derive(Serialize, Deserialize)]
pub struct FileRecord {
    replication: u16,
    block_chunks: u32,
    blocks: Vec<(BlockId, Stamp, u64)>,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    End,
    Header(Header),
    Inode {
        id: InodeId,
        parent: InodeId,
        name: CompactString,
        ownership: Ownership,
        mode: u16,
        modified_ms: u64,
        accessed_ms: u64,
        file: Option<FileRecord>,
    },
    Retired(InodeId),
    Open(InodeId, OpenFile),
    /// What format version 1 has in place of [`Self::Calls`].
    Call(CallId, InodeId, u64),
    Guard(Guard),
    WasComplete(InodeId),
    Calls(CallsRecord),
    LiveJobs(LiveJobs),
    LastToken(u64),
    PrivateHomes(bool),
}

impl Namespace {
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let tops = std::iter::once(ROOT).chain(self.tree.detached());
        let inodes = tops
            .flat_map(|top| self.tree.walk(top))
            .map(|(id, inode)| Record::Inode {
                id,
                parent: self.tree.parent(id).unwrap_or(id),
                name: inode.name.clone(),
                ownership: self.tree.ownership(inode).clone(),
                mode: inode.mode,
                modified_ms: inode.modified_ms,
                accessed_ms: inode.accessed_ms,
                file: inode.file().map(|file| FileRecord {
                    replication: file.replication,
                    block_chunks: file.block_chunks,
                    blocks: self
                        .blocks_of(file)
                        .map(|block| (block.id, block.stamp, block.length))
                        .collect(),
                }),
            });
        std::iter::once(Record::Header(self.header.clone()))
            .chain(inodes)
            .chain(self.tree.retired_ids().map(Record::Retired))
            .chain(
                self.open
                    .iter()
                    .map(|(&id, open)| Record::Open(id, open.clone())),
            )
            .chain(
                self.open
                    .iter()
                    .filter(|(_, open)| open.was_complete)
                    .map(|(&id, _)| Record::WasComplete(id)),
            )
            .chain(self.retry_cache.records().map(Record::Calls))
            .chain([
                Record::LiveJobs(self.live_jobs.clone()),
                Record::LastToken(self.last_token_ms),
            ])
            .chain([Record::PrivateHomes(self.has_private_homes)])
            .chain([Record::Guard(self.guard.clone()), Record::End])
    }

    /// Takes in the next record, starting from an empty value.
    pub fn load(&mut self, record: Record) -> Result<()> {
        match record {
            Record::End => {}
            Record::Guard(guard) => self.guard = guard,
            Record::LiveJobs(live_jobs) => self.live_jobs = live_jobs,
            Record::LastToken(time_ms) => self.last_token_ms = time_ms,
            Record::PrivateHomes(are_private) => self.has_private_homes = are_private,
            Record::Header(header) => self.header = header,
            Record::Inode {
                id,
                parent,
                name,
                ownership,
                mode,
                modified_ms,
                accessed_ms,
                file,
            } => {
                let kind = file.map_or_else(
                    || Kind::Directory(Box::default()),
                    |file| self.load_file(id, file),
                );
                let ownership = self.tree.intern(&ownership);
                self.tree.insert(
                    id,
                    parent,
                    Inode {
                        name,
                        kind,
                        modified_ms,
                        accessed_ms,
                        ownership,
                        mode,
                    },
                )?;
            }
            Record::Retired(id) => self.tree.retire(id)?,
            Record::Open(id, open) => drop(self.open.insert(id, open)),
            Record::WasComplete(id) => self.open_mut(id)?.was_complete = true,
            Record::Call(call, inode, _) => self.retry_cache.remember(ANY_USER, call, inode),
            Record::Calls(calls) => self.retry_cache.load(calls),
        }
        Ok(())
    }

    fn load_file(
        &mut self,
        file: InodeId,
        FileRecord {
            replication,
            block_chunks,
            blocks,
        }: FileRecord,
    ) -> Kind {
        for &(id, stamp, length) in &blocks {
            self.blocks.insert(
                id,
                BlockInfo {
                    stamp,
                    length,
                    file,
                },
            );
        }
        Kind::File(File {
            blocks: blocks.iter().map(|block| block.0).collect(),
            block_chunks,
            replication,
        })
    }
}
