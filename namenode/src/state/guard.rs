//! What a secure cluster remembers about who may not get in. It is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    pub revoked_tokens: BTreeSet<u64>,
    /// Each user's tokens up to this time are revoked.
    pub revoked_users: BTreeMap<CompactString, u64>,
    /// The addresses from which a daemon's key has been shown.
    pub members: BTreeSet<IpAddr>,
}
