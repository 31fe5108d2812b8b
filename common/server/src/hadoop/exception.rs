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

    /// The refusal on which Hadoop's clients go to their next NameNode.
    pub fn standby(cause: &Error) -> Self {
        Self {
            class: "org.apache.hadoop.ipc.StandbyException",
            message: cause.to_string(),
        }
    }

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

/// How the refusals begin that HDFS has a class of its own for. Go's client branches on it.
const HADOOP_ILLEGAL_ARGUMENTS: [&str; 4] = [
    "Cannot truncate ",
    "concat: ",
    "Source file ",
    "The XAttr is too big",
];

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let mut message = error.to_string();
        let is_hadoops_own = HADOOP_ILLEGAL_ARGUMENTS
            .iter()
            .any(|start| message.starts_with(start));
        let class = match error.kind() {
            ErrorKind::NotFound => "java.io.FileNotFoundException",
            ErrorKind::AlreadyExists => "org.apache.hadoop.fs.FileAlreadyExistsException",
            // The path itself, and not one of the folders above it.
            ErrorKind::NotADirectory if message.starts_with('`') => {
                "org.apache.hadoop.fs.PathIsNotDirectoryException"
            }
            ErrorKind::NotADirectory => "org.apache.hadoop.fs.ParentNotDirectoryException",
            ErrorKind::DirectoryNotEmpty => "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException",
            ErrorKind::PermissionDenied => "org.apache.hadoop.security.AccessControlException",
            ErrorKind::InvalidInput if is_hadoops_own => {
                "org.apache.hadoop.HadoopIllegalArgumentException"
            }
            ErrorKind::InvalidInput if message.starts_with("Invalid path name") => {
                "org.apache.hadoop.fs.InvalidPathException"
            }
            ErrorKind::InvalidInput => "java.lang.IllegalArgumentException",
            ErrorKind::Unsupported => "java.lang.UnsupportedOperationException",
            ErrorKind::Busy => "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException",
            ErrorKind::Recovering => "org.apache.hadoop.hdfs.protocol.RecoveryInProgressException",
            ErrorKind::LeaseLost => "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException",
            ErrorKind::SafeMode => "org.apache.hadoop.hdfs.server.namenode.SafeModeException",
            ErrorKind::Unavailable => "org.apache.hadoop.ipc.RetriableException",
            ErrorKind::QuotaExceeded if message.contains("The NameSpace quota") => {
                "org.apache.hadoop.hdfs.protocol.NSQuotaExceededException"
            }
            ErrorKind::QuotaExceeded if message.contains("The DiskSpace quota") => {
                "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException"
            }
            ErrorKind::QuotaExceeded => "org.apache.hadoop.hdfs.protocol.QuotaExceededException",
            ErrorKind::Snapshot => "org.apache.hadoop.hdfs.protocol.SnapshotException",
            ErrorKind::ReadOnly => "org.apache.hadoop.hdfs.protocol.SnapshotAccessControlException",
            ErrorKind::InvalidAcl => "org.apache.hadoop.hdfs.protocol.AclException",
            ErrorKind::NoSuchAttribute => "org.apache.hadoop.hdfs.protocol.XAttrNotFoundException",
            _ => "java.io.IOException",
        };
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
    match folder_in(&error) {
        Some(path) => error!(NotFound, "Path is not a file: {path}"),
        None => error,
    }
}

/// For an append, Hadoop takes a folder for something that is in the way.
pub fn wanting_to_append(error: Error) -> Error {
    match folder_in(&error) {
        Some(path) => error!(
            AlreadyExists,
            "Cannot append to directory {path}; already exists as a directory."
        ),
        None => error,
    }
}

/// The path of the folder that the error is about, if it was wanted to be a file.
fn folder_in(error: &Error) -> Option<String> {
    if error.kind() != ErrorKind::IsADirectory {
        return None;
    }
    let message = error.to_string();
    Some(message.strip_suffix(": Is a directory")?.to_owned())
}

/// The folder that is made when this user first looks for something in it, if `path` is within one.
///
/// Apache's shell writes no file unless its folder is there already. It looks for the file first.
/// The folder itself cannot serve as the sign, since `-mkdir` looks for that before it makes it.
pub fn standard_folder_above(path: &str, user: &str) -> Option<String> {
    let folders = [format!("/user/{user}"), "/tmp".to_owned()];
    folders.into_iter().find(|folder| {
        let below = path.strip_prefix(folder.as_str()).unwrap_or_default();
        below.starts_with('/') && below.len() > 1
    })
}
