//! The localizer: a process that downloads and unpacks a job's files with no more rights than the job's tasks have.
//!
//! It is this program, started afresh under the tasks' account, so it holds no key. Its stdin is a socket, over which
//! the TaskTracker sends a [`Session`] with the job's token, and then one [`Request`] at a time. A plain file comes
//! back as bytes, for the TaskTracker to store where no task can change it. A folder is written where the request
//! says. Both ends are one executable, so the messages have no version.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use sengi_base::settings::{self, Configure};
use sengi_base::{
    Context, Error, ErrorKind, Result, Settings, error, fail, linux, process, stored, text,
};
use sengi_dfs::Cluster;
use sengi_dfs::FileSystem;
use sengi_engine::{download, unpack};
use sengi_net::rpc::{self, Connection, MESSAGE_LIMIT};
use sengi_net::security::{self, Token};
use sengi_proto::jobs::Launch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::TaskTracker;
use crate::job::LocalJob;
use crate::processes::ProcessTree;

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

/// The TaskTracker's end. The process starts with the first request, and is killed when this is dropped.
pub struct Localizer<'a> {
    tracker: &'a TaskTracker,
    job: &'a LocalJob,
    launch: &'a Launch,
    process: Option<(ProcessTree, UnixStream)>,
}

impl<'a> Localizer<'a> {
    pub fn new(tracker: &'a TaskTracker, job: &'a LocalJob, launch: &'a Launch) -> Self {
        Self {
            tracker,
            job,
            launch,
            process: None,
        }
    }

    /// Gives the content of a file to `store`, or copies a folder to `folder`, which must not exist.
    pub fn fetch(
        &mut self,
        source: &str,
        folder: &Path,
        store: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Fetched> {
        self.ask(
            &Request::Fetch {
                source: source.to_owned(),
                folder: folder.to_owned(),
            },
            store,
        )
    }

    /// `name` gives the archive's kind. `folder` must not exist.
    pub fn unpack(&mut self, archive: &Path, name: &str, folder: &Path, limit: u64) -> Result<()> {
        let request = Request::Unpack {
            archive: archive.to_owned(),
            name: name.to_owned(),
            folder: folder.to_owned(),
            limit,
        };
        self.ask(&request, |_| Ok(())).map(drop)
    }

    fn start(&self) -> Result<(ProcessTree, UnixStream)> {
        let null = File::options().write(true).open("/dev/null")?;
        let (tree, socket) = self.tracker.start_unprivileged(
            linux::own_executable(),
            LOCALIZER_ARGUMENT,
            null.into(),
        )?;
        *self.job.localizer.lock() = Some(tree.clone());
        if self.job.is_purged.load(Ordering::SeqCst) {
            fail!(Other, "the job has ended");
        }
        // Any task can stop it, since they share an account. It says nothing while it unpacks, so a job's short timeout
        // is not held against it.
        let timeout = self.job.settings.get(&settings::TASK_TIMEOUT);
        if !timeout.is_zero() {
            socket.set_read_timeout(Some(
                timeout.max(Settings::default().get(&settings::TASK_TIMEOUT)),
            ))?;
        }
        let token = security::job_token(&self.launch.user, self.launch.attempt.job);
        let session = Session {
            namenode: self.tracker.namenode.address().to_owned(),
            node: self.tracker.info.node.clone(),
            user: self.launch.user.clone(),
            token: token.map(|token| token.reveal().to_owned()),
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
            let ending = tree
                .finish()
                .map_or("no result".to_owned(), |status| status.to_string());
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
        self.job.localizer.lock().take();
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

fn serve() -> Result<std::convert::Infallible> {
    rpc::name_program("tasktracker");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let session: Session = receive(&socket)?;
    // An archive from the cache needs no connection.
    let connection = std::cell::LazyCell::new(|| connect(&session));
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
    let namenode = Connection::new("NameNode", &session.namenode, &session.user)?
        .with_token(token)
        .known_to_exist();
    let cluster = Cluster::over(
        namenode.with_patience(settings.get(&settings::CLIENT_WAIT)),
        &settings,
    )?;
    Ok(cluster.into())
}

fn fetch(fs: &FileSystem, source: &str, folder: &Path, mut socket: &UnixStream) -> Result<Fetched> {
    let mut reader = match fs.open(source) {
        Ok(reader) => reader,
        Err(_) if fs.status(source)?.is_directory => {
            return download(fs, source, folder).map(|()| Fetched::Folder);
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
