//! Issuing and revoking a secure cluster's tokens, and which of them still hold.

use std::net::IpAddr;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_net::security::{Claims, DAEMON_USER, Scope, worker_user};
use sengi_proto::JobId;
use sengi_proto::fs::{self, Done};

use crate::leader::Leader;
use crate::permissions::User;
use crate::state::{Edit, IssuedToken, ROOT, State};

/// Takes claims that are known to be signed.
pub fn check_token(state: &State, claims: &Claims) -> Result<()> {
    match claims.scope {
        Scope::Daemon => Ok(()),
        Scope::User | Scope::Worker => {
            check_not_revoked(state, &claims.user, claims.id, claims.issued_ms)
        }
        Scope::Delegated { parent } => {
            check_not_revoked(state, &claims.user, parent, claims.issued_ms)?;
            check_not_revoked(state, &claims.user, claims.id, claims.issued_ms)
        }
        Scope::Job { start_ms, number } => {
            check_job_token(state, JobId { start_ms, number }, claims)
        }
        Scope::Block { .. } => fail!(
            PermissionDenied,
            "Permission denied: the token is for one block"
        ),
        Scope::Logs { .. } => fail!(
            PermissionDenied,
            "Permission denied: the token is for one job's logs"
        ),
    }
}

pub fn check_not_revoked(state: &State, user: &str, token: u64, issued_ms: u64) -> Result<()> {
    let guard = state.guard();
    let is_user_revoked = guard
        .revoked_users
        .get(user)
        .is_some_and(|&until_ms| issued_ms <= until_ms);
    if is_user_revoked || guard.revoked_tokens.contains(&token) {
        fail!(PermissionDenied, "the token has been revoked");
    }
    Ok(())
}

/// Each attempt has a new token, so it is the job that is revoked and the date is
/// of no account.
fn check_job_token(state: &State, job: JobId, claims: &Claims) -> Result<()> {
    let record = match state.live_jobs().jobs.get(&job) {
        Some(record) if record.user == claims.user => record,
        _ => fail!(PermissionDenied, "the token's job has ended"),
    };
    if record.is_revoked || state.guard().revoked_tokens.contains(&claims.id) {
        fail!(PermissionDenied, "the token has been revoked");
    }
    Ok(())
}

/// Somebody on the network could take such a connection over, whatever its caller has shown.
pub fn check_without_tls(leader: &Leader, user: &User) -> Result<()> {
    if leader.access(user).is_exempt() {
        fail!(
            PermissionDenied,
            "Permission denied: in secure mode, Hadoop's protocol does not serve a superuser; use another user's token"
        );
    }
    Ok(())
}

pub fn new_claims(
    leader: &mut Leader,
    user: &User,
    request: &fs::IssueTokenRequest,
) -> Result<Claims> {
    leader.access(user).check_superuser()?;
    check_name("user", &request.user)?;
    if request.user == DAEMON_USER || request.user.starts_with(&worker_user("")) {
        fail!(InvalidInput, "the name {:?} is not for users", request.user);
    }
    let mut claims = Claims::new(
        &request.user,
        Scope::User,
        leader.now().wall_ms,
        request.lifetime_ms,
    );
    // A new token holds, even if the clock has been set back since a revocation.
    if let Some(revoked_until) = leader
        .state()
        .guard()
        .revoked_users
        .get(request.user.as_str())
    {
        claims.issued_ms = claims.issued_ms.max(revoked_until + 1);
    }
    if !leader.safe_mode().has_lost_edits() {
        let time_ms = claims.issued_ms;
        let tx = &mut leader.begin();
        tx.commit(Edit::IssueToken { time_ms });
        tx.commit(Edit::RecordToken(IssuedToken {
            id: claims.id,
            user: claims.user.as_str().into(),
            issued_ms: time_ms,
            expires_ms: claims.expires_ms,
        }));
    }
    Ok(claims)
}

pub fn list_tokens(
    leader: &Leader,
    user: &User,
    _: fs::ListTokensRequest,
) -> Result<fs::TokenList> {
    leader.access(user).check_superuser()?;
    let state = leader.state();
    let mut tokens = Vec::new();
    for token in state.tokens().iter() {
        if token.expires_ms > leader.now().wall_ms {
            tokens.push(fs::ListedToken {
                id: token.id,
                user: token.user.to_string(),
                issued_ms: token.issued_ms,
                expires_ms: token.expires_ms,
                is_revoked: check_not_revoked(state, &token.user, token.id, token.issued_ms)
                    .is_err(),
            });
        }
    }
    Ok(fs::TokenList { tokens })
}

/// Safe mode is no obstacle, since a stolen worker's key can cause it.
pub fn revoke_tokens(
    leader: &mut Leader,
    user: &User,
    request: fs::RevokeTokensRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    // Edits on an old copy of the folder could hide that it is one, so only that cause is an excuse.
    let name = request.user.as_deref().unwrap_or_default();
    if !name.starts_with(&worker_user("")) {
        leader.safe_mode().check_no_lost_edits()?;
    }
    leader.once_even_in_safe_mode(user, |tx| {
        if let Some(id) = request.id {
            tx.commit(Edit::RevokeToken { id });
        }
        if let Some(name) = request.user {
            let time_ms = tx.state().last_token_ms().max(tx.now().wall_ms + 1);
            tx.commit(Edit::RevokeUser {
                user: name.into(),
                time_ms,
            });
        }
        Ok(ROOT)
    })?;
    Ok(Done {})
}

/// Records an address from which a daemon's key has been shown.
pub fn add_member(leader: &mut Leader, address: IpAddr) {
    if !leader.state().guard().members.contains(&address) {
        leader.begin().commit(Edit::AddMember { address });
    }
}
