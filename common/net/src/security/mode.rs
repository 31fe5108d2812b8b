//! The serving side of secure mode: issuing tokens, and checking them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use sengi_base::{Context, Result, clock, fail};
use sengi_proto::{BlockId, JobId};

use super::credentials::{Credentials, TOKEN_VARIABLE};
use super::delegation;
use super::keys::{Keys, worker_user};
use super::token::{Claims, Scope, Token};

/// In secure mode, what a daemon calls itself. Each server takes that to mean its own account.
pub const DAEMON_USER: &str = "sengi daemon";

const HOUR_MS: u64 = 3_600_000;
const BLOCK_TOKEN_LIFETIME_MS: u64 = HOUR_MS;
const LOG_TOKEN_LIFETIME_MS: u64 = HOUR_MS;
/// A transfer may take long.
const PROXIED_TOKEN_LIFETIME_MS: u64 = 24 * HOUR_MS;
const JOB_TOKEN_LIFETIME_MS: u64 = 7 * 24 * HOUR_MS;

/// Takes the claims of a worker's token.
pub fn check_is_worker(claims: &Claims, node: &str) -> Result<()> {
    if claims.user != worker_user(node) {
        fail!(
            PermissionDenied,
            "Permission denied: the key is that of {:?}, and the node is called {node:?}; see --node",
            claims.user
        );
    }
    Ok(())
}

/// The mode that a daemon runs in, or that an operator acts in.
#[derive(Clone)]
pub enum Security {
    Open,
    Secure(Arc<Keys>),
}

impl Security {
    /// Secure if there is a folder of keys, whatever the environment says.
    pub fn load(keys: Option<&Path>) -> Result<Self> {
        match keys {
            Some(folder) => Ok(Self::Secure(Arc::new(Keys::load(folder)?))),
            None => Ok(Self::Open),
        }
    }

    pub fn is_secure(&self) -> bool {
        matches!(self, Self::Secure(_))
    }

    /// Credentials that trust the cluster's daemons, and show no token.
    pub fn anonymous_credentials(&self) -> Credentials {
        match self {
            Self::Open => Credentials::default(),
            Self::Secure(keys) => Credentials {
                trust: Some(keys.trust.clone()),
                token: None,
            },
        }
    }

    /// With the cluster key, these may do anything, as anybody. A worker's may only register.
    pub fn daemon_credentials(&self) -> Credentials {
        let token = match self.worker_token() {
            Some(token) => Some(token.clone()),
            None => self.issue(DAEMON_USER, Scope::Daemon, u64::MAX),
        };
        self.anonymous_credentials().with_token(token)
    }

    fn worker_token(&self) -> Option<&Token> {
        match self {
            Self::Open => None,
            Self::Secure(keys) => keys.worker_token(),
        }
    }

    /// Whether it has a worker's own key, and not the cluster's.
    pub fn is_worker(&self) -> bool {
        self.worker_token().is_some()
    }

    /// Fails if the keys are a worker's.
    pub fn check_may_be_master(&self) -> Result<()> {
        if let Self::Secure(keys) = self {
            keys.cluster_key()?;
        }
        Ok(())
    }

    /// Fails if the keys are another node's.
    pub fn check_may_be_worker(&self, node: &str) -> Result<()> {
        match self.worker_token() {
            Some(token) => check_is_worker(token.claims(), node),
            None => Ok(()),
        }
    }

    /// Gives nothing in open mode, or on a worker.
    fn issue(&self, user: &str, scope: Scope, lifetime_ms: u64) -> Option<Token> {
        let Self::Secure(keys) = self else {
            return None;
        };
        let claims = Claims::new(user, scope, clock::wall_ms(), lifetime_ms);
        keys.sign(&claims).ok()
    }

    /// Clients ask the NameNode for a new one when they need it.
    pub fn token_to_read(&self, block: BlockId) -> Option<String> {
        self.block_token(Scope::reading(block))
    }

    pub fn token_to_write(&self, block: BlockId) -> Option<String> {
        self.block_token(Scope::writing(block))
    }

    fn block_token(&self, scope: Scope) -> Option<String> {
        let token = self.issue("", scope, BLOCK_TOKEN_LIFETIME_MS)?;
        Some(token.reveal().to_owned())
    }

    pub fn token_for_logs(&self, job: JobId) -> Option<String> {
        let token = self.issue("", Scope::logs(job), LOG_TOKEN_LIFETIME_MS)?;
        Some(token.reveal().to_owned())
    }

    /// For one request that a proxy user makes on this user's behalf. It never leaves the daemon.
    pub fn proxied_token(&self, user: &str) -> Option<Token> {
        self.issue(user, Scope::User, PROXIED_TOKEN_LIFETIME_MS)
    }

    /// The NameNode takes it only while the job is unfinished.
    pub fn job_token(&self, user: &str, job: JobId) -> Option<Token> {
        self.issue(user, Scope::job(job), JOB_TOKEN_LIFETIME_MS)
    }

    /// Checks that a token is this cluster's and in date. In open mode none is needed, and there
    /// are no claims. A worker leaves a user's token to the NameNode, which must vet it in any case.
    pub fn verify(&self, token: Option<&[u8]>) -> Result<Option<Token>> {
        let Self::Secure(keys) = self else {
            return Ok(None);
        };
        let text = token.unwrap_or_default();
        if text.is_empty() {
            fail!(
                PermissionDenied,
                "the cluster is secure; set {TOKEN_VARIABLE}"
            );
        }
        let token = Token::parse(&String::from_utf8_lossy(text))?;
        keys.check(&token, clock::wall_ms())?;
        Ok(Some(token))
    }

    /// The token that has this identifier among Hadoop's clients. Anybody can make an identifier up,
    /// so the caller must prove that it has the token, and must never be shown it.
    pub fn token_with_identifier(&self, identifier: &[u8]) -> Option<Token> {
        let Self::Secure(keys) = self else {
            return None;
        };
        let own_part = delegation::own_part(identifier)?;
        if let Ok(token) = Token::parse(&String::from_utf8_lossy(own_part)) {
            return matches!(token.claims().scope, Scope::Block { .. }).then_some(token);
        }
        keys.cluster_key().ok()?.sign_again(own_part)
    }

    /// As [`Self::verify`], for a token whose scope must cover what is asked.
    pub fn require(&self, token: Option<&[u8]>, wanted: Scope) -> Result<()> {
        match self.verify(token)? {
            Some(token) => token.claims().require(wanted),
            None => Ok(()),
        }
    }

    /// Keeps tasks, which run under another account, out of a daemon's folder.
    pub fn keep_private(&self, folder: &Path) -> Result<()> {
        if self.is_secure() {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).context(folder.display())?;
        }
        Ok(())
    }
}
