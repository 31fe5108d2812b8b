//! Requests that only read the namespace.

use std::ops::Range;

use sengi_base::{Error, ErrorKind, Result};
use sengi_proto::InodeId;
use sengi_proto::fs::{self, Entry, LocatedBlock};

use super::access::{EXECUTE, READ};
use super::{Core, SLICE, User};
use crate::namespace::Walk;

const PAGE_ENTRIES: usize = 1000;
const PAGE_BLOCKS: usize = 2000;
/// A file's length is added up from its blocks, so a page also ends at this many that it does not show.
const PAGE_COUNTED_BLOCKS: usize = 50_000;
/// Counting an inode is far less work than changing one.
const SUMMARY_SLICE: usize = 10 * SLICE;

/// How far a content summary has come.
#[derive(Default)]
pub struct Summarizing {
    walk: Option<Walk>,
    summary: fs::Summary,
}

impl Core {
    pub(super) fn entry(&self, id: InodeId) -> Result<Entry> {
        let inode = self.namespace.tree().get(id)?;
        let (file, ownership) = (inode.file(), self.namespace.tree().ownership(inode));
        Ok(Entry {
            name: inode.name.to_string(),
            id,
            is_directory: file.is_none(),
            length: file.map_or(0, |file| self.namespace.length(file)),
            replication: file.map_or(0, |file| file.replication.into()),
            block_size: file.map_or(0, |file| file.block_size()),
            owner: ownership.owner.to_string(),
            group: ownership.group.to_string(),
            mode: inode.mode.into(),
            modified_ms: inode.modified_ms,
            accessed_ms: inode.accessed_ms,
            children: inode.child_count() as u64,
            is_open: self.namespace.open_files().contains_key(&id),
            blocks: Vec::new(),
            has_all_blocks: true,
        })
    }

    pub(super) fn block_count(&self, id: InodeId) -> usize {
        let file = self
            .namespace
            .tree()
            .get(id)
            .ok()
            .and_then(|inode| inode.file());
        file.map_or(0, |file| file.blocks.len())
    }

    pub fn stat(&mut self, user: &User, request: fs::StatRequest) -> Result<fs::StatReply> {
        let found = match self.resolve(user, &request.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            resolved => resolved?.existing(),
        };
        Ok(fs::StatReply {
            entry: found.map(|id| self.entry(id)).transpose()?,
        })
    }

    pub fn test_access(
        &mut self,
        user: &User,
        request: fs::CheckAccessRequest,
    ) -> Result<fs::Done> {
        self.check_access(
            user,
            self.find(user, &request.path)?,
            request.access as u16 & 7,
        )
        .map(|()| fs::Done {})
    }

    pub fn list(&mut self, user: &User, request: fs::ListRequest) -> Result<fs::Listing> {
        let top = self.find(user, &request.path)?;
        let tree = self.namespace.tree();
        let (page, total): (Vec<InodeId>, usize) = match tree.get(top)?.children() {
            None => (vec![top], 1),
            Some(children) => {
                self.check_access(user, top, READ | EXECUTE)?;
                let (rest, total) = tree.children_after(children, &request.start_after);
                (rest.take(PAGE_ENTRIES).collect(), total)
            }
        };
        let mut entries = Vec::with_capacity(page.len());
        let mut blocks = 0;
        let mut counted_blocks = 0;
        for id in page {
            let mut entry = self.entry(id)?;
            if id == top {
                entry.name.clear();
            }
            if request.with_blocks && !entry.is_directory {
                self.add_blocks(&mut entry, 0..u64::MAX, None)?;
                blocks += entry.blocks.len();
            }
            counted_blocks += self.block_count(id);
            entries.push(entry);
            if blocks >= PAGE_BLOCKS || counted_blocks >= PAGE_COUNTED_BLOCKS {
                break;
            }
        }
        Ok(fs::Listing {
            remaining: (total - entries.len()) as u64,
            entries,
        })
    }

    pub fn locate(&mut self, user: &User, request: fs::LocateRequest) -> Result<Entry> {
        let id = self.find(user, &request.path)?;
        self.check_access(user, id, READ)?;
        let mut entry = self.entry(id)?;
        let range = request.offset..request.offset.saturating_add(request.length);
        self.add_blocks(&mut entry, range, request.reader_node.as_deref())?;
        // Only its DataNodes know how long it is, and a reader that took the recorded length would stop short.
        if let Some(last) = entry.blocks.last()
            && last.being_written
            && last.block.length > 0
            && last.nodes.is_empty()
        {
            let cause = format!(
                "{}: it is still open, and no live DataNode has its last block",
                request.path
            );
            let kind = if self.startup.is_some() {
                ErrorKind::Unavailable
            } else {
                ErrorKind::Other
            };
            return Err(Error::new(kind, cause));
        }
        Ok(entry)
    }

