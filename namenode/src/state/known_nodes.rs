//! The DataNodes that have served the cluster, so that one which is gone is missed after a restart. It is a
//! stored format.

use std::collections::BTreeMap;

use compact_str::CompactString;
use sengi_proto::{NodeId, fs};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownNode {
    pub id: NodeId,
    pub name: CompactString,
    pub rack: CompactString,
    pub address: CompactString,
}

impl KnownNode {
    pub fn of(node: &fs::Node) -> Self {
        Self {
            id: node.id,
            name: node.name.as_str().into(),
            rack: node.rack.as_str().into(),
            address: node.address.as_str().into(),
        }
    }

    pub fn info(&self) -> fs::Node {
        fs::Node {
            id: self.id,
            name: self.name.to_string(),
            rack: self.rack.to_string(),
            address: self.address.to_string(),
        }
    }
}

/// By name.
pub type KnownNodes = BTreeMap<CompactString, KnownNode>;
