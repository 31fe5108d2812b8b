//! Changing who the masters are, which only the leader does.
//!
//! A new master first only receives the log, starting from a checkpoint. It gets its vote once it has
//! caught up, so it never weakens the majority. One that has lost its folder has a new id, and takes
//! the old one's vote in the same change. Each request goes as far as it can, and is safe to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use sengi_base::{CallId, Context, Error, Result, error, fail};
use sengi_proto::MasterId;
use sengi_proto::masters::{GetRoleRequest, Master, MasterState, Role};

use super::types::Membership;
use super::{Consensus, POLL};

/// More only slow each change down.
const MOST_MASTERS: usize = 7;
/// A master that lacks no more entries than this has caught up.
const CAUGHT_UP: u64 = 100;
const CATCH_UP_WAIT: Duration = Duration::from_secs(1);
const ROLE_LIMIT: Duration = Duration::from_secs(2);
const CHANGE_LIMIT: Duration = Duration::from_secs(10);

fn voters(membership: &Membership) -> BTreeSet<MasterId> {
    membership.voter_ids().collect()
}

fn members_at(membership: &Membership, address: &str) -> BTreeSet<MasterId> {
    let members = membership
        .nodes()
        .filter(|(_, member)| member.addr == address);
    members.map(|(&id, _)| id).collect()
}

fn unknown(address: &str) -> Error {
    error!(
        NotFound,
        "no master has the address {address}; `sengi admin masters list` shows them"
    )
}

impl Consensus {
    fn membership(&self) -> Membership {
        self.inspect(|metrics| metrics.membership_config.membership().clone())
    }

    /// How many entries a master lacks, unless it has taken none from this leader.
    fn lag_of(&self, id: MasterId) -> Option<u64> {
        self.inspect(|metrics| {
            let matched = (*metrics.replication.as_ref()?.get(&id)?)?;
            Some(metrics.last_log_index?.saturating_sub(matched.index))
        })
    }

    /// In the order of their addresses.
    pub fn list_masters(&self) -> Vec<Master> {
        let membership = self.membership();
        let voters = voters(&membership);
        let whole_log = self.inspect(|metrics| metrics.last_log_index.unwrap_or(0));
        let mut masters = Vec::new();
        for (&id, member) in membership.nodes() {
            let state = if id == self.id {
                MasterState::Active
            } else if self.peers.is_unreachable(id) {
                MasterState::Unreachable
            } else if voters.contains(&id) {
                MasterState::Standby
            } else {
                MasterState::Joining
            };
            masters.push(Master {
                address: member.addr.clone(),
                state: state.into(),
                votes: voters.contains(&id),
                lag: self.lag_of(id).unwrap_or(whole_log),
            });
        }
        masters.sort_by(|a, b| a.address.cmp(&b.address));
        masters
    }

    pub async fn role_at(&self, address: &str) -> Result<Role> {
        let connection = self.peers.connect(address)?;
        connection
            .try_once(GetRoleRequest {}, CallId::next(), ROLE_LIMIT)
            .await
    }

