//! The file in each data folder that says whose replicas it holds.

use std::path::Path;
use std::{fs, io};

use sengi_base::stored::{self, Format};
use sengi_base::{Context, ErrorKind, Result, durable};
use sengi_proto::NodeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format {
    name: "node identity",
    magic: *b"SENGINOD",
    version: 1,
};
pub const IDENTITY_FILE: &str = "identity";

/// Each volume has a copy, so that any one of them is enough.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster_id: Option<String>,
    /// The highest edit number heard from the NameNode.
    pub highest_edit: u64,
}

impl Identity {
    /// A damaged identity counts as none and is written again, since the replicas matter more.
    pub fn read(root: &Path) -> Result<Option<Self>> {
        read_unless_damaged(&FORMAT, &root.join(IDENTITY_FILE))
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        let bytes = FORMAT.wrap(&stored::encode(self));
        durable::replace(&root.join(IDENTITY_FILE), &bytes)
    }
}

/// For a small file that can be written anew.
pub(super) fn read_unless_damaged<T: DeserializeOwned>(
    format: &Format,
    path: &Path,
) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.context(path.display())?,
    };
    let content = format
        .unwrap(&bytes)
        .and_then(|body| stored::decode_next(&mut &body[..]));
    match content.context(path.display()) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::warn!("{error}; replacing it");
            Ok(None)
        }
        content => content.map(Some),
    }
}
