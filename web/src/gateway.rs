//! From a web request to the cluster, as the request's caller.

use std::time::Duration;

use axum::http::request::Parts;
use sengi_base::settings::CLIENT_WAIT;
use sengi_base::{Result, Settings};
use sengi_dfs::Cluster;
use sengi_net::rpc::{Caller, Connection};
use sengi_net::security::Security;
use sengi_proto::masters::{GetRoleRequest, Role};
use sengi_server::audit;
use sengi_server::authentication::{bearer, caller_of_page, peer_of};
use sengi_server::daemon::Daemon;
use tokio::sync::OnceCell;

use crate::proxy_users;
use crate::threads::unblock;

/// Well under the time after which HTTP clients give up.
const ELECTION_WAIT: Duration = Duration::from_secs(10);

pub struct Gateway {
    security: Security,
    /// It has no token of its own, so it can do nothing but on a caller's behalf.
    namenode: Connection,
    /// To this process alone.
    own: Connection,
    /// Made on first use, since the NameNode does not answer before the routes exist.
    cluster: OnceCell<Cluster>,
    silence_limit: Duration,
}

impl Gateway {
    pub fn new(daemon: &Daemon) -> Result<Self> {
        let security = daemon.listener.security.clone();
        Ok(Self {
            namenode: Connection::new(
                "NameNode",
                &daemon.address,
                security.anonymous_credentials(),
            )?
            .known_to_exist()
            .with_wait_limit(ELECTION_WAIT),
            own: Connection::new("NameNode", &daemon.address, security.daemon_credentials())?,
            security,
            cluster: OnceCell::new(),
            silence_limit: daemon.listener.silence_limit,
        })
    }

    /// How long a client may keep a transfer waiting.
    pub fn silence_limit(&self) -> Duration {
        self.silence_limit
    }

    /// With the daemon's own rights. It is no clone of `own`, which must never follow a standby's redirect.
    pub fn connect_as_daemon(&self) -> Result<Connection> {
        self.own.beside("NameNode", self.own.address())
    }

    pub async fn own_role(&self) -> Result<Role> {
        self.own.send(GetRoleRequest {}).await
    }

    /// The cluster as a caller sees it. A bearer token in the headers counts before `token`.
    /// `otherwise` is the user in open mode.
    pub async fn admit(
        &self,
        head: &Parts,
        token: Option<&[u8]>,
        otherwise: &str,
    ) -> Result<Cluster> {
        let token = bearer(&head.headers).or(token);
        let caller = caller_of_page(&self.security, head, token, otherwise)?;
        self.namenode.vet(&caller).await?;
        let cluster = self
            .cluster
            .get_or_try_init(|| self.connect(&caller))
            .await?;
        Ok(cluster.as_caller(|namenode| namenode.as_caller(&caller)))
    }

    /// The cluster as `user` sees it, if the caller whom `cluster` stands for is a proxy for them.
    pub async fn impersonate(&self, cluster: Cluster, head: &Parts, user: &str) -> Result<Cluster> {
        let proxy = cluster.namenode();
        if user == proxy.user() {
            return Ok(cluster);
        }
        let peer = peer_of(head);
        if let Err(error) = proxy_users::authorize(&cluster, user, peer).await {
            audit::refusal(peer, head.uri.path(), &error);
            return Err(error);
        }
        tracing::info!(target: audit::TARGET, "user={:?} acts as user={user:?}", proxy.user());
        let token = self.security.proxied_token(user);
        Ok(cluster.as_caller(|proxy| proxy.as_user(user).with_token(token)))
    }

    async fn connect(&self, first_caller: &Caller) -> Result<Cluster> {
        let namenode = self.namenode.as_caller(first_caller);
        unblock(move || {
            let mut settings = Settings::default();
            settings.set(CLIENT_WAIT.name, format!("{}s", ELECTION_WAIT.as_secs()))?;
            let cluster = Cluster::over(namenode, &settings)?;
            Ok(cluster.as_caller(|namenode| namenode.clone().with_token(None)))
        })
        .await
    }
}
