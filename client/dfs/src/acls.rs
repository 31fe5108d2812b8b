//! A file system's ACLs, in the notation of `setfacl`.

use sengi_base::{Result, error};
use sengi_proto::acls::{Change, ChangeAclRequest, GetAclRequest, parse_entries};

use crate::filesystem::FileSystem;

impl FileSystem {
    /// A file's whole ACL, such as `user::rw-,user:ann:r--,group::---,mask::r--,other::---`.
    pub fn acl(&self, path: &str) -> Result<String> {
        let path = self.resolve(path)?;
        let status = self.call("getAclStatus", GetAclRequest { path })?.status;
        let entries: Vec<String> = status
            .all_entries()
            .iter()
            .map(ToString::to_string)
            .collect();
        Ok(entries.join(","))
    }

    /// Replaces the access entries, the default entries, or both: whichever `entries` has any of.
    pub fn set_acl(&self, path: &str, entries: &str) -> Result<()> {
        self.change_acl("setAcl", Change::Set, path, entries)
    }

    /// Adds or changes entries, such as `user:ann:rw-,default:group:staff:r-x`.
    pub fn modify_acl(&self, path: &str, entries: &str) -> Result<()> {
        self.change_acl("modifyAclEntries", Change::Modify, path, entries)
    }

    /// Removes entries, which are given without permissions: `user:ann,default:group:staff`.
    pub fn remove_acl_entries(&self, path: &str, entries: &str) -> Result<()> {
        self.change_acl("removeAclEntries", Change::RemoveEntries, path, entries)
    }

    /// Removes a folder's default entries.
    pub fn remove_default_acl(&self, path: &str) -> Result<()> {
        self.change_acl("removeDefaultAcl", Change::RemoveDefault, path, "")
    }

    /// Removes all entries but those of the owner, the group and others.
    pub fn remove_acl(&self, path: &str) -> Result<()> {
        self.change_acl("removeAcl", Change::RemoveAll, path, "")
    }

    fn change_acl(&self, method: &str, change: Change, path: &str, entries: &str) -> Result<()> {
        let request = ChangeAclRequest {
            path: self.resolve(path)?,
            entries: parse_entries(entries, change).map_err(|why| error!(InvalidAcl, "{why}"))?,
            change: Some(change.into()),
        };
        self.call(method, request)?;
        Ok(())
    }
}
