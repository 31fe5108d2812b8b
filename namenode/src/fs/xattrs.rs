//! Requests about extended attributes. Those in `user` follow the file's permissions, and those in
//! `trusted` are the superuser's. The limits and the refusals are HDFS's.

use std::collections::BTreeMap;

use sengi_base::text::abridge;
use sengi_base::{Result, fail};
use sengi_proto::InodeId;
use sengi_proto::fs::Done;
use sengi_proto::xattrs::{self as wire, CREATE, Namespace, REPLACE, Xattr};

use super::paths::{find, find_to_read};
use crate::leader::Leader;
use crate::permissions::{Access, READ, STICKY, User, WRITE};
use crate::state::{Edit, View};

/// On one inode.
const COUNT_LIMIT: usize = 32;
/// Of a name and its value together.
const SIZE_LIMIT: usize = 16_384;

fn may_use(access: Access, xattr: &Xattr) -> bool {
    match Namespace::try_from(xattr.namespace) {
        Ok(Namespace::User) => true,
        Ok(Namespace::Trusted) => access.is_exempt(),
        _ => false,
    }
}

/// Returns the name with its namespace.
fn check_name(access: Access, xattr: &Xattr) -> Result<String> {
    let name = xattr.full_name();
    if !may_use(access, xattr) {
        fail!(
            PermissionDenied,
            "User doesn't have permission for xattr: {}",
            abridge(&name, 200)
        );
    }
    if xattr.name.is_empty() {
        fail!(InvalidInput, "XAttr name cannot be empty.");
    }
    Ok(name)
}

/// Those that the user may see, by their full names.
fn visible<'a>(access: Access, view: View<'a>) -> BTreeMap<&'a str, Xattr> {
    let mut found = BTreeMap::new();
    for (name, value) in view.xattrs().into_iter().flatten() {
        if let Ok(mut xattr) = Xattr::named(name)
            && may_use(access, &xattr)
        {
            xattr.value = Some(value.to_vec());
            found.insert(name.as_str(), xattr);
        }
    }
    found
}

pub fn get_xattrs(
    leader: &Leader,
    user: &User,
    request: wire::GetXattrsRequest,
) -> Result<wire::XattrList> {
    let access = leader.access(user);
    let view = find_to_read(access, &request.path)?;
    access.check(view.id, READ)?;
    let mut all = visible(access, view);
    let mut wanted = foldhash::HashSet::default();
    for xattr in &request.wanted {
        let name = check_name(access, xattr)?;
        if !all.contains_key(name.as_str()) {
            fail!(
                NoSuchAttribute,
                "At least one of the attributes provided was not found."
            );
        }
        wanted.insert(name);
    }
    all.retain(|&name, _| wanted.is_empty() || wanted.contains(name));
    Ok(wire::XattrList {
        xattrs: all.into_values().collect(),
    })
}

pub fn list_xattrs(
    leader: &Leader,
    user: &User,
    request: wire::ListXattrsRequest,
) -> Result<wire::XattrList> {
    let access = leader.access(user);
    let view = find_to_read(access, &request.path)?;
    access.check(view.id, READ)?;
    let without_value = |xattr| Xattr {
        value: None,
        ..xattr
    };
    Ok(wire::XattrList {
        xattrs: visible(access, view)
            .into_values()
            .map(without_value)
            .collect(),
    })
}

fn find_changeable(access: Access, path: &str) -> Result<InodeId> {
    let id = find(access, path)?;
    let view = access.namespace().view(id)?;
    if view.is_folder() && view.inode.mode & STICKY != 0 {
        access.check_owner(id)?;
    } else {
        access.check(id, WRITE)?;
    }
    Ok(id)
}

pub fn set_xattr(leader: &mut Leader, user: &User, request: wire::SetXattrRequest) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        tx.check_finalized("extended attributes")?;
        let wire::SetXattrRequest { path, xattr, flags } = &request;
        let size = xattr.name.len() + xattr.value().len();
        if size > SIZE_LIMIT {
            fail!(
                InvalidInput,
                "The XAttr is too big. The maximum combined size of the name and value is {SIZE_LIMIT}, but the total size is {size}"
            );
        }
        let access = tx.access(user);
        let name = check_name(access, xattr)?;
        let inode = find_changeable(access, path)?;
        let existing = tx.state().side_tables().xattrs(inode);
        if existing.is_some_and(|all| all.contains_key(name.as_str())) {
            if flags & REPLACE == 0 {
                fail!(Other, "XAttr: {} already exists. The REPLACE flag must be specified.", xattr.name);
            }
        } else if flags & CREATE == 0 {
            fail!(Other, "XAttr: {} does not exist. The CREATE flag must be specified.", xattr.name);
        } else if existing.is_some_and(|all| all.len() >= COUNT_LIMIT) {
            fail!(Other, "Cannot add additional XAttr to inode, would exceed limit of {COUNT_LIMIT}");
        }
        tx.commit(Edit::SetXattr {
            inode,
            name: name.into(),
            value: Some(xattr.value().into()),
        });
        Ok(())
    })
}

pub fn remove_xattr(
    leader: &mut Leader,
    user: &User,
    request: wire::RemoveXattrRequest,
) -> Result<Done> {
    leader.at_most_once(user, |tx| {
        let access = tx.access(user);
        let name = check_name(access, &request.xattr)?;
        let inode = find_changeable(access, &request.path)?;
        let existing = tx.state().side_tables().xattrs(inode);
        if !existing.is_some_and(|all| all.contains_key(name.as_str())) {
            fail!(Other, "No matching attributes found for remove operation");
        }
        tx.commit(Edit::SetXattr {
            inode,
            name: name.into(),
            value: None,
        });
        Ok(())
    })
}
