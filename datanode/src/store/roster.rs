//! The list of a DataNode's data folders, which tells a missing disk from a new one.
//!
//! Both look like an empty folder. Taking a missing disk for a new one fills the disk that holds
//! its mount point, and lets a block recovery give up replicas that are only away. So the file
//! `disks`, in the DataNode's own folder, lists the data folders that have been in use. One of
//! those that is empty stays out of service, until the disk is back or the operator marks the
//! folder as new.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sengi_base::stored::{self, Format};
use sengi_base::{Result, durable};
use sengi_proto::NodeId;
use serde::{Deserialize, Serialize};

use super::identity::read_unless_damaged;

const FORMAT: Format = Format {
    name: "list of disks",
    magic: *b"SENGIDSK",
    version: 1,
};
const FILE: &str = "disks";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// A node whose disks are all missing is still the same node.
    pub node: NodeId,
    /// Relative ones stay so, since the DataNode's own folder may be moved.
    pub folders: BTreeSet<PathBuf>,
}

impl Roster {
    /// A damaged list counts as none.
    pub fn read(own_folder: &Path) -> Result<Option<Self>> {
        read_unless_damaged(&FORMAT, &own_folder.join(FILE))
    }

    pub fn write(&self, own_folder: &Path) -> Result<()> {
        durable::replace(&own_folder.join(FILE), &FORMAT.wrap(&stored::encode(self)))
    }
}
