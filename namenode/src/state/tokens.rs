//! The users' tokens that have been issued, for listing them. It is a stored format.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedToken {
    pub id: u64,
    pub user: CompactString,
    pub issued_ms: u64,
    pub expires_ms: u64,
}

#[derive(Default)]
pub struct IssuedTokens {
    by_expiry: BTreeMap<(u64, u64), IssuedToken>,
}

impl IssuedTokens {
    pub fn iter(&self) -> impl Iterator<Item = &IssuedToken> {
        self.by_expiry.values()
    }

    pub(super) fn add(&mut self, token: IssuedToken) {
        self.by_expiry.insert((token.expires_ms, token.id), token);
    }

    pub(super) fn forget_expired(&mut self, now_ms: u64) {
        self.by_expiry = self.by_expiry.split_off(&(now_ms, 0));
    }
}
