//! Secure mode: what this process shows to others, and what it takes from them.

mod keys;
mod token;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use sengi_proto::{BlockId, JobId};

use sengi_base::{Context, Result, clock, error, fail};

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

/// A process belongs to one cluster, and so has one set of these. In open mode they are empty.
#[derive(Default)]
pub struct Credentials {
    pub trust: Option<Trust>,
    pub token: Option<Token>,
    /// Only daemons and operators have them.
    pub keys: Option<Keys>,
}

static OWN: OnceLock<Result<Arc<Credentials>>> = OnceLock::new();

impl Credentials {
    fn from_environment() -> Result<Self> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .filter(|value| !value.trim().is_empty())
        };
        let trust = variable(AUTHORITY_VARIABLE)
            .map(|file| Trust::load(file.as_ref()))
            .transpose()
            .context(AUTHORITY_VARIABLE)?;
        let token = variable(TOKEN_VARIABLE)
            .map(|text| Token::parse(&text))
            .transpose()
            .context(TOKEN_VARIABLE)?;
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
        let token = keys.sign(&Claims::new(
            DAEMON_USER,
            Scope::Daemon,
            clock::wall_ms(),
            u64::MAX,
        ));
        Ok(Self {
            trust: Some(Trust::load(&folder.join(AUTHORITY_FILE))?),
            token: Some(token),
            keys: Some(keys),
        })
    }
}

/// Acts with the keys in this folder, or without one in open mode, whatever the environment says.
/// It must come before the first connection.
pub fn act_with(keys: Option<&Path>) -> Result<()> {
    OWN.get_or_init(|| {
        keys.map_or(Ok(Credentials::default()), Credentials::from_folder)
            .map(Arc::new)
    })
    .clone()
    .map(drop)
}

pub fn own() -> Result<&'static Credentials> {
    OWN.get_or_init(|| Credentials::from_environment().map(Arc::new))
        .as_deref()
        .map_err(Clone::clone)
}

/// Present in a daemon of a secure cluster.
pub fn keys() -> Option<&'static Keys> {
    own().ok()?.keys.as_ref()
}

/// The user that the process's token names, or else its account.
pub fn own_user() -> String {
    own()
        .ok()
        .and_then(|own| own.token.as_ref())
        .map_or_else(sengi_base::linux::account_name, |token| {
            token.claims().user.clone()
        })
}

fn mint(user: &str, scope: Scope, hours: u64) -> Option<Token> {
    keys().map(|keys| keys.sign(&Claims::new(user, scope, clock::wall_ms(), hours * HOUR_MS)))
}

/// Clients ask the NameNode for a new one when they need it.
pub fn block_token(block: BlockId, may_write: bool) -> Option<String> {
    mint("", Scope::Block { block, may_write }, 1).map(|token| token.reveal().to_owned())
}

/// The NameNode takes it only while the job is unfinished.
pub fn job_token(user: &str, job: JobId) -> Option<Token> {
    mint(user, Scope::job(job), 7 * 24)
}

/// Checks that a token is this cluster's and in date. In open mode none is needed, and there are no claims.
pub fn verify(token: Option<&[u8]>) -> Result<Option<Token>> {
    let verify = |keys: &Keys| {
        let text = token
            .filter(|token| !token.is_empty())
            .map(String::from_utf8_lossy);
        let token = Token::parse(&text.ok_or_else(|| {
            error!(
                PermissionDenied,
                "the cluster is secure; set {TOKEN_VARIABLE}"
            )
        })?)?;
        keys.check(&token, clock::wall_ms()).map(|()| token)
    };
    keys().map(verify).transpose()
}

/// As [`verify`], for a token whose scope must cover what is asked.
pub fn require(token: Option<&[u8]>, wanted: Scope) -> Result<()> {
    verify(token)?.map_or(Ok(()), |token| token.claims().require(wanted))
}

/// Keeps tasks, which run under another account, out of a daemon's folder.
pub fn keep_private(folder: &Path) -> Result<()> {
    let restrict =
        |_| std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    keys().map_or(Ok(()), restrict).context(folder.display())
}
