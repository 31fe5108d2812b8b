//! Who makes a request: how a client says it, and what a server has made of that.

use std::fmt;
use std::net::IpAddr;
use std::sync::OnceLock;

use sengi_proto::PROTOCOL_VERSION;
use tonic::metadata::{MetadataMap, MetadataValue};

use super::failover::FAILS_OVER_KEY;
use crate::security::{Claims, Scope, Token};
use sengi_base::{CallId, Result, fail, text};

const USER_KEY: &str = "sengi-user-bin";
const CALL_KEY: &str = "sengi-call-bin";
const PROGRAM_KEY: &str = "sengi-program-bin";
const PROTOCOL_KEY: &str = "sengi-protocol";
const TOKEN_KEY: &str = "sengi-token-bin";

static PROGRAM: OnceLock<String> = OnceLock::new();

/// Who makes a request, once the server has authenticated it.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub user: String,
    /// The key of the retry cache.
    pub call: Option<CallId>,
    /// What the calling process says it is, for the audit log.
    pub program: String,
    pub peer: Option<IpAddr>,
    /// In date. Until the NameNode has vetted it, it may be revoked, or on a worker a forged user's.
    pub token: Option<Token>,
    /// It has come by Hadoop RPC, and so without TLS.
    pub is_hadoop_rpc: bool,
}

/// Names this process in the audit logs of the servers that it calls.
pub fn name_program(name: &str) {
    PROGRAM.get_or_init(|| name.to_owned());
}

/// Writes the headers that [`Stated::read`] reads.
pub(super) fn identify(
    metadata: &mut MetadataMap,
    user: &str,
    token: Option<&Token>,
    call: Option<CallId>,
) {
    metadata.insert_bin(USER_KEY, MetadataValue::from_bytes(user.as_bytes()));
    if let Some(call) = call {
        metadata.insert_bin(CALL_KEY, MetadataValue::from_bytes(&call.0));
    }
    if let Some(program) = PROGRAM.get() {
        metadata.insert_bin(PROGRAM_KEY, MetadataValue::from_bytes(program.as_bytes()));
    }
    if let Some(token) = token {
        let secret = token.reveal().as_bytes();
        metadata.insert_bin(TOKEN_KEY, MetadataValue::from_bytes(secret));
    }
    metadata.insert(PROTOCOL_KEY, PROTOCOL_VERSION.into());
    metadata.insert(FAILS_OVER_KEY, 1.into());
}

/// What a call's headers say of its caller. None of it has been checked.
pub struct Stated {
    pub user: String,
    pub call: Option<CallId>,
    pub program: String,
    pub token: Vec<u8>,
}

impl Stated {
    pub fn read(metadata: &MetadataMap) -> Result<Self> {
        let protocol = metadata
            .get(PROTOCOL_KEY)
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .unwrap_or(PROTOCOL_VERSION);
        if protocol != PROTOCOL_VERSION {
            fail!(
                Unsupported,
                "the caller speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi"
            );
        }
        let bytes = |key| {
            metadata
                .get_bin(key)
                .and_then(|value| value.to_bytes().ok())
                .unwrap_or_default()
        };
        let text = |key| String::from_utf8_lossy(&bytes(key)).into_owned();
        Ok(Self {
            user: text(USER_KEY),
            call: bytes(CALL_KEY)[..].try_into().ok().map(CallId),
            program: text(PROGRAM_KEY),
            token: bytes(TOKEN_KEY).into(),
        })
    }
}

impl Caller {
    pub fn claims(&self) -> Option<&Claims> {
        self.token.as_ref().map(Token::claims)
    }

    /// Always succeeds in open mode.
    pub fn require(&self, scope: Scope) -> Result<()> {
        match self.claims() {
            Some(claims) => claims.require(scope),
            None => Ok(()),
        }
    }

    /// A delegation token may have passed in the clear, and is for files alone.
    pub fn check_may_touch_jobs(&self) -> Result<()> {
        match self.claims().map(|claims| claims.scope) {
            Some(Scope::Delegated { .. }) => self.require(Scope::User),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = text::abridge(&self.program, 100);
        write!(f, "user={:?} program={program:?}", self.user)?;
        if let Some(peer) = self.peer {
            write!(f, " from={peer}")?;
        }
        if let Some(claims) = self.claims() {
            write!(f, " token={:016x}", claims.id)?;
        }
        Ok(())
    }
}
