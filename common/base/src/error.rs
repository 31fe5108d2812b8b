//! The one error type, which keeps its kind across the wire.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! error_kinds {
    ($($(#[$doc:meta])* $kind:ident,)*) => {
        /// What went wrong, for code that has to tell cases apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        /// The kind that travels under this name.
        pub fn kind_named(name: &str) -> Option<ErrorKind> {
            match name {
                $(stringify!($kind) => Some(ErrorKind::$kind),)*
                _ => None,
            }
        }

        /// The kind that `as u8` turns into this number.
        pub fn kind_numbered(number: u8) -> Option<ErrorKind> {
            [$(ErrorKind::$kind,)*].get(usize::from(number)).copied()
        }
    };
}

// The retry cache stores a kind by its number: only add, at the end.
error_kinds! {
    /// No such file, folder, job or node.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// A part of the path is a file.
    NotADirectory,
    /// The operation needs a file.
    IsADirectory,
    /// The folder has entries.
    DirectoryNotEmpty,
    /// The caller lacks the right.
    PermissionDenied,
    /// An argument or setting is malformed or past a limit.
    InvalidInput,
    /// Another client is writing the file.
    Busy,
    /// The file is being recovered from its last writer, which ends by itself.
    Recovering,
    /// The file was deleted or taken over while this client wrote it.
    LeaseLost,
    /// The namespace is read-only for now.
    SafeMode,
    /// A daemon cannot be reached or cannot serve yet.
    Unavailable,
    /// No node or disk can take the data.
    NoSpace,
    /// Data fails its checksums or cannot be parsed.
    Damaged,
    /// sengi does not do this.
    Unsupported,
    /// The reader of a pipe has gone.
    BrokenPipe,
    /// Anything else.
    Other,
    /// The change would take a folder past its quota of names or space.
    QuotaExceeded,
    /// The rules for snapshots do not allow it, or there is no such snapshot.
    Snapshot,
    /// The path lies in a snapshot, which cannot change.
    ReadOnly,
    /// The entries would not make a valid ACL.
    InvalidAcl,
    /// The file has no such extended attribute.
    NoSuchAttribute,
}

/// A failure, with a message that names the thing and the cause.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_outage: bool,
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            is_outage: false,
        }
    }

    /// Makes an error of kind [`ErrorKind::Other`].
    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message.to_string())
    }

    /// Whether a master was given up on, so that further calls would only fail in the same way.
    #[doc(hidden)]
    pub fn is_outage(&self) -> bool {
        self.is_outage
    }

    #[doc(hidden)]
    pub fn into_outage(self) -> Self {
        Self {
            is_outage: true,
            ..self
        }
    }

    /// The same error in other words.
    #[doc(hidden)]
    pub fn reworded(self, message: impl FnOnce(String) -> String) -> Self {
        Self {
            message: message(self.message),
            ..self
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Whether the cause may end by itself, so that the same call is worth making again. Such an error
/// says nothing about the file or job that was asked for.
pub fn is_passing(error: &Error) -> bool {
    matches!(
        error.kind,
        ErrorKind::Unavailable | ErrorKind::SafeMode | ErrorKind::Recovering
    )
}

/// Returns an error of the named kind, with a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::error!($kind, $($message)*))
    };
}

/// An error of the named kind, with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.message, self.kind)
    }
}

impl std::error::Error for Error {}

const IO_KINDS: [(ErrorKind, io::ErrorKind); 11] = [
    (ErrorKind::NotFound, io::ErrorKind::NotFound),
    (ErrorKind::AlreadyExists, io::ErrorKind::AlreadyExists),
    (ErrorKind::NotADirectory, io::ErrorKind::NotADirectory),
    (ErrorKind::IsADirectory, io::ErrorKind::IsADirectory),
    (
        ErrorKind::DirectoryNotEmpty,
        io::ErrorKind::DirectoryNotEmpty,
    ),
    (ErrorKind::PermissionDenied, io::ErrorKind::PermissionDenied),
    (ErrorKind::InvalidInput, io::ErrorKind::InvalidInput),
    (ErrorKind::NoSpace, io::ErrorKind::StorageFull),
    (ErrorKind::Damaged, io::ErrorKind::InvalidData),
    (ErrorKind::Unsupported, io::ErrorKind::Unsupported),
    (ErrorKind::BrokenPipe, io::ErrorKind::BrokenPipe),
];

fn kind_from_io(wanted: io::ErrorKind) -> ErrorKind {
    for (kind, io_kind) in IO_KINDS {
        if io_kind == wanted {
            return kind;
        }
    }
    ErrorKind::Other
}

fn kind_to_io(wanted: ErrorKind) -> io::ErrorKind {
    for (kind, io_kind) in IO_KINDS {
        if kind == wanted {
            return io_kind;
        }
    }
    io::ErrorKind::Other
}

/// Drops the `(os error 2)` that ends the system's messages.
pub fn without_errno(message: &str) -> &str {
    message.split(" (os error").next().unwrap_or_default()
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // One of ours may have travelled through a `Read` or a `Write`.
        match error.downcast::<Self>() {
            Ok(own) => own,
            Err(error) => Self::new(
                kind_from_io(error.kind()),
                without_errno(&error.to_string()),
            ),
        }
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        match error.downcast::<io::Error>() {
            Ok(error) => (*error).into(),
            Err(error) => match error.downcast::<Self>() {
                Ok(own) => *own,
                Err(foreign) => Self::other(foreign),
            },
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(kind_to_io(error.kind), error)
    }
}

/// Takes an error of this kind for an empty result.
pub fn tolerating<T: Default>(kind: ErrorKind, outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.kind() == kind => Ok(T::default()),
        outcome => outcome,
    }
}

/// Puts the name of the thing in front of an error's message.
pub trait Context<T>: Sized {
    fn with_context<D: fmt::Display>(self, thing: impl FnOnce() -> D) -> Result<T>;

    fn context(self, thing: impl fmt::Display) -> Result<T> {
        self.with_context(|| thing)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<D: fmt::Display>(self, thing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            error
                .into()
                .reworded(|message| format!("{}: {message}", thing()))
        })
    }
}
