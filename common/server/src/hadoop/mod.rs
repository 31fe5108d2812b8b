//! What Hadoop's clients expect of a server: its RPC framing, and Java's exceptions.

mod rpc;

pub use rpc::{Frame, OPENING, Service, refuse, serve};

use sengi_base::{Error, ErrorKind, Result};

/// An error under the name of the Java class that clients branch on.
#[derive(Debug)]
pub struct Exception {
    pub class: &'static str,
    pub message: String,
}

impl Exception {
    const NO_SUCH_METHOD: &str = "org.apache.hadoop.ipc.RpcNoSuchMethodException";

    pub fn no_such_method(method: &str) -> Self {
        let message = format!(
            "Unknown method {}: sengi does not provide it",
            sengi_base::text::abridge(method, 100)
        );
        Self {
            class: Self::NO_SUCH_METHOD,
            message,
        }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::NotFound => "java.io.FileNotFoundException",
            ErrorKind::AlreadyExists => "org.apache.hadoop.fs.FileAlreadyExistsException",
            ErrorKind::NotADirectory => "org.apache.hadoop.fs.ParentNotDirectoryException",
            ErrorKind::DirectoryNotEmpty => "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException",
            ErrorKind::PermissionDenied => "org.apache.hadoop.security.AccessControlException",
            ErrorKind::InvalidInput => "java.lang.IllegalArgumentException",
            ErrorKind::Unsupported => "java.lang.UnsupportedOperationException",
            ErrorKind::Busy => "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException",
            ErrorKind::Recovering => "org.apache.hadoop.hdfs.protocol.RecoveryInProgressException",
            ErrorKind::LeaseLost => "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException",
            ErrorKind::SafeMode => "org.apache.hadoop.hdfs.server.namenode.SafeModeException",
            ErrorKind::Unavailable => "org.apache.hadoop.ipc.RetriableException",
            _ => "java.io.IOException",
        };
        let message = error.to_string();
        // Clients search for HDFS's words.
        let missing = message
            .strip_suffix(": No such file or directory")
            .map(|path| format!("File does not exist: {path}"));
        Self {
            class,
            message: missing.unwrap_or(message),
        }
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(error: prost::DecodeError) -> Self {
        sengi_base::error!(InvalidInput, "the request cannot be decoded: {error}").into()
    }
}

/// The failures that Hadoop reports as `false`, for each of the calls that return a flag.
pub const RENAME_FAILURES: &[ErrorKind] = &[
    ErrorKind::NotFound,
    ErrorKind::AlreadyExists,
    ErrorKind::NotADirectory,
    ErrorKind::InvalidInput,
];
pub const DELETE_FAILURES: &[ErrorKind] = &[ErrorKind::NotFound, ErrorKind::InvalidInput];
pub const REPLICATION_FAILURES: &[ErrorKind] = &[ErrorKind::NotFound, ErrorKind::IsADirectory];

pub fn false_on<T>(failures: &[ErrorKind], outcome: Result<T>) -> Result<bool> {
    outcome.map(|_| true).or_else(|error| {
        if failures.contains(&error.kind()) {
            Ok(false)
        } else {
            Err(error)
        }
    })
}

/// Where Hadoop wants a file, it takes a folder for a missing one.
pub fn wanting_a_file(error: Error) -> Error {
    match error.kind() {
        ErrorKind::IsADirectory => sengi_base::error!(NotFound, "Path is not a file: {error}"),
        _ => error,
    }
}
