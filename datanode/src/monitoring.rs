//! The DataNode's health and gauges.

use std::sync::atomic::Ordering;

use sengi_base::{Result, fail};
use sengi_net::rpc::Caller;
use sengi_net::security::{Scope, Security};
use sengi_server::metrics::Gauges;
use sengi_server::monitoring::Monitored;
use sengi_server::{Authenticator, BoxFuture};

use crate::node::DataNode;

impl Monitored for DataNode {
    fn readiness(&self) -> Result<()> {
        if self.registrations.load(Ordering::Relaxed) == 0 {
            fail!(Unavailable, "not registered with the NameNode");
        }
        Ok(())
    }

    fn measure(&self, gauges: &mut Gauges) {
        let space = self.space.lock().clone();
        let replicas = self.store.all();
        let corrupt = replicas
            .iter()
            .filter(|replica| replica.state().is_corrupt());
        gauges.set(
            "sengi_datanode_capacity_bytes",
            "The size of its disks",
            space.capacity,
        );
        gauges.set(
            "sengi_datanode_free_bytes",
            "Room for more replicas",
            space.free,
        );
        gauges.set(
            "sengi_datanode_failed_folders",
            "Data folders that are out of service",
            space.failed_folders.len() as u64,
        );
        gauges.set("sengi_datanode_replicas", "Replicas", replicas.len() as u64);
        gauges.set(
            "sengi_datanode_damaged_replicas",
            "Replicas that are known to be corrupt",
            corrupt.count() as u64,
        );
    }
}

impl Authenticator for DataNode {
    fn security(&self) -> &Security {
        &self.security
    }

    fn vet<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<()>> {
        match caller.claims().map(|claims| claims.scope) {
            // These only expire.
            Some(Scope::Block { .. }) => Box::pin(async { Ok(()) }),
            _ => Box::pin(self.namenode.vet(caller)),
        }
    }
}
