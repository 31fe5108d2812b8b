//! What Hadoop's clients are told by a NameNode that is not active.
//!
//! They go to their next NameNode on a `StandbyException`, and all but Java's give up after one round.
//! So a call is held until this NameNode is active, or has just heard another say that it is.

use std::time::Instant;

use prost::Message;
use sengi_proto::hadoop::Number;
use sengi_server::hadoop::Exception;

use crate::consensus::Active;
use crate::front::routing::{find_live_active, standing_by};
use crate::server::NameNode;

/// Hadoop's `HAServiceStateProto`.
const ACTIVE: u64 = 1;
const STANDBY: u64 = 2;

pub fn state(namenode: &NameNode) -> Vec<u8> {
    let is_active = namenode.core().standing().is_active;
    let value = if is_active { ACTIVE } else { STANDBY };
    Number { value }.encode_length_delimited_to_vec()
}

pub async fn wait_to_be_active(namenode: &NameNode, deadline: Instant) -> Result<(), Exception> {
    match find_live_active(namenode, deadline).await {
        Ok(Active::Here) => Ok(()),
        Ok(Active::At(active)) => Err(Exception::standby(&standing_by(namenode, &active))),
        Err(error) => Err(Exception::standby(&error)),
    }
}
