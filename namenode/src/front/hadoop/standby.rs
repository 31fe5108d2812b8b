//! What Hadoop's clients are told by a NameNode that is not active.
//!
//! They go to their next NameNode on a `StandbyException`, and all but Java's give up after one round.
//! So a call is held until this NameNode is active, or has just heard another say that it is.

use std::time::{Duration, Instant};

use prost::Message;
use sengi_base::CallId;
use sengi_proto::hadoop::Number;
use sengi_proto::masters::AwaitActiveRequest;
use sengi_server::hadoop::Exception;

use crate::consensus::Active;
use crate::front::routing::standing_by;
use crate::server::NameNode;

/// Hadoop's `HAServiceStateProto`.
const ACTIVE: u64 = 1;
const STANDBY: u64 = 2;
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub fn state(namenode: &NameNode) -> Vec<u8> {
    let is_active = namenode.core().standing().is_active;
    let value = if is_active { ACTIVE } else { STANDBY };
    Number { value }.encode_length_delimited_to_vec()
}

pub async fn wait_to_be_active(namenode: &NameNode, deadline: Instant) -> Result<(), Exception> {
    let consensus = namenode.consensus();
    loop {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let active = match consensus.find_active(time_left).await {
            Ok(Active::Here) => return Ok(()),
            Ok(Active::At(address)) => address,
            Err(error) => return Err(Exception::standby(&error)),
        };
        // It may have died a moment ago.
        let request = AwaitActiveRequest { wait_ms: 0 };
        let answer = consensus
            .connection_to(&active)?
            .try_once(request, CallId::next(), ANSWER_LIMIT)
            .await;
        if answer.is_ok_and(|reply| reply.is_active) || time_left.is_zero() {
            return Err(Exception::standby(&standing_by(namenode, &active)));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