    async fn change(&self, change: ChangeMembers<MasterId, BasicNode>) -> Result<()> {
        let keeps_old_voters = false;
        let changing = self.raft.change_membership(change, keeps_old_voters);
        match tokio::time::timeout(CHANGE_LIMIT, changing).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(cause)) => fail!(Unavailable, "the masters cannot be changed now: {cause}"),
            Err(_) => fail!(
                Unavailable,
                "a change of the masters has not reached a majority"
            ),
        }
    }

    async fn set_address(&self, id: MasterId, address: &str) -> Result<()> {
        self.change(ChangeMembers::SetNodes(BTreeMap::from([(
            id,
            BasicNode::new(address),
        )])))
        .await
    }

    /// Finishes a change that was interrupted, and records this master's address if that is new.
    pub(super) async fn tidy_membership(&self) {
        let _turn = self.changing.lock().await;
        if let Err(error) = self.finish_changes().await {
            tracing::warn!("{error}");
        }
    }

    async fn finish_changes(&self) -> Result<()> {
        let membership = self.membership();
        if let [_, wanted] = &membership.get_joint_config()[..] {
            self.change(ChangeMembers::ReplaceAllVoters(wanted.clone()))
                .await?;
        }
        if membership
            .get_node(&self.id)
            .is_some_and(|own| own.addr != self.address)
        {
            self.set_address(self.id, &self.address).await?;
        }
        Ok(())
    }

    /// Returns whether the NameNode at the address votes by now.
    pub async fn add_master(&self, address: &str, level: u32) -> Result<bool> {
        let role = self.role_at(address).await?;
        if role.founder.is_some() && role.founder != self.founder() {
            fail!(
                InvalidInput,
                "the NameNode at {address} has the log of another cluster, or from before a restore; start it on an empty folder, with sengi.masters set"
            );
        }
        if role.known_level < level {
            fail!(
                Unsupported,
                "the NameNode at {address} is of an older release than the cluster"
            );
        }
        self.check_superuser(&role.superuser).context(address)?;
        if role.address != address {
            fail!(
                InvalidInput,
                "the NameNode at {address} advertises {}; use that address",
                role.address
            );
        }

        let _turn = self.changing.lock().await;
        self.finish_changes().await?;
        let id = role.id;
        let membership = self.membership();
        let mut replaced = members_at(&membership, address);
        replaced.remove(&id);
        match membership.get_node(&id) {
            Some(member) if member.addr == address => {}
            Some(member) => {
                if self
                    .role_at(&member.addr)
                    .await
                    .is_ok_and(|twin| twin.id == id)
                {
                    fail!(
                        InvalidInput,
                        "the folder of {address} is a copy of that of {}; empty it",
                        member.addr
                    );
                }
                self.set_address(id, address).await?;
            }
            None if membership.nodes().count() - replaced.len() >= MOST_MASTERS => {
                fail!(InvalidInput, "a cluster has at most {MOST_MASTERS} masters")
            }
            None => {
                tracing::info!(address, "a master is joining");
                self.change(ChangeMembers::AddNodes(BTreeMap::from([(
                    id,
                    BasicNode::new(address),
                )])))
                .await?;
            }
        }

        let mut wanted: BTreeSet<MasterId> = &voters(&membership) - &replaced;
        wanted.insert(id);
        if wanted != voters(&membership) {
            if !self.wait_until_caught_up(id).await {
                return Ok(false);
            }
            self.change(ChangeMembers::ReplaceAllVoters(wanted)).await?;
            tracing::info!(address, "a master has joined");
        }
        let leftovers: BTreeSet<MasterId> = &replaced - &voters(&membership);
        if !leftovers.is_empty() {
            self.change(ChangeMembers::RemoveNodes(leftovers)).await?;
        }
        Ok(true)
    }

    async fn wait_until_caught_up(&self, id: MasterId) -> bool {
        let catching_up = async {
            while !self.is_up_to_date(id) {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::time::timeout(CATCH_UP_WAIT, catching_up)
            .await
            .is_ok()
    }

    fn is_up_to_date(&self, id: MasterId) -> bool {
        !self.peers.is_unreachable(id) && self.lag_of(id).is_some_and(|lag| lag <= CAUGHT_UP)
    }

    pub async fn remove_master(&self, address: &str) -> Result<()> {
        let turn = self.changing.lock().await;
        self.finish_changes().await?;
        let membership = self.membership();
        let removed = members_at(&membership, address);
        if removed.is_empty() {
            return Err(unknown(address));
        }
        let remaining: BTreeSet<MasterId> = &voters(&membership) - &removed;
        let reachable = remaining
            .iter()
            .filter(|&&id| !self.peers.is_unreachable(id));
        if 2 * reachable.count() <= remaining.len() {
            fail!(
                InvalidInput,
                "without {address}, no majority of the masters would answer"
            );
        }
        if removed.contains(&self.id) {
            drop(turn);
            let successor = self.transfer(None).await?;
            fail!(
                Unavailable,
                "{address} has handed over to {successor}, which can remove it"
            );
        }

        if remaining != voters(&membership) {
            self.change(ChangeMembers::ReplaceAllVoters(remaining))
                .await?;
        }
        let learners: BTreeSet<MasterId> = &removed - &voters(&membership);
        if !learners.is_empty() {
            self.change(ChangeMembers::RemoveNodes(learners)).await?;
        }
        tracing::info!(address, "a master has been removed");
        Ok(())
    }

    /// Hands over to the master at the address, or else to the one that lacks least. Returns the
    /// address of the one that is active then.
    pub async fn transfer(&self, address: Option<&str>) -> Result<String> {
        let membership = self.membership();
        let mut candidates = voters(&membership);
        if let Some(address) = address {
            let named = members_at(&membership, address);
            if named.is_empty() {
                return Err(unknown(address));
            }
            if named.contains(&self.id) {
                return Ok(self.address.clone());
            }
            candidates = &candidates & &named;
        }
        candidates.retain(|&id| id != self.id && self.is_up_to_date(id));
        let Some(&successor) = candidates.iter().min_by_key(|&&id| self.lag_of(id)) else {
            let who = address.map_or("no other master is".to_owned(), |address| {
                format!("{address} is not")
            });
            fail!(
                InvalidInput,
                "{who} a voter that answers and is up to date; see `sengi admin masters list`"
            );
        };
        self.transfer_to(successor).await
    }
}
