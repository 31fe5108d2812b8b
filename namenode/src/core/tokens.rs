//! Which of a secure cluster's tokens still hold.

use std::net::IpAddr;

use sengi_common::rpc::check_name;
use sengi_common::security::{Claims, DAEMON_USER, Scope};
use sengi_common::{Result, fail};
use sengi_proto::fs::{self, Done};
use sengi_proto::{JobId, STAGING_ROOT};

use super::{Core, User};
use crate::namespace::{Edit, ROOT};

impl Core {
    /// Takes claims that are known to be signed.
    pub(crate) fn check_token(&self, claims: &Claims) -> Result<()> {
        let (guard, tree) = (self.namespace.guard(), self.namespace.tree());
        let is_staged = |job: JobId| {
            format!("{STAGING_ROOT}/{job}").split('/').skip(1).try_fold(ROOT, |at, name| tree.child(at, name)).is_some()
        };
        let is_revoked = guard.revoked_tokens.contains(&claims.id)
            || guard.revoked_users.get(claims.user.as_str()).is_some_and(|&time_ms| claims.issued_ms <= time_ms);
        match claims.scope {
            Scope::Daemon => Ok(()),
            _ if is_revoked => fail!(PermissionDenied, "the token has been revoked"),
            Scope::User => Ok(()),
            Scope::Job { start_ms, number } if is_staged(JobId { start_ms, number }) => Ok(()),
            Scope::Job { .. } => fail!(PermissionDenied, "the token's job has ended"),
            Scope::Block { .. } => fail!(PermissionDenied, "Permission denied: the token is for one block"),
        }
    }

    /// A name that nobody vouches for is believed, but never the superuser's.
    pub(crate) fn check_unproven(&self, user: &User) -> Result<()> {
        if self.is_superuser(user) {
            fail!(PermissionDenied, "Permission denied: in secure mode, Hadoop's protocol does not serve a superuser");
        }
        Ok(())
    }

    pub(crate) fn new_claims(&mut self, user: &User, request: &fs::IssueTokenRequest) -> Result<Claims> {
        self.check_superuser(user)?;
        check_name("user", &request.user)?;
        if request.user == DAEMON_USER {
            fail!(InvalidInput, "the name {DAEMON_USER:?} is not for users");
        }
        let revoked_until =
            self.namespace.guard().revoked_users.get(request.user.as_str()).map_or(0, |time_ms| time_ms + 1);
        Ok(Claims::new(&request.user, Scope::User, self.now.wall_ms.max(revoked_until), request.lifetime_ms))
    }

    pub(crate) fn revoke_tokens(&mut self, user: &User, request: fs::RevokeTokensRequest) -> Result<Done> {
        self.check_superuser(user)?;
        self.at_most_once(user, |core| {
            if let Some(id) = request.id {
                core.commit(Edit::RevokeToken { id });
            }
            if let Some(name) = request.user {
                core.commit(Edit::RevokeUser { user: name.into(), time_ms: core.now.wall_ms + 1 });
            }
            Ok(())
        })
    }

    pub(crate) fn add_member(&mut self, address: IpAddr) {
        if !self.namespace.guard().members.contains(&address) {
            self.commit(Edit::AddMember { address });
        }
    }

    pub(crate) fn members(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.namespace.guard().members.iter().copied()
    }
}
