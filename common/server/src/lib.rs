//! The serving side, which only daemons build: the listener, routes, authentication, Hadoop RPC,
//! logs, metrics, disks, the masters' step loop and the workers' reconnect loop.
//!
//! Nothing here is a stable interface.

pub mod audit;
pub mod authentication;
mod batch;
pub mod connections;
pub mod daemon;
pub mod disk;
mod grpc;
pub mod hadoop;
mod hosts;
pub mod listener;
mod log_files;
pub mod logging;
pub mod master;
pub mod metrics;
pub mod monitoring;
mod routes;
mod trusted;
pub mod worker;

pub use authentication::Authenticator;
pub use futures_util::future::BoxFuture;
pub use routes::Routes;
pub use trusted::Trusted;
