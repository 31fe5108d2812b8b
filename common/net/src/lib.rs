//! What callers and daemons share: gRPC connections, streams for blocks and map outputs, TLS and
//! tokens.
//!
//! Nothing here is a stable interface.

pub mod activity;
pub mod pipeline;
pub mod rpc;
pub mod security;
pub mod stream;

pub use stream::Stream;
