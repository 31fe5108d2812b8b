//! Requests that change names and attributes. Each makes all its checks before its first edit.

use sengi_base::settings::MAX_REPLICATION;
use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_proto::fs::{self, Done};
use sengi_proto::{FILE_BLOCK_LIMIT, InodeId};

use super::access::WRITE;
use super::paths::check_mode;
use super::{Core, User};
use crate::namespace::{Attributes, Edit, Ownership};

pub fn check_replication(replication: u32) -> Result<u16> {
    if !(1..=MAX_REPLICATION).contains(&replication) {
        fail!(
            InvalidInput,
            "replication must be from 1 to {MAX_REPLICATION}, not {replication}"
        );
    }
    Ok(replication as u16)
}

impl Core {
    pub fn make_directory(
        &mut self,
        user: &User,
        request: fs::MakeDirectoryRequest,
    ) -> Result<fs::Entry> {
        let folder = self.once(user, |core| {
            let mode = check_mode(request.mode)?;
            let target = core.resolve(user, &request.path)?;
            match target.existing() {
                Some(id) if request.parents && core.namespace.tree().is_folder(id) => Ok(id),
                Some(_) => fail!(AlreadyExists, "{}: File exists", request.path),
                None => {
                    core.check_creatable(user, &target, target.missing.len(), request.parents)?;
                    core.make_folders(user, &target, target.missing.len(), mode)
                }
            }
        })?;
        self.entry(folder)
    }

    pub fn rename(&mut self, user: &User, request: fs::RenameRequest) -> Result<Done> {
        self.once(user, |core| {
            let fs::RenameRequest {
                from,
                to,
                overwrite,
                into_folder,
            } = &request;
            let source = core.resolve(user, from)?;
            let inode = source.require()?;
            core.check_unlink(user, inode)?;
            let tree = core.namespace.tree();
            let is_folder = *into_folder
                && core
                    .resolve(user, to)?
                    .existing()
                    .is_some_and(|id| tree.is_folder(id));
            let to = &if is_folder {
                format!("{to}/{}", tree.get(inode)?.name)
            } else {
                to.clone()
            };
            let target = core.resolve(user, to)?;
            if target.existing() == Some(inode) {
                if *into_folder {
                    return Ok(inode);
                }
                fail!(AlreadyExists, "{from} and {to} are the same file");
            }
            if tree.is_folder(inode) && tree.ancestry(target.deepest).any(|above| above == inode) {
                fail!(InvalidInput, "{from} cannot be moved into itself, to {to}");
            }
            core.check_move_fits(inode, &source, &target)?;
            let time_ms = core.now.wall_ms;
            let (parent, name) = match (target.existing(), target.missing.split_last()) {
                (_, Some((name, above))) => {
                    core.check_creatable(user, &target, above.len(), false)?;
                    (
                        core.make_folders(user, &target, above.len(), 0o755)?,
                        (*name).into(),
                    )
                }
                (Some(old), _) if *overwrite => {
                    core.check_replaceable(user, inode, old, to)?;
                    let place = (tree.parent(old).unwrap_or(old), tree.get(old)?.name.clone());
                    core.remove(old)?;
                    place
                }
                _ => fail!(AlreadyExists, "{to}: File exists"),
            };
            core.commit(Edit::Rename {
                inode,
                parent,
                name,
                time_ms,
            });
            Ok(inode)
        })?;
        Ok(Done {})
    }

    fn check_replaceable(&self, user: &User, new: InodeId, old: InodeId, path: &str) -> Result<()> {
        let tree = self.namespace.tree();
        match (tree.get(new)?.children(), tree.get(old)?.children()) {
            (None, Some(_)) => fail!(IsADirectory, "{path}: Is a directory"),
            (Some(_), None) => fail!(NotADirectory, "{path}: Is not a directory"),
            (_, Some(children)) if children.len() > 0 => {
                fail!(DirectoryNotEmpty, "{path}: Directory is not empty")
            }
            _ => self.check_unlink(user, old),
        }
    }

    pub fn concat(&mut self, user: &User, request: fs::ConcatRequest) -> Result<Done> {
        self.once(user, |core| {
            let to = core.find_closed_file(user, &request.target)?;
            let (mut sources, mut seen) = (Vec::new(), std::collections::HashSet::from([to]));
            for path in &request.sources {
                let source = core.find_closed_file(user, path)?;
                core.check_access(user, source, super::access::READ)?;
                core.check_unlink(user, source)?;
                let tree = core.namespace.tree();
                if !seen.insert(source)
                    || tree.file(source)?.block_size() > tree.file(to)?.block_size()
                {
                    fail!(
                        InvalidInput,
                        "{path} is named twice, or has larger blocks than {}",
                        request.target
                    );
                }
                sources.push(source);
            }
            let blocks: usize = seen.iter().map(|&file| core.block_count(file)).sum();
            if blocks > FILE_BLOCK_LIMIT {
                fail!(
                    InvalidInput,
                    "{}: a file has at most {FILE_BLOCK_LIMIT} blocks",
                    request.target
                );
            }
            let time_ms = core.now.wall_ms;
            for from in sources {
                core.commit(Edit::MoveBlocks { from, to, time_ms });
                core.commit(Edit::Delete {
                    inode: from,
                    time_ms,
                });
            }
            core.review_many(core.namespace.tree().file(to)?.blocks.to_vec());
            Ok(to)
        })?;
        Ok(Done {})
    }

    pub fn set_attributes(
        &mut self,
        user: &User,
        request: fs::SetAttributesRequest,
    ) -> Result<Done> {
        self.at_most_once(user, |core| core.change_attributes(user, &request))
    }

    fn change_attributes(&mut self, user: &User, request: &fs::SetAttributesRequest) -> Result<()> {
        let inode = self.find(user, &request.path)?;
        let attributes = Attributes {
            mode: request.mode.map(check_mode).transpose()?,
            ownership: self.new_ownership(
                user,
                inode,
                request.owner.as_deref(),
                request.group.as_deref(),
            )?,
            modified_ms: request.modified_ms,
            accessed_ms: request.accessed_ms,
            replication: request.replication.map(check_replication).transpose()?,
        };
        if attributes.mode.is_some() || attributes.ownership.is_some() {
            self.check_owner(user, inode)?;
        } else {
            self.check_access(user, inode, WRITE)?;
        }
        let blocks = match attributes.replication {
            Some(_) => self.namespace.tree().file(inode)?.blocks.to_vec(),
            None => Vec::new(),
        };
        self.commit(Edit::SetAttributes { inode, attributes });
        self.review_many(blocks);
        self.repair();
        Ok(())
    }

    fn new_ownership(
        &self,
        user: &User,
        inode: InodeId,
        owner: Option<&str>,
        group: Option<&str>,
    ) -> Result<Option<Ownership>> {
        if owner.is_none() && group.is_none() {
            return Ok(None);
        }
        let old = self
            .namespace
            .tree()
            .ownership(self.namespace.tree().get(inode)?);
        let (owner, group) = (owner.unwrap_or(&old.owner), group.unwrap_or(&old.group));
        check_name("user", owner)?;
        check_name("group", group)?;
        if owner != old.owner {
            self.check_superuser(user)?;
        }
        if group != old.group && !user.is_in(group) && !self.is_superuser(user) {
            fail!(
                PermissionDenied,
                "Permission denied: user={} does not belong to {group}",
                user.name
            );
        }
        Ok(Some(Ownership {
            owner: owner.into(),
            group: group.into(),
        }))
    }
}
