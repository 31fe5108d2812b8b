//! What a NameNode with an empty folder does, given the masters that `sengi.masters` lists.
//!
//! | It is                     | It                                                                   |
//! |---------------------------|----------------------------------------------------------------------|
//! | Without a list            | Founds a cluster                                                     |
//! | The first in the list     | Founds one once all the others say that they are empty too, or joins |
//! | Another in the list       | Asks the active NameNode to add it, until it votes                   |
//! | Not in the list           | Waits for `sengi admin masters add`                                  |
//!
//! So all masters can have the same settings, and one that has lost its disk comes back by itself. It
//! can do so only through a majority of the others, which have all that was committed.

use std::time::Duration;

use futures_util::future::join_all;
use sengi_base::{CallId, ErrorKind, Result};
use sengi_net::rpc::{self, Connection};
use sengi_net::security::Security;
use sengi_proto::masters::{AddMasterRequest, GetRoleRequest};

use super::Consensus;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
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
    /// Returns once this master votes. One that has been removed does not ask to come back.
    pub async fn join(&self, masters: &[String]) -> Result<()> {
        let membership = self.inspect(|metrics| metrics.membership_config.clone());
        let is_empty = membership.nodes().next().is_none();
        let is_half_way = membership
            .membership()
            .non_write_voter_ids()
            .any(|id| id == self.id);
        let mut others = masters.to_vec();
        others.retain(|other| *other != self.address);
        if !(is_empty || is_half_way) || others.is_empty() {
            return Ok(());
        }
        if others.len() == masters.len() {
            let address = &self.address;
            tracing::warn!(
                "sengi.masters does not list {address}, so it waits for `sengi admin masters add {address}`"
            );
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
            if complaint != last_complaint {
                tracing::info!("waiting to join: {error}");
                last_complaint = complaint;
            }
            let is_passing = error.kind() == ErrorKind::Unavailable;
            tokio::time::sleep(if is_passing {
                RETRY_PAUSE
            } else {
                REFUSAL_PAUSE
            })
            .await;
        }
    }
}
