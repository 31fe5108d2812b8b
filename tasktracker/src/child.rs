//! Task processes. Each may serve several attempts in turn.

use std::path::Path;
use std::process::ExitStatus;

use prost::Message;
use sengi_base::{Context, Result};
use sengi_net::rpc::MESSAGE_LIMIT;
use sengi_proto::JobId;
use sengi_proto::jobs::{Assignment, AttemptReport};
use sengi_server::daemon;
use sengi_spec::TASK_ARGUMENT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::TaskTracker;
use crate::processes::ProcessTree;
use crate::task_log::OutputPipe;

#[derive(Clone, PartialEq)]
pub enum Owner {
    Job(JobId),
    /// A user's loop.
    Loop(String, u64),
}

/// Which attempts a process may serve.
#[derive(Clone, PartialEq)]
pub struct Role {
    pub owner: Owner,
    /// That of its program.
    pub fingerprint: String,
}

/// Dropping it kills the process and all that it has started.
pub struct Child {
    pub role: Role,
    pub tree: ProcessTree,
    /// Its stdout and stderr. What it writes between attempts waits here for the next one's log.
    pub output: OutputPipe,
    socket: UnixStream,
    received: Vec<u8>,
}

impl Child {
    pub async fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        Ok(self
            .socket
            .write_all(&assignment.encode_length_delimited_to_vec())
            .await?)
    }

    /// `None` once the process has gone or talks nonsense. Nothing is lost if the wait is cancelled.
    pub async fn next_report(&mut self) -> Option<AttemptReport> {
        loop {
            let mut rest = &self.received[..];
            match prost::decode_length_delimiter(&mut rest) {
                Ok(length) if length <= rest.len() => {
                    let (report, used) = (
                        AttemptReport::decode(&rest[..length]).ok(),
                        self.received.len() - rest.len() + length,
                    );
                    self.received.drain(..used);
                    return report;
                }
                _ if self.received.len() > MESSAGE_LIMIT => return None,
                _ => self
                    .socket
                    .read_buf(&mut self.received)
                    .await
                    .ok()
                    .filter(|&count| count > 0)?,
            };
        }
    }

    /// An idle child sends nothing, so anything to read is its end.
    pub fn is_waiting(&self) -> bool {
        self.socket
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    /// Kills the process and all that it has started, and returns how it ended.
    pub async fn finish(self) -> Option<ExitStatus> {
        let tree = self.tree.clone();
        daemon::unblock(move || Ok(tree.finish())).await.ok()?
    }
}

impl TaskTracker {
    /// This blocks, and must run on one of the runtime's blocking threads.
    pub(crate) fn spawn(&self, role: Role, program: &Path) -> Result<Child> {
        let (output, their_output) = std::io::pipe()?;
        // The process opens the pipe again by name, which only its owner may do.
        if let Some((uid, gid)) = self.account.ids() {
            std::os::unix::fs::fchown(&their_output, Some(uid), Some(gid))?;
        }
        let started = self.start_unprivileged(program, TASK_ARGUMENT, their_output.into());
        let (tree, socket) = started.context(
            "cannot start the job's program, which must be built for this node's platform",
        )?;
        socket.set_nonblocking(true)?;
        Ok(Child {
            role,
            tree,
            output: OutputPipe::new(output)?,
            socket: UnixStream::from_std(socket)?,
            received: Vec::new(),
        })
    }
}
