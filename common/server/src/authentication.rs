//! How far a server believes what a request says of its caller.

use std::net::IpAddr;
use std::sync::LazyLock;

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use tonic::metadata::MetadataMap;

use crate::audit;
use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_net::rpc::{Caller, Stated};
use sengi_net::security::{self, Claims, DAEMON_USER, Scope, Token};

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
fn settle_user(claimed: &str, token: Option<&Token>) -> Result<String> {
    static ACCOUNT: LazyLock<String> = LazyLock::new(sengi_base::linux::account_name);
    match token.map(Token::claims) {
        Some(Claims {
            scope: Scope::Daemon,
            ..
        }) if claimed == DAEMON_USER => Ok(ACCOUNT.clone()),
        None
        | Some(Claims {
            scope: Scope::Daemon,
            ..
        }) => check_name("user", claimed).map(|()| claimed.to_owned()),
        // It names no user, and so makes its holder nobody.
        Some(Claims {
            scope: Scope::Block { .. },
            ..
        }) => Ok(String::new()),
        Some(Claims { user, .. }) if user == claimed => Ok(user.clone()),
        Some(Claims { user, .. }) => {
            fail!(
                PermissionDenied,
                "Permission denied: the token is that of {user}, and of nobody else"
            )
        }
    }
}

/// It needs only the headers, so a caller is refused before its message is read.
pub(crate) fn caller_of_call(head: &Parts) -> Result<Caller> {
    let stated = Stated::read(&MetadataMap::from_headers(head.headers.clone()))?;
    let peer = head.extensions.get::<Peer>().map(|peer| peer.0);
    let admit = |token: Option<Token>| {
        let user = settle_user(&stated.user, token.as_ref())?;
        Ok(Caller {
            user,
            call: stated.call,
            program: stated.program,
            peer,
            token,
        })
    };
    security::verify(Some(&stated.token))
        .and_then(admit)
        .inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
}

/// For plain HTTP, where a token speaks for itself. `otherwise` is the user in open mode.
pub fn caller_of_page(head: &Parts, token: Option<&[u8]>, otherwise: &str) -> Result<Caller> {
    let peer = head.extensions.get::<Peer>().map(|peer| peer.0);
    let admit = |token: Option<Token>| {
        let user = settle_user(
            token
                .as_ref()
                .map_or(otherwise, |token| &token.claims().user),
            token.as_ref(),
        )?;
        Ok(Caller {
            user,
            peer,
            token,
            ..Caller::default()
        })
    };
    security::verify(token)
        .and_then(admit)
        .inspect_err(|error| audit::refusal(peer, head.uri.path(), error))
}
