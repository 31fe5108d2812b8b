//! What all the attempts on this node share.

use std::path::Path;

use sengi_base::Result;
use sengi_net::rpc::Connection;
use sengi_net::security;
use sengi_proto::jobs::Tracker;

use crate::account::Account;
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
    pub namenode: Connection,
    pub account: Account,
    pub folders: Folders,
    pub sandbox: Sandbox,
    pub idle: IdleChildren,
    pub outbox: Outbox,
}

impl Node {
    pub fn open(info: Tracker, namenode: &str, folder: &Path, config: Config) -> Result<Self> {
        let account = Account::choose(&config.task_user)?;
        let namenode = Connection::new("NameNode", namenode, &security::own_user())?;
        let folders = Folders::open(folder, account)?;
        let sandbox = Sandbox::new(account, namenode.address(), folders.authority());
        let slots = (info.map_slots + info.reduce_slots) as usize;
        let idle = IdleChildren::new(slots, config.loop_cache);
        Ok(Self {
            info,
            config,
            namenode,
            account,
            folders,
            sandbox,
            idle,
            outbox: Outbox::default(),
        })
    }
}
