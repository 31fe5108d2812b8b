//! gRPC between sengi's processes, driven by the request types of `sengi-proto`.
//!
//! There are no generated clients. A request's type names its route and its reply, so
//! [`Connection::send`] makes any call, and [`Connection::open`] opens any stream. The headers say
//! who calls ([`Caller`]), and a failure comes back as an error of the kind that the server raised.

mod batch;
mod caller;
pub mod codec;
mod connection;
pub mod failover;
mod link;
mod status;
mod waiting;

pub use batch::BATCHES_KEY;
pub use caller::{Caller, Stated, name_program};
pub use connection::{Connection, block_on, runtime};
pub use link::{Link, MESSAGE_LIMIT, STREAM_QUEUE, Sender};
pub use status::{to_failure, to_status};
pub use waiting::Waiting;
