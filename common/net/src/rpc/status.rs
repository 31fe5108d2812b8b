//! Errors on the wire. A header carries the kind, under its Rust name.

use std::error::Error as _;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use sengi_base::{Error, ErrorKind, error, kind_named, text, without_errno};
use sengi_proto::batch::Failure;

const KIND_KEY: &str = "sengi-error";

/// Not a `From`, which would tie the public error type to one version of tonic.
pub fn to_status(error: Error) -> Status {
    let Failure { kind, message } = to_failure(&error);
    let mut metadata = MetadataMap::new();
    if let Ok(kind) = kind.parse() {
        metadata.insert(KIND_KEY, kind);
    }
    Status::with_metadata(Code::FailedPrecondition, message, metadata)
}

/// The same for one call of a batch.
pub fn to_failure(error: &Error) -> Failure {
    Failure {
        kind: format!("{:?}", error.kind()),
        // The message may travel escaped in a header, and peers limit those to 16 KiB.
        message: text::abridge(&error.to_string(), 4000).to_string(),
    }
}

pub(super) fn from_failure(failure: Failure) -> Error {
    let kind = kind_named(&failure.kind).unwrap_or(ErrorKind::Other);
    Error::new(kind, failure.message)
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
