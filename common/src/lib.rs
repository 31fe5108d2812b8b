//! What sengi's daemons and clients share. Nothing here is a stable interface, apart from what the client
//! and MapReduce crates export again.

pub mod audit;
pub mod clock;
pub mod connections;
pub mod daemon;
pub mod durable;
mod error;
pub mod hadoop;
mod hosts;
pub mod linux;
pub mod listener;
mod log_files;
pub mod logging;
pub mod monitoring;
pub mod parallel;
pub mod pipeline;
pub mod process;
pub mod rpc;
pub mod security;
pub mod settings;
pub mod stored;
mod stream;
pub mod text;

pub use error::{Context, Error, ErrorKind, Result, tolerating};
pub use settings::Settings;
pub use stream::Stream;
