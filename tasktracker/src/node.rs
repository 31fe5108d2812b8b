//! What all the attempts on this node share.

use std::path::Path;

use sengi_base::Result;
use sengi_net::rpc::Connection;
use sengi_net::security::Security;
use sengi_proto::jobs::{Launch, Tracker};

use crate::config::Config;
use crate::folders::Folders;
use crate::idle::IdleChildren;
use crate::outbox::Outbox;
use crate::sandbox::Sandbox;

/// No field is ever replaced. The parts that change guard their own state.
pub struct Node {
    /// How the TaskTracker describes itself to the JobTracker.
    pub info: Tracker,
    pub config: Config,
    pub security: Security,
    pub namenode: Connection,
    pub folders: Folders,
    pub sandbox: Sandbox,
    pub idle: IdleChildren,
    pub outbox: Outbox,
}

impl Node {
    pub fn open(
        info: Tracker,
        namenode: &str,
        folder: &Path,
        config: Config,
        security: Security,
    ) -> Result<Self> {
        let namenode = Connection::new("NameNode", namenode, security.daemon_credentials())?;
        let folders = Folders::open(folder, &security)?;
        let sandbox = Sandbox::new(&config, &folders, &security)?;
        let slots = (info.map_slots + info.reduce_slots) as usize;
        let idle = IdleChildren::new(slots, config.loop_cache);
        Ok(Self {
            info,
            config,
            security,
            namenode,
            folders,
            sandbox,
            idle,
            outbox: Outbox::default(),
        })
    }

    /// The NameNodes for an attempt, with the one first that is most likely to be active.
    pub fn masters(&self, launch: &Launch) -> Vec<String> {
        if launch.masters.is_empty() {
            return self.namenode.addresses();
        }
        launch.masters.clone()
    }
}
