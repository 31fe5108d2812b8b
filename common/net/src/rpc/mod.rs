//! gRPC between sengi's processes, driven by the request types of `sengi-proto`.

mod caller;
mod connection;

mod waiting;

pub use caller::{Caller, Stated, name_program};
pub use connection::{Connection, block_on, runtime};

pub use waiting::Waiting;

use tokio::sync::mpsc;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use sengi_base::{Error, ErrorKind, Result, error, text};

/// The largest message of a worker or a task. A client's request has the lower limit of its call.
pub const MESSAGE_LIMIT: usize = 64 << 20;
const KIND_KEY: &str = "sengi-error";

/// Both directions of a stream. Dropping either end closes it.
pub struct Link<In, Out> {
    incoming: tonic::Streaming<In>,
    outgoing: mpsc::Sender<Out>,
}

/// How many messages may wait in one direction of a stream.
pub const STREAM_QUEUE: usize = 64;

impl<In, Out> Link<In, Out> {
    pub fn new(incoming: tonic::Streaming<In>, outgoing: mpsc::Sender<Out>) -> Self {
        Self { incoming, outgoing }
    }
    pub async fn receive(&mut self) -> Result<In> {
        self.incoming
            .message()
            .await
            .map_err(from_status)?
            .ok_or_else(closed)
    }

    /// It can be used while the link waits to receive.
    pub fn sender(&self) -> Sender<Out> {
        Sender(self.outgoing.clone())
    }

    pub async fn send(&mut self, message: Out) -> Result<()> {
        self.sender().send(message).await
    }
}

pub struct Sender<Out>(mpsc::Sender<Out>);

impl<Out> Sender<Out> {
    pub async fn send(&self, message: Out) -> Result<()> {
        self.0.send(message).await.map_err(|_| closed())
    }
}

fn closed() -> Error {
    error!(Unavailable, "the stream closed")
}

/// Not a `From`, which would tie the public error type to one version of tonic.
pub fn to_status(error: Error) -> Status {
    let mut metadata = MetadataMap::new();
    if let Ok(kind) = format!("{:?}", error.kind()).parse() {
        metadata.insert(KIND_KEY, kind);
    }
    // The message travels escaped in a header, and peers limit those to 16 KiB.
    Status::with_metadata(
        Code::FailedPrecondition,
        text::abridge(&error.to_string(), 4000),
        metadata,
    )
}

fn from_status(status: Status) -> Error {
    if let Some(kind) = status.metadata().get(KIND_KEY) {
        let kind = kind.to_str().ok().and_then(sengi_base::kind_named);
        return Error::new(kind.unwrap_or(ErrorKind::Other), status.message());
    }
    match status.code() {
        Code::Unimplemented => error!(
            Unsupported,
            "another kind or version of daemon answers at that address"
        ),
        Code::OutOfRange => error!(InvalidInput, "{}", status.message()),
        _ => {
            let causes =
                std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
            let cause = causes
                .last()
                .map_or(status.message().to_owned(), ToString::to_string);
            Error::new(ErrorKind::Unavailable, sengi_base::without_errno(&cause))
        }
    }
}
