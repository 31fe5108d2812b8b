//! What a copy consists of: each file and folder of the sources, with its place in the target.

use std::collections::{BTreeMap, HashMap};

use sengi_base::{Result, fail};
use sengi_client::{FileStatus, FileSystem};
use sengi_dfs::xattrs::xattrs_if_any;
use sengi_dfs::{Attributes, Internals, join};
use serde::{Deserialize, Serialize};

use super::options::{Existing, Preserve};

/// Starts the name of the folder in which a run's files are written.
pub const WORK_PREFIX: &str = ".distcp.tmp.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub source: String,
    pub target: String,
    pub is_directory: bool,
    pub length: u64,
    pub block_size: u64,
    pub replication: u32,
    /// A diff says so, and an equal length therefore proves nothing.
    pub is_modified: bool,
    owner: String,
    group: String,
    mode: u32,
    modified_ms: u64,
    accessed_ms: u64,
    has_acl: bool,
}

impl Item {
    pub fn new(source: FileStatus, target: String) -> Self {
        Self {
            source: source.path,
            target,
            is_directory: source.is_directory,
            length: source.length,
            block_size: source.block_size,
            replication: source.replication,
            is_modified: false,
            owner: source.owner,
            group: source.group,
            mode: source.mode,
            modified_ms: source.modified_ms,
            accessed_ms: source.accessed_ms,
            has_acl: source.has_acl,
        }
    }

    /// Gives the copy what is to be kept. Its mode and its owner come last, since they may shut the caller out.
    pub fn preserve(
        &self,
        from: &FileSystem,
        to: &FileSystem,
        copy: &FileStatus,
        preserve: Preserve,
    ) -> Result<()> {
        if preserve.xattrs {
            match_xattrs(&xattrs_if_any(from, &self.source)?, to, &copy.path)?;
        }
        if preserve.acls && (self.has_acl || copy.has_acl) {
            let wanted = from.acl(&self.source)?;
            if to.acl(&copy.path)? != wanted {
                // Setting an ACL without default entries leaves those that there are.
                if copy.is_directory && !wanted.contains(",default:") {
                    to.remove_default_acl(&copy.path)?;
                }
                to.set_acl(&copy.path, &wanted)?;
            }
        }
        match self.attributes_to_set(copy, preserve) {
            Some(attributes) => to.set_attributes(&copy.path, attributes),
            None => Ok(()),
        }
    }

    /// What is to be kept and is not yet so in the copy, if there is anything.
    fn attributes_to_set(&self, copy: &FileStatus, preserve: Preserve) -> Option<Attributes> {
        let mut attributes = Attributes::default();
        if preserve.replication && !self.is_directory && self.replication != copy.replication {
            attributes.replication = Some(self.replication);
        }
        if preserve.user && self.owner != copy.owner {
            attributes.owner = Some(self.owner.clone());
        }
        if preserve.group && self.group != copy.group {
            attributes.group = Some(self.group.clone());
        }
        if preserve.permissions && self.mode != copy.mode {
            attributes.mode = Some(self.mode);
        }
        if preserve.times && self.modified_ms != copy.modified_ms {
            attributes.modified_ms = Some(self.modified_ms);
            attributes.accessed_ms = Some(self.accessed_ms);
        }
        (attributes != Attributes::default()).then_some(attributes)
    }
}

fn match_xattrs(wanted: &BTreeMap<String, Vec<u8>>, fs: &FileSystem, path: &str) -> Result<()> {
    let present = xattrs_if_any(fs, path)?;
    for name in present.keys().filter(|&name| !wanted.contains_key(name)) {
        fs.remove_xattr(path, name)?;
    }
    for (name, value) in wanted {
        if present.get(name) != Some(value) {
            fs.set_xattr(path, name, value)?;
        }
    }
    Ok(())
}

/// Where each source goes, by Hadoop's rules.
///
/// | The source                                    | Goes to       |
/// |-----------------------------------------------|---------------|
/// | The only one, and the target is no folder yet | `TARGET`      |
/// | A folder, with `-update` or `-overwrite`      | `TARGET`      |
/// | Any other                                     | `TARGET/NAME` |
pub fn roots(
    sources: Vec<FileStatus>,
    target: &str,
    found: Option<&FileStatus>,
    existing: Existing,
) -> Result<Vec<Item>> {
    let is_only = sources.len() == 1;
    if found.is_some_and(|found| !found.is_directory) && (!is_only || sources[0].is_directory) {
        fail!(
            NotADirectory,
            "{target} is a file, so only one file can be copied to it"
        );
    }
    let is_folder = found.is_some_and(|found| found.is_directory);
    let mut roots = Vec::new();
    for source in sources {
        let merges = source.is_directory && (existing != Existing::Skip || source.path == "/");
        let place = if merges || (is_only && !is_folder) {
            target.to_owned()
        } else {
            join(target, source.name())
        };
        roots.push(Item::new(source, place));
    }
    Ok(roots)
}

/// The roots and all below them, each folder before its entries.
pub fn walk(fs: &FileSystem, roots: Vec<Item>) -> Result<Vec<Item>> {
    let mut items: Vec<Item> = Vec::new();
    let mut by_target = HashMap::new();
    let mut pending = roots;
    while let Some(item) = pending.pop() {
        if item.is_directory {
            for entry in fs.list(&item.source)? {
                if !entry.name().starts_with(WORK_PREFIX) {
                    let target = join(&item.target, entry.name());
                    pending.push(Item::new(entry, target));
                }
            }
        }
        let Some(&index) = by_target.get(&item.target) else {
            by_target.insert(item.target.clone(), items.len());
            items.push(item);
            continue;
        };
        let earlier = &items[index];
        if !earlier.is_directory || !item.is_directory {
            fail!(
                InvalidInput,
                "{} and {} would both be copied to {}",
                earlier.source,
                item.source,
                item.target
            );
        }
    }
    Ok(items)
}
