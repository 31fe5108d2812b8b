//! How far a server believes what a request says of its caller.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use futures_util::future::BoxFuture;
use tonic::metadata::MetadataMap;

use crate::audit;
use sengi_base::text::check_name;
use sengi_base::{Error, ErrorKind, Result, fail, linux};
use sengi_net::rpc::{Caller, Stated};
use sengi_net::security::{DAEMON_USER, Scope, Security, Token, check_is_worker};
use sengi_proto::{Call, Duplex, datanode, fs, jobs, live_jobs, masters};

/// All that a worker's own key opens.
const WORKER_ROUTES: [&str; 6] = [
    datanode::Heartbeat::PATH,
    jobs::TrackerHeartbeat::PATH,
    fs::DescribeRequest::PATH,
    fs::CheckTokenRequest::PATH,
    live_jobs::FindJobTrackerRequest::PATH,
    masters::AwaitActiveRequest::PATH,
];
/// How long a worker's open stream may outlast its key.
const VETTING_INTERVAL: Duration = Duration::from_secs(5);

static ACCOUNT: LazyLock<String> = LazyLock::new(linux::account_name);

/// What a daemon brings to the checking of its callers.
pub trait Authenticator: Send + Sync + 'static {
    fn security(&self) -> &Security;

    /// Refuses a caller whose token is well signed, but has been revoked.
    fn vet<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<()>>;
}

/// The address that a request came from.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    headers
        .get(header::AUTHORIZATION)?
        .as_bytes()
        .strip_prefix(b"Bearer ")
}

/// The user that a caller acts as, given the name that it claims.
///
/// | The token is      | The user is                                               |
/// |-------------------|-----------------------------------------------------------|
/// | None (open mode)  | As claimed                                                |
/// | A daemon's        | As claimed. [`DAEMON_USER`] means this server's account   |
/// | A block's or logs' | Nobody, since it names no user                            |
/// | Any other         | The one that it names. A claim to be another is refused   |
fn effective_user(claimed: &str, token: Option<&Token>) -> Result<String> {
    let Some(claims) = token.map(Token::claims) else {
        return take_on_trust(claimed);
    };
    match claims.scope {
        Scope::Daemon if claimed == DAEMON_USER => Ok(ACCOUNT.clone()),
        Scope::Daemon => take_on_trust(claimed),
        Scope::Block { .. } | Scope::Logs { .. } => Ok(String::new()),
        Scope::User | Scope::Job { .. } | Scope::Delegated { .. } | Scope::Worker => {
            let user = &claims.user;
            if user != claimed {
                fail!(
                    PermissionDenied,
                    "Permission denied: the token is that of {user}, and of nobody else"
                );
            }
            Ok(user.clone())
        }
    }
}

fn take_on_trust(claimed: &str) -> Result<String> {
    check_name("user", claimed)?;
    Ok(claimed.to_owned())
}

fn check_route(token: Option<&Token>, path: &str) -> Result<()> {
    let is_worker = token.is_some_and(|token| token.claims().scope == Scope::Worker);
    if is_worker && !WORKER_ROUTES.contains(&path) {
        fail!(
            PermissionDenied,
            "Permission denied: a worker's key is not for this"
        );
    }
    Ok(())
}

/// Who registers a node. Only the superuser may, and a worker has that right for its own node.
pub fn registrant(caller: &Caller, node: &str) -> Result<Caller> {
    let mut registrant = caller.clone();
    if let Some(claims) = caller.claims()
        && claims.scope == Scope::Worker
    {
        check_is_worker(claims, node)?;
        registrant.user = ACCOUNT.clone();
    }
    Ok(registrant)
}

/// For a stream, which may stay open for months.
pub async fn wait_until_revoked(daemon: &dyn Authenticator, caller: &Caller) -> Error {
    loop {
        tokio::time::sleep(VETTING_INTERVAL).await;
        if let Err(error) = daemon.vet(caller).await
            && error.kind() == ErrorKind::PermissionDenied
        {
            return error;
        }
    }
}

pub fn peer_of(head: &Parts) -> Option<IpAddr> {
    let Peer(address) = head.extensions.get()?;
    Some(*address)
}

/// It needs only the headers, so a caller is refused before its message is read.
pub fn caller_of_call(security: &Security, head: &Parts) -> Result<Caller> {
    let stated = Stated::read(&MetadataMap::from_headers(head.headers.clone()))?;
    let peer = peer_of(head);
    authenticate_call(security, stated, head.uri.path(), peer)
        .inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
}

fn authenticate_call(
    security: &Security,
    stated: Stated,
    path: &str,
    peer: Option<IpAddr>,
) -> Result<Caller> {
    let token = security.verify(Some(&stated.token))?;
    check_route(token.as_ref(), path)?;
    let user = effective_user(&stated.user, token.as_ref())?;
    Ok(Caller {
        user,
        call: stated.call,
        program: stated.program,
        peer,
        token,
        is_hadoop_rpc: false,
    })
}

/// For plain HTTP, where a token speaks for itself. `otherwise` is the user in open mode.
pub fn caller_of_page(
    security: &Security,
    head: &Parts,
    token: Option<&[u8]>,
    otherwise: &str,
) -> Result<Caller> {
    let peer = peer_of(head);
    authenticate_page(security, token, otherwise, head.uri.path(), peer)
        .inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
}

fn authenticate_page(
    security: &Security,
    token: Option<&[u8]>,
    otherwise: &str,
    path: &str,
    peer: Option<IpAddr>,
) -> Result<Caller> {
    let token = security.verify(token)?;
    check_route(token.as_ref(), path)?;
    let claimed = match &token {
        Some(token) => &token.claims().user,
        None => otherwise,
    };
    let user = effective_user(claimed, token.as_ref())?;
    Ok(Caller {
        user,
        peer,
        token,
        ..Caller::default()
    })
}
