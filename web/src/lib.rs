//! What the NameNode's port serves over plain HTTP: WebHDFS, the console and `/jmx`.
//!
//! It runs in the NameNode's process, but reaches the cluster as any other client does, and on
//! behalf of each request's caller (`gateway`). So the NameNode checks permissions as it always
//! does. Since both share one port and one runtime, `load` and `threads` keep web requests from
//! taking what the NameNode needs to answer them.

mod bodies;
mod console;
mod gateway;
mod jmx;
mod load;
mod parameters;
mod proxy_users;
mod threads;
mod webhdfs;

use std::sync::Arc;

use axum::routing::{any, get};
use axum::{Router, middleware};
use sengi_base::Result;
use sengi_server::Routes;
use sengi_server::daemon::Daemon;

use crate::gateway::Gateway;

pub use crate::console::TextCommand;

/// The routes for this NameNode.
pub fn routes(daemon: &Daemon, text_command: TextCommand) -> Result<Router> {
    let gateway = Arc::new(Gateway::new(daemon)?);
    let mut routes = Routes::new(gateway.clone());
    for path in ["/webhdfs/v1", "/webhdfs/v1/", "/webhdfs/v1/{*path}"] {
        routes = routes.page(path, any(webhdfs::serve));
    }
    routes = routes.page("/jmx", get(jmx::serve));
    let router = Router::from(routes).merge(console::routes(gateway, text_command)?);
    let router = router.route_layer(middleware::from_fn(load::refuse_surplus));
    Ok(router.fallback(console::no_such_page))
}
