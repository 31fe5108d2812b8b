//! Errors as Hadoop's clients expect them: a Java exception, or `false` from some calls.

use sengi_base::{Error, ErrorKind, Result, error, text};

/// An error under the name of the Java class that clients branch on.
#[derive(Debug)]
pub struct Exception {
    pub class: &'static str,
    pub message: String,
}

impl Exception {
    pub(super) const NO_SUCH_METHOD: &str = "org.apache.hadoop.ipc.RpcNoSuchMethodException";

    pub fn no_such_method(method: &str) -> Self {
        let message = format!(
            "Unknown method {}: sengi does not provide it",
            text::abridge(method, 100)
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
        let mut message = error.to_string();
        // Clients search for HDFS's words.
        if let Some(path) = message.strip_suffix(": No such file or directory") {
            message = format!("File does not exist: {path}");
        }
        Self { class, message }
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(error: prost::DecodeError) -> Self {
        error!(InvalidInput, "the request cannot be decoded: {error}").into()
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
    match outcome {
        Ok(_) => Ok(true),
        Err(error) if failures.contains(&error.kind()) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Where Hadoop wants a file, it takes a folder for a missing one.
pub fn wanting_a_file(error: Error) -> Error {
    match error.kind() {
        ErrorKind::IsADirectory => error!(NotFound, "Path is not a file: {error}"),
        _ => error,
    }
}
