//! Secure mode: what this process shows to others, and what it takes from them.
//!
//! A daemon proves itself with a TLS certificate, and a caller with a [`Token`]. Daemons and
//! operators read a folder of [`Keys`] and sign their own token. Everybody else finds the
//! certificate authority and a token in the environment. In open mode there is none of this, every
//! check here succeeds, and callers are believed.

mod keys;
mod token;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use sengi_proto::{BlockId, JobId};

use sengi_base::{Context, Result, clock, fail, linux};

pub use keys::{
    AUTHORITY_FILE, CERTIFICATE_FILE, CLUSTER_KEY_FILE, Keys, PRIVATE_KEY_FILE, STREAM_PROTOCOL,
    Trust,
};
pub use token::{Claims, Scope, Token};

pub const TOKEN_VARIABLE: &str = "SENGI_TOKEN";
pub const AUTHORITY_VARIABLE: &str = "SENGI_CA";
/// In secure mode, what a daemon calls itself. Each server takes that to mean its own account.
pub const DAEMON_USER: &str = "sengi daemon";

const HOUR_MS: u64 = 3_600_000;
const BLOCK_TOKEN_LIFETIME_MS: u64 = HOUR_MS;
const JOB_TOKEN_LIFETIME_MS: u64 = 7 * 24 * HOUR_MS;

/// A process belongs to one cluster, and so has one set of these. In open mode they are empty.
#[derive(Default)]
pub struct Credentials {
    pub trust: Option<Trust>,
    pub token: Option<Token>,
    /// Only daemons and operators have them.
    pub keys: Option<Keys>,
}

static OWN: OnceLock<Result<Credentials>> = OnceLock::new();

impl Credentials {
    fn from_environment() -> Result<Self> {
        let trust = match variable(AUTHORITY_VARIABLE) {
            Some(file) => Some(Trust::load(file.as_ref()).context(AUTHORITY_VARIABLE)?),
            None => None,
        };
        let token = match variable(TOKEN_VARIABLE) {
            Some(text) => Some(Token::parse(&text).context(TOKEN_VARIABLE)?),
            None => None,
        };
        if token.is_some() && trust.is_none() {
            fail!(
                InvalidInput,
                "a token is only sent under TLS; set {AUTHORITY_VARIABLE} to the cluster's {AUTHORITY_FILE}"
            );
        }
        Ok(Self {
            trust,
            token,
            keys: None,
        })
    }

    fn from_folder(folder: &Path) -> Result<Self> {
        let keys = Keys::load(folder)?;
        let claims = Claims::new(DAEMON_USER, Scope::Daemon, clock::wall_ms(), u64::MAX);
        let token = keys.sign(&claims);
        Ok(Self {
            trust: Some(Trust::load(&folder.join(AUTHORITY_FILE))?),
            token: Some(token),
            keys: Some(keys),
        })
    }
}

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok();
    value.filter(|value| !value.trim().is_empty())
}

/// Acts with the keys in this folder, or without one in open mode, whatever the environment says.
/// It must come before the first connection.
pub fn act_with(keys: Option<&Path>) -> Result<()> {
    let credentials = OWN.get_or_init(|| match keys {
        Some(folder) => Credentials::from_folder(folder),
        None => Ok(Credentials::default()),
    });
    match credentials {
        Ok(_) => Ok(()),
        Err(error) => Err(error.clone()),
    }
}

/// What [`act_with`] has loaded, or else what the environment gives.
pub fn own() -> Result<&'static Credentials> {
    let credentials = OWN.get_or_init(Credentials::from_environment);
    credentials.as_ref().map_err(Clone::clone)
}

/// Present in a daemon of a secure cluster.
pub fn keys() -> Option<&'static Keys> {
    own().ok()?.keys.as_ref()
}

/// The user that the process's token names, or else its account.
pub fn own_user() -> String {
    if let Ok(own) = own()
        && let Some(token) = &own.token
    {
        return token.claims().user.clone();
    }
    linux::account_name()
}

/// Gives nothing in open mode.
fn issue(user: &str, scope: Scope, lifetime_ms: u64) -> Option<Token> {
    let keys = keys()?;
    let claims = Claims::new(user, scope, clock::wall_ms(), lifetime_ms);
    Some(keys.sign(&claims))
}

/// Clients ask the NameNode for a new one when they need it.
pub fn block_token(block: BlockId, may_write: bool) -> Option<String> {
    let scope = Scope::Block { block, may_write };
    let token = issue("", scope, BLOCK_TOKEN_LIFETIME_MS)?;
    Some(token.reveal().to_owned())
}

/// The NameNode takes it only while the job is unfinished.
pub fn job_token(user: &str, job: JobId) -> Option<Token> {
    issue(user, Scope::job(job), JOB_TOKEN_LIFETIME_MS)
}

/// Checks that a token is this cluster's and in date. In open mode none is needed, and there are no
/// claims.
pub fn verify(token: Option<&[u8]>) -> Result<Option<Token>> {
    let Some(keys) = keys() else {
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

/// As [`verify`], for a token whose scope must cover what is asked.
pub fn require(token: Option<&[u8]>, wanted: Scope) -> Result<()> {
    match verify(token)? {
        Some(token) => token.claims().require(wanted),
        None => Ok(()),
    }
}

/// Keeps tasks, which run under another account, out of a daemon's folder.
pub fn keep_private(folder: &Path) -> Result<()> {
    if keys().is_some() {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).context(folder.display())?;
    }
    Ok(())
}
