//! Tokens: how a caller in secure mode proves who it is, and what it may do.
//!
//! The masters share one secret, the cluster key. A token is a set of [`Claims`] with a keyed hash of
//! them, so any master can check one without asking another, and nobody without the key can make or
//! alter one. A worker must check some tokens too, and must not be able to make any. So those also have
//! a signature, which takes only a public key to check.
//!
//! Whoever holds a token can use it, which is why tokens travel under TLS and are kept out of logs. Its
//! text is this, in URL-safe Base64:
//!
//! ```text
//! version (1 byte) | claims (postcard) | Ed25519 signature of both, or nothing | keyed BLAKE3 hash of all
//! ```
//!
//! One format stands for several of Hadoop's:
//!
//! | [`Scope`]   | Held by                           | Workers check it | In Hadoop                      |
//! |-------------|-----------------------------------|------------------|--------------------------------|
//! | `User`      | A person                          |                  | A user's Kerberos ticket       |
//! | `Delegated` | A program that a user has started |                  | Delegation token               |
//! | `Daemon`    | Whoever has the cluster key       |                  | A master's Kerberos principal  |
//! | `Worker`    | One node's daemons                |                  | A worker's Kerberos principal  |
//! | `Job`       | The tasks of one job              | Yes              | Job token                      |
//! | `Block`     | A reader or writer of one block   | Yes              | Block access token             |
//! | `Logs`      | A reader of one job's logs        | Yes              |                                |
//!
//! A signature cannot be taken back. So the NameNode keeps track of revoked tokens and finished
//! jobs, and other daemons ask it. Tokens for blocks and logs only expire. There is no Kerberos, and no
//! token needs renewing.
//!
//! Users keep tokens, so the claims are a stored format: only add scopes, at the end.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sengi_proto::{BlockId, JobId};
use serde::{Deserialize, Serialize};

use sengi_base::{Result, fail, stored};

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
    /// For a user's files alone. It ends with the user's token that it came from.
    Delegated {
        parent: u64,
    },
    /// May register as the node that its user's name holds, and do nothing else.
    Worker,
    Logs {
        start_ms: u64,
        number: u32,
    },
}

impl Scope {
    pub fn job(JobId { start_ms, number }: JobId) -> Self {
        Self::Job { start_ms, number }
    }

    pub fn logs(JobId { start_ms, number }: JobId) -> Self {
        Self::Logs { start_ms, number }
    }

    pub fn reading(block: BlockId) -> Self {
        Self::Block {
            block,
            may_write: false,
        }
    }

    pub fn writing(block: BlockId) -> Self {
        Self::Block {
            block,
            may_write: true,
        }
    }

    /// A daemon may do anything, and the writer of a block may read it too.
    fn covers(self, wanted: Self) -> bool {
        match self {
            Self::Daemon => true,
            Self::Block { block, .. } => wanted == self || wanted == Self::reading(block),
            Self::User
            | Self::Job { .. }
            | Self::Delegated { .. }
            | Self::Worker
            | Self::Logs { .. } => wanted == self,
        }
    }

    pub(super) fn is_checked_by_workers(self) -> bool {
        matches!(
            self,
            Self::Job { .. } | Self::Block { .. } | Self::Logs { .. }
        )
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
        if !self.scope.covers(wanted) {
            fail!(
                PermissionDenied,
                "Permission denied: the token is not for this"
            );
        }
        Ok(())
    }
}

/// What makes tokens.
pub(super) struct ClusterKey {
    secret: [u8; 32],
    signer: Ed25519KeyPair,
}

/// What checks the tokens that come to a worker.
pub(super) type PublicKey = [u8; 32];

impl ClusterKey {
    pub(super) fn new(secret: [u8; 32]) -> Self {
        let seed = blake3::derive_key("sengi: signatures of tokens", &secret);
        let signer = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        Self { secret, signer }
    }

    pub(super) fn public_key(&self) -> &[u8] {
        self.signer.public_key().as_ref()
    }

    /// The same claims always give the same token.
    pub(super) fn sign(&self, claims: &Claims) -> Token {
        let mut bytes = stored::encode(&(VERSION, claims));
        let head_length = bytes.len();
        if claims.scope.is_checked_by_workers() {
            let signature = self.signer.sign(&bytes);
            bytes.extend(signature.as_ref());
        }
        let hash = blake3::keyed_hash(&self.secret, &bytes);
        bytes.extend(hash.as_bytes());
        Token(Arc::new(Parts {
            text: BASE64.encode(&bytes),
            claims: claims.clone(),
            bytes,
            head_length,
        }))
    }

    /// Gives the token that has this [`Token::head`], if that is sound.
    pub(super) fn sign_again(&self, head: &[u8]) -> Option<Token> {
        let claims = stored::decode_next(&mut head.strip_prefix(&[VERSION])?).ok()?;
        Some(self.sign(&claims))
    }

    /// Hashes compare in constant time.
    pub(super) fn has_made(&self, token: &Token) -> bool {
        let (hashed, hash) = token.split_off_hash();
        blake3::keyed_hash(&self.secret, hashed) == *hash
    }
}

/// Its claims are not to be believed until it has been checked.
#[derive(Clone)]
pub struct Token(Arc<Parts>);

struct Parts {
    text: String,
    claims: Claims,
    /// What the text stands for.
    bytes: Vec<u8>,
    /// Of the version and the claims.
    head_length: usize,
}

impl Parts {
    fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64.decode(text).ok()?;
        let (hashed, _) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        let mut rest = hashed.strip_prefix(&[VERSION])?;
        let claims = stored::decode_next(&mut rest).ok()?;
        let head_length = hashed.len() - rest.len();
        Some(Self {
            text: text.to_owned(),
            claims,
            bytes,
            head_length,
        })
    }
}

impl Token {
    /// The version and the claims, which are no secret.
    pub(super) fn head(&self) -> &[u8] {
        &self.0.bytes[..self.0.head_length]
    }

    fn split_off_hash(&self) -> (&[u8], &[u8; blake3::OUT_LEN]) {
        self.0
            .bytes
            .split_last_chunk()
            .expect("a token ends in a hash")
    }

    pub fn parse(text: &str) -> Result<Self> {
        match Parts::parse(text.trim()) {
            Some(parts) => Ok(Self(Arc::new(parts))),
            None => fail!(PermissionDenied, "the token is malformed; copy all of it"),
        }
    }

    pub(super) fn is_signed_for(&self, key: &PublicKey) -> bool {
        let (hashed, _) = self.split_off_hash();
        let (head, signature) = hashed.split_at(self.0.head_length);
        let key = UnparsedPublicKey::new(&ED25519, key);
        key.verify(head, signature).is_ok()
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
