//! Access control lists, which are POSIX's as HDFS has them. They are a stored format.
//!
//! An inode's whole ACL has entries for its owner, named users, its group, named groups and all
//! others. The *mask* caps all of those but the first and the last. A folder may have a second set,
//! the *default* entries, which its new files and folders start from.
//!
//! The mode holds three of the entries, so that `chmod` and `ls` go on making sense:
//!
//! | The ACL                | The mode's three digits | What is stored beside the mode       |
//! |------------------------|-------------------------|--------------------------------------|
//! | Has no mask            | Owner, group, others    | Only the default entries, if any     |
//! | Has a mask             | Owner, *mask*, others   | The group's and the named ones, too  |

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    Access,
    Default,
}

/// Whom an entry is for, in the order in which entries are listed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Subject {
    Owner,
    User(CompactString),
    OwningGroup,
    Group(CompactString),
    Mask,
    Other,
}

impl Subject {
    pub fn is_named(&self) -> bool {
        matches!(self, Self::User(_) | Self::Group(_))
    }

    pub fn is_masked(&self) -> bool {
        self.is_named() || *self == Self::OwningGroup
    }
}

/// The entries of one scope, each with its three bits.
pub type Entries = BTreeMap<Subject, u16>;

/// What is stored of an ACL beside the mode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Acl {
    pub access: Entries,
    pub default: Entries,
}

/// An ACL with all of its entries.
#[derive(Clone, Default)]
pub struct WholeAcl {
    pub access: Entries,
    pub default: Entries,
}

impl WholeAcl {
    pub fn of(mode: u16, stored: Option<&Acl>) -> Self {
        let Acl {
            mut access,
            default,
        } = stored.cloned().unwrap_or_default();
        let middle = if access.is_empty() {
            Subject::OwningGroup
        } else {
            Subject::Mask
        };
        access.insert(Subject::Owner, mode >> 6 & 7);
        access.insert(middle, mode >> 3 & 7);
        access.insert(Subject::Other, mode & 7);
        Self { access, default }
    }

    pub fn scope_mut(&mut self, scope: Scope) -> &mut Entries {
        match scope {
            Scope::Access => &mut self.access,
            Scope::Default => &mut self.default,
        }
    }

    /// Returns the nine bits of the mode, and the rest if there is any.
    pub fn split(self) -> (u16, Option<Acl>) {
        let Self {
            mut access,
            default,
        } = self;
        let owner = access.remove(&Subject::Owner).unwrap_or(0);
        let other = access.remove(&Subject::Other).unwrap_or(0);
        let middle = match access.remove(&Subject::Mask) {
            Some(mask) => mask,
            None => access.remove(&Subject::OwningGroup).unwrap_or(0),
        };
        let mode = owner << 6 | middle << 3 | other;
        if access.is_empty() && default.is_empty() {
            return (mode, None);
        }
        (mode, Some(Acl { access, default }))
    }
}
