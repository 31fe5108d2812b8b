//! Errors on the wire. A header carries the kind, under its Rust name.

use std::error::Error as _;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use sengi_base::{Error, ErrorKind, error, kind_named, text, without_errno};

const KIND_KEY: &str = "sengi-error";

/// Not a `From`, which would tie the public error type to one version of tonic.
pub fn to_status(error: Error) -> Status {
    let mut metadata = MetadataMap::new();
    if let Ok(kind) = format!("{:?}", error.kind()).parse() {
        metadata.insert(KIND_KEY, kind);
    }
    // The message travels escaped in a header, and peers limit those to 16 KiB.
    let message = error.to_string();
    let message = text::abridge(&message, 4000);
    Status::with_metadata(Code::FailedPrecondition, message, metadata)
}

/// Whether a daemon made this status with [`to_status`]. Any other comes from the transport.
pub(super) fn is_from_daemon(status: &Status) -> bool {
    status.metadata().contains_key(KIND_KEY)
}

pub(super) fn from_status(status: Status) -> Error {
    if let Some(name) = status.metadata().get(KIND_KEY) {
        let kind = name.to_str().ok().and_then(kind_named);
        return Error::new(kind.unwrap_or(ErrorKind::Other), status.message());
    }
    match status.code() {
        Code::Unimplemented => error!(
            Unsupported,
            "another kind or version of daemon answers at that address"
        ),
        // tonic's code for a message that is over the size limit.
        Code::OutOfRange => error!(InvalidInput, "{}", status.message()),
        _ => Error::new(ErrorKind::Unavailable, without_errno(&root_cause(&status))),
    }
}

/// The innermost error has the words that help, such as "Connection refused".
fn root_cause(status: &Status) -> String {
    let Some(mut cause) = status.source() else {
        return status.message().to_owned();
    };
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
