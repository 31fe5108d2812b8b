//! The folder of keys: the cluster's secret or a worker's own, and the certificates for TLS.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tonic::transport::ClientTlsConfig;

use super::token::{Claims, ClusterKey, PublicKey, Scope, Token};
use sengi_base::{Context, Error, Result, error, fail};

pub const CLUSTER_KEY_FILE: &str = "cluster.key";
/// The cluster's public key in hexadecimal, and on a second line the worker's token.
pub const WORKER_KEY_FILE: &str = "worker.key";
pub const AUTHORITY_FILE: &str = "ca.pem";
pub const CERTIFICATE_FILE: &str = "server.pem";
pub const PRIVATE_KEY_FILE: &str = "server.key";
/// Names, in the TLS handshake, a connection for blocks or map outputs.
pub const STREAM_PROTOCOL: &[u8] = b"sengi-stream";

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but every job's crate builds it, and it builds quickly"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(file).context(file.display())?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => fail!(
            InvalidInput,
            "{} holds no certificate in PEM form",
            file.display()
        ),
    }
}

/// The authorities that vouch for the cluster's daemons.
pub struct Trust {
    pub file: PathBuf,
    pub for_calls: ClientTlsConfig,
    pub for_streams: Arc<ClientConfig>,
}

impl Trust {
    pub(super) fn load(file: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(file)?);
        let for_calls = ClientTlsConfig::new().trust_anchors(roots.roots.clone());
        let mut for_streams = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        for_streams.alpn_protocols = vec![STREAM_PROTOCOL.into()];
        Ok(Self {
            file: file.to_owned(),
            for_calls,
            for_streams: for_streams.into(),
        })
    }
}

/// In secure mode, the user in the token of the worker that is this node.
pub fn worker_user(node: &str) -> String {
    format!("sengi worker {node}")
}

enum Secret {
    Cluster(Box<ClusterKey>),
    Worker { token: Token, public_key: PublicKey },
}

/// A daemon's secret, the identity that it shows under TLS, and who vouches for that.
pub struct Keys {
    secret: Secret,
    pub server: Arc<ServerConfig>,
    pub trust: Arc<Trust>,
}

fn read_secret(file: &Path) -> Result<Vec<u8>> {
    const OTHER_ACCOUNTS: u32 = 0o007;
    let with_advice = |error: Error| {
        error.reworded(|cause| format!("{cause}; `sengi admin keys` makes the folder"))
    };
    let metadata = std::fs::metadata(file)
        .context(file.display())
        .map_err(with_advice)?;
    if metadata.permissions().mode() & OTHER_ACCOUNTS != 0 {
        fail!(
            InvalidInput,
            "{} is open to every account, and so to tasks; chmod o-rwx it",
            file.display()
        );
    }
    std::fs::read(file).context(file.display())
}

fn read_cluster_key(file: &Path) -> Result<ClusterKey> {
    let digits = read_secret(file)?;
    let mut key = [0; 32];
    if hex::decode_to_slice(digits.trim_ascii(), &mut key).is_err() {
        fail!(
            InvalidInput,
            "{} does not hold 64 hexadecimal digits",
            file.display()
        );
    }
    Ok(ClusterKey::new(key))
}

fn read_worker_key(file: &Path) -> Result<Secret> {
    let content = read_secret(file)?;
    let content = String::from_utf8_lossy(&content);
    let (digits, token) = content.split_once('\n').unwrap_or_default();
    let mut public_key = PublicKey::default();
    if hex::decode_to_slice(digits.trim(), &mut public_key).is_ok()
        && let Ok(token) = Token::parse(token)
    {
        return Ok(Secret::Worker { token, public_key });
    }
    fail!(
        InvalidInput,
        "{} is damaged; `sengi admin keys --worker` makes a new one",
        file.display()
    )
}

fn read_either_key(folder: &Path) -> Result<Secret> {
    let cluster_file = folder.join(CLUSTER_KEY_FILE);
    let worker_file = folder.join(WORKER_KEY_FILE);
    if !worker_file.exists() {
        return Ok(Secret::Cluster(read_cluster_key(&cluster_file)?.into()));
    }
    if cluster_file.exists() {
        fail!(
            InvalidInput,
            "{} has both {CLUSTER_KEY_FILE} and {WORKER_KEY_FILE}; a master needs only the first, and a worker only the second",
            folder.display()
        );
    }
    read_worker_key(&worker_file)
}

/// What a new [`WORKER_KEY_FILE`] holds for this node, given the masters' folder of keys.
pub fn new_worker_key(folder: &Path, node: &str, now_ms: u64) -> Result<String> {
    let key = read_cluster_key(&folder.join(CLUSTER_KEY_FILE))?;
    let claims = Claims::new(&worker_user(node), Scope::Worker, now_ms, u64::MAX);
    let public_key = hex::encode(key.public_key());
    Ok(format!("{public_key}\n{}\n", key.sign(&claims).reveal()))
}

fn read_private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = read_secret(file)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        error!(
            InvalidInput,
            "{} holds no unencrypted private key in PEM form",
            file.display()
        )
    })
}

impl Keys {
    pub fn load(folder: &Path) -> Result<Self> {
        let secret = read_either_key(folder)?;
        let private_key = read_private_key(&folder.join(PRIVATE_KEY_FILE))?;
        let certificate_file = folder.join(CERTIFICATE_FILE);
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::other)?
            .with_no_client_auth()
            .with_single_cert(certificates(&certificate_file)?, private_key)
            .map_err(Error::other)
            .context(certificate_file.display())?;
        let protocols = [STREAM_PROTOCOL, b"h2", b"http/1.1", b"http/1.0"];
        server.alpn_protocols = protocols.map(Vec::from).into();
        Ok(Self {
            secret,
            server: server.into(),
            trust: Trust::load(&folder.join(AUTHORITY_FILE))?.into(),
        })
    }

    pub(super) fn cluster_key(&self) -> Result<&ClusterKey> {
        match &self.secret {
            Secret::Cluster(key) => Ok(key),
            Secret::Worker { .. } => fail!(
                InvalidInput,
                "these keys are a worker's, and this takes the masters' {CLUSTER_KEY_FILE}"
            ),
        }
    }

    pub(super) fn worker_token(&self) -> Option<&Token> {
        match &self.secret {
            Secret::Cluster(_) => None,
            Secret::Worker { token, .. } => Some(token),
        }
    }

    pub fn sign(&self, claims: &Claims) -> Result<Token> {
        Ok(self.cluster_key()?.sign(claims))
    }

    pub(super) fn check(&self, token: &Token, now_ms: u64) -> Result<()> {
        let scope = token.claims().scope;
        let is_genuine = match &self.secret {
            Secret::Cluster(key) => key.has_made(token),
            Secret::Worker { public_key, .. } if scope.is_checked_by_workers() => {
                token.is_signed_for(public_key)
            }
            // It opens nothing on a worker until the NameNode has vetted it, and so checked its hash.
            Secret::Worker { .. } if scope == Scope::User => true,
            Secret::Worker { .. } => fail!(
                PermissionDenied,
                "Permission denied: a worker does not take this kind of token"
            ),
        };
        if !is_genuine {
            fail!(
                PermissionDenied,
                "the token is not this cluster's, or has been altered"
            );
        }
        if token.claims().expires_ms <= now_ms {
            let advice = match token.claims().scope {
                Scope::User => "; `sengi admin token issue` gives a new one",
                _ => "",
            };
            fail!(PermissionDenied, "the token has expired{advice}");
        }
        Ok(())
    }
}
