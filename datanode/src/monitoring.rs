//! The DataNode's health and gauges.

use std::sync::atomic::Ordering;

use sengi_base::{Result, fail};
use sengi_net::rpc::Caller;
use sengi_net::security::Scope;
use sengi_server::monitoring::{Monitored, gauge};

use crate::node::DataNode;

impl Monitored for DataNode {
    fn readiness(&self) -> Result<()> {
        if !self.is_registered.load(Ordering::Relaxed) {
            fail!(Unavailable, "not registered with the NameNode");
        }
        Ok(())
    }

    fn measure(&self) {
        let space = self.space.lock().clone();
        let replicas = self.store.all();
        let corrupt = replicas
            .iter()
            .filter(|replica| replica.state().is_corrupt());
        gauge("sengi_datanode_capacity_bytes", space.capacity);
        gauge("sengi_datanode_free_bytes", space.free);
        gauge(
            "sengi_datanode_failed_folders",
            space.failed_folders.len() as u64,
        );
        gauge("sengi_datanode_replicas", replicas.len() as u64);
        gauge("sengi_datanode_damaged_replicas", corrupt.count() as u64);
    }

    async fn vet(&self, caller: &Caller) -> Result<()> {
        match caller.claims().map(|claims| claims.scope) {
            Some(Scope::Block { .. }) => Ok(()),
            _ => self.namenode.vet(caller).await,
        }
    }
}
