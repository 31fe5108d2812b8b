//! What few inodes have: ACLs, extended attributes and quotas. They are kept beside the tree, so that
//! the other inodes pay nothing for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashSet;
use sengi_proto::InodeId;
use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::records::Record;

/// Values by their names with the namespace. A snapshot's copy shares them.
pub type Xattrs = BTreeMap<CompactString, Arc<[u8]>>;

/// It is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub names: Option<i64>,
    pub space: Option<i64>,
}

#[derive(Default)]
pub struct SideTables {
    acls: BTreeMap<InodeId, Arc<Acl>>,
    /// All files under a default ACL have the same one, so each is held once.
    distinct_acls: HashSet<Arc<Acl>>,
    /// How many of those were in use when the others were last dropped.
    acls_in_use: usize,
    xattrs: BTreeMap<InodeId, Xattrs>,
    quotas: BTreeMap<InodeId, Quota>,
}

impl SideTables {
    pub fn acl(&self, inode: InodeId) -> Option<&Arc<Acl>> {
        self.acls.get(&inode)
    }

    pub fn xattrs(&self, inode: InodeId) -> Option<&Xattrs> {
        self.xattrs.get(&inode)
    }

    pub fn quota(&self, folder: InodeId) -> Quota {
        self.quotas.get(&folder).copied().unwrap_or_default()
    }

    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    pub(super) fn intern(&mut self, acl: &Acl) -> Arc<Acl> {
        if let Some(known) = self.distinct_acls.get(acl) {
            return known.clone();
        }
        if self.distinct_acls.len() > 2 * self.acls_in_use {
            self.distinct_acls.retain(|acl| Arc::strong_count(acl) > 1);
            self.acls_in_use = self.distinct_acls.len();
        }
        let new = Arc::new(acl.clone());
        self.distinct_acls.insert(new.clone());
        new
    }

    pub(super) fn set_acl(&mut self, inode: InodeId, acl: Option<&Acl>) {
        if let Some(acl) = acl {
            let shared = self.intern(acl);
            self.acls.insert(inode, shared);
        } else {
            self.acls.remove(&inode);
        }
    }

    pub(super) fn set_xattr(&mut self, inode: InodeId, name: &str, value: Option<&Arc<[u8]>>) {
        let xattrs = self.xattrs.entry(inode).or_default();
        match value {
            Some(value) => xattrs.insert(name.into(), value.clone()),
            None => xattrs.remove(name),
        };
        if xattrs.is_empty() {
            self.xattrs.remove(&inode);
        }
    }

    pub(super) fn set_quota(&mut self, folder: InodeId, quota: Quota) {
        if quota == Quota::default() {
            self.quotas.remove(&folder);
        } else {
            self.quotas.insert(folder, quota);
        }
    }

    pub(super) fn forget(&mut self, inode: InodeId) {
        self.acls.remove(&inode);
        self.xattrs.remove(&inode);
        self.quotas.remove(&inode);
    }

    pub(super) fn inodes(&self) -> impl Iterator<Item = InodeId> {
        let others = self.xattrs.keys().chain(self.quotas.keys());
        self.acls.keys().chain(others).copied()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let acls = self.acls.iter();
        let xattrs = self.xattrs.iter();
        let quotas = self.quotas.iter();
        acls.map(|(&id, acl)| Record::Acl(id, Acl::clone(acl)))
            .chain(xattrs.map(|(&id, xattrs)| Record::Xattrs(id, xattrs.clone())))
            .chain(quotas.map(|(&id, &quota)| Record::Quota(id, quota)))
    }
}
