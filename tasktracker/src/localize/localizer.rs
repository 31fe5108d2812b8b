//! The localizer: a process that downloads and unpacks a job's files with no more rights than the
//! job's tasks have.
//!
//! It is this program, started afresh under the tasks' account, so it holds no key. Its stdin is a
//! socket, over which the TaskTracker sends a [`Session`] with the job's token, and then one
//! [`Request`] at a time. A plain file comes back as bytes, for the TaskTracker to store where no
//! task can change it. A folder is written where the request says. Both ends are one executable, so
//! the messages have no version.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sengi_base::settings::{self, Configure};
use sengi_base::{
    Context, Error, ErrorKind, Result, Settings, error, fail, linux, process, stored, text,
};
use sengi_dfs::{Cluster, FileSystem};
use sengi_engine::{download, unpack};
use sengi_net::rpc::{self, Connection, MESSAGE_LIMIT};
use sengi_net::security::{Credentials, Token};
use sengi_proto::jobs::{JobSpec, Launch};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::JobLimits;
use crate::node::Node;
use crate::sandbox::{Account, ProcessTree, Start, describe_exit};
use crate::scratch;

/// The one argument with which the `sengi` program becomes a localizer.
pub const LOCALIZER_ARGUMENT: &str = "--sengi-localizer";
/// The most bytes of a file in one reply.
const CHUNK_SIZE: usize = 256 << 10;
const LONGEST_ERROR: usize = 4000;

#[derive(Serialize, Deserialize)]
struct Session {
    namenode: String,
    node: String,
    user: String,
    token: Option<String>,
    settings: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Fetch {
        source: String,
        folder: PathBuf,
    },
    Unpack {
        archive: PathBuf,
        name: String,
        folder: PathBuf,
        limit: u64,
    },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// This many bytes of the file follow the message.
    Bytes(usize),
    Done(Fetched),
    Failed {
        message: String,
        is_unsupported: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Fetched {
    File,
    Folder,
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    let body = serde_json::to_vec(message).map_err(Error::other)?;
    socket.write_all(&(body.len() as u32).to_le_bytes())?;
    Ok(socket.write_all(&body)?)
}

fn receive<M: DeserializeOwned>(mut socket: &UnixStream) -> Result<M> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = u64::from(u32::from_le_bytes(length));
    let mut body = Vec::new();
    socket
        .take(length.min(2 * MESSAGE_LIMIT as u64))
        .read_to_end(&mut body)?;
    serde_json::from_slice(&body).map_err(stored::undecodable)
}

/// Lets the purge of a job end its localizer, whether that has started yet or not.
///
/// Each side writes its own field before it reads the other's, so at least one sees both.
#[derive(Default)]
pub struct Cancellation {
    process: Mutex<Option<Arc<ProcessTree>>>,
    is_cancelled: AtomicBool,
}

impl Cancellation {
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
        if let Some(process) = self.process.lock().take() {
            tokio::task::spawn_blocking(move || process.finish());
        }
    }

    fn attach(&self, process: Arc<ProcessTree>) -> Result<()> {
        *self.process.lock() = Some(process);
        if self.is_cancelled.load(Ordering::SeqCst) {
            fail!(Other, "the job has ended");
        }
        Ok(())
    }

    fn detach(&self) {
        self.process.lock().take();
    }
}

#[derive(Clone, Copy)]
pub struct JobToLocalize<'a> {
    pub spec: &'a JobSpec,
    pub limits: &'a JobLimits,
    /// Of any of its attempts. It names the job and its user.
    pub launch: &'a Launch,
    pub account: &'a Account,
    pub scratch: &'a scratch::Verdict,
    pub cancellation: &'a Cancellation,
}

/// The TaskTracker's end. The process starts with the first request, and is killed when this is
/// dropped.
pub struct Localizer<'a> {
    node: &'a Node,
    job: JobToLocalize<'a>,
    process: Option<(Arc<ProcessTree>, UnixStream)>,
}

impl<'a> Localizer<'a> {
    pub fn new(node: &'a Node, job: JobToLocalize<'a>) -> Self {
        Self {
            node,
            job,
            process: None,
        }
    }

