//! Which of a secure cluster's tokens still hold.

use std::net::IpAddr;

use sengi_base::text::check_name;
use sengi_base::{Result, fail};
use sengi_net::security::{Claims, DAEMON_USER, Scope};
use sengi_proto::JobId;
use sengi_proto::fs::{self, Done};

use super::{Core, User};
use crate::namespace::Edit;

impl Core {
    /// Takes claims that are known to be signed.
    pub(crate) fn check_token(&self, claims: &Claims) -> Result<()> {
        match claims.scope {
            Scope::Daemon => Ok(()),
            Scope::User => self.check_not_revoked(&claims.user, claims.id, claims.issued_ms),
            Scope::Job { start_ms, number } => {
                self.check_job_token(JobId { start_ms, number }, claims)
            }
            Scope::Block { .. } => fail!(
                PermissionDenied,
                "Permission denied: the token is for one block"
            ),
        }
    }

    pub(super) fn check_not_revoked(&self, user: &str, token: u64, issued_ms: u64) -> Result<()> {
        let guard = self.namespace.guard();
        let is_users_revoked = guard
            .revoked_users
            .get(user)
            .is_some_and(|&until_ms| issued_ms <= until_ms);
        if is_users_revoked || guard.revoked_tokens.contains(&token) {
            fail!(PermissionDenied, "the token has been revoked");
        }
        Ok(())
    }

    /// TaskTrackers make a new token for each attempt, so it is the job that is revoked and the date is of no account.
    fn check_job_token(&self, job: JobId, claims: &Claims) -> Result<()> {
        let record = self
            .namespace
            .live_jobs()
            .jobs
            .get(&job)
            .filter(|record| record.user == claims.user);
        let Some(record) = record else {
            fail!(PermissionDenied, "the token's job has ended")
        };
        if record.is_revoked || self.namespace.guard().revoked_tokens.contains(&claims.id) {
            fail!(PermissionDenied, "the token has been revoked");
        }
        Ok(())
    }

    /// A name that nobody vouches for is believed, but never the superuser's.
    pub(crate) fn check_unproven(&self, user: &User) -> Result<()> {
        if self.is_superuser(user) {
            fail!(
                PermissionDenied,
                "Permission denied: in secure mode, Hadoop's protocol does not serve a superuser"
            );
        }
        Ok(())
    }

    pub(crate) fn new_claims(
        &mut self,
        user: &User,
        request: &fs::IssueTokenRequest,
    ) -> Result<Claims> {
        self.check_superuser(user)?;
        check_name("user", &request.user)?;
        if request.user == DAEMON_USER {
            fail!(InvalidInput, "the name {DAEMON_USER:?} is not for users");
        }
        let revoked_until = self
            .namespace
            .guard()
            .revoked_users
            .get(request.user.as_str())
            .map_or(0, |time_ms| time_ms + 1);
        let mut claims = Claims::new(
            &request.user,
            Scope::User,
            self.now.wall_ms,
            request.lifetime_ms,
        );
        claims.issued_ms = claims.issued_ms.max(revoked_until);
        if self.behind.is_none() {
            self.commit(Edit::IssueToken {
                time_ms: claims.issued_ms,
            });
        }
        Ok(claims)
    }

    pub(crate) fn revoke_tokens(
        &mut self,
        user: &User,
        request: fs::RevokeTokensRequest,
    ) -> Result<Done> {
        self.check_superuser(user)?;
        self.at_most_once(user, |core| {
            if let Some(id) = request.id {
                core.commit(Edit::RevokeToken { id });
            }
            if let Some(name) = request.user {
                let time_ms = core.namespace.last_token_ms().max(core.now.wall_ms + 1);
                core.commit(Edit::RevokeUser {
                    user: name.into(),
                    time_ms,
                });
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
