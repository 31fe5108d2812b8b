//! Requests about ACLs. [`crate::state::acl`] says what one is.
//!
//! A change works on the whole ACL, and then makes it complete again by HDFS's rules:
//!
//! - Default entries for the owner, the group or others that are lacking are copied from the access entries.
//! - Named entries need a mask. In a scope that has changed, the mask becomes all that they and the group
//!   allow, unless the request gives one.

use std::collections::BTreeSet;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::acls::{self as wire, Change};
use sengi_proto::fs::Done;

use super::paths::{find, find_to_read};
use crate::leader::Leader;
use crate::permissions::{STICKY, User};
use crate::state::Edit;
use crate::state::acl::{Entries, Scope, Subject, WholeAcl};

/// In each scope.
const ENTRY_LIMIT: usize = 32;
const REQUIRED: [Subject; 3] = [Subject::Owner, Subject::OwningGroup, Subject::Other];

pub fn get_acl(
    leader: &Leader,
    user: &User,
    request: wire::GetAclRequest,
) -> Result<wire::AclReply> {
    let view = find_to_read(leader.access(user), &request.path)?;
    let mut entries = Vec::new();
    if let Some(acl) = view.acl() {
        entries.extend(to_wire(&acl.access, wire::Scope::Access));
        entries.extend(to_wire(&acl.default, wire::Scope::Default));
    }
    let mode = view.inode.mode;
    let status = wire::AclStatus {
        owner: view.ownership().owner.to_string(),
        group: view.ownership().group.to_string(),
        sticky: mode & STICKY != 0,
        entries,
        mode: Some(wire::Mode { bits: mode.into() }),
    };
    Ok(wire::AclReply { status })
}

pub fn change_acl(
    leader: &mut Leader,
    user: &User,
    request: wire::ChangeAclRequest,
) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        tx.check_finalized("ACLs")?;
        let access = tx.access(user);
        let inode = find(access, &request.path)?;
        access.check_owner(inode)?;
        let view = tx.state().view(inode)?;
        let mut whole = WholeAcl::of(view.inode.mode, view.acl());
        apply(&mut whole, request.change(), &from_wire(&request.entries)?)?;
        if !view.is_folder() && !whole.default.is_empty() {
            fail!(
                InvalidAcl,
                "Invalid ACL: only directories may have a default ACL."
            );
        }
        let (bits, acl) = whole.split();
        let mode = view.inode.mode & STICKY | bits;
        tx.commit(Edit::SetAcl { inode, mode, acl });
        Ok(())
    })
}

fn apply(acl: &mut WholeAcl, change: Change, spec: &WholeAcl) -> Result<()> {
    for (scope, given) in [
        (Scope::Access, &spec.access),
        (Scope::Default, &spec.default),
    ] {
        let entries = acl.scope_mut(scope);
        let mut touched = BTreeSet::new();
        match change {
            Change::RemoveAll if scope == Scope::Access => {
                entries.retain(|subject, _| REQUIRED.contains(subject))
            }
            Change::RemoveAll | Change::RemoveDefault if scope == Scope::Default => entries.clear(),
            Change::RemoveAll | Change::RemoveDefault => {}
            Change::RemoveEntries => {
                touched.extend(
                    given
                        .keys()
                        .filter(|subject| entries.remove(subject).is_some()),
                );
            }
            Change::Set | Change::Modify => {
                if change == Change::Set && !given.is_empty() {
                    entries.clear();
                }
                entries.extend(given.clone());
                touched.extend(given.keys());
            }
        }
        if scope == Scope::Default && !acl.default.is_empty() {
            for subject in REQUIRED {
                let bits = acl.access[&subject];
                acl.default.entry(subject).or_insert(bits);
            }
        }
        let entries = acl.scope_mut(scope);
        if touched.contains(&Subject::Mask) {
            check_mask_is_there(entries)?;
        } else if !touched.is_empty() {
            recalculate_mask(entries);
        }
        if scope == Scope::Access || !entries.is_empty() {
            check_complete(entries)?;
        }
    }
    Ok(())
}

fn check_mask_is_there(entries: &Entries) -> Result<()> {
    if entries.keys().any(Subject::is_named) && !entries.contains_key(&Subject::Mask) {
        fail!(
            InvalidAcl,
            "Invalid ACL: mask is required and cannot be deleted."
        );
    }
    Ok(())
}

fn recalculate_mask(entries: &mut Entries) {
    if entries.keys().any(Subject::is_named) || entries.contains_key(&Subject::Mask) {
        let masked = entries.iter().filter(|(subject, _)| subject.is_masked());
        let union = masked.fold(0, |union, (_, bits)| union | bits);
        entries.insert(Subject::Mask, union);
    }
}

fn check_complete(entries: &Entries) -> Result<()> {
    if entries.len() > ENTRY_LIMIT {
        fail!(
            InvalidAcl,
            "Invalid ACL: ACL has {} entries, which exceeds maximum of {ENTRY_LIMIT}.",
            entries.len()
        );
    }
    if !REQUIRED.iter().all(|subject| entries.contains_key(subject)) {
        fail!(
            InvalidAcl,
            "Invalid ACL: the user, group and other entries are required."
        );
    }
    Ok(())
}

fn from_wire(entries: &[wire::AclEntry]) -> Result<WholeAcl> {
    let mut spec = WholeAcl::default();
    for entry in entries {
        let (Ok(kind), Ok(scope), 0..8) = (
            entry.kind.try_into(),
            entry.scope.try_into(),
            entry.permission,
        ) else {
            fail!(
                InvalidAcl,
                "Invalid ACL: an entry has an unknown type, scope or permission."
            );
        };
        let name = entry.name();
        if !name.is_empty() {
            check_name("user or group", name)?;
        }
        // Such an ACL could not be written down and read again.
        if name.contains([':', ',']) {
            fail!(
                InvalidAcl,
                "Invalid ACL: a name has no colon or comma, unlike {name:?}."
            );
        }
        let subject = match (kind, name) {
            (wire::Kind::User, "") => Subject::Owner,
            (wire::Kind::User, name) => Subject::User(name.into()),
            (wire::Kind::Group, "") => Subject::OwningGroup,
            (wire::Kind::Group, name) => Subject::Group(name.into()),
            (wire::Kind::Mask, "") => Subject::Mask,
            (wire::Kind::Other, "") => Subject::Other,
            _ => fail!(
                InvalidAcl,
                "Invalid ACL: this entry type must not have a name: {entry}."
            ),
        };
        let scope = match scope {
            wire::Scope::Access => Scope::Access,
            wire::Scope::Default => Scope::Default,
        };
        if spec
            .scope_mut(scope)
            .insert(subject, entry.permission as u16)
            .is_some()
        {
            fail!(
                InvalidAcl,
                "Invalid ACL: multiple entries with same scope, type and name."
            );
        }
    }
    Ok(spec)
}

fn to_wire(entries: &Entries, scope: wire::Scope) -> impl Iterator<Item = wire::AclEntry> {
    entries.iter().map(move |(subject, &bits)| {
        let (kind, name) = match subject {
            Subject::Owner => (wire::Kind::User, None),
            Subject::User(name) => (wire::Kind::User, Some(name.to_string())),
            Subject::OwningGroup => (wire::Kind::Group, None),
            Subject::Group(name) => (wire::Kind::Group, Some(name.to_string())),
            Subject::Mask => (wire::Kind::Mask, None),
            Subject::Other => (wire::Kind::Other, None),
        };
        wire::AclEntry {
            kind: kind.into(),
            scope: scope.into(),
            permission: bits.into(),
            name,
        }
    })
}