    /// Gives the content of a file to `store`, or copies a folder to `folder`, which must not
    /// exist.
    pub fn fetch(
        &mut self,
        source: &str,
        folder: &Path,
        store: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Fetched> {
        let request = Request::Fetch {
            source: source.to_owned(),
            folder: folder.to_owned(),
        };
        self.ask(&request, store)
    }

    /// `name` gives the archive's kind. `folder` must not exist.
    pub fn unpack(&mut self, archive: &Path, name: &str, folder: &Path, limit: u64) -> Result<()> {
        let request = Request::Unpack {
            archive: archive.to_owned(),
            name: name.to_owned(),
            folder: folder.to_owned(),
            limit,
        };
        self.ask(&request, |_| Ok(()))?;
        Ok(())
    }

    fn start(&self) -> Result<(Arc<ProcessTree>, UnixStream)> {
        let null = File::options().write(true).open("/dev/null")?;
        let launch = self.job.launch;
        let start = Start {
            program: linux::own_executable(),
            argument: LOCALIZER_ARGUMENT,
            job: launch.attempt.job,
            user: &launch.user,
            masters: &self.node.masters(launch),
            account: self.job.account,
            limits: None,
        };
        let (tree, socket) = self.node.sandbox.start(&start, null.into())?;
        self.job.cancellation.attach(tree.clone())?;
        // It needs a timeout, since the user's tasks can stop it: they share an account. It says nothing
        // while it unpacks, so a job's short timeout is not held against it.
        let limits = self.job.limits;
        if !limits.timeout.is_zero() {
            socket.set_read_timeout(Some(limits.timeout.max(limits.default_timeout)))?;
        }
        let session = Session {
            namenode: self.node.masters(launch).join(","),
            node: self.node.info.node.clone(),
            user: launch.user.clone(),
            token: launch.token.clone(),
            settings: self.job.spec.settings.clone(),
        };
        send(&socket, &session)?;
        Ok((tree, socket))
    }

    fn ask(
        &mut self,
        request: &Request,
        mut store: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Fetched> {
        let process = match self.process.take() {
            Some(process) => process,
            None => self
                .start()
                .context("cannot start the process that localises the job's files")?,
        };
        let (tree, socket) = self.process.insert(process);
        let ended = || {
            let ending = describe_exit(tree.finish());
            error!(
                Other,
                "the process that localises the job's files ended with {ending}"
            )
        };
        send(socket, request).map_err(|_| ended())?;
        let mut chunk = Vec::new();
        loop {
            match receive(socket).map_err(|_| ended())? {
                Reply::Bytes(length) if length > CHUNK_SIZE => return Err(ended()),
                Reply::Bytes(length) => {
                    chunk.resize(length, 0);
                    socket.read_exact(&mut chunk).map_err(|_| ended())?;
                    self.job.scratch.check()?;
                    store(&chunk)?;
                }
                Reply::Done(fetched) => return Ok(fetched),
                Reply::Failed {
                    message,
                    is_unsupported: true,
                } => fail!(Unsupported, "{message}"),
                Reply::Failed {
                    message,
                    is_unsupported: false,
                } => fail!(Other, "{message}"),
            }
        }
    }
}

impl Drop for Localizer<'_> {
    fn drop(&mut self) {
        self.job.cancellation.detach();
    }
}

/// The whole `main` of a localizer.
pub fn run_localizer() -> ExitCode {
    let Err(error) = serve();
    process::note(&format!(
        "{LOCALIZER_ARGUMENT} is for TaskTrackers: {error}"
    ));
    ExitCode::FAILURE
}

fn serve() -> Result<Infallible> {
    rpc::name_program("tasktracker");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let session: Session = receive(&socket)?;
    // An archive from the cache needs no connection.
    let connection = LazyCell::new(|| connect(&session));
    loop {
        let outcome = match receive(&socket)? {
            Request::Fetch { source, folder } => {
                Result::clone(&connection).and_then(|fs| fetch(&fs, &source, &folder, &socket))
            }
            Request::Unpack {
                archive,
                name,
                folder,
                limit,
            } => unpack(&archive, &name, &folder, limit).map(|()| Fetched::Folder),
        };
        let reply = match outcome {
            Ok(fetched) => Reply::Done(fetched),
            Err(error) => Reply::Failed {
                message: text::abridge(&error.to_string(), LONGEST_ERROR).into_owned(),
                is_unsupported: error.kind() == ErrorKind::Unsupported,
            },
        };
        send(&socket, &reply)?;
    }
}

fn connect(session: &Session) -> Result<FileSystem> {
    let mut settings = Settings::from_checked(session.settings.clone());
    settings.set(settings::CLIENT_NODE.name, &session.node)?;
    let token = session.token.as_deref().map(Token::parse).transpose()?;
    let credentials = Credentials::from_environment()?.with_token(token);
    let namenode = Connection::new("NameNode", &session.namenode, credentials)?
        .as_user(&session.user)
        .known_to_exist()
        .with_wait_limit(settings.get(&settings::CLIENT_WAIT));
    let cluster = Cluster::over(namenode, &settings)?;
    Ok(cluster.into())
}

fn fetch(fs: &FileSystem, source: &str, folder: &Path, mut socket: &UnixStream) -> Result<Fetched> {
    let mut reader = match fs.open(source) {
        Ok(reader) => reader,
        Err(_) if fs.status(source)?.is_directory => {
            download(fs, source, folder)?;
            return Ok(Fetched::Folder);
        }
        Err(error) => return Err(error),
    };
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(Fetched::File);
        }
        let length = bytes.len().min(CHUNK_SIZE);
        send(socket, &Reply::Bytes(length))?;
        socket.write_all(&bytes[..length])?;
        reader.consume(length);
    }
}
