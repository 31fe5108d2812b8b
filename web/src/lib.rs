//! What the NameNode's port serves over plain HTTP. It reaches the cluster as any other client does.

mod bodies;
mod console;
mod load;
mod parameters;
mod threads;
mod webhdfs;

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::routing::any;
use sengi_base::{Result, Settings};
use sengi_dfs::Cluster;
use sengi_net::rpc::Connection;
use sengi_net::security;
use sengi_server::Routes;
use tokio::sync::OnceCell;

struct Web {
    namenode: Connection,
    /// Made on first use, since the NameNode does not answer before these routes exist.
    cluster: OnceCell<Cluster>,
    silence_limit: Duration,
}

impl Web {
    /// The cluster as a caller sees it. `otherwise` is the user in open mode.
    async fn admit(&self, head: &Parts, token: Option<&[u8]>, otherwise: &str) -> Result<Cluster> {
        let caller = sengi_server::authentication::caller_of_page(
            head,
            sengi_server::authentication::bearer(&head.headers).or(token),
            otherwise,
        )?;
        self.namenode.vet(&caller).await?;
        let connect = || {
            let (namenode, mut settings) =
                (self.namenode.clone().known_to_exist(), Settings::default());
            threads::unblock(move || {
                // Well under the time after which HTTP clients give up.
                settings.set(sengi_base::settings::CLIENT_WAIT.name, "10s")?;
                Cluster::over(namenode, &settings)
            })
        };
        Ok(self
            .cluster
            .get_or_try_init(connect)
            .await?
            .as_caller(|namenode| namenode.as_caller(&caller)))
    }
}

/// The routes for the NameNode at this address.
pub fn routes(address: &str, silence_limit: Duration) -> Result<axum::Router> {
    let namenode = Connection::new("NameNode", address, &security::own_user())?;
    let web = Web {
        namenode,
        cluster: OnceCell::new(),
        silence_limit,
    };
    let paths = ["/webhdfs/v1", "/webhdfs/v1/", "/webhdfs/v1/{*path}"];
    let routes = paths
        .into_iter()
        .fold(Routes::new(Arc::new(web)), |routes, path| {
            routes.page(path, any(webhdfs::serve))
        });
    let router = axum::Router::from(console::add_routes(routes));
    Ok(router.route_layer(axum::middleware::from_fn(load::refuse_surplus)))
}
