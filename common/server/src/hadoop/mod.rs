//! What Hadoop's clients expect of a server: Hadoop RPC, version 9, and Java's exceptions.
//!
//! A client opens with seven bytes: `hrpc`, the version, a service class and an authentication
//! protocol. From then on each side sends frames. A frame is a length of four bytes, big-endian,
//! and then protobuf messages, each after its own length as a varint. The first of them is a header
//! with a call id, and negative ids stand for frames that are not calls.
//!
//! ```text
//! client                                       server
//!   |-- hrpc, 9, ... ---------------------------->|
//!   |-- header (-33), SASL offer ---------------->|  only if the client wants to negotiate
//!   |<------------------------- header, success --|
//!   |-- header (-3), the user's name ------------>|  once, and not answered
//!   |-- header (id 0), method, request ---------->|
//!   |-- header (id 1), method, request ---------->|
//!   |<-------------------- header (id 1), reply --|  in any order
//!   |<------------ header (id 0) with exception --|
//!   |-- header (-4) ----------------------------->|  a ping, not answered
//! ```
//!
//! A failed call is answered with the name of a Java class, which clients branch on. A fault of the
//! connection itself is answered with a fatal header, and then the server hangs up. Each call also
//! carries the client's random id. With the call id, that is the key of the retry cache.
//!
//! The user's name is taken on trust, so a secure cluster speaks this protocol only to the peers that
//! [`crate::Trusted`] lets in, and to those who show a token in the place of a name (`sasl.rs`). The
//! methods themselves are in each daemon's [`Service`]. Left out: Kerberos, and SASL's encryption.

mod exception;
mod frame;
mod rpc;
mod sasl;

pub use exception::{
    DELETE_FAILURES, Exception, RENAME_FAILURES, REPLICATION_FAILURES, false_on,
    standard_folder_above, wanting_a_file, wanting_to_append,
};
pub use frame::Frame;
pub use rpc::{OPENING, Peer, Service, refuse, serve};
pub use sasl::Challenge;