    pub fn locate_many(
        &mut self,
        user: &User,
        fs::LocateManyRequest { paths, reader_node }: fs::LocateManyRequest,
    ) -> Vec<Entry> {
        let (mut entries, mut blocks) = (Vec::new(), 0);
        for path in paths.into_iter().take(PAGE_ENTRIES) {
            let request = fs::LocateRequest {
                path: path.clone(),
                offset: 0,
                length: u64::MAX,
                reader_node: reader_node.clone(),
            };
            let Ok(entry) = self.locate(user, request) else {
                continue;
            };
            blocks += entry.blocks.len();
            entries.push(Entry {
                name: path,
                ..entry
            });
            if blocks >= PAGE_BLOCKS {
                break;
            }
        }
        entries
    }

    /// Adds the blocks that overlap `range`. A block that is being written counts as reaching past every offset.
    pub(super) fn add_blocks(
        &mut self,
        entry: &mut Entry,
        range: Range<u64>,
        reader: Option<&str>,
    ) -> Result<()> {
        let is_truncating = self
            .namespace
            .open_files()
            .get(&entry.id)
            .is_some_and(|open| open.exact);
        let mut next_offset = 0;
        for block in self
            .namespace
            .blocks_of(self.namespace.tree().file(entry.id)?)
        {
            let offset = next_offset;
            next_offset += block.length;
            let being_written =
                entry.is_open && !is_truncating && self.namespace.pipeline(block.id).is_some();
            if offset >= range.end {
                break;
            }
            if next_offset <= range.start && !being_written {
                continue;
            }
            if entry.blocks.len() == PAGE_BLOCKS {
                entry.has_all_blocks = false;
                break;
            }
            entry.blocks.push(LocatedBlock {
                block,
                offset,
                being_written,
                ..LocatedBlock::default()
            });
        }
        entry
            .blocks
            .iter_mut()
            .try_for_each(|located| self.add_locations(located, reader))
    }

    fn add_locations(&mut self, located: &mut LocatedBlock, reader: Option<&str>) -> Result<()> {
        let block = located.block;
        if self
            .startup
            .as_ref()
            .is_some_and(|startup| startup.uncovered.contains(&block.id))
        {
            self.check_writable()?;
        }
        let is_settled = self.namespace.pipeline(block.id).is_none();
        let mut holders = self.replicas.of(block.id).to_vec();
        holders.retain(|replica| {
            !replica.doomed
                && if is_settled {
                    replica.is(block)
                } else {
                    replica.stamp >= block.stamp
                }
        });
        self.random.shuffle(&mut holders);
        let reader_rack =
            reader.and_then(|name| self.nodes.iter().find(|node| node.info.name == name));
        let reader_rack = reader_rack.map(|node| &node.info.rack);
        let mut holders: Vec<_> = holders
            .iter()
            .filter_map(|replica| Some((self.nodes.get(replica.node)?, replica.damaged)))
            .collect();
        holders.sort_by_key(|(node, _)| {
            (
                !self.is_responsive(node),
                Some(node.info.name.as_str()) != reader,
                Some(&node.info.rack) != reader_rack,
            )
        });
        for (node, damaged) in holders {
            if damaged {
                &mut located.damaged
            } else {
                &mut located.nodes
            }
            .push(node.info.clone());
        }
        Ok(())
    }

    pub fn summarize(
        &mut self,
        user: &User,
        request: &fs::SummarizeRequest,
        Summarizing { walk, summary }: &mut Summarizing,
    ) -> Result<Option<fs::Summary>> {
        let walk = match walk {
            Some(walk) => walk,
            None => {
                let walk = walk.insert(Walk::default());
                walk.add(self.find(user, &request.path)?);
                walk
            }
        };
        walk.advance(self.namespace.tree(), SUMMARY_SLICE, |id, inode| {
            if let Some(file) = inode.file() {
                let length = self.namespace.length(file);
                summary.files += 1;
                summary.length += length;
                summary.replicated_length += length * u64::from(file.replication);
            } else {
                self.check_access(user, id, READ | EXECUTE)?;
                summary.directories += 1;
            }
            Ok(())
        })?;
        Ok(walk.is_finished().then_some(*summary))
    }
}
