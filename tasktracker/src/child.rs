//! Task processes. Each may serve several attempts in turn.

use std::io;
use std::os::unix::fs::fchown;
use std::process::ExitStatus;
use std::sync::Arc;

use prost::Message;
use sengi_base::{Context, Result};
use sengi_net::rpc::MESSAGE_LIMIT;
use sengi_proto::JobId;
use sengi_proto::jobs::{Assignment, AttemptReport};
use sengi_server::daemon;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::sandbox::{CANNOT_START, Limits, ProcessTree, Sandbox, Start};
use crate::task_log::OutputPipe;

#[derive(Clone, PartialEq)]
pub enum Owner {
    Job(JobId),
    /// A series of jobs that share their processes.
    Loop {
        user: String,
        id: u64,
    },
}

/// Which attempts a process may serve.
#[derive(Clone, PartialEq)]
pub struct Role {
    pub owner: Owner,
    /// The hash of its program, or empty for the TaskTracker's own.
    pub fingerprint: String,
    /// The one NameNode that it calls, if its program cannot fail over.
    pub namenode: Option<String>,
    /// Those of its cgroup, if it has one.
    pub limits: Option<Limits>,
}

/// Dropping it kills the process and all that it has started.
pub struct Child {
    role: Role,
    tree: Arc<ProcessTree>,
    output: OutputPipe,
    socket: UnixStream,
    /// What has been read from the socket, and not yet returned as a report.
    received: Vec<u8>,
}

impl Child {
    /// This blocks, and must run on one of the runtime's blocking threads.
    pub fn spawn(sandbox: &Sandbox, role: Role, start: &Start) -> Result<Self> {
        let (output, their_output) = io::pipe()?;
        // The process opens the pipe again by name, which only its owner may do.
        if let Some((uid, gid)) = start.account.ids() {
            fchown(&their_output, Some(uid), Some(gid))?;
        }
        let (tree, socket) = sandbox
            .start(start, their_output.into())
            .context(CANNOT_START)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            role,
            tree,
            output: OutputPipe::new(output)?,
            socket: UnixStream::from_std(socket)?,
            received: Vec::new(),
        })
    }

    pub fn role(&self) -> &Role {
        &self.role
    }

    pub fn tree(&self) -> &Arc<ProcessTree> {
        &self.tree
    }

    /// Its stdout and stderr. What it writes between attempts waits here for the next one's log.
    pub fn output(&self) -> &OutputPipe {
        &self.output
    }

    pub async fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        self.tree.set_job(assignment.launch.attempt.job);
        let message = assignment.encode_length_delimited_to_vec();
        self.socket.write_all(&message).await?;
        Ok(())
    }

    /// `None` once the process has gone or talks nonsense. Nothing is lost if the wait is
    /// cancelled.
    pub async fn next_report(&mut self) -> Option<AttemptReport> {
        loop {
            let mut body = &self.received[..];
            if let Ok(length) = prost::decode_length_delimiter(&mut body)
                && length <= body.len()
            {
                let report = AttemptReport::decode(&body[..length]).ok();
                let prefix_length = self.received.len() - body.len();
                self.received.drain(..prefix_length + length);
                return report;
            }
            if self.received.len() > MESSAGE_LIMIT {
                return None;
            }
            let count = self.socket.read_buf(&mut self.received).await.ok()?;
            if count == 0 {
                return None;
            }
        }
    }

    /// An idle child sends nothing, so anything to read is its end.
    pub fn is_waiting(&self) -> bool {
        self.socket
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Kills the process and all that it has started, and returns how it ended.
    pub async fn finish(self) -> Option<ExitStatus> {
        let tree = self.tree.clone();
        daemon::unblock(move || Ok(tree.finish())).await.ok()?
    }
}
