//! What a NameNode with an empty folder does, given the masters that `sengi.masters` lists.
//!
//! | It is                     | It                                                                   |
//! |---------------------------|----------------------------------------------------------------------|
//! | Without a list            | Founds a cluster, and gives it up if other masters call at once      |
//! | The first in the list     | Founds one once all the others say that they are empty too, or joins |
//! | Another in the list       | Asks the active NameNode to add it, until it votes                   |
//! | Not in the list           | Waits for `sengi admin masters add`                                  |
//!
//! So all masters can have the same settings, and one that has lost its disk comes back by itself. It
//! can do so only through a majority of the others, which have all that was committed.

use std::time::Duration;

use futures_util::future::join_all;
use openraft::RaftMetrics;
use sengi_base::{CallId, ErrorKind, Result};
use sengi_net::rpc::{self, Connection};
use sengi_net::security::Security;
use sengi_proto::masters::{AddMasterRequest, GetRoleRequest};

use super::Consensus;
use super::types::Types;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// A leader calls a master that it misses several times a second.
const MISSED_WITHIN: Duration = Duration::from_secs(5);
const ROLE_LIMIT: Duration = Duration::from_secs(2);

/// It may block, to wait for the other masters to start.
pub fn should_found(address: &str, masters: &[String], security: &Security) -> Result<bool> {
    let Some((first, others)) = masters.split_first() else {
        return Ok(true);
    };
    if first != address {
        return Ok(false);
    }
    let mut connections = Vec::new();
    for other in others {
        connections.push(Connection::new(
            "NameNode",
            other,
            security.daemon_credentials(),
        )?);
    }
    let mut last_complaint = None;
    loop {
        let asking = connections
            .iter()
            .map(|other| other.try_once(GetRoleRequest {}, CallId::next(), ROLE_LIMIT));
        let roles = rpc::block_on(join_all(asking));
        if roles.iter().flatten().any(|role| role.founder.is_some()) {
            return Ok(false);
        }
        let Some(error) = roles.into_iter().find_map(Result::err) else {
            return Ok(true);
        };
        let complaint = Some(error.to_string());
        if complaint != last_complaint {
            tracing::info!("waiting to found a cluster or to join one: {error}");
            last_complaint = complaint;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

impl Consensus {
    /// For a NameNode that has just founded a cluster without a list. The masters of another may be
    /// calling the address, since one of them has lost its folder here.
    pub async fn is_missed_by_other_masters(&self) -> bool {
        let call = self.call_for_another.notified();
        tokio::time::timeout(MISSED_WITHIN, call).await.is_ok()
    }

    /// Returns once this master votes. One that has been removed does not ask to come back.
    pub async fn join(&self, masters: &[String]) -> Result<()> {
        let is_empty = self.founder().is_none();
        if !is_empty {
            // One that restarts while it catches up has a checkpoint from before it was added.
            let is_listed = |metrics: &RaftMetrics<Types>| {
                metrics.membership_config.get_node(&self.id).map(drop)
            };
            self.watch(is_listed).await?;
            if self.is_voter() {
                return Ok(());
            }
        }
        let mut others = masters.to_vec();
        others.retain(|other| *other != self.address);
        if others.len() == masters.len() {
            let address = &self.address;
            tracing::warn!(
                "sengi.masters does not list {address}, so it waits for `sengi admin masters add {address}`"
            );
            return Ok(());
        }

        if others.is_empty() {
            return Ok(());
        }

        let connection = self.peers.connect(&others.join(","))?;
        let mut last_complaint = None;
        loop {
            let address = self.address.clone();
            let error = match connection
                .try_once(AddMasterRequest { address }, CallId::next(), ANSWER_LIMIT)
                .await
            {
                Ok(reply) if reply.votes => return Ok(()),
                Ok(_) => continue,
                Err(error) => error,
            };
            let complaint = Some(error.to_string());
            let is_passing = error.kind() == ErrorKind::Unavailable;
            if complaint != last_complaint {
                if is_passing {
                    tracing::info!("waiting to join: {error}");
                } else {
                    tracing::warn!("this master cannot join: {error}");
                }
                last_complaint = complaint;
            }
            tokio::time::sleep(if is_passing {
                RETRY_PAUSE
            } else {
                REFUSAL_PAUSE
            })
            .await;
        }
    }
}
