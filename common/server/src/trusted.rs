//! Whom a secure cluster serves by Hadoop's own protocols, which have no TLS and take a user's name on trust.

use std::collections::HashSet;
use std::net::IpAddr;

use parking_lot::RwLock;

use sengi_base::settings::{Configure, Settings, TRUSTED_NETWORKS};

pub struct Trusted {
    networks: Vec<ipnet::IpNet>,
    /// Absent until the daemon knows them.
    members: RwLock<Option<HashSet<IpAddr>>>,
}

impl Trusted {
    pub fn new(settings: &Settings) -> Self {
        Self {
            networks: settings.get(&TRUSTED_NETWORKS),
            members: RwLock::default(),
        }
    }

    /// Tasks run on the cluster's own hosts, and could claim any name from there.
    pub fn exclude(&self, members: impl IntoIterator<Item = IpAddr>) {
        self.members.write().get_or_insert_default().extend(members);
    }

    pub fn holds(&self, peer: IpAddr) -> bool {
        !peer.is_loopback()
            && self.networks.iter().any(|network| network.contains(&peer))
            && self
                .members
                .read()
                .as_ref()
                .is_some_and(|members| !members.contains(&peer))
    }
}
