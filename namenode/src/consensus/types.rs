//! openraft's types, and their forms on disk and on the wire. Those are our own, so that they outlast
//! any version of the library.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{
    EntryOf, LogIdOf, MembershipOf, SnapshotMetaOf, SnapshotOf, VoteOf,
};
use openraft::{BasicNode, EntryPayload, StoredMembership};
use sengi_base::{Result, error};
use sengi_proto::log::entry::Payload;
use sengi_proto::log::{Batch, Member, Position, Voters};
use sengi_proto::{MasterId, log};
use sengi_server::disk::LocalDisk;

use super::machine::Machine;
use crate::log::entry::Committed;
use crate::log::folder::Incoming;

openraft::declare_raft_types!(
    pub Types:
        D = Edits,
        R = (),
        NodeId = MasterId,
        // Each term has one leader at most, so the term alone can fence an old one.
        LeaderId = LeaderId<u64, MasterId>,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Entry = EntryOf<Types>;
pub type Membership = MembershipOf<Types>;
pub type Snapshot = SnapshotOf<Types, Checkpoint>;

#[derive(Clone, Debug)]
pub struct Edits(pub Batch);

impl fmt::Display for Edits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} edits from {}", self.0.count, self.0.first_edit)
    }
}

/// What Raft calls a snapshot's data.
pub enum Checkpoint {
    Stored(std::path::PathBuf),
    /// With the state that it has been found to hold.
    Received(Incoming<LocalDisk>, Box<Committed>),
}

/// A type of openraft's that has a form of ours.
pub trait Convert: Sized {
    type Ours;

    fn from_ours(ours: Self::Ours) -> Self;
    fn into_ours(self) -> Self::Ours;
}

impl Convert for LogId {
    type Ours = log::LogId;

    fn from_ours(id: log::LogId) -> Self {
        Self::new_term_index(id.term, id.index)
    }

    fn into_ours(self) -> log::LogId {
        log::LogId {
            term: self.leader_id.term,
            index: self.index,
        }
    }
}

impl Convert for Vote {
    type Ours = log::Vote;

    fn from_ours(vote: log::Vote) -> Self {
        let mut converted = Self::new(vote.term, vote.candidate);
        converted.committed = vote.has_won;
        converted
    }

    fn into_ours(self) -> log::Vote {
        log::Vote {
            term: self.leader_id.term,
            candidate: self.leader_id.voted_for,
            has_won: self.committed,
        }
    }
}

impl<T: Convert> Convert for Option<T> {
    type Ours = Option<T::Ours>;

    fn from_ours(ours: Self::Ours) -> Self {
        ours.map(T::from_ours)
    }

    fn into_ours(self) -> Self::Ours {
        self.map(T::into_ours)
    }
}

fn membership_from(ours: &log::Membership) -> Result<Membership> {
    let mut members = BTreeMap::new();
    for member in &ours.members {
        members.insert(member.id, BasicNode::new(&member.address));
    }
    let voters = ours
        .voters
        .iter()
        .map(|voters| BTreeSet::from_iter(voters.ids.iter().copied()));
    Membership::new(voters.collect(), members)
        .map_err(|cause| error!(Damaged, "a list of masters is unsound: {cause}"))
}

fn membership_into_ours(membership: &Membership) -> log::Membership {
    let mut ours = log::Membership::default();
    for (&id, member) in membership.nodes() {
        let address = member.addr.clone();
        ours.members.push(Member { id, address });
    }
    for voters in membership.get_joint_config() {
        let ids = voters.iter().copied().collect();
        ours.voters.push(Voters { ids });
    }
    ours
}

pub fn entries_from(ours: Vec<log::Entry>) -> Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(ours.len());
    for entry in ours {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(Payload::Batch(batch)) => EntryPayload::Normal(Edits(batch)),
            Some(Payload::Membership(membership)) => {
                EntryPayload::Membership(membership_from(&membership)?)
            }
        };
        let log_id = LogId::from_ours(entry.id);
        entries.push(Entry { log_id, payload });
    }
    Ok(entries)
}

pub fn entry_into_ours(entry: Entry) -> log::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(Edits(batch)) => Some(Payload::Batch(batch)),
        EntryPayload::Membership(membership) => {
            Some(Payload::Membership(membership_into_ours(&membership)))
        }
    };
    let id = entry.log_id.into_ours();
    log::Entry { id, payload }
}

pub fn meta_from(position: &Position) -> Result<SnapshotMetaOf<Types>> {
    let membership_entry = Some(LogId::from_ours(position.membership_entry));
    Ok(SnapshotMetaOf::<Types> {
        last_log_id: Some(LogId::from_ours(position.last_entry)),
        last_membership: StoredMembership::new(
            membership_entry,
            membership_from(&position.membership)?,
        ),
    })
}
