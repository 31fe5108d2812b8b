//! Who makes a request: how a client says it, and how far a server believes it.

use std::fmt;
use std::net::IpAddr;
use std::sync::{LazyLock, OnceLock};

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use sengi_proto::PROTOCOL_VERSION;
use tonic::metadata::{MetadataMap, MetadataValue};

use super::{CallId, check_name};
use crate::security::{self, Claims, DAEMON_USER, Scope, Token};
use crate::{Result, audit, daemon, fail};

const USER_KEY: &str = "sengi-user-bin";
const CALL_KEY: &str = "sengi-call-bin";
const PROGRAM_KEY: &str = "sengi-program-bin";
const PROTOCOL_KEY: &str = "sengi-protocol";
const TOKEN_KEY: &str = "sengi-token-bin";

static PROGRAM: OnceLock<String> = OnceLock::new();

/// The address that a request came from.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub user: String,
    pub call: Option<CallId>,
    /// What the calling process says it is, for the audit log.
    pub program: String,
    pub peer: Option<IpAddr>,
    /// Signed by this cluster and in date. Only the NameNode knows whether it has been revoked.
    pub token: Option<Token>,
}

/// Names this process in the audit logs of the servers that it calls.
pub fn name_program(name: &str) {
    PROGRAM.get_or_init(|| name.to_owned());
}

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ")
}

pub(super) fn identify(metadata: &mut MetadataMap, user: &str, token: Option<&Token>, call: Option<CallId>) {
    let (call, program) = (call.as_ref().map(|call| &call.0[..]), PROGRAM.get().map(String::as_bytes));
    let token = token.map(|token| token.reveal().as_bytes());
    for (key, value) in
        [(USER_KEY, Some(user.as_bytes())), (CALL_KEY, call), (PROGRAM_KEY, program), (TOKEN_KEY, token)]
    {
        value.map(|value| metadata.insert_bin(key, MetadataValue::from_bytes(value)));
    }
    metadata.insert(PROTOCOL_KEY, PROTOCOL_VERSION.into());
}

/// The user that a caller acts as, given the name that it claims.
fn settle_user(claimed: &str, token: Option<&Token>) -> Result<String> {
    static ACCOUNT: LazyLock<String> = LazyLock::new(daemon::account_name);
    match token.map(Token::claims) {
        Some(Claims { scope: Scope::Daemon, .. }) if claimed == DAEMON_USER => Ok(ACCOUNT.clone()),
        None | Some(Claims { scope: Scope::Daemon, .. }) => check_name("user", claimed).map(|()| claimed.to_owned()),
        // It names no user, and so makes its holder nobody.
        Some(Claims { scope: Scope::Block { .. }, .. }) => Ok(String::new()),
        Some(Claims { user, .. }) if user == claimed => Ok(user.clone()),
        Some(Claims { user, .. }) => {
            fail!(PermissionDenied, "Permission denied: the token is that of {user}, and of nobody else")
        }
    }
}

impl Caller {
    /// It needs only the headers, so a caller is refused before its message is read.
    pub(super) fn of_call(head: &Parts) -> Result<Self> {
        let metadata = MetadataMap::from_headers(head.headers.clone());
        let peer = head.extensions.get::<Peer>().map(|peer| peer.0);
        let protocol =
            metadata.get(PROTOCOL_KEY).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(PROTOCOL_VERSION);
        if protocol != PROTOCOL_VERSION {
            fail!(
                Unsupported,
                "the caller speaks protocol version {protocol}, not {PROTOCOL_VERSION}; run one version of sengi"
            );
        }
        let bytes = |key| metadata.get_bin(key).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
        let text = |key| String::from_utf8_lossy(&bytes(key)).into_owned();
        let admit = |token: Option<Token>| {
            let (user, call) =
                (settle_user(&text(USER_KEY), token.as_ref())?, bytes(CALL_KEY)[..].try_into().ok().map(CallId));
            Ok(Self { user, call, program: text(PROGRAM_KEY), peer, token })
        };
        security::verify(Some(&bytes(TOKEN_KEY)))
            .and_then(admit)
            .inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
    }

    /// For plain HTTP, where a token speaks for itself. `otherwise` is the user in open mode.
    pub fn of_page(head: &Parts, token: Option<&[u8]>, otherwise: &str) -> Result<Self> {
        let peer = head.extensions.get::<Peer>().map(|peer| peer.0);
        let admit = |token: Option<Token>| {
            let user = settle_user(token.as_ref().map_or(otherwise, |token| &token.claims().user), token.as_ref())?;
            Ok(Self { user, peer, token, ..Self::default() })
        };
        security::verify(token).and_then(admit).inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
    }

    pub fn claims(&self) -> Option<&Claims> {
        self.token.as_ref().map(Token::claims)
    }

    /// Always succeeds in open mode.
    pub fn require(&self, scope: Scope) -> Result<()> {
        self.claims().map_or(Ok(()), |claims| claims.require(scope))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user={:?} program={:?}", self.user, crate::text::abridge(&self.program, 100))?;
        self.peer.iter().try_for_each(|peer| write!(f, " from={peer}"))?;
        self.claims().iter().try_for_each(|claims| write!(f, " token={:016x}", claims.id))
    }
}
