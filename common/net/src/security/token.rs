//! Tokens: a version, claims, and a keyed hash of both, in URL-safe Base64.
//!
//! Users keep tokens, so the claims are a stored format: only add scopes, at the end.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use sengi_proto::{BlockId, JobId};
use serde::{Deserialize, Serialize};

use sengi_base::{Result, error, fail, stored};

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    User,
    /// May act as any user.
    Daemon,
    Job {
        start_ms: u64,
        number: u32,
    },
    Block {
        block: BlockId,
        may_write: bool,
    },
}

impl Scope {
    pub fn job(JobId { start_ms, number }: JobId) -> Self {
        Self::Job { start_ms, number }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    pub id: u64,
    pub user: String,
    pub scope: Scope,
    pub issued_ms: u64,
    pub expires_ms: u64,
}

impl Claims {
    pub fn new(user: &str, scope: Scope, now_ms: u64, lifetime_ms: u64) -> Self {
        Self {
            id: fastrand::u64(..),
            user: user.to_owned(),
            scope,
            issued_ms: now_ms,
            expires_ms: now_ms.saturating_add(lifetime_ms),
        }
    }

    pub fn require(&self, wanted: Scope) -> Result<()> {
        let covers_reading = |block| {
            wanted
                == Scope::Block {
                    block,
                    may_write: false,
                }
        };
        match self.scope {
            scope if scope == wanted || scope == Scope::Daemon => Ok(()),
            Scope::Block { block, .. } if covers_reading(block) => Ok(()),
            _ => fail!(
                PermissionDenied,
                "Permission denied: the token is not for this"
            ),
        }
    }
}

/// Its claims are not to be believed until it has been checked.
#[derive(Clone)]
pub struct Token(Arc<Parts>);

struct Parts {
    text: String,
    claims: Claims,
    signed: Vec<u8>,
    signature: blake3::Hash,
}

impl Token {
    pub(super) fn sign(claims: &Claims, key: &[u8; 32]) -> Self {
        let signed = stored::encode(&(VERSION, claims));
        let signature = blake3::keyed_hash(key, &signed);
        let text = BASE64.encode([&signed[..], signature.as_bytes()].concat());
        Self(Arc::new(Parts {
            text,
            claims: claims.clone(),
            signed,
            signature,
        }))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let bytes = BASE64.decode(text.trim()).ok()?;
            let (signed, signature) = bytes.split_last_chunk()?;
            let claims = stored::decode_next(&mut signed.strip_prefix(&[VERSION])?).ok()?;
            Some(Parts {
                text: text.trim().to_owned(),
                claims,
                signed: signed.to_vec(),
                signature: (*signature).into(),
            })
        };
        parse()
            .map(|parts| Self(Arc::new(parts)))
            .ok_or_else(|| error!(PermissionDenied, "the token is malformed; copy all of it"))
    }

    /// Hashes compare in constant time.
    pub(super) fn is_signed_with(&self, key: &[u8; 32]) -> bool {
        blake3::keyed_hash(key, &self.0.signed) == self.0.signature
    }

    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0.text
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "token {:016x}", self.claims().id)
    }
}
