//! Delegation tokens: those that a user's programs get for themselves, and may end.

use sengi_base::{Result, clock, fail};
use sengi_net::rpc::Caller;
use sengi_net::security::{Claims, Scope, Security, Token};
use sengi_proto::fs::Done;
use sengi_server::{Authenticator, audit};

use crate::server::NameNode;
use crate::state::Edit;

const LIFETIME_MS: u64 = 7 * 24 * 3_600_000;
/// Their ids are kept for ever, and any user can add to them.
const CANCELLED_LIMIT: usize = 1_000_000;

/// Only a user's own token gets one, so no chain of them outlives it. Nothing has to be stored.
pub async fn issue(namenode: &NameNode, caller: &Caller) -> Result<Option<Token>> {
    // This refuses whom any other request would.
    namenode.serve(caller.clone(), |_, _| Ok(())).await?;
    let Security::Secure(keys) = namenode.security() else {
        return Ok(None);
    };
    let Some(parent) = caller.claims().filter(|claims| claims.scope == Scope::User) else {
        return Ok(None);
    };
    let scope = Scope::Delegated { parent: parent.id };
    let mut claims = Claims::new(&parent.user, scope, clock::wall_ms(), LIFETIME_MS);
    claims.expires_ms = claims.expires_ms.min(parent.expires_ms);
    // Revoking a user ends their tokens by this date.
    claims.issued_ms = parent.issued_ms;
    tracing::info!(target: audit::TARGET, "{caller} was given token={:016x}", claims.id);
    Ok(Some(keys.sign(&claims)?))
}

/// Revokes the caller's own token.
pub async fn cancel(namenode: &NameNode, caller: Caller) -> Result<Done> {
    let id = match caller.claims() {
        Some(claims) if claims.scope != Scope::Daemon => claims.id,
        _ => fail!(InvalidInput, "there is no token that could be cancelled"),
    };
    namenode
        .serve(caller, |leader, user| {
            if leader.state().guard().revoked_tokens.len() >= CANCELLED_LIMIT {
                fail!(
                    InvalidInput,
                    "{CANCELLED_LIMIT} tokens have been ended, which is the limit; have the user's own token revoked"
                );
            }
            leader.at_most_once(user, |tx| {
                tx.commit(Edit::RevokeToken { id });
                Ok(())
            })
        })
        .await
}
